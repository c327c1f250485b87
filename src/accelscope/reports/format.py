"""The report format, declared once. The checks and the JSON Schema follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

Json = dict[str, Any]

COMPLETE, PARTIAL = "1", "1-partial"
ALGORITHM = "ed25519"
PRECISIONS = ("Fp32", "Tf32", "Fp16", "Bf16", "Fp8E4M3", "Fp8E5M2", "Int8", "Int4")
DEFAULT_PRECISION = "Fp32"  # The one that every engine measures.
METHODS = MATMUL, FMA = "matmul", "fma"  # A matrix product, or the vector units' ceiling.
NUMBER_LIMIT = 2**53  # From here on, a double no longer holds every integer.
MOST_CHARACTERS = 1000
EARLIER_FOLDER = "earlier"  # In a run's folder, with a folder for each run before it.
THROTTLE_PATH = "thermal.time_to_throttle_s"


class Value(NamedTuple):
    kind: str  # A key of `checking.KINDS`.
    meaning: str
    is_optional: bool = False  # May be null or left out in any version.
    is_figure: bool = False  # May be null in a partial report.


class Items(NamedTuple):
    item: Shape
    meaning: str
    is_figure: bool = False


Shape = Value | Items | Mapping[str, "Shape"]


def _figure(kind: str, meaning: str) -> Value:
    return Value(kind, meaning, is_figure=True)


_ADDRESS = Value("text", "A PCI address such as 0000:3b:00.0; off PCI, cpu:0 or ENGINE:INDEX")
_AMBIENT = _figure("temperature", "Room or inlet air in degrees Celsius, not the die")
_DRIVER = _figure("text", "The driver in use")
_COMMON = {
    "report_version": Value("version", "1-partial if a required figure is null or unmeasured"),
    "probed_at": Value("time", "The start of the run, in RFC 3339"),
}

CAPABILITY: Mapping[str, Shape] = {
    "identity": {
        "bus_address": _ADDRESS,
        "pci_ids": _figure("text", "Vendor, device and subsystem ids; empty off PCI"),
        "vbios_hash": Value("bytes32", "SHA-256 of the firmware image", is_optional=True),
        "serial": Value("text", "The maker's serial number", is_optional=True),
    },
    "environment": {
        "driver_version": _DRIVER,
        "probe_version": Value("text", "The version of the probes"),
        "ambient_c": _AMBIENT,
        "duration_s": _figure("amount", "The length of the run, in seconds"),
    },
    "throughput": Items(
        {
            "precision": Value("precision", "The number format"),
            "tops": Value("amount", "10^12 operations a second, sustained; never a burst rate"),
            "matrix_engine": Value("truth", "Whether matrix units did the work"),
        },
        "One entry for each precision that ran and gave right answers",
    ),
    "memory": {
        "physical_bytes": _figure("count", "Memory fitted to the device"),
        "usable_bytes": _figure("count", "Memory that can be allocated, less a margin"),
        "bandwidth_read_bps": _figure("amount", "Reading device memory, in bytes a second"),
        "bandwidth_write_bps": _figure("amount", "Writing device memory, in bytes a second"),
        "errors_observed": _figure("count", "Errors during the integrity test"),
    },
    "interconnect": {
        "host_bps": _figure("amount", "Between host and device, in bytes a second"),
        "peers": Items(
            {
                "peer_bus_address": _ADDRESS,
                "bps": _figure("amount", "From this card to that one, in bytes a second"),
            },
            "One entry for each card that this one reaches directly",
            is_figure=True,
        ),
    },
    "launch": {
        "null_launch_ns": _figure("amount", "An empty launch, in nanoseconds"),
        "memcpy_1mib_ns": _figure("amount", "A copy of 1 MiB, in nanoseconds"),
    },
    "thermal": {
        "time_to_throttle_s": Value(
            "amount",
            "Seconds from a cold start to the first throttle. Null means that it never "
            "throttled, unless evidence.absent lists the field",
            is_optional=True,
        ),
        "throttled_ratio": _figure("amount", "Hot rate over cold rate; 1 means no loss"),
        "sustained_power_w": _figure("amount", "Watts under that load"),
    },
}

CARD: Mapping[str, Shape] = {
    **_COMMON,
    "box_report": Value(
        "hash", "SHA-256 of the box's canonical payload; null until signed", is_optional=True
    ),
    "capability": CAPABILITY,
}

BOX: Mapping[str, Shape] = {
    **_COMMON,
    "host": {
        "hostname": _figure("text", "The machine's name"),
        "cpu_model": _figure("text", "Its processor"),
        "dmi_string": Value("text", "Its SMBIOS system id", is_optional=True),
    },
    "present_devices": Items(_ADDRESS, "Every device present, whether appraised or not"),
    "driver_versions": Items(
        {"bus_address": _ADDRESS, "driver_version": _DRIVER}, "The driver bound to each device"
    ),
    "ambient_c": _AMBIENT,
    "probe_suite_version": Value("text", "The version of the whole suite"),
}

SIGNATURE: Mapping[str, Shape] = {
    "alg": Value("text", ALGORITHM),
    "tenant_identity": Value("text", "The operator's own name for the key"),
    "tenant_pubkey": Value("text", "The raw 32-byte public key, in base64"),
    "sig": Value("text", "The 64-byte signature of the payload's RFC 8785 bytes, in base64"),
}

# The member that names a list's entry in a field path, as in `throughput.Fp16`.
ENTRY_NAMES = ("precision", "peer_bus_address", "bus_address")


def checked_precision(text: str) -> str:
    spelled = text.strip().lower().replace("_", "").replace("-", "")
    for precision in PRECISIONS:
        if precision.lower() == spelled:
            return precision
    raise ValueError(f"{text!r} is not one of {', '.join(PRECISIONS)}")


def is_card(payload: Json) -> bool:
    return "capability" in payload or "box_report" in payload


def evidence_of(payload: Json) -> Json:
    return mapping(payload.get("evidence"))


def mapping(value: object) -> Json:
    """Evidence has no fixed shape, so what is not as expected reads as not there."""
    return value if isinstance(value, dict) else {}
