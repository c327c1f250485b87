"""MetaX's sGPU, Cambricon's sMLU and Ascend's share flag, against the simulated drivers."""

import json
import subprocess
import sys

import pytest

from accelscope.model.plan import NotOffered, SliceError
from support import GIB, MIB, cards, environment

pytestmark = pytest.mark.slow

OLD_LIBRARY = {"missing": ["*Sgpu*", "*SchedClass"]}
NO_ALIAS = {"missing": ["*SgpuAlias"]}
WAYS = {
    "metax": ("metax", {}),
    "metax-without-alias": ("metax", NO_ALIAS),
    "metax-sysfs": ("metax", OLD_LIBRARY),
    "cambricon": ("cambricon", {}),
}
each_way = pytest.mark.parametrize(("vendor", "section"), WAYS.values(), ids=WAYS)
# A slice of 4096 MiB and 25%, as another program would make it.
STRANGERS = {
    "metax": "c = CDLL('libmxsml.so'); c.mxSmlInit(); c.mxSmlSetSgpuToggle(0, 1);"
    "assert c.mxSmlCreateSgpu(0, 4096, 25, byref(n)) == 0",
    "cambricon": "c = CDLL('libcndev.so'); c.cndevInit(0); h = c_int();"
    "c.cndevGetDeviceHandleByIndex(0, byref(h)); c.cndevSetSMLUMode((c_int * 2)(6, 1), h);"
    "c.cndevCreateSMluProfileInfo((c_uint * 4)(6, 25, 0, 1), byref(n), h);"
    "assert c.cndevCreateSMluInstanceByProfileId(byref(c_int()), n, h, b'') == 0",
}


def as_a_stranger(on, more=""):
    code = f"from ctypes import *; n = c_int(); {STRANGERS[on.vendor]}; {more}"
    subprocess.run([sys.executable, "-c", code], env=environment(on.machine), check=True)
    return on.in_driver()


def fault(symbol, code, **more):
    return {"symbol": symbol, "action": "return", "code": code, **more}


@each_way
def test_slices_are_made_and_the_last_to_go_leaves_the_card_as_it_was(bench, vendor, section):
    on = bench(vendor, cards=[{}, {}], index=1, **section)
    before = on.facts()
    first, second = on.create("a", 4096, 25), on.create("b", 4096, 25)
    made = on.in_driver()
    assert [(each["card"], each["memory_bytes"]) for each in made] == [(1, 4 * GIB)] * 2
    assert [first.nodes[-1].path, second.nodes[-1].path] == [each["node"] for each in made]
    has_quota = section is not OLD_LIBRARY
    assert made[0]["cores_percent"] == (25 if has_quota else 0)
    assert first.enforcement == ("driver", "driver" if has_quota else "none")
    assert json.loads(json.dumps(first.holds)) == first.holds
    assert on.steps.exists(on.card, first)

    on.slicer.release("a")
    on.steps.destroy(on.card, first)
    assert on.in_driver() == made[1:]
    assert (on.steps.exists(on.card, first), on.steps.exists(on.card, second)) == (False, True)
    on.slicer.release("b")
    assert on.in_driver() == []
    assert on.facts() == before


@each_way
def test_a_removal_that_removes_nothing_is_an_error(bench, vendor, section):
    on = bench(vendor, slice_faults=["reclaim_does_nothing"], **section)
    on.create()
    with pytest.raises(SliceError, match="still lists"):
        on.slicer.release("a")
    assert len(on.slicer.records()) == len(on.in_driver()) == 1


def test_a_missing_remove_file_is_not_a_reclaimed_slice(bench):
    on = bench("metax", **OLD_LIBRARY)
    on.create()
    remove = on.machine.root / f"sys/bus/pci/devices/{on.card.bus_address}/sgpu/remove"
    remove.unlink()
    with pytest.raises(SliceError, match="sgpu/remove: No such file"):
        on.slicer.release("a")
    assert len(on.in_driver()) == 1
    assert not remove.exists()


