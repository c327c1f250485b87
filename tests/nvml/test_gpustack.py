"""Compares accelscope with gpustack-runtime on the simulated T-Head and Iluvatar libraries.

Both read the same identity, memory, utilization and temperature, and T-Head's power. For T-Head,
gpustack-runtime makes the older memory call, so it counts reserved memory as used, and it reports 0
when the driver refuses to give utilization. For Iluvatar, it always divides power by 1000, so it
shows 0 W where the library counts in watts.
"""

import json
import subprocess
import sys

import pytest

from support import GIB, MIB, cards, environment, why

pytestmark = pytest.mark.slow_after_first

DETECTORS = {
    "thead": ("THeadDetector", "libhgml.so"),
    "iluvatar": ("IluvatarDetector", "libixml.so"),
}
SCRIPT = """
import ctypes, dataclasses, importlib, json, sys
vendor, detector, soname = sys.argv[1:]
ctypes.CDLL(soname)  # If ours does not load, fail: the package would fall back on a real one.
detector = getattr(importlib.import_module(f"gpustack_runtime.detector.{vendor}"), detector)()
devices = detector.detect_usage(detector.detect_info())
print(json.dumps([dataclasses.asdict(device) for device in devices]))
"""


def both(simulate, vendor, *listed, **section):
    machine = simulate({vendor: {"cards": list(listed), **section}})
    switches = {"GPUSTACK_RUNTIME_DETECT_NO_PCI_CHECK": "1", "GPUSTACK_RUNTIME_DETECT": vendor}
    command = [sys.executable, "-c", SCRIPT, vendor, *DETECTORS[vendor]]
    theirs = json.loads(subprocess.check_output(command, env=environment(machine) | switches))
    return list(zip(cards(machine), theirs, strict=True))


@pytest.mark.parametrize(
    ("vendor", "section"), [("thead", {}), ("iluvatar", {"power_unit": "milliwatts"})]
)
def test_identity_memory_and_load_agree(simulate, vendor, section):
    busy = {"address": "0002:c1:00.3", "processes": [{"memory_bytes": 3 * GIB, "sm_percent": 41}]}
    for ours, theirs in both(simulate, vendor, busy, {"temperature_celsius": 55}, **section):
        assert {
            "index": theirs["index"],
            "id": theirs["uuid"],
            "name": theirs["name"],
            "busAddress": theirs["appendix"]["bdf"],
            "driverVersion": theirs["driver_version"],
            "memoryTotalBytes": theirs["memory"] * MIB,
            "memoryUsedBytes": theirs["memory_used"] * MIB,
            "coresUtilizationPercent": theirs["cores_utilization"],
            "temperatureCelsius": theirs["temperature"],
            "powerUsageWatts": theirs["power_used"],
            "powerLimitWatts": theirs["power"],
        }.items() <= ours.items()


def test_it_counts_t_heads_reserve_as_used(simulate):
    """It makes the older call, whose `used` is by hgml.h the reserved and the allocated."""
    given = {"memory_reserved_bytes": GIB, "memory_used_bytes": 2 * GIB}
    ((ours, theirs),) = both(simulate, "thead", given)
    assert (ours["memoryUsedBytes"], ours["memoryReservedBytes"]) == (2 * GIB, GIB)
    assert theirs["memory_used"] * MIB == 3 * GIB


def test_it_reads_0_where_t_head_refuses_the_load_in_mig_mode(simulate):
    ((ours, theirs),) = both(simulate, "thead", {"mig_mode": True})
    assert (why(ours, "coresUtilizationPercent"), theirs["cores_utilization"]) == ("unsupported", 0)


def test_it_reads_0_watts_from_an_ixml_that_counts_in_watts(simulate):
    """It follows the header. The vendor's own exporter shows that the library does not."""
    ((ours, theirs),) = both(simulate, "iluvatar", {"power_milliwatts": 131_000})
    assert (ours["powerUsageWatts"], theirs["power_used"]) == (131, 0)
