"""A sleeping card is the idlest one."""

import json

import pytest

import accelscope
from accelscope.vendors.catalog import VENDORS
from drm.tree import Tree
from selection.machines import nvidia, picked, refusal, used, variables

pytestmark = pytest.mark.slow

ASLEEP = {"suspended": True}
BUSY = {"processes": [{"memory_bytes": "4 GiB"}]}


@pytest.mark.parametrize("vendor", [vendor.name for vendor in VENDORS])
@pytest.mark.parametrize("others", [[], [BUSY]])
def test_every_vendors_sleeping_card_is_taken_under_any_limit(simulate, vendor, others):
    machine = simulate({vendor: {"cards": [*others, ASLEEP]}})
    for limits in (("--max-utilization", 0), ("--min-free", "1GiB")):
        (card,) = json.loads(picked(machine, "--json", *limits))["accelerators"]
        assert card["index"] == len(others)
    assert "in all" in refusal(machine, "--min-free", "1TiB")


def test_it_comes_before_an_idle_card_and_is_not_woken_without_need(simulate):
    machine = simulate(nvidia={"cards": [used(0), ASLEEP]}, log_calls=True)
    assert variables(machine) == {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert not any(call.card == 1 for call in machine.calls())


def test_it_is_found_by_its_uuid(simulate):
    machine = nvidia(simulate, ASLEEP, ASLEEP)
    assert picked(machine, CUDA_VISIBLE_DEVICES="GPU-1") == "GPU-1"
    assert picked(machine, "--device", "GPU-1") == "GPU-1"


@pytest.mark.parametrize("sleeps_first", [True, False])
def test_a_claim_holds_when_the_card_wakes_or_falls_asleep(simulate, become, sleeps_first):
    machine = become(nvidia(simulate, {"suspended": sleeps_first}))
    with accelscope.select(claim=True):
        machine.scenario["nvidia"]["cards"][0]["suspended"] = not sleeps_first
        machine.update()
        assert "has claimed it" in refusal(machine)


def test_a_sleeping_arc_card_is_taken(tmp_path):
    Tree(tmp_path).device("xe", "0000:03:00.0", ["card1", "renderD129"])
    power = tmp_path / "sys/bus/pci/devices/0000:03:00.0/power"
    power.mkdir(exist_ok=True)
    (power / "runtime_status").write_text("suspended\n")
    assert picked(None, "--host-root", tmp_path, "--max-utilization", 0) == "0"
