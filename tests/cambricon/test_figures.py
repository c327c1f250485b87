import pytest

from simulator.vendors.cambricon import HEADERS
from support import GIB, MIB, cards, why

pytestmark = pytest.mark.slow_after_first

FOLDER = "/sys/bus/pci/devices/0002:c1:00.3"
LINK = {
    f"{FOLDER}/current_link_speed": "5.0 GT/s PCIe\n",
    f"{FOLDER}/current_link_width": "4\n",
    f"{FOLDER}/max_link_speed": "32.0 GT/s PCIe\n",
    f"{FOLDER}/max_link_width": "16\n",
}
CARD = {
    "name": "MLU370-X8",
    "uuid": "MLU-1234",
    "serial": "5423abc",
    "address": "0002:c1:00.3",
    "numa_node": 1,
    "memory_total_bytes": 81920 * MIB,
    "memory_reserved_bytes": 1174 * MIB,
    "memory_used_bytes": 3001 * MIB,
    "utilization_percent": 37,
    "temperature_celsius": 61,
    "memory_temperature_celsius": 52,
    "power_milliwatts": 145_000,
    "power_limit_milliwatts": 250_000,
    "pcie_generation": 3,
    "pcie_width": 8,
    "ecc_corrected": 4,
    "ecc_uncorrected": 2,
    "processes": [{"memory_bytes": 5 * GIB + 1024, "sm_percent": 21}],
}
EXPECTED = {
    "id": "MLU-1234",
    "manufacturer": "cambricon",
    "index": 1,
    "name": "MLU370-X8",
    "busAddress": "0002:c1:00.3",
    "driverVersion": "6.2.10",
    "serial": "5423abc",
    "numaNode": 1,
    "memoryKind": "dedicated",
    "memoryTotalBytes": 81920 * MIB,
    "memoryUsedBytes": 3001 * MIB,
    "memoryReservedBytes": 1174 * MIB,
    "memoryFreeBytes": (81920 - 1174 - 3001) * MIB,
    "coresUtilizationPercent": 37,
    "temperatureCelsius": 61,
    "memoryTemperatureCelsius": 52,
    "powerUsageWatts": 145,
    "powerLimitWatts": 250,
    "coresClockMegahertz": 1600,
    "coresClockMaxMegahertz": 1850,
    "memoryClockMegahertz": 3200,
    "pcieGeneration": 3,
    "pcieGenerationMax": 5,
    "pcieWidthLanes": 8,
    "pcieWidthMaxLanes": 16,
    "eccCorrectedErrors": 4,
    "eccUncorrectedErrors": 2,
    "unhealthy": False,
    "partitions": [],
    "fanPercent": None,
}
# What a header's structs have no field for.
OLDER = {
    "2024-04": {"memoryReservedBytes": None},
    "2022-10": {
        "memoryReservedBytes": None,
        "coresClockMaxMegahertz": None,
        "memoryTotalBytes": (81920 - 1174) * MIB,
    },
}


def mlu(simulate, card=None, **section):
    return cards(simulate(cambricon={"cards": [card or {}], **section}))[0]


@pytest.mark.parametrize("header", HEADERS)
def test_every_figure_survives_in_each_header(simulate, header):
    machine = simulate(
        cambricon={"header": header, "cards": [{}, CARD]}, files=LINK, log_calls=True
    )
    idle, card = cards(machine)
    assert {key: card[key] for key in EXPECTED} == EXPECTED | OLDER.get(header, {})
    assert {gap["reason"] for gap in card["absent"].values()} == {"unsupported"}
    (process,) = card["processes"]
    assert (process["memoryUsedBytes"], process["coresUtilizationPercent"]) == (5 * GIB + 1024, 21)
    assert (idle["memoryUsedBytes"], idle["processes"]) == (0, [])
    assert not any(call.bad_handle for call in machine.calls())


@pytest.mark.parametrize("code", [3, 10])
def test_older_calls_serve_when_newer_ones_resolve_and_refuse(simulate, code):
    faults = [{"symbol": symbol, "code": code} for symbol in ("*V2", "*DevicePowerInfo")]
    card = mlu(simulate, CARD, header="2025-01", faults=faults)
    for key in ("busAddress", "memoryTotalBytes", "memoryUsedBytes", "powerUsageWatts"):
        assert card[key] == EXPECTED[key]


