"""Signs that a card's newest verified report is not the last word on it.

A later run may have found a fault, so the card is left out if that run's report is missing, cannot
be read or does not verify. Such files are only ever held against a card, and never count for it.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from accelscope.model.units import when
from accelscope.reports.cards import Card, host_of
from accelscope.reports.dating import folder_of, out_folder_of, started, was_set_aside
from accelscope.reports.files import read_text
from accelscope.reports.format import ReportError
from accelscope.reports.history import has_universal_uuid, real_mark
from accelscope.reports.report_file import Report
from accelscope.reports.validation import moment
from accelscope.reports.verification import Verification, file_stem, run_of

_MEMBER = re.compile(r'"(bus_address|serial|uuid|probed_at|hostname)"\s*:\s*"([^"]*)"')
_PCI_ADDRESS = re.compile(r"(?i)[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class Doubt(NamedTuple):
    reason: str
    detail: str


class _Claim(NamedTuple):
    """What a file that does not verify says of itself, as far as it can still be read."""

    report: Report
    hostname: str | None
    date: datetime | None
    address: str | None
    serial: str | None
    uuid: str | None
    may_be_of_any_host: bool = False


class LaterRuns:
    def __init__(self, verification: Verification) -> None:
        reports = verification.reports
        # A folder's box, or failing that any of its cards, dates the files that cannot be read.
        readable = sorted((each for each in reports if each.kind), key=lambda r: r.kind == "box")
        beside = {folder_of(each.path): each for each in readable}
        self._boxes: dict[str | None, list[Report]] = {}
        for box in reports:
            if box.kind == "box":
                self._boxes.setdefault(host_of(box)["hostname"], []).append(box)
        claims = [
            _claim(report, report.box or beside.get(folder_of(report.path)))
            for report in reports
            if report.problems and report.kind != "box"
        ]
        self._claims = _with_hosts_narrowed(claims, self._boxes)
        self._missing = {
            (run_of(gap.box), gap.bus_address.lower()): gap
            for gap in verification.unreported
            if gap.times_chosen
        }

    def doubt_of(self, card: Card) -> Doubt | None:
        """Takes the verified report on which the card would be ranked."""
        return next(self._doubts(card), None)

    def _doubts(self, card: Card) -> Iterator[Doubt]:
        for claim in self._claims:
            if _is_of(claim, card) and _counts_against(claim.report, claim.date, card):
                path, why = claim.report.path, claim.report.problems[0].detail
                yield Doubt("newer_unverified", f"{path} may be a newer report of it, and {why}")
        out = out_folder_of(card.path)
        if out != folder_of(card.path) and not os.path.lexists(out / "box.json"):
            yield Doubt("no_report", f"a later run set it aside, and is MISSING from {out}")
        address = card.bus_address.lower()
        for box in self._boxes.get(card.hostname, ()):
            is_same_host = card.hostname or _shares_folder(box.path, card)
            if run_of(box) == run_of(card.report) or not is_same_host:
                continue
            if not _counts_against(box, None if box.misdated else started(box), card):
                continue
            assert box.payload is not None
            run = f"the run of {when(started(box))}, in {box.path}"
            if (run_of(box), address) in self._missing:
                yield Doubt("no_report", f"its report is MISSING from {run}")
            # The processor, and a device that only an engine knows, are not listed by every run.
            elif _PCI_ADDRESS.fullmatch(address) and address not in map(
                str.lower, box.payload["present_devices"]
            ):
                yield Doubt("no_report", f"it was no longer present in {run}")


def _claim(report: Report, neighbour: Report | None) -> _Claim:
    said: dict[str, str] = {}
    with contextlib.suppress(ReportError):
        said = dict(reversed(_MEMBER.findall(read_text(report.path))))
    dates = (moment(said.get("probed_at", "")), started(neighbour) if neighbour else None)
    box = neighbour if neighbour and neighbour.kind == "box" else None
    return _Claim(
        report,
        host_of(box).get("hostname") or said.get("hostname"),
        max(filter(None, dates), default=None),
        said.get("bus_address"),
        real_mark(said.get("serial")),
        real_mark(said.get("uuid")),
    )


def _with_hosts_narrowed(
    claims: list[_Claim], boxes: Mapping[str | None, list[Report]]
) -> list[_Claim]:
    """Marks the files that nothing ties to a host: not their text, their folder or its files."""
    placed = {out_folder_of(box.path) for own in boxes.values() for box in own}
    placed |= {out_folder_of(c.report.path) for c in claims if c.hostname or c.serial or c.uuid}
    return [
        claim._replace(
            may_be_of_any_host=out_folder_of(claim.report.path) not in placed
            and boxes.keys().isdisjoint(folder_of(claim.report.path).parts)
        )
        for claim in claims
    ]


def _is_of(claim: _Claim, card: Card) -> bool:
    serial, uuid, path = real_mark(card.serial), real_mark(card.uuid), claim.report.path
    if uuid and claim.uuid == uuid and has_universal_uuid(card):
        return True
    if claim.hostname and card.hostname:
        is_same_host = claim.hostname == card.hostname
    else:
        is_same_host = _shares_folder(path, card) or card.hostname in folder_of(path).parts
    if not (is_same_host or claim.may_be_of_any_host):
        return serial is not None and claim.serial == serial
    name = path.name.lower()
    if name.startswith("box"):  # It no longer says which cards its run was to measure.
        return folder_of(path) != folder_of(card.path)
    is_at_address = (claim.address or "").lower() == card.bus_address.lower()
    stem = re.escape(file_stem(card.bus_address).lower())
    return is_at_address or bool(re.fullmatch(rf"{stem}(-[0-9]+)?\.json", name))


def _counts_against(report: Report, date: datetime | None, card: Card) -> bool:
    """Whether the file may be of a later run than the card's. The folders outrank the dates."""
    if was_set_aside(card.path, by=report.path):
        return True
    if was_set_aside(report.path, by=card.path):
        return False
    is_trusted = report.has_trusted_key or (report.box and report.box.has_trusted_key)
    is_foreign = report.key_fingerprint and not is_trusted
    if is_foreign and not _shares_folder(report.path, card):
        return False  # One seller's signed word must not remove another's cards.
    return date is None or date > card.probed_at


def _shares_folder(path: Path, card: Card) -> bool:
    return out_folder_of(path) == out_folder_of(card.path)
