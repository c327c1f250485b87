"""Containers that fit no single card, pods that must change card, and units of an earlier size."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.kubernetes.device_ids import units_of
from accelscope.kubernetes.fragmentation import HIDE_SECONDS, HiddenUnits
from accelscope.kubernetes.swaps import Swaps, read_swaps
from accelscope.model.plan import SliceError
from kubelets import Refusal, edits_of, flags_for, plugin, record_of, records
from support import GIB, eventually, run

SLICED = "nvidia.sliced"
UNITS = [unit.id for card in "abc" for unit in units_of(card, 4)]
FREE = st.sets(st.sampled_from(UNITS))


@pytest.fixture
def machine(simulate):
    return simulate(live=True, nvidia={"cards": [{"memory_total_bytes": "80 GiB"}] * 2})


def largest(free):
    return max(sum(unit[0] == card for unit in free) for card in "abc")


@given(FREE, st.lists(FREE, max_size=5), st.integers(1, 3))
def test_the_count_falls_only_at_a_refusal_and_never_hides_the_emptiest_card(free, later, more):
    fragments, size = HiddenUnits(lambda: 0), largest(free) + more
    assert fragments.hidden(free) == set()
    fragments.note_refusal(size, len(UNITS))
    hidden = fragments.hidden(free)
    assert len(free - hidden) == largest(free)
    for free in later:
        before, hidden = hidden, fragments.hidden(free)
        assert len(hidden) <= len(before) and largest(free - hidden) == largest(free)
        assert not (hidden and largest(free) >= size)


def test_a_pod_whose_second_container_fits_no_card_is_kept_away_at_its_second_try():
    """It asks for 2 and 2, where 3 and 1 are free. Its failure frees the first container's."""
    fragments, free = HiddenUnits(lambda: 0), UNITS[1:5]
    for offered in (4, 3):
        fragments.note_refusal(2, len(UNITS))
        assert len(fragments.hidden(free[2:])) == 1
        assert len(set(free) - fragments.hidden(free)) == offered


def test_hidden_units_return_after_a_while():
    now = [0]
    fragments = HiddenUnits(lambda: now[0])
    fragments.note_refusal(5, len(UNITS))
    assert len(fragments.hidden(UNITS)) == 8
    now[0] = HIDE_SECONDS
    assert fragments.hidden(UNITS) == set()


@pytest.mark.slow
@given(st.lists(st.permutations(UNITS), max_size=4), FREE)
def test_swaps_keep_each_unit_once_and_never_move_a_held_id(tmp_path_factory, orders, free):
    folder = str(tmp_path_factory.mktemp("swaps"))
    swaps, held = Swaps(folder), sorted(set(UNITS) - free)
    for order in orders:
        swaps.swap(order[:2], order[2:4])
    before = swaps.units(held)
    swaps.undo_among(free)
    assert Swaps(folder).units(held) == before and swaps.ids(before) == held
    assert sorted(swaps.units(UNITS)) == UNITS
    swaps.undo_among(UNITS)
    assert not list(Path(folder).iterdir())


def test_the_first_version_of_the_file_opens(tmp_path):
    stored = '{"version": 1, "units": {"a::4of4": "b::1of4", "b::1of4": "a::4of4"}}'
    (tmp_path / "swapped-units.json").write_text(stored)
    assert Swaps(str(tmp_path)).units(["a::4of4", "a::1of4"]) == ["b::1of4", "a::1of4"]


@pytest.mark.parametrize(
    "stored", ["", [], {"version": 2, "units": {}}, {"version": 1, "units": {"a": "b"}}]
)
def test_a_damaged_file_is_named(tmp_path, stored):
    (tmp_path / "swapped-units.json").write_text(json.dumps(stored))
    with pytest.raises(SliceError, match=r"swapped-units\.json is damaged"):
        read_swaps(str(tmp_path))


@pytest.mark.slow
def test_a_refusal_hides_the_units_that_would_bring_the_pod_back(machine, kubelet):
    with plugin(machine, kubelet, "--slices-per-card", 4):
        units = kubelet.wait_for(SLICED, 8)
        kubelet.admit("ml/a/main", SLICED, units[:3])
        kubelet.admit("ml/b/main", SLICED, units[4:7])
        with pytest.raises(Refusal, match="spread over several cards"):
            kubelet.allocate(SLICED, [units[3], units[7]])
        (spare,) = set(kubelet.wait_for(SLICED, 7)) & {units[3], units[7]}
        kubelet.admit("ml/small/main", SLICED, [spare])
        kubelet.wait_for(SLICED, 8)  # The other small pod that fits.


