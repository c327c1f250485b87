"""A card with a fault takes no new pod, and comes back when it recovers."""

from dataclasses import replace

import pytest

from accelscope.kubernetes.inventory import AdvertisedCard, Inventory, PluginConfig
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report
from accelscope.sampling.recording import demo
from accelscope.slicing.request import card_of
from kubelets import Refusal, plugin, records
from support import eventually

pytestmark = pytest.mark.slow

FAULTY = {"ecc_uncorrected": 2}
NARROW = {"pcie_width": 4}


@pytest.mark.parametrize("resource", ["nvidia", "nvidia.sliced"])
def test_a_faulty_card_is_skipped_until_it_recovers(simulate, kubelet, tmp_path, resource):
    machine = simulate(live=True, nvidia={"cards": [FAULTY, NARROW]})
    suffix, labels = "::1of1" * ("." in resource), tmp_path / "labels"
    bad, good = (card["uuid"] + suffix for card in machine.scenario["nvidia"]["cards"])
    flags = ["--slices-per-card", 1, "--allow-unenforced"] if suffix else []

    def counted(count):
        return labels.exists() and f"nvidia.count={count}\n" in labels.read_text()

    with plugin(machine, kubelet, *flags, "--labels-file", labels) as agent:
        eventually(lambda: len(kubelet.devices.get(f"accelscope.io/{resource}", ())) == 2)
        assert kubelet.healthy(resource) == [good]
        eventually(lambda: agent.logged("has a warning (pcie_link_narrow"))
        assert "reset the card" in eventually(lambda: agent.logged("takes no new pod"))[0]
        assert kubelet.prefer(resource, [bad, good], 1) == [good]
        assert kubelet.prefer(resource, [bad], 1) == []
        for request in (kubelet.allocate, kubelet.pre_start):
            with pytest.raises(Refusal, match=r"nvidia:0 is unhealthy: .*reset the card"):
                request(resource, [bad])
        assert not records(machine)
        eventually(lambda: counted(1))
        kubelet.allocate(resource, [good])

        machine.scenario["nvidia"]["cards"][0]["ecc_uncorrected"] = 0
        machine.update()
        kubelet.wait_for(resource, 2)
        kubelet.allocate(resource, [bad])
        eventually(lambda: counted(2) and agent.logged("takes pods again"))

        machine.scenario["nvidia"]["cards"][1] |= FAULTY
        machine.update()
        assert kubelet.wait_for(resource, 1) == [bad]


def test_a_fault_outlasts_a_health_query_that_fails():
    snapshot = next(iter(demo()))
    card, pool = snapshot.accelerators[0], Inventory(PluginConfig({}, (), {}, False), None, print)
    pool.advertised = {card.id: AdvertisedCard(card_of(card), None, None)}

    def why_after(*issues, unknown=None):
        now = replace(card, **health_report(issues, unknown))
        return pool.review(replace(snapshot, accelerators=(now,)))[0].why_unhealthy

    silent = Absent(Reason.DRIVER_ERROR, "no answer")
    assert why_after(unknown=silent) is None
    assert why_after(fault("ecc", "reset it")) == "reset it"
    assert why_after(unknown=silent) == "reset it"
    assert why_after() is None
    assert why_after(fault("xid_119", "reset it")) == "reset it"
    assert why_after(unknown=Absent(Reason.UNSUPPORTED, "the card has no ECC")) is None
