import pytest

import accelscope
from support import GIB, MIB, cards, series, why

pytestmark = pytest.mark.slow_after_first

COMPUTE = "nvmlDeviceGetComputeRunningProcesses*"
NEWER, OLDER = "nvmlDeviceGetProcessesUtilizationInfo", "nvmlDeviceGetProcessUtilization"


def card_of(simulate, processes, samples=(), **section):
    card = {"processes": processes, "samples": list(samples)}
    return cards(simulate(nvidia={"cards": [card], **section}))[0]


def column(card, key):
    return [process[key] for process in card["processes"]]


@pytest.mark.parametrize(
    "section",
    [{"process_row_bytes": size} for size in (16, 24, 32)] + [{"missing": ["*Processes_v3"]}],
)
def test_each_symbol_is_read_with_its_own_row_size(simulate, section):
    processes = [{"pid": 5000 + n, "memory_bytes": n * MIB + 1} for n in range(5)]
    card = card_of(simulate, processes, **section)
    assert column(card, "pid") == [5000, 5001, 5002, 5003, 5004]
    assert column(card, "memoryUsedBytes") == [n * MIB + 1 for n in range(5)]
    assert card["processesIncomplete"] is None


def test_a_pid_in_several_lists_counts_once(simulate):
    lists = (["compute", "graphics"], ["graphics"], ["mps"])
    card = card_of(simulate, [{"lists": names, "memory_bytes": GIB} for names in lists])
    assert column(card, "kinds") == list(lists)
    assert column(card, "memoryUsedBytes") == [GIB] * 3


@pytest.mark.parametrize("memory", [None, 2**62, 200 * GIB])
def test_a_sentinel_or_more_than_the_card_is_no_figure(simulate, memory):
    process = card_of(simulate, [{"memory_bytes": memory}])["processes"][0]
    assert why(process, "memoryUsedBytes") == "invalid_data"


@pytest.mark.parametrize("pid", [0, 2**32 - 1])
def test_an_impossible_pid_makes_the_list_incomplete(simulate, pid):
    ghost = {"pid": pid, "exists": False}
    card = card_of(simulate, [{"pid": 700}, ghost])
    assert column(card, "pid") == [700]
    assert card["processesIncomplete"]["reason"] == "invalid_data"
    assert why(card_of(simulate, [ghost]), "processes") == "invalid_data"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"code": 3}, "unsupported"),
        ({"code": 4}, "permission"),
        ({"code": 999}, "driver_error"),
        ({"action": "grow"}, "truncated"),
        ({"action": "grow", "rows": 2**31}, "truncated"),
    ],
)
def test_a_list_that_fails_is_never_empty(simulate, fault, reason):
    card = card_of(simulate, [{}], faults=[{"symbol": COMPUTE, **fault}])
    assert why(card, "processes") == reason
    assert card["memoryUsedBytes"] == GIB


def test_one_failed_list_makes_the_others_incomplete(simulate):
    card = card_of(simulate, [{}], faults=[{"symbol": "*GraphicsRunning*", "code": 4}])
    assert len(card["processes"]) == 1
    assert card["processesIncomplete"]["reason"] == "permission"


@pytest.mark.slow
def test_a_long_list_that_grows_a_little_is_read_whole(simulate):
    processes = [{"exists": False, "memory_bytes": MIB, "sm_percent": 1} for _ in range(700)]
    card = card_of(simulate, processes, faults=[{"symbol": COMPUTE, "action": "grow", "times": 2}])
    assert column(card, "coresUtilizationPercent") == [1] * 700


@pytest.mark.parametrize("section", [{}, {"missing": [NEWER]}])
def test_each_process_has_its_own_share_and_the_quiet_one_a_measured_zero(simulate, section):
    processes = [{"sm_percent": 50}, {"sm_percent": 21, "encoder_percent": 9}, {}]
    card = card_of(simulate, processes, **section)
    assert card["coresUtilizationPercent"] == 71
    assert column(card, "coresUtilizationPercent") == [50, 21, 0]
    assert column(card, "engines")[1] == {"encoder": 9, "decoder": 0}


def test_no_samples_at_all_means_idle(simulate):
    assert column(card_of(simulate, [{}]), "coresUtilizationPercent") == [0]


@pytest.mark.parametrize(("code", "reason"), [(3, "unsupported"), (999, "driver_error")])
def test_a_failed_query_is_not_idle(simulate, code, reason):
    faults = [{"symbol": symbol, "code": code} for symbol in (NEWER, OLDER)]
    (process,) = card_of(simulate, [{"sm_percent": 40}], faults=faults)["processes"]
    assert why(process, "coresUtilizationPercent") == why(process, "engines") == reason


def test_the_newest_valid_sample_counts(simulate):
    samples = [
        {"pid": 700, "age_seconds": 0.2, "sm_percent": 30},
        {"pid": 700, "age_seconds": 0.9, "sm_percent": 80},
        {"pid": 700, "age_seconds": 0.1, "sm_percent": 250},
        {"pid": 701, "age_seconds": 0.1, "sm_percent": 250},
        {"pid": 702, "age_seconds": 600, "sm_percent": 99},
        {"pid": 999, "sm_percent": 10},
    ]
    card = card_of(simulate, [{"pid": pid} for pid in (700, 701, 702)], samples)
    assert column(card, "coresUtilizationPercent") == [30, None, 0]
    assert why(card["processes"][1], "coresUtilizationPercent") == "invalid_data"


def test_each_card_keeps_a_timestamp_of_its_own(simulate):
    lagging = {"pid": 700, "age_seconds": 2, "sm_percent": 40}
    fresh = {"processes": [{"sm_percent": 90}]}
    machine = simulate(
        nvidia={"cards": [fresh, {"processes": [{"pid": 700}], "samples": [lagging]}]}
    )
    with series(machine) as lines:
        for _ in range(4):
            line = lines.until(lambda line: all(c["processes"] for c in line["accelerators"]))
            assert [column(c, "coresUtilizationPercent") for c in line["accelerators"]] == [
                [90],
                [40],
            ]


def test_a_busy_process_does_not_read_idle_between_two_of_the_drivers_samples(simulate, become):
    card = {"processes": [{"pid": 700}], "samples": [{"pid": 700, "sm_percent": 90}]}
    machine = become(simulate(nvidia={"cards": [card]}))
    with accelscope.Monitor() as monitor:
        monitor.sample()
        # The newest sample is now older than the one that has been seen.
        machine.scenario["nvidia"]["cards"][0]["samples"][0]["age_seconds"] = 0.8
        machine.update()
        assert monitor.sample().accelerators[0].processes[0].cores_utilization_percent == 90


def test_a_process_is_placed_by_the_card_and_not_by_its_node_number(simulate):
    swapped = [{"minor": 1, "uuid": "GPU-a", "processes": [{"pid": 700}]}, {"minor": 0}]
    first, second = cards(simulate(nvidia={"cards": swapped}))
    assert (first["id"], column(first, "pid"), second["processes"]) == ("GPU-a", [700], [])
