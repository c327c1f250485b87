"""The fields that the driver reads only when a query names them."""

import ctypes
import json
import subprocess
import sys

import pynvml
import pytest

from accelscope.query.extra_fields import EXTRA_FIELDS
from accelscope.vendors.nvidia import extra_abi, extra_figures
from layouts import structs_of
from support import MIB, ROOT, cards, environment, run, text

pytestmark = pytest.mark.slow

DEPRECATED = "[Requested functionality has been deprecated]"
BOARD = {
    "power_milliwatts": 71_504,
    "power_instant_milliwatts": 69_620,
    "power_default_limit_milliwatts": 650_000,
    "temperature_margin_celsius": -3,
    "inforom_power": "1.0",
    "jpeg_percent": 12,
    "ofa_percent": 13,
    "c2c_mode": 1,
    "hostname": "tray-7",
    "seconds_run": 86_400,
    "pdi": 0xABCDEF0123456789,
    "display": 1,
    "application_clocks_mhz": [1410, 1593, 1095, 1215],
    "encoder_stats": [2, 60, 900],
    "gsp_mode": [0, 1],
    "operation_mode": [1, 2],
    "dram_encryption": [0, 1],
    "protected_memory": [9 * MIB, 5 * MIB, 4 * MIB],
    "sram_errors": [21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 1],
    "remap_histogram": [2550, 4, 3, 2, 1],
    "vgpu_capabilities": [1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0],
    "ecc_corrected": 5,
    "ecc_corrected_lifetime": 50,
    "ecc_uncorrected_lifetime": 7,
    "remapped_corrected": 3,
    "remapped_uncorrected": 2,
    "remapped_pending": 1,
    "recovery_action": 4,
    "retired_single_bit": 8,
    "retired_double_bit": 0,
    "retired_pending": 1,
    "fabric": {
        "clique": 32766,
        "cluster_uuid": "9c6f5af3-0000-1111-2222-b66766c413c3",
        "health_mask": 0x1499,
        "health_summary": 2,
    },
    "platform": {"chassis_serial": "182", "slot": 25, "tray": 15, "peer_type": 1, "module": 2},
}
FIELD_VALUES = {
    pynvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP: 15_814_595_384_000,
    pynvml.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN: 7_000,
    pynvml.NVML_FI_DEV_RESET_STATUS: 1,
    pynvml.NVML_FI_DEV_REMAPPED_ROWS_UNC_INACTIVE: 6,
    pynvml.NVML_FI_DEV_EDPP_MULTIPLIER: 100,
    f"{pynvml.NVML_POWER_SCOPE_MODULE}.{pynvml.NVML_FI_DEV_POWER_AVERAGE}": 488_290,
    f"{pynvml.NVML_POWER_SCOPE_MODULE}.{pynvml.NVML_FI_DEV_POWER_CURRENT_LIMIT}": 2_900_000,
    f"{pynvml.NVML_POWER_SCOPE_GPU_BASE}.{pynvml.NVML_FI_DEV_POWER_MAX_LIMIT}": 1_200_000,
    pynvml.NVML_FI_PWR_SMOOTHING_ENABLED: 1,
    pynvml.NVML_FI_PWR_SMOOTHING_APPLIED_TMP_FLOOR: 500,
    pynvml.NVML_FI_PWR_SMOOTHING_ACTIVE_PRESET_PROFILE: 2,
    pynvml.NVML_FI_PWR_SMOOTHING_PROFILE_RAMP_UP_RATE: 1,
    f"2.{pynvml.NVML_FI_PWR_SMOOTHING_PROFILE_RAMP_UP_RATE}": 20_500,
    pynvml.NVML_FI_PWR_SMOOTHING_ADMIN_OVERRIDE_RAMP_DOWN_RATE: 2**32 - 1,
    pynvml.NVML_FI_PWR_SMOOTHING_ADMIN_OVERRIDE_PRIMARY_FLOOR_ACT_OFFSET: 40,
}
EXPECTED = {
    "kmd_version": "580.95.05",
    "pci.baseClass": "0x3",
    "pci.subClass": "0x2",
    "pci.sub_device_id": "0x16C110DE",
    "pcie.link.gen.gpumax": "5",
    "vgpu_driver_capability.heterogenous_multivGPU": "Supported",
    "vgpu_device_capability.heterogeneous_timeSlice_profile": "Not Supported",
    "vgpu_device_capability.mig_timeSlicing": "Supported",
    "vgpu_device_capability.mig_timeSlicing_mode": "Disabled",
    "display_attached": "Yes",
    "addressing_mode": "HMM",
    "accounting.mode": "Disabled",
    "accounting.buffer_size": "4000",
    "driver_model.current": "[N/A]",
    "inforom.image": "G520.0200.00.05",
    "inforom.oem": "2.1",
    "inforom.ecc": "7.16",
    "inforom.pwr": "1.0",
    "inforom.checksum_validation": "valid",
    "gpu_recovery_action": "Drain and Reset",
    "retired_pages.sbe": "8",
    "retired_pages.dbe": "0",
    "retired_pages.pending": "Yes",
    "reset_status.reset_required": "Yes",
    "gom.current": "Compute",
    "gom.pending": "Low Double Precision",
    "clocks_throttle_reasons.supported": "0x00000000000001FF",
    "clocks_event_reasons_counters.sw_power_cap": "15814595384 us",
    "clocks_event_reasons_counters.hw_thermal_slowdown": "7 us",
    "utilization.jpeg": "12 %",
    "utilization.ofa": "13 %",
    "encoder.stats.sessionCount": "2",
    "encoder.stats.averageFps": "60",
    "encoder.stats.averageLatency": "900",
    "dramEncryption.mode.current": "Disabled",
    "dramEncryption.mode.pending": "Enabled",
    "ecc.mode.current": "Enabled",
    "ecc.errors.corrected.volatile.dram": "5",
    "ecc.errors.corrected.aggregate.device_memory": "50",
    "ecc.errors.corrected.aggregate.sram": "0",
    "ecc.errors.corrected.aggregate.total": "50",
    "ecc.errors.uncorrected.aggregate.total": "7",
    "ecc.errors.uncorrected.aggregate.sram.parity": "21",
    "ecc.errors.uncorrected.volatile.sram.secded": "25",
    "ecc.errors.uncorrected.aggregate.sram.pcie": "29",
    "ecc.errors.uncorrected.aggregate.sram.mcu": "30",
    "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": "Yes",
    "remapped_rows.correctable": "3",
    "remapped_rows.dbe": "2",
    "remapped_rows.uncorrectable_inactive": "6",
    "remapped_rows.pending": "Yes",
    "remapped_rows.failure": "No",
    "remapped_rows.histogram.max": "2550",
    "remapped_rows.histogram.none": "1",
    "temperature.gpu.tlimit": "-3",
    "power.management": "Enabled",
    "power.draw.average": "71.50 W",
    "power.draw.instant": "69.62 W",
    "power.default_limit": "650.00 W",
    "power.min_limit": "200.00 W",
    "power.max_limit": "700.00 W",
    "module.power.draw.average": "488.29 W",
    "module.power.draw.instant": "[N/A]",
    "module.power.current_limit": "2900.00 W",
    "gpu.base.max": "1200.00 W",
    "power_smoothing.enabled": "Yes",
    "power_smoothing.tmp_floor": "500.00 W",
    "power_smoothing.curr_profile.ramp_up_rate": "20.50 W/s",
    "power_smoothing.admin_override.ramp_down_rate": "[N/A]",
    "power_smoothing.admin_override.primary_floor_act_offset": "40.00 W",
    "edpp_multiplier": "100.00 %",
    "clocks.video": "1530 MHz",
    "clocks.applications.gr": "1410 MHz",
    "clocks.applications.mem": "1593 MHz",
    "clocks.default_applications.gr": "1095 MHz",
    "clocks.default_applications.mem": "1215 MHz",
    "mig.mode.pending": "Disabled",
    "gsp.mode.current": "Disabled",
    "gsp.mode.default": "Enabled",
    "c2c.mode": "Enabled",
    "protected_memory.used": "4 MiB",
    "protected_memory.free": "5 MiB",
    "fabric.state": "Completed",
    "fabric.status": "Success",
    "fabric.cliqueId": "32766",
    "fabric.clusterUuid": "9c6f5af3-0000-1111-2222-b66766c413c3",
    "fabric.health.summary": "Unhealthy",
    "fabric.health.bandwidth": "Degraded",
    "fabric.health.route_recovery_in_progress": "False",
    "fabric.health.route_unhealthy": "True",
    "fabric.health.access_timeout_recovery": "False",
    "fabric.health.incorrect_configuration": "No Partition",
    "fabric.health.partition_assigned": "True",
    "platform.chassis_serial_number": "182",
    "platform.slot_number": "25",
    "platform.tray_index": "15",
    "platform.host_id": "1",
    "platform.peer_type": "Switch Connected",
    "platform.module_id": "2",
    "platform.gpu_fabric_guid": "0xABCDEF0123456789",
    "hostname": "tray-7",
    "bbx.time_run": "86400 seconds",
}
PYNVML = """
import json, pynvml as n
from ctypes import byref
n.nvmlInit()
h = n.nvmlDeviceGetHandleByIndex(0)
def filled(call, struct, version):
    struct.version = version
    call(h, byref(struct))
    return struct
pci = filled(n.nvmlDeviceGetPciInfoExt, n.nvmlPciInfoExt_v1_t(), n.nvmlPciInfoExt_v1)
sram = filled(n.nvmlDeviceGetSramEccErrorStatus, n.c_nvmlEccSramErrorStatus_v1_t(), 0x1000068)
fabric = filled(n.nvmlDeviceGetGpuFabricInfoV, n.c_nvmlGpuFabricInfo_v3_t(), n.nvmlGpuFabricInfo_v3)
platform = filled(n.nvmlDeviceGetPlatformInfo, n.c_nvmlPlatformInfo_v2_t(), n.nvmlPlatformInfo_v2)
limits = n.nvmlDeviceGetPowerManagementLimitConstraints(h)
print(json.dumps({
    "pci.subClass": hex(pci.subClass), "pci.sub_device_id": f"0x{pci.pciSubSystemId:X}",
    "ecc.errors.uncorrected.aggregate.sram.mcu": sram.aggregateUncBucketMcu,
    "fabric.cliqueId": fabric.cliqueId, "platform.tray_index": ord(platform.trayIndex),
    "platform.module_id": ord(platform.moduleId), "power.min_limit": f"{limits[0] / 1000:.2f}",
    "temperature.gpu.tlimit": n.nvmlDeviceGetMarginTemperature(h),
    "inforom.ecc": n.nvmlDeviceGetInforomVersion(h, n.NVML_INFOROM_ECC),
    "clocks.video": n.nvmlDeviceGetClockInfo(h, n.NVML_CLOCK_VIDEO),
    "clocks.applications.mem": n.nvmlDeviceGetApplicationsClock(h, n.NVML_CLOCK_MEM),
    "encoder.stats.averageFps": n.nvmlDeviceGetEncoderStats(h)[1],
    "utilization.ofa": n.nvmlDeviceGetOfaUtilization(h)[0],
    "remapped_rows.histogram.low": n.nvmlDeviceGetRowRemapperHistogram(h).low,
    "protected_memory.used": n.nvmlDeviceGetConfComputeProtectedMemoryUsage(h).used >> 20,
    "ecc.errors.corrected.aggregate.dram": n.nvmlDeviceGetMemoryErrorCounter(
        h, n.NVML_MEMORY_ERROR_TYPE_CORRECTED, n.NVML_AGGREGATE_ECC, n.NVML_MEMORY_LOCATION_DRAM),
    "platform.gpu_fabric_guid": f"0x{n.nvmlDeviceGetPdi(h):X}",
    "bbx.time_run": n.nvmlDeviceGetBBXTimeData_v1(h).timeRun,
}))
"""


