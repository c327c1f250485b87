import json

import pytest

from subprocesses import reopened
from support import GIB, backend, cards, read, text, why

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "strike", [{"symbol": "*"}, {"symbol": "cndevGetCardName*"}, {"symbol": "*", "lock": True}]
)
@pytest.mark.parametrize(("action", "reason"), [("hang", "timed_out"), ("crash", "crashed")])
def test_a_faulty_card_costs_the_others_not_even_their_averages(simulate, strike, action, reason):
    listed = [{"processes": [{"sm_percent": load}]} for load in (10, 20, 30)]
    faults = [{"card": 1, "action": action, **strike}]
    snapshot = read(simulate(cambricon={"cards": listed, "faults": faults}), "--timeout", 3)
    first, faulty, last = snapshot["accelerators"]
    assert [card["processes"][0]["coresUtilizationPercent"] for card in (first, last)] == [10, 30]
    assert why(faulty, "memoryUsedBytes") == why(faulty, "processes") == reason
    assert backend(snapshot, "cambricon")["state"] == "degraded"


@pytest.mark.parametrize("header", ["2022-10", "2025-02"])
def test_a_card_that_the_driver_calls_faulty_is_listed_as_unhealthy(simulate, header):
    section = {"header": header, "cards": [{"lost": True}, {"processes": [{}]}]}
    snapshot = read(simulate(cambricon=section))
    faulty, healthy = snapshot["accelerators"]
    assert (faulty["unhealthy"], why(faulty, "processes")) == (True, "driver_error")
    assert (healthy["unhealthy"], healthy["memoryUsedBytes"]) == (False, GIB)
    assert "18 (IN_PROBLEM)" in backend(snapshot, "cambricon")["detail"]


def test_a_sleeping_card_is_not_touched(simulate):
    machine = simulate(cambricon={"cards": [{}, {"suspended": True}]}, log_calls=True)
    awake, sleeping = cards(machine)
    assert (awake["memoryUsedBytes"], why(sleeping, "memoryUsedBytes")) == (0, "suspended")
    assert {call.card for call in machine.calls()} == {None, 0}


@pytest.mark.parametrize(
    ("section", "reason"),
    [
        ({"faults": [{"symbol": "cndevInit", "code": 1}]}, "driver_error"),
        ({"faults": [{"symbol": "cndevInit", "code": 2}]}, "version_mismatch"),
        ({"faults": [{"symbol": "cndevInit", "code": 12}]}, "driver_error"),
        ({"faults": [{"symbol": "cndevGetDeviceCount", "code": 3}]}, "version_mismatch"),
        ({"missing": ["cndevInit"]}, "no_symbol"),
        ({"library": "broken"}, "no_library"),
    ],
)
def test_a_library_that_does_not_start_leaves_the_card_named(simulate, section, reason):
    snapshot = read(simulate(cambricon={"cards": [{}], **section}))
    assert backend(snapshot, "cambricon")["state"] == "failed"
    assert why(snapshot["accelerators"][0], "processes") == reason


def test_a_toolkit_with_no_card_is_no_failure(simulate):
    assert backend(read(simulate(cambricon={})), "cambricon")["state"] == "not_present"


def test_opening_again_is_safe(simulate):
    faults = [{"symbol": "cndevInit", "code": 7, "times": 1}]
    machine = simulate(cambricon={"cards": [{"processes": [{}]}], "faults": faults})
    assert reopened(machine, "cambricon", "0") == ["driver_error", GIB, GIB, GIB]


def test_doctor_tells_the_struct_version_and_the_calls_that_are_gone(simulate):
    machine = simulate(cambricon={"header": "2022-10", "cards": [{}]})
    report = backend(json.loads(text(machine, "doctor", "--json")), "cambricon")
    answers = {each["source"]: each["answer"] for each in report["answers"]}
    assert answers["cndevGetMemoryUsageV2"] == "not exported"
    assert answers["cndevGetMemoryUsage"] == "ok, with struct version 5"
    assert "takes the index" in answers["cndevGetDeviceHandleByIndex"]


def test_a_library_that_takes_neither_struct_version(simulate):
    faults = [{"symbol": "cndevGetMemoryUsage*", "code": 3}]
    (card,) = cards(simulate(cambricon={"cards": [{}], "faults": faults}))
    assert why(card, "memoryTotalBytes") == "version_mismatch"
