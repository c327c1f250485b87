"""Claims on cards. A claim is a name in the abstract socket namespace (unix(7)).

The kernel gives a name to one socket at a time, whoever asks, and frees it when the socket
closes. There is no file to go stale, to be refused, or to be replaced by a link. A second name
beside each claim says who holds it.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from typing import NamedTuple

from accelscope.host.files import Host, read_bytes, why_failed
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator

_OUR_SOCKETS, _HOSTS_SOCKETS = "/proc/self/net/unix", "/proc/1/net/unix"
_LISTED = b" @accelscope/claim"


class Claimant(NamedTuple):
    """Who holds a claim, by their own word. None where they did not say."""

    uid: int | None = None
    pid: int | None = None  # None too if it counts in another pid namespace than ours.


class Claims:
    """The claims that one caller holds. They outlive this object, up to the process's end."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._held: list[int] = []

    @property
    def descriptors(self) -> list[int]:
        return list(self._held)

    def is_taken(self, card_id: str) -> bool:
        """It does not bind, which would make the card look taken to another caller."""
        import socket

        digest = claim_digest(self._host, card_id)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            if probe.connect_ex(_name(card_id, digest)) != errno.ECONNREFUSED:
                return True
        return digest in _parse(_hosts_sockets(self._host))

    def take(self, card_id: str) -> bool:
        digest = claim_digest(self._host, card_id)
        try:
            if not self._bind(_name(card_id, digest)):
                return False
            who = (digest.encode(), os.getuid(), os.getpid(), _pid_namespace())
            self._bind(b"\0accelscope/claimant/%s/%d/%d/%d" % who)
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"the claim on {card_id}") from None
        return True

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def _bind(self, name: bytes) -> bool:
        import socket

        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(name)
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return False
                raise
            self._held.append(claim.detach())
        return True


def claimed_ids(card: Accelerator, cards: Sequence[Accelerator]) -> list[str]:
    """The ids under which a whole card is claimed.

    A sleeping card may tell no id, so the stand-in id that it then has is claimed too.
    """
    alike = sum(other.bus_address == card.bus_address for other in cards)
    if not isinstance(card.bus_address, str) or alike > 1:
        return [card.id]
    return list(dict.fromkeys((f"{card.manufacturer}-{card.bus_address}", card.id)))


def list_claims(host: Host) -> dict[str, Claimant] | Absent:
    """Every claim in our network namespace and in the host's, by its digest."""
    try:
        return _parse(read_bytes(_OUR_SOCKETS) + _hosts_sockets(host))
    except OSError as error:
        return why_failed(_OUR_SOCKETS, error)


def claim_digest(host: Host, card_id: str) -> str:
    import hashlib  # A reading of a machine with no claim is spared the import.

    plain = card_id.encode(errors="replace")
    return hashlib.blake2s(_machine_of(host) + b"\0" + plain, digest_size=8).hexdigest()


def _name(card_id: str, digest: str) -> bytes:
    """Every version must arrive at this same name. The id in it is for `ss -xap`."""
    return b"\0accelscope/claim/%s/%s" % (card_id.encode(errors="replace")[:64], digest.encode())


def _hosts_sockets(host: Host) -> bytes:
    """The sockets of pid 1's network namespace, if that is another than ours, as in a pod."""
    path = host.path(_HOSTS_SOCKETS)
    try:
        return b"" if os.path.samefile(path, _OUR_SOCKETS) else read_bytes(path)
    except OSError:
        return b""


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
    """Containers share their host's boot id. A host root may also be another machine's."""
    boot = host.text("/proc/sys/kernel/random/boot_id")
    if isinstance(boot, str):
        return boot.encode()
    root = os.stat(host.path("/"))
    return b"%d:%d" % (root.st_dev, root.st_ino)
