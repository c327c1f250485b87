import time

import pytest

import accelscope
from accelscope.vendors.common.nvml.xids import CATALOGUE, HOLD_SECONDS, xid_issues
from support import cards, series, why

pytestmark = pytest.mark.slow_after_first

ADDRESS = "0000:3b:00.0"


def issues(card):
    return {issue["code"]: issue["severity"] for issue in card["healthIssues"] or ()}


def one_card(simulate, card, **section):
    return cards(simulate(nvidia={"cards": [card], **section}))[0]


def logged(code, age=0.0, place="0000:3b:00", text="pid=7, name=python, x", priority=4):
    """A record of /dev/kmsg."""
    stamp = max(round((time.monotonic() - age) * 1e6), 0)
    return f"{priority},812,{stamp},-;NVRM: Xid (PCI:{place}): {code}, {text}\n"


def with_log(simulate, log, **card):
    section = {"cards": [{"address": ADDRESS, **card}, {"address": "0000:5e:00.0"}]}
    return cards(simulate(nvidia=section, files={"/dev/kmsg": log}))


@pytest.fixture
def watched(simulate, become):
    """Starts a Monitor, and returns a function that changes a card and reads all cards again."""
    monitors = []

    def start(card=None, **section):
        machine = become(simulate(nvidia={"cards": [card or {}, {}], **section}))
        monitors.append(accelscope.Monitor())
        monitors[-1].sample()

        def after(on=0, **changes):
            machine.scenario["nvidia"]["cards"][on] |= changes
            machine.update()
            return monitors[-1].sample().accelerators

        return after

    yield start
    for monitor in monitors:
        monitor.close()


@pytest.mark.parametrize(
    ("card", "code"),
    [
        ({"recovery_action": 1}, "reset_required"),
        ({"recovery_action": 2}, "reboot_required"),
        ({"recovery_action": 3}, "drain_required"),
        ({"recovery_action": 4}, "reset_required"),
        ({"recovery_action": 99}, "recovery_required"),
        ({"recovery_action": 1, "ecc_uncorrected": None}, "reset_required"),
        ({"remapped_uncorrected": 3, "remapped_pending": 1}, "row_remap_pending"),
        ({"remapped_pending": 1, "mig_instances": [{}]}, "row_remap_pending"),
        ({"remapped_failed": 1}, "row_remap_failed"),
        ({"retired_pending": 1}, "page_retirement_pending"),
        ({"retired_single_bit": 41, "retired_double_bit": 19}, "retired_pages_limit"),
        ({"ecc_uncorrected": 2}, "uncorrected_ecc"),
        ({"lost": True}, "lost"),
    ],
)
def test_a_fault_makes_the_card_unhealthy(simulate, card, code):
    found = one_card(simulate, card)
    assert (issues(found), found["unhealthy"]) == ({code: "fault"}, True)


@pytest.mark.parametrize(
    "card",
    [
        {},
        {"recovery_action": None},
        {"remapped_uncorrected": 1, "remapped_corrected": 4, "ecc_uncorrected_lifetime": 1},
        {"retired_single_bit": 3, "retired_double_bit": 1, "retired_pending": 0},
        {"pcie_generation": 1},
    ],
)
def test_repaired_damage_and_a_link_that_idles_are_no_issue(simulate, card):
    found = one_card(simulate, card)
    assert (found["healthIssues"], found["unhealthy"]) == ([], False)


def test_a_narrow_link_is_a_warning(simulate):
    found = one_card(simulate, {"pcie_width": 4})
    assert (issues(found), found["unhealthy"]) == ({"pcie_link_narrow": "warning"}, False)
    assert "4 of 16 lanes" in found["healthIssues"][0]["detail"]


def test_without_ecc_the_list_is_absent_and_not_empty(simulate):
    found = one_card(simulate, {"ecc_uncorrected": None})
    assert why(found, "healthIssues") == why(found, "unhealthy") == "unsupported"


@pytest.mark.parametrize("symbol", ["*FieldValues", "*RemappedRows", "*PendingStatus"])
def test_a_source_that_fails_leaves_health_unknown(simulate, symbol):
    found = one_card(simulate, {}, faults=[{"symbol": symbol, "code": 999}])
    assert why(found, "unhealthy") == "driver_error"


@pytest.mark.parametrize(
    "symbol",
    ["*UtilizationRates", "*HandleByIndex*", "*GetUUID", "*ComputeRunning*", "*GetVbiosVersion"],
)
def test_reset_required_counts_from_any_call(simulate, symbol):
    faults = [{"symbol": symbol, "card": 0, "code": 16}]
    struck, other = cards(simulate(nvidia={"cards": [{}, {}], "faults": faults}))
    assert (issues(struck), struck["unhealthy"]) == ({"reset_required": "fault"}, True)
    assert other["unhealthy"] is False


def test_the_catalogue_tells_a_cards_fault_from_a_programs():
    assert all(CATALOGUE[code][1].is_fault for code in (48, 64, 74, 79, 95, 119, 120, 140))
    assert not any(CATALOGUE[code][1].is_fault for code in (13, 31, 43, 45, 63, 68, 92, 94))


def test_an_xid_event_is_explained_and_only_a_cards_own_is_a_fault(watched):
    after = watched()
    card, _ = after(xids=[31, 4242])
    assert card.unhealthy is False
    assert "XID 31: a program touched an illegal memory address" in card.health_issues[0].detail
    card, other = after(xids=[31, 4242, 119])
    assert (card.unhealthy, card.health_issues[0].code, other.unhealthy) == (True, "xid_119", False)
    assert after()[0].unhealthy is True


