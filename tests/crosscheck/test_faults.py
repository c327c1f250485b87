"""Each fault that real cards have shown, in the library alone, while the tool tells the truth."""

import pytest

from accelscope.crosscheck.compare_load import judge_rise
from accelscope.crosscheck.verdicts import ComparedSubject
from crosscheck.checks import CORES, SHORT_WAITS, TOOLS, TOTAL, USED, in_front, returning, tools_of
from support import GIB, MIB

pytestmark = pytest.mark.slow


def test_rows_that_match_no_card_do_not_read_as_idle(simulate, check):
    process = {"pid": 900, "row_index": 17_000, "row_address": "0000:ff:00.0"}
    found = check(simulate(metax={"cards": [{"processes": [process]}]}), "--no-workload")
    row = found.one(pid=900, source="mx-smi")
    assert (row["verdict"], row["ours"], row["theirs"]) == ("disagrees", None, GIB)


@pytest.mark.parametrize("vendor", sorted(set(TOOLS) - {"mthreads"}))
def test_rows_keyed_by_the_wrong_index(simulate, check, vendor, tmp_path):
    busy = {"processes": [{"pid": 900}], "memory_used_bytes": GIB}
    idle = {"memory_used_bytes": GIB}
    truth, library = (simulate({vendor: {"cards": c}}) for c in ([busy, idle], [idle, busy]))
    env = tools_of(truth)
    if vendor == "amd":  # rocm-smi does not say which card a process is on.
        env = in_front(truth, tmp_path, "rocm-smi", "exit 1")
    wrong = check(library, "--no-workload", env=env).find(verdict="disagrees")
    assert [(row["pid"], row["ours"], row["theirs"]) for row in wrong] == [
        (900, None, GIB),
        (900, GIB, None),
    ]


def test_an_enumeration_that_answers_zeros_for_each_process(simulate, check):
    def machine(size):
        card = {"memory_used_bytes": GIB, "processes": [{"pid": 900, "memory_bytes": size}]}
        return simulate(hygon={"cards": [card]})

    row = check(machine(0), "--no-workload", env=tools_of(machine(361 * MIB))).one(pid=900)
    assert (row["verdict"], row["ours"], row["theirs"]) == ("disagrees", 0, 361 * MIB)


def test_an_enumeration_that_succeeds_with_no_process(simulate, check):
    faults = [returning("*RunningProcesses*", 0)]
    found = check(simulate(live=True, nvidia={"cards": [{}], "faults": faults}), setup=SHORT_WAITS)
    wrong = found.find(verdict="disagrees", figure=USED)
    assert {row["source"] for row in wrong} == {"workload", "nvidia-smi"}
    assert not found.find(figure="processes", verdict="agrees")


@pytest.mark.parametrize("in_sysfs", [True, False])
def test_an_enumeration_that_counts_no_card(simulate, check, in_sysfs):
    section = {"cards": [{"in_sysfs": in_sysfs}], "faults": [returning("nvmlDeviceGetCount*", 0)]}
    found = check(simulate(nvidia=section), "--no-workload")
    assert found.find(verdict="disagrees", source="nvidia-smi", ours=None)
    assert not found.find(verdict="agrees")


def test_a_symbol_that_resolves_and_refuses(simulate, check):
    faults = [returning("hgmlDeviceGetComputeRunningProcesses*", 3)]
    machine = simulate(thead={"cards": [{"processes": [{"pid": 900}]}], "faults": faults})
    found = check(machine, "--no-workload", with_agent=True)
    row = found.one(pid=900, source="ppu-smi")
    assert (row["verdict"], row["theirs"]) == ("disagrees", GIB)
    assert "hgmlDeviceGetComputeRunningProcesses" in row["detail"]
    gauge = found.one(figure="measuresProcessMemory")
    assert (gauge["verdict"], gauge["theirs"]) == ("agrees", False)
    assert "hgmlDeviceGetComputeRunningProcesses" in (found.folder / "summary.md").read_text()


def test_a_refusal_that_leaves_only_an_older_call_which_counts_otherwise(simulate, check):
    section = {"cards": [{}], "faults": [returning("nvmlDeviceGetMemoryInfo_v2", 3)]}
    row = check(simulate(nvidia=section), "--no-workload").one(figure=USED, source="nvidia-smi")
    assert (row["verdict"], row["ours"], row["theirs"]) == ("disagrees", 480 * MIB, 0)


