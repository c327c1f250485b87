"""The workloads' usage counters: what each scrape shows, and what a running agent counts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.agent.metrics import MetricSet
from accelscope.agent.usage_metrics import KEPT_SECONDS, UsageCounters, UsageIncrement
from accelscope.history.reader import open_history
from agent.harness import WORKLOAD, Scrape, one_card, serving

HELD, BUSY = f"{WORKLOAD}held_seconds_total", f"{WORKLOAD}busy_seconds_total"
ENERGY = f"{WORKLOAD}energy_joules_total"


class Counters:
    def __init__(self, limit=10):
        self.now = 0
        self.usage = UsageCounters(limit, lambda: self.now)

    def add(self, after=1, busy=None, **held):
        self.now += after
        self.usage.add(
            UsageIncrement(f'{{user="{user}"}}', '{user="other"}', (seconds, busy, None, None))
            for user, seconds in held.items()
        )

    def scrape(self, scraper=None, name=HELD):
        self.usage.add_metrics(page := MetricSet())
        self.usage.note_scrape(scraper)
        return Scrape(page.text().decode()).by("user", name)


def test_a_short_job_is_first_0_then_whole_and_at_last_gone():
    counters = Counters()
    counters.add(ana=3)
    counters.add(ana=2)
    counters.add(after=50)
    assert [counters.scrape() for _ in range(2)] == [{"ana": 0}, {"ana": 5}]
    counters.add(after=KEPT_SECONDS - 51)
    assert counters.scrape() == {"ana": 5}
    counters.add(after=2)
    assert counters.scrape() == {}


def test_every_prometheus_sees_the_0_and_one_that_has_gone_is_not_waited_for():
    counters = Counters()
    assert counters.scrape("a") == counters.scrape("b") == {}
    counters.add(ana=3)
    assert [counters.scrape(who)["ana"] for who in (None, "a", "a", "b", None)] == [0, 0, 0, 0, 3]
    counters.add(after=200, bo=4)
    assert [counters.scrape("a")["bo"] for _ in range(2)] == [0, 4]


def test_a_series_that_nobody_scrapes_gets_its_real_value():
    counters = Counters()
    counters.add(ana=3)
    counters.add(after=200)
    assert counters.scrape() == {"ana": 3}


def test_a_figure_has_no_series_until_it_is_measured_and_then_starts_at_0():
    counters = Counters()
    counters.add(ana=1)
    assert counters.scrape(name=BUSY) == {}
    counters.add(ana=1, busy=0.5)
    assert [counters.scrape(name=BUSY) for _ in range(2)] == [{"ana": 0}, {"ana": 0.5}]


@given(st.lists(st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 9)), max_size=8))
@pytest.mark.slow
def test_the_series_are_bounded_never_fall_and_lose_nothing(steps):
    counters, before = Counters(limit=3), {}
    for held in (*steps, {}):
        counters.add(**held)
        now = counters.scrape("a")
        assert len(now) <= 4 and all(now[user] >= value for user, value in before.items())
        assert all(now[user] == 0 for user in now.keys() - before.keys())
        before = now
    assert sum(before.values()) == sum(sum(held.values()) for held in steps)


@pytest.mark.slow
def test_an_agents_counters_agree_with_its_history_after_the_job_has_ended(simulate, tmp_path):
    jobs = [{"slurm_job": 1, "sm_percent": 60}, {"slurm_job": 2, "sm_percent": 20}]
    machine = simulate(one_card(*jobs, utilization_percent=80))
    with serving(machine, "--history", tmp_path / "h.sqlite") as agent:
        running = agent.scrape(lambda scrape: (scrape.value(BUSY, batch_job="1") or 0) > 1)
        (gauge,) = running.find(f"{WORKLOAD}processes", batch_job="1")
        assert [sample.labels for sample in running.find(HELD, batch_job="1")] == [gauge.labels]
        machine.scenario["nvidia"]["cards"][0]["processes"] = []
        machine.update()
        agent.scrape(lambda scrape: not scrape.find(f"{WORKLOAD}processes"))
        agent.wait_for_readings(10)
        scrape = agent.scrape()
    with open_history(str(tmp_path / "h.sqlite")) as history:
        rows = {row.name: row for row in history.usage(None, None, "job").rows}
    for job in "12":
        counted = [scrape.value(name, batch_job=job) for name in (HELD, BUSY, ENERGY)]
        kept = [rows[job].held_seconds, rows[job].busy_seconds, rows[job].energy_joules]
        assert counted == pytest.approx(kept, abs=0.01)
