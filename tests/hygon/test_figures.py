"""A Hygon card's identity and figures, and what goes wrong with it."""

import pytest

from support import GIB, MIB, backend, cards, read, series, text, why

pytestmark = pytest.mark.slow_after_first

ADDRESS = "0001:43:02.1"
UNKNOWN_ID = 0x6320


@pytest.fixture
def one(simulate):
    def read_card(section=None, **keys):
        (card,) = cards(
            simulate(hygon={"cards": [{"address": ADDRESS, **keys}], **(section or {})})
        )
        return card

    return read_card


def refusing(symbol, code):
    return {"faults": [{"symbol": symbol, "code": code}]}


def test_every_figure_has_its_unit(one):
    card = one(
        memory_used_bytes=5 * GIB + 1,
        utilization_percent=37,
        memory_activity_percent=11,
        power_milliwatts=212_500,
        energy_millijoules=15_300_000,
        fan_rpm=1450,
        fan_percent=40,
        ecc_corrected=7,
    )
    expected = {
        "id": "GPU-0b17a5e0c2d41061",
        "manufacturer": "hygon",
        "index": 0,
        "name": "K100_AI",
        "busAddress": ADDRESS,
        "driver": "hycu",
        "driverVersion": "6.3.8",
        "serial": "TCS240600000",
        "memoryKind": "dedicated",
        "memoryTotalBytes": 65520 * MIB,
        "memoryUsedBytes": 5 * GIB + 1,
        "memoryFreeBytes": 65520 * MIB - 5 * GIB - 1,
        "coresUtilizationPercent": 37,
        "memoryControllerUtilizationPercent": 11,
        "temperatureCelsius": 45,
        "memoryTemperatureCelsius": 41,
        "powerUsageWatts": 212.5,
        "powerLimitWatts": 400,
        "energyJoules": 15_300,
        "coresClockMegahertz": 600,
        "coresClockMaxMegahertz": 1500,
        "memoryClockMegahertz": 875,
        "memoryClockMaxMegahertz": 875,
        "fanRpm": 1450,
        "fanPercent": 40,
        "pcieGeneration": 4,
        "pcieGenerationMax": 5,
        "pcieWidthLanes": 16,
        "eccCorrectedErrors": 7,
        "eccUncorrectedErrors": 0,
        "unhealthy": False,
        "partitions": [],
        "processes": [],
    }
    assert {key: card[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"name": "BW", "pci_device": UNKNOWN_ID}, "BW"),
        ({"name": "", "pci_device": 0x55B7}, "Z100L"),
        ({"name": "", "pci_device": UNKNOWN_ID, "library_name": "K500SM"}, "K500SM"),
        ({"name": "Device 6320", "pci_device": UNKNOWN_ID}, "Hygon DCU gfx928"),
        ({"name": "", "pci_device": UNKNOWN_ID, "architecture": ""}, "Hygon DCU"),
        ({"name": "BW", "library_name": "K500SM"}, "BW"),
    ],
    ids=["HSA alone", "the table alone", "the library alone", "hex ids", "nothing", "all"],
)
def test_the_name_comes_from_the_first_live_link(one, keys, name):
    assert one(**keys)["name"] == name


def test_each_card_gets_its_own_agents_name(simulate):
    """HSA lists them in another order, and its BDFID is the same for both."""
    both = [{"name": f"BW{n}", "address": f"000{n}:43:00.0"} for n in (1, 2)]
    assert [card["name"] for card in cards(simulate(hygon={"cards": both}))] == ["BW1", "BW2"]


def test_the_older_driver_and_its_version(one):
    assert one(kernel_driver="hydcu")["driverVersion"] == "6.3.8"
    assert why(one({"driver_version": None}), "driverVersion") == "unsupported"


def test_the_id_falls_back_to_sysfs_and_then_to_the_address(simulate, one):
    files = {f"/sys/bus/pci/devices/{ADDRESS}/unique_id": "00000000000000ab\n"}
    machine = simulate(hygon={"cards": [{"address": ADDRESS, "uuid": None}]}, files=files)
    assert cards(machine)[0]["id"] == "GPU-00000000000000ab"
    assert one(uuid="GPU-0")["id"] == f"hygon-{ADDRESS}"


def test_the_newer_power_call_may_resolve_and_refuse(one):
    newer = {"has_power_get": True}
    assert one(newer | {"missing": ["rsmi_dev_power_ave_get"]})["powerUsageWatts"] == 104
    assert one(newer | refusing("rsmi_dev_power_get", 2))["powerUsageWatts"] == 104


