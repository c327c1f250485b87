"""Loads all devices at once for a set time, and then measures their links all at once.

Some machines fail only then: a weak power supply, poor airflow, a shared PCIe switch. Each device
has a thread here and an engine's process of its own, so one that hangs does not stop the others.
"""

from __future__ import annotations

import math
import statistics
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from accelscope.appraisal.burn_load import BurnLoad
from accelscope.appraisal.context import RunContext
from accelscope.appraisal.memory_budget import MemoryBudget
from accelscope.appraisal.progress import Progress
from accelscope.appraisal.protocol import EngineDevice, Facts, Unmeasured, WorkSpec, first_line
from accelscope.appraisal.targets import Target
from accelscope.appraisal.timing import Meter
from accelscope.appraisal.transfers import NO_HOST_LINK
from accelscope.model.absent import Absent, Reason
from accelscope.views.wording import duration_text

INTERRUPTED = Absent(Reason.NOT_REQUESTED, "the run was interrupted")
_NO_PEER = Absent(Reason.UNSUPPORTED, "it has no direct link to a free card of the burn-in")
_HAS_FAILED = Absent(Reason.NOT_REQUESTED, "the card had failed")
_LINKS = ("upload", "download", "peer")
_ROUNDS, _ROUND_SECONDS = 3, 2.0
_PREPARING_SECONDS = 20
_REDRAW_SECONDS, _GRACE_SECONDS = 0.5, 5.0


@dataclass(eq=False)
class BurnDevice:
    """One device of the burn-in. `peers` has the addresses that it was seen to reach."""

    target: Target
    context: RunContext
    budget: MemoryBudget
    peers: Sequence[str] = ()
    load: BurnLoad | None = None
    links: Facts = field(default_factory=dict)
    unfinished: Absent | None = INTERRUPTED  # Why it has not been through all of the burn-in.
    step: float = 0  # The last meeting point that it has reached. Infinite once it has ended.


def planned_steps(seconds: float) -> dict[str, float]:
    """Estimates the seconds of each stage."""
    links = len(_LINKS) * (_ROUNDS + 1) * _round_seconds(seconds)
    return {"prepare": _PREPARING_SECONDS, "burn": seconds, "links": links}


def _round_seconds(seconds: float) -> float:
    return min(seconds / 10, _ROUND_SECONDS)


