import math

import pytest
from pytest import approx

from accelscope.model.absent import Absent, Reason
from appraisal.pretend import CPU, NOT_READ, Pretend


def load_seconds(run):
    return run.evidence["thermal"]["curve"][-1]["t_s"]


def test_a_card_that_stays_cool_is_steady_after_two_minutes_and_never_throttled():
    run = Pretend(temperature=lambda _: 60).appraise()
    assert run.thermal == {
        "time_to_throttle_s": None,
        "throttled_ratio": approx(1),
        "sustained_power_w": 690,
    }
    assert run.evidence["thermal"]["steady"] and 120 <= load_seconds(run) < 122
    assert run.evidence["thermal"]["precision"] == "Bf16"
    assert len(run.evidence["thermal"]["curve"]) == 120
    assert not run.context.failures


def test_every_precision_is_reported_at_its_hot_rate_and_never_its_burst():
    run = Pretend(
        speed=lambda at: 1 if at < 40 else 0.7,
        reasons=lambda at: ("power_cap",) * (at > 4) + ("software_thermal",) * (at > 40),
    ).appraise()
    assert (run.tops["Bf16"], run.tops["Fp32"]) == approx((525, 35))
    assert run.notes["Bf16"]["burst_tops"] == approx(750)
    assert run.thermal["throttled_ratio"] == approx(0.7)
    assert run.thermal["time_to_throttle_s"] == approx(41, abs=1)
    assert run.evidence["thermal"]["time_to_power_cap_s"] == approx(5, abs=1)
    assert load_seconds(run) > 64


@pytest.mark.parametrize(
    "reasons",
    [lambda at: ("power_cap",), lambda at: ("software_thermal",) * (20 < at < 21.9)],
    ids=["a power cap", "two samples"],
)
def test_what_is_no_throttle(reasons):
    assert Pretend(reasons=reasons).appraise().thermal["time_to_throttle_s"] is None


@pytest.mark.parametrize("reasons", [NOT_READ, ("0x20",)])
def test_without_named_reasons_the_clock_shows_the_onset_and_then_the_rate(reasons):
    def slowing(at):
        return 0.9 if at > 30 or 10 < at < 13 else 1

    run = Pretend(reasons=lambda _: reasons, clock_mhz=lambda at: 2000 * slowing(at)).appraise()
    assert run.thermal["time_to_throttle_s"] == approx(31, abs=1.5)
    assert run.evidence["thermal"]["throttle_grounds"] == "the clock"
    run = Pretend(reasons=lambda _: reasons, clock_mhz=lambda _: NOT_READ, speed=slowing).appraise()
    assert run.thermal["time_to_throttle_s"] == approx(31, abs=1.5)
    assert run.evidence["thermal"]["throttle_grounds"] == "the rate"


@pytest.mark.parametrize(
    "drift", [{"temperature": lambda at: 40 + at / 10}, {"speed": lambda at: 1 - at / 1000}]
)
def test_a_run_that_never_settles_ends_at_its_limit_and_says_so(drift):
    run = Pretend(**drift).appraise(duration=120)
    assert 120 <= load_seconds(run) < 122 and run.evidence["thermal"]["steady"] is False
    assert 600 < run.tops["Bf16"] <= 750.001 and "throughput.Bf16" in run.context.spreads


def slowly_heating(at):
    """It is at 72 degrees at once, and then takes 16 minutes to near 84."""
    return round(84 - 12 * math.exp(-at / 400))


@pytest.mark.parametrize("limit", [81, 82, 83])
def test_a_slowly_heating_card_is_heated_until_it_throttles(limit):
    def reasons(at):
        return ("software_thermal",) * (slowly_heating(at) >= limit)

    run = Pretend(temperature=lambda at: min(slowly_heating(at), limit), reasons=reasons).appraise()
    assert run.thermal["time_to_throttle_s"] == approx(400 * math.log(12 / (84.5 - limit)), abs=2)


@pytest.mark.parametrize("duration", [60, 300])
def test_a_card_that_is_still_warming_is_not_said_never_to_throttle(duration):
    run = Pretend(temperature=slowly_heating).appraise(duration)
    assert "still warming" in run.thermal["time_to_throttle_s"].detail
    assert not run.evidence["thermal"]["steady"] and "not steady" in run.context.warnings[0]


@pytest.mark.parametrize("device", [(), (CPU,)], ids=["a card", "a processor"])
def test_a_device_without_a_thermometer_is_not_said_never_to_throttle(device):
    run = Pretend(*device, temperature=lambda _: NOT_READ).appraise()
    why = run.thermal["time_to_throttle_s"]
    assert why.reason is NOT_READ.reason and "its temperature is unknown" in why.detail
    assert run.evidence["thermal"]["steady"] and run.thermal["throttled_ratio"] == approx(1)


