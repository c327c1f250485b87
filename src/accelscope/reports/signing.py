"""Signs the report files of an appraisal run that was measured without a key.

The box report is signed first, because each card's report holds the signed box's hash.
"""

from __future__ import annotations

import stat
from pathlib import Path

from accelscope.host.atomic import replace_file
from accelscope.reports.files import MOST_BYTES, Paths
from accelscope.reports.format import Json, ReportError, evidence_of
from accelscope.reports.report_file import Report
from accelscope.reports.signatures import Signer, file_bytes
from accelscope.reports.verification import verify


def sign(paths: Paths, signer: Signer) -> dict[Path, str | None]:
    """Signs unsigned reports in place. An existing signature is never replaced.

    Maps each file to why it was refused, or to None if it now has this key's signature.
    """
    reports = verify(paths, [signer.public_key]).reports
    outcomes: dict[Path, str | None] = {}
    boxes: dict[Path, Json] = {}
    for report in sorted(reports, key=lambda report: report.kind == "card"):
        try:
            payload = _signed(report, boxes, signer)
        except ReportError as error:
            outcomes[report.path] = str(error)
        else:
            outcomes[report.path] = None
            if report.kind == "box":
                boxes[report.path] = payload
    return {report.path: outcomes[report.path] for report in reports}


def _signed(report: Report, boxes: dict[Path, Json], signer: Signer) -> Json:
    if report.key_fingerprint and not report.has_trusted_key:
        raise ReportError(f"it is already signed by another key, {report.key_fingerprint}")
    for problem in report.problems:
        if problem.reason != "unsigned":
            raise ReportError(problem.detail)
    assert report.payload is not None
    if not report.is_unsigned:
        return report.payload
    if report.payload.get("evidence") not in (None, evidence_of(report.payload)):
        raise ReportError("its evidence is not an object, so the signer cannot be named in it")
    if report.box and report.box.path not in boxes:
        raise ReportError(f"its box report {report.box.path} could not be signed with this key")
    envelope = signer.envelope(report.payload, boxes[report.box.path] if report.box else None)
    if len(content := file_bytes(envelope)) > MOST_BYTES:
        raise ReportError(f"signed, it would be larger than {MOST_BYTES >> 20} MiB")
    try:
        target = report.path.resolve()
        replace_file(target, content, stat.S_IMODE(target.stat().st_mode))
    except OSError as error:
        raise ReportError(f"it cannot be written: {error.strerror}") from None
    signed: Json = envelope["payload"]
    return signed
