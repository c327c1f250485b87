"""Describes an appraisal report's card, its environment and whether it verifies, for display."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.cards import Card, card_of, host_of
from accelscope.reports.history import histories, missing_reports
from accelscope.reports.report_file import Report
from accelscope.reports.verification import Verification

WHAT_A_SIGNATURE_SHOWS = "A signature shows who measured, not that they were truthful."


class Status(NamedTuple):
    """A report's status for display, such as "Verified", with a tone that picks its color."""

    tone: str  # "good", "doubtful" or "bad".
    word: str
    detail: str


class Overview(NamedTuple):
    """The reports to show, grouped by card with the newest first."""

    histories: list[list[Card]]
    not_shown: list[str]  # Files that cannot be shown, and devices with no report.


def overview(verification: Verification) -> Overview:
    reports = verification.reports
    cards = [card_of(report) for report in reports if report.kind == "card"]
    # A report that does not verify is shown alone, so that it cannot pass as a verified card's
    # newest.
    sound = histories(card for card in cards if status_of(card.report).tone != "bad")
    failing = [[card] for card in cards if status_of(card.report).tone == "bad"]
    unshown = [
        f"{report.path}: {found.detail}"
        for report in reports
        if report.kind != "card" and (found := status_of(report)).tone == "bad"
    ]
    unshown += [
        f"{box.path}: {said}" for (box, *_), said in missing_reports(verification.unreported, cards)
    ]
    return Overview(sound + failing, unshown)


def status_of(report: Report) -> Status:
    """Return whether the report verifies, is unsigned, or has a signer who was not checked."""
    faults = [problem.detail for problem in report.faults if problem.reason != "unsigned"]
    if faults:
        return Status("bad", "Does not verify", "; ".join(faults))
    if report.is_unsigned:
        return Status("doubtful", "Unsigned", "anyone could have written these results")
    if report.has_trusted_key:
        return Status("good", "Verified", f"signed by {signer_name(report)} with a trusted key")
    detail = f"the signer claims to be {report.signer}, but the key is not yours; give --trust"
    return Status("doubtful", "Signer not checked", detail)


def verdict(card: Card) -> Status:
    """Return the status for a list of cards, where a failed card outranks a valid signature."""
    found, faults = status_of(card.report), evidence.failures(card)
    return Status("bad", "Failed", faults[0]) if faults and found.tone != "bad" else found


def signer_name(report: Report) -> str:
    return f"{report.signer}{'' if report.is_signer_signed else ' (the name is not signed)'}"


def place(card: Card) -> str:
    return f"{card.hostname} {card.bus_address}" if card.hostname else card.bus_address


def model_name(card: Card) -> str:
    return card.name or (f"PCI device {card.pci_ids}" if card.pci_ids else "Device")


def identity(card: Card) -> dict[str, str]:
    """Return the card's identifiers, by label."""
    assert card.report.payload is not None
    firmware = card.report.payload["capability"]["identity"].get("vbios_hash")
    facts = {
        "Host": card.hostname,
        "Address": card.bus_address,
        "PCI ids": card.pci_ids,
        "Serial": card.serial,
        "UUID": card.uuid,
        "Firmware hash": firmware and bytes(firmware).hex(),
    }
    return {label: fact for label, fact in facts.items() if fact}


def environment(card: Card) -> dict[str, str]:
    """Return the conditions of the run, by label."""
    ambient, duration = card.ambient_c, card.duration_s
    facts = {
        "Driver": None if isinstance(card.driver_version, Absent) else card.driver_version,
        "Probe version": card.probe_version,
        "Engine": evidence.engine(card),
        **{f"{name} version": version for name, version in evidence.versions(card).items()},
        "Host CPU": host_of(card.report.box).get("cpu_model"),
        "Air": None if isinstance(ambient, Absent) else f"{ambient:g} C",
        "Duration": None if isinstance(duration, Absent) else units.seconds(duration),
    }
    return {label: fact for label, fact in facts.items() if fact}
