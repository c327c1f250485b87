"""The evidence as Markdown, for a bug report."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from accelscope.crosscheck.rows import AGREES, DISAGREES, VERDICTS
from accelscope.model.reading import is_success
from accelscope.model.text import inert

_MOST_ROWS = 120  # A tracker takes only so much; the document has them all.
_LONGEST_CELL = 300


def summary_of(document: Mapping[str, Any]) -> str:
    labels = {card["id"]: f"{card['manufacturer']}:{card['index']}" for card in document["cards"]}
    rows = document["rows"]
    worst_first = sorted(rows, key=lambda row: row["verdict"] != DISAGREES)
    on_hardware = f"On hardware, under {document['platform']}"
    where = on_hardware if document["onHardware"] else "**Not on hardware**"
    verdict = document["verdict"].replace("_", " ")
    why = "" if document["onHardware"] else f": {escaped(document['whyNotOnHardware'])}"
    versions = ", ".join(f"{name} {v or 'unknown'}" for name, v in document["versions"].items())
    cards = (
        [labels[card["id"]], card["name"], card["pciId"], card["driverVersion"]]
        for card in document["cards"]
    )
    parts = [
        f"## accelscope crosscheck, {document['timestamp'][:10]}: {verdict}",
        f"{where}{why}. {tally(row['verdict'] for row in rows)}.",
        escaped(versions) + ("" if document["redacted"] else ". **Not redacted.**"),
        table(("Card", "Name", "PCI id", "Driver"), cards),
        _rows([row for row in worst_first if row["verdict"] != AGREES], labels),
        _folded("What agrees", _rows([row for row in rows if row["verdict"] == AGREES], labels)),
        _folded("Entry points that did not answer ok", _refusals(document["answers"])),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def tally(verdicts: Iterable[str]) -> str:
    counts = Counter(verdicts)
    return ", ".join(f"{verdict}: {counts[verdict]}" for verdict in VERDICTS)


def escaped(value: object) -> str:
    """A driver's text is no markup, and mentions nobody."""
    text = "" if value is None else inert(str(value))
    text = text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub("[&<>@#]", lambda found: f"&#{ord(found[0])};", text)


def _rows(rows: Sequence[Mapping[str, Any]], labels: Mapping[str, str]) -> str:
    keys = ("figure", "pid", "ours", "theirs", "source", "verdict", "detail")
    cells = ([labels.get(r["accelerator"], r["manufacturer"]), *map(r.get, keys)] for r in rows)
    return table(("Card", *map(str.capitalize, keys)), cells)


def _refusals(answers: Sequence[Mapping[str, Any]]) -> str:
    refused = (each for each in answers if not is_success(each["detail"]))
    rows = ([each["backend"], each["source"], each["detail"]] for each in refused)
    return table(("Backend", "Entry point", "Answer"), rows)


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(escaped, row))} |" for row in rows]
    if not lines:
        return ""
    rest = len(lines) - _MOST_ROWS
    more = ["", f"{rest} more are in evidence.json."] if rest > 0 else []
    head = [f"| {' | '.join(titles)} |", "|---" * len(titles) + "|"]
    return "\n".join([*head, *lines[:_MOST_ROWS], *more])


def _folded(title: str, body: str) -> str:
    return body and f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
