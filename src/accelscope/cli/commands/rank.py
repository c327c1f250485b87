"""Ranks the cards in verified reports by measured speed.

It also lists the cards that it left out, each with the reason.
"""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import WrongUsage, warn, write
from accelscope.cli.report_flags import (
    PathsParser,
    declare_max_age,
    declare_paths,
    declare_trust,
    paths_of,
    plain_failures,
    trust_of,
)
from accelscope.cli.shared_flags import add_display_flags, terminal_of
from accelscope.model.units import checked_size
from accelscope.reports.format import DEFAULT_PRECISION, METHODS, PRECISIONS, checked_precision

if TYPE_CHECKING:
    from accelscope.reports.cards import Card

PARSER = PathsParser
OPERANDS = "PATH... --trust FILE"
EXAMPLES = """\
  accelscope rank fleet/ --trust fleet.pem.pub --precision bf16
  accelscope rank fleet/ --trust fleet.pem.pub --min-memory 40GiB --json
"""


def declare(parser: Parser) -> None:
    declare_paths(parser)
    declare_trust(parser)
    meaning = f"rank by speed in one of {', '.join(PRECISIONS)} (default: {DEFAULT_PRECISION})"
    parser.value("--precision", "PRECISION", checked_precision, DEFAULT_PRECISION, meaning)
    parser.value(
        "--min-memory",
        "SIZE",
        checked_size,
        0,
        "leave out cards with less usable memory than this, such as 40GiB",
    )
    parser.choice(
        "--method",
        METHODS,
        None,
        "rank by the speed of a library's matrix multiplication (matmul), or by the peak rate of "
        "fused multiply-add instructions (fma) (default: the method that most cards have)",
    )
    declare_max_age(parser, "leave out cards whose report is older than this, such as 30d")
    parser.switch("--json", "print the ranking as JSON")
    add_display_flags(parser)


def run(options: Options) -> int:
    from accelscope.reports.ranking import rank, trusted_cards

    if not options.trust:
        raise WrongUsage("rank needs --trust FILE, since anyone can sign made-up results")
    with plain_failures():
        fleet = trusted_cards(paths_of(options), trust_of(options) or (), options.max_age)
    ranked = rank(fleet, options.precision, options.min_memory, options.method)
    if options.json:
        document = {
            "schema": 1,
            "precision": options.precision,
            "minMemoryBytes": options.min_memory,
            "cards": [_entry(n, card, options.precision) for n, card in enumerate(ranked.cards, 1)],
            "leftOut": [
                {"path": str(path), "hostname": host, "busAddress": address}
                | {"reason": reason, "detail": detail}
                for path, host, address, reason, detail in ranked.left_out
            ],
        }
        write(json.dumps(document, indent=2 if sys.stdout.isatty() else None) + "\n")
    else:
        from accelscope.views.reports.text import ranking_text

        write(ranking_text(ranked, options.precision, terminal_of(options)))
    if len(probes := sorted({card.probe_version for card in ranked.cards})) > 1:
        warn(f"these cards were measured by different probe versions: {', '.join(probes)}")
    if not ranked.cards:
        warn("no card qualifies")
    return 0 if ranked.cards else 1


def _entry(position: int, card: Card, precision: str) -> dict[str, object]:
    from accelscope.model.absent import Absent
    from accelscope.reports import evidence

    figures = {
        "tops": card.tops[precision],
        "matrixEngine": card.matrix_engine[precision],
        "usableBytes": card.usable_bytes,
        "bandwidthReadBytesPerSecond": card.bandwidth_read_bps,
    }
    absent = {key: why for key, why in figures.items() if isinstance(why, Absent)}
    return {
        "rank": position,
        "hostname": card.hostname,
        "busAddress": card.bus_address,
        "name": card.name,
        "uuid": card.uuid,
        "serial": card.serial,
        **figures,
        **dict.fromkeys(absent),
        "spreadRatio": evidence.spread(card, f"throughput.{precision}"),
        "engine": evidence.engine(card),
        "method": evidence.method_of(card),
        "cautions": evidence.cautions(card),
        "probedAt": card.probed_at.isoformat().replace("+00:00", "Z"),
        "signer": card.signer,
        "keyFingerprint": card.report.key_fingerprint,
        "path": str(card.path),
        "absent": {key: {"reason": a.reason, "detail": a.detail} for key, a in absent.items()},
    }