def row(machine, names, form="csv,noheader"):
    line = text(machine, "query", f"--query-gpu={','.join(names)}", f"--format={form}")
    return dict(zip(names, line.removesuffix("\n").split(", "), strict=True))


def test_every_documented_field_and_alias_has_nvidia_smis_heading(simulate):
    lines = (ROOT / "tests/data/query/fields.txt").read_text().splitlines()
    entries = [line.split(", ") for line in lines if not line.startswith("#")]
    headings = {name.split()[0]: entry[0] for entry in entries for name in entry}
    assert len(headings) > 280
    done = run(simulate(nvidia={"cards": [{}]}), "query", f"--query-gpu={','.join(headings)}")
    heading, values = (line.split(", ") for line in done.stdout.splitlines())
    assert (done.returncode, done.stderr) == (0, "")
    assert heading == list(headings.values())
    assert len(values) == len(heading)
    assert not {"[Unknown Error]", "[Function Not Found]", ""} & set(values)


def test_each_extra_field_has_a_reader_and_each_reader_a_field():
    names = {field.name for field in EXTRA_FIELDS if field.is_extra}
    assert names ^ set(extra_figures.READERS) == {"pcie.link.gen.hostmax"}


def test_the_values_are_written_as_nvidia_smi_writes_them(simulate):
    values = {str(key): value for key, value in FIELD_VALUES.items()}
    machine = simulate(nvidia={"cards": [BOARD | {"field_values": values}]})
    assert row(machine, EXPECTED) == EXPECTED


