"""Workloads and instances: each owner's own share, whole or not at all."""

import json

import pytest

from accelscope.model.decode import decode_snapshot
from agent.harness import CARD, WORKLOAD, has_cards, one_card, serving
from support import GIB, MIB, text, why

pytestmark = pytest.mark.slow

MEMORY, CORES = f"{WORKLOAD}memory_used_bytes", f"{WORKLOAD}cores_utilization_ratio"


def test_each_process_is_in_exactly_one_workload(simulate):
    scenario = one_card(
        {"pod": "ml/a/main", "memory_bytes": GIB, "sm_percent": 10, "user": "alice"},
        {"pod": "ml/a/main", "memory_bytes": GIB + 1, "sm_percent": 20, "user": "alice"},
        {"podman": "api", "memory_bytes": 3 * GIB, "sm_percent": 5, "user": "bob"},
        {"slurm_job": 7, "memory_bytes": 4 * GIB, "encoder_percent": 9, "user": "bob"},
        {"user": "carol", "memory_bytes": 5 * GIB},
        utilization_percent=71,
    )
    with serving(simulate(scenario)) as agent:
        scrape, share = agent.scrape(), agent.share("ml/a")
    sizes = {"pod": 2 * GIB + 1, "container": 3 * GIB, "job": 4 * GIB, "user": 5 * GIB}
    assert scrape.by("kind", MEMORY) == sizes
    assert scrape.by("kind", CORES) == {"pod": 0.3, "container": 0.05, "job": 0, "user": 0}
    idle = scrape.by("kind", f"{WORKLOAD}idle_memory_bytes")
    assert idle == {"pod": 0, "container": 0, "job": 0, "user": 5 * GIB}
    assert scrape.value(f"{WORKLOAD}processes", namespace="ml", pod="a", container="main") == 2
    assert scrape.value(MEMORY, container="api", user="bob") == 3 * GIB
    assert scrape.value(MEMORY, slurm_job="7", pid=None) == 4 * GIB
    assert not scrape.find(f"{CARD}workloads_incomplete")
    assert share == {
        "id": share["id"],
        "mode": "Exclusive",
        "memoryTotalMiB": 81559,
        "memoryUsedMiB": 2049,
        "memoryUtilizationPercent": 3,
        "coresUtilizationPercent": 30,
        "temperatureCelsius": 34,
        "powerUsageWatts": 71.5,
        "unhealthy": False,
        "absent": {},
    }


def test_a_sum_that_would_leave_out_a_process_is_absent(simulate):
    scenario = one_card(
        {"pod": "ml/a/main", "memory_bytes": GIB},
        {"pod": "ml/a/main", "memory_bytes": None},
        {"pod": "ml/b/main", "memory_bytes": GIB},
    )
    with serving(simulate(scenario)) as agent:
        scrape, share = agent.scrape(), agent.share("ml/a")
    assert scrape.by("pod", MEMORY) == {"b": GIB}
    gaps = scrape.by("figure", f"{WORKLOAD}figure_absent", pod="a", reason="invalid_data")
    assert gaps == {"memoryUsedBytes": 1, "idleMemoryBytes": 1}
    assert why(share, "memoryUsedMiB") == why(share, "memoryUtilizationPercent") == "invalid_data"
    assert share["coresUtilizationPercent"] == 0


def test_a_process_that_cannot_be_placed_casts_doubt_on_its_card_alone(simulate):
    pod = {"pod": "ml/a/main", "pid": 500}
    cards = [{"processes": [pod, {"exists": False}]}, {"processes": [pod]}]
    with serving(simulate(nvidia={"cards": cards})) as agent:
        scrape, snapshot = agent.scrape(has_cards(2)), agent.snapshot()
        unknown = agent.get("/instances/ml/other/metrics")
    doubtful, sound = snapshot["instances"][0]["accelerators"]
    assert why(doubtful, "memoryUsedMiB") == why(doubtful, "coresUtilizationPercent") == "exited"
    assert sound["memoryUsedMiB"] == 1024
    assert snapshot["instancesIncomplete"]["reason"] == "exited"
    assert scrape.by("index", f"{CARD}workloads_incomplete", reason="exited") == {"0": 1}
    assert scrape.value(MEMORY, kind="unknown") == GIB
    assert unknown.status == 404
    assert "not every pod can be identified" in json.loads(unknown.body)["error"]


