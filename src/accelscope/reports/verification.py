"""Verifies appraisal reports: each signature, then each card's link to its machine's report.

It also finds the devices that a box report lists but that have no card report.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from accelscope.model.units import counted
from accelscope.model.verdict import Outcome, Verdict, judge
from accelscope.reports.dating import with_dates_checked
from accelscope.reports.files import Paths, beside, find, listed
from accelscope.reports.format import Json, evidence_of, mapping, text_of
from accelscope.reports.report_file import Problem, Report, open_report, with_problems
from accelscope.reports.trust import Trust


def address_of(card: Json) -> str:
    return str(card["capability"]["identity"]["bus_address"])


def file_stem(address: str) -> str:
    return f"card-{re.sub('[^0-9A-Za-z.]+', '-', address)[:100]}"


def unlisted_devices(card: Json, box: Json) -> list[str]:
    """Returns a message for the card, and for each of its peers, that the box does not list."""
    present = {address.lower() for address in box["present_devices"]}
    peers = card["capability"]["interconnect"]["peers"] or ()
    named = [("the card", address_of(card)), *(("its peer", p["peer_bus_address"]) for p in peers)]
    return [
        f"{who} {address} is not among the box's present_devices"
        for who, address in named
        if address.lower() not in present
    ]


def names_chosen_devices(box: Json) -> bool:
    return isinstance(evidence_of(box).get("chosen_devices"), list)


def times_chosen(address: str, box: Json) -> int:
    """Counts the reports that the run was to write for this address: one for each partition."""
    chosen = evidence_of(box).get("chosen_devices")
    listed = chosen if isinstance(chosen, list) else []
    return sum(str(each).lower() == address.lower() for each in listed)


class Unreported(NamedTuple):
    """A device that a box lists, with no card report: not appraised, or its file is missing."""

    box: Report
    bus_address: str
    times_chosen: int  # The reports that the run was to write. If not 0, one is missing.

    @property
    def detail(self) -> str:
        if not self.times_chosen:
            return f"the box lists {self.bus_address}, and this run has no report of it"
        faults = mapping(evidence_of(self.box.payload or {}).get("faults"))
        if fault := text_of(faults.get(self.bus_address)):
            return (
                f"the run could not measure {self.bus_address}, so its report is MISSING: {fault}"
            )
        what = f"{self.times_chosen} partitions of " if self.times_chosen > 1 else ""
        return (
            f"the run was to measure {what}{self.bus_address}, and a report is MISSING: "
            "it was never written, or was deleted or damaged"
        )


@dataclass(frozen=True)
class Verification:
    """The result of `verify`. It is true only if the verdict is a pass."""

    reports: tuple[Report, ...]
    unreported: tuple[Unreported, ...]
    ignored: tuple[Path, ...]  # JSON of other kinds.

    @property
    def outcome(self) -> Outcome:
        files, failures, unproven = counted(len(self.reports), "file"), [], []
        if failed := sum(bool(report.faults) for report in self.reports):
            failures.append(f"{failed} of {files} failed")
        if missing := sum(bool(each.times_chosen) for each in self.unreported):
            failures.append(f"a report is MISSING for {counted(missing, 'chosen device')}")
        if unknown := sum(not report.has_trusted_key for report in self.reports):
            unproven.append(
                f"the signer of {unknown} of {files} is not checked; "
                "get the signer's public key, and give it with --trust"
            )
        if not any(report.kind == "card" for report in self.reports):
            unproven.append("no card report was checked; name the run's folder")
        return judge(failures, unproven, f"{files} verified with trusted keys")

    @property
    def verdict(self) -> Verdict:
        return self.outcome.verdict

    @property
    def holds(self) -> bool:
        return self.verdict is Verdict.PASSED

    def __bool__(self) -> bool:
        return self.holds


def verify(paths: Paths, trust: Collection[bytes] | None = None) -> Verification:
    """Checks every report under `paths`. Without `trust`, only the user's own key is trusted."""
    given, keys = listed(paths), Trust(trust)
    opened = [(found.path, open_report(found, keys)) for found in find(given)]
    named = [report for _, report in opened if report]
    boxes = _Boxes(named, keys)
    linked = [boxes.linked(report) if report.kind == "card" else report for report in named]
    reports = [*with_dates_checked([*boxes.fetched.values(), *linked])]
    return Verification(
        (*reports, *_empty_folders(given, reports, keys)),
        tuple(_unreported(reports, boxes)),
        tuple(path for path, report in opened if not report),
    )


def run_of(report: Report) -> object:
    """Returns a key that a box and its cards share.

    For signed reports it is the box's hash. For unsigned reports it is the folder and the start
    time.
    """
    assert report.payload is not None
    if report.is_unsigned:
        return report.path.parent, report.payload["probed_at"]
    if report.kind == "box":
        return report.digest
    return (report.payload.get("box_report") or "").lower()


