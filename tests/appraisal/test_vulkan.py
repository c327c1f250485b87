"""The Vulkan engine, really run on lavapipe. No test here judges speed."""

import ctypes
import os
import subprocess
import sys

import pytest

import support
from accelscope.appraisal.engines import vulkan_engine
from accelscope.appraisal.engines.vulkan import abi, arithmetic, memory, runtime
from accelscope.appraisal.protocol import FirstCheckFailed, Unmeasured, WorkSpec
from accelscope.model.absent import Reason
from appraisal.harness import STAND_INS, appraise, bursts, need_engine, payloads
from support import MIB, PATIENCE, environment
from tools import shaders, zipapp

pytestmark = pytest.mark.slow

STREAMS = ("read", "write", "copy", "upload", "download", "launch")


@pytest.fixture(autouse=True)
def lavapipe(monkeypatch, tmp_path_factory):
    need_engine("vulkan")
    monkeypatch.setattr(support, "PATIENCE", 5 * PATIENCE)
    for name, value in shaders.lavapipe(tmp_path_factory.mktemp("loader")).items():
        monkeypatch.setenv(name, value)


def in_a_child(function, **variables):
    """Runs a function of this file in a new process, which keeps the driver out of pytest's."""
    code = f"from appraisal.test_vulkan import *; {function.__name__}()"
    paths = os.pathsep.join([str(support.ROOT), str(support.ROOT / "tests"), STAND_INS])
    env = os.environ | {"PYTHONPATH": paths} | variables
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def opened():
    return vulkan_engine.open_engine(vulkan_engine.devices()[0])


def batch(engine, work, calls, submitted=None):
    work.poison_output(calls)
    engine.timed(lambda: [work.submit() for _ in range(calls if submitted is None else submitted)])
    return work.check()


