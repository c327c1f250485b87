import pytest

from accelscope.vendors.common.nvml import abi
from layouts import assert_layout, structs_of, table

NVML = table("nvml")
NAMES = {
    abi.PciInfo: "nvmlPciInfo_t",
    abi.Memory: "nvmlMemory_t",
    abi.MemoryV2: "nvmlMemory_v2_t",
    abi.Utilization: "nvmlUtilization_t",
    abi.Temperature: "nvmlTemperature_v1_t",
    abi.ProcessInfoV1: "nvmlProcessInfo_v1_t",
    abi.ProcessInfoV2: "nvmlProcessInfo_v2_t",
    abi.ProcessInfoR535: "nvmlProcessInfo_r535_t",
    abi.ProcessUtilizationSample: "nvmlProcessUtilizationSample_t",
    abi.ProcessUtilizationInfo: "nvmlProcessUtilizationInfo_v1_t",
    abi.ProcessesUtilizationInfo: "nvmlProcessesUtilizationInfo_v1_t",
}


@pytest.mark.parametrize("struct", NAMES, ids=NAMES.get)
def test_layouts_equal_the_table(struct):
    assert_layout(struct, NVML["structs"][NAMES[struct]])


def test_no_struct_goes_unchecked():
    assert structs_of(abi) == {*NAMES, abi.EventData}


def test_the_event_struct_equals_the_makers_own_binding():
    from pynvml import c_nvmlEventData_t as theirs

    for name, _ in abi.EventData._fields_:
        ours, other = getattr(abi.EventData, name), getattr(theirs, name)
        assert (ours.offset, ours.size) == (other.offset, other.size)


def test_codes_equal_the_table():
    for code, name in abi.CODES.names.items():
        assert NVML["returns"][f"NVML_ERROR_{name}"] == code
