import pytest

from support import GIB, eventually, run, started

pytestmark = pytest.mark.slow

BUSY = {"processes": [{"sm_percent": 96}]}


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ({"nvidia": {"cards": [{"processes": [{"pid": 700}]}]}}, "pid 700 of alice is on it"),
        ({"nvidia": {"cards": [{"utilization_percent": 96}]}}, "96% busy"),
        ({"nvidia": {"cards": [{"memory_used_bytes": 9 * GIB}]}}, "9.0 GiB of it is in use"),
        (
            {"pid_namespace": "nested", "nvidia": {"cards": [{"memory_used_bytes": GIB}]}},
            "who is on it is unknown (other_namespace",
        ),
    ],
)
def test_a_card_is_not_free_unless_that_is_established(simulate, scenario, words):
    done = run(simulate(scenario), "select", "--free")
    assert (done.returncode, words in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    "scenario",
    [
        {"nvidia": {"cards": [{"processes": [{"lists": ["graphics"], "sm_percent": 2}]}]}},
        {"nvidia": {"cards": [{"mig_instances": [{}, {}], "processes": [{"mig_slot": 0}]}]}},
        {"nvidia": {"cards": [{}]}, "pid_namespace": "nested"},
        {"amd": {"cards": [{"suspended": True}]}},
        {"ascend": {"cards": [{}]}},
    ],
)
def test_a_display_a_neighbours_instance_or_the_drivers_memory_leave_it_free(simulate, scenario):
    done = run(simulate(scenario), "select", "--free")
    assert done.returncode == 0, done.stderr


def test_waiting_with_no_limit_waits_for_a_free_card(simulate):
    machine = simulate(nvidia={"cards": [BUSY]})
    assert run(machine, "select", "--wait", "--min-free", "1GiB").returncode == 0
    with started(machine, "select", "--wait", "--interval", 0.05, "--", "echo", "ran") as job:
        assert "waiting: asked for 1 card with nobody on it" in job.stderr.readline()
        machine.scenario["nvidia"]["cards"][0]["processes"] = []
        machine.update()
        assert job.communicate()[0] == "ran\n"


def test_a_waiter_closes_the_driver_so_that_a_faulty_card_can_be_reset(simulate):
    machine = simulate(nvidia={"cards": [{"recovery_action": 1}]}, log_calls=True)
    with started(machine, "select", "--wait", "--interval", 0.05, "--", "echo", "ran") as job:
        eventually(lambda: [call.symbol for call in machine.calls()].count("nvmlInit_v2") > 3)
        machine.scenario["nvidia"]["cards"][0]["recovery_action"] = 0
        machine.update()
        assert job.communicate()[0] == "ran\n"
