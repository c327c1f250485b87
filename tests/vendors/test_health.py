"""Health issues, false alarms and false zeros on the vendors that have a library of their own."""

import pytest

from support import cards, series, why

pytestmark = pytest.mark.slow

FAULT, WARNING = "fault", "warning"
HBM_ERROR = {"error_codes": [0x80E01801], "error_text": "multi-bit ECC error"}


def incident(code, result, message="seen by the driver."):
    return {"incidents": [{"code": code, "result": result, "message": message}]}


# What the scenario says of a card, and its one issue: the code, severity and a part of the detail.
ISSUES = {
    "ascend": [
        ({"health": 1}, "minor_alarm", WARNING, "npu-smi info -t health"),
        ({"health": 2, **HBM_ERROR}, "major_alarm", FAULT, "0x80E01801 (multi-bit ECC error)"),
        ({"health": 3, "error_codes": [*range(1, 8)]}, "critical_alarm", FAULT, "4 and 3 more"),
        ({"health": 2}, "major_alarm", FAULT, "reset the chip"),
        ({"health": 9}, "driver_fault", FAULT, "level 9"),
        (HBM_ERROR, "error_code", WARNING, "0x80E01801"),
        ({"ecc_uncorrected": 2}, "uncorrected_ecc", WARNING, "2 uncorrected ECC errors"),
        ({"lost": True}, "lost", FAULT, "-8012"),
    ],
    "cambricon": [
        ({"health": 0}, "driver_fault", FAULT, "marks the card as faulty"),
        ({"device_state": 0}, "driver_fault", FAULT, "marks the card as faulty"),
        ({"driver_state": 6}, "driver_not_ready", FAULT, "resetting"),
        ({"driver_state": 7}, "driver_fault", FAULT, "failed to reset"),
        ({"lost": True}, "driver_fault", FAULT, "reset the card"),
        ({"row_remap_pending": True}, "row_remap_pending", FAULT, "reload the driver"),
        ({"row_remap_failed": True}, "row_remap_failed", FAULT, "replace the card"),
        ({"retirement_pending": True}, "page_retirement_pending", FAULT, "stop the job"),
        ({"retirement_failed": True}, "page_retirement_failed", FAULT, "reload the driver"),
        ({"ecc_uncorrected": 1}, "uncorrected_ecc", WARNING, "1 uncorrected ECC error;"),
        (incident(26, 10, "Chip at 97 C."), "overheated", WARNING, "Chip at 97 C; check"),
        (incident(15, 20) | {"ecc_uncorrected": 1}, "uncorrected_ecc", FAULT, "incident 15"),
        (incident(19, 10) | {"row_remap_pending": True}, "row_remap_pending", FAULT, "row waits"),
        (incident(6, 20), "pcie_link_narrow", WARNING, "reseat"),
        (incident(99, 20, ""), "driver_fault", FAULT, "incident 99"),
    ],
    "metax": [
        ({"unavailable_reason": "HBM fault"}, "unavailable", FAULT, "HBM fault"),
        ({"sram_ecc_uncorrected": 2}, "uncorrected_ecc", FAULT, "2 uncorrected"),
        ({"limited": True}, "driver_fault", FAULT, "limited"),
    ],
    "mthreads": [
        ({"retirement_pending": 1}, "page_retirement_pending", FAULT, "reboot"),
        ({"ecc_uncorrected": 3}, "uncorrected_ecc", FAULT, "3 uncorrected"),
    ],
    "hygon": [
        ({"ecc_uncorrected": 1}, "uncorrected_ecc", FAULT, "error in UMC;"),
        ({"gfx_ecc_uncorrected": 2, "sdma_ecc_uncorrected": 1}, "uncorrected_ecc", FAULT, "3 unc"),
        ({"gfx_ecc_uncorrected": 1}, "uncorrected_ecc", FAULT, "in GFX;"),
        ({"retired_pages": 300, "pending_pages": 2}, "page_retirement_pending", FAULT, "2 damaged"),
        ({"unreservable_pages": 1}, "page_retirement_failed", FAULT, "1 damaged memory page;"),
    ],
    "iluvatar": [
        ({"health_mask": 0x1}, "hub_error", FAULT, "system hub"),
        ({"health_mask": 0x2}, "memory_controller_error", FAULT, "reset"),
        ({"health_mask": 0x4}, "overheated", FAULT, "cooling"),
        ({"health_mask": 0x8}, "overvoltage", FAULT, "power supply"),
        ({"health_mask": 0x10}, "ecc_error", FAULT, "ECC"),
        ({"health_mask": 0x20}, "memory_error", FAULT, "reset"),
        ({"health_mask": 0x40}, "pcie_error", FAULT, "reseat"),
        ({"health_mask": 0x300}, "driver_fault", FAULT, "0x300"),
        ({"ecc_uncorrected": 1}, "uncorrected_ecc", FAULT, "1 uncorrected"),
    ],
}


