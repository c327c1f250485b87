"""Scenarios, the host tree, processes, and vendors as folders."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from simulator import Machine, ScenarioError, load, named, vendors


def one_card(**card: object) -> dict:
    return {"nvidia": {"cards": [card]}}


def with_fault(**fault: object) -> dict:
    return {"nvidia": {"cards": [{}], "faults": [fault]}}


@pytest.mark.parametrize("name", named())
def test_a_named_scenario_builds_and_completing_it_again_changes_nothing(name: str) -> None:
    with Machine(name) as machine:
        assert load(json.loads(json.dumps(machine.scenario))) == machine.scenario
    assert not machine.folder.exists()


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"nvidai": {}}, "unknown key 'nvidai'; did you mean 'nvidia'?"),
        (one_card(processes=[{"pdi": 1}]), "nvidia.cards[0].processes[0]: unknown key 'pdi'"),
        (one_card(minor="six"), "minor: expected a whole number, got 'six'"),
        (one_card(address="1a:00"), "is not like '0000:1a:00.0'"),
        (one_card(processes=[{"user": "nobody"}]), "user: expected one of"),
        (one_card(processes=[{"mig_slot": 2}]), "mig_slot: expected one of"),
        (with_fault(action="explode"), "action: expected one of"),
        (with_fault(action="hang", card=1), "card: expected one of"),
        (with_fault(symbol="nvmlInit"), "needs a code"),
        (with_fault(symbol="nvmlGetMemory*", code=3), "no symbol matches"),
        ({"files": {"/../outside": ""}}, "not a plain path"),
        ({"links": {"/a": "b"}, "files": {"/a/c": ""}}, "which is not a folder"),
        ("no-such-scenario", "the named scenarios are"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_place(scenario: dict | str, message: str) -> None:
    with pytest.raises(ScenarioError, match=re.escape(message)):
        Machine(scenario)


def test_cards_are_on_the_bus_with_or_without_a_library() -> None:
    cards = [{"address": "0000:01:00.0", "suspended": True}, {"in_sysfs": False}]
    with Machine({"nvidia": {"library": "absent", "cards": cards}}) as machine:
        [card] = (machine.root / "sys/bus/pci/devices").iterdir()
        assert card.name == "0000:01:00.0"
        assert (card / "vendor").read_text() == "0x10de\n"
        assert (card / "power/runtime_status").read_text() == "suspended\n"
        assert (card / "driver").resolve(strict=True).name == "nvidia"
        assert not list((machine.folder / "lib").iterdir())


def test_a_described_process_has_the_kernels_files() -> None:
    process = {"name": "a) b", "user": "bob", "command": ["x", "y\n"], "cpu_ticks": 7, "pid": 50}
    cards = [{"minor": 6, "processes": [process | {"slurm_job": 9}]}, {"processes": [{"pid": 50}]}]
    with Machine({"nvidia": {"cards": cards}}) as machine:
        folder = machine.root / "proc/50"
        fields = (folder / "stat").read_text().rpartition(")")[2].split()
        assert (len(fields), fields[11]) == (50, "7")
        assert "Uid:\t1002\t" in (folder / "status").read_text()
        assert (folder / "cmdline").read_bytes() == b"x\0y\n\0"
        assert "/job_9/" in (folder / "cgroup").read_text()
        assert {"/dev/nvidia6", "/dev/nvidia1"} < set(map(os.readlink, (folder / "fd").iterdir()))


def test_an_update_keeps_pids_and_removes_what_is_gone() -> None:
    with Machine(one_card(processes=[{}, {"pod": "ml/train/main"}])) as machine:
        first, second = machine.pids
        assert list((machine.root / "var/log/containers").glob("train_ml_main-*.log"))
        machine.update()
        machine.update(one_card(processes=[{}]))
        assert machine.pids == [first]
        assert not (machine.root / f"proc/{second}").exists()
        assert not (machine.root / "var").exists()


def test_real_processes_end_with_their_row_or_their_machine() -> None:
    processes = [{}, {}, {"exists": False}, {"pid": os.getpid()}]
    with Machine({"proc": "real", **one_card(processes=processes)}) as machine:
        folders = [Path(f"/proc/{pid}") for pid in machine.pids]
        assert (machine.root / "proc").resolve() == Path("/proc")
        assert [folder.exists() for folder in folders] == [True, True, False, True]
        del machine.scenario["nvidia"]["cards"][0]["processes"][0]
        machine.update()
        assert [folder.exists() for folder in folders] == [False, True, False, True]
    assert [folder.exists() for folder in folders] == [False, False, False, True]


def test_a_folder_and_a_link_can_replace_each_other(tmp_path: Path) -> None:
    (tmp_path / "kept").write_text("outside")
    with Machine({"files": {"/a/kept": "inside"}}) as machine:
        machine.update({"links": {"/a": str(tmp_path)}})
        machine.update({"files": {"/a/kept": "inside again"}})
    assert (tmp_path / "kept").read_text() == "outside"


ACME_PY = """
from pathlib import Path
from simulator.vendor import Library, Vendor

class Acme(Vendor):
    pci_vendor, pci_device, pci_class, kernel_driver = 1, 2, 3, "acme"
    def card(self, index): return {"heat": 40}
    def libraries(self, section): return [Library("libacme.so", [Path(__file__).with_name("a.c")])]
    def files(self, section): return {"/sys/module/acme/version": "1"}
    def tools(self, section): return {"acme-smi": "#!/bin/sh\\necho acme"}

VENDOR = Acme()
"""
ACME_C = """
#include "sim.h"
SIM_EXPORT int acmeHeat(int card) {
    SIM_CALL;
    if (sim_enter(&call, __func__, card)) return call.code;
    return sim_number(&call, 0, "cards.%d.heat", card);
}
"""


def test_a_vendor_is_one_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/__init__.py").write_text(ACME_PY)
    (tmp_path / "acme/a.c").write_text(ACME_C)
    monkeypatch.setattr(vendors, "__path__", [*vendors.__path__, str(tmp_path)])
    acme = {"cards": [{"heat": 55}, {}], "faults": [{"card": 1, "code": -4}]}
    script = "import ctypes; print(*map(ctypes.CDLL('libacme.so').acmeHeat, (0, 1)))"
    with Machine({"acme": acme, **one_card()}) as machine:
        env = os.environ | machine.env
        assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"55 -4\n"
        assert subprocess.check_output(["acme-smi"], env=env) == b"acme\n"
        assert (machine.root / "sys/module/acme/version").exists()
