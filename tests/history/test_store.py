"""The history's file: what it keeps, what it answers, and how it fails."""

import contextlib
import gzip
import os
import shutil
import sqlite3
import stat
import threading
import zlib
from dataclasses import replace

import pytest

from accelscope.history import location, schema
from accelscope.history.answers import HistoryError, NoReading
from accelscope.history.reader import open_history
from accelscope.history.store import Store
from accelscope.model.absent import Absent, Reason
from accelscope.model.units import GIB, epoch_seconds
from history.readings import (
    DAY,
    HOUR,
    T0,
    card,
    job,
    keeping,
    process,
    reading,
    recorded,
    rows,
    steady,
    unread,
    write,
)
from support import ROOT

HELD = "held_seconds"
BUSY_CARD = card(process(command="train --token hunter2", working_directory="/secret"))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "history.sqlite")


def held(path, since=None, until=None):
    return rows(open_history(path).usage(since and T0 + since, until and T0 + until, "user"), HELD)


def second_of(snapshot):
    return epoch_seconds(snapshot.timestamp) - T0


def test_the_time_between_two_runs_of_the_agent_is_unobserved(path):
    write(path, steady(0, 20, BUSY_CARD, card(index=1)))
    write(path, steady(22, 40, BUSY_CARD, card(index=1)))
    report = open_history(path).usage(None, None, "user")
    assert (rows(report, HELD)["alice"], report.unobserved_seconds) == (38, 4)


def test_a_recording_and_the_agent_give_the_same_answer(path):
    idle = card(process(load=0), process("bob", pid=2, owner=job(3)))
    snapshots = [*steady(0, 400, idle, step=20), *steady(900, 960, unread(), step=20)]
    write(path, snapshots, 20)
    for history in (recorded(snapshots, 20), recorded(snapshots, interval=0)):
        assert history.usage(None, None, "user") == open_history(path).usage(None, None, "user")


def test_a_recordings_edges_and_readings_are_exact():
    history = recorded(steady(0, 120, card(process(load=0)), step=2), 2)
    assert rows(history.usage(T0 + 3.5, T0 + 27, "user"), HELD) == {"alice": 23.5}
    assert rows(history.usage(T0 + 27, None, "user"), HELD) == {"alice": 93}
    for second in (107, 111, 5):
        snapshot = history.snapshot_at(T0 + second)
        assert (
            second_of(snapshot) == snapshot.accelerators[0].processes[0].idle_seconds == second - 1
        )


def test_a_recording_with_a_long_interval_has_exact_edges_and_coarse_charts():
    history = recorded(steady(0, 6 * HOUR, BUSY_CARD, step=HOUR), HOUR)
    assert rows(history.usage(T0 + 70, T0 + 5000, "user"), HELD) == {"alice": 4930}
    series = history.series("card-0", T0, T0 + HOUR)
    assert (series.step_seconds, series.power_usage_watts) == (900, (100,) * 4)


def test_a_recording_with_impossible_times_is_summed_where_it_can_be():
    far = [reading(second, BUSY_CARD) for second in (-T0 - DAY, 7000 * 365 * DAY)]
    undated = replace(reading(2, BUSY_CARD), timestamp="noon")
    history = recorded([far[0], *steady(0, 1, BUSY_CARD), undated, reading(3, BUSY_CARD), far[1]])
    assert rows(history.usage(None, None, "user"), HELD) == {"alice": 3}
    with pytest.raises(HistoryError, match="valid timestamp"):
        recorded([undated]).coverage()


def test_the_report_names_the_rounded_period(path):
    write(path, steady(0, 60, BUSY_CARD))
    report = open_history(path).usage(T0 + 13, T0 + 47, "user")
    assert (report.since[11:], report.until[11:]) == ("00:00:10.000Z", "00:00:40.000Z")
    assert rows(report, HELD) == {"alice": 30}
    assert held(path, -500, -100) == held(path, 100, 200) == {}