def codes(card):
    return [issue["code"] for issue in card["healthIssues"]]


@pytest.mark.parametrize(
    ("vendor", "options"), [*((vendor, {}) for vendor in ISSUES), ("ascend", {"api": "dcmiv2"})]
)
def test_one_reading_names_each_issue_on_its_own_card(simulate, vendor, options):
    given = [{"ecc_corrected": 50}, *(case[0] for case in ISSUES[vendor])]
    healthy, *others = cards(simulate(**{vendor: {"cards": given, **options}}))
    assert (healthy["healthIssues"], healthy["unhealthy"]) == ([], False)
    for card, (_, code, severity, words) in zip(others, ISSUES[vendor], strict=True):
        (issue,) = card["healthIssues"]
        assert (issue["code"], issue["severity"]) == (code, severity)
        assert words in issue["detail"]
        assert card["unhealthy"] is (severity == FAULT)


@pytest.mark.parametrize(
    ("vendor", "key", "good", "bad"),
    [
        ("ascend", "health", 0, 3),
        ("cambricon", "driver_state", 4, 6),
        ("cambricon", "lost", False, True),
        ("metax", "unavailable_reason", None, "resetting"),
        ("mthreads", "retirement_pending", 0, 1),
        ("hygon", "pending_pages", 0, 1),
        ("iluvatar", "health_mask", 0, 4),
    ],
)
def test_a_fault_ends_when_the_card_recovers(simulate, vendor, key, good, bad):
    machine = simulate(**{vendor: {"cards": [{key: bad}]}})
    with series(machine) as lines:
        lines.until(lambda line: line["accelerators"][0]["unhealthy"] is True)
        machine.scenario[vendor]["cards"][0][key] = good
        machine.update()
        line = lines.until(lambda line: line["accelerators"][0]["unhealthy"] is False)
    assert line["accelerators"][0]["healthIssues"] == []


def test_pages_that_were_retired_are_no_issue(simulate):
    (card,) = cards(simulate(hygon={"cards": [{"retired_pages": 40}]}))
    assert (card["healthIssues"], card["unhealthy"]) == ([], False)


@pytest.mark.parametrize(
    ("vendor", "symbol", "error", "damage"),
    [
        ("cambricon", "cndevGetRepairStatus", 7, {"health": 0}),
        ("cambricon", "cndevGetCardHealthStateV2", 7, {"health": 0}),
        ("metax", "mxSmlGetTotalEccErrors", 4, {"unavailable_reason": "HBM"}),
        ("mthreads", "mtmlMemoryGetRetiredPagesPendingStatus", 2, {"ecc_uncorrected": 1}),
        ("hygon", "rsmi_dev_memory_reserved_pages_get", 16, {"ecc_uncorrected": 1}),
        ("iluvatar", "ixmlDeviceGetEccErros", 999, {"health_mask": 1}),
    ],
)
def test_a_source_that_fails_leaves_health_unknown_and_a_missing_one_does_not(
    simulate, vendor, symbol, error, damage
):
    failing = {"cards": [{}, damage], "faults": [{"symbol": symbol, "code": error}]}
    unknown, damaged = cards(simulate(**{vendor: failing}))
    assert why(unknown, "unhealthy") == why(unknown, "healthIssues") == "driver_error"
    assert damaged["unhealthy"] is True
    listed = cards(simulate(**{vendor: {"cards": [{}, damage], "missing": [symbol]}}))
    assert [card["unhealthy"] for card in listed] == [False, True]


