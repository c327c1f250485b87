"""Health issues in the metrics and the log, and the shipped alerts on what the agent serves."""

import json
from dataclasses import replace

import pytest

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.responses import ExportOptions
from accelscope.agent.state_log import SETTLE_SECONDS, StateLogger
from accelscope.model.absent import Absent, Reason
from accelscope.model.health import fault, health_report, warning
from accelscope.sampling.recording import demo
from agent.harness import CARD, WORKLOAD, has_cards, serving
from agent.test_prometheus import ALERTS, promtool
from support import eventually

pytestmark = pytest.mark.slow

ISSUE = f"{CARD}health_issue"


def assert_firing(folder, scrape, names, label, expected):
    """Holds the scrape's values for two hours. `expected` counts alerts by `label`."""
    series = [
        {
            "series": sample.name
            + "{"
            + ",".join(f"{name}={json.dumps(value)}" for name, value in sample.labels.items())
            + "}",
            "values": f"{sample.value:f}x24",
        }
        for sample in scrape.samples
    ]
    check = {
        "expr": f'count by ({label}) (ALERTS{{alertstate="firing",{names}}})',
        "eval_time": "90m",
        "exp_samples": [{"labels": f'{{{label}="{k}"}}', "value": v} for k, v in expected.items()],
    }
    case = {"interval": "4m", "input_series": series, "promql_expr_test": [check]}
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    assert "SUCCESS" in promtool("test", "rules", folder / "test.yml")


def test_an_applications_xid_does_not_page_and_the_log_says_what_each_means(simulate, tmp_path):
    machine = simulate(nvidia={"cards": [{}, {}]})
    with serving(machine) as agent:
        assert not agent.scrape(has_cards(2)).find(ISSUE)
        agent.wait_for_readings(2)
        for card, xid in zip(machine.scenario["nvidia"]["cards"], (13, 48), strict=True):
            card["xids"].append(xid)
        machine.update()
        scrape = agent.scrape(lambda scrape: len(scrape.find(ISSUE)) == 2)
        (line,) = eventually(lambda: agent.logged("has a fault (xid_48: "))
    assert "ECC" in line and agent.logged("has a warning (xid_13: ")
    assert scrape.by("code", ISSUE, severity="warning", index="0") == {"xid_13": 1}
    assert_firing(tmp_path, scrape, 'severity="critical"', "code", {"xid_48": 1})


def test_an_issue_is_logged_once_and_ends_only_when_health_is_known():
    clock, log, snapshot = [0], [], next(iter(demo()))
    board = SnapshotCache(ExportOptions((), 1000, False, False), 1e6, lambda: clock[0])
    journal = StateLogger(log.append, lambda: clock[0])

    def lines_after(*issues, unknown=None):
        card = replace(snapshot.accelerators[0], **health_report(issues, unknown))
        board.publish(replace(snapshot, accelerators=(card,)), clock[0])
        log.clear()
        for _ in range(2):
            journal.review(board.current())
            clock[0] += SETTLE_SECONDS
        return [line.partition(") ")[2] for line in log if line.startswith("card")]

    narrow = warning("narrow", "reseat it")
    assert lines_after(narrow) == ["has a warning (narrow: reseat it)"]
    assert lines_after(narrow, fault("ecc", "1 error")) == [
        "is unhealthy",
        "has a fault (ecc: 1 error)",
    ]
    assert lines_after(narrow, fault("ecc", "2 errors")) == []
    assert lines_after(narrow, unknown=Absent(Reason.DRIVER_ERROR, "no answer")) == []
    assert lines_after(narrow) == ["is healthy again", "no longer has the issue ecc"]


def holder(user, **keys):
    return {"user": user, "memory_bytes": "4 GiB", **keys}


@pytest.mark.parametrize(
    ("vendor", "unmeasured"),
    [("ascend", {}), ("nvidia", {"lists": ["mps"]})],
    ids=["only the card measures", "an MPS client"],
)
def test_held_idle_fires_only_on_a_measured_zero(simulate, tmp_path, vendor, unmeasured):
    cards = [
        {"utilization_percent": 0, "processes": [holder("alice")]},
        {"utilization_percent": 80, "processes": [holder("bob", **unmeasured)]},
    ]
    with serving(simulate({vendor: {"cards": cards}})) as agent:
        agent.wait_for_readings(3)
        scrape = agent.scrape(lambda s: s.find(f"{WORKLOAD}idle_memory_bytes", user="alice"))
    assert scrape.value(f"{WORKLOAD}figure_absent", user="bob", figure="idleMemoryBytes") == 1
    assert_firing(tmp_path, scrape, 'alertname="AcceleratorMemoryHeldIdle"', "user", {"alice": 1})
