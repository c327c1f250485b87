"""Explains why too few cards qualify, and tells whether waiting could help."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from accelscope.model.absent import Absent
from accelscope.model.snapshot import BackendState, Snapshot
from accelscope.model.text import inert
from accelscope.selection.assessment import Candidates
from accelscope.selection.candidates import Candidate, Rejection
from accelscope.selection.request import Criteria
from accelscope.views.wording import size_text

Verdicts = list[tuple[Candidate, Rejection | None]]


def verdicts_of(assessment: Candidates, withheld: Mapping[str, Rejection]) -> Verdicts:
    """Pairs each candidate with its rejection, or None if it qualifies and is not withheld."""
    verdicts: Verdicts = [(each, withheld.get(each.id)) for each in assessment.qualified]
    verdicts += assessment.rejected
    return sorted(verdicts, key=lambda one: (one[0].card.manufacturer, one[0].card.index))


def why_claimed(candidate: Candidate) -> Rejection:
    listed = () if isinstance(candidate.card.claims, Absent) else candidate.card.claims
    place = (candidate.partition and candidate.partition.id, None)
    who = "".join(f", for {claim}" for claim in listed if (claim.partition, claim.slice) == place)
    return Rejection(f"another accelscope command has claimed it{who}")


def worth_waiting_for(verdicts: Verdicts, count: int) -> list[Candidate]:
    """Returns the candidates that could qualify, of the vendors that have enough of them."""
    possible = [candidate for candidate, why in verdicts if not (why and why.is_final)]
    by_vendor = Counter(candidate.card.manufacturer for candidate in possible)
    return [each for each in possible if by_vendor[each.card.manufacturer] >= count]


def explanation_of(criteria: Criteria, verdicts: Verdicts, snapshot: Snapshot) -> str:
    """Says what was asked for, and why each card does or does not qualify."""
    if not verdicts:
        return _no_card(criteria, snapshot)
    limits = ["nobody on it" if criteria.cards == 1 else "nobody on them"] * criteria.free
    if caps := criteria.caps:
        memory = caps.memory
        size = (
            size_text(memory)
            if isinstance(memory, int)
            else f"{float(memory * 100):g}% of the memory"
        )
        cores = f" and {caps.cores_percent}% of the cores" if caps.cores_percent else ""
        limits.append(f"{size}{cores} to spare")
    if criteria.min_free_bytes is not None:
        limits.append(f"{size_text(criteria.min_free_bytes)} free")
    if criteria.max_utilization_percent is not None:
        limits.append(f"at most {criteria.max_utilization_percent:g}% utilization")
    asked = "1 card" if criteria.cards == 1 else f"{criteria.cards} cards of one vendor"
    asked += f" with {' and '.join(limits)}" if limits else ""
    qualified = Counter(candidate.card.manufacturer for candidate, why in verdicts if why is None)
    found = max(qualified.values()) if qualified else "none"
    lines = [f"asked for {asked}, and found {found}"]
    if qualified.total() >= criteria.cards > max(qualified.values(), default=0):
        lines[0] += f"; {qualified.total()} cards qualify, but they are from different vendors"
    lines += [
        f"  {candidate.label}: {why.why if why else 'it qualifies'}" for candidate, why in verdicts
    ]
    return "\n".join(map(inert, lines))


def _no_card(criteria: Criteria, snapshot: Snapshot) -> str:
    failed = [each for each in snapshot.backends if each.state is BackendState.FAILED]
    which = " ".join(filter(None, (" or ".join(criteria.manufacturers), "card")))
    lines = [f"no {which} {'could be read' if failed else 'was found'}; run `accelscope doctor`"]
    lines += [f"  the {each.name} backend failed: {each.detail}" for each in failed]
    return "\n".join(map(inert, lines))
