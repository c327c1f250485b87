"""Converts a card's appraisal report into a `Card`, in which a missing figure is `Absent`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.reports.dating import started
from accelscope.reports.failures import as_measured
from accelscope.reports.format import (
    PRECISIONS,
    THROTTLE_PATH,
    Json,
    evidence_of,
    mapping,
    text_of,
)
from accelscope.reports.report_file import Report

_REASONS = {reason.value: reason for reason in Reason}


@dataclass(frozen=True)
class Card:
    """The figures of one card's report."""

    path: Path
    probed_at: datetime
    signer: str | None
    # These fields identify the card. Ranking never scores them.
    hostname: str | None
    bus_address: str
    pci_ids: str | None
    serial: str | None
    uuid: str | None
    name: str | None
    manufacturer: str | None
    # By precision. Sustained rates only.
    tops: Mapping[str, float | Absent]
    matrix_engine: Mapping[str, bool | Absent]
    physical_bytes: int | Absent
    usable_bytes: int | Absent
    bandwidth_read_bps: float | Absent
    bandwidth_write_bps: float | Absent
    errors_observed: int | Absent
    host_bps: float | Absent
    peers: Mapping[str, float | Absent] | Absent
    null_launch_ns: float | Absent
    memcpy_1mib_ns: float | Absent
    time_to_throttle_s: float | Absent | None  # None: it never throttled.
    throttled_ratio: float | Absent
    sustained_power_w: float | Absent
    driver_version: str | Absent
    probe_version: str
    ambient_c: float | Absent
    duration_s: float | Absent
    evidence: Json = field(repr=False)  # Empty if another program wrote the report.
    report: Report = field(repr=False)


def card_of(report: Report) -> Card:
    """Builds a `Card` from a card report that has a valid payload."""
    assert report.payload is not None
    evidence = evidence_of(report.payload)
    vector = as_measured(report.payload["capability"], evidence)
    identity, device = vector["identity"], mapping(evidence.get("device"))

    def figure(path: str) -> Any:
        part, name = path.split(".")
        return or_why(vector[part].get(name), path)

    def or_why(value: Any, path: str) -> Any:
        return why_absent(evidence, path) if value is None else value

    def by_precision(name: str) -> dict[str, Any]:
        found = {entry["precision"]: entry[name] for entry in vector["throughput"]}
        return {each: or_why(found.get(each), f"throughput.{each}") for each in PRECISIONS}

    peers = figure("interconnect.peers")
    if not isinstance(peers, Absent):
        rates = {peer["peer_bus_address"]: peer["bps"] for peer in peers}
        peers = {to: or_why(bps, f"interconnect.peers.{to}.bps") for to, bps in rates.items()}
    throttle = vector["thermal"].get("time_to_throttle_s")
    return Card(
        path=report.path,
        probed_at=started(report),
        signer=report.signer,
        hostname=host_of(report.box).get("hostname"),
        bus_address=identity["bus_address"],
        pci_ids=text_of(identity["pci_ids"]),
        serial=text_of(identity.get("serial")),
        uuid=text_of(device.get("uuid")),
        name=text_of(device.get("name")),
        manufacturer=text_of(device.get("manufacturer")),
        tops=by_precision("tops"),
        matrix_engine=by_precision("matrix_engine"),
        physical_bytes=figure("memory.physical_bytes"),
        usable_bytes=figure("memory.usable_bytes"),
        bandwidth_read_bps=figure("memory.bandwidth_read_bps"),
        bandwidth_write_bps=figure("memory.bandwidth_write_bps"),
        errors_observed=figure("memory.errors_observed"),
        host_bps=figure("interconnect.host_bps"),
        peers=peers,
        null_launch_ns=figure("launch.null_launch_ns"),
        memcpy_1mib_ns=figure("launch.memcpy_1mib_ns"),
        time_to_throttle_s=(
            figure(THROTTLE_PATH) if THROTTLE_PATH in mapping(evidence.get("absent")) else throttle
        ),
        throttled_ratio=figure("thermal.throttled_ratio"),
        sustained_power_w=figure("thermal.sustained_power_w"),
        driver_version=figure("environment.driver_version"),
        probe_version=figure("environment.probe_version"),
        ambient_c=figure("environment.ambient_c"),
        duration_s=figure("environment.duration_s"),
        evidence=evidence,
        report=report,
    )


def host_of(box: Report | None) -> Json:
    """Returns the `host` section of a box report, or an empty dict if there is none."""
    return mapping(box.payload["host"] if box and box.payload else None)


def why_absent(evidence: Json, path: str) -> Absent:
    """Looks up the reason that the evidence gives for the absent figure at `path`."""
    entry = mapping(evidence.get("absent")).get(path)
    code, detail = (text_of(mapping(entry).get(key)) for key in ("reason", "detail"))
    detail = detail or text_of(entry) or "the report does not say why"
    if code in _REASONS:
        return Absent(_REASONS[code], detail)
    return Absent(Reason.UNSUPPORTED, f"{code}: {detail}" if code else detail)
