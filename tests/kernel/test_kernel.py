"""The command line on a real kernel: real /proc, sysfs, device numbers and permissions."""

import json
import re
from typing import Any

import pytest

from kernel.machine import boot

pytestmark = pytest.mark.slow

VIRTIO, FIRST, SECOND = "0000:00:08.0", "0000:00:0a.0", "0000:00:0b.0"
MIB = 2**20


@pytest.fixture(scope="module")
def report(tmp_path_factory: pytest.TempPathFactory) -> Any:
    scratch = tmp_path_factory.mktemp("kernel")
    console = boot(scratch)
    (scratch / "console.txt").write_text(console)
    found = re.search(r"^REPORT (.*)", console, re.MULTILINE)
    assert found, console
    return json.loads(found[1])


def cards(snapshot: Any) -> dict[str, Any]:
    return {card["busAddress"]: card for card in snapshot["accelerators"]}


def rows(card: Any) -> dict[int, Any]:
    return {process["pid"]: process for process in card["processes"]}


def test_the_display_adapter_and_vgem_are_no_cards(report: Any) -> None:
    found = cards(report["root"])
    assert list(found) == [VIRTIO, FIRST, SECOND]
    assert (found[FIRST]["driver"], found[FIRST]["driverVersion"]) == ("quarter", "0.25")


@pytest.mark.parametrize("viewer", ["root", "root, hidepid=2"])
def test_root_sees_each_client_once(report: Any, viewer: str) -> None:
    card, pids = cards(report[viewer])[FIRST], report["pids"]
    assert card["processesIncomplete"] is None
    assert rows(card).keys() == {pids["alice"], pids["root"]}
    assert rows(card)[pids["alice"]]["memoryUsedBytes"] == 6 * MIB
    assert rows(card)[pids["alice"]]["engines"] == {"compute": pytest.approx(50, abs=3)}
    assert card["coresUtilizationPercent"] == pytest.approx(75, abs=4)


def test_a_node_under_another_cards_name_counts_for_its_own(report: Any) -> None:
    assert list(rows(cards(report["root"])[SECOND])) == [report["pids"]["disguised"]]


def test_a_driver_without_statistics_still_has_holders(report: Any) -> None:
    row = rows(cards(report["root"])[VIRTIO])[report["pids"]["virtio"]]
    assert row["absent"]["memoryUsedBytes"]["reason"] == "unsupported"


@pytest.mark.parametrize("viewer", ["alice", "alice, hidepid=1", "alice, hidepid=2"])
def test_a_user_sees_her_own_and_is_told_of_the_rest(report: Any, viewer: str) -> None:
    found = cards(report[viewer])
    assert list(rows(found[FIRST])) == [report["pids"]["alice"]]
    assert found[FIRST]["processesIncomplete"]["reason"] == "permission"
    assert found[SECOND]["absent"]["processes"]["reason"] == "permission"


def test_root_without_ptrace_is_refused_other_users(report: Any) -> None:
    card = cards(report["no ptrace"])[FIRST]
    assert (card["processesIncomplete"] or card["absent"]["processes"])["reason"] == "permission"


@pytest.mark.parametrize(
    ("viewer", "reason"), [("bob, hidepid=2", "permission"), ("namespace", "other_namespace")]
)
def test_seeing_nobody_is_not_an_idle_card(report: Any, viewer: str, reason: str) -> None:
    card = cards(report[viewer])[FIRST]
    for figure in ("processes", "coresUtilizationPercent"):
        assert (card[figure], card["absent"][figure]["reason"]) == (None, reason)
