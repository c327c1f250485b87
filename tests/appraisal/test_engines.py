"""Real engines on the processor. No test here judges speed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import support
from accelscope.appraisal.engine_client import EngineProcess
from accelscope.appraisal.protocol import ERROR_LIMITS, Unmeasured, WorkSpec
from accelscope.model.absent import Reason
from appraisal.harness import STAND_INS, appraise, bursts, need_engine, payloads
from benchmarks.appraisal import LOOPS, compiled, native
from support import ACCELSCOPE, MIB, PATIENCE, environment, need, text

pytestmark = pytest.mark.slow

PRECISIONS = {"cpu": {"Fp32"}, "opencl": {"Fp32"}, "torch": set(ERROR_LIMITS) - {"Tf32"}}


@pytest.fixture(autouse=True)
def on_a_shared_machine(monkeypatch):
    """BLAS threads spin while they wait for each other, which crawls beside other tests."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(support, "PATIENCE", 5 * PATIENCE)


@pytest.fixture
def altered(monkeypatch):
    def start(engine, alteration):
        need_engine(engine)
        for name, value in {
            "PYTHONPATH": STAND_INS,
            "ENGINE": engine,
            "ALTERATION": alteration,
        }.items():
            monkeypatch.setenv(name, value)
        children.append(child := EngineProcess("altered_engine", PATIENCE))
        child.ask("open", child.ask("devices")[0])
        return child

    children = []
    yield start
    for child in children:
        child.close()


@pytest.mark.parametrize("engine", PRECISIONS)
def test_a_real_run_gives_a_report_that_verifies(engine, simulate, tmp_path):
    need_engine(engine)
    machine, key, out = simulate(hostname="box"), tmp_path / "key.pem", tmp_path / "out"
    text(None, "keygen", key)
    flags = "--engine", engine, "--device", "cpu", "--key", key, "--ambient", "21.5", "--burn", 1
    done = appraise(machine, out, *flags)
    assert done.returncode == 0, done.stderr
    assert "Read bandwidth" in done.stdout and " left " in done.stderr
    text(None, "verify", out, "--trust", f"{key}.pub")
    payload = payloads(out)["cpu:0"]
    capability, absent = payload["capability"], payload["evidence"]["absent"]
    assert set(bursts(payload)) >= PRECISIONS[engine] and capability["throughput"] == []
    for name, notes in bursts(payload).items():
        assert notes["burst_tops"] > 0 and notes["check_error"] <= notes["error_limit"], name
    memory = capability["memory"]
    assert 0 < memory["usable_bytes"] < memory["physical_bytes"] and memory["errors_observed"] == 0
    assert memory["bandwidth_read_bps"] > 0 and memory["bandwidth_write_bps"] > 0
    assert (capability["launch"]["null_launch_ns"] is None) == (engine == "cpu")
    assert absent["throughput.Int4"]["reason"] == absent["interconnect.host_bps"]["reason"]
    burn = payload["evidence"]["burn"]
    assert burn["completed"] and burn["tops"] > 0 and burn["memory"]["passes"] >= 1
    assert capability["environment"]["ambient_c"] == 21.5
    assert json.loads((out / "box.json").read_text())["payload"]["host"]["hostname"] == "box"


