import pytest

from support import GIB, MIB, cards, why

pytestmark = pytest.mark.slow_after_first


def npu(simulate, processes, **section):
    return cards(simulate(ascend={"cards": [{"processes": processes}], **section}))[0]


@pytest.mark.parametrize("api", ["dcmi", "dcmiv2"])
def test_memory_is_exact_and_compute_absent_on_a_busy_chip(simulate, api):
    chip = npu(simulate, [{"memory_bytes": 5 * GIB + 1, "sm_percent": 80}, {}], api=api)
    assert [row["memoryUsedBytes"] for row in chip["processes"]] == [5 * GIB + 1, GIB]
    assert chip["coresUtilizationPercent"] == 80
    for row in chip["processes"]:
        assert why(row, "coresUtilizationPercent") == why(row, "engines") == "unsupported"


@pytest.mark.parametrize(
    ("running", "limit", "shown", "gap"),
    [(31, 32, 31, None), (32, 32, 32, "truncated"), (63, 32, 32, "truncated"), (63, 64, 63, None)],
)
def test_exactly_32_rows_may_not_be_all(simulate, running, limit, shown, gap):
    chip = npu(simulate, [{"memory_bytes": MIB}] * running, process_limit=limit)
    assert len(chip["processes"]) == shown
    assert (chip["processesIncomplete"] or {}).get("reason") == gap


def test_a_call_that_fails_once_is_tried_again(simulate):
    faults = [{"symbol": "*resource_info", "code": -8005, "times": 1}]
    assert len(npu(simulate, [{}], faults=faults)["processes"]) == 1


@pytest.mark.parametrize(
    ("code", "reason"),
    [(-8005, "driver_error"), (-8013, "permission"), (-8255, "unsupported"), (0, "invalid_data")],
)
def test_a_list_that_fails_or_is_not_written_is_never_empty(simulate, code, reason):
    chip = npu(simulate, [{}], faults=[{"symbol": "*resource_info", "code": code}])
    assert (why(chip, "processes"), chip["temperatureCelsius"]) == (reason, 41)


def test_a_library_without_the_call_lists_nobody_as_idle(simulate):
    assert why(npu(simulate, [{}], missing=["*resource_info"]), "processes") == "no_symbol"


def test_impossible_rows_are_told(simulate):
    ghost = {"pid": 2**31, "exists": False}
    assert why(npu(simulate, [ghost]), "processes") == "invalid_data"
    chip = npu(simulate, [ghost, {"memory_bytes": None}])
    assert chip["processesIncomplete"]["reason"] == "invalid_data"
    assert [why(row, "memoryUsedBytes") for row in chip["processes"]] == ["invalid_data"]


def test_only_a_chip_that_measures_0_proves_its_processes_idle(simulate):
    given = [{"utilization_percent": busy, "processes": [{}, {}]} for busy in (0, 1, None)]
    idle, busy, unmeasured = (c["processes"] for c in cards(simulate(ascend={"cards": given})))
    assert [row["coresUtilizationPercent"] for row in idle] == [0, 0]
    assert [why(row, "coresUtilizationPercent") for row in busy + unmeasured] == ["unsupported"] * 4
