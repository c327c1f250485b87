import shutil

import pytest

from accelscope.drm.devices import discover
from accelscope.host.files import Host
from accelscope.model.absent import Absent, Reason
from drm.bench import Bench, reason, refused
from drm.tree import Tree, link, write


def test_a_host_without_the_class_folders_has_no_device(tree: Tree) -> None:
    assert discover(Host(str(tree.root))) == []


def test_a_refused_class_folder_is_not_an_empty_one(tree: Tree) -> None:
    tree.device("i915")
    with refused(tree.root / "sys/class/drm"):
        assert reason(discover(Host(str(tree.root)))) is Reason.PERMISSION


def test_nodes_are_grouped_by_device_in_bus_order(tree: Tree) -> None:
    tree.device("xe", "10000:01:00.0", ["card1", "renderD130"])
    tree.device("i915", "c000:00:02.0", ["card10", "renderD128", "accel0"])
    write(tree.root / "sys/class/drm", {"version": "drm 1.1.0", "card1-DP-1/status": "connected"})
    devices = discover(Host(str(tree.root)))
    assert not isinstance(devices, Absent)
    assert [(device.key, device.driver, device.nodes) for device in devices] == [
        ("c000:00:02.0", "i915", ("card10", "renderD128", "accel0")),
        ("10000:01:00.0", "xe", ("card1", "renderD130")),
    ]


@pytest.mark.parametrize(
    ("driver", "name", "nodes", "computes"),
    [
        ("ast", "0000:02:00.0", ["card0"], False),
        ("i915", "0000:00:02.0", ["card0"], True),
        ("newgpu", "0000:02:00.0", ["renderD128"], True),
        ("qaic", "0000:02:00.0", ["accel0"], True),
        (None, "vgem", ["card0", "renderD128"], False),
        ("faux_driver", "vkms", ["card0", "renderD128"], False),
        (None, "amdgpu_xcp_3", ["card4", "renderD131"], False),
    ],
)
def test_only_what_computes_is_a_card(
    tree: Tree, bench: Bench, driver: str | None, name: str, nodes: list[str], computes: bool
) -> None:
    tree.device(driver, name, nodes)
    assert bench.driver.cards() == ([name] if computes else [])


def test_each_maker_numbers_its_own_cards(tree: Tree, bench: Bench) -> None:
    tree.device("xe", "0000:08:00.0", ["card0"])
    tree.device("amdgpu", "0000:05:00.0", ["card1"], ["0x1002", "0x73bf"])
    (tree.device("i915", "0000:00:02.0", ["card2"]) / "driver").unlink()
    tree.device("newgpu", "0000:09:00.0", ["renderD128"], ["0xabcd", "0xfff0"])
    bench.read_all()
    seen = {k: (i["manufacturer"], i["index"], i["driver"]) for k, i in bench.identities.items()}
    assert seen == {
        "0000:00:02.0": ("intel", 0, "i915"),
        "0000:05:00.0": ("amd", 0, "amdgpu"),
        "0000:08:00.0": ("intel", 1, "xe"),
        "0000:09:00.0": ("unknown", 0, "newgpu"),
    }
    assert bench.identities["0000:09:00.0"]["name"] == "PCI device [abcd:fff0]"


def test_a_device_off_pci_is_named_by_the_device_tree(tree: Tree, bench: Bench) -> None:
    tree.device("panthor", "fb000000.gpu", files={"uevent": "OF_COMPATIBLE_0=rockchip,rk3588-mali"})
    bench.read()
    assert bench.identities["fb000000.gpu"] == {
        "id": "arm-fb000000.gpu",
        "manufacturer": "arm",
        "index": 0,
        "bus_address": None,
        "name": "rockchip,rk3588-mali",
        "driver": "panthor",
    }


@pytest.mark.parametrize(
    ("unique", "expected"), [("cee36ddc4255115\n", "GPU-0cee36ddc4255115"), ("0", None), ("", None)]
)
def test_amdgpu_gives_an_id_on_some_boards(
    tree: Tree, bench: Bench, unique: str, expected: str | None
) -> None:
    tree.device("amdgpu", files={"unique_id": unique, "product_name": "Instinct MI300X\n"})
    bench.read()
    assert bench.identities["0000:03:00.0"].get("id") == expected
    assert bench.identities["0000:03:00.0"]["name"] == "Instinct MI300X"


def test_the_version_is_the_modules_or_else_the_kernels(tree: Tree, bench: Bench) -> None:
    tree.device("adreno", "3d00000.gpu")
    assert bench.read().figures["driver_version"] == "6.12.0-test"
    write(tree.root, {"sys/module/msm/version": "1.2\n"})
    link(tree.root / "sys/bus/platform/drivers/adreno/module", tree.root / "sys/module/msm")
    assert bench.read().figures["driver_version"] == "1.2"


def test_an_unplugged_card_is_lost(tree: Tree, bench: Bench) -> None:
    tree.device("xe")
    bench.read()
    shutil.rmtree(tree.root / "sys")
    (reading,) = bench.read_all(only=["0000:03:00.0"]).values()
    assert reason(reading.fault) is reason(reading.processes) is Reason.DEVICE_LOST


def test_a_copy_of_the_class_folder_is_read_as_it_lies(tmp_path):
    """Its files may be padded with NULs, and only uevent may have the device's id."""
    uevent = "DRIVER=amdgpu\nPCI_ID=1002:73BF\nPCI_SLOT_NAME=0000:0c:00.0\n"
    files = {"uevent": uevent, "vendor": "0x1002\n", "gpu_busy_percent": "3\n"}
    write(tmp_path / "copy/card1/device", {n: text.ljust(4096, "\0") for n, text in files.items()})
    figures = Bench(tmp_path / "copy").read_all()["0000:0c:00.0"].figures
    assert (figures["pci_id"], figures["cores_utilization_percent"]) == ("1002:73bf", 3)
    assert figures["driver_version"].reason == "unsupported"
