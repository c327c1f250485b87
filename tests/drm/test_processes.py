"""The scan of /proc: what it may miss, and whose each descriptor is."""

import os
import threading
import time

import pytest

from accelscope.drm import shared_scan
from accelscope.drm.scan import Scan, scan
from accelscope.host.files import Host
from accelscope.model.absent import Reason
from accelscope.model.reading import PENDING
from drm.bench import SECOND, Bench, reason, refused, release, rows
from drm.tree import Tree, fdinfo, hang, link, write

LOAD = "cores_utilization_percent"
FIRST, SECOND_CARD = "0000:03:00.0", "0000:04:00.0"


def busy(client: int, seconds: float, engine: str = "render") -> str:
    return fdinfo(client, None, **{f"engine_{engine}": f"{int(seconds * SECOND)} ns"})


def two_cards(tree: Tree) -> None:
    tree.device("i915", FIRST)
    tree.device("i915", SECOND_CARD, ["card1", "renderD129"])


def test_an_unused_card_has_an_empty_list_and_no_load(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    tree.open(10, "", "/dev/null")
    reading = bench.read()
    assert (reading.processes, reading.processes_incomplete) == ([], None)
    assert reading.baseline_wait is None
    assert reason(reading.figures[LOAD]) is Reason.UNSUPPORTED


def test_the_cards_load_is_the_busiest_engine_over_all_clients(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    for share in (0, 1):
        tree.open(10, busy(1, 0.3 * share))
        tree.open(11, busy(2, 0.4 * share))
        tree.open(12, busy(3, 0.5 * share, "video"))
        reading = bench.read()
        assert reading.baseline_wait == (None if share else 0)
    assert reading.figures[LOAD] == 70


def test_history_follows_the_client_and_goes_with_it(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    tree.open(10, busy(1, 1))
    bench.read()
    tree.exit(10)
    tree.open(20, busy(1, 1.5), number=9)
    assert rows(bench.read())[20].cores_utilization_percent == 50
    tree.exit(20)
    bench.read()
    tree.open(30, busy(1, 2))
    assert reason(rows(bench.read())[30].cores_utilization_percent) is Reason.NO_BASELINE


def test_a_client_held_only_by_keepers_goes_to_the_lowest(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    for pid, name in ((1000, "seatd"), (999, "systemd-logind")):
        tree.process(pid, name)
        tree.open(pid, fdinfo(1))
    assert list(rows(bench.read())) == [999]


def test_a_refusal_makes_the_list_partial_and_an_idle_load_unknown(
    tree: Tree, bench: Bench
) -> None:
    tree.device("i915")
    tree.open(10, busy(1, 0))
    with refused(tree.process(11) / "fd"):
        bench.read()
        reading = bench.read()
        assert rows(reading)[10].cores_utilization_percent == 0
        assert reason(reading.processes_incomplete) is Reason.PERMISSION
        assert reason(reading.figures[LOAD]) is Reason.PERMISSION
        tree.exit(10)
        assert reason(bench.read().processes) is Reason.PERMISSION


def test_a_refused_fdinfo_still_names_the_holder(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    with refused(tree.open(10, busy(1, 0))):
        assert reason(rows(bench.read())[10].memory_used_bytes) is Reason.PERMISSION


def test_a_refused_proc_is_no_empty_list(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    with refused(tree.root / "proc"):
        assert reason(bench.read().processes) is Reason.PERMISSION


@pytest.mark.parametrize("mode", ["2", "invisible", "ptraceable"])
def test_hidepid_raises_no_error_and_is_noticed(tree: Tree, bench: Bench, mode: str) -> None:
    tree.device("i915")
    mounts = f"proc /proc proc rw,hidepid={mode} 0 0\n"
    write(tree.root / "proc/self", {"mounts": mounts, "status": "Gid:\t1000\nCapEff:\t0\n"})
    assert reason(bench.read().processes) is Reason.PERMISSION
    write(tree.root / "proc/self", {"status": "Gid:\t0\nCapEff:\t1ffffffffff\n"})
    assert bench.read().processes == []


def test_a_pid_namespace_hides_the_hosts_processes(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    link(tree.process(1) / "ns/pid", "pid:[4026532999]")
    assert reason(bench.read().processes) is Reason.OTHER_NAMESPACE
    tree.open(7, fdinfo(1))
    assert reason(bench.read().processes_incomplete) is Reason.OTHER_NAMESPACE


def test_what_goes_away_in_mid_scan_is_skipped(
    tree: Tree, bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    def scan_and_change(host: Host) -> Scan:
        found = scan(host)
        tree.exit(11)
        tree.open(12, "pos:\t0\n", "/etc/passwd")
        return found

    monkeypatch.setattr(shared_scan, "scan", scan_and_change)
    tree.device("i915")
    for pid in (10, 11, 12):
        tree.open(pid, fdinfo(pid))
    (tree.process(13) / "fd").rmdir()
    reading = bench.read()
    assert (list(rows(reading)), reading.processes_incomplete) == ([10], None)


def test_the_reader_is_no_gpu_process(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    tree.open(10, fdinfo(1))
    link(tree.root / "proc/self", "10")
    assert bench.read().processes == []


def test_bytes_that_are_no_text_cost_one_line(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    text = b"drm-client-name:\t\xff\xfe\n" + b"x" * 70_000 + b"\n"
    tree.open(10, text + fdinfo(1, total_system0=5).encode(), "/dev/dri/card0 (deleted)")
    tree.open(10, "", os.fsdecode(b"/dev/\xff"), number=4)
    assert rows(bench.read())[10].memory_used_bytes == 5


def test_a_renamed_node_is_known_by_its_device_number(tree: Tree, bench: Bench) -> None:
    two_cards(tree)
    link(tree.root / "sys/dev/char/1:5", tree.root / "sys/class/drm/renderD129")
    tree.open(10, fdinfo(1), "/dev/zero")
    readings = bench.read_all()
    assert (list(rows(readings[FIRST])), list(rows(readings[SECOND_CARD]))) == ([], [10])


@pytest.mark.parametrize("only", [None, [SECOND_CARD]], ids=["together", "alone"])
@pytest.mark.parametrize("node", ["renderD128", "renderD140"])
def test_the_text_wins_over_the_nodes_name(
    tree: Tree, bench: Bench, node: str, only: list[str] | None
) -> None:
    two_cards(tree)
    tree.open(10, fdinfo(1, SECOND_CARD), f"/dev/dri/{node}")
    for card, reading in bench.read_all(only=only).items():
        assert list(rows(reading)) == ([10] if card == SECOND_CARD else [])


def test_a_client_of_a_partition_is_not_silently_dropped(tree: Tree, bench: Bench) -> None:
    tree.device("amdgpu")
    tree.device(None, "amdgpu_xcp_0", ["card1", "renderD129"])
    tree.open(10, fdinfo(1), "/dev/dri/renderD129")
    assert reason(bench.read().processes) is Reason.UNSUPPORTED


def test_cards_share_one_scan_a_round(
    tree: Tree, bench: Bench, monkeypatch: pytest.MonkeyPatch
) -> None:
    def counted(host: Host) -> Scan:
        scans.append(threading.get_ident())
        return scan(host)

    scans: list[int] = []
    monkeypatch.setattr(shared_scan, "scan", counted)
    two_cards(tree)
    bench.read_all()
    bench.read_all()
    assert len(scans) == 2


@pytest.mark.slow
def test_a_hung_fdinfo_holds_up_its_own_card_only(tree: Tree, bench: Bench) -> None:
    two_cards(tree)
    fifo = hang(tree.open(10, ""))
    tree.open(11, fdinfo(1), "/dev/dri/renderD129")
    readings = bench.read_all(timeout=1)
    assert bench.answers[FIRST]["/proc/*/fdinfo"] == PENDING
    release(fifo)
    assert {card: list(rows(reading)) for card, reading in readings.items()} == {SECOND_CARD: [11]}


def test_a_hung_node_of_no_known_card_makes_the_list_partial(tree: Tree, bench: Bench) -> None:
    tree.device("i915")
    fifo = hang(tree.open(10, "", "/dev/dri/renderD140"))
    began = time.monotonic()
    reading = bench.read()
    release(fifo)
    assert time.monotonic() - began < 2
    assert reason(reading.processes) is Reason.TIMED_OUT


def test_an_idle_client_does_not_make_a_process_with_a_new_one_idle(tree, bench):
    tree.device("i915")
    tree.open(10, fdinfo(1, engine_render="5 ns"))
    bench.read()
    tree.open(10, fdinfo(2, engine_render="900000000 ns"), number=4)
    assert reason(rows(bench.read())[10].cores_utilization_percent) is Reason.NO_BASELINE
    assert rows(bench.read())[10].cores_utilization_percent == 0
