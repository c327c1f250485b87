"""Compares accelscope with gpustack-runtime on simulated Hygon and AMD cards.

For Hygon, both read the same identity, memory, utilization, temperature and power. gpustack-runtime
differs in three ways:

- It drops an id's leading zeros, where the kernel and HSA print all 16 digits.
- It shows a hex id as the name when no source has a name.
- It reports an AMD card as Hygon's, although `rsmi_dev_vendor_id_get` tells them apart.

For AMD, its ROCm SMI binding reads the same ids, addresses, memory, temperature and power, apart
from an id's leading zeros. Its AMD detector needs AMD SMI, which is not simulated, so the detector
is not compared.
"""

import json
import subprocess
import sys

import pytest

from support import GIB, MIB, cards, environment

pytestmark = pytest.mark.slow

# It takes these names from a module that comes with ROCm or DTK.
BINDINGS = """
from ctypes import Structure, c_uint64
rsmi_status_verbose_err_out = {}
class rsmi_status_t: RSMI_STATUS_SUCCESS = 0
class rsmi_memory_type_t: RSMI_MEM_TYPE_VRAM = 0
class rsmi_temperature_metric_t: RSMI_TEMP_CURRENT = 0
class rsmi_gpu_block_t: RSMI_GPU_BLOCK_UMC = 1
class rsmi_error_count_t(Structure):
    _fields_ = [("correctable_err", c_uint64), ("uncorrectable_err", c_uint64)]
"""
DETECTOR = """
import json
from gpustack_runtime.detector.hygon import HygonDetector
print(json.dumps([{
    "id": d.uuid, "index": d.index, "name": d.name, "busAddress": d.appendix["bdf"],
    "memoryTotalBytes": d.memory << 20, "memoryUsedBytes": d.memory_used << 20,
    "coresUtilizationPercent": d.cores_utilization, "temperatureCelsius": d.temperature,
    "powerUsageWatts": d.power_used, "powerLimitWatts": d.power,
} for d in HygonDetector().detect_usage()]))
"""
# Its AMD detector starts from AMD SMI, which is not simulated, and falls back on these calls.
ROCM_SMI = """
import json
from gpustack_runtime.detector import pyrocmsmi as smi
smi.rsmi_init()
print(json.dumps([{
    "id": "GPU-" + smi.rsmi_dev_unique_id_get(n)[2:], "index": n,
    "busAddress": smi.rsmi_dev_pci_id_get(n),
    "memoryTotalBytes": smi.rsmi_dev_memory_total_get(n),
    "memoryUsedBytes": smi.rsmi_dev_memory_usage_get(n),
    "temperatureCelsius": smi.rsmi_dev_temp_metric_get(n),
    "powerUsageWatts": smi.rsmi_dev_power_get(n), "powerLimitWatts": smi.rsmi_dev_power_cap_get(n),
} for n in range(smi.rsmi_num_monitor_devices())]))
"""


def card(n):
    return {
        "address": f"0000:e{n}:1f.0",
        "uuid": f"GPU-{0x7100_0000_0000_0000 + n:x}",
        "name": f"BW{n}",
        "memory_total_bytes": 65520 * MIB,
        "memory_used_bytes": n * GIB,
        "utilization_percent": 10 * n,
        "temperature_celsius": 40 + n,
        "power_milliwatts": 100_000 * n,
        "power_limit_milliwatts": 450_000,
    }


@pytest.fixture
def peer(tmp_path):
    bindings = tmp_path / "libexec/rocm_smi/rsmiBindings.py"
    bindings.parent.mkdir(parents=True)
    bindings.write_text(BINDINGS)

    def run(machine, script=DETECTOR):
        env = environment(machine) | {
            "GPUSTACK_RUNTIME_DETECT_NO_PCI_CHECK": "1",
            "ROCM_SMI_LIB_PATH": str(machine.folder / "lib"),
            "ROCM_HOME": str(tmp_path),
        }
        del env["ACCELSCOPE_HOST_ROOT"]  # Else HSA would list the peer as a process.
        return json.loads(subprocess.check_output([sys.executable, "-c", script], env=env))

    return run


def assert_same(theirs, ours):
    assert len(theirs) == 2
    for their_card, our_card in zip(theirs, ours, strict=True):
        assert {key: our_card[key] for key in their_card} == their_card


def test_its_hygon_detector_agrees(simulate, peer):
    machine = simulate(hygon={"cards": [card(1), card(2)]})
    assert_same(peer(machine), cards(machine))


def test_its_binding_of_amds_library_agrees_with_the_kernels_files(simulate, peer):
    listed = [card(n) | {"pci_vendor": 0x1002, "in_sysfs": False} for n in (1, 2)]
    machine = simulate(
        amd={"cards": [card(1), card(2)]}, hygon={"amd_library": True, "cards": listed}
    )
    assert_same(peer(machine, ROCM_SMI), cards(machine))


def test_it_drops_an_ids_leading_zero_which_the_kernel_and_hsa_keep(simulate, peer):
    machine = simulate(hygon={"cards": [card(1) | {"uuid": "GPU-0cee36ddc4255115"}]})
    assert peer(machine)[0]["id"] == "GPU-cee36ddc4255115"
    assert cards(machine)[0]["id"] == "GPU-0cee36ddc4255115"


def test_it_publishes_a_hex_id_as_a_name_and_an_amd_card_as_hygons(simulate, peer):
    nameless = card(1) | {"name": "", "pci_device": 0x6320}
    amd = card(2) | {"pci_vendor": 0x1002, "in_sysfs": False}
    machine = simulate(hygon={"cards": [nameless, amd]})
    assert [each["name"] for each in peer(machine)] == ["0x6320", "BW2"]
    assert [each["name"][:9] for each in cards(machine)] == ["Hygon DCU"]
