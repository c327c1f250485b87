"""An amdgpu card's identity and figures, from the kernel's files."""

import errno
import os

import pytest

from accelscope.appraisal.telemetry import Telemetry
from accelscope.host import files as host_files
from accelscope.host.files import Host
from accelscope.sampling.settings import Settings
from accelscope.vendors.amd.driver import open_driver
from drm.bench import Bench
from drm.tree import Tree, write
from simulator.vendors.amd import VENDOR
from simulator.vendors.amd.metrics import table_of
from support import GIB, MIB, backend, cards, read, series, text, why

pytestmark = pytest.mark.slow_after_first

ADDRESS = "0000:43:00.0"
FOLDER = f"/sys/bus/pci/devices/{ADDRESS}"
UNKNOWN_TABLE = "\x04\x00\x09\x01"
RADEON = {"pci_device": 0x744C, "metrics_revision": "1.3"}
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
        "vbiosVersion": "113-M3000100-102",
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


@pytest.mark.parametrize("revision", [f"1.{minor}" for minor in range(10)])
def test_gpu_metrics_serves_where_the_other_files_are_missing(one, revision):
    card = one(**BUSY, metrics_revision=revision, has_sensor_files=False)
    assert {key: card[key] for key in BUSY_FIGURES} == BUSY_FIGURES
    assert card["energyJoules"] == (86_400_000 if revision >= "1.4" else None)


@pytest.mark.parametrize(
    ("revision", "load", "watts"),
    [
        ("2.0", 37, None),
        ("2.1", 37, 9.5),
        ("2.2", None, None),
        ("2.3", None, 9.5),
        ("2.4", 37, 9.5),
        ("3.0", 37, 9.5),
    ],
)
def test_an_apus_table_has_units_of_its_own(one, revision, load, watts):
    card = one(
        **BUSY | {"power_milliwatts": 9500}, metrics_revision=revision, has_sensor_files=False
    )
    assert (card["coresUtilizationPercent"], card["powerUsageWatts"]) == (load, watts)
    assert (card["temperatureCelsius"], card["coresClockMegahertz"]) == (61, 1725)
    assert card["memoryClockMegahertz"] == 1100


def test_all_ones_and_a_power_of_zero_in_gpu_metrics_are_absent(one):
    card = one(has_sensor_files=False, utilization_percent=None, power_milliwatts=0)
    assert why(card, "coresUtilizationPercent") == why(card, "powerUsageWatts") == "unsupported"


def test_an_unknown_revision_is_skipped_and_the_clock_tables_serve(one):
    card = one({"gpu_metrics": UNKNOWN_TABLE}, has_sensor_files=False)
    assert why(card, "temperatureCelsius") == why(card, "energyJoules") == "unsupported"
    assert "revision 9.1" in card["absent"]["throttleReasons"]["detail"]
    assert card["coresClockMegahertz"] == 132  # The line of deep sleep.


def test_a_file_that_failed_is_not_papered_over(one):
    assert why(one({"gpu_busy_percent": "x"}), "coresUtilizationPercent") == "invalid_data"


@pytest.mark.parametrize(
    ("mask", "reasons"), [(0, []), (1 | 1 << 36, ["power_cap", "hardware_thermal"])]
)
def test_throttle_reasons(one, mask, reasons):
    card = one(**BUSY, metrics_revision="1.3", throttle_mask=mask)
    assert card["throttleReasons"] == reasons


@pytest.mark.parametrize(
    ("bit", "edge", "limit", "reasons"),
    [
        (36, 32, None, []),
        (36, 91, 110, []),
        (36, 91, 100, ["hardware_thermal"]),
        (36, 101, None, ["hardware_thermal"]),
        (35, 32, None, []),
        (34, 101, None, []),
        (44, 32, None, ["hardware_thermal"]),
    ],
)
def test_a_sensors_throttle_bit_counts_only_near_its_limit(one, bit, edge, limit, reasons):
    """The hotspot is 9 degrees above the edge. Bit 44 is a regulator's, which has no sensor."""
    files = {"hwmon/hwmon0/temp2_crit": f"{limit}000"} if limit else {}
    card = one(files, **RADEON, throttle_mask=1 << bit, temperature_celsius=edge)
    assert card["throttleReasons"] == reasons


def test_an_apus_cpu_limits_are_not_the_gpus(one):
    card = one(**BUSY, metrics_revision="2.2", throttle_mask=1 << 4 | 1 << 21 | 1 << 33)
    assert card["throttleReasons"] == ["power_cap"]


