"""Libraries whose answers depend on the pid namespace of their caller."""

import signal

import pytest

import accelscope
from accelscope.tui.signals import send
from support import cards, text, why

pytestmark = pytest.mark.slow

PARTIAL = ["nvidia", "thead", "ascend", "cambricon"]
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
    [("metax", CONTAINER), *((name, {"links": {"/proc/self/ns/pid": None}}) for name in PARTIAL)],
)
def test_another_driver_or_an_unknown_namespace_leaves_the_list_whole(simulate, vendor, host):
    busy, idle = cards(simulate(**{vendor: BUSY_AND_IDLE}, **host))
    assert (busy["processesIncomplete"], idle["processes"]) == (None, [])


# The host's pid 42 and the container's pid 42 are two processes, and both use the card.
THEIRS = {"pid": 42, "name": "theirs", "user": "bob", "sm_percent": 97}
OURS = {"pid": 9000, "container_pid": 42, "name": "ours", "parent": 8990}
SHELL = {"pid": 8990, "container_pid": 7, "name": "bash"}
OLD = {"driver_version": "525.147.05"}
CLOSED = {
    "/proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.95.05"
}
OWN_PROC, HOST_PROC = "container", "container_with_host_proc"


def machine_in(simulate, view, vendor, section, rows=(THEIRS, OURS), **host):
    section = section | {"cards": [{"processes": list(rows)}]}
    return simulate(**{vendor: section}, pid_namespace=view, processes=[SHELL], **host)


def names(machine):
    rows = cards(machine)[0]["processes"]
    return {row["pid"]: row["name"] or why(row, "name") for row in rows}


@pytest.mark.parametrize("view", [OWN_PROC, HOST_PROC])
def test_a_card_that_only_other_containers_use_is_not_called_unused(simulate, view):
    machine = machine_in(simulate, view, "nvidia", {}, [THEIRS])
    (card,) = cards(machine)
    assert (card["coresUtilizationPercent"], why(card, "processes")) == (97, "other_namespace")
    assert "No process is using" not in text(machine)


@pytest.mark.parametrize("view", [OWN_PROC, HOST_PROC])
@pytest.mark.parametrize("vendor", ["nvidia", "thead"])
def test_a_pid_of_our_namespace_is_our_process_and_not_the_hosts(simulate, vendor, view):
    (row,) = cards(machine_in(simulate, view, vendor, {}))[0]["processes"]
    assert [row[key] for key in ("pid", "name", "user", "parentPid")] == [42, "ours", "alice", 7]


@pytest.mark.parametrize("vendor", ["nvidia", "thead"])
def test_the_hosts_process_is_not_named_when_ours_has_ended(simulate, vendor):
    machine = machine_in(simulate, HOST_PROC, vendor, {}, [THEIRS, OURS | {"exists": False}])
    assert names(machine) == {42: "other_namespace"}


def test_an_old_drivers_pid_is_the_hosts_and_never_a_local_process(simulate):
    assert names(machine_in(simulate, HOST_PROC, "nvidia", OLD)) == {42: "theirs", 9000: "ours"}
    unnamed = {42: "other_namespace", 9000: "other_namespace"}
    assert names(machine_in(simulate, OWN_PROC, "nvidia", OLD)) == unnamed


@pytest.mark.parametrize("view", [OWN_PROC, HOST_PROC])
@pytest.mark.parametrize("vendor", ["nvidia", "iluvatar", "cambricon"])
def test_where_the_numbering_is_unknown_a_pid_with_two_meanings_is_not_named(
    simulate, vendor, view
):
    machine = machine_in(simulate, view, vendor, {"pids": "host"}, files=CLOSED)
    assert names(machine) == {
        42: "other_namespace",
        9000: "ours" if view == HOST_PROC else "other_namespace",
    }


@pytest.mark.parametrize("view", [OWN_PROC, HOST_PROC])
def test_where_the_numbering_is_unknown_a_pid_with_one_meaning_is_named(simulate, view):
    assert names(machine_in(simulate, view, "nvidia", {}, [OURS], files=CLOSED)) == {42: "ours"}


def test_top_sends_no_signal_to_a_pid_that_it_could_not_match(simulate, become):
    become(machine_in(simulate, OWN_PROC, "nvidia", OLD))
    collided, _ = accelscope.snapshot().accelerators[0].processes
    assert send(collided, signal.SIGCONT).startswith("Nothing was sent: the driver's pid may be")