def test_the_makers_own_binding_reads_the_same_values(simulate):
    machine = simulate(nvidia={"cards": [BOARD]})
    theirs = json.loads(
        subprocess.check_output([sys.executable, "-c", PYNVML], env=environment(machine))
    )
    assert row(machine, theirs, "csv,noheader,nounits") == {k: str(v) for k, v in theirs.items()}


def test_the_structs_equal_the_makers_own_binding():
    theirs = {
        extra_abi.PciInfoExt: pynvml.nvmlPciInfoExt_v1_t,
        extra_abi.MarginTemperature: pynvml.c_nvmlMarginTemperature_v1_t,
        extra_abi.AddressingMode: pynvml.c_nvmlDeviceAddressingMode_t,
        extra_abi.DramEncryptionInfo: pynvml.c_nvmlDramEncryptionInfo_t,
        extra_abi.EccSramErrorStatus: pynvml.c_nvmlEccSramErrorStatus_v1_t,
        extra_abi.RowRemapperHistogram: pynvml.c_nvmlRowRemapperHistogramValues,
        extra_abi.FabricInfoV1: pynvml.c_nvmlGpuFabricInfo_t,
        extra_abi.FabricInfoV2: pynvml.c_nvmlGpuFabricInfo_v2_t,
        extra_abi.FabricInfoV3: pynvml.c_nvmlGpuFabricInfo_v3_t,
        extra_abi.PlatformInfo: pynvml.c_nvmlPlatformInfo_v2_t,
        extra_abi.Pdi: pynvml.c_nvmlPdi_t,
        extra_abi.Hostname: pynvml.c_nvmlHostname_v1_t,
    }
    assert structs_of(extra_abi) == set(theirs)
    for struct, other in theirs.items():
        assert ctypes.sizeof(struct) == ctypes.sizeof(other), struct
        for name, _ in struct._fields_:
            assert getattr(struct, name).offset == getattr(other, name).offset, name


