"""Opens one report file, and checks its format, its signature and whether its key is trusted."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from accelscope.reports.files import Found, parse, quoted, read_text
from accelscope.reports.format import MOST_CHARACTERS, Json, ReportError, evidence_of, is_card
from accelscope.reports.trust import Trust
from accelscope.reports.validation import check_envelope

UNKNOWN_SIGNER = "unknown_signer"  # No key was named, so the signer is neither trusted nor refused.


class Problem(NamedTuple):
    """One reason why a report does not verify."""

    reason: str  # A closed set, listed in docs/reports.md.
    detail: str


@dataclass(frozen=True)
class Report:
    """A report file and the result of checking it. It verifies if it has no problems."""

    path: Path
    problems: tuple[Problem, ...] = ()
    payload: Json | None = field(default=None, repr=False)  # None if the file is no valid report.
    digest: str | None = None  # Of the canonical payload, if the file has a signature.
    signer: str | None = None  # The signer and the key are set only for a valid signature.
    key_fingerprint: str | None = None
    is_signer_signed: bool = False  # Otherwise anyone could have changed the name.
    has_trusted_key: bool = False
    box: Report | None = field(default=None, repr=False)
    misdated: str | None = None  # Why its date cannot be right.

    @property
    def kind(self) -> str | None:
        """Either "card" or "box", or None if the file is not a valid report."""
        return None if self.payload is None else "card" if is_card(self.payload) else "box"

    @property
    def is_unsigned(self) -> bool:
        return self.payload is not None and self.digest is None

    @property
    def faults(self) -> tuple[Problem, ...]:
        """The problems that are failures, which is all except a signer who could not be checked."""
        return tuple(problem for problem in self.problems if problem.reason != UNKNOWN_SIGNER)


def open_report(found: Found, trust: Trust) -> Report | None:
    """Reads and checks one file. Returns None for unrelated JSON in a folder of reports."""
    try:
        if found.error:
            raise ReportError(found.error)
        text = read_text(found.path)
        if not (found.must_be_report or '"payload"' in text or '"report_version"' in text):
            return None
        check_envelope(envelope := parse(text))
    except ReportError as error:
        return Report(found.path, (Problem("invalid", str(error)),))
    report = Report(found.path, payload=envelope["payload"])
    if envelope.get("signature") is None:
        return with_problems(report, Problem("unsigned", "it is not signed"))
    return _signature_checked(report, envelope, trust)


def with_problems(report: Report, *problems: Problem) -> Report:
    return replace(report, problems=report.problems + problems)


def _signature_checked(report: Report, envelope: Json, trust: Trust) -> Report:
    # A host that only measures may lack these packages, and can still read its unsigned reports.
    from accelscope.reports.keys import fingerprint
    from accelscope.reports.signatures import canonical_bytes, digest, signing_key

    canonical = canonical_bytes(envelope["payload"])
    report = replace(report, digest=digest(canonical))
    try:
        key = signing_key(envelope["signature"], canonical)
    except ReportError as error:
        return with_problems(report, Problem("bad_signature", str(error)))
    claimed = envelope["signature"]["tenant_identity"]
    signed = evidence_of(envelope["payload"]).get("signer")
    report = replace(
        report,
        signer=signed[:MOST_CHARACTERS] if isinstance(signed, str) else claimed,
        key_fingerprint=fingerprint(key),
        is_signer_signed=isinstance(signed, str),
        has_trusted_key=key in trust,
    )
    if report.is_signer_signed and signed != claimed:
        detail = (
            f"its tenant_identity is {quoted(claimed)}, but the signed name is {quoted(signed)}"
        )
        report = with_problems(report, Problem("renamed", detail))
    if report.has_trusted_key:
        return report
    if trust.is_default:
        detail = f"its key {report.key_fingerprint} is not your own, and no other key was named"
        return with_problems(report, Problem(UNKNOWN_SIGNER, detail))
    detail = f"its key {report.key_fingerprint} is not among the trusted keys"
    return with_problems(report, Problem("untrusted", detail))
