"""The `clients` folder of Intel's out-of-tree i915."""

from pathlib import Path

import pytest

from accelscope.model.absent import Reason
from drm.bench import SECOND, Bench, reason, refused, rows
from drm.tree import Tree, fdinfo, link, write

MEMORY = "total_device_memory_buffer_objects"


@pytest.fixture
def clients(tree: Tree) -> Path:
    """Process 10 has a client in the folder, by its thread 12. Process 20 has one in fdinfo."""
    card = tree.device("i915") / "drm/card0"
    write(card / "engine", {"rcs0/class": 0, "vcs0/class": 2, "vcs1/class": 2})
    write(card / "clients/4", {"pid": "12\n", "name": "ffmpeg", "busy/0": 0, "busy/2": 0})
    write(tree.root, {"proc/12/status": "Name:\tffmpeg\nTgid:\t10\nPid:\t12\n"})
    tree.open(20, fdinfo(1))
    return card / "clients"


def test_the_folder_serves_alone_where_it_can_be_listed(clients: Path, bench: Bench) -> None:
    assert list(rows(bench.read())) == [10]


def test_fdinfo_serves_where_the_folder_is_refused(clients: Path, bench: Bench) -> None:
    with refused(clients):
        assert list(rows(bench.read())) == [20]


def test_fdinfo_serves_where_there_is_no_folder(clients: Path, bench: Bench) -> None:
    clients.rename(clients.with_name("other"))
    assert list(rows(bench.read())) == [20]


def test_the_folder_shows_private_processes_too(clients: Path, tree: Tree, bench: Bench) -> None:
    with refused(tree.root / "proc/20/fd"):
        assert bench.read().processes_incomplete is None


def test_a_process_adds_up_its_clients(clients: Path, tree: Tree, bench: Bench) -> None:
    tree.process(10)
    write(clients / "5", {"pid": 10, "busy/2": 0})
    write(clients / "4" / MEMORY, {"created_bytes": 100, "imported_bytes": 20})
    write(clients / "5" / MEMORY, {"created_bytes": 9000, "imported_bytes": 9000})
    write(
        clients / "5" / MEMORY, {f"prelim_resident_{n}_bytes": 1 for n in ("created", "imported")}
    )
    bench.read()
    write(clients, {"4/busy/0": SECOND // 10, "4/busy/2": SECOND, "5/busy/2": SECOND // 2})
    row = rows(bench.read())[10]
    assert (row.memory_used_bytes, row.engines) == (122, {"render": 10, "video": 75})


def test_closed_and_vanished_clients_are_skipped(clients: Path, bench: Bench) -> None:
    write(clients, {"5/pid": "<30>\n", "6/name": "gone"})
    reading = bench.read()
    assert (list(rows(reading)), reading.processes_incomplete) == ([10], None)
    write(clients, {"7/pid": "0"})
    assert reason(bench.read().processes_incomplete) is Reason.INVALID_DATA


def test_a_host_thread_id_is_not_looked_up_in_a_container(
    clients: Path, tree: Tree, bench: Bench
) -> None:
    link(tree.process(1) / "ns/pid", "pid:[4026532999]")
    assert [(pid, row.pid_is_local) for pid, row in rows(bench.read()).items()] == [(12, False)]
