import pytest

import accelscope
from support import GIB, MIB, cards, series, why

pytestmark = pytest.mark.slow_after_first

LIST = "cndevGetProcessInfo"
AVERAGE, OLDER = "cndevGetProcessUtilizationInfo", "cndevGetProcessUtilization"
CORES = "coresUtilizationPercent"


def machine_with(simulate, processes, **section):
    return simulate(cambricon={"cards": [{"processes": processes}], **section}, log_calls=True)


def listed(simulate, processes, **section):
    return cards(machine_with(simulate, processes, **section))[0]["processes"]


def averages_asked(machine):
    return [call.pid for call in machine.calls() if call.symbol == AVERAGE]


@pytest.mark.parametrize(
    "section", [{}, {"header": "2022-10"}, {"faults": [{"symbol": AVERAGE, "code": 10}]}]
)
def test_one_computes_one_holds_memory_and_one_is_left_out(simulate, section):
    busy = {"sm_percent": 50, "encoder_percent": 1, "decoder_percent": 2, "jpeg_percent": 3}
    first, second, third = listed(simulate, [busy, {}, {"sm_percent": None}], **section)
    assert (first[CORES], first["engines"]) == (50, {"encoder": 1, "decoder": 2, "jpeg": 3})
    assert (second[CORES], second["memoryUsedBytes"]) == (0, GIB)
    assert why(third, CORES) == why(third, "engines") == "unsupported"
    assert third["memoryUsedBytes"] == GIB


@pytest.mark.parametrize(("processes", "asked"), [([], 1), ([{"sm_percent": 9}], 2)])
def test_a_second_reading_is_taken_only_for_a_process(simulate, processes, asked):
    machine = machine_with(simulate, processes)
    assert len(cards(machine)[0]["processes"]) == len(processes)
    assert len(averages_asked(machine)) == asked


def test_the_first_answer_is_no_figure(simulate):
    """The call fails once, so the second reading is the first that it answers."""
    faults = [{"symbol": AVERAGE, "code": 7, "times": 1}]
    with series(machine_with(simulate, [{"sm_percent": 40}], faults=faults)) as lines:
        seen = []

        def measured(line):
            seen.extend(row[CORES] for row in line["accelerators"][0]["processes"] or ())
            return any(seen)

        lines.until(measured)
    assert set(seen) <= {None, 40}


def test_the_python_api_waits_for_the_second_answer_too(simulate, become):
    become(machine_with(simulate, [{"sm_percent": 40}]))
    assert accelscope.snapshot().accelerators[0].processes[0].cores_utilization_percent == 40


def test_a_new_worker_discards_its_own_first_answer(simulate):
    machine = machine_with(simulate, [{"sm_percent": 40}])
    section = machine.scenario["cambricon"]

    def loads(line):
        rows = line["accelerators"][0]["processes"] or ()
        assert all(row[CORES] in (None, 40) for row in rows)
        return [row[CORES] for row in rows]

    with series(machine) as lines:
        lines.until(lambda line: loads(line) == [40])
        machine.update({"cambricon": section | {"faults": [{"card": 0, "action": "crash"}]}})
        lines.until(lambda line: not loads(line))
        machine.update({"cambricon": section, "log_calls": True})
        for _ in range(5):
            lines.until(lambda line: loads(line) == [40])
    assert len(set(averages_asked(machine))) > 1


@pytest.mark.parametrize(("code", "reason"), [(10, "unsupported"), (7, "driver_error")])
def test_a_failed_query_is_not_idle(simulate, code, reason):
    faults = [{"symbol": symbol, "code": code} for symbol in (AVERAGE, OLDER)]
    (process,) = listed(simulate, [{"sm_percent": 40}], faults=faults)
    assert (why(process, CORES), process["memoryUsedBytes"]) == (reason, GIB)


def test_impossible_figures_are_absent(simulate):
    (process,) = listed(simulate, [{"memory_bytes": None, "sm_percent": 250}])
    assert why(process, CORES) == why(process, "memoryUsedBytes") == "invalid_data"


def test_an_impossible_pid_makes_the_list_incomplete(simulate):
    ghost = {"pid": 0, "exists": False}
    (card,) = cards(machine_with(simulate, [{}, ghost]))
    assert (len(card["processes"]), card["processesIncomplete"]["reason"]) == (1, "invalid_data")
    assert why(cards(machine_with(simulate, [ghost]))[0], "processes") == "invalid_data"


@pytest.mark.parametrize("header", ["2022-10", "2025-02"])
def test_a_long_list_is_read_whole(simulate, header):
    processes = [{"exists": False, "memory_bytes": MIB, "sm_percent": 1}] * 300
    assert [row[CORES] for row in listed(simulate, processes, header=header)] == [1] * 300


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"code": 7}, "driver_error"),
        ({"code": 13}, "permission"),
        ({"action": "grow"}, "truncated"),
    ],
)
def test_a_list_that_fails_is_never_empty(simulate, fault, reason):
    (card,) = cards(machine_with(simulate, [{}], faults=[{"symbol": LIST, **fault}]))
    assert (why(card, "processes"), card["memoryUsedBytes"]) == (reason, GIB)