class Burn:
    """One burn-in. `run` does it, and `evidence` tells how far each device got."""

    def __init__(self, members: Sequence[BurnDevice], seconds: float, progress: Progress) -> None:
        self._members, self._seconds, self._progress = members, seconds, progress
        self._moved, self._halt = threading.Condition(), threading.Event()
        self._ring: dict[BurnDevice, BurnDevice] | None = None

    def run(self) -> None:
        """Returns when every device has ended. On Ctrl-C, ends the engines and raises."""
        self._progress.begin("burn-in", planned_steps(self._seconds), 0)
        threads = [
            threading.Thread(target=self._take_part, args=(each,), daemon=True)
            for each in self._members
        ]
        try:
            for thread in threads:
                thread.start()
            while not self._wait_for_all(_REDRAW_SECONDS):
                self._show()
        except KeyboardInterrupt:
            self._halt.set()
            for each in self._members:
                each.context.client.kill()
            self._wait_for_all(_GRACE_SECONDS)
            raise

    def evidence(self, member: BurnDevice) -> Facts:
        """Returns the `burn` section of one device's evidence."""
        why = member.unfinished
        loaded = [each.load for each in self._members if each.load and each.load.seconds]
        return {
            "requested_s": self._seconds,
            "duration_s": 0,
            "completed": why is None,
            **({"ended_by": why.detail} if why else {}),
            "devices": len(loaded),
            "devices_to_the_end": sum(load.seconds >= self._seconds for load in loaded),
            **(member.load.evidence() if member.load else {}),
            "links": {f"{name}_bps": why or _HAS_FAILED for name in _LINKS} | member.links,
        }

    def _wait_for_all(self, seconds: float) -> bool:
        with self._moved:
            return self._moved.wait_for(partial(self._have_reached, math.inf), seconds)

    def _have_reached(self, step: float) -> bool:
        return all(each.step >= step for each in self._members)

    def _show(self) -> None:
        step = min(each.step for each in self._members)
        if step < 1:
            self._progress.stage("prepare")
            self._progress.update("preparing the load, and filling the memory")
        elif step == 1:
            self._progress.stage("burn")
            self._progress.update("under load", self._state())
        else:
            self._progress.stage("links")
            self._progress.update("all links at once")

    def _state(self) -> str:
        loads = [each.load for each in self._members if each.load and each.step == 1]
        done = duration_text(max((load.seconds for load in loads), default=0))
        parts = [f"{done} of {duration_text(self._seconds)}"]
        parts.append(f"{len(loads)} of {len(self._members)} running")
        if failed := sum(bool(each.context.failures) for each in self._members):
            parts.append(f"{failed} FAILED")
        readings = [load.curve[-1].reading for load in loads if load.curve]
        if heats := [r.temperature_c for r in readings if not isinstance(r.temperature_c, Absent)]:
            parts.append(f"hottest {max(heats):.0f} C")
        return ", ".join(parts)

    def _take_part(self, member: BurnDevice) -> None:
        """Runs one device's part. An engine's process ends with the thread that started it."""
        context = member.context
        context.progress = self._progress.messages_of(str(member.target))
        context.own_processes = self._count_on_card(member)
        try:
            if context.stopped:
                raise Unmeasured(Reason.NOT_REQUESTED, context.stopped.detail)
            load = member.load = BurnLoad(context, member.budget, self._seconds)
            self._meet(member, 1)
            load.run(self._check_halt)
            context.client.stop()  # This frees the memory.
            if not context.failures:  # A faulty card could fail the card that copies to it.
                self._measure_links(member)
            member.unfinished = None
        except Unmeasured as problem:
            self._note_end(member, problem)
        except Exception as error:  # It is no fault of the card, but the card must not pass.
            member.unfinished = Absent(Reason.UNSUPPORTED, first_line(error))
        finally:
            try:
                context.client.stop()
            finally:
                self._arrive(member, math.inf)

    def _note_end(self, member: BurnDevice, problem: Unmeasured) -> None:
        if self._halt.is_set() and problem.absent.reason is Reason.CRASHED:
            return  # The interruption killed it.
        member.unfinished = problem.absent
        if problem.is_fault:
            after = duration_text(member.load.seconds if member.load else 0)
            member.context.fail(f"burn-in, after {after}: {problem.absent.detail}")

    def _count_on_card(self, member: BurnDevice) -> int:
        """Counts the engines on a member's card. Each partition of the card has one."""
        card = member.target.card
        ids = [each.target.card.id for each in self._members if each.target.card]
        return ids.count(card.id) if card else 1

    def _check_halt(self) -> None:
        if self._halt.is_set():
            raise Unmeasured(INTERRUPTED.reason, INTERRUPTED.detail)

    def _arrive(self, member: BurnDevice, step: float) -> None:
        with self._moved:
            member.step = step
            self._moved.notify_all()

    def _meet(self, member: BurnDevice, step: float) -> None:
        """Waits until every other device has reached this step, has passed it, or has ended."""
        self._arrive(member, step)
        with self._moved:
            self._moved.wait_for(lambda: self._halt.is_set() or self._have_reached(step))
        self._check_halt()

    def _measure_links(self, member: BurnDevice) -> None:
        for number, name in enumerate(_LINKS):
            step = 2 + number * (_ROUNDS + 1)
            # The card that copies to this one counts as a process on it.
            member.context.own_processes += name == "peer"
            self._meet(member, step)
            try:
                rate: float | Absent = self._link_rate(member, name, step)
            except Unmeasured as problem:
                self._check_halt()
                if problem.is_fault:
                    detail = f"{name} copies on all cards at once: {problem.absent.detail}"
                    raise Unmeasured(problem.absent.reason, detail) from None
                rate = problem.absent
            member.links[f"{name}_bps"] = rate

    def _link_rate(self, member: BurnDevice, name: str, step: int) -> float | Absent:
        """Times long batches that start together, since a link rests while a batch is checked."""
        context, peer = member.context, None
        if name == "peer":
            if (receiver := self._receivers().get(member)) is None:
                return _NO_PEER
            peer = _route(member, receiver)
            member.links["peer_bus_address"] = receiver.target.address
        elif member.budget.is_shared:
            return NO_HOST_LINK
        meter = Meter(context, WorkSpec(name, member.budget.transfer_bytes(), peer))
        meter.window()
        rates = []
        for number in range(1, _ROUNDS + 1):
            self._meet(member, step + number)
            context.check_safety()
            rates.append(meter.rate_on_host(_round_seconds(self._seconds)))
        context.client.drop(meter.spec)
        return statistics.median(rates)

    def _receivers(self) -> dict[BurnDevice, BurnDevice]:
        """Gives each card the next card that it reaches, so that none receives from two."""
        with self._moved:
            if self._ring is None:
                ring: dict[BurnDevice, BurnDevice] = {}
                left = [each for each in self._members if each.step < math.inf]
                for index, sender in enumerate(left):
                    for other in left[index + 1 :] + left[:index]:
                        if other not in ring.values() and _route(sender, other):
                            ring[sender] = other
                            break
                self._ring = ring
            return self._ring


def _route(sender: BurnDevice, receiver: BurnDevice) -> EngineDevice | None:
    """Returns the receiver as the sender's engine lists it, if the two have a direct link."""
    if receiver.target.address not in sender.peers:
        return None
    own = sender.context.client.device
    return next((r for r in receiver.target.engine_devices if (r.engine, r.kind) == own[:2]), None)
