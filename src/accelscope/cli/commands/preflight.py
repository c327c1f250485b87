"""Tests from inside a container that the caps of a slice are enforced.

It creates a temporary slice of each card, probes it, and releases it.
"""

from __future__ import annotations

import os
import sys
from itertools import groupby
from typing import TYPE_CHECKING

from accelscope.cli.filters import declare_card_filters
from accelscope.cli.options import Options, Parser, settings_of
from accelscope.cli.output import Failed, WrongUsage, conclude, warn, write
from accelscope.cli.shared_flags import add_display_flags, terminal_of
from accelscope.cli.slice_flags import (
    declare_cdi_dir,
    declare_preloads,
    preloads_of,
    state_paths_of,
)
from accelscope.model.verdict import Verdict
from accelscope.preflight import results
from accelscope.preflight.engines import NAMES
from accelscope.preflight.options import (
    DEFAULT_SECONDS,
    InvalidOptions,
    PreflightError,
    PreflightOptions,
)
from accelscope.sampling.settings import checked_seconds
from accelscope.vendors.catalog import MANUFACTURERS, VENDORS
from accelscope.views.layout import Page

if TYPE_CHECKING:
    from collections.abc import Sequence

EXAMPLES = """\
  sudo accelscope preflight
  sudo accelscope preflight --manufacturer metax --probe-image IMAGE --json
  accelscope preflight --dry-run      change nothing, and print the commands
"""
_STYLES = {results.OK: "green", results.NOT_DECLARED: "dim", results.UNAVAILABLE: "red"}
_MIN_DETAIL_WIDTH = 30
_LONGEST_WORKLOAD = 4096


def declare(parser: Parser) -> None:
    parser.switch("--json", "print the results and their evidence as JSON")
    declare_probing(parser)
    parser.heading("running the tests by hand")
    parser.switch(
        "--dry-run", "change nothing; print the commands that create, probe and release a slice"
    )
    parser.value(
        "--print-probe",
        "VENDOR",
        _vendor,
        None,
        "print this vendor's probe, a Python script to run in a container",
    )
    parser.value(
        "--print-commands", "SLICE", str, None, "print the commands that probe an existing slice"
    )
    declare_card_filters(parser)
    add_display_flags(parser)


def declare_probing(parser: Parser) -> None:
    """Declares the flags that `crosscheck --preflight` shares with this command."""
    parser.choice(
        "--runtime", NAMES, None, "the container runtime to use (default: the first one found)"
    )
    meaning = (
        "the image or root folder to run the probe in; it needs python3 (default: an overlay "
        "of this host's files)"
    )
    parser.value("--probe-image", "IMAGE", _image, None, meaning)
    declare_preloads(parser)
    parser.value(
        "--workload",
        "COMMAND",
        _workload,
        None,
        "a shell command to load the card with; for the test of the compute cap, it must "
        "print its speed as one number on its last line",
    )
    parser.value(
        "--seconds",
        "SECONDS",
        checked_seconds,
        DEFAULT_SECONDS,
        "how long each measurement of compute speed lasts (default: 3)",
    )
    declare_cdi_dir(parser)


def preflight_options_of(options: Options) -> PreflightOptions:
    return PreflightOptions(
        settings_of(options),
        state_paths_of(options),
        runtime=options.runtime,
        probe_image=options.probe_image,
        preloads=preloads_of(options),
        workload=options.workload,
        seconds=options.seconds,
        program=_program(),
        log=warn,
    )


def run(options: Options) -> int:
    from accelscope.preflight.run import run_preflight
    from accelscope.probe.client import script

    if options.print_probe:
        sys.stdout.write(script(options.print_probe))
        return 0
    manufacturers = tuple(name.lower() for name in options.manufacturer)
    if unknown := set(manufacturers) - set(MANUFACTURERS):
        choices = ", ".join(sorted(MANUFACTURERS))
        raise WrongUsage(f"--manufacturer: {min(unknown)!r} is not one of {choices}")
    preflight_options = preflight_options_of(options)
    preflight_options = preflight_options._replace(
        manufacturers=manufacturers, devices=options.device, dry_run=options.dry_run
    )
    if options.print_commands is not None:
        print("\n".join(_commands(preflight_options, options.print_commands)))
        return 0
    try:
        report = run_preflight(preflight_options)
    except PreflightError as error:
        raise (WrongUsage if isinstance(error, InvalidOptions) else Failed)(str(error)) from None
    if options.json:
        status = conclude(report.outcome(), report.to_dict())
    else:
        write(_text(report, options))
        status = conclude(report.outcome(), width=terminal_of(options).width)
        write(_commands_by_hand(report))
    # A dry run is not meant to prove anything, so "not proven" counts as success.
    return 0 if options.dry_run and status == Verdict.NOT_PROVEN.exit_status else status


