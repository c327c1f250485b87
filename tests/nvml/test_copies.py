"""What holds alike for the libraries that copy NVML."""

import json
import subprocess
import sys

import pytest

from support import GIB, backend, cards, environment, read, run, series, text, why

pytestmark = pytest.mark.slow

LIBRARIES = {"thead": "libhgml.so", "iluvatar": "libixml.so"}
HOMES = {"thead": "PPU_HOME", "iluvatar": "COREX_HOME"}
FAULTS = {
    "device_lost": {"action": "return", "code": 15},
    "timed_out": {"action": "hang"},
    "crashed": {"action": "crash"},
}
LIST, SAMPLES = "*GetComputeRunningProcesses*", "*GetProcessUtilization"
OPEN_THRICE = """
import importlib, json, sys
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.model.reading import CardRequest, Round

def total(driver):
    if isinstance(driver, Absent):
        return driver.reason
    request = CardRequest("0", Round(0, ("0",), False, False), None, {}, lambda identity: None)
    return driver.read(request).figures["memory_total_bytes"]

module = importlib.import_module(f"accelscope.vendors.{sys.argv[1]}.driver")
drivers = [module.open_driver(Host(sys.argv[2]), {}) for _ in range(3)]
totals = [total(driver) for driver in drivers]
drivers[1].close()
print(json.dumps([*totals, total(drivers[2])]))
"""


@pytest.fixture(params=LIBRARIES)
def vendor(request):
    return request.param


@pytest.fixture
def machine_with(simulate, vendor):
    def make(*listed, host=(), **section):
        return simulate(
            **{vendor: {"cards": list(listed), **section}}, **dict(host), log_calls=True
        )

    return make


def addresses(machine, vendor):
    return [card["address"] for card in machine.scenario[vendor]["cards"]]


def test_the_plainest_scenario_gives_two_healthy_cards(machine_with, vendor):
    machine = machine_with({"processes": [{"memory_bytes": "1 GiB"}]}, {})
    snapshot = read(machine)
    first, second = snapshot["accelerators"]
    assert backend(snapshot, vendor)["state"] == "ok"
    assert first["id"] != second["id"]
    assert (first["unhealthy"], second["processes"]) == (False, [])
    assert (first["processes"][0]["name"], first["memoryUsedBytes"]) == ("python", GIB)
    assert not any(call.bad_handle for call in machine.calls())


@pytest.mark.parametrize(
    ("code", "reason"),
    [(3, "unsupported"), (4, "permission"), (13, "no_symbol"), (999, "driver_error")],
)
def test_a_refusal_costs_only_its_figure(machine_with, code, reason):
    faults = [{"symbol": symbol, "code": code} for symbol in ("*PowerUsage", "*MemoryInfo*", LIST)]
    (card,) = cards(machine_with({"processes": [{}]}, faults=faults))
    for key in ("powerUsageWatts", "memoryUsedBytes", "memoryKind", "processes"):
        assert why(card, key) == reason
    assert card["temperatureCelsius"] == 34


@pytest.mark.parametrize(("code", "reason"), [(3, "unsupported"), (999, "driver_error")])
def test_a_failed_sample_query_is_not_idle(machine_with, code, reason):
    busy = {"processes": [{"sm_percent": 40}]}
    (card,) = cards(machine_with(busy, faults=[{"symbol": SAMPLES, "code": code}]))
    (process,) = card["processes"]
    assert (why(process, "coresUtilizationPercent"), process["memoryUsedBytes"]) == (reason, GIB)
    assert f"returned {code}" in process["absent"]["coresUtilizationPercent"]["detail"]


def test_missing_symbols_are_named_as_the_vendor_spells_them(machine_with, vendor):
    (card,) = cards(machine_with({}, missing=["*GetTemperature*", LIST]))
    assert why(card, "temperatureCelsius") == why(card, "processes") == "no_symbol"
    prefix = "hgml" if vendor == "thead" else "nvml"
    assert f"{prefix}DeviceGetTemperature" in card["absent"]["temperatureCelsius"]["detail"]


def test_a_long_list_is_read_whole_and_an_endless_one_is_truncated(machine_with):
    sizes = [n * 4097 for n in range(700)]
    many = {"processes": [{"exists": False, "memory_bytes": size} for size in sizes]}
    endless = {"symbol": LIST, "card": 1, "action": "grow"}
    whole, cut = cards(machine_with(many, {"processes": [{}]}, faults=[endless]))
    assert sorted(process["memoryUsedBytes"] for process in whole["processes"]) == sizes
    assert why(cut, "processes") == "truncated"


def test_the_mark_for_no_figure_is_not_a_size(machine_with):
    (card,) = cards(machine_with({"processes": [{"memory_bytes": None}]}))
    assert why(card["processes"][0], "memoryUsedBytes") == "invalid_data"


def test_in_a_container_only_a_holder_of_the_vendors_nodes_is_named(machine_with):
    listed = [{"pid": 700}, {"pid": 701, "holds_device": False}]
    (card,) = cards(machine_with({"processes": listed}, host={"pid_namespace": "nested"}))
    holder, stranger = card["processes"]
    assert (holder["name"], why(stranger, "name")) == ("python", "other_namespace")


@pytest.mark.parametrize("expected", FAULTS)
def test_one_faulty_card_costs_the_others_nothing(machine_with, vendor, expected):
    machine = machine_with({}, {}, {}, faults=[{"card": 1, **FAULTS[expected]}])
    snapshot = read(machine, "--timeout", 3)
    listed = snapshot["accelerators"]
    assert [card["temperatureCelsius"] for card in listed] == [34, None, 34]
    assert why(listed[1], "processes") == expected
    assert [card["busAddress"] for card in listed] == addresses(machine, vendor)
    assert backend(snapshot, vendor)["state"] == "degraded"


