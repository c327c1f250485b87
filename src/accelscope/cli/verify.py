"""Checks each report's signature and its link to its box, and says exactly what fails."""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelscope.cli.errors import warn
from accelscope.cli.options import Options, Parser
from accelscope.cli.signers import (
    PathsParser,
    declare_paths,
    declare_trust,
    emit,
    emit_json,
    paths_of,
    plain_failures,
    trust_of,
)
from accelscope.cli.terminal import declare_looks, terminal_of

if TYPE_CHECKING:
    from accelscope.reports.verifying import Verification
    from accelscope.views.layout import Terminal

PARSER = PathsParser
OPERANDS = "PATH..."
EXAMPLES = """\
  accelscope verify reports --trust seller.pem.pub
  accelscope verify fleet/ --trust east.pub --trust west.pub --json
"""
_NO_TRUST = (
    "WARNING: no --trust key was given, so this does NOT show who signed. Anyone can change "
    "the figures and sign them again, under any name."
)


def declare(parser: Parser) -> None:
    declare_paths(parser)
    declare_trust(parser)
    parser.switch("--json", "print each file's result as JSON")
    declare_looks(parser)


def run(options: Options) -> int:
    from accelscope.reports.verifying import verify

    with plain_failures():
        trust = trust_of(options)
        verification = verify(paths_of(options), trust)
    if options.json:
        document = _document(verification, trust is not None)
        emit_json(document)
    else:
        emit(_text(verification, trust is not None, terminal_of(options)))
    if trust is None:
        warn(_NO_TRUST)
    return 0 if verification.holds else 1


def _text(verification: Verification, has_trust: bool, terminal: Terminal) -> str:
    from accelscope.cli.page import Page
    from accelscope.reports.showing.facts import WHAT_A_SIGNATURE_SHOWS, signer_name
    from accelscope.reports.units import counted

    page, reports = Page(terminal), verification.reports
    for report in reports:
        if report.problems:
            page.say(str(report.path), "red", "FAILED  ")
        else:
            page.say(str(report.path), "green" if has_trust else "yellow", "ok      ")
        for problem in report.problems:
            page.say(f"{problem.reason}: {problem.detail}", lead=" " * 8)
    for gap in verification.unreported:
        page.say(f"{gap.box.path}: {gap.detail}", "yellow", "note    ")
    for path in verification.ignored:
        page.say(f"{path} is not a report", "dim", "note    ")
    page.gap()
    good = [report for report in reports if not report.problems]
    for name, key in dict.fromkeys((signer_name(each), each.key_fingerprint) for each in good):
        page.say(f"{'Signed by' if has_trust else 'The signer claims to be'} {name}, key {key}")
    files = counted(len(reports), "file")
    if not verification.holds:
        page.say(f"{len(reports) - len(good)} of {files} failed.", "red")
    elif has_trust:
        page.say(f"{files} verified with trusted keys. {WHAT_A_SIGNATURE_SHOWS}", "green")
    else:
        page.say(f"{files} intact, but the SIGNER IS NOT CHECKED: give --trust.", "yellow")
    if missing := sum(bool(gap.times_chosen) for gap in verification.unreported):
        page.say(f"A report is MISSING for {counted(missing, 'chosen device')}.", "yellow")
    return page.text()


def _document(verification: Verification, has_trust: bool) -> dict[str, object]:
    return {
        "schema": 1,
        "holds": verification.holds,
        "trustChecked": has_trust,
        "reports": [
            {
                "path": str(report.path),
                "kind": report.kind,
                "signer": report.signer,
                "signerIsSigned": report.is_signer_signed,
                "keyFingerprint": report.key_fingerprint,
                "keyIsTrusted": report.has_trusted_key,
                "problems": [problem._asdict() for problem in report.problems],
            }
            for report in verification.reports
        ],
        "unreported": [
            {"path": str(gap.box.path), "busAddress": gap.bus_address}
            | {"wasChosen": bool(gap.times_chosen)}
            for gap in verification.unreported
        ],
        "ignored": [*map(str, verification.ignored)],
    }
