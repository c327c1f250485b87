"""Builds the parts of an appraisal report that describe the host, the card and the engine.

They include all of the machine's report, box.json. They serve to recognize the card later, and no
measured figure depends on them.
"""

from __future__ import annotations

import hashlib
import platform
import re

from accelscope import __version__
from accelscope.appraisal.ambient import Ambient
from accelscope.appraisal.protocol import EngineDevice, Facts
from accelscope.appraisal.targets import Discovery, Target, address_of
from accelscope.host.files import Host, read_bytes, why_failed
from accelscope.host.pci import DEVICES
from accelscope.model.absent import Absent, Reason
from accelscope.model.snapshot import Accelerator

# Increase this whenever a benchmark changes so that its figures no longer compare with older ones.
PROBE_VERSION = "2"
# The files in debugfs that hold the driver's copy of the firmware image, by driver.
_IMAGE_FILES = {"amdgpu": "amdgpu_vbios", "nouveau": "vbios.rom"}
_DEBUGFS = "/sys/kernel/debug/dri"
_ROM_SIGNATURE = b"\x55\xaa"
_NO_IMAGE = Absent(
    Reason.UNSUPPORTED, "the driver offers no copy of the firmware image; evidence has its version"
)


def box(
    host: Host, found: Discovery, started: float, ambient: Ambient, challenge: str | None
) -> Facts:
    """Returns the contents of the machine's report, box.json."""
    drivers = {address_of(card): card.driver_version for card in found.cards}
    for target in (*found.reachable, *found.chosen):
        drivers[target.address] = driver_version(target, target.engine_devices[0])
    # No engine reaches a lost card. Listing it as chosen marks its report as missing, so that an
    # older report is not used in its place.
    chosen = [*(target.address for target in found.chosen), *found.faults]
    return {
        "probed_at": started,
        "host": {
            "hostname": host.node_name(),
            "cpu_model": cpu_model(host),
            "dmi_string": _dmi_string(host),
        },
        "present_devices": list(drivers),
        "driver_versions": [
            {"bus_address": address, "driver_version": version}
            for address, version in drivers.items()
        ],
        "ambient_c": ambient.celsius,
        "probe_suite_version": PROBE_VERSION,
        "evidence": {
            "chosen_devices": chosen,
            **({"faults": found.faults} if found.faults else {}),
            "ambient_source": ambient.source,
            **({} if challenge is None else {"challenge": challenge}),
        },
    }


def identity(host: Host, target: Target) -> Facts:
    """Returns the `capability.identity` section of a card's report."""
    return {
        "bus_address": target.address,
        "pci_ids": pci_ids(host, target),
        "vbios_hash": None if target.is_cpu else vbios_hash(host, target.card),
        "serial": target.card.serial if target.card else None,
    }


def vbios_hash(host: Host, card: Accelerator | None) -> bytes | Absent:
    """Hashes the copy of the firmware image that the driver keeps in the host's memory.

    The card's `rom` file in sysfs is left alone. It must be switched on by a write, which changes
    the addresses that a running card decodes.
    """
    name = _IMAGE_FILES.get(card.driver) if card and isinstance(card.driver, str) else None
    if not (card and name and isinstance(card.bus_address, str)):
        return _NO_IMAGE
    nodes = host.names(f"{DEVICES}/{card.bus_address}/drm")
    minors = [node.removeprefix("card") for node in nodes if re.fullmatch("card[0-9]+", node)]
    path = f"{_DEBUGFS}/{minors[0] if minors else card.bus_address}/{name}"
    try:
        image = read_bytes(host.path(path))
    except OSError as error:
        return why_failed(path, error)
    if not image.startswith(_ROM_SIGNATURE):
        return Absent(Reason.INVALID_DATA, f"{path} does not hold a ROM image")
    return hashlib.sha256(image).digest()


def driver_version(target: Target, device: EngineDevice) -> str | Absent:
    if target.card and isinstance(target.card.driver_version, str):
        return target.card.driver_version
    if device.is_cpu:
        return f"Linux {platform.release()}"
    return device.driver_version or Absent(Reason.UNSUPPORTED, "the runtime names no driver")


def evidence(host: Host, target: Target, device: EngineDevice) -> Facts:
    """Describes the device, the engine and their versions, for the report's evidence."""
    card, name = target.card, cpu_model(host) if target.is_cpu else target.name
    versions = {**dict(device.versions), "python": platform.python_version()}
    described: Facts = {
        "name": name if isinstance(name, str) else target.name,
        "manufacturer": card.manufacturer if card else None,
        "uuid": _uuid(card) if card and not target.is_partition else device.uuid,
        "is_partition": target.is_partition,
    }
    if card:
        described["recognised_by"] = target.found_by
        described["vbios_version"] = card.vbios_version
        described["power_limit_w"] = card.power_limit_watts
    return {
        "device": described,
        "engine": {"name": device.engine, "device": str(device), "versions": versions},
        "accelscope_version": __version__,
    }


def cpu_model(host: Host) -> str | Absent:
    text = host.text("/proc/cpuinfo")
    if isinstance(text, Absent):
        return text
    found = re.search(r"^(?:model name|cpu)\s*: (.+)", text, re.MULTILINE)
    return found[1].strip() if found else Absent(Reason.UNSUPPORTED, "cpuinfo names no model")


def _uuid(card: Accelerator) -> str | None:
    """Returns the card's UUID, or None if its id was built from its address.

    Such an id is the same on every host.
    """
    return None if card.id.startswith(f"{card.manufacturer}-") else card.id


def _dmi_string(host: Host) -> str | Absent:
    parts = [host.text(f"/sys/class/dmi/id/{name}") for name in ("sys_vendor", "product_name")]
    known = " ".join(part for part in parts if isinstance(part, str)).strip()
    return known or Absent(Reason.UNSUPPORTED, "SMBIOS names no system")


def pci_ids(host: Host, target: Target) -> str | Absent:
    if target.is_cpu or (target.card and target.card.bus_address is None):
        return ""
    folder = f"{DEVICES}/{target.address}"
    ids = [host.integer(f"{folder}/{name}") for name in ("vendor", "device", "subsystem_device")]
    absent = next((each for each in ids if isinstance(each, Absent)), None)
    return absent or ":".join(f"{each:04x}" for each in ids)
