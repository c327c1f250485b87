"""A program that we start ends with us, and never runs before that is arranged."""

import os
import signal
import subprocess
import sys

import pytest

from accelscope.host.children import run_tool, start_tied
from accelscope.model.absent import Reason

pytestmark = pytest.mark.slow


@pytest.fixture
def lifeline():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as our_end:
        yield reading, our_end


def test_arguments_and_input_arrive_unchanged(lifeline):
    command = ["/bin/sh", "-c", 'printf "%s|" "$1"; cat', "name", "a b $HOME *"]
    with start_tied(command, os.environ, lifeline[0]) as process:
        assert process.communicate(b"\ngiven")[0] == b"a b $HOME *|\ngiven"


def test_it_is_killed_when_our_end_closes(lifeline):
    with start_tied(["/bin/cat"], os.environ, lifeline[0]) as process:
        lifeline[1].close()
        assert process.wait() == -signal.SIGKILL


def test_it_never_runs_if_we_die_before_it_is_tied(tmp_path):
    script = f"""
import fcntl, os
from accelscope.host.children import start_tied
fcntl.fcntl = lambda *arguments: os._exit(7)
reading, _ = os.pipe()
os.dup2(1, reading)  # The child holds our output, so the test waits for its end too.
start_tied(["/bin/sh", "-c", "touch {tmp_path}/ran"], os.environ, reading)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 7
    assert not (tmp_path / "ran").exists()


def test_a_file_that_cannot_be_run_raises_its_own_error(lifeline, tmp_path):
    with pytest.raises(FileNotFoundError):
        start_tied([f"{tmp_path}/tool"], {}, lifeline[0])
    (tmp_path / "tool").touch()
    with pytest.raises(PermissionError):
        start_tied([f"{tmp_path}/tool"], {}, lifeline[0])


@pytest.mark.parametrize(
    ("script", "reason", "detail"),
    [
        ("echo; echo no card >&2; exit 9", Reason.DRIVER_ERROR, "exited with status 9: no card"),
        ("exit 127", Reason.NO_LIBRARY, "exited with status 127"),
        ("kill -KILL $$", Reason.CRASHED, "died of signal 9 (Killed)"),
        ("yes", Reason.INVALID_DATA, "printed more than 4 MiB"),
    ],
)
def test_a_tools_failure_has_its_own_reason(script, reason, detail):
    failure = run_tool(["/bin/sh", "-c", script], {"PATH": "/usr/bin:/bin"}, 60).failure
    assert (failure.reason, failure.detail) == (reason, detail)


def test_a_byte_order_mark_is_no_part_of_a_tools_output():
    ran = run_tool(["/bin/sh", "-c", r"printf '\357\273\277{}'"], {}, 60)
    assert (ran.output, ran.failure) == ("{}", None)
