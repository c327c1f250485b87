"""A driver that is slow to start is not hung."""

import os
import pty
from concurrent.futures import ThreadPoolExecutor

import pytest

from accelscope import snapshot
from accelscope.host.files import Host
from accelscope.slicing.request import card_of
from accelscope.vendors.catalog import NVIDIA
from accelscope.vendors.common.nvml.device import find_device
from accelscope.vendors.common.nvml.dialect import Dialect
from accelscope.workers.call import NoAnswer, call_in_child
from accelscope.workers.start_times import StartTimes, start_timeout
from support import GIB, backend, read, series, started

pytestmark = pytest.mark.slow

INIT, HANDLE = "nvmlInit*", "nvmlDeviceGetHandleByIndex*"
INITS = {
    "nvidia": INIT,
    "thead": "hgmlInit*",
    "iluvatar": INIT,
    "hygon": "rsmi_init",
    "metax": "mxSmlInit*",
    "mthreads": "mtmlLibraryInit",
    "cambricon": "cndevInit",
    "ascend": "dcmi_init",
}


def delay(symbol, seconds, **more):
    return {"symbol": symbol, "action": "delay", "seconds": seconds, **more}


def is_read(line):
    return [card["memoryTotalBytes"] is not None for card in line["accelerators"]]


def test_every_vendor_is_read_after_a_start_longer_than_the_timeout(simulate):
    sections = {name: {"cards": [{}], "faults": [delay(init, 6)]} for name, init in INITS.items()}
    assert is_read(read(simulate(sections))) == [True] * len(INITS)


def test_slow_first_handle_look_ups_are_waited_for(simulate):
    faults = [
        delay(HANDLE, 6, times=3),
        delay(HANDLE, 2.7, times=3, lock=True),  # One card at a time.
        delay(HANDLE, 11, times=3),  # So long that each card is asked again, alone.
    ]
    machines = [simulate(nvidia={"cards": [{}] * 3, "faults": [fault]}) for fault in faults]
    with ThreadPoolExecutor() as pool:
        assert list(map(is_read, pool.map(read, machines))) == [[True] * 3] * 3


def test_a_short_timeout_bounds_the_start_too(simulate):
    machine = simulate(nvidia={"cards": [{}], "faults": [{"symbol": INIT, "action": "hang"}]})
    state = backend(read(machine, "--timeout", 2), "nvidia")
    assert (state["reason"], state["detail"]) == ("timed_out", "nvmlInit_v2 did not answer in 2 s")


@pytest.mark.parametrize("symbol", [INIT, HANDLE])
def test_a_retry_gets_longer_to_start(simulate, symbol):
    machine = simulate(nvidia={"cards": [{}], "faults": [delay(symbol, 1.5, times=1)]})
    with series(machine, "--timeout", 1) as lines:
        assert is_read(lines.next()) == [False]
        lines.until(lambda line: is_read(line) == [True])


def test_other_vendors_do_not_wait_and_the_driver_starts_once(simulate):
    held = {"symbol": INIT, "action": "hang", "until_cleared": True}
    machine = simulate(
        nvidia={"cards": [{}], "faults": [held]}, amd={"cards": [{}]}, log_calls=True
    )
    with series(machine) as lines:
        for _ in range(5):
            line = lines.until(lambda line: is_read(line) == [False, True])
        assert "the driver is starting" in backend(line, "nvidia")["detail"]
        machine.scenario["nvidia"]["faults"] = []
        machine.update()
        lines.until(lambda line: is_read(line) == [True, True])
    assert sum(call.symbol == "nvmlInit_v2" for call in machine.calls()) == 1


def test_a_successor_attaches_the_cards_before_it_takes_over(simulate):
    attach = [delay(HANDLE, 1, times=1, card=card) for card in (0, 1)]
    machine = simulate(nvidia={"cards": [{}, {}], "faults": attach}, log_calls=True)
    with series(machine) as lines:
        lines.until(lambda line: is_read(line) == [True, True])
        machine.scenario["nvidia"]["cards"].append({"memory_used_bytes": GIB})
        machine.scenario["nvidia"]["faults"] = [*attach, delay(INIT, 6)]
        machine.update()
        first = machine.calls()[0].pid

        def readings_by_successor():
            calls = (call for call in machine.calls() if call.pid != first and call.card == 0)
            return sum(call.symbol == "nvmlDeviceGetUUID" for call in calls)

        lines.until(lambda line: readings_by_successor() > 2 and is_read(line) == [True] * 3)
    calls = machine.calls()
    began = next(n for n, c in enumerate(calls) if c.pid != first and "HandleBy" in c.symbol)
    assert sum(c.pid == first and c.symbol == "nvmlDeviceGetUUID" for c in calls[began:]) >= 2


def test_a_person_at_a_terminal_is_told(simulate):
    held = {"symbol": INIT, "action": "hang"}
    screen, terminal = pty.openpty()
    with started(simulate(nvidia={"cards": [{}], "faults": [held]}), stderr=terminal):
        os.close(terminal)
        said = os.read(screen, 4096).decode()
    os.close(screen)
    assert "the nvidia driver is starting; waiting up to 60 s for " in said


def test_the_deadlines_follow_what_the_driver_was_seen_to_take():
    assert [start_timeout(timeout) for timeout in (1, 5, 10, 600)] == [1, 60, 60, 600]
    times = StartTimes(5)
    assert [times.to_open(misses) for misses in range(3)] == [60, 120, 120]
    assert times.to_attach() == 60
    times.attached(began=100, now=100.01)
    assert [times.to_attach(misses) for misses in range(3)] == [5, 10, 20]
    times.attached(began=200, now=240)
    assert (times.to_attach(), times.to_stall()) == (80, 80)


def test_a_one_off_call_does_not_count_the_start(simulate, become):
    machine = become(simulate(nvidia={"cards": [{}]}))
    arguments = (Dialect(NVIDIA), Host(str(machine.root)), card_of(snapshot().accelerators[0]))
    machine.scenario["nvidia"]["faults"] = [delay(INIT, 6)]
    machine.update()
    assert call_in_child(find_device, arguments, 5, start_seconds=60).index_now == 0
    with pytest.raises(NoAnswer, match="did not answer"):
        call_in_child(find_device, arguments, 0.5, start_seconds=0.6)