def test_answers_that_measure_nothing_are_absent(one):
    card = one(
        memory_total_bytes=0,
        power_limit_milliwatts=0,
        energy_millijoules=0,
        ecc_uncorrected=None,
        temperature_celsius=None,
    )
    for key in ("memoryUsedBytes", "powerLimitWatts", "energyJoules", "unhealthy", "fanRpm"):
        assert why(card, key) == "unsupported"
    assert card["temperatureCelsius"] == 52  # The junction's.


@pytest.mark.parametrize(
    ("section", "reason"),
    [
        (refusing("rsmi_dev_busy_percent_get", 2), "unsupported"),
        (refusing("rsmi_dev_busy_percent_get", 4), "permission"),
        (refusing("rsmi_dev_busy_percent_get", 15), "invalid_data"),
        (refusing("rsmi_dev_busy_percent_get", 16), "driver_error"),
        ({"missing": ["rsmi_dev_busy_percent_get"]}, "no_symbol"),
    ],
)
def test_a_refusal_costs_one_figure(one, section, reason):
    card = one(section)
    assert (why(card, "coresUtilizationPercent"), card["temperatureCelsius"]) == (reason, 45)


def test_mig_instances_are_listed_on_their_own_card(simulate):
    divided = {"mig_instances": [{"uuid": "3e-01"}], "processes": [{}]}
    whole, card = cards(simulate(hygon={"cards": [{}, divided]}))
    assert (whole["partitions"], [each["id"] for each in card["partitions"]]) == ([], ["MIG-3e-01"])
    assert why(card["processes"][0], "partition") == "unsupported"


def test_a_card_that_sysfs_lacks_is_shown(one):
    card = one(in_sysfs=False, processes=[{}])
    assert card["pciId"] == "1d94:6210"
    assert (card["busAddress"], card["processes"][0]["memoryUsedBytes"]) == (ADDRESS, GIB)


def test_a_sleeping_card_is_asked_only_its_address_and_hsa_stays_shut(simulate):
    machine = simulate(hygon={"cards": [{}, {"suspended": True}]}, log_calls=True)
    awake, sleeping = cards(machine)
    assert (awake["name"], why(sleeping, "memoryUsedBytes")) == ("K100_AI", "suspended")
    assert {call.symbol for call in machine.calls() if call.card == 1} == {"rsmi_dev_pci_id_get"}
    assert not [call for call in machine.calls() if call.symbol.startswith("hsa")]


@pytest.mark.slow
@pytest.mark.parametrize("faulty", [0, 1])
@pytest.mark.parametrize(("action", "reason"), [("hang", "timed_out"), ("crash", "crashed")])
def test_a_faulty_card_costs_the_other_nothing(simulate, faulty, action, reason):
    faults = [{"card": faulty, "action": action}]
    snapshot = read(simulate(hygon={"cards": [{}, {}], "faults": faults}), "--timeout", 3)
    found = snapshot["accelerators"]
    assert found[1 - faulty]["memoryUsedBytes"] == 2 * MIB
    assert (why(found[faulty], "memoryUsedBytes"), found[faulty]["name"]) == (reason, "Hygon DCU")
    assert backend(snapshot, "hygon")["state"] == "degraded"


@pytest.mark.parametrize(("in_sysfs", "reason"), [(True, "driver_error"), (False, "device_lost")])
def test_a_lost_card_keeps_its_id(simulate, in_sysfs, reason):
    machine = simulate(hygon={"cards": [{}, {}]})
    with series(machine) as readings:
        before = readings.until(lambda s: backend(s, "hygon")["state"] == "ok")["accelerators"]
        machine.scenario["hygon"]["cards"][1] |= {"lost": True, "in_sysfs": in_sysfs}
        machine.update()
        after = readings.until(lambda s: backend(s, "hygon").get("reason") == reason)
    assert [card["id"] for card in after["accelerators"]] == [card["id"] for card in before]


def test_doctor_shows_each_answer(simulate):
    report = text(simulate(hygon={"cards": [{}]}), "doctor")
    lines = {" ".join(line.split()) for line in report.splitlines()}
    assert lines >= {"hygon: ok", "rsmi_dev_power_get not exported", "hsa_init ok"}
    assert "rsmi_dev_fan_rpms_get returned 2 (NOT_SUPPORTED)" in lines
    assert "/opt/hyhal/lib" in report
