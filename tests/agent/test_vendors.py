"""Every vendor's simulated driver, through every route."""

import pytest

from accelscope.vendors.catalog import VENDORS
from agent.harness import CARD, WORKLOAD, has_cards, refusing, serving
from drm.tree import Tree, fdinfo
from support import GIB, eventually, why

pytestmark = pytest.mark.slow

NO_LOAD_BY_PROCESS = ("metax", "ascend")
# What the gauge says of a card with no process: memory, cores.
EMPTY = {
    "nvidia": ("", ""),
    "thead": ("", ""),
    "cambricon": ("", ""),
    "iluvatar": ("", "unsupported"),
    "metax": ("", "unsupported"),
    "ascend": ("", "unsupported"),
    "mthreads": ("", "not_requested"),
    "amd": ("not_requested", "not_requested"),
    "hygon": ("not_requested", "not_requested"),
}
# A change to the vendor's section, and the gauge's reasons after it on a busy card.
REFUSALS = [
    ("nvidia", {"faults": [refusing("nvmlDeviceGetProcess*Utilization*", 4)]}, "", "permission"),
    ("nvidia", {"missing": ["nvmlDeviceGetProcess*Utilization*"]}, "", "no_symbol"),
    ("nvidia", {"faults": [refusing("*RunningProcesses*", 999)]}, "driver_error", ""),
    ("thead", {"faults": [refusing("hgmlDeviceGetProcess*Utilization*", 3)]}, "", "unsupported"),
    ("iluvatar", {"faults": [refusing("*GetProcess*Utilization*", 4)]}, "", "permission"),
    ("cambricon", {"missing": ["cndevGetProcessUtilization*"]}, "", "no_symbol"),
    ("metax", {"faults": [refusing("mxSmlGetSingleGpuProcess*", 8)]}, "permission", "unsupported"),
    ("ascend", {"missing": ["*resource_info*"]}, "no_symbol", "unsupported"),
    ("mthreads", {"procfs": False}, "", "unsupported"),
    (
        "hygon",
        {"has_kfd": False, "faults": [refusing("rsmi_compute_process_info_get", 4)]},
        *("permission", "permission"),
    ),
]


def two_cards(vendor, **section):
    processes = [
        {"pod": "ml/train/main", "memory_bytes": "3 GiB", "sm_percent": 50},
        {"user": "bob", "memory_bytes": "1 GiB", "sm_percent": 25},
    ]
    busy = {"processes": processes, "utilization_percent": 80, "temperature_celsius": 61}
    return {vendor: {"cards": [busy, {}], **section}}


def settled(scrape):
    return has_cards(2)(scrape) and not scrape.find(
        "accelscope_figure_absent", reason="no_baseline"
    )


@pytest.mark.parametrize("vendor", [vendor.name for vendor in VENDORS])
def test_every_route_agrees_with_the_scenario(simulate, vendor):
    machine = simulate(two_cards(vendor))
    total = machine.scenario[vendor]["cards"][0]["memory_total_bytes"]
    with serving(machine, "--compat", "gpustack,dcgm") as agent:
        scrape = agent.scrape(settled)
        snapshot, share = agent.snapshot(), agent.share("ml/train")
    card = snapshot["accelerators"][0]
    labels = {"manufacturer": vendor, "id": card["id"], "index": "0"}
    assert (card["memoryTotalBytes"], card["coresUtilizationPercent"]) == (total, 80)
    assert scrape.value(f"{CARD}memory_total_bytes", **labels) == total
    assert scrape.value(f"{CARD}memory_used_bytes", **labels) == card["memoryUsedBytes"] >= 4 * GIB
    assert scrape.value(f"{CARD}cores_utilization_ratio", **labels) == 0.8
    assert scrape.value(f"{CARD}temperature_celsius", **labels) == card["temperatureCelsius"] == 61
    assert scrape.value("accelscope_backend_up", backend=vendor) == 1
    assert scrape.value("DCGM_FI_DEV_GPU_UTIL", UUID=card["id"]) == 80
    absent = {
        s.labels["figure"]: s.labels["reason"]
        for s in scrape.find("accelscope_figure_absent", **labels)
    }
    assert absent == {key: gap["reason"] for key, gap in card["absent"].items()}

    memory = scrape.by("kind", f"{WORKLOAD}memory_used_bytes", **labels)
    assert memory == {"pod": 3 * GIB, "user": GIB}
    assert snapshot["instances"][0]["accelerators"] == [share]
    assert share["memoryUsedMiB"] == 3072
    assert scrape.value("gpustack_instance_accelerator_memory_used_mib", **labels) == 3072
    cores = scrape.by("kind", f"{WORKLOAD}cores_utilization_ratio")
    if vendor in NO_LOAD_BY_PROCESS:
        assert (cores, why(share, "coresUtilizationPercent")) == ({}, "unsupported")
        assert scrape.capability(0) == {"memory": "", "cores": "unsupported"}
    else:
        assert (cores, share["coresUtilizationPercent"]) == ({"pod": 0.5, "user": 0.25}, 50)
        assert scrape.capability(0) == {"memory": "", "cores": ""}
    assert scrape.capability(1) == dict(zip(("memory", "cores"), EMPTY[vendor], strict=True))


