"""Runs a command on free cards or a capped share, and reports what it used."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from fractions import Fraction

from accelscope.cli import select_flags
from accelscope.cli.filters import declare_card_filters
from accelscope.cli.options import Options, Parser, settings_of
from accelscope.cli.output import Failed, WrongUsage, warn
from accelscope.cli.select_flags import cannot_run, criteria_of, pick_cards, why_not_runnable
from accelscope.cli.slice_flags import cores_cap, memory_cap, preloads_of
from accelscope.host.claims import Claims
from accelscope.host.files import Host
from accelscope.host.procfs import callers_environment
from accelscope.model.plan import SliceError
from accelscope.running.caps import CapRequest, why_command_escapes
from accelscope.running.job import run_command
from accelscope.running.meter import Measurement
from accelscope.running.report import why_not_writable, write_report
from accelscope.running.signals import die_of
from accelscope.running.summary import summary_lines
from accelscope.selection.request import Caps, Selection
from accelscope.slicing.request import card_of
from accelscope.vendors.common import limiter

OPERANDS = "-- COMMAND..."
EXAMPLES = """\
  accelscope run --wait -- python train.py    on an unused card
  accelscope run --memory 8GiB --wait -- python train.py
  accelscope run --count 2 --report used.json -- torchrun train.py
"""
PARSER = select_flags.CommandParser


def declare(parser: Parser) -> None:
    parser.value(
        "--memory",
        "SIZE",
        memory_cap,
        None,
        "take this much of each card, as a size such as 8GiB or a share such as 50%%, and cap the "
        "command at it (default: take whole, unused cards)",
    )
    parser.value(
        "--cores", "PERCENT", cores_cap, None, "the cap on compute, from 1 to 100 (default: no cap)"
    )
    parser.value("--report", "FILE", str, None, "also write what the command used to FILE, as JSON")
    meaning = "enforce the caps with this library instead of accelscope's own"
    parser.values("--preload-library", "[VENDOR=]PATH", meaning)
    parser.heading("picking cards")
    select_flags.declare_conditions(parser)
    parser.heading("environment variables")
    select_flags.declare_variables(parser)
    declare_card_filters(parser)


def run(options: Options) -> int:
    command: list[str] = options.command
    if not command:
        raise WrongUsage("give the command after --, as in `accelscope run -- python train.py`")
    # Whatever can be refused is refused before a long wait.
    if error := why_not_runnable(command[0]):
        return cannot_run(command[0], error)
    if options.report is not None and (why := why_not_writable(options.report)):
        raise WrongUsage(f"--report: {why}")
    criteria = criteria_of(options)
    caps, libraries = _caps_of(options)
    criteria = criteria._replace(caps=caps, free=criteria.free or options.memory is None)
    claims = Claims(Host(options.host_root))
    if (selection := pick_cards(options, criteria, claims, queues=True)) is None:
        return 1
    try:
        request = caps and _request(selection, caps, libraries.get(selection.manufacturer))
        return _run_measured(options, selection, claims, request)
    except SliceError as problem:
        raise Failed(f"the cap cannot be enforced: {problem}") from None
    finally:
        claims.release()


def _caps_of(options: Options) -> tuple[Caps | None, dict[str, str]]:
    """Returns the caps and each vendor's --preload-library. --cores alone takes all the memory."""
    if options.memory is None and options.cores is None:
        return None, {}
    libraries = preloads_of(options) if options.preload_library else {}
    why = why_command_escapes(options.command) or (None if libraries else limiter.why_missing())
    if options.container:
        why = "--container is for a container, which starts without it; use `accelscope slice`"
    if why:
        raise Failed(f"the cap cannot be enforced: {why}")
    return Caps(options.memory or Fraction(1), options.cores), libraries


def _request(selection: Selection, caps: Caps, library: str | None) -> CapRequest:
    """Returns the caps of each picked card. Raises SliceError if nothing would enforce them."""
    cores = None if caps.cores_percent == 100 else caps.cores_percent
    if library:
        from accelscope.vendors.common import preload

        is_hip = selection.manufacturer == "amd"
        (library,) = preload.located(library, ["libvrocm.so" if is_hip else "libvgpu.so"]).values()
        preload.check_replaces(library, "hipMalloc" if is_hip else "cuMemAlloc_v2")
        if is_hip and cores:
            raise SliceError(f"{library} caps no compute; leave out --cores or --preload-library")
    elif why := limiter.why_missing():
        raise SliceError(why)
    if cores and len(selection.accelerators) > 1:
        warn(
            "--cores paces each card by itself, so a job whose cards wait for each other, as with "
            "NCCL, can run far below its share"
        )
    cards = map(card_of, selection.accelerators)
    each = [
        limiter.Cap(c.id, c.bus_address, caps.bytes_of(c.memory_total_bytes), cores) for c in cards
    ]
    return CapRequest(selection.manufacturer, each, library)


def _kernel_cap(
    options: Options, selection: Selection, request: CapRequest | None
) -> AbstractContextManager[None]:
    if request is None or options.memory is None:
        return nullcontext()
    from accelscope.running.kernel_cap import limited

    pairs = zip(map(card_of, selection.accelerators), request.caps, strict=True)
    sizes = {card: cap.memory_bytes for card, cap in pairs if cap.memory_bytes}
    return limited(options.host_root, sizes, options.timeout, warn)


def _run_measured(
    options: Options, selection: Selection, claims: Claims, request: CapRequest | None
) -> int:
    settings = settings_of(options)._replace(manufacturers=(selection.manufacturer,), log=None)
    measured = Measurement(settings, selection.accelerators)
    environment = {**callers_environment(), **selection.environment}
    try:
        with _kernel_cap(options, selection, request):
            ending = run_command(options.command, environment, claims, request, measured.start)
    except OSError as error:
        if error.filename:
            raise
        return cannot_run(options.command[0], error.errno or 0)
    finally:
        try:
            measured.stop(is_running=False)
        except Exception as error:  # The exit status stays the command's.
            warn(f"the measuring ended early: {error!r}")
    status = os.waitstatus_to_exitcode(ending.status)
    limits = request.caps if request else ()
    for line in summary_lines(measured.seconds, measured.accelerators, limits, ending):
        warn(line)
    if options.report is not None:
        try:
            write_report(options.report, status if status >= 0 else 128 - status, measured)
        except OSError as error:
            warn(f"the report was not written to {options.report}: {error.strerror}")
    if status < 0:
        sys.stdout.flush()
        die_of(-status)
    return status
