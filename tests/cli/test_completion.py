import shlex
import subprocess
import sys

import pytest

from accelscope.cli.commands import COMMANDS
from support import need, text
from terminals import pane

pytestmark = pytest.mark.slow

TYPED = [
    ("accelscope doc", "doctor"),
    ("accelscope --js", "--json"),
    ("accelscope top --reado", "--readonly"),
    ("accelscope top --by cont", "container"),
    ("accelscope --manufacturer camb", "cambricon"),
    ("accelscope top --replay nig", "night.rec"),
    ("accelscope completion zs", "zsh"),
    ("accelscope slice recl", "reclaim"),
    ("accelscope slice create a --preload-library nig", "night.rec"),
    ("accelscope preflight --print-probe asc", "ascend"),
    ("accelscope rank --precision bf", "bf16"),
    ("accelscope verify nig", "night.rec"),
]


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "night.rec").touch()
    monkeypatch.setenv("HOME", str(tmp_path))

    def write(shell):
        need(shell)
        (tmp_path / "script").write_text(text(None, "completion", shell))
        return tmp_path / "script"

    return write


@pytest.mark.parametrize(
    ("shell", "start"),
    [(["bash", "--norc"], ""), (["zsh", "-f"], "autoload compinit; compinit -uD; ")],
    ids=["bash", "zsh"],
)
def test_tab_completes_in_a_real_shell(script, shell, start):
    path = script(shell[0])
    with pane(None, shell) as terminal:
        terminal.press(f"{start}source {path}; echo ready$((1+1))", "Enter")
        terminal.until("ready2")
        for typed, word in TYPED:
            terminal.press("C-u", typed, "Tab")
            terminal.until(f"{typed.rpartition(' ')[0]} {word}")


def test_fish_completes(script):
    path = script("fish")
    for typed, word in TYPED:
        command = f"source {path}; complete -C {shlex.quote(typed)}"
        offered = subprocess.check_output(["fish", "-c", command], text=True)
        assert [line.split("\t")[0] for line in offered.splitlines()] == [word]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_examples(command):
    assert "accelscope" in text(None, command, "--help").partition("examples:")[2]
    assert f"  {command} " in text(None, "--help")


def test_a_one_shot_reading_imports_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); from accelscope.cli.main import main;"
        "main(['--demo']); print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert set(printed.splitlines()[-1].split()) - sys.stdlib_module_names == {"accelscope"}
