"""Prints a script that completes commands and flags in bash, zsh or fish."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator
from typing import NamedTuple

from accelscope.cli.commands import COMMANDS, parser_for
from accelscope.cli.options import Options, Parser
from accelscope.reports.format import PRECISIONS
from accelscope.vendors.catalog import MANUFACTURERS, VENDORS

OPERANDS = "bash|zsh|fish"
EXAMPLES = """\
  eval "$(accelscope completion bash)"     in ~/.bashrc
  eval "$(accelscope completion zsh)"      in ~/.zshrc, after compinit
  accelscope completion fish > ~/.config/fish/completions/accelscope.fish
"""
_SPECIAL_WORDS = {
    "--manufacturer": MANUFACTURERS,
    "--vendor": MANUFACTURERS,
    "--format": ("csv", "csv,noheader", "csv,nounits", "csv,noheader,nounits"),
    "--compat": ("gpustack", "dcgm", "gpustack,dcgm"),
    "--precision": tuple(name.lower() for name in PRECISIONS),
    "--print-probe": tuple(vendor.name for vendor in VENDORS),
}


class _Option(NamedTuple):
    """One flag or operand, and what the shell should offer as its value."""

    name: str  # Empty for an operand.
    meaning: str
    takes: str | None  # "words", "file", "directory", "user" or "other"; None for a switch.
    words: tuple[str, ...] = ()


def declare(parser: Parser) -> None:
    shells, meaning = OPERANDS.split("|"), "the shell to print the script for"
    parser.add_argument("shell", metavar=OPERANDS, choices=shells, type=str.lower, help=meaning)


def run(options: Options) -> int:
    write = {"bash": _bash, "zsh": _zsh, "fish": _fish}[options.shell]
    known = {name: list(_options(parser_for(name))) for name in COMMANDS}
    sys.stdout.write("".join(f"{line}\n" for line in write(known)))
    return 0


def _options(parser: argparse.ArgumentParser) -> Iterator[_Option]:
    """Reads a command's options from its parser, so that the script is never out of date."""
    for action in parser._actions:
        metavar = str(action.metavar).removeprefix("[VENDOR=]")
        for name in action.option_strings or [""]:
            words = _SPECIAL_WORDS.get(name, tuple(metavar.split("|")) if "|" in metavar else ())
            kinds = {"FILE": "file", "PATH": "file", "DIR": "directory"}
            takes = (
                "words" if words else "user" if name == "--user" else kinds.get(metavar, "other")
            )
            meaning = (action.help or name).replace("%%", "%")
            yield _Option(name, meaning, None if action.nargs == 0 else takes, words)


def _bash(known: dict[str, list[_Option]]) -> Iterator[str]:
    def offer(option: _Option) -> str:
        flags = {"file": "-f", "directory": "-d", "user": "-u"}
        how = flags.get(str(option.takes), f"-W '{' '.join(option.words)}'")
        paths = "compopt -o filenames 2>/dev/null; " if how in ("-f", "-d") else ""
        return f'{paths}mapfile -t COMPREPLY < <(compgen {how} -- "$word"); return'

    yield "_accelscope() {"
    yield "  local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD-1]} command= each"
    yield "  [[ $word == = ]] && word= || { [[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD-2]}; }"
    yield '  for each in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do'
    yield '    [[ $each == -- ]] && { COMPREPLY=($(compgen -c -- "$word")); return; }'
    yield f"    case $each in {'|'.join(known)}) command=${{command:-$each}} ;; esac"
    yield "  done"
    yield "  case ${command:-status}:$flag in"
    for command, options in known.items():
        for option in options:
            if option.name and option.takes:
                yield f"    {command}:{option.name}) {offer(option)} ;;"
    yield "  esac"
    yield "  case $command:$word in"
    for command, options in known.items():
        flags = _Option("", "", "words", tuple(option.name for option in options if option.name))
        yield f"    {command}:-*{'|:-*' if command == 'status' else ''}) {offer(flags)} ;;"
        for option in options:
            if not option.name:
                yield f"    {command}:*) {offer(option)} ;;"
    yield f"    :*) {offer(_Option('', '', 'words', tuple(known)))} ;;"
    yield "  esac"
    yield "}"
    yield "complete -F _accelscope accelscope"


def _zsh(known: dict[str, list[_Option]]) -> Iterator[str]:
    def spec(option: _Option) -> str:
        actions = {"file": "_files", "directory": "_files -/", "user": "_users", "other": " "}
        action = actions.get(str(option.takes), f"({' '.join(option.words)})")
        meaning = option.meaning.replace("[", "\\[").replace("]", "\\]")
        if not option.name:
            return shlex.quote(f"*:operand:{action}")
        equals = "=" if option.takes and option.name.startswith("--") else ""
        value = f":value:{action}" if option.takes else ""
        return shlex.quote(f"*{option.name}{equals}[{meaning}]{value}")

    listing = " ".join(shlex.quote(f"{name}:{job}") for name, job in COMMANDS.items())
    yield "_accelscope() {"
    yield f"  local -a commands; commands=({listing})"
    yield "  if (( CURRENT == 2 )) && [[ $PREFIX != -* ]]; then"
    yield "    _describe command commands; return"
    yield "  fi"
    yield "  local command=status"
    yield "  if [[ $words[2] != -* ]]; then command=$words[2]; shift words; (( CURRENT-- )); fi"
    yield "  case $command in"
    for command, options in known.items():
        offered = (option for option in options if option.name or option.takes != "other")
        yield f"    {command}) _arguments {' '.join(map(spec, offered))} ;;"
    yield "  esac"
    yield "}"
    yield "compdef _accelscope accelscope"


def _fish(known: dict[str, list[_Option]]) -> Iterator[str]:
    values = {
        "file": "-r -F",
        "directory": "-x -a '(__fish_complete_directories)'",
        "user": "-x -a '(__fish_complete_users)'",
    }
    start, none = "complete -c accelscope", f"not __fish_seen_subcommand_from {' '.join(known)}"
    yield f"{start} -f"
    for command, options in known.items():
        yield f"{start} -n '{none}' -a {command} -d {shlex.quote(COMMANDS[command])}"
        when = f"__fish_seen_subcommand_from {command}"
        when += f"; or {none}" if command == "status" else ""
        for option in options:
            kind = "-l" if option.name.startswith("--") else "-o"
            flag = f"{kind} {option.name.lstrip('-')}" if option.name else ""
            words = f"-x -a '{' '.join(option.words)}'"
            value = values.get(option.takes, words) if option.takes else ""
            meaning = f"-d {shlex.quote(option.meaning)}" if option.meaning else ""
            yield " ".join(filter(None, (start, f"-n '{when}'", flag, value, meaning)))
