"""See who is using every accelerator. What was not measured is `Absent`, with a reason."""

__version__ = "0.1.0"

TYPE_CHECKING = False  # Spares a short command the import of typing.
if TYPE_CHECKING:
    from accelscope.model.absent import Absent, Reason
    from accelscope.model.snapshot import (
        Accelerator,
        Activity,
        Ancestor,
        Backend,
        BackendState,
        Claim,
        ErrorEvent,
        HealthIssue,
        HostUsage,
        Owner,
        Partition,
        Process,
        Slice,
        SliceEnforcement,
        SliceProof,
        Snapshot,
    )
    from accelscope.running.job_totals import CardUsage
    from accelscope.running.meter import Measurement, measure
    from accelscope.sampling.monitor import Monitor, snapshot
    from accelscope.selection.api import select
    from accelscope.selection.request import Selection, TooFewAccelerators

__all__ = [
    "Absent",
    "Accelerator",
    "Activity",
    "Ancestor",
    "Backend",
    "BackendState",
    "CardUsage",
    "Claim",
    "ErrorEvent",
    "HealthIssue",
    "HostUsage",
    "Measurement",
    "Monitor",
    "Owner",
    "Partition",
    "Process",
    "Reason",
    "Selection",
    "Slice",
    "SliceEnforcement",
    "SliceProof",
    "Snapshot",
    "TooFewAccelerators",
    "measure",
    "select",
    "snapshot",
]

_HOMES = (
    "model.absent",
    "model.snapshot",
    "sampling.monitor",
    "selection.request",
    "selection.api",
    "running.meter",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that a worker or a short command pays only for what it calls."""
        if name in __all__:
            from importlib import import_module

            for home in _HOMES:
                found = vars(import_module(f"{__name__}.{home}"))
                if name in found:
                    globals()[name] = found[name]
                    return found[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
