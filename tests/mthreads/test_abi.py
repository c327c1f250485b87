import ctypes

import pymtml
import pytest

from accelscope.vendors.mthreads import abi
from layouts import assert_layout, structs_of, table

MTML = table("mtml")
IN_TABLE = (abi.PciInfo, abi.DeviceProperty, abi.MpcProfile)


@pytest.mark.parametrize("struct", IN_TABLE)
def test_layouts_equal_the_table(struct):
    assert_layout(struct, MTML["structs"][f"Mtml{struct.__name__}"])


def test_the_one_struct_outside_the_table_equals_the_makers_binding():
    assert structs_of(abi) - set(IN_TABLE) == {abi.CodecUtil}
    assert abi.CodecUtil._fields_ == pymtml.c_mtmlCodecUtil_t._fields_
    assert ctypes.sizeof(abi.CodecUtil) == 24


def test_codes_and_the_mask_equal_the_table():
    assert abi.CODES.names == {
        code: name.removeprefix("MTML_ERROR_") for name, code in MTML["returns"].items() if code
    }
    assert MTML["constants"]["MTML_PROPERTY_MPCTYPE_MASK"] == abi.MPC_TYPE_MASK
