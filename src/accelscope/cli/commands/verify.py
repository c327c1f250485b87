"""Checks that reports are signed and unchanged.

It also checks that each card's report belongs to its machine's report. For a
report that fails, it says which check failed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import conclude, write
from accelscope.cli.report_flags import (
    PathsParser,
    declare_paths,
    declare_trust,
    paths_of,
    plain_failures,
    trust_of,
)
from accelscope.cli.shared_flags import add_display_flags, terminal_of

if TYPE_CHECKING:
    from accelscope.reports.verification import Verification
    from accelscope.views.layout import Terminal

PARSER = PathsParser
OPERANDS = "PATH..."
EXAMPLES = """\
  accelscope verify reports --trust seller.pem.pub
  accelscope verify fleet/ --trust east.pub --trust west.pub --json
"""


def declare(parser: Parser) -> None:
    declare_paths(parser)
    declare_trust(parser)
    parser.switch("--json", "print each file's result as JSON")
    add_display_flags(parser)


def run(options: Options) -> int:
    from accelscope.reports.verification import verify

    with plain_failures():
        trust = trust_of(options)
        verification = verify(paths_of(options), trust)
    if options.json:
        return conclude(verification.outcome, _document(verification, trust is not None))
    write(_text(verification, terminal_of(options)))
    return conclude(verification.outcome)


def _text(verification: Verification, terminal: Terminal) -> str:
    from accelscope.views.layout import Page
    from accelscope.views.reports.facts import WHAT_A_SIGNATURE_SHOWS, signer_name

    page, reports = Page(terminal), verification.reports
    for report in reports:
        if report.faults:
            page.say(str(report.path), "red", "FAILED  ")
        elif report.problems:
            page.say(str(report.path), "yellow", "UNKNOWN ")
        else:
            page.say(str(report.path), "green", "ok      ")
        for problem in report.problems:
            page.say(f"{problem.reason}: {problem.detail}", lead=" " * 8)
    for missing in verification.unreported:
        style, lead = ("red", "FAILED  ") if missing.times_chosen else ("yellow", "note    ")
        page.say(f"{missing.box.path}: {missing.detail}", style, lead)
    for path in verification.ignored:
        page.say(f"{path} is not a report", "dim", "note    ")
    page.gap()
    signers = (
        f"{'The signer claims to be' if each.problems else 'Signed by'} {signer_name(each)}, "
        f"key {each.key_fingerprint}"
        for each in reports
        if not each.faults
    )
    for signer in dict.fromkeys(signers):
        page.say(signer)
    if verification.holds:
        page.say(WHAT_A_SIGNATURE_SHOWS)
    return page.text()


def _document(verification: Verification, has_trust: bool) -> dict[str, object]:
    return {
        "schema": 1,
        "holds": verification.holds,
        "trustChecked": has_trust or all(each.has_trusted_key for each in verification.reports),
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
            {"path": str(missing.box.path), "busAddress": missing.bus_address}
            | {"wasChosen": bool(missing.times_chosen)}
            for missing in verification.unreported
        ],
        "ignored": [*map(str, verification.ignored)],
    }
