"""Lists, creates and destroys sMLU instances and their profiles.

An sMLU instance is a share of a card's memory and cores that Cambricon's driver enforces.
"""

from __future__ import annotations

from ctypes import byref, c_int
from typing import Any, NamedTuple

from accelscope.host.files import as_text
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import SliceUse
from accelscope.vendors.cambricon import abi
from accelscope.vendors.cambricon.calls import CndevCalls
from accelscope.vendors.common.library import Failure

_LIST = "cndevGetAllSMluInstanceInfo"


class Smlu(NamedTuple):
    """The sMLU calls for one card. A call with no result returns None, or why it failed."""

    calls: CndevCalls
    card: int

    def is_on(self) -> bool | Absent:
        mode = self.calls.query({"cndevGetSMLUMode": abi.SMLUMode}, self.card)
        return mode if isinstance(mode, Absent) else bool(mode.smluMode == abi.FEATURE_ENABLED)

    def switch(self, on: bool) -> Absent | None:
        return _why(self.calls.send("cndevSetSMLUMode", abi.SMLUMode(smluMode=on), self.card))

    def instances(self) -> list[Any] | Absent:
        rows = self.calls.rows(_LIST, abi.SMluInfo, self.card)
        if isinstance(rows, Failure):
            return [] if rows.code == abi.NOT_FOUND else rows.why
        return rows

    def profiles(self) -> list[Any] | Absent:
        ids = abi.SMluProfileIdInfo()
        if failure := self.calls.send("cndevGetSMluProfileIdInfo", ids, self.card):
            return [] if failure.code == abi.NOT_FOUND else failure.why
        chain = {"cndevGetSMluProfileInfo": abi.SMluProfileInfo}
        found = [self.calls.query(chain, n, self.card) for n in ids.profileId[: max(ids.count, 0)]]
        return next((each for each in found if isinstance(each, Absent)), found)

    def create_profile(self, percent: int, size: int) -> int | Absent:
        """Creates a profile from a share of the cores and a size in bytes, and returns its id."""
        quota, made = abi.SMluSet(mluQuota=percent, memorySize=size), c_int(-1)
        failure = self.calls.send("cndevCreateSMluProfileInfo", quota, byref(made), self.card)
        return failure.why if failure else made.value

    def destroy_profile(self, profile: int) -> Absent | None:
        return self.calls.status(["cndevDestroySMluProfileInfo"], profile, self.card)

    def create(self, profile: int, name: str) -> int | Absent:
        """Creates an instance from a profile, and returns its handle."""
        made = c_int(-1)
        symbol = "cndevCreateSMluInstanceByProfileId"
        refusal = self.calls.status([symbol], byref(made), profile, self.card, name.encode())
        return refusal or made.value

    def destroy(self, handle: int) -> Absent | None:
        failure = self.calls.call("cndevDestroySMluInstanceByHandle", handle)
        if failure and failure.code == abi.IN_USE:
            return Absent(failure.why.reason, f"{failure.why.detail}; stop what runs in it")
        return _why(failure)


def name_of(instance: Any) -> str:
    return as_text(instance.instanceName)


def slice_use(calls: CndevCalls, card: int) -> dict[str, SliceUse] | None:
    """Reads each instance's usage, by name. Returns None if sMLU mode is off or the call fails."""
    smlu = Smlu(calls, card)
    instances = smlu.instances() if smlu.is_on() is True else None
    if not isinstance(instances, list):
        return None
    return {name_of(instance): _use(instance) for instance in instances}


def _use(instance: Any) -> SliceUse:
    memory, cores = instance.memorySize[abi.SMLU_USAGE], instance.mluQuota[abi.SMLU_USAGE]
    return SliceUse(
        memory if memory < 2**63 else Absent(Reason.INVALID_DATA, f"{_LIST} gave {memory} bytes"),
        cores if cores <= 100 else Absent(Reason.INVALID_DATA, f"{_LIST} gave {cores} percent"),
    )


def _why(failure: Failure | None) -> Absent | None:
    return failure.why if failure else None
