"""The worst day: cards that are lost, hang or crash, and drivers that do not start."""

import pytest

from support import GIB, backend, cards, read, series, why

pytestmark = pytest.mark.slow

HANDLE, MEMORY = "nvmlDeviceGetHandleByIndex*", "nvmlDeviceGetMemoryInfo*"
LIST = "nvmlDeviceGetComputeRunningProcesses*"
FAULTS = {
    "device_lost": {"action": "return", "code": 15},
    "timed_out": {"action": "hang"},
    "crashed": {"action": "crash"},
}
TIMEOUT = ("--timeout", 3)


def three_cards(simulate, *faults, **host):
    listed = [
        {"uuid": f"GPU-{n}", "processes": [{"memory_bytes": (n + 1) * GIB}]} for n in range(3)
    ]
    return simulate(nvidia={"cards": listed, "faults": list(faults)}, log_calls=True, **host)


def used(snapshot):
    return [
        card["memoryUsedBytes"] and card["memoryUsedBytes"] // GIB
        for card in snapshot["accelerators"]
    ]


def reason(snapshot, index=1):
    return snapshot["accelerators"][index]["absent"].get("memoryUsedBytes", {}).get("reason")


def set_faults(machine, *faults):
    machine.scenario["nvidia"]["faults"] = list(faults)
    machine.update()


@pytest.mark.parametrize("symbol", [HANDLE, MEMORY, "*"])
@pytest.mark.parametrize("expected", FAULTS)
def test_one_faulty_card_costs_the_others_nothing(simulate, expected, symbol):
    machine = three_cards(simulate, {"symbol": symbol, "card": 1, **FAULTS[expected]})
    snapshot = read(machine, *TIMEOUT)
    assert used(snapshot) == [1, None, 3]
    assert reason(snapshot) == expected
    assert [len(snapshot["accelerators"][n]["processes"]) for n in (0, 2)] == [1, 1]
    assert snapshot["accelerators"][1]["busAddress"].startswith("0000:1d:")
    assert backend(snapshot, "nvidia") | {"detail": ""} == {
        "name": "nvidia",
        "state": "degraded",
        "reason": expected,
        "detail": "",
    }
    assert not any(call.bad_handle for call in machine.calls())


@pytest.mark.parametrize("expected", ["timed_out", "crashed"])
def test_a_fault_in_the_process_list_is_no_empty_list_and_names_the_call(simulate, expected):
    card = cards(three_cards(simulate, {"symbol": LIST, "card": 1, **FAULTS[expected]}), *TIMEOUT)[
        1
    ]
    assert (card["id"], why(card, "processes")) == ("GPU-1", expected)
    assert "nvmlDeviceGetComputeRunningProcesses_v3" in card["absent"]["processes"]["detail"]


def test_an_unknown_error_for_a_handle_is_listed_and_the_handle_not_used(simulate):
    machine = three_cards(simulate, {"symbol": HANDLE, "card": 1, "code": 999})
    snapshot = read(machine)
    assert (used(snapshot), reason(snapshot)) == ([1, None, 3], "driver_error")
    assert [call.symbol for call in machine.calls() if call.card == 1] == [HANDLE[:-1] + "_v2"]


def test_a_hung_card_that_holds_the_librarys_lock_is_singled_out(simulate):
    machine = three_cards(simulate, {"symbol": HANDLE, "card": 0, "action": "hang", "lock": True})
    assert used(read(machine, *TIMEOUT)) == [None, 2, 3]


def test_one_card_hangs_while_another_crashes(simulate):
    hang = {"symbol": MEMORY, "card": 0, "action": "hang"}
    snapshot = read(three_cards(simulate, hang, {"card": 2, "action": "crash"}), *TIMEOUT)
    assert [reason(snapshot, n) for n in range(3)] == ["timed_out", None, "crashed"]


def test_the_cards_behind_a_hung_one_are_read_by_the_same_worker(simulate):
    machine = three_cards(simulate, {"symbol": MEMORY, "card": 0, "action": "hang"})
    assert used(read(machine, *TIMEOUT)) == [None, 2, 3]
    asked = [call for call in machine.calls() if call.symbol.startswith(MEMORY[:-1])]
    assert len({call.pid for call in asked}) == 1


def test_a_slow_card_within_the_deadline_is_read(simulate):
    slow = {"symbol": MEMORY, "card": 1, "action": "delay", "seconds": 0.5}
    assert used(read(three_cards(simulate, slow))) == [1, 2, 3]


