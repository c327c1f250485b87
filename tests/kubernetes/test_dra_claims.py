"""Offers, prepares and unprepares claims on simulated drivers, with no cluster."""

import json
import os
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

import accelscope
from accelscope.kubernetes.appraisals import Appraisals
from accelscope.kubernetes.dra import preparer
from accelscope.kubernetes.dra.claims import claim_of
from accelscope.kubernetes.dra.offers import OfferedDevices
from accelscope.kubernetes.dra.publisher import Features
from accelscope.kubernetes.dra.reconciler import ClaimReconciler, holdings_of
from accelscope.kubernetes.inventory import PluginConfig
from accelscope.kubernetes.pod_resources import ClaimedDevice
from accelscope.model.plan import SliceError
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.request import SliceRequest
from accelscope.slicing.slicer import Slicer
from support import GIB, MIB, run

pytestmark = pytest.mark.slow

ALL = Features(sharing=True, taints=True)


class Node:
    """The driver's parts, with the claims of an API server and a clock that a test sets."""

    node_name = "node"

    def __init__(self, machine):
        self.machine, self.claims, self.log, self.now = machine, {}, [], 0.0
        self.slicer = Slicer(StatePaths(str(machine.root)), 60)
        self.start()

    def start(self):
        config = PluginConfig({}, (), {"ascend": str(self.machine.preloads)}, False)

        def log(_, line):
            self.log.append(line)

        self.offers = OfferedDevices(
            config, self.slicer, Appraisals(None, 0, log), log, lambda: self.now
        )
        self.preparer = preparer.Preparer(config, self.slicer, self.offers, self.log.append, 0)
        self.upkeep = ClaimReconciler(self.slicer, self.preparer, self, 60, log, lambda: self.now)
        self.read()

    def read(self):
        self.snapshot = accelscope.snapshot(timeout=60)
        self.offers.check(self.snapshot)
        self.offers.update(self.snapshot)

    def claim(self, namespace, name):
        return self.claims.get(name)

    def device(self, features=ALL):
        return next(iter(self.offers.devices(features)), None)

    def allocate(self, name, row=None, **asked):
        """As the scheduler does, for sizes that need no rounding."""
        device = self.device()
        usual = {k: v["requestPolicy"]["default"] for k, v in device.get("capacity", {}).items()}
        place = {"driver": "accelscope.io", "pool": "node", "device": device["name"]}
        result = {"request": "gpu/small", "consumedCapacity": usual | asked, **place, **(row or {})}
        choice = {"name": "small", "capacity": {"requests": asked}}
        self.claims[name] = {
            "metadata": {"namespace": "team", "name": name, "uid": str(uuid.uuid4())},
            "spec": {"devices": {"requests": [{"name": "gpu", "firstAvailable": [choice]}]}},
            "status": {
                "allocation": {"devices": {"results": [result]}},
                "reservedFor": [{"resource": "pods", "name": f"{name}-pod", "uid": f"{name}-uid"}],
            },
        }
        return claim_of(self.claims[name], "node")

    def files(self):
        return sorted(Path(self.slicer.paths.cdi).glob("*.json"))

    def reboot(self):
        ledger = Path(self.slicer.paths.ledger)
        stored = json.loads(ledger.read_text())
        stored["slices"] = [each | {"boot": "earlier"} for each in stored["slices"]]
        ledger.write_text(json.dumps(stored))
        for path in self.files():
            path.unlink()
        self.start()

    def look_after(self, seconds, *listed):
        for _ in range(2):
            self.upkeep.run(listed)
            self.now += seconds


@pytest.fixture
def start(simulate, become):
    def start(vendor="nvidia", **card):
        return Node(become(simulate(live=True, **{vendor: {"cards": [card]}})))

    return start


def values(device):
    return {name: each["value"] for name, each in device["capacity"].items()}


@pytest.mark.parametrize(
    ("vendor", "asked"),
    [
        *((vendor, {}) for vendor in ("nvidia", "ascend")),
        *((vendor, {"memory": "4Gi"}) for vendor in ("nvidia", "metax", "ascend", "amd")),
    ],
)
def test_preparing_and_unpreparing_can_be_repeated_through_restarts(start, vendor, asked):
    node = start(vendor)
    claim = node.allocate("a", **asked)
    (first,) = node.preparer.prepare(claim)
    (record,), files = node.slicer.records(), node.files()
    assert (first.request, record.is_whole) == ("gpu", not asked)
    for restart in (node.start, node.reboot):
        restart()
        assert node.preparer.prepare(claim) == [first]
        (now,) = node.slicer.records()
        assert (now.tag, node.slicer.state_of(now), node.files()) == (record.tag, "ready", files)
    assert run(node.machine, "slice", "reclaim").stdout == "Nothing to reclaim.\n"
    for _ in range(2):
        node.preparer.unprepare(claim.ref)
        assert node.slicer.records() == node.files() == node.machine.driver_slices(vendor) == []


