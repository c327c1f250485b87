"""Reads PCI devices, their links and their errors from sysfs (Documentation/PCI/sysfs-pci.rst)."""

from __future__ import annotations

import re
from functools import cache, lru_cache

from accelscope.host.files import Host, as_text, read_bytes
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import warning
from accelscope.model.snapshot import HealthIssue
from accelscope.model.tuples import NamedTuple

DEVICES = "/sys/bus/pci/devices"
_NAME_TABLES = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids")
_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6, "128": 7}
_ATI, _AMD, _INTEL = 0x1002, 0x1022, 0x8086
_VEGA_10_PORT = 0x1471
# A healthy link corrects an error now and then.
_MANY_CORRECTED_ERRORS = 1000
_PAGE_BYTES = 4096  # A sysfs file is read whole in one call of this size.


class PciDevice(NamedTuple):
    """One device on the PCI bus, with its ids and its bound kernel driver."""

    address: str
    vendor: int
    device: int | None
    device_class: int | None
    driver: str | None
    numa_node: int | Absent

    @property
    def folder(self) -> str:
        return f"{DEVICES}/{self.address}"


class PciBus:
    """Lists PCI devices by vendor.

    It caches vendor ids, because a server has hundreds of devices.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._vendors: dict[str, int | Absent] = {}
        self.rescan()

    def rescan(self) -> None:
        self._described: dict[int, list[PciDevice]] = {}
        known = self._vendors
        self._vendors = {
            address: known[address]
            if isinstance(known.get(address), int)
            else self._host.integer(f"{DEVICES}/{address}/vendor")
            for address in self._host.names(DEVICES)
        }

    def made_by(self, vendor: int) -> list[PciDevice]:
        """Returns the vendor's devices. They are read once after each scan."""
        if vendor not in self._described:
            self._described[vendor] = [
                _describe(self._host, address, vendor)
                for address, manufacturer in self._vendors.items()
                if manufacturer == vendor
            ]
        return self._described[vendor]


def device_at(host: Host, address: str) -> PciDevice | None:
    vendor = host.integer(f"{DEVICES}/{address}/vendor")
    return None if isinstance(vendor, Absent) else _describe(host, address, vendor)


def _describe(host: Host, address: str, vendor: int) -> PciDevice:
    folder = f"{DEVICES}/{address}"
    device, device_class = (host.integer(f"{folder}/{name}") for name in ("device", "class"))
    return PciDevice(
        address,
        vendor,
        None if isinstance(device, Absent) else device,
        None if isinstance(device_class, Absent) else device_class,
        driver_name(host, folder),
        numa_node(host, folder),
    )


def driver_name(host: Host, folder: str) -> str | None:
    link = host.link(f"{folder}/driver")
    return link.rstrip("/").rpartition("/")[2] if link else uevent(host, folder).get("DRIVER")


def uevent(host: Host, folder: str) -> dict[str, str]:
    text = host.text(f"{folder}/uevent")
    lines = () if isinstance(text, Absent) else text.splitlines()
    return {key: value for key, _, value in (line.partition("=") for line in lines)}


def normal_address(text: str) -> str | None:
    """Converts `00000000:0C:00.0` or `0c:00.0` to sysfs's form. Returns None for other text."""
    found = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", text.lower())
    if not found:
        return None
    return f"{int(found[1], 16):04x}:{found[2]}" if found[1] else f"0000:{found[2]}"


def address_from(domain: int, bus: int, device: int, function: int) -> str | Absent:
    """Formats a PCI address that a library gives as four numbers."""
    text = f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"
    return normal_address(text) or Absent(Reason.INVALID_DATA, f"{text!r} is no PCI address")


def asleep(host: Host, folder: str) -> Absent | None:
    """Returns `suspended` if the device is asleep and should not be woken. This does not wake it.

    Call it before anything that could wake the device.
    """
    if host.wakes_cards:
        return None
    if host.text(f"{folder}/power/runtime_status") in ("suspended", "suspending"):
        return Absent(Reason.SUSPENDED, "the card is asleep, and reading it would wake it")
    return None


def numa_node(host: Host, folder: str) -> int | Absent:
    node = host.integer(f"{folder}/numa_node")
    return Absent(Reason.UNSUPPORTED, "the firmware names no NUMA node") if node == -1 else node


def upstream_port(host: Host, folder: str) -> str | None:
    """Returns the sysfs folder of the upstream port of the card's own PCIe switch, if it has one.

    AMD's cards from Vega on and Intel's discrete cards have a switch. The GPU's link then ends
    inside the card, and the link to the slot is this port's.
    """
    if (manufacturer := host.integer(f"{folder}/vendor")) not in (_ATI, _INTEL):
        return None
    down = host.resolve(folder).removeprefix(host.root).rpartition("/")[0]
    up = down.rpartition("/")[0]
    if not all(normal_address(port.rpartition("/")[2]) for port in (down, up)):
        return None
    down_vendor, up_vendor = (host.integer(f"{each}/vendor") for each in (down, up))
    if manufacturer == _ATI and up_vendor in (_ATI, _AMD):
        # The switches in AMD's chipsets have the other vendor id, which Vega 10's shares.
        is_vega_10 = down_vendor == _AMD and host.integer(f"{down}/device") == _VEGA_10_PORT
        return up if down_vendor == _ATI or is_vega_10 else None
    return up if manufacturer == down_vendor == up_vendor == _INTEL else None


