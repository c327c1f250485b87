import pytest

from simulator.vendors.mthreads import gmi
from support import GIB, MIB, cards, why

pytestmark = pytest.mark.slow_after_first

TABLE = "/proc/driver/musa/gpu00/proc_util"


def card_of(simulate, *processes, files=None, **section):
    section = {"cards": [{"processes": list(processes)}], **section}
    return cards(simulate(mthreads=section, files=files or {}))[0]


def memory(card):
    return {process["pid"]: process["memoryUsedBytes"] for process in card["processes"]}


def with_output(simulate, edit, *listed):
    """The cards when the tool prints its table as edited, and procfs has none."""
    machine = simulate(mthreads={"cards": list(listed), "procfs": False})
    section = machine.scenario["mthreads"]
    section["tool_output"] = edit(gmi.table(section))
    machine.update()
    return cards(machine)


def test_each_card_has_its_own_processes_whatever_its_node_is_numbered(simulate):
    def card(n):
        own = {"pid": 700 + n, "memory_bytes": (n + 1) * GIB + MIB, "sm_percent": 10 + n}
        return {"minor": 11 - n, "processes": [own, {"pid": 800, "memory_bytes": n * MIB}]}

    for n, read in enumerate(cards(simulate(mthreads={"cards": [card(n) for n in range(12)]}))):
        assert memory(read) == {700 + n: (n + 1) * GIB + MIB, 800: n * MIB}
        assert read["processes"][0]["coresUtilizationPercent"] == 10 + n
        assert read["processesIncomplete"] is None


def test_a_load_is_reported_and_a_zero_is_not_trusted(simulate):
    busy, holding = card_of(simulate, {"sm_percent": 60, "transfer_percent": 5}, {})["processes"]
    assert (busy["coresUtilizationPercent"], busy["engines"]) == (60, {"cmp": 60, "transfer": 5})
    assert holding["memoryUsedBytes"] == GIB
    assert why(holding, "coresUtilizationPercent") == why(holding, "engines") == "unsupported"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "unsupported"),
        ("Pid Memory\n700 5\n", "invalid_data"),
        ("Pid VPid Total PidName\n", "unsupported"),
        ("Pid VPid Total PidName\n700 700 250 python\n", "invalid_data"),
    ],
)
def test_procfs_that_fails_costs_only_the_load(simulate, content, reason):
    card = card_of(simulate, {"pid": 700, "sm_percent": 9}, files={TABLE: content})
    assert memory(card) == {700: GIB}
    assert why(card["processes"][0], "coresUtilizationPercent") == reason


def test_a_process_that_only_procfs_lists_has_no_memory(simulate):
    (process,) = card_of(simulate, {"in_tool": False, "sm_percent": 9})["processes"]
    assert (why(process, "memoryUsedBytes"), process["coresUtilizationPercent"]) == (
        "unsupported",
        9,
    )


def test_a_pid_that_the_tool_gives_from_inside_a_container_is_listed_once(simulate):
    files = {TABLE: "Pid VPid Total PidName\n5000 7 30 python\n"}
    card = card_of(simulate, {"pid": 7, "exists": False}, files=files)
    assert (memory(card), card["processes"][0]["coresUtilizationPercent"]) == ({5000: GIB}, 30)


def test_an_inner_pid_is_not_taken_for_a_host_process_of_that_number(simulate):
    card = card_of(simulate, {"pid": 700}, {"pid": 900, "inner_pid": 700, "sm_percent": 50})
    assert [process["coresUtilizationPercent"] for process in card["processes"]] == [None, 50]


def test_the_address_decides_where_the_tool_numbers_cards_otherwise(simulate):
    def swap(table):
        return table.replace("0e:00", "xx").replace("0f:00", "0e:00").replace("xx", "0f:00")

    busy = {"address": "0000:0e:00.0", "processes": [{"pid": 700}]}
    listed = with_output(simulate, swap, busy, {"address": "0000:0f:00.0"})
    assert [memory(card) for card in listed] == [{}, {700: GIB}]


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: "",
        lambda table: "\x1b[2Jé garbage",
        lambda table: table.partition("Processes:")[0],
        lambda table: table.partition("0    700")[0],
        lambda table: table.replace("0    700", "5    700"),
        lambda table: table.replace("0    700", "0    0  "),
        lambda table: table.replace("0e:00", "0f:00"),
    ],
    ids=["empty", "garbage", "no table", "cut", "no such card", "pid 0", "another machine's"],
)
def test_garbled_output_is_never_an_empty_list(simulate, edit):
    busy = {"address": "0000:0e:00.0", "processes": [{"pid": 700}]}
    (card,) = with_output(simulate, edit, busy)
    assert (why(card, "processes"), card["memoryUsedBytes"]) == ("invalid_data", GIB)


def test_output_that_ends_early_is_incomplete(simulate):
    busy = {"processes": [{"pid": 700}, {"pid": 701}]}
    (card,) = with_output(simulate, lambda table: table.partition("0    701")[0], busy)
    assert (memory(card), card["processesIncomplete"]["reason"]) == ({700: GIB}, "invalid_data")
