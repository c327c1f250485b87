"""One backend's workers: a shared one for healthy cards, and one for each card under suspicion.

docs/architecture.md tells the story of a hang and of a crash.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import PENDING, Round
from accelscope.model.tuples import NamedTuple
from accelscope.vendors.catalog import START_CALLS
from accelscope.workers import messages
from accelscope.workers.jobs import CardJob, Job
from accelscope.workers.process import Worker
from accelscope.workers.standby import StandbyWorker
from accelscope.workers.start_times import StartTimes

_STUCK_POLL_SECONDS = 0.02
_HANDOVER_SECONDS = 1.0  # How long a successor waits for a moment with no job in flight.
_TELL_AFTER_SECONDS = 2.0


class WorkerConfig(NamedTuple):
    module: str
    root: str
    timeout: float
    slow_figures: bool
    long_running: bool
    fork: bool
    extra_figures: tuple[str, ...] = ()
    on_slow_start: Callable[[str, float], None] | None = None  # Gets the call and its deadline.
    wakes_cards: bool = False


class Supervisor:
    def __init__(self, orders: WorkerConfig) -> None:
        self._orders = orders
        self.listing = Job()
        self.cards: dict[str, CardJob] = {}
        self._shared: Worker | None = None
        self._start_times = StartTimes(orders.timeout)
        self._on_slow_start = orders.on_slow_start
        self._successor = StandbyWorker(
            self._new_worker, self._start_times, self._attaching_request
        )
        self._lasts = orders.long_running and not orders.fork
        self._round = 0
        self._new_cards_awaited_until = 0.0

    def workers(self) -> list[Worker]:
        own = (card.own_worker for card in self.cards.values())
        everyone = [self._shared, self._successor.worker, *own]
        return [worker for worker in everyone if worker is not None]

    def reopen(self, only_for_other_cards: bool = False) -> None:
        """A library may count its cards only when it starts, so start it anew beside the old."""
        if self._shared and self._lasts and (self._shared.has_listed or not only_for_other_cards):
            self._successor.want(is_needed=not only_for_other_cards)

    def request(self, wait: float, wait_for_retry: float, only_rates: bool = False) -> None:
        """Ask for new readings. A job that hung last time is not worth waiting long for."""
        now = time.monotonic()
        self._round += 1
        self._new_cards_awaited_until = now + wait
        for job in self._jobs():
            if job.is_open and not only_rates:
                job.awaited_until = max(job.awaited_until, now + wait_for_retry)
            if job.is_open or (only_rates and not _lacks_baseline(job)) or self._rests(job, now):
                continue
            hung = job.fault is not None and job.fault.reason is Reason.TIMED_OUT
            job.due = True
            job.awaited_until = now + (wait_for_retry if hung else wait)
        self._hand_out(now)

    def wait_no_longer_than(self, end: float) -> None:
        self._new_cards_awaited_until = min(self._new_cards_awaited_until, end)
        for job in self._jobs():
            job.awaited_until = min(job.awaited_until, end)

    def awaited_until(self) -> float:
        """The time until which some open job is worth waiting for."""
        return max((job.awaited_until for job in self._jobs() if job.is_open), default=0.0)

    def next_alarm(self) -> float:
        """When `advance` has something to do even if no worker speaks."""
        alarm = min(self._successor.alarm, *(job.deadline for job in self._jobs()))
        if self._on_slow_start and (slow := self._longest_starting()):
            alarm = min(alarm, slow.heard_at + _TELL_AFTER_SECONDS)
        if any(job.due and job.is_stuck() for job in self._jobs()):
            return min(alarm, time.monotonic() + _STUCK_POLL_SECONDS)
        return min(alarm, self._stall_deadline())

    def advance(self) -> None:
        now = time.monotonic()  # Taken first: what arrived before a deadline is never late.
        for worker in self.workers():
            if worker is self._successor.worker:
                continue
            for message in worker.receive():
                if not worker.was_killed:
                    self._on_message(worker, message)
            if worker.hung_up and not worker.was_killed:
                self._handle_crash(worker)
        self._allow_for_starts()
        self._tell_of_a_slow_start(now)
        self._enforce_deadlines(now)
        self._successor.advance(now)
        self._hand_over(now)
        self._hand_out(time.monotonic())

    def stop(self) -> None:
        self._successor.cancel()
        for worker in self.workers():
            self._kill(worker)
        for job in self._jobs():
            job.settle()

    def stand_down(self, why: Absent) -> None:
        """Closes the driver until the next request. The cards keep their identity alone."""
        self.stop()
        for card in self.cards.values():
            card.fail(why)

    def _jobs(self) -> list[Job]:
        return [self.listing, *self.cards.values()]

    def _jobs_on(self, worker: Worker) -> list[Job]:
        return [job for job in self._jobs() if job.runs_on is worker]

    def _rests(self, job: Job, now: float) -> bool:
        """Whether a job that failed must sit this round out."""
        if job.fault is None:
            return False
        if not isinstance(job, CardJob):
            return now < job.retry_at
        if not job.alone:
            return self.listing.fault is not None and not self.listing.is_open
        if job.own_worker is None:
            return now < job.retry_at
        if now >= job.retry_at:  # It answers, with errors: perhaps a fresh library does better.
            self._kill(job.own_worker)
            job.back_off(now)
        return False

    def _hand_over(self, now: float) -> None:
        successor, old = self._successor, self._shared
        if successor.cards is None or old is None:
            return
        if not successor.is_needed and successor.cards == list(self.cards):
            successor.cancel()
        elif not (jobs := self._jobs_on(old)) or now >= successor.ready_since + _HANDOVER_SECONDS:
            self.listing.answers, heir = successor.answers, successor.take()
            self._kill(old)
            self._shared = heir
            for job in jobs:
                job.due, job.deadline = True, math.inf

    def _hand_out(self, now: float) -> None:
        deadline = now + self._orders.timeout
        ready = []
        for job in self._jobs():
            if job.due and job.is_stuck():
                job.deadline = min(job.deadline, deadline)
            elif job.due:
                ready.append(job)
        together = [job for job in ready if isinstance(job, CardJob) and not job.alone]
        if self.listing in ready or (together and not self._shared and not self.listing.is_open):
            self._shared = self._shared or self._spawn(self.listing)
            if self._shared:
                self.listing.hand_to(self._shared, deadline)
                self._send_jobs(self._shared, [self.listing])
        elif together and self._shared and not self.listing.is_open:
            for card in together:
                card.hand_to(self._shared, deadline)
            self._send_jobs(self._shared, [*together])
        for job in ready:
            if isinstance(job, CardJob) and job.alone:
                job.own_worker = job.own_worker or self._spawn(job)
                if job.own_worker:
                    job.hand_to(job.own_worker, deadline)
                    self._send_jobs(job.own_worker, [job])

    def _new_worker(self) -> Worker:
        orders = self._orders
        return Worker(orders.module, Host(orders.root, orders.wakes_cards), orders.fork)

    def _spawn(self, job: Job) -> Worker | None:
        job.answers = {}
        try:
            return self._new_worker()
        except OSError as error:
            self._fail(job, Absent(Reason.DRIVER_ERROR, f"no worker could start: {error}"))
            return None

    def _send_jobs(self, worker: Worker, jobs: list[Job]) -> None:
        if not worker.opened:
            return  # They are sent when it has.
        cards = [job for job in jobs if isinstance(job, CardJob)]
        if self.listing in jobs:
            worker.send(messages.List())
        if cards:
            for card in cards:
                card.answers, card.attaching_since = {}, None
            worker.send(self._read_request(cards))

    def _read_request(self, cards: list[CardJob]) -> messages.Read:
        keys, orders = tuple(card.key for card in cards), self._orders
        this_round = Round(
            self._round,
            keys,
            orders.slow_figures,
            orders.long_running,
            orders.timeout,
            extra_figures=orders.extra_figures,
        )
        return messages.Read(this_round, {card.key: card.baseline for card in cards})

    def _attaching_request(self, keys: list[str]) -> messages.Read | None:
        """A reading that makes a successor attach the healthy cards, if that takes long."""
        if not self._start_times.attaches_slowly:
            return None
        cards = [card for card in self.cards.values() if card.key in keys and not card.fault]
        return self._read_request(cards) if cards else None

    def _on_message(self, worker: Worker, message: object) -> None:
        if type(message) is tuple:
            self._on_answers(worker, message)
        elif isinstance(message, messages.Identified | messages.Result):
            card = self.cards.get(message.card)
            if card is None or card.runs_on is not worker:
                return  # A call that we gave up on has returned after all.
            if isinstance(message, messages.Result):
                self._on_attached(worker, card)
                self._on_result(card, message)
            else:
                card.identify(message.identity)
        elif isinstance(message, messages.Listed):
            self._on_list(worker, message.cards)
        elif isinstance(message, messages.Opened):
            self._on_opened(worker, message.refusal)

    def _on_answers(self, worker: Worker, answered: messages.Answered) -> None:
        card, answers, thread = answered
        job: Job | None
        if card is not None:
            job = self.cards.get(card)
        else:
            job = (
                self.listing if worker is self._shared else next(iter(self._jobs_on(worker)), None)
            )
        if job is not None and job.runs_on is worker:
            if isinstance(job, CardJob) and worker.opened and job.key not in worker.attached:
                calls = [call for call, answer in answers.items() if answer == PENDING]
                if calls and calls[-1].startswith(START_CALLS):
                    job.attaching_since = job.attaching_since or time.monotonic()
                elif job.attaching_since:
                    self._on_attached(worker, job, is_final=False)
            elif job.start_allowance is not None:
                self._start_times.opened(time.monotonic() - job.heard_at)
            job.hear(answers, thread, self._orders.timeout)

    def _on_attached(self, worker: Worker, card: CardJob, is_final: bool = True) -> None:
        """A first reading may look up several handles. Its result ends the card's start."""
        if card.attaching_since is not None:
            self._start_times.attached(card.attaching_since, time.monotonic())
            card.attaching_since = None
        if is_final:
            worker.attached.add(card.key)
            card.missed_starts = 0

    def _allow_for_starts(self) -> None:
        """Replaces a call's deadline with the start's, for each job that waits for a start."""
        times = self._start_times
        for job in self._jobs():
            if (worker := job.runs_on) is None:
                continue
            if not worker.opened or (job is self.listing and not worker.has_listed):
                job.start_allowance = times.to_open(job.missed_starts)
                job.wait_until(job.heard_at + job.start_allowance)
            elif isinstance(job, CardJob) and job.attaching_since is not None:
                job.start_allowance = times.to_attach(job.missed_starts)
                job.wait_until(max(job.heard_at, times.last_attached) + job.start_allowance)
        # The library may hold its lock while it attaches a card, and the other calls then wait.
        if self._shared and (attaching := self._attaching_on(self._shared)):
            for job in self._jobs_on(self._shared):
                if job.start_allowance is None and times.attaches_slowly:
                    job.wait_until(max(card.deadline for card in attaching) + self._orders.timeout)

    def _attaching_on(self, worker: Worker) -> list[CardJob]:
        cards = self.cards.values()
        return [card for card in cards if card.runs_on is worker and card.attaching_since]

    def _longest_starting(self) -> Job | None:
        starting = (job for job in self._jobs() if job.start_allowance is not None)
        return min(starting, key=lambda job: job.heard_at, default=None)

    def _tell_of_a_slow_start(self, now: float) -> None:
        slow = self._longest_starting() if self._on_slow_start else None
        if self._on_slow_start and slow and now >= slow.heard_at + _TELL_AFTER_SECONDS:
            self._on_slow_start(slow.call_in_progress(), slow.start_allowance or 0.0)
            self._on_slow_start = None

    def _on_opened(self, worker: Worker, refusal: Absent | None) -> None:
        waiting = self._jobs_on(worker)
        if refusal is not None:
            self._kill(worker)
            for job in waiting:
                self._fail(job, refusal)
            return
        worker.opened = True
        for job in waiting:
            job.hand_to(worker, time.monotonic() + self._orders.timeout)
        self._send_jobs(worker, waiting)

    def _on_list(self, worker: Worker, keys: list[str] | Absent) -> None:
        if isinstance(keys, Absent):
            self._kill(worker)
            self._fail(self.listing, keys)
            return
        recovered = self.listing.fault is not None
        self.listing.fault, self.listing.missed_starts, worker.has_listed = None, 0, True
        self.listing.settle()
        known, self.cards = self.cards, {}
        for position, key in enumerate(keys):
            is_new = key not in known
            card = self.cards[key] = known.pop(key) if key in known else CardJob(key)
            card.position = position
            if is_new or (recovered and not card.alone):
                card.due, card.awaited_until = True, self._new_cards_awaited_until
        for gone in known.values():
            if gone.runs_on is not None:
                self.cards[gone.key] = gone  # Its answer is still to come.
            elif gone.own_worker:
                gone.own_worker.kill()

    def _on_result(self, card: CardJob, result: messages.Result) -> None:
        was_faulty = card.alone and card.fault is not None
        card.record(result)
        if card.needs_a_fresh_driver:
            if not card.alone:
                card.alone = True
                card.back_off(time.monotonic())
                card.retry_at = min(card.retry_at, result.ended)
        elif was_faulty:
            self.reopen()  # The shared library met the card while it was faulty.
        elif card.own_worker and self._shared_is_fit():
            self._kill(card.own_worker)
            card.alone = False

    def _shared_is_fit(self) -> bool:
        is_open = self._shared is not None and self._shared.opened
        return is_open and self.listing.fault is None and not self._successor.is_needed

    def _handle_crash(self, worker: Worker) -> None:
        jobs, was_shared = self._jobs_on(worker), worker is self._shared
        self._kill(worker)
        if was_shared and any(isinstance(job, CardJob) for job in jobs):
            self._isolate(jobs)
        elif jobs:
            detail = f"the worker {worker.cause_of_death()} in {jobs[0].call_in_progress()}"
            self._fail(jobs[0], Absent(Reason.CRASHED, detail))

    def _stall_deadline(self) -> float:
        """Several silent jobs may be one hung card that holds a lock of the library."""
        if self._shared is None or len(self._jobs_on(self._shared)) < 2:
            return math.inf
        newest_job = max(job.heard_at for job in self._jobs_on(self._shared))
        quiet_since = max(self._shared.last_heard, newest_job)
        if self._attaching_on(self._shared):
            return quiet_since + self._start_times.to_stall()
        return quiet_since + self._orders.timeout / 2

    def _enforce_deadlines(self, now: float) -> None:
        if self._shared and now >= self._stall_deadline():
            jobs = self._jobs_on(self._shared)
            self._kill(self._shared)
            self._isolate(jobs)
        for late in [job for job in self._jobs() if now >= job.deadline]:
            detail = late.why_late(self._orders.timeout)
            late.missed_starts += late.start_allowance is not None
            if self._can_leave_behind(late):
                late.lose_worker()
                self.reopen()
            elif late.runs_on:
                bystanders = [job for job in self._jobs_on(late.runs_on) if now < job.deadline]
                self._kill(late.runs_on)
                self._isolate(bystanders)
            if now >= late.deadline:
                self._fail(late, Absent(Reason.TIMED_OUT, detail))

    def _can_leave_behind(self, late: Job) -> bool:
        """Whether its worker still serves other cards, and so should until it has a successor."""
        if not self._lasts or late.runs_on is not self._shared or not isinstance(late, CardJob):
            return False
        served = (card for card in self.cards.values() if card is not late and not card.alone)
        return self._shared is not None and any(card.fault is None for card in served)

    def _isolate(self, jobs: list[Job]) -> None:
        """Their worker is gone, and any of them may be to blame. Ask each again, alone."""
        for job in jobs:
            job.due, job.deadline = True, time.monotonic() + self._orders.timeout
            if isinstance(job, CardJob):
                job.alone = True

    def _kill(self, worker: Worker) -> None:
        worker.kill()
        for job in self._jobs_on(worker):
            job.lose_worker()
        if worker is self._shared:
            self._shared = None
            self._successor.cancel()  # The next worker is as fresh.
        for card in self.cards.values():
            if card.own_worker is worker:
                card.own_worker = None

    def _fail(self, job: Job, why: Absent) -> None:
        job.back_off(time.monotonic())
        if isinstance(job, CardJob):
            job.alone = True
            job.fail(why)
            return
        job.fault = why
        job.settle()
        for card in self.cards.values():
            if not card.alone:
                card.fail(why)


def _lacks_baseline(job: Job) -> bool:
    return (
        isinstance(job, CardJob)
        and job.result is not None
        and job.result.reading.baseline_wait is not None
    )
