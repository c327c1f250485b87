import json
import re
import subprocess

import pytest

from preflight.runs import patched
from support import ACCELSCOPE, GIB, MIB, environment

pytestmark = pytest.mark.slow_after_first

CARD = {"cards": [{"memory_total_bytes": "80 GiB"}]}


@pytest.mark.slow
def test_a_slice_is_created_listed_and_released(bench):
    node = bench(nvidia=CARD)
    said = node.text("create", "--memory", "8GiB", "small", "--cores", "25%")
    assert "podman run --device accelscope.io/slice=small IMAGE" in said
    listed = node.listed()["small"]
    assert listed["accelerator"] == node.machine.scenario["nvidia"]["cards"][0]["uuid"]
    expected = {
        "memoryLimitBytes": 8 * GIB,
        "coresLimitPercent": 25,
        "enforcement": {"memory": "preload", "cores": "preload"},
        "cdiDevice": "accelscope.io/slice=small",
        "runtime": None,
        "state": "ready",
        "memoryUsedBytes": 0,
    }
    assert expected.items() <= listed.items()
    assert re.search(r"nvidia:0 +small .* 0.0/8.0 GiB +0%/25% +preload", node.text("list"))
    node.text("release", "small")
    assert (node.listed(), node.files()) == ({}, [])


@pytest.mark.slow
def test_a_refusal_says_what_was_asked_and_what_is_free(bench):
    node = bench(nvidia=CARD)
    node.text("create", "a", "--memory", "75%", "--cores", "80")
    for asked, words in ((("30GiB",), "30720 MiB;"), (("1GiB", "--cores", "21"), "21% of")):
        done = node.run("create", "b", "--memory", *asked)
        assert done.returncode == 1
        assert words in done.stderr
        assert "20480 of 81920 MiB and 20% of the cores are free" in done.stderr
    assert "exists" in node.run("create", "a", "--memory", "1GiB").stderr
    node.text("create", "b", "--memory", "25%", "--cores", "20")


@pytest.mark.slow
def test_room_is_counted_after_the_vendors_rounding(bench):
    node = bench(mthreads={"cards": [{"memory_total_bytes": "48 GiB", "sgpu_policy": 1}]})
    assert "podman run --runtime mthreads " in node.text("create", "a", "--memory", "24GiB")
    assert node.listed()["a"]["memoryLimitBytes"] == 32 * GIB
    assert node.run("create", "b", "--memory", "17GiB").returncode == 1
    assert "needs the OCI runtime mthreads" in node.text("list")


@pytest.mark.slow
def test_a_cap_that_nothing_enforces_needs_consent(bench):
    node = bench(thead={"cards": [{}]})
    del node.env["ACCELSCOPE_PRELOAD_LIBRARY"]
    done = node.run("create", "a", "--memory", "1GiB")
    assert (done.returncode, node.records()) == (1, [])
    assert "--preload-library" in done.stderr and "--allow-unenforced" in done.stderr
    node.text("create", "a", "--memory", "1GiB", "--allow-unenforced")
    assert node.listed()["a"]["enforcement"] == {"memory": "none", "cores": "none"}


@pytest.mark.parametrize(
    "arguments",
    [
        *(("create", name, "--memory", "1GiB") for name in ("../x", "a/b", "", ".", "a\n", "é")),
        ("create", "a" * 64, "--memory", "1GiB"),
        *(
            ("create", "a", f"--memory={size}")
            for size in ("0", "0%", "101%", "800", "-1G", "nan%")
        ),
        *(("create", "a", "--memory", "1G", "--cores", cores) for cores in ("0", "101", "2.5")),
        ("create", "a", "--memory", "1G", "--device", "7"),
        ("create", "a", "--memory", "1G", "--preload-library", "/nowhere.so"),
        ("create", "a"),
        ("create",),
        ("release", "../x"),
        ("release", "a", "--dry-run"),
        ("list", "a"),
        ("grow",),
        (),
    ],
    ids=repr,
)
def test_wrong_usage_reaches_no_file(bench, arguments):
    node = bench(nvidia=CARD)
    done = node.run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert not node.state.exists() and not node.cdi.exists()


@pytest.mark.slow
def test_a_dry_run_changes_nothing(bench):
    node = bench(metax={"cards": [{}]})
    plan = json.loads(node.text("create", "a", "--memory", "8GiB", "--dry-run", "--json"))
    assert plan["dryRun"] and plan["steps"]
    assert "Would create a" in node.text("create", "a", "--memory", "8GiB", "--dry-run")
    assert "--dry-run" in node.run("release", "a", ACCELSCOPE_DRY_RUN="1").stderr
    assert not node.state.exists() and not node.cdi.exists()
    assert node.machine.driver_slices("metax") == []


