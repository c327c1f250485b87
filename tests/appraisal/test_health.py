"""What a report records beside its figures: health, the air, the firmware and the challenge."""

import hashlib
import json
import os
import pty
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import accelscope
from accelscope.appraisal import ambient, forecast, identity
from accelscope.appraisal.health_log import HealthLog
from accelscope.appraisal.targets import Discovery, Target
from accelscope.appraisal.telemetry import Telemetry
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, warning
from accelscope.reports.writer import box_payload, card_payload
from accelscope.sampling.settings import Settings
from appraisal.harness import payloads
from appraisal.pretend import CARD, Pretend
from appraisal.test_command import FIRST, SECOND, appraise, box  # noqa: F401
from reports import samples
from support import PATIENCE, run

NOT_READ = Absent(Reason.UNSUPPORTED, "no such sensor")


@pytest.fixture
def machine(simulate, become):
    made = simulate(nvidia={"cards": [{"address": FIRST}]})
    (made.root / "sys/bus/pci/devices" / FIRST / "subsystem_device").write_text("0x16c1\n")
    (made.root / "proc/cpuinfo").write_text("model name\t: Invented CPU\n")
    become(made)
    return made


@pytest.fixture
def card(machine):
    return accelscope.snapshot().accelerators[0]


def logged(card, *changes):
    log = HealthLog(replace(card, **changes[0]))
    for change in changes[1:]:
        log.add(replace(card, **change))
    return log


@pytest.mark.parametrize(
    ("totals", "words"),
    [
        ([0, 6000, 6000], "6,000 corrected ECC errors during"),
        ([5, 16], "11 corrected ECC errors during"),
        ([5, 9, 0, 7, NOT_READ], "11 corrected ECC errors during"),
        ([5, 15], None),
        ([5, NOT_READ, 5], None),
    ],
)
def test_many_new_corrected_errors_fail_and_old_ones_warn(card, totals, words):
    log = logged(card, *({"ecc_corrected_errors": total} for total in totals))
    assert [words in each for each in log.failures()] == ([True] if words else [])
    assert log.evidence()["ecc_corrected"] == {"start": totals[0], "end": totals[-1]}
    assert any("before the run" in each for each in log.warnings()) == bool(totals[0])


@pytest.mark.parametrize(("minutes_apart", "fails"), [(5, True), (7, False)])
def test_corrected_errors_fail_by_their_rate_and_always_leave_a_trace(card, minutes_apart, fails):
    minutes = iter(range(0, 10_000, minutes_apart))
    log = HealthLog(replace(card, ecc_corrected_errors=0), lambda: 60 * next(minutes))
    for total in range(1, 31):
        log.add(replace(card, ecc_corrected_errors=total))
    said, unsaid = (log.failures(), log.warnings())[:: 1 if fails else -1]
    assert "30 corrected ECC errors during" in said[0] and not unsaid


def test_one_uncorrected_error_fails(card):
    log = logged(card, {"ecc_uncorrected_errors": 0}, {"ecc_uncorrected_errors": 1})
    assert any("1 uncorrected ECC error during" in each for each in log.failures())


def test_a_fault_that_is_gone_by_the_end_still_fails(card):
    log = logged(card, {}, {"health_issues": (fault("overheated", "too hot"),)}, {})
    assert log.failures() == ["health: too hot"]


@pytest.mark.parametrize(("idle", "loaded"), [(1, 16), (16, 4)])
def test_the_link_is_the_one_under_load(card, idle, loaded):
    issues = (warning("pcie_link_narrow", "few lanes"),)
    resting = {"pcie_width_lanes": idle, "pcie_generation": 1, "health_issues": issues}
    working = {"pcie_width_lanes": loaded, "cores_utilization_percent": 100}
    log = logged(card, resting, resting, working, resting)
    link = log.evidence()["pcie"]
    assert (link["width_lanes"], link["generation"]) == (loaded, 5)
    assert link["is_narrow"] == bool(log.warnings()) == (loaded < 16)