def test_pytorch_card_paths_on_a_stand_in_for_cuda(simulate, tmp_path):
    need_engine("torch")
    cards = [{"address": "0000:10:00.0"}, {"address": "0000:20:00.0", "serial": "second"}]
    env = {"PYTHONPATH": STAND_INS, "STAND_IN": "cuda_on_cpu"}
    flags = "--unsigned", "--engine", "torch", "--timeout", 20, "--burn", 1
    done = appraise(simulate(nvidia={"cards": cards}), tmp_path, *flags, env=env)
    assert done.returncode == 0, done.stderr
    first, second = payloads(tmp_path).values()
    assert second["evidence"]["engine"]["device"] == "torch cuda:0"
    assert second["capability"]["identity"]["serial"] == "second"
    rates = bursts(second)
    assert set(rates) == set(ERROR_LIMITS)
    assert rates["Fp32"]["check_error"] < 5e-5 < rates["Tf32"]["check_error"]
    assert rates["Fp8E5M2"]["types"][:2] == ["float8_e5m2", "float8_e4m3fn"]
    assert second["capability"]["memory"]["usable_bytes"] == int(0.98 * 192 * MIB)
    assert second["evidence"]["thermal"]["curve"][0]["power_w"] in (71.5, None)
    links = [each["capability"]["interconnect"] for each in (first, second)]
    assert links[0]["peers"] == [] and links[0]["host_bps"] > 0
    assert [peer["peer_bus_address"] for peer in links[1]["peers"]] == ["0000:10:00.0"]
    together = second["evidence"]["burn"]["links"]
    assert together.pop("peer_bus_address") == "0000:10:00.0" and min(together.values()) > 0


_ON_A_PLUG_IN = """
from types import SimpleNamespace
import pytest, torch
from accelscope.appraisal.engines.torch_product import product
from accelscope.appraisal.protocol import EngineDevice, Unmeasured, WorkSpec

def made(kind, name):
    device = EngineDevice("torch", kind, 0, "", ())
    engine = SimpleNamespace(device=device, torch_device="cpu", wait=list)
    return product(engine, WorkSpec(name, 1 << 20))

for name in "Int8", "Fp8E4M3":
    with pytest.raises(Unmeasured, match="_mm kernel for npu"):
        made("npu", name)
plug_in = torch.library.Library("aten", "IMPL")
plug_in.impl("_int_mm.out", print, "PrivateUse1")
assert made("npu", "Int8").error == 0
"""


def test_a_product_that_a_plug_in_would_leave_to_the_host_is_absent():
    need_engine("torch")
    subprocess.run([sys.executable, "-c", _ON_A_PLUG_IN], check=True)


_STREAMS = """
import zlib
from types import SimpleNamespace
from accelscope.appraisal.engines import torch_memory
from accelscope.appraisal.protocol import WorkSpec

def ran(name):
    work = torch_memory.memory_work(SimpleNamespace(torch_device="cpu"), WorkSpec(name, 8 << 20))
    work.poison_output(1)
    work.submit()
    assert work.check() == 0
    page = work._buffer.numpy().tobytes()[-16384:]
    assert len(zlib.compress(page)) > 0.99 * len(page), name
    return work

ran("write")
assert ran("read").facts["call"] == "sum"
torch_memory._sums_exactly = lambda *_: False
assert ran("read").facts["call"] == "max"
"""


def test_pytorch_streams_data_that_cannot_be_compressed():
    need_engine("torch")
    subprocess.run([sys.executable, "-c", _STREAMS], check=True)


