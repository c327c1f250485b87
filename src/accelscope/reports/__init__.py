"""Writes, signs and verifies appraisal reports, and ranks the cards whose reports verify.

A run writes one report for the machine (the "box" report, box.json) and one for each card.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from accelscope.reports.cards import Card
    from accelscope.reports.format import PRECISIONS, ReportError
    from accelscope.reports.keys import generate_key, load_public_keys
    from accelscope.reports.ranking import Fleet, LeftOut, rank, trusted_cards
    from accelscope.reports.report_file import Problem, Report
    from accelscope.reports.signatures import Signer
    from accelscope.reports.signing import sign
    from accelscope.reports.verification import Verification, verify

__all__ = [
    "PRECISIONS",
    "Card",
    "Fleet",
    "LeftOut",
    "Problem",
    "Report",
    "ReportError",
    "Signer",
    "Verification",
    "generate_key",
    "load_public_keys",
    "rank",
    "sign",
    "trusted_cards",
    "verify",
]

# The modules to search for a name. Those that need the cryptography package come last.
_MODULES = ("format", "report_file", "verification", "ranking", "keys", "signing")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports a name on first use, since a host that only measures may lack cryptography."""
        from importlib import import_module

        for module in _MODULES if name in __all__ else ():
            if name in (found := vars(import_module(f"{__name__}.{module}"))):
                return found[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
