import pytest

from accelscope.vendors.hygon import abi
from layouts import assert_layout, structs_of, table

RSMI, HSA = table("rsmi"), table("hsa")
NAMES = {
    abi.ProcessInfo: "rsmi_process_info_t",
    abi.ErrorCount: "rsmi_error_count_t",
    abi.RetiredPage: "rsmi_retired_page_record_t",
    abi.Frequencies: "rsmi_frequencies_legacy_t",
}


@pytest.mark.parametrize("struct", NAMES, ids=NAMES.get)
def test_layouts_equal_the_table(struct):
    assert_layout(struct, RSMI["structs"][NAMES[struct]])


def test_no_struct_goes_unchecked():
    assert structs_of(abi) == set(NAMES)


def test_there_is_room_for_every_layout():
    assert all(struct["size"] <= abi.PADDED_SIZE for struct in RSMI["structs"].values())


def test_codes_and_constants_equal_the_tables():
    for code, name in abi.CODES.names.items():
        assert RSMI["returns"][f"RSMI_STATUS_{name}"] == code
    for code, name in abi.HSA_CODES.names.items():
        assert HSA["returns"][f"HSA_STATUS_{name}"] == code
    for name, value in vars(abi).items():
        if name.startswith(("MEM_", "TEMP_", "CLK_", "GPU_", "MAX_")):
            assert RSMI["constants"][f"RSMI_{name}"] == value
        elif name.startswith("HSA_") and isinstance(value, int):
            assert HSA["constants"][name] == value
