"""Detects that a card was appraised again after its newest verified report.

The later run may have found a fault, so the card is left out if that run's report is missing,
cannot be read or does not verify. Such a file can only exclude a card, and never qualifies one.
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
from accelscope.reports.by_card import has_universal_uuid, normalized_id
from accelscope.reports.cards import Card, host_of
from accelscope.reports.dating import folder_of, out_folder_of, started, was_set_aside
from accelscope.reports.files import read_text
from accelscope.reports.format import ReportError
from accelscope.reports.report_file import Report
from accelscope.reports.validation import parse_time
from accelscope.reports.verification import Verification, file_stem, run_of

_MEMBER = re.compile(r'"(bus_address|serial|uuid|probed_at|hostname)"\s*:\s*"([^"]*)"')
_PCI_ADDRESS = re.compile(r"(?i)[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class Exclusion(NamedTuple):
    """Why a card is left out, as `LeftOut` reports it."""

    reason: str
    detail: str


class _Claim(NamedTuple):
    """What an unverified file says about its card and date, as far as it can still be read."""

    report: Report
    hostname: str | None
    date: datetime | None
    address: str | None
    serial: str | None
    uuid: str | None
    may_be_of_any_host: bool = False


class LaterRuns:
    """Indexes the unverified files and the missing reports, to find later runs of a card."""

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
            (run_of(missing.box), missing.bus_address.lower()): missing
            for missing in verification.unreported
            if missing.times_chosen
        }

    def exclusion_of(self, card: Card) -> Exclusion | None:
        """Returns why this verified report may be out of date, or None if nothing suggests it."""
        return next(self._exclusions(card), None)

    def _exclusions(self, card: Card) -> Iterator[Exclusion]:
        for claim in self._claims:
            if _is_of(claim, card) and _counts_against(claim.report, claim.date, card):
                path, why = claim.report.path, claim.report.problems[0].detail
                yield Exclusion(
                    "newer_unverified", f"{path} may be a newer report of it, and {why}"
                )
        out = out_folder_of(card.path)
        if out != folder_of(card.path) and not os.path.lexists(out / "box.json"):
            yield Exclusion("no_report", f"a later run set it aside, and is MISSING from {out}")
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
                yield Exclusion("no_report", f"its report is MISSING from {run}")
            # Not every run lists the CPU, or a device that only an engine knows.
            elif _PCI_ADDRESS.fullmatch(address) and address not in map(
                str.lower, box.payload["present_devices"]
            ):
                yield Exclusion("no_report", f"it was no longer present in {run}")


def _claim(report: Report, neighbour: Report | None) -> _Claim:
    """Extracts identifiers from a file's raw text, since it may not even be valid JSON."""
    members: dict[str, str] = {}
    with contextlib.suppress(ReportError):
        members = dict(reversed(_MEMBER.findall(read_text(report.path))))
    dates = (parse_time(members.get("probed_at", "")), started(neighbour) if neighbour else None)
    box = neighbour if neighbour and neighbour.kind == "box" else None
    return _Claim(
        report,
        host_of(box).get("hostname") or members.get("hostname"),
        max(filter(None, dates), default=None),
        members.get("bus_address"),
        normalized_id(members.get("serial")),
        normalized_id(members.get("uuid")),
    )


def _with_hosts_narrowed(
    claims: list[_Claim], boxes: Mapping[str | None, list[Report]]
) -> list[_Claim]:
    """Marks the files that could be of any host: no text, folder or nearby file names one."""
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
    """Whether the unverified file may be about this card."""
    serial, uuid, path = normalized_id(card.serial), normalized_id(card.uuid), claim.report.path
    if uuid and claim.uuid == uuid and has_universal_uuid(card):
        return True
    if claim.hostname and card.hostname:
        is_same_host = claim.hostname == card.hostname
    else:
        is_same_host = _shares_folder(path, card) or card.hostname in folder_of(path).parts
    if not (is_same_host or claim.may_be_of_any_host):
        return serial is not None and claim.serial == serial
    name = path.name.lower()
    if name.startswith("box"):  # A damaged box may have listed any of its host's cards.
        return folder_of(path) != folder_of(card.path)
    is_at_address = (claim.address or "").lower() == card.bus_address.lower()
    stem = re.escape(file_stem(card.bus_address).lower())
    return is_at_address or bool(re.fullmatch(rf"{stem}(-[0-9]+)?\.json", name))


def _counts_against(report: Report, date: datetime | None, card: Card) -> bool:
    """Whether the file may be from a later run than the card's.

    Folders take priority over dates.
    """
    if was_set_aside(card.path, by=report.path):
        return True
    if was_set_aside(report.path, by=card.path):
        return False
    is_trusted = report.has_trusted_key or (report.box and report.box.has_trusted_key)
    is_foreign = report.key_fingerprint and not is_trusted
    if is_foreign and not _shares_folder(report.path, card):
        return False  # One seller's signed report must not exclude another seller's cards.
    return date is None or date > card.probed_at


def _shares_folder(path: Path, card: Card) -> bool:
    return out_folder_of(path) == out_folder_of(card.path)