def test_what_was_never_read_is_absent(card):
    names = ("memory_temperature_celsius", "throttle_reasons", "pcie_width_lanes")
    health = logged(card, dict.fromkeys(names, NOT_READ)).evidence()
    assert health["memory_temperature_max_c"] == health["throttle_reasons"] == NOT_READ
    assert health["pcie"]["width_lanes"] == health["pcie"]["is_narrow"] == NOT_READ


def test_a_link_that_saves_power_and_was_never_seen_under_load_is_not_judged(card):
    log = logged(card, {"pcie_width_lanes": 1, "cores_utilization_percent": NOT_READ})
    assert "under load" in log.evidence()["pcie"]["is_narrow"].detail and not log.warnings()


@pytest.mark.slow
def test_a_card_that_is_lost_while_it_is_watched_fails(machine):
    with (
        Telemetry(Settings(str(machine.root))) as telemetry,
        telemetry.watching(telemetry.snapshot.accelerators[0]) as log,
    ):
        assert log.failures() == []
        machine.scenario["nvidia"]["cards"][0]["lost"] = True
        machine.update()
    assert "lost" in log.failures()[0]


@pytest.mark.slow
def test_a_damaged_card_fails_appraise_rank_and_accept(box, tmp_path):  # noqa: F811
    damage = {"ecc_uncorrected": 12, "pcie_width": 4}
    out, key = tmp_path / "out", ("--key", samples.KEY)
    done = appraise(box("10 20", damage), out, *key, "--device", 0, "--challenge", " lot 41 ")
    assert done.returncode == 1 and "PCIe under load: 4 of 16 lanes" in samples.words(done.stdout)
    assert done.stderr.index('version "1-partial"') < done.stderr.index("idle")
    payload = payloads(out)[FIRST]
    health, capability = payload["evidence"]["health"], payload["capability"]
    assert health["ecc_uncorrected"] == {"start": 12, "end": 12} and health["power_limit_w"] == 700
    assert [each["code"] for each in health["issues"]] == ["uncorrected_ecc", "pcie_link_narrow"]
    assert capability["memory"]["usable_bytes"] is None
    assert [each["peer_bus_address"] for each in capability["interconnect"]["peers"]] == [SECOND]
    trust = "--trust", samples.PUBLIC, "--json"
    ranked = json.loads(run(None, "rank", out, *trust).stdout)
    assert ranked["leftOut"][0]["reason"] == "failed"
    judged = run(None, "accept", out, *trust, "--challenge", "lot 41")
    findings = json.loads(judged.stdout)["cards"][0]["findings"]
    assert judged.returncode == 1
    assert [each["figure"] for each in findings if each["verdict"] == "failed"] == [
        "health",
        "pcie",
    ]


def sensor(root, chip, label, celsius):
    folder = root / "sys/class/hwmon" / chip
    folder.mkdir(parents=True)
    (folder / "temp1_label").write_text(f"{label}\n")
    (folder / "temp1_input").write_text(f"{int(celsius * 1000)}\n")
    return folder


def test_with_an_inlet_sensor_a_default_run_is_complete(machine, card):
    sensor(machine.root, "hwmon90", "Inlet Temp", 23.5)
    host, target = Host(str(machine.root)), Target(FIRST, [CARD], card)
    found, air = Discovery((card,), [target], [target]), ambient.find(host, None, False)
    assert air == (23.5, "hwmon: Inlet Temp")
    assert forecast.why_partial(host, found, air.celsius, 300) == []
    measured = Pretend().appraise()
    environment = samples.card(ambient_c=air.celsius)[0]["environment"]
    capability = {"identity": identity.identity(host, target), "environment": environment}
    machines = box_payload(identity.box(host, found, 0, air, None))
    cards = card_payload(capability | measured.figures, measured.evidence, machines)
    assert (machines["report_version"], cards["report_version"]) == ("1", "1")


def test_the_forecast_names_each_cause(machine, card):
    target = Target(FIRST, [CARD], replace(card, power_usage_watts=NOT_READ, memory_kind="unified"))
    found = Discovery((card, replace(card, id="other")), [target], [target])
    said = "; ".join(forecast.why_partial(Host(str(machine.root)), found, NOT_READ, 5))
    for cause in ("air temperature", "--duration", "power", "host link", "links to other cards"):
        assert cause in said
    target = Target(FIRST, [CARD], replace(card, temperature_celsius=NOT_READ))
    found = Discovery((card,), [target], [target])
    short, unsensed = forecast.why_partial(Host(str(machine.root)), found, 21, 60)
    assert "under 120" in short and "its temperature cannot be read" in unsensed