@pytest.mark.slow
def test_32_creates_at_once_never_overcommit(bench):
    node = bench(nvidia=CARD)
    create = [*ACCELSCOPE, "slice", "create", "--timeout", "60", "--memory", "7GiB"]
    env = environment(node.machine) | node.env
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    racers = {f"s{n}": subprocess.Popen([*create, f"s{n}"], env=env, **pipes) for n in range(32)}
    errors = {name: racer.communicate()[1] for name, racer in racers.items()}
    winners = {name for name, racer in racers.items() if racer.returncode == 0}
    assert len(winners) == 80 // 7
    assert all("3072 of 81920 MiB" in errors[name] for name in racers.keys() - winners)
    assert set(node.listed()) == winners
    assert len(node.files()) == 2 * len(winners)


@pytest.mark.slow
def test_a_failure_half_way_is_rolled_back(bench):
    node = bench(metax={"cards": [{}]})
    (node.cdi / "accelscope.io-slice_a.json.draft").mkdir(parents=True)
    done = node.run("create", "a", "--memory", "8GiB")
    assert done.returncode == 1 and "draft" in done.stderr
    assert node.machine.driver_slices("metax") == []
    assert node.records() == []


@pytest.mark.slow
def test_a_slice_that_the_driver_keeps_keeps_its_room(bench):
    node = bench(metax={"cards": [{}], "slice_faults": ["reclaim_does_nothing"]})
    node.text("create", "a", "--memory", "75%")
    assert node.run("release", "a").returncode == 1
    assert node.listed()["a"]["state"] == "releasing"
    assert node.run("create", "b", "--memory", "50%").returncode == 1
    assert node.run("reclaim").returncode == 1
    node.machine.scenario["metax"]["slice_faults"] = []
    node.machine.update()
    assert node.text("reclaim") == "Released a.\n"
    assert (node.machine.driver_slices("metax"), node.files()) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("action", ["hang", "crash"])
def test_a_driver_that_hangs_or_crashes_costs_no_room(bench, action, tmp_path):
    node = bench(metax={"cards": [{}], "faults": [{"symbol": "mxSmlCreateSgpu", "action": action}]})
    soon = "from accelscope.slicing import recipes; recipes._TIMEOUTS_PER_STEP = 0.4"  # 12 s.
    done = node.run("create", "a", "--memory", "8GiB", **patched(tmp_path, soon))
    assert done.returncode == 1
    assert ("did not answer" if action == "hang" else "crashed") in done.stderr
    assert (node.records(), node.files()) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("vendor", ["nvidia", "cambricon"])
def test_reclaim_restores_a_slice_after_a_reboot(bench, vendor):
    node = bench(**{vendor: {"cards": [{}]}})
    node.text("create", "a", "--memory", "4GiB", "--cores", "30")
    ledger = node.state / "ledger.json"
    ledger.write_text(json.dumps({"version": 1, "slices": [node.records()[0] | {"boot": "old"}]}))
    (node.cdi / "accelscope.io-slice_a.json").unlink()
    assert node.listed()["a"]["state"] == "lost"
    assert node.text("reclaim") == "Restored a.\n"
    after = node.listed()["a"]
    assert (after["state"], after["memoryLimitBytes"]) == ("ready", 4096 * MIB)
    assert len(node.files()) == 2
    if vendor == "cambricon":
        assert len(node.machine.driver_slices(vendor)) == 1
    assert node.text("reclaim") == "Nothing to reclaim.\n"


@pytest.mark.slow
def test_reclaim_removes_our_strays_and_not_another_ledgers(bench, tmp_path):
    node = bench(nvidia=CARD)
    other = {"ACCELSCOPE_STATE_DIR": str(tmp_path / "other")}
    assert node.run("create", "theirs", "--memory", "1GiB", **other).returncode == 0
    assert "not in this ledger" in node.run("create", "theirs", "--memory", "1GiB").stderr
    node.text("create", "ours", "--memory", "1GiB")
    (node.state / "ledger.json").unlink()
    node.text("reclaim")
    assert node.files() == ["accelscope.io-slice_theirs.json"]


@pytest.mark.slow
def test_a_card_with_a_fault_gets_no_slice_until_it_recovers(bench):
    node = bench(nvidia={"cards": [{"ecc_uncorrected": 2}, {"pcie_width": 4}]})
    create = ("create", "a", "--memory", "1GiB", "--device")
    for flags in ((), ("--dry-run",)):
        done = node.run(*create, 0, *flags)
        assert done.returncode == 1
        assert "nvidia:0 has a fault" in done.stderr and "reset the card" in done.stderr
    assert (node.records(), node.files()) == ([], [])
    node.text(*create, 1)  # A narrow link is only a warning.
    node.machine.scenario["nvidia"]["cards"][1]["ecc_uncorrected"] = 2
    node.machine.scenario["nvidia"]["cards"][0]["ecc_uncorrected"] = 0
    node.machine.update()
    node.text("release", "a")
    node.text(*create, 0)
