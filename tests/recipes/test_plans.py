"""Each vendor's records and mounts, against what its sources describe."""

import os
import shutil

import pytest

from accelscope.model.plan import NotOffered, SliceError
from accelscope.slicing.recipes import recipe_of
from accelscope.vendors.catalog import VENDORS
from support import GIB, MIB, need

pytestmark = pytest.mark.slow_after_first

NAMES = [vendor.name for vendor in VENDORS]
PRELOADED = [name for name in NAMES if recipe_of(name).preload_name]


def paths(plan):
    return [node.path for node in plan.nodes]


def mounts(plan):
    return {mount.target: mount for mount in plan.mounts}


def text_at(plan, target):
    return next(file.text for file in plan.files if file.path == mounts(plan)[target].source)


def writable(plan):
    return {mount.target: mount.source for mount in plan.mounts if mount.writable}


@pytest.mark.slow
@pytest.mark.parametrize("vendor", NAMES)
def test_a_plan_is_made_of_the_hosts_nodes_and_files_and_changes_nothing(bench, vendor):
    on = bench(vendor, cards=[{}, {}], index=1)
    before = on.facts()
    whole, part = on.whole(), on.plan(cores=50)
    assert on.facts() == before
    assert (whole.files, whole.preloads, whole.memory_limit_bytes) == ((), (), None)
    assert (part.memory_limit_bytes, part.cores_limit_percent) == (4 * GIB, 50)
    assert not {"LD_LIBRARY_PATH", "LD_PRELOAD", "PATH"} & part.env.keys()
    assert len(mounts(part)) == len(part.mounts)
    for node in (*whole.nodes, *part.nodes):
        device = os.stat(f"{on.machine.root}{node.host_path or node.path}").st_rdev
        assert (node.major, node.minor) == (os.major(device), os.minor(device))
    made = {"tmpfs", *(file.path for file in part.files)}
    assert all(m.source in made or os.path.exists(m.source) for m in part.mounts)


@pytest.mark.parametrize("vendor", sorted(set(NAMES) - {"mthreads"}))
def test_a_missing_node_is_an_error_that_names_it(bench, vendor):
    on = bench(vendor)
    path = on.whole().nodes[0].path
    os.unlink(f"{on.machine.root}{path}")
    with pytest.raises(SliceError, match=f"containers need {path}"):
        on.whole()


@pytest.mark.parametrize("vendor", ["thead", "ascend"])
def test_without_its_preload_a_cap_is_none_and_says_what_to_pass(bench, vendor):
    plan = bench(vendor).plan(preload_library=None)
    assert (plan.enforcement, plan.preloads) == (("none", "none"), ())
    assert f"--preload-library {vendor}=PATH" in plan.unenforced
    assert recipe_of(vendor).preload_name in plan.unenforced
    assert "/etc/ld.so.preload" not in mounts(plan)


@pytest.mark.slow
@pytest.mark.parametrize(
    "vendor", ["nvidia", "iluvatar", "thead", "mthreads", "cambricon", "metax"]
)
def test_a_card_is_found_by_its_id_and_never_by_a_stale_index(bench, vendor):
    on = bench(vendor, cards=[{}, {}], index=1)
    assert on.slicer.plan_whole_card(on.card._replace(index=0)) == on.whole()
    with pytest.raises(SliceError, match="does not list GPU-gone"):
        on.slicer.plan_whole_card(on.card._replace(id="GPU-gone"))


@pytest.mark.parametrize(
    ("vendor", "card"),
    [
        ("nvidia", {"mig_mode": True}),
        ("thead", {"mig_mode": True}),
        ("amd", {"partition_count": 4}),
        ("hygon", {"mig_instances": [{}]}),
        ("mthreads", {"mpc_instances": [{}]}),
        ("mthreads", {"sgpu_bound": False}),
        ("cambricon", {"mim_instances": [{}]}),
        ("metax", {"mode": "parent"}),
        ("ascend", {"vnpus": [{}]}),
    ],
)
def test_a_partitioned_or_unbound_card_is_not_offered(bench, vendor, card):
    with pytest.raises(NotOffered):
        bench(vendor, card).plan()


