"""select, slice create and preflight count what is free in the same way."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.model.plan import CardRef, Plan
from accelscope.slicing.capacity import Use, free_capacity, overhead_limit
from accelscope.slicing.ledger import READY, Record
from support import ACCELSCOPE, GIB, cards, eventually, run, started, text
from terminals import pane

pytestmark = pytest.mark.slow

CARD = CardRef("GPU-a", "nvidia", 0, None, 80 * GIB)


def nvidia(simulate, *given):
    return simulate(live=True, nvidia={"cards": list(given)})


def create(machine, name, memory, device=0):
    flags = ("--device", device, "--memory", memory, "--preload-library", machine.preloads)
    return run(machine, "slice", "create", name, *flags)


@contextlib.contextmanager
def claimed(machine, *flags):
    with started(machine, "select", *flags, "--", "sh", "-c", "echo on; exec sleep 600") as job:
        assert job.stdout.readline() == "on\n"
        yield job.pid


@pytest.mark.parametrize(
    "card", [{"processes": [{"memory_bytes": 74 * GIB}]}, {"memory_used_bytes": 74 * GIB}]
)
def test_a_slice_is_not_made_of_memory_that_is_in_use(simulate, card):
    machine = nvidia(simulate, card)
    refused = create(machine, "large", "70GiB")
    assert (refused.returncode, "in use outside slices" in refused.stderr) == (1, True)
    assert create(machine, "small", "4GiB").returncode == 0
    assert create(machine, "second", "2GiB").returncode == 1


def test_two_halves_fit_beside_the_drivers_own_memory_and_a_display(simulate):
    machine = nvidia(simulate, {"processes": [{"lists": ["graphics"], "memory_bytes": 4 << 20}]})
    assert [create(machine, name, "50%").returncode for name in "abc"] == [0, 0, 1]


def test_a_card_whose_use_is_unknown_is_not_sliced(simulate):
    refused = create(simulate(live=True, amd={"cards": [{"memory_used_bytes": None}]}), "a", "1GiB")
    assert (refused.returncode, "free memory of amd:0 is absent" in refused.stderr) == (1, True)


def test_select_counts_what_is_promised_to_a_slice(simulate):
    machine = nvidia(simulate, {}, {"processes": [{"memory_bytes": 10 * GIB}]})
    assert create(machine, "a", "50%").returncode == 0
    second = cards(machine)[1]["id"]
    assert text(machine, "select").strip() == second
    assert run(machine, "select", "--device", 0, "--min-free", "30GiB").returncode == 0
    assert run(machine, "select", "--device", 0, "--min-free", "50GiB").returncode == 1
    assert run(machine, "select", "--device", 0, "--free").returncode == 1
    assert create(machine, "b", "50%").returncode == 0
    refused = run(machine, "select", "--device", 0)
    assert (refused.returncode, "promised to slices" in refused.stderr) == (1, True)


def test_a_claimed_card_is_not_sliced_and_shows_who_has_it(simulate):
    machine = nvidia(simulate, {}, {})
    with claimed(machine, "--device", 1) as pid:
        free, taken = cards(machine)
        (claim,) = taken["claims"]
        assert (free["claims"], claim["pid"]) == ([], pid)
        who = f"{claim['user']} (pid {pid})"
        assert f"claimed by {who}" in text(machine)
        with pane(machine, [*ACCELSCOPE, "top", "--device", "1"]) as terminal:
            terminal.until(f"claimed by {who}")
        assert who in run(machine, "select", "--device", 1).stderr
        refused = create(machine, "a", "8GiB", device=1)
        assert (refused.returncode, who in refused.stderr) == (1, True)
        flags = ("--json", "--dry-run", "--device", 1, "--preload-library", machine.preloads)
        assert who in json.loads(text(machine, "preflight", *flags))["rows"][-1]["detail"]
    eventually(lambda: cards(machine)[1]["claims"] == [])
    assert create(machine, "a", "8GiB", device=1).returncode == 0


def test_a_claim_does_not_reach_another_machine_with_the_same_card(simulate):
    one, other = nvidia(simulate, {}), nvidia(simulate, {})
    with claimed(one):
        assert create(other, "a", "8GiB").returncode == 0


sizes = st.integers(0, 40 * GIB)


@given(st.lists(st.tuples(sizes, sizes), max_size=3), sizes, st.booleans())
def test_what_is_called_free_leaves_every_slice_its_cap(slices, others, is_listed):
    records = [
        Record(f"s{n}", f"t{n}", CARD, Plan({}, (), memory_limit_bytes=cap), READY, "user", {}, "")
        for n, (cap, _) in enumerate(slices)
    ]
    by_slice = {f"s{n}": used for n, (_, used) in enumerate(slices)}
    free = free_capacity(CARD, records, Use(others + sum(by_slice.values()), by_slice, is_listed))
    left = CARD.memory_total_bytes - others - sum(map(max, slices))
    overhead = others if not is_listed and others <= overhead_limit(80 * GIB) else 0
    assert free.memory_bytes == max(left + overhead, 0)
