import json
import subprocess
import sys

import pytest

from support import GIB, backend, cards, environment, read, series, text, why

pytestmark = pytest.mark.slow

BUSY = {"processes": [{}]}
OPEN_AND_OVERLAP = """
from accelscope.host.files import Host
from accelscope.model.reading import CardRequest, Round
from accelscope.vendors.mthreads.driver import open_driver
def used(driver):
    request = CardRequest("0", Round(1, ("0",), False, False), None, {}, lambda _: None)
    return driver.read(request).figures["memory_used_bytes"]
failed, first, second = (open_driver(Host(), {}) for _ in range(3))
print(failed.reason, used(first), first.close(), used(second), second.close())
print(used(open_driver(Host(), {})))
"""


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"action": "hang"}, "timed_out"),
        ({"action": "hang", "symbol": "mtmlMemoryGetUsed", "lock": True}, "timed_out"),
        ({"action": "crash"}, "crashed"),
        ({"action": "crash", "symbol": "mtmlDeviceGetGpuPath"}, "crashed"),
        ({"code": 2}, "driver_error"),
        ({"code": 7}, "device_lost"),
    ],
)
def test_one_faulty_card_costs_the_others_nothing(simulate, fault, reason):
    machine = simulate(mthreads={"cards": [BUSY] * 3, "faults": [fault | {"card": 1}]})
    listed = cards(machine, "--timeout", 4)
    assert why(listed.pop(1), "memoryUsedBytes") == reason
    assert [card["processes"][0]["memoryUsedBytes"] for card in listed] == [GIB, GIB]


def test_a_card_that_is_lost_later_keeps_its_id_and_returns(simulate):
    def until(**wanted):
        lines.until(lambda line: wanted.items() <= line["accelerators"][0].items())

    machine = simulate(mthreads={"cards": [{"uuid": "a"}, {}]}, log_calls=True)
    with series(machine) as lines:
        for lost in (False, True, False):
            machine.scenario["mthreads"]["cards"][0]["lost"] = lost
            machine.update()
            until(id="a", unhealthy=lost, memoryUsedBytes=None if lost else 0)
    assert not any(call.bad_handle for call in machine.calls())


def test_each_object_is_made_once(simulate):
    machine = simulate(mthreads={"cards": [{}]}, log_calls=True)
    text(machine, "--count", 3, "--interval", 0.1)
    made = [(call.pid, call.symbol) for call in machine.calls() if "Init" in call.symbol]
    assert len(made) == len(set(made)) == 6


@pytest.mark.parametrize(
    ("code", "reason"), [(1, "driver_error"), (5, "permission"), (9, "version_mismatch")]
)
def test_nothing_is_called_after_a_failed_init(simulate, code, reason):
    section = {"cards": [{}], "faults": [{"symbol": "mtmlLibraryInit", "code": code}]}
    machine = simulate(mthreads=section, log_calls=True)
    assert backend(read(machine), "mthreads")["reason"] == reason
    assert [call.symbol for call in machine.calls()] == ["load", "mtmlLibraryInit"]


def test_opening_twice_and_after_a_failure_is_safe(simulate):
    faults = [{"symbol": "mtmlLibraryInit", "code": 1, "times": 1}]
    env = environment(simulate(mthreads={"cards": [BUSY], "faults": faults}))
    printed = subprocess.check_output([sys.executable, "-c", OPEN_AND_OVERLAP], env=env, text=True)
    assert printed.split() == ["driver_error", str(GIB), "None", str(GIB), "None", str(GIB)]


def test_a_card_that_sysfs_lacks_is_read(simulate):
    (card,) = cards(simulate(mthreads={"cards": [BUSY | {"in_sysfs": False}]}))
    assert card["processes"][0]["memoryUsedBytes"] == GIB


def test_doctor_has_the_library_the_tool_and_procfs(simulate):
    machine = simulate(mthreads={"cards": [{}], "tool": "absent"})
    report = backend(json.loads(text(machine, "doctor", "--json")), "mthreads")
    answers = {each["source"]: each["answer"] for each in report["answers"]}
    assert answers["mtmlMemoryGetUsed"] == answers["/proc/driver/musa/gpu00/proc_util"] == "ok"
    assert answers["mthreads-gmi"] == "mthreads-gmi was not found on PATH or in /usr/bin"
    assert any("mthreads-gmi" in advice for advice in report["advice"])