def test_a_refusal_for_want_of_rights_is_absent(simulate, check):
    faults = [returning("*RunningProcesses*", 4)]
    machine = simulate(nvidia={"cards": [{"processes": [{"pid": 900}]}], "faults": faults})
    row = check(machine, "--no-workload").one(pid=900)
    assert (row["verdict"], row["theirs"]) == ("absent", GIB)


@pytest.mark.parametrize(
    ("vendor", "symbol"),
    [("nvidia", "nvmlDeviceGetName"), ("mthreads", "mtmlDeviceGetName"), ("ascend", "*chip_info*")],
)
def test_an_empty_name(simulate, check, vendor, symbol):
    machine = simulate({vendor: {"cards": [{}], "faults": [returning(symbol, 0)]}})
    row = check(machine, "--no-workload").one(figure="name")
    assert (row["verdict"], row["theirs"]) == (
        "disagrees",
        machine.scenario[vendor]["cards"][0]["name"],
    )


@pytest.mark.parametrize("vendor", TOOLS)
def test_a_wrong_unit(simulate, check, vendor):
    def machine(unit):
        process = {"pid": 900, "memory_bytes": 2048 * unit}
        sizes = {"memory_total_bytes": 32768 * unit, "memory_used_bytes": 4096 * unit}
        return simulate({vendor: {"cards": [sizes | {"processes": [process]}]}})

    found = check(machine(1_000_000), "--no-workload", env=tools_of(machine(MIB)))
    wrong = [(row["figure"], row["pid"]) for row in found.find(verdict="disagrees")]
    assert wrong == [(TOTAL, None), (USED, None), (USED, 900)][: 2 if vendor == "mthreads" else 3]


def test_a_call_that_measures_nothing_is_told_from_an_idle_card(simulate, check):
    faults = [returning("nvmlDeviceGetUtilizationRates", 0), returning("*Process*Utilization*", 6)]
    found = check(simulate(live=True, nvidia={"cards": [{}], "faults": faults}), "--timeout", 3)
    rows = found.find(figure=CORES)
    assert [(row["verdict"], row["ours"]) for row in rows] == [("disagrees", 0)] * 2


def test_a_load_that_stays_at_0_shows_without_a_workload_too(simulate, check):
    faults = [returning("nvmlDeviceGetUtilizationRates", 0)]
    machine = simulate(nvidia={"cards": [{"utilization_percent": 80}], "faults": faults})
    row = check(machine, "--no-workload", setup=SHORT_WAITS).one(figure=CORES)
    assert (row["verdict"], row["ours"], row["theirs"]) == ("disagrees", 0, 80)


@pytest.mark.parametrize(
    ("pid", "idle", "loaded", "theirs", "verdict"),
    [
        (None, 0, 97, 100, "agrees"),
        (None, 0, 1, 100, "disagrees"),  # A fraction where a percentage is meant.
        (None, 1, 2, None, "no_second_source"),
        (None, 60, 61, 61, "no_second_source"),
        (900, 0, 2, None, "no_second_source"),  # Occupancy may truly be so low.
        (900, 60, 100, None, "disagrees"),
    ],
)
def test_only_a_clear_rise_from_rest_agrees(pid, idle, loaded, theirs, verdict):
    subject = ComparedSubject("nvidia", "GPU-0", "workload", CORES, pid)
    assert judge_rise(subject, idle, loaded, theirs, is_confirmed=True).verdict == verdict


@pytest.mark.parametrize("flags", [(), ("--no-workload",)])
def test_a_load_that_is_refused_while_the_tool_has_it(simulate, check, flags):
    faults = [returning("nvmlDeviceGetUtilizationRates", 3)]
    found = check(simulate(live=True, nvidia={"cards": [{}], "faults": faults}), *flags)
    row = found.one(figure=CORES, pid=None)
    assert row["verdict"] == "disagrees" and "nvmlDeviceGetUtilizationRates" in row["detail"]


def test_a_container_whose_driver_lists_nobody_is_no_idle_card(simulate, check):
    """The runtime is another machine's, so the tool is as blind to the workload as we are."""
    blind = simulate(pid_namespace="nested", nvidia={"cards": [{}]})
    paths = (m.env["LD_LIBRARY_PATH"] for m in (blind, simulate(live=True, nvidia={"cards": [{}]})))
    env = {"LD_LIBRARY_PATH": ":".join(paths)}
    found = check(blind, "--workload", "false", env=env, setup=SHORT_WAITS)
    assert found.one(source="workload", figure=USED)["verdict"] == "absent"
    assert found.one(figure="processes")["verdict"] == "absent"