@pytest.mark.parametrize("symbol", ["load", "nvmlInit*", "nvmlDeviceGetCount*"])
@pytest.mark.parametrize("expected", ["timed_out", "crashed"])
def test_a_driver_that_never_lists_leaves_the_buss_cards_absent(simulate, expected, symbol):
    snapshot = read(three_cards(simulate, {"symbol": symbol, **FAULTS[expected]}), *TIMEOUT)
    assert [reason(snapshot, n) for n in range(3)] == [expected] * 3
    assert backend(snapshot, "nvidia")["state"] == "failed"


@pytest.mark.parametrize(
    ("code", "expected"), [(4, "permission"), (9, "driver_error"), (18, "version_mismatch")]
)
def test_a_failed_init_has_its_reason(simulate, code, expected):
    state = backend(read(three_cards(simulate, {"symbol": "nvmlInit*", "code": code})), "nvidia")
    assert (state["state"], state["reason"]) == ("failed", expected)


@pytest.mark.parametrize("library", ["absent", "broken"])
def test_a_card_on_the_bus_without_its_library_is_a_failure(simulate, library):
    snapshot = read(simulate(nvidia={"cards": [{}], "library": library}))
    state = backend(snapshot, "nvidia")
    assert (state["state"], state["reason"]) == ("failed", "no_library")
    assert "libnvidia-ml.so.1" in state["detail"]
    assert why(snapshot["accelerators"][0], "processes") == "no_library"


def test_a_library_that_lists_none_of_the_buss_cards_is_a_failure(simulate):
    folder = "/sys/bus/pci/devices/0000:05:00.0"
    files = {f"{folder}/vendor": "0x10de\n", f"{folder}/class": "0x030200\n"}
    snapshot = read(simulate(nvidia={}, files=files))
    assert backend(snapshot, "nvidia")["state"] == "failed"
    assert [card["id"] for card in snapshot["accelerators"]] == ["nvidia-0000:05:00.0"]


def test_a_machine_with_nothing_has_no_backend_present(simulate):
    snapshot = read(simulate(hostname="bare"))
    assert (snapshot["node"], snapshot["accelerators"]) == ("bare", [])
    assert {each["state"] for each in snapshot["backends"]} == {"not_present"}


def test_what_a_library_prints_does_not_reach_our_output(simulate):
    assert used(read(three_cards(simulate, {"action": "print"}))) == [1, 2, 3]


@pytest.mark.parametrize("action", ["hang", "crash"])
def test_a_fault_at_shutdown_costs_nothing(simulate, action):
    machine = three_cards(simulate, {"symbol": "nvmlShutdown", "action": action})
    assert used(read(machine)) == [1, 2, 3]


@pytest.mark.parametrize("symbol", [HANDLE, MEMORY])
@pytest.mark.parametrize("expected", FAULTS)
def test_a_card_fails_and_recovers_under_its_own_id_with_no_restart(simulate, expected, symbol):
    machine = three_cards(simulate)
    with series(machine, "--timeout", 2) as lines:
        lines.until(lambda line: used(line) == [1, 2, 3])
        set_faults(machine, {"symbol": symbol, "card": 1, **FAULTS[expected]})
        failed = lines.until(lambda line: reason(line) == expected and used(line) == [1, None, 3])
        assert [card["id"] for card in failed["accelerators"]] == ["GPU-0", "GPU-1", "GPU-2"]
        set_faults(machine)
        healed = lines.until(lambda line: used(line) == [1, 2, 3])
        assert backend(healed, "nvidia")["state"] == "ok"


def test_a_hung_card_goes_stale_is_called_once_and_delays_no_line(simulate):
    machine = three_cards(simulate)
    with series(machine, "--timeout", 600) as lines:
        lines.until(lambda line: used(line) == [1, 2, 3])
        set_faults(machine, {"symbol": MEMORY, "card": 1, "action": "hang", "until_cleared": True})
        lines.until(lambda line: reason(line) == "stale")
        calls = [call for call in machine.calls() if call.card == 1]
        machine.scenario["nvidia"]["cards"][0]["processes"][0]["memory_bytes"] = 9 * GIB
        machine.update()
        line = lines.until(lambda line: used(line) == [9, None, 3])
        assert why(line["accelerators"][1], "processes") == "stale"
        assert [call for call in machine.calls() if call.card == 1] == calls
        set_faults(machine)
        lines.until(lambda line: used(line) == [9, 2, 3])


def test_a_card_that_hangs_from_the_start_does_not_hold_up_a_series(simulate):
    machine = three_cards(simulate, {"symbol": HANDLE, "card": 1, "action": "hang"})
    with series(machine, "--timeout", 600) as lines:
        assert reason(lines.until(lambda line: used(line) == [1, None, 3])) == "timed_out"


