"""The host's figures, and a process's ancestors and working directory."""

import gzip
import json
import os
import subprocess
import sys

import pytest

import accelscope
from accelscope.host.files import Host
from accelscope.host.usage import HostUsageReader
from accelscope.model.absent import Absent, Reason
from accelscope.model.decode import decode_snapshot
from accelscope.model.snapshot import STORED_EARLIER, Ancestor, HostUsage
from support import GIB, text

SECRET = "/srv/merger-with-quokka"
FAMILY = {
    "processes": [
        {"pid": 700, "name": "launcher-of-quokka"},
        {"pid": 701, "name": "torchrun", "parent": 700},
        {"pid": 702, "name": "sshd"},
    ],
    "nvidia": {
        "cards": [
            {"processes": [{"parent": 701, "directory": SECRET}, {"parent": 702, "user": "bob"}]}
        ]
    },
}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "proc").mkdir()
    reader = HostUsageReader(Host(str(tmp_path)))

    def with_files(**files):
        for name, content in files.items():
            (tmp_path / "proc" / name).write_text(content)
        return reader.read()

    return with_files


def test_cpu_use_is_the_busy_share_of_the_ticks_between_two_readings(read):
    first = read(
        stat="cpu  10 0 10 100 0 0 0 0 0 0\ncpu0 1\ncpu1 1\nbtime 1\n",
        meminfo="MemTotal: 8388608 kB\nMemAvailable: 2097152 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n",
        loadavg="1.50 0.25 0.00 1/100 7\n",
    )
    assert first.cpu_percent.reason is Reason.NO_BASELINE
    assert first == HostUsage(first.cpu_percent, 2, 8 * GIB, 6 * GIB, 0, 0, 1.5, 0.25, 0)
    # Waiting for a disk is idle time, and a guest's time is already in the user's.
    assert read(stat="cpu  30 0 15 150 25 0 0 0 20 0\n").cpu_percent == 25
    assert read().cpu_percent.reason is Reason.NO_BASELINE
    assert read(stat="cpu  5 0 15 999 25 0 0 0 0 0\n").cpu_percent.reason is Reason.NO_BASELINE


@pytest.mark.parametrize(
    "files",
    [
        {},
        dict.fromkeys(("stat", "meminfo", "loadavg"), ""),
        {"stat": "cpu x", "meminfo": "MemTotal: -1 kB\nSwapTotal: 1", "loadavg": "nan inf 1"},
    ],
)
def test_missing_or_odd_files_give_no_figure(read, files):
    read(**files)
    usage = read()
    assert all(isinstance(getattr(usage, name), Absent) for name in HostUsage.__slots__)


def test_ancestors_are_listed_once_and_follow_the_filters(simulate, become):
    machine = become(simulate(**FAMILY))
    snapshot = accelscope.snapshot()
    assert snapshot.ancestors == (
        Ancestor(700, "launcher-of-quo", 1),
        Ancestor(701, "torchrun", 700),
        Ancestor(702, "sshd", 1),
    )
    assert snapshot.accelerators[0].processes[0].working_directory == SECRET
    assert snapshot.host.memory_used_bytes == 128 * GIB
    narrowed = json.loads(text(machine, "--json", "--user", "bob"))
    assert [each["pid"] for each in narrowed["ancestors"]] == [702]


def test_a_real_process_has_its_directory_and_its_parent(simulate, become, tmp_path):
    command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=tmp_path) as child:
        become(simulate(proc="real", nvidia={"cards": [{"processes": [{"pid": child.pid}]}]}))
        snapshot = accelscope.snapshot()
        child.kill()
    assert snapshot.accelerators[0].processes[0].working_directory == str(tmp_path.resolve())
    assert os.getpid() in [each.pid for each in snapshot.ancestors]


@pytest.mark.parametrize(
    ("flags", "has_directory", "has_names"),
    [
        ([], False, True),
        (["--show-commands"], True, True),
        (["--show-commands", "--redact"], False, False),
    ],
)
def test_a_recording_holds_a_directory_only_on_request(
    simulate, tmp_path, flags, has_directory, has_names
):
    text(simulate(**FAMILY), "record", tmp_path / "r", "--count", 1, *flags)
    content = gzip.decompress((tmp_path / "r").read_bytes()).decode()
    assert (SECRET in content, "launcher-of" in content) == (has_directory, has_names)


def test_a_snapshot_from_an_earlier_release_has_reasons_for_the_new_figures(simulate):
    plain = json.loads(text(simulate(**FAMILY), "--json"))
    del plain["host"], plain["ancestors"]
    del plain["accelerators"][0]["processes"][0]["workingDirectory"]
    old = decode_snapshot(plain)
    directory = old.accelerators[0].processes[0].working_directory
    assert (old.host, old.ancestors, directory) == (STORED_EARLIER,) * 3
