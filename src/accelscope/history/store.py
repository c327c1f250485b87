"""Writes sums and readings into a history's tables, and removes what has grown too old."""

from __future__ import annotations

import json
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from accelscope.history import schema
from accelscope.history.clock import milliseconds
from accelscope.history.reading_picker import Reading
from accelscope.history.schema import DAY, HOUR, KINDS, PERIODS, QUARTER, ceiling, floor
from accelscope.history.tally import Account, ObservedSpan, Sums, Tally
from accelscope.model.snapshot import Snapshot, label_of

# A clock that leaps further ahead may be wrong, so nothing is deleted on its word for a day.
_DOUBTFUL_LEAP_MS = 30 * DAY


def _added(*columns: str) -> str:
    """Returns SQL that adds the new values to the old. NULL, for never measured, adds nothing."""
    return ", ".join(f"{c} = coalesce({c} + excluded.{c}, {c}, excluded.{c})" for c in columns)


_ADD_SUMS = f"""
INSERT INTO sums VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (period, start, kind, account) DO UPDATE SET
{_added("held_ms", "busy_us", "idle_ms", "energy_mj")},
peak_bytes = coalesce(max(peak_bytes, excluded.peak_bytes), peak_bytes, excluded.peak_bytes),
no_busy = coalesce(no_busy, excluded.no_busy), no_idle = coalesce(no_idle, excluded.no_idle),
no_energy = coalesce(no_energy, excluded.no_energy),
no_memory = coalesce(no_memory, excluded.no_memory)
"""
_ADD_FIGURES = f"""
INSERT INTO figures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (period, start, account) DO UPDATE SET
{_added("cores_ms", "cores", "memory_ms", "memory")},
{_added("power_ms", "power", "temperature_ms", "temperature")}
"""
# The readings beside a gap are kept for good, but an agent may restart every few seconds.
_THIN_RESTARTS = """
DELETE FROM readings WHERE period = :hour AND time < :limit AND time NOT IN (
    SELECT min(time) FROM readings WHERE period = :hour GROUP BY time / :quarter
    UNION ALL SELECT max(time) FROM readings WHERE period = :hour GROUP BY time / :quarter
)
"""


