"""Manages one backend's worker processes: assigns jobs, enforces timeouts and retries failures.

Healthy cards share one worker. A card that has hung, crashed or failed gets its own worker, so that
it cannot harm the others. "A hang or a crash" in docs/architecture.md describes the rules.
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
_HANDOVER_SECONDS = 1.0  # How long the standby waits for a moment with no job running.
_REPORT_AFTER_SECONDS = 2.0


class WorkerConfig(NamedTuple):
    """The settings that a supervisor starts its workers with."""

    module: str
    root: str
    timeout: float
    slow_figures: bool
    long_running: bool
    fork: bool
    extra_figures: tuple[str, ...] = ()
    on_slow_start: Callable[[str, float], None] | None = None  # Gets the call and its deadline.
    wakes_cards: bool = False
    keeps_call_logs: bool = True
    # The driver looks each card up anew as it reads it, and uses nothing from its last list.
    may_skip_listing: bool = False


class Supervisor:
    """The state machine for one backend's workers and jobs.

    `request` asks for a round of readings, and `poll.listen` calls `advance` until they have
    arrived. The results are then in `cards`.
    """

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self.listing = Job()
        self.cards: dict[str, CardJob] = {}
        self._shared: Worker | None = None
        self._start_times = StartTimes(config.timeout)
        self._on_slow_start = config.on_slow_start
        self._standby = StandbyWorker(self._new_worker, self._start_times, self._attaching_request)
        self._uses_standby = config.long_running and not config.fork
        self._round = 0
        self._skips_listing = False
        self._new_cards_awaited_until = 0.0

    def workers(self) -> list[Worker]:
        own = (card.own_worker for card in self.cards.values())
        workers = [self._shared, self._standby.worker, *own]
        return [worker for worker in workers if worker is not None]

    def reopen(self, only_for_other_cards: bool = False) -> None:
        """Starts a standby worker that opens the library again, to replace the shared worker.

        A library may count its cards only when it is opened. With `only_for_other_cards`, the new
        worker takes over only if its list of cards differs.
        """
        if (
            self._shared
            and self._uses_standby
            and (self._shared.has_listed or not only_for_other_cards)
        ):
            self._standby.want(is_needed=not only_for_other_cards)

    def request(
        self, wait: float, wait_for_retry: float, only_rates: bool = False, lists_cards: bool = True
    ) -> None:
        """Starts a round of readings, to be waited for up to `wait` seconds.

        A job that timed out last time, or is still running, is waited for only `wait_for_retry`
        seconds. With `only_rates`, only the cards that lack a baseline are read. Without
        `lists_cards`, a driver that allows it lists its cards only if one fails or changes.
        """
        now = time.monotonic()
        self._round += 1
        self._new_cards_awaited_until = now + wait
        has_list = self._shared is not None and self._shared.has_listed and not self.listing.fault
        may_skip = self._config.may_skip_listing and has_list and not self.listing.is_open
        self._skips_listing = may_skip and not lists_cards
        for job in self.cards.values() if self._skips_listing else self._jobs():
            if job.is_open and not only_rates:
                job.awaited_until = max(job.awaited_until, now + wait_for_retry)
            if (
                job.is_open
                or (only_rates and not _lacks_baseline(job))
                or self._is_backing_off(job, now)
            ):
                continue
            hung = job.fault is not None and job.fault.reason is Reason.TIMED_OUT
            job.due = True
            job.awaited_until = now + (wait_for_retry if hung else wait)
        self._dispatch(now)

    def wait_no_longer_than(self, end: float) -> None:
        self._new_cards_awaited_until = min(self._new_cards_awaited_until, end)
        for job in self._jobs():
            job.awaited_until = min(job.awaited_until, end)

    def awaited_until(self) -> float:
        """Returns the latest time until which an unfinished job should be waited for."""
        return max((job.awaited_until for job in self._jobs() if job.is_open), default=0.0)

    def next_wake_time(self) -> float:
        """Returns the time at which `advance` must run even if no message arrives."""
        wake_at = min(self._standby.wake_at, *(job.deadline for job in self._jobs()))
        if self._on_slow_start and (slow := self._longest_starting()):
            wake_at = min(wake_at, slow.progress_at + _REPORT_AFTER_SECONDS)
        if any(job.due and job.is_stuck for job in self._jobs()):
            return min(wake_at, time.monotonic() + _STUCK_POLL_SECONDS)
        return min(wake_at, self._stall_deadline())

    def advance(self) -> None:
        """Handles new messages, crashes and timeouts, and assigns the jobs that are due."""
        # Read the clock first, so that a message that came in time is never counted as late.
        now = time.monotonic()
        for worker in self.workers():
            if worker is self._standby.worker:
                continue
            for message in worker.receive():
                if not worker.was_killed:
                    self._on_message(worker, message)
            if worker.hung_up and not worker.was_killed:
                self._handle_crash(worker)
        for job in self._jobs():
            job.check_stuck()
        self._allow_for_starts()
        self._report_slow_start(now)
        self._enforce_deadlines(now)
        self._standby.advance(now)
        self._promote_standby(now)
        self._dispatch(time.monotonic())

    def stop(self) -> None:
        """Kills all workers, and cancels all jobs."""
        self._standby.cancel()
        for worker in self.workers():
            self._kill(worker)
        for job in self._jobs():
            job.finish()

    def release(self, why: Absent) -> None:
        """Closes the driver until the next request. Each card keeps only its identity."""
        self.stop()
        for card in self.cards.values():
            card.fail(why)

    def _jobs(self) -> list[Job]:
        return [self.listing, *self.cards.values()]

    def _jobs_on(self, worker: Worker) -> list[Job]:
        return [job for job in self._jobs() if job.runs_on is worker]

    def _is_backing_off(self, job: Job, now: float) -> bool:
        """Whether a job that failed must skip this round."""
        if job.fault is None:
            return False
        if not isinstance(job, CardJob):
            return now < job.retry_at
        if not job.is_isolated:
            return self.listing.fault is not None and not self.listing.is_open
        if job.own_worker is None:
            return now < job.retry_at
        # The card answers with errors. A newly opened library may do better.
        if now >= job.retry_at:
            self._kill(job.own_worker)
            job.back_off(now)
        return False

    def _promote_standby(self, now: float) -> None:
        """Replaces the shared worker with the standby worker, once the standby is ready."""
        standby, old = self._standby, self._shared
        if standby.cards is None or old is None:
            return
        if not standby.is_needed and standby.cards == list(self.cards):
            standby.cancel()
        elif not (jobs := self._jobs_on(old)) or now >= standby.ready_since + _HANDOVER_SECONDS:
            self.listing.answers, replacement = standby.answers, standby.take()
            self._kill(old)
            self._shared = replacement
            for job in jobs:
                job.due, job.deadline = True, math.inf

    def _dispatch(self, now: float) -> None:
        """Assigns each due job to a worker, and spawns workers as needed."""
        deadline = now + self._config.timeout
        ready = []
        for job in self._jobs():
            if job.due and job.is_stuck:
                job.deadline = min(job.deadline, deadline)
            elif job.due:
                ready.append(job)
        together = [job for job in ready if isinstance(job, CardJob) and not job.is_isolated]
        if self.listing in ready or (together and not self._shared and not self.listing.is_open):
            self._shared = self._shared or self._spawn(self.listing)
            if self._shared:
                self.listing.assign_to(self._shared, deadline)
                self._send_jobs(self._shared, [self.listing])
        elif together and self._shared and not self.listing.is_open:
            for card in together:
                card.assign_to(self._shared, deadline)
            self._send_jobs(self._shared, [*together])
        for job in ready:
            if isinstance(job, CardJob) and job.is_isolated:
                job.own_worker = job.own_worker or self._spawn(job)
                if job.own_worker:
                    job.assign_to(job.own_worker, deadline)
                    self._send_jobs(job.own_worker, [job])

    def _new_worker(self) -> Worker:
        config = self._config
        return Worker(config.module, Host(config.root, config.wakes_cards), config.fork)

    def _spawn(self, job: Job) -> Worker | None:
        job.answers = {}
        try:
            return self._new_worker()
        except OSError as error:
            self._fail(job, Absent(Reason.DRIVER_ERROR, f"no worker could start: {error}"))
            return None

    def _send_jobs(self, worker: Worker, jobs: list[Job]) -> None:
        if not worker.opened:
            return  # `_on_opened` sends the jobs.
        cards = [job for job in jobs if isinstance(job, CardJob)]
        if self.listing in jobs:
            worker.send(messages.List())
        if cards:
            for card in cards:
                card.answers, card.attaching_since = {}, None
            worker.send(self._read_request(cards))

    def _read_request(self, cards: list[CardJob]) -> messages.Read:
        keys, config = tuple(card.key for card in cards), self._config
        this_round = Round(
            self._round,
            keys,
            config.slow_figures,
            config.long_running,
            config.timeout,
            config.extra_figures,
            config.keeps_call_logs,
        )
        return messages.Read(this_round, {card.key: card.baseline for card in cards})

    def _attaching_request(self, keys: list[str]) -> messages.Read | None:
        """Returns a reading that makes the standby attach the healthy cards, if that is slow."""
        if not self._start_times.attaches_slowly:
            return None
        cards = [card for card in self.cards.values() if card.key in keys and not card.fault]
        return self._read_request(cards) if cards else None

    def _on_message(self, worker: Worker, message: object) -> None:
        if type(message) is tuple:
            self._on_progress(worker, message)
        elif isinstance(message, messages.Identified | messages.Result):
            card = self.cards.get(message.card)
            if card is None or card.runs_on is not worker:
                return  # A call that was abandoned has returned after all.
            if isinstance(message, messages.Result):
                self._on_attached(worker, card)
                self._on_result(card, message)
            elif card.identify(message.identity):  # A new card may have moved the others up.
                self._list_after_all()
        elif isinstance(message, messages.Listed):
            self._on_list(worker, message.cards)
        elif isinstance(message, messages.Opened):
            self._on_opened(worker, message.error)

    def _on_progress(self, worker: Worker, progress: messages.Progress) -> None:
        card, answers, thread = progress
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
                self._start_times.opened(time.monotonic() - job.progress_at)
            job.record_progress(answers, thread, self._config.timeout)

    def _on_attached(self, worker: Worker, card: CardJob, is_final: bool = True) -> None:
        """Records that a card's handle look-up has returned.

        A first reading may look up several handles, so only its result (`is_final`) ends the card's
        start.
        """
        if card.attaching_since is not None:
            self._start_times.attached(card.attaching_since, time.monotonic())
            card.attaching_since = None
        if is_final:
            worker.attached.add(card.key)
            card.missed_starts = 0

    def _allow_for_starts(self) -> None:
        """Gives the longer start timeout to each job that is waiting for the driver to start."""
        times = self._start_times
        for job in self._jobs():
            if (worker := job.runs_on) is None:
                continue
            if not worker.opened or (job is self.listing and not worker.has_listed):
                job.start_allowance = times.to_open(job.missed_starts)
                job.wait_until(job.progress_at + job.start_allowance)
            elif isinstance(job, CardJob) and job.attaching_since is not None:
                job.start_allowance = times.to_attach(job.missed_starts)
                job.wait_until(max(job.progress_at, times.last_attached) + job.start_allowance)
        # The library may hold its lock while it attaches a card, and the other calls then wait.
        if self._shared and (attaching := self._attaching_on(self._shared)):
            for job in self._jobs_on(self._shared):
                if job.start_allowance is None and times.attaches_slowly:
                    job.wait_until(max(card.deadline for card in attaching) + self._config.timeout)

    def _attaching_on(self, worker: Worker) -> list[CardJob]:
        cards = self.cards.values()
        return [card for card in cards if card.runs_on is worker and card.attaching_since]

    def _longest_starting(self) -> Job | None:
        starting = (job for job in self._jobs() if job.start_allowance is not None)
        return min(starting, key=lambda job: job.progress_at, default=None)

    def _report_slow_start(self, now: float) -> None:
        slow = self._longest_starting() if self._on_slow_start else None
        if self._on_slow_start and slow and now >= slow.progress_at + _REPORT_AFTER_SECONDS:
            self._on_slow_start(slow.call_in_progress(), slow.start_allowance or 0.0)
            self._on_slow_start = None

    def _on_opened(self, worker: Worker, error: Absent | None) -> None:
        waiting = self._jobs_on(worker)
        if error is not None:
            self._kill(worker)
            for job in waiting:
                self._fail(job, error)
            return
        worker.opened = True
        for job in waiting:
            job.assign_to(worker, time.monotonic() + self._config.timeout)
        self._send_jobs(worker, waiting)

    def _on_list(self, worker: Worker, keys: list[str] | Absent) -> None:
        if isinstance(keys, Absent):
            self._kill(worker)
            self._fail(self.listing, keys)
            return
        recovered = self.listing.fault is not None
        self.listing.fault, self.listing.missed_starts, worker.has_listed = None, 0, True
        self.listing.finish()
        known, self.cards = self.cards, {}
        for position, key in enumerate(keys):
            is_new = key not in known
            card = self.cards[key] = known.pop(key) if key in known else CardJob(key)
            card.position = position
            if is_new or (recovered and not card.is_isolated):
                card.due, card.awaited_until = True, self._new_cards_awaited_until
        for gone in known.values():
            if gone.runs_on is not None:
                self.cards[gone.key] = gone  # The card's reading is still running.
            elif gone.own_worker:
                gone.own_worker.kill()

    def _on_result(self, card: CardJob, result: messages.Result) -> None:
        was_faulty = card.is_isolated and card.fault is not None
        card.record(result)
        if card.fault:  # The card may have been removed.
            self._list_after_all()
        if card.needs_reopening:
            if not card.is_isolated:
                card.is_isolated = True
                card.back_off(time.monotonic())
                card.retry_at = min(card.retry_at, result.ended)
        elif was_faulty:
            self.reopen()  # The shared worker opened the library while the card was faulty.
        elif card.own_worker and self._shared_is_healthy():
            self._kill(card.own_worker)
            card.is_isolated = False

    def _list_after_all(self) -> None:
        """Asks for the list of cards in this round, if the round began without that."""
        if self._skips_listing:
            self._skips_listing, self.listing.due = False, True
            self.listing.awaited_until = self._new_cards_awaited_until

    def _shared_is_healthy(self) -> bool:
        is_open = self._shared is not None and self._shared.opened
        return is_open and self.listing.fault is None and not self._standby.is_needed

    def _handle_crash(self, worker: Worker) -> None:
        jobs, was_shared = self._jobs_on(worker), worker is self._shared
        self._kill(worker)
        if was_shared and any(isinstance(job, CardJob) for job in jobs):
            self._isolate(jobs)
        elif jobs:
            detail = f"the worker {worker.cause_of_death()} in {jobs[0].call_in_progress()}"
            self._fail(jobs[0], Absent(Reason.CRASHED, detail))

    def _stall_deadline(self) -> float:
        """Returns the time at which a silent shared worker is killed and its jobs are isolated.

        When several jobs are silent, one hung card may be holding a lock of the library.
        """
        if self._shared is None or len(self._jobs_on(self._shared)) < 2:
            return math.inf
        newest_job = max(job.progress_at for job in self._jobs_on(self._shared))
        quiet_since = max(self._shared.last_message_at, newest_job)
        if self._attaching_on(self._shared):
            return quiet_since + self._start_times.to_stall()
        return quiet_since + self._config.timeout / 2

    def _enforce_deadlines(self, now: float) -> None:
        if self._shared and now >= self._stall_deadline():
            jobs = self._jobs_on(self._shared)
            self._kill(self._shared)
            self._isolate(jobs)
        for late in [job for job in self._jobs() if now >= job.deadline]:
            detail = late.why_late(self._config.timeout)
            late.missed_starts += late.start_allowance is not None
            if self._can_keep_worker(late):
                late.lose_worker()
                self.reopen()
            elif late.runs_on:
                others = [job for job in self._jobs_on(late.runs_on) if now < job.deadline]
                self._kill(late.runs_on)
                self._isolate(others)
            if now >= late.deadline:
                self._fail(late, Absent(Reason.TIMED_OUT, detail))

    def _can_keep_worker(self, late: Job) -> bool:
        """Whether the late job's worker still serves healthy cards, and can stay until replaced."""
        if (
            not self._uses_standby
            or late.runs_on is not self._shared
            or not isinstance(late, CardJob)
        ):
            return False
        served = (card for card in self.cards.values() if card is not late and not card.is_isolated)
        return self._shared is not None and any(card.fault is None for card in served)

    def _isolate(self, jobs: list[Job]) -> None:
        """Retries each job in its own worker, to find which card made the shared worker fail."""
        for job in jobs:
            job.due, job.deadline = True, time.monotonic() + self._config.timeout
            if isinstance(job, CardJob):
                job.is_isolated = True

    def _kill(self, worker: Worker) -> None:
        worker.kill()
        for job in self._jobs_on(worker):
            job.lose_worker()
        if worker is self._shared:
            self._shared = None
            self._standby.cancel()  # The next shared worker opens the library anew in any case.
        for card in self.cards.values():
            if card.own_worker is worker:
                card.own_worker = None

    def _fail(self, job: Job, why: Absent) -> None:
        """Records a job's failure. If the listing failed, so do the cards on the shared worker."""
        job.back_off(time.monotonic())
        if isinstance(job, CardJob):
            job.is_isolated = True
            job.fail(why)
            return
        job.fault = why
        job.finish()
        for card in self.cards.values():
            if not card.is_isolated:
                card.fail(why)


def _lacks_baseline(job: Job) -> bool:
    return (
        isinstance(job, CardJob)
        and job.result is not None
        and job.result.reading.baseline_wait is not None
    )
