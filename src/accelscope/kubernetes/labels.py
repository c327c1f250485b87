"""Writes the node's labels to a file that Node Feature Discovery reads.

The labels describe the cards, the last preflight and the trusted appraisal reports.
"""

from __future__ import annotations

import hashlib
import math
import os
import re
import time
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from accelscope.host.atomic import replace_file
from accelscope.kubernetes.appraisals import figures_of, report_of
from accelscope.kubernetes.device_ids import DOMAIN
from accelscope.kubernetes.inventory import AdvertisedCard
from accelscope.model.absent import Absent
from accelscope.model.health import fault_of
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.preflight.results import PreflightRow, last_report, slice_depth

if TYPE_CHECKING:
    from accelscope.reports import Card as Appraised
    from accelscope.reports import Fleet


MIXED = "mixed"
# Labels expire if the plugin stops renewing them, since nothing else would remove them.
LIFE_SECONDS = 3600
_REPORTS_KEPT_SECONDS = 60.0
_MAX_VALUE_LENGTH = 63
_LABEL_OF_FIGURE = {"usableMiB": "usable-memory-mib", "readGBps": "memory-read-gb-per-second"}
_KEPT_TAIL_LENGTH = 24  # Names differ at the end: 80GB, SXM, PCIe.


def label_value(text: str) -> str:
    """Converts any text to a valid label value, which is empty only if the text is blank."""
    plain = unicodedata.normalize("NFKD", re.sub(r"(?i)\((r|tm)\)|[®™]", "", text))
    plain = "".join(char for char in plain if not unicodedata.combining(char))
    value = re.sub(r"[^A-Za-z0-9_.]+", "-", plain).strip("-_.")
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    if len(value) > _MAX_VALUE_LENGTH:
        head = value[: _MAX_VALUE_LENGTH - _KEPT_TAIL_LENGTH - len(digest) - 2]
        return f"{head}-{digest}-{value[-_KEPT_TAIL_LENGTH:]}"
    return value or (f"x{digest}" if text.strip() else "")


def node_labels(
    cards: Sequence[Accelerator],
    rows: Sequence[PreflightRow],
    report_of: Callable[[Accelerator], Appraised | None],
) -> dict[str, str]:
    """Returns the node's labels.

    A vendor's label must be true of all its cards, since a pod may get any of them.
    """
    labels = {"manufacturer": _common(card.manufacturer for card in cards)}
    for manufacturer in dict.fromkeys(card.manufacturer for card in cards):
        own = [card for card in cards if card.manufacturer == manufacturer]
        facts = {
            "present": "true",
            "product": _common(card.name for card in own),
            "count": str(len(own)),
            "memory-mib": _least((card.memory_total_bytes for card in own), 1 << 20),
            "driver": _common(card.driver_version for card in own),
            "preflight-depth": slice_depth(rows, manufacturer) or "",
            **_measured([report_of(card) for card in own]),
        }
        labels |= {f"{manufacturer}.{name}": value for name, value in facts.items()}
    return {f"{DOMAIN}/{name}": value for name, value in labels.items() if value}


def write_labels(path: str, labels: Mapping[str, str]) -> None:
    """Replaces the label file atomically, with a new expiry time."""
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + LIFE_SECONDS))
    lines = [f"# +expiry-time={expiry}", *(f"{name}={value}" for name, value in labels.items())]
    folder, name = os.path.split(os.path.abspath(path))
    temporary = f"{folder}/.{name}"  # Node Feature Discovery skips dot files.
    replace_file(path, ("\n".join(lines) + "\n").encode("ascii"), 0o644, temporary)


def _measured(reports: Sequence[Appraised | None]) -> dict[str, str]:
    """Returns the lowest value of each figure that is in every card's appraisal report."""
    cards = [figures_of(report) if report else {} for report in reports]
    return {
        _label_of(name): str(min(figures[name] for figures in cards))
        for name in cards[0]
        if all(name in figures for figures in cards)
    }


def _label_of(figure: str) -> str:
    """Converts topsBf16 to tops-bf16, and fmaTopsFp32 to fma-tops-fp32."""
    return _LABEL_OF_FIGURE.get(figure) or re.sub("(fma|[Tt]ops)", r"\1-", figure).lower()


def _common(texts: Iterable[str | Absent]) -> str:
    """Returns the value that all the texts share, MIXED if they differ, or "" if any is unknown."""
    values = {"" if isinstance(text, Absent) else label_value(text) for text in texts}
    if "" in values or not values:
        return ""
    return values.pop() if len(values) == 1 else MIXED


def _least(figures: Iterable[float | Absent], unit: int) -> str:
    """Returns the smallest figure in whole units, rounded down, for a node affinity's Gt.

    The text is empty if a figure is absent or under one unit, where 0 would mislead.
    """
    least = min(0 if isinstance(figure, Absent) else figure for figure in figures)
    return str(math.floor(least / unit) or "")


class Labeller:
    """Rewrites the label file when the labels change or are due for renewal."""

    def __init__(
        self,
        path: str,
        state_dir: str,
        load_reports: Callable[[], Fleet] | None,
        log: Callable[[str, str], None],
    ) -> None:
        self._path = path
        self._state_dir = state_dir
        self._load_reports = load_reports
        self._log = log
        self._last_read: dict[str, Accelerator] = {}
        self._reports: Sequence[Appraised] = ()
        self._written: dict[str, str] | None = None
        self._reload_at = self._renew_at = 0.0

    def update(self, snapshot: Snapshot, advertised: Sequence[AdvertisedCard]) -> None:
        """Updates the labels from the cards that a pod can get now. Raises OSError."""
        now = time.monotonic()
        self._last_read |= {card.id: card for card in snapshot.accelerators if not fault_of(card)}
        if self._load_reports and now >= self._reload_at:
            fleet, self._reload_at = self._load_reports(), now + _REPORTS_KEPT_SECONDS
            self._reports = fleet.cards
            for left in fleet.left_out:
                self._log(f"report {left.path}", f"{left.path} gives no label: {left.detail}")
        ids = (entry.card.id for entry in advertised if entry.is_healthy)
        cards = [self._last_read[each] for each in ids if each in self._last_read]
        labels = node_labels(cards, self._rows(), lambda card: self._report_of(card, snapshot.node))
        if labels != self._written or now >= self._renew_at:
            write_labels(self._path, labels)
            self._written, self._renew_at = labels, now + LIFE_SECONDS / 6

    def _rows(self) -> Sequence[PreflightRow]:
        try:
            report = last_report(self._state_dir)
        except ValueError as error:
            self._log("preflight", f"there is no label for preflight: {error}")
            return ()
        return report.rows if report else ()

    def _report_of(self, card: Accelerator, node: str) -> Appraised | None:
        if not self._load_reports:
            return None
        if report := report_of(card, node, self._reports):
            return report
        line = f"no trusted report is of {card.id}, so {card.manufacturer} has no measured label"
        self._log(f"report of {card.id}", line)
        return None
