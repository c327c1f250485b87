"""Takes and lists the claims by which `select` and `run` reserve cards, or shares of cards.

A claim is a name in the abstract socket namespace (unix(7)). The kernel gives a name to one socket
at a time, of any user, and frees it when the socket closes. There is no file that could go stale,
be unwritable, or be replaced by a link, and no user can change or remove another's name.

These are the names, after `accelscope/claim`. They must be the same in every release.

    /ID/DIGEST                          a whole card or partition
    -share/DIGEST/TAG/UID/BYTES/CORES   a capped run's share of a card; CORES is 0 for no cap
    ant/DIGEST-OR-TAG/UID/PID/PIDNS     the process for which a card or a share is held
    -keeper/TAG/UID/PID/PIDNS           the reaper, from which all of a run's processes descend
    -command/KEY/UID/PID/PIDNS          as `ant`, bound by a run's command in case that is lost
    -library/TAG/HASH                   how the SHA-256 hash of a capped run's library starts
"""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Mapping, Sequence

from accelscope.host.files import Host, why_failed
from accelscope.host.sockets import (
    OUR_SOCKETS,
    bind_name,
    close_all,
    list_names,
    names_in,
    sockets_elsewhere,
)
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Accelerator
from accelscope.model.tuples import NamedTuple

PREFIX = b"accelscope/claim"
_SEARCH_SECONDS = 5.0  # A repeated reading searches all processes only this often.
# Other versions read these names from running jobs, so they must not change.
_CLAIMANT, _REAPER, _SHARE = b"ant", b"-keeper", b"-share"
_COMMAND, _LIBRARY = b"-command", b"-library"
_HASH_DIGITS = 32  # The whole hash would not fit in a name.
_HIGH_DESCRIPTOR = 200  # Out of the way of the numbers that programs and shells assume.
_MAX_ID, _MAX_BYTES = (1 << 32) - 1, 1 << 50


class Claimant(NamedTuple):
    """Who holds a claim. The uid is the kernel's where it tells. A field is None if unknown."""

    uid: int | None = None
    pid: int | None = None  # As the holder states it. None if that is in another pid namespace.


class RunShare(NamedTuple):
    """The part of a card that is promised to a capped run."""

    tag: str
    memory_bytes: int
    cores_percent: int | None = None
    claimant: Claimant = Claimant()
    reaper: int | None = None
    library: str | None = None  # The start of its library's SHA-256 hash.

    @property
    def name(self) -> str:
        """The name under which the run is listed as a slice."""
        return f"run-{self.tag}"


class ClaimListing(NamedTuple):
    """The claims and the shares, each by the digest of its card."""

    claims: dict[str, Claimant]
    shares: dict[str, list[RunShare]]

    def shares_on(self, host: Host, card_ids: Iterable[str]) -> tuple[RunShare, ...]:
        """Returns the shares of the card that has these ids, each once and named apart."""
        if not self.shares:
            return ()
        lists = (self.shares.get(claim_digest(host, each), ()) for each in card_ids)
        by_tag: dict[str, RunShare] = {}
        for share in dict.fromkeys(share for shares in lists for share in shares):
            # Anyone can copy a tag, and two slices of one name would spoil a Prometheus scrape.
            tag = f"{share.tag}-{len(by_tag)}" if share.tag in by_tag else share.tag
            by_tag[tag] = share._replace(tag=tag)
        return tuple(by_tag.values())


