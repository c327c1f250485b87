"""NVIDIA's own binding reads what the scenario says. It checks the simulator, not us."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys

import pytest

from simulator import Machine

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        importlib.util.find_spec("pynvml") is None, reason="nvidia-ml-py is not installed"
    ),
]

GIB = 1 << 30
SCRIPT = """
import json, sys
from pynvml import *
nvmlInit()
card = nvmlDeviceGetHandleByIndex(0)
def answer(expression):
    try:
        return eval(expression)
    except NVMLError as error:
        return f"error {error.value}"
print(json.dumps({expression: answer(expression) for expression in sys.argv[1:]}))
"""


def check(card: dict, expected: dict[str, object]) -> None:
    with Machine({"nvidia": {"cards": [card]}}) as machine:
        command = [sys.executable, "-c", SCRIPT, *expected]
        output = subprocess.check_output(command, env=os.environ | machine.env, timeout=60)
    assert json.loads(output) == expected


def test_identity_and_figures() -> None:
    card = {
        "name": "Card (one)",
        "uuid": "GPU-1",
        "address": "0001:af:00.2",
        "minor": 6,
        "pci_vendor": 0x1DED,
        "memory_total_bytes": "8 GiB",
        "memory_reserved_bytes": "1 GiB",
        "memory_used_bytes": "2 GiB",
        "utilization_percent": 71,
        "temperature_celsius": -5,
        "power_milliwatts": 123_456,
        "energy_millijoules": 2**40,
        "sm_clock_mhz": 1111,
        "throttle_mask": 0x44,
        "fan_percent": 104,
        "pcie_rx_kilobytes_per_second": 9,
        "ecc_uncorrected": 3,
        "remapped_pending": 1,
        "power_limit_milliwatts": None,
    }
    expected = {
        "nvmlDeviceGetName(nvmlDeviceGetHandleByUUID('GPU-1'))": "Card (one)",
        "nvmlDeviceGetUUID(nvmlDeviceGetHandleByPciBusId('0001:af:00.2'))": "GPU-1",
        "nvmlDeviceGetPciInfo(card).busId": "00000001:AF:00.2",
        "nvmlDeviceGetPciInfo(card).pciDeviceId": 0x23301DED,
        "nvmlDeviceGetMinorNumber(card)": 6,
        "nvmlDeviceGetMemoryInfo(card).used": 3 * GIB,
        "nvmlDeviceGetMemoryInfo(card, nvmlMemory_v2).used": 2 * GIB,
        "nvmlDeviceGetMemoryInfo(card, nvmlMemory_v2).free": 5 * GIB,
        "nvmlDeviceGetUtilizationRates(card).gpu": 71,
        "nvmlDeviceGetTemperatureV(card, NVML_TEMPERATURE_GPU)": -5,
        "nvmlDeviceGetPowerUsage(card)": 123_456,
        "nvmlDeviceGetTotalEnergyConsumption(card)": 2**40,
        "nvmlDeviceGetClockInfo(card, NVML_CLOCK_SM)": 1111,
        "nvmlDeviceGetCurrentClocksEventReasons(card)": 0x44,
        "nvmlDeviceGetFanSpeed_v2(card, 0)": 104,
        "nvmlDeviceGetPcieThroughput(card, NVML_PCIE_UTIL_RX_BYTES)": 9,
        "nvmlDeviceGetTotalEccErrors(card, 1, NVML_VOLATILE_ECC)": 3,
        "nvmlDeviceGetRemappedRows(card)": [0, 0, 1, 0],
        "nvmlDeviceGetEnforcedPowerLimit(card)": "error 3",
        "[field.nvmlReturn for field in nvmlDeviceGetFieldValues(card, [82, 91])]": [0, 3],
    }
    check(card, expected)


def test_processes_and_samples() -> None:
    processes = [
        {"pid": 1, "memory_bytes": 10, "sm_percent": 30, "lists": ["compute", "graphics"]},
        {"pid": 2, "memory_bytes": None},
        {"pid": 3, "memory_bytes": 30, "sm_percent": 5, "lists": ["mps"]},
        {"pid": 4, "memory_bytes": 40, "name": "nvidia-cuda-mps-server"},
    ]
    rows = "[(p.pid, p.usedGpuMemory) for p in nvmlDeviceGet{}RunningProcesses(card)]".format
    samples = "[(s.pid, s.smUtil) for s in nvmlDeviceGet{}(card, 0)]".format
    expected = {
        rows("Compute"): [[1, 10], [2, None], [4, 40]],
        rows("Graphics"): [[1, 10]],
        rows("MPSCompute"): [[3, 30]],
        # The samples give an MPS client's work to the server.
        samples("ProcessUtilization"): [[1, 30], [4, 5]],
        samples("ProcessesUtilizationInfo"): [[1, 30], [4, 5]],
        "nvmlDeviceGetUtilizationRates(card).gpu": 35,
    }
    check({"processes": processes}, expected)


def test_mig_instances() -> None:
    card = {
        "name": "H",
        "mig_instances": [{}, {"slot": 3, "profile": "2g.20gb", "gpu_instance_id": 5}],
        "processes": [{"pid": 1}, {"pid": 2, "mig_slot": 3, "memory_bytes": 77}],
    }
    child = "nvmlDeviceGetMigDeviceHandleByIndex(card, 3)"
    rows = "[(p.pid, p.gpuInstanceId) for p in nvmlDeviceGetComputeRunningProcesses({})]".format
    expected = {
        "nvmlDeviceGetMigMode(card)": [1, 1],
        f"nvmlDeviceGetName({child})": "H MIG 2g.20gb",
        f"nvmlDeviceGetMemoryInfo({child}).used": 77,
        f"nvmlDeviceGetAttributes({child}).gpuInstanceSliceCount": 2,
        rows(child): [[2, 5]],
        rows("card"): [[1, 7], [2, 5]],
    }
    check(card, expected)


@pytest.mark.parametrize(("total", "answer"), [(None, "error 3"), (0, 0)])
def test_unified_memory(total: int | None, answer: object) -> None:
    check({"memory_total_bytes": total}, {"nvmlDeviceGetMemoryInfo(card).total": answer})
