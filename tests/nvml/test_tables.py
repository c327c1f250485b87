"""The structs, codes and symbols that each copy of NVML is read with, against its own table."""

import ctypes

import pytest

from accelscope.vendors.common.nvml import abi as nvml
from accelscope.vendors.iluvatar import abi as ixml
from accelscope.vendors.iluvatar.driver import IXML
from accelscope.vendors.thead import abi as hgml
from accelscope.vendors.thead.driver import HGML
from layouts import assert_layout, structs_of, table

COMMON = {
    "Memory_t": nvml.Memory,
    "Memory_v2_t": nvml.MemoryV2,
    "Utilization_t": nvml.Utilization,
    "ProcessInfo_v1_t": nvml.ProcessInfoV1,
    "ProcessUtilizationSample_t": nvml.ProcessUtilizationSample,
}
STRUCTS = {
    "hgml": {
        **COMMON,
        "PciInfo_t": HGML.pci_info,
        "Temperature_v1_t": nvml.Temperature,
        "ProcessInfo_v2_t": nvml.ProcessInfoV2,
        "ProcessUtilizationInfo_v1_t": nvml.ProcessUtilizationInfo,
        "ProcessesUtilizationInfo_v1_t": nvml.ProcessesUtilizationInfo,
    },
    "ixml": {**COMMON, "PciInfo_t": IXML.pci_info},
}
DIALECTS = {"hgml": HGML, "ixml": IXML}
LOOK_UP = {"DeviceGetHandleByPciBusId_v2", "DeviceGetIndex"}
BEYOND_THE_TABLE = {
    # Exported by the libhgml.so inside gpustack-runtime 0.2.6, and declared by its binding.
    "hgml": {*LOOK_UP, "DeviceGetEncoderUtilization", "DeviceGetDecoderUtilization"},
    # Declared by go-ixml's api.h, but for Init, which is nvtop's fallback.
    "ixml": {*LOOK_UP, "Init", "EventSetCreate", "EventSetFree", "EventSetWait_v2"}
    | {"DeviceRegisterEvents"},
}


@pytest.mark.parametrize(("name", "stem"), [(n, stem) for n in STRUCTS for stem in STRUCTS[n]])
def test_layouts_equal_the_table(name, stem):
    assert_layout(STRUCTS[name][stem], table(name)["structs"][DIALECTS[name].prefix + stem])


def test_no_struct_goes_unchecked():
    assert structs_of(hgml) == {HGML.pci_info, HGML.handle}
    assert structs_of(ixml) == set()


def test_t_heads_handle_is_a_struct_of_one_pointer():
    assert [kind for _, kind in HGML.handle._fields_] == [ctypes.c_void_p]


def test_iluvatars_row_sizes_include_the_tables():
    structs = table("ixml")["structs"]
    assert ixml.ROW_SIZES[0] == structs["nvmlProcessInfo_v1_t"]["size"]
    assert max(ixml.ROW_SIZES) == structs["nvmlProcessInfo_t"]["size"]


@pytest.mark.parametrize("name", DIALECTS)
def test_codes_equal_the_table(name):
    returns, prefix = table(name)["returns"], DIALECTS[name].prefix.upper()
    assert {returns[f"{prefix}_ERROR_{word}"]: word for word in nvml.CODES.names.values()} == (
        nvml.CODES.names
    )


@pytest.mark.parametrize("name", DIALECTS)
def test_every_symbol_has_a_source(name):
    in_the_table = {symbol[4:] for symbol in table(name)["functions"]}
    ours = {symbol[4:] for symbol in DIALECTS[name].symbols}
    assert ours - in_the_table == BEYOND_THE_TABLE[name]