@pytest.mark.parametrize(
    "steps",
    [
        [{"energy_millijoules": 5000}],
        [{"recovery_action": 1}, {"recovery_action": 0}],
    ],
)
def test_a_reset_ends_an_xids_fault_until_the_next(watched, steps):
    after = watched()
    assert after(xids=[95])[0].unhealthy is True
    *_, (card, _) = [after(**step) for step in steps]
    assert (card.unhealthy, card.health_issues[0].severity) == (False, "warning")
    assert after(xids=[95, 95])[0].unhealthy is True


def test_a_lost_card_says_why_and_is_taken_back(simulate):
    machine = simulate(nvidia={"cards": [{}]})
    with series(machine) as lines:
        lines.until(lambda line: line["accelerators"][0]["errorEvents"] == [])
        machine.scenario["nvidia"]["cards"][0] |= {"xids": [79], "lost": True}
        machine.update()
        lines.until(lambda line: set(issues(line["accelerators"][0])) == {"xid_79", "lost"})
        machine.scenario["nvidia"]["cards"][0]["lost"] = False
        machine.update()
        back = lines.until(lambda line: line["accelerators"][0]["unhealthy"] is False)
    assert issues(back["accelerators"][0]) == {"xid_79": "warning"}


@pytest.mark.parametrize("reach", ["own_set", "every_set", "first_set"])
@pytest.mark.parametrize("struck", [0, 1])
def test_an_event_counts_once_for_the_device_that_it_names(watched, reach, struck):
    after = watched(events_reach=reach)
    after(on=struck, xids=[48])
    found = after()
    assert [(event.code, event.count) for event in found[struck].error_events] == [(48, 1)]
    assert (found[1 - struck].error_events, found[1 - struck].unhealthy) == ((), False)


@pytest.mark.parametrize("place", ["0000:3b:00", "0000:3b:00 GPU-I:05 GPU-CI:00"])
def test_one_reading_finds_an_xid_in_the_kernels_log(simulate, place):
    struck, other = with_log(simulate, "6,1,5,-;other\n" + logged(95, place=place) + logged(13))
    assert issues(struck) == {"xid_95": "fault", "xid_13": "warning"}
    assert other["healthIssues"] == []


@pytest.mark.parametrize(
    "later",
    [
        "4,900,1,-;NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.95.05\n",
        logged(154, text="GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"),
    ],
    ids=["driver loaded", "recovery action cleared"],
)
def test_the_log_also_shows_a_recovery(simulate, later):
    assert with_log(simulate, logged(95) + later)[0]["healthIssues"] == []


def test_a_line_that_a_program_wrote_is_no_xid(simulate):
    quoted = "6,1,5,-;audit: comm=" + logged(79)
    assert with_log(simulate, logged(79, priority=12) + quoted)[0]["healthIssues"] == []


@pytest.mark.parametrize(
    ("code", "needs_no_recovery", "severity"),
    [(119, True, "warning"), (119, False, "fault"), (54, True, "fault")],
)
def test_after_the_hold_only_the_drivers_word_ends_an_xids_fault(code, needs_no_recovery, severity):
    seen = time.monotonic() - HOLD_SECONDS - 5
    (issue,) = xid_issues({code: seen}, needs_no_recovery=needs_no_recovery)
    assert issue.severity == severity


def test_an_earlier_faults_recovery_does_not_end_a_new_xid(watched):
    after = watched()
    after(recovery_action=3)
    assert after(recovery_action=0, xids=[119])[0].unhealthy is True


@pytest.mark.parametrize(
    "section",
    [
        {"faults": [{"symbol": "nvmlInit*", "code": 999}]},
        {"faults": [{"symbol": "*MemoryInfo*", "action": "crash"}]},
        {"cards": [{"address": ADDRESS, "suspended": True}]},
    ],
)
def test_the_log_says_what_happened_to_a_card_that_is_not_read(simulate, section):
    given = {"cards": [{"address": ADDRESS}], **section}
    (card,) = cards(simulate(nvidia=given, files={"/dev/kmsg": logged(119)}))
    assert (issues(card), card["unhealthy"]) == ({"xid_119": "fault"}, True)


def test_another_vendors_events_are_not_judged_by_nvidias_catalogue(simulate, become):
    machine = become(simulate(iluvatar={"cards": [{}]}))
    with accelscope.Monitor() as monitor:
        monitor.sample()
        machine.scenario["iluvatar"]["cards"][0]["xids"] = [48]
        machine.update()
        (issue,) = monitor.sample().accelerators[0].health_issues
    assert (issue.code, issue.severity) == ("xid_48", "warning")


@pytest.mark.parametrize(
    ("card", "reasons"),
    [
        ({"power_milliwatts": 39_000, "utilization_percent": 2}, []),
        ({"power_milliwatts": 247_000, "utilization_percent": 100}, ["power_cap"]),
        ({"power_milliwatts": 110_000, "utilization_percent": 100}, ["power_cap"]),
        ({"power_milliwatts": None}, []),
    ],
)
def test_an_idle_card_is_not_held_down_by_its_power_cap(simulate, card, reasons):
    given = {"throttle_mask": 0x4, "power_limit_milliwatts": 250_000, **card}
    assert one_card(simulate, given)["throttleReasons"] == reasons


@pytest.mark.parametrize("vendor", ["nvidia", "thead"])
def test_a_temperature_of_zero_is_a_missing_sensor(simulate, vendor):
    (card,) = cards(simulate({vendor: {"cards": [{"temperature_celsius": 0}]}}))
    assert why(card, "temperatureCelsius") == "unsupported"
