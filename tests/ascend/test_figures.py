import pytest

from support import GIB, MIB, cards, series, why

pytestmark = pytest.mark.slow_after_first

APIS = ["dcmi", "dcmiv2"]
DIE = "0ABC0001-00000002-F0000003-00400004-00000005"
DUO = {"name": "310P3", "memory_type": "ddr", "memory_total_bytes": 44280 * MIB, "card_id": 4}


def npu(simulate, chip=None, **section):
    return cards(simulate(ascend={"cards": [chip or {}], **section}))[0]


@pytest.mark.parametrize("api", APIS)
def test_every_figure_arrives_in_its_unit(simulate, api):
    given = {
        "name": "910B2",
        "uuid": DIE,
        "address": "0002:c1:04.3",
        "card_id": 4,
        "logic_id": 2,
        "physical_id": 7,
        "memory_used_bytes": 3401 * MIB,
        "utilization_percent": 37,
        "memory_activity_percent": 11,
        "temperature_celsius": -5,
        "power_milliwatts": 93_900,
        "ecc_corrected": 4,
        "ecc_uncorrected": 2,
    }
    expected = {
        "id": DIE,
        "manufacturer": "ascend",
        "index": 2,
        "name": "910B2",
        "busAddress": "0002:c1:04.3",
        "driverVersion": "25.5.1",
        "memoryKind": "dedicated",
        "memoryTotalBytes": 64 * GIB,
        "memoryUsedBytes": 3401 * MIB,
        "memoryFreeBytes": 64 * GIB - 3401 * MIB,
        "coresUtilizationPercent": 37,
        "memoryControllerUtilizationPercent": 11,
        "temperatureCelsius": -5,
        "memoryTemperatureCelsius": 39,
        "powerUsageWatts": 93.9,
        "powerLimitWatts": None,
        "coresClockMegahertz": 800,
        "coresClockMaxMegahertz": 1800,
        "memoryClockMegahertz": 1600,
        "pcieGeneration": 4,
        "eccCorrectedErrors": 4,
        "eccUncorrectedErrors": 2,
        "unhealthy": False,
        "partitions": [],
        "processes": [],
    }
    link = {"/sys/bus/pci/devices/0002:c1:04.3/current_link_speed": "16.0 GT/s PCIe\n"}
    machine = simulate(ascend={"api": api, "cards": [given]}, files=link, log_calls=True)
    (chip,) = cards(machine)
    assert {key: chip[key] for key in expected} == expected
    assert not any(call.bad_handle for call in machine.calls())


@pytest.mark.parametrize(
    "section",
    [
        {"missing": ["*_v2", "dcmiv2_*"]},
        {"faults": [{"symbol": "*_v2", "code": -8005}]},
    ],
)
def test_older_calls_give_the_identity_after_any_error(simulate, section):
    chip = npu(simulate, {"uuid": DIE, "address": "0000:c1:04.3"}, **section)
    assert (chip["id"], chip["name"], chip["busAddress"]) == (DIE, "910B3", "0000:c1:04.3")


@pytest.mark.parametrize("faults", [[], [{"symbol": "*hbm_info", "code": -8255}]])
def test_a_chip_without_hbm_gives_its_ddr(simulate, faults):
    given = DUO | {"memory_used_bytes": 1801 * MIB, "memory_activity_percent": 6}
    chip = npu(simulate, given, faults=faults)
    assert (chip["memoryTotalBytes"], chip["memoryUsedBytes"]) == (44280 * MIB, 1801 * MIB)
    assert (chip["memoryClockMegahertz"], chip["eccCorrectedErrors"]) == (1600, 0)
    assert chip["memoryControllerUtilizationPercent"] == 6
    assert why(chip, "memoryTemperatureCelsius") == "unsupported"


def test_a_percentage_is_not_passed_off_as_bytes(simulate):
    chip = npu(simulate, DUO, missing=["*memory_info_v3"])
    assert (chip["memoryTotalBytes"], why(chip, "memoryUsedBytes")) == (44280 * MIB, "unsupported")


@pytest.mark.parametrize(
    ("code", "reason"), [(-8002, "permission"), (-8013, "permission"), (-8009, "driver_error")]
)
def test_ddr_does_not_stand_in_for_hbm_that_failed(simulate, code, reason):
    chip = npu(simulate, faults=[{"symbol": "*hbm_info", "code": code}])
    assert (why(chip, "memoryTotalBytes"), chip["temperatureCelsius"]) == (reason, 41)


