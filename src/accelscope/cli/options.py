"""Parses a command's flags, and falls back on their ACCELSCOPE_ environment variables."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import Any, NoReturn

from accelscope import __version__
from accelscope.cli.output import WrongUsage, warn
from accelscope.model.tuples import NamedTuple
from accelscope.sampling.settings import (
    DEFAULT_TIMEOUT,
    Settings,
    checked_folder,
    checked_root,
    checked_seconds,
)

Options = argparse.Namespace
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


class Flag(NamedTuple):
    """How to convert a flag's text, its default, and whether a variable can set it."""

    name: str
    convert: Callable[[str], Any]
    default: Any
    is_list: bool = False
    has_variable: bool = True


class Parser(argparse.ArgumentParser):
    """The argument parser of one command. It declares the flags that all commands share."""

    def __init__(
        self, command: str | None, description: str, examples: str, operands: str = ""
    ) -> None:
        super().__init__(
            prog=f"accelscope {command}" if command else "accelscope",
            usage=f"%(prog)s {'' if command else '[COMMAND] '}[OPTIONS] {operands}".rstrip(),
            description=description,
            # With a fixed width, argparse does not import shutil, which is slow.
            formatter_class=lambda prog: argparse.HelpFormatter(prog, width=79),
            allow_abbrev=False,  # A new flag could make an abbreviation ambiguous.
        )
        self.examples = examples
        self.flags: list[Flag] = []
        # Keyed by the index of the first argument under each.
        self.headings = {0: "common options"}
        self.add_argument(
            "--version",
            action="version",
            version=f"accelscope {__version__}",
            help="show the version and exit",
        )
        meaning = "read the host's /proc, /sys, /dev, /etc, /run and /var under DIR (default: /)"
        self.value("--host-root", "DIR", checked_root, "/", meaning)
        meaning = "timeout for each driver call (default: 5, or 60 for starting a driver)"
        self.value("--timeout", "SECONDS", checked_seconds, DEFAULT_TIMEOUT, meaning)
        meaning = "the folder in which slices are recorded (default: /var/lib/accelscope)"
        self.value("--state-dir", "DIR", checked_folder, None, meaning)
        self.heading("options" if command else "options of status, the default command")

    def heading(self, title: str) -> None:
        """Puts the flags that are declared from here on under this heading in `--help`."""
        self.headings[len(self._actions)] = title

    def format_help(self) -> str:
        from accelscope.cli.help import help_text

        # The overview leaves out the default command's operand, which would look like a command.
        hidden = ("urls",) if self.prog == "accelscope" else ()
        return help_text(self, str(self.usage), str(self.description), self.examples, hidden)

    def switch(self, name: str, meaning: str, has_variable: bool = True) -> None:
        """Declares a flag that takes no value."""
        self.add_argument(name, action="store_const", const="1", help=meaning)
        self.flags.append(Flag(name, _boolean, False, has_variable=has_variable))

    def value(
        self, name: str, metavar: str, convert: Callable[[str], Any], default: Any, meaning: str
    ) -> None:
        """Declares a flag with one value. `convert` raises ValueError for a bad value."""
        self.add_argument(name, metavar=metavar, help=meaning)
        self.flags.append(Flag(name, convert, default))

    def choice(
        self, name: str, choices: tuple[str, ...], default: str | None, meaning: str
    ) -> None:
        """Declares a flag whose value is one of `choices`, in any letter case."""

        def convert(text: str) -> str:
            if text.lower() not in choices:
                raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
            return text.lower()

        self.value(name, "|".join(choices), convert, default, meaning)

    def values(
        self, name: str, metavar: str, meaning: str, short: str = "", also: str = ""
    ) -> None:
        """Declares a flag that takes a comma-separated list, and can be repeated.

        `also` is a second long name, which has no variable of its own.
        """
        names = filter(None, (short, name, also))
        self.add_argument(*names, metavar=metavar, action="append", help=meaning)
        self.flags.append(Flag(name, _comma_list, (), is_list=True))

    def is_switch(self, name: str) -> bool:
        """Whether this command has the flag, and the flag needs no value."""
        action = self._option_string_actions.get(name)
        return action is not None and action.nargs in (0, "?")

    def parse(self, arguments: list[str]) -> Options:
        """Returns each flag's value: from the arguments, its variable or its default."""
        options = self.parse_args(arguments)
        for flag in self.flags:
            attribute = flag.name.removeprefix("--").replace("-", "_")
            source, text = flag.name, getattr(options, attribute)
            if text is None and flag.has_variable:
                source = f"ACCELSCOPE_{attribute.upper()}"
                text = os.environ.get(source) or None
            elif flag.is_list:
                text = ",".join(text)
            try:
                setattr(options, attribute, flag.default if text is None else flag.convert(text))
            except ValueError as error:
                raise WrongUsage(f"{source}: {error}") from None
        return options

    def error(self, message: str) -> NoReturn:
        import re

        # After a mistyped flag, argparse quotes the URL that follows, which may hold a secret.
        message = re.sub(r"://\S+", "://...", message)
        raise WrongUsage(f"{message}; see `{self.prog} --help`")


def settings_of(options: Options) -> Settings:
    """Builds the sampler's settings from the flags that all commands share."""
    log = warn if os.isatty(2) else None  # Only on a terminal: cron would mail every line.
    return Settings(options.host_root, options.timeout, state_dir=options.state_dir, log=log)


def positive_integer(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 19 and int(text) > 0):
        raise ValueError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _boolean(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise ValueError(f"{text!r} is neither 1 nor 0")
    return text.lower() in _YES


def _comma_list(text: str) -> tuple[str, ...]:
    words = tuple(word.strip() for word in text.split(",") if word.strip())
    if not words:
        raise ValueError("it names nothing")
    return words
