"""Simulated cards, read by the real sampler, with an engine that only sleeps."""

import json
import signal
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

import accelscope
from accelscope.appraisal.run import starter
from accelscope.appraisal.telemetry import why_busy
from accelscope.host.claims import Claims
from accelscope.host.files import Host
from appraisal import harness
from appraisal.harness import STAND_INS, bursts, payloads
from clocks import with_constants
from support import PATIENCE, eventually, is_running, run, started, text

pytestmark = pytest.mark.slow

FIRST, SECOND = "0000:10:00.0", "0000:20:00.0"
# The cards never change and the engine only sleeps, so longer waits would show nothing more.
QUICK = with_constants("appraisal.telemetry", _BETWEEN_SECONDS=0.01) + with_constants(
    "appraisal.timing", _WINDOW_SECONDS=0.05, _SHORTEST_SECONDS=0.02
)
appraise = partial(harness.appraise, setup=QUICK)


@pytest.fixture
def box(simulate, monkeypatch, tmp_path):
    def make(buses, first=None, second=None):
        variables = {"PYTHONPATH": STAND_INS, "STAND_IN": "idle_engine", "BUSES": buses}
        variables |= {"PID_FILE": str(tmp_path / "pid"), "XDG_CONFIG_HOME": str(tmp_path)}
        variables |= {"ACCELSCOPE_ENGINE": "torch", "ACCELSCOPE_TIMEOUT": "20"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        cards = [{"address": FIRST, **(first or {})}, {"address": SECOND, **(second or {})}]
        return simulate(nvidia={"cards": cards})

    return make


@pytest.mark.parametrize(
    ("card", "words"),
    [
        ({"processes": [{"pid": 4242}]}, "used by pid 4242"),
        ({"utilization_percent": 6}, "6% busy"),
        ({"memory_used_bytes": "9 GiB"}, "9.0 GiB of its memory"),
        ({"utilization_percent": None}, "utilization is unknown"),
    ],
)
def test_a_busy_card_is_refused_before_it_is_opened(box, tmp_path, card, words):
    done = appraise(box("10=refuses", card), tmp_path / "out", "--unsigned")
    assert done.returncode == 3 and words in done.stderr and "--force" in done.stderr
    assert "kernel image" not in done.stderr and not list((tmp_path / "out").iterdir())


def test_a_card_with_a_slice_is_left_to_it(box, become):
    become(box("10"))
    card = accelscope.snapshot().accelerators[0]
    assert why_busy([card]) is None
    sliced = replace(card, slices=(SimpleNamespace(name="theirs"),))
    assert why_busy([sliced]) == "it has the slice theirs"


def test_force_is_recorded_and_spares_a_busy_peer_that_was_not_chosen(box, tmp_path):
    machine = box("10 20", {"utilization_percent": 50}, {"utilization_percent": 50})
    (machine.root / "sys/bus/pci/devices" / FIRST / "subsystem_device").write_text("0x16c1\n")
    assert appraise(machine, tmp_path, "--unsigned", "--force", "--device", 0).returncode == 0
    ((address, payload),) = payloads(tmp_path).items()
    assert address == FIRST and payload["evidence"]["forced"]
    assert payload["evidence"]["absent"]["interconnect.peers"]["reason"] == "not_requested"
    assert payload["capability"]["identity"]["pci_ids"] == "10de:2330:16c1"
    assert json.loads((tmp_path / "box.json").read_text())["payload"]["present_devices"] == [
        FIRST,
        SECOND,
    ]


def test_a_card_that_will_not_open_or_a_figure_that_crashes_costs_nothing_else(box, tmp_path):
    done = appraise(box("10=refuses 20=crashes"), tmp_path, "--unsigned")
    assert done.returncode == 1 and "no kernel image is available" in done.stderr
    ((address, payload),) = payloads(tmp_path).items()
    why = payload["evidence"]["absent"]["throughput.Fp16"]
    assert (address, why["reason"]) == (SECOND, "crashed") and "illegal memory" in why["detail"]
    assert (
        set(bursts(payload)) == {"Fp32"} and payload["capability"]["memory"]["bandwidth_read_bps"]
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_keeps_the_finished_card_and_leaves_no_engine(box, tmp_path, number):
    machine, out, pid_file = box("10 20=hangs"), tmp_path / "out", tmp_path / "pid"
    # A shell's background job inherits an ignored SIGINT.
    hear = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with started(
        machine, "appraise", "--duration", 1, "--out", out, setup=QUICK, **hear
    ) as process:
        pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text()))
        if number == signal.SIGINT:
            rival = appraise(machine, tmp_path / "rival", "--device", 1)
            assert rival.returncode == 3 and "claimed" in rival.stderr
        process.send_signal(number)
        said = process.communicate(timeout=PATIENCE)[1]
    eventually(lambda: not is_running(pid))
    assert number == signal.SIGKILL or (process.returncode == 130 and "kept" in said)
    assert payloads(out)[FIRST]["capability"]["interconnect"]["peers"][0]["bps"] > 0
    link = next(line for line in text(None, "report", out).splitlines() if "Link to" in line)
    assert "%" in link  # Its spread.
    checked = run(None, "verify", out)
    assert checked.returncode == 1 and "MISSING for 1 chosen device" in checked.stdout


