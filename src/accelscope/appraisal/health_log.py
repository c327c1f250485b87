"""Records a card's health over all samples of a benchmark, for the card's report."""

from __future__ import annotations

import statistics
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable

from accelscope.appraisal.protocol import Facts
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import FAULT, WARNING, issues_of
from accelscope.model.snapshot import Accelerator, HealthIssue
from accelscope.model.units import count
from accelscope.reports.failures import MOST_CORRECTED_ERRORS
from accelscope.sampling.health_check import NOT_PROVEN, HealthFinding

_LOADED_PERCENT = 50
_HOUR_SECONDS = 3600
_NARROW = "pcie_link_narrow"
_ECC = {"corrected": "ecc_corrected_errors", "uncorrected": "ecc_uncorrected_errors"}
_LINK = {"generation": "pcie_generation", "width_lanes": "pcie_width_lanes"}
_TALLIED = (
    "temperature_celsius",
    "memory_temperature_celsius",
    "power_limit_watts",
    "pcie_generation_max",
    "pcie_width_max_lanes",
    *_LINK.values(),
)

_NOT_UNDER_LOAD = Absent(Reason.NO_BASELINE, "no sample showed the link under load")


class HealthLog:
    """One card's issues, error counts, temperatures and link during a run.

    Values are tallied and samples are not kept, so a run of days needs no more memory.
    """

    def __init__(self, card: Accelerator, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._first = self._last = card
        self._issues: dict[tuple[str, str], HealthIssue] = {}
        self._unread: list[str] = []
        self._values: dict[str, Counter[float]] = {name: Counter() for name in _TALLIED}
        self._loaded: dict[str, Counter[float]] = {name: Counter() for name in _LINK.values()}
        self._reasons: Counter[str] | None = None
        self._ecc_totals: dict[str, int] = {}
        self._ecc_rises: dict[str, int] = {}
        self._corrected_at: deque[float] = deque(maxlen=MOST_CORRECTED_ERRORS)
        self._corrects_too_often = False
        self._samples = 0
        self.add(card)

    def add(self, card: Accelerator) -> None:
        """Takes in one sample. An issue counts even if it is gone by the end of the run."""
        self._last = card
        self._samples += 1
        for issue in issues_of(card):
            self._issues[issue.code, issue.severity] = issue
        load = card.cores_utilization_percent
        is_loaded = not isinstance(load, Absent) and load >= _LOADED_PERCENT
        for name in _TALLIED:
            if not isinstance(value := getattr(card, name), Absent):
                self._values[name][value] += 1
                if is_loaded and name in self._loaded:
                    self._loaded[name][value] += 1
        if not isinstance(card.throttle_reasons, Absent):
            self._reasons = (self._reasons or Counter()) + Counter(card.throttle_reasons)
        for kind, name in _ECC.items():
            if isinstance(total := getattr(card, name), int):
                # A reset makes a total fall, which must not hide the errors before it.
                rise = max(total - self._ecc_totals.get(kind, total), 0)
                self._ecc_rises[kind] = self._ecc_rises.get(kind, 0) + rise
                self._ecc_totals[kind] = total
                if kind == "corrected":
                    self._note_corrected(rise)

    def _note_corrected(self, errors: int) -> None:
        now, times = self._clock(), self._corrected_at
        for _ in range(min(errors, MOST_CORRECTED_ERRORS + 1)):
            if len(times) == MOST_CORRECTED_ERRORS and now - times[0] <= _HOUR_SECONDS:
                self._corrects_too_often = True
            times.append(now)

    def add_findings(self, findings: Iterable[HealthFinding]) -> None:
        """Takes in what `check` says of the card. Its latest answer decides what was not read."""
        self._unread = []
        for _, severity, code, detail in findings:
            if severity in (FAULT, WARNING):
                self._issues[code, severity] = HealthIssue(code, severity, detail)
            elif severity == NOT_PROVEN:
                self._unread.append(detail)

    def failures(self) -> list[str]:
        """Lists the faults, any uncorrected ECC error in the run, and frequent corrected ones."""
        found = [f"health: {each.detail}" for each in self._with(FAULT)]
        return found + [
            f"memory: the card counted {_errors(rise, kind)} during the run"
            for kind, rise in self._ecc_rises.items()
            if rise and (kind == "uncorrected" or self._corrects_too_often)
        ]

    def warnings(self) -> list[str]:
        found = [f"health: {each.detail}" for each in self._with(WARNING) if each.code != _NARROW]
        if self._is_narrow() is True:
            link = self._link()
            found.append(
                f"health: the PCIe link had {link['width_lanes']} of {link['width_max_lanes']} "
                "lanes under load; reseat the card and check its slot or riser"
            )
        if (rise := self._ecc_rises.get("corrected")) and not self._corrects_too_often:
            found.append(
                f"memory: the card counted {_errors(rise, 'corrected')} during the run; it takes "
                f"over {MOST_CORRECTED_ERRORS} within an hour to fail a card"
            )
        if isinstance(earlier := self._first.ecc_corrected_errors, int) and earlier:
            found.append(f"the card had counted {_errors(earlier, 'corrected')} before the run")
        return found

    def evidence(self) -> Facts:
        """Returns the `health` section of the report's evidence."""
        events, reasons = self._last.error_events, self._reasons
        return {
            "samples": self._samples,
            "issues": [
                {"code": each.code, "severity": each.severity, "detail": each.detail}
                for each in (*self._with(FAULT), *self._with(WARNING))
            ],
            "unread": self._unread,
            "error_events": events
            if isinstance(events, Absent)
            else [{"code": e.code, "count": e.count, "last_seen": e.last_seen} for e in events],
            **{
                f"ecc_{kind}": {
                    "start": getattr(self._first, name),
                    "end": getattr(self._last, name),
                }
                for kind, name in _ECC.items()
            },
            "throttle_reasons": self._last.throttle_reasons if reasons is None else dict(reasons),
            "power_limit_w": self._extreme("power_limit_watts", is_highest=False),
            "power_limit_default_w": self._first.power_limit_default_watts,
            "temperature_max_c": self._extreme("temperature_celsius"),
            "memory_temperature_max_c": self._extreme("memory_temperature_celsius"),
            "pcie": self._link() | {"is_narrow": self._is_narrow()},
        }

    def _with(self, severity: str) -> list[HealthIssue]:
        return [each for each in self._issues.values() if each.severity == severity]

    def _extreme(self, name: str, is_highest: bool = True) -> float | Absent:
        if values := self._values[name]:
            return max(values) if is_highest else min(values)
        why: Absent = getattr(self._last, name)
        return why

    def _link(self) -> Facts:
        """Returns the PCIe link under load.

        If no sample showed the card as busy, the run's best link is used, since an idle link can
        only be slower.
        """
        return {
            **{
                key: statistics.median_low(loaded.elements())
                if (loaded := self._loaded[name])
                else self._extreme(name)
                for key, name in _LINK.items()
            },
            "generation_max": self._extreme("pcie_generation_max"),
            "width_max_lanes": self._extreme("pcie_width_max_lanes"),
        }

    def _is_narrow(self) -> bool | Absent:
        width, widest = (self._link()[key] for key in ("width_lanes", "width_max_lanes"))
        if why := next((each for each in (width, widest) if isinstance(each, Absent)), None):
            return why
        if width >= widest:
            return False
        # The sampler raises no issue for a link that drops lanes to save power.
        is_known = bool(self._loaded["pcie_width_lanes"]) or (_NARROW, WARNING) in self._issues
        return is_known or _NOT_UNDER_LOAD


def _errors(number: int, kind: str) -> str:
    return f"{count(number)} {kind} ECC error{'' if number == 1 else 's'}"
