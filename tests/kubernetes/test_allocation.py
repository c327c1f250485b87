"""A slice's life: allocated by ids, bound to a pod, handed on, and reclaimed."""

import hashlib
import os
import shutil

import pytest

from accelscope.slicing import proofs
from accelscope.slicing.locks import locked
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.request import PREFLIGHT, SliceRequest
from accelscope.slicing.slicer import Slicer
from accelscope.vendors.common import limiter
from kubelets import Refusal, edits_of, plugin, process_in, record_of, records
from support import GIB, MIB, cards, eventually, run, why

pytestmark = pytest.mark.slow

SLICED = "nvidia.sliced"


@pytest.fixture
def machine(simulate):
    return simulate(live=True, nvidia={"cards": [{"memory_total_bytes": "80 GiB"}] * 2})


def quarters(machine, kubelet, *more):
    flags = ["--slices-per-card", 4, "--preload-library", machine.preloads]
    return plugin(machine, kubelet, *flags, *more)


def bound(machine, name, pod):
    eventually(lambda: record_of(machine, name).notes.get("pod") == pod)
    return record_of(machine, name)


def test_allocate_is_repeatable_and_the_owner_comes_later(machine, kubelet):
    with quarters(machine, kubelet) as agent:
        units = kubelet.wait_for(SLICED, 8)
        (name,), env = kubelet.allocate(SLICED, units[:2])
        made = record_of(machine, name)
        assert kubelet.admit("ml/a/main", SLICED, units[1::-1]) == name
        kubelet.admit("ml/a/side", SLICED, units[2:3])
        assert bound(machine, name, "a").tag == made.tag
        kubelet.pre_start(SLICED, units[:2])
        assert record_of(machine, name).tag == made.tag
        share = agent.share("ml/a", lambda share: share["memoryTotalMiB"] == 60 * 1024)
        instance, scrape = agent.json("/instances/ml/a/metrics"), agent.scrape()
    assert (made.plan.memory_limit_bytes, made.plan.cores_limit_percent) == (40 * GIB, 50)
    assert "CUDA_DEVICE_MEMORY_LIMIT_0=40960m" in edits_of(machine, name)["env"] and env == {}
    assert (share["mode"], share["memoryUsedMiB"], instance["uid"]) == ("Sliced", 0, "uid-of-a")
    total = scrape.value("accelscope_instance_memory_total_bytes", pod="a", mode="Sliced")
    assert total == 60 * GIB
    assert len(records(machine)) == 2


def test_units_are_preferred_from_one_card_and_refused_from_two(machine, kubelet):
    with quarters(machine, kubelet):
        units = kubelet.wait_for(SLICED, 8)
        assert kubelet.prefer(SLICED, units[1:6], 2) == units[4:6]
        assert kubelet.prefer(SLICED, units[1:6], 2, required=[units[3]]) == [units[3], units[1]]
        assert kubelet.prefer(SLICED, units[3:5], 2) == []
        with pytest.raises(Refusal, match="1 of nvidia:0 and 1 of nvidia:1"):
            kubelet.allocate(SLICED, units[3:5])
        card = units[0].partition("::")[0]
        for wrong in ([], ["../x"], ["GPU-0::1of4"], [card], [units[0], f"{card}::2of3"]):
            with pytest.raises(Refusal):
                kubelet.allocate(SLICED, wrong)
    assert records(machine) == {}


def test_an_init_containers_units_pass_to_the_main_one(machine, kubelet):
    with quarters(machine, kubelet):
        units = kubelet.wait_for(SLICED, 8)
        (init,), _ = kubelet.allocate(SLICED, units[:3])
        main = kubelet.admit("ml/a/main", SLICED, units[1:4])
        for name, ids in ((init, units[:3]), (main, units[1:4])):
            kubelet.pre_start(SLICED, ids)
            assert list(records(machine)) == [name.partition("=")[2]] and edits_of(machine, name)
        bound(machine, main, "a")


def test_a_new_pod_gets_a_fresh_slice_once_the_old_ones_processes_are_gone(machine, kubelet):
    with quarters(machine, kubelet) as agent:
        ids = kubelet.wait_for(SLICED, 8)[:1]
        name = kubelet.admit("ml/a/main", SLICED, ids)
        first = bound(machine, name, "a")
        kubelet.delete("a")
        kubelet.admit("ml/b/main", SLICED, ids)
        second = bound(machine, name, "b")
        with process_in(machine, second):
            kubelet.delete("b")
            assert kubelet.admit("ml/c/main", SLICED, ids) == name
            with pytest.raises(Refusal, match=r"still runs in these units \(pid 9999999\)"):
                kubelet.pre_start(SLICED, ids)
            kubelet.wait_for_questions(2)
            assert record_of(machine, name).notes.get("pod") != "c"
            waiting = agent.share("ml/c")
        kubelet.pre_start(SLICED, ids)
        third = bound(machine, name, "c")
    assert len({first.tag, second.tag, third.tag}) == 3
    assert (waiting["mode"], why(waiting, "memoryTotalMiB")) == ("Sliced", "no_baseline")


