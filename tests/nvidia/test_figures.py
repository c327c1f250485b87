import pytest

from support import GIB, MIB, backend, cards, read, series, why

pytestmark = pytest.mark.slow_after_first


def card_of(simulate, card=None, *arguments, **section):
    return cards(simulate(nvidia={"cards": [card or {}], **section}), *arguments)[0]


def refusing(symbol, code):
    return [{"symbol": symbol, "action": "return", "code": code}]


def test_every_figure_arrives_in_its_unit(simulate):
    given = {
        "name": "NVIDIA L4",
        "uuid": "GPU-1234",
        "serial": "77",
        "address": "0000:c1:00.0",
        "numa_node": 1,
        "memory_total_bytes": 24 * GIB,
        "memory_reserved_bytes": 500 * MIB,
        "memory_used_bytes": 3 * GIB + 1,
        "utilization_percent": 37,
        "memory_activity_percent": 11,
        "encoder_percent": 12,
        "decoder_percent": 13,
        "temperature_celsius": 61,
        "power_milliwatts": 45_250,
        "power_limit_milliwatts": 72_000,
        "energy_millijoules": 5_000_000_500,
        "throttle_mask": 0x44,
        "fan_percent": 110,
        "pcie_generation": 3,
        "pcie_width": 8,
        "ecc_corrected": 4,
        "ecc_uncorrected": 2,
    }
    expected = {
        "id": "GPU-1234",
        "manufacturer": "nvidia",
        "index": 0,
        "name": "NVIDIA L4",
        "busAddress": "0000:c1:00.0",
        "driver": "nvidia",
        "driverVersion": "580.95.05",
        "serial": "77",
        "numaNode": 1,
        "memoryKind": "dedicated",
        "memoryTotalBytes": 24 * GIB,
        "memoryUsedBytes": 3 * GIB + 1,
        "memoryReservedBytes": 500 * MIB,
        "memoryFreeBytes": 21 * GIB - 500 * MIB - 1,
        "coresUtilizationPercent": 37,
        "memoryControllerUtilizationPercent": 11,
        "encoderUtilizationPercent": 12,
        "decoderUtilizationPercent": 13,
        "temperatureCelsius": 61,
        "powerUsageWatts": 45.25,
        "powerLimitWatts": 72,
        "energyJoules": 5_000_000.5,
        "coresClockMegahertz": 1755,
        "coresClockMaxMegahertz": 1980,
        "memoryClockMegahertz": 2593,
        "memoryClockMaxMegahertz": 2619,
        "throttleReasons": ["power_cap", "hardware_thermal"],
        "fanPercent": 110,
        "pcieGeneration": 3,
        "pcieGenerationMax": 5,
        "pcieWidthLanes": 8,
        "pcieWidthMaxLanes": 16,
        "pcieReceiveBytesPerSecond": 3400 * 1024,
        "pcieTransmitBytesPerSecond": 1200 * 1024,
        "eccCorrectedErrors": 4,
        "eccUncorrectedErrors": 2,
        "unhealthy": True,
        "partitions": [],
        "processes": [],
    }
    card = card_of(simulate, given, "--all")
    assert {key: card[key] for key in expected} == expected


def test_slow_figures_are_not_asked_for_by_default(simulate):
    machine = simulate(nvidia={"cards": [{}]}, log_calls=True)
    assert why(cards(machine)[0], "pcieReceiveBytesPerSecond") == "not_requested"
    assert "nvmlDeviceGetPcieThroughput" not in {call.symbol for call in machine.calls()}


@pytest.mark.parametrize(
    ("code", "reason"),
    [(3, "unsupported"), (4, "permission"), (13, "no_symbol"), (999, "driver_error")],
)
def test_a_refusal_costs_one_figure_and_names_the_call(simulate, code, reason):
    card = card_of(simulate, faults=refusing("nvmlDeviceGetPowerUsage", code))
    assert why(card, "powerUsageWatts") == reason
    assert f"nvmlDeviceGetPowerUsage returned {code}" in card["absent"]["powerUsageWatts"]["detail"]
    assert card["temperatureCelsius"] == 34


