"""Lays out the text of `--help`. This module is imported only when help is requested."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from accelscope.cli.options import Parser

_WIDTH = 79
_VARIABLES = """\
Most flags can also be set in the environment. For example,
ACCELSCOPE_HOST_ROOT=/host has the same effect as --host-root /host."""


def help_text(
    parser: Parser, usage: str, description: str, examples: str, hidden: Collection[str] = ()
) -> str:
    """Returns one help page, without the arguments whose attribute names are in `hidden`."""
    formatter = argparse.RawDescriptionHelpFormatter(parser.prog, width=_WIDTH)
    formatter.add_usage(usage, [], [])
    formatter.add_text(description)
    for title, actions in _sections(parser).items():
        if shown := [action for action in actions if action.dest not in hidden]:
            formatter.start_section(title)
            formatter.add_arguments(shown)
            formatter.end_section()
    formatter.add_text(f"examples:\n{examples}")
    formatter.add_text(_VARIABLES)
    return formatter.format_help()


def _sections(parser: Parser) -> dict[str, list[argparse.Action]]:
    """Groups the arguments by heading: operands first, and the flags of every command last."""
    sections: dict[str, list[argparse.Action]] = {"arguments": []}
    title = parser.headings[0]
    for position, action in enumerate(parser._actions):
        title = parser.headings.get(position, title)
        sections.setdefault(title if action.option_strings else "arguments", []).append(action)
    sections[parser.headings[0]] = sections.pop(parser.headings[0])
    return sections
