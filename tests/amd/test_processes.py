"""KFD's processes and DRM's clients, as one list."""

import pytest

from accelscope.host.files import Host
from accelscope.model.reading import CardRequest, Round
from accelscope.vendors.amd.driver import open_driver
from drm.bench import refused
from drm.tree import CASES, Case, Tree, fdinfo, hang
from simulator.vendors.amd.kfd import KFD, gpu_id
from support import GIB, MIB, cards, series, why

pytestmark = pytest.mark.slow_after_first

RDNA = {"gfx_target_version": 110001, "compute_units": 60, "metrics_revision": "1.3"}
ADDRESS = "0000:43:00.0"


@pytest.fixture
def rows(simulate):
    def read_rows(*processes, host=None, **card):
        section = {"cards": [{"address": ADDRESS, "processes": list(processes), **card}]}
        return cards(simulate(amd=section, **(host or {})))[0]["processes"]

    return read_rows


def figures(row):
    return row["memoryUsedBytes"], row["coresUtilizationPercent"], row["kinds"]


def read_in_process(machine):
    driver = open_driver(Host(str(machine.root)), {})
    key = driver.cards()[0]
    return driver.read(CardRequest(key, Round(1, (key,), False, False), None, {}, lambda _: None))


def test_holding_memory_is_a_measured_zero_and_computing_counts_active_cus(rows):
    holding, computing, without_queue = rows(
        {"memory_bytes": 378146816},
        {"memory_bytes": 3 * GIB + 1, "occupied_cus": 76},
        {"has_queue": False},
    )
    assert figures(holding) == (378146816, 0, ["compute"])
    assert figures(computing) == (3 * GIB + 1, 25, ["compute"])
    assert figures(without_queue) == (GIB, 0, ["compute"])
    assert (holding["name"], why(holding, "engines")) == ("python", "unsupported")


def test_a_queue_alone_puts_a_process_on_the_card(rows):
    assert [figures(row) for row in rows({"memory_bytes": 0})] == [(0, 0, ["compute"])]


def test_a_process_is_only_on_the_cards_that_it_uses(simulate):
    """It has files for both, and a runtime opens the render node of both."""
    unused = {"pid": 7, "memory_bytes": 0, "has_queue": False}
    section = {"cards": [{"processes": [unused]}, {"processes": [{"pid": 7}]}, {}]}
    assert [len(card["processes"]) for card in cards(simulate(amd=section))] == [0, 1, 0]


def test_graphics_clients_are_listed_beside_compute_and_nothing_counts_twice(rows):
    drawing = {"engines": {"gfx": 5000}}
    graphics, both = rows(
        drawing | {"compute": False, "memory_bytes": 64 * MIB},
        drawing | {"graphics_memory_bytes": 64 * MIB, "sm_percent": 50},
    )
    assert figures(graphics) == (64 * MIB, 0, ["graphics"])
    assert figures(both) == (GIB + 64 * MIB + 12 * 1024, 50, ["compute", "graphics"])
    assert both["engines"] == {"gfx": 0}


def test_the_busier_of_the_two_sources_is_the_load(simulate):
    process = {"engines": {"gfx": 1}, "sm_percent": 25}
    machine = simulate(amd={"cards": [{"processes": [process]}]})

    def load(snapshot):
        machine.scenario["amd"]["cards"][0]["processes"][0]["engines"]["gfx"] += 10**12
        machine.update()
        return snapshot["accelerators"][0]["processes"][0]["coresUtilizationPercent"]

    with series(machine) as readings:
        readings.until(lambda snapshot: load(snapshot) == 100)


def test_on_rdna_compute_is_absent_and_never_fdinfos_zero(rows):
    alone, drawing = rows({"sm_percent": 90}, {"engines": {"gfx": 9, "compute": 9}}, **RDNA)
    assert why(alone, "coresUtilizationPercent") == "unsupported"
    assert why(drawing, "coresUtilizationPercent") == "unsupported"
    assert (alone["memoryUsedBytes"], drawing["engines"]) == (GIB, {"gfx": 0})


def test_without_kfds_files_a_rocm_process_is_not_idle(simulate):
    processes = [{"engines": {"dma": 9}}, {"compute": False, "engines": {"gfx": 9}}]
    busy = {"utilization_percent": 60, "processes": processes}
    (card,) = cards(simulate(amd={"has_kfd": False, "cards": [busy]}))
    rocm, graphics = card["processes"]
    assert why(rocm, "coresUtilizationPercent") == "unsupported"
    assert graphics["coresUtilizationPercent"] == 0


@pytest.mark.parametrize(("count", "reason"), [(305, "invalid_data"), (2**32 - 1, "unsupported")])
def test_an_impossible_occupancy_is_absent(rows, count, reason):
    (row,) = rows({"occupied_cus": count}, utilization_percent=60)
    assert why(row, "coresUtilizationPercent") == reason


