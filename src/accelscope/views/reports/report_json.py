"""Builds what `accelscope report --json` prints. It holds no verdict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.reports import evidence
from accelscope.reports.cards import Card
from accelscope.reports.figures import ReportFigure, figures
from accelscope.views.reports import facts
from accelscope.views.reports.changes import compare

_ONLY_BURST = Absent(Reason.NOT_REQUESTED, "a quick run has only a burst rate")


def report_document(overview: facts.ReportOverview) -> dict[str, Any]:
    return {"schema": 1, "cards": [*map(_card, overview.histories)], "notShown": overview.not_shown}


def _card(history: Sequence[Card]) -> dict[str, Any]:
    card, status = history[0], facts.status_of(history[0].report)
    assert card.report.payload is not None
    return {
        "hostname": card.hostname,
        "busAddress": card.bus_address,
        "name": card.name,
        "pciIds": card.pci_ids,
        "uuid": card.uuid,
        "serial": card.serial,
        "path": str(card.path),
        "probedAt": card.probed_at.isoformat().replace("+00:00", "Z"),
        "reportVersion": card.report.payload["report_version"],
        "signature": status.word.lower().replace(" ", "_"),
        "signatureDetail": status.detail,
        "signer": card.signer,
        "keyFingerprint": card.report.key_fingerprint,
        "challenge": evidence.challenge(card),
        "engine": evidence.engine(card),
        "method": evidence.method_of(card),
        "failures": evidence.failures(card),
        "cautions": evidence.cautions(card),
        "health": evidence.health(card) or None,
        "figures": [*map(_figure, figures(card))],
        "previous": _previous(history[1], card) if len(history) > 1 else None,
    }


def _figure(figure: ReportFigure) -> dict[str, Any]:
    why = figure.value if isinstance(figure.value, Absent) else None
    return {
        "figure": figure.path,
        # A burst rate never stands where a script expects a sustained one.
        "value": None if why or figure.is_burst else figure.value,
        "burst": figure.value if figure.is_burst else figure.burst,
        "spreadRatio": figure.spread,
        "absent": _absent(why or (_ONLY_BURST if figure.is_burst else None)),
    }


def _absent(why: Absent | None) -> dict[str, str] | None:
    return {"reason": why.reason.value, "detail": why.detail} if why else None


def _previous(before: Card, after: Card) -> dict[str, Any]:
    comparison = compare(before, after)
    return {
        "path": str(before.path),
        "warnings": comparison.warnings,
        "changes": [
            {"label": label, "before": was, "now": now, "change": amount, "assessment": assessment}
            for label, was, now, amount, assessment in comparison.changes
        ],
    }
