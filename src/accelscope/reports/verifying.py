"""Files and folders of reports: each signature, then each card's link to its box."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from accelscope.reports.finding import Paths, beside, find, listed
from accelscope.reports.links import address_of, strangers, times_chosen
from accelscope.reports.opening import Problem, Report, open_report, with_problems


class Unreported(NamedTuple):
    """A device that a box lists, with no card report: not appraised, or its file is missing."""

    box: Report
    bus_address: str

    @property
    def times_chosen(self) -> int:
        return times_chosen(self.bus_address, self.box.payload or {})

    @property
    def detail(self) -> str:
        if not self.times_chosen:
            return f"the box lists {self.bus_address}, and this run has no report of it"
        what = f"{self.times_chosen} partitions of " if self.times_chosen > 1 else ""
        return (
            f"the run was to measure {what}{self.bus_address}, and a report is MISSING: "
            "it was never written, or is not among these paths"
        )


@dataclass(frozen=True)
class Verification:
    reports: tuple[Report, ...]
    unreported: tuple[Unreported, ...]
    ignored: tuple[Path, ...]  # JSON of other kinds.

    @property
    def holds(self) -> bool:
        return bool(self.reports) and not any(report.problems for report in self.reports)

    def __bool__(self) -> bool:
        return self.holds


def verify(paths: Paths, trust: Collection[bytes] | None) -> Verification:
    """Checks every report under `paths`. With `trust=None` any key passes, a forger's too."""
    given = listed(paths)
    opened = [(found.path, open_report(found, trust)) for found in find(given)]
    named = [report for _, report in opened if report]
    boxes = _Boxes(named, trust)
    reports = [boxes.linked(report) if report.kind == "card" else report for report in named]
    return Verification(
        (*boxes.fetched.values(), *reports, *_empty_folders(given, reports)),
        tuple(_unreported(reports)),
        tuple(path for path, report in opened if not report),
    )


def run_of(report: Report) -> object:
    """What a box and its cards have in common. Only signing links them by hash."""
    assert report.payload is not None
    if report.is_unsigned:
        return report.path.parent, report.payload["probed_at"]
    if report.kind == "box":
        return report.digest
    return (report.payload.get("box_report") or "").lower()


class _Boxes:
    def __init__(self, named: list[Report], trust: Collection[bytes] | None) -> None:
        self._trust = trust
        self._named_paths = {report.path for report in named}
        self._by_run: dict[object, list[Report]] = {}
        self._by_folder: dict[Path, list[Report]] = {}
        self.fetched: dict[Path, Report] = {}  # Found beside a card that was named alone.
        for report in named:
            if report.kind == "box":
                self._by_run.setdefault(run_of(report), []).append(report)

    def linked(self, card: Report) -> Report:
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
        problems = [Problem("not_in_box", each) for each in strangers(card.payload, box.payload)]
        reasons = {problem.reason for problem in box.problems}
        if reasons - {problem.reason for problem in card.problems}:
            detail = f"its box report {box.path} fails: {box.problems[0].detail}"
            problems.insert(0, Problem("bad_box", detail))
        return with_problems(replace(card, box=box), *problems)

    def _beside(self, card: Report) -> list[Report]:
        if (folder := card.path.parent) not in self._by_folder:
            opened = (open_report(found, self._trust) for found in beside(card.path))
            self._by_folder[folder] = [each for each in opened if each and each.kind != "card"]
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
    """An unsigned card may lie beside a signed box, if signing was cut short."""
    assert box.payload is not None and card.payload is not None
    if card.is_unsigned:
        return bool(box.payload["probed_at"] == card.payload["probed_at"])
    return box.digest == run_of(card)


def _unreported(reports: list[Report]) -> Iterator[Unreported]:
    covered: dict[object, set[object]] = {}
    for card in reports:
        if card.box and card.payload:
            device = run_of(card.box), address_of(card.payload).lower()
            covered.setdefault(device, set()).add(card.digest or card.path)
    told = set()
    for box in reports:
        for address in box.payload["present_devices"] if box.kind == "box" and box.payload else ():
            gap, device = Unreported(box, address), (run_of(box), address.lower())
            if device not in told and len(covered.get(device, ())) < max(gap.times_chosen, 1):
                told.add(device)
                yield gap


def _empty_folders(given: list[Path], reports: list[Report]) -> Iterator[Report]:
    """A folder that was named and holds nothing must not pass for one that verified."""
    filled = {path for report in reports for path in (report.path, *report.path.parents)}
    for path in given:
        if path not in filled and not any(open_report(found, None) for found in find(path)):
            yield Report(path, (Problem("invalid", "it holds no reports"),))
