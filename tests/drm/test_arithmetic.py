"""The fdinfo parser and the rates, on generated input."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelscope.drm.fdinfo import memory_bytes, parse
from accelscope.drm.rates import Sample, engine_loads, next_baseline, summed
from accelscope.host.files import as_text
from drm.bench import SECOND
from drm.tree import fdinfo

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
counters = st.integers(0, 2**64 - 1)
GOOD = fdinfo(7, "0000:03:00.0", engine_render="5 ns", resident_vram0="3 MiB", total_gtt=9)
KINDS = ("engine", "engine-capacity", "cycles", "total-cycles", "maxfreq", "total", "resident")
lines = st.builds(
    "drm-{}-{}:\t{}{}".format,
    st.sampled_from(KINDS),
    st.sampled_from(["a", "b-c", "vram"]),
    st.sampled_from([0, 1, 2**63, 2**64 - 1]) | st.integers(-5, 2**70),
    st.sampled_from(["", " ns", " MHz", " KiB", " GiB"]),
)
texts = st.lists(lines, max_size=20).map("\n".join)


def sample(stamp_ns: int, **keys: object) -> Sample:
    return Sample(stamp_ns, parse(fdinfo(1, None, **keys)).counters)


@quick
@given(st.permutations(GOOD.splitlines()), st.lists(st.binary(max_size=30)))
def test_neither_order_nor_noise_changes_the_good_lines(
    order: list[str], noise: list[bytes]
) -> None:
    mixed = itertools.zip_longest((line.encode() for line in order), noise, fillvalue=b"")
    assert parse(as_text(b"\n".join(itertools.chain(*mixed)))) == parse(GOOD)


@quick
@given(st.integers(0, 2**66), st.sampled_from([("", 1), (" KiB", 2**10), (" MiB", 2**20)]))
def test_a_size_is_exact_or_absent(number: int, unit: tuple[str, int]) -> None:
    size = number * unit[1]
    info = parse(f"drm-resident-memory:\t{number}{unit[0]}")
    assert memory_bytes(info, is_apu=False) == (size if size < 2**63 else None)


@pytest.mark.parametrize(
    "value",
    [
        "",
        "-1",
        "+1",
        "1.5",
        "1e3",
        "0x10",
        "1_0",
        "\u0663",
        "1 GiB",
        "1 kib",
        "1 KiB x",
        "9" * 5000,
    ],
    ids=lambda value: ascii(value[:8]),
)
def test_a_damaged_size_gives_way_to_the_next_key(value: str) -> None:
    info = parse(fdinfo(1, resident_vram=value, memory_vram="2 KiB", total_vram="9 KiB"))
    assert memory_bytes(info, is_apu=False) == 2048


def test_host_memory_does_not_stand_in_for_a_damaged_vram_line() -> None:
    assert memory_bytes(parse(fdinfo(1, resident_vram="?", resident_gtt=5)), is_apu=False) is None


@pytest.mark.parametrize("separator", ["\r", "\x0b", "\x85", "\u2028"])
def test_a_client_name_is_one_line_whatever_it_holds(separator: str) -> None:
    assert parse(fdinfo(1, client_name=f"x{separator}drm-client-id: 2")).client_id == 1


@quick
@given(texts, texts, st.integers(-1, 10 * SECOND), st.booleans())
def test_any_two_texts_give_percentages(old: str, new: str, elapsed: int, hides: bool) -> None:
    before, now = Sample(0, parse(old).counters), Sample(elapsed, parse(new).counters)
    assert all(0 <= load <= 100 for load in summed([engine_loads(before, now, hides)]).values())


@quick
@given(st.integers(0, 2**63), st.integers(0, 100), st.integers(1, 16), st.integers(1, 10**8))
def test_each_kind_of_counter_gives_the_share_that_was_worked(
    start: int, percent: int, capacity: int, step: int
) -> None:
    def at(busy: int, elapsed: int) -> Sample:
        keys = {"engine_a": f"{busy} ns", "cycles_b": busy, "total_cycles_b": start + elapsed}
        keys |= {"cycles_c": busy, "maxfreq_c": "1000 MHz"}
        return sample(elapsed, **keys, **{f"engine_capacity_{e}": capacity for e in "abc"})

    loads = engine_loads(at(start, 0), at(start + percent * capacity * step, 100 * step))
    assert loads == pytest.approx(dict.fromkeys("abc", percent))


@quick
@given(st.lists(counters, min_size=2, max_size=8))
def test_a_counter_that_steps_back_has_no_work_counted_twice(values: list[int]) -> None:
    baseline, worked = sample(0, engine_a=f"{values[0]} ns"), 0.0
    for step, value in enumerate(values[1:], start=1):
        now = sample(100 * step, engine_a=f"{value} ns")
        worked += engine_loads(baseline, now)["a"]
        baseline = next_baseline(baseline, now)
    assert worked == pytest.approx(max(values) - values[0])


@pytest.mark.parametrize("total", [1000, 999])
def test_cycles_without_a_running_clock_are_unknown(total: int) -> None:
    before = sample(0, cycles_a=0, total_cycles_a=1000, maxfreq_a=1000)
    now = sample(SECOND, cycles_a=5, total_cycles_a=total, maxfreq_a=1000)
    assert engine_loads(before, now) == {}


def test_only_an_engine_that_never_ran_starts_from_zero() -> None:
    now = sample(SECOND, engine_gfx=f"{SECOND // 2} ns")
    assert engine_loads(sample(0), now) == {}
    assert engine_loads(sample(0), now, hides_idle_engines=True) == {"gfx": 50}
    assert engine_loads(sample(0, engine_gfx="?"), now, hides_idle_engines=True) == {}
