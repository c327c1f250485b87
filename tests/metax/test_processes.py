import pytest

from support import GIB, MIB, cards, why

pytestmark = pytest.mark.slow_after_first

LIST = "mxSmlGetSingleGpuProcess*"
NOWHERE = {"row_index": 17_000, "row_address": "0000:ff:00.0"}


def read_cards(simulate, *processes, **section):
    return cards(simulate(metax={"cards": [{"processes": p} for p in processes], **section}))


def memory(card):
    return {process["pid"]: process["memoryUsedBytes"] for process in card["processes"]}


@pytest.mark.parametrize("row", [{}, {"row_address": ""}], ids=["with address", "index alone"])
def test_sixteen_busy_cards_whose_physical_ids_differ_from_their_indexes(simulate, row):
    def card(n):
        own = {"pid": 1000 + n, "memory_bytes": GIB + n, **row}
        everywhere = {"pid": 2000, "memory_bytes": MIB * n + 1, **row}
        return {"physical_id": (n + 5) % 16, "processes": [own, everywhere]}

    listed = cards(simulate(metax={"cards": [card(n) for n in range(16)]}))
    assert [memory(card) for card in listed] == [
        {1000 + n: GIB + n, 2000: MIB * n + 1} for n in range(16)
    ]
    assert not any(card["processesIncomplete"] for card in listed)


def test_the_address_decides_where_the_row_counts_cards_otherwise(simulate):
    rows = [[{"pid": 700, "memory_bytes": n + 1, "row_index": 1 - n}] for n in range(2)]
    assert [memory(card) for card in read_cards(simulate, *rows)] == [{700: 1}, {700: 2}]


@pytest.mark.parametrize("missing", [[], ["*Process_v3"], ["*Process_v?"]])
def test_each_symbol_has_its_own_row_size_and_dies_are_added(simulate, missing):
    rows = [{"pid": 700 + n, "memory_bytes": 5 * GIB + n, "dies": 2} for n in range(3)]
    for card in read_cards(simulate, rows, rows, missing=missing):
        assert memory(card) == {700 + n: 5 * GIB + n for n in range(3)}


def test_an_older_symbol_serves_when_the_newer_refuses(simulate):
    faults = [{"symbol": "*Process_v3", "code": 3}]
    assert memory(read_cards(simulate, [{"pid": 700}], faults=faults)[0]) == {700: GIB}


@pytest.mark.parametrize("percent", [0, 80], ids=["holding", "computing"])
def test_a_process_has_memory_and_only_an_idle_card_gives_it_a_load(simulate, percent):
    (card,) = read_cards(simulate, [{"sm_percent": percent, "sgpu_id": 0}])
    (process,) = card["processes"]
    assert (card["coresUtilizationPercent"], process["memoryUsedBytes"]) == (percent, GIB)
    assert process["coresUtilizationPercent"] == (None if percent else 0)
    assert why(process, "engines") == "unsupported"


@pytest.mark.parametrize("bad", [NOWHERE, {"pid": 0, "exists": False}])
def test_a_row_that_matches_nothing_is_never_an_empty_list(simulate, bad):
    alone, mixed, idle = read_cards(simulate, [bad], [{"pid": 700}, bad], [])
    assert why(alone, "processes") == "invalid_data"
    assert (memory(mixed), mixed["processesIncomplete"]["reason"]) == ({700: GIB}, "invalid_data")
    assert idle["processes"] == []


def test_a_row_with_more_entries_than_it_holds_is_invalid(simulate):
    listed = read_cards(simulate, *[[{"pid": 700, "dies": 4}]] * 17)
    assert why(listed[0], "processes") == "invalid_data"


def test_a_sentinel_is_no_figure(simulate):
    (card,) = read_cards(simulate, [{"memory_bytes": None}])
    assert why(card["processes"][0], "memoryUsedBytes") == "invalid_data"


@pytest.mark.parametrize("count", [31, 32, 33, 300])
def test_a_list_that_the_driver_cuts_in_silence_is_read_whole(simulate, count):
    (card,) = read_cards(simulate, [{"exists": False, "memory_bytes": MIB}] * count)
    assert (len(card["processes"]), card["processesIncomplete"]) == (count, None)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"code": 3}, "unsupported"),
        ({"code": 4}, "driver_error"),
        ({"code": 8}, "permission"),
        ({"code": 10}, "truncated"),
        ({"action": "grow"}, "truncated"),
    ],
)
def test_a_list_that_fails_costs_only_itself(simulate, fault, reason):
    (card,) = read_cards(simulate, [{}], faults=[{"symbol": LIST, **fault}])
    assert (why(card, "processes"), card["memoryUsedBytes"]) == (reason, GIB + 860 * MIB)
