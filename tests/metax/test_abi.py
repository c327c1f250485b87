import pytest

from accelscope.vendors.metax import abi
from layouts import assert_layout, structs_of, table

MXSML = table("mxsml")
NAMES = {
    abi.DeviceInfo: "DeviceInfo",
    abi.LimitedDeviceIds: "LimitedDeviceIds",
    abi.UnavailableReason: "DeviceUnavailableReasonInfo",
    abi.MemoryInfo: "MemoryInfo",
    abi.Temperature: "Temperature_v1",
    abi.Rail: "BoardWayElectricInfo",
    abi.PcieInfo: "PcieInfo",
    abi.PcieThroughput: "PcieThroughput",
    abi.EccErrorCount: "EccErrorCount",
    abi.EntryV1: "ProcessGpuInfo",
    abi.EntryV2: "ProcessGpuInfo_v2",
    abi.EntryV3: "ProcessGpuInfo_v3",
    abi.ProcessV1: "ProcessInfo",
    abi.ProcessV2: "ProcessInfo_v2",
    abi.ProcessV3: "ProcessInfo_v3",
    abi.SgpuInfo: "SgpuInfo",
    abi.SgpuMemoryInfo: "SgpuMemoryInfo",
    abi.SgpuAvailableQuota: "SgpuAvailableQuota",
}


@pytest.mark.parametrize("struct", NAMES, ids=NAMES.get)
def test_layouts_equal_the_table(struct):
    assert_layout(struct, MXSML["structs"][f"mxSml{NAMES[struct]}_t"])


def test_no_struct_goes_unchecked():
    assert structs_of(abi) == set(NAMES)


def test_codes_equal_the_table():
    assert all(MXSML["returns"][f"MXSML_{name}"] == code for code, name in abi.CODES.names.items())