class Claims:
    """The claims that one caller holds. They last until `release` or the end of the process."""

    def __init__(self, host: Host) -> None:
        self.tag = os.urandom(4).hex()  # Identifies this caller's shares.
        self._host = host
        self._held: list[int] = []
        self._claimants: list[int] = []
        self._keys: list[str] = []

    @property
    def descriptors(self) -> list[int]:
        return [*self._held, *self._claimants]

    def taken(self, card_ids: Iterable[str]) -> set[str]:
        """Returns the ids that are claimed whole.

        It tests with connect, because a bind would make a free card look claimed to others.
        """
        import socket

        found, elsewhere = set(), self._claimed_elsewhere()
        for card_id in card_ids:
            digest = claim_digest(self._host, card_id)
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
                is_here = probe.connect_ex(b"\0" + _name(card_id, digest)) != errno.ECONNREFUSED
            if is_here or digest in elsewhere:
                found.add(card_id)
        return found

    def take(self, card_id: str) -> bool:
        """Claims a card. Returns False if the card is already claimed."""
        digest = claim_digest(self._host, card_id)
        try:
            if not bind_name(_name(card_id, digest), self._held):
                return False
            # Each network namespace has its own names. Two racing callers both bind before they
            # look, so at least one of them sees the other.
            if digest in self._claimed_elsewhere():
                os.close(self._held.pop())
                return False
            self._add_key(digest)
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"the claim on {card_id}") from None
        return True

    def take_share(self, card_id: str, memory_bytes: int, cores_percent: int | None) -> bool:
        """Publishes a share of a card. The caller must then check that it fits beside the others.

        Two racing callers both publish before they look, so at least one of them sees the other.
        """
        key = f"{claim_digest(self._host, card_id)}/{self.tag}".encode()
        name = b"%s/%s/%d/%d/%d" % (_SHARE, key, os.getuid(), memory_bytes, cores_percent or 0)
        try:
            if not bind_name(PREFIX + name, self._held):
                return False
            self._add_key(self.tag)
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"the claim on {card_id}") from None
        return True

    def name_library(self, sha256: str) -> None:
        """Publishes which library enforces this caller's shares."""
        key = f"{self.tag}/{sha256[:_HASH_DIGITS]}".encode()
        bind_name(b"%s%s/%s" % (PREFIX, _LIBRARY, key), self._held)

    def name_claimant(self, pid: int | None) -> None:
        """Names `pid` as the holder. With None, only a process that inherited the claims does."""
        close_all(self._claimants)
        for key in self._keys if pid else ():
            bind_name(_process_name(_CLAIMANT, key.encode(), pid or 0), self._claimants)

    def release(self) -> None:
        close_all(self._held)
        close_all(self._claimants)
        self._keys.clear()

    def _add_key(self, key: str) -> None:
        if key not in self._keys:
            self._keys.append(key)
            bind_name(_process_name(_CLAIMANT, key.encode(), os.getpid()), self._claimants)

    def _claimed_elsewhere(self) -> dict[str, Claimant]:
        tables = sockets_elsewhere(self._host, b" @" + PREFIX)
        return parse_names(dict.fromkeys(names_in(tables, PREFIX))).claims


def rename_claimant(descriptors: list[int], pid: int) -> None:
    """Names `pid` as the holder of the claims in `descriptors`, and updates that list in place."""
    import socket

    start = b"\0" + PREFIX + _CLAIMANT + b"/"
    for descriptor in list(descriptors):
        with socket.socket(fileno=os.dup(descriptor)) as held:
            name = held.getsockname()
        if name.startswith(start):
            key = name.removeprefix(start).partition(b"/")[0]
            if bind_name(_process_name(_CLAIMANT, key, pid), descriptors):
                descriptors.remove(descriptor)
                os.close(descriptor)


def keep_across_exec(descriptors: Iterable[int]) -> None:
    """Makes this process a holder of the claims in `descriptors`, and keeps them open for its exec.

    The claims then outlast a kill of every process of accelscope.
    """
    import fcntl
    import socket

    kept: list[int] = []
    for descriptor in descriptors:
        with socket.socket(fileno=os.dup(descriptor)) as held:
            kind, key, *_ = held.getsockname().removeprefix(b"\0" + PREFIX).split(b"/")
        if kind == _CLAIMANT:
            bind_name(_process_name(_COMMAND, key, os.getpid()), kept)
        elif kind != _REAPER:
            kept.append(descriptor)
    for descriptor in kept:
        try:
            fcntl.fcntl(descriptor, fcntl.F_DUPFD, _HIGH_DESCRIPTOR)
        except OSError:  # The limit on open files is lower.
            os.set_inheritable(descriptor, True)