def test_the_zipapp_measures_three_precisions_with_no_package(simulate, tmp_path):
    zipapp.build(program := tmp_path / "accelscope.pyz")
    bare = tmp_path / "bare"  # The engine's process looks for packages even under -S.
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", bare])
    flags = "--engine", "vulkan", "--unsigned", "--duration", "1", "--out", tmp_path / "out"
    env = environment(simulate(hostname="box"))
    env.pop("PYTHONPATH", None)
    command = [bare / "bin/python", "-S", program, "appraise", *flags]
    done = subprocess.run(command, env=env, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    payload = payloads(tmp_path / "out")["cpu:0"]
    rates = bursts(payload)
    assert set(rates) == {"Fp32", "Fp16", "Int8"} and "matrix units" not in done.stdout
    for notes in rates.values():
        assert notes["burst_tops"] > 0 and notes["check_error"] <= notes["error_limit"]
        assert notes["matrix_engine"] is False
    for name in ("Fp16", "Int8"):
        assert "processor; cooperative matrices ran" in rates[name]["matrix_engine_grounds"]
    for name in ("Tf32", "Bf16", "Fp8E4M3", "Int4"):
        assert payload["evidence"]["absent"][f"throughput.{name}"]["reason"] == "unsupported"
    measured = payload["capability"]["memory"]
    assert measured["bandwidth_read_bps"] > 0 and measured["errors_observed"] == 0


def test_a_card_is_matched_by_its_address_and_gets_every_figure(simulate, tmp_path):
    cards = [{"address": "0001:10:00.0"}, {"address": "0001:2a:00.0", "serial": "second"}]
    env = {"PYTHONPATH": STAND_INS, "CARD_BUS": "2a"}
    flags = "--unsigned", "--engine", "vulkan", "--device", "0001:2a:00.0"
    done = appraise(simulate(nvidia={"cards": cards}), tmp_path, *flags, env=env)
    assert done.returncode == 0, done.stderr
    capability = payloads(tmp_path)["0001:2a:00.0"]["capability"]
    assert capability["identity"]["serial"] == "second"
    assert capability["memory"]["usable_bytes"] == int(0.98 * 1024 * MIB)
    assert capability["memory"]["bandwidth_write_bps"] > 0
    assert capability["interconnect"]["host_bps"] > 0 and capability["launch"]["null_launch_ns"] > 0
    assert capability["interconnect"]["peers"] is None


def use_everything():
    for as_a_card in (False, True):
        engine = opened()
        engine.runtime.physical.is_cpu = not as_a_card
        for name in (*STREAMS, *("Fp32", "Fp16", "Int8") * as_a_card):
            batch(engine, engine.work(WorkSpec(name, 8 * MIB)), 2)
        blocks = engine.blocks()
        assert blocks.allocate(160 * MIB) and engine.free_bytes()  # lavapipe binds 128 MiB at most.
        blocks.write(0, 7)
        assert blocks.mismatches(0, 7) == 0
    print("now a misuse", flush=True)
    runtime.CommandBuffer(engine.runtime).end().barrier()


def test_the_validation_layers_find_nothing():
    said = in_a_child(
        use_everything,
        LD_LIBRARY_PATH=str(shaders.VULKAN / "lib"),
        VK_LAYER_PATH=str(shaders.VULKAN / "share/vulkan/explicit_layer.d"),
        VK_INSTANCE_LAYERS="VK_LAYER_KHRONOS_validation",
        VK_LAYER_VALIDATE_SYNC="1",
    )
    before, _, after = said.partition("now a misuse")
    assert before == "" and "VUID-vkCmdPipelineBarrier" in after


def skip_work():
    engine = opened()
    loops = [next(arithmetic.vector_loops(engine.runtime, "Fp32"))]
    loops += [next(arithmetic.matrix_loops(engine.runtime, "Int8"))]
    for loop in loops:
        arithmetic.first_check(loop, engine)
        loop.grow()
    works = {name: engine.work(WorkSpec(name, 8 * MIB)) for name in STREAMS}
    for name, work in [*works.items(), *(("loop", loop) for loop in loops)]:
        batch(engine, work, 3)
        with pytest.raises(Unmeasured, match="wrong result") as caught:
            batch(engine, work, 3, submitted=2 if name in ("loop", "read", "launch") else 0)
        assert caught.value.is_fault


def test_work_that_was_skipped_fails_the_card():
    in_a_child(skip_work)


def damage_memory():
    engine = opened()
    blocks = engine.blocks()
    assert blocks.allocate(160 * MIB) and not blocks.allocate(1 << 40)
    blocks.write(0, 0xFFFF_FFF0)
    assert [blocks.mismatches(0, key) for key in (0xFFFF_FFF0, 15)] == [0, 40 * MIB]
    target = blocks._held[0].buffer
    wrong = runtime.Buffer(engine.runtime, 8, on_host=True)
    ctypes.memmove(wrong.address, memory.pattern(16, 0xFFFF_FFF0), 8)
    # The second stretch must not repeat the first, or two addresses of one cell would pass.
    runtime.CommandBuffer(engine.runtime).copy(wrong, target, 128 * MIB).end().run()
    assert blocks.mismatches(0, 0xFFFF_FFF0) == 2

    def refuse(*_):
        raise abi.VulkanError("AllocateMemory", code)

    engine.runtime.vk.AllocateMemory, code = refuse, abi.ERROR_OUT_OF_DEVICE_MEMORY
    assert not blocks.allocate(16 * MIB)
    code = abi.ERROR_DEVICE_LOST
    with pytest.raises(abi.VulkanError, match="VK_ERROR_DEVICE_LOST"):
        blocks.allocate(16 * MIB)


def test_the_memory_test_counts_each_wrong_word_and_knows_full_from_lost():
    in_a_child(damage_memory)


def use_wrong_shaders():
    engine, real = opened(), runtime.spirv
    swapped = {"chains-fp32": "chains-fp16", "matrices-fp16": "matrices-int8"}
    runtime.spirv = lambda shader: real(swapped.get(shader, shader))
    memory._LANES = (1, 3, 5, 7)
    for name in ("Fp32", "Fp16", "read"):
        with pytest.raises(FirstCheckFailed) as caught:
            engine.work(WorkSpec(name, 8 * MIB))
        assert not caught.value.is_fault


def test_a_shader_that_is_wrong_from_the_start_does_not_fail_the_card():
    in_a_child(use_wrong_shaders)


def lack_features():
    engine = opened()
    engine.runtime.features -= {"cooperativeMatrix", "shaderIntegerDotProduct"}
    engine.runtime._timestamp_bits = 0
    work = engine.work(WorkSpec("Fp16"))
    assert work.facts["matrix_engine_grounds"] == "the loop runs on vector units"
    assert engine.timed(work.submit) is None
    with pytest.raises(Unmeasured, match="does not offer it"):
        engine.work(WorkSpec("Int8"))
    with pytest.raises(Unmeasured, match="no longer lists") as caught:
        vulkan_engine.open_engine(vulkan_engine.devices()[0]._replace(uuid="another"))
    assert caught.value.absent.reason is Reason.DRIVER_ERROR


def test_an_older_driver_gives_what_it_has_and_a_lost_device_is_not_replaced():
    in_a_child(lack_features)


def test_a_loader_with_no_driver_proves_nothing(simulate, tmp_path):
    env = {"VK_DRIVER_FILES": str(tmp_path / "none.json")}
    machine = simulate(nvidia={"cards": [{}]})
    done = appraise(machine, tmp_path, "--unsigned", "--engine", "vulkan", env=env)
    assert done.returncode == 3 and "no Vulkan driver lists a device" in done.stderr
