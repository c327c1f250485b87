"""What is T-Head's own. tests/nvml has what it shares with Iluvatar."""

import json

import pytest

from support import GIB, MIB, backend, cards, read, series, text, why

pytestmark = pytest.mark.slow_after_first

NEWER, OLDER = "hgmlDeviceGetProcessesUtilizationInfo", "hgmlDeviceGetProcessUtilization"
CORES = "coresUtilizationPercent"


def ppu(simulate, card, **section):
    return simulate(thead={"cards": [card], **section}, log_calls=True)


def called(machine):
    return {call.symbol for call in machine.calls()}


def shares(card):
    return [process[CORES] for process in card["processes"]]


def test_every_figure_arrives_in_its_unit(simulate):
    figures = [
        ("uuid", "GPU-019e", "id", "GPU-019e"),
        ("serial", "ZW7", "serial", "ZW7"),
        ("address", "0001:c9:00.3", "busAddress", "0001:c9:00.3"),
        ("numa_node", 1, "numaNode", 1),
        ("memory_total_bytes", "97920 MiB", "memoryTotalBytes", 97920 * MIB),
        ("memory_used_bytes", 49 * MIB + 1, "memoryUsedBytes", 49 * MIB + 1),
        ("memory_reserved_bytes", MIB, "memoryReservedBytes", MIB),
        ("utilization_percent", 4, CORES, 4),
        ("memory_activity_percent", 5, "memoryControllerUtilizationPercent", 5),
        ("encoder_percent", 6, "encoderUtilizationPercent", 6),
        ("decoder_percent", 7, "decoderUtilizationPercent", 7),
        ("temperature_celsius", 24, "temperatureCelsius", 24),
        ("power_milliwatts", 750, "powerUsageWatts", 0.75),
        ("throttle_mask", 0x208, "throttleReasons", ["hardware_slowdown", "0x200"]),
        ("fan_percent", 0, "fanPercent", 0),
        ("pcie_generation", 3, "pcieGeneration", 3),
        ("pcie_width", 8, "pcieWidthLanes", 8),
        ("pcie_rx_kilobytes_per_second", 2, "pcieReceiveBytesPerSecond", 2048),
        ("pcie_tx_kilobytes_per_second", 1, "pcieTransmitBytesPerSecond", 1024),
        ("ecc_corrected", 8, "eccCorrectedErrors", 8),
        ("ecc_uncorrected", 9, "eccUncorrectedErrors", 9),
    ]
    expected = {key: value for _, _, key, value in figures} | {
        "manufacturer": "thead",
        "name": "PPU-ZW810E",
        "driverVersion": "2.1.0-ra1f23041713",
        "memoryKind": "dedicated",
        "memoryFreeBytes": 97870 * MIB - 1,
        "powerLimitWatts": 400,
        "coresClockMegahertz": 1500,
        "coresClockMaxMegahertz": 1700,
        "memoryClockMegahertz": 1600,
        "memoryClockMaxMegahertz": 1800,
        "pcieGenerationMax": 5,
        "pcieWidthMaxLanes": 16,
        "unhealthy": True,
        "partitions": [],
    }
    (card,) = cards(ppu(simulate, {key: value for key, value, _, _ in figures}), "--all")
    assert {key: card[key] for key in expected} == expected
    assert why(card, "energyJoules") == why(card, "errorEvents") == "unsupported"


def test_sixteen_cards_of_96_gib_each_keep_their_own(simulate):
    rows = [{"memory_bytes": 80 * GIB + n, "sm_percent": 50 + n} for n in range(16)]
    machine = simulate(thead={"cards": [{"processes": [row]} for row in rows]})
    listed = cards(machine)
    places = [card["address"] for card in machine.scenario["thead"]["cards"]]
    assert [card["busAddress"] for card in listed] == places != sorted(places)
    for n, card in enumerate(listed):
        assert (card["index"], card["memoryTotalBytes"], shares(card)) == (n, 96 * GIB, [50 + n])
        assert card["processes"][0]["memoryUsedBytes"] == 80 * GIB + n


