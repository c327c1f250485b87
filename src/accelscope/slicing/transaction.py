"""Applies a slice's changes to the ledger, the driver and the disk under its card's lock.

The steps are ordered so that `reclaim` can recover from a kill at any point.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

from accelscope.host.atomic import is_disk_full, make_folder, remove_file
from accelscope.host.files import Host
from accelscope.host.procfs import nested_namespace
from accelscope.model.plan import MADE_ALONE, CardRef, DiskFull, SliceError
from accelscope.model.snapshot import label_of
from accelscope.slicing import files, ledger, promises
from accelscope.slicing.ledger import LOST, MAKING, READY, RELEASING, RESTORING, UNLISTED, Record
from accelscope.slicing.locks import Locks
from accelscope.slicing.members import find_members, why_members_are_hidden
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.recipes import RecipeRunner, Stuck
from accelscope.vendors.common.quotas import holds_by_name

# A file in a slice's folder that names the pid namespace of its creator's /proc.
_MADE_IN = "pid-namespace"


class InUse(SliceError):
    """A process is still in the slice."""


class UsersUnknown(InUse):
    """A process may be in the slice, but not all processes are visible."""


class ConcurrentChange(SliceError):
    """Another state folder's slice appeared on the card while this one was being made."""


def require_unused(paths: StatePaths, tag: str, holder: str, may_have_started: bool = True) -> None:
    """Raises InUse unless it is established that no process is in the slice.

    Finding no process is enough only if all processes are visible, or if no container can have
    started.
    """
    host = Host(paths.host_root)
    pids, unread = find_members(host, tag)
    if pids:
        raise InUse(f"it is in use by pid {', '.join(map(str, pids[:8]))}")
    if may_have_started:
        noted = Host().text(f"{paths.folder(tag)}/{_MADE_IN}")
        made_in = noted if isinstance(noted, str) else None
        if why := why_members_are_hidden(host, made_in, holder) or (unread and unread.detail):
            raise UsersUnknown(f"it may be in use, and its processes cannot be seen: {why}")


def boot_id(paths: StatePaths) -> str | None:
    return Host(paths.host_root).boot_id()


def check_name_is_free(name: str, records: Sequence[Record]) -> None:
    for record in records:
        if record.name == name and record.state == UNLISTED:
            raise SliceError(
                f"a CDI file in {record.cdi_dir} has the name {name}, and is not in this ledger; "
                f"choose another name, or run `accelscope slice release {name}`"
            )
        if record.name == name:
            raise SliceError(f"the slice {name} exists, on {label_of(record.card)}")


@contextlib.contextmanager
def open_transaction(
    card: CardRef, paths: StatePaths, locks: Locks, timeout: float
) -> Iterator[Transaction]:
    """Locks a card and yields a Transaction. An OSError inside becomes a SliceError."""
    try:
        with locks.on_card(card) as lock_fd:
            yield Transaction(
                paths, locks, lock_fd, RecipeRunner(paths.host_root, timeout, lock_fd)
            )
    except OSError as error:
        raise (DiskFull if is_disk_full(error) else SliceError)(describe_error(error)) from error


