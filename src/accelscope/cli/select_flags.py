"""Declares and reads the flags that `select` and `run` share, and picks cards by them."""

from __future__ import annotations

import errno
import math
import os
from typing import NoReturn

from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.cli.output import WrongUsage, warn
from accelscope.host.claims import Claims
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

_CANNOT_RUN, _NOT_FOUND = 126, 127  # The exit statuses that a shell uses.


class CommandParser(Parser):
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


def declare_conditions(parser: Parser) -> None:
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


def declare_variables(parser: Parser) -> None:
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


def criteria_of(options: Options) -> Criteria:
    return Criteria(
        options.count,
        options.min_free,
        options.max_utilization,
        tuple(name.lower() for name in options.manufacturer),
        options.device,
        options.container,
        options.names == "numbers" if options.names else _needs_numbers(options.command),
        options.free,
    )


def pick_cards(
    options: Options, criteria: Criteria, claims: Claims, *, queues: bool = False
) -> Selection | None:
    """Picks cards, and claims them if there is a command. Explains why if it returns None."""
    max_wait = options.max_wait or (math.inf if options.wait else 0.0)
    try:
        return pick(
            settings_of(options)._replace(fork=not max_wait),
            criteria,
            claims,
            claim=bool(options.command),
            queues=queues,
            max_wait=max_wait,
            interval=options.interval,
            on_wait=lambda report: _log(f"waiting: {report}"),
            on_several_manufacturers=_name_manufacturer,
        )
    except ValueError as problem:
        raise WrongUsage(str(problem)) from None
    except TooFewAccelerators as shortage:
        _log(str(shortage))
        return None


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


def why_not_runnable(program: str) -> int | None:
    paths = [program] if "/" in program else [os.path.join(f, program) for f in os.get_exec_path()]
    found = [path for path in paths if os.path.exists(path)]
    if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in found):
        return None
    return errno.EACCES if found else errno.ENOENT


def cannot_run(program: str, error: int) -> int:
    warn(f"cannot run {program}: {os.strerror(error)}")
    return _NOT_FOUND if error == errno.ENOENT else _CANNOT_RUN


def _log(report: str) -> None:
    for line in report.split("\n"):
        warn(line)
