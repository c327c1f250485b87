"""Defines the verdict of a command that checks something: passed, failed or not proven."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple


class Verdict(str, Enum):
    """The result of a check. What could not be established is NOT_PROVEN, and never PASSED."""

    PASSED = "passed"
    FAILED = "failed"
    NOT_PROVEN = "not_proven"

    def __str__(self) -> str:
        return self.value

    @property
    def exit_status(self) -> int:
        return {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.NOT_PROVEN: 3}[self]


class Outcome(NamedTuple):
    """A verdict, and the sentence that explains it."""

    verdict: Verdict
    summary: str

    def __str__(self) -> str:
        return f"{self.verdict.value.replace('_', ' ').upper()}: {self.summary}"


def judge(failures: Sequence[str], unproven: Sequence[str], established: str) -> Outcome:
    """Returns FAILED if there is any failure, else NOT_PROVEN if anything is unproven, else PASSED.

    Each of `unproven` says what was not established, and what would establish it. A caller that had
    nothing to check must say so there. `established` is the summary of a pass.
    """
    for verdict, reasons in ((Verdict.FAILED, failures), (Verdict.NOT_PROVEN, unproven)):
        if distinct := list(dict.fromkeys(reasons)):
            more = f" (and {len(distinct) - 1} more)" if len(distinct) > 1 else ""
            return Outcome(verdict, distinct[0] + more)
    return Outcome(Verdict.PASSED, established)
