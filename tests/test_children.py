"""Every child that runs our code runs this copy of it, and none is forked beside a thread."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from accelscope.workers.call import call_in_child
from support import ROOT, environment
from tools import zipapp

pytestmark = pytest.mark.slow

SOURCE = ROOT / "src/accelscope"
FINDS_CARDS = "import accelscope; print(accelscope.snapshot().accelerators[0].memory_total_bytes)"


@pytest.fixture
def decoy(tmp_path):
    (tmp_path / "decoy/accelscope").mkdir(parents=True)
    (tmp_path / "decoy/accelscope/__init__.py").write_text("raise SystemExit('the other copy')")
    return tmp_path / "decoy"


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_a_worker_takes_our_package_first_and_its_neighbours_last(simulate, tmp_path, decoy, form):
    home = tmp_path / "home"
    if form == "zip":
        zipapp.build(home)
    else:
        shutil.copytree(SOURCE, home / "accelscope")
        (home / "threading.py").write_text("raise SystemExit('a module in site-packages')")
    (tmp_path / "threading.py").write_text("raise SystemExit('a module in the working folder')")
    ours = f"import sys; sys.path[0] = {str(home)!r}; import accelscope; del sys.path[0];"
    done = subprocess.run(
        [sys.executable, "-c", ours + FINDS_CARDS],
        env=environment(simulate("idle")) | {"PYTHONPATH": str(decoy)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip().isdecimal(), done


def test_a_single_call_takes_our_package_too(decoy, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(decoy))
    monkeypatch.chdir(decoy)
    assert call_in_child(os.getcwd, (), 60) == str(decoy)


def test_a_worker_is_forked_only_while_no_thread_runs(simulate):
    script = """if True:
        import os, threading
        from accelscope.cli.main import main
        forks = []
        os.register_at_fork(before=lambda: forks.append(threading.active_count()))
        main(["--json"])
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        main(["--json"])
        print(forks)
    """
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=environment(simulate("idle"))
    )
    _, second, forks = map(json.loads, printed.splitlines())
    assert set(forks) == {1}
    assert second["accelerators"][0]["memoryTotalBytes"]


def test_no_other_way_to_start_our_code_has_crept_in():
    def files_with(pattern):
        paths = (path for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text()))
        return {str(path.relative_to(SOURCE)) for path in paths}

    assert files_with(r"preexec_fn=") == set()
    assert files_with(r"sys\.path\[") == {"host/children.py"}
