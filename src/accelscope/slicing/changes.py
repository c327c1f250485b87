"""Changes to the host, in an order that a kill at any point leaves recoverable."""

from __future__ import annotations

import contextlib

from accelscope.host.files import Host
from accelscope.model.plan import Card, SliceError
from accelscope.slicing import files, ledger
from accelscope.slicing.ledger import LOST, MAKING, READY, RELEASING, RESTORING, Record
from accelscope.slicing.members import members_of
from accelscope.slicing.places import Places
from accelscope.slicing.steps import Steps, Stuck


class InUse(SliceError):
    """A process is still in the slice."""


def require_unused(places: Places, tag: str) -> None:
    if pids := members_of(Host(places.host_root), tag):
        raise InUse(f"it is in use by pid {', '.join(map(str, pids[:8]))}")


def boot_id(places: Places) -> str | None:
    text = Host(places.host_root).text("/proc/sys/kernel/random/boot_id")
    return text if isinstance(text, str) else None


class Changes:
    """Lives only while the ledger's lock is held."""

    def __init__(self, places: Places, steps: Steps) -> None:
        self.steps = steps
        self.records = ledger.read(places.ledger)
        self._places = places

    def named(self, name: str) -> Record | None:
        return next((record for record in self.records if record.name == name), None)

    def half_made(self) -> list[Record]:
        """We hold the lock, so whoever was making these is gone."""
        return [record for record in self.records if record.state in (MAKING, RESTORING)]

    def save(self, record: Record) -> Record:
        records = [record if each.tag == record.tag else each for each in self.records]
        self._write(records if record in records else [*records, record])
        return record

    def make(self, record: Record) -> Record:
        """`record` is MAKING or RESTORING."""
        record = self.save(record._replace(boot=boot_id(self._places)))
        try:
            record = record._replace(plan=self.steps.make(record.card, record.plan))
            files.write_files(self._places, record)
            return self.save(record._replace(state=READY))
        except Stuck as error:
            raise Stuck(f"{error}; `accelscope slice reclaim` will roll it back") from None
        except (SliceError, OSError) as error:
            try:
                self.take_down(record)
            except (SliceError, OSError) as second:
                raise SliceError(
                    f"{words_of(error)}; rolling back failed too ({words_of(second)}), so "
                    f"{record.name} keeps its room until `accelscope slice reclaim` succeeds"
                ) from None
            raise

    def take_down(self, record: Record, force: bool = False) -> None:
        """Removes it from the host. The ledger then forgets it, unless it is to be restored."""
        if not record.is_whole:
            # In this order, a container that is starting either fails or is seen.
            files.remove_cdi_file(self._places, record)
            files.withdraw_marker(self._places, record.tag)
            if not force:
                require_unused(self._places, record.tag)
            self.steps.unmake(record.card, record.plan)
            files.remove_folder(self._places, record.tag)
        if record.state == RESTORING:
            self.save(record._replace(state=LOST))
        else:
            self._write([each for each in self.records if each.tag != record.tag])

    def release(self, record: Record, force: bool = False) -> None:
        if not force:
            require_unused(self._places, record.tag)
        was_usable = record.state == READY and files.files_stand(self._places, record)
        try:
            self.take_down(self.save(record._replace(state=RELEASING)), force)
        except InUse:  # A container started meanwhile.
            if was_usable:
                files.put_marker_back(self._places, record.tag)
                files.write_cdi_file(self._places, record)
                self.save(record)
            raise

    def roll_back_on(self, card: Card, name: str) -> None:
        """Before a new slice: what a kill left must not be mistaken for it, or keep it out."""
        for record in self.half_made():
            if record.is_on(card) or record.name == name:
                with contextlib.suppress(SliceError):  # It then keeps its room.
                    self.take_down(record)

    def _write(self, records: list[Record]) -> None:
        ledger.write(self._places.ledger, records)
        self.records = records


def words_of(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    advice = "; run as root, or give --state-dir and --cdi-dir"
    return f"{error.filename}: {error.strerror}{advice * isinstance(error, PermissionError)}"
