"""Lists the commands, and runs the one that the arguments name.

Each command is a module in this package, imported only when needed. Its docstring is its help text,
and it defines `EXAMPLES`, `declare(parser)` and `run(options)`, and optionally `OPERANDS` and
`PARSER`.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType

from accelscope.cli.options import Parser
from accelscope.cli.output import WrongUsage
from accelscope.cli.startup import resume_collecting

_BY_TASK = {
    "watch cards and processes": {
        "status": "show each card and the processes on it (the default)",
        "top": "show a live screen of this machine or of other nodes",
        "usage": "sum card-hours (GPU-hours) and energy by user, job or pod",
        "query": "answer nvidia-smi queries for cards of any vendor",
        "check": "check the health of every card, for cron, Slurm or a probe",
        "doctor": "explain why a card or a metric is missing, and how to fix it",
        "serve": "run the agent: a history, a web page and Prometheus metrics",
        "record": "record snapshots to a file, to replay them later",
    },
    "share cards": {
        "run": "run a command on free cards or a capped share, and measure it",
        "select": "pick the least used cards, and run a command on them",
        "slice": "create, list and release capped slices of a card",
        "dra-driver": "offer slices of any size to Kubernetes through DRA",
        "device-plugin": "offer whole cards or equal slices to Kubernetes",
    },
    "prove that caps and metrics are right": {
        "preflight": "test from inside a container that a slice's caps are enforced",
        "crosscheck": "compare accelscope's metrics with the vendor's own tool",
    },
    "appraise cards": {
        "appraise": "benchmark each card, and write signed reports",
        "accept": "accept or reject cards from their reports",
        "report": "summarize or compare reports, as text or as an HTML page",
        "rank": "rank the cards in verified reports by measured speed",
        "verify": "check that reports are signed and unchanged",
        "sign": "sign reports that were written unsigned",
        "keygen": "create a key for signing reports",
    },
    "set up your shell": {"completion": "print a tab completion script for bash, zsh or fish"},
}
COMMANDS = {name: summary for group in _BY_TASK.values() for name, summary in group.items()}
_DEFAULT = "status"


def dispatch(arguments: list[str]) -> int:
    """Runs the named command. No name here may be a command's, whose import would replace it."""
    name, rest = _split(arguments)
    options = parser_for(name).parse(rest)
    resume_collecting()
    status: int = _module(name).run(options)
    return status


@cache
def parser_for(name: str | None) -> Parser:
    command = _module(name)
    description = str(command.__doc__) if name else _overview()
    kind: type[Parser] = getattr(command, "PARSER", Parser)
    parser = kind(name, description, command.EXAMPLES, getattr(command, "OPERANDS", ""))
    command.declare(parser)
    return parser


def _overview() -> str:
    """Lists the commands by task, for `accelscope --help`."""
    lines = ["Monitors, shares, tests and benchmarks a machine's GPUs and NPUs."]
    for task, commands in _BY_TASK.items():
        lines += ["", f"{task}:", *(f"  {name:<15}{job}" for name, job in commands.items())]
    return "\n".join([*lines, "", "Run `accelscope COMMAND --help` for the options of a command."])


def _module(name: str | None) -> ModuleType:
    return import_module(f"accelscope.cli.commands.{(name or _DEFAULT).replace('-', '_')}")


def _split(arguments: list[str]) -> tuple[str | None, list[str]]:
    """Returns the command's name and the other arguments. Flags may come before the name."""
    for position, word in enumerate(arguments):
        if word.startswith("-") or (position and _is_a_value(word, arguments[position - 1])):
            continue
        if set(word) & set(":.") and not set(arguments[position:]) & set(COMMANDS):
            break  # An agent's address, for the default command.
        if word == "help":
            return _split([*arguments[position + 1 :], "--help"])
        if word not in COMMANDS:
            raise WrongUsage(f"there is no command {word!r}; choose from {', '.join(COMMANDS)}")
        return word, arguments[:position] + arguments[position + 1 :]
    return None, arguments


def _is_a_value(word: str, before: str) -> bool:
    """Whether `word` is the value of the flag before it, according to the command's parser.

    In `--user doctor` it is, and in `--dry-run preflight` it is not.
    """
    if not before.startswith("-") or "=" in before:
        return False
    return not parser_for(word if word in COMMANDS else None).is_switch(before)