@pytest.mark.parametrize(("revision", "power"), [("1.6", "ppt"), ("1.9", "ppt"), ("3.0", "spl")])
def test_a_throttle_counter_counts_only_while_it_rises(tmp_path, revision, power):
    tree, bench = Tree(tmp_path), Bench(tmp_path)
    bench.driver = open_driver(Host(str(tmp_path)), {})
    folder = tree.device("amdgpu", ids=("0x1002", "0x74a1"))

    def reasons(cycles, **counters):
        counters["cycles"] = cycles
        card = VENDOR.card(0) | BUSY | {"metrics_revision": revision, "throttle_counters": counters}
        write(folder, {"gpu_metrics": table_of(card)})
        return bench.read().figures["throttle_reasons"]

    assert reasons(10, prochot=7).reason == "no_baseline"
    assert reasons(20, prochot=7) == ()
    assert reasons(30, prochot=7, **{power: 4}) == ("power_cap",)
    assert reasons(40, prochot=7, socket_thm=1, **{power: 4}) == ("hardware_thermal",)
    assert reasons(5, prochot=1).reason == "no_baseline"
    assert reasons(1) == ()


@pytest.mark.parametrize(
    ("now", "issues"), [((3, 8), []), ((1, 1), []), ((3, 4), ["pcie_link_narrow"])]
)
def test_the_driver_tells_the_slots_link_and_which_narrow_one_saves_power(one, now, issues):
    link = {"pcie_max_generation": 3, "pcie_max_width": 8, "pcie_idle_width": 1}
    card = one(**RADEON, **link, pcie_generation=now[0], pcie_width=now[1])
    assert (card["pcieGeneration"], card["pcieWidthLanes"]) == now
    assert (card["pcieGenerationMax"], card["pcieWidthMaxLanes"]) == (3, 8)
    assert [issue["code"] for issue in card["healthIssues"]] == issues


def test_the_link_inside_the_card_is_never_given_for_the_slots(one):
    card = one(metrics_revision=None, pcie_idle_width=1, pcie_width=4)
    assert why(card, "pcieWidthLanes") == why(card, "pcieGeneration") == "unsupported"


def test_a_card_before_vega_has_no_switch_and_prints_fixed_widths(one):
    files = {"pp_dpm_pcie": "0: 2.5GT/s, x8\n1: 8.0GT/s, x16 *\n"}
    assert one(files, pci_device=0x67DF, pcie_width=4)["pcieWidthLanes"] == 4


@pytest.mark.parametrize(
    ("keys", "code", "is_fault"),
    [
        ({"uncorrected_by_block": {"xgmi_wafl": 1}}, "uncorrected_ecc", True),
        ({"bad_pages": "RP"}, "page_retirement_pending", True),
        ({"bad_pages": "FR"}, "page_retirement_failed", True),
        ({"ecc_deferred": 2, "bad_pages": "RR"}, "deferred_ecc", False),
    ],
)
def test_health_issues(one, keys, code, is_fault):
    card = one(**keys)
    assert [issue["code"] for issue in card["healthIssues"]] == [code]
    assert card["unhealthy"] is is_fault


def test_a_block_that_does_not_answer_hides_no_other_blocks_fault(one):
    card = one({"ras/gfx_err_count": "Query currently inaccessible\n"}, ecc_uncorrected=1)
    assert (card["unhealthy"], why(card, "eccUncorrectedErrors")) == (True, "driver_error")


@pytest.mark.parametrize("code", [errno.EPERM, errno.EBUSY])
@pytest.mark.parametrize(("state", "is_resetting"), [("active", True), ("resuming", False)])
def test_an_awake_card_that_refuses_is_resetting(tmp_path, monkeypatch, code, state, is_resetting):
    def read_bytes(path):
        if path.endswith("gpu_busy_percent"):
            raise OSError(code, os.strerror(code))
        return real(path)

    real = host_files.read_bytes
    monkeypatch.setattr(host_files, "read_bytes", read_bytes)
    Tree(tmp_path).device("amdgpu", ids=("0x1002", "0x74a1"), files={"power/runtime_status": state})
    bench = Bench(tmp_path)
    bench.driver = open_driver(Host(str(tmp_path)), {})
    assert (bench.read().figures["unhealthy"] is True) == is_resetting


@pytest.mark.parametrize(("card_percent", "load"), [(25, 0), (100, None)])
def test_no_occupancy_is_idle_only_if_the_others_explain_the_cards_load(one, card_percent, load):
    processes = [{"sm_percent": 25}, {"sm_percent": 0}]
    rows = one(utilization_percent=card_percent, processes=processes)["processes"]
    assert [row["coresUtilizationPercent"] for row in rows] == [25, load]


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


@pytest.mark.slow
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
    section = {"cards": [{"address": ADDRESS, "processes": [{}]}]}
    report = text(simulate(amd=section, files={f"{FOLDER}/gpu_metrics": UNKNOWN_TABLE}), "doctor")
    for expected in ("amd: ok", "revision 9.1 is not known", "cu_occupancy", "topology/nodes"):
        assert expected in report


def test_an_appraisal_sees_no_throttle_on_a_cool_radeon(simulate):
    machine = simulate(amd={"cards": [RADEON | {"throttle_mask": 1 << 36}]})
    with Telemetry(Settings(str(machine.root), 30)) as watch:
        reading = watch.reading(watch.snapshot.accelerators[0].id, fresh=True)
    assert (reading.throttle_reasons, reading.is_at_slowdown) == ((), False)
