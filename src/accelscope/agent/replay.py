"""A recording in the place of the feed."""

from __future__ import annotations

import threading
from collections.abc import Callable

from accelscope.model.snapshot import Snapshot
from accelscope.sampling.recording import Recording

_LEAVE_SECONDS = 2.0


class Replay:
    """Publishes a reading at every interval, and starts again after the last."""

    def __init__(
        self,
        recording: Recording,
        interval: float,
        publish: Callable[[Snapshot], None],
        fail: Callable[[Exception], None],
        warn: Callable[[str], None],
    ) -> None:
        self._recording = recording
        self._interval = interval
        self._publish = publish
        self._fail = fail
        self._warn = warn
        self._has_warned = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="accelscope-replay", daemon=True)

    def __enter__(self) -> Replay:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(_LEAVE_SECONDS)

    def release_drivers(self, seconds: float) -> None:
        """It holds none."""

    def _run(self) -> None:
        try:
            while not self._stop.is_set():
                for snapshot in self._recording:
                    self._warn_of_damage()
                    self._publish(snapshot)
                    if self._stop.wait(self._interval):
                        return
                if self._recording.reading(0) is None:  # The file was emptied under us.
                    raise EOFError("the recording holds no reading any more")
        except Exception as error:
            self._fail(error)

    def _warn_of_damage(self) -> None:
        if self._recording.is_damaged and not self._has_warned:
            self._has_warned = True
            self._warn("a part of the recording is cut off or damaged, and is left out")
