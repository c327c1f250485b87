import os
import pty
import re
import shlex
import signal
import subprocess

import pytest

from support import ACCELSCOPE, PATIENCE, environment, eventually, is_running, need, run
from terminals import pane

pytestmark = pytest.mark.slow

TOP = [*ACCELSCOPE, "top", "--interval", "0.2"]


def test_in_tmux_it_draws_inertly_resizes_and_quits_while_a_card_hangs(simulate):
    rows = [{"name": "训练", "command": ["训练", "\x1b]2;owned\x07"]}]
    faults = [{"card": 1, "action": "hang"}]
    machine = simulate(
        nvidia={"cards": [{"processes": rows}, {}], "faults": faults}, log_calls=True
    )
    with pane(machine, [*TOP, "--timeout", 600]) as terminal:
        assert "训练 \\x1b]2;owned\\x07" in terminal.until("timed out")
        assert "owned" not in terminal.tmux("display", "-p", "#{pane_title}")
        assert re.search(r"\x1b\[(\d+;)*3\dm", terminal.text("-e"))
        terminal.tmux("resize-window", "-x", "200", "-y", "50")
        terminal.until("MEM CLOCK")
        terminal.press("q")
        terminal.until("ended with 0")
        assert terminal.tmux("display", "-p", "#{alternate_on}").strip() == "0"
    eventually(lambda: not any(is_running(call.pid) for call in machine.calls()))


def test_no_color_ascii_and_readonly_are_obeyed(simulate):
    command = [*TOP, "--ascii", "--readonly"]
    with pane(simulate("demo"), command, {"NO_COLOR": "0"}) as terminal:
        terminal.until("pod ml/train-0")
        terminal.press("\\", "quokka", "Enter")  # All at once, as a quick typist's keys arrive.
        terminal.until('Processes: "quokka"')
        terminal.press("k")
        terminal.until("Signals are off with --readonly")
        terminal.press("h")
        assert terminal.until("select a card").isascii()
        assert not re.search(r"\x1b\[(\d+;)*[349][0-8][;m]", terminal.text("-e"))
        terminal.press("C-c")
        terminal.until("ended with 0")


def test_a_mistyped_device_ends_it_with_a_message(simulate):
    with pane(simulate("idle"), [*TOP, "--device", 9]) as terminal:
        assert "there is no card '9'" in terminal.until("ended with 2")


@pytest.mark.parametrize("ending", ["hang-up", "SIGTERM"])
def test_it_ends_when_its_terminal_goes_away_or_it_is_told_to(simulate, ending):
    machine = simulate(nvidia={"cards": [{}]}, log_calls=True)
    ours, theirs = pty.openpty()
    env = environment(machine) | {"TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    # It is not the session's terminal, so no SIGHUP will come.
    with subprocess.Popen(TOP, env=env, start_new_session=True, **streams) as process:
        os.close(theirs)
        shown = b""
        while b"BUSY" not in shown:
            shown += os.read(ours, 65536)
        if ending == "SIGTERM":
            os.write(ours, b"\xe9a\x11h")  # Latin-1, and the Ctrl-Q that follows a Ctrl-S.
            while b"select a card" not in shown:
                shown += os.read(ours, 65536)
            process.send_signal(signal.SIGTERM)
            while b"\x1b[?1049l" not in shown:  # It gives the screen back.
                shown += os.read(ours, 65536)
        os.close(ours)
        assert process.wait(PATIENCE) == 0
    eventually(lambda: not is_running(machine.calls()[0].pid))


def test_in_a_pipe_it_prints_one_reading_without_escapes(simulate):
    done = run(simulate("demo"), "top")
    assert (done.returncode, "pod ml/train-0" in done.stdout) == (0, True)
    assert "\x1b" not in done.stdout + done.stderr


def test_a_filter_of_the_command_line_is_named_and_is_no_empty_machine(simulate):
    with pane(simulate("demo"), [*TOP, "--user", "4242"]) as terminal:
        assert "Processes (--user 4242)" in terminal.until("No process matches")


def test_it_is_whole_again_after_ctrl_z_and_ignores_a_wrong_size_and_stderr(tmp_path):
    need("bash")
    top = shlex.join([*ACCELSCOPE, "top", "--demo", "--interval", "600"])
    with pane(None, ["bash", "--norc"]) as terminal:
        terminal.press(f"COLUMNS=120 LINES=40 {top} 2>{tmp_path}/log", "Enter")
        before = terminal.until("Quit")
        assert "DEMO (simulated)" in before.splitlines()[0]
        terminal.press("C-z")
        terminal.until("Stopped")
        terminal.press("fg", "Enter")
        eventually(lambda: terminal.text() == before)
        terminal.press("q")