@pytest.mark.parametrize("how", ["missing", 3, 13, 25])
@pytest.mark.parametrize("versions", ["_v3", "_v[23]"])
def test_older_symbols_serve_with_their_own_structs(simulate, how, versions):
    newer = [f"*GetPciInfo{versions}", f"*RunningProcesses{versions}", "*GetMemoryInfo_v2"]
    if how == "missing":
        section = {"missing": [*newer, "hgmlInit_v2", "*Count_v2", "*HandleByIndex_v2"]}
    else:
        section = {"faults": [{"symbol": symbol, "code": how} for symbol in newer]}
    rows = [{"memory_bytes": n} for n in (1, 2, 3)]
    given = {"address": "0003:7e:00.5", "in_sysfs": False, "processes": rows}
    (card,) = cards(ppu(simulate, given, **section))
    assert (card["busAddress"], card["memoryUsedBytes"]) == ("0003:7e:00.5", 6)
    assert [process["memoryUsedBytes"] for process in card["processes"]] == [1, 2, 3]


def test_a_negative_temperature_is_absent_with_no_fallback(simulate):
    machine = ppu(simulate, {"temperature_celsius": -1})
    assert why(cards(machine)[0], "temperatureCelsius") == "invalid_data"
    assert "hgmlDeviceGetTemperature" not in called(machine)


@pytest.mark.parametrize("code", [None, 2, 3, 999])
def test_the_older_temperature_call_serves_after_any_error(simulate, code):
    newer = "hgmlDeviceGetTemperatureV"
    section = {"faults": [{"symbol": newer, "code": code}]} if code else {"missing": [newer]}
    assert cards(ppu(simulate, {}, **section))[0]["temperatureCelsius"] == 34


def test_the_newer_temperature_calls_error_stands_where_there_is_no_older(simulate):
    faults = [{"symbol": "*TemperatureV", "code": 4}]
    machine = ppu(simulate, {}, faults=faults, missing=["hgmlDeviceGetTemperature"])
    assert why(cards(machine)[0], "temperatureCelsius") == "permission"


@pytest.mark.parametrize("section", [{}, {"newer_samples_work": True}, {"missing": [NEWER]}])
def test_a_process_that_computes_has_its_share_and_one_that_holds_memory_0(simulate, section):
    rows = [{"memory_bytes": 48 * MIB + 1}, {"sm_percent": 63, "decoder_percent": 2}]
    (card,) = cards(ppu(simulate, {"processes": rows}, **section))
    assert shares(card) == [0, 63]
    assert card["processes"][0]["memoryUsedBytes"] == 48 * MIB + 1
    assert card["processes"][1]["engines"] == {"encoder": 0, "decoder": 2}


def test_a_driver_that_says_there_are_no_samples_means_idle(simulate):
    assert shares(cards(ppu(simulate, {"processes": [{}]}))[0]) == [0]


def test_a_transient_error_of_the_newer_query_is_no_reason_to_fall_back(simulate):
    machine = ppu(simulate, {"processes": [{}]}, faults=[{"symbol": NEWER, "code": 10}])
    assert why(cards(machine)[0]["processes"][0], CORES) == "driver_error"
    assert OLDER not in called(machine)


def test_the_newest_valid_sample_counts(simulate):
    ring = [(700, 0.2, 30), (700, 0.9, 80), (700, 0.1, 101), (701, 0.1, 101), (702, 600, 99)]
    given = {
        "processes": [{"pid": pid} for pid in (700, 701, 702)],
        "samples": [{"pid": p, "age_seconds": age, "sm_percent": sm} for p, age, sm in ring],
    }
    (card,) = cards(ppu(simulate, given))
    assert shares(card) == [30, None, 0]
    assert why(card["processes"][1], CORES) == "invalid_data"


def test_one_cards_timestamp_hides_no_sample_of_another(simulate):
    behind = {"processes": [{"pid": 9}], "samples": [{"pid": 9, "age_seconds": 2, "sm_percent": 4}]}
    with series(simulate(thead={"cards": [behind, {"processes": [{"sm_percent": 9}]}]})) as lines:
        for _ in range(4):
            listed = lines.until(lambda line: all(c["processes"] for c in line["accelerators"]))
            assert list(map(shares, listed["accelerators"])) == [[4], [9]]