class Transaction:
    """Changes slices while a card's lock is held. Other cards' records may change meanwhile."""

    def __init__(self, paths: StatePaths, locks: Locks, lock_fd: int, runner: RecipeRunner) -> None:
        self.runner = runner
        self.records = ledger.read(paths.ledger)
        self._paths = paths
        self._locks = locks
        self._lock_fd = lock_fd

    def lock_card(self, card: CardRef) -> None:
        """Also lock a second card, or the same card under another id. Raise Busy if it is held."""
        self._locks.add_card(self._lock_fd, card)
        self.records = ledger.read(self._paths.ledger)

    def current(self, record: Record) -> Record | None:
        """Locks a record's card and rereads the record. Returns None if it has been released."""
        self.lock_card(record.card)
        return next((each for each in self.records if each.tag == record.tag), None)

    def promised(self, card: CardRef) -> list[Record]:
        """Rereads the ledger, and returns its records together with the unlisted ones."""
        self.records = ledger.read(self._paths.ledger)
        return [*self.records, *promises.unlisted(self._paths, self.records, [card])]

    def save(self, record: Record) -> Record:
        """Adds a record to the ledger, or replaces the record that has its tag."""
        with self._locks.on_name("the ledger"):
            records = ledger.read(self._paths.ledger)
            if any(each.tag == record.tag for each in records):
                records = [record if each.tag == record.tag else each for each in records]
            else:
                # A slice on another card may have taken the name.
                check_name_is_free(record.name, records)
                records.append(record)
            ledger.write(self._paths.ledger, records, record.state == RELEASING)
        self.records = records
        return record

    def create(
        self,
        record: Record,
        beside: Sequence[Record],
        confirm: Callable[[bool], None] = lambda is_made: None,
    ) -> Record:
        """Records a slice, creates it in the driver, writes its files, and marks it ready.

        `record` is MAKING or RESTORING, and was planned next to the records `beside`. `confirm` is
        called with False once the ledger has the record, and with True once the files exist. A
        SliceError or an OSError rolls the slice back.
        """
        record = self.save(record._replace(boot=boot_id(self._paths)))
        try:
            confirm(False)
            with self._node_lock_if_needed(record):
                record = record._replace(plan=self.runner.create(record.card, record.plan))
            self._note_namespace(record)
            if os.path.lexists(path := files.cdi_file(self._paths, record)):
                raise SliceError(f"{path} exists, and is not in this ledger")
            files.write_files(self._paths, record)
            self._check_no_concurrent_slice(record, beside)
            confirm(True)
            return self.save(record._replace(state=READY))
        except Stuck as error:
            raise Stuck(f"{error}; `accelscope slice reclaim` will roll it back") from None
        except (SliceError, OSError) as error:
            try:
                self.tear_down(record)
            except (SliceError, OSError) as second:
                raise SliceError(
                    f"{describe_error(error)}; rolling back failed too "
                    f"({describe_error(second)}), so {record.name} keeps its share until "
                    "`accelscope slice reclaim` succeeds"
                ) from None
            raise

    def require_unused(self, record: Record) -> None:
        if not record.is_whole:
            require_unused(self._paths, record.tag, record.holder, self._may_have_started(record))

    def tear_down(self, record: Record, force: bool = False) -> None:
        """Removes a slice from the host, and from the ledger unless it is being restored."""
        if record.is_whole:
            remove_file(self._paths._replace(cdi_dir=record.cdi_dir).card_file(record.name))
        else:
            may_have_started = self._may_have_started(record)
            # In this order, a container that is starting either fails or is seen.
            files.remove_cdi_file(self._paths, record)
            files.withdraw_marker(self._paths, record.tag)
            if not force:
                require_unused(self._paths, record.tag, record.holder, may_have_started)
            self.runner.destroy(record.card, record.plan)
            files.remove_folder(self._paths, record.tag)
        if record.state == RESTORING:
            self.save(record._replace(state=LOST))
        else:
            self._forget(record)

    def release(self, record: Record, force: bool = False) -> None:
        """Releases a slice in the ledger.

        If a container starts meanwhile, undoes and raises InUse.
        """
        if not force:
            self.require_unused(record)
        was_usable = record.state == READY and files.files_exist(self._paths, record)
        releasing = record._replace(state=RELEASING)
        try:
            self.save(releasing)
        except OSError as error:
            # Continue on a full disk. A kill would then leave the slice lost instead of releasing,
            # and its capacity stays reserved either way.
            if not is_disk_full(error):
                raise
        try:
            self.tear_down(releasing, force)
        except InUse:  # A container started meanwhile.
            if was_usable:
                files.restore_marker(self._paths, record.tag)
                files.write_cdi_file(self._paths, record)
                self.save(record)
            raise

    def release_unlisted(self, record: Record, force: bool = False) -> None:
        """Releases an unlisted slice.

        Its CDI file goes last: nothing else reserves its capacity.
        """
        if record.is_whole:
            remove_file(self._paths._replace(cdi_dir=record.cdi_dir).card_file(record.name))
            return
        origin, plan = promises.origin_paths(self._paths, record), record.plan
        if not force:
            require_unused(origin, record.tag, record.holder)
            if not promises.has_known_card(record):
                raise SliceError(
                    "its card is not among those that can be read, and its driver may still hold "
                    "it; if the card is gone for good, give --force"
                )
        files.withdraw_marker(origin, record.tag)
        try:
            if not force:
                require_unused(origin, record.tag, record.holder)
        except InUse:
            with contextlib.suppress(FileNotFoundError):
                files.restore_marker(origin, record.tag)
            raise
        if promises.is_partial(record):
            plan = plan._replace(holds=holds_by_name(record.tag, boot_id(origin)))
        if promises.has_known_card(record):
            self.runner.destroy(record.card, plan)
        files.remove_folder(origin, record.tag)
        remove_file(files.cdi_file(origin, record))

    def roll_back_on(self, card: CardRef, name: str) -> None:
        """Rolls back half-created slices on this card or with this name, before creating another.

        They could otherwise be mistaken for the new slice, or take its capacity.
        """
        for seen in self.records:
            if seen.state in (MAKING, RESTORING) and (seen.is_on(card) or seen.name == name):
                with contextlib.suppress(SliceError):  # On failure, its capacity stays reserved.
                    # This process holds the card's lock, so the slice's creator is gone.
                    if (record := self.current(seen)) and record.state in (MAKING, RESTORING):
                        self.tear_down(record)

    def _forget(self, record: Record) -> None:
        """Removes a record from the ledger, even on a full disk."""
        path = self._paths.ledger
        with self._locks.on_name("the ledger"):
            records = [each for each in ledger.read(path) if each.tag != record.tag]
            try:
                ledger.write(path, records, may_use_spare=True)
            except OSError as error:
                if not is_disk_full(error):
                    raise
                ledger.mark_released(path, record.tag)
        self.records = records

    def _may_have_started(self, record: Record) -> bool:
        """Whether a container could be in the slice, judging by its files and state alone."""
        folder = self._paths.folder(record.tag)
        if os.path.lexists(files.cdi_file(self._paths, record)):
            return True
        if record.boot != boot_id(self._paths):
            return False
        if record.state == MAKING:  # An earlier rollback may have taken its CDI file.
            return files.is_marker_withdrawn(self._paths, record.tag)
        # The folder is removed only once no process is in the slice.
        return record.state == READY or os.path.isdir(folder)

    def _note_namespace(self, record: Record) -> None:
        make_folder(folder := self._paths.folder(record.tag))
        with open(f"{folder}/{_MADE_IN}", "w") as file:
            file.write(nested_namespace(Host(self._paths.host_root)) or "initial")

    def _node_lock_if_needed(self, record: Record) -> contextlib.AbstractContextManager[None]:
        """Serializes creation across cards for drivers that do not name a new slice's node.

        The node is then recognized by being the only new one.
        """
        if record.plan.holds.get(MADE_ALONE):
            return self._locks.on_name(f"the {record.card.manufacturer} driver's next node")
        return contextlib.nullcontext()

    def _check_no_concurrent_slice(self, record: Record, beside: Sequence[Record]) -> None:
        """Raises ConcurrentChange if a slice appeared on the card since this one was planned.

        Two state folders share no lock. Each writes its CDI file before this check, so at least one
        sees the other's.
        """
        known = {(each.name, each.tag) for each in (record, *beside)}
        for other in self.promised(record.card):
            if other.is_on(record.card) and (other.name, other.tag) not in known:
                raise ConcurrentChange(
                    f"another state folder's slice {other.name} was made on "
                    f"{label_of(record.card)} at the same moment; try again"
                )


def describe_error(error: Exception) -> str:
    """Formats an error for the user. An OSError becomes "path: reason", with a fix if denied."""
    if not isinstance(error, OSError):
        return str(error)
    advice = "; run as root, or give --state-dir and --cdi-dir"
    return f"{error.filename}: {error.strerror}{advice * isinstance(error, PermissionError)}"