@pytest.mark.parametrize(
    ("code", "reason"),
    [(3, "version_mismatch"), (7, "driver_error"), (10, "unsupported"), (13, "permission")],
)
def test_a_refusal_costs_only_its_figure(simulate, code, reason):
    card = mlu(simulate, faults=[{"symbol": "cndevGetDeviceUtilizationInfo", "code": code}])
    assert (why(card, "coresUtilizationPercent"), card["temperatureCelsius"]) == (reason, 38)


def test_a_chain_with_no_link_names_both(simulate):
    card = mlu(simulate, missing=["cndevGetMemoryUsageV2"])
    assert why(card, "memoryUsedBytes") == "no_symbol"
    assert "V2 or cndevGetMemoryUsage" in card["absent"]["memoryUsedBytes"]["detail"]


@pytest.mark.parametrize(
    ("given", "key", "reason"),
    [
        ({"memory_total_bytes": 0}, "memoryUsedBytes", "unsupported"),
        ({"memory_used_bytes": -MIB}, "memoryUsedBytes", "invalid_data"),
        ({"utilization_percent": -1}, "coresUtilizationPercent", "invalid_data"),
        ({"temperature_celsius": -100}, "temperatureCelsius", "invalid_data"),
        ({"memory_temperature_celsius": None}, "memoryTemperatureCelsius", "unsupported"),
        ({"power_limit_milliwatts": None}, "powerLimitWatts", "unsupported"),
        ({"ecc_corrected": None}, "eccUncorrectedErrors", "unsupported"),
        ({"serial": "0"}, "serial", "unsupported"),
        ({"health": None}, "unhealthy", "unsupported"),
    ],
)
def test_an_answer_that_measures_nothing_is_absent(simulate, given, key, reason):
    assert why(mlu(simulate, given), key) == reason


@pytest.mark.parametrize(
    ("header", "verdicts"),
    [("2025-02", [False, True, True, True]), ("2022-10", [False, True, False, False])],
)
def test_a_health_of_0_is_bad_and_version_5_has_no_states(simulate, header, verdicts):
    listed = [{}, {"health": 0}, {"device_state": 0}, {"driver_state": 7}]
    machine = simulate(cambricon={"header": header, "cards": listed})
    assert [card["unhealthy"] for card in cards(machine)] == verdicts


def test_sysfs_stands_in_for_the_link_the_name_and_the_id(simulate):
    given = CARD | {"pcie_generation": None, "name": None, "uuid": None}
    (card,) = cards(simulate(cambricon={"cards": [given]}, files=LINK))
    assert (card["pcieGeneration"], card["pcieWidthLanes"]) == (2, 4)
    assert card["id"] == "cambricon-0002:c1:00.3"
    assert card["name"].startswith("Cambricon ")


def test_a_card_that_sysfs_lacks_is_shown(simulate):
    card = mlu(simulate, CARD | {"in_sysfs": False})
    assert (card["id"], card["numaNode"], card["pcieGeneration"]) == ("MLU-1234", 1, 3)


@pytest.mark.parametrize("header", ["2024-04", "2025-02"])
def test_mim_instances_are_partitions(simulate, header):
    first = {"uuid": "MLU-a", "memory_used_bytes": 7 * MIB}
    second = {"uuid": "", "profile": "4m.32gb", "memory_total_bytes": 32 * GIB}
    given = {"uuid": "MLU-c", "mim_instances": [first, second], "processes": [{}]}
    card = cards(simulate(cambricon={"header": header, "cards": [{}, given]}))[1]
    keys = ("id", "profile", "memoryTotalBytes", "memoryUsedBytes")
    assert [[each[key] for key in keys] for each in card["partitions"]] == [
        ["MLU-a", "2m.16gb", 16 * GIB, 7 * MIB],
        ["MLU-c-mim2", "4m.32gb", 32 * GIB, 0],
    ]
    assert why(card["processes"][0], "partition") == "unsupported"


def test_a_refusal_is_not_taken_for_a_whole_card(simulate):
    def refusing(symbol):
        return mlu(simulate, {"mim_instances": [{}]}, faults=[{"symbol": symbol, "code": 13}])

    assert why(refusing("cndevGetMimMode"), "partitions") == "permission"
    assert why(refusing("cndevGetAllMluInstanceInfo"), "partitions") == "permission"
    assert why(refusing("*ById")["partitions"][0], "memoryTotalBytes") == "permission"