def test_a_slice_whose_ledger_is_lost_is_still_withheld_and_released(start):
    node = start()
    claim = node.allocate("a", memory="4Gi")
    prepared = node.preparer.prepare(claim)
    os.unlink(node.slicer.paths.ledger)
    assert node.preparer.prepare(claim) == prepared
    assert values(node.device())["memory"] == "77463Mi"
    node.preparer.unprepare(claim.ref)
    assert node.files() == []


@pytest.mark.parametrize(
    ("vendor", "card", "policy", "slices", "cores"),
    [
        ("nvidia", {}, {"min": "512Mi", "step": "1Mi"}, "100", "0"),
        ("amd", {}, {"min": "512Mi", "step": "1Mi"}, "100", "0"),
        ("cambricon", {}, {"min": "256Mi", "step": "256Mi"}, "100", "1"),
        ("metax", {}, {"min": "128Mi", "step": "128Mi"}, "16", "1"),
        ("hygon", {}, {"min": "1Mi", "step": "1Mi"}, "4", "1"),
        ("ascend", {}, {"min": "1Mi", "step": "1Mi"}, "100", "1"),
        ("mthreads", {"sgpu_policy": 0}, None, "16", None),
    ],
)
def test_each_vendor_is_published_in_its_own_steps(start, vendor, card, policy, slices, cores):
    capacity = start(vendor, **card).device()["capacity"]
    memory = capacity["memory"]["requestPolicy"]
    assert memory["default"] == capacity["memory"]["value"]
    assert (memory.get("validRange"), capacity["slices"]["value"]) == (policy, slices)
    assert policy or memory["validValues"][:3] == ["512Mi", "1Gi", "2Gi"]
    assert capacity.get("cores", {}).get("requestPolicy", {}).get("default") == cores


def test_a_card_whose_caps_nothing_enforces_has_no_memory_to_ask_for(start):
    node = start("thead")
    assert values(node.device()) == {"slices": "1"}
    assert node.device()["attributes"]["sliceable"] == {"bool": False}
    assert any("takes only claims that name no size" in line for line in node.log)
    node.preparer.prepare(node.allocate("a"))
    assert node.slicer.records()[0].is_whole and node.device()


def test_cores_that_a_vendor_adds_to_a_claim_are_withheld_and_shrink_to_what_is_left(start):
    node = start("cambricon")
    half = f"{node.snapshot.accelerators[0].memory_total_bytes // 2}"
    node.preparer.prepare(node.allocate("most", memory="1Gi", cores="80"))
    assert values(node.device())["cores"] == "100"
    node.preparer.prepare(node.allocate("half", memory=half))
    assert [each.plan.cores_limit_percent for each in node.slicer.records()] == [80, 20]
    assert values(node.device())["cores"] == "81"  # The scheduler has counted 80 and 1.


def test_a_users_slice_is_withheld_and_keeps_a_whole_claim_off_the_card(start):
    node = start()
    whole, card = node.allocate("a"), node.offers.cards()[0]
    node.slicer.create(SliceRequest("mine", card, 8 * GIB, 30))
    assert values(node.device()) == {"memory": "73367Mi", "cores": "70", "slices": "99"}
    assert node.device()["capacity"]["memory"]["requestPolicy"]["default"] == "81559Mi"
    assert node.device(Features(sharing=False, taints=False)) is None
    with pytest.raises(SliceError, match="does not fit"):
        node.preparer.prepare(whole)


def test_a_programs_memory_is_withheld_once_it_has_stood(start):
    node = start()
    assert values(node.device())["memory"] == "81559Mi"
    (card,) = node.snapshot.accelerators
    busy = replace(card, memory_used_bytes=9000 * MIB, memory_free_bytes=72559 * MIB)
    node.offers.update(replace(node.snapshot, accelerators=(busy,)))
    node.now += 1
    assert values(node.device())["memory"] == "81559Mi"
    node.now += 5
    assert values(node.device())["memory"] == "72343Mi"


