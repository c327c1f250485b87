import json
import signal
import subprocess
import sys

import pytest

from support import backend, cards, environment, read, text, why

pytestmark = pytest.mark.slow

BUSY = {"processes": [{}]}
OPEN_THREE_TIMES = """
import os
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.reading import CardRequest, Round
from accelscope.vendors.metax.driver import open_driver
for _ in range(3):
    driver = open_driver(Host(os.environ["ACCELSCOPE_HOST_ROOT"]), {})
    if isinstance(driver, Absent):
        print(driver.reason)
        continue
    request = CardRequest("0", Round(1, ("0",), False, False), None, {}, lambda _: None)
    print(len(driver.read(request).processes))
    driver.close()
"""


def python(machine, script):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment(machine), capture_output=True, text=True)


@pytest.mark.parametrize("symbol", ["*", "mxSmlGetSingleGpuProcess*"])
@pytest.mark.parametrize(("action", "reason"), [("hang", "timed_out"), ("crash", "crashed")])
def test_a_card_that_hangs_or_crashes_costs_the_others_nothing(simulate, action, reason, symbol):
    faults = [{"card": 1, "action": action, "symbol": symbol}]
    first, struck, last = cards(
        simulate(metax={"cards": [BUSY] * 3, "faults": faults}), "--timeout", 3
    )
    assert why(struck, "processes") == reason
    assert len(first["processes"]) == len(last["processes"]) == 1


def test_a_lost_card_keeps_its_identity_and_has_no_figures(simulate):
    snapshot = read(simulate(metax={"cards": [BUSY | {"lost": True, "uuid": "GPU-a"}, BUSY]}))
    lost, other = snapshot["accelerators"]
    assert (lost["id"], lost["unhealthy"], len(other["processes"])) == ("GPU-a", True, 1)
    assert why(lost, "memoryUsedBytes") == why(lost, "processes") == "driver_error"
    assert backend(snapshot, "metax")["state"] == "degraded"


@pytest.mark.parametrize("position", [0, 1], ids=["counted", "not counted"])
def test_a_card_whose_driver_failed_is_listed_by_its_address(simulate, position):
    given = [BUSY]
    given.insert(position, {"limited": True, "address": "0000:0e:00.0", "in_sysfs": False})
    listed = cards(simulate(metax={"cards": given}))
    limited = listed.pop(position)
    assert (limited["id"], limited["unhealthy"]) == ("metax-0000:0e:00.0", True)
    assert (why(limited, "processes"), len(listed[0]["processes"])) == ("driver_error", 1)


def test_a_sleeping_card_is_not_touched(simulate):
    machine = simulate(metax={"cards": [{}, {"suspended": True}]}, log_calls=True)
    assert why(cards(machine)[1], "memoryUsedBytes") == "suspended"
    assert {call.symbol for call in machine.calls() if call.card == 1} == {"mxSmlGetDeviceInfo"}


@pytest.mark.parametrize(("code", "reason"), [(2, "driver_error"), (8, "permission")])
def test_nothing_is_called_after_a_failed_init(simulate, code, reason):
    faults = [{"symbol": "mxSmlInit*", "code": code}]
    machine = simulate(metax={"cards": [BUSY], "faults": faults}, log_calls=True)
    state = backend(read(machine), "metax")
    assert (state["state"], state["reason"]) == ("failed", reason)
    assert {call.symbol for call in machine.calls()} == {"load", "mxSmlInit"}


def test_the_library_without_a_card_is_no_failure(simulate):
    machine = simulate(metax={"cards": []}, log_calls=True)
    assert backend(read(machine), "metax")["state"] == "not_present"
    assert {call.symbol for call in machine.calls()} == {"load", "mxSmlInit"}


def test_opening_again_is_safe_and_recovers_from_a_failure(simulate):
    faults = [{"symbol": "mxSmlInit*", "code": 2, "times": 1}]
    done = python(simulate(metax={"cards": [BUSY], "faults": faults}), OPEN_THREE_TIMES)
    assert done.stdout.split() == ["driver_error", "1", "1"], done.stderr


@pytest.mark.parametrize("symbol", ["mxSmlInit", "mxSmlGetDeviceCount", "mxSmlGetDeviceInfo"])
def test_a_library_that_lacks_what_is_needed(simulate, symbol):
    (card,) = cards(simulate(metax={"cards": [{}], "missing": [symbol]}))
    assert why(card, "memoryUsedBytes") == "no_symbol"


def test_doctor_tells_where_it_looked_and_what_was_answered(simulate):
    machine = simulate(metax={"cards": [{}], "missing": ["mxSmlGetTemperatureV"]})
    report = backend(json.loads(text(machine, "doctor", "--json")), "metax")
    answers = {each["source"]: each["answer"] for each in report["answers"]}
    assert "/opt/mxdriver/lib/libmxsml.so" in report["lookedIn"]
    assert answers["mxSmlGetTemperatureV"] == "not exported"
    assert answers["mxSmlGetDeviceCount"] == answers["mxSmlGetSingleGpuProcess_v3"] == "ok"
    assert answers["mxSmlGetFanSpeedInfo"] == "returned 3 (OperationNotSupport)"


@pytest.mark.parametrize(
    "call", ["mxSmlGetNumberOfProcess(size)", "mxSmlGetSingleGpuProcess_v3(0, size, size)"]
)
def test_the_simulated_process_calls_crash_after_a_failed_init(simulate, call):
    script = "from ctypes import *; m = CDLL('libmxsml.so'); size = byref(c_uint())\n"
    done = python(simulate(metax={"cards": []}), f"{script}assert m.mxSmlInit() == 2; m.{call}")
    assert done.returncode == -signal.SIGSEGV


def test_the_simulated_library_writes_nothing_for_a_size_of_zero(simulate):
    script = """
from ctypes import *
m, out, size = CDLL("libmxsml.so"), create_string_buffer(64), c_uint(0)
print(m.mxSmlInit(), m.mxSmlGetDeviceVersion(0, 1, out, byref(size)), out.value)
"""
    assert python(simulate(metax={"cards": [{}]}), script).stdout.split() == ["0", "10", "b''"]
