"""Compares accelscope with gpustack-runtime 0.2.6, an independent reader of the simulated MXSML.

Both read the same identity and memory. gpustack-runtime looks for the library only under /opt, and
fails without the MACA runtime. On the N series it asks for a core type that the header gives only
the C series. When that is refused, it reports 0 for utilization and used memory.
"""

import json
import subprocess
import sys

import pytest

from support import MIB, cards, environment

pytestmark = pytest.mark.slow

# Its binding looks only under /opt, so it is handed the library.
DETECT = """
import ctypes, dataclasses, json
from gpustack_runtime.detector import pymxsml
from gpustack_runtime.detector.metax import MetaXDetector
pymxsml.mxSmlLib = ctypes.CDLL("libmxsml.so")
print(json.dumps([dataclasses.asdict(card) for card in MetaXDetector().detect()]))
"""


def detect(machine):
    env = environment(machine) | {"GPUSTACK_RUNTIME_DETECT_NO_PCI_CHECK": "true"}
    return subprocess.run([sys.executable, "-c", DETECT], env=env, capture_output=True, text=True)


def test_it_reads_the_same_identity_and_figures(simulate):
    busy = {"processes": [{"memory_bytes": "3 GiB", "sm_percent": 40}]}
    machine = simulate(metax={"cards": [busy, {"temperature_celsius": 55.75}]})
    done = detect(machine)
    assert done.returncode == 0, done.stderr
    for theirs, ours in zip(json.loads(done.stdout), cards(machine), strict=True):
        assert theirs["appendix"]["bdf"] == ours["busAddress"]
        assert (theirs["index"], theirs["uuid"]) == (ours["index"], ours["id"])
        assert (theirs["name"], theirs["driver_version"]) == (ours["name"], ours["driverVersion"])
        assert theirs["memory"] * MIB == ours["memoryTotalBytes"]
        assert theirs["memory_used"] * MIB == ours["memoryUsedBytes"]
        assert theirs["cores_utilization"] == ours["coresUtilizationPercent"]
        assert theirs["temperature"] == int(ours["temperatureCelsius"])
        assert theirs["power_used"] == ours["powerUsageWatts"]
        assert theirs["power"] == ours["powerLimitWatts"]


def test_it_asks_the_n_series_for_cores_that_the_header_gives_only_the_c_series(simulate):
    machine = simulate(metax={"cards": [{"brand": "N", "utilization_percent": 9}]})
    (theirs,) = json.loads(detect(machine).stdout)
    assert (theirs["cores_utilization"], theirs["memory_used"]) == (0, 0)
    assert cards(machine)[0]["coresUtilizationPercent"] == 9


def test_it_needs_the_maca_runtime_and_we_do_not(simulate):
    machine = simulate(metax={"cards": [{}], "maca_version": None})
    assert "mxSmlGetMacaVersion" in detect(machine).stderr
    assert cards(machine)[0]["driverVersion"] == "3.10.33"