@pytest.mark.parametrize(
    ("section", "card", "expected"),
    [
        ({}, {"inforom_corrupted": True}, {"inforom.checksum_validation": "invalid"}),
        ({}, {"addressing_mode": 9}, {"addressing_mode": "Unknown (9)"}),
        ({}, {}, {"fabric.state": "N/A", "fabric.status": "N/A", "fabric.cliqueId": "N/A"}),
        ({}, {"fabric": {"state": 2}}, {"fabric.state": "In Progress", "fabric.status": "N/A"}),
        ({}, {"mig_mode": 1}, {"utilization.jpeg": "[N/A]", "mig.mode.pending": "Enabled"}),
        (
            {},
            {"ecc_enabled": False},
            {"ecc.mode.current": "Disabled", "ecc.errors.uncorrected.aggregate.total": "[N/A]"},
        ),
        (
            {"driver_version": "590.48.01"},
            {},
            {"clocks.applications.gr": DEPRECATED, "power.management": DEPRECATED},
        ),
        (
            {"driver_version": "570.86.10"},
            {"fabric": {"health_mask": 2, "health_summary": 1}},
            {"fabric.health.bandwidth": "Full", "fabric.health.summary": "N/A"},
        ),
        (
            {"missing": ["*FabricInfoV", "*MarginTemperature"]},
            {"fabric": {"clique": 4}},
            {"fabric.cliqueId": "4", "temperature.gpu.tlimit": "[N/A]"},
        ),
        (
            {"faults": [{"symbol": "*GetInforomImage*", "action": "return", "code": 4}]},
            {},
            {"inforom.img": "[Insufficient Permissions]", "inforom.oem": "2.1"},
        ),
    ],
)
def test_a_refusal_or_an_older_driver_costs_only_its_own_cell(simulate, section, card, expected):
    assert row(simulate(nvidia={"cards": [card], **section}), expected) == expected