@pytest.mark.parametrize(("vendor", "change", "memory", "cores"), REFUSALS)
def test_the_gauge_gives_the_drivers_refusal_with_or_without_a_process(
    simulate, vendor, change, memory, cores
):
    with serving(simulate(two_cards(vendor, **change)), "--compat", "gpustack") as agent:
        scrape = agent.scrape(settled)
        snapshot = agent.snapshot()
    expected = {"memory": memory, "cores": cores}
    assert scrape.capability(0) == scrape.capability(1) == expected
    for card in snapshot["accelerators"]:
        for entry_point, reason in expected.items():
            key = f"measuresProcess{entry_point.capitalize()}"
            assert why(card, key) == reason if reason else card[key] is True
            theirs = {"id": card["id"], "entry_point": entry_point, "reason": reason}
            assert scrape.value("gpustack_accelerator_process_capability", **theirs) == (not reason)
    assert bool(scrape.find(f"{WORKLOAD}memory_used_bytes")) == (not memory)
    assert not scrape.find(f"{WORKLOAD}cores_utilization_ratio")


def test_a_card_that_only_drm_shows(tmp_path):
    tree = Tree(tmp_path)
    tree.device("i915", ids=["0x8086", "0x56a0"])
    tree.open(10, fdinfo(1, resident_local0="2 MiB", engine_render="0 ns"))
    with serving(None, "--host-root", tree.root) as agent:
        scrape = agent.scrape(lambda scrape: scrape.find(f"{WORKLOAD}cores_utilization_ratio"))
    assert scrape.by("manufacturer", f"{WORKLOAD}memory_used_bytes") == {"intel": 2 << 20}
    assert scrape.capability(0) == {"memory": "", "cores": ""}


def test_an_amd_chip_that_counts_no_occupancy_says_so(simulate):
    rows = [{"occupied_cus": None}]
    with serving(simulate(amd={"cards": [{"processes": rows}]})) as agent:
        assert agent.scrape().capability(0) == {"memory": "", "cores": "unsupported"}


def test_a_list_that_answers_without_a_figure_does_not_count_as_measuring(simulate):
    with serving(simulate(nvidia={"cards": [{"processes": [{"memory_bytes": None}]}]})) as agent:
        assert agent.scrape().capability(0) == {"memory": "invalid_data", "cores": ""}


def test_a_missing_library_is_a_failed_backend(simulate):
    with serving(simulate("no-library")) as agent:
        scrape = agent.scrape(lambda scrape: scrape.find("accelscope_backend_up"))
        assert agent.get("/readyz").status == 503
        eventually(lambda: agent.logged("the nvidia backend is failed (no_library"))
    assert scrape.by("backend", "accelscope_backend_up") == {"nvidia": 0}
    assert scrape.capability(0) == {"memory": "no_library", "cores": "no_library"}
