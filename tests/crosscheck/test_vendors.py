"""Sound drivers: every vendor's figures agree with its tool, and with our own workload."""

import pytest

from crosscheck.checks import CORES, TOOLS, TOTAL, USED, in_front, tools_of
from drm.tree import Tree, fdinfo
from support import GIB, MIB, is_running
from tools.matrix import SUPPORT

pytestmark = pytest.mark.slow_after_first


def two_cards(*sizes):
    return {"cards": [{"processes": [{"memory_bytes": size}]} for size in sizes]}


@pytest.mark.parametrize("vendor", TOOLS)
@pytest.mark.slow
def test_a_sound_driver_agrees_in_all_that_it_declares(simulate, check, vendor):
    machine = simulate({"live": True, vendor: two_cards(3 * GIB + 700_000, GIB)})
    work = f"exec simulated-workload {vendor} hold 64 compute"
    found = check(machine, *["--workload", work] * (vendor != "nvidia"), with_agent=True)
    tool = TOOLS[vendor]
    assert not found.find(verdict="disagrees")
    own = found.find(source="workload", figure=USED)
    assert [(row["verdict"], row["theirs"]) for row in own] == [
        ("agrees", 256 * MIB),
        ("agrees", 272 * MIB),
    ]
    for card in (row["accelerator"] for row in own):
        for figure in (TOTAL, USED):
            row = found.one(accelerator=card, figure=figure, pid=None, source=tool)
            assert row["verdict"] == "agrees"
    held = [row for row in found.find(source=tool, figure=USED) if row["pid"]]
    assert {row["pid"] for row in held} == {*machine.pids, *(row["pid"] for row in own)}
    if vendor == "mthreads":
        assert {row["verdict"] for row in held} == {"no_second_source"}
        assert "comes from this tool" in held[0]["detail"]
    else:
        assert {row["verdict"] for row in held} == {"agrees"}
    loads = found.find(source="workload", figure=CORES)
    assert [row["verdict"] for row in loads if row["pid"] is None] == ["agrees"] * 2
    expected = "agrees" if SUPPORT[vendor].process_cores else "absent"
    assert [row["verdict"] for row in loads if row["pid"]] == [expected] * 2
    assert found.verdicts(source="agent") == {"agrees"}
    gauges = found.find(figure="measuresProcessCores")
    assert [row["theirs"] for row in gauges] == [bool(SUPPORT[vendor].process_cores)] * 2
    assert not machine.uses()
    assert not any(is_running(row["pid"]) for row in own)


@pytest.mark.slow
def test_a_workload_that_starts_late_does_not_make_an_unmeasured_load_disagree(simulate, check):
    """Until it starts, the idle card proves a load of 0 that the driver itself never gives."""
    machine = simulate(live=True, ascend={"cards": [{}]})
    found = check(machine, "--workload", "sleep 1; exec simulated-workload ascend hold 64 compute")
    loads = found.find(source="workload", figure=CORES)
    assert {row["pid"] is None: row["verdict"] for row in loads} == {
        True: "agrees",
        False: "absent",
    }


@pytest.mark.slow
def test_without_a_runtime_it_uses_the_processes_there_and_says_so(simulate, check):
    found = check(simulate(nvidia={"cards": [{"processes": [{"pid": 777}]}, {}]}))
    for row in found.find(source="workload", figure=USED):
        assert row["verdict"] == "no_second_source"
        assert "libcuda.so.1" in row["detail"] and "already there" in row["detail"]
    assert found.one(pid=777, source="nvidia-smi")["verdict"] == "agrees"
    assert found.one(figure="processes")["verdict"] == "agrees"
    assert found.verdicts(figure=CORES) == {"no_second_source"}


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "shown"), [("535.129.03", 100), ("580.95.05", 101)])
def test_nvidia_smi_is_held_to_the_way_that_it_rounds(simulate, check, driver, shown):
    def machine(used):
        card = {"memory_used_bytes": used, "memory_reserved_bytes": 480 * MIB + 5}
        return simulate(nvidia={"driver_version": driver, "cards": [card]})

    truth = machine(100 * MIB + 9)
    row = check(truth, "--no-workload").one(figure=USED, source="nvidia-smi")
    assert (row["verdict"], row["ours"], row["theirs"]) == ("agrees", 100 * MIB + 9, shown * MIB)
    # The other way of rounding would give the same number for this one.
    beside = machine(100 * MIB - 9 if shown == 100 else 101 * MIB + 9)
    row = check(beside, "--no-workload", env=tools_of(truth)).one(figure=USED, source="nvidia-smi")
    assert row["verdict"] == "disagrees"


