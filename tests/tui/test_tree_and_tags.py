"""The host's line, the process tree, a process's age, and signals to tagged processes."""

import contextlib
import re
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import STORED_EARLIER, Ancestor
from accelscope.sampling.recording import demo
from accelscope.tui.frame import Status, frame
from accelscope.tui.lines import Painter
from accelscope.tui.process_list import ProcessTableState
from accelscope.tui.state import ScreenState
from accelscope.views.layout import Terminal
from screens import in_a_loop, live
from support import ACCELSCOPE, GIB, PATIENCE, eventually, text
from terminals import pane

pytestmark = pytest.mark.slow

SNAPSHOT = demo().reading(0)
CARD = SNAPSHOT.accelerators[0]
FAMILY = {
    "processes": [
        {"pid": 700, "name": "bash"},
        {"pid": 701, "name": "torchrun", "parent": 700},
    ],
    "nvidia": {
        "cards": [
            {"processes": [{"parent": 701, "directory": "/srv/run-7", "memory_bytes": 3 * GIB}]},
            {"processes": [{"memory_bytes": 2 * GIB}, {"parent": 701, "memory_bytes": GIB}]},
        ]
    },
}


def with_processes(*pairs, **changes):
    """A snapshot of one card, with a process for each pid and parent."""
    rows = tuple(replace(CARD.processes[0], pid=pid, parent_pid=parent) for pid, parent in pairs)
    return replace(SNAPSHOT, accelerators=(replace(CARD, processes=rows),), **changes)


def drawn(state, listing):
    listing.rebuild(state.cards)
    show = Painter(Terminal(None, False, False), 120, {})
    lines = frame(show, state, listing, Status("LIVE", True, 1, "", []), 40)
    return ["".join(text for text, _ in line.spans) for line in lines]


def test_the_host_line_is_that_of_the_chosen_cards_node():
    state, listing = ScreenState(["new", "old"]), ProcessTableState()
    host = replace(SNAPSHOT.host, cpu_percent=77, cpu_count=9, load_5_minutes=STORED_EARLIER)
    state.update("new", replace(with_processes(), node="gpu-new", host=host))
    state.update("old", replace(with_processes(), node="gpu-old", host=STORED_EARLIER))
    wanted = r"gpu-new · CPU .* 77% of 9 · host memory .* 128.0/512.0 GiB · load 4.12 n/a¹ 3.55"
    assert re.search(wanted, drawn(state, listing)[1])
    state.choose_next(1)
    lines = drawn(state, listing)
    assert lines[1] == " gpu-old · CPU, memory and load n/a¹"
    assert "¹unsupported" in lines[-2]
    for node in state.nodes:
        state.update(node, Absent(Reason.STALE, "nothing new"))
    assert "CPU" not in "".join(drawn(state, listing))


def test_in_tmux_the_tree_and_the_details_show_the_parents(simulate):
    with pane(simulate(**FAMILY), [*ACCELSCOPE, "top"]) as terminal:
        shown = terminal.until("train.py")
        assert "host memory 128.0/512.0 GiB · load 4.12 3.87 3.55" in shown
        assert re.search(r"41001 .* 1h0\dm ", shown)
        terminal.press("V")
        shown = terminal.until("Process tree")
        rows = re.findall(r"(?m)^ \d? +(70\d|4100\d) .*?([└├] \w+|bash|python)", shown)
        assert rows == [
            ("700", "bash"),
            ("701", "└ torchrun"),
            ("41001", "├ python"),
            ("41003", "└ python"),
            ("41002", "python"),
        ]
        terminal.press("Down", "x")
        assert re.findall(r"(?m)^([*+]).*?(70\d|4100\d)", terminal.until("2 tagged")) == [
            ("*", "700"),
            ("*", "701"),
            ("*", "41001"),
            ("*", "41003"),
        ]
        terminal.press("Enter")
        assert "torchrun (701), child of bash (700)" in terminal.until("/srv/run-7")


def test_in_tmux_lines_written_one_by_one_match_a_full_repaint():
    command = [*ACCELSCOPE, "top", "--demo", "--interval", 600]
    with pane(None, command) as terminal:
        terminal.until("Quit")
        terminal.press(".", ".", "h", "q", "g", "V", "Tab", "Down", ".")
        terminal.until("reading 4 PAUSED")
        terminal.press("c")
        terminal.until("Esc closes")
        terminal.press("q", "/", "zzz")
        before = terminal.until("Search: zzz")
        terminal.press("C-u", "Enter", "C-l", "/", "zzz")
        terminal.tmux("resize-window", "-x", "140", "-y", "40")
        terminal.until("HOST MEM")
        terminal.tmux("resize-window", "-x", "80", "-y", "24")
        # The line above the keys holds a message, which goes away by itself.
        eventually(lambda: terminal.text().splitlines()[:22] == before.splitlines()[:22])


