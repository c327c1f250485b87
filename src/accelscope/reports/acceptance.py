"""Decides from their reports whether to accept cards: a verdict for each, and for the whole."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from accelscope.model.units import counted
from accelscope.model.verdict import Outcome, Verdict, judge
from accelscope.reports import evidence, findings
from accelscope.reports.baselines import Baselines, Compared
from accelscope.reports.by_card import missing_reports, natural_order, slot_of
from accelscope.reports.cards import Card, card_of, host_of
from accelscope.reports.dating import folder_of, out_folder_of, why_too_old
from accelscope.reports.files import Paths, quoted
from accelscope.reports.findings import AcceptanceFinding, failed, note, unproven
from accelscope.reports.format import DEFAULT_TOLERANCE_PERCENT, ReportError
from accelscope.reports.ranking import CurrentReport, standings, trusted_cards
from accelscope.reports.report_file import UNKNOWN_SIGNER, Report
from accelscope.reports.verification import Verification, verify

_SIGNER_ONLY = ("unsigned", UNKNOWN_SIGNER)  # Such a report never passes, but is worth reading.
_WORST_FIRST = (Verdict.FAILED, Verdict.NOT_PROVEN, Verdict.PASSED)


class AcceptanceCriteria(NamedTuple):
    """What the buyer requires."""

    expect: int | None = None
    tolerance_percent: float = DEFAULT_TOLERANCE_PERCENT
    max_age_seconds: float | None = None
    challenge: str | None = None


class _HasFindings:
    """Divides what was `found` into the findings that prevent a pass, worst first, and notes."""

    found: tuple[AcceptanceFinding, ...]

    @property
    def findings(self) -> list[AcceptanceFinding]:
        ordered = sorted(self.found, key=lambda each: _WORST_FIRST.index(each.verdict))
        return [each for each in ordered if each.verdict is not Verdict.PASSED]

    @property
    def notes(self) -> list[AcceptanceFinding]:
        return [each for each in self.found if each.verdict is Verdict.PASSED]


@dataclass(frozen=True)
class CardVerdict(_HasFindings):
    """One card's verdict, and the grounds for it."""

    hostname: str | None
    bus_address: str
    path: Path
    found: tuple[AcceptanceFinding, ...]
    card: Card | None = None  # None if its report is missing.
    compared: tuple[Compared, ...] = ()

    @property
    def verdict(self) -> Verdict:
        return self.findings[0].verdict if self.findings else Verdict.PASSED

    @property
    def place(self) -> str:
        return f"{self.hostname} {self.bus_address}" if self.hostname else self.bus_address


@dataclass(frozen=True)
class Acceptance(_HasFindings):
    """The verdict of each card, and the findings that concern no single card."""

    cards: tuple[CardVerdict, ...]
    found: tuple[AcceptanceFinding, ...]
    terms: AcceptanceCriteria

    @property
    def outcome(self) -> Outcome:
        def of(verdict: Verdict, words: str) -> list[str]:
            found = [each.detail for each in self.findings if each.verdict is verdict]
            if cards := [each for each in self.cards if each.verdict is verdict]:
                share = f"{len(cards)} of {counted(len(self.cards), 'card')} {words}"
                first = f"{cards[0].place}: {cards[0].findings[0].detail}"
                found.append(f"{share}{', first' if len(cards) > 1 else ':'} {first}")
            return found

        passed = f"{counted(len(self.cards), 'card')}, with no fault and every figure within "
        passed += f"{self.terms.tolerance_percent:g}% of its baseline or better"
        return judge(of(Verdict.FAILED, "failed"), of(Verdict.NOT_PROVEN, "not proven"), passed)


def reference_cards(paths: Paths, trust: Collection[bytes]) -> tuple[Card, ...]:
    """Returns the sound cards of the reference. Raises ReportError if it has none."""
    if not trust:
        raise ReportError("no key is trusted; give the key of its signer with --trust")
    fleet = trusted_cards(paths, trust)
    if not fleet.cards:
        why = next((f"{each.path}: {each.detail}" for each in fleet.left_out), "it has no report")
        raise ReportError(f"it has no verified report of a sound card ({why})")
    return fleet.cards


def accept(
    paths: Paths,
    trust: Collection[bytes] | None,
    terms: AcceptanceCriteria,
    reference: Sequence[Card] = (),
) -> Acceptance:
    """Judges the newest report of each card under `paths`."""
    verification = verify(paths, trust)
    readable = [card_of(report) for report in verification.reports if report.kind == "card"]
    verified = [card for card in readable if not card.report.problems]
    doubtful = [card for card in readable if card.report.problems and _is_intact(card.report)]
    broken = [card for card in readable if not _is_intact(card.report)]

    trusted = [*filter(_is_present, standings(verification, verified))]
    slots = {slot_of(each.card) for each in trusted}
    unchecked = [
        each
        for each in filter(_is_present, standings(verification, doubtful))
        if not (slot_of(each.card) in slots and _is_set_aside(each.card.path))
    ]
    # A report that anyone could have written must not move the medians of those that verify.
    judged = []
    for group, pool in ((trusted, trusted), (unchecked, trusted + unchecked)):
        baselines = Baselines([each.card for each in pool] if group else (), reference)
        judged += [_judged(each, baselines, terms) for each in group]
    slots |= {slot_of(each.card) for each in unchecked}
    judged += [
        CardVerdict(
            card.hostname, card.bus_address, card.path, (*_of_signature(card.report),), card
        )
        for card in broken
        if not (_is_set_aside(card.path) or slot_of(card) in slots)
    ]
    found = [*_of_files(verification, {each.path for each in judged})]
    count = _count([each.card for each in trusted + unchecked if not _is_replaced(each)] + broken)
    is_counted = terms.expect is not None and count >= terms.expect
    for entry in _unreported(verification, readable, judged, is_counted):
        if entry.findings:
            judged.append(entry)
        else:
            found += entry.notes
    if terms.expect is not None and not is_counted:
        found.append(failed("count", f"{count} of {terms.expect} expected cards have a report"))
    if not judged:
        found.append(unproven("count", "there is no card report; name the folder of a run"))
    judged.sort(key=lambda each: (natural_order(each.hostname or ""), each.bus_address))
    return Acceptance(tuple(judged), tuple(found), terms)