def test_the_mps_list_that_repeats_the_compute_list_is_not_asked(simulate):
    (card,) = cards(ppu(simulate, {"processes": [{}]}))
    assert (card["processes"][0]["kinds"], card["processesIncomplete"]) == (["compute"], None)


def test_mig_instances_have_memory_and_no_load(simulate):
    instances = [{"uuid": "MIG-a"}, {"slot": 4, "uuid": "MIG-b", "profile": "2g24gb"}]
    rows = [{"mig_slot": 4, "memory_bytes": GIB, "sm_percent": 50}]
    (card,) = cards(ppu(simulate, {"mig_instances": instances, "processes": rows}))
    assert [
        tuple(part[key] for key in ("id", "profile", "memoryUsedBytes"))
        for part in card["partitions"]
    ] == [("MIG-a", "1g12gb", 0), ("MIG-b", "2g24gb", GIB)]
    assert card["processes"][0]["partition"] == "MIG-b"
    assert why(card, CORES) == why(card["processes"][0], CORES) == "unsupported"


def test_libuki_is_loaded_first_from_the_librarys_own_folder(simulate):
    machine = ppu(simulate, {}, library_folder="sdk/lib64")
    home = machine.folder / "sdk"
    printed = text(machine, "doctor", "--json", env={"PPU_HOME": str(home)})
    report = backend(json.loads(printed), "thead")
    loaded = [each["source"] for each in report["answers"] if each["answer"].startswith("loaded")]
    assert loaded == [f"{home}/lib64/libuki.so", f"{home}/lib64/libhgml.so"]
    assert report["state"] == "ok"


@pytest.mark.parametrize("folder", ["lib", "sdk/lib64"])
def test_a_missing_libuki_is_named(simulate, folder):
    machine = ppu(simulate, {}, library_folder=folder, has_libuki=False)
    state = backend(read(machine, env={"PPU_HOME": str(machine.folder / "sdk")}), "thead")
    assert (state["state"], state["reason"]) == ("failed", "no_library")
    assert "libuki.so" in state["detail"]


def test_doctor_shows_the_newer_query_refusing_and_the_older_serving(simulate):
    lines = text(ppu(simulate, {"processes": [{"sm_percent": 1}]}), "doctor").splitlines()
    answers = {" ".join(line.split()) for line in lines}
    assert {f"{NEWER} returned 3 (NOT_SUPPORTED)", f"{OLDER} ok"} <= answers


def test_a_card_that_t_heads_libnvidia_ml_lists_too_is_shown_once(simulate):
    card = {"address": "0001:08:00.0", "uuid": "GPU-1"}
    echo = card | {"pci_vendor": 0x1DED, "in_sysfs": False}
    listed = cards(simulate(thead={"cards": [card]}, nvidia={"cards": [echo]}))
    assert [(each["manufacturer"], each["id"]) for each in listed] == [("thead", "GPU-1")]


def test_one_process_without_a_fresh_sample_hides_no_others(simulate):
    given = {
        "processes": [{"pid": 700, "sm_percent": 63}, {"pid": 701}],
        "samples": [{"pid": 701, "age_seconds": 600, "sm_percent": 99}],
    }
    with series(ppu(simulate, given)) as lines:
        for _ in range(4):
            (card,) = lines.until(lambda line: line["accelerators"][0]["processes"])["accelerators"]
            assert shares(card) == [63, 0]


def test_an_empty_slot_that_refuses_does_not_end_the_walk(simulate):
    given = [{"mig_instances": [{"slot": 4, "uuid": "MIG-b"}]}, {"mig_mode": True}]
    used, all_refused = cards(simulate(thead={"cards": given, "empty_slot_code": 3}))
    assert [partition["id"] for partition in used["partitions"]] == ["MIG-b"]
    assert why(all_refused, "partitions") == "unsupported"