@pytest.mark.parametrize("how", ["missing", 3, 13, 25])
def test_older_symbols_serve_with_their_own_structs(simulate, how):
    newer = ["nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetTemperatureV", "nvmlDeviceGetPciInfo_v3"]
    newer += ["nvmlDeviceGetFanSpeed_v2", "nvmlDeviceGetCurrentClocksEventReasons"]
    if how == "missing":
        section = {"missing": [*newer, "nvmlInit_v2", "*Count_v2", "*HandleByIndex_v2"]}
    else:
        section = {"faults": [fault for symbol in newer for fault in refusing(symbol, how)]}
    given = {"memory_used_bytes": GIB, "fan_percent": 40, "throttle_mask": 1, "in_sysfs": False}
    card = card_of(simulate, given, **section)
    assert card["memoryUsedBytes"] == GIB + 480 * MIB
    assert why(card, "memoryReservedBytes") == "unsupported"
    assert (card["temperatureCelsius"], card["fanPercent"]) == (34, 40)
    assert card["throttleReasons"] == ["idle"]
    assert card["busAddress"].startswith("0000:1a:")


def test_a_call_that_no_symbol_serves_is_no_symbol(simulate):
    card = card_of(simulate, missing=["nvmlDeviceGetTemperature*"])
    assert why(card, "temperatureCelsius") == "no_symbol"


@pytest.mark.parametrize(
    ("given", "key"),
    [
        ({"utilization_percent": 101}, "coresUtilizationPercent"),
        ({"utilization_percent": 2**32 - 1}, "coresUtilizationPercent"),
        ({"temperature_celsius": 511}, "temperatureCelsius"),
        ({"power_milliwatts": 2**32 - 1}, "powerUsageWatts"),
        ({"memory_used_bytes": 100 * GIB}, "memoryUsedBytes"),
        ({"memory_total_bytes": 2**63 - 1}, "memoryTotalBytes"),
        ({"sm_clock_mhz": 2**32 - 1}, "coresClockMegahertz"),
        ({"fan_percent": 65535}, "fanPercent"),
        ({"pcie_width": 0}, "pcieWidthLanes"),
    ],
)
def test_an_impossible_value_is_invalid_and_not_clamped(simulate, given, key):
    assert why(card_of(simulate, given), key) == "invalid_data"


@pytest.mark.parametrize("total", [None, 0])
def test_unified_memory_has_no_size_and_its_processes_keep_theirs(simulate, total):
    card = card_of(simulate, {"memory_total_bytes": total, "processes": [{"memory_bytes": GIB}]})
    assert card["memoryKind"] == "unified"
    assert why(card, "memoryTotalBytes") == why(card, "memoryUsedBytes") == "unsupported"
    assert card["processes"][0]["memoryUsedBytes"] == GIB


def test_a_card_without_ecc_is_not_called_healthy(simulate):
    assert why(card_of(simulate, {"ecc_uncorrected": None}), "unhealthy") == "unsupported"
    assert card_of(simulate)["unhealthy"] is False
    assert card_of(simulate, {"remapped_failed": 1})["unhealthy"] is True


def test_the_id_falls_back_to_the_address_and_then_the_index(simulate):
    card = card_of(simulate, {"uuid": None, "name": "", "address": "0000:07:00.0"})
    assert card["id"] == "nvidia-0000:07:00.0"
    assert why(card, "name") == "unsupported"
    card = card_of(simulate, {"uuid": None, "in_sysfs": False}, missing=["*GetPciInfo*"])
    assert card["id"] == "nvidia-0"


def test_another_makers_card_behind_this_library_is_not_nvidias(simulate):
    snapshot = read(simulate(nvidia={"cards": [{"pci_vendor": 0x1234}]}))
    assert snapshot["accelerators"] == []
    assert backend(snapshot, "nvidia")["state"] == "not_present"


def test_mig_instances_have_memory_and_nothing_has_a_made_up_load(simulate):
    instances = [{"slot": 1, "profile": "3g.40gb", "uuid": "MIG-a"}, {"slot": 5, "uuid": "MIG-b"}]
    processes = [{"mig_slot": 5, "memory_bytes": GIB, "sm_percent": 50}]
    card = card_of(simulate, {"mig_instances": instances, "processes": processes})
    assert [(p["id"], p["profile"], p["memoryUsedBytes"]) for p in card["partitions"]] == [
        ("MIG-a", "3g.40gb", 0),
        ("MIG-b", "1g.10gb", GIB),
    ]
    (process,) = card["processes"]
    assert (process["partition"], card["memoryUsedBytes"]) == ("MIG-b", GIB)
    assert why(card, "coresUtilizationPercent") == "unsupported"
    assert why(process, "coresUtilizationPercent") == "unsupported"


