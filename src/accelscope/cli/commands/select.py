"""Picks the least used cards, and prints them or runs a command on them."""

from __future__ import annotations

import errno
import json
import os
import sys

from accelscope.cli import select_flags
from accelscope.cli.filters import declare_card_filters
from accelscope.cli.options import Options, Parser
from accelscope.cli.output import warn
from accelscope.cli.select_flags import cannot_run, criteria_of, pick_cards, why_not_runnable
from accelscope.host.claims import Claims
from accelscope.host.files import Host
from accelscope.model.text import inert
from accelscope.selection.request import Selection

OPERANDS = "[-- COMMAND...]"
EXAMPLES = """\
  accelscope select -- python train.py        on the least used card
  accelscope select --count 2 --min-free 20GiB --wait -- torchrun train.py
  export CUDA_VISIBLE_DEVICES=$(accelscope select --max-utilization 10)
"""
PARSER = select_flags.CommandParser


def declare(parser: Parser) -> None:
    select_flags.declare_conditions(parser)
    parser.heading("output")
    select_flags.declare_variables(parser)
    parser.switch("--json", "print the variables and the cards as JSON")
    declare_card_filters(parser)


def run(options: Options) -> int:
    command: list[str] = options.command
    if command and (error := why_not_runnable(command[0])):  # Fail before a long wait.
        return cannot_run(command[0], error)
    claims = Claims(Host(options.host_root))
    if (selection := pick_cards(options, criteria_of(options), claims)) is None:
        return 1
    if command:
        return _run_on(selection, claims, command)
    _print(selection, options.json)
    return 0


def _run_on(selection: Selection, claims: Claims, command: list[str]) -> int:
    from accelscope.selection.launch import exec_command, start_claim_holder

    marks = start_claim_holder(claims)
    try:
        exec_command(command, {**selection.environment, **marks})
    except OSError as error:
        return cannot_run(command[0], error.errno or errno.ENOEXEC)


def _print(selection: Selection, as_json: bool) -> None:
    if as_json:
        print(json.dumps(selection.to_dict(), indent=2 if sys.stdout.isatty() else None))
        return
    print(inert(selection.value))
    # The value does not say which variable it is for, or which other variables it needs.
    others = [
        f"{name}={value}"
        for name, value in selection.environment.items()
        if name != selection.variable and os.environ.get(name) != value
    ]
    if others:
        warn(f"that is for {selection.variable}, together with {' '.join(others)}")
    elif sys.stdout.isatty():
        warn(f"that is for {selection.variable}")