class Store:
    """The only writer of a database. After any of its methods has raised, it must be discarded."""

    def __init__(self, database: sqlite3.Connection, name: str, interval: float) -> None:
        """Creates the tables if the database is empty."""
        self._database = database
        self._interval_ms = milliseconds(interval)
        if not schema.has_tables(database, name):
            database.executescript(
                # Small pages waste less room beside a reading, and make each write smaller.
                f"PRAGMA page_size = 1024; PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {schema.TABLES}"
                f"PRAGMA application_id = {schema.APPLICATION_ID};"
                f"PRAGMA user_version = {schema.VERSION}; COMMIT;"
            )
        self.facts = schema.facts_of(database)
        self._ids: dict[Account, tuple[int, int]] = {}
        newest = database.execute("SELECT last FROM runs ORDER BY id DESC LIMIT 1").fetchone()
        self._last: int | None = newest[0] if newest else None
        self._run_id: int | None = None
        self._lost = range(0)  # The last gap. Nothing is charged to it afterwards.

    def write(
        self, sums: Sums, readings: Sequence[Reading] = (), shortest: int = 0, **facts: object
    ) -> None:
        """Adds all of this in one transaction. Periods below `shortest` get no sums."""
        periods = [period for period in PERIODS if period >= shortest]
        bodies = [(time, period, _packed(snapshot)) for time, period, snapshot in readings]
        with self._database:
            if readings:
                self.describe(readings[-1][2])
            for run in sums.runs:
                self._add_run(run)
            self._add_sums(sums, periods)
            self._database.executemany(
                "INSERT INTO readings VALUES (?, ?, ?) ON CONFLICT (time) "
                "DO UPDATE SET period = max(period, excluded.period)",
                bodies,
            )
            self.set_facts(**facts)

    def describe(self, snapshot: Snapshot) -> None:
        """Notes the node's name and its cards. A figure that is absent keeps its last value."""
        cards = dict(self.facts.get("cards", {}))
        for card in snapshot.accelerators:
            _, name, total = cards.get(card.id, (None, None, None))
            cards[card.id] = [
                label_of(card),
                card.name if isinstance(card.name, str) else name,
                card.memory_total_bytes if isinstance(card.memory_total_bytes, int) else total,
            ]
        self.set_facts(node=snapshot.node, cards=cards, card_count=len(snapshot.accelerators))

    def set_facts(self, **facts: Any) -> None:
        for name, value in facts.items():
            if self.facts.get(name) != value:
                self.facts[name] = value
                self._database.execute(
                    "REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value))
                )

    def _add_run(self, run: ObservedSpan) -> None:
        previous, missed = run.previous, run.missed_card_ms
        if self._run_id is None or previous != self._last:  # A restart, or sums were not written.
            previous = self._last
            self._lost = range(run.first if previous is None else previous, run.first)
            missed = len(self._lost) * self.facts.get("card_count", 0)
            if previous is None:
                self._lost = range(-1 << 62, run.first)
        if self._run_id is not None and run.first == self._last:
            self._database.execute(
                "UPDATE runs SET last = ? WHERE id = ?", (run.last, self._run_id)
            )
        else:
            self._run_id = self._database.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?)",
                (run.first, run.last, self._interval_ms, previous, missed),
            ).lastrowid
        self._last = run.last

    def _add_sums(self, sums: Sums, periods: list[int]) -> None:
        tallies = {
            start: {
                self._id(account, start): tally
                for account, tally in accounts.items()
                # An idle stretch is charged afterwards, also to periods that were never written.
                if tally.held_ms or not (tally.idle_ms and start in self._lost)
            }
            for start, accounts in sums.tallies.items()
        }
        figures = {
            start: {self._id(("card", card), start)[1]: values for card, values in cards.items()}
            for start, cards in sums.figures.items()
        }
        for period in periods:
            tallies, figures = _joined_tallies(tallies, period), _joined_figures(figures, period)
            self._database.executemany(_ADD_SUMS, _sum_rows(tallies, period))
            self._database.executemany(
                _ADD_FIGURES,
                (
                    (period, start, card, *values)
                    for start, cards in figures.items()
                    for card, values in cards.items()
                ),
            )

    def _id(self, account: Account, time: int) -> tuple[int, int]:
        """Returns an account's kind and id. `roll_up` empties the cache, to keep `seen` fresh."""
        if (found := self._ids.get(account)) is None:
            key = KINDS.index(account[0]), account[1]
            self._database.execute(
                "INSERT INTO accounts VALUES (NULL, ?, ?, ?) ON CONFLICT (kind, name) "
                "DO UPDATE SET seen = max(seen, excluded.seen)",
                (*key, ceiling(time + 1, DAY)),
            )
            found = self._ids[account] = self._database.execute(
                "SELECT kind, id FROM accounts WHERE kind = ? AND name = ?", key
            ).fetchone()
        return found

    def roll_up(self, keep: float) -> None:
        """Deletes the detail that is too old, and everything that is older than `keep` seconds.

        Ages count from the newest reading.
        """
        self._ids.clear()
        if self._last is None or self._is_clock_doubtful(self._last):
            return
        now, execute = self._last, self._database.execute
        oldest = floor(now - milliseconds(keep), QUARTER)
        with self._database:
            complete_from = dict(self.facts.get("complete_from", {}))
            for period in PERIODS:
                unit = max(period, QUARTER)
                limit = max(oldest, now - schema.SUMS_KEPT_FOR.get(period, now - oldest))
                # A day that is kept in part is summed from its quarters of an hour.
                limit = ceiling(limit, DAY) if period == DAY else floor(limit, unit)
                limit = max(limit, min(complete_from.get(str(period), limit), ceiling(now, unit)))
                if period != QUARTER:
                    complete_from[str(period)] = limit
                for table in ("sums", "figures"):
                    execute(f"DELETE FROM {table} WHERE period = ? AND start < ?", (period, limit))
            self.set_facts(complete_from=complete_from)
            for period, age in schema.READINGS_KEPT_FOR.items():
                execute("DELETE FROM readings WHERE period = ? AND time < ?", (period, now - age))
            execute(_THIN_RESTARTS, {"hour": HOUR, "quarter": QUARTER, "limit": now - DAY})
            execute("DELETE FROM readings WHERE time < ?", (oldest,))
            execute("DELETE FROM runs WHERE last < ?", (oldest,))
            execute("UPDATE runs SET first = ?1, missed_card_ms = 0 WHERE first < ?1", (oldest,))
            execute("DELETE FROM accounts WHERE seen < ?", (oldest - DAY,))
        (free,), (pages,) = (execute(f"PRAGMA {n}_count").fetchone() for n in ("freelist", "page"))
        if free > pages // 4:  # As after --keep was shortened. Otherwise they are soon reused.
            self._database.executescript("PRAGMA incremental_vacuum")

    def _is_clock_doubtful(self, now: int) -> bool:
        (leap,) = self._database.execute(
            "SELECT max(first) FROM runs WHERE first - previous > ? AND first <= ?",
            (_DOUBTFUL_LEAP_MS, now),
        ).fetchone()
        return leap is not None and now - leap < DAY


def _packed(snapshot: Snapshot) -> bytes:
    return zlib.compress(json.dumps(snapshot.to_dict(), separators=(",", ":")).encode())


_Tallies = dict[int, dict[tuple[int, int], Tally]]
_Figures = dict[int, dict[int, list[float]]]


def _joined_tallies(tallies: _Tallies, period: int) -> _Tallies:
    """Joins the sums into longer periods, and uses up its argument. A period may start anywhere."""
    if period == PERIODS[0]:
        return tallies
    joined: _Tallies = {}
    for start, accounts in tallies.items():
        if (into := joined.setdefault(floor(start, period), accounts)) is not accounts:
            for account, tally in accounts.items():
                if (first := into.setdefault(account, tally)) is not tally:
                    first.add(tally)
    return joined


def _joined_figures(figures: _Figures, period: int) -> _Figures:
    joined: _Figures = {}
    for start, cards in figures.items():
        into = joined.setdefault(floor(start, period), {})
        for card, values in cards.items():
            first = into.get(card)
            into[card] = [a + b for a, b in zip(first, values, strict=True)] if first else values
    return joined


def _sum_rows(tallies: _Tallies, period: int) -> Iterable[tuple[object, ...]]:
    for start, accounts in tallies.items():
        for (kind, account), t in accounts.items():
            yield (
                *(period, start, kind, account),
                *(t.held_ms, t.busy_us, t.idle_ms, t.energy_mj, t.peak_bytes),
                t.no_busy and t.no_busy.value,
                t.no_idle and t.no_idle.value,
                t.no_energy and t.no_energy.value,
                t.no_memory and t.no_memory.value,
            )
