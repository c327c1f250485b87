"""Reads the `evidence` section of a card's report: failures, warnings, spreads and curves.

That section has no fixed shape, so any part may be missing or of an unexpected type.
"""

from __future__ import annotations

import statistics
from typing import Any

from accelscope.reports.cards import Card
from accelscope.reports.failures import recorded_failures
from accelscope.reports.format import FMA, MATMUL, Json, evidence_of, items, mapping, text_of, texts

Curve = list[tuple[float, float | None]]  # Seconds and a value; None if it was not read.
WIDE_SPREAD = 0.05
_HOT_SECONDS = 30
_METHOD_OF_ENGINE = {"torch": MATMUL, "numpy": MATMUL, "opencl": FMA, "vulkan": FMA, "cuda": FMA}


def failures(card: Card) -> list[str]:
    """Lists the reasons why this card should get no work, whatever its other figures are."""
    return recorded_failures(card.errors_observed, card.evidence)


def cautions(card: Card) -> list[str]:
    """Lists the reasons why the card's figures may be less reliable than usual."""
    evidence = card.evidence
    conditions = {
        "a quick run: its rates are burst rates, and none is sustained": is_quick(card),
        "measured with --force, so the card may have been busy": evidence.get("forced") is True,
        "something else used the device during the run": evidence.get("contended") is True,
        "the rate had not settled when the run ended": (
            thermal(card).get("steady") is False and not is_quick(card)
        ),
        "the burn-in ended before its time": burn(card).get("completed") is False,
    }
    found = [text for text, holds in conditions.items() if holds]
    return texts([card.report.misdated]) + found + texts(evidence.get("warnings"))


def is_quick(card: Card) -> bool:
    return card.evidence.get("quick") is True


def is_partition(card: Card) -> bool:
    return mapping(card.evidence.get("device")).get("is_partition") is True


def spread(card: Card, path: str) -> float | None:
    """Returns how much the figure at `path` varied: its range divided by its median."""
    return amount(mapping(card.evidence.get("spreads")).get(path))


def is_derived(card: Card, path: str) -> bool:
    """Whether the figure at `path` was calculated and not measured."""
    return path in texts(card.evidence.get("derived"))


def engine(card: Card) -> str | None:
    return text_of(mapping(card.evidence.get("engine")).get("name"))


def method_of(card: Card) -> str | None:
    """Returns how the rates were measured, if known. Rates of different methods do not compare."""
    return _METHOD_OF_ENGINE.get(engine(card) or "")


def versions(card: Card) -> dict[str, str]:
    listed = mapping(mapping(card.evidence.get("engine")).get("versions"))
    return {name[:80]: text for name, version in listed.items() if (text := text_of(version))}


def product(card: Card, precision: str) -> Json:
    """Returns the evidence of the throughput test at one precision."""
    entries = map(mapping, items(card.evidence.get("throughput")))
    return next((entry for entry in entries if entry.get("precision") == precision), {})


def health(card: Card) -> Json:
    """Returns the card's health during the run, or an empty dict if the report records none."""
    return mapping(card.evidence.get("health"))


def burn(card: Card) -> Json:
    """Returns the results of loading all cards at once, or an empty dict if the run did not."""
    return mapping(card.evidence.get("burn"))


def challenge(card: Card) -> str | None:
    """Returns the buyer's phrase, which is signed into the box report that the card links to."""
    box = card.report.box
    return text_of(evidence_of(box.payload).get("challenge")) if box and box.payload else None


def unmeasured_peers(card: Card) -> list[str]:
    """Lists the cards that may be peers, and whose links the run could not measure."""
    return [address[:80] for address in mapping(card.evidence.get("unmeasured_peers"))]


def power_limit(card: Card) -> float | None:
    return amount(mapping(card.evidence.get("device")).get("power_limit_w"))


def thermal(card: Card) -> Json:
    return mapping(card.evidence.get("thermal"))


def curve(holder: Json, key: str) -> Curve:
    """Returns one value of `holder`'s curve over time, or an empty list if no sample has it."""
    samples = map(mapping, items(holder.get("curve")))
    points = [
        (seconds, number(sample.get(key)))
        for sample in samples
        if (seconds := amount(sample.get("t_s"))) is not None
    ]
    has_value = any(value is not None for _, value in points)
    return sorted(points, key=lambda point: point[0]) if has_value else []


def burn_rate_alone(card: Card) -> float | None:
    """Returns the steady rate that the burn-in's load reached on this card alone, if it ran so."""
    alone, load = thermal(card), text_of(burn(card).get("precision"))
    if not (load and load == alone.get("precision") and alone.get("steady") is True):
        return None
    points = curve(alone, "tops")
    hot = [rate for at, rate in points if rate and at > points[-1][0] - _HOT_SECONDS]
    return statistics.median(hot) if hot else None


def number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) else None


def amount(value: Any) -> float | None:
    """Returns the value if it is a number from 0 up, and otherwise None."""
    return found if (found := number(value)) is not None and found >= 0 else None