@pytest.mark.slow
def test_amd_smi_stands_in_for_a_rocm_smi_that_fails(simulate, check, tmp_path):
    machine = simulate(amd=two_cards(GIB + 4096, 2 * GIB))
    found = check(machine, "--no-workload", env=in_front(machine, tmp_path, "rocm-smi", "exit 1"))
    assert found.verdicts(source="amd-smi", figure=USED) == {"agrees"}
    assert found.one(pid=machine.pids[0], source="amd-smi")["theirs"] == GIB + 4096


@pytest.mark.parametrize("vendor", ["amd", "hygon"])
def test_a_process_on_two_cards_is_compared_as_the_tool_sums_it(simulate, check, vendor):
    cards = [{"processes": [{"pid": 900, "memory_bytes": size * GIB}]} for size in (1, 2)]
    rows = check(simulate({vendor: {"cards": cards}}), "--no-workload").find(pid=900)
    assert [(row["verdict"], row["ours"]) for row in rows] == [("agrees", 3 * GIB)] * 2


@pytest.mark.slow
def test_what_the_tool_does_not_count_is_no_disagreement(simulate, check):
    nvidia = {"cards": [{"processes": [{"pid": 900, "lists": ["graphics"]}]}]}
    amd = {"cards": [{"processes": [{"pid": 901, "compute": False}]}]}
    found = check(simulate(nvidia=nvidia, amd=amd), "--no-workload")
    assert found.verdicts(pid=900) == found.verdicts(pid=901) == {"no_second_source"}


def test_two_chips_at_one_address_are_told_apart(simulate, check):
    chip = {"name": "310P3", "memory_type": "ddr", "card_id": 32, "address": "0000:82:00.0"}
    chips = [
        chip | {"in_sysfs": size == 1, "processes": [{"memory_bytes": size * GIB}]}
        for size in (1, 2)
    ]
    found = check(simulate(ascend={"cards": chips}), "--no-workload")
    assert len(found.find(source="npu-smi", figure=USED, verdict="agrees")) == 4


@pytest.mark.parametrize("scenario", ["mig", "unified", "lost-card", "no-library", "demo"])
@pytest.mark.slow
def test_odd_but_sound_machines_have_no_disagreement(simulate, check, scenario):
    found = check(simulate(scenario), "--no-workload")
    assert found.rows and not found.find(verdict="disagrees")


SAMPLE = """{
\t"period": {"duration": 500.1, "unit": "ms"},
\t"engines": {"Render/3D": {"busy": 0.000000, "unit": "%%"}},
\t"clients": {
\t\t"4294967196": {
\t\t\t"name": "secret-game",
\t\t\t"pid": "100",
\t\t\t"memory": {"system": {"resident": "4096"}, "local": {"resident": "%d"}},
\t\t\t"engine-classes": {"Render/3D": {"busy": "0.000000", "unit": "%%"}}
\t\t}
\t}
},"""


@pytest.mark.parametrize(("resident", "verdict"), [(5 * MIB, "agrees"), (5 << 10, "disagrees")])
@pytest.mark.slow
def test_intel_gpu_top_is_stopped_once_it_has_given_a_sample(check, tmp_path, resident, verdict):
    tree = Tree(tmp_path / "root")
    tree.device("i915")
    tree.open(100, fdinfo(1, "0000:03:00.0", resident_local0="5 MiB", resident_system0="4 KiB"))
    tool = tmp_path / "intel_gpu_top"
    tool.write_text(
        '#!/bin/sh\n[ "$*" = "-J -s 500 -d pci:slot=0000:03:00.0" ] || exit 1\n'
        f"echo $$ >> {tmp_path}/pids; echo [\n"
        f"while :; do echo '{SAMPLE % resident}'; sleep 0.1; done"
    )
    tool.chmod(0o755)
    found = check(None, "--host-root", tree.root, env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    row = found.one(source="intel_gpu_top", pid=100)
    assert (row["verdict"], row["ours"], row["theirs"]) == (verdict, 5 * MIB, resident)
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))
    assert "secret-game" not in found.kept()