def link_figures(host: Host, folder: str) -> dict[str, int | Absent]:
    """Reads the PCIe link to the card's slot.

    This reads configuration space, and wakes the card.
    """
    port = upstream_port(host, folder) or folder
    return {
        "pcie_generation": _generation(host, f"{port}/current_link_speed"),
        "pcie_generation_max": _generation(host, f"{port}/max_link_speed"),
        "pcie_width_lanes": _width(host, f"{port}/current_link_width"),
        "pcie_width_max_lanes": _width(host, f"{port}/max_link_width"),
    }


def pci_issues(host: Host, folder: str, vendor: int | None = None) -> list[HealthIssue]:
    """Returns warnings from the kernel's counters of PCIe errors (AER).

    The kernel keeps these counts itself, so reading them does not touch the card. Their format is
    in ABI/testing/sysfs-bus-pci-devices-aer_stats. Giving the card's `vendor` id saves a read.
    """
    counts: dict[str, int] = {}
    upstream = upstream_port(host, folder) if vendor in (None, _ATI, _INTEL) else None
    for port in filter(None, (folder, upstream)):
        for kind in ("fatal", "nonfatal", "correctable"):
            try:
                content = read_bytes(f"{host.root}{port}/aer_dev_{kind}", None, _PAGE_BYTES)
            except OSError:
                continue
            for name, count in _aer_counts(content):
                counts[f"{kind} {name}"] = counts.get(f"{kind} {name}", 0) + count
    if not counts:
        return []
    # Software that probes for a feature causes unsupported requests on a sound link.
    nonfatal = counts.get("nonfatal TOTAL_ERR_NONFATAL", 0) - counts.get("nonfatal UnsupReq", 0)
    uncorrected = counts.get("fatal TOTAL_ERR_FATAL", 0) + max(nonfatal, 0)
    corrected = counts.get("correctable TOTAL_ERR_COR", 0)
    fix = "if the count grows, reseat the card and check its slot or riser"
    issues = []
    if uncorrected:
        errors = f"{uncorrected} uncorrected error{'s' if uncorrected > 1 else ''}"
        issues.append(warning("pcie_errors", f"the PCIe link had {errors} since boot; {fix}"))
    if corrected >= _MANY_CORRECTED_ERRORS:
        detail = f"the PCIe link corrected {corrected} errors since boot; {fix}"
        issues.append(warning("pcie_corrected_errors", detail))
    return issues


def why_errors_are_uncounted(host: Host, folder: str) -> Absent | None:
    """Returns why `pci_issues` cannot see the device's PCIe errors, or None if it can."""
    for kind, total in (("fatal", "FATAL"), ("nonfatal", "NONFATAL"), ("correctable", "COR")):
        if isinstance(text := host.text(path := f"{folder}/aer_dev_{kind}"), Absent):
            return text
        if not re.search(rf"(?m)^TOTAL_ERR_{total} [0-9]{{1,20}}\s*$", text):
            return Absent(Reason.INVALID_DATA, f"{path} holds no total")
    return None


@lru_cache(maxsize=64)  # The counts rarely change.
def _aer_counts(content: bytes) -> list[tuple[str, int]]:
    """Returns the counts in an AER statistics file that are above 0."""
    found = re.findall(r"(?m)^(\w+) ([0-9]{1,20})\s*$", as_text(content.rstrip(b"\0")))
    return [(name, int(count)) for name, count in found if int(count)]


def generation_of(gigatransfers: str) -> int | Absent:
    """Returns the PCIe generation for a link speed in GT/s."""
    generation = _GENERATIONS.get(gigatransfers.removesuffix(".0"))
    return generation or Absent(Reason.UNSUPPORTED, f"the link speed reads {gigatransfers!r}")


def _generation(host: Host, path: str) -> int | Absent:
    speed = host.text(path)
    return speed if isinstance(speed, Absent) else generation_of(speed.partition(" ")[0])


def _width(host: Host, path: str) -> int | Absent:
    width = host.integer(path)
    if width in (0, 255):  # What a device with no link of its own reads, such as an iGPU.
        return Absent(Reason.UNSUPPORTED, f"{path} reads {width}: the device has no link")
    return width


@cache  # pci.ids is over a megabyte.
def product_name(manufacturer: str, vendor: int, device: int | None) -> str:
    """Returns a device's name from the system's pci.ids, or else a name made of its ids."""
    if device is None:
        return f"{manufacturer} device [{vendor:04x}]"
    for path in _NAME_TABLES:
        try:
            table = read_bytes(path)
        except OSError:
            continue
        section = re.search(rb"\n%04x  .*(?:\n[\t#].*)*" % vendor, table)
        if section and (found := re.search(rb"\n\t%04x  (.+)" % device, section[0])):
            return f"{manufacturer} {as_text(found[1]).strip()}"
    return f"{manufacturer} device [{vendor:04x}:{device:04x}]"
