"""Turns an appraisal report's figures into labelled rows, to show or to compare."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from accelscope.model import units
from accelscope.model.absent import Absent
from accelscope.reports import evidence
from accelscope.reports.cards import Card, why_absent
from accelscope.reports.format import FMA, PRECISIONS, THROTTLE_PATH, mapping, text_of

THROUGHPUT, LAUNCH, BURN = "Throughput", "Launch", "Burn-in"
PEERS = "interconnect.peers"
# These say why a card is slow, and not whether it is, so `accept` fails no card by them.
EXPLANATORY = (THROTTLE_PATH, "thermal.sustained_power_w")
HEADLINE = {
    "Fp32": "throughput.Fp32",
    "Bf16": "throughput.Bf16",
    "Usable": "memory.usable_bytes",
    "Read": "memory.bandwidth_read_bps",
}


class ReportFigure(NamedTuple):
    """One row: a figure with its label, unit, spread and notes."""

    group: str
    label: str
    path: str
    value: float | Absent | None  # None: it never happened.
    unit: Callable[[float], str]
    better: int  # 1 if more is better, -1 if less is, 0 if neither.
    spread: float | None = None
    notes: tuple[str, ...] = ()
    burst: float | None = None  # The burst rate, shown beside a sustained rate.
    is_burst: bool = False  # `value` is a burst rate, because the run had no sustained rate.
    is_ceiling: bool = False  # The rate is of an instruction loop, and not of a matrix product.

    @property
    def text(self) -> str:
        if isinstance(self.value, Absent):
            return "absent"
        return "never" if self.value is None else self.unit(self.value)

    @property
    def brief(self) -> str:
        """The value for a table cell that has no label or remarks beside it."""
        is_ceiling = self.is_ceiling and not isinstance(self.value, Absent)
        return self.text + " burst" * self.is_burst + " ceiling" * is_ceiling

    @property
    def is_judged(self) -> bool:
        return bool(self.better) and self.path not in EXPLANATORY

    @property
    def remarks(self) -> str:
        burst = [] if self.burst is None else [f"burst {self.unit(self.burst)}"]
        spread = [] if self.spread is None else [f"spread {units.percent(self.spread)}"]
        return ", ".join([*self.notes, *burst, *spread])

    @property
    def is_unsteady(self) -> bool:
        return (self.spread or 0) > evidence.WIDE_SPREAD


def figures(card: Card) -> list[ReportFigure]:
    def row(
        group: str, label: str, path: str, unit: Callable[[float], str], better: int
    ) -> ReportFigure:
        value = getattr(card, path.partition(".")[2])
        return _annotated(card, ReportFigure(group, label, path, value, unit, better))

    return [
        *(_rate(card, precision) for precision in PRECISIONS),
        row("Memory", "Physical memory", "memory.physical_bytes", units.size, 1),
        row("Memory", "Usable memory", "memory.usable_bytes", units.size, 1),
        row("Memory", "Read bandwidth", "memory.bandwidth_read_bps", units.bandwidth, 1),
        row("Memory", "Write bandwidth", "memory.bandwidth_write_bps", units.bandwidth, 1),
        row("Memory", "Memory errors", "memory.errors_observed", units.count, -1),
        row("Links", "Host link", "interconnect.host_bps", units.bandwidth, 1),
        *_peers(card),
        row(LAUNCH, "Empty launch", "launch.null_launch_ns", units.nanoseconds, -1),
        row(LAUNCH, "1 MiB copy", "launch.memcpy_1mib_ns", units.nanoseconds, -1),
        row("Thermal", "Time to throttle", THROTTLE_PATH, units.seconds, 1),
        row("Thermal", "Hot rate, % of cold", "thermal.throttled_ratio", units.percent, 1),
        row("Thermal", "Sustained power", "thermal.sustained_power_w", units.watts, 0),
        *_burn(card),
    ]


def headline(card: Card) -> list[ReportFigure]:
    """Returns the few figures that a list of cards shows."""
    return [figure for figure in figures(card) if figure.path in HEADLINE.values()]


def compute_units(card: Card, precision: str) -> str:
    """Returns which units ran a precision: "matrix", "vector" or "unknown".

    The format's `matrix_engine: false` also covers a run that found no evidence either way.
    """
    details, is_matrix = evidence.product(card, precision), card.matrix_engine[precision]
    if (details.get("matrix_engine") if isinstance(is_matrix, Absent) else is_matrix) is True:
        return "matrix"
    grounds = text_of(details.get("matrix_engine_grounds")) or ""
    is_unsaid = isinstance(is_matrix, Absent) and "matrix_engine" not in details
    return "unknown" if is_unsaid or grounds.startswith("unknown") else "vector"


def _rate(card: Card, precision: str) -> ReportFigure:
    rate = ReportFigure(
        THROUGHPUT, precision, f"throughput.{precision}", card.tops[precision], units.tops, 1
    )
    burst = evidence.amount(evidence.product(card, precision).get("burst_tops"))
    kind = compute_units(card, precision)
    notes: tuple[str, ...] = () if kind == "unknown" else (f"{kind} units",)
    if evidence.method_of(card) == FMA:
        rate, notes = rate._replace(is_ceiling=True), (*notes, "instruction ceiling")
    if not isinstance(rate.value, Absent):
        rate = rate._replace(burst=burst)
    elif burst is not None and evidence.is_quick(card):
        rate = rate._replace(label=f"{precision} burst", value=burst, is_burst=True)
        notes = ("not sustained", *notes)
    return _annotated(card, rate._replace(notes=notes))


def _peers(card: Card) -> Iterator[ReportFigure]:
    path = PEERS
    if isinstance(card.peers, Absent):
        yield ReportFigure("Links", "Peers", path, card.peers, units.count, 1)
        return
    yield ReportFigure("Links", "Peers", path, len(card.peers), units.count, 1)
    for to, rate in card.peers.items():
        peer = ReportFigure("Links", f"Link to {to}", f"{path}.{to}.bps", rate, units.bandwidth, 1)
        yield _annotated(card, peer)


def _burn(card: Card) -> Iterator[ReportFigure]:
    """Yields the figures that were measured with all cards at work, if the run had a burn-in."""
    if not (burn := evidence.burn(card)):
        return
    links = mapping(burn.get("links"))
    rows = (
        ("Burn rate", "tops", units.tops),
        ("Burn copy bandwidth", "copy_bps", units.bandwidth),
        ("Burn rate, % of cold", "throttled_ratio", units.percent),
        ("Upload, all at once", "links.upload_bps", units.bandwidth),
        ("Download, all at once", "links.download_bps", units.bandwidth),
        ("Peer link, all at once", "links.peer_bps", units.bandwidth),
    )
    for label, name, unit in rows:
        holder, key = links if "." in name else burn, name.rpartition(".")[2]
        path, value = f"evidence.burn.{name}", evidence.amount(holder.get(key))
        if value is not None or path in mapping(card.evidence.get("absent")):
            known = why_absent(card.evidence, path) if value is None else value
            is_ceiling = name == "tops" and evidence.method_of(card) == FMA
            notes = ("instruction ceiling",) * (is_ceiling and value is not None)
            yield ReportFigure(
                BURN, label, path, known, unit, 1, notes=notes, is_ceiling=is_ceiling
            )


def _annotated(card: Card, figure: ReportFigure) -> ReportFigure:
    if isinstance(figure.value, Absent):
        return figure._replace(notes=())
    # A derived figure follows the host's load and not the card's health.
    if evidence.is_derived(card, figure.path):
        figure = figure._replace(notes=(*figure.notes, "derived"), better=0)
    return figure._replace(spread=evidence.spread(card, figure.path))
