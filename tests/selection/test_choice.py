import json

import pytest

from accelscope.model.units import checked_size
from selection.machines import nvidia, picked, refusal, used
from support import GIB, PATIENCE, cards, run, started

pytestmark = pytest.mark.slow_after_first


def test_the_least_used_come_first_by_time_and_memory_alike(simulate):
    machine = nvidia(simulate, used(90), used(0, "60 GiB"), used(5, "1 GiB"), used(0), used(0))
    assert picked(machine) == "GPU-3"
    assert picked(machine, "--count", 5) == "GPU-3,GPU-4,GPU-2,GPU-1,GPU-0"
    assert picked(machine, "--count", 2, "--device", "0,nvidia:1") == "GPU-1,GPU-0"


def test_limits_hold_and_a_shortage_says_why_for_each_card(simulate):
    machine = nvidia(simulate, used(11), used(0, "70 GiB"), used(10, "50 GiB"))
    limits = ("--min-free", "20GiB", "--max-utilization", "10")
    assert picked(machine, *limits) == "GPU-2"
    assert refusal(machine, *limits, "--count", 2).replace("accelscope: ", "") == (
        "asked for 2 cards of one vendor with 20.0 GiB free and at most 10% utilization, "
        "and found 1\n"
        "  nvidia:0: it is 11% busy\n"
        "  nvidia:1: only 9.2 GiB is free\n"
        "  nvidia:2: it qualifies\n"
    )


def test_an_absent_figure_meets_no_limit_and_is_not_taken_for_idle(simulate):
    machine = nvidia(simulate, used(None), {"memory_total_bytes": None}, used(99, "70 GiB"))
    assert picked(machine) == "GPU-2"
    assert "utilization is unknown" in refusal(machine, "--device", 0, "--max-utilization", 100)
    assert "free memory is unknown" in refusal(machine, "--device", 1, "--min-free", 0)


@pytest.mark.parametrize(
    ("card", "why"),
    [
        ({"lost": True}, "the card is lost"),
        ({"ecc_uncorrected": 1}, "it is unhealthy: "),
        ({"utilization_percent": 250}, "invalid_data"),
        ({"memory_total_bytes": None}, "shares the host's memory"),
        ({"compute_mode": 2}, "prohibits"),
        ({"compute_mode": 3, "processes": [{"pid": 7}]}, "pid 7 holds it in exclusive mode"),
        ({"mig_mode": True}, "MIG is on"),
    ],
)
def test_a_card_that_cannot_do_the_job_never_qualifies(simulate, card, why):
    machine = nvidia(simulate, card, used(100, "70 GiB"))
    assert picked(machine) == "GPU-1"
    assert why in refusal(machine, "--count", 2)


def test_a_card_needs_one_measure_of_its_use(simulate):
    unified = {"memory_total_bytes": None}
    assert picked(nvidia(simulate, unified)) == "GPU-0"
    assert "its use is unknown" in refusal(
        nvidia(simulate, unified | {"utilization_percent": None})
    )


def test_a_card_without_ecc_or_alone_in_exclusive_mode_qualifies(simulate):
    machine = nvidia(simulate, {"ecc_uncorrected": None}, {"compute_mode": 3})
    assert picked(machine, "--count", 2) == "GPU-0,GPU-1"


@pytest.mark.slow
def test_a_mig_card_gives_one_instance_and_never_itself(simulate):
    instances = [{"uuid": "MIG-a", "memory_used_bytes": "9 GiB"}, {"uuid": "MIG-b"}]
    machine = nvidia(simulate, {"mig_instances": instances})
    assert picked(machine, "--min-free", "5G") == "MIG-b"
    assert picked(machine, "--device", "MIG-a") == "MIG-a"
    assert picked(machine, CUDA_VISIBLE_DEVICES="MIG-a") == "MIG-a"
    assert json.loads(picked(machine, "--json"))["partition"] == "MIG-b"
    assert "in all" in refusal(machine, "--min-free", "20G")
    assert "uses only one" in refusal(machine, "--count", 2)
    assert "utilization is unknown" in refusal(machine, "--max-utilization", 50)


