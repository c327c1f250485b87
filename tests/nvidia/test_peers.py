"""Readers that we did not write get the same figures from the same library."""

import json
import subprocess
import sys

import pytest

from support import cards, environment

pytestmark = pytest.mark.slow

PYNVML = """
import json, pynvml as n
n.nvmlInit()
def card(h):
    memory = n.nvmlDeviceGetMemoryInfo(h, n.nvmlMemory_v2)
    return {
        "id": n.nvmlDeviceGetUUID(h), "name": n.nvmlDeviceGetName(h),
        "memoryTotalBytes": memory.total, "memoryUsedBytes": memory.used,
        "memoryFreeBytes": memory.free, "memoryReservedBytes": memory.reserved,
        "coresUtilizationPercent": n.nvmlDeviceGetUtilizationRates(h).gpu,
        "temperatureCelsius": n.nvmlDeviceGetTemperatureV(h, n.NVML_TEMPERATURE_GPU),
        "powerUsageWatts": n.nvmlDeviceGetPowerUsage(h) / 1000,
        "energyJoules": n.nvmlDeviceGetTotalEnergyConsumption(h) / 1000,
        "coresClockMegahertz": n.nvmlDeviceGetClockInfo(h, n.NVML_CLOCK_SM),
        "memoryClockMegahertz": n.nvmlDeviceGetClockInfo(h, n.NVML_CLOCK_MEM),
        "eccCorrectedErrors": n.nvmlDeviceGetTotalEccErrors(
            h, n.NVML_MEMORY_ERROR_TYPE_CORRECTED, n.NVML_VOLATILE_ECC),
        "processes": [{"pid": p.pid, "memoryUsedBytes": p.usedGpuMemory}
                      for p in n.nvmlDeviceGetComputeRunningProcesses(h)],
    }
print(json.dumps([card(n.nvmlDeviceGetHandleByIndex(i)) for i in range(n.nvmlDeviceGetCount())]))
"""
NVITOP = """
import json, nvitop
def card(d):
    return {
        "id": d.uuid(), "name": d.name(), "driverVersion": d.driver_version(),
        "memoryTotalBytes": d.memory_total(), "memoryUsedBytes": d.memory_used(),
        "coresUtilizationPercent": d.gpu_utilization(), "temperatureCelsius": d.temperature(),
        "powerUsageWatts": d.power_usage() / 1000, "powerLimitWatts": d.power_limit() / 1000,
        "fanPercent": d.fan_speed(), "coresClockMegahertz": d.sm_clock(),
        "processes": [{"pid": p.pid, "memoryUsedBytes": p.gpu_memory(), "name": p.name(),
                       "user": p.username(), "coresUtilizationPercent": p.gpu_sm_utilization()}
                      for p in d.processes().values()],
    }
print(json.dumps([card(d) for d in nvitop.Device.all()]))
"""


def assert_same(simulate, script):
    def card(n):
        processes = [{"memory_bytes": 10**9 * n + k, "sm_percent": 7 * n + k} for k in range(3)]
        return {"temperature_celsius": 40 + n, "fan_percent": 30 + n, "processes": processes}

    machine = simulate(
        proc="real", nvidia={"cards": [card(n) | {"ecc_corrected": n} for n in (1, 2)]}
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment(machine))
    theirs, ours = json.loads(printed), cards(machine)
    assert [len(card["processes"]) for card in theirs] == [3, 3]
    for their_card, our_card in zip(theirs, ours, strict=True):
        their_rows = sorted(their_card.pop("processes"), key=lambda row: row["pid"])
        assert {key: our_card[key] for key in their_card} == their_card
        for their_row, our_row in zip(their_rows, our_card["processes"], strict=True):
            assert {key: our_row[key] for key in their_row} == their_row


def test_nvidia_ml_py_agrees(simulate):
    assert_same(simulate, PYNVML)


def test_nvitop_agrees(simulate):
    assert_same(simulate, NVITOP)
