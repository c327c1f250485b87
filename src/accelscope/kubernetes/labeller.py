"""Keeps the label file in step with the cards, the last preflight and the trusted reports."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from accelscope.kubernetes.labels import LIFE_SECONDS, node_labels, write_labels
from accelscope.kubernetes.pool import Offer
from accelscope.model.health import fault_of
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.preflight.kept import last_report
from accelscope.preflight.rows import Row

if TYPE_CHECKING:
    from accelscope.reports import Card as Appraised
    from accelscope.reports import Fleet

_REPORTS_KEPT_SECONDS = 60.0


class Labeller:
    def __init__(
        self,
        path: str,
        state_dir: str,
        load_reports: Callable[[], Fleet] | None,
        tell: Callable[[str, str], None],
    ) -> None:
        self._path = path
        self._state_dir = state_dir
        self._load_reports = load_reports
        self._tell = tell
        self._last_read: dict[str, Accelerator] = {}
        self._reports: Sequence[Appraised] = ()
        self._written: dict[str, str] | None = None
        self._reload_at = self._renew_at = 0.0

    def update(self, snapshot: Snapshot, offers: Sequence[Offer]) -> None:
        """Labels describe the cards that a pod can get. Raises OSError."""
        now = time.monotonic()
        self._last_read |= {card.id: card for card in snapshot.accelerators if not fault_of(card)}
        if self._load_reports and now >= self._reload_at:
            fleet, self._reload_at = self._load_reports(), now + _REPORTS_KEPT_SECONDS
            self._reports = fleet.cards
            for left in fleet.left_out:
                self._tell(f"report {left.path}", f"{left.path} gives no label: {left.detail}")
        ids = (offer.card.id for offer in offers if offer.is_healthy)
        cards = [self._last_read[each] for each in ids if each in self._last_read]
        labels = node_labels(cards, self._rows(), lambda card: self._report_of(card, snapshot.node))
        if labels != self._written or now >= self._renew_at:
            write_labels(self._path, labels)
            self._written, self._renew_at = labels, now + LIFE_SECONDS / 6

    def _rows(self) -> Sequence[Row]:
        try:
            report = last_report(self._state_dir)
        except ValueError as error:
            self._tell("preflight", f"there is no label for preflight: {error}")
            return ()
        return report.rows if report else ()

    def _report_of(self, card: Accelerator, node: str) -> Appraised | None:
        """A slot may hold another card by now, so any UUID or serial must agree."""
        for report in self._reports:
            if report.uuid:
                is_its = report.uuid == card.id
            else:
                is_its = (report.hostname, report.bus_address) == (node, card.bus_address)
                is_its &= not report.serial or report.serial == card.serial
            if is_its:
                return report
        if self._load_reports:
            line = (
                f"no trusted report is of {card.id}, so {card.manufacturer} has no measured label"
            )
            self._tell(f"report of {card.id}", line)
        return None