def test_a_few_equal_temperatures_do_not_show_that_a_card_has_stopped_warming():
    run = Pretend(temperature=lambda at: 60 if at < 160 else NOT_READ).appraise(300)
    assert run.thermal["time_to_throttle_s"].reason is NOT_READ.reason
    run = Pretend(temperature=lambda _: 60).appraise(60)
    assert "it takes 120 s" in run.thermal["time_to_throttle_s"].detail


def test_a_card_without_a_thermometer_that_throttles_has_its_time():
    run = Pretend(
        temperature=lambda _: NOT_READ, reasons=lambda at: ("software_thermal",) * (at > 40)
    ).appraise(60)
    assert run.thermal["time_to_throttle_s"] == approx(41, abs=1)


def test_a_fan_that_hunts_does_not_keep_a_card_from_being_steady():
    run = Pretend(temperature=lambda at: round(70 + math.sin(at / 3))).appraise()
    assert run.evidence["thermal"]["steady"] and load_seconds(run) < 130


def test_a_card_without_a_thermometer_is_heated_for_five_minutes():
    assert 300 <= load_seconds(Pretend(temperature=lambda _: NOT_READ).appraise()) < 302


def test_a_duration_is_kept_even_by_a_steady_card():
    assert 400 <= load_seconds(Pretend(temperature=lambda _: 60).appraise(duration=400)) < 402


def test_a_processor_may_wander_more_than_a_card():
    run = Pretend(CPU, speed=lambda at: 1 - at / 1000, temperature=lambda _: NOT_READ).appraise()
    assert run.evidence["thermal"]["steady"] and load_seconds(run) < 62


def test_the_load_waits_until_a_warm_card_has_cooled():
    def cooling(pretend, reading):
        return reading._replace(temperature_c=round(35 + 40 * math.exp(-pretend.now / 20)))

    warm, cold = Pretend(sense=cooling).appraise(), Pretend().appraise()
    assert warm.load_began > cold.load_began + 30
    assert warm.evidence["thermal"]["idle_was_flat"] is True


def test_a_load_that_slow_checks_keep_interrupting_is_said_to_be_light():
    run = Pretend(check_seconds=0.75).appraise()
    assert run.evidence["thermal"]["busy_ratio"] == approx(0.25, abs=0.02)
    assert "a full one may run hotter" in run.context.warnings[0]


def test_a_quick_run_claims_nothing_sustained():
    run = Pretend().appraise(duration=59)
    for figure in (run.tops["Bf16"], *run.thermal.values()):
        assert figure.reason is Reason.NOT_REQUESTED
    assert run.notes["Bf16"]["burst_tops"] == approx(750)
    assert run.memory["bandwidth_read_bps"] == approx(3e12)


def test_power_that_was_not_read_is_absent():
    run = Pretend(sense=lambda _, reading: reading._replace(power_w=NOT_READ)).appraise()
    assert run.thermal["sustained_power_w"] == NOT_READ


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"is_at_slowdown": True}, "slowdown temperature"),
        ({"ecc_uncorrected": 1}, "uncorrected ECC"),
        ({"computing_pids": (7, 8)}, "another process"),
    ],
)
def test_harm_stops_all_work_on_the_card_at_once(change, words):
    run = Pretend(sense=lambda p, reading: reading._replace(**change) if p.loaded > 20 else reading)
    run.appraise()
    assert run.loaded < 22 and run.starts == 1 and len(run.context.failures) == 1
    for figure in (run.tops["Fp32"], run.thermal["throttled_ratio"], run.memory["usable_bytes"]):
        assert words in figure.detail
    assert load_seconds(run) > 20


def test_force_bears_with_a_newcomer_and_records_it():
    run = Pretend(sense=lambda _, reading: reading._replace(computing_pids=(7, 8)))
    assert run.appraise(force=True).tops["Bf16"] == approx(750) and run.context.is_contended


def test_a_processor_that_others_slow_is_contended_and_not_throttled():
    unread = {"reasons": lambda _: NOT_READ, "clock_mhz": lambda _: NOT_READ}
    run = Pretend(CPU, cores=2, speed=lambda at: 1 if at < 10 else 0.5, **unread).appraise()
    assert run.context.is_contended and isinstance(run.thermal["time_to_throttle_s"], Absent)
    assert run.evidence["processor"]["cpu_seconds_per_second"] == approx(2)
    assert not Pretend(CPU, **unread).appraise().context.is_contended


def test_progress_names_each_step_and_counts_down():
    lines = Pretend().appraise().said.getvalue().splitlines()
    left = [60 * int(m) + int(s) for m, s in (x.split()[1][:-1].split("m") for x in lines)]
    assert left == sorted(left, reverse=True) and left[0] > 300 > 20 > left[-1]
    assert sum("Bf16 under load" in line for line in lines) > 1
