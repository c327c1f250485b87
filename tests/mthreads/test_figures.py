import pytest

from support import GIB, MIB, cards, series, why

pytestmark = pytest.mark.slow_after_first

PARTITIONED = {
    "uuid": "parent",
    "mpc_instances": [
        {"uuid": "a"},
        {"uuid": "b", "profile": "4c+40gb", "memory_total_bytes": "40 GiB"},
    ],
    "processes": [{"pid": 700, "mpc_instance": 1, "sm_percent": 25}, {"pid": 701}],
}


def card_of(simulate, card=None, **section):
    return cards(simulate(mthreads={"cards": [card or {}], **section}))[0]


def test_every_figure_arrives_in_its_unit(simulate):
    same = {
        "uuid": ("id", "ba97d6e5-0000-3430-1866-3237832871e4"),
        "name": ("name", "MTT S4000"),
        "serial": ("serial", "MY77"),
        "address": ("busAddress", "0000:ca:00.0"),
        "memory_total_bytes": ("memoryTotalBytes", 48 * GIB),
        "memory_used_bytes": ("memoryUsedBytes", 5 * GIB + 1),
        "utilization_percent": ("coresUtilizationPercent", 98),
        "encoder_percent": ("encoderUtilizationPercent", 12),
        "decoder_percent": ("decoderUtilizationPercent", 30),
        "temperature_celsius": ("temperatureCelsius", -7),
        "sm_clock_mhz": ("coresClockMegahertz", 900),
        "sm_max_clock_mhz": ("coresClockMaxMegahertz", 1650),
        "memory_clock_mhz": ("memoryClockMegahertz", 1200),
        "memory_max_clock_mhz": ("memoryClockMaxMegahertz", 2003),
        "fan_percent": ("fanPercent", 110),
        "fan_rpm": ("fanRpm", 3100),
        "pcie_generation": ("pcieGeneration", 3),
        "pcie_max_generation": ("pcieGenerationMax", 4),
        "pcie_width": ("pcieWidthLanes", 2),
        "pcie_max_width": ("pcieWidthMaxLanes", 8),
        "ecc_corrected": ("eccCorrectedErrors", 2**33),
        "ecc_uncorrected": ("eccUncorrectedErrors", 0),
    }
    expected = dict(same.values()) | {
        "manufacturer": "mthreads",
        "driverVersion": "3.3.5-server",
        "memoryKind": "dedicated",
        "memoryFreeBytes": 43 * GIB - 1,
        "powerUsageWatts": 153.59,
        "unhealthy": False,
        "partitions": [],
        "processes": [],
    }
    given = {key: value for key, (_, value) in same.items()} | {"power_milliwatts": 153_590}
    card = card_of(simulate, given)
    assert {key: card[key] for key in expected} == expected
    assert why(card, "powerLimitWatts") == why(card, "pcieReceiveBytesPerSecond") == "unsupported"


@pytest.mark.parametrize(
    ("given", "key"),
    [
        ({}, "fanPercent"),
        ({"power_milliwatts": 0}, "powerUsageWatts"),
        ({"memory_total_bytes": 0}, "memoryUsedBytes"),
        ({"utilization_percent": None}, "coresUtilizationPercent"),
        ({"pcie_generation": 0}, "pcieGeneration"),
        ({"ecc_uncorrected": None}, "unhealthy"),
    ],
)
def test_what_the_card_does_not_measure_is_unsupported(simulate, given, key):
    assert why(card_of(simulate, given), key) == "unsupported"


def test_more_used_than_there_is_is_flagged_and_not_clamped(simulate):
    card = card_of(simulate, {"memory_total_bytes": 32 * GIB, "memory_used_bytes": 44302 * MIB})
    assert why(card, "memoryUsedBytes") == why(card, "memoryFreeBytes") == "invalid_data"
    assert str(44302 * MIB) in card["absent"]["memoryUsedBytes"]["detail"]


@pytest.mark.parametrize("symbol", ["mtmlDeviceInitMemory", "mtmlMemoryGetUsed"])
@pytest.mark.parametrize(
    ("code", "reason"),
    [(3, "driver_error"), (4, "unsupported"), (5, "permission"), (10, "version_mismatch")],
)
def test_the_codes_are_not_nvmls(simulate, symbol, code, reason):
    card = card_of(simulate, faults=[{"symbol": symbol, "code": code}])
    assert (why(card, "memoryUsedBytes"), card["temperatureCelsius"]) == (reason, 40)


def test_missing_symbols_cost_only_their_figures(simulate):
    missing = ["mtmlGpuGetUtilization", "*Vpu*", "*Ecc*", "*Property", "*GpuPath"]
    card = card_of(simulate, {"processes": [{"sm_percent": 44}]}, missing=missing)
    assert (card["coresUtilizationPercent"], card["partitions"]) == (44, [])
    assert why(card, "encoderUtilizationPercent") == why(card, "unhealthy") == "no_symbol"
    assert why(card["processes"][0], "coresUtilizationPercent") == "no_symbol"


@pytest.mark.parametrize("key", ["ecc_uncorrected", "retirement_pending"])
def test_damaged_memory_is_unhealthy(simulate, key):
    assert card_of(simulate, {key: 1})["unhealthy"] is True


def test_sysfs_gives_the_link_that_the_library_does_not(simulate):
    files = {"/sys/bus/pci/devices/0000:0e:00.0/current_link_speed": "8.0 GT/s PCIe"}
    given = {"address": "0000:0e:00.0", "pcie_generation": 0}
    assert cards(simulate(mthreads={"cards": [given]}, files=files))[0]["pcieGeneration"] == 3


def test_mpc_instances_are_partitions_and_not_further_cards(simulate):
    parent, plain = cards(simulate(mthreads={"cards": [PARTITIONED, {"processes": [{}]}]}))
    assert [tuple(each.values())[:4] for each in parent["partitions"]] == [
        ("a", "2c+20gb", 20 * GIB, GIB),
        ("b", "4c+40gb", 40 * GIB, GIB),
    ]
    rows = [(p["pid"], p["partition"], p["coresUtilizationPercent"]) for p in parent["processes"]]
    assert rows == [(700, "b", 25), (701, "a", None)]
    assert (plain["index"], len(plain["processes"])) == (3, 1)


def test_an_instance_without_its_parent_is_a_card(simulate):
    listed = cards(simulate(mthreads={"cards": [PARTITIONED | {"mpc_parent_visible": False}]}))
    assert [(c["id"], [p["pid"] for p in c["processes"]]) for c in listed] == [
        ("a", [701]),
        ("b", [700]),
    ]


def test_instances_that_cannot_be_listed_make_no_idle_card(simulate):
    faults = [{"symbol": "mtmlDeviceGetMpcInstances", "action": "grow"}]
    card = card_of(simulate, PARTITIONED, faults=faults)
    assert why(card, "partitions") == why(card, "processes") == "driver_error"


def test_a_new_mpc_layout_voids_every_object_and_the_library_starts_anew(simulate):
    def shape(line):
        return [
            (c["index"], c["partitions"] and len(c["partitions"])) for c in line["accelerators"]
        ]

    machine = simulate(mthreads={"cards": [{}, {}]})
    with series(machine) as lines:
        lines.until(lambda line: shape(line) == [(0, []), (1, [])])
        machine.scenario["mthreads"]["cards"][0]["mpc_instances"] = [{}, {}]
        machine.update()
        lines.until(lambda line: shape(line) == [(0, 2), (3, [])])
