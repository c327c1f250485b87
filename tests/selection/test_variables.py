import pytest

import accelscope
from drm.tree import Tree, fdinfo
from selection.machines import nvidia, picked, refusal, used, variables
from support import cards, run

pytestmark = pytest.mark.slow

BUSY = {"processes": [{"memory_bytes": "4 GiB"}]}
HIP = {"HIP_VISIBLE_DEVICES": "0"}  # Ray refuses ROCR_VISIBLE_DEVICES without it.

# AMD and Hygon count as KFD does, and the simulator's KFD reverses the order of the bus.


@pytest.mark.parametrize(
    ("vendor", "variable", "for_container", "takes_ids"),
    [
        ("nvidia", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", True),
        ("amd", "ROCR_VISIBLE_DEVICES", "AMD_VISIBLE_DEVICES", True),
        ("thead", "CUDA_VISIBLE_DEVICES", None, False),
        ("hygon", "HIP_VISIBLE_DEVICES", "HYGON_VISIBLE_DEVICES", False),
        ("metax", "CUDA_VISIBLE_DEVICES", None, False),
        ("iluvatar", "CUDA_VISIBLE_DEVICES", "IX_VISIBLE_DEVICES", False),
        ("mthreads", "MUSA_VISIBLE_DEVICES", "MTHREADS_VISIBLE_DEVICES", False),
        ("cambricon", "MLU_VISIBLE_DEVICES", "CAMBRICON_VISIBLE_DEVICES", False),
        ("ascend", "ASCEND_RT_VISIBLE_DEVICES", None, False),
    ],
)
def test_each_vendor_gets_its_own_variable(simulate, vendor, variable, for_container, takes_ids):
    machine = simulate({vendor: {"cards": [BUSY, {}]}})
    value = cards(machine)[1]["id"] if takes_ids else "1"
    beside = HIP if vendor == "amd" else {}
    assert variables(machine) == {variable: "0" if vendor == "hygon" else value} | beside
    if for_container:
        bare = value.removeprefix("GPU-") if vendor == "amd" else value
        assert variables(machine, "--container") == {for_container: bare}
    else:
        assert "no variable is known" in refusal(machine, "--container")


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("0,2,-1,1", "GPU-2,GPU-0"),
        ("GPU-0, 2", "GPU-2,GPU-0"),
        ("0,0,9,1", "GPU-0"),
        ("GPU-ab", "GPU-abc"),
    ],
)
def test_it_picks_among_the_cards_that_the_caller_was_given(simulate, visible, expected):
    machine = nvidia(simulate, used(50), used(0), used(20), {"uuid": "GPU-abc"})
    count = expected.count(",") + 1
    assert picked(machine, "--count", count, CUDA_VISIBLE_DEVICES=visible) == expected
    assert "leaves it out" in refusal(machine, "--count", count + 1, CUDA_VISIBLE_DEVICES=visible)


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles", "GPU-"])
def test_a_variable_that_hides_every_card_is_obeyed(simulate, visible):
    machine = nvidia(simulate, {}, {})
    assert "found none" in refusal(machine, "--wait", CUDA_VISIBLE_DEVICES=visible)