def test_reclaim_needs_an_answer_that_omits_the_pod_and_no_process(machine, kubelet):
    with quarters(machine, kubelet, "--reclaim-after", 0.01) as agent:
        units = kubelet.wait_for(SLICED, 8)
        kept, ended = (kubelet.admit(f"ml/p{n}/main", SLICED, [units[n]]) for n in (0, 1))
        record = bound(machine, ended, "p1")
        kubelet.answers_pods = False
        kubelet.delete("p1")
        kubelet.wait_for_questions(3)
        assert record_of(machine, ended) == record
        assert "does not answer" in agent.snapshot()["instancesIncomplete"]["detail"]
        with process_in(machine, record):
            kubelet.answers_pods = True
            eventually(lambda: agent.logged("but a process is in it"))
            assert edits_of(machine, ended)
        eventually(lambda: record_of(machine, ended) is None)
        eventually(lambda: agent.get("/instances/ml/p1/metrics").status == 404)
    assert edits_of(machine, ended) is None and edits_of(machine, kept)
    assert not (machine.root / "var/lib/accelscope/slices" / record.tag).exists()


def test_a_slice_outlasts_its_pod_for_the_grace_period(machine, kubelet):
    with quarters(machine, kubelet, "--reclaim-after", 10_000) as agent:
        name = kubelet.admit("ml/a/main", SLICED, kubelet.wait_for(SLICED, 8)[:1])
        bound(machine, name, "a")
        kubelet.delete("a")
        eventually(lambda: agent.get("/instances/ml/a/metrics").status == 404)
        kubelet.wait_for_questions(3)
    assert edits_of(machine, name)


def test_a_restart_keeps_slices_even_with_another_count_and_a_reboot_remakes_them(machine, kubelet):
    with quarters(machine, kubelet) as agent:
        ids = kubelet.wait_for(SLICED, 8)[:1]
        name = kubelet.admit("ml/a/main", SLICED, ids)
        before = bound(machine, name, "a")
        agent.process.kill()
        agent.end()
    flags = ["--slices-per-card", 2, "--preload-library", machine.preloads, "--reclaim-after", 0.01]
    with plugin(machine, kubelet, *flags):
        assert ids[0] in kubelet.wait_for(SLICED, 4)  # With 3 of the 4 halves.
        kubelet.wait_for_questions(3)
        assert record_of(machine, name) == before
        shutil.rmtree(StatePaths(str(machine.root)).cdi)
        kubelet.pre_start(SLICED, ids)
        assert "CUDA_DEVICE_MEMORY_LIMIT_0=20480m" in edits_of(machine, name)["env"]


def test_a_container_waits_for_a_preflight_and_not_for_a_killed_one(machine, kubelet):
    places = StatePaths(str(machine.root))
    with quarters(machine, kubelet):
        ids = kubelet.wait_for(SLICED, 8)[:4]
        card = record_of(machine, kubelet.allocate(SLICED, ids[:1])[0][0]).card
        with pytest.MonkeyPatch.context() as patch, locked(places.preflight_lock, 0):
            patch.setenv("LD_LIBRARY_PATH", machine.env["LD_LIBRARY_PATH"])
            order = SliceRequest("probe", card, GIB, allow_unenforced=True, holder=PREFLIGHT)
            Slicer(places, 60).create(order)
            name = kubelet.admit("ml/a/main", SLICED, ids)
            with pytest.raises(Refusal, match="preflight is running on nvidia:0"):
                kubelet.pre_start(SLICED, ids)
        kubelet.pre_start(SLICED, ids)
    assert list(records(machine)) == [name.partition("=")[2]]


def test_whole_cards_are_reserved_while_a_pod_holds_them(machine, kubelet):
    create = ["slice", "create", "s", "--device", 1, "--memory", "1GiB", "--allow-unenforced"]
    with plugin(machine, kubelet, "--reclaim-after", 0.01) as agent:
        ids = kubelet.wait_for("nvidia", 2)
        kubelet.admit("ml/a/main", "nvidia", ids)
        names, env = kubelet.allocate("nvidia", ids)
        kubelet.pre_start("nvidia", ids)
        nodes = [edits_of(machine, name)["deviceNodes"][0]["path"] for name in names]
        share, refused = agent.share("ml/a"), run(machine, *create)
        kubelet.wait_for_questions(2)
        assert len(kubelet.healthy("nvidia")) == len(records(machine)) == 2
        kubelet.delete("a")
        eventually(lambda: not records(machine) and not any(edits_of(machine, n) for n in names))
    assert (nodes, env) == (["/dev/nvidia0", "/dev/nvidia1"], {"NVIDIA_VISIBLE_DEVICES": "void"})
    assert (share["mode"], share["memoryTotalMiB"], share["memoryUsedMiB"]) == (
        "Exclusive",
        81920,
        0,
    )
    assert refused.returncode == 1 and run(machine, *create).returncode == 0


