"""Checks the health of every card.

The exit status is 0 if the check passed, 1 if it failed, and 3 if health could
not be established.
"""

from __future__ import annotations

from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.cli.output import conclude, write
from accelscope.model.encode import encode
from accelscope.model.snapshot import SCHEMA_VERSION, Accelerator
from accelscope.model.text import inert
from accelscope.model.verdict import Verdict
from accelscope.sampling.health_check import findings, kernel_log_findings, outcome, pcie_findings
from accelscope.sampling.sampler import Sampler

EXAMPLES = """\
  accelscope check                     one line for each issue, then the verdict
  accelscope check --expect 8 --quiet  for cron: silent if the check passes
  accelscope check --json              the same, for a script
"""
_CARD_KEYS = ("id", "manufacturer", "index", "name", "busAddress", "unhealthy", "healthIssues")


def declare(parser: Parser) -> None:
    parser.value("--expect", "N", positive_integer, None, "fail if fewer than N cards are found")
    parser.switch("--quiet", "print nothing if the check passes")
    parser.switch("--json", "print the result as JSON")


def run(options: Options) -> int:
    with Sampler(settings_of(options)._replace(fork=True)) as sampler:
        snapshot = sampler.sample()
        cards = [(card, reading.fault) for card, reading in sampler.card_readings()]
    found = list(findings(cards, snapshot.backends, options.expect))
    found += kernel_log_findings(sampler.host, snapshot.accelerators)
    found += pcie_findings(sampler.host, snapshot.accelerators)
    result = outcome(found, len(cards))
    if options.quiet and result.verdict is Verdict.PASSED:
        return 0
    if options.json:
        document = {
            "schema": SCHEMA_VERSION,
            "node": snapshot.node,
            "timestamp": snapshot.timestamp,
            "accelerators": [_health_of(card) for card in snapshot.accelerators],
            "findings": [finding._asdict() for finding in found],
        }
        return conclude(result, document)
    for finding in found:
        write(
            inert(f"{finding.subject} {finding.severity} {finding.code}: {finding.detail}", True)
            + "\n"
        )
    return conclude(result)


def _health_of(card: Accelerator) -> dict[str, object]:
    plain = encode(card)
    absent = {key: why for key, why in plain["absent"].items() if key in _CARD_KEYS}
    return {key: plain[key] for key in _CARD_KEYS} | {"absent": absent}
