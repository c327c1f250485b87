"""Writes a cross-check's evidence folder, and never replaces a file in it.

The folder holds evidence.json, a Markdown summary for a bug report, the readings as a recording,
and the output of the vendors' tools.
"""

from __future__ import annotations

import json
import os
import platform
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from accelscope import __version__
from accelscope.crosscheck.redaction import Scrubber
from accelscope.crosscheck.run import CrosscheckResult
from accelscope.crosscheck.tools import ToolInvocation
from accelscope.crosscheck.verdicts import AGREES, DISAGREES, VERDICTS, CrosscheckError
from accelscope.model.absent import Absent, Reason
from accelscope.model.reading import is_success
from accelscope.model.snapshot import Accelerator, BackendState
from accelscope.model.text import inert
from accelscope.model.units import utc_text
from accelscope.sampling.recording import packed, packed_header
from accelscope.sampling.redaction import Redactor, without_commands
from accelscope.vendors.common.listing import ToolListing

_MOST_ROWS = 120  # An issue tracker limits a post's size. evidence.json has every row.
_LONGEST_CELL = 300
FORMAT, VERSION = "accelscope-evidence", 2
DOCUMENT, SUMMARY, RECORDING, OUTPUTS = "evidence.json", "summary.md", "readings.recording", "tools"
_NO_COMMAND = Absent(Reason.NOT_REQUESTED, "evidence holds no command lines")


def default_folder() -> str:
    return time.strftime("accelscope-evidence-%Y%m%d-%H%M%S", time.gmtime())


def check_folder(folder: str) -> None:
    """Raises unless evidence can be written to the folder. It changes nothing.

    Call it before the cross-check, so that no work is lost.
    """
    if any(
        os.path.lexists(os.path.join(folder, n)) for n in (DOCUMENT, SUMMARY, RECORDING, OUTPUTS)
    ):
        raise CrosscheckError(f"{folder} already holds evidence; give --out another folder")
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        cause = f"{nearest}: {error.strerror}"
        raise CrosscheckError(f"cannot write evidence ({cause}); see --out") from None


