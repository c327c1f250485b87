"""`top --at`, and the time held idle on the screen."""

import pytest

from accelscope.history.answers import HistoryError
from accelscope.history.fan_out import snapshots_at
from accelscope.sampling.recording import open_recording
from accelscope.tui.past import Moment, Past
from history.readings import HOUR, T0, card, reading, recorded
from history.test_commands import STEP, at, night, recording
from screens import in_a_loop, opened, replayed
from support import ACCELSCOPE, run
from terminals import pane

pytestmark = pytest.mark.slow
WIDE = (120, 30)


def past(second, interval=3600, **histories):
    histories = histories or {"": recorded(night(), STEP)}
    start = Moment(T0 + second, snapshots_at(histories, T0 + second))
    return Past(histories, start, interval, lambda snapshot: snapshot)


def charted(screen):
    history = screen.pilot.app.main.state.cards[0].history
    return list(history.newest("power_usage_watts", 400))


@in_a_loop
async def test_the_past_starts_paused_and_moves_by_readings_hours_and_days():
    async with opened(past(HOUR), size=WIDE) as screen:
        assert "01:00:00 UTC  HISTORY PAUSED" in screen.text
        assert len(charted(screen)) > 1
        for key, shown in [
            (".", "01:05:00"),
            (",", "01:00:00"),
            (",", "00:55:00"),
            ("]", "01:55:00"),
            ("}", "03:00:00"),
            (".", "the history's last reading"),
            ("[", "02:00:00"),
            ("{", "00:00:00"),
            (",", "the history's first reading"),
        ]:
            await screen.press(key)
            assert shown in screen.text, key
        assert charted(screen) == [100]


@in_a_loop
async def test_space_plays_over_a_gap_to_the_end():
    history = recorded([reading(s, card()) for s in (0, 1, 2, 18, 19)])
    async with opened(past(0, interval=0.01, east=history), size=WIDE) as screen:
        await screen.press("space")
        await screen.until("the history's last reading")
        assert "00:00:19" in screen.text
        assert charted(screen) == [100, 100, 100, None, 100, 100]


@in_a_loop
async def test_nodes_move_together_and_one_that_fails_is_marked(monkeypatch):
    def broken(_):
        raise HistoryError("the disk is gone")

    east, west = recorded(night(), STEP), recorded([reading(HOUR + STEP + 2, card())], STEP)
    async with opened(past(HOUR, east=east, west=west), size=WIDE) as screen:
        assert "west has no reading" in screen.text
        await screen.press(".")
        assert "2 of 2 nodes" in screen.text
        monkeypatch.setattr(west, "reading_after", broken)
        await screen.press(".")
        assert "west is unreachable" in screen.text
        assert "01:10:00" in screen.text
        monkeypatch.setattr(east, "reading_after", broken)
        await screen.press(".")
        assert "The history cannot be read: the disk is gone" in screen.text


@in_a_loop
async def test_a_long_idle_notebook_ranks_above_a_larger_job_that_pauses():
    async with opened(past(3 * HOUR), size=WIDE) as screen:
        assert "bob" in screen.rows()[0]
        await screen.click("IDLE")
        assert {"alice", "3h00m"} <= set(screen.rows()[0].split())
        await screen.press("g")
        await screen.click("IDLE FOR")
        assert {"alice", "3h00m"} <= set(screen.rows()[0].split())


@in_a_loop
async def test_a_replay_times_idle_processes_in_both_directions(tmp_path):
    with open_recording(str(recording(tmp_path / "rec", night()))) as recorded_night:
        async with replayed(recorded_night, size=WIDE) as screen:
            await screen.press(".", ".", ".", ",")
            assert "10m00s" in screen.line_with("alice")


def test_the_command_shows_the_past_on_a_terminal_and_without_one(tmp_path):
    flags = ("top", "--replay", recording(tmp_path / "rec", night()), "--at")
    assert run(None, *flags, at(HOUR)).stdout.startswith("HISTORY")
    with pane(None, [*ACCELSCOPE, *flags, at(3 * HOUR), "--idle", "2h"]) as top:
        shown = top.until("(--idle 2h)")
        assert "alice" in shown
        assert "bob" not in shown
        top.press("[", "k")
        assert "02:00:00" in top.until("signals to processes in the history")
    with pane(None, [*ACCELSCOPE, *flags, at(9 * HOUR)]) as top:
        assert "the history has no reading at" in top.until("ended with 1")
