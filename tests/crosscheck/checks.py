"""Running a cross-check, and finding its rows."""

import gzip
import json
import shlex
from pathlib import Path

from clocks import fast_clock
from support import run
from tools.matrix import matrix
from tools.stored_evidence import read_evidence

TOOLS = {
    "nvidia": "nvidia-smi",
    "amd": "rocm-smi",
    "thead": "ppu-smi",
    "hygon": "hy-smi",
    "metax": "mx-smi",
    "iluvatar": "ixsmi",
    "mthreads": "mthreads-gmi",
    "cambricon": "cnmon",
    "ascend": "npu-smi",
}
TOTAL, USED, CORES = "memoryTotalBytes", "memoryUsedBytes", "coresUtilizationPercent"
KEYS = "manufacturer accelerator figure pid ours theirs source verdict detail"
# The verdict on an agent is tested apart: it costs seconds in every run.
WITHOUT_AGENT = {"PYTHONPATH": str(Path(__file__).parent / "without_agent")}
# For a test whose verdicts rest on a figure that never comes, however long the command waits.
SHORT_WAITS = fast_clock("crosscheck.readings")
PRIVATE = ("lab-host-7", "mallory", "zebrafish", "hunter2", "48151623", "quokka", "acquisitions")
REAL = {"onHardware": True, "whyNotOnHardware": None}


class Check:
    def __init__(self, machine, folder, *arguments, env=None, with_agent=False, setup=None):
        env = (env or {}) | ({} if with_agent else WITHOUT_AGENT)
        words = ("crosscheck", "--json", "--out", folder, *arguments)
        self.done = run(machine, *words, env=env, setup=setup)
        assert self.done.stdout, self.done.stderr
        self.report, self.folder = json.loads(self.done.stdout), folder
        self.rows = self.report["rows"]
        assert list(self.report) == ["schema", "node", "onHardware", "platform", "rows", "verdict"]
        assert self.report["onHardware"] is False
        assert all(list(row) == KEYS.split() and row["detail"] for row in self.rows)
        self.verdict = self.report["verdict"]
        assert self.done.returncode == {"passed": 0, "failed": 1, "not_proven": 3}[self.verdict]
        assert (self.verdict == "failed") == bool(self.find(verdict="disagrees")), self.done.stderr
        if self.rows:  # Whatever was redacted, the evidence still bears its rows out.
            assert read_evidence(folder).no_longer_agreeing() == []

    def find(self, **keys):
        return [row for row in self.rows if all(row[key] == keys[key] for key in keys)]

    def one(self, **keys):
        found = self.find(**keys)
        assert len(found) == 1, (keys, self.rows)
        return found[0]

    def verdicts(self, **keys):
        return {row["verdict"] for row in self.find(**keys)}

    def kept(self):
        """All that the folder holds, with the recording unpacked."""
        files = (path for path in self.folder.rglob("*") if path.is_file())
        unpacked = {".recording": gzip.decompress}
        return "".join(unpacked.get(p.suffix, bytes)(p.read_bytes()).decode() for p in files)


def in_front(machine, folder, name, script):
    """The environment in which this script is the tool. "$real" is the simulated one."""
    path = folder / "front" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f"#!/bin/sh\nreal={shlex.quote(str(machine.folder / 'bin' / name))}\n{script}\n"
    )
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{machine.env['PATH']}"}


def tools_of(truth):
    """The environment in which another machine's tools look at this one's cards."""
    return {"PATH": truth.env["PATH"]}


def returning(symbol, code):
    return {"symbol": symbol, "action": "return", "code": code}


def private_machine(simulate, vendor):
    process = {
        "name": "zebrafish",
        "user": "mallory",
        "command": ["/home/mallory/zebrafish", "hunter2", "48151623"],
        "pod": "acquisitions/quokka/main",
    }
    card = {"processes": [process], **({} if vendor == "ascend" else {"serial": "abc0ffee0123"})}
    users = {"mallory": 1500}
    return simulate({"hostname": "lab-host-7", "users": users, vendor: {"cards": [card]}})


def marks(folder):
    rows = (line.split("|")[1:-1] for line in matrix(folder).splitlines() if line.startswith("| ["))
    return {row[0].split("]")[0].strip(" ["): row[-1].strip() for row in rows if row[-1].strip()}
