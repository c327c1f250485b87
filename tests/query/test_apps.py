import csv
import random

import pytest

from accelscope.model.snapshot import Owner
from accelscope.query.cells import one_cell
from drm.tree import Tree, fdinfo
from support import MIB, run, text

pytestmark = pytest.mark.slow_after_first


def ask(machine, names, *more, **options):
    return run(machine, "query", f"--query-compute-apps={names}", "--format=csv", *more, **options)


def with_processes(simulate, *processes, **section):
    return simulate(nvidia={"cards": [{"uuid": "GPU-1", "processes": list(processes)}], **section})


def test_the_eight_fields_and_their_aliases(simulate):
    process = {"pid": 77, "command": ["./gpu_burn", "60"], "memory_bytes": 213 * MIB + 1}
    card = {"uuid": "GPU-1", "serial": "5", "address": "0000:0c:00.0", "processes": [process]}
    names = "gpu_name,gpu_bus_id,gpu_serial,gpu_uuid,pid,name,used_memory,timestamp"
    heading, row = ask(simulate(nvidia={"cards": [card]}), names).stdout.splitlines()
    assert heading == (
        "gpu_name, gpu_bus_id, gpu_serial, gpu_uuid, pid, process_name, used_gpu_memory [MiB], "
        "timestamp"
    )
    expected = "NVIDIA H100 80GB HBM3, 00000000:0C:00.0, 5, GPU-1, 77, ./gpu_burn, 214 MiB, 2"
    assert row.startswith(expected)


def test_no_process_is_the_heading_alone_and_graphics_is_not_compute(simulate):
    done = ask(with_processes(simulate, {"lists": ["graphics"]}), "pid")
    assert (done.returncode, done.stdout, done.stderr) == (0, "pid\n", "")


def test_there_is_no_index_field(simulate):
    done = ask(simulate("idle"), "index")
    assert (done.returncode, done.stdout) == (2, 'Field "index" is not a valid field to query.\n\n')


def test_a_name_is_the_first_argument_unquoted_and_on_one_row(simulate):
    commands = [["/opt/my app/train", "-x"], ["a, b"], ["x\n9, y\x1b[2J\u2028", "z"], ["训练"]]
    machine = with_processes(simulate, *({"command": command} for command in commands))
    expected = [
        "process_name",
        "/opt/my app/train",
        "a\\x2c b",
        "x\\n9\\x2c y\\x1b[2J\\u2028",
        "训练",
    ]
    assert ask(machine, "process_name").stdout.splitlines() == expected
    narrow = ask(machine, "process_name", env={"PYTHONIOENCODING": "ascii"})
    assert narrow.stdout.splitlines()[-1] == "\\u8bad\\u7ec3"


def test_users_text_stays_one_inert_cell(simulate):
    names = {
        "./a, 5 MiB": r"./a\x2c 5 MiB",
        '=HYPERLINK("x")': r"\x3dHYPERLINK(\x22x\x22)",
        "-bash": r"\x2dbash",
        "a;@SUM(1)": r"a\x3b@SUM(1)",
        "[N/A]": r"\x5bN/A]",
    }
    card = {"processes": [{"command": [name], "user": "+u,v"} for name in names]}
    machine = simulate(nvidia={"cards": [card]}, users={"+u,v": 4321})
    lines = ask(machine, "name,user,used_memory,command").stdout.splitlines()[1:]
    assert lines == [rf"{cell}, \x2bu\x2cv, 1024 MiB, {cell}" for cell in names.values()]
    assert text(machine, "query", "--query-gpu=user", "--format=csv,noheader") == "\\x2bu\\x2cv\n"


def test_any_text_is_one_cell_for_every_kind_of_parser():
    chance = random.Random(19)
    for _ in range(2000):
        name = "".join(
            chance.choices(',;"=+-@ \t\r\n\x00\x85\u2028\uff1d\\a', k=chance.randint(1, 5))
        )
        cell = one_cell(name)
        line = f"1, {cell}, 2"
        assert line.splitlines() == [line]
        assert line.split(",") == ["1", f" {cell}", " 2"]
        assert next(csv.reader([line], skipinitialspace=True)) == ["1", cell, "2"]
        assert cell[0] in "\\a"
        assert ";" not in cell


def test_a_job_has_its_scheduler_and_a_process_its_parent(simulate):
    done = ask(with_processes(simulate, {"slurm_job": 7}, {}), "job,slurm_job,scheduler,parent_pid")
    assert done.stdout.splitlines()[1:] == ["7, 7, slurm, 1", "[N/A], [N/A], [N/A], 1"]


def test_an_owner_pickled_before_there_were_schedulers_keeps_its_job():
    owner = Owner.__new__(Owner)
    owner.__setstate__([None] * 6 + ["7", None])
    assert (owner.job, owner.scheduler) == ("7", "slurm")


def test_owners_are_fields_and_an_unknown_one_differs_from_none(simulate):
    machine = with_processes(
        simulate,
        {"user": "alice", "pod": "ml/train-0/main"},
        {"user": "bob", "podman": "chat"},
        {"user": "carol", "slurm_job": 90412, "memory_bytes": None},
        {"exists": False},
    )
    done = ask(machine, "manufacturer,user,namespace,pod,container,job,memory_used_bytes")
    assert done.stdout.splitlines()[1:] == [
        f"nvidia, alice, ml, train-0, main, [N/A], {1024 * MIB}",
        f"nvidia, bob, [N/A], [N/A], chat, [N/A], {1024 * MIB}",
        "nvidia, carol, [N/A], [N/A], [N/A], 90412, [N/A]",
        f"nvidia, {'[Unknown Error], ' * 5}{1024 * MIB}",
    ]


@pytest.mark.parametrize(("code", "status"), [(3, 3), (4, 4), (15, 15), (999, 255)])
def test_a_list_that_was_not_read_does_not_pass_for_an_empty_one(simulate, code, status):
    fault = {"symbol": "*RunningProcesses*", "card": 0, "action": "return", "code": code}
    both = [{"processes": [{"pid": 11}]}, {"processes": [{"pid": 22}]}]
    machine = simulate(nvidia={"cards": both, "faults": [fault]})
    done = ask(machine, "pid")
    assert (done.returncode, done.stdout) == (status, "pid\n22\n")
    assert "the processes of GPU 0 could not be listed" in done.stderr
    assert ask(machine, "pid", "-i", "1").returncode == 0


@pytest.mark.parametrize(("kind", "status"), [("compute", 0), ("graphics", 4)])
def test_a_partial_list_warns_and_fails_only_if_it_would_look_empty(simulate, kind, status):
    fault = {"symbol": "*GetMPSCompute*", "action": "return", "code": 4}
    done = ask(with_processes(simulate, {"lists": [kind]}, faults=[fault]), "pid")
    assert done.returncode == status
    assert "only in part (permission" in done.stderr


def test_a_drm_client_is_listed(tmp_path):
    tree = Tree(tmp_path)
    tree.device("i915")
    tree.open(11, fdinfo(1, "0000:03:00.0", resident_local0="3 MiB", engine_render="5 ns"))
    asked = "--query-compute-apps=manufacturer,pid,used_memory"
    assert "intel, 11, 3 MiB" in text(None, "query", asked, "--host-root", tmp_path).splitlines()
