"""A driver that fails, is slow or is released: readiness, and the card that --device names."""

import json
import signal
import sys

import pytest

from agent.harness import CARD, has_cards, one_card, refusing, serving
from support import eventually

pytestmark = pytest.mark.slow

TWO = [{"uuid": "GPU-a"}, {"uuid": "GPU-b"}]
# Sends SIGHUP as the command line's parser is imported, long before the agent has a handler.
EARLY_SIGHUP = """
import os, signal, sys
def hook(event, arguments):
    if event == "import" and arguments[0] == "accelscope.cli.commands":
        os.kill(os.getpid(), signal.SIGHUP)
sys.addaudithook(hook)
from accelscope.cli.main import main
sys.exit(main(sys.argv[sys.argv.index("serve"):]))
"""


def backend_is(state, reason):
    return lambda s: s.value("accelscope_backend_state", state=state, reason=reason)


@pytest.mark.parametrize(("others", "status"), [({}, 503), ({"amd": {"cards": [{}]}}, 200)])
def test_a_backend_that_listed_no_card_is_no_empty_node(simulate, others, status):
    nvidia = {"cards": [{"in_sysfs": False}], "faults": [refusing("nvmlInit*", 18)]}
    with serving(simulate(nvidia=nvidia, **others)) as agent:
        snapshot = agent.snapshot(lambda snapshot: len(snapshot["accelerators"]) == len(others))
        assert agent.get("/readyz").status == status
        answer = json.loads(agent.get("/instances/ml/a/metrics").body)
    assert "the nvidia backend is failed" in snapshot["instancesIncomplete"]["detail"]
    assert "not every pod can be identified" in answer["error"]


def test_a_card_whose_calls_each_fail_is_not_ready(simulate):
    calls = ("MemoryInfo*", "UtilizationRates", "Temperature*", "*RunningProcesses*")
    faults = [refusing(f"nvmlDeviceGet{call}", 999) for call in calls]
    with serving(simulate(nvidia={"cards": [{}], "faults": faults})) as agent:
        scrape = agent.scrape(backend_is("failed", "driver_error"))
        assert agent.get("/readyz").status == 503
    assert scrape.value("accelscope_agent_ready") == 0


def test_device_stays_with_its_card_when_the_others_are_renumbered(simulate):
    machine = simulate(nvidia={"cards": TWO})
    with serving(machine, "--device", 0, "--release-for", 0.1) as agent:
        agent.scrape(has_cards(1))
        del machine.scenario["nvidia"]["cards"][0]
        machine.update()
        agent.process.send_signal(signal.SIGHUP)
        scrape = agent.scrape(
            lambda s: s.value(f"{CARD}info", index="1") or s.find(f"{CARD}info", id="GPU-b")
        )
    assert scrape.by("id", f"{CARD}info") == {"GPU-a": 1}


def test_device_waits_for_a_card_that_has_not_answered(simulate):
    hang = {"symbol": "nvmlDeviceGetHandle*", "card": 1, "action": "hang", "until_cleared": True}
    machine = simulate(nvidia={"cards": TWO, "faults": [hang]})
    with serving(machine, "--device", "GPU-b", "--timeout", 10_000) as agent:
        waiting = agent.scrape(backend_is("degraded", "timed_out"))
        machine.scenario["nvidia"]["faults"] = []
        machine.update()
        assert agent.scrape(has_cards(1)).by("id", f"{CARD}info") == {"GPU-b": 1}
    assert waiting.value("accelscope_agent_ready") == 0


@pytest.mark.parametrize("flags", [(), ("--device", "GPU-a")])
def test_sighup_before_the_first_list_is_a_release_like_any_other(simulate, flags):
    machine = simulate(nvidia={"cards": TWO, "faults": [{"symbol": "nvmlInit*", "action": "hang"}]})
    with serving(machine, "--timeout", 10_000, "--release-for", 10_000, *flags) as agent:
        agent.process.send_signal(signal.SIGHUP)
        scrape = agent.scrape(backend_is("failed", "not_requested"))
    assert "driver_error" not in scrape.text
    assert agent.end() == 0


def test_sighup_during_the_imports_waits_for_the_handler(simulate):
    prefix = (sys.executable, "-c", EARLY_SIGHUP)
    with serving(simulate(one_card()), "--release-for", 10_000, prefix=prefix) as agent:
        agent.scrape(backend_is("failed", "not_requested"))
        assert eventually(lambda: agent.logged("releasing the drivers"))
