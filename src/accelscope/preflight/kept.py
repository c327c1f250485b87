"""The newest rows of each card, kept in the state folder for node labels."""

from __future__ import annotations

import json
import os

from accelscope.host.atomic import replace_state_file
from accelscope.preflight.rows import DEPTHS, SCHEMA_VERSION, STATES, Report, Row

FILE_NAME = "preflight.json"
_LARGEST_BYTES = 16 << 20


def last_report(state_dir: str) -> Report | None:
    """None if preflight has not run. Raises ValueError for a file that is not ours to read."""
    path = os.path.join(state_dir, FILE_NAME)
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    try:
        plain = json.loads(data)
        if plain["schema"] != SCHEMA_VERSION:
            raise ValueError(f"its schema is {plain['schema']!r}, and ours is {SCHEMA_VERSION}")
        rows = tuple(Row(*(row[key] for key in Row._fields)) for row in plain["rows"])
        if any(row.state not in STATES or row.depth not in DEPTHS for row in rows):
            raise ValueError("a row has an unknown state or depth")
        return Report(plain["node"], plain["timestamp"], rows)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        why = error if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"{path} is not a preflight report: {why}") from None


def keep(state_dir: str, report: Report, is_whole_node: bool, makers: tuple[str, ...] = ()) -> None:
    """The caller holds preflight's lock.

    After a run on some cards the others keep their rows, unless it was on all of their `makers`.
    """
    try:
        before = None if is_whole_node else last_report(state_dir)
    except ValueError:
        before = None
    if before:
        renewed = {(row.manufacturer, row.accelerator) for row in report.rows}
        renewed |= {(row.manufacturer, None) for row in report.rows}
        others = [row for row in before.rows if (row.manufacturer, row.accelerator) not in renewed]
        others = [row for row in others if row.manufacturer not in makers]
        report = report._replace(rows=(*others, *report.rows))
    content = json.dumps(report.to_dict(), indent=2).encode()
    replace_state_file(os.path.join(os.path.abspath(state_dir), FILE_NAME), content)
