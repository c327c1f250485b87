"""Turns recent XIDs (NVIDIA's driver error codes) into health issues, from a table of meanings.

The advice follows the immediate action in NVIDIA's Xid catalogue. An XID is a fault where that
action is to reset the card, restart the machine or check the hardware.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping

from accelscope.model.health import fault, warning
from accelscope.model.snapshot import HealthIssue
from accelscope.model.tuples import NamedTuple

# The driver reports no end to an XID, so a fault lasts this long unless the card recovers.
HOLD_SECONDS = 600
_WARN_SECONDS = 86_400
_WARN_APPLICATION_SECONDS = 3600


class Advice(NamedTuple):
    """What to do about a class of XIDs, whether they are faults, and how long to warn of them."""

    text: str
    is_fault: bool = False
    warn_seconds: float = _WARN_SECONDS


_RESET = Advice("stop the card's programs and reset it (nvidia-smi --gpu-reset), or reboot", True)
_REBOOT = Advice("reboot the machine", True)
_POWER = Advice("shut down and check the card's power cables", True)
_APPLICATION = Advice(
    "the card is not at fault: restart or debug the program", False, _WARN_APPLICATION_SECONDS
)
_RESTART = Advice("restart the program, and have the card checked if this recurs")
_NOTE = Advice("nothing needs doing now; have the card checked if this recurs")
_LOOK_UP = Advice("the driver asks for a reset if one is needed; see NVIDIA's Xid catalogue")
_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_VIDEO_ENGINES = (60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)
_ROWS: tuple[tuple[tuple[int, ...], str, Advice], ...] = (
    ((13,), "a program caused a graphics engine exception", _APPLICATION),
    ((31,), "a program touched an illegal memory address", _APPLICATION),
    ((43,), "a program was stopped after its own error", _APPLICATION),
    ((45,), "a program's work was removed, as after a kill or an earlier error", _APPLICATION),
    ((11, 25), "a program sent an invalid command stream", _APPLICATION),
    ((69,), "a program sent an invalid graphics command", _APPLICATION),
    ((137,), "a program made an illegal access over NVLink", _APPLICATION),
    ((8,), "the card stopped processing a program's work", _RESTART),
    ((32, 80), "a command stream reached the card corrupted", _RESTART),
    (_COPY_ENGINES, "a copy engine failed", _RESTART),
    (_VIDEO_ENGINES, "a video or image engine failed", _RESTART),
    ((94,), "a memory error was contained to one program", _RESTART),
    ((37, 38), "the driver's firmware reported an error", _NOTE),
    ((44,), "the graphics engine faulted in a context switch", _NOTE),
    ((66, 67), "the driver made an illegal access", _NOTE),
    ((63,), "a memory row or page was marked for replacement", _NOTE),
    ((92,), "single-bit ECC errors are frequent", _NOTE),
    ((93,), "the InfoROM has passed its wear limit", _NOTE),
    ((106, 107), "a test message from the management controller", _NOTE),
    ((121,), "the link to the Grace CPU had a corrected error", _NOTE),
    ((141,), "CUDA's fast path had an error", _NOTE),
    ((152, 153), "the deep learning accelerator had an error", _NOTE),
    ((157, 161), "a faulty unit could not be retired", _NOTE),
    ((160,), "a memory channel was retired", _NOTE),
    ((78,), "a vGPU did not start", Advice("make the host's and the guest's drivers match")),
    ((142,), "a video encoder failed", _LOOK_UP),
    (tuple(range(144, 151)), "NVLink reported an error", _LOOK_UP),
    ((154,), "the recovery action that the driver asks for changed", _LOOK_UP),
    ((159,), "the link to the CPU had an error", _LOOK_UP),
    ((162, 163, 164, 165), "the power smoothing circuit changed state", _LOOK_UP),
    ((166, 170), "an error in confidential computing mode", _LOOK_UP),
    ((168,), "the card has less usable memory after errors", _LOOK_UP),
    ((46,), "the card stopped processing", _RESET),
    ((48, 171, 172), "an uncorrectable double-bit ECC error", _RESET),
    ((62, 169), "an internal microcontroller halted", _RESET),
    ((64,), "a faulty memory row or page could not be replaced", _RESET),
    ((74, 136, 155), "an NVLink connection failed", _RESET),
    ((95,), "a memory error could not be contained", _RESET),
    ((109,), "a context switch timed out", _RESET),
    ((110,), "a security fault", _RESET),
    ((119,), "the GSP, the card's firmware processor, did not answer", _RESET),
    ((120,), "the GSP, the card's firmware processor, failed", _RESET),
    ((140,), "an ECC error could not be recovered from", _RESET),
    ((143,), "the card failed to initialize", _RESET),
    ((156,), "a faulty unit was marked for retirement", _RESET),
    ((158, 167), "a fatal timeout", _RESET),
    ((54,), "auxiliary power is not connected", _POWER),
    ((79,), "the card has fallen off the bus", _REBOOT),
    ((151,), "key rotation failed in confidential computing mode", _REBOOT),
)
CATALOGUE = {code: (meaning, advice) for codes, meaning, advice in _ROWS for code in codes}
_UNKNOWN = ("an error that accelscope does not know", _LOOK_UP)


def xid_issues(
    last_seen: Mapping[int, float], recovered: float = -math.inf, needs_no_recovery: bool = False
) -> Iterator[HealthIssue]:
    """Yields a health issue for each XID that still matters. Times are on the monotonic clock.

    A fault becomes a warning once the card has recovered. It also becomes one after `HOLD_SECONDS`
    if the driver says that no recovery is needed, except for a power cable fault, of which the
    driver cannot know that.
    """
    now = time.monotonic()
    for code, seen in sorted(last_seen.items()):
        meaning, advice = CATALOGUE.get(code, _UNKNOWN)
        text = advice.text
        if advice.is_fault and seen <= recovered:
            text = "the card has recovered since; have it checked if this recurs"
        elif advice.is_fault:
            if not needs_no_recovery or now - seen < HOLD_SECONDS or advice is _POWER:
                yield fault(f"xid_{code}", f"XID {code}: {meaning}; {text}")
                continue
            text = "the driver now asks for no recovery; have the card checked if this recurs"
        if now - seen < advice.warn_seconds:
            yield warning(f"xid_{code}", f"XID {code}: {meaning}; {text}")


def unclassified_issues(last_seen: Mapping[int, float]) -> Iterator[HealthIssue]:
    """Yields warnings for another vendor's error events, whose codes no source explains."""
    for code, seen in sorted(last_seen.items()):
        if time.monotonic() - seen < _WARN_SECONDS:
            yield warning(f"xid_{code}", f"the driver reported error {code}; see the kernel's log")
