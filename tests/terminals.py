"""A real terminal: a tmux server of the test's own."""

import contextlib
import shlex
import subprocess
import tempfile

from support import environment, eventually, need


class Pane:
    def __init__(self, tmux):
        self.tmux = tmux

    def text(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def until(self, wanted):
        return eventually(lambda: wanted in (shown := self.text()) and shown)


@contextlib.contextmanager
def pane(machine, command, env=None):
    """When the command ends, the pane shows its exit status."""
    need("tmux")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.

        def tmux(*arguments):
            start = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket"]
            variables = environment(machine) | {"SHELL": "/bin/sh"} | (env or {})
            return subprocess.check_output([*start, *arguments], env=variables, encoding="utf-8")

        script = f"{shlex.join(map(str, command))}; echo ended with $?; read line"
        tmux("new-session", "-d", "-x", "80", "-y", "24", script)
        try:
            yield Pane(tmux)
        finally:
            tmux("kill-server")
