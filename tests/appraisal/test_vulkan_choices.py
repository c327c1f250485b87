"""What the Vulkan engine decides from a driver's answers, for cards that lavapipe is not like."""

import zlib
from types import SimpleNamespace

import pytest

from accelscope.appraisal.engines.vulkan import abi
from accelscope.appraisal.engines.vulkan.arithmetic import encode, uses_matrix_units
from accelscope.appraisal.engines.vulkan.memory import pattern
from accelscope.appraisal.engines.vulkan.physical import PhysicalDevice, choose_memory_type
from accelscope.appraisal.protocol import FirstCheckFailed, Unmeasured
from accelscope.model.units import GIB
from appraisal.pretend import CARD, Pretend

LOCAL, MAPPED, CACHED, PROTECTED = 1, 6, 8, 32
# The card's memory is heap 0, and the host's is heap 1.
RESIZABLE_BAR = [(LOCAL | PROTECTED, 0), (LOCAL | MAPPED, 0), (LOCAL, 0), (0, 1), (MAPPED, 1)]
RESIZABLE_BAR += [(MAPPED | CACHED, 1)]


@pytest.mark.parametrize(
    ("types", "allowed", "heap", "chosen"),
    [
        (RESIZABLE_BAR, 0b111111, 0, 2),
        (RESIZABLE_BAR, 0b111011, 0, 1),
        (RESIZABLE_BAR, 0b111111, None, 5),
        (RESIZABLE_BAR, 0b011111, None, 4),
        ([(LOCAL | MAPPED, 2), (LOCAL | MAPPED, 0)], 0b11, 0, 1),
        ([(LOCAL | MAPPED | CACHED, 0)], 1, None, 0),
    ],
)
def test_a_buffer_is_put_on_the_right_side_of_the_link(types, allowed, heap, chosen):
    assert choose_memory_type(types, allowed, heap) == chosen


def test_the_hosts_memory_never_stands_in_for_the_cards():
    with pytest.raises(Unmeasured, match="no ordinary memory"):
        choose_memory_type(RESIZABLE_BAR, 0b111000, 0)


def test_only_listed_shapes_of_the_right_types_and_scope_are_used():
    def row(m, n, k, **changed):
        usual = {"CType": 1, "ResultType": 1, "scope": abi.SCOPE_SUBGROUP_KHR}
        return abi.CooperativeMatrixPropertiesKHR(MSize=m, NSize=n, KSize=k, **usual | changed)

    odd = {"CType": 0}, {"BType": 3}, {"scope": 2}, {"saturatingAccumulation": 1}
    rows = [row(16, 8, 8), row(16, 16, 16), *(row(32, 32, 32, **each) for each in odd)]
    card = SimpleNamespace(vk=SimpleNamespace(rows=lambda *_: rows), handle=0)
    assert PhysicalDevice.shapes(card, 0, 1) == [(16, 16, 16), (16, 8, 8)]
    assert PhysicalDevice.shapes(card, abi.COMPONENT_TYPE_BFLOAT16_KHR, 1) == []


@pytest.mark.parametrize(
    ("is_cpu", "times_vector", "expected"),
    [(False, 2.0, True), (False, 1.1, False), (False, None, False), (True, 4.0, False)],
)
def test_matrix_units_are_claimed_only_for_a_card_that_gains(is_cpu, times_vector, expected):
    assert uses_matrix_units(is_cpu, times_vector)[0] is expected


@pytest.mark.parametrize(
    ("precision", "exponent_bits", "fraction_bits"),
    [("Fp16", 5, 10), ("Bf16", 8, 7), ("Fp8E4M3", 4, 3), ("Fp8E5M2", 5, 2)],
)
def test_operands_are_encoded_as_the_format_defines(precision, exponent_bits, fraction_bits):
    assert not any(encode(precision, 0))
    for value in (-3, -2, -1, 1, 2, 3):
        rest, fraction = divmod(
            int.from_bytes(encode(precision, value), "little"), 1 << fraction_bits
        )
        sign, exponent = divmod(rest, 1 << exponent_bits)
        scale = 2 ** (exponent - (1 << exponent_bits - 1) + 1)
        assert (-1) ** sign * (1 + fraction / 2**fraction_bits) * scale == value


def test_neither_the_pattern_nor_its_differences_can_be_compressed():
    words = memoryview(pattern(1 << 14, 0)).cast("I")
    for apart in (1, 4):
        steps = ((b - a) % 2**32 for a, b in zip(words, words[apart:], strict=False))
        for content in (bytes(words), b"".join(step.to_bytes(4, "little") for step in steps)):
            assert len(zlib.compress(content)) > 0.99 * len(content)


@pytest.mark.parametrize("passed_when_cold", [True, False])
def test_the_memory_tests_first_check_fails_the_card_if_it_passed_before(passed_when_cold):
    def trouble(pretend, call, *arguments):
        is_stream = call == "prepare" and arguments[0].name in ("read", "write", "copy")
        if call == "begin_blocks" or (is_stream and not passed_when_cold):
            raise FirstCheckFailed("wrong result: as arranged")

    failures = Pretend(trouble=trouble).appraise(duration=1).context.failures
    assert failures == ["memory: wrong result: as arranged"] * passed_when_cold


def test_a_budget_above_what_the_card_has_free_is_not_believed():
    card = Pretend(
        CARD._replace(engine="vulkan"),
        sense=lambda _, reading: reading._replace(free_bytes=8 * GIB),
    )
    assert 7 * GIB < card.appraise(duration=1).memory["usable_bytes"] < 8 * GIB