@pytest.mark.parametrize("kind", [DUO, {"name": "Ascend910", "card_id": 7}])
def test_the_power_of_a_two_chip_card_is_counted_once(simulate, kind):
    first, second = cards(simulate(ascend={"cards": [kind, kind]}))
    assert (first["powerUsageWatts"], why(second, "powerUsageWatts")) == (97.5, "unsupported")


@pytest.mark.parametrize(
    ("given", "key", "reason"),
    [
        ({"memory_total_bytes": 0}, "memoryUsedBytes", "unsupported"),
        ({"utilization_percent": None}, "coresUtilizationPercent", "unsupported"),
        ({"utilization_percent": 0xEE}, "coresUtilizationPercent", "invalid_data"),
        ({"temperature_celsius": 0x7FFF}, "temperatureCelsius", "invalid_data"),
        (DUO | {"power_milliwatts": 0x7FFD * 100}, "powerUsageWatts", "invalid_data"),
        ({"ecc_enabled": False}, "eccUncorrectedErrors", "unsupported"),
        ({"health": None}, "unhealthy", "unsupported"),
    ],
)
def test_an_answer_that_measures_nothing_is_absent(simulate, given, key, reason):
    assert why(npu(simulate, given), key) == reason


def test_an_alarm_above_minor_is_a_fault(simulate):
    machine = simulate(ascend={"cards": [{"health": level} for level in range(4)]})
    assert [chip["unhealthy"] for chip in cards(machine)] == [False, False, True, True]


@pytest.mark.parametrize("api", APIS)
def test_an_error_code_counts_each_time_it_is_raised(simulate, api):
    machine = simulate(ascend={"api": api, "cards": [{"health": 0}]})
    assert why(cards(machine)[0], "errorEvents") == "not_requested"
    with series(machine) as lines:
        for step, (codes, count) in enumerate([([0x80E01801], 1), ([], 1), ([0x80E01801], 2)]):
            machine.scenario["ascend"]["cards"][0] |= {"error_codes": codes, "ecc_corrected": step}
            machine.update()
            for _ in range(2):  # The second reading must not count it again.
                line = lines.until(
                    lambda s, n=step: s["accelerators"][0]["eccCorrectedErrors"] == n
                )
            (event,) = line["accelerators"][0]["errorEvents"]
            assert (event["code"], event["count"]) == (0x80E01801, count)


@pytest.mark.parametrize("api", APIS)
def test_hardware_vnpus_are_partitions(simulate, api):
    vnpus = [{"memory_used_bytes": GIB + 1024}, {"id": 1123, "profile": "vir10_3c_32g"}]
    chip = npu(simulate, {"uuid": DIE, "vnpus": vnpus, "processes": [{}]}, api=api)
    assert [
        (each["id"], each["profile"], each["memoryUsedBytes"]) for each in chip["partitions"]
    ] == [
        (f"{DIE}-vnpu100", "vir05_1c_16g", GIB + 1024),
        (f"{DIE}-vnpu1123", "vir10_3c_32g", 0),
    ]
    assert chip["partitions"][0]["memoryTotalBytes"] == 16 * GIB
    assert why(chip["processes"][0], "partition") == "unsupported"


def test_a_refusal_is_not_taken_for_a_whole_chip(simulate):
    def refusing(code, after=0):
        faults = [{"symbol": "dcmi_get_device_info", "code": code, "after": after}]
        return npu(simulate, {"vnpus": [{}]}, faults=faults)

    assert refusing(-8255)["partitions"] == []
    assert why(refusing(-8002), "partitions") == "permission"
    assert why(refusing(-8255, after=2)["partitions"][0], "memoryUsedBytes") == "unsupported"


def test_the_older_call_has_no_domain_so_sysfs_gives_it(simulate):
    chips = [{"address": place} for place in ("0001:c1:00.0", "0002:81:00.0", "0003:81:00.0")]
    other_maker = {"/sys/bus/pci/devices/0000:c1:00.0/vendor": "0x8086"}
    section = {"cards": chips, "missing": ["dcmi_get_device_pcie_info_v2"]}
    alone, *twins = cards(simulate(ascend=section, files=other_maker))
    assert alone["busAddress"] == "0001:c1:00.0"
    assert [why(chip, "busAddress") for chip in twins] == ["unsupported"] * 2
