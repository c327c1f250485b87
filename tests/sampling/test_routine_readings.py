"""What a long-running command saves once a card's readings are routine, and what it must keep."""

from collections import Counter
from types import SimpleNamespace

import pytest

import accelscope
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import Settings
from accelscope.workers.replies import BatchedCallLog
from support import cards, eventually, series


def count_of(machine, symbol):
    return sum(call.symbol == symbol for call in machine.calls())


def set_faults(machine, *faults):
    machine.scenario["nvidia"]["faults"] = list(faults)
    machine.update()


@pytest.mark.parametrize("action", ["hang", "crash"])
@pytest.mark.slow
def test_a_fault_in_a_batched_reading_still_names_its_call(simulate, action):
    machine = simulate(nvidia={"cards": [{"processes": [{}]}] * 2})
    with series(machine, "--timeout", 3) as lines:
        for _ in range(3):
            lines.until(lambda line: all(c["memoryUsedBytes"] for c in line["accelerators"]))
        set_faults(machine, {"symbol": "nvmlDeviceGetPowerUsage", "card": 1, "action": action})

        def why(line):
            return line["accelerators"][1]["absent"].get("memoryUsedBytes", {})

        line = lines.until(lambda line: why(line).get("reason") in ("timed_out", "crashed"))
        assert "nvmlDeviceGetPowerUsage" in why(line)["detail"]


def test_constants_are_not_asked_for_at_every_reading(simulate, become):
    machine = become(simulate(nvidia={"cards": [{"serial": "1650"}]}, log_calls=True))
    with accelscope.Monitor() as monitor:
        assert {monitor.sample().accelerators[0].serial for _ in range(6)} == {"1650"}
    calls = Counter(call.symbol for call in machine.calls())
    assert calls["nvmlDeviceGetSerial"] < 6 <= calls["nvmlDeviceGetPowerUsage"]


@pytest.mark.slow
def test_a_series_asks_for_the_list_of_cards_in_every_fifth_round(simulate):
    machine = simulate(nvidia={"cards": [{}]}, log_calls=True)
    with series(machine, interval=0.02) as lines:
        eventually(lambda: lines.next() and count_of(machine, "nvmlDeviceGetPowerUsage") >= 30)
    lists, readings = (count_of(machine, f"nvmlDeviceGet{s}") for s in ("Count_v2", "PowerUsage"))
    assert readings / 6 <= lists <= readings / 2


@pytest.mark.slow
def test_a_removed_card_is_lost_at_once_in_a_round_that_asks_for_no_list(simulate, become):
    machine = become(simulate(nvidia={"cards": [{"uuid": "GPU-a"}, {"uuid": "GPU-b"}]}))
    with Sampler(Settings(str(machine.root))) as sampler:
        snapshots = sampler.series(1)
        assert len(next(snapshots).accelerators) == 2
        del machine.scenario["nvidia"]["cards"][1]
        machine.update()
        fresh = (each.accelerators for each in snapshots)
        kept, removed = next(cards for cards in fresh if cards[1].processes != ())
    assert (kept.id, kept.processes) == ("GPU-a", ())
    assert (removed.id, removed.processes.detail) == (
        "GPU-b",
        "the driver no longer lists the card",
    )


def cards_after(machine, change):
    """Makes the change after a series' first snapshot, and returns the cards of the second."""
    with Sampler(Settings(str(machine.root))) as sampler:
        snapshots = sampler.series(2)
        next(snapshots)
        change(machine.scenario)
        machine.update()
        return next(snapshots).accelerators


@pytest.mark.slow
def test_a_card_that_a_new_one_moves_up_is_not_taken_for_lost(simulate, become):
    machine = become(simulate(nvidia={"cards": [{"uuid": "GPU-a"}, {"uuid": "GPU-b"}]}))
    new = {"uuid": "GPU-new", "address": "0000:01:00.0", "minor": 5}
    found = cards_after(machine, lambda scenario: scenario["nvidia"]["cards"].insert(0, new))
    assert [card.id for card in found] == ["GPU-new", "GPU-a", "GPU-b"]
    assert not any(card.unhealthy is True for card in found)


@pytest.mark.slow
def test_drm_cards_that_swap_their_nodes_keep_their_own_figures(simulate, become):
    def swap(scenario):
        first, second = scenario["amd"]["cards"]
        first["minor"], second["minor"] = second["minor"], first["minor"]

    machine = become(simulate(amd={"cards": [{"temperature_celsius": c} for c in (40, 80)]}))
    wanted = {c["address"]: c["temperature_celsius"] for c in machine.scenario["amd"]["cards"]}
    assert {c.bus_address: c.temperature_celsius for c in cards_after(machine, swap)} == wanted