@pytest.mark.parametrize(
    ("vendor", "symbol", "code", "words"),
    [
        ("metax", "mxSmlSetSgpuToggle", 23, r"mxSmlSetSgpuToggle returned 23 \(BusyDevice\)"),
        ("metax", "mxSmlSetSgpuToggle", 0, "mode is still off"),
        ("metax", "mxSmlSetDeviceSchedClass", 0, "class is still not 1"),
        ("metax", "mxSmlCreateSgpu", 8, "mxSmlCreateSgpu returned 8 .*run as root"),
        ("metax", "mxSmlCreateSgpu", 0, "is not listed|made no slice"),
        ("metax", "mxSmlSetSgpuAlias", 1, "mxSmlSetSgpuAlias returned 1"),
        ("metax", "mxSmlSetSgpuAlias", 0, "another alias"),
        ("cambricon", "cndevSetSMLUMode", 15, r"cndevSetSMLUMode returned 15 \(IN_USE\)"),
        ("cambricon", "cndevSetSMLUMode", 0, "mode is still off"),
        ("cambricon", "cndevCreateSMluProfileInfo", 0, "no profile has"),
        ("cambricon", "cndevCreateSMluInstanceByProfileId", 7, "ByProfileId returned 7"),
        ("cambricon", "cndevCreateSMluInstanceByProfileId", 0, "no instance has"),
        ("ascend", "dcmi_set_device_share_enable", -8002, "share_enable returned -8002"),
        ("ascend", "dcmi_set_device_share_enable", 0, "sharing is still off"),
    ],
)
def test_a_step_that_fails_or_only_claims_success_is_rolled_back(
    bench, vendor, symbol, code, words
):
    on = bench(vendor, faults=[fault(symbol, code)])
    before = on.facts()
    with pytest.raises(SliceError, match=words):
        on.create()
    assert (on.slicer.records(), on.in_driver()) == ([], [])
    assert on.facts() == before


def test_a_creation_that_only_claims_success_never_takes_over_a_strangers_slice(bench):
    on = bench("metax", {"sched_class": 1})
    theirs = as_a_stranger(on)
    on.change(faults=[fault("mxSmlCreateSgpu", 0)])
    with pytest.raises(SliceError, match="made no slice"):
        on.create(cores=25)
    assert on.in_driver() == theirs


@pytest.mark.parametrize(
    ("vendor", "symbol"),
    [
        ("metax", "mxSmlSetDeviceSchedClass"),
        ("metax", "mxSmlCreateSgpu"),
        ("metax", "mxSmlSetSgpuAlias"),
        ("cambricon", "cndevCreateSMluProfileInfo"),
        ("cambricon", "cndevCreateSMluInstanceByProfileId"),
    ],
)
def test_a_death_between_two_steps_leaves_nothing(bench, vendor, symbol):
    on = bench(vendor)
    before, plan = on.facts(), on.plan()
    on.change(faults=[{"symbol": symbol, "action": "crash"}])
    with pytest.raises(SliceError, match="the driver"):
        on.steps.create(on.card, plan)
    assert on.facts() != before
    on.change(faults=[])
    on.steps.destroy(on.card, plan)
    assert (on.in_driver(), on.facts()) == ([], before)


@each_way
def test_the_plan_from_before_make_finds_our_slice_and_spares_its_twin(bench, vendor, section):
    on = bench(vendor)
    theirs = as_a_stranger(on)
    on.change(**section)
    plan = on.plan(cores=25)
    on.steps.destroy(on.card, plan)
    assert on.in_driver() == theirs
    on.steps.create(on.card, plan)
    assert len(on.in_driver()) == 2
    on.steps.destroy(on.card, plan)
    assert on.in_driver() == theirs


@each_way
def test_an_id_that_is_someone_elses_after_a_reboot_is_left_alone(bench, vendor, section):
    on = bench(vendor, **section)
    unmade = on.plan(cores=25)
    plan = on.steps.create(on.card, unmade)
    (ours,) = on.in_driver()
    on.steps.destroy(on.card, plan)
    on.reboot()
    on.change(missing=[])
    (theirs,) = as_a_stranger(on)
    on.change(**section)
    assert theirs["id"] == ours["id"]
    assert not on.steps.exists(on.card, plan)
    for stored in (plan, unmade):
        on.steps.destroy(on.card, stored)
    assert on.in_driver() == [theirs]