class _Boxes:
    """Finds each card's box report, among the named files or in the card's own folder."""

    def __init__(self, named: list[Report], trust: Trust) -> None:
        self._trust = trust
        self._named_paths = {report.path for report in named}
        self._by_run: dict[object, list[Report]] = {}
        self._by_folder: dict[Path, list[Report]] = {}
        self.fetched: dict[Path, Report] = {}  # Found beside a card that was named alone.
        for report in named:
            if report.kind == "box":
                self._by_run.setdefault(run_of(report), []).append(report)

    def linked(self, card: Report) -> Report:
        """Returns the card's report with its box attached, and with any problems of that link."""
        assert card.payload is not None
        matches = self._by_run.get(run_of(card)) or [
            box for box in self._beside(card) if box.payload and _is_run_of(box, card)
        ]
        if not matches:
            return with_problems(card, Problem("no_box", self._why_none(card)))
        box = min(
            matches, key=lambda box: (bool(box.problems), box.path.parent != card.path.parent)
        )
        assert box.payload is not None
        if box.path not in self._named_paths:
            self.fetched[box.path] = box
        problems = [
            Problem("not_in_box", each) for each in unlisted_devices(card.payload, box.payload)
        ]
        reasons = {problem.reason for problem in box.problems}
        if reasons - {problem.reason for problem in card.problems}:
            detail = f"its box report {box.path} fails: {box.problems[0].detail}"
            problems.insert(0, Problem("bad_box", detail))
        return with_problems(replace(card, box=box), *problems)

    def unnamed_cards(self, box: Report) -> list[Report]:
        """Lists the box's cards that are in its folder but were not named. They are not missing."""
        reasons = {problem.reason for problem in box.problems}
        return [
            card
            for card in self._opened_beside(box)
            if card.kind == "card" and card.path not in self._named_paths and _is_run_of(box, card)
            if {problem.reason for problem in card.problems} <= reasons
        ]

    def _beside(self, card: Report) -> list[Report]:
        return [each for each in self._opened_beside(card) if each.kind != "card"]

    def _opened_beside(self, report: Report) -> list[Report]:
        if (folder := report.path.parent) not in self._by_folder:
            opened = (open_report(found, self._trust) for found in beside(report.path))
            self._by_folder[folder] = [each for each in opened if each]
        return self._by_folder[folder]

    def _why_none(self, card: Report) -> str:
        link = run_of(card)
        if not link:
            return "its box_report is null, so it is linked to no box"
        for box in self._beside(card):
            if box.payload is None and box.path.name.lower() == "box.json":
                return f"its box report {box.path} is invalid: {box.problems[0].detail}"
            if box.kind == "box" and box.is_unsigned and not card.is_unsigned:
                return f"the box report {box.path} is not signed"
            if box.kind == "box":
                return f"it does not link to {box.path}, which was changed or is another run's"
        return "its box report is missing" + ("" if card.is_unsigned else f" (SHA-256 {link})")


def _is_run_of(box: Report, card: Report) -> bool:
    """Whether both are from one run. If signing was interrupted, only the box may be signed."""
    assert box.payload is not None and card.payload is not None
    if card.is_unsigned:
        return bool(box.payload["probed_at"] == card.payload["probed_at"])
    return box.digest == run_of(card)


def _unreported(reports: list[Report], boxes: _Boxes) -> Iterator[Unreported]:
    runs = {run_of(box): box for box in reversed(reports) if box.kind == "box"}
    cards: dict[object, list[Report]] = {run: [] for run in runs}
    for card in reports:
        if card.box:
            cards[run_of(card.box)].append(card)
    for run, box in reversed(runs.items()):
        if any(_unreported_in(box, cards[run])):
            yield from _unreported_in(box, cards[run] + boxes.unnamed_cards(box))


def _unreported_in(box: Report, cards: list[Report]) -> Iterator[Unreported]:
    assert box.payload is not None
    distinct = {card.digest or card.path: card.payload for card in cards}
    reported = Counter(address_of(payload).lower() for payload in distinct.values() if payload)
    # A box is written with its first card, so one that has no card at all has lost some.
    is_all_lost = not (cards or names_chosen_devices(box.payload))
    for address in dict.fromkeys(box.payload["present_devices"]):
        chosen = 1 if is_all_lost else times_chosen(address, box.payload)
        if reported[address.lower()] < max(chosen, 1):
            yield Unreported(box, address, chosen)


def _empty_folders(given: list[Path], reports: list[Report], trust: Trust) -> Iterator[Report]:
    """Yields a problem for each named folder with no reports, so that it cannot pass."""
    filled = {path for report in reports for path in (report.path, *report.path.parents)}
    for path in given:
        if path not in filled and not any(open_report(found, trust) for found in find(path)):
            yield Report(path, (Problem("invalid", "it holds no reports"),))