def test_a_log_is_dropped_only_if_the_parent_has_seen_none_of_it():
    def sent_by(is_slow):
        sent = []
        log = BatchedCallLog("0", SimpleNamespace(hold=lambda *batch: sent.extend(batch)))
        log.begin()
        log["call"] = PENDING
        if is_slow:
            log.report_progress()
        log["call"] = "ok"
        log.discard_calls()
        log.finish()
        return [answers for _, answers, _ in sent]

    assert sent_by(is_slow=False) == []
    assert sent_by(is_slow=True) == [{"call": PENDING}, {"call": "ok"}]


def test_a_constant_that_could_not_be_read_is_asked_for_again(simulate, become):
    fault = {"symbol": "nvmlDeviceGetSerial", "code": 999}
    machine = become(simulate(nvidia={"cards": [{"serial": "1650"}], "faults": [fault]}))
    with accelscope.Monitor() as monitor:
        assert isinstance(monitor.sample().accelerators[0].serial, Absent)
        set_faults(machine)
        assert monitor.sample().accelerators[0].serial == "1650"


def test_a_card_that_takes_anothers_index_does_not_get_its_constants(simulate, become):
    machine = become(simulate(nvidia={"cards": [{"uuid": "GPU-a", "serial": "1"}]}))
    with accelscope.Monitor() as monitor:
        monitor.sample()
        machine.scenario["nvidia"]["cards"][0] |= {"uuid": "GPU-b", "serial": "2"}
        machine.update()
        card = eventually(
            lambda: next((c for c in monitor.sample().accelerators if c.id == "GPU-b"), None)
        )
    assert card.serial == "2"


def test_a_batch_merges_the_parts_of_an_identity_but_loses_none():
    unread = Absent(Reason.DRIVER_ERROR, "the second source failed")
    sent = []
    log = BatchedCallLog("0", SimpleNamespace(hold=lambda *batch: sent.extend(batch)))
    for part in ({"index": 0}, {"bus_address": "0000:01:00.0"}, {"bus_address": unread}):
        log.identify(part)
    log.finish()
    assert [message.identity for message in sent] == [
        {"index": 0, "bus_address": "0000:01:00.0"},
        {"bus_address": unread},
    ]


def test_a_missing_fan_is_not_asked_for_at_every_reading_but_a_failed_one_is(simulate, become):
    faults = [
        {"symbol": "nvmlDeviceGetFanSpeed*", "card": 0, "code": 3},
        {"symbol": "nvmlDeviceGetFanSpeed*", "card": 1, "code": 999},
    ]
    machine = become(simulate(nvidia={"cards": [{}, {}], "faults": faults}, log_calls=True))
    with accelscope.Monitor() as monitor:
        for _ in range(6):
            reasons = [card.fan_percent.reason for card in monitor.sample().accelerators]
            assert reasons == [Reason.UNSUPPORTED, Reason.DRIVER_ERROR]
    calls = Counter(c.card for c in machine.calls() if c.symbol == "nvmlDeviceGetFanSpeed_v2")
    assert calls[0] < 6 <= calls[1]


@pytest.mark.slow
@pytest.mark.parametrize(("action", "reason"), [("hang", "timed_out"), ("crash", "crashed")])
def test_a_fault_in_a_sleeping_call_is_its_cards_alone(simulate, action, reason):
    fault = {"symbol": "nvmlDeviceGetPcieThroughput", "card": 1, "action": action}
    machine = simulate(nvidia={"cards": [{}] * 3, "faults": [fault]})
    first, faulty, last = cards(machine, "--all", "--timeout", 3)
    why = faulty["absent"]["pcieReceiveBytesPerSecond"]
    assert why["reason"] == reason and fault["symbol"] in why["detail"]
    assert first["pcieReceiveBytesPerSecond"] == last["pcieReceiveBytesPerSecond"] > 0


@pytest.mark.slow
def test_a_repeated_slow_call_gets_the_whole_timeout_each_time(simulate):
    machine = simulate(nvidia={"cards": [{}] * 2})
    slow = {"symbol": "nvmlDeviceGetPcieThroughput", "card": 1, "action": "delay", "seconds": 2}
    with series(machine, "--all", "--timeout", 3) as lines:
        lines.until(lambda line: all(c["memoryTotalBytes"] for c in line["accelerators"]))
        machine.scenario["nvidia"]["cards"][1]["temperature_celsius"] = 55
        set_faults(machine, slow)
        while (card := lines.next()["accelerators"][1])["temperatureCelsius"] != 55:
            assert card["absent"].get("temperatureCelsius", {}).get("reason") in (None, "stale")
