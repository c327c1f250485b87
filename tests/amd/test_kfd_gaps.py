"""Parts of KFD's tree that are missing never make an empty list."""

import shutil

import pytest

from simulator.vendors.amd.kfd import KFD
from support import MIB, cards, why

pytestmark = pytest.mark.slow

HIDDEN = {"pid": 900, "exists": False}  # Only KFD knows of it.


def without(machine, *patterns):
    for pattern in patterns:
        found = list((machine.root / KFD[1:]).glob(pattern))
        assert found
        for path in found:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return machine


@pytest.mark.parametrize(
    "patterns",
    [["topology"], ["proc"], ["proc/*/vram_*", "proc/*/queues"], ["topology", "proc/*/vram_*"]],
    ids=str,
)
def test_a_missing_part(simulate, patterns):
    machine = simulate(amd={"cards": [{"processes": [HIDDEN]}]})
    assert why(cards(without(machine, *patterns))[0], "processes") == "unsupported"


def test_a_node_at_the_address_of_no_card(simulate):
    files = {f"{KFD}/topology/nodes/1/properties": "domain 0\nlocation_id 61440\n"}
    drawing = {"compute": False, "engines": {"gfx": 9}}
    (card,) = cards(simulate(amd={"cards": [{"processes": [HIDDEN, drawing]}]}, files=files))
    assert (len(card["processes"]), card["processesIncomplete"]["reason"]) == (1, "unsupported")


def test_a_display_card_beside_nodes_that_account_for_every_pid_is_idle(simulate):
    machine = simulate(
        amd={"cards": [{"processes": [HIDDEN]}, {}]}, hygon={"cards": [{"processes": [{}]}]}
    )
    busy, display, _ = cards(without(machine, "topology/nodes/1"))
    assert (len(busy["processes"]), display["processes"]) == (1, [])
    assert busy["processesIncomplete"] is display["processesIncomplete"] is None


def test_the_total_memory_falls_back_to_the_nodes_bank(simulate):
    card = {"address": "0000:43:00.0", "memory_total_bytes": 16368 * MIB, "memory_used_bytes": MIB}
    files = {"/sys/bus/pci/devices/0000:43:00.0/mem_info_vram_total": None}
    (card,) = cards(simulate(amd={"cards": [card]}, files=files))
    assert (card["memoryTotalBytes"], card["memoryFreeBytes"]) == (16368 * MIB, 16367 * MIB)
