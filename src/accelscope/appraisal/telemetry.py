"""Samples the cards' sensors during a benchmark, and tells whether a card is in use."""

from __future__ import annotations

import contextlib
import statistics
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from accelscope.appraisal.health_log import HealthLog
from accelscope.drm.usage import NO_CLIENT
from accelscope.host.files import Host
from accelscope.host.pci import DEVICES
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import FAULT
from accelscope.model.snapshot import Accelerator, Snapshot, label_of
from accelscope.model.units import MIB
from accelscope.model.usage import LEAST_CONTEXT_BYTES
from accelscope.sampling.health_check import HealthFinding, findings
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS, Settings
from accelscope.vendors.catalog import IDLE_MIB
from accelscope.views.wording import size_text

_INTERVAL_SECONDS = 0.5
_STALE_SECONDS = 3.0
_UNLISTED = "the driver no longer lists the card"
_IDLE_PERCENT = 5
_HIDING = (Reason.OTHER_NAMESPACE, Reason.PERMISSION)
_IDLE_SAMPLES, _BETWEEN_SECONDS = 5, 0.5


class SensorReading(NamedTuple):
    """One card's sensors and counters at one moment."""

    temperature_c: float | Absent
    power_w: float | Absent
    clock_mhz: float | Absent
    throttle_reasons: tuple[str, ...] | Absent
    ecc_corrected: int | Absent
    ecc_uncorrected: int | Absent
    free_bytes: int | Absent
    computing_pids: tuple[int, ...] | Absent
    is_at_slowdown: bool = False


def unread(why: Absent) -> SensorReading:
    """Returns a reading in which every figure is absent for the same reason."""
    return SensorReading(why, why, why, why, why, why, why, why)


def computing_pids(card: Accelerator) -> tuple[int, ...] | Absent:
    if isinstance(card.processes, Absent):
        return card.processes
    return tuple(sorted({each.pid for each in card.processes if each.kinds != ("graphics",)}))


class Telemetry:
    """Samples the cards in a thread, so that a slow driver never interrupts the load."""

    def __init__(self, settings: Settings) -> None:
        self.host = Host(settings.host_root)
        self._sampler = Sampler(settings._replace(long_running=True))
        self._lock, self._done = threading.Lock(), threading.Event()
        self._logs: dict[HealthLog, str] = {}  # Each has its card's id.
        self._thread = threading.Thread(target=self._keep_sampling, daemon=True)

    def __enter__(self) -> Telemetry:
        self._sample(BASELINE_SECONDS)
        if self.snapshot.accelerators:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        with self._lock:
            self._sampler.close()

    @property
    def snapshot(self) -> Snapshot:
        return self._newest[0]

    def fresh(self) -> Snapshot:
        """Takes a sample now, and returns it."""
        with self._lock:
            if not self._done.is_set():
                self._sample()
        return self.snapshot

    def health(self, card: Accelerator) -> list[HealthFinding]:
        """Returns what `accelscope check` would say of the card at the latest sample."""
        if seen := self._seen.get(card.id):
            return list(findings([seen], (), None))
        subject = label_of(card)
        return [HealthFinding(subject, FAULT, "device_lost", _UNLISTED)]

    @contextlib.contextmanager
    def watching(self, card: Accelerator) -> Iterator[HealthLog]:
        """Logs the card's health at every sample, from the latest one to a new one at the end."""
        with self._lock:
            log = HealthLog(self._seen.get(card.id, (card, None))[0])
            log.add_findings(self.health(card))
            self._logs[log] = card.id
        try:
            yield log
            self.fresh()
        finally:
            with self._lock:
                del self._logs[log]
                log.add_findings(self.health(card))

    def _sample(self, *baseline_seconds: float) -> None:
        self._newest = self._sampler.sample(*baseline_seconds), time.monotonic()
        self._seen = {
            card.id: (card, reading.fault) for card, reading in self._sampler.card_readings()
        }
        for log, card_id in self._logs.items():
            if seen := self._seen.get(card_id):
                log.add(seen[0])

    def reading(self, card_id: str, fresh: bool = False) -> SensorReading:
        """Returns one card's latest reading. Its figures are absent if it is stale or lost."""
        if fresh:
            self.fresh()
        snapshot, read_at = self._newest
        card = next((each for each in snapshot.accelerators if each.id == card_id), None)
        if card is None:
            return unread(Absent(Reason.DEVICE_LOST, _UNLISTED))
        if (age := time.monotonic() - read_at) > _STALE_SECONDS:
            return unread(Absent(Reason.STALE, f"the newest reading is {age:.0f} s old"))
        return SensorReading(
            card.temperature_celsius,
            card.power_usage_watts,
            card.cores_clock_megahertz,
            card.throttle_reasons,
            card.ecc_corrected_errors,
            card.ecc_uncorrected_errors,
            card.memory_free_bytes,
            computing_pids(card),
            self._is_at_slowdown(card),
        )

    def _keep_sampling(self) -> None:
        while not self._done.wait(_INTERVAL_SECONDS):
            with contextlib.suppress(OSError):  # The readings then go stale, and say so.
                self.fresh()

    def _is_at_slowdown(self, card: Accelerator) -> bool:
        """Whether the card has reached the temperature at which its hardware slows it down.

        NVML reports this as a throttle reason. AMD's reason of the same name means everyday
        throttling, so there the hwmon temperatures are compared with their critical limits.
        """
        reasons = card.throttle_reasons
        if card.manufacturer != "amd" and isinstance(reasons, tuple):
            return "hardware_thermal" in reasons
        # Reading hwmon could wake the card, or hang.
        if isinstance(card.temperature_celsius, Absent):
            return False
        parent = f"{DEVICES}/{card.bus_address}/hwmon"
        for chip in (f"{parent}/{name}" for name in self.host.names(parent)):
            for name in self.host.names(chip):
                if name.startswith("temp") and name.endswith("_crit"):
                    limit = self.host.integer(f"{chip}/{name}")
                    now = self.host.integer(f"{chip}/{name.removesuffix('crit')}input")
                    if isinstance(limit, int) and isinstance(now, int) and now >= limit > 0:
                        return True
        return False


