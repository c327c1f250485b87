import ctypes

import pynvml
import pytest

from accelscope.vendors.common.nvml import abi, fields
from accelscope.vendors.nvidia import details
from support import cards, why

pytestmark = pytest.mark.slow


def test_the_boards_details_arrive(simulate):
    given = {"power_configured_limit_milliwatts": 650_000, "power_limit_milliwatts": 500_000}
    given |= {"compute_mode": 3, "display": 1, "persistence_mode": 0, "performance_state": 8}
    given |= {"in_sysfs": False}  # The PCI id must then come from the library.
    (card,) = cards(simulate(nvidia={"cards": [given]}))
    expected = {
        "pciId": "10de:2330",
        "vbiosVersion": "96.00.A5.00.01",
        "computeCapability": "9.0",
        "memoryTemperatureCelsius": 41,
        "powerLimitWatts": 500,
        "powerLimitConfiguredWatts": 650,
        "graphicsClockMegahertz": 1740,
        "graphicsClockMaxMegahertz": 1965,
        "performanceState": 8,
        "computeMode": "exclusive_process",
        "persistenceMode": False,
        "displayActive": True,
        "migMode": False,
    }
    assert {key: card[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("given", "key", "reason"),
    [
        ({"memory_temperature_celsius": None}, "memoryTemperatureCelsius", "unsupported"),
        ({"memory_temperature_celsius": 0}, "memoryTemperatureCelsius", "unsupported"),
        ({"performance_state": 32}, "performanceState", "unsupported"),
        ({"compute_mode": 9}, "computeMode", "invalid_data"),
        ({"compute_major": 0}, "computeCapability", "invalid_data"),
        ({"mig_mode": None}, "migMode", "unsupported"),
    ],
)
def test_a_refusal_or_a_sentinel_is_absent(simulate, given, key, reason):
    assert why(cards(simulate(nvidia={"cards": [given]}))[0], key) == reason


def test_the_field_struct_and_constants_equal_the_makers_own_binding():
    theirs = pynvml.c_nvmlFieldValue_t
    assert ctypes.sizeof(fields.FieldValue) == ctypes.sizeof(theirs)
    for name, _ in fields.FieldValue._fields_:
        ours, other = getattr(fields.FieldValue, name), getattr(theirs, name)
        assert (ours.offset, ours.size) == (other.offset, other.size)
    assert dict(fields.Value._fields_) == dict(pynvml.c_nvmlValue_t._fields_)
    assert fields.Value._fields_[pynvml.NVML_VALUE_TYPE_SIGNED_INT][0] == "siVal"
    assert details.FIELD_MEMORY_TEMP == pynvml.NVML_FI_DEV_MEMORY_TEMP
    assert details.PSTATE_UNKNOWN == pynvml.NVML_PSTATE_UNKNOWN
    assert details.COMPUTE_MODES[pynvml.NVML_COMPUTEMODE_PROHIBITED] == "prohibited"
    assert abi.CLOCK_GRAPHICS == pynvml.NVML_CLOCK_GRAPHICS
