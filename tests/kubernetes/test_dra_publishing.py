"""What the DRA driver publishes, and how often it writes."""

import copy
import itertools
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.kubernetes.appraisals import Appraisals
from accelscope.kubernetes.dra.api import ApiFailure, NodeInfo
from accelscope.kubernetes.dra.devices import OfferedDevice, UnscheduledUse, device_of
from accelscope.kubernetes.dra.publisher import Features, Publisher, slice_groups
from accelscope.kubernetes.dra.quantities import amount_of, quantity
from accelscope.kubernetes.inventory import AdvertisedCard
from accelscope.model.plan import CardRef, SliceSizes
from accelscope.model.units import utc_text
from accelscope.reports import generate_key, load_public_keys, trusted_cards
from accelscope.slicing.sizes import SliceRange
from reports.samples import KEY, PUBLIC, card, write_run
from support import GIB, MIB

DAY = 86400


class Server:
    """Stores ResourceSlices as the API server does, and lists the writes."""

    def __init__(self, version=(1, 34), dropped=()):
        self.version, self.dropped, self.is_down = version, dropped, False
        self.stored, self.writes, self._versions = {}, [], itertools.count(1)

    def node(self):
        if self.is_down:
            self.writes.append("refused")
            raise ApiFailure("it is down")
        return NodeInfo("n", "uid", self.version)

    def slices(self):
        return copy.deepcopy(list(self.stored.values())), "1"

    def write_slice(self, document, is_dry_run=False):
        document = copy.deepcopy(document)
        for device in document["spec"]["devices"]:
            for name in self.dropped:
                device.pop(name, None)
            for taint in device.get("taints", ()):
                taint["timeAdded"] = "now"
        if not is_dry_run:
            document["metadata"]["resourceVersion"] = str(next(self._versions))
            self.stored[document["metadata"]["name"]] = document
            self.writes.append(document["spec"]["pool"]["generation"])
        return copy.deepcopy(document)

    def delete_slice(self, name):
        del self.stored[name]
        self.writes.append("deleted")

    def taken(self):
        writes, self.writes = self.writes, []
        return writes


def publisher_of(server, log=None, clock=time.monotonic):
    return Publisher(server, lambda _, line: ([] if log is None else log).append(line), clock)


def test_only_a_change_is_written_and_a_larger_one_gets_a_new_generation():
    server, devices = Server(), [{"name": "a"}, {"name": "b"}, {"name": "c"}]
    publisher = publisher_of(server)

    def writes():
        assert publisher.publish(lambda _: copy.deepcopy(devices)) is None
        return server.taken()

    assert (writes(), writes()) == ([1, 1, 1], [])
    publisher = publisher_of(server)
    assert writes() == []
    devices[0]["taints"] = [{"key": "k"}]
    assert writes() == [1]
    publisher.relist()
    assert writes() == []
    devices.pop()
    assert writes() == [2, 2, "deleted"]
    server.stored.clear()
    publisher.relist()
    assert writes() == [1, 1]


def test_dropped_fields_are_found_before_anything_is_published():
    server, log, seen = Server(dropped=["allowMultipleAllocations"]), [], []
    publisher_of(server, log).publish(lambda features: seen.append(features) or [])
    assert seen == [Features(sharing=False, taints=True)]
    assert "a claim for any size gets a whole card" in log[0]


def test_an_api_server_that_is_down_is_asked_less_and_less_often():
    server, now = Server(), [0]
    publisher = publisher_of(server, clock=lambda: now[0])
    server.is_down = True
    for now[0] in range(300):
        assert "it is down" in publisher.publish(lambda _: [])
    assert len(server.taken()) < 20
    server.is_down, now[0] = False, 340
    assert publisher.publish(lambda _: [{"name": "a"}]) is None


@given(st.integers(1, 130), st.sampled_from([None, (1, 34), (1, 35), (2, 0)]), st.booleans())
def test_no_layout_lets_an_old_scheduler_index_past_a_slice(count, version, sharing):
    devices = [{"name": f"d{n}", "capacity": {"memory": {"value": str(n)}}} for n in range(count)]
    groups = slice_groups(devices, NodeInfo("n", "uid", version), Features(sharing, True)).values()
    assert [d for group in groups for d in group if "placeholder" not in d["name"]] == devices
    assert max(map(len, groups)) <= 64
    if version in (None, (1, 34)):
        assert min(map(len, groups)) >= (32 if sharing else min(count, 32))
        assert not sharing or all(d["capacity"] == g[0]["capacity"] for g in groups for d in g)


