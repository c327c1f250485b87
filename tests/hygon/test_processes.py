"""Processes, from the kernel's files and from the library, and the child that asks HSA."""

import os
import subprocess
import sys

import pytest

from simulator.vendors.amd.kfd import KFD
from support import GIB, cards, eventually, is_running, series, text, why

pytestmark = pytest.mark.slow

HELD = 378146816
BW = {"name": "BW", "compute_units": 80, "pci_device": 0x6320}
SOURCES = pytest.mark.parametrize("has_kfd", [True, False], ids=["kernel", "library"])


def figures(card):
    return [(row["memoryUsedBytes"], row["coresUtilizationPercent"]) for row in card["processes"]]


def pids_calling(machine, symbol):
    return [call.pid for call in machine.calls() if call.symbol == symbol]


@pytest.mark.parametrize(("has_kfd", "busy"), [(True, 50), (False, 45)], ids=["kernel", "library"])
def test_holding_memory_and_computing(simulate, has_kfd, busy):
    """The library divides by 88, disabled CUs included, and rounds down."""
    processes = [
        {"memory_bytes": HELD},
        {"memory_bytes": HELD + 1, "occupied_cus": 40},
        {"memory_bytes": HELD + 2, "has_queue": False},
        {"memory_bytes": 0},
    ]
    section = {"has_kfd": has_kfd, "cards": [BW | {"processes": processes}, BW]}
    machine = simulate(hygon=section, log_calls=True)
    used, idle = cards(machine)
    assert figures(used) == [(HELD, 0), (HELD + 1, busy), (HELD + 2, 0), (0, 0)]
    assert (why(used["processes"][0], "engines"), idle["processes"]) == ("unsupported", [])
    assert bool(pids_calling(machine, "rsmi_compute_process_info_get")) != has_kfd


@SOURCES
def test_a_process_on_two_cards_has_each_cards_own_memory(simulate, has_kfd):
    both = [{"processes": [{"pid": 7, "memory_bytes": size}]} for size in (HELD, GIB)]
    found = cards(simulate(hygon={"has_kfd": has_kfd, "cards": both}))
    assert [figures(card) for card in found] == [[(HELD, 0)], [(GIB, 0)]]


@pytest.mark.parametrize(("links", "busy"), [(["hsa"], 50), (["kfd"], 50), ([], 45)])
def test_the_count_of_cus_comes_from_any_live_link(simulate, links, busy):
    card = BW | {"compute_units_in": links, "processes": [{"occupied_cus": 40}]}
    assert figures(cards(simulate(hygon={"cards": [card]}))[0]) == [(GIB, busy)]


@SOURCES
def test_a_chip_that_counts_no_occupancy(simulate, has_kfd):
    card = {"utilization_percent": 3, "processes": [{"occupied_cus": None}]}
    (row,) = cards(simulate(hygon={"has_kfd": has_kfd, "cards": [card]}))[0]["processes"]
    assert (row["memoryUsedBytes"], why(row, "coresUtilizationPercent")) == (GIB, "unsupported")


def from_library(simulate, processes, **section):
    return cards(
        simulate(hygon={"has_kfd": False, "cards": [{"processes": processes}], **section})
    )[0]


def test_a_container_that_was_given_one_card_leaves_the_other_idle(simulate):
    section = {"has_kfd": False, "cards": [{"processes": [{"confined": True}]}, {}]}
    assert [figures(card) for card in cards(simulate(hygon=section))] == [[(GIB, 0)], []]


def test_the_host_wide_zeros_never_stand_in(simulate):
    processes = [{"sm_percent": 40}, {"has_queue": False}]
    card = from_library(simulate, processes, missing=["*_by_device_get"])
    (row,) = card["processes"]
    assert why(row, "memoryUsedBytes") == why(row, "coresUtilizationPercent") == "no_symbol"
    assert card["processesIncomplete"]["reason"] == "no_symbol"


@pytest.mark.parametrize(
    ("fault", "reason"), [({"code": 4}, "permission"), ({"action": "grow"}, "truncated")]
)
def test_a_list_that_failed_is_not_empty(simulate, fault, reason):
    faults = [fault | {"symbol": "rsmi_compute_process_info_get"}]
    assert why(from_library(simulate, [{}], faults=faults), "processes") == reason


def test_a_long_list_is_sized_by_asking_without_a_buffer(simulate):
    assert len(from_library(simulate, [{"exists": False}] * 300)["processes"]) == 300


