"""What `top` and `status` keep at 80 columns, and how they name idle time and idle memory."""

import re
from dataclasses import replace

import pytest

from accelscope.model.snapshot import NO_HISTORY
from accelscope.sampling.recording import demo
from accelscope.tui.details import entries, process_entries
from accelscope.tui.dialogs import Sheet
from accelscope.tui.frame import Status, frame
from accelscope.tui.lines import Painter
from accelscope.tui.process_list import ProcessTableState
from accelscope.tui.state import ScreenState
from accelscope.views.layout import Terminal
from accelscope.views.status import status_text
from support import ACCELSCOPE
from terminals import pane

MIXED = demo().reading(0)
CARD = MIXED.accelerators[0]
ONE_VENDOR = replace(MIXED, accelerators=(CARD,))
NARROW = Terminal(80, False, False)


def widest(snapshot, idle_seconds):
    """Gives every process the longest pid that Linux has, a long user name and an idle time."""
    changes = {"pid": 4_194_303, "user": "firstname.lastname", "idle_seconds": idle_seconds}
    cards = (
        replace(card, processes=tuple(replace(p, **changes) for p in card.processes))
        for card in snapshot.accelerators
    )
    return replace(snapshot, accelerators=tuple(cards))


def texts(lines):
    return "\n".join("".join(text for text, _ in line.spans) for line in lines)


def top(snapshot, by=None, is_tree=False, width=80):
    state, listing = ScreenState([""]), ProcessTableState(by)
    state.update("", snapshot)
    listing.is_tree = is_tree
    listing.rebuild(state.cards)
    status = Status("DEMO (simulated) reading 12 PAUSED", False, 1, "", [])
    return texts(frame(Painter(NARROW, width, {}), state, listing, status, 50))


def status(snapshot, by=None):
    return status_text(snapshot, NARROW, by, None, False)


def titles(shown, among="PID"):
    (line,) = (line for line in shown.splitlines() if among in line)
    return set(re.split(r"  +", line.replace("▼", "").strip()))


@pytest.mark.parametrize("view", [top, status])
def test_80_columns_hold_the_user_the_idle_time_and_the_age(view):
    assert {"USER", "IDLE", "TIME", "COMMAND"} <= titles(view(widest(MIXED, 3599)))
    assert {"USER", "IDLE", "TIME", "OWNER", "COMMAND"} <= titles(view(widest(ONE_VENDOR, 3599)))


@pytest.mark.parametrize("snapshot", [MIXED, ONE_VENDOR])
def test_a_narrow_tree_keeps_the_user_and_the_age(snapshot):
    assert {"USER", "TIME", "COMMAND"} <= titles(top(widest(snapshot, 3599), is_tree=True))


def test_a_narrow_screen_has_no_column_for_a_short_pause():
    assert "IDLE" not in titles(top(widest(MIXED, 299)))
    assert "IDLE" in titles(top(widest(MIXED, 300)))
    assert "IDLE" in titles(top(widest(MIXED, 0), width=110))


@pytest.mark.parametrize("view", [top, status])
def test_idle_memory_and_idle_time_each_have_their_own_title(view):
    untimed, timed = (view(widest(MIXED, seconds), "user") for seconds in (NO_HISTORY, 7200))
    assert re.search(r"IDLE MEMORY(  CARDS)? *\n.*30.0 GiB", untimed)
    assert "IDLE FOR" not in untimed
    assert re.search(r"IDLE MEMORY  IDLE FOR.*\n.*30.0 GiB\S* +2h00m", timed)


def test_a_title_that_does_not_fit_counts_the_cards():
    assert "simulated · 7 cards " in top(MIXED).splitlines()[0]
    assert "4 GPUs, 1 PPU, 1 MLU, 1 NPU" in top(MIXED, width=120).splitlines()[0]


def test_the_details_of_a_process_start_with_who_started_it():
    process = replace(CARD.processes[0], start_time="2026-01-02T03:04:05.000Z", idle_seconds=7200)
    found = {name: value for name, value, _ in process_entries(process, MIXED.ancestors, 93_600)}
    assert list(found)[:4] == ["pid", "user", "command", "working directory"]
    assert list(found)[4:7] == ["parent pid", "parents", "start time"]
    assert found["start time"] == "2026-01-02 03:04:05 UTC, 1d02h ago"
    assert (found["idle for"], found["process type"]) == ("2h00m", "compute")


@pytest.mark.parametrize(("is_ascii", "temperature"), [(False, " 73°C"), (True, " 73C")])
def test_the_details_of_a_card_have_distinct_names_and_the_tables_units(is_ascii, temperature):
    found = entries(replace(CARD, temperature_celsius=73, energy_joules=86_400_000))
    assert len({name for name, _, _ in found}) == len(found)
    show = Painter(Terminal(80, False, is_ascii), 80, {})
    shown = texts(Sheet("", found).content(show, 76, 200))
    assert temperature in shown
    assert " 24.000 kWh" in shown


@pytest.mark.slow
def test_in_tmux_the_demo_has_its_historys_idle_times_and_allows_tags_but_no_signal():
    with pane(None, [*ACCELSCOPE, "top", "--demo", "--idle", "2h", "--interval", 600]) as terminal:
        assert re.search(r"41006 .* 3d14h +4d00h", terminal.until("41006"))
        terminal.press("x", "k")
        assert "1 tagged" in terminal.until("You cannot send signals to processes in a recording.")
