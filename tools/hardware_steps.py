"""The steps of `make hardware`, how each is judged, and the record that each leaves.

To add a step, write a function that judges its output, and add a `Step` to `STEPS`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelscope.crosscheck.run import verdict_of_row
from accelscope.crosscheck.verdicts import AGREES, DISAGREES, CrosscheckError
from accelscope.model.absent import Absent
from accelscope.model.decode import decode_snapshot
from accelscope.model.snapshot import Accelerator, Snapshot
from accelscope.model.verdict import Verdict
from accelscope.preflight import results as preflight
from accelscope.vendors.common import limiter
from tools import hardware_engines, hardware_torch

FORMAT, VERSION, RECORDS = "accelscope-steps", 1, "steps.json"
PASSED, FAILED, NOT_PROVEN = (verdict.value for verdict in Verdict)
NOT_RUN, NOT_NEEDED, TIMED_OUT = "not_run", "not_needed", "timed_out"


class Context(NamedTuple):
    """What a step may build its command from."""

    folder: Path  # The evidence. Whatever a command writes here, it must redact itself.
    scratch: Path  # Removed at the end.
    snapshot: Snapshot | None  # None before the first step, or if that gave none.

    @property
    def cards(self) -> Sequence[Accelerator]:
        return self.snapshot.accelerators if self.snapshot else ()


class Output(NamedTuple):
    status: int
    document: Any  # The command's JSON, or None.
    errors: Sequence[str]  # The lines of its stderr.

    @property
    def last_error(self) -> str:
        return self.errors[-1] if self.errors else f"it ended with status {self.status}"


class Result(NamedTuple):
    state: str
    detail: str
    cards: Sequence[str] = ()  # The ids of the cards on which it showed what the step verifies.


class Step(NamedTuple):
    name: str
    seconds: float  # It gets at least this long, and whatever earlier steps left over.
    arguments: Callable[[Context], Sequence[str]]
    judge: Callable[[Output, Context], Result]
    verifies: str = ""  # What the support matrix then says of the result's cards.
    needs_card: bool = True
    reads_files: str = ""  # A glob in the scratch folder. These are its JSON, in place of stdout.
    keeps_own_evidence: bool = False
    module: str = "accelscope.cli.main"  # Its `main` gets the arguments.


class Record(NamedTuple):
    name: str
    state: str
    detail: str
    status: int | None = None
    seconds: float = 0
    verifies: str = ""
    cards: Sequence[str] = ()

    def has_verified(self, card_id: str) -> bool:
        return self.state == PASSED and bool(self.verifies) and card_id in self.cards


def read_records(folder: Path) -> list[Record]:
    """Empty for a folder that crosscheck alone wrote."""
    path = folder / RECORDS
    if not path.exists():
        return []
    try:
        document = json.loads(path.read_bytes())
        if (document["format"], document["version"]) != (FORMAT, VERSION):
            raise CrosscheckError(f"{path} is not {FORMAT} version {VERSION}; upgrade accelscope")
        return [Record(**each) for each in document["steps"]]
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise CrosscheckError(f"{path} is damaged: {error!r}") from None


def by_exit_status(output: Output, established: str, cards: Sequence[str] = ()) -> Result:
    """Judges a command whose exit status is its verdict."""
    if output.status == 0 and output.document["verdict"] == PASSED:
        return Result(PASSED, established, cards)
    is_unproven = output.status == Verdict.NOT_PROVEN.exit_status
    detail = output.last_error.removeprefix("NOT PROVEN: ").removeprefix("FAILED: ")
    return Result(NOT_PROVEN if is_unproven else FAILED, detail)


def one_of_each_model(context: Context, manufacturers: Sequence[str] = ()) -> list[str]:
    """Flags that choose the emptiest card of each model, so that eight take as long as one."""

    def used(card: Accelerator) -> float:
        size = card.memory_used_bytes
        return float("inf") if isinstance(size, Absent) or card.unhealthy is True else size

    chosen: dict[object, str] = {}
    for card in sorted(context.cards, key=used):
        model = card.name if isinstance(card.name, str) else None
        if not manufacturers or card.manufacturer in manufacturers:
            chosen.setdefault((card.manufacturer, model), card.id)
    return [f"--device={card_id}" for card_id in chosen.values()]


def _status(output: Output, context: Context) -> Result:
    if output.status:
        return Result(FAILED, output.last_error)
    snapshot = decode_snapshot(output.document)
    if snapshot.source != "live":
        return Result(NOT_PROVEN, "it showed a recording, and not this machine")
    if not snapshot.accelerators:
        return Result(NOT_PROVEN, "no card was found")
    for card in snapshot.accelerators:
        if isinstance(card.memory_used_bytes, Absent) and isinstance(card.processes, Absent):
            why = card.memory_used_bytes.detail
            return Result(NOT_PROVEN, f"{card.manufacturer}:{card.index} was not read: {why}")
    return Result(PASSED, f"cards read: {len(snapshot.accelerators)}")


def _check(output: Output, context: Context) -> Result:
    return by_exit_status(output, "no card is lost, hung or unhealthy")


def _doctor(output: Output, context: Context) -> Result:
    if output.status:
        return Result(FAILED, output.last_error)
    backends = [each for each in output.document["backends"] if each["state"] != "not_present"]
    for each in (each for each in backends if each["state"] != "ok"):
        return Result(NOT_PROVEN, f"{each['name']} is {each['state']}: {each['detail']}")
    if not any(each["cards"] for each in backends):
        return Result(NOT_PROVEN, "no backend has a card")
    return Result(PASSED, "every backend that is present answered")


def _crosscheck(output: Output, context: Context) -> Result:
    if output.document is None:
        return Result(FAILED, output.last_error)
    result = by_exit_status(output, "each card's memory agrees with a second source")
    if result.state == PASSED and not output.document["onHardware"]:
        return Result(NOT_PROVEN, "the metrics agree, but the kernel does not confirm the cards")
    return result


def _preflight(output: Output, context: Context) -> Result:
    """Only what was seen in a running container passes or fails, whatever the exit status."""
    if output.document is None:
        is_unproven = output.status == Verdict.NOT_PROVEN.exit_status
        return Result(NOT_PROVEN if is_unproven else FAILED, output.last_error)
    kind = preflight.PreflightRow
    rows = [kind(*map(row.get, kind._fields)) for row in output.document["rows"]]
    rows = [row for row in rows if row.capability in preflight.SLICING]
    for row in (row for row in rows if verdict_of_row(row) == DISAGREES):
        return Result(FAILED, f"{row.capability}: {row.detail}")
    caps = [row for row in rows if row.capability == preflight.QUOTA]
    held = [str(row.accelerator) for row in caps if verdict_of_row(row) == AGREES]
    gaps = [row for row in rows if row.state == preflight.UNAVAILABLE]
    gaps += [row for row in caps if row.state == preflight.OK and verdict_of_row(row) != AGREES]
    if held and not gaps and output.status == 0:
        return Result(PASSED, f"cards on which a memory cap held: {len(held)}", held)
    why = gaps[0].detail if gaps else caps[0].detail if caps and not held else output.last_error
    return Result(NOT_PROVEN, f"a memory cap was not seen to hold: {why}")


def _appraisal(output: Output, context: Context) -> Result:
    reports = [each["payload"]["evidence"] for each in output.document]
    for failures in filter(None, (each["failures"] for each in reports)):
        return Result(FAILED, f"a measurement failed: {failures[0]}")
    if output.status == 1 and not any("needs the module" in line for line in output.errors):
        return Result(FAILED, output.last_error)
    if not reports:
        causes = (line for line in output.errors if "no engine" in line or "not measured" in line)
        return Result(NOT_RUN, next(causes, output.last_error))
    chosen = [flag.partition("=")[2] for flag in one_of_each_model(context)]
    if output.status or len(reports) != len(chosen):
        return Result(
            NOT_PROVEN, f"cards measured: {len(reports)} of {len(chosen)}; {output.last_error}"
        )
    return Result(PASSED, f"cards measured, with correct results: {len(reports)}", chosen)


def _engines(output: Output, context: Context) -> Result:
    cards = hardware_engines.by_card(output.document)
    rates = ". ".join(f"{at}: {hardware_engines.side_by_side(each)}" for at, each in cards.items())
    for engines in cards.values():
        for name, payload in engines.items():
            for fault in hardware_engines.faults_in(payload):
                return Result(FAILED, f"{name}: {fault}. {rates}")
    if output.status:
        return Result(FAILED, f"{output.last_error}. {rates}".strip())
    if not cards:
        return Result(NOT_RUN, "no engine measured a card")
    for line in (line for line in output.errors if "not measured" in line):
        return Result(NOT_PROVEN, f"{line}. {rates}")
    chosen = [flag.partition("=")[2] for flag in one_of_each_model(context)]
    if len(cards) != len(chosen):
        return Result(NOT_PROVEN, f"cards measured: {len(cards)} of {len(chosen)}. {rates}")
    return Result(PASSED, rates, chosen)


def _pytorch(output: Output, context: Context) -> Result:
    rows = output.document["rows"]
    for row in rows:
        if fault := hardware_torch.fault_in(row):
            return Result(FAILED, f"{row['allocator']}: {fault}")
    if not rows:
        return Result(NOT_NEEDED, "no card is of a vendor that the limiter serves")
    if all("notRun" in row for row in rows):
        return Result(NOT_RUN, rows[0]["notRun"])
    for row in rows:
        if gap := hardware_torch.gap_in(row):
            return Result(NOT_PROVEN, f"{row['allocator']}: {gap}")
    cards = list(dict.fromkeys(row["accelerator"] for row in rows))
    return Result(PASSED, f"cards on which each allocator was held to a cap: {len(cards)}", cards)


STEPS = (
    Step("status", 20, lambda _: ["--json"], _status, needs_card=False),
    Step("check", 15, lambda _: ["check", "--json"], _check, needs_card=False),
    Step("doctor", 15, lambda _: ["doctor", "--json"], _doctor, needs_card=False),
    Step(
        "crosscheck",
        110,
        lambda context: ["crosscheck", "--json", f"--out={context.folder}"],
        _crosscheck,
        needs_card=False,  # The vendor's tool may list a card that we miss.
        keeps_own_evidence=True,
    ),
    Step(
        "preflight",
        75,
        lambda context: ["preflight", "--json", "--seconds=1", *one_of_each_model(context)],
        _preflight,
        verifies="slice's memory cap",
    ),
    Step(
        "appraisal",
        95,
        lambda context: [
            *("appraise", "--unsigned", "--duration=5", f"--out={context.scratch}/appraisal"),
            *one_of_each_model(context),
        ],
        _appraisal,
        verifies="quick appraisal",
        reads_files="appraisal/card-*.json",
    ),
    Step(
        "pytorch",
        35,
        lambda context: one_of_each_model(context, limiter.MANUFACTURERS),
        _pytorch,
        verifies="PyTorch under a cap",
        module=hardware_torch.__name__,
    ),
    Step(
        "engines",
        30,  # It comes last, so it also gets all the time that the others left.
        lambda context: [str(context.scratch), *one_of_each_model(context)],
        _engines,
        verifies="each engine that reaches it",
        reads_files=hardware_engines.REPORTS,
        module=hardware_engines.__name__,
    ),
)
