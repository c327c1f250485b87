"""Reads an amdgpu card's ECC counts and health (amdgpu_ras.c, Documentation/gpu/amdgpu/ras.rst)."""

from __future__ import annotations

import re

from accelscope.drm.health import hang_issues
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import ecc_issues, fault, health_report, warning
from accelscope.model.reading import Figures
from accelscope.model.snapshot import HealthIssue

ECC = ("ecc_corrected_errors", "ecc_uncorrected_errors")
_SUFFIX = "_err_count"
_NO_RAS = Absent(Reason.UNSUPPORTED, "the card has no RAS counters, so it cannot report damage")
_RESETTING = fault(
    "resetting", "the driver is resetting the card; if this lasts over a minute, reboot"
)


def health_figures(host: Host, folder: str, is_resetting: bool) -> Figures:
    """Reads the ECC counts and health. Without RAS counters, the health is unknown and not good."""
    issues = hang_issues(host, folder) + ([_RESETTING] if is_resetting else [])
    names = host.listing(f"{folder}/ras")
    if isinstance(names, Absent):
        why = _NO_RAS if names.reason is Reason.UNSUPPORTED else names
        return dict.fromkeys(ECC, why) | health_report(issues, why)

    counts: dict[str, dict[str, int]] = {}
    unread = None
    for name in (name for name in names if name.endswith(_SUFFIX)):
        block = parse_counts(name, host.text(f"{folder}/ras/{name}"))
        if not isinstance(block, Absent):
            counts[name.removesuffix(_SUFFIX)] = block
        elif block.reason is not Reason.UNSUPPORTED:  # A block may be listed and have no counter.
            unread = unread or block
    unread = unread or (None if counts else _NO_RAS)
    corrected, uncorrected, deferred = (
        sum(block.get(kind, 0) for block in counts.values()) for kind in ("ce", "ue", "de")
    )
    blocks = ", ".join(name for name, block in counts.items() if block["ue"])
    issues += [fault(i.code, f"{i.detail} (RAS blocks: {blocks})") for i in ecc_issues(uncorrected)]
    if deferred:
        detail = (
            f"memory was found damaged in {deferred} places before any program read it; "
            "the driver retires those pages, so watch whether the count grows"
        )
        issues.append(warning("deferred_ecc", detail))

    pages = host.text(f"{folder}/ras/gpu_vram_bad_pages")
    if not isinstance(pages, Absent):
        issues += bad_page_issues(pages)
    hidden = pages if isinstance(pages, Absent) and pages.reason is not Reason.UNSUPPORTED else None
    totals = dict(zip(ECC, (unread or corrected, unread or uncorrected), strict=True))
    return totals | health_report(issues, unread or hidden)


def parse_counts(name: str, text: str | Absent) -> dict[str, int] | Absent:
    """Parses one RAS block's uncorrected (`ue`), corrected (`ce`) and deferred (`de`) errors."""
    if isinstance(text, Absent):
        return text
    counts = {k: int(n) for k, n in re.findall(r"(?m)^(ue|ce|de): ([0-9]{1,20})\s*$", text)}
    if "ue" in counts and "ce" in counts:
        return counts
    # The file reads "Query currently inaccessible" while the card recovers.
    return Absent(Reason.DRIVER_ERROR, f"ras/{name} reads {text[:40]!r}")


def bad_page_issues(pages: str) -> list[HealthIssue]:
    """Reports the bad pages whose retirement is pending (P) or has failed (F).

    A line looks like `0x00000002 : 0x00001000 : P`. A page marked R is retired, and harmless.
    """
    flags = re.findall(r"(?m): *([PF])\s*$", pages)
    issues = []
    if pending := flags.count("P"):
        detail = f"bad memory pages are still in use ({pending}); end the card's jobs, or reset it"
        issues.append(fault("page_retirement_pending", detail))
    if failed := flags.count("F"):
        detail = (
            f"the driver could not retire bad memory pages ({failed}); "
            "reset the card, and replace it if they stay"
        )
        issues.append(fault("page_retirement_failed", detail))
    return issues
