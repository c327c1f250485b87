"""Reads GPU clients from the sysfs `clients` folder of Intel's out-of-tree i915 driver.

Unlike fdinfo, this folder is readable by every user.
"""

from __future__ import annotations

from collections import Counter

from accelscope.drm.clients import Client, ClientList
from accelscope.drm.devices import DrmDevice
from accelscope.drm.fdinfo import Counters, quantity
from accelscope.drm.rates import Clock, Sample
from accelscope.drm.scan import own_pid
from accelscope.host.files import Host
from accelscope.host.procfs import shows_initial_namespace, status_of
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import MAX_PID, PENDING, CallLog

_ENGINES = {"0": "render", "1": "copy", "2": "video", "3": "video-enhance", "4": "compute"}
# The reasons for a sysfs file that was removed before it was opened, and after.
_VANISHED = (Reason.UNSUPPORTED, Reason.DEVICE_LOST)


def sysfs_clients(
    host: Host, device: DrmDevice, answers: CallLog, clock: Clock
) -> ClientList | None:
    """Lists the device's clients.

    Returns None if the folder cannot be listed, so fdinfo is used.
    """
    if device.driver != "i915" or (node := device.node("card")) is None:
        return None
    card = f"/sys/class/drm/{node}"
    folder = f"{card}/clients"
    names = host.listing(folder)
    if isinstance(names, Absent):
        return None
    answers[folder] = PENDING
    capacity = _capacity(host, card)
    is_our_namespace, self_pid = shows_initial_namespace(host), own_pid(host)
    clients = []
    incomplete = None
    for name in filter(str.isdecimal, names):
        client = f"{folder}/{name}"
        thread = _thread(host, client)
        if not isinstance(thread, int):
            incomplete = incomplete or thread
            continue
        pid = quantity(status_of(host, thread).get("Tgid", "")) if is_our_namespace else None
        times = {engine: _number(host, f"{client}/busy/{n}") for n, engine in _ENGINES.items()}
        busy = {engine: time for engine, time in times.items() if time is not None}
        sample = Sample(clock(), Counters(busy, {}, {}, {}, capacity, frozenset(busy)))
        memory = _memory_bytes(host, client)
        if (pid is None or pid != self_pid) and host.exists(client):
            # Client ids are reused, so the thread is part of the key.
            key = f"{name} of {thread}"
            clients.append(Client(key, pid or thread, sample, memory, pid is not None))
    answers[folder] = "ok"
    return ClientList(clients, {}, incomplete)


def _thread(host: Host, client: str) -> int | Absent | None:
    """Returns the host's id of the thread that opened a client, or None if the client is closed."""
    text = host.text(f"{client}/pid")
    if isinstance(text, Absent):
        return None if text.reason in _VANISHED else text
    if text.startswith("<"):
        return None
    thread = quantity(text)
    if thread is None or not 0 < thread <= MAX_PID:
        return Absent(Reason.INVALID_DATA, f"{client}/pid holds {text[:40]!r}, which is no pid")
    return thread


def _capacity(host: Host, card: str) -> dict[str, int]:
    """Counts the card's engines of each class."""
    classes = [host.text(f"{card}/engine/{name}/class") for name in host.names(f"{card}/engine")]
    return Counter(_ENGINES[c] for c in classes if isinstance(c, str) and c in _ENGINES)


def _memory_bytes(host: Host, client: str) -> int | None:
    for prefix in ("prelim_resident_", ""):
        stem = f"{client}/total_device_memory_buffer_objects/{prefix}"
        created, imported = (_number(host, f"{stem}{n}_bytes") for n in ("created", "imported"))
        if created is not None and imported is not None:
            return created + imported
    return None


def _number(host: Host, path: str) -> int | None:
    text = host.text(path)
    return None if isinstance(text, Absent) else quantity(text)