def test_a_reading_is_kept_every_ten_seconds_and_at_a_change(path):
    write(path, [*steady(0, 22, card()), *steady(23, 35, BUSY_CARD), *steady(100, 105, card())])
    history = open_history(path)
    found = [second_of(history.snapshot_at(T0 + second)) for second in (0, 19, 22, 24, 35.5, 101)]
    assert found == [0, 10, 20, 23, 35, 100]
    assert history.snapshot_at(T0).source == "history"
    assert (history.reading_before(T0 + 23), history.reading_after(T0 + 23)) == (T0 + 20, T0 + 30)
    with pytest.raises(
        NoReading, match=r"at 2026-01-01T00:00:35.000Z and 2026-01-01T00:01:40.000Z"
    ):
        history.snapshot_at(T0 + 60)
    with pytest.raises(NoReading, match=r"nearest one is at 2026-01-01T00:00:00.000Z"):
        history.snapshot_at(T0 - 1)


def test_a_series_has_gaps_where_nothing_was_measured(path):
    snapshots = [*steady(0, 20, BUSY_CARD), *steady(21, 30, unread()), *steady(50, 60, card())]
    write(path, snapshots)
    history = open_history(path)
    series = history.series("card-0", T0, T0 + 60)
    assert (series.start, series.step_seconds) == (T0, 10)
    assert series.cores_utilization_percent == (50, 50, None, None, None, 0)
    year = history.series("card-0", T0 - 364 * DAY, T0 + DAY, 100).power_usage_watts
    assert len(year) <= 100 and set(year) == {None, 100}


def test_a_timeline_joins_the_smaller_owners_and_keeps_gaps(path):
    crowd = card(*(process(user, 10, pid=pid) for pid, user in enumerate("abc")))
    write(path, [*steady(0, 10, crowd), *steady(30, 50, card(process("a")))])
    timeline = open_history(path).timeline(T0, T0 + 50, "user", 10, most_owners=1)
    assert rows(timeline, HELD) == {
        "a": (10, None, None, 10, 10),
        "(other)": (20, None, None, 0, 0),
    }


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda h: h.usage(T0 + 9, T0, "user"), "ends before it starts"),
        (lambda h: h.usage(None, None, "nobody"), "not one of user"),
        (lambda h: h.usage(float("nan"), None, "user"), "not a number"),
        (lambda h: h.timeline(0, T0, "user", 1), "at most 1000 steps"),
        (lambda h: h.timeline(0, T0, "user", 0), "no length"),
        (lambda h: h.series("' OR 1", 0, T0), "no card with the id"),
    ],
)
def test_a_bad_question_is_refused(path, ask, message):
    write(path, steady(0, 2, BUSY_CARD))
    with pytest.raises(HistoryError, match=message):
        ask(open_history(path))


def test_odd_names_and_paths_are_kept_as_text(tmp_path):
    path = str(tmp_path / "a?b#c %41 é.sqlite")
    write(path, steady(0, 1, card(process("x'); DROP TABLE sums;--\udcff\n"))))
    assert held(path) == {"x'); DROP TABLE sums;--?\n": 1}


@pytest.mark.parametrize("show_commands", [False, True])
def test_command_lines_are_stored_only_on_request_and_the_file_is_private(path, show_commands):
    with keeping(path, show_commands=show_commands) as recorder:
        recorder.add(reading(0, BUSY_CARD))
        recorder.flush(None)
        modes = {stat.S_IMODE(each.stat().st_mode) for each in os.scandir(os.path.dirname(path))}
    with contextlib.closing(sqlite3.connect(path)) as database:
        text = b"".join(
            zlib.decompress(body) for (body,) in database.execute("SELECT body FROM readings")
        )
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert (b"hunter2" in text, b"/secret" in text, modes) == (
        show_commands,
        show_commands,
        {0o600},
    )


