"""What preflight says where no container can run, and to bad input. No engine is started."""

import json
import os
import shutil

import pytest

from accelscope.model.plan import DeviceNode, Mount, Plan
from accelscope.preflight.results import last_report, slice_depth
from accelscope.preflight.slice_checks import is_empty
from preflight.runs import (
    INJECTION,
    QUOTA,
    SLICE_ROWS,
    VENDORS,
    by_name,
    failed,
    one_card,
    outcome,
    preflight,
)
from support import ROOT, run
from tools.matrix import reach_of

pytestmark = pytest.mark.slow_after_first

NO_ENGINE = {"PATH": "/nowhere"}


def test_a_machine_without_cards_says_so(simulate):
    machine = simulate("idle")
    done = run(machine, "preflight", "--manufacturer", "MetaX", "--json", env=NO_ENGINE)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"], report["rows"]) == (3, "not_proven", [])
    assert "no card was found" in done.stderr


@pytest.mark.slow
def test_the_table_of_a_run_that_observed_nothing_does_not_look_like_a_pass(simulate):
    done = run(simulate(one_card("cambricon") | {"live": True}), "preflight", env=NO_ENGINE)
    *lines, last = done.stdout.splitlines()
    states = {line.split()[0]: line.split()[1] for line in lines if line.startswith("  ")}
    assert {states[name] for name in SLICE_ROWS} == {"not-proven"}
    assert done.returncode == 3
    assert last.startswith("NOT PROVEN: ") and "install one of podman" in last


@pytest.mark.slow
def test_without_a_runtime_the_plan_is_rendered_and_nothing_is_called_measured(simulate):
    rows = by_name(preflight(simulate(one_card("nvidia") | {"live": True}), env=NO_ENGINE))
    assert {outcome(rows[name]) for name in SLICE_ROWS} == {("ok", "simulated")}
    assert "install one of podman, docker, nerdctl, crun, runc" in rows[QUOTA]["detail"]
    assert rows[INJECTION]["evidence"]["env"]["CUDA_DEVICE_MEMORY_LIMIT_0"] == "40779m"


