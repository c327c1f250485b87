"""A job's figures are measured, or absent with a reason."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

import accelscope
from accelscope import Absent, Reason
from accelscope.running.job_totals import CardTally
from accelscope.running.reaper import CommandExit
from accelscope.running.summary import summary_lines
from accelscope.sampling.recording import demo
from accelscope.vendors.catalog import VENDORS
from accelscope.vendors.common.limiter import Cap
from support import GIB, MIB, environment, run

DEMO = next(card for card in next(iter(demo())).accelerators if card.processes)
UNKNOWN = Absent(Reason.UNSUPPORTED, "no such metric")
OWN, OTHER = 1, 2
# Holds memory and computes until a reading of its own has seen that, and then a while longer.
JOB = """
import subprocess, sys, time, accelscope
with subprocess.Popen([*sys.argv[1:], "hold", "512", "compute"], stdout=subprocess.PIPE) as child:
    child.stdout.readline()
    with accelscope.measure() as run:
        while run.seconds < 0.5 or not isinstance(run.accelerators[0].peak_memory_bytes, int):
            time.sleep(0.05)
    child.kill()
"""


def row(pid, memory=GIB, load=50.0):
    changes = {"memory_used_bytes": memory, "cores_utilization_percent": load}
    return replace(DEMO.processes[0], pid=pid, kinds=("compute",), **changes)


def card(*rows, joules=UNKNOWN, watts=100.0, **changes):
    figures = {"energy_joules": joules, "power_usage_watts": watts, "processes_incomplete": None}
    return replace(DEMO, **{"processes": rows, **figures, **changes})


def usage(first, *readings, times=None):
    times = times or range(1, len(readings) + 1)
    tally = CardTally(first, 0)
    for at, reading in zip(times, readings, strict=True):
        tally.add(reading, at, lambda process: process.pid == OWN, is_running=True)
    return tally.usage(times[-1])


def test_the_peak_is_of_the_jobs_processes_together_and_the_mean_is_weighted_by_time():
    readings = (
        card(row(OWN, load=20), row(OWN, load=20)),
        card(row(OWN, load=80), row(OTHER, 9 * GIB)),
    )
    used = usage(card(), *readings, times=[1, 4])
    assert (used.peak_memory_bytes, used.mean_cores_utilization_percent) == (2 * GIB, 70)
    assert (used.energy_joules, used.energy_shared) == (400, True)


@pytest.mark.parametrize(
    ("counters", "joules"),
    [((5, 10, 35), 30), ((50, 60, 70), 20), ((5, 1, 35), 200), ((5, 5, 5), 200)],
)
def test_energy_is_the_counters_rise_unless_that_fell_or_stood_still(counters, joules):
    used = usage(*(card(row(OWN), joules=each) for each in counters))
    assert (used.energy_joules, used.energy_shared) == (joules, False)


def test_the_cards_utilization_stands_in_only_while_the_job_is_alone():
    own, busy = row(OWN, load=UNKNOWN), {"cores_utilization_percent": 90.0}
    assert usage(card(), card(own, **busy)).mean_cores_utilization_percent == 90
    assert usage(card(), card(own, row(OTHER), **busy)).mean_cores_utilization_percent == UNKNOWN
    hidden = usage(card(), card(own, processes_incomplete=UNKNOWN, **busy))
    assert hidden.mean_cores_utilization_percent == hidden.energy_shared == UNKNOWN


def test_what_was_not_read_is_absent_and_never_zero():
    unseen = usage(card(), card(row(OTHER)))
    assert unseen.peak_memory_bytes.reason is Reason.NO_BASELINE
    assert unseen.mean_cores_utilization_percent.reason is Reason.NO_BASELINE
    assert usage(card(), card(processes=UNKNOWN)).peak_memory_bytes == UNKNOWN
    assert usage(card(), card(row(OWN, memory=UNKNOWN))).peak_memory_bytes == UNKNOWN
    assert usage(card(), card(row(OWN), watts=UNKNOWN)).energy_joules == UNKNOWN
    gap = usage(card(), card(row(OWN)), card(row(OWN)), times=[1, 100])
    assert gap.mean_cores_utilization_percent.reason is gap.energy_joules.reason is Reason.STALE


def test_a_job_shorter_than_one_reading_has_no_figures():
    tally = CardTally(card(joules=1), 0)
    tally.add(card(joules=9), 0.1, lambda _: False, is_running=False)
    (line,) = summary_lines(0.05, [tally.usage(0.05)], (), CommandExit(0))
    assert "peak memory, mean utilization and energy not measured (the job ended before" in line


def test_a_card_that_disappears_has_no_energy():
    tally = CardTally(card(joules=1), 0)
    tally.add(card(row(OWN), joules=9), 1, lambda _: True, is_running=True)
    tally.miss(2)
    assert tally.usage(2).energy_joules.reason is Reason.DEVICE_LOST


def test_the_summary_labels_shared_energy_and_an_overshoot():
    used = usage(card(), card(row(OWN, 3 * GIB), row(OTHER), watts=7100.0))
    assert summary_lines(90, [used], [Cap(used.id, None, GIB, 40)], CommandExit(0)) == [
        f"{used.label} for 1m30s: peak memory 3.0 GiB of 1.0 GiB, mean utilization 50%, "
        "energy 1.00 Wh (the whole card's, shared with other programs)",
        f"{used.label}: the job was 2.0 GiB over its memory cap",
        f"{used.label}: the job was over its cap of 40% of the cores",
    ]
    assert len(summary_lines(2, [used], [Cap(used.id, None, 4 * GIB, 40)], CommandExit(0))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("vendor", [each.name for each in VENDORS if each.visible_devices])
def test_a_run_without_a_cap_is_measured_on_every_vendor(simulate, vendor):
    machine = simulate(live=True, **{vendor: {"cards": [{}]}})
    command = (sys.executable, "-c", JOB, machine.workload, vendor)
    done = run(machine, "run", "--report", "/dev/stdout", "--", *command)
    report = json.loads(done.stdout)
    (used,) = report["accelerators"]
    assert (done.returncode, report["exitStatus"], report["schema"]) == (0, 0, 1)
    assert (used["peakMemoryBytes"], used["energyShared"]) == (512 * MIB, False), used["absent"]
    assert all(
        used[key] or key in used["absent"]
        for key in ("energyJoules", "meanCoresUtilizationPercent")
    )
    assert "peak memory 512 MiB" in done.stderr


@pytest.mark.slow
def test_measure_counts_descendants_and_nobody_else(simulate):
    machine = simulate(
        live=True, nvidia={"cards": [{"processes": [{"memory_bytes": 9 * GIB}]}, {}]}
    )
    script = JOB + "import json; print(json.dumps(run.to_dict()))"
    command = [sys.executable, "-c", script, machine.workload, "nvidia"]
    (used,) = json.loads(subprocess.check_output(command, env=environment(machine)))["accelerators"]
    assert (used["label"], used["peakMemoryBytes"]) == ("nvidia:0", 512 * MIB)
    assert used["energyShared"] is True and used["energyJoules"] > 0


@pytest.mark.slow
def test_measure_ends_with_its_block_and_says_what_it_could_not_read(simulate, become):
    become(simulate(nvidia={"cards": [{}], "library": "broken"}))
    with pytest.raises(KeyError), accelscope.measure() as measured:
        raise KeyError
    seconds = measured.seconds
    assert isinstance(measured.incomplete, Absent)
    assert all(isinstance(each.peak_memory_bytes, Absent) for each in measured.accelerators)
    assert measured.to_dict()["seconds"] == seconds
