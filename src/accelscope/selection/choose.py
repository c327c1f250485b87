"""Picks and claims the least used cards that qualify, and waits for them if asked to.

`pick` is the loop. Each round takes a reading, sorts its cards into qualified and rejected
(`assess`), and tries to claim the best of those that no earlier command is waiting for.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from accelscope.host.claims import Claims
from accelscope.host.files import Host
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS, Settings
from accelscope.selection.assessment import (
    Candidates,
    VendorCandidates,
    assess,
    backends_to_wake,
    check_names,
)
from accelscope.selection.candidates import Rejection
from accelscope.selection.queue import Queue, selection_lock
from accelscope.selection.request import Criteria, Selection, TooFewAccelerators
from accelscope.selection.shortage import (
    explanation_of,
    verdicts_of,
    why_claimed,
    worth_waiting_for,
)

POLL_SECONDS = 1.0
_INTERVALS_FOR_A_RESET = 5
_ATTEMPTS = 6
_MAX_PAUSE_SECONDS = 0.08


def pick(
    settings: Settings,
    criteria: Criteria,
    claims: Claims,
    *,
    claim: bool,
    queues: bool = False,
    max_wait: float = 0.0,
    interval: float = POLL_SECONDS,
    on_wait: Callable[[str], None] | None = None,
    on_several_manufacturers: Callable[[Selection], None] | None = None,
) -> Selection:
    """Returns a selection that meets the criteria, or raises TooFewAccelerators.

    It retries for up to `max_wait` seconds, and calls `on_wait` once with the reason. A caller that
    claims leaves a card to those that were already queued for it, and with `queues` it joins them
    while it waits. No driver is left open when it returns.
    """
    deadline = time.monotonic() + max_wait
    limits = (criteria.min_free_bytes, criteria.max_utilization_percent, criteria.caps)
    if max_wait and limits == (None, None, None):
        # Without a limit every card qualifies, so there would be nothing to wait for.
        criteria = criteria._replace(free=True)
    settings = settings._replace(manufacturers=criteria.manufacturers)
    queue = Queue(Host(settings.host_root)) if claim else None
    try:
        with contextlib.ExitStack() as open_drivers:
            sampler = open_drivers.enter_context(Sampler(settings))
            are_names_checked = False
            while True:
                snapshot = sampler.sample(BASELINE_SECONDS)
                assessment = assess(sampler, criteria, os.environ, claims.tag)
                if asleep := {*backends_to_wake(sampler, criteria, assessment)} - {*settings.wake}:
                    open_drivers.close()
                    settings = settings._replace(wake=(*settings.wake, *asleep))
                    sampler = open_drivers.enter_context(Sampler(settings))
                    continue
                if not are_names_checked:
                    check_names(criteria, list(snapshot.accelerators))
                    are_names_checked = True
                chooser = _Chooser(sampler, criteria, claims, queue, assessment)
                if selection := chooser.choose():
                    is_open = len(assessment.groups) > 1 and not criteria.devices
                    if on_several_manufacturers and is_open:
                        on_several_manufacturers(selection)
                    return selection
                verdicts = verdicts_of(chooser.assessment, chooser.withheld())
                explanation = explanation_of(criteria, verdicts, snapshot)
                if time.monotonic() >= deadline or not verdicts:
                    raise TooFewAccelerators(explanation)
                if not (possible := worth_waiting_for(verdicts, criteria.cards)):
                    raise TooFewAccelerators(f"{explanation}\nwaiting would not change that")
                if queue and queues:
                    queue.wait_for([assessment.claim_names(each)[0] for each in possible])
                if on_wait:
                    on_wait(explanation)
                    on_wait = None
                pause = interval
                if any(card.unhealthy is True for card in assessment.cards):
                    sampler.close()  # An open driver would block the reset that the card needs.
                    pause *= _INTERVALS_FOR_A_RESET
                time.sleep(max(min(pause, deadline - time.monotonic()), 0))
    except BaseException:
        claims.release()
        raise
    finally:
        if queue:
            queue.leave()


class _Chooser:
    """Picks cards from one reading. With a `queue` it claims them too."""

    def __init__(
        self,
        sampler: Sampler,
        criteria: Criteria,
        claims: Claims,
        queue: Queue | None,
        assessment: Candidates,
    ) -> None:
        self.assessment = assessment
        self._sampler = sampler
        self._criteria = criteria
        self._claims = claims
        self._queue = queue

    def choose(self) -> Selection | None:
        """Returns enough cards of one vendor, or None.

        Two callers may each claim what the other needs. Each then releases all, and retries after a
        random delay.
        """
        for attempt in range(_ATTEMPTS):
            if not (groups := self._groups_with_enough()):
                break
            if not self._queue:
                return self._selection(groups[0])
            if attempt:
                time.sleep(os.urandom(1)[0] / 255 * _MAX_PAUSE_SECONDS)
            with selection_lock(self._sampler.host):
                self._assess_again()
                for group in self._groups_with_enough():
                    if self._claim(group):
                        return self._selection(group)
                    self._claims.release()
        return None

    def withheld(self) -> dict[str, Rejection]:
        """Maps the id of each qualified candidate that is claimed or waited for to the reason."""
        qualified = self.assessment.qualified
        names = {each.id: self.assessment.claim_names(each) for each in qualified}
        taken = self._claims.taken([name for own in names.values() for name in own])
        ahead = self._queue.ahead([own[0] for own in names.values()]) if self._queue else {}
        withheld = {}
        for each in qualified:
            if taken.intersection(names[each.id]):
                withheld[each.id] = why_claimed(each)
            elif who := ahead.get(names[each.id][0]):
                withheld[each.id] = Rejection(f"{who} came first, and is waiting for it")
        return withheld

    def _groups_with_enough(self) -> list[VendorCandidates]:
        """Returns the best cards of each vendor that has enough, the best vendor first."""
        count, withheld = self._criteria.cards, self.withheld()
        groups = (
            VendorCandidates(numbering, [each for each in own if each.id not in withheld][:count])
            for numbering, own in self.assessment.groups
        )
        # Rank vendors by the worst card that each would give. Ties keep the catalog's order.
        enough = (group for group in groups if len(group.candidates) == count)
        return sorted(enough, key=lambda group: group.candidates[-1].use[:2])

    def _claim(self, group: VendorCandidates) -> bool:
        """Claims the cards or the shares, and then checks that nothing else was promised meanwhile.

        `slice create` promises and then reads the claims, and other callers do as this one does, so
        of any two at least one sees the other.
        """
        caps, claims = self._criteria.caps, self._claims
        names = [(each, n) for each in group.candidates for n in self.assessment.claim_names(each)]
        for candidate, name in names:
            total = candidate.card.memory_total_bytes
            if caps and isinstance(total, int):
                is_taken = claims.take_share(name, caps.bytes_of(total), caps.cores_percent)
            else:
                is_taken = claims.take(name)
            if not is_taken:
                return False
        if caps and claims.taken(name for _, name in names):
            return False
        self._assess_again()
        qualified = {each.id for each in self.assessment.qualified}
        return all(each.id in qualified for each in group.candidates)

    def _assess_again(self) -> None:
        self.assessment = assess(self._sampler, self._criteria, os.environ, self._claims.tag)

    def _selection(self, group: VendorCandidates) -> Selection:
        candidates = group.numbering.ordered(group.candidates)
        environment = group.numbering.environment_for(candidates)
        variable, value = next(iter(environment.items()))
        cards = tuple(candidate.card for candidate in candidates)
        return Selection(
            cards[0].manufacturer,
            cards,
            candidates[0].partition,
            variable,
            value,
            environment,
            self._claims.release,
        )
