"""Tells before a run starts why its reports will be partial, while that can still be put right."""

from __future__ import annotations

from collections.abc import Iterator

from accelscope.appraisal import identity
from accelscope.appraisal.context import STEADY_SECONDS
from accelscope.appraisal.targets import Discovery, Target
from accelscope.appraisal.thermal import SLOPE_SECONDS
from accelscope.host.files import Host
from accelscope.model.absent import Absent

_WITHOUT_PEERS = ("opencl", "vulkan")


def why_partial(
    host: Host, found: Discovery, ambient: float | Absent, duration: float
) -> list[str]:
    """Lists the required figures that are already known to be absent, each with the reason."""
    reasons = []
    if isinstance(ambient, Absent):
        reasons.append(f"the air temperature is unknown ({ambient.detail})")
    if duration < STEADY_SECONDS:
        reasons.append(f"a --duration under {STEADY_SECONDS} measures nothing sustained")
    elif duration < SLOPE_SECONDS:
        reasons.append(f"a --duration under {SLOPE_SECONDS} cannot show that nothing throttles")
    if isinstance(cpu := identity.cpu_model(host), Absent):
        reasons.append(f"the host's CPU model is unknown ({cpu.detail})")
    devices: dict[str, list[str]] = {}
    for target in found.chosen:
        for reason in _of_device(host, target, found):
            devices.setdefault(reason, []).append(target.address)
    return reasons + [f"{', '.join(dict.fromkeys(at))}: {why}" for why, at in devices.items()]


def _of_device(host: Host, target: Target, found: Discovery) -> Iterator[str]:
    card, device = target.card, target.engine_devices[0]
    if target.is_cpu:
        yield "a processor has no power reading and no host link"
        return
    if card is None:
        yield "it matches no card, so its power cannot be read"
        return
    if isinstance(power := card.power_usage_watts, Absent):
        yield f"its power cannot be read ({power.detail})"
    if isinstance(heat := card.temperature_celsius, Absent):
        yield f"its temperature cannot be read ({heat.detail}), so throttling cannot be ruled out"
    if card.memory_kind == "unified" or device.is_integrated:
        yield "it shares the host's memory, so it has no host link"
    if isinstance(ids := identity.pci_ids(host, target), Absent):
        yield f"its PCI ids cannot be read ({ids.detail})"
    others = [c for c in found.cards if c.manufacturer == card.manufacturer and c.id != card.id]
    listed = [
        each
        for each in found.reachable
        if each.card in others
        and any(other_device.engine == device.engine for other_device in each.engine_devices)
    ]
    if others and (device.engine in _WITHOUT_PEERS or not listed):
        yield f"the {device.engine} engine cannot measure its links to other cards"
