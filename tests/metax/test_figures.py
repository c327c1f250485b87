import pytest

from support import GIB, MIB, backend, cards, read, why

pytestmark = pytest.mark.slow_after_first

OLD_LIBRARY = ["mxSmlGetTemperatureV", "mxSmlGetClockInfo"]


def card_of(simulate, card=None, *arguments, **section):
    return cards(simulate(metax={"cards": [card or {}], **section}), *arguments)[0]


@pytest.mark.parametrize("missing", [[], OLD_LIBRARY], ids=["new", "old"])
@pytest.mark.parametrize("brand", "CN")
def test_every_figure_arrives_in_its_unit(simulate, brand, missing):
    pairs = {
        "id": ("uuid", "GPU-1234", "GPU-1234"),
        "name": ("name", "MXC500", "MXC500"),
        "serial": ("serial", "AE77", "AE77"),
        "busAddress": ("address", "0000:0e:00.1", "0000:0e:00.1"),
        "memoryTotalBytes": ("memory_total_bytes", "32 GiB", 32 * GIB),
        "memoryUsedBytes": ("memory_used_bytes", 5 * GIB + 1024, 5 * GIB + 1024),
        "coresUtilizationPercent": ("utilization_percent", 57, 57),
        "encoderUtilizationPercent": ("encoder_percent", 12, 12),
        "decoderUtilizationPercent": ("decoder_percent", 13, 13),
        "temperatureCelsius": ("temperature_celsius", 64.25, 64.25),
        "memoryTemperatureCelsius": ("memory_temperature_celsius", -5.5, -5.5),
        "powerUsageWatts": ("power_milliwatts", 327_250, 327.25),
        "powerLimitWatts": ("power_limit_milliwatts", 350_000, 350),
        "coresClockMegahertz": ("sm_clock_mhz", 900, 900),
        "coresClockMaxMegahertz": ("sm_max_clock_mhz", 1650, 1650),
        "memoryClockMegahertz": ("memory_clock_mhz", 1200, 1200),
        "memoryClockMaxMegahertz": ("memory_max_clock_mhz", 1850, 1850),
        "throttleReasons": ("throttle_mask", 0x1024, ["power_cap", "memory_thermal", "0x1000"]),
        "fanRpm": ("fan_rpm", 2400, 2400),
        "pcieGeneration": ("pcie_generation", 1, 1),
        "pcieGenerationMax": ("pcie_max_generation", 4, 4),
        "pcieWidthLanes": ("pcie_width", 4, 4),
        "pcieWidthMaxLanes": ("pcie_max_width", 8, 8),
        "pcieReceiveBytesPerSecond": ("pcie_rx_megabytes_per_second", 9000, 9 * 10**9),
        "pcieTransmitBytesPerSecond": ("pcie_tx_megabytes_per_second", 7, 7 * 10**6),
        "eccCorrectedErrors": ("ecc_corrected", 4, 4 + 10),
    }
    given = {key: value for key, value, _ in pairs.values()}
    given |= {"brand": brand, "sram_ecc_corrected": 10}
    expected = {name: value for name, (_, _, value) in pairs.items()} | {
        "manufacturer": "metax",
        "driverVersion": "3.10.33",
        "memoryKind": "dedicated",
        "memoryFreeBytes": 27 * GIB - 1024,
        "eccUncorrectedErrors": 0,
        "unhealthy": False,
        "partitions": [],
        "processes": [],
    }
    card = card_of(simulate, given, "--all", missing=missing)
    assert {key: card[key] for key in expected} == expected
    assert why(card, "fanPercent") == why(card, "memoryReservedBytes") == "unsupported"


def test_an_idle_card_uses_the_drivers_reserve_and_traffic_waits_to_be_asked_for(simulate):
    card = card_of(simulate)
    assert (card["memoryUsedBytes"], card["coresUtilizationPercent"]) == (860 * MIB, 0)
    assert why(card, "pcieReceiveBytesPerSecond") == "not_requested"


@pytest.mark.parametrize(
    ("given", "key", "reason"),
    [
        ({"mode": "virtual"}, "powerUsageWatts", "unsupported"),
        ({"mode": "virtual"}, "temperatureCelsius", "unsupported"),
        ({"power_milliwatts": 0}, "powerUsageWatts", "unsupported"),
        ({"memory_total_bytes": 0}, "memoryUsedBytes", "unsupported"),
        ({"memory_used_bytes": -1024}, "memoryUsedBytes", "invalid_data"),
        ({"memory_used_bytes": -1024}, "memoryFreeBytes", "invalid_data"),
        ({"utilization_percent": -1}, "coresUtilizationPercent", "invalid_data"),
        ({"throttle_mask": -1}, "throttleReasons", "invalid_data"),
        ({"pcie_max_generation": 0, "pcie_max_width": 0}, "pcieGenerationMax", "unsupported"),
        ({"ecc_enabled": False}, "eccUncorrectedErrors", "unsupported"),
        ({"serial": ""}, "serial", "unsupported"),
    ],
)
def test_an_answer_that_measures_nothing_is_absent(simulate, given, key, reason):
    assert why(card_of(simulate, given), key) == reason


@pytest.mark.parametrize(
    ("code", "reason"), [(3, "unsupported"), (4, "driver_error"), (8, "permission")]
)
def test_the_codes_are_not_nvmls(simulate, code, reason):
    card = card_of(simulate, faults=[{"symbol": "mxSmlGetMemoryInfo", "code": code}])
    assert why(card, "memoryUsedBytes") == reason
    assert card["temperatureCelsius"] == 42


def test_a_missing_symbol_costs_only_its_figure(simulate):
    missing = ["mxSmlGet[ABCEFMPST]*", "mxSmlGetDpm*", "mxSmlGetDevice[SUV]*", "mxSmlGetDeviceIp*"]
    card = card_of(simulate, missing=missing)
    assert card["name"] == "MXC550"
    for key in ("driverVersion", "memoryUsedBytes", "temperatureCelsius", "unhealthy", "processes"):
        assert why(card, key) == "no_symbol"


def test_sysfs_gives_the_link_that_the_library_does_not(simulate):
    given = {"address": "0000:0e:00.0", "pcie_max_generation": 0, "pcie_max_width": 0}
    folder = "/sys/bus/pci/devices/0000:0e:00.0"
    files = {f"{folder}/max_link_speed": "16.0 GT/s PCIe", f"{folder}/current_link_width": "1"}
    (card,) = cards(simulate(metax={"cards": [given]}, files=files))
    assert (card["pcieGenerationMax"], card["pcieWidthLanes"]) == (4, 16)


@pytest.mark.parametrize("key", ["ecc_uncorrected", "sram_ecc_uncorrected"])
def test_an_uncorrected_error_is_unhealthy(simulate, key):
    card = card_of(simulate, {key: 2})
    assert (card["eccUncorrectedErrors"], card["unhealthy"]) == (2, True)


def test_an_unavailable_card_is_still_read_and_the_driver_says_why(simulate):
    snapshot = read(simulate(metax={"cards": [{}, {"unavailable_reason": "HBM fault"}]}))
    assert [card["unhealthy"] for card in snapshot["accelerators"]] == [False, True]
    assert snapshot["accelerators"][1]["memoryUsedBytes"] == 860 * MIB
    assert backend(snapshot, "metax")["state"] == "degraded"
    assert "HBM fault" in backend(snapshot, "metax")["detail"]
