"""A slice keeps its room for as long as its CDI file stands, whatever became of its ledger."""

import json
import shutil
import subprocess

import pytest

from support import ACCELSCOPE, GIB, cards, environment, run

pytestmark = pytest.mark.slow

CARDS = {"cards": [{"memory_total_bytes": "64 GiB"}] * 2}


def as_version_0_1_wrote_it(node, name):
    """That version's files have no hook, and so do not carry their record."""
    path = node.cdi / f"accelscope.io-slice_{name}.json"
    spec = json.loads(path.read_text())
    spec["devices"][0]["containerEdits"].pop("hooks", None)
    path.write_text(json.dumps(spec))


def lose(node, what):
    if what == "ledger":
        (node.state / "ledger.json").unlink()
    elif what == "folder":
        shutil.rmtree(node.state)
    else:
        node.env["ACCELSCOPE_STATE_DIR"] = str(node.state.with_name("second"))


@pytest.mark.parametrize("what", ["ledger", "folder", "second"])
@pytest.mark.parametrize("is_old", [False, True], ids=["new", "old"])
@pytest.mark.parametrize("vendor", ["nvidia", "hygon", "metax"])
def test_a_card_is_not_sold_twice(bench, vendor, is_old, what):
    node = bench(**{vendor: CARDS})
    node.text("create", "a", "--device", 1, "--memory", "48GiB")
    if is_old:
        as_version_0_1_wrote_it(node, "a")
    lose(node, what)
    done = node.run("create", "b", "--device", 1, "--memory", "32GiB")
    assert done.returncode == 1 and "That counts a," in done.stderr
    node.text("create", "c", "--device", 0, "--memory", "48GiB")
    listed = node.listed()["a"]
    assert (listed["state"], listed["manufacturer"]) == ("unlisted", vendor)
    is_size_lost = is_old and what == "folder" and vendor != "nvidia"
    assert listed["memoryLimitBytes"] == (64 if is_size_lost else 48) * GIB
    node.text("release", "a")
    assert "a" not in [record["name"] for record in node.records()]
    node.text("create", "b", "--device", 1, "--memory", "48GiB")
    if vendor == "metax":
        assert len(node.machine.driver_slices(vendor)) == 2


def test_an_old_slice_of_cambricon_is_taken_out_of_its_driver(bench):
    node = bench(cambricon={"cards": [{}]})
    node.text("create", "a", "--memory", "25%")
    as_version_0_1_wrote_it(node, "a")
    lose(node, "ledger")
    assert "Removed" in node.text("reclaim")
    assert (node.machine.driver_slices("cambricon"), node.files()) == ([], [])


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "old"])
def test_compute_units_are_not_given_twice(bench, is_old):
    node = bench(amd={"cards": [{}]})
    create = ("--memory", "1GiB", "--cores", 25)
    node.text("create", "a", *create)
    first = int(node.records()[0]["plan"]["holds"]["mask"], 16)
    if is_old:
        as_version_0_1_wrote_it(node, "a")
    lose(node, "ledger")
    done = node.run("create", "b", *create)
    if is_old:
        assert done.returncode == 1 and "slice release a" in done.stderr
    else:
        assert not first & int(node.records()[0]["plan"]["holds"]["mask"], 16)


def test_select_and_status_count_an_unlisted_slice(bench):
    node = bench(nvidia=CARDS)
    node.text("create", "a", "--device", 0, "--memory", "100%")
    lose(node, "ledger")
    first, second = cards(node.machine, env=node.env)
    assert [each["name"] for each in first["slices"]] == ["a"]
    assert run(node.machine, "select", env=node.env).stdout.strip() == second["id"]


def test_an_unlisted_slice_that_is_in_use_stays(bench):
    node = bench(nvidia=CARDS)
    node.text("create", "a", "--device", 0, "--memory", "1GiB")
    point = f"/etc/accelscope/slices/{node.records()[0]['tag']}"
    (folder := node.machine.root / "proc/4500000").mkdir()
    (folder / "mountinfo").write_text(f"40 31 254:0 /marker {point} ro - ext4 /dev/a rw\n")
    lose(node, "ledger")
    before = node.files()
    for command in (["release", "a"], ["reclaim"]):
        done = node.run(*command)
        assert done.returncode == 1 and "pid 4500000" in done.stderr
    assert node.files() == before and list(node.state.glob("slices/*/marker"))


def test_a_slice_is_not_restored_into_room_that_another_state_folder_has_sold(bench):
    node = bench(nvidia=CARDS)
    node.text("create", "a", "--device", 0, "--memory", "75%")
    (node.cdi / "accelscope.io-slice_a.json").unlink()
    second = {"ACCELSCOPE_STATE_DIR": str(node.state.with_name("second"))}
    assert node.run("create", "b", "--device", 0, "--memory", "75%", **second).returncode == 0
    done = node.run("reclaim")
    assert done.returncode == 1 and "does not fit" in done.stderr
    assert [path.name for path in node.cdi.iterdir()] == ["accelscope.io-slice_b.json"]


def test_state_folders_that_race_never_overcommit(bench, tmp_path):
    node = bench(nvidia=CARDS)
    create = [*ACCELSCOPE, "slice", "create", "--device", "0", "--memory", "24GiB"]
    env = environment(node.machine) | node.env
    racers = [
        subprocess.Popen([*create, f"s{n}", "--state-dir", tmp_path / f"state{n}"], env=env)
        for n in range(5)
    ]
    assert sorted(racer.wait() for racer in racers) == [0, 0, 1, 1, 1]
    assert len(list(node.cdi.iterdir())) == 2


@pytest.mark.parametrize("content", ["", "[]", '{"devices": [{"containerEdits": {"env": [1]}}]}'])
def test_a_file_that_is_no_slice_takes_no_room_and_is_not_overwritten(bench, content):
    node = bench(nvidia={"cards": [{}]})
    node.cdi.mkdir()
    (path := node.cdi / "accelscope.io-slice_a.json").write_text(content)
    assert "exists" in node.run("create", "a", "--memory", "1GiB").stderr
    node.text("create", "b", "--memory", "100%")
    assert (path.read_text(), list(node.listed())) == (content, ["b"])


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "old"])
def test_a_slice_with_folders_of_its_own_is_seen_with_the_default_ones(bench, is_old):
    node = bench(nvidia=CARDS)
    node.text("create", "a", "--device", 0, "--memory", "100%")
    if is_old:
        shutil.rmtree(node.machine.root / "var/lib/accelscope/cdi-dirs")
        node.text("reclaim")
    del node.env["ACCELSCOPE_STATE_DIR"], node.env["ACCELSCOPE_CDI_DIR"]
    done = node.run("create", "b", "--device", 0, "--memory", "50%")
    assert done.returncode == 1 and "That counts a," in done.stderr
    assert "promised to slices" in run(node.machine, "select", "--device", 0).stderr
    node.text("release", "a")
    assert (node.records(), node.files()) == ([], [])
    node.text("create", "b", "--device", 0, "--memory", "50%")