@pytest.mark.parametrize(
    ("label", "celsius"),
    [("Ambient", 30), ("PSU1 Inlet", 30), ("Coolant inlet", 30), ("Inlet", 0), ("Inlet", 127)],
)
def test_another_sensor_is_not_taken_for_the_air(tmp_path, label, celsius):
    sensor(tmp_path, "hwmon0", label, celsius)
    on_a_card = sensor(tmp_path, "hwmon1", "inlet", 40) / "device"
    on_a_card.mkdir()
    (on_a_card / "class").write_text("0x120000\n")
    assert "give --ambient" in ambient.find(Host(str(tmp_path)), None, False).celsius.detail


@pytest.mark.parametrize(
    ("table", "status", "expected"),
    [
        ("Exhaust Temp | 01h | ok | 7.1 | 17 degrees C\nInlet Temp | 04h | ok | 7.1 | 23 degrees C", 0, 23),  # noqa: E501
        ("01-Inlet Ambient | 05h | ok | 64.1 | 19 degrees C", 0, 19),
        ("Inlet Temp | 04h | ns | 7.1 | No Reading", 0, Reason.UNSUPPORTED),
        ("Could not open device", 1, Reason.DRIVER_ERROR),
    ],
)  # fmt: skip
def test_the_inlet_sensor_of_ipmi(tmp_path, monkeypatch, table, status, expected):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/ipmi0").touch()
    (tmp_path / "ipmitool").write_text(f"#!/bin/sh\necho '{table}'\nexit {status}\n")
    (tmp_path / "ipmitool").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = ambient.find(Host(str(tmp_path)), None, False).celsius
    assert (found.reason if isinstance(found, Absent) else found) == expected
    assert ambient.find(Host(str(tmp_path)), 21.0, False).celsius == 21


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from(["Inlet", "|", "\n", "7", "-", ".", " degrees C", "nan", "\0"])))
def test_no_output_of_ipmitool_gives_an_impossible_temperature(parts):
    found = ambient._coolest(ambient._ipmi_readings("Inlet|||| " + "".join(parts)))
    assert found is None or 0 < found.celsius <= 70


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "expected"), [(b"warm\n21,5 C\n", "21.5"), (b"\n", "None"), (b"", "None")]
)
def test_a_terminal_is_asked_but_not_waited_for(tmp_path, typed, expected):
    code = (
        "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        "from accelscope.appraisal import ambient\n"
        f"ambient._ANSWER_SECONDS = {PATIENCE if typed else 0}\n"
        f"air = ambient.find(ambient.Host({str(tmp_path)!r}), None, True)\n"
        "print(air.source and air.celsius)"
    )
    ours, theirs = pty.openpty()
    try:
        os.write(ours, typed)
        ends = {"stdin": theirs, "stderr": theirs, "start_new_session": True}
        said = subprocess.check_output([sys.executable, "-c", code], timeout=PATIENCE, **ends)
    finally:
        os.close(ours)
        os.close(theirs)
    assert said.decode().strip() == expected


def test_the_firmware_is_hashed_only_from_the_drivers_copy(tmp_path, card):
    device, image = tmp_path / "sys/bus/pci/devices" / FIRST, b"\x55\xaa" + bytes(510)
    (device / "drm/card3").mkdir(parents=True)
    (device / "rom").write_bytes(image)
    host, amd = Host(str(tmp_path)), replace(card, driver="amdgpu")
    assert isinstance(identity.vbios_hash(host, amd), Absent)
    copy = tmp_path / "sys/kernel/debug/dri/3/amdgpu_vbios"
    copy.parent.mkdir(parents=True)
    copy.write_bytes(b"")
    assert identity.vbios_hash(host, amd).reason is Reason.INVALID_DATA
    copy.write_bytes(image)
    assert identity.vbios_hash(host, amd) == hashlib.sha256(image).digest()
    assert identity.vbios_hash(host, card).reason is Reason.UNSUPPORTED