def name_reaper(tag: str, descriptors: list[int]) -> None:
    """Publishes that the descendants of this process are those of the run with this tag."""
    bind_name(_process_name(_REAPER, tag.encode(), os.getpid()), descriptors)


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


def list_claims(host: Host, max_age: float = _SEARCH_SECONDS) -> ClaimListing | Absent:
    """Returns every visible claim and share. A container's may be listed `max_age` seconds late."""
    try:
        return parse_names(list_names(host, PREFIX, max_age))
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


def parse_names(names: Mapping[bytes, int | None]) -> ClaimListing:
    """Reads the names that follow the prefix, each with its owner's uid if the kernel gave it.

    Anyone can bind any name. One that is malformed is ignored, and one that describes a claim
    counts only if the claim's owner bound it.
    """
    claims: dict[str, int | None] = {}
    shares: set[tuple[str, str, int, int, int]] = set()
    processes: dict[tuple[bytes, str], dict[int, int | None]] = {}
    libraries: dict[tuple[str, int | None], str] = {}
    for name, owner in names.items():
        kind, *parts = name.split(b"/")
        words = [part.decode(errors="replace") for part in parts]
        numbers = [int(part) for part in parts[-3:] if part.isdigit()]
        if not kind and words:
            # Several users may have bound names that end in one digest. None of them is blamed.
            claims[words[-1]] = owner if claims.get(words[-1], owner) == owner else None
            continue
        if kind == _LIBRARY and len(parts) == 2 and len(words[1]) == _HASH_DIGITS:
            libraries[words[0], owner] = words[1]
        if len(numbers) != 3 or numbers[0] > _MAX_ID:
            continue
        uid = numbers[0] if owner is None else owner
        if kind == _SHARE and len(parts) == 5 and len(parts[1]) == 8 and parts[1].isalnum():
            if 0 < numbers[1] <= _MAX_BYTES and numbers[2] <= 100:
                shares.add((words[0], words[1], uid, numbers[1], numbers[2]))
        elif (
            kind in (_CLAIMANT, _REAPER, _COMMAND) and len(parts) == 4 and 0 < numbers[1] <= _MAX_ID
        ):
            pid = numbers[1] if numbers[2] == pid_namespace() else None
            processes.setdefault((kind, words[0]), {})[uid] = pid

    def holder(kind: bytes, key: str, uid: int | None) -> Claimant:
        stated = processes.get((kind, key), {})
        if kind == _CLAIMANT:
            stated = processes.get((_COMMAND, key), {}) | stated
        uid = next(iter(stated), None) if uid is None else uid
        return Claimant(uid, None if uid is None else stated.get(uid))

    listing = ClaimListing({key: holder(_CLAIMANT, key, uid) for key, uid in claims.items()}, {})
    for digest, tag, uid, size, cores in sorted(shares):
        who, reaper = holder(_CLAIMANT, tag, uid), holder(_REAPER, tag, uid).pid
        library = libraries.get((tag, uid)) or libraries.get((tag, None))
        share = RunShare(tag, size, cores or None, who, reaper, library)
        listing.shares.setdefault(digest, []).append(share)
    return listing


def _name(card_id: str, digest: str) -> bytes:
    """Returns a claim's name. The card's id is in it only for people who run `ss -xap`."""
    return b"%s/%s/%s" % (PREFIX, card_id.encode(errors="replace")[:64], digest.encode())


def _process_name(kind: bytes, key: bytes, pid: int) -> bytes:
    return b"%s%s/%s/%d/%d/%d" % (PREFIX, kind, key, os.getuid(), pid, pid_namespace())


def pid_namespace() -> int:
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
