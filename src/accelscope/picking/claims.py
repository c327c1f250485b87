"""A claim on a card is a name in the abstract socket namespace (unix(7)).

The kernel gives a name to one socket at a time, whoever asks, and frees it when the socket
closes. There is no file to go stale, to be refused, or to be replaced by a link.
"""

from __future__ import annotations

import errno
import hashlib
import os
import socket

from accelscope.host.files import Host


class Claims:
    """The claims that one caller holds. They outlive this object, up to the process's end."""

    def __init__(self, host: Host) -> None:
        self._machine = _machine_of(host)
        self._held: list[int] = []

    @property
    def descriptors(self) -> list[int]:
        return list(self._held)

    def is_taken(self, card_id: str) -> bool:
        """It does not bind, which would make the card look taken to another caller."""
        with _socket() as probe:
            return probe.connect_ex(self._name(card_id)) != errno.ECONNREFUSED

    def take(self, card_id: str) -> bool:
        with _socket() as claim:
            try:
                claim.bind(self._name(card_id))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return False
                raise OSError(error.errno, error.strerror, f"the claim on {card_id}") from None
            self._held.append(claim.detach())
        return True

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def _name(self, card_id: str) -> bytes:
        """Every version must arrive at this same name. The id in it is for `ss -xap`."""
        plain = card_id.encode(errors="replace")
        digest = hashlib.blake2s(self._machine + b"\0" + plain, digest_size=8).hexdigest()
        return b"\0accelscope/claim/%s/%s" % (plain[:64], digest.encode())


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)


def _machine_of(host: Host) -> bytes:
    """Containers share their host's boot id. A host root may also be another machine's."""
    boot = host.text("/proc/sys/kernel/random/boot_id")
    if isinstance(boot, str):
        return boot.encode()
    root = os.stat(host.path("/"))
    return b"%d:%d" % (root.st_dev, root.st_ino)
