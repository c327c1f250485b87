"""Adds the health issues that look the same on every vendor to those that a driver reported."""

from __future__ import annotations

from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report, warning
from accelscope.model.reading import CardReading, Figures


def card_health(values: Figures, reading: CardReading) -> Figures:
    """`values` are the card's checked figures."""
    unread = reading.fault
    reported, unhealthy = values["health_issues"], values["unhealthy"]
    issues = [] if isinstance(reported, Absent) else list(reported)
    if unhealthy is True and not issues:
        issues.append(fault("driver_fault", "the driver reports damage; reset the card"))
    if unread and unread.reason is Reason.DEVICE_LOST:
        remedy = "reboot, and if it is lost again, check its power and its seat in the slot"
        issues.append(fault("lost", f"the card is lost ({unread.detail}); {remedy}"))
    width, widest = values["pcie_width_lanes"], values["pcie_width_max_lanes"]
    is_narrow = isinstance(width, int) and isinstance(widest, int) and width < widest
    if is_narrow and not reading.link_saves_power:
        detail = (
            f"the PCIe link has {width} of {widest} lanes; if it stays so under load, "
            "reseat the card and check its slot or riser"
        )
        issues.append(warning("pcie_link_narrow", detail))
    return health_report(issues, unhealthy if isinstance(unhealthy, Absent) else unread)