def test_a_whole_card_is_kept_while_its_list_fails_and_reclaimed_asleep(machine, kubelet):
    with plugin(machine, kubelet, "--reclaim-after", 0.01) as agent:
        name = kubelet.admit("ml/a/main", "nvidia", kubelet.wait_for("nvidia", 2)[:1])
        bound(machine, name, "a")
        fault = {"symbol": "*RunningProcess*", "action": "return", "code": 999}
        machine.scenario["nvidia"]["faults"] = [fault]
        machine.update()
        agent.share("ml/a", lambda share: share["memoryUsedMiB"] is None)
        kubelet.delete("a")
        eventually(lambda: agent.logged("but one may be on the card"))
        machine.scenario["nvidia"]["cards"][0]["suspended"] = True
        machine.update()
        eventually(lambda: not records(machine))


def test_an_init_containers_card_stays_reserved_while_its_pod_runs(machine, kubelet):
    uid, cgroup = "0a1b-2c3d", "/proc/9999999/cgroup"
    machine.scenario["files"][cgroup] = "0::/kubepods.slice/kubepods-pod0a1b_2c3d.slice/pause\n"
    machine.update()
    with plugin(machine, kubelet, "--reclaim-after", 0.01) as agent:
        name = kubelet.admit("ml/a/init", "nvidia", kubelet.wait_for("nvidia", 2)[:1], uid=uid)
        bound(machine, name, "a")
        kubelet.pods = {}  # The API lists no init container, and the checkpoint does.
        eventually(lambda: agent.logged("but one may be on the card"))
        assert edits_of(machine, name)
        del machine.scenario["files"][cgroup]
        machine.update()
        eventually(lambda: not records(machine))


def test_several_whole_cards_share_one_variable(simulate, kubelet):
    with plugin(simulate(live=True, mthreads={"cards": [{}, {}]}), kubelet):
        _, env = kubelet.allocate("mthreads", kubelet.wait_for("mthreads", 2)[::-1])
    assert env["MTHREADS_VISIBLE_DEVICES"] == "0,1"


def test_units_that_make_no_tier_are_refused(simulate, kubelet):
    machine = simulate(live=True, mthreads={"cards": [{"sgpu_policy": 1}]})
    with plugin(machine, kubelet, "--slices-per-card", 10):
        units = kubelet.wait_for("mthreads.sliced", 10)
        kubelet.allocate("mthreads.sliced", units[:3])  # A failed pod would be replaced at once.
        with pytest.raises(Refusal, match=r"3 units are 24576 MiB, .* round up to 32768 MiB"):
            kubelet.pre_start("mthreads.sliced", units[:3])
        (name,), _ = kubelet.allocate("mthreads.sliced", units[:4])
    assert record_of(machine, name).plan.memory_limit_bytes == 32768 * MIB


@pytest.mark.parametrize("maker", ["amd", "ascend"])
def test_the_makers_that_no_cluster_test_has(simulate, kubelet, maker):
    machine = simulate(live=True, **{maker: {"cards": [{}, {}]}})
    flags = ["--slices-per-card", 2, "--sliced-cards", 0, "--preload-library", machine.preloads]
    with plugin(machine, kubelet, *flags):
        for resource, count in ((maker, 1), (f"{maker}.sliced", 2)):
            ids = kubelet.wait_for(resource, count)[:1]
            (name,), _ = kubelet.allocate(resource, ids)
            kubelet.pre_start(resource, ids)
            assert edits_of(machine, name)["deviceNodes"]
    plan = record_of(machine, name).plan
    assert plan.enforcement.memory == "preload" and plan.cores_limit_percent == 50


def test_the_limiter_paces_a_pods_share_only_once_preflight_has_proven_that(machine, kubelet):
    card, paths = cards(machine)[1], StatePaths(str(machine.root))
    library = hashlib.sha256(limiter.library()).hexdigest()
    os.makedirs(paths.state, exist_ok=True)
    key = proofs.ProofKey(card["id"], card["driverVersion"], library)
    proofs.store(paths, key, {"cores": "preload"})
    with plugin(machine, kubelet, "--slices-per-card", 4):
        units = kubelet.wait_for(SLICED, 8)
        records = [
            record_of(machine, kubelet.allocate(SLICED, [unit])[0][0])
            for unit in (units[0], units[-1])
        ]
    caps = {
        r.card.id == card["id"]: (*r.plan.enforcement, r.plan.cores_limit_percent) for r in records
    }
    assert caps == {False: ("preload", "none", None), True: ("preload", "preload", 25)}
