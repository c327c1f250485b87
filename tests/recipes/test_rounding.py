import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from accelscope.model.plan import CardRef, Plan, PlanRequest, SliceError
from accelscope.vendors.amd.recipe import layout_of
from accelscope.vendors.common import quotas
from accelscope.vendors.common.rounding import (
    cores_or_share,
    free_mask,
    mebibytes,
    percent_held,
    ranges,
)
from accelscope.vendors.hygon import vdev
from accelscope.vendors.mthreads.recipe import tier_of
from support import GIB, MIB

MI300X = {"gfx_target_version": 90402, "simd_count": 1216, "simd_per_cu": 4, "num_xcc": 8}
RX7800XT = {"gfx_target_version": 110001, "simd_count": 120, "simd_per_cu": 2}
RX7800XT |= {"array_count": 6, "simd_arrays_per_engine": 2}


def request(size, total=80 * GIB, cores=None):
    return PlanRequest(CardRef("c", "acme", 0, None, total), "t", size, cores, None)


def bits_of(text):
    spans = (map(int, span.split("-")) for span in text.split(","))
    return [bit for first, last in spans for bit in range(first, last + 1)]


@pytest.mark.parametrize(
    ("properties", "percent", "length"),
    [(MI300X, 50, 152), (MI300X, 25, 72), (RX7800XT, 50, 30), (RX7800XT, 25, 12)],
)
def test_amd_mask_lengths_are_the_measured_ones(properties, percent, length):
    assert layout_of(properties).length(percent) == length


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        (MI300X | {"num_xcc": 0}, "num_xcc"),
        (MI300X | {"gfx_target_version": 80003}, "gfx8"),
        (MI300X | {"gfx_target_version": 130000}, "gfx13"),
        (RX7800XT | {"array_count": 1}, "contradict"),
    ],
)
def test_a_card_whose_mask_could_fail_open_gets_none(properties, words):
    with pytest.raises(SliceError, match=words):
        layout_of(properties)


@pytest.mark.parametrize(("properties", "least"), [(MI300X, 3), (RX7800XT, 10)])
def test_a_share_below_the_quantum_is_refused_with_one_that_works(properties, least):
    with pytest.raises(SliceError, match=f"ask for {least}% or more"):
        layout_of(properties).length(1)
    assert layout_of(properties).length(least) == layout_of(properties).quantum


@given(st.sampled_from([MI300X, RX7800XT]), st.lists(st.integers(-8, 100), max_size=30))
def test_masks_come_in_whole_quanta_and_never_overlap(properties, moves):
    layout, masks = layout_of(properties), []
    for move in moves:
        if move < 10:
            masks = masks[1:] if move % 2 else masks[:-1]
            continue
        length, taken = layout.length(move), sum(masks)
        if length > layout.units - taken.bit_count():
            with pytest.raises(SliceError, match="are free"):
                free_mask(layout.units, length, taken, layout.quantum)
            continue
        mask = free_mask(layout.units, length, taken, layout.quantum)
        bits = bits_of(ranges(mask))
        assert sum(1 << bit for bit in bits) == mask
        assert (len(bits), mask & taken) == (length, 0)
        assert max(bits) < layout.units
        assert len({bit // layout.quantum for bit in bits}) * layout.quantum == length
        # A lost slice is planned anew from its listed percentage, and must get the same.
        assert layout.length(percent_held(length, layout.units, move)) == length
        masks.append(mask)


def test_a_window_is_preferred_and_scattered_quanta_serve_when_there_is_none():
    assert ranges(free_mask(48, 16, 0xFF00, 8)) == "16-31"
    assert ranges(free_mask(32, 16, 0xFF00FF00, 8)) == "0-7,16-23"


@given(st.integers(1, 2**128 - 1))
def test_a_hygon_record_counts_the_bits_of_both_masks(mask):
    lines = vdev.record("0000:09:00.0", vdev.Vdev(0, 1, f"{mask:x}")).splitlines()
    low, high = (line.removeprefix("cu_mask: ") for line in lines[1:3])
    assert len(low) == len(high) == 18
    assert int(high, 16) << 64 | int(low, 16) == mask
    assert lines[3] == f"cu_count: {bin(mask).count('1')}"


@given(st.integers(1, 100 * GIB), st.sampled_from([48 * GIB, 80 * GIB]))
def test_a_tier_is_the_smallest_that_holds_the_request(size, total):
    tiers = [512 * MIB, *(n * GIB for n in (1, 2, 4, 8, 16, 32, 48, 64, 80))]
    if size > total:
        with pytest.raises(SliceError, match="512, 1024"):
            tier_of(request(size, total))
    else:
        assert tier_of(request(size, total)) == min(tier for tier in tiers if tier >= size)


@given(st.integers(GIB, 200 * GIB), st.integers(1, 16), st.sampled_from([1, 128, 256]))
def test_equal_shares_always_fit(total, parts, step):
    assume(total // parts >= step * MIB)
    share = request(total // parts, total)
    assert 0 < mebibytes(share, step) * MIB * parts <= total
    assert mebibytes(share, step) % step == 0
    assert cores_or_share(share) * parts <= 100


def test_half_of_an_odd_size_is_half_of_the_cores():
    assert cores_or_share(request((GIB + 1) // 2, GIB + 1)) == 50


@pytest.mark.parametrize("step", [1, 128])
def test_a_size_that_rounds_to_nothing_is_refused(step):
    with pytest.raises(SliceError, match=f"steps of {step} MiB"):
        mebibytes(request(step * MIB - 1), step)


def test_the_last_slice_gives_up_the_drivers_reserve_unless_that_guts_it():
    facts = {"total_mib": 80746, "strangers": []}

    def beside(mib):
        return [Plan({}, (), memory_limit_bytes=mib * MIB, cores_limit_percent=50)]

    assert quotas.granted(request(40 * GIB), facts, [], 256) == (40960, 50)
    assert quotas.granted(request(40 * GIB), facts, beside(40960), 256) == (39680, 50)
    for size, taken in ((2 * GIB, 79872), (41 * GIB, 40960)):
        with pytest.raises(SliceError, match=f"has {80746 - taken} MiB and 50% of the cores free"):
            quotas.granted(request(size, cores=1), facts, beside(taken), 256)
