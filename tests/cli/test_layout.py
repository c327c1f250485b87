import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

from accelscope.model.text import cells, cut, inert, wrapped
from accelscope.sampling.recording import demo
from accelscope.views.layout import Terminal
from accelscope.views.status import status_text
from accelscope.views.wording import percent_text, share_text, size_text

SNAPSHOT = next(iter(demo()))
MIXED = st.text("ab 训\u0301é", max_size=30)


@pytest.mark.parametrize("by", [None, "pod"])
def test_every_width_is_drawn_and_no_digit_is_ever_cut(by):
    def sizes(width):
        shown = status_text(SNAPSHOT, Terminal(width, False, False), by, None, False)
        assert width < 12 or max(map(wcswidth, shown.splitlines())) <= width
        assert not re.search(r"[\d.]+/[\d.]*(…|$)", shown.partition("\n\n")[2].partition("\n\n")[0])
        return re.findall(r"[\d.]+/[\d.]+ GiB", shown)

    assert all(sizes(width) in ([], sizes(200)) for width in range(1, 40))
    assert all(sizes(width) == sizes(200) != [] for width in range(40, 130))


@given(st.text())
def test_inert_text_is_printable(text):
    assert inert(text).isprintable()
    assert inert(text, ascii_only=True).isascii()


@given(MIXED, st.integers(0, 20))
def test_cut_text_fits_by_an_independent_measure(text, width):
    shown = cut("x" + text, width, "…")
    assert wcswidth(shown) == cells(shown) <= width


@given(MIXED, st.integers(2, 20))
def test_wrapping_loses_nothing(text, width):
    lines = wrapped(text, width)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert max(map(cells, lines)) <= width


def test_something_never_rounds_to_nothing():
    assert (percent_text(0), percent_text(0.2), size_text(1)) == ("0%", "<1%", "1 B")
    assert share_text(1 << 20, 80 << 30) == "<0.1/80.0 GiB"
