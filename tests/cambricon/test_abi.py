import pytest

from accelscope.vendors.cambricon import abi
from layouts import assert_layout, structs_of, table

CNDEV = table("cndev")


@pytest.mark.parametrize("name", sorted(struct.__name__ for struct in structs_of(abi)))
def test_every_layout_equals_the_table(name):
    assert_layout(getattr(abi, name), CNDEV["structs"][f"cndev{name}_t"])


def test_codes_and_constants_equal_the_table():
    names = {code: name.removeprefix("CNDEV_ERROR_") for name, code in CNDEV["returns"].items()}
    assert abi.CODES.names.items() <= names.items()
    for name in ("UNSUPPORTED_API_VERSION", "INSUFFICIENT_SPACE", "NO_DEVICES", "IN_PROBLEM"):
        assert names[getattr(abi, name)] == name
    for name in ("DEVICE_GOOD", "DRIVER_RUNNING"):
        assert CNDEV["constants"][f"CNDEV_HEALTH_STATE_{name}"] == getattr(abi, name)
    for name in ("RESULT_PASS", "RESULT_WARN"):
        assert CNDEV["constants"][f"CNDEV_HEALTH_{name}"] == getattr(abi, name)
