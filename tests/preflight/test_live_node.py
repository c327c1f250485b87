"""Preflight beside other people's work, and when it or a driver is cut short."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

import nodes
from accelscope.preflight.results import last_report, slice_depth
from preflight.runs import (
    CO_TENANCY,
    COMPUTE,
    INJECTION,
    MEASURED,
    QUOTA,
    RECLAIM,
    SLICE_ROWS,
    by_name,
    containers,
    failed,
    flags,
    leftovers,
    one_card,
    outcome,
    patched,
    preflight,
    slices,
    told,
)
from support import GIB, PATIENCE, environment, eventually, run, started, text


@contextlib.contextmanager
def midway(machine, runtime):
    """Gives a preflight that has two slices and two containers, one of them busy for good."""
    workload = 'if [ -d /etc/accelscope ]; then exec "$0" auto hold 7; fi; echo 1'
    words = [*flags(machine, workload=False), "--runtime", runtime]
    words += ["--workload", workload.replace('"$0"', str(machine.workload))]
    with started(machine, "preflight", *words) as process:
        eventually(lambda: any(use.memory_bytes == 7 << 20 for use in machine.uses()))
        yield process


@nodes.on_node("bare")
@pytest.mark.parametrize(
    ("runtime", "number"),
    [("podman", signal.SIGKILL), ("podman", signal.SIGINT), ("crun", signal.SIGTERM)],
)
def test_one_run_at_a_time_and_nothing_outlives_it(runtime, number, tmp_path):
    with nodes.machine(tmp_path, one_card("metax")) as machine, midway(machine, runtime) as process:
        assert len(containers(runtime)) == len(machine.driver_slices("metax")) == 2
        if runtime == "podman":
            labelled = ["podman", "ps", "--quiet", "--filter", "label=accelscope.io/preflight"]
            assert len(subprocess.check_output(labelled).split()) == 2
        second = run(machine, "preflight")
        assert second.returncode == 1
        assert "another preflight is running" in second.stderr
        text(machine, "slice", "reclaim")
        assert len(slices(machine)) == 2

        process.send_signal(number)
        _, said = process.communicate(timeout=PATIENCE)
        assert "Traceback" not in said
        if number == signal.SIGINT:
            assert process.returncode == 130
            assert not leftovers(machine, runtime)
        eventually(lambda: not leftovers(machine, runtime))
        assert not machine.driver_slices("metax")


@nodes.on_node("bare")
def test_the_next_run_sweeps_when_the_sweeper_was_killed_too(tmp_path):
    with nodes.machine(tmp_path, one_card("nvidia")) as machine:
        with midway(machine, "podman") as process:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            for pid in (*children, process.pid):
                os.kill(int(pid), signal.SIGKILL)
        assert len(slices(machine)) == 2
        done = run(machine, "preflight", *flags(machine), "--runtime", "crun")
        assert done.returncode == 0, done.stdout
        assert done.stderr.count("left by an earlier run") == 4
        assert not leftovers(machine)


@nodes.on_node("bare")
@pytest.mark.parametrize(
    ("vendor", "symbol", "action", "row", "words"),
    [
        ("nvidia", "cuMemAlloc_v2", "crash", QUOTA, "SIG"),
        ("metax", "mcMalloc", "hang", QUOTA, "did not answer"),
        ("metax", "mxSmlCreateSgpu", "crash", INJECTION, "crashed"),
    ],
)
def test_one_vendors_fault_stays_in_its_rows(vendor, symbol, action, row, words, tmp_path):
    scenario = one_card(vendor) | one_card("cambricon")
    scenario[vendor]["faults"] = [{"symbol": symbol, "action": action}]
    with nodes.machine(tmp_path, scenario) as machine:
        # The probe's deadline alone is cut, to 15 s.
        soon = "from accelscope.preflight import options; options._TIMEOUTS_PER_ANSWER = 0.5"
        env = patched(tmp_path, soon) if action == "hang" else {}
        rows = preflight(machine, "--runtime", "crun", workload=False, env=env)
        own, other = by_name(rows, vendor), by_name(rows, "cambricon")
        assert own[row]["state"] == "unavailable"
        assert words in own[row]["detail"], told(own)
        assert row == INJECTION or outcome(own[RECLAIM]) == MEASURED
        assert not failed(other)
        assert outcome(other[QUOTA]) == MEASURED
        assert not leftovers(machine, "crun")

        kept = last_report("/var/lib/accelscope")
        assert kept.to_dict()["rows"] == rows
        assert slice_depth(kept.rows, vendor) == "unavailable"
        assert slice_depth(kept.rows, "cambricon") == "measured"


@nodes.on_node("bare")
def test_it_takes_only_what_the_ledger_leaves(tmp_path):
    with nodes.machine(tmp_path, one_card("nvidia")) as machine:
        library = ["--preload-library", f"nvidia={machine.preloads}", "--device", "0"]
        text(machine, "slice", "create", "theirs", "--memory", "70%", "--cores", "50", *library)
        rows = by_name(preflight(machine, "--runtime", "crun"))
        total = rows["detected"]["evidence"]["memoryTotalBytes"]
        assert outcome(rows[QUOTA]) == MEASURED
        assert 0.24 * total < rows[QUOTA]["evidence"]["pastBytes"] < 0.3 * total
        assert outcome(rows[CO_TENANCY]) == outcome(rows[COMPUTE]) == ("ok", "simulated")
        assert "too little is free for a second slice" in rows[CO_TENANCY]["detail"]
        assert "other slices" in rows[COMPUTE]["detail"]

        text(machine, "slice", "create", "more", "--memory", "28%", *library)
        rows = by_name(preflight(machine))
        assert {outcome(rows[name]) for name in SLICE_ROWS} == {("ok", "declared")}
        assert "too little is free" in rows[QUOTA]["detail"]
        assert [each["name"] for each in slices(machine)] == ["theirs", "more"]


@nodes.on_node("bare")
def test_room_that_is_taken_at_the_last_moment_is_no_failure(tmp_path):
    rival = """
