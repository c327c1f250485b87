"""mthreads-gmi is another's program. Whatever it does, it costs only the process list."""

import subprocess
import time

import pytest

import accelscope
from accelscope.model.reading import CardRequest, Round
from accelscope.vendors.mthreads.tool_runs import StuckProcess, ToolRuns, _start_time
from support import GIB, backend, cards, eventually, is_running, read, series, started, why

pytestmark = pytest.mark.slow

BUSY = {"processes": [{"sm_percent": 30}]}


def machine_of(simulate, *listed, **section):
    return simulate(mthreads={"cards": list(listed), **section}, log_calls=True)


def runs(machine):
    return [call.pid for call in machine.calls() if call.symbol == "mthreads-gmi"]


def own_tool(machine, content, mode=0o755):
    path = machine.folder / "bin/mthreads-gmi"
    path.write_text(content)
    path.chmod(mode)


def test_it_runs_once_for_all_cards_and_anew_for_each_reading(simulate, become):
    machine = become(machine_of(simulate, *[BUSY] * 8))
    with accelscope.Monitor() as monitor:
        for count in (1, 2, 3):
            assert [len(card.processes) for card in monitor.sample().accelerators] == [1] * 8
            assert len(runs(machine)) == count


@pytest.mark.parametrize(
    ("tool", "reason"),
    [
        ("hang", "timed_out"),
        ("crash", "crashed"),
        ("fail", "driver_error"),
        ("absent", "no_library"),
    ],
)
def test_a_tool_that_fails_leaves_the_figures_and_what_procfs_knows(simulate, tool, reason):
    machine = machine_of(simulate, BUSY, {}, {}, tool=tool)
    snapshot = read(machine, "--timeout", 4)
    busy, idle, _ = snapshot["accelerators"]
    assert backend(snapshot, "mthreads")["state"] == "ok"
    assert (busy["memoryUsedBytes"], idle["memoryUsedBytes"]) == (GIB, 0)
    assert why(idle, "processes") == busy["processesIncomplete"]["reason"] == reason
    (process,) = busy["processes"]
    assert (why(process, "memoryUsedBytes"), process["coresUtilizationPercent"]) == (reason, 30)
    # One worker did it all: the parent never took the wait for a stall.
    assert [call.symbol for call in machine.calls()].count("mtmlLibraryInit") == 1
    assert len(runs(machine)) == (tool != "absent")
    eventually(lambda: not any(map(is_running, runs(machine))))


@pytest.mark.parametrize(
    ("content", "mode", "reason"),
    [
        ("#!/bin/sh\nexec yes\n", 0o755, "invalid_data"),
        ("#!/bin/sh\nprintf '\\377\\000'\n", 0o755, "invalid_data"),
        ("#!/bin/sh\necho 'error while loading libraries' >&2; exit 127\n", 0o755, "no_library"),
        ("no program", 0o755, "driver_error"),
        ("#!/bin/sh\n", 0o644, "permission"),
    ],
    ids=["endless", "binary", "does not load", "no program", "not executable"],
)
def test_a_tool_that_is_broken_has_its_reason(simulate, content, mode, reason):
    machine = machine_of(simulate, {}, tool="absent")
    own_tool(machine, content, mode)
    (card,) = cards(machine)
    assert (why(card, "processes"), card["temperatureCelsius"]) == (reason, 40)


def test_the_working_folder_is_not_searched(simulate):
    machine = machine_of(simulate, {})
    (card,) = cards(machine, cwd=machine.folder / "bin", env={"PATH": ".:"})
    assert (why(card, "processes"), runs(machine)) == ("no_library", [])


def test_a_slow_card_and_a_hung_tool_together_keep_the_cards_deadline(simulate):
    slow = [{"symbol": "mtmlGpuGetTemperature", "action": "delay", "seconds": 2.5}]
    (card,) = cards(machine_of(simulate, {}, tool="hang", faults=slow))
    assert (why(card, "processes"), card["temperatureCelsius"]) == ("timed_out", 40)


@pytest.mark.parametrize("ending", ["its limit", "our death"])
def test_neither_it_nor_what_it_started_outlives(simulate, ending):
    machine = machine_of(simulate, {}, tool="absent")
    noted = machine.folder / "pids"
    own_tool(machine, f"#!/bin/sh\ntrap '' TERM HUP\nsleep 300 &\necho $$ $! >> {noted}\nwait\n")
    timeout = 2 if ending == "its limit" else 1000
    with started(machine, "--count", 10**6, "--timeout", timeout) as monitor:
        pids = eventually(lambda: noted.exists() and noted.read_text().split()[:2])
        if ending == "our death":
            monitor.kill()
        eventually(lambda: not any(map(is_running, pids)))


def test_a_hung_tool_is_retried_one_at_a_time_while_the_figures_stay_fresh(simulate):
    def shows(reason):
        return lambda line: all(
            card["temperatureCelsius"]
            and card["absent"].get("processes", {}).get("reason") == reason
            for card in line["accelerators"]
        )

    machine = machine_of(simulate, {}, {}, tool="hang")
    with series(machine, "--timeout", 3) as lines:
        while len(runs(machine)) < 3:
            lines.until(shows("timed_out"))
            assert not any(map(is_running, runs(machine)[:-1]))
        machine.scenario["mthreads"]["tool"] = "present"
        machine.update()
        lines.until(shows(None))


def overview(tool_runs, number, timeout, stuck=None):
    request = CardRequest("0", Round(number, ("0",), False, True, timeout), stuck, {}, print)
    return tool_runs.overview(request, time.monotonic())


@pytest.mark.parametrize("before", ["present", "hang"])
def test_a_later_round_does_not_wait_out_the_tools_whole_limit(simulate, become, before):
    machine, tool_runs = become(machine_of(simulate, {}, tool=before)), ToolRuns()
    overview(tool_runs, 1, 3 if before == "hang" else 60)
    machine.scenario["mthreads"]["tool"] = "hang"
    machine.update()
    for number in (2, 3):
        assert overview(tool_runs, number, 10**4).reason == "timed_out"
    eventually(lambda: any(map(is_running, runs(machine))))
    assert len(runs(machine)) <= 2


def test_no_worker_starts_it_while_an_earlier_one_cannot_be_killed(simulate, become):
    machine, tool_runs = become(machine_of(simulate, {})), ToolRuns()
    # No test can put a process into uninterruptible sleep, so a living one stands in for it.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        stuck = StuckProcess(process.pid, _start_time(process.pid))
        assert f"pid {process.pid}" in overview(tool_runs, 1, 60, stuck).detail
        assert runs(machine) == []
    overview(tool_runs, 2, 60, stuck)
    eventually(lambda: runs(machine))


def test_it_is_not_run_while_it_would_wake_a_card(simulate):
    machine = machine_of(simulate, BUSY, {"suspended": True})
    awake, sleeping = cards(machine)
    assert why(sleeping, "memoryUsedBytes") == awake["processesIncomplete"]["reason"] == "suspended"
    assert (awake["memoryUsedBytes"], runs(machine)) == (GIB, [])
    assert not any(call.card == 1 for call in machine.calls())
