"""Compares accelscope with gpustack-runtime 0.2.6, an independent reader of the simulated CNDev.

Both read the same identity, used memory, utilization, temperature and power. gpustack-runtime takes
`physicalMemoryTotal` as the total, where accelscope follows Cambricon's exporter; the header does
not say which is right. It also reports 0 when the driver refuses to give utilization, and it makes
only the newest calls.
"""

import pytest

from subprocesses import detected
from support import GIB, MIB, cards

pytestmark = pytest.mark.slow


def both(simulate, *listed):
    machine = simulate(cambricon={"cards": list(listed)})
    return list(zip(cards(machine), detected(machine, "cambricon", "libcndev.so"), strict=True))


def test_identity_memory_and_load_agree_but_for_the_reserve(simulate):
    """Its total is physicalMemoryTotal. Ours is globalMemory, as in Cambricon's own exporter."""
    busy = {"address": "0002:c1:00.3", "processes": [{"memory_bytes": 3 * GIB, "sm_percent": 41}]}
    for ours, theirs in both(simulate, busy, {"memory_reserved_bytes": 0}):
        assert ours["memoryTotalBytes"] - ours["memoryReservedBytes"] == theirs["memory"] * MIB
        assert (ours["id"], ours["busAddress"]) == (theirs["uuid"], theirs["appendix"]["bdf"])
        assert (ours["index"], ours["name"]) == (theirs["index"], theirs["name"])
        assert ours["memoryUsedBytes"] == theirs["memory_used"] * MIB
        assert ours["driverVersion"] == theirs["driver_version"]
        assert ours["coresUtilizationPercent"] == theirs["cores_utilization"]
        assert ours["temperatureCelsius"] == theirs["temperature"]
        assert ours["powerUsageWatts"] == theirs["power_used"]


def test_it_reads_0_where_the_load_is_refused(simulate):
    ((ours, theirs),) = both(simulate, {"utilization_percent": None})
    assert (ours["coresUtilizationPercent"], theirs["cores_utilization"]) == (None, 0)
