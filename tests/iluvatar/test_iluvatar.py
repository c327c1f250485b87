"""What is Iluvatar's own. tests/nvml has what it shares with T-Head."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.model.reading import MAX_PID
from accelscope.vendors.iluvatar.driver import FILLER, parse_rows
from support import GIB, MIB, backend, cards, read, series, text, why

pytestmark = pytest.mark.slow_after_first

CORES = "coresUtilizationPercent"


def chip(simulate, card, *arguments, **section):
    return cards(simulate(iluvatar={"cards": [card], **section}), *arguments)[0]


def test_every_figure_arrives_in_its_unit(simulate):
    described = {
        "uuid": "GPU-6d2e",
        "serial": "2412",
        "address": "0000:8a:00.0",
        "memory_used_bytes": 114 * MIB + 3,
        "utilization_percent": 17,
        "memory_activity_percent": 2,
        "temperature_celsius": 33,
        "sm_clock_mhz": 500,
        "throttle_mask": 4,
        "fan_percent": 45,
        "pcie_generation": 2,
        "pcie_width": 4,
        "ecc_corrected": 5,
    }
    expected = {
        "id": "GPU-6d2e",
        "manufacturer": "iluvatar",
        "name": "Iluvatar BI-V150",
        "serial": "2412",
        "busAddress": "0000:8a:00.0",
        "driver": "iluvatar",
        "driverVersion": "4.4.0",
        "memoryKind": "dedicated",
        "memoryTotalBytes": 32 * GIB,
        "memoryUsedBytes": 114 * MIB + 3,
        "memoryFreeBytes": 32 * GIB - 114 * MIB - 3,
        "memoryReservedBytes": 0,
        CORES: 17,
        "memoryControllerUtilizationPercent": 2,
        "temperatureCelsius": 33,
        "powerUsageWatts": 104,
        "powerLimitWatts": 350,
        "coresClockMegahertz": 500,
        "coresClockMaxMegahertz": 1750,
        "memoryClockMegahertz": 1600,
        "memoryClockMaxMegahertz": 1600,
        "throttleReasons": ["0x4"],
        "fanPercent": 45,
        "pcieGeneration": 2,
        "pcieGenerationMax": 4,
        "pcieWidthLanes": 4,
        "pcieWidthMaxLanes": 16,
        "pcieReceiveBytesPerSecond": 3400 * 1024,
        "pcieTransmitBytesPerSecond": 1200 * 1024,
        "eccCorrectedErrors": 5,
        "eccUncorrectedErrors": 0,
        "unhealthy": False,
        "partitions": [],
    }
    card = chip(simulate, described, "--all")
    assert {key: card[key] for key in expected} == expected
    assert why(card, "energyJoules") == why(card, "encoderUtilizationPercent") == "unsupported"


@pytest.mark.parametrize(("unit", "watts"), [("watts", 54), ("milliwatts", 54.5)])
def test_power_is_read_in_either_unit(simulate, unit, watts):
    card = chip(simulate, {"power_milliwatts": 54_500}, power_unit=unit)
    assert (card["powerUsageWatts"], card["powerLimitWatts"]) == (watts, 350)


@pytest.mark.parametrize("silence", [0, None])
def test_a_chip_without_a_sensor_has_no_power_and_no_fan(simulate, silence):
    limits = ("power_limit_milliwatts", "power_default_limit_milliwatts")
    card = chip(simulate, dict.fromkeys(("power_milliwatts", "fan_percent", *limits), silence))
    for key in ("powerUsageWatts", "powerLimitWatts", "fanPercent"):
        assert why(card, key) == "unsupported"


@pytest.mark.parametrize(
    "section",
    [
        {"memory_version": "plain"},
        {"faults": [{"symbol": "nvmlDeviceGetMemoryInfo_v2", "code": 999}]},
        {"missing": ["nvmlDeviceGetMemoryInfo_v2"]},
    ],
)
def test_the_older_memory_call_serves_after_any_error(simulate, section):
    card = chip(simulate, {"memory_used_bytes": 257 * MIB}, **section)
    assert (card["memoryUsedBytes"], why(card, "memoryReservedBytes")) == (257 * MIB, "unsupported")


def test_a_library_with_only_the_headers_calls_is_read(simulate):
    unconfirmed = ["nvmlInit", "*Enforced*", "*MaxClockInfo", "*ProcessUtilization", "*ErrorString"]
    card = chip(simulate, {"processes": [{"sm_percent": 9}]}, missing=unconfirmed)
    assert card["powerLimitWatts"] == 350
    assert why(card, "coresClockMaxMegahertz") == why(card["processes"][0], CORES) == "no_symbol"


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        ({"health_mask": 64}, True),
        ({"health_mask": None, "ecc_uncorrected": 1}, True),
        ({"health_mask": None}, "unsupported"),
        ({"health_mask": 2**64 - 1}, "invalid_data"),
        ({"ecc_uncorrected": None}, False),
    ],
)
def test_health_is_the_drivers_mask_or_a_double_bit_error(simulate, described, expected):
    card = chip(simulate, described)
    assert (why(card, "unhealthy") if isinstance(expected, str) else card["unhealthy"]) == expected


@pytest.mark.parametrize(
    ("described", "reason"),
    [({"ecc_enabled": False}, "unsupported"), ({"ecc_corrected": 2**32 - 1}, "invalid_data")],
)
def test_errors_that_nothing_counted_are_not_0(simulate, described, reason):
    assert why(chip(simulate, described), "eccCorrectedErrors") == reason


def test_error_events_reach_a_long_running_command(simulate):
    machine = simulate(iluvatar={"cards": [{}]})
    with series(machine) as lines:
        lines.until(lambda line: line["accelerators"][0]["errorEvents"] == [])
        machine.scenario["iluvatar"]["cards"][0]["xids"].append(999)
        machine.update()
        (card,) = lines.until(lambda line: line["accelerators"][0]["errorEvents"])["accelerators"]
    assert [event["code"] for event in card["errorEvents"]] == [999]


@pytest.mark.parametrize("size", [16, 24, 32])
def test_rows_of_each_disputed_size_are_read_to_the_byte(simulate, size):
    rows = [(700 + n, n * MIB + 1) for n in range(5)]
    listed = [{"pid": pid, "memory_bytes": memory} for pid, memory in rows]
    card = chip(simulate, {"processes": listed}, process_row_bytes=size)
    assert [(each["pid"], each["memoryUsedBytes"]) for each in card["processes"]] == rows
    assert card["processesIncomplete"] is None


def test_an_impossible_pid_does_not_pass_for_a_longer_row(simulate):
    ghost = {"pid": 0, "exists": False, "memory_bytes": MIB}
    card = chip(simulate, {"processes": [{"pid": 700}, ghost]})
    assert [process["pid"] for process in card["processes"]] == [700]
    assert card["processesIncomplete"]["reason"] == "invalid_data"


@given(
    rows=st.lists(st.tuples(st.integers(1, MAX_PID), st.integers(0, 2**40)), max_size=9),
    size=st.sampled_from([16, 24, 32]),
    rest=st.sampled_from([0, 0xFF, FILLER]),
)
def test_the_row_size_is_told_from_what_was_written(rows, size, rest):
    written = b"".join(struct.pack("<I4xQ", *row).ljust(size, bytes([rest])) for row in rows)
    parsed = parse_rows(written.ljust(32 * len(rows), bytes([FILLER])), len(rows))
    assert [(row.pid, row.usedGpuMemory) for row in parsed] == rows


def test_compute_is_measured_once_the_call_has_given_a_sample(simulate):
    holder, busy = chip(simulate, {"processes": [{}, {"sm_percent": 77}]})["processes"]
    assert (holder[CORES], busy[CORES]) == (0, 77)
    assert why(holder, "engines") == why(busy, "engines") == "unsupported"


@pytest.mark.parametrize(("samples", "load"), [("measured", 0), ("stub", 0), ("stub", 77)])
def test_a_call_that_has_never_given_a_sample_does_not_mean_idle(simulate, samples, load):
    card = {"utilization_percent": load or None, "processes": [{"sm_percent": load}]}
    section = {"cards": [card], "process_samples": samples}
    machine = simulate(iluvatar=section)
    assert why(cards(machine)[0]["processes"][0], CORES) == "unsupported"
    assert "has given no sample" in text(machine, "doctor")


def test_a_process_that_stops_computing_reads_0(simulate):
    def share(line):
        return [process[CORES] for process in line["accelerators"][0]["processes"] or ()]

    machine = simulate(iluvatar={"cards": [{"processes": [{"sm_percent": 30}]}]})
    with series(machine) as lines:
        lines.until(lambda line: share(line) == [30])
        machine.scenario["iluvatar"]["cards"][0]["processes"][0]["sm_percent"] = 0
        machine.update()
        lines.until(lambda line: share(line) == [0])


def test_it_and_nvidia_are_read_in_one_run_each_through_its_own_library(simulate):
    def section(memory):
        return {"cards": [{"processes": [{"memory_bytes": memory}, {"memory_bytes": memory}]}]}

    machine = simulate(nvidia=section(GIB), iluvatar=section(MIB), log_calls=True)
    assert [
        (card["manufacturer"], card["driverVersion"], card["processes"][1]["memoryUsedBytes"])
        for card in cards(machine)
    ] == [("nvidia", "580.95.05", GIB), ("iluvatar", "4.4.0", MIB)]
    assert not any(call.bad_handle for call in machine.calls())


@pytest.mark.parametrize("in_sysfs", [True, False])
def test_ixml_under_nvidias_file_name_gives_no_nvidia_card(simulate, in_sysfs):
    section = {"cards": [{"in_sysfs": in_sysfs}], "poses_as_nvidia": True}
    snapshot = read(simulate(iluvatar=section))
    assert [card["manufacturer"] for card in snapshot["accelerators"]] == ["iluvatar"]
    assert backend(snapshot, "nvidia")["state"] == "not_present"


@pytest.mark.parametrize("in_sysfs", [True, False])
def test_an_nvidia_card_behind_ixml_is_not_iluvatars(simulate, in_sysfs):
    theirs = {"pci_vendor": 0x10DE, "pci_class": 0x030200, "in_sysfs": in_sysfs}
    snapshot = read(simulate(iluvatar={"cards": [theirs]}))
    assert "iluvatar" not in {card["manufacturer"] for card in snapshot["accelerators"]}
