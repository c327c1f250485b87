"""An amdgpu card's identity and figures, from the kernel's files."""

import pytest

from support import GIB, MIB, backend, cards, read, series, text, why

ADDRESS = "0000:43:00.0"
FOLDER = f"/sys/bus/pci/devices/{ADDRESS}"
BUSY = {
    "memory_used_bytes": 5 * GIB + 4096,
    "utilization_percent": 37,
    "memory_activity_percent": 11,
    "temperature_celsius": 61,
    "memory_temperature_celsius": 48,
    "power_milliwatts": 412_000,
    "sm_clock_mhz": 1725,
    "memory_clock_mhz": 1100,
    "pcie_generation": 4,
    "pcie_width": 8,
}
BUSY_FIGURES = {
    "coresUtilizationPercent": 37,
    "memoryControllerUtilizationPercent": 11,
    "temperatureCelsius": 61,
    "memoryTemperatureCelsius": 48,
    "powerUsageWatts": 412,
    "coresClockMegahertz": 1725,
    "memoryClockMegahertz": 1100,
    "pcieGeneration": 4,
    "pcieWidthLanes": 8,
}


@pytest.fixture
def one(simulate):
    def read_card(files=None, **keys):
        files = {f"{FOLDER}/{name}": content for name, content in (files or {}).items()}
        (card,) = cards(simulate(amd={"cards": [{"address": ADDRESS, **keys}]}, files=files))
        return card

    return read_card


def test_every_figure_has_its_unit(one):
    card = one(**BUSY, fan_rpm=1450, fan_percent=40, ecc_corrected=7, numa_node=1)
    expected = BUSY_FIGURES | {
        "id": "GPU-0cee36ddc4255115",
        "manufacturer": "amd",
        "index": 0,
        "name": "AMD Instinct MI300X OAM",
        "busAddress": ADDRESS,
        "driver": "amdgpu",
        "driverVersion": "6.12.12",
        "serial": "692351001100",
        "numaNode": 1,
        "memoryKind": "dedicated",
        "memoryTotalBytes": 196592 * MIB,
        "memoryUsedBytes": 5 * GIB + 4096,
        "memoryFreeBytes": 196592 * MIB - 5 * GIB - 4096,
        "powerLimitWatts": 750,
        "energyJoules": 86_400_000,
        "coresClockMaxMegahertz": 2100,
        "memoryClockMaxMegahertz": 1300,
        "fanRpm": 1450,
        "fanPercent": 40,
        "pcieGenerationMax": 5,
        "pcieWidthMaxLanes": 16,
        "eccCorrectedErrors": 7,
        "eccUncorrectedErrors": 0,
        "unhealthy": False,
        "partitions": [],
        "processes": [],
    }
    assert {key: card[key] for key in expected} == expected


@pytest.mark.parametrize("revision", ["1.0", "1.1", "1.2", "1.3", "1.4", "1.5"])
def test_gpu_metrics_serves_where_the_other_files_are_missing(one, revision):
    card = one(**BUSY, metrics_revision=revision, has_sensor_files=False)
    assert {key: card[key] for key in BUSY_FIGURES} == BUSY_FIGURES


def test_all_ones_and_a_power_of_zero_in_gpu_metrics_are_absent(one):
    card = one(has_sensor_files=False, utilization_percent=None, power_milliwatts=0)
    assert why(card, "coresUtilizationPercent") == why(card, "powerUsageWatts") == "unsupported"


def test_an_unknown_revision_is_skipped_and_the_clock_tables_serve(one):
    card = one(metrics_revision="2.1", has_sensor_files=False)
    assert why(card, "temperatureCelsius") == why(card, "energyJoules") == "unsupported"
    assert "revision 2.1" in card["absent"]["throttleReasons"]["detail"]
    assert card["coresClockMegahertz"] == 132  # The line of deep sleep.


def test_a_file_that_failed_is_not_papered_over(one):
    assert why(one({"gpu_busy_percent": "x"}), "coresUtilizationPercent") == "invalid_data"