def test_a_faulty_card_is_tainted_or_withdrawn_and_keeps_its_claims(start):
    node = start()
    old, new = node.allocate("old", memory="1Gi"), node.allocate("new", memory="1Gi")
    prepared = node.preparer.prepare(old)
    node.machine.scenario["nvidia"]["cards"][0]["remapped_failed"] = 1
    node.machine.update()
    node.read()
    assert node.device()["taints"] == [{"key": "accelscope.io/unhealthy", "effect": "NoSchedule"}]
    assert node.device(Features(sharing=True, taints=False)) is None
    assert node.preparer.prepare(old) == prepared
    with pytest.raises(SliceError, match="is unhealthy"):
        node.preparer.prepare(new)


def test_a_second_whole_claim_waits_for_the_first_to_be_unprepared(start):
    node = start()
    first, second = node.allocate("first"), node.allocate("second")
    node.preparer.prepare(first)
    with pytest.raises(SliceError, match="an earlier pod still holds"):
        node.preparer.prepare(second)
    node.preparer.unprepare(second.ref)
    assert node.slicer.records()[0].notes["claim"] == "first"


def test_upkeep_restores_a_claim_in_use_and_releases_only_a_forgotten_one(start):
    node = start()
    claims = {name: node.allocate(name, memory="1Gi") for name in ("listed", "init", "gone")}
    (listed,), *_ = map(node.preparer.prepare, claims.values())
    row = ClaimedDevice("team", "next", "main", "listed", listed.device, (*listed.cdi_devices,))
    del node.claims["gone"]
    node.look_after(1, row)
    assert len(node.slicer.records()) == 3
    node.reboot()
    node.look_after(60, row)
    node.look_after(1, row)
    records = node.slicer.records()
    assert [each.notes["claim"] for each in records] == ["listed", "init"]
    assert len(node.files()) == 2
    assert (records[0].notes["pod"], records[0].notes["container"]) == ("next", "main")
    held = holdings_of([row], records, {row.device: (records[0].card.id, None)})
    assert [each[1:3] for each in held] == [("next", None), ("init-pod", "init-uid")]


def test_a_mig_instance_gets_its_two_capabilities_and_no_record(start):
    node = start(mig_instances=[{}])
    device = node.device()
    assert values(device) == {"memory": "9984Mi"} and "allowMultipleAllocations" not in device
    node.offers.devices = lambda _: [{"name": device["name"]}]
    claim = node.allocate("a")
    node.preparer.prepare(claim)
    (path,) = node.files()
    nodes = json.loads(path.read_text())["devices"][0]["containerEdits"]["deviceNodes"]
    own = [each["path"] for each in nodes if "caps" in each["path"]]
    assert own == ["/dev/nvidia-caps/nvidia-cap66", "/dev/nvidia-caps/nvidia-cap67"]
    node.preparer.unprepare(claim.ref)
    assert node.files() == node.slicer.records() == []


def test_a_request_for_several_slices_is_refused_before_any_is_made(start):
    node = start()
    claim = node.allocate("a", memory="1Gi")
    with pytest.raises(SliceError, match="the request gpu has 2 devices with a size"):
        node.preparer.prepare(claim._replace(allocations=claim.allocations * 2))
    assert node.slicer.records() == node.files() == []


def test_a_claim_that_cannot_be_served_is_refused_with_the_reason(start):
    node = start()
    for row, words in [
        ({"adminAccess": True}, "`adminAccess` is not supported"),
        ({"device": "nvidia-0-placeholder-1"}, "must select on the attribute `kind`"),
        ({"device": "other"}, "is not offered on this node"),
        ({"pool": "elsewhere"}, "no device of this driver on this node"),
        ({"consumedCapacity": {"memory": "much"}}, "a form that this driver does not know"),
    ]:
        with pytest.raises(SliceError, match=words):
            node.preparer.prepare(node.allocate("a", row))
    assert node.slicer.records() == []


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--node-name Not_One", 2, "is not the name of a Kubernetes node"),
        ("--reports /nowhere", 2, "needs --trust"),
        ("--trust /nowhere", 2, "needs --reports"),
        ("--registry-dir /nowhere", 1, "/nowhere is no folder"),
        ("--registry-dir . --kubeconfig /nowhere", 1, "cannot reach Kubernetes with /nowhere"),
        ("--registry-dir . --kubeconfig README.md", 1, "cannot reach Kubernetes with README.md"),
    ],
)
def test_the_command_names_what_is_wrong(simulate, flags, status, words):
    done = run(simulate(), "dra-driver", "--node-name=n", *flags.split())
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
