"""Through an agent: our own, a running one, and a pod's slice on its routes."""

import socket

import pytest

from agent.harness import has_cards, one_card, serving
from agent.test_instances import with_slices
from crosscheck.checks import TOTAL, USED, returning, tools_of
from support import GIB, MIB, run

pytestmark = pytest.mark.slow


def test_our_own_agent_takes_none_of_the_callers_settings(simulate, check):
    machine = simulate(one_card({"pid": 900}))
    env = {"ACCELSCOPE_LISTEN": "127.0.0.1:1", "ACCELSCOPE_USER": "bob", "ACCELSCOPE_REPLAY": "x"}
    rows = check(machine, "--no-workload", env=env, with_agent=True).find(source="agent")
    assert {row["verdict"] for row in rows} == {"agrees"}
    assert [(row["figure"], row["detail"].partition(":")[0]) for row in rows[:5]] == [
        *(
            (figure, route)
            for figure in (TOTAL, USED)
            for route in ("/monitor/snapshot", "/metrics")
        ),
        (USED, "/monitor/snapshot"),
    ]
    assert [row["figure"] for row in rows[5:]] == ["measuresProcessMemory", "measuresProcessCores"]


def test_an_agent_that_says_otherwise_is_caught(simulate, check, tmp_path):
    theirs = one_card({"pid": 900, "memory_bytes": 2 * GIB})
    theirs["nvidia"]["faults"] = [returning("*Process*Utilization*", 3)]
    (tmp_path / "token").write_text("secret\n")
    flags = ("--token-file", tmp_path / "token")
    with serving(simulate(theirs), *flags, token="secret") as agent:
        agent.scrape(has_cards(1))
        ours = simulate(one_card({"pid": 900}, {"pid": 901}, memory_used_bytes=GIB))
        found = check(ours, "--no-workload", "--agent", f"127.0.0.1:{agent.port}", *flags)
    assert [(row["figure"], row["pid"]) for row in found.find(verdict="disagrees")] == [
        *((USED, None), (USED, None), (USED, 900), (USED, 901), ("measuresProcessCores", None))
    ]
    assert "secret" not in found.kept()


def test_an_agent_that_serves_a_recording_is_no_source(simulate, check):
    with serving(None, "--demo") as agent:
        agent.scrape()
        found = check(simulate(one_card()), "--no-workload", "--agent", f"127.0.0.1:{agent.port}")
    assert found.verdicts(source="agent") == {"absent"}


def test_an_agent_that_is_not_there_is_said_at_once(simulate, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = run(simulate(one_card()), "crosscheck", "--agent", address, cwd=tmp_path)
    assert done.returncode == 1 and "refused" in done.stderr and "workload" not in done.stderr


def pods(size):
    return one_card(
        {"pid": 501, "pod": "team-red/tuning/main", "memory_bytes": size},
        {"pid": 502, "pod": "team-red/tuning/side", "memory_bytes": 100 * MIB + 1},
        {"pid": 503, "pod": "team-red/other/main"},
    )


@pytest.mark.parametrize(("true_size", "verdict"), [(GIB, "agrees"), (GIB + 4 * MIB, "disagrees")])
def test_a_slices_three_surfaces_and_its_gauge(simulate, check, tmp_path, true_size, verdict):
    machine = simulate(pods(GIB))
    with with_slices(machine, tmp_path, (2048, 25, [501, 502], {}), (2048, 25, [503], {})) as agent:
        agent.scrape(has_cards(1))
        flags = ("--no-workload", "--agent", f"127.0.0.1:{agent.port}", "--instance")
        found = check(machine, *flags, "team-red/tuning", env=tools_of(simulate(pods(true_size))))
        unknown = run(machine, "crosscheck", *flags, "team-red/typo", cwd=tmp_path)
    rows = found.find(figure="memoryUsedMiB", source="nvidia-smi")
    assert [(row["verdict"], row["ours"]) for row in rows] == [(verdict, 1125)] * 3
    assert [row["detail"].split("/")[1][:7] for row in rows] == ["instanc", "monitor", "metrics"]
    cap = found.one(figure="memoryTotalMiB")
    assert (cap["verdict"], cap["ours"]) == ("agrees", 2048) and "Sliced" in cap["detail"]
    assert found.one(figure="measuresProcessMemory", source="nvidia-smi")["verdict"] == "agrees"
    assert "team-red" not in found.kept() and "tuning" not in found.kept()
    assert unknown.returncode == 1 and "no such pod" in unknown.stderr


def test_a_pod_with_no_process_gives_the_tool_nothing_to_agree_with(simulate, check, tmp_path):
    machine = simulate(one_card())
    with with_slices(machine, tmp_path, (512, 5, [], {"namespace": "ml", "pod": "idle"})) as agent:
        agent.scrape(has_cards(1))
        flags = ("--agent", f"127.0.0.1:{agent.port}", "--instance", "ml/idle")
        found = check(machine, "--no-workload", *flags)
    assert found.verdicts(figure="memoryUsedMiB") == {"no_second_source"}


@pytest.mark.parametrize("maker", ["iluvatar", "mthreads"])
@pytest.mark.parametrize("loads", [(40, 0), (0, 40)])
def test_a_gauge_that_only_work_proves_is_no_disagreement(simulate, check, maker, loads):
    theirs, ours = (
        simulate({maker: {"cards": [{"processes": [{"pid": 900, "sm_percent": load}]}]}})
        for load in loads
    )
    with serving(theirs) as agent:
        expected = "" if loads[0] else "unsupported"
        agent.scrape(lambda scrape: scrape.capability(0).get("cores") == expected)
        found = check(ours, "--no-workload", "--agent", f"127.0.0.1:{agent.port}")
    row = found.one(figure="measuresProcessCores", source="agent")
    assert row["verdict"] == "no_second_source" and "seen a process compute" in row["detail"]