def test_a_burn_in_is_signed_and_outlives_a_card_that_crashes(box, tmp_path):
    out = tmp_path / "out"
    done = appraise(box("10 20=dies_hot"), out, "--burn", "1s", "--json")
    assert verdicts(done) == ("failed", {FIRST: "passed", SECOND: "failed"}), done.stderr
    sound, dead = (payloads(out)[each]["evidence"] for each in (FIRST, SECOND))
    assert sound["burn"]["completed"] and sound["burn"]["duration_s"] >= 1
    assert "burn-in, after" in dead["failures"][0] and not dead["burn"]["completed"]
    judged = json.loads(run(None, "accept", out, "--json").stdout)["cards"]
    assert [card["verdict"] for card in judged] == ["not_proven", "failed"]


def test_ctrl_c_in_a_burn_in_keeps_every_report_and_leaves_no_engine(box, tmp_path):
    machine, out, pid_file = box("10 20=hangs_hot"), tmp_path / "out", tmp_path / "pid"
    hear = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    flags = "--duration", 1, "--burn", "1h", "--out", out
    with started(machine, "appraise", *flags, setup=QUICK, **hear) as process:
        pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text()))
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 130 and "kept" in said and not is_running(pid)
    for address in FIRST, SECOND:
        evidence = payloads(out)[address]["evidence"]
        assert "interrupted" in evidence["burn"]["ended_by"] and not evidence["failures"]
    assert run(None, "accept", out).returncode == 3


def test_the_slowdown_temperature_stops_a_card(box, tmp_path):
    machine = box("10", {"throttle_mask": 0x48})
    with started(machine, "appraise", "--out", tmp_path, "--unsigned", setup=QUICK) as process:
        process.stdout.close()  # As `| head` does. The failure must still set the status.
        assert process.wait(PATIENCE) == 1
    assert "slowdown" in payloads(tmp_path)[FIRST]["evidence"]["failures"][0]


def test_an_unsigned_run_needs_no_signing_package(box, tmp_path):
    for name in ("cryptography", "rfc8785"):
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('imported {name}')")
    env = {"PYTHONPATH": f"{tmp_path}:{STAND_INS}"}
    done = appraise(box("10"), tmp_path / "out", "--unsigned", env=env)
    assert done.returncode == 3, done.stderr
    assert done.stdout.splitlines()[-1].startswith("NOT PROVEN: nvidia:1: no engine reaches it")
    assert payloads(tmp_path / "out")[FIRST]["box_report"] is None


def test_a_named_card_without_an_engine_says_what_to_install(simulate, tmp_path):
    for name in ("torch", "pyopencl"):
        (tmp_path / f"{name}.py").write_text(f"raise ImportError('No module named {name}')")
    machine, env = simulate(nvidia={"cards": [{}]}), {"PYTHONPATH": str(tmp_path)}
    done = appraise(machine, tmp_path / "out", "--unsigned", "--device", 0, env=env)
    assert done.returncode == 3 and "PyTorch" in done.stderr and "'.[opencl]'" in done.stderr
    assert not (tmp_path / "out").exists()


def verdicts(done):
    document = json.loads(done.stdout)
    return document["verdict"], {each["device"]: each["verdict"] for each in document["devices"]}


def test_a_run_passes_and_verifies_with_the_users_own_key(box, tmp_path):
    """This run has the real waits."""
    machine = box("10", None, {"lost": True})
    done = harness.appraise(machine, tmp_path / "out", "--json", "--device", 0)
    assert (done.returncode, verdicts(done)) == (0, ("passed", {FIRST: "passed"}))
    assert "PASSED" in text(None, "verify", *json.loads(done.stdout)["reports"])