def _is_intact(report: Report) -> bool:
    return all(problem.reason in _SIGNER_ONLY for problem in report.problems)


def _is_set_aside(path: Path) -> bool:
    return folder_of(path) != out_folder_of(path)


def _is_replaced(standing: CurrentReport) -> bool:
    return standing.exclusion is not None and standing.exclusion.reason == "superseded"


def _is_present(standing: CurrentReport) -> bool:
    """Whether to judge the card: not if a run into its own folder found another in its slot."""
    return not (_is_replaced(standing) and _is_set_aside(standing.card.path))


def _count(cards: Iterable[Card]) -> int:
    """Counts physical cards. Partitions of one card count once, and a processor does not count."""
    return len({slot_of(card) for card in cards if not card.bus_address.startswith("cpu:")})


def _judged(
    standing: CurrentReport, baselines: Baselines, terms: AcceptanceCriteria
) -> CardVerdict:
    card, rows = standing.card, baselines.compared(standing.card)
    found = (
        *findings.of_health(card, baselines.references_of(card)),
        # A later quick run does not replace a full one, but it does show the link as it is now.
        *findings.of_link(standing.history[0], baselines.references_of(card)),
        *_of_signature(card.report),
        *_of_freshness(standing, terms),
        *findings.of_figures(card, rows, baselines, terms.tolerance_percent / 100),
    )
    distinct = tuple(dict.fromkeys(found))
    return CardVerdict(card.hostname, card.bus_address, card.path, distinct, card, tuple(rows))


def _of_signature(report: Report) -> Iterator[AcceptanceFinding]:
    for reason, detail in report.problems:
        if reason == UNKNOWN_SIGNER:
            yield unproven("signature", "its signer is not checked; give their key with --trust")
        elif reason == "unsigned":
            yield failed("signature", "its report is not signed; see `accelscope sign`")
        else:
            yield failed("signature", f"its report does not verify: {detail}")


def _of_freshness(
    standing: CurrentReport, terms: AcceptanceCriteria
) -> Iterator[AcceptanceFinding]:
    card, exclusion = standing.card, standing.exclusion
    # Other findings cover a failure, and the later reports of a signer who is not checked.
    covered = ("failed", "newer_unverified") if card.report.problems else ("failed",)
    if exclusion and _is_replaced(standing):
        advice = "if two machines have this name, judge them apart; else leave this report out"
        yield unproven("report", f"{exclusion.detail}; {advice}")
    elif exclusion and exclusion.reason not in covered:
        yield failed("date" if exclusion.reason == "misdated" else "report", exclusion.detail)
    if why := why_too_old(card.report, terms.max_age_seconds):
        yield failed("age", why)
    if terms.challenge is not None and (signed := evidence.challenge(card)) != terms.challenge:
        has = "no challenge" if signed is None else f"the challenge {quoted(signed)}"
        yield failed("challenge", f"its report has {has}, and not {quoted(terms.challenge)}")


def _of_files(verification: Verification, judged: Collection[Path]) -> Iterator[AcceptanceFinding]:
    """Reports the files that do not verify and that no card's verdict covers."""
    for report in verification.reports:
        if report.path not in judged and not _is_intact(report):
            kind = note if _is_set_aside(report.path) else failed
            yield kind("signature", f"{report.path}: {report.faults[0].detail}")


def _unreported(
    verification: Verification,
    cards: Sequence[Card],
    judged: Sequence[CardVerdict],
    is_counted: bool,
) -> Iterator[CardVerdict]:
    """Judges the devices that a machine lists and that have no report.

    One that the run left out, such as a display adapter, is excused if the count was met.
    """
    known = {(each.hostname, each.bus_address.lower()) for each in judged}
    for (box, address, times_chosen), detail in missing_reports(verification.unreported, cards):
        hostname = host_of(box)["hostname"]
        if times_chosen < 2 and (hostname, address.lower()) in known:
            continue
        if times_chosen:
            finding = failed("report", detail)
        elif is_counted or _is_set_aside(box.path):
            finding = note("report", f"{hostname or box.path} also has {address}, with no report")
        else:
            fix = "appraise it, or give --expect if it is not one of the cards"
            finding = unproven("report", f"it is present, and has no report; {fix}")
        yield CardVerdict(hostname, address, box.path, (finding,))
