"""A card is not sold to a slice while another program has it, or may have it."""

import subprocess
from dataclasses import replace

import pytest

import accelscope
from accelscope.host.claims import Claims
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.plan import SliceError
from accelscope.slicing.capacity import free_capacity, use_of
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.request import DEVICE_PLUGIN, card_of
from accelscope.slicing.slicer import Slicer
from accelscope.vendors.catalog import VENDORS
from support import ACCELSCOPE, GIB, PATIENCE, environment, eventually, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("rival", ["claim", "program"])
def test_a_slice_gives_way_to_what_came_while_it_waited(bench, become, rival):
    node = bench(nvidia={"cards": [{}]})
    machine = become(node.machine)
    card = card_of(accelscope.snapshot().accelerators[0])
    slicer = Slicer(StatePaths(str(machine.root), str(node.state), str(node.cdi)), 30)
    command = [*ACCELSCOPE, "slice", "create", "a", "--memory", "90%"]
    claims = Claims(Host(str(machine.root)))
    with slicer._transaction(card):
        env = environment(machine) | node.env
        create = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        assert "waiting" in create.stderr.readline()
        if rival == "claim":
            assert claims.take(card.id)
        else:
            machine.scenario["nvidia"]["cards"][0]["memory_used_bytes"] = 40 * GIB
            machine.update()
    said = create.communicate(timeout=PATIENCE)[1]
    claims.release()
    assert create.returncode == 1
    assert ("has claimed" if rival == "claim" else "in use outside slices") in said
    assert (node.records(), node.files()) == ([], [])


def test_select_gives_way_to_a_slice_that_came_just_before_its_claim(simulate, become, monkeypatch):
    machine = become(simulate(live=True, nvidia={"cards": [{}]}))
    take, made = Claims.take, []

    def take_late(claims, card_id):
        if not made:
            flags = ("--memory", "100%", "--preload-library", machine.preloads)
            made.append(run(machine, "slice", "create", "a", *flags).returncode)
        return take(claims, card_id)

    monkeypatch.setattr(Claims, "take", take_late)
    with pytest.raises(accelscope.TooFewAccelerators, match="promised to slices"):
        accelscope.select(claim=True)
    assert made == [0]
    assert eventually(lambda: accelscope.snapshot().accelerators[0].claims == ())


def test_a_claimed_card_is_not_reserved_for_a_pod(simulate, become):
    machine = become(simulate(live=True, nvidia={"cards": [{}]}))
    slicer = Slicer(StatePaths(str(machine.root)), 30)
    with accelscope.select(claim=True) as chosen, pytest.raises(SliceError, match="has claimed"):
        slicer.reserve("pod", card_of(chosen.accelerators[0]), DEVICE_PLUGIN, {})
    assert slicer.records() == []


@pytest.mark.parametrize(
    ("vendor", "card", "namespace", "is_counted"),
    [
        ("nvidia", {"memory_used_bytes": 3 * GIB}, "nested", True),
        ("nvidia", {"memory_used_bytes": 3 * GIB}, "initial", False),
        ("ascend", {"memory_used_bytes": 3900 << 20}, "nested", True),
        *((vendor.name, {}, "nested", False) for vendor in VENDORS),
    ],
)
def test_used_memory_is_the_drivers_only_if_no_program_can_hide_in_it(
    simulate, become, vendor, card, namespace, is_counted
):
    become(simulate(pid_namespace=namespace, **{vendor: {"cards": [card]}}))
    (seen,) = accelscope.select().accelerators
    free = free_capacity(card_of(seen), [], use_of(seen))
    assert (free.memory_bytes < seen.memory_total_bytes) == is_counted


def test_other_users_graphics_clients_do_not_make_an_amd_card_look_used(simulate, become):
    become(simulate(amd={"cards": [{"memory_used_bytes": GIB}]}))
    (seen,) = accelscope.snapshot().accelerators
    seen = replace(seen, processes=Absent(Reason.PERMISSION, "/proc/7/fd"))
    assert free_capacity(card_of(seen), [], use_of(seen)).memory_bytes == seen.memory_total_bytes