def write_evidence(folder: str, result: CrosscheckResult, private: Iterable[str] | None) -> str:
    """Writes the evidence and returns its folder: a new subfolder if another run wrote there first.

    `private` holds words from the user's flags to redact, or is None to redact nothing.
    """
    files = _files(result, private)
    os.makedirs(folder, exist_ok=True)
    try:
        check_folder(folder)
        os.mkdir(os.path.join(folder, OUTPUTS))  # If two runs race, one fails here.
    except (CrosscheckError, FileExistsError):
        folder = tempfile.mkdtemp(prefix=f"{default_folder()}-", dir=folder)
        os.mkdir(os.path.join(folder, OUTPUTS))
    mode = 0o600 if private is None else 0o666  # A vendor's tool may print command lines.
    for name, content in files.items():
        with open(os.path.join(folder, name), "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
    return folder


def _files(result: CrosscheckResult, private: Iterable[str] | None) -> dict[str, bytes]:
    """Returns each file's content. evidence.json is last, so a folder that has it is complete."""
    readings = result.readings
    scrubber = None if private is None else Scrubber(readings.snapshots, readings.listings, private)
    is_understood = not any(map(_has_flaw, readings.listings))
    texts: dict[str, str] = {}
    runs = [
        _run_entry(n, run, texts, scrubber, is_understood) for n, run in enumerate(readings.runs, 1)
    ]
    document = _document(result, runs, scrubber)
    withhold = Redactor() if scrubber else partial(without_commands, why=_NO_COMMAND)
    snapshots = [withhold(each).to_dict() for each in readings.snapshots]
    if scrubber:
        document, snapshots = scrubber.details_in(document), scrubber.details_in(snapshots)
    texts |= {SUMMARY: summary_of(document), DOCUMENT: json.dumps(document, indent=1) + "\n"}
    files = {RECORDING: packed_header(1.0) + b"".join(map(packed, snapshots))}
    return files | {name: text.encode(errors="replace") for name, text in texts.items()}


def _has_flaw(listing: ToolListing) -> bool:
    """Whether any part of the tool's output could not be parsed."""
    incomplete = None if isinstance(listing.processes, Absent) else listing.processes.incomplete
    flaws = (part for part in (*listing, incomplete) if isinstance(part, Absent))
    return any(flaw.reason is Reason.INVALID_DATA for flaw in flaws)


def _run_entry(
    number: int,
    run: ToolInvocation,
    texts: dict[str, str],
    scrubber: Scrubber | None,
    is_understood: bool,
) -> dict[str, Any]:
    """Adds one tool run's output to `texts`, and returns the run's entry in evidence.json."""
    if scrubber:
        run = run._replace(
            output=scrubber.output(run.output, is_understood and run.failure is None),
            errors=scrubber.output(run.errors, False),
            failure=run.failure and scrubber.output(run.failure, False),
        )
    stem = f"{OUTPUTS}/{number:02}-{run.tool}"
    output, errors = f"{stem}.txt", f"{stem}.errors.txt" if run.errors else None
    texts |= {output: run.output} | ({errors: run.errors} if errors else {})
    return run._asdict() | {"arguments": list(run.arguments), "output": output, "errors": errors}


def _document(
    result: CrosscheckResult, runs: list[dict[str, Any]], scrubber: Scrubber | None
) -> dict[str, Any]:
    scrub = scrubber.detail if scrubber else str
    positions = {id(run): at for at, run in enumerate(result.readings.runs)}
    backends = (b for b in result.diagnosis.backends if b.state is not BackendState.NOT_PRESENT)
    return {
        "format": FORMAT,
        "version": VERSION,
        "timestamp": utc_text(time.time()),
        "redacted": scrubber is not None,
        "node": "node" if scrubber else result.diagnosis.node,
        "onHardware": result.why_not_on_hardware is None,
        "whyNotOnHardware": result.why_not_on_hardware,
        "platform": result.platform,
        "verdict": result.outcome.verdict.value,
        "versions": {
            "accelscope": __version__,
            "python": platform.python_version(),
            "linux": scrub(f"{os.uname().release} {os.uname().machine}"),
            **result.readings.tool_versions,
        },
        "cards": list(map(_card, result.cards)),
        "rows": result.to_dict()["rows"],
        "answers": [
            {"backend": b.name, "source": scrub(a.source), "detail": a.answer, "cards": [*a.cards]}
            for b in backends
            for a in b.answers
        ],
        "runs": runs,
        "comparisons": [
            each._asdict() | {"runs": [positions[id(run)] for run in each.runs]}
            for each in result.readings.comparisons
        ],
    }


def _card(card: Accelerator) -> dict[str, Any]:
    facts = {
        "id": card.id,
        "manufacturer": card.manufacturer,
        "index": card.index,
        "name": card.name,
        "busAddress": card.bus_address,
        "pciId": card.pci_id,
        "driverVersion": card.driver_version,
    }
    return {key: None if isinstance(fact, Absent) else fact for key, fact in facts.items()}


def summary_of(document: Mapping[str, Any]) -> str:
    """Renders the evidence as Markdown, with the disagreements first."""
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
        _folded("Entry points that did not answer ok", _failed_calls(document["answers"])),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def tally(verdicts: Iterable[str]) -> str:
    """Counts the rows of each verdict, as one line of text."""
    counts = Counter(verdicts)
    return ", ".join(f"{verdict}: {counts[verdict]}" for verdict in VERDICTS)


def escaped(value: object) -> str:
    """Escapes a driver's text for Markdown, so that it adds no markup and mentions no user."""
    text = "" if value is None else inert(str(value))
    text = text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub("[&<>@#]", lambda found: f"&#{ord(found[0])};", text)


def _rows(rows: Sequence[Mapping[str, Any]], labels: Mapping[str, str]) -> str:
    keys = ("figure", "pid", "ours", "theirs", "source", "verdict", "detail")
    cells = ([labels.get(r["accelerator"], r["manufacturer"]), *map(r.get, keys)] for r in rows)
    return table(("Card", *map(str.capitalize, keys)), cells)


def _failed_calls(answers: Sequence[Mapping[str, Any]]) -> str:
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
