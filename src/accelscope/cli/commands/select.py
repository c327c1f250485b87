"""Picks the least used cards, and prints them or runs a command on them."""

from __future__ import annotations

import errno
import json
import math
import os
import sys
from typing import NoReturn

from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.cli.output import WrongUsage, warn
from accelscope.host.claims import Claims
from accelscope.host.files import Host
from accelscope.model.text import inert
from accelscope.model.units import checked_size
from accelscope.sampling.settings import checked_seconds
from accelscope.selection.choose import POLL_SECONDS, pick
from accelscope.selection.request import (
    NEED_NUMBERS,
    Criteria,
    Selection,
    TooFewAccelerators,
    checked_percent,
)

OPERANDS = "[-- COMMAND...]"
EXAMPLES = """\
  accelscope select -- python train.py        on the least used card
  accelscope select --count 2 --min-free 20GiB --wait -- torchrun train.py
  export CUDA_VISIBLE_DEVICES=$(accelscope select --max-utilization 10)
"""
_CANNOT_RUN, _NOT_FOUND = 126, 127  # The exit statuses that a shell uses.


class SelectParser(Parser):
    """A parser that takes everything after the first `--` as the command to run."""

    def parse(self, arguments: list[str]) -> Options:
        split = arguments.index("--") if "--" in arguments else len(arguments)
        options = super().parse(arguments[:split])
        options.command = arguments[split + 1 :]
        if split < len(arguments) and not any(options.command[:1]):
            raise WrongUsage("no command follows --")
        if options.command and "--json" in arguments[:split]:
            raise WrongUsage("--json and a command exclude each other: stdout is the command's")
        return options

    def error(self, message: str) -> NoReturn:
        is_stray = message.startswith("unrecognized") and ": -" not in message
        super().error(f"{message}; a command goes after --" if is_stray else message)


PARSER = SelectParser


def declare(parser: Parser) -> None:
    parser.value("--count", "N", positive_integer, 1, "the number of cards to pick (default: 1)")
    parser.value(
        "--min-free",
        "SIZE",
        checked_size,
        None,
        "pick only cards with at least this much free memory, such as 20GiB",
    )
    parser.value(
        "--max-utilization",
        "PERCENT",
        checked_percent,
        None,
        "pick only cards whose utilization is at most PERCENT",
    )
    parser.switch("--free", "pick only cards that nobody is using")
    parser.heading("waiting for cards")
    parser.switch(
        "--wait", "wait until enough cards qualify; if you set no condition, wait for free cards"
    )
    parser.value(
        "--max-wait", "SECONDS", checked_seconds, None, "like --wait, but give up after this long"
    )
    parser.value(
        "--interval",
        "SECONDS",
        checked_seconds,
        POLL_SECONDS,
        "the time between checks while waiting (default: 1)",
    )
    parser.heading("output")
    parser.switch(
        "--container",
        "set the variable that the vendor's container runtime reads, such as "
        "NVIDIA_VISIBLE_DEVICES",
    )
    parser.choice(
        "--names",
        ("ids", "numbers"),
        None,
        "list the cards by id or by number (default: ids where the vendor accepts them, but "
        "numbers for vLLM and SGLang)",
    )
    parser.switch("--json", "print the variables and the cards as JSON")
    parser.heading("filters (each can be repeated, or take a list with commas)")
    parser.values(
        "--manufacturer", "VENDOR", "include only this vendor's cards, such as nvidia or amd"
    )
    parser.values(
        "--device", "CARD", "include only this card: an id, a bus address, VENDOR:INDEX or an index"
    )


def run(options: Options) -> int:
    command: list[str] = options.command
    if command and (error := _why_not_runnable(command[0])):  # Fail before a long wait.
        return _cannot_run(command[0], error)
    criteria = Criteria(
        options.count,
        options.min_free,
        options.max_utilization,
        tuple(name.lower() for name in options.manufacturer),
        options.device,
        options.container,
        options.names == "numbers" if options.names else _needs_numbers(command),
        options.free,
    )
    max_wait = options.max_wait or (math.inf if options.wait else 0.0)
    claims = Claims(Host(options.host_root))
    try:
        selection = pick(
            settings_of(options)._replace(fork=not max_wait),
            criteria,
            claims,
            claim=bool(command),
            max_wait=max_wait,
            interval=options.interval,
            on_wait=lambda report: _log(f"waiting: {report}"),
            on_several_manufacturers=_name_manufacturer,
        )
    except ValueError as problem:
        raise WrongUsage(str(problem)) from None
    except TooFewAccelerators as shortage:
        _log(str(shortage))
        return 1
    if command:
        return _run_on(selection, claims, command)
    _print(selection, options.json)
    return 0


def _needs_numbers(command: list[str]) -> bool:
    """Whether the command names a package that fails on card ids, or such a package is on PATH.

    The folder of the command's program is searched too.
    """
    if not command:
        return False  # Numbers are right only with CUDA_DEVICE_ORDER, which printing cannot set.
    folders = (os.path.dirname(command[0]), *os.get_exec_path())
    return any(
        any(name in word for word in command)
        or any(os.path.isfile(os.path.join(folder, name)) for folder in folders if folder)
        for name in NEED_NUMBERS
    )


def _name_manufacturer(selection: Selection) -> None:
    """Says which vendor was picked, since a program built for another would misread the value."""
    warn(
        f"picked from {selection.manufacturer}'s cards, for {selection.variable}; "
        "to pick from another vendor, give --manufacturer"
    )


def _run_on(selection: Selection, claims: Claims, command: list[str]) -> int:
    from accelscope.selection.launch import exec_command, start_claim_holder

    marks = start_claim_holder(claims)
    try:
        exec_command(command, {**selection.environment, **marks})
    except OSError as error:
        return _cannot_run(command[0], error.errno or errno.ENOEXEC)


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


def _why_not_runnable(program: str) -> int | None:
    paths = [program] if "/" in program else [os.path.join(f, program) for f in os.get_exec_path()]
    found = [path for path in paths if os.path.exists(path)]
    if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in found):
        return None
    return errno.EACCES if found else errno.ENOENT


def _cannot_run(program: str, error: int) -> int:
    warn(f"cannot run {program}: {os.strerror(error)}")
    return _NOT_FOUND if error == errno.ENOENT else _CANNOT_RUN


def _log(report: str) -> None:
    for line in report.split("\n"):
        warn(line)
