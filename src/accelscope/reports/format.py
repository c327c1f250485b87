"""Declares the fields of an appraisal report, for its validation and its JSON Schema."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class ReportError(Exception):
    """A report, a key or a folder cannot be used. The message names the cause."""


Json = dict[str, Any]

COMPLETE, PARTIAL = "1", "1-partial"
ALGORITHM = "ed25519"
PRECISIONS = ("Fp32", "Tf32", "Fp16", "Bf16", "Fp8E4M3", "Fp8E5M2", "Int8", "Int4")
DEFAULT_PRECISION = "Fp32"  # The only precision that every engine measures.
DEFAULT_TOLERANCE_PERCENT = 10
# A library's matrix product, or the ceiling of a loop of multiply-add instructions.
METHODS = MATMUL, FMA = "matmul", "fma"
NUMBER_LIMIT = 2**53  # From here on, a double no longer holds every integer.
MOST_CHARACTERS = 1000
EARLIER_FOLDER = "earlier"  # The subfolder of a run's folder that keeps the earlier runs.
THROTTLE_PATH = "thermal.time_to_throttle_s"


class ValueField(NamedTuple):
    """Describes a field that holds one value."""

    kind: str  # A key of `validation.KINDS`.
    meaning: str
    is_optional: bool = False  # May be null or left out in any version.
    is_figure: bool = False  # May be null in a partial report.


class ListField(NamedTuple):
    """Describes a field that holds a list."""

    item: Shape
    meaning: str
    is_figure: bool = False


Shape = ValueField | ListField | Mapping[str, "Shape"]


def _figure(kind: str, meaning: str) -> ValueField:
    return ValueField(kind, meaning, is_figure=True)


_ADDRESS = ValueField(
    "text",
    "A PCI address such as 0000:3b:00.0. A device that is not on PCI has cpu:0 or ENGINE:INDEX",
)
_AMBIENT = _figure(
    "temperature",
    "The temperature of the room or inlet air, in degrees Celsius. This is not the chip's"
    " temperature",
)
_DRIVER = _figure("text", "The version of the driver in use")
_COMMON = {
    "report_version": ValueField(
        "version",
        "The format's version: 1, or 1-partial if a required value is null or was not measured",
    ),
    "probed_at": ValueField("time", "When the run started, in RFC 3339 format"),
}

CAPABILITY: Mapping[str, Shape] = {
    "identity": {
        "bus_address": _ADDRESS,
        "pci_ids": _figure(
            "text",
            "The PCI vendor, device and subsystem ids. Empty for a device that is not on PCI",
        ),
        "vbios_hash": ValueField("bytes32", "SHA-256 of the firmware image", is_optional=True),
        "serial": ValueField(
            "text", "The serial number that the vendor gave the card", is_optional=True
        ),
    },
    "environment": {
        "driver_version": _DRIVER,
        "probe_version": ValueField("text", "The version of the benchmarks that measured the card"),
        "ambient_c": _AMBIENT,
        "duration_s": _figure("amount", "The length of the run, in seconds"),
    },
    "throughput": ListField(
        {
            "precision": ValueField("precision", "The number format"),
            "tops": ValueField(
                "amount",
                "The sustained rate, in 10^12 operations per second. This is never a burst rate",
            ),
            "matrix_engine": ValueField("truth", "Whether matrix units did the work"),
        },
        "One entry for each precision that ran and gave correct results",
    ),
    "memory": {
        "physical_bytes": _figure("count", "The memory installed on the card, in bytes"),
        "usable_bytes": _figure(
            "count", "The memory that can be allocated, minus a safety margin, in bytes"
        ),
        "bandwidth_read_bps": _figure(
            "amount", "The read bandwidth of the card's memory, in bytes per second"
        ),
        "bandwidth_write_bps": _figure(
            "amount", "The write bandwidth of the card's memory, in bytes per second"
        ),
        "errors_observed": _figure(
            "count", "The number of errors that the memory integrity test found"
        ),
    },
    "interconnect": {
        "host_bps": _figure(
            "amount", "The bandwidth between the host and the card, in bytes per second"
        ),
        "peers": ListField(
            {
                "peer_bus_address": _ADDRESS,
                "bps": _figure(
                    "amount", "The bandwidth from this card to the peer, in bytes per second"
                ),
            },
            "One entry for each card that this one reaches directly",
            is_figure=True,
        ),
    },
    "launch": {
        "null_launch_ns": _figure("amount", "The time to launch an empty kernel, in nanoseconds"),
        "memcpy_1mib_ns": _figure("amount", "The time to copy 1 MiB, in nanoseconds"),
    },
    "thermal": {
        "time_to_throttle_s": ValueField(
            "amount",
            "The seconds from a cold start until the card first throttled. Null means that it "
            "never throttled or, if evidence.absent lists this field, that it was not measured",
            is_optional=True,
        ),
        "throttled_ratio": _figure(
            "amount",
            "The card's rate when hot, divided by its rate when cold. 1 means that it did not "
            "slow down",
        ),
        "sustained_power_w": _figure("amount", "The power drawn under sustained load, in watts"),
    },
}

CARD: Mapping[str, Shape] = {
    **_COMMON,
    "box_report": ValueField(
        "hash",
        "The SHA-256 hash of the canonical payload of the machine's report (box.json). Null "
        "until the report is signed",
        is_optional=True,
    ),
    "capability": CAPABILITY,
}

BOX: Mapping[str, Shape] = {
    **_COMMON,
    "host": {
        "hostname": _figure("text", "The machine's name"),
        "cpu_model": _figure("text", "The machine's CPU model"),
        "dmi_string": ValueField("text", "The machine's SMBIOS system id", is_optional=True),
    },
    "present_devices": ListField(_ADDRESS, "Every device present, whether appraised or not"),
    "driver_versions": ListField(
        {"bus_address": _ADDRESS, "driver_version": _DRIVER}, "The driver bound to each device"
    ),
    "ambient_c": _AMBIENT,
    "probe_suite_version": ValueField("text", "The version of the whole benchmark suite"),
}

SIGNATURE: Mapping[str, Shape] = {
    "alg": ValueField("text", ALGORITHM),
    "tenant_identity": ValueField("text", "The name that the signer chose to sign under"),
    "tenant_pubkey": ValueField("text", "The raw 32-byte public key, in base64"),
    "sig": ValueField("text", "The 64-byte signature of the payload's RFC 8785 bytes, in base64"),
}

# The member that names a list's entry in a field path, as in `throughput.Fp16`.
ENTRY_NAMES = ("precision", "peer_bus_address", "bus_address")


def checked_precision(text: str) -> str:
    """Returns a precision's standard spelling, or raises ValueError if it is unknown."""
    spelled = text.strip().lower().replace("_", "").replace("-", "")
    for precision in PRECISIONS:
        if precision.lower() == spelled:
            return precision
    raise ValueError(f"{text!r} is not one of {', '.join(PRECISIONS)}")


def checked_challenge(text: str) -> str:
    """Returns a challenge phrase without outer spaces. Raises ValueError for an unusable one."""
    if not (phrase := text.strip()):
        raise ValueError("the phrase is empty")
    if len(phrase) > MOST_CHARACTERS or not phrase.isprintable():
        raise ValueError(f"the phrase must be one line of at most {MOST_CHARACTERS} characters")
    return phrase


def is_card(payload: Json) -> bool:
    return "capability" in payload or "box_report" in payload


def evidence_of(payload: Json) -> Json:
    return mapping(payload.get("evidence"))


def mapping(value: object) -> Json:
    """Returns the value if it is a dict, else an empty dict, since evidence has no fixed shape."""
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    """Returns the value if it is a list, else an empty list."""
    return value if isinstance(value, list) else []


def text_of(value: object) -> str | None:
    """Returns a string cut to the format's limit, or None for a blank or any other value."""
    if not (isinstance(value, str) and value.strip()):
        return None
    return value if len(value) <= MOST_CHARACTERS else f"{value[:MOST_CHARACTERS]}..."


def texts(value: object) -> list[str]:
    return [text for item in items(value) if (text := text_of(item))]