def test_a_forked_child_with_a_lower_pid_does_not_take_the_memory_again(rows):
    held = {"path": "/dev/dri/renderD128", "fdinfo": fdinfo(1000, ADDRESS, memory_vram="1024 MiB")}
    listed = rows({"pid": 900}, host={"processes": [{"pid": 12, "open_files": [held]}]})
    assert [(row["pid"], row["memoryUsedBytes"]) for row in listed] == [(900, GIB)]


@pytest.mark.parametrize("local_pid", [12, 900])
def test_in_a_pid_namespace_a_process_is_listed_once_and_never_named(rows, local_pid):
    held = {"path": "/dev/dri/renderD128", "fdinfo": fdinfo(5, ADDRESS, memory_vram="1024 MiB")}
    inside = {"pid": local_pid, "open_files": [{"path": "/dev/kfd"}, held]}
    host = {"pid_namespace": "nested", "processes": [inside]}
    (row,) = rows({"pid": 900, "exists": False}, host=host)
    assert (row["pid"], why(row, "name")) == (900, "other_namespace")


def test_an_ordinary_user_sees_every_compute_process(simulate):
    machine = simulate(amd={"cards": [{"processes": [{"pid": 900, "sm_percent": 50}]}]})
    with refused(machine.root / "proc/900/fd"):
        reading = read_in_process(machine)
    assert [row[:3] for row in reading.processes] == [(900, GIB, 50)]
    assert reading.processes_incomplete.reason == "permission"  # It may hide graphics clients.


@pytest.mark.parametrize(
    ("path", "is_complete"),
    [("topology/nodes/1/gpu_id", True), ("topology/nodes/2/gpu_id", False), ("proc", False)],
    ids=["another card's node", "its own node", "the list"],
)
def test_a_refusal_by_kfd_never_gives_a_false_empty_list(simulate, path, is_complete):
    machine = simulate(amd={"cards": [{"processes": [{"exists": False}]}, {}]})
    with refused(machine.root / KFD[1:] / path):
        reading = read_in_process(machine)
    if is_complete:
        assert (len(reading.processes), reading.processes_incomplete) == (1, None)
    else:
        assert reading.processes.reason == "permission"


def test_a_memory_file_that_is_damaged_is_no_proof_of_no_use(simulate):
    card = {"address": ADDRESS, "processes": [{"pid": 9, "exists": False, "has_queue": False}]}
    files = {f"{KFD}/proc/9/vram_{gpu_id(card)}": "?"}
    assert (
        why(cards(simulate(amd={"cards": [card]}, files=files))[0], "processes") == "invalid_data"
    )


def test_partitions_and_their_processes(simulate):
    processes = [{"pid": 7, "partition": 1, "occupied_cus": 19}, {"pid": 7, "partition": 5}]
    card = {"address": ADDRESS, "partition_count": 8, "processes": processes}
    # The second partition's address is also that of the card's audio function.
    audio = {"/sys/bus/pci/devices/0000:43:00.1/uevent": "DRIVER=snd_hda_intel\n"}
    divided, whole = cards(
        simulate(amd={"cards": [card, {"address": "0001:43:00.0"}]}, files=audio)
    )
    names = [f"{divided['id']}-xcp{n}" for n in range(8)]
    assert [partition["id"] for partition in divided["partitions"]] == names
    first = divided["partitions"][0]
    assert (first["profile"], first["memoryTotalBytes"]) == ("CPX/NPS1", 24574 * MIB)
    assert why(first, "memoryUsedBytes") == "unsupported"
    listed = [(row["partition"], *figures(row)[:2]) for row in divided["processes"]]
    assert listed == [(names[1], GIB, 50), (names[5], GIB, 0)]
    assert (whole["partitions"], whole["processes"]) == ([], [])


def test_two_functions_of_one_device_are_two_cards(simulate):
    functions = [{"address": ADDRESS}, {"address": "0000:43:00.1", "processes": [{}]}]
    found = cards(simulate(amd={"cards": functions}))
    assert [(card["partitions"], len(card["processes"])) for card in found] == [([], 0), ([], 1)]


def test_reading_opens_no_device_and_lists_none_of_our_processes(simulate):
    machine = simulate(proc="real", amd={"cards": [{"processes": [{}]}]})
    (machine.root / "dev").mkdir(exist_ok=True)
    hang(machine.root / "dev/kfd")
    assert [row["pid"] for row in cards(machine)[0]["processes"]] == machine.pids


@pytest.mark.parametrize("path", [p for p in CASES if "amdgpu" in p.stem], ids=lambda p: p.stem)
def test_the_drm_cases_hold_for_this_backend_too(tmp_path, path):
    tree = Tree(tmp_path)
    case = Case(path, tree)
    case.show("after")
    (card,) = cards(None, "--host-root", tree.root, "--manufacturer", "amd", "--interval", 0.01)
    memory = {row["pid"]: row["memoryUsedBytes"] for row in card["processes"]}
    assert memory == {pid: row["memory_bytes"] for pid, row in case.expected.items()}
