"""From cards to chips: their numbers, and what one faulty card costs the others."""

import json

import pytest

from subprocesses import reopened
from support import GIB, backend, cards, eventually, is_running, read, series, text, why

pytestmark = pytest.mark.slow

COUNT = "dcmi_get_device_num_in_card"
FAULTS = {
    "device_lost": {"code": -8012},
    "driver_error": {"code": -8009},
    "timed_out": {"action": "hang"},
    "crashed": {"action": "crash"},
}
TIMEOUT = ("--timeout", 4)


def chips(*places):
    """Each place is a card id and a logic id. A chip's temperature is 50 more than the latter."""
    return [
        {"card_id": card, "logic_id": n, "physical_id": 20 - n, "temperature_celsius": 50 + n}
        for card, n in places
    ]


def temperatures(listed):
    return [(chip["index"], chip["temperatureCelsius"]) for chip in listed]


def three_cards(simulate, *faults):
    listed = chips((4, 2), (4, 3), (96, 0), (96, 1), (32768, 4), (32768, 5))
    return simulate(ascend={"cards": listed, "faults": list(faults)}, log_calls=True)


@pytest.mark.parametrize("api", ["dcmi", "dcmiv2"])
def test_the_index_is_the_logic_id_and_other_units_are_left_out(simulate, api):
    listed = chips((4, 3), (4, 5), (4, 9), (96, 0), (32768, 1))
    listed[2] |= {"unit_type": 1, "in_sysfs": False}
    snapshot = read(simulate(ascend={"api": api, "cards": listed}))
    assert temperatures(snapshot["accelerators"]) == [(0, 50), (1, 51), (3, 53), (5, 55)]
    assert backend(snapshot, "ascend")["state"] == "ok"


@pytest.mark.parametrize("uuids", [{}, {"uuid": None}])
def test_chips_at_one_address_are_told_apart(simulate, uuids):
    chip = {"card_id": 1, "address": "0000:81:00.0", **uuids}
    listed = cards(simulate(ascend={"cards": [chip, chip | {"in_sysfs": False}]}))
    assert [chip["busAddress"] for chip in listed] == ["0000:81:00.0"] * 2
    assert len({chip["id"] for chip in listed}) == 2


@pytest.mark.parametrize("reason", FAULTS)
def test_a_card_that_fails_in_the_walk_costs_the_others_nothing(simulate, reason):
    machine = three_cards(simulate, {"symbol": COUNT, "card": 2, **FAULTS[reason]})
    snapshot = read(machine, *TIMEOUT)
    listed = snapshot["accelerators"]
    assert temperatures(listed) == [(0, None), (1, None), (2, 52), (3, 53), (4, 54), (5, 55)]
    assert [why(chip, "processes") for chip in listed[:2]] == [reason] * 2
    assert len({chip["id"] for chip in listed}) == 6
    assert COUNT in backend(snapshot, "ascend")["detail"]
    eventually(lambda: not any(is_running(call.pid) for call in machine.calls()))


@pytest.mark.parametrize("symbol", ["dcmi_get_device_type", "dcmi_get_device_logic_id"])
@pytest.mark.parametrize("reason", ["timed_out", "crashed"])
def test_a_chip_that_fails_later_in_the_walk_spares_its_twin(simulate, symbol, reason):
    machine = three_cards(simulate, {"symbol": symbol, "card": 2, **FAULTS[reason]})
    listed = cards(machine, *TIMEOUT)
    assert temperatures(listed) == [(0, None), *((n, 50 + n) for n in range(1, 6))]
    assert why(listed[0], "temperatureCelsius") == reason


def test_a_chip_whose_type_and_number_are_refused_is_still_read(simulate):
    symbols = ("dcmi_get_device_type", "dcmi_get_device_logic_id")
    machine = three_cards(simulate, *({"symbol": s, "card": 2, "code": -8005} for s in symbols))
    assert temperatures(cards(machine)) == [(n, 50 + n) for n in range(6)]