@each_way
def test_a_stored_plan_can_be_made_again(bench, vendor, section):
    on = bench(vendor, **section)
    old = on.steps.create(on.card, on.plan())
    on.steps.destroy(on.card, old)
    on.reboot()
    on.create("first-this-time", 1024)
    new = on.steps.create(on.card, old)
    assert new.nodes[:-1] == old.nodes[:-1]
    assert old.nodes[-1].path != new.nodes[-1].path == on.in_driver()[1]["node"]
    assert on.steps.exists(on.card, new)


def test_two_nameless_twins_are_not_guessed_between(bench):
    on = bench("metax")
    plan = on.plan(cores=25)
    as_a_stranger(on)
    theirs = as_a_stranger(on)
    with pytest.raises(SliceError, match="any may be the half-made one"):
        on.steps.destroy(on.card, plan)
    assert on.in_driver() == theirs


@pytest.mark.parametrize("vendor", STRANGERS)
def test_a_strangers_slice_takes_room(bench, vendor):
    on = bench(vendor)
    theirs = as_a_stranger(on)
    with pytest.raises(SliceError, match=r"1 that others made.* 75% of the cores free"):
        on.plan(cores=76)
    on.create(cores=25)
    on.slicer.release("a")
    assert on.in_driver() == theirs


@pytest.mark.parametrize("vendor", STRANGERS)
def test_a_slice_of_another_ledger_is_met_when_ours_is_made(bench, vendor):
    on = bench(vendor)
    on.steps.create(on.card, on.plan(cores=60))
    with pytest.raises(SliceError, match="40% of the cores free"):
        on.create(cores=50)
    assert len(on.in_driver()) == 1


@each_way
def test_two_halves_fit(bench, vendor, section):
    on = bench(vendor, **section)
    half = on.card.memory_total_bytes // 2
    sizes = [on.create(name, half / MIB).memory_limit_bytes for name in "ab"]
    assert [each["memory_bytes"] for each in on.in_driver()] == sizes
    assert all(0.95 * half < size <= half for size in sizes)


def test_the_class_of_a_card_with_slices_is_kept_and_caps_no_cores(bench):
    on = bench("metax")
    as_a_stranger(on)
    plan = on.create(cores=25)
    assert plan.enforcement == ("driver", "none")
    assert "scheduling class 0" in plan.unenforced


@pytest.mark.parametrize(
    ("vendor", "card"), [("metax", {"sgpu_mode": True}), ("cambricon", {"smlu_mode": True})]
)
def test_a_mode_that_was_on_stays_on(bench, vendor, card):
    on = bench(vendor, card)
    before = on.facts()
    on.create()
    on.slicer.release("a")
    assert on.facts() == before


@pytest.mark.parametrize(
    ("vendor", "getter"),
    [
        ("metax", fault("mxSmlGetSgpuToggle", 3)),
        ("cambricon", fault("cndevGetSMLUMode", 10)),
        ("ascend", fault("dcmi_get_device_share_enable", -8255)),
    ],
)
def test_a_card_without_the_mode_is_offered_only_whole(bench, vendor, getter):
    on = bench(vendor, faults=[getter])
    assert on.whole().nodes
    with pytest.raises(NotOffered):
        on.plan()


def test_a_card_that_is_gone_is_released_only_after_a_reboot(bench):
    on = bench("cambricon")
    on.create()
    on.change(faults=[fault("cndevInit", 1)])
    with pytest.raises(SliceError, match="cndevInit returned 1"):
        on.slicer.release("a")
    on.reboot()
    on.slicer.release("a")
    assert on.slicer.records() == []


def test_ascend_turns_sharing_on_once(bench):
    on = bench("ascend", cards=[{}, {}], index=1)
    unmade = on.plan()
    assert not on.steps.exists(on.card, unmade)
    on.create()
    assert on.steps.exists(on.card, unmade)
    assert on.plan("b").steps == ()


@pytest.mark.parametrize(
    ("vendor", "pattern", "mode_call"),
    [("metax", "Sgpu", "mxSmlGetSgpuToggle"), ("cambricon", "SM", "cndevGetSMLUMode")],
)
def test_a_card_outside_the_mode_is_asked_only_for_the_mode(simulate, vendor, pattern, mode_call):
    machine = simulate(log_calls=True, **{vendor: {"cards": [{}]}})
    cards(machine)
    assert {call.symbol for call in machine.calls() if pattern in call.symbol} == {mode_call}
