"""Slices whose card, files or containers change under them."""

import json
import os
import shutil
import subprocess

import pytest

from accelscope.slicing import files
from accelscope.slicing.paths import StatePaths
from accelscope.slicing.slicer import Slicer
from accelscope.slicing.transaction import InUse
from support import PATIENCE, cards

pytestmark = pytest.mark.slow

UNREAD_UUID = [{"symbol": "nvmlDeviceGetUUID", "action": "return", "code": 999}]
PID = 4_500_000  # Above the kernel's highest.


def change(node, vendor, **keys):
    node.machine.scenario[vendor] |= keys
    node.machine.update()


def rewrite(node, **keys):
    records = [record | keys for record in node.records()]
    (node.state / "ledger.json").write_text(json.dumps({"version": 1, "slices": records}))


def enter(node, root=""):
    """A process with the first slice's marker. One that is starting has it under its new root."""
    point = f"{root}/etc/accelscope/slices/{node.records()[0]['tag']}"
    (folder := node.machine.root / f"proc/{PID}").mkdir()
    (folder / "mountinfo").write_text(f"40 31 254:0 /marker {point} ro - ext4 /dev/a rw\n")
    return folder


@pytest.mark.parametrize("faults", [([], UNREAD_UUID), (UNREAD_UUID, [])], ids=["lost", "found"])
def test_a_card_whose_id_changes_keeps_its_slices(bench, faults):
    node = bench(nvidia={"cards": [{}, {}], "faults": faults[0]})
    node.text("create", "a", "--device", "0", "--memory", "75%")
    change(node, "nvidia", faults=faults[1])
    first, second = cards(node.machine, env=node.env)
    assert first["id"] != node.records()[0]["card"]["id"]
    assert ([each["name"] for each in first["slices"]], second["slices"]) == (["a"], [])
    assert node.listed()["a"]["memoryUsedBytes"] == 0
    assert "does not fit" in node.run("create", "b", "--device", "0", "--memory", "50%").stderr
    node.text("create", "b", "--device", "1", "--memory", "50%")


def test_a_slice_whose_card_was_replaced_starts_nothing_and_can_be_released(bench):
    node = bench(nvidia={"cards": [{}]})
    node.text("create", "a", "--memory", "75%")
    rewrite(node, boot="old", card=node.records()[0]["card"] | {"id": "GPU-the-old-one"})
    done = node.run("reclaim")
    assert done.returncode == 1 and "accelscope slice release a" in done.stderr
    assert not list(node.cdi.iterdir())
    node.text("create", "b", "--memory", "75%")
    node.text("release", "a")


@pytest.mark.parametrize("vendor", ["metax", "cambricon"])
def test_a_drivers_slice_is_released_once_its_card_has_left_the_bus(bench, vendor):
    node = bench(**{vendor: {"cards": [{}, {}]}})
    node.text("create", "a", "--device", "1", "--memory", "25%")
    change(node, vendor, faults=[{"symbol": "*Init", "action": "return", "code": 1}])
    done = node.run("release", "a", "--force")
    assert done.returncode == 1 and "after a reboot" in done.stderr
    change(node, vendor, faults=[], cards=node.machine.scenario[vendor]["cards"][:1])
    node.text("release", "a")
    assert (node.records(), node.files()) == ([], [])


def test_a_container_that_starts_during_a_release_keeps_its_slice(bench, become, monkeypatch):
    node = bench(nvidia={"cards": [{}]})
    node.text("create", "a", "--memory", "75%")
    marker = node.state / f"slices/{node.records()[0]['tag']}/marker"
    before = (node.cdi / "accelscope.io-slice_a.json").read_text(), marker.stat().st_ino
    remove = files.remove_cdi_file
    monkeypatch.setattr(
        files, "remove_cdi_file", lambda *given: (enter(node, "/merged"), remove(*given))
    )
    places = StatePaths(str(become(node.machine).root), str(node.state), str(node.cdi))
    with pytest.raises(InUse, match=f"pid {PID}"):
        Slicer(places, PATIENCE).release("a")
    assert node.listed()["a"]["state"] == "ready"
    assert ((node.cdi / "accelscope.io-slice_a.json").read_text(), marker.stat().st_ino) == before


@pytest.mark.parametrize("state", ["making", "releasing"])
def test_a_half_done_slice_that_a_container_got_into_keeps_its_room(bench, state):
    node = bench(nvidia={"cards": [{}]})
    node.text("create", "a", "--memory", "75%")
    rewrite(node, state=state)  # As after a kill, while the CDI file was there.
    process = enter(node)
    assert "does not fit" in node.run("create", "b", "--memory", "50%").stderr
    assert f"pid {PID}" in node.run("reclaim").stderr
    assert not list(node.cdi.iterdir()) and not list(node.state.glob("slices/*/marker"))
    shutil.rmtree(process)
    node.text("reclaim")
    assert (node.records(), node.files()) == ([], [])


def test_a_release_removes_what_a_container_wrote_and_follows_no_link(bench, tmp_path):
    node = bench(nvidia={"cards": [{}]})
    node.text("create", "a", "--memory", "1GiB")
    (cache,) = node.state.glob("slices/*/marker")
    (kept := tmp_path / "outside/kept").mkdir(parents=True)
    (cache / "link").symlink_to(kept.parent)
    subprocess.run(["mkdir", "-p", "d/" * 1500], cwd=cache, check=True)
    try:
        node.text("release", "a")
        assert node.files() == [] and kept.is_dir()
    finally:
        subprocess.run(["rm", "-rf", cache], check=True)  # Too deep for pytest's own clean-up.


def test_reclaim_mends_a_slice_that_has_lost_a_file(bench):
    node = bench(nvidia={"cards": [{}]})
    node.text("create", "a", "--memory", "1GiB")
    (listing,) = node.state.glob("slices/*/ld.so.preload")
    listing.unlink()
    assert node.listed()["a"]["state"] == "lost"
    assert node.text("reclaim") == "Restored a.\n"
    assert "libvgpu.so" in listing.read_text()


def test_reclaim_withdraws_a_slice_whose_library_no_longer_loads(bench, tmp_path):
    node = bench(nvidia={"cards": [{}]})
    library = shutil.copy(node.machine.preloads / "libvgpu.so", tmp_path)
    node.text("create", "a", "--memory", "1GiB", "--preload-library", library)
    os.truncate(library, 0)
    done = node.run("reclaim")
    assert done.returncode == 1 and "libvgpu.so" in done.stderr
    assert (node.listed()["a"]["state"], node.files()) == ("lost", [])
    shutil.copy(node.machine.preloads / "libvgpu.so", tmp_path)
    assert node.text("reclaim") == "Restored a.\n"


def test_files_that_a_user_may_not_see_are_not_called_lost(bench, monkeypatch):
    node = bench(nvidia={"cards": [{}]})
    node.text("create", "a", "--memory", "1GiB")
    slicer = Slicer(StatePaths(str(node.machine.root), str(node.state), str(node.cdi)), PATIENCE)
    stat = os.stat

    def refusing(path, **options):  # No mode keeps root out.
        if str(path).startswith(f"{node.state}/slices/"):
            raise PermissionError(path)
        return stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", refusing)
        assert slicer.state_of(slicer.records()[0]) == "ready"