@given(
    st.integers(1024, 300_000),
    st.sampled_from([1, 128, 256]),
    st.booleans(),
    st.builds(UnscheduledUse, st.integers(0, 300 * GIB), st.integers(0, 120), st.integers(0, 5)),
    st.integers(1, 9),
    st.booleans(),
)
def test_capacities_obey_the_apis_rules_and_leave_out_what_is_held(
    mib, step, is_tiered, held, least_cores, needs_cores
):
    tiers = tuple(t for n in range(12) if is_tiered and (t := 512 * MIB << n) <= mib * MIB)
    given = SliceRange(
        SliceSizes(mib * MIB, step * MIB, tiers, 4), 512 * MIB, least_cores, needs_cores
    )
    entry = AdvertisedCard(CardRef("id", "nvidia", 0, None, mib * MIB), None, None)
    device = device_of(
        OfferedDevice("d", entry, {"product": "曦" * 40}, given), held, Features(True, True)
    )
    assert device or any(held)
    limits = {"memory": mib * MIB - held[0], "cores": max(100 - held[1], 0), "slices": 4 - held[2]}
    for name, capacity in device["capacity"].items() if device else ():
        assert len(device["attributes"]["product"]["string"].encode()) == 63
        value, policy = amount_of(capacity["value"]), capacity["requestPolicy"]
        default = amount_of(policy["default"])
        assert value <= limits[name] and (name != "memory" or default == given.whole_bytes)
        if valid := [*map(amount_of, policy.get("validValues", ()))]:
            assert valid == sorted(set(valid)) and len(valid) <= 10
            assert default in valid and valid[-1] <= value
        else:
            least, size = (amount_of(policy["validRange"].get(k, "0")) for k in ("min", "step"))
            assert least <= default and least + size <= value
            assert not size or (default - least) % size == 0


@given(st.integers(0, 1 << 50) | st.integers(0, 1 << 22).map(lambda mib: mib * MIB))
def test_a_quantity_reads_back(amount):
    assert amount_of(quantity(amount)) == amount


@pytest.mark.parametrize(
    ("changes", "days", "is_trusted", "expected"),
    [
        ({}, 89, True, {"topsBf16": 700, "readGBps": 3100, "usableMiB": 78848}),
        (
            {"evidence": {"engine": {"name": "opencl"}, "derived": ["memory.usable_bytes"]}},
            1,
            True,
            {"fmaTopsBf16": 700, "readGBps": 3100},
        ),
        ({}, 91, True, "older than --report-max-age"),
        ({}, 1, False, "no trusted report"),
        ({"errors_observed": 1}, 1, True, "the memory test saw errors"),
        ({"evidence": {"failures": ["a wrong product"]}}, 1, True, "a wrong product"),
        ({"uuid": "GPU-another"}, 1, True, "no trusted report"),
    ],
)
def test_only_a_sound_cards_trusted_and_fresh_report_gives_attributes(
    tmp_path, changes, days, is_trusted, expected
):
    then, log = int(time.time()) - 60, []
    if not is_trusted:
        generate_key(tmp_path / "key")
    measured = card(**{"tops": {"Bf16": 700.9, "Fp32": 0.4}, "uuid": "GPU-a"} | changes)
    key = KEY if is_trusted else tmp_path / "key"
    write_run(tmp_path / "reports", key, [measured], probed_at=utc_text(then))
    appraisals = Appraisals(
        lambda: trusted_cards([tmp_path / "reports"], load_public_keys([PUBLIC])),
        90 * DAY,
        lambda _, line: log.append(line),
        lambda: then + days * DAY,
    )
    appraisals.reload()
    found = appraisals.of(CardRef("GPU-a", "nvidia", 0, None, 1), "node")
    if isinstance(expected, str):
        assert found == {} and any(expected in line for line in log), log
    else:
        assert found == expected | {"appraisedAt": then}