@pytest.mark.parametrize("header", ["2022-10", "2024-10"])
def test_older_cambricon_libraries_show_pending_repairs_too(simulate, header):
    given = [{}, {"row_remap_pending": True, "retirement_pending": True}]
    listed = cards(simulate(cambricon={"header": header, "cards": given}))
    assert list(map(codes, listed)) == [[], ["row_remap_pending", "page_retirement_pending"]]


def test_a_narrow_link_that_cambricon_also_reports_is_one_issue(simulate):
    given = incident(6, 10) | {"address": "0000:0e:00.0", "pcie_width": 4}
    files = {"/sys/bus/pci/devices/0000:0e:00.0/max_link_width": "16"}
    (card,) = cards(simulate(cambricon={"cards": [given]}, files=files))
    assert codes(card) == ["pcie_link_narrow"]


def test_metax_without_a_state_call_goes_by_the_reason_code(simulate):
    given = [{}, {"unavailable_reason": "HBM fault"}]
    listed = cards(simulate(metax={"cards": given, "missing": ["mxSmlGetDeviceState"]}))
    assert list(map(codes, listed)) == [[], ["unavailable"]]


ZEROS = {
    "temperature_celsius": "temperatureCelsius",
    "memory_clock_mhz": "memoryClockMegahertz",
    "sm_max_clock_mhz": "coresClockMaxMegahertz",
    "power_milliwatts": "powerUsageWatts",
}
MEMORY_SENSOR = {"memory_temperature_celsius": "memoryTemperatureCelsius"}
LIMIT = {"power_limit_milliwatts": "powerLimitWatts"}
TOP_MEMORY_CLOCK = {"memory_max_clock_mhz": "memoryClockMaxMegahertz"}
MORE_ZEROS = {
    "ascend": MEMORY_SENSOR,
    "cambricon": MEMORY_SENSOR | LIMIT,
    "metax": MEMORY_SENSOR | LIMIT | TOP_MEMORY_CLOCK,
    "mthreads": TOP_MEMORY_CLOCK,
    "iluvatar": LIMIT | TOP_MEMORY_CLOCK,
    "hygon": MEMORY_SENSOR
    | LIMIT
    | TOP_MEMORY_CLOCK
    | {"junction_celsius": "temperatureCelsius", "sm_clock_mhz": "coresClockMegahertz"},
}


@pytest.mark.parametrize("vendor", MORE_ZEROS)
def test_the_zero_of_a_missing_sensor_is_absent(simulate, vendor):
    figures = ZEROS | MORE_ZEROS[vendor]
    (card,) = cards(simulate(**{vendor: {"cards": [dict.fromkeys(figures, 0)]}}))
    assert {key: card[key] for key in figures.values()} == dict.fromkeys(figures.values())
    assert {why(card, key) for key in figures.values()} == {"unsupported"}
    assert card["coresUtilizationPercent"] == 0


def test_hygons_junction_stands_in_for_an_edge_sensor_that_reads_0(simulate):
    (card,) = cards(simulate(hygon={"cards": [{"temperature_celsius": 0}]}))
    assert card["temperatureCelsius"] == 52


def test_metax_names_the_power_cap_only_on_a_card_that_it_holds_back(simulate):
    capped = {"throttle_mask": 0x4, "power_limit_milliwatts": 350_000}
    idle = capped | {"power_milliwatts": 55_000, "utilization_percent": 0}
    busy = capped | {"power_milliwatts": 348_000, "utilization_percent": 99}
    listed = cards(simulate(metax={"cards": [idle, busy]}))
    assert [card["throttleReasons"] for card in listed] == [[], ["power_cap"]]


@pytest.mark.parametrize("vendor", ISSUES)
def test_no_process_reads_0_on_a_busy_card_where_none_is_seen_to_work(simulate, vendor):
    (card,) = cards(
        simulate(**{vendor: {"cards": [{"utilization_percent": 90, "processes": [{}]}]}})
    )
    assert why(card["processes"][0], "coresUtilizationPercent") == "unsupported"


def test_iluvatars_unnamed_throttle_bits_mean_nothing_on_an_idle_chip(simulate):
    given = [{"throttle_mask": 0x1, "utilization_percent": busy} for busy in (0, 90)]
    idle, busy = cards(simulate(iluvatar={"cards": given}))
    assert (why(idle, "throttleReasons"), busy["throttleReasons"]) == ("unsupported", ["0x1"])
