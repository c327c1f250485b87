"""The list of commands. Each is a module beside this one, imported only when called."""

from __future__ import annotations

from importlib import import_module

from accelscope.cli.errors import WrongUsage
from accelscope.cli.options import Parser

COMMANDS = {
    "status": "each card, and who uses it (the default)",
    "top": "the live screen, of this node or of others",
    "query": "nvidia-smi's --query-gpu, --query-compute-apps and -L, for any vendor",
    "select": "pick the least used cards, and print them or run a command on them",
    "doctor": "where each backend looked, what it was told, and what to do about it",
    "serve": "run the node agent: Prometheus metrics and the snapshot over HTTP",
    "record": "write readings to a file, for --replay",
    "completion": "print a shell's completion script",
}
_DEFAULT = "status"
# A word after any other flag may be that flag's value, as in `--user doctor`.
_SWITCHES = ("--json", "--all", "--ascii", "--demo", "--help", "-h")


def run(arguments: list[str]) -> int:
    name, rest = _split(arguments)
    options = parser_for(name).parse(rest)
    status: int = import_module(f"accelscope.cli.{name or _DEFAULT}").run(options)
    return status


def parser_for(name: str | None) -> Parser:
    command = import_module(f"accelscope.cli.{name or _DEFAULT}")
    epilog = f"examples:\n{command.EXAMPLES}"
    if name is None:
        listing = "".join(f"  {known:<12}{job}\n" for known, job in COMMANDS.items())
        epilog = f"commands:\n{listing}\n{epilog}"
    kind: type[Parser] = getattr(command, "PARSER", Parser)
    parser = kind(name, str(command.__doc__), epilog, getattr(command, "OPERANDS", ""))
    command.declare(parser)
    return parser


def _split(arguments: list[str]) -> tuple[str | None, list[str]]:
    for position, word in enumerate(arguments):
        before = arguments[position - 1] if position else ""
        is_value = before.startswith("-") and "=" not in before and before not in _SWITCHES
        if word.startswith("-") or is_value:
            continue
        if word not in COMMANDS:
            raise WrongUsage(f"there is no command {word!r}; choose from {', '.join(COMMANDS)}")
        return word, arguments[:position] + arguments[position + 1 :]
    return None, arguments