def test_a_pod_in_a_partition_is_measured_against_that(simulate):
    busy = {"pod": "ml/a/main", "memory_bytes": 4992 * MIB, "sm_percent": 40}
    scenario = one_card(busy, mig_instances=[{}, {}])
    with serving(simulate(scenario)) as agent:
        scrape, share = agent.scrape(), agent.share("ml/a")
    assert (share["memoryTotalMiB"], share["memoryUtilizationPercent"]) == (9984, 50)
    assert why(share, "mode") == why(share, "coresUtilizationPercent") == "unsupported"
    assert len(scrape.find("accelscope_partition_memory_total_bytes", profile="1g.10gb")) == 2


def test_an_ended_process_leaves_every_route(simulate):
    machine = simulate(one_card({"user": "bob"}, {"pod": "ml/gone/main"}))
    with serving(machine, "--compat", "gpustack,dcgm", "--pid-label") as agent:
        assert set(agent.scrape().by("pid", MEMORY)) == set(map(str, machine.pids))
        machine.scenario["nvidia"]["cards"][0]["processes"].pop()
        machine.update()
        scrape = agent.scrape(lambda scrape: scrape.value(f"{CARD}processes") == 1)
        assert agent.get("/instances/ml/gone/metrics").status == 404
        assert agent.snapshot()["instances"] == []
    assert '"gone"' not in scrape.text
    assert list(scrape.by("pid", MEMORY)) == [str(machine.pids[0])]


def test_past_the_limit_the_smallest_are_summed_and_it_shows(simulate):
    rows = [{"pod": f"ml/p{size}/main", "memory_bytes": size * MIB} for size in (1, 5, 2, 4, 3)]
    with serving(simulate(one_card(*rows)), "--max-workloads", 2, "--compat", "gpustack") as agent:
        agent.wait_for_readings(3)
        scrape = agent.scrape()
        assert agent.share("ml/p1")["memoryUsedMiB"] == 1
    assert scrape.by("pod", MEMORY) == {"p5": 5 * MIB, "p4": 4 * MIB, None: 6 * MIB}
    assert scrape.value(f"{WORKLOAD}processes", kind="other") == 3
    assert scrape.value("accelscope_workloads_over_limit") == 3
    assert len(scrape.find("gpustack_instance_accelerator_memory_used_mib")) == 2
    assert agent.logged("over --max-workloads 2")


def test_the_user_filter_never_passes_a_part_for_the_whole(simulate):
    scenario = one_card({"pod": "ml/a/main", "user": "alice"}, {"pod": "ml/a/b", "user": "bob"})
    with serving(simulate(scenario), "--user", "bob") as agent:
        scrape, share = agent.scrape(), agent.share("ml/a")
    assert scrape.by("user", MEMORY) == {"bob": GIB}
    assert scrape.value(f"{CARD}processes") is None
    assert why(share, "memoryUsedMiB") == "not_requested"


