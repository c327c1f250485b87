"""Reads what the scheduler has allocated to a ResourceClaim."""

from __future__ import annotations

from typing import NamedTuple

from accelscope.kubernetes.device_ids import DOMAIN
from accelscope.kubernetes.dra.api import Json
from accelscope.kubernetes.dra.devices import CORES, MEMORY
from accelscope.kubernetes.dra.quantities import amount_of
from accelscope.model.plan import SliceError


class ClaimRef(NamedTuple):
    """A claim as the kubelet names it."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class DeviceAllocation(NamedTuple):
    """One device of a claim, with what the scheduler has subtracted from its capacities."""

    request: str
    device: str
    memory_bytes: int = 0
    cores_percent: int = 0
    named: frozenset[str] = frozenset()  # The capacities that the claim itself asks for.


class ResourceClaim(NamedTuple):
    """A claim's devices on this node, and the pods that it is reserved for."""

    ref: ClaimRef
    allocations: tuple[DeviceAllocation, ...]
    pods: tuple[tuple[str, str], ...]  # The name and UID of each.


def claim_of(document: Json, pool: str) -> ResourceClaim:
    """Reads a ResourceClaim. Raises SliceError if it asks for what the driver does not give."""
    try:
        metadata, status = document["metadata"], document.get("status", {})
        ref = ClaimRef(metadata["namespace"], metadata["name"], metadata["uid"])
        devices = status.get("allocation", {}).get("devices", {})
        rows = [r for r in devices.get("results", ()) if (r["driver"], r["pool"]) == (DOMAIN, pool)]
        if any(
            each.get("opaque", {}).get("driver") == DOMAIN for each in devices.get("config", ())
        ):
            raise SliceError("this driver takes no `config`; ask for sizes in `capacity.requests`")
        if any(row.get("adminAccess") for row in rows):
            raise SliceError("`adminAccess` is not supported; the agent's metrics show every card")
        users = (each for each in status.get("reservedFor", ()) if each["resource"] == "pods")
        pods = tuple((each["name"], each["uid"]) for each in users)
        named = _named_capacities(document["spec"]["devices"].get("requests", ()))
        return ResourceClaim(
            ref, tuple(_allocation(row, named[row["request"]]) for row in rows), pods
        )
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise SliceError(
            f"the claim has a form that this driver does not know ({error!r})"
        ) from None


def is_reserved(document: Json | None, uid: str) -> bool:
    """Whether the claim with this UID still exists, and some pod may be using it."""
    if document is None or document["metadata"]["uid"] != uid:
        return False
    return bool(document.get("status", {}).get("reservedFor"))


def _named_capacities(requests: list[Json]) -> dict[str, frozenset[str]]:
    """Maps each request, and each alternative as REQUEST/NAME, to the capacities that it names."""
    details = {}
    for request in requests:
        details[request["name"]] = request.get("exactly", {})
        for each in request.get("firstAvailable", ()):
            details[f"{request['name']}/{each['name']}"] = each
    return {
        name: frozenset(each.get("capacity", {}).get("requests", ()))
        for name, each in details.items()
    }


def _allocation(row: Json, named: frozenset[str]) -> DeviceAllocation:
    consumed = row.get("consumedCapacity", {})
    memory, cores = (amount_of(consumed.get(name, "0")) for name in (MEMORY, CORES))
    # A container names the request, and not the alternative that was chosen.
    return DeviceAllocation(row["request"].partition("/")[0], row["device"], memory, cores, named)
