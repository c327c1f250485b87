"""Fills defaults into a scenario's objects, and refuses what the defaults do not know."""

from __future__ import annotations

import copy
import difflib
import re
from collections.abc import Collection
from typing import Any

Json = dict[str, Any]

# A whole number that is worked out from the rest of the scenario on every update.
AUTO = "auto"

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([KMGT])iB")
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}


class ScenarioError(ValueError):
    """The scenario cannot be simulated. The message names the place."""


def fill(given: object, defaults: Json, where: str, required: Collection[str] = ()) -> Json:
    """A default gives its key's type too. A bare type, such as `int`, defaults to null."""
    if not isinstance(given, dict):
        raise ScenarioError(f"{where}: expected an object, got {given!r}")
    for key in given:
        if key not in defaults:
            close = difflib.get_close_matches(str(key), defaults, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"known: {', '.join(defaults)}"
            raise ScenarioError(f"{where}: unknown key {key!r}; {hint}")
    return {
        key: _checked(given[key], default, f"{where}.{key}", key not in required)
        if key in given
        else (None if isinstance(default, type) else copy.copy(default))
        for key, default in defaults.items()
    }


def fill_each(
    given: list[object], defaults: Json, where: str, required: Collection[str] = ()
) -> list[Json]:
    return [fill(each, defaults, f"{where}[{i}]", required) for i, each in enumerate(given)]


def choose(value: object, choices: Collection[object], where: str) -> None:
    if value not in list(choices):
        raise ScenarioError(f"{where}: expected one of {list(choices)}, got {value!r}")


def _checked(value: Any, default: object, where: str, nullable: bool) -> object:
    kind = default if isinstance(default, type) else int if default == AUTO else type(default)
    if value is None and nullable and (kind is default or kind in (int, float, str)):
        return None
    if value == default == AUTO:
        return value
    if isinstance(value, str) and where.endswith("_bytes") and (size := _SIZE.fullmatch(value)):
        return int(float(size[1]) * 1024 ** ("KMGT".index(size[2]) + 1))
    if not isinstance(value, (int, float) if kind is float else kind):
        raise ScenarioError(f"{where}: expected {_KINDS[kind]}, got {value!r}")
    return copy.copy(value)