@pytest.mark.slow
def test_a_request_larger_than_a_card_is_told_so(machine, kubelet):
    with plugin(machine, kubelet, "--slices-per-card", 4):
        units = kubelet.wait_for(SLICED, 8)
        with pytest.raises(Refusal, match="5 units, which is more than one card: a card has 4"):
            kubelet.allocate(SLICED, units[:5])
        assert kubelet.wait_for(SLICED, 4) in (units[:4], units[4:])


@pytest.mark.slow
def test_a_pod_moves_to_the_card_that_has_room_for_its_main_container(machine, kubelet):
    with plugin(machine, kubelet, "--slices-per-card", 4, "--compat", "dcgm"):
        units = kubelet.wait_for(SLICED, 8)
        kubelet.admit("ml/a/main", SLICED, units[:3])
        first = kubelet.prefer(SLICED, units[3:], 1)
        assert first == [units[3]]
        (init,), _ = kubelet.allocate(SLICED, first)
        ids = kubelet.prefer(SLICED, units[3:], 3, required=first)
        assert len(set(ids)) == 3 and first[0] in ids
        main = kubelet.admit("ml/staged/main", SLICED, ids)
    with plugin(machine, kubelet, "--slices-per-card", 4, "--compat", "dcgm") as agent:
        eventually(lambda: len(kubelet.registrations) == 2)
        for name, held, size in ((init, first, 20), (main, ids, 60)):
            kubelet.pre_start(SLICED, held)
            record = record_of(machine, name)
            assert (record.card.index, record.plan.memory_limit_bytes) == (1, size * GIB)
            assert edits_of(machine, name)["deviceNodes"][0]["path"] == "/dev/nvidia1"
        assert agent.share("ml/staged")["id"] == record.card.id
        agent.scrape(lambda s: s.find("DCGM_FI_DEV_FB_USED", gpu="0", pod="a"))
        rest = [each for each in kubelet.wait_for(SLICED, 8) if each not in (*units[:3], *ids)]
        last = [kubelet.admit(f"ml/p{n}/main", SLICED, [each]) for n, each in enumerate(rest)]
        assert {record_of(machine, name).card.index for name in last} == {0, 1}
        kubelet.prefer(SLICED, units, 1)  # Every pod has ended.
    assert read_swaps(f"{machine.root}/var/lib/accelscope") == {}


@pytest.mark.slow
def test_an_init_container_is_not_split_over_two_cards(machine, kubelet):
    with plugin(machine, kubelet, "--slices-per-card", 4):
        units = kubelet.wait_for(SLICED, 8)
        kubelet.allocate(SLICED, units[2:4])
        kubelet.allocate(SLICED, units[2:3])
        assert kubelet.prefer(SLICED, units[3:], 3, required=units[3:4]) == []


@pytest.mark.slow
@pytest.mark.parametrize("takes_the_old_id", [False, True])
def test_a_pod_from_before_the_count_changed_is_counted_once(machine, kubelet, takes_the_old_id):
    with plugin(machine, kubelet, "--slices-per-card", 2, "--device", 0):
        old = kubelet.wait_for(SLICED, 2)[:1]
        kubelet.admit("ml/old/main", SLICED, old)
    with plugin(machine, kubelet, "--slices-per-card", 4, "--device", 0):
        # The scheduler subtracts the old pod's 1, which leaves the 2 quarters that are free.
        new = [each for each in kubelet.wait_for(SLICED, 3) if each not in old]
        kubelet.admit("ml/a/main", SLICED, new)
        kubelet.delete("old")
        ids = old if takes_the_old_id else sorted(set(kubelet.wait_for(SLICED, 4)) - set(new))[:1]
        name = kubelet.admit("ml/b/main", SLICED, ids)
        kubelet.pre_start(SLICED, ids)
        assert ids[0] in kubelet.wait_for(SLICED, 4)
    assert record_of(machine, name).plan.memory_limit_bytes == 20 * GIB
    assert len(records(machine)) == 2


@pytest.mark.slow
def test_the_plugin_does_not_start_on_a_damaged_file(machine, kubelet):
    (state := machine.root / "var/lib/accelscope").mkdir(parents=True, exist_ok=True)
    (state / "swapped-units.json").write_text("{")
    done = run(machine, *flags_for(kubelet))
    assert done.returncode == 1 and "drain the node" in done.stderr
