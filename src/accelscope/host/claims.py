"""Takes and lists the claims by which `select` reserves cards.

A claim is a name in the abstract socket namespace (unix(7)). The kernel gives a name to one socket
at a time, of any user, and frees it when the socket closes. There is no file that could go stale,
be unwritable, or be replaced by a link. A second name beside each claim says who holds it.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Sequence

from accelscope.host.files import Host, read_bytes, why_failed
from accelscope.host.sockets import OUR_SOCKETS, sockets_elsewhere
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.model.tuples import NamedTuple

_SEARCH_SECONDS = 5.0  # A repeated reading searches all processes only this often.
_CLAIMANT = b"\0accelscope/claimant/"
_LISTED = b" @accelscope/claim"


class Claimant(NamedTuple):
    """Who holds a claim, as the holder itself states. A field is None if it was not stated."""

    uid: int | None = None
    pid: int | None = None  # Also None if the holder is in another pid namespace.


class Claims:
    """The claims that one caller holds. They last until `release` or the end of the process."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._held: list[int] = []

    @property
    def descriptors(self) -> list[int]:
        return list(self._held)

    def taken(self, card_ids: Iterable[str]) -> set[str]:
        """Returns the ids that are claimed.

        It tests with connect, because a bind would make a free card look claimed to others.
        """
        import socket

        found, elsewhere = set(), _parse(sockets_elsewhere(self._host, _LISTED))
        for card_id in card_ids:
            digest = claim_digest(self._host, card_id)
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
                is_here = probe.connect_ex(_name(card_id, digest)) != errno.ECONNREFUSED
            if is_here or digest in elsewhere:
                found.add(card_id)
        return found

    def take(self, card_id: str) -> bool:
        """Claims a card. Returns False if the card is already claimed."""
        digest = claim_digest(self._host, card_id)
        try:
            if not _bind(_name(card_id, digest), self._held):
                return False
            # Each network namespace has its own names. Two racing callers both bind before they
            # look, so at least one of them sees the other.
            if digest in _parse(sockets_elsewhere(self._host, _LISTED)):
                os.close(self._held.pop())
                return False
            _bind(_claimant_name(digest.encode(), os.getpid()), self._held)
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"the claim on {card_id}") from None
        return True

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())


def rename_claimant(descriptors: list[int], pid: int) -> None:
    """Names `pid` as the holder of the claims in `descriptors`, and updates that list in place."""
    import socket

    for descriptor in list(descriptors):
        with socket.socket(fileno=os.dup(descriptor)) as held:
            name = held.getsockname()
        if name.startswith(_CLAIMANT):
            digest = name.removeprefix(_CLAIMANT).partition(b"/")[0]
            if _bind(_claimant_name(digest, pid), descriptors):
                descriptors.remove(descriptor)
                os.close(descriptor)


def _bind(name: bytes, held: list[int]) -> bool:
    import socket

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as claim:
        try:
            claim.bind(name)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            raise
        held.append(claim.detach())
    return True


def stand_in_id(manufacturer: str, bus_address: str) -> str:
    """Returns the id that a card has while its driver gives none, as when it is asleep."""
    return f"{manufacturer}-{bus_address}"


def claimed_ids(card: Accelerator, cards: Sequence[Accelerator]) -> list[str]:
    """Returns the ids under which a whole card is claimed.

    A sleeping card may report no id, so the stand-in id that it then has is claimed too.
    """
    alike = sum(other.bus_address == card.bus_address for other in cards)
    if not isinstance(card.bus_address, str) or alike > 1:
        return [card.id]
    return list(dict.fromkeys((stand_in_id(card.manufacturer, card.bus_address), card.id)))


def list_claims(host: Host) -> dict[str, Claimant] | Absent:
    """Returns every visible claim by its digest. A container's may be listed a few seconds late."""
    try:
        return _parse(read_bytes(OUR_SOCKETS) + sockets_elsewhere(host, _LISTED, _SEARCH_SECONDS))
    except OSError as error:
        return why_failed(OUR_SOCKETS, error)


def claim_digest(host: Host, card_id: str) -> str:
    """Returns the hash of the machine and the card's id that identifies a claim."""
    # Imported late, because most machines have no claim. `hashlib` exports this same class, but
    # first loads OpenSSL, which adds a twentieth to the cost of a reading.
    try:
        from _blake2 import blake2s
    except ImportError:
        from hashlib import blake2s

    plain = card_id.encode(errors="replace")
    return blake2s(_machine_of(host) + b"\0" + plain, digest_size=8).hexdigest()


def _name(card_id: str, digest: str) -> bytes:
    """Returns a claim's socket name, which must be the same in every release.

    The card's id is in it only for people who run `ss -xap`.
    """
    return b"\0accelscope/claim/%s/%s" % (card_id.encode(errors="replace")[:64], digest.encode())


def _claimant_name(digest: bytes, pid: int) -> bytes:
    return _CLAIMANT + b"%s/%d/%d/%d" % (digest, os.getuid(), pid, _pid_namespace())


def _parse(sockets: bytes) -> dict[str, Claimant]:
    names = [
        rest.partition(b"\n")[0].decode(errors="replace") for rest in sockets.split(_LISTED)[1:]
    ]
    claims = {name.rpartition("/")[2]: Claimant() for name in names if name.startswith("/")}
    for kind, digest, *numbers in (name.split("/") for name in names if "/" in name):
        is_valid = len(numbers) == 3 and all(n.isascii() and n.isdecimal() for n in numbers)
        if kind == "ant" and digest in claims and is_valid:
            uid, pid, namespace = map(int, numbers)
            claims[digest] = Claimant(uid, pid if namespace == _pid_namespace() else None)
    return claims


def _pid_namespace() -> int:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0


def _machine_of(host: Host) -> bytes:
    """Identifies the machine by its boot id, which containers share, or else by the host root."""
    if (boot := host.boot_id()) is not None:
        return boot.encode()
    root = os.stat(host.path("/"))
    return b"%d:%d" % (root.st_dev, root.st_ino)