def test_a_refused_mig_list_is_made_up_from_the_instances_and_says_so(simulate):
    given = {"mig_instances": [{"uuid": "MIG-a"}], "mig_list_needs_privilege": True}
    card = card_of(simulate, given | {"processes": [{}]})
    assert [process["partition"] for process in card["processes"]] == ["MIG-a"]
    assert card["processesIncomplete"]["reason"] == "permission"
    assert why(card_of(simulate, given), "processes") == "permission"


def test_the_instances_keep_their_memory_where_the_whole_cards_needs_privilege(simulate):
    given = {"mig_instances": [{}], "mig_memory_needs_privilege": True, "processes": [{}]}
    snapshot = read(simulate(nvidia={"cards": [given]}))
    (card,) = snapshot["accelerators"]
    assert why(card, "memoryTotalBytes") == why(card, "memoryUsedBytes") == "permission"
    assert "MIG mode" in card["absent"]["memoryUsedBytes"]["detail"]
    assert (card["memoryKind"], backend(snapshot, "nvidia")["state"]) == ("dedicated", "ok")
    assert (
        card["partitions"][0]["memoryUsedBytes"] == card["processes"][0]["memoryUsedBytes"] == GIB
    )


def test_xid_events_are_counted_by_a_long_running_command(simulate):
    machine = simulate(nvidia={"cards": [{}, {}]})
    assert why(cards(machine)[0], "errorEvents") == "not_requested"
    with series(machine) as lines:
        lines.until(lambda line: [c["errorEvents"] for c in line["accelerators"]] == [[], []])
        machine.scenario["nvidia"]["cards"][1]["xids"] += [31, 79, 31]
        machine.update()
        quiet, struck = lines.until(lambda line: line["accelerators"][1]["errorEvents"])[
            "accelerators"
        ]
    assert quiet["errorEvents"] == []
    assert [(event["code"], event["count"]) for event in struck["errorEvents"]] == [
        (79, 1),
        (31, 2),
    ]


def test_a_sleeping_card_is_not_touched(simulate):
    machine = simulate(nvidia={"cards": [{"suspended": True}, {}]}, log_calls=True)
    snapshot = read(machine)
    asleep, awake = snapshot["accelerators"]
    assert why(asleep, "temperatureCelsius") == why(asleep, "processes") == "suspended"
    assert awake["temperatureCelsius"] == 34
    assert {call.card for call in machine.calls()} == {None, 1}
    assert backend(snapshot, "nvidia")["state"] == "ok"


def test_the_library_is_not_even_opened_while_every_card_sleeps(simulate):
    machine = simulate(nvidia={"cards": [{"suspended": True}]}, log_calls=True)
    with series(machine) as lines:
        assert why(lines.next()["accelerators"][0], "memoryUsedBytes") == "suspended"
        lines.next()
        assert machine.calls() == []
        machine.scenario["nvidia"]["cards"][0]["suspended"] = False
        machine.update()
        lines.until(lambda line: line["accelerators"][0]["memoryUsedBytes"] == 0)


def test_a_failed_health_read_is_not_good_news(simulate):
    card = card_of(simulate, faults=refusing("nvmlDeviceGetRemappedRows", 999))
    assert why(card, "unhealthy") == "driver_error"


def test_a_failed_event_read_is_absent_and_the_count_resumes_after_it(simulate):
    machine = simulate(nvidia={"cards": [{}]})
    section = machine.scenario["nvidia"]
    with series(machine) as lines:

        def until(condition):
            machine.update({"nvidia": section})
            return lines.until(lambda line: condition(line["accelerators"][0]))

        until(lambda card: card["errorEvents"] == [])
        section["cards"][0]["xids"] = [13]
        until(lambda card: card["errorEvents"])
        section["faults"] = refusing("nvmlEventSetWait*", 999)
        until(lambda card: card["absent"].get("errorEvents", {}).get("reason") == "driver_error")
        section["faults"] = []
        until(lambda card: card["errorEvents"] and card["errorEvents"][0]["code"] == 13)
