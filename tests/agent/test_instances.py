"""Pods in slices, under plain `serve`."""

from accelscope.model.plan import CardRef, Enforcement, Plan
from accelscope.slicing import ledger
from agent.harness import has_cards, one_card, serving
from support import GIB, MIB, why

INSTANCE = "accelscope_instance_"


def with_slices(machine, folder, *slices, maker="nvidia"):
    """Each slice is its MiB, its percent, the pids in it, and its notes."""
    uuid = machine.scenario[maker]["cards"][0]["uuid"]
    records = []
    for number, (size, cores, pids, notes) in enumerate(slices):
        caps = {"memory_limit_bytes": size * MIB, "cores_limit_percent": cores}
        plan = Plan({}, (), **caps, enforcement=Enforcement("preload", "preload"))
        card, name = CardRef(uuid, maker, 0, None, 80 * GIB), f"s{number}"
        records.append(ledger.Record(name, name, card, plan, "ready", "user", notes, "2026"))
        for pid in pids:
            table = f"30 20 0:9 / /etc/accelscope/slices/{name} ro - tmpfs tmpfs ro\n"
            machine.scenario["files"][f"/proc/{pid}/mountinfo"] = table
    machine.update()
    ledger.write(str(folder / "ledger.json"), records)
    return serving(machine, "--state-dir", folder, "--compat", "gpustack")


def figures(share):
    keys = "memoryTotalMiB memoryUsedMiB memoryUtilizationPercent coresUtilizationPercent"
    return (share["mode"], *(share[key] for key in keys.split()))


def test_each_pod_is_measured_against_its_own_caps(simulate, tmp_path):
    machine = simulate(
        one_card(
            {"pid": 501, "pod": "ml/over/main", "memory_bytes": 1096 * MIB - 1, "sm_percent": 40},
            {"pid": 502, "pod": "ml/two/a", "memory_bytes": GIB, "sm_percent": 7},
            {"pid": 503, "pod": "ml/two/b", "memory_bytes": 2 * GIB, "sm_percent": 3},
            {"pid": 504, "pod": "ml/uncapped/a", "memory_bytes": GIB, "sm_percent": 9},
        )
    )
    slices = [(800, 25, [501], {}), (2048, 10, [502], {}), (4096, 20, [503], {})]
    slices += [(2048, None, [504], {}), (512, 5, [], {"namespace": "ml", "pod": "idle"})]
    with with_slices(machine, tmp_path, *slices) as agent:
        scrape, snapshot = agent.scrape(has_cards(1)), agent.snapshot()
        assert figures(agent.share("ml/over")) == ("Sliced", 800, 1096, 137, 160)
    pods = {each["name"]: each for each in snapshot["instances"]}
    assert figures(pods["two"]["accelerators"][0]) == ("Sliced", 6144, 3072, 50, 34)
    assert figures(pods["uncapped"]["accelerators"][0]) == ("Sliced", 2048, 1024, 50, 9)
    assert figures(pods["idle"]["accelerators"][0]) == ("Sliced", 512, 0, 0, 0)
    assert why(pods["idle"], "uid") == "unsupported"
    assert scrape.value(f"{INSTANCE}memory_used_bytes", pod="over", mode="Sliced") == 1096 * MIB
    assert scrape.value(f"{INSTANCE}cores_utilization_ratio", pod="over") == 1.6
    theirs = "gpustack_instance_accelerator_memory_total_mib"
    assert scrape.value(theirs, instance_name="two", mode="Sliced") == 6144


def test_a_slice_that_two_pods_share_gives_each_its_own_use(simulate, tmp_path):
    rows = ({"pid": 500 + n, "pod": f"ml/p{n}/main", "memory_bytes": n * GIB} for n in (1, 2))
    with with_slices(simulate(one_card(*rows)), tmp_path, (4096, 50, [501, 502], {})) as agent:
        assert [agent.share(f"ml/p{n}")["memoryUsedMiB"] for n in (1, 2)] == [1024, 2048]


def test_a_process_that_cannot_be_placed_leaves_the_cap_and_takes_the_use(simulate, tmp_path):
    machine = simulate(one_card({"pid": 501, "pod": "ml/a/main"}, {"exists": False}))
    with with_slices(machine, tmp_path, (2048, 25, [501], {})) as agent:
        share, scrape = agent.share("ml/a"), agent.scrape()
    assert figures(share) == ("Sliced", 2048, None, None, None)
    gaps = scrape.by("figure", f"{INSTANCE}figure_absent", pod="a", reason="exited")
    assert gaps == {"memoryUsedMiB": 1, "coresUtilizationPercent": 1}


def test_an_idle_pod_has_no_compute_figure_where_the_driver_measures_none(simulate, tmp_path):
    machine, notes = simulate(metax={"cards": [{}]}), {"namespace": "ml", "pod": "a"}
    with with_slices(machine, tmp_path, (2048, 25, [], notes), maker="metax") as agent:
        share = agent.share("ml/a")
    assert (share["memoryUsedMiB"], why(share, "coresUtilizationPercent")) == (0, "unsupported")


def test_a_ledger_that_cannot_be_read_leaves_the_mode_unknown(simulate, tmp_path):
    (tmp_path / "ledger.json").write_text("{")
    with serving(simulate(one_card({"pod": "ml/a/main"})), "--state-dir", tmp_path) as agent:
        share = agent.share("ml/a")
    assert why(share, "mode") == why(share, "memoryTotalMiB") == "invalid_data"
    assert share["memoryUsedMiB"] == 1024