def test_dcgm_names_have_its_units_and_name_only_a_sole_holder(simulate):
    sole = {"processes": [{"pod": "ml/a/main", "memory_bytes": "3 GiB"}], "address": "0000:0c:00.0"}
    shared = {"processes": [{"pod": "ml/b/main"}, {"pod": "ml/c/main"}]}
    machine = simulate(nvidia={"cards": [sole, shared, {"processes": [{"slurm_job": 9}]}]})
    with serving(machine, "--compat", "DCGM") as agent:
        before = agent.scrape(has_cards(3))
        machine.scenario["nvidia"]["cards"][0]["xids"] += [13, 48]
        machine.update()
        after = agent.scrape(lambda scrape: scrape.value("DCGM_FI_DEV_XID_ERRORS", gpu="0") == 48)
    (used,) = before.find("DCGM_FI_DEV_FB_USED", gpu="0")
    assert used.value == 3072
    assert used.labels == {
        "gpu": "0",
        "UUID": machine.scenario["nvidia"]["cards"][0]["uuid"],
        "pci_bus_id": "00000000:0C:00.0",
        "device": "nvidia0",
        "modelName": "NVIDIA H100 80GB HBM3",
        "Hostname": "gpu-01",
        "hostname": "gpu-01",
        "DCGM_FI_DRIVER_VERSION": "580.95.05",
        "namespace": "ml",
        "pod": "a",
        "container": "main",
    }
    assert before.value("DCGM_FI_DEV_FB_USED", gpu="1", pod=None) == 2048
    assert before.value("DCGM_FI_DEV_SM_CLOCK", hpc_job="9") == 1755
    assert (
        "# TYPE DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION counter\nDCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{"
        in before.text
    )
    assert before.value("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION_total", gpu="0") == 86_400_000_000
    assert not before.find("DCGM_FI_DEV_FAN_SPEED")
    assert before.value("DCGM_FI_DEV_XID_ERRORS", gpu="0") == 0
    assert after.by("code", f"{CARD}error_events_total") == {"13": 1, "48": 1}
    assert "gpustack" not in before.text


def test_dcgm_names_a_pod_that_uses_the_card_from_two_containers(simulate):
    scenario = one_card({"pod": "ml/a/main"}, {"pod": "ml/a/side"})
    with serving(simulate(scenario), "--compat", "dcgm") as agent:
        scrape = agent.scrape(has_cards(1))
    assert scrape.value("DCGM_FI_DEV_FB_USED", namespace="ml", pod="a", container=None) == 2048


def test_jobs_of_other_schedulers_are_workloads_of_their_own(simulate):
    jobs = [{"cgroup": "/torque/48213.head01"}, {"cgroup": "/lsf/north/job.77315.1.1"}]
    with serving(simulate(one_card(*jobs, {"slurm_job": 7}))) as agent:
        found = agent.scrape(has_cards(1)).find(MEMORY, kind="job")
    labels = {
        s.labels["scheduler"]: (s.labels["batch_job"], s.labels.get("slurm_job")) for s in found
    }
    assert labels == {"pbs": ("48213", None), "lsf": ("77315", None), "slurm": ("7", "7")}


def test_jobs_without_a_number_are_told_apart_by_their_sluids(simulate, tmp_path):
    sluids = ["s5K1KKYAYG5D00", "s5K1KKYAYG5E00"]
    jobs = [{"cgroup": f"/system.slice/slurmstepd.scope/{sluid}/step_0"} for sluid in sluids]
    machine = simulate(one_card(*jobs))
    with serving(machine) as agent:
        scrape = agent.scrape(has_cards(1))
    assert scrape.by("slurm_sluid", MEMORY, kind="job") == dict.fromkeys(sluids, GIB)
    gaps = scrape.by("slurm_sluid", f"{WORKLOAD}figure_absent", figure="slurmJob")
    assert gaps == dict.fromkeys(sluids, 1)
    plain = json.loads(text(machine, "--json", "--by", "job"))
    assert [group["name"] for group in plain["groups"]] == sluids

    text(machine, "record", tmp_path / "r", "--count", 1, "--redact")
    redacted = text(None, "--replay", tmp_path / "r", "--json", "--by", "job")
    assert "5K1KKYAYG5" not in redacted and len(json.loads(redacted)["groups"]) == 2

    del plain["accelerators"][0]["processes"][0]["owner"]["slurmSluid"]
    assert decode_snapshot(plain).accelerators[0].processes[0].owner.slurm_sluid is None


def test_a_nameless_pod_says_why(simulate):
    uid = "741df49d-0000-4000-8000-000000000000"
    with serving(simulate(one_card({"cgroup": f"/kubepods/pod{uid}/{'a' * 64}"}))) as agent:
        scrape, snapshot = agent.scrape(has_cards(1)), agent.snapshot()
    reason = why(snapshot["accelerators"][0]["processes"][0]["owner"], "pod")
    assert scrape.value(f"{WORKLOAD}figure_absent", pod_uid=uid, figure="pod", reason=reason) == 1