@pytest.mark.parametrize("fault", [{"code": 18}, {"action": "crash"}, {"action": "hang"}])
def test_a_driver_that_dies_is_withdrawn_and_comes_back(simulate, fault):
    machine = three_cards(simulate)
    with series(machine, "--timeout", 1) as lines:
        lines.until(lambda line: used(line) == [1, 2, 3])
        set_faults(machine, fault)
        dead = lines.until(lambda line: used(line) == [None] * 3)
        assert backend(dead, "nvidia")["state"] == "failed"
        assert [card["id"] for card in dead["accelerators"]] == ["GPU-0", "GPU-1", "GPU-2"]
        set_faults(machine)
        lines.until(lambda line: used(line) == [1, 2, 3])


def test_a_library_that_is_installed_later_is_found(simulate):
    machine = simulate(nvidia={"cards": [{"memory_used_bytes": GIB}], "library": "absent"})
    with series(machine) as lines:
        assert reason(lines.next(), 0) == "no_library"
        machine.scenario["nvidia"]["library"] = "present"
        machine.update()
        lines.until(lambda line: used(line) == [1])


def test_a_card_that_the_library_drops_stays_listed_as_lost(simulate):
    machine = three_cards(simulate)
    with series(machine) as lines:
        lines.until(lambda line: used(line) == [1, 2, 3])
        gone = machine.scenario["nvidia"]["cards"].pop(1)
        machine.update()

        def by_id(line):
            return {
                card["id"]: size
                for card, size in zip(line["accelerators"], used(line), strict=True)
            }

        line = lines.until(lambda line: by_id(line) == {"GPU-0": 1, "GPU-1": None, "GPU-2": 3})
        (lost,) = (card for card in line["accelerators"] if card["id"] == "GPU-1")
        assert (why(lost, "processes"), lost["unhealthy"]) == ("device_lost", True)
        machine.scenario["nvidia"]["cards"].insert(1, gone)
        machine.update()
        lines.until(lambda line: used(line) == [1, 2, 3])


def test_one_failed_read_is_not_filled_from_the_one_before(simulate):
    machine = three_cards(simulate)
    with series(machine) as lines:
        lines.until(lambda line: used(line) == [1, 2, 3])
        set_faults(machine, {"symbol": "nvmlDeviceGetPowerUsage", "code": 999})
        line = lines.until(lambda line: line["accelerators"][0]["powerUsageWatts"] is None)
        assert why(line["accelerators"][0], "powerUsageWatts") in ("driver_error", "stale")


def test_the_timeout_bounds_each_call_and_ten_of_it_a_reading(simulate):
    slow = {"symbol": "nvmlDeviceGet*", "card": 1, "action": "delay", "seconds": 0.1}
    assert used(read(three_cards(simulate, slow), "--timeout", 2)) == [1, 2, 3]
    card = cards(three_cards(simulate, slow | {"seconds": 0.5}), "--timeout", 1)[1]
    assert card["absent"]["processes"]["detail"] == "the calls took over 10 s in all"


def test_healthy_cards_stay_live_while_a_fresh_library_cannot_open(simulate):
    machine = three_cards(simulate)
    opening = {"symbol": "nvmlInit_v2", "action": "hang", "until_cleared": True}
    with series(machine, "--timeout", 2) as lines:
        lines.until(lambda line: used(line) == [1, 2, 3])
        set_faults(machine, opening, {"symbol": MEMORY, "card": 1, "action": "hang"})
        lines.until(lambda line: reason(line) == "timed_out")
        machine.scenario["nvidia"]["cards"][0]["processes"][0]["memory_bytes"] = 9 * GIB
        machine.update()
        lines.until(lambda line: used(line) == [9, None, 3])
        set_faults(machine)
        lines.until(lambda line: used(line) == [9, 2, 3])


def test_a_card_that_moves_up_does_not_take_its_neighbours_id(simulate):
    machine = three_cards(simulate)
    with series(machine) as lines:
        lines.until(lambda line: used(line) == [1, 2, 3])
        del machine.scenario["nvidia"]["cards"][0]
        set_faults(machine, {"symbol": "nvmlDeviceGetUUID", "code": 999})
        line = lines.until(lambda line: used(line) == [2, 3, None])
    assert [card["id"][:4] for card in line["accelerators"]] == ["nvid", "nvid", "GPU-"]
    assert [card["index"] for card in line["accelerators"]] == [0, 1, 2]
