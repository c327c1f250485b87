"""Reads a Hygon card's health from the error counts of its RAS blocks and its bad pages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from ctypes import byref, c_uint, c_uint64
from typing import Any

from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report
from accelscope.model.reading import Figures
from accelscope.model.snapshot import HealthIssue
from accelscope.model.units import counted
from accelscope.vendors.common.figures import ecc_fault, first_failure
from accelscope.vendors.common.library import Calls, Failure, fill_rows
from accelscope.vendors.hygon import abi
from accelscope.vendors.hygon.figures import padded_struct

_PAGES = "rsmi_dev_memory_reserved_pages_get"


def card_health(calls: Calls, index: int) -> Figures:
    """Reads the health, and the ECC counts of the memory controller (UMC).

    An uncorrectable error in any block is a fault.
    """
    enabled = calls.number(["rsmi_dev_ecc_enabled_get"], index, kind=c_uint64)
    mask = abi.GPU_BLOCK_UMC | (0 if isinstance(enabled, Absent) else enabled)
    blocks = {
        name: _error_counts(calls, index, 1 << bit)
        for bit, name in enumerate(abi.RAS_BLOCKS.split())
        if mask >> bit & 1
    }
    pages = _bad_pages(calls, index)
    issues = list(_page_issues(pages))
    damaged = {
        name: counts.uncorrectable_err
        for name, counts in blocks.items()
        if not isinstance(counts, Absent) and counts.uncorrectable_err
    }
    issues += ecc_fault(sum(damaged.values()), f"in {' and '.join(damaged)}")

    memory = blocks["UMC"]
    if isinstance(memory, Absent):  # A card without ECC is unknown, not healthy.
        unknown: Figures = dict.fromkeys(("ecc_corrected_errors", "ecc_uncorrected_errors"), memory)
        return unknown | health_report(issues, memory)
    return {
        "ecc_corrected_errors": memory.correctable_err,
        "ecc_uncorrected_errors": memory.uncorrectable_err,
        **health_report(issues, first_failure(enabled, pages, *blocks.values())),
    }


def _error_counts(calls: Calls, index: int, block: int) -> abi.ErrorCount | Absent:
    chain = {"rsmi_dev_ecc_count_get": lambda: padded_struct(abi.ErrorCount)}
    counts = calls.struct(chain, index, c_uint64(block))
    if not isinstance(counts, Absent) and counts.uncorrectable_err >= 2**63:
        return Absent(Reason.INVALID_DATA, f"the driver counts {counts.uncorrectable_err} errors")
    return counts


def _bad_pages(calls: Calls, index: int) -> list[abi.RetiredPage] | Absent:
    def fill(rows: Any, count: c_uint) -> Failure | None:
        return calls.call(_PAGES, index, byref(count), rows)

    return calls.first(
        [_PAGES], lambda _: fill_rows(_PAGES, abi.RetiredPage, abi.INSUFFICIENT_SIZE, fill)
    )


def _page_issues(pages: list[abi.RetiredPage] | Absent) -> Iterator[HealthIssue]:
    """Reports pages whose retirement is pending or has failed. A retired page is no issue."""
    states = Counter(() if isinstance(pages, Absent) else (page.status for page in pages))
    if failed := states[abi.MEM_PAGE_STATUS_UNRESERVABLE]:
        seen = f"the driver could not retire {counted(failed, 'damaged memory page')}"
        yield fault("page_retirement_failed", f"{seen}; reboot, and replace the card if this stays")
    if waiting := states[abi.MEM_PAGE_STATUS_PENDING]:
        seen = f"the driver has yet to retire {counted(waiting, 'damaged memory page')}"
        yield fault("page_retirement_pending", f"{seen}; stop the card's jobs and reset it")