def _commands(preflight_options: PreflightOptions, name: str) -> Sequence[str]:
    """Returns the commands that probe an existing slice, for --print-commands."""
    from accelscope.model.plan import SliceError
    from accelscope.preflight.engines import ContainerError
    from accelscope.preflight.launch import probe_commands
    from accelscope.preflight.run import engine_for
    from accelscope.slicing import ledger

    try:
        for record in ledger.read(preflight_options.paths.ledger):
            if record.name == name and not record.is_whole:
                return probe_commands(
                    preflight_options, engine_for(preflight_options._replace(dry_run=True)), record
                )
    except (ContainerError, SliceError) as error:
        raise Failed(str(error)) from None
    raise Failed(f"there is no slice {name!r} in {preflight_options.paths.ledger}")


def _text(report: results.PreflightReport, options: Options) -> str:
    terminal = terminal_of(options)
    # In a pipe, do not wrap lines, so that grep finds whole rows.
    page = Page(terminal._replace(width=terminal.width or sys.maxsize))
    for (manufacturer, card), own in groupby(report.rows, lambda row: row[:2]):
        page.say(f"{manufacturer} {card or ''}".strip(), "bold")
        before = None
        for row in own:
            is_repeated = terminal.width and row.detail == before
            _row(page, row._replace(detail="as above") if is_repeated else row)
            before = row.detail
        page.gap()
    return page.text() if report.rows else ""


def _commands_by_hand(report: results.PreflightReport) -> str:
    """Formats the shell commands that a dry run prints after its rows."""
    lines = []
    for row in (row for row in report.rows if "commands" in row.evidence):
        title = f"{row.manufacturer} {row.accelerator}"
        lines += ["", f"# {title!a}, as root", *row.evidence["commands"]]
    return "".join(f"{line}\n" for line in lines)


def _row(page: Page, row: results.PreflightRow) -> None:
    state, style = ("not-proven", "yellow") if row.is_unproven else (row.state, _STYLES[row.state])
    lead = f"  {row.capability:<23}{state:<14}{row.depth:<11}"
    if (page.terminal.width or sys.maxsize) >= len(lead) + _MIN_DETAIL_WIDTH:
        page.say(row.detail, style, lead)
    else:
        page.say(f"{row.capability}: {state}, {row.depth}", style, "  ")
        page.say(row.detail, lead="      ")


def _program() -> tuple[str, ...]:
    """Returns the command that starts this same installation of accelscope."""
    started = os.path.abspath(sys.argv[0])
    if os.path.basename(started) == "accelscope" and os.path.isfile(started):
        return (started,)
    if started.endswith(".pyz"):
        return (sys.executable, started)
    return (sys.executable, "-m", "accelscope")


def _vendor(text: str) -> str:
    names = [vendor.name for vendor in VENDORS]
    if text.lower() not in names:
        raise ValueError(f"{text!r} is not one of {', '.join(names)}")
    return text.lower()


def _image(text: str) -> str:
    if text.startswith(("/", "./", "../")):
        if not os.path.isdir(text):
            raise ValueError(f"{text!r} is not a directory")
        return os.path.abspath(text)
    if not (text[:1].isalnum() and text.isascii() and text.isprintable()) or " " in text:
        raise ValueError(f"{text!r} is no image's name")
    return text


def _workload(text: str) -> str:
    if not 0 < len(text.strip()) <= _LONGEST_WORKLOAD:
        raise ValueError(f"give a shell command of 1 to {_LONGEST_WORKLOAD} characters")
    return text
