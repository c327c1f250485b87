"""The list of commands. Each is a module beside this one, imported only when called."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType

from accelscope.cli.errors import WrongUsage
from accelscope.cli.options import Parser
from accelscope.cli.startup import resume_collecting

COMMANDS = {
    "status": "each card, and who uses it (the default)",
    "top": "the live screen, of this node or of others",
    "query": "nvidia-smi's --query-gpu, --query-compute-apps and -L, for any vendor",
    "select": "pick the least used cards, and print them or run a command on them",
    "check": "check every card's health, for cron, Slurm or a probe",
    "doctor": "where each backend looked, what it was told, and what to do about it",
    "serve": "run the node agent: Prometheus metrics and the snapshot over HTTP",
    "record": "write readings to a file, for --replay",
    "slice": "create, list and release capped slices of a card, for containers",
    "preflight": "observe a slice from inside a container: does its cap hold?",
    "device-plugin": "offer cards and slices to Kubernetes; includes the node agent",
    "crosscheck": "compare our figures with the vendor's own tool, and keep the evidence",
    "appraise": "measure what each card can do, and write signed reports",
    "keygen": "make a key for signing reports",
    "sign": "sign reports that were measured elsewhere",
    "verify": "check reports' signatures and links",
    "report": "summarise or compare reports, in the terminal or as a page",
    "rank": "order verified cards for a need, by measured figures",
    "completion": "print a shell's completion script",
}
_DEFAULT = "status"


def run(arguments: list[str]) -> int:
    name, rest = _split(arguments)
    options = parser_for(name).parse(rest)
    resume_collecting()
    status: int = _module(name).run(options)
    return status


@cache
def parser_for(name: str | None) -> Parser:
    command = _module(name)
    epilog = f"examples:\n{command.EXAMPLES}"
    if name is None:
        listing = "".join(f"  {known:<15}{job}\n" for known, job in COMMANDS.items())
        epilog = f"commands:\n{listing}\n{epilog}"
    kind: type[Parser] = getattr(command, "PARSER", Parser)
    parser = kind(name, str(command.__doc__), epilog, getattr(command, "OPERANDS", ""))
    command.declare(parser)
    return parser


def _module(name: str | None) -> ModuleType:
    return import_module(f"accelscope.cli.{(name or _DEFAULT).replace('-', '_')}")


def _split(arguments: list[str]) -> tuple[str | None, list[str]]:
    """Finds the command among flags, which may stand before it."""
    for position, word in enumerate(arguments):
        if word.startswith("-") or (position and _is_a_value(word, arguments[position - 1])):
            continue
        if word not in COMMANDS:
            raise WrongUsage(f"there is no command {word!r}; choose from {', '.join(COMMANDS)}")
        return word, arguments[:position] + arguments[position + 1 :]
    return None, arguments


def _is_a_value(word: str, before: str) -> bool:
    """`--user doctor` names a user, and `--dry-run preflight` a command: its parser tells which."""
    if not before.startswith("-") or "=" in before:
        return False
    return not parser_for(word if word in COMMANDS else None).is_switch(before)