@pytest.mark.parametrize(
    ("mask", "reasons"), [(0, []), (1 | 1 << 36, ["power_cap", "hardware_thermal"])]
)
def test_throttle_reasons(one, mask, reasons):
    assert one(metrics_revision="1.3", throttle_mask=mask)["throttleReasons"] == reasons


def test_health_is_known_only_with_ras(one):
    assert one(ecc_uncorrected=2)["unhealthy"] is True
    assert why(one(ecc_uncorrected=None), "unhealthy") == "unsupported"
    recovering = one({"ras/umc_err_count": "Query currently inaccessible\n"})
    assert why(recovering, "eccUncorrectedErrors") == "driver_error"


def test_the_id_falls_back_to_kfd_and_then_to_the_address(one):
    assert one({"unique_id": None})["id"] == "GPU-0cee36ddc4255115"
    assert one(uuid=None)["id"] == f"amd-{ADDRESS}"


@pytest.mark.parametrize("missing", ["in_drm", "in_sysfs"])
def test_a_card_in_one_half_of_sysfs_is_read_with_its_processes(simulate, missing):
    card = {missing: False, "processes": [{"memory_bytes": GIB + 4096, "sm_percent": 25}]}
    snapshot = read(simulate(amd={"cards": [card]}))
    (card,) = snapshot["accelerators"]
    assert (card["manufacturer"], card["index"], card["temperatureCelsius"]) == ("amd", 0, 42)
    assert card["pciId"] == "1002:74a1"
    (row,) = card["processes"]
    assert (row["memoryUsedBytes"], row["coresUtilizationPercent"]) == (GIB + 4096, 25)
    assert [backend(snapshot, name)["state"] for name in ("amd", "drm")] == ["ok", "not_present"]


def test_cards_are_numbered_in_bus_order_wherever_they_were_found(simulate):
    found = cards(simulate(amd={"cards": [{"in_sysfs": False}, {}, {"in_drm": False}]}))
    assert [card["index"] for card in found] == [0, 1, 2]
    assert [card["busAddress"][5:7] for card in found] == ["1a", "1d", "20"]


def test_a_sleeping_card_is_not_woken(simulate):
    """Each file that would wake it hangs."""
    waking = ("gpu_*", "*_busy_*", "pp_*", "umc_*", "current_*", "*_input", "power1_*")
    faults = [{"symbol": name, "action": "hang"} for name in waking]
    (card,) = cards(simulate(amd={"cards": [{"suspended": True}], "faults": faults}))
    for key in ("temperatureCelsius", "energyJoules", "unhealthy", "coresClockMaxMegahertz"):
        assert why(card, key) == "suspended"
    assert card["memoryUsedBytes"] == 284 * MIB


@pytest.mark.parametrize(("action", "reason"), [("hang", "timed_out"), ("crash", "driver_error")])
def test_a_faulty_card_costs_the_other_nothing(simulate, action, reason):
    section = {"cards": [{"processes": [{}]}, {}], "faults": [{"card": 1, "action": action}]}
    snapshot = read(simulate(amd=section), "--timeout", 2)
    healthy, faulty = snapshot["accelerators"]
    assert healthy["processes"][0]["memoryUsedBytes"] == GIB
    assert why(faulty, "memoryUsedBytes") == reason
    assert backend(snapshot, "amd")["state"] == "degraded"


def test_a_card_that_leaves_is_lost_and_keeps_its_id(simulate):
    machine = simulate(amd={"cards": [{}, {}]})
    with series(machine) as readings:
        before = readings.until(lambda s: len(s["accelerators"]) == 2)["accelerators"][1]
        machine.scenario["amd"]["cards"][1] |= {"in_sysfs": False, "in_drm": False}
        machine.update()
        after = readings.until(lambda s: s["accelerators"][-1]["unhealthy"])["accelerators"]
    assert (after[1]["id"], why(after[1], "memoryUsedBytes")) == (before["id"], "device_lost")


def test_doctor_shows_what_each_file_answered(simulate):
    report = text(
        simulate(amd={"cards": [{"metrics_revision": "2.1", "processes": [{}]}]}), "doctor"
    )
    for expected in ("amd: ok", "revision 2.1 is not known", "cu_occupancy", "topology/nodes"):
        assert expected in report
