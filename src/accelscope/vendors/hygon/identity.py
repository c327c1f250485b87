"""Reads a Hygon card's id, name and driver version, and lists its MIG instances."""

from __future__ import annotations

import re
from ctypes import c_uint16, c_uint64, create_string_buffer

from accelscope.host.files import Host
from accelscope.host.pci import normal_address
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Partition
from accelscope.vendors.catalog import HYGON
from accelscope.vendors.common.kfd import unique_name
from accelscope.vendors.common.library import Calls
from accelscope.vendors.hygon import abi
from accelscope.vendors.hygon.hsa import Agent

PLAIN_NAME = f"{HYGON.title} {HYGON.device_word}"
_BY_DEVICE_ID = {0x54B7: "Z100", 0x55B7: "Z100L", 0x62B7: "K100", 0x6210: "K100_AI"}
# What the libraries answer for a card that pci.ids lacks.
_HEX_ID = re.compile(r"(device )?(0x[0-9a-f]+|[0-9a-f]{4})", re.IGNORECASE)
_INSTANCES = "/etc/dmi_mig_config/ci"
_INSTANCE = re.compile(r"dev[0-9]+gi[0-9]+ci[0-9]+\.conf")
_NOT_IN_REGISTRY = Absent(Reason.UNSUPPORTED, "only libhydmi_mig has it, and that is not read")


def card_id(calls: Calls, host: Host, index: int, folder: str | None) -> str | Absent:
    unique = calls.number(["rsmi_dev_unique_id_get"], index, kind=c_uint64)
    if isinstance(unique, int) and unique:
        return unique_name(unique)
    text = host.text(f"{folder}/unique_id") if folder else ""
    if isinstance(text, str) and re.fullmatch("[0-9a-f]{1,16}", text) and int(text, 16):
        return unique_name(int(text, 16))
    return Absent(Reason.UNSUPPORTED, "the card has no unique id")


def device_id(calls: Calls, index: int) -> int | Absent:
    return calls.number(["rsmi_dev_id_get"], index, kind=c_uint16)


def card_name(calls: Calls, index: int, device: int | Absent, agent: Agent | None) -> str:
    """Names the card from HSA, a table of device ids or ROCm SMI, whichever first has a name."""
    if agent and agent.product and not _HEX_ID.fullmatch(agent.product):
        return agent.product
    if isinstance(device, int) and device in _BY_DEVICE_ID:
        return _BY_DEVICE_ID[device]
    buffer = create_string_buffer(abi.TEXT_SIZE)  # This call alone takes a 64-bit length.
    refusal = calls.status(["rsmi_dev_name_get"], index, buffer, c_uint64(abi.TEXT_SIZE))
    name = "" if refusal else buffer.value.decode(errors="replace").strip()
    if name and not _HEX_ID.fullmatch(name):
        return name
    return f"{PLAIN_NAME} {agent.architecture}" if agent and agent.architecture else PLAIN_NAME


def driver_version(host: Host) -> str | Absent:
    """Reads the module's version from sysfs. The library's call would return amdgpu's version."""
    versions = (host.text(f"/sys/module/{name}/version") for name in HYGON.kernel_drivers)
    none = Absent(Reason.UNSUPPORTED, "the kernel module states no version")
    return next((version for version in versions if isinstance(version, str) and version), none)


def is_in_mig_mode(host: Host) -> bool:
    """Tells whether the host is in MIG mode, which only the existence of instances shows."""
    return any(map(_INSTANCE.fullmatch, host.names(_INSTANCES)))


def instances(host: Host, address: str | Absent) -> tuple[Partition, ...] | Absent:
    """Lists the card's MIG instances from the configuration file that the driver keeps for each.

    A container is given that file in order to use the instance.
    """
    names = host.listing(_INSTANCES)
    if isinstance(names, Absent):
        return names
    partitions = []
    # The number after `dev` is another library's index, so match by the address in the file.
    for name in filter(_INSTANCE.fullmatch, names):
        text = host.text(f"{_INSTANCES}/{name}")
        if isinstance(text, Absent) or isinstance(address, Absent):
            return next(why for why in (text, address) if isinstance(why, Absent))
        keys = dict(re.findall(r"(?m)^(pci|mig_uuid):[ \t]*(\S+)", text))
        card = normal_address(keys.get("pci", ""))
        if card not in (None, address):
            continue
        if card is None or "mig_uuid" not in keys:
            return Absent(Reason.INVALID_DATA, f"{_INSTANCES}/{name} lacks its pci or its mig_uuid")
        uuid, unknown = keys["mig_uuid"].removeprefix("MIG-"), _NOT_IN_REGISTRY
        partitions.append(Partition(f"MIG-{uuid}", unknown, unknown, unknown))
    return tuple(partitions)
