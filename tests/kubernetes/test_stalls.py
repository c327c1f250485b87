"""A driver that hangs, or a ledger that another holds, stops only what needs it."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from accelscope.kubernetes.allocator import CardAllocator, SliceAllocator
from accelscope.kubernetes.inventory import AdvertisedCard, PluginConfig
from accelscope.kubernetes.offers import DeviceLists
from accelscope.kubernetes.pod_resources import PodDevices, PodListing
from accelscope.kubernetes.reconciler import Reconciler, RetryLater
from accelscope.kubernetes.swaps import Swaps
from accelscope.model.plan import CardRef
from accelscope.slicing.capacity import NoCapacity
from accelscope.slicing.locks import Locks, locked
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.request import SliceRequest
from accelscope.slicing.slicer import Slicer
from kubelets import plugin, record_of, records
from support import GIB, eventually

pytestmark = pytest.mark.slow

SLICED = "nvidia.sliced"
# Longer than any wait here, so whatever queues behind the stall fails the test.
FLAGS = ("--slices-per-card", 2, "--allow-unenforced", "--timeout", 1000)


@pytest.fixture
def machine(simulate):
    cards = [{"memory_total_bytes": "80 GiB"}] * 2
    return simulate(live=True, log_calls=True, nvidia={"cards": cards})


def ledger_held(machine):
    return locked(f"{StatePaths(str(machine.root)).state}/ledger.lock", 120)


def test_a_driver_that_hangs_on_one_card_holds_up_no_other(machine, kubelet):
    symbol = "nvmlDeviceGetMinorNumber"
    hang = {"symbol": symbol, "card": 0, "action": "hang", "until_cleared": True}

    def times_asked():
        return sum(symbol in str(call) for call in machine.calls())

    with plugin(machine, kubelet, *FLAGS), ThreadPoolExecutor(1) as threads:
        units = kubelet.wait_for(SLICED, 4)
        before = times_asked()
        machine.scenario["nvidia"]["faults"] = [hang]
        machine.update()
        stuck = threads.submit(kubelet.pre_start, SLICED, units[:1])
        try:
            eventually(lambda: times_asked() > before)
            name = kubelet.admit("ml/a/main", SLICED, units[2:3])
            eventually(lambda: record_of(machine, name).notes.get("pod") == "a")
            assert not stuck.done()
        finally:
            machine.scenario["nvidia"]["faults"] = []
            machine.update()


def card_held(machine, index):
    seen = machine.scenario["nvidia"]["cards"][index]
    card = CardRef(seen["uuid"], "nvidia", index, seen["address"], 80 * GIB)
    return Locks(StatePaths(str(machine.root)).lock, 120, "accelscope test", None).on_card(card)


def test_pods_come_and_go_on_one_card_while_another_is_held(machine, kubelet):
    with plugin(machine, kubelet, *FLAGS, "--reclaim-after", 0.1):
        units = kubelet.wait_for(SLICED, 4)
        first = kubelet.admit("ml/a/main", SLICED, units[:1])
        eventually(lambda: record_of(machine, first).notes.get("pod") == "a")
        with card_held(machine, 0):
            kubelet.delete("a")
            kubelet.wait_for_questions(2)
            second = kubelet.admit("ml/b/main", SLICED, units[2:3])
            eventually(lambda: record_of(machine, second).notes.get("pod") == "b")
            kubelet.delete("b")
            eventually(lambda: len(records(machine)) == 1)
            assert record_of(machine, first)
        eventually(lambda: not records(machine))


def allocator_of(machine, card, parts, reconciler):
    """With the ids of one unit."""
    config, swaps = PluginConfig({}, (), {}, True), Swaps(StatePaths(str(machine.root)).state)
    offers = DeviceLists(config, swaps, reconciler.records)
    offers.cards = {card.id: AdvertisedCard(card, parts, None)}
    if parts:
        return SliceAllocator(SLICED, offers, reconciler, config, swaps), [f"{card.id}::1of2"]
    return CardAllocator("nvidia", offers, reconciler, dict), [card.id]


@pytest.mark.parametrize("parts", [None, 2])
def test_a_pod_keeps_its_room_when_the_ledger_is_deleted(machine, monkeypatch, parts):
    monkeypatch.setenv("LD_LIBRARY_PATH", machine.env["LD_LIBRARY_PATH"])
    seen, places = machine.scenario["nvidia"]["cards"][0], StatePaths(str(machine.root))
    card = CardRef(seen["uuid"], "nvidia", 0, seen["address"], 80 * GIB)
    slicer = Slicer(places, 60)
    reconciler = Reconciler(slicer, 0, print)
    allocator, ids = allocator_of(machine, card, parts, reconciler)
    allocator.allocate(ids)
    os.unlink(places.ledger)
    with pytest.raises(NoCapacity):
        slicer.create(SliceRequest("mine", card, 60 * GIB, allow_unenforced=True))
    allocator.prepare(ids)  # Its container restarts.
    assert len(records(machine)) == 1
    os.unlink(places.ledger)
    reconciler.reconcile(PodListing([], float("inf"), 0), lambda record: False, [card])
    assert os.listdir(places.cdi) == []


def test_pods_are_still_listed_while_another_holds_the_ledger(machine, kubelet):
    with plugin(machine, kubelet, *FLAGS) as agent:
        units = kubelet.wait_for(SLICED, 4)
        name = kubelet.admit("ml/a/main", SLICED, units[:1])
        eventually(lambda: record_of(machine, name).notes.get("pod") == "a")
        with ledger_held(machine):
            kubelet.delete("a")
            kubelet.wait_for_questions(2)
            kubelet.pods = {("ml", "b", "u", "main"): (f"accelscope.io/{SLICED}", units[1:2])}
            assert agent.share("ml/b")["mode"] == "Sliced"


@pytest.mark.parametrize("parts", [None, 2])
def test_a_held_ledger_delays_a_container_and_fails_no_pod(machine, monkeypatch, parts):
    monkeypatch.setenv("LD_LIBRARY_PATH", machine.env["LD_LIBRARY_PATH"])
    seen = machine.scenario["nvidia"]["cards"][0]
    card = CardRef(seen["uuid"], "nvidia", 0, seen["address"], 80 * GIB)
    reconciler = Reconciler(Slicer(StatePaths(str(machine.root)), 60, lock_timeout=0), 60, print)
    allocator, ids = allocator_of(machine, card, parts, reconciler)
    with ledger_held(machine):
        (name,) = allocator.allocate(ids).cdi_devices
        with pytest.raises(RetryLater, match=r"ledger\.lock"):
            allocator.prepare(ids)
    allocator.prepare(ids)
    first = record_of(machine, name)

    def list_pod(pod):
        claim = PodDevices("ml", pod, None, "main", frozenset(ids), SLICED)
        reconciler.reconcile(PodListing([claim], float("inf"), 0), lambda record: False)

    list_pod("a")
    with ledger_held(machine):
        allocator.allocate(ids)
    list_pod("b")
    allocator.prepare(ids)
    (second,) = records(machine).values()
    assert (second.tag == first.tag) == (parts is None)
