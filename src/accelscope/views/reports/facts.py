"""Describes an appraisal report's card, its environment and whether it verifies, for display."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.by_card import histories, missing_reports
from accelscope.reports.cards import Card, card_of, host_of
from accelscope.reports.format import Json, items, mapping, text_of
from accelscope.reports.report_file import Report
from accelscope.reports.verification import Verification

WHAT_A_SIGNATURE_SHOWS = "A signature shows who measured, not that they were truthful."
_NOT_READ = "not read"


class ReportStatus(NamedTuple):
    """A report's status for display, such as "Verified", with a tone that picks its color."""

    tone: str  # "good", "doubtful" or "bad".
    word: str
    detail: str


class ReportOverview(NamedTuple):
    """The reports to show, grouped by card with the newest first."""

    histories: list[list[Card]]
    not_shown: list[str]  # Files that cannot be shown, and devices with no report.


def overview(verification: Verification) -> ReportOverview:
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
    return ReportOverview(sound + failing, unshown)


def status_of(report: Report) -> ReportStatus:
    """Returns whether the report verifies, is unsigned, or has a signer who was not checked."""
    faults = [problem.detail for problem in report.faults if problem.reason != "unsigned"]
    if faults:
        return ReportStatus("bad", "Does not verify", "; ".join(faults))
    if report.is_unsigned:
        return ReportStatus("doubtful", "Unsigned", "anyone could have written these results")
    if report.has_trusted_key:
        return ReportStatus(
            "good", "Verified", f"signed by {signer_name(report)} with a trusted key"
        )
    detail = f"the signer claims to be {report.signer}, but the key is not yours; give --trust"
    return ReportStatus("doubtful", "Signer not checked", detail)


def verdict(card: Card) -> ReportStatus:
    """Returns the status for a list of cards, where a failed card outranks a valid signature."""
    found, faults = status_of(card.report), evidence.failures(card)
    return ReportStatus("bad", "Failed", faults[0]) if faults and found.tone != "bad" else found


def no_verdict(shown: ReportOverview) -> str:
    """Says that showing reports is no pass, and how many have a signer who was not checked."""
    tones = [status_of(history[0].report).tone for history in shown.histories]
    share = f"{tones.count('doubtful')} of {units.counted(len(tones), 'card')}"
    doubt = f"Nothing shows who wrote the results of {share}. " if "doubtful" in tones else ""
    return f"{doubt}This is no verdict: `accelscope accept --trust KEY` gives one."


def signer_name(report: Report) -> str:
    return f"{report.signer}{'' if report.is_signer_signed else ' (the name is not signed)'}"


def place(card: Card) -> str:
    return f"{card.hostname} {card.bus_address}" if card.hostname else card.bus_address


def model_name(card: Card) -> str:
    return card.name or (f"PCI device {card.pci_ids}" if card.pci_ids else "Device")


def identity(card: Card) -> dict[str, str]:
    """Returns the card's identifiers, by label."""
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


def health(card: Card) -> dict[str, str]:
    """Returns the card's health during the run, by label. What was not read says so."""
    if not (log := evidence.health(card)):
        return {}

    def shown(holder: Json, key: str, unit: str = "") -> str:
        value = evidence.number(holder.get(key))
        return _NOT_READ if value is None else f"{value:,.0f}{unit}"

    def ecc(kind: str) -> str:
        start, end = (shown(mapping(log.get(f"ecc_{kind}")), key) for key in ("start", "end"))
        return start if start == end else f"{start}, then {end}"

    def listed(key: str, names: list[str]) -> str:
        return _NOT_READ if log.get(key) is None else ", ".join(names)[:1000] or "none reported"

    link = mapping(log.get("pcie"))
    lanes = f"{shown(link, 'width_lanes')} of {shown(link, 'width_max_lanes')} lanes"
    generation = f"generation {shown(link, 'generation')} of {shown(link, 'generation_max')}"
    issues = [text_of(mapping(each).get("code")) or "?" for each in items(log.get("issues"))]
    events = [
        f"{shown(each, 'count')} of code {shown(each, 'code')}"
        for each in map(mapping, items(log.get("error_events")))
    ]
    return {
        "Issues": "not fully read"
        if log.get("unread") and not issues
        else listed("issues", issues),
        "Error events": listed("error_events", events),
        "Corrected ECC": ecc("corrected"),
        "Uncorrected ECC": ecc("uncorrected"),
        "Throttle reasons": listed("throttle_reasons", [*mapping(log.get("throttle_reasons"))]),
        "Power limit": shown(log, "power_limit_w", " W"),
        "Hottest chip": shown(log, "temperature_max_c", " C"),
        "Hottest memory": shown(log, "memory_temperature_max_c", " C"),
        "PCIe under load": f"{lanes}, {generation}" if link.get("width_lanes") else _NOT_READ,
    }


def environment(card: Card) -> dict[str, str]:
    """Returns the conditions of the run, by label."""
    ambient, duration = card.ambient_c, card.duration_s
    burned = evidence.amount(evidence.burn(card).get("duration_s"))
    facts = {
        "Driver": None if isinstance(card.driver_version, Absent) else card.driver_version,
        "Probe version": card.probe_version,
        "Engine": evidence.engine(card),
        **{f"{name} version": version for name, version in evidence.versions(card).items()},
        "Host CPU": host_of(card.report.box).get("cpu_model"),
        "Air": None if isinstance(ambient, Absent) else f"{ambient:g} C",
        "Burn-in": None if burned is None else units.seconds(burned),
        "Duration": None if isinstance(duration, Absent) else units.seconds(duration),
    }
    return {label: fact for label, fact in facts.items() if fact}