def test_two_cards_that_give_no_address_are_not_paired_by_bus_order(machine_with, vendor):
    lost = [{"address": f"0000:{bus}:00.0", "lost": True} for bus in ("90", "10")]
    listed = cards(machine_with(*lost, {}))
    assert [card["id"] for card in listed[:2]] == [f"{vendor}-0", f"{vendor}-1"]
    assert [why(card, "busAddress") for card in listed[:2]] == ["device_lost"] * 2


@pytest.mark.parametrize("sleepers", [[0], [1], [0, 2]])
def test_a_sleeping_card_is_not_touched_wherever_it_is_on_the_bus(machine_with, vendor, sleepers):
    places = ["0000:90:00.0", "0000:10:00.0", "0000:50:00.0"]
    machine = machine_with(*({"address": places[n], "suspended": n in sleepers} for n in range(3)))
    snapshot = read(machine)
    for index, card in enumerate(snapshot["accelerators"]):
        assert card["busAddress"] in (places[index], None)
        assert card["temperatureCelsius"] == (None if index in sleepers else 34)
    assert {why(snapshot["accelerators"][n], "processes") for n in sleepers} == {"suspended"}
    assert {call.card for call in machine.calls()}.isdisjoint(sleepers)
    assert not backend(snapshot, vendor).get("detail")


def test_a_card_that_cannot_be_told_from_a_sleeper_says_so(machine_with):
    machine = machine_with({"suspended": True}, {}, missing=["*ByPciBusId*"])
    assert "cannot be told" in cards(machine)[1]["absent"]["processes"]["detail"]
    assert 0 not in {call.card for call in machine.calls()}


def test_a_card_that_is_lost_later_keeps_its_id_and_no_figure(machine_with, vendor):
    machine = machine_with({}, {"uuid": "GPU-b"})
    with series(machine) as lines:
        lines.until(lambda line: all(card["processes"] == [] for card in line["accelerators"]))
        machine.scenario[vendor]["cards"][1]["lost"] = True
        machine.update()
        line = lines.until(lambda line: line["accelerators"][1]["memoryTotalBytes"] is None)
    lost = line["accelerators"][1]
    assert (lost["id"], why(lost, "memoryTotalBytes")) == ("GPU-b", "device_lost")


@pytest.mark.parametrize("ids", [{}, {"pci_vendor": 0x6001}], ids=["as NVML", "an odd id"])
def test_a_card_that_sysfs_lacks_is_shown(machine_with, ids):
    assert len(cards(machine_with({"in_sysfs": False, **ids}))) == 1


def test_sysfs_gives_the_link_where_the_library_does_not(machine_with):
    folder = "/sys/bus/pci/devices/0000:10:00.0"
    files = {f"{folder}/current_link_speed": "8.0 GT/s PCIe\n", f"{folder}/max_link_width": "4\n"}
    given = {"address": "0000:10:00.0", "pcie_generation": None, "pcie_width": None}
    (card,) = cards(machine_with(given, host={"files": files}))
    assert (card["pcieGeneration"], card["pcieWidthMaxLanes"]) == (3, 16)
    assert why(card, "pcieWidthLanes") == "unsupported"


@pytest.mark.parametrize(
    ("code", "expected"), [(4, "permission"), (9, "driver_error"), (18, "version_mismatch")]
)
def test_nothing_is_called_after_a_failed_init(machine_with, vendor, code, expected):
    machine = machine_with({}, faults=[{"symbol": "*Init*", "code": code}])
    state = backend(read(machine), vendor)
    assert (state["state"], state["reason"]) == ("failed", expected)
    assert {call.symbol[4:] for call in machine.calls()} == {"", "Init_v2"}  # "" is "load".


@pytest.mark.parametrize(
    ("fault", "first"),
    [({"code": 9, "times": 1}, "driver_error"), ({"code": 5, "after": 2}, GIB)],
    ids=["after a failure", "already initialised"],
)
def test_opening_again_in_one_process_is_safe(machine_with, vendor, fault, first):
    machine = machine_with({"memory_total_bytes": GIB}, faults=[{"symbol": "*Init*", **fault}])
    command = [sys.executable, "-c", OPEN_THRICE, vendor, machine.root]
    printed = subprocess.check_output(command, env=environment(machine))
    assert json.loads(printed) == [first, GIB, GIB, GIB]


def test_the_library_is_found_under_the_vendors_variable(machine_with, vendor):
    machine = machine_with({}, library_folder="sdk/lib")
    assert backend(read(machine), vendor)["reason"] == "no_library"
    assert cards(machine, env={HOMES[vendor]: str(machine.folder / "sdk")})[0]["processes"] == []


@pytest.mark.parametrize("library", ["absent", "broken"])
def test_doctor_names_a_card_without_its_library(machine_with, vendor, library):
    machine = machine_with({}, library=library)
    report = backend(json.loads(run(machine, "doctor", "--json").stdout), vendor)
    assert (report["state"], report["reason"]) == ("failed", "no_library")
    assert LIBRARIES[vendor] in report["detail"]
    assert addresses(machine, vendor)[0] in report["cards"][0]
    assert report["advice"][0].startswith("Install ")


def test_doctor_lists_exactly_the_calls_that_were_made(machine_with, vendor):
    machine = machine_with({"processes": [{}]})
    report = backend(json.loads(text(machine, "doctor", "--json")), vendor)
    answers = {answer["source"]: answer["answer"] for answer in report["answers"]}
    assert answers.pop(LIBRARIES[vendor]).startswith("loaded from ")
    called = {call.symbol for call in machine.calls()} - {"load"}
    assert answers.keys() == {name for name in called if not name.endswith(("Shutdown", "Free"))}