def test_a_lost_card_is_not_a_card_without_the_figure(simulate):
    machine = simulate(nvidia={"cards": [{"lost": True}]}, amd={"cards": [{}]})
    done = run(machine, "query", "--query-gpu=ecc.mode.current", "--format=csv,noheader")
    assert done.stdout == "[GPU is lost]\n[N/A]\n"


def test_only_the_figures_that_are_asked_for_are_read(simulate):
    machine = simulate(nvidia={"cards": [{}]}, log_calls=True)
    assert cards(machine)[0]["powerLimitMaxWatts"] == 700
    ordinary = [call.symbol for call in machine.calls()]
    assert not [symbol for symbol in ordinary if "Inforom" in symbol or "EncoderStats" in symbol]
    row(machine, ["encoder.stats.sessionCount", "encoder.stats.averageFps"])
    asked = [call.symbol for call in machine.calls()[len(ordinary) :]]
    assert [symbol for symbol in asked if symbol not in ordinary] == ["nvmlDeviceGetEncoderStats"]


def test_the_kernel_gives_the_pci_figures_of_any_vendors_card(tmp_path):
    port = tmp_path / "sys/devices/pci0000:00/0000:00:01.1"
    card = port / "0000:01:00.0/0000:02:00.0/0000:03:00.0"
    card.mkdir(parents=True)
    files = {"vendor": "0x1002", "device": "0x744c", "class": "0x030000"}
    for name, value in (
        files | {"subsystem_vendor": "0x1da2", "subsystem_device": "0x471e"}
    ).items():
        (card / name).write_text(f"{value}\n")
    (port / "max_link_speed").write_text("16.0 GT/s PCIe\n")
    (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
    for device in (port, card):
        (tmp_path / "sys/bus/pci/devices" / device.name).symlink_to(device)
    asked = "--query-gpu=pci.baseClass,pci.subClass,pci.sub_device_id,pcie.link.gen.hostmax"
    done = run(None, "query", asked, "--format=csv,noheader", "--host-root", tmp_path)
    assert done.stdout == "0x3, 0x0, 0x471E1DA2, 4\n"