@pytest.mark.parametrize(
    ("pairs", "ancestors", "wanted"),
    [
        ([(5, 4), (4, 1)], STORED_EARLIER, [(4, ""), (5, "└ ")]),
        ([(5, 5)], (), [(5, "")]),
        ([(5, 4), (4, 5)], (), [(4, ""), (5, "└ ")]),
        ([(5, 8)], (Ancestor(8, "a", 9), Ancestor(9, "b", 8)), [(9, ""), (8, "└ "), (5, "  └ ")]),
    ],
)
def test_a_tree_holds_each_process_once_whatever_the_parents_are(pairs, ancestors, wanted):
    state, listing = ScreenState([""]), ProcessTableState()
    state.update("", with_processes(*pairs, ancestors=ancestors))
    listing.toggle_tree()
    shown = "".join(drawn(state, listing))
    assert [(row.identity[1], row.lead) for row in listing.rows] == wanted
    assert ("may be missing" in shown) == isinstance(ancestors, Absent)


def test_a_tag_outlasts_an_unreadable_card_and_never_passes_to_a_later_holder_of_the_pid():
    state, listing, first = ScreenState([""]), ProcessTableState(), with_processes((5, 1))
    (process,) = first.accelerators[0].processes
    listing.tags.add([process])
    later = replace(process, start_time="2031-01-01T00:00:00.000Z")
    for rows, count in (((process,), 1), (Absent(Reason.TIMED_OUT, "hung"), 1), ((later,), 0)):
        state.update("", replace(first, accelerators=(replace(CARD, processes=rows),)))
        listing.rebuild(state.cards)
        assert len(listing.tags) == count


@pytest.fixture
def sleepers():
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", "input()"]
        started = [
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE)) for _ in range(3)
        ]
        yield started
        for process in started:
            process.kill()


def holding(sleepers):
    """The first uses both cards, and has the first two rows of the table."""
    rows = [{"pid": one.pid, "memory_bytes": (9 - n) * GIB} for n, one in enumerate(sleepers)]
    return {"proc": "real", "nvidia": {"cards": [{"processes": rows}, {"processes": rows[:1]}]}}


def test_in_tmux_one_confirmed_signal_goes_to_the_tagged_processes_alone(simulate, sleepers):
    with pane(simulate(**holding(sleepers)), [*ACCELSCOPE, "top", "--interval", 30]) as terminal:
        terminal.until("input()")
        terminal.press("x", "End", "x", "k", "Enter")
        question = terminal.until("Send SIGTERM to 2 tagged processes?")
        assert re.findall(r"│ (\d+) python", question) == [str(one.pid) for one in sleepers[::2]]
        terminal.press("n", "h")
        terminal.until("select a card")
        assert [one.poll() for one in sleepers] == [None] * 3
        terminal.press("q", "k", "Enter", "y")
        assert "tagged" not in terminal.until("Sent SIGTERM to 2 processes.")
        assert [one.wait(PATIENCE) for one in sleepers[::2]] == [-signal.SIGTERM] * 2
        assert sleepers[1].poll() is None


@in_a_loop
async def test_a_tagged_process_that_has_ended_is_reported(simulate, become, sleepers):
    async with live(become(simulate(**holding(sleepers)))) as screen:
        await screen.press("X", "k", "enter")
        sleepers[1].kill()
        sleepers[1].wait()
        await screen.press("y")
        assert "Sent SIGTERM to 2 of 3 processes" in screen.text
        assert f"process {sleepers[1].pid} has ended" in screen.text


@in_a_loop
async def test_nothing_is_tagged_where_signals_are_off(simulate, become):
    async with live(become(simulate(**FAMILY)), why_no_signals="Signals are off.") as screen:
        await screen.press("x", "X")
        assert ("tagged" in screen.text, "Signals are off." in screen.text) == (False, True)


def test_the_table_gives_each_process_its_age(simulate):
    rows = [{"started_seconds_ago": 93_600}, {"exists": False}]
    table = text(simulate(nvidia={"cards": [{"processes": rows}]}))
    assert re.search(r"41001 .* 1d02h ", table)
    assert not re.search(r"41002 .*\dm\d", table)