def test_cudas_numbers_for_unlike_cards_are_not_guessed(simulate):
    machine = nvidia(simulate, {"name": "NVIDIA T4", "pci_device": 0x1EB8}, {})
    assert "fastest first" in refusal(machine, CUDA_VISIBLE_DEVICES="0")
    assert picked(machine, CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID") == "GPU-0"
    assert picked(machine, "--count", 2, CUDA_VISIBLE_DEVICES="1,0") == "GPU-0,GPU-1"


def test_a_card_without_a_uuid_is_a_number_in_bus_order(simulate):
    machine = nvidia(simulate, used(50), {"uuid": None})
    assert variables(machine) == {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert "together with CUDA_DEVICE_ORDER=PCI_BUS_ID" in run(machine, "select").stderr


def test_hip_counts_within_what_rocr_left_and_is_counted_anew(simulate):
    machine = simulate(amd={"cards": [BUSY, {}, {}]})
    third = cards(machine)[0]["id"]
    for inner in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"):
        given = {"ROCR_VISIBLE_DEVICES": "1,2", inner: "1"}
        assert variables(machine, **given) == {"ROCR_VISIBLE_DEVICES": third, inner: "0"} | HIP


def test_an_amd_card_without_an_id_is_counted_as_kfd_counts(simulate):
    machine = simulate(amd={"cards": [{"uuid": None}, BUSY, BUSY]})
    assert variables(machine) == {"ROCR_VISIBLE_DEVICES": "2"} | HIP


def test_a_partitioned_amd_card_is_not_given_but_its_nodes_are_counted(simulate):
    machine = simulate(amd={"cards": [{"uuid": None, **BUSY}, {"partition_count": 2}]})
    assert variables(machine) == {"ROCR_VISIBLE_DEVICES": "2"} | HIP


def test_hips_variable_alone_says_that_the_job_is_for_amd(simulate):
    machine = simulate(nvidia={"cards": [{}]}, amd={"cards": [BUSY]})
    assert "ROCR_VISIBLE_DEVICES" in variables(machine, **HIP)


@pytest.mark.parametrize("name", ["MIG-GPU-3d0c7a52/8/0", "MIG-GPU-3d/8/0", "0:1", "MIG-bb"])
def test_every_name_of_a_mig_instance_is_accepted(simulate, name):
    instances = [{"uuid": f"MIG-{letter * 4}"} for letter in "abc"]
    machine = nvidia(simulate, {"uuid": "GPU-3d0c7a52", "mig_instances": instances})
    assert picked(machine, CUDA_VISIBLE_DEVICES=name) == "MIG-bbbb"
    if name != "MIG-bb":
        assert picked(machine, "--device", name) == "MIG-bbbb"
        assert "leaves it out" in refusal(machine, CUDA_VISIBLE_DEVICES=name + "9")


def test_a_command_that_can_run_vllm_gets_numbers(simulate, tmp_path):
    machine = nvidia(simulate, used(50), {})
    show = ("--", "/bin/sh", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER")
    assert picked(machine, *show, PATH=str(tmp_path)) == "GPU-1"
    assert picked(machine, *show, "-m", "vllm.entrypoints.openai.api_server") == "1 PCI_BUS_ID"
    (tmp_path / "vllm").touch()
    assert picked(machine, *show, PATH=str(tmp_path)) == "1 PCI_BUS_ID"
    assert picked(machine, "--names", "ids", *show, PATH=str(tmp_path)) == "GPU-1"
    assert picked(machine, "--names", "numbers") == "1"


def test_python_gets_numbers_where_vllm_is_installed(simulate, become, tmp_path, monkeypatch):
    become(nvidia(simulate, used(50), {}))
    (tmp_path / "vllm.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert accelscope.select().value == "1"
    assert accelscope.select(numbers=False).value == "GPU-1"


@pytest.mark.parametrize("first", [{"lost": True}, {"mig_mode": True}])
def test_ids_stay_where_cudas_numbers_are_in_doubt(simulate, first):
    assert picked(nvidia(simulate, first, {}), "--names", "numbers") == "GPU-1"


def test_ascends_numbers_ascend(simulate):
    assert picked(simulate(ascend={"cards": [BUSY, {}]}), "--count", 2) == "0,1"


@pytest.fixture
def intel(tmp_path):
    """An integrated GPU, an NPU, and two cards."""
    tree = Tree(tmp_path)
    tree.device("i915", "0000:00:02.0", ["card0", "renderD128"])
    tree.device("intel_vpu", "0000:00:0b.0", ["accel0"])
    tree.device("xe", "0000:03:00.0", ["card1", "renderD129"])
    tree.device("xe", "0000:04:00.0", ["card2", "renderD130"])
    for n in range(3):  # Utilization comes from a client's counters.
        tree.open(10 + n, fdinfo(n, engine_render="5 ns"), f"/dev/dri/renderD{128 + n}")
    return ("--host-root", tmp_path, "--manufacturer", "intel")


def test_intel_counts_gpus_in_bus_order_and_spares_the_integrated_one(intel):
    assert variables(None, *intel, "--count", 2) == {
        "ZE_AFFINITY_MASK": "1,2",
        "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1",
        "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE",
    }
    assert picked(None, *intel, "--device", "0000:00:02.0") == "0"
    assert "no variable is known" in refusal(None, *intel, "--device", "0000:00:0b.0")


def test_intels_masks_are_obeyed(intel):
    assert picked(None, *intel, ZE_AFFINITY_MASK="1.0,2") == "2"
    chosen = variables(None, *intel, ONEAPI_DEVICE_SELECTOR="level_zero:2")
    assert (chosen["ZE_AFFINITY_MASK"], chosen["ONEAPI_DEVICE_SELECTOR"]) == ("2", "level_zero:0")
    assert "ONEAPI_DEVICE_SELECTOR" not in variables(None, *intel, ONEAPI_DEVICE_SELECTOR="*:gpu")