def test_without_root_it_says_to_use_root(simulate, tmp_path):
    (tmp_path / "crun").symlink_to(shutil.which("true"))
    machine = simulate(one_card("nvidia") | {"live": True})
    command = "import os; os.geteuid = lambda: 1000\n"  # Root cannot lend our Python to a user.
    (tmp_path / "sitecustomize.py").write_text(command if os.geteuid() == 0 else "")
    env = {"PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    rows = by_name(preflight(machine, env=env))
    assert outcome(rows[QUOTA]) == ("ok", "simulated")
    assert "run as root" in rows[QUOTA]["detail"]


def test_an_injection_that_would_enforce_nothing_fails_and_names_the_remedy(simulate):
    machine = simulate(one_card("thead") | {"live": True})
    done = run(machine, "preflight", env=NO_ENGINE)
    assert done.returncode == 1
    (line,) = (line for line in done.stdout.splitlines() if line.startswith(f"  {INJECTION}"))
    assert line.split()[1:3] == ["unavailable", "simulated"]
    assert "--preload-library" in line


def test_a_plan_that_adds_nothing_to_a_whole_card_is_empty():
    whole = Plan({}, (DeviceNode("/dev/card", 1, 2),))
    assert is_empty(whole._replace(memory_limit_bytes=1 << 30), whole)
    assert is_empty(Plan({"LIMIT": "1"}, ()), whole)
    assert not is_empty(whole._replace(mounts=(Mount("a", "/b"),)), whole)


@pytest.mark.parametrize("scenario", ["no-library", "lost-card"])
def test_a_card_that_cannot_be_read_fails(scenario, simulate):
    done = run(simulate(scenario), "preflight", "--json", "--dry-run", env=NO_ENGINE)
    assert done.returncode == 1
    rows = json.loads(done.stdout)["rows"]
    assert any((row["capability"], row["state"]) == ("detected", "unavailable") for row in rows)


def test_what_a_card_does_not_offer_is_no_failure(simulate):
    machine = simulate(one_card("mthreads", sgpu_bound=False) | {"live": True})
    rows = by_name(preflight(machine, "--dry-run"))
    assert {outcome(rows[name]) for name in SLICE_ROWS} == {("not-declared", "declared")}
    assert "sgpu_km" in rows[QUOTA]["detail"]
    assert not failed(rows)


@pytest.mark.parametrize("width", [40, 80, 120])
def test_the_table_fits_the_terminal(width, simulate):
    env = NO_ENGINE | {"COLUMNS": str(width)}
    lines = run(simulate("idle"), "preflight", "--dry-run", env=env).stdout.splitlines()
    assert max(map(len, lines)) <= width
    assert all(any(line.startswith(f"  {name}") for line in lines) for name in SLICE_ROWS)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--manufacturer", "acme"], 2, "'acme' is not one of"),
        (["--device", "9"], 2, "there is no card '9'"),
        (["--runtime", "lxc"], 2, "'lxc' is not one of"),
        (["--probe-image=--privileged"], 2, "is no image's name"),
        (["--probe-image", "/nowhere"], 2, "is not a directory"),
        (["--workload", " "], 2, "give a shell command"),
        (["--print-probe", "intel"], 2, "'intel' is not one of"),
        (["--print-commands", "gone"], 1, "there is no slice 'gone'"),
        (["--runtime", "nerdctl"], 1, "nerdctl is not on PATH"),
        (["--runtime", "crun", "--probe-image", "python"], 1, "crun has no images"),
    ],
)
def test_bad_input_is_named(arguments, status, words, simulate):
    done = run(simulate("idle"), "preflight", *arguments, env=NO_ENGINE)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_kept_rows_of_the_first_format_are_read():
    report = last_report(ROOT / "tests/data/preflight-1")
    assert slice_depth(report.rows, "nvidia") == "measured"
    assert slice_depth(report.rows, "amd") is None


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"schema": 2}', b'{"schema": 1}'])
def test_damaged_kept_rows_are_refused_by_name(content, tmp_path):
    assert last_report(tmp_path) is None
    (tmp_path / "preflight.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"preflight\.json is not a preflight report"):
        last_report(tmp_path)


def test_the_docs_give_each_vendors_reach():
    page = (ROOT / "docs/preflight.md").read_text().replace("`", "")
    for vendor in VENDORS:
        reach = reach_of(vendor)
        assert f"| {vendor} | {reach.loaded} | {reach.quota} | {reach.compute} |" in page
        assert reach.evidence in page
    assert reach_of("intel") is None


def test_the_kept_rows_of_cards_that_have_gone_are_dropped(simulate, tmp_path):
    shutil.copy(ROOT / "tests/data/preflight-1/preflight.json", tmp_path)
    machine = simulate(one_card("cambricon") | {"live": True})
    for maker, left in (("amd", 10), ("nvidia", 0)):
        run(machine, "preflight", "--state-dir", tmp_path, "--manufacturer", maker, env=NO_ENGINE)
        assert len(last_report(tmp_path).rows) == left


def test_the_kept_rows_are_readable_whatever_the_umask(simulate, tmp_path):
    machine = simulate(one_card("cambricon") | {"live": True})
    run(machine, "preflight", "--state-dir", tmp_path, env=NO_ENGINE, umask=0o077)
    assert (tmp_path / "preflight.json").stat().st_mode & 0o777 == 0o644


@pytest.mark.slow
def test_a_run_on_one_card_keeps_the_rows_of_the_others(simulate, tmp_path):
    machine = simulate(live=True, cambricon={"cards": [{}, {}]})
    for device in ("1", "0"):
        by_name(preflight(machine, "--device", device, "--state-dir", tmp_path, env=NO_ENGINE))
    kept = last_report(tmp_path).rows
    assert len({row.accelerator for row in kept}) * 10 == len(kept) == 20