def test_idle_time_survives_a_restart_and_reaches_a_one_shot_reading(path):
    idle = card(process(load=0))
    write(path, steady(0, 30, idle))
    marked = write(path, steady(40, 45, idle))
    assert marked[-1].accelerators[0].processes[0].idle_seconds == 35
    fresh, late = (open_history(path).with_idle(reading(s, idle)) for s in (50, 500))
    assert fresh.accelerators[0].processes[0].idle_seconds == 35
    assert isinstance(late.accelerators[0].processes[0].idle_seconds, Absent)


@pytest.mark.slow
def test_old_detail_is_thinned_and_what_is_older_than_keep_goes(path):
    write(path, steady(0, HOUR, BUSY_CARD, step=10), 10)
    write(path, steady(DAY, DAY + 10, card(process("bob")), step=10), 10)
    assert second_of(open_history(path).snapshot_at(T0 + 1000)) == 960
    assert held(path, 75, 1000) == {"alice": 900}
    write(path, steady(9 * DAY, 9 * DAY + 10, card(), step=10), 10)
    assert second_of(open_history(path).snapshot_at(T0 + 1000)) == 900
    assert held(path, 1000, 2000) == {"alice": 900}
    write(path, [reading(9 * DAY + 20, card())], 10, keep=9 * DAY - 1800)
    assert held(path) == {"alice": 1800, "bob": 10, "(unused)": 0}
    assert open_history(path).coverage().first == T0 + 1800
    write(path, [reading(9 * DAY + 30, card())], 10, keep=HOUR)
    assert held(path) == {"(unused)": 0}
    with open(path, "rb") as file:
        assert b"alice" not in file.read()


def test_an_agent_that_keeps_restarting_leaves_few_old_readings(path):
    write(path, [*steady(0, 800, card(), step=20), reading(2 * DAY, card())])
    history = open_history(path)
    assert [history.reading_after(T0 + second) - T0 for second in (-1, 0, 800)] == [0, 800, 2 * DAY]


def test_a_clock_that_is_years_ahead_deletes_nothing(path):
    write(path, steady(0, 10, BUSY_CARD))
    write(path, steady(3650 * DAY, 3650 * DAY + 5, BUSY_CARD))
    write(path, steady(20, 30, BUSY_CARD))
    assert held(path, -1, 100) == {"alice": 20}


def test_a_second_agent_does_not_count_the_time_again_and_takes_over(path):
    log, first = [], contextlib.ExitStack()
    writer = first.enter_context(keeping(path))
    with first, keeping(path, log=log) as second:
        for snapshot in steady(0, 10, BUSY_CARD):
            writer.add(snapshot), second.add(snapshot)
        second.flush(None)
        assert "another agent is writing" in second.history.coverage().stopped
        first.close()
        for snapshot in steady(11, 15, BUSY_CARD):
            second.add(snapshot)
    assert held(path) == {"alice": 15}
    assert ["has stopped" in log[0], "goes on" in log[1], len(log)] == [True, True, 2]


@pytest.mark.parametrize("offset", [0, 1024 * 3])
def test_a_damaged_file_is_set_aside_as_it_is(path, tmp_path, offset):
    write(path, steady(0, 10, BUSY_CARD))
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * 4096 * 8)
        file.seek(0)
        damaged = file.read()
    with pytest.raises(HistoryError, match="is damaged"):
        held(path)
    write(path, steady(20, 25, BUSY_CARD), log=(log := []))
    (aside,) = tmp_path.glob("*.damaged-*Z")
    assert aside.read_bytes() == damaged and str(aside) in log[0]
    assert held(path) == {"alice": 5}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE mail (text)", "another program's database"),
        (f"PRAGMA application_id = {schema.APPLICATION_ID}; PRAGMA user_version = 2", "version 2"),
    ],
)
def test_a_database_that_is_not_ours_to_write_is_left_alone(path, tmp_path, script, message):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    before = (tmp_path / "history.sqlite").read_bytes()
    write(path, steady(0, 2, BUSY_CARD), log=(log := []))
    assert message in log[0] and len(log) == 1
    assert (tmp_path / "history.sqlite").read_bytes() == before
    with pytest.raises(HistoryError, match=message):
        open_history(path)


