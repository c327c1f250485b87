"""Runs the notifications in threads: one that reviews statuses, and one for each receiver.

The agent's event loop only hands over statuses and reads counters, so neither a receiver nor the
disk can delay a reading.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from accelscope.agent.metrics import Family, MetricSet, labels_of
from accelscope.agent.notifications.conditions import NodeStatus
from accelscope.agent.notifications.receivers import Receiver
from accelscope.agent.notifications.state import Message, StateFile
from accelscope.agent.notifications.tracker import ConditionTracker

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 2.0, 300.0
GIVE_UP_SECONDS = 86_400.0
MAX_UNSENT = 500  # For each receiver.
_MAX_UNREVIEWED = 1024
_STOP_SECONDS = 3.0  # How long a send in progress may delay the agent's exit.

_LABELS = "receiver service"
SENT = Family(
    "accelscope_notifications_sent_total",
    "The number of messages that the receiver has accepted",
    _LABELS,
    "counter",
)
FAILED = Family(
    "accelscope_notification_failures_total",
    "The number of attempts to send a message that failed. The message is tried again",
    _LABELS,
    "counter",
)
DROPPED = Family(
    "accelscope_notifications_dropped_total",
    "The number of messages given up, because they failed for a day or too many were waiting",
    _LABELS,
    "counter",
)
WAITING = Family(
    "accelscope_notifications_waiting", "The number of messages that are yet to be sent", _LABELS
)
FAMILIES = (SENT, FAILED, DROPPED, WAITING)


@dataclass
class _Outbox:
    """One receiver's unsent messages, oldest first, and its counters."""

    receiver: Receiver
    messages: list[Message]
    sent: int = 0
    failed: int = 0
    dropped: int = 0


class Notifier:
    """Sends the messages that statuses call for. Use it as a context manager.

    A message is saved before it is sent, and removed once it is accepted.
    """

    def __init__(
        self,
        receivers: Sequence[Receiver],
        file: StateFile,
        nodes: Collection[str],
        scope: str,
        idle_after: float,
        log: Callable[[str], None],
    ) -> None:
        self._file = file
        self._log = log
        self._state = state = file.open()
        self._tracker = ConditionTracker(state, idle_after)
        self._tracker.keep_only(nodes, scope)
        # A new receiver hears of what is going on, or it would get an end without a start.
        ongoing = [one.start for one in state.ongoing.values()][-MAX_UNSENT:]
        self._outboxes = [_Outbox(r, state.unsent.get(r.digest, [*ongoing])) for r in receivers]
        state.unsent = {box.receiver.digest: box.messages for box in self._outboxes}
        self._statuses: deque[NodeStatus] = deque(maxlen=_MAX_UNREVIEWED)
        self._has_statuses = threading.Event()
        self._changed = threading.Condition()  # Guards the state and its file.
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._review_forever, name="notifier", daemon=True),
            *(
                threading.Thread(target=self._send_forever, args=(box,), name="sender", daemon=True)
                for box in self._outboxes
            ),
        ]

    def __enter__(self) -> Notifier:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._has_statuses.set()  # The reviewing thread wakes the others as it ends.
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        self._file.close()

    def observe(self, status: NodeStatus) -> None:
        """Hands a status over for review. It never blocks."""
        self._statuses.append(status)
        self._has_statuses.set()

    def add_metrics(self, page: MetricSet) -> None:
        for box in self._outboxes:
            labels = labels_of({"receiver": box.receiver.number, "service": box.receiver.service})
            values = (box.sent, box.failed, box.dropped, len(box.messages))
            for family, value in zip(FAMILIES, values, strict=True):
                page.add(family, labels, value)

    def _review_forever(self) -> None:
        faulty: set[str] = set()
        is_last_round = False
        while not is_last_round:
            self._has_statuses.wait()
            self._has_statuses.clear()
            is_last_round = self._stopping.is_set()
            with self._changed:
                for _ in range(len(self._statuses)):
                    status = self._statuses.popleft()
                    try:
                        self._post(self._tracker.review(status))
                    except Exception as error:  # One node's odd data must not silence the rest.
                        if status.node not in faulty:
                            self._log(f"internal error in reviewing {status.name}: {error!r}")
                        faulty.add(status.node)
                self._file.save(self._state)
                self._changed.notify_all()

    def _post(self, messages: list[Message]) -> None:
        for message in messages:
            self._log(f"notifying: {message.title}")
        for box in self._outboxes:
            box.messages += messages
            if (excess := len(box.messages) - MAX_UNSENT) > 0:
                del box.messages[1 : 1 + excess]  # The first may be on its way.
                box.dropped += excess

    def _send_forever(self, box: _Outbox) -> None:
        """Sends a receiver's messages in order, so that an end never overtakes its start."""
        pause, logged = FIRST_RETRY_SECONDS, None
        while True:
            with self._changed:
                self._changed.wait_for(lambda: box.messages or self._stopping.is_set())
                if self._stopping.is_set():
                    return
                message = box.messages[0]
            why = box.receiver.send(message)
            if why != logged:
                line = f"failed: {why}; it will be tried again" if why else "works again"
                self._log(f"sending to {box.receiver} {line}")
                logged = why
            if why is None:
                self._remove_first(box)
                box.sent += 1
                pause = FIRST_RETRY_SECONDS
                continue
            box.failed += 1
            if time.time() - message.time > GIVE_UP_SECONDS:
                self._remove_first(box)
                box.dropped += 1
                self._log(f"gave up sending to {box.receiver}: {message.title}")
                pause = FIRST_RETRY_SECONDS
            self._stopping.wait(pause)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def _remove_first(self, box: _Outbox) -> None:
        with self._changed:
            del box.messages[0]
            self._file.save(self._state)
