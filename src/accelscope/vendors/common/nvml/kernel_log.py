"""Reads NVIDIA's XID messages from the kernel log, including those from before accelscope started.

The record format is in the kernel's Documentation/ABI/testing/dev-kmsg, and the message format in
kernel_rc.c of NVIDIA's open kernel module.
"""

from __future__ import annotations

import _thread
import os
import re
import time

from accelscope.host.files import Host, why_failed
from accelscope.model.absent import Absent

_PATH = "/dev/kmsg"
_READ_BYTES = 65_536
# A one-digit priority marks a message from the kernel itself. Programs cannot forge such a record.
_RECORD = (
    rb"(?m)^[0-7],\d+,(\d{1,18}),[^;\n]*;NVRM: "
    rb"(?:loading |Xid \((?:PCI:)?([0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2})[^)\n]*\): (\d{1,9}),(.*))"
)
_RECOVERED = rb"GPU recovery action changed from .* to 0x0 "
_RECOVERY_ACTION_CHANGED = 154


class KernelLog:
    """Follows /dev/kmsg for all cards. Without permission to read it, no XID is found."""

    def __init__(self, host: Host) -> None:
        self._xids: dict[str, dict[int, float]] = {}
        self._lock = _thread.allocate_lock()
        self._descriptor: int | None = None
        self.why_unread: Absent | None = None
        try:
            self._descriptor = os.open(host.path(_PATH), os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            self.why_unread = why_failed(_PATH, error)
        self._read(is_backlog=True)

    def xids(self, bus_address: str) -> dict[int, float]:
        """Returns when each of a card's XIDs was last logged, on the monotonic clock."""
        with self._lock:
            self._read(is_backlog=False)
            return dict(self._xids.get(bus_address.partition(".")[0], {}))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _read(self, is_backlog: bool) -> None:
        now, records = time.monotonic(), self._new_records()
        if b"NVRM: " not in records:  # The usual case, which needs no pattern to be compiled.
            return
        for stamp, address, code, text in re.findall(_RECORD, records):
            if not address:  # The driver was reloaded.
                self._xids.clear()
            elif int(code) == _RECOVERY_ACTION_CHANGED and re.search(_RECOVERED, text):
                self._xids.pop(address.decode(), None)
            else:
                # The log's clock drifts from time.monotonic(), so use it only for old records.
                logged = min(int(stamp) / 1e6, now) if is_backlog else now
                self._xids.setdefault(address.decode(), {})[int(code)] = logged

    def _new_records(self) -> bytes:
        records = []
        while self._descriptor is not None:
            try:
                record = os.read(self._descriptor, _READ_BYTES)
            except BrokenPipeError:  # Records were overwritten. The next read gives the oldest.
                continue
            except OSError:  # EAGAIN is the end of the log.
                break
            if not record:
                break
            records.append(record)
        return b"".join(records)
