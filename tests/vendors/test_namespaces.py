"""Libraries whose answers depend on the pid namespace of their caller."""

import pytest

from support import cards, why

PARTIAL = ["thead", "ascend", "cambricon"]
CONTAINER = {"pid_namespace": "nested"}
WITH_THE_HOSTS_PROC = {"links": {"/proc/self/ns/pid": "pid:[4026532999]"}}
BUSY_AND_IDLE = {"cards": [{"processes": [{"sm_percent": 9}]}, {}]}


@pytest.mark.parametrize("host", [CONTAINER, WITH_THE_HOSTS_PROC], ids=["own proc", "host's proc"])
@pytest.mark.parametrize("vendor", PARTIAL)
def test_a_list_made_outside_the_hosts_namespace_is_not_whole(simulate, vendor, host):
    busy, idle = cards(simulate(**{vendor: BUSY_AND_IDLE}, **host))
    assert (len(busy["processes"]), busy["measuresProcessMemory"]) == (1, True)
    assert busy["processesIncomplete"]["reason"] == "other_namespace"
    assert why(idle, "processes") == why(idle, "measuresProcessMemory") == "other_namespace"
    cores = "unsupported" if vendor == "ascend" else "other_namespace"
    assert (why(idle, "measuresProcessCores"), idle["processesIncomplete"]) == (cores, None)


@pytest.mark.parametrize(
    ("vendor", "host"),
    [("nvidia", CONTAINER), *((name, {"links": {"/proc/self/ns/pid": None}}) for name in PARTIAL)],
)
def test_another_driver_or_an_unknown_namespace_leaves_the_list_whole(simulate, vendor, host):
    busy, idle = cards(simulate(**{vendor: BUSY_AND_IDLE}, **host))
    assert (busy["processesIncomplete"], idle["processes"]) == (None, [])


@pytest.mark.parametrize(("vendor", "name"), [("thead", None), ("nvidia", "sshd")])
def test_a_pid_of_our_namespace_is_not_taken_for_the_hosts(simulate, vendor, name):
    rows = [{"pid": 100, "name": "sshd", "holds_device": False}, {"pid": 101, "name": "train"}]
    (card,) = cards(simulate(**{vendor: {"cards": [{"processes": rows}]}}, **WITH_THE_HOSTS_PROC))
    assert [row["name"] for row in card["processes"]] == [name, "train"]
    assert name or why(card["processes"][0], "name") == "other_namespace"