from accelscope.slicing.slicer import Slicer
create = Slicer.create
def beaten(self, order):
    create(self, order._replace(name="theirs", holder="user", cores_percent=90))
    return create(self, order)
Slicer.create = beaten
"""
    with nodes.machine(tmp_path, one_card("nvidia")) as machine:
        rows = by_name(preflight(machine, "--runtime", "crun", env=patched(tmp_path, rival)))
        assert {outcome(rows[name]) for name in SLICE_ROWS} == {("ok", "declared")}, told(rows)
        assert [each["name"] for each in slices(machine)] == ["theirs"]


@nodes.on_node("bare")
def test_it_takes_only_what_a_process_on_the_host_leaves(tmp_path):
    with nodes.machine(tmp_path, one_card("nvidia")) as machine:
        command = [machine.workload, "nvidia", "hold", str(60 << 10), "compute"]
        with subprocess.Popen(command, env=environment(machine), stdout=subprocess.DEVNULL) as job:
            try:
                eventually(lambda: any(use.sm_percent for use in machine.uses()))
                rows = by_name(preflight(machine, "--runtime", "crun"))
            finally:
                job.terminate()
    assert not failed(rows), told(rows)
    assert outcome(rows[QUOTA]) == MEASURED
    assert rows[QUOTA]["evidence"]["pastBytes"] < 19 * GIB
    assert "busy" in rows[COMPUTE]["detail"]


@nodes.on_node("bare")
def test_it_leaves_the_mode_of_a_card_that_is_in_use(tmp_path):
    with nodes.machine(tmp_path, one_card("metax")) as machine:
        command = [machine.workload, "metax", "hold", "100"]
        with subprocess.Popen(command, env=environment(machine), stdout=subprocess.DEVNULL) as job:
            try:
                eventually(machine.uses)
                rows = by_name(preflight(machine))
            finally:
                job.terminate()
    assert {outcome(rows[name]) for name in SLICE_ROWS} == {("ok", "declared")}
    assert "in use" in rows[QUOTA]["detail"]


@nodes.on_node("bare")
def test_a_workload_that_gives_no_rate_fails_its_row_alone(tmp_path):
    with nodes.machine(tmp_path, one_card("nvidia")) as machine:
        given = ["--runtime", "crun", "--workload", "exit 3"]
        rows = by_name(preflight(machine, *given, workload=False))
    assert failed(rows) == {COMPUTE}
    assert "status 3" in rows[COMPUTE]["detail"]