@pytest.mark.parametrize("api", ["dcmi", "dcmiv2"])
@pytest.mark.parametrize("reason", ["timed_out", "crashed"])
def test_the_first_chip_takes_only_the_drivers_version_with_it(simulate, api, reason):
    faults = [{"card": 0, "lock": True, **FAULTS[reason]}]
    machine = simulate(ascend={"api": api, "cards": [{}, {"processes": [{}]}], "faults": faults})
    faulty, healthy = cards(machine, *TIMEOUT)
    assert why(faulty, "memoryUsedBytes") == why(healthy, "driverVersion") == reason
    assert healthy["processes"][0]["memoryUsedBytes"] == GIB


def test_a_card_with_fewer_chips_than_was_guessed_shows_them_alone_once_it_answers(simulate):
    faults = [{"symbol": COUNT, "card": 2, "code": -8012}]
    machine = simulate(ascend={"cards": chips((0, 0), (0, 1), (1, 2)), "faults": faults})
    with series(machine) as lines:
        lines.until(lambda line: backend(line, "ascend")["reason"] == "device_lost")
        machine.scenario["ascend"]["faults"] = []
        machine.update()
        lines.until(lambda line: temperatures(line["accelerators"]) == [(0, 50), (1, 51), (2, 52)])


@pytest.mark.parametrize("given", [{"lost": True}, {"health": 0xFFFFFFFF}])
def test_a_lost_chip_stays_in_the_list(simulate, given):
    snapshot = read(simulate(ascend={"cards": [{}, given]}))
    assert [chip["unhealthy"] for chip in snapshot["accelerators"]] == [False, True]
    assert backend(snapshot, "ascend")["reason"] == "device_lost"


def test_a_sleeping_chip_is_asked_only_where_it_is_and_only_once(simulate):
    machine = simulate(ascend={"cards": [{}, {"suspended": True}]}, log_calls=True)
    last = json.loads(text(machine, "--count", 3, "--interval", 0.1).splitlines()[-1])
    assert why(last["accelerators"][1], "memoryUsedBytes") == "suspended"
    asked = [call.symbol for call in machine.calls() if call.card == 1 and call.symbol != COUNT]
    assert asked == [f"dcmi_get_device_{name}" for name in ("type", "logic_id", "pcie_info_v2")]


@pytest.mark.parametrize(
    ("section", "reason", "symbol"),
    [
        ({"faults": [{"symbol": "dcmi_init", "code": -8012}]}, "driver_error", "dcmi_init"),
        (
            {"api": "dcmiv2", "faults": [{"symbol": "dcmiv2_init", "code": -8002}]},
            "permission",
            "dcmiv2_init",
        ),
        ({"faults": [{"symbol": "dcmi_init", "action": "crash"}]}, "crashed", "dcmi_init"),
        ({"faults": [{"symbol": "*card_list", "code": 0}]}, "invalid_data", "card_list"),
        ({"missing": ["*_init"]}, "no_symbol", "dcmi_init"),
        ({"library": "broken"}, "no_library", "libdcmi.so"),
    ],
)
def test_a_library_that_does_not_start_names_the_call_that_matters(
    simulate, section, reason, symbol
):
    snapshot = read(simulate(ascend={"cards": [{}], **section}))
    assert why(snapshot["accelerators"][0], "processes") == reason
    assert symbol in backend(snapshot, "ascend")["detail"]


def test_opening_again_is_safe_and_a_reading_needs_no_list(simulate):
    faults = [{"symbol": "dcmi_init", "code": -8005, "times": 1}]
    listed = [{"card_id": 4}, {"card_id": 4, "memory_used_bytes": GIB}]
    machine = simulate(ascend={"cards": listed, "faults": faults})
    assert reopened(machine, "ascend", "4:1") == ["driver_error", GIB, GIB, GIB]


def test_doctor_tells_which_api_answered(simulate):
    found = text(simulate(ascend={"api": "dcmiv2", "cards": [{}]}), "doctor")
    lines = [line.split(maxsplit=1) for line in found.splitlines()]
    assert ["dcmi_init", "returned -8255 (NOT_SUPPORT)"] in lines
    for symbol in ("init", "get_driver_version", "get_device_proc_mem_info"):
        assert [f"dcmiv2_{symbol}", "ok"] in lines
