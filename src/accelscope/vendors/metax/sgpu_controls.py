"""Creates and removes MetaX sGPUs, through MXSML or, if the library lacks the calls, sysfs."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from accelscope.host.files import Host, why_failed
from accelscope.host.pci import DEVICES
from accelscope.model.absent import Absent, is_not_offered
from accelscope.model.plan import NotOffered, SliceError
from accelscope.vendors.common.library import Calls
from accelscope.vendors.common.quotas import Quota
from accelscope.vendors.common.steps import or_raise, wait_or_raise
from accelscope.vendors.metax import abi, sgpu

_CALLS = (
    "GetSgpuToggle SetSgpuToggle GetDeviceSchedClass SetDeviceSchedClass "
    "GetSgpuAvailableQuota GetSgpuInfo CreateSgpu RemoveSgpu"
)


class Sgpu(NamedTuple):
    """One sGPU. A field is None if the control in use cannot read it."""

    fingerprint: str  # Tells it from a later sGPU with the same id, as far as possible.
    name: str | None = None
    quota: Quota | None = None
    node: str | None = None


class LibraryControl(NamedTuple):
    """Controls a card's sGPUs through MXSML."""

    calls: Calls
    card: int

    def is_on(self) -> bool:
        mode = sgpu.is_on(self.calls, self.card)
        if isinstance(mode, Absent) and is_not_offered(mode):
            raise NotOffered(f"this card or driver has no sGPU mode: {mode.detail}")
        return or_raise(mode, "read the card's sGPU mode")

    def switch(self, on: bool) -> None:
        self._do("mxSmlSetSgpuToggle", "switch sGPU mode", int(on))

    def sched_class(self) -> int:
        answer = self.calls.number(["mxSmlGetDeviceSchedClass"], self.card)
        return or_raise(answer, "read the scheduling class")

    def set_class(self, number: int) -> None:
        self._do("mxSmlSetDeviceSchedClass", "set the scheduling class", number)

    def capacity(self) -> tuple[int, Quota]:
        """Returns the total memory for sGPUs in MiB, and the quota that is still free."""
        chain = {"mxSmlGetSgpuAvailableQuota": abi.SgpuAvailableQuota}
        capacity = or_raise(self.calls.struct(chain, self.card), "read the free quota")
        return capacity.totalVramQuota, Quota(capacity.vramQuota, capacity.computeQuota)

    def slices(self) -> dict[int, Sgpu]:
        found = (
            or_raise(sgpu.infos(self.calls, self.card), "list the slices") if self.is_on() else {}
        )
        return {number: self._describe(number, info) for number, info in found.items()}

    def create(self, quota: Quota) -> int:
        return or_raise(self.calls.number(["mxSmlCreateSgpu"], self.card, *quota), "make the slice")

    def name(self, number: int, name: str) -> bool:
        """Sets an sGPU's alias. Returns False if the driver does not support aliases."""
        refusal = self.calls.status(["mxSmlSetSgpuAlias"], self.card, number, name.encode())
        return not is_not_offered(refusal) and or_raise(refusal, "name the slice") is None

    def remove(self, number: int) -> None:
        self._do("mxSmlRemoveSgpu", "remove the slice", number)

    def _describe(self, number: int, info: abi.SgpuInfo) -> Sgpu:
        alias = sgpu.alias(self.calls, self.card, number)
        name = None if is_not_offered(alias) else or_raise(alias, "read a slice's alias")
        quota = Quota(info.vramQuota, info.computeQuota)
        fingerprint = f"{info.uuid.decode(errors='replace')} {info.minor} {quota.memory_mib}"
        return Sgpu(fingerprint, name, quota, f"/dev/sgpu{info.minor:03}")

    def _do(self, symbol: str, purpose: str, argument: int) -> None:
        or_raise(self.calls.status([symbol], self.card, argument), purpose)


class SysfsControl(NamedTuple):
    """Controls a card's sGPUs through sysfs, which takes only a memory quota and keeps no names."""

    host: Host
    folder: str

    def is_on(self) -> bool:
        model = self.host.text(f"{self.folder}/model")
        if isinstance(model, Absent) and is_not_offered(model):
            raise NotOffered(f"neither the library nor sysfs offers sGPU mode: {model.detail}")
        return or_raise(model, "read the card's sGPU mode") == "sgpu"

    def switch(self, on: bool) -> None:
        self._write("model", "sgpu" if on else "native", "switch sGPU mode")

    def sched_class(self) -> int:
        return self._number("sched_class")

    def set_class(self, number: int) -> None:
        self._write("sgpu/sched_class", number, "set the scheduling class")

    def capacity(self) -> tuple[int, Quota]:
        return self._number("total_vram_quota"), Quota(self._number("available_vram_quota"), 100)

    def slices(self) -> dict[int, Sgpu]:
        folder = f"{self.folder}/sgpu"
        names = or_raise(self.host.listing(folder), "list the slices") if self.is_on() else []
        found = {}
        for name in filter(re.compile("sgpu[0-9]+").fullmatch, names):
            try:  # Within one boot, sysfs does not use an inode number twice.
                found[int(name[4:])] = Sgpu(str(os.stat(self.host.path(f"{folder}/{name}")).st_ino))
            except FileNotFoundError:
                continue
        return found

    def create(self, quota: Quota) -> int:
        before = self.slices().keys()
        self._write("sgpu/create", quota.memory_mib, "make the slice")
        failure = f"{self.folder}/sgpu/create took the quota, and no slice appeared"
        new = wait_or_raise(lambda: self.slices().keys() - before, failure)
        if len(new) > 1:
            raise SliceError("another program made a slice at the same moment; try again")
        return new.pop()

    def name(self, number: int, name: str) -> bool:
        return False

    def remove(self, number: int) -> None:
        """Writes to `remove`, because the `destroy` file that MetaX documents does not exist."""
        self._write("sgpu/remove", number, "remove the slice")

    def _number(self, name: str) -> int:
        return or_raise(self.host.integer(f"{self.folder}/sgpu/{name}"), f"read the card's {name}")

    def _write(self, name: str, value: object, purpose: str) -> None:
        path = f"{self.folder}/{name}"
        try:
            # No O_CREAT: the write must fail if the driver lacks the file.
            descriptor = os.open(self.host.path(path), os.O_WRONLY | os.O_TRUNC)
            try:
                os.write(descriptor, f"{value}\n".encode())
            finally:
                os.close(descriptor)
        except OSError as error:
            raise SliceError(f"cannot {purpose}: {why_failed(path, error).detail}") from None


Control = LibraryControl | SysfsControl


def control_of(host: Host, calls: Calls, card: int, address: str) -> Control:
    """Chooses the library if it exports every call that sGPUs need, and sysfs otherwise."""
    if all(calls.exports(f"mxSml{stem}") for stem in _CALLS.split()):
        return LibraryControl(calls, card)
    return SysfsControl(host, f"{DEVICES}/{address}")
