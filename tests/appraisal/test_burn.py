"""The burn-in, on made-up cards that each have a clock of their own."""

import io
import itertools
import math
import threading

import pytest
from pytest import approx

from accelscope.appraisal.burn import Burn, BurnDevice
from accelscope.appraisal.progress import Progress
from accelscope.appraisal.targets import Target
from accelscope.model.absent import Reason
from appraisal.pretend import Pretend, fails, peer
from support import GIB, MIB, PATIENCE


def measured(count):
    """Make cards that all reach each other, and measure each alone."""
    links = dict.fromkeys(range(count), 390e9)
    cards = [Pretend(peer(index), links=links).appraise(duration=1) for index in range(count)]
    for card in cards:
        card.log.clear()
        card.taken.clear()
        card.load_began = card.now
    return cards


def burned(cards, seconds):
    names = [f"c{index}" for index in range(len(cards))]
    members = [
        BurnDevice(Target(name, [card.device]), card.context, card.budget, names)
        for name, card in zip(names, cards, strict=True)
    ]
    burn = Burn(members, seconds, Progress(io.StringIO(), lambda: 0))
    burn.run()
    return [burn.evidence(member) for member in members]


def batches_of(name):
    return lambda _, call, of: (call, of) == ("batch", name)


def test_steady_cards_are_loaded_for_the_whole_time_and_then_copy_in_a_ring():
    cards = measured(3)
    for index, burn in enumerate(burned(cards, 200)):
        assert burn["completed"] and 200 <= burn["duration_s"] < 202 and burn["devices"] == 3
        assert (burn["precision"], burn["time_to_throttle_s"]) == ("Bf16", None)
        assert (burn["tops"], burn["copy_bps"], burn["throttled_ratio"]) == approx((750, 2.5e12, 1))
        assert burn["memory"]["tested_bytes"] == 15 * GIB - 256 * MIB
        assert burn["links"].pop("peer_bus_address") == f"c{(index + 1) % 3}"
        assert burn["links"] == approx(
            {"upload_bps": 52e9, "download_bps": 48e9, "peer_bps": 390e9}
        )
    assert not any(card.context.failures for card in cards)


@pytest.mark.parametrize("name", ["Bf16", "upload", "peer"])
def test_no_card_starts_before_the_slowest_is_ready(name):
    quick, slow = cards = measured(2)
    is_ready, seen = threading.Event(), []

    def count(card, call, *arguments):
        if call == "batch" and arguments[0].name == name and not slow.links.get("ready"):
            seen.append(call)
            is_ready.set()

    def dawdle(card, call, *arguments):
        if call == "prepare" and arguments[0].name == name:
            assert is_ready.wait(PATIENCE)
            threading.Event().wait(0.05)
            slow.links = slow.links | {"ready": True}

    quick.trouble, slow.trouble = count, dawdle
    assert all(burn["completed"] for burn in burned(cards, 30))
    assert len(seen) <= 2  # Only its warm-up.


def test_patterns_change_and_every_block_holds_old_data_once():
    (card,) = cards = measured(1)
    (burn,) = burned(cards, 100)
    keys = [key for call, *at, key in (e for e in card.log if e[0] == "write") if at == [5]]
    assert len(set(keys)) == len(keys) > 50 and keys[0] ^ keys[1] == 0xFFFF_FFFF
    for block in range(len(card.taken)):
        calls = [e[0] for e in card.log if e[0] in ("write", "mismatches") and e[1] == block]
        assert max(len(list(run)) for _, run in itertools.groupby(calls)) > 20
        assert calls[-1] == "mismatches"
    assert burn["memory"]["oldest_data_s"] == approx(25, abs=3)


def test_memory_that_loses_old_data_fails_its_card_and_the_load_goes_on():
    leaky, sound = cards = measured(2)
    written = {}

    def leak(card, call, *arguments):
        if call == "write":
            written[arguments[0]] = card.now
        card.bad_words = {6: 3} if card.now - written.get(6, math.inf) > 15 else {}

    leaky.trouble = leak
    first, second = burned(cards, 100)
    assert first["memory"]["mismatches"] == 3 and first["duration_s"] >= 100
    (failure,) = leaky.context.failures
    assert "3 words of memory did not hold" in failure and not sound.context.failures
    assert second["links"]["peer_bps"].reason is Reason.UNSUPPORTED  # It left the other alone.


@pytest.mark.parametrize("reason", [Reason.INVALID_DATA, Reason.TIMED_OUT, Reason.CRASHED])
@pytest.mark.parametrize(("name", "after"), [("Bf16", -1), ("copy", 20), ("download", -1)])
def test_a_card_that_fails_at_any_point_costs_the_others_nothing(reason, name, after):
    cards = measured(3)
    cards[1].trouble = fails(reason, lambda p, *at: batches_of(name)(p, *at) and p.loaded > after)
    first, failed, last = burned(cards, 40)
    assert not failed["completed"] and "as arranged" in cards[1].context.failures[0]
    assert [each["links"]["peer_bus_address"] for each in (first, last)] == ["c2", "c0"]
    assert first["completed"] and first["devices_to_the_end"] == 2 + (name == "download")


def test_a_card_that_throttles_only_beside_the_others_is_recorded():
    (card,) = cards = measured(1)
    card.speed = lambda at: 1 if at < 50 else 0.6
    card.reasons = lambda at: ("software_thermal",) * (at > 50)
    (burn,) = burned(cards, 120)
    assert (burn["tops"], burn["throttled_ratio"]) == approx((450, 0.6))
    assert burn["time_to_throttle_s"] == approx(50, abs=3)
    assert "throttled after" in card.context.warnings[-1]


def test_harm_ends_a_cards_load_but_the_copying_neighbour_is_no_intruder():
    hot, shared, other = cards = measured(3)
    hot.sense = lambda p, reading: reading._replace(is_at_slowdown=p.loaded > 10)
    shared.sense = lambda p, reading: reading._replace(
        computing_pids=(7, 8) if any("name='peer'" in str(e) for e in p.log[-3:]) else (7,)
    )
    first, *rest = burned(cards, 30)
    assert "slowdown" in hot.context.failures[0] and first["duration_s"] < 12
    assert all(each["completed"] for each in rest) and not other.context.failures


def test_a_card_that_was_stopped_before_is_not_loaded():
    card = Pretend(sense=lambda _, reading: reading._replace(is_at_slowdown=True)).appraise(1)
    card.log.clear()
    (burn,) = burned([card], 10)
    assert not burn["completed"] and not card.log and len(card.context.failures) == 1