def busy_cards(telemetry: Telemetry, ids: Collection[str]) -> dict[str, str]:
    """Watches the cards for 2 s, and returns by id why each busy card counts as busy."""
    seen: dict[str, list[Accelerator]] = {each: [] for each in ids}
    for number in range(_IDLE_SAMPLES if ids else 0):
        time.sleep(_BETWEEN_SECONDS if number else 0)
        for card in telemetry.fresh().accelerators:
            seen.get(card.id, []).append(card)
    return {each: why for each, samples in seen.items() if (why := why_busy(samples))}


def why_busy(samples: Sequence[Accelerator]) -> str | None:
    """Says why a card counts as busy, or returns None if it is idle. Unknown counts as busy.

    A container hides other processes, so utilization and used memory are checked too.
    """
    if not samples:
        return "the driver no longer lists it"
    card = samples[-1]
    pids = computing_pids(card)
    if pids and not isinstance(pids, Absent):
        return f"it is used by pid {', '.join(map(str, pids))}"
    if isinstance(card.slices, tuple) and card.slices:  # Their containers may start at any time.
        return f"it has the slice {card.slices[0].name}"
    hidden = pids if isinstance(pids, Absent) else card.processes_incomplete
    if hidden and (why := _why_hidden_users_count(card, hidden)):
        return why
    if isinstance(load := card.cores_utilization_percent, Absent):
        # Intel's utilization is summed from the clients, so a card without any has none.
        is_unused = card.processes == () and (load == NO_CLIENT or load.reason is Reason.SUSPENDED)
        return None if is_unused or load == hidden else _unknown("its utilization", load)
    loads = (each.cores_utilization_percent for each in samples)
    load = statistics.median(each for each in loads if not isinstance(each, Absent))
    if load > _IDLE_PERCENT:
        return f"it is {load:g}% busy"
    if card.memory_kind == "unified":  # Its used memory is the host's.
        return None
    used, total = card.memory_used_bytes, card.memory_total_bytes
    if isinstance(used, Absent):
        return _unknown("its memory in use", used)
    if isinstance(total, Absent):
        return _unknown("its memory", total)
    return f"{size_text(used)} of its memory is in use" if used > total * 0.05 else None


def _why_hidden_users_count(card: Accelerator, hidden: Absent) -> str | None:
    """Says why unseen processes may use a card, unless only its driver holds memory on it."""
    why, used = _unknown("who uses it", hidden), card.memory_used_bytes
    if hidden.reason not in _HIDING or card.memory_kind != "dedicated" or isinstance(used, Absent):
        return why
    if used < IDLE_MIB.get(card.manufacturer, 0) * MIB + LEAST_CONTEXT_BYTES:
        return None
    return f"{size_text(used)} of its memory is in use, and {why}"


def _unknown(what: str, why: Absent) -> str:
    return f"{what} is unknown ({why.reason}: {why.detail})"
