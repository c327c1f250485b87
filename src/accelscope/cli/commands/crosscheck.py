"""Compares accelscope's metrics with the vendor's tool, and saves the evidence."""

from __future__ import annotations

import os
import re
import signal
import sys
from itertools import groupby
from typing import TYPE_CHECKING

from accelscope.cli.commands.preflight import declare_probing, preflight_options_of
from accelscope.cli.filters import Filter, declare_card_filters
from accelscope.cli.options import Options, Parser, settings_of
from accelscope.cli.output import Failed, WrongUsage, conclude, warn, write
from accelscope.cli.shared_flags import add_display_flags, terminal_of
from accelscope.model.snapshot import label_of
from accelscope.model.verdict import Outcome, Verdict
from accelscope.sampling.settings import checked_folder
from accelscope.views.layout import Page

if TYPE_CHECKING:
    from accelscope.crosscheck.run import CrosscheckResult
    from accelscope.sampling.remote import AgentClient

EXAMPLES = """\
  accelscope crosscheck                    every card; evidence in a new folder
  sudo accelscope crosscheck --preflight --out my-card       also test slices
  accelscope crosscheck --agent localhost --instance ml/train-0 --no-workload
"""
_STYLES = {"agrees": "green", "disagrees": "red", "no_second_source": "yellow", "absent": "dim"}
_MIN_DETAIL_WIDTH = 40


def declare(parser: Parser) -> None:
    parser.value(
        "--out",
        "DIR",
        _folder,
        None,
        "the folder for the evidence (default: a new folder in the current one)",
    )
    parser.switch("--json", "print the results as JSON")
    parser.switch(
        "--no-redact", "keep names and serial numbers in the evidence", has_variable=False
    )
    parser.switch(
        "--no-workload", "start no test workload; compare the processes that are already running"
    )
    parser.heading("checking a running agent")
    parser.value(
        "--agent",
        "URL",
        lambda text: None if text.lower() == "none" else text,  # Readings share its variable.
        None,
        "compare with the agent that runs on this node, instead of starting a temporary one",
    )
    parser.value(
        "--instance", "NAMESPACE/NAME", _pod, None, "also check the agent's metrics for this pod"
    )
    parser.value("--token-file", "FILE", str, None, "the file that holds the agent's bearer token")
    parser.value("--ca-file", "FILE", str, None, "the CA certificates to trust for HTTPS")
    parser.heading("testing slices")
    parser.switch("--preflight", "also run the tests of `accelscope preflight`")
    declare_probing(parser)
    declare_card_filters(parser)
    add_display_flags(parser)
    parser.set_defaults(user=())


def run(options: Options) -> int:
    from accelscope.crosscheck import evidence
    from accelscope.crosscheck.compare_instance import Pod
    from accelscope.crosscheck.run import CrosscheckRequest, crosscheck
    from accelscope.crosscheck.verdicts import CrosscheckError

    if options.instance and options.agent is None:
        raise WrongUsage("--instance needs --agent, the address of this node's device plugin")
    if options.no_workload and options.workload and not options.preflight:
        raise WrongUsage("--workload and --no-workload exclude each other")
    snapshot_filter = Filter(options)
    request = CrosscheckRequest(
        settings_of(options)._replace(manufacturers=snapshot_filter.manufacturers),
        snapshot_filter,
        names_cards=bool(options.device),
        starts_workloads=not options.no_workload,
        workload=options.workload,
        agent=_agent(options),
        pod=options.instance and Pod(*options.instance),
        log=warn,
    )
    preflight_options = preflight_options_of(options) if options.preflight else None
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Leave a signal that nohup ignores.
            signal.signal(number, signal.default_int_handler)
    folder = options.out or evidence.default_folder()
    try:
        evidence.check_folder(folder)
        result = crosscheck(request)
    except CrosscheckError as error:
        raise Failed(str(error)) from None
    if preflight_options and result.cards:
        from accelscope.crosscheck.run import slice_rows

        preflight_options = preflight_options._replace(
            manufacturers=snapshot_filter.manufacturers, devices=options.device
        )
        result.rows.extend(slice_rows(preflight_options, result.cards))
        result = result._replace(with_slices=True)
    if result.rows and not options.json:
        write(_text(result, options))
    outcome = result.outcome
    try:
        if result.rows:
            folder = evidence.write_evidence(folder, result, _private(options))
            warn(f"the evidence is in {folder}; {evidence.SUMMARY} there is ready to paste")
    except OSError as error:  # On a full disk, the rows are still printed.
        why = f"the evidence was not kept: {error.filename or folder}: {error.strerror}"
        outcome = Outcome(Verdict.FAILED, why)
    return conclude(outcome, result.to_dict() if options.json else None)


def _agent(options: Options) -> AgentClient | None:
    if options.agent is None:
        return None
    from accelscope.agent.access import read_token
    from accelscope.sampling.remote import AgentClient

    try:
        token = None if options.token_file is None else read_token(options.token_file).decode()
    except ValueError as error:
        raise Failed(str(error)) from None
    try:
        return AgentClient(options.agent, options.timeout, token, options.ca_file)
    except OSError as error:
        raise Failed(f"--ca-file {options.ca_file}: {error.strerror}") from None
    except ValueError as error:
        raise WrongUsage(f"--agent: {error}") from None


def _private(options: Options) -> list[str] | None:
    """Lists the flags' values to redact from the evidence, or None with --no-redact."""
    if options.no_redact:
        return None
    paths = [options.state_dir, options.cdi_dir, options.host_root]
    paths += [re.sub(r"^\w+=", "", entry) for entry in options.preload_library]
    given = [options.workload, options.probe_image, *(options.instance or ())]
    given += [os.path.abspath(path) for path in paths if path]
    return [text for text in given if text and text != "/"]


def _text(result: CrosscheckResult, options: Options) -> str:
    from accelscope.crosscheck.evidence import tally

    terminal = terminal_of(options)
    # In a pipe, do not wrap lines, so that grep finds whole rows.
    page = Page(terminal._replace(width=terminal.width or sys.maxsize))
    names = {card.id: card.name for card in result.cards if isinstance(card.name, str)}
    labels = {card.id: label_of(card) for card in result.cards}
    for (manufacturer, card), rows in groupby(result.ordered_rows(), lambda row: row[:2]):
        title = (labels.get(card or "", manufacturer), names.get(card or ""), card)
        page.say(" ".join(filter(None, title)), "bold")
        for row in rows:
            figure = row.figure + (f" of {row.pid}" if row.pid else "")
            lead = f"  {row.verdict:<17}{figure:<35}{row.source:<14}"
            is_narrow = (terminal.width or sys.maxsize) < len(lead) + _MIN_DETAIL_WIDTH
            page.say("" if is_narrow else row.detail, _STYLES[row.verdict], lead)
            if is_narrow:
                page.say(row.detail, lead="      ")
        page.gap()
    page.say(tally(row.verdict for row in result.rows), "bold")
    why = result.why_not_on_hardware
    page.say(
        f"On hardware, under {result.platform}." if why is None else f"Not on hardware: {why}."
    )
    return page.text()


def _folder(text: str) -> str:
    checked_folder(text)
    return text


def _pod(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w.-]{1,253})/([\w.-]{1,253})", text.strip(), re.ASCII)):
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return found[1], found[2]