@pytest.mark.parametrize("vendor", ["nvidia", "iluvatar"])
def test_hami_core(bench, vendor):
    on = bench(vendor, {"minor": 5})
    plan, limitless = on.plans((4096.5, 30), (10,))
    assert paths(plan)[0] == f"/dev/{vendor}5"
    assert plan.env == on.whole().env | {
        "CUDA_DEVICE_MEMORY_LIMIT_0": "4096m",
        "CUDA_DEVICE_SM_LIMIT": "30",
        "GPU_CORE_UTILIZATION_POLICY": "force",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/tmp/vgpu/cudevshr.cache",
        "LIBCUDA_LOG_LEVEL": "1",
    }
    assert text_at(plan, "/etc/ld.so.preload") == "/usr/local/vgpu/libvgpu.so\n"
    assert mounts(plan)[plan.preloads[0]].source == f"{on.machine.preloads}/libvgpu.so"
    assert writable(plan) == {"/tmp/vgpu": "tmpfs", "/tmp/vgpulock": "tmpfs"}
    assert (plan.enforcement, limitless.enforcement) == (("preload",) * 2, ("preload", "none"))
    assert "CUDA_DEVICE_SM_LIMIT" not in limitless.env


@pytest.mark.slow
def test_nvidia_brings_the_compilers_of_libcudas_own_version(bench, library, monkeypatch):
    on = bench("nvidia")
    cuda = library("driver/libcuda.so.580.65.06")
    cuda.with_name("libcuda.so.1").symlink_to(cuda.name)
    wanted = ["ptxjitcompiler.so.1", "nvvm.so.4", "gpucomp.so.580.65.06"]
    for name in (*wanted, "gpucomp.so.570.1", "glcore.so.580.65.06", "container.so.1"):
        library(f"driver/libnvidia-{name}")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{cuda.parent}:{os.environ['LD_LIBRARY_PATH']}")
    plan = on.whole()
    names = ["libcuda.so.1", "libcuda.so"]
    names += [f"libnvidia-{name}" for name in ("ml.so.1", "ml.so", *wanted)]
    folders = ("lib", "lib64", "lib/accelscope")
    expected = {f"/usr/{folder}/{name}" for name in names for folder in folders}
    assert mounts(plan).keys() - {"/usr/bin/nvidia-smi"} == expected
    assert mounts(plan)["/usr/lib/libcuda.so.1"].source == f"{cuda.parent}/libcuda.so.1"
    assert paths(plan)[:3] == ["/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"]
    assert plan.env == {"NVIDIA_VISIBLE_DEVICES": "void"}


def test_nvidia_brings_what_the_toolkit_gives_a_compute_workload(bench, library, monkeypatch):
    wanted = {
        "/lib/firmware/nvidia/580.65.06/gsp_ga10x.bin",
        "/etc/OpenCL/vendors/nvidia.icd",
        "/run/nvidia-fabricmanager/socket",
    }
    older = "/lib/firmware/nvidia/570.1/gsp_ga10x.bin"
    on = bench("nvidia", files=dict.fromkeys((*wanted, older), ""))
    cuda = library("driver/libcuda.so.580.65.06")
    cuda.with_name("libcuda.so.1").symlink_to(cuda.name)
    for name in ("libnvidia-opencl.so.1", "libnvidia-opticalflow.so.1", "nvidia-cuda-mps-control"):
        library(f"driver/{name}")
    for variable in ("LD_LIBRARY_PATH", "PATH"):
        monkeypatch.setenv(variable, f"{cuda.parent}:{os.environ[variable]}")
    given = mounts(on.whole()).keys()
    assert given >= wanted and older not in given
    assert given >= {"/usr/lib/libnvidia-opticalflow.so", "/usr/bin/nvidia-cuda-mps-control"}


