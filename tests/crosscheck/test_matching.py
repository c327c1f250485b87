"""Tools that print no bus address."""

import pytest

from crosscheck.checks import TOTAL, USED, in_front, tools_of
from support import GIB

pytestmark = pytest.mark.slow

OLD_CNMON = {"driver_version": "4.20.6"}
# Each maker's section and card with which its tool prints no address.
WITHOUT_ADDRESS = {
    "cnmon 4": ("cambricon", OLD_CNMON, {}),
    "310B": ("ascend", {}, {"in_sysfs": False}),
    "950": ("ascend", {"api": "dcmiv2"}, {"in_sysfs": False}),
}


def scenario(layout, *sizes):
    maker, section, card = WITHOUT_ADDRESS[layout]
    cards = [card | {"memory_used_bytes": size * GIB} for size in sizes]
    return {maker: section | {"cards": cards}}


def of_tool(found, figure):
    return [row for row in found.find(figure=figure) if row["source"] in ("cnmon", "npu-smi")]


@pytest.mark.parametrize("layout", WITHOUT_ADDRESS)
def test_the_only_card_of_each_side_is_the_same_card(simulate, check, layout):
    ours = simulate(scenario(layout, 5))
    assert check(ours, "--no-workload").verdict == "passed"
    other = tools_of(simulate(scenario(layout, 6)))
    assert check(ours, "--no-workload", env=other).verdict == "failed"


@pytest.mark.parametrize("layout", ["cnmon 4", "950"])
@pytest.mark.parametrize("theirs", [(5, 7), (7, 5), (5,)])
def test_several_cards_are_paired_neither_by_index_nor_by_figure(simulate, check, layout, theirs):
    env = tools_of(simulate(scenario(layout, *theirs)))
    found = check(simulate(scenario(layout, 5, 7)), "--no-workload", env=env)
    rows = of_tool(found, USED) + of_tool(found, TOTAL)
    assert (found.verdict, {row["verdict"] for row in rows}) == ("not_proven", {"no_second_source"})
    assert "no bus address" in found.done.stderr


def test_a_tool_that_lists_more_cards_than_we_do_disagrees(simulate, check):
    env = tools_of(simulate(scenario("cnmon 4", 5, 5)))
    found = check(simulate(scenario("cnmon 4", 5)), "--no-workload", env=env)
    assert found.verdicts(figure="id") == {"disagrees"}
    assert found.verdicts(source="cnmon", figure=USED) == {"no_second_source"}


def test_the_only_cards_are_not_paired_if_their_addresses_differ(simulate, check):
    env = tools_of(simulate(cambricon={"cards": [{"address": "0000:77:00.0"}]}))
    found = check(simulate(cambricon={"cards": [{}]}), "--no-workload", env=env)
    assert found.verdicts(source="cnmon", figure=TOTAL) == {"no_second_source"}


def test_chips_are_paired_by_their_dies_in_whatever_order(simulate, check):
    ours = simulate(scenario("310B", 5, 7))
    swapped = scenario("310B", 7, 5)
    for card, same in zip(
        swapped["ascend"]["cards"], ours.scenario["ascend"]["cards"][::-1], strict=True
    ):
        card["uuid"] = same["uuid"]
    found = check(ours, "--no-workload", env=tools_of(simulate(swapped)))
    assert found.verdict == "passed"
    assert [row["theirs"] for row in of_tool(found, USED)] == [5 * GIB, 7 * GIB]


def test_our_workloads_show_which_card_is_which(simulate, check, tmp_path):
    cards = [{"memory_total_bytes": size * GIB} for size in (24, 48)]
    machine = simulate(live=True, cambricon=OLD_CNMON | {"cards": cards})
    renumbered = r'"$real" | sed -E "s,^(\| +)0( +/),\11\2,;t;s,^(\| +)1( +/),\10\2,"'
    found = check(machine, env=in_front(machine, tmp_path, "cnmon", renumbered))
    assert "| 1     /   MLU" in found.kept().split("| 0     /   MLU")[0]
    assert found.verdicts(source="cnmon") - {"no_second_source"} == {"agrees"}
    assert [row["theirs"] for row in of_tool(found, TOTAL)] == [24 * GIB, 48 * GIB]