@pytest.mark.slow
def test_cards_are_of_one_manufacturer(simulate):
    machine = simulate(nvidia={"cards": [used(50)]}, cambricon={"cards": [{}, {}]})
    chosen = json.loads(picked(machine, "--json", "--count", 2))
    assert (chosen["schema"], chosen["manufacturer"], chosen["value"]) == (1, "cambricon", "0,1")
    assert [card["index"] for card in chosen["accelerators"]] == [0, 1]
    assert picked(machine) == "0"
    assert picked(machine, "--manufacturer", "NVIDIA").startswith("GPU-")
    assert picked(machine, "--vendor", "nvidia").startswith("GPU-")
    wanted = "found 2; 3 cards qualify, but they are from different vendors"
    assert wanted in refusal(machine, "--count", 3)
    assert "different vendors" not in refusal(machine, "--count", 4)


def test_a_machine_without_cards_is_a_shortage_even_for_one_who_waits(simulate):
    wanted = "accelscope: no card was found; run `accelscope doctor`\n"
    assert refusal(nvidia(simulate), "--wait") == wanted
    assert "no amd card was found" in refusal(nvidia(simulate, {}), "--manufacturer", "amd")


def test_wait_ends_once_a_card_is_free(simulate):
    machine = nvidia(simulate, used(90), used(90))
    with started(machine, "select", "--wait", "--max-utilization", 5, "--interval", 0.05) as waiter:
        assert "waiting: asked for 1 card" in waiter.stderr.readline()
        machine.scenario["nvidia"]["cards"][1]["utilization_percent"] = 0
        machine.update()
        assert (waiter.wait(PATIENCE), waiter.stdout.read()) == (0, "GPU-1\n")


def test_a_fault_is_named_and_the_card_is_taken_back_when_it_recovers(simulate):
    machine = nvidia(simulate, {"ecc_uncorrected": 2})
    with started(machine, "select", "--wait", "--interval", 0.05) as waiter:
        waiter.stderr.readline()
        assert "it is unhealthy: 2 uncorrected ECC errors" in waiter.stderr.readline()
        machine.scenario["nvidia"]["cards"][0]["ecc_uncorrected"] = 0
        machine.update()
        assert (waiter.wait(PATIENCE), waiter.stdout.read()) == (0, "GPU-0\n")


def test_a_card_with_only_a_warning_qualifies(simulate):
    machine = nvidia(simulate, {"pcie_width": 4})
    assert [issue["severity"] for issue in cards(machine)[0]["healthIssues"]] == ["warning"]
    assert picked(machine) == "GPU-0"


@pytest.mark.slow
def test_wait_gives_up_at_its_limit_or_when_it_cannot_help(simulate):
    machine = nvidia(simulate, used(90))
    assert "90% busy" in refusal(machine, "--max-wait", 0.3, "--max-utilization", 5)
    for impossible in (("--count", 2), ("--min-free", "1TiB")):
        assert "waiting would not change that" in refusal(machine, "--wait", *impossible)


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        *((each, 20 * GIB) for each in ("20GiB", "20G", "20g", " 20 Gi ", "20480MiB")),
        ("20GB", 20 * 10**9),
        ("1.5G", 3 * GIB // 2),
        ("512B", 512),
    ],
)
def test_sizes_as_people_type_them(typed, size):
    assert checked_size(typed) == size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--min-free", "20000"], "not a size with a unit"),
        (["--min-free=-1G"], "not a size with a unit"),
        (["--max-utilization", "101"], "not from 0 to 100"),
        (["--max-utilization", "nan"], "not from 0 to 100"),
        (["--count", "0"], "from 1 up"),
        (["--manufacturer", "nvida"], "'nvida' is not one of"),
        (["--device", "7"], "there is no card '7'"),
        (["python", "train.py"], "a command goes after --"),
        (["--"], "no command follows"),
        (["--json", "--", "true"], "exclude each other"),
    ],
)
def test_wrong_usage_names_its_cause(simulate, arguments, message):
    done = run(nvidia(simulate, {}), "select", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