def test_an_engine_and_its_memory_move_to_the_cards_numa_node(tmp_path):
    core = max(os.sched_getaffinity(0))
    (node := tmp_path / "sys/devices/system/node/node0").mkdir(parents=True)
    (node / "cpulist").write_text(f"{core},9000-9003\n")
    code = (
        "import json, os, sys; from accelscope.host.files import Host;"
        "from accelscope.appraisal.host_resources import bind_to_node;"
        "print(json.dumps([bind_to_node(Host(sys.argv[1]), n) for n in (999, 0)]"
        " + [list(os.sched_getaffinity(0))]), flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as child:
        missing, bound, cores = json.loads(child.stdout.readline())
        maps = Path(f"/proc/{child.pid}/numa_maps")
        assert bound["prefers_memory"] == (maps.exists() and "prefer:0" in maps.read_text())
    assert missing == {"node": 999, "cores": 0, "prefers_memory": False}
    assert (bound["cores"], cores) == (1, [core])


def test_opencl_kernels_in_their_layout_for_cards(altered):
    child = altered("opencl", "as_a_card")
    for name in ("Fp32", "read", "write", "copy", "upload", "download"):
        child.ask("prepare", spec := WorkSpec(name, 24 * MIB))
        assert child.ask("batch", spec, 3).device_seconds > 0


@pytest.mark.parametrize("engine", ["numpy", "opencl", "torch"])
def test_work_that_was_skipped_is_caught_and_so_is_another_pattern(altered, engine):
    child = altered(engine, "skips")
    for name in ("Fp32", "read", "write", "copy", *("upload", "download") * (engine != "numpy")):
        child.ask("prepare", spec := WorkSpec(name, 8 * MIB))
        child.ask("batch", spec, 20)
        with pytest.raises(Unmeasured, match="wrong result"):
            child.ask("batch", spec, 2)
    child.ask("begin_blocks")
    assert child.ask("allocate", 32 * MIB)
    child.ask("write", 0, 0xFFFF_FFF0)
    assert [child.ask("mismatches", 0, key) for key in (0xFFFF_FFF0, 15)] == [0, 8 * MIB]


@pytest.mark.parametrize("alteration", ["zeroed_tile", "rounded_inputs"])
def test_a_product_that_is_always_wrong_is_never_timed(altered, alteration):
    with pytest.raises(Unmeasured, match="a row of the Fp32 product is off"):
        altered("numpy", alteration).ask("prepare", WorkSpec("Fp32", 8 * MIB))


def test_one_flipped_bit_in_a_repeat_is_caught(altered):
    child = altered("numpy", "later_flips_a_bit")
    child.ask("prepare", spec := WorkSpec("Fp32", 8 * MIB))
    with pytest.raises(Unmeasured, match="other bits"):
        child.ask("batch", spec, 1)


def test_a_product_that_never_repeats_exactly_is_projected_every_time(altered):
    child = altered("numpy", "wobbles_and_later_errs")
    spec = WorkSpec("Fp32", 8 * MIB)
    assert not child.ask("prepare", spec).facts["repeats_exactly"]
    assert child.ask("batch", spec, 3).error < 5e-5
    with pytest.raises(Unmeasured, match="is off by 1;"):
        child.ask("batch", spec, 2)


def test_a_call_that_hangs_meets_its_deadline(monkeypatch, tmp_path):
    (tmp_path / "sleeper.py").write_text("import time; time.sleep(3600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    child = EngineProcess("sleeper", 0.3)
    with pytest.raises(Unmeasured) as caught:
        child.ask("devices")
    assert caught.value.absent.reason is Reason.TIMED_OUT and child.close()


def test_a_host_with_little_memory_is_left_most_of_it(simulate, tmp_path):
    need("unshare", "mount", root=True)
    (tmp_path / "meminfo").write_text("MemTotal: 999999 kB\nMemAvailable: 400000 kB\n")
    script = f'mount --bind {tmp_path}/meminfo /proc/meminfo && exec "$@"'
    command = [*ACCELSCOPE, "appraise", "--engine", "cpu", "--duration", "1", "--unsigned"]
    words = ["unshare", "--mount", "sh", "-c", script, "sh", *command, "--out", str(tmp_path)]
    pid = os.spawnvpe(os.P_NOWAIT, "unshare", words, environment(simulate(hostname="box")))
    _, status, usage = os.wait4(pid, 0)
    assert status == 0 and usage.ru_maxrss < 300_000
    assert payloads(tmp_path)["cpu:0"]["capability"]["memory"]["usable_bytes"] == 368_640_000


def test_the_benchmarks_native_loops_build_and_run(tmp_path):
    try:
        program = compiled(str(tmp_path))
    except subprocess.CalledProcessError:
        pytest.skip("needs a compiler that takes -march=native")
    for loop in LOOPS:
        assert 0 < native(program, loop, MIB, 0.1).rate < 1e15