def test_a_health_fault_fails_a_card_whose_results_are_right(box, tmp_path):
    machine = box("10", {"ecc_uncorrected": 2})
    done = appraise(machine, tmp_path, "--json", "--unsigned", "--device", 0)
    assert (done.returncode, verdicts(done)) == (1, ("failed", {FIRST: "failed"}))
    (failure,) = payloads(tmp_path)[FIRST]["evidence"]["failures"]
    assert "2 uncorrected ECC errors" in failure


@pytest.mark.parametrize("buses", ["10", "10 20"], ids=["unlisted", "listed"])
def test_a_lost_card_fails_the_run_and_its_report_is_missing(box, tmp_path, buses):
    done = appraise(box(buses, None, {"lost": True}), tmp_path / "out", "--json")
    verdict, devices = verdicts(done)
    assert (done.returncode, verdict, devices[FIRST]) == (1, "failed", "passed")
    assert "MISSING" in run(None, "verify", tmp_path / "out").stdout
    if buses == "10":  # No engine lists it, and installing another would not help.
        assert "cannot be measured: the card is lost" in done.stderr
        assert "no engine reaches" not in done.stderr
        judged = json.loads(run(None, "accept", tmp_path / "out", "--json").stdout)["cards"][1]
        assert judged["verdict"] == "failed" and "is lost" in judged["findings"][0]["detail"]


@pytest.mark.parametrize("name", ["1", SECOND, "GPU-0badc0de-1111-2222-3333-444444444444"])
def test_naming_a_lost_card_is_no_typo(box, tmp_path, name):
    lost = {"lost": True, "uuid": "GPU-0badc0de-1111-2222-3333-444444444444"}
    done = appraise(box("10", None, lost), tmp_path / "out", "--unsigned", "--device", name)
    assert done.returncode == 1 and done.stdout.startswith("FAILED"), done.stderr


def test_a_card_that_was_claimed_while_it_slept_is_refused(box, tmp_path):
    machine = box("10")
    claims = Claims(Host(str(machine.root)))
    try:
        assert claims.take(f"nvidia-{FIRST}")
        done = appraise(machine, tmp_path, "--unsigned", "--device", 0)
    finally:
        claims.release()
    assert done.returncode == 3 and "claimed" in done.stdout


def test_a_hung_card_fails(box, tmp_path):
    machine = box("10")
    hang = {"symbol": "nvmlDeviceGetMemoryInfo*", "card": 1, "action": "hang"}
    machine.scenario["nvidia"]["faults"] = [hang]
    machine.update()
    done = appraise(machine, tmp_path, "--unsigned", "--device", 1, "--timeout", 2)
    assert done.returncode == 1 and "hung" in done.stdout, done.stderr


def test_the_processor_is_no_stand_in_for_a_card(simulate, tmp_path):
    for name in ("torch", "pyopencl"):
        (tmp_path / f"{name}.py").write_text(f"raise ImportError('No module named {name}')")
    env = {"PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1"}
    done = harness.appraise(
        simulate(amd={"cards": [{}]}), tmp_path / "out", "--unsigned", "--json", env=env
    )
    assert done.returncode == 3
    assert verdicts(done) == ("not_proven", {"cpu:0": "passed", "amd:0": "not_proven"})


def test_the_engine_imports_our_own_package(tmp_path, monkeypatch):
    (tmp_path / "accelscope").mkdir()
    (tmp_path / "accelscope/__init__.py").write_text("raise SystemExit('another copy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with starter(PATIENCE)("numpy") as link:
        assert link.ask("devices")[0].is_cpu


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--duration", "nan"], "from 1 to 7200"),
        (["--burn", "0"], "from 1s to 7d"),
        (["--burn", "nan"], "from 1s to 7d"),
        (["--burn", "a while"], "a duration such as"),
        (["--ambient", "warm"], "Celsius"),
        (["--out", ""], "no folder"),
        (["--device", "7"], "there is no card '7'"),
        (["--engine", "cpu", "--device", "0"], "no other --device"),
    ],
)
def test_wrong_usage(box, flags, words):
    done = run(box("10"), "appraise", "--unsigned", *flags)
    assert done.returncode == 2 and words in done.stderr