@pytest.mark.slow
@pytest.mark.parametrize("is_named", [False, True])
def test_nvidias_files_and_nodes_come_from_the_operators_driver_root(bench, monkeypatch, is_named):
    on = bench("nvidia")
    machine = on.machine
    root = machine.folder / "driver" if is_named else machine.root / "run/nvidia/driver"
    shutil.copytree(machine.folder / "lib", folder := root / "usr/lib64", symlinks=True)
    (folder / "libcuda.so.1").rename(folder / "libcuda.so.580.65.06")
    (folder / "libcuda.so.1").symlink_to("/usr/lib64/libcuda.so.580.65.06")  # Within the root.
    others = ("/usr/bin/nvidia-smi", "/lib/firmware/nvidia/580.65.06/gsp_ga10x.bin")
    for path in (*others, "/dev/keep"):
        (file := root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    (root / "dev/nvidia0").symlink_to("null")
    os.link(f"{machine.root}/dev/nvidia0", root / "dev/null")
    os.unlink(f"{machine.root}/dev/nvidia0")
    if is_named:  # The loader still finds the simulator's own folder first.
        monkeypatch.setenv("NVIDIA_DRIVER_ROOT", f"{root}/")
    else:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    for plan in (on.whole(), on.plan()):
        sources = {target: mount.source for target, mount in mounts(plan).items()}
        assert sources["/usr/lib/libcuda.so.1"] == f"{folder}/libcuda.so.580.65.06"
        assert sources["/usr/lib/libnvidia-ml.so.1"].startswith(f"{folder}/")
        assert [sources[path] for path in others] == [f"{root}{path}" for path in others]
        assert [node.host_path for node in plan.nodes[:2]] == [f"{root}/dev/nvidia0", None]


@pytest.mark.slow
def test_a_slice_no_longer_stands_once_a_library_has_gone(bench, library, monkeypatch):
    on = bench("nvidia")
    compiler = library("driver/libnvidia-nvvm.so.4")
    library("driver/libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{compiler.parent}:{os.environ['LD_LIBRARY_PATH']}")
    plan = on.create()
    assert on.steps.exists(on.card, plan)
    renumbered = (plan.nodes[0]._replace(major=511), *plan.nodes[1:])
    assert not on.steps.exists(on.card, plan._replace(nodes=renumbered))
    compiler.unlink()
    assert not on.steps.exists(on.card, plan)


def test_thead(bench):
    plan, limitless = bench("thead", cards=[{}, {}], index=1).plans((4096, 30), (1,))
    assert paths(plan) == ["/dev/alixpu_ppu1", "/dev/alixpu", "/dev/alixpu_ctl"]
    assert plan.env == {
        "HGGC_DEVICE_MEMORY_LIMIT_0": "4096",
        "HGGC_DEVICE_SM_LIMIT": "30",
        "HGGC_LEDGER_PATH": "/var/run/vppu/ledger",
    }
    assert limitless.env["HGGC_DEVICE_SM_LIMIT"] == "100"
    both = ("/usr/local/vppu/hgml_dlsym_hook.so", "/usr/local/vppu/hggc_quota.so")
    assert tuple(text_at(plan, "/etc/ld.so.preload").split()) == plan.preloads == both
    assert mounts(plan).keys() == {*both, "/etc/ld.so.preload", "/var/run/vppu"}
    assert writable(plan) == {"/var/run/vppu": "tmpfs"}


@pytest.mark.slow
def test_thead_refuses_a_node_that_is_another_cards(bench):
    need(root=True)  # Others cannot give nodes their numbers.
    on = bench("thead", cards=[{"node": 1}, {"node": 0}])
    with pytest.raises(SliceError, match="may be another card's"):
        on.whole()


def test_amd(bench):
    on = bench("amd", {"minor": 3})
    half, quarter, limitless = on.plans((8184, 50), (1024, 25), (1024,))
    assert paths(half) == ["/dev/kfd", "/dev/dri/renderD131", "/dev/dri/card3"]
    assert half.env == {
        "ROCR_VISIBLE_DEVICES": on.card.id,
        "HSA_CU_MASK": "0:0-151",
        "HSA_CU_MASK_SKIP_INIT": "0",
        "VROCM_DEVICE_MEMORY_LIMIT_0": "8184",
        "VROCM_LEDGER_PATH": "/var/run/vrocm/ledger",
    }
    assert (quarter.env["HSA_CU_MASK"], quarter.cores_limit_percent) == ("0:152-223", 24)
    assert "HSA_CU_MASK" not in limitless.env
    assert text_at(half, "/etc/ld.so.preload") == "/usr/local/vrocm/libvrocm.so\n"
    assert writable(half) == {"/var/run/vrocm": "tmpfs"}
    assert (half.enforcement, limitless.enforcement.cores) == (("preload", "driver"), "none")


def test_amd_emits_no_empty_id(bench):
    assert bench("amd", {"uuid": None}).whole().env == {}


def test_hygon(bench):
    on = bench("hygon", {"compute_units": 80})
    first, second = on.plans((16380, 25), (32760,))
    assert paths(first)[:2] == ["/dev/kfd", "/dev/mkfd"]
    assert [path.rstrip("0123456789") for path in paths(first)[2:]] == [
        "/dev/dri/renderD",
        "/dev/dri/card",
    ]
    assert {"/opt/hyhal", "/etc/vdev/docker"} <= mounts(first).keys()
    assert (first.env, writable(first), first.enforcement) == ({}, {}, ("driver", "driver"))
    assert first.files[-1][:2] == (
        "vdev/vdev0.conf",
        f"PciBusId: {on.card.bus_address}\ncu_mask: 0x00000000000fffff\n"
        "cu_mask: 0x0000000000000000\ncu_count: 20\nmem: 16380 MiB\n"
        "device_id: 0\nvdev_id: 0\npipe_id: 0\nenable: 1\n",
    )
    lines = second.files[-1].text.splitlines()
    assert (lines[1], lines[3]) == ("cu_mask: 0x0ffffffffff00000", "cu_count: 40")
    assert (lines[6:8], second.cores_limit_percent) == (["vdev_id: 0", "pipe_id: 1"], 50)
    with pytest.raises(SliceError, match="takes 4 slices"):
        on.plans(*[(1024, 10)] * 5)
    with pytest.raises(SliceError, match="round to nothing"):
        on.plan(cores=1)


def test_hygon_asks_hsa_for_the_units_that_kfd_does_not_count(bench):
    plan = bench("hygon", {"compute_units": 80, "compute_units_in": ["hsa"]}).plan(cores=50)
    assert plan.holds["compute_units"] == 40


@pytest.mark.slow
def test_hygon_counts_the_slices_of_others(bench):
    on = bench("hygon")
    theirs = on.plan(mib=30000, cores=10)
    entry = f"/sys/devices/virtual/kfd/kfd/vgpu/0x{theirs.holds['gpu_id']:x}@1/entry"
    on.put({"/etc/vdev/vdev7.conf": theirs.files[-1].text, entry: f"Vram limit:{20000 * MIB}\n"})
    with pytest.raises(SliceError, match="leave 35520 MiB free"):
        on.plan(mib=36000, cores=10)
    with pytest.raises(SliceError, match="leave 15520 MiB free, counting those that others run"):
        on.create(mib=16000, cores=10)
    record = on.create(mib=15000, cores=10).files[-1].text
    assert "pipe_id: 2\n" in record
    assert "cu_mask: 0x0000000000fff000\n" in record


def test_hygon_needs_the_hosts_runtime(bench):
    on = bench("hygon")
    shutil.rmtree(on.machine.root / "opt/hyhal")
    with pytest.raises(SliceError, match="containers need /opt/hyhal"):
        on.whole()


@pytest.mark.slow
def test_mthreads(bench):
    on = bench("mthreads", cards=[{}, {"sgpu_policy": 1, "sgpu_max_instances": 2}], index=1)
    plan, unasked = on.plans((20000, 30), (8192,))
    assert on.whole()[:4] == ({"MTHREADS_VISIBLE_DEVICES": "1"}, (), (), "mthreads")
    assert plan[1:4] == ((), (), "mthreads")
    assert plan.env == {
        "MTHREADS_VISIBLE_DEVICES": "1",
        "MTHREADS_QOS_MEMORY_LIMIT": str(32 * GIB),
        "MTHREADS_QOS_COMPUTING_POWER_WEIGHT": "30",
    }
    assert (plan.memory_limit_bytes, plan.enforcement) == (32 * GIB, ("driver", "weight"))
    assert unasked.env["MTHREADS_QOS_COMPUTING_POWER_WEIGHT"] == "10"
    with pytest.raises(SliceError, match="max_inst allows 2"):
        on.plans(*[(512,)] * 3)
    with pytest.raises(SliceError, match="gives as 49152 MiB"):
        on.plans(*[(40960,)] * 2)
    assert on.steps.exists(on.card, plan)
    assert not on.steps.exists(on.card, plan._replace(holds={"policy": 0}))


@pytest.mark.parametrize("policy", [0, 2])
def test_mthreads_weights_count_only_under_policy_1(bench, policy):
    asked, unasked = bench("mthreads", {"sgpu_policy": policy}).plans((4096, 30), (4096,))
    assert asked.enforcement == ("driver", "none")
    assert "write 1 to /proc/sgpu_km/0/policy" in asked.unenforced
    assert (unasked.unenforced, unasked.cores_limit_percent) == (None, None)


def test_ascend(bench):
    on = bench("ascend", {"card_id": 4, "physical_id": 6})
    first, second = on.plans((4096, 30), (16384,))
    nodes = ["davinci6", "davinci_manager", "devmm_svm", "hisi_hdc"]
    assert paths(first)[:4] == [f"/dev/{name}" for name in nodes]
    assert {"/usr/local/Ascend/driver/lib64", "/usr/local/dcmi"} <= mounts(on.whole()).keys()
    config = "/etc/enpu/vcann-rt/npu_info.config"
    assert text_at(first, config) == (
        "physical-npu-id=6\nvirtual-npu-id=0\naicore-quota=30\nmemory-quota=4096\n"
        f"shm-id={on.card.id}\nscheduling-policy=1\n"
    )
    assert "virtual-npu-id=1\naicore-quota=25\n" in text_at(second, config)
    dcmi, runtime = text_at(first, "/etc/ld.so.preload").split()
    assert mounts(first)[dcmi].source.endswith("/libdcmi.so")
    assert (runtime,) == first.preloads == ("/opt/enpu/vcann-rt/lib/libvruntime.so",)
    shared = {f"/dev/shm/{on.card.id}": f"../../common/ascend-{on.card.id}.shm"}
    assert writable(first) == writable(second) == shared
    assert first.steps == ("npu-smi set -t device-share -i 4 -c 0 -d 1",)


def test_ascend_gives_the_managers_node_for_containers_under_the_usual_name(bench):
    on = bench("ascend")
    (on.machine.root / "dev/davinci_manager_docker").symlink_to("hisi_hdc")
    nodes = {node.path: node for node in on.whole().nodes}
    assert nodes["/dev/davinci_manager"].host_path == "/dev/davinci_manager_docker"
    assert nodes["/dev/davinci_manager"].minor == nodes["/dev/hisi_hdc"].minor


def test_the_newest_ascend_goes_by_logic_id_and_has_no_share_flag(bench):
    plan = bench("ascend", {"logic_id": 2, "physical_id": 2}, api="dcmiv2").create()
    assert (paths(plan)[0], plan.steps) == ("/dev/davinci2", ())


def test_metax(bench):
    on = bench("metax")
    plan = on.plan(mib=8300, cores=25)
    assert [path.rstrip("0123456789") for path in paths(plan)] == [
        *("/dev/mxcd", "/dev/dri/renderD", "/dev/dri/card")
    ]
    assert (plan.env, plan.memory_limit_bytes) == ({}, 8192 * MIB)
    with pytest.raises(SliceError, match="steps of 128 MiB"):
        on.plan(mib=127)
    with pytest.raises(SliceError, match="takes 16 slices"):
        on.plans(*[(128, 1)] * 17)


def test_cambricon_keeps_the_whole_cards_channels_from_a_slice(bench):
    on = bench("cambricon", cards=[{}, {}], index=1)
    for name in ("commu0", "commu1"):
        if not (node := on.machine.root / "dev" / name).exists():
            node.symlink_to("cambricon_ctl")
    needed = {"/dev/cambricon_dev1", "/dev/cambricon_ctl", "/dev/cambricon_ipcm1"}
    assert needed | {"/dev/commu1"} <= set(paths(on.whole()))
    assert "/dev/commu0" not in paths(on.whole())
    assert set(paths(on.plan())) - {"/dev/cambricon_gdr"} == needed