def test_an_impossible_pid_makes_the_list_incomplete(simulate):
    card = from_library(simulate, [{}, {"pid": 2**31, "exists": False}])
    assert (len(card["processes"]), card["processesIncomplete"]["reason"]) == (1, "invalid_data")


def test_hsa_is_asked_once_by_a_child_that_ends_and_is_never_listed(simulate):
    section = {"cards": [BW, BW], "kfd_forgets_after_ms": 10**6}
    machine = simulate(hygon=section, log_calls=True)
    with series(machine) as readings:
        readings.until(lambda s: [card["name"] for card in s["accelerators"]] == ["BW", "BW"])
        for _ in range(5):
            assert not any(card["processes"] for card in readings.next()["accelerators"])
        (child,) = pids_calling(machine, "hsa_init")
        assert (machine.root / KFD[1:] / "proc" / str(child)).exists()
        assert child not in pids_calling(machine, "rsmi_init")
        eventually(lambda: not is_running(child))


def test_the_child_is_reaped_once_kfd_has_forgotten_it(simulate):
    machine = simulate(hygon={"cards": [BW], "kfd_forgets_after_ms": 400}, log_calls=True)
    with series(machine) as readings:
        (child,) = eventually(lambda: pids_calling(machine, "hsa_init"))
        readings.until(lambda _: not os.path.exists(f"/proc/{child}"))


def test_a_stranger_cannot_hide_under_the_childs_name(simulate):
    script = "import ctypes; ctypes.CDLL(None).prctl(15, b'accelscope-hsa'); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-uc", script], **pipes) as stranger:
        stranger.stdout.readline()
        (card,) = cards(simulate(hygon={"cards": [{"processes": [{"pid": stranger.pid}]}]}))
    assert [row["pid"] for row in card["processes"]] == [stranger.pid]


@pytest.mark.parametrize(
    ("fault", "answer"),
    [
        ({"action": "hang"}, "did not answer in 2 s"),
        ({"action": "crash"}, "crashed"),
        ({"code": 4104}, "ERROR_OUT_OF_RESOURCES"),
    ],
)
def test_a_faulty_hsa_costs_no_figure(simulate, fault, answer):
    card = {"processes": [{"sm_percent": 50}]}
    section = {"cards": [card, {}], "faults": [fault | {"symbol": "hsa_init"}]}
    machine = simulate(hygon=section, log_calls=True)
    deadline = ("--timeout", 5) if fault.get("action") == "hang" else ()
    used, idle = cards(machine, *deadline)
    assert (used["name"], figures(used), idle["processes"]) == ("K100_AI", [(GIB, 50)], [])
    eventually(lambda: not any(map(is_running, pids_calling(machine, "hsa_init"))))
    assert answer in text(machine, "doctor", *deadline)


def test_a_runtime_that_prints_or_is_missing(simulate):
    noisy = {"cards": [BW], "faults": [{"symbol": "hsa_*", "action": "print"}]}
    assert cards(simulate(hygon=noisy))[0]["name"] == "BW"
    assert cards(simulate(hygon={"cards": [BW], "has_hsa": False}))[0]["name"] == "Hygon DCU"


@pytest.mark.parametrize("faults", [[], [{"symbol": "rsmi_compute_process_*", "code": 4}]])
def test_the_library_is_asked_about_a_pid_without_memory_files(simulate, faults):
    row = {"pid": 7, "memory_bytes": HELD, "has_queue": False}
    machine = simulate(hygon={"cards": [{"processes": [row]}, {}], "faults": faults})
    for path in list((machine.root / KFD[1:]).glob("proc/7/vram_*")):
        path.unlink()
    used, idle = cards(machine)
    if faults:
        assert why(used, "processes") == why(idle, "processes") == "permission"
    else:
        assert (figures(used), idle["processes"]) == ([(HELD, 0)], [])


@SOURCES
def test_a_zero_is_absent_while_the_card_does_work_that_no_process_explains(simulate, has_kfd):
    card = BW | {"utilization_percent": 95, "processes": [{"occupied_cus": 9}, {}]}
    (found,) = cards(simulate(hygon={"has_kfd": has_kfd, "cards": [card]}))
    seen, missed = found["processes"]
    assert seen["coresUtilizationPercent"] > 0
    assert why(missed, "coresUtilizationPercent") == "unsupported"