def test_damage_that_a_question_meets_is_set_aside_too(path, tmp_path):
    write(path, steady(0, 100, BUSY_CARD))
    with contextlib.closing(sqlite3.connect(path)) as database:
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'readings'"
        (page,), (size,) = (database.execute(q).fetchone() for q in (query, "PRAGMA page_size"))
    with keeping(path) as recorder:
        recorder.flush(None)
        with open(path, "r+b") as file:
            file.seek((page - 1) * size)
            file.write(b"\xa5" * size)
        with pytest.raises(HistoryError, match="is damaged"):
            recorder.history.snapshot_at(T0 + 50)
        recorder.flush(None)
        assert "is damaged" in recorder.stopped
    assert len(list(tmp_path.glob("*.damaged-*Z"))) == 1


def test_a_deleted_file_is_begun_again(path):
    with keeping(path) as recorder:
        recorder.add(reading(0, BUSY_CARD))
        recorder.flush(None)
        shutil.rmtree(os.path.dirname(path))
        for snapshot in steady(1, 5, BUSY_CARD):
            recorder.add(snapshot)
    assert held(path) == {"alice": 5}


def test_a_disk_that_does_not_answer_delays_no_reading(path, monkeypatch):
    stuck, released, real = threading.Event(), threading.Event(), Store.write

    def write_late(*arguments, **facts):
        stuck.set()
        released.wait()
        real(*arguments, **facts)

    monkeypatch.setattr(Store, "write", write_late)
    with keeping(path, 10) as recorder:
        recorder.add(reading(0, BUSY_CARD))
        recorder.flush(0)
        stuck.wait()
        for snapshot in steady(10, 5000, BUSY_CARD, step=10):
            recorder.add(snapshot)
        released.set()
    report = open_history(path).usage(None, None, "user")
    assert report.unobserved_seconds > 0  # The waiting sums are bounded.
    assert report.unobserved_seconds + report.rows[0].held_seconds == 5000


def test_a_file_of_version_1_still_opens_and_can_be_continued(path):
    with open(path, "wb") as file:
        file.write(gzip.decompress((ROOT / "tests/data/history/version-1.sqlite.gz").read_bytes()))
    history = open_history(path)
    report = history.usage(None, None, "job")
    figures = (HELD, "busy_seconds", "idle_seconds", "peak_memory_bytes", "energy_joules")
    assert rows(report, *figures) == {
        "7": (600, 300, 0, GIB, 60_000),
        "(none)": (600, 0, 600, GIB, 0),
        "(unused)": (0, 0, 0, 0, 6000),
    }
    assert (report.unobserved_seconds, history.coverage().node) == (300, "gpu1")
    (_, bob) = history.snapshot_at(T0 + 300).accelerators[0].processes
    assert (bob.user, bob.idle_seconds, bob.command.reason) == ("bob", 300, Reason.NOT_REQUESTED)
    assert history.series("card-0", T0, T0 + HOUR, 5).power_usage_watts == (100, 100, None, None)
    write(path, steady(1000, 1010, BUSY_CARD))
    assert held(path)["alice"] == 610


def test_a_copy_of_a_machine_never_gets_this_machines_history(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "own"))
    copy, blocked = tmp_path / "copy", tmp_path / "file"
    copy.mkdir(), blocked.touch()
    own = f"{tmp_path}/own/accelscope/history.sqlite"
    assert location.default_file("/", str(tmp_path)) == f"{tmp_path}/history.sqlite"
    assert location.default_file("/", f"{blocked}/state") == own
    assert location.default_file(str(copy), None) == f"{copy}/var/lib/accelscope/history.sqlite"
    for state_dir in (f"{blocked}/state", "/var/lib/accelscope"):
        apart = location.default_file(str(copy), state_dir)
        assert apart == f"{tmp_path}/own/accelscope/roots{copy}/history.sqlite"
    write(own, [reading(0)])
    assert location.existing_files("/", f"{blocked}/state") == [own]
    assert location.existing_files(str(copy), None) == []
