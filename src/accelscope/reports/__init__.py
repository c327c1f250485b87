"""Signed capability reports: make keys, sign, verify, and rank the cards that verify."""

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

# Those that need cryptography come last.
_HOMES = ("format", "report_file", "verification", "ranking", "keys", "signing")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use: a host that only measures may have no cryptography."""
        from importlib import import_module

        for home in _HOMES if name in __all__ else ():
            if name in (found := vars(import_module(f"{__name__}.{home}"))):
                return found[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
