"""What the simulated command-line tools share.

A tool prints from the scenario, and never asks the library. So `faults`, `missing` and a row that
names the wrong card strike the library alone, as they do on a real machine.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from simulator.schema import AUTO, Json

MIB = 1 << 20
IDLE = "No running processes found"


def script(answers: Mapping[str, str], refusal: str = "unknown option") -> str:
    """A shell script that prints the answer to its arguments, and refuses any others."""
    cases = "".join(
        f"{shlex.quote(arguments)}) printf %s {shlex.quote(text)};;\n"
        for arguments, text in answers.items()
    )
    return f'#!/bin/sh\ncase "$*" in\n{cases}*) echo "{refusal}: $*" >&2; exit 2;;\nesac\n'


def present(section: Json) -> list[tuple[int, Json]]:
    """With their numbers. A tool cannot reach a lost card either."""
    return [(n, card) for n, card in enumerate(section["cards"]) if not card.get("lost")]


def used_bytes(card: Json, at_rest: int | None = 0, reserve: int | None = 0) -> int | None:
    total, used = card["memory_total_bytes"], card["memory_used_bytes"]
    if not total or used != AUTO:
        return used if total else None
    held = sum(process["memory_bytes"] or 0 for process in card["processes"])
    return min(total - (reserve or 0), (at_rest or 0) + held)


def busy_percent(card: Json) -> int | None:
    if card["utilization_percent"] != AUTO:
        return card["utilization_percent"]
    return min(100, round(sum(process["sm_percent"] or 0 for process in card["processes"])))


def mib(size: int | None, unit: str = "", up: bool = False) -> str:
    return "N/A" if size is None else f"{-(-size // MIB) if up else size // MIB}{unit}"


def percent(card: Json) -> str:
    return "N/A" if (busy := busy_percent(card)) is None else f"{busy}%"


def long_address(card: Json) -> str:
    return card["address"].rjust(16, "0").upper()


def program(process: Json, width: int) -> str:
    name: str = process["command"][0] if process["command"] else process["name"]
    return name if len(name) <= width else f"...{name[3 - width :]}"


def boxed(widths: Sequence[int], *blocks: Sequence[Sequence[str]]) -> list[str]:
    """The first block is the heading. A line of one cell runs across the table."""
    across = sum(widths) + 3 * (len(widths) - 1)
    lines = [f"+{'-' * (across + 2)}+"]
    for number, block in enumerate(blocks):
        for cells in block:
            sizes = widths if len(cells) == len(widths) else [across]
            lines.append(f"| {' | '.join(map(str.ljust, cells, sizes))} |")
        rule = "+".join(("-" if number else "=") * (width + 2) for width in widths)
        lines.append(f"+{rule}+" if number else f"|{rule}|")
    return lines


def text(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
