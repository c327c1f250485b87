import json
from pathlib import Path

import pytest

from support import run, text


@pytest.fixture(autouse=True)
def patient(plain_environment, monkeypatch):
    """No driver may miss its deadline because the machine is busy."""
    monkeypatch.setenv("ACCELSCOPE_TIMEOUT", "30")


class Bench:
    """A live machine, and the slice command on it."""

    def __init__(self, machine, folder):
        self.machine = machine
        self.state, self.cdi = folder / "state", folder / "cdi"
        self.env = {"ACCELSCOPE_STATE_DIR": str(self.state), "ACCELSCOPE_CDI_DIR": str(self.cdi)}
        if any(Path(machine.preloads).glob("*.so")):
            self.env["ACCELSCOPE_PRELOAD_LIBRARY"] = str(machine.preloads)

    def run(self, *arguments, **env):
        return run(self.machine, "slice", *arguments, env=self.env | env)

    def text(self, *arguments):
        return text(self.machine, "slice", *arguments, env=self.env)

    def listed(self):
        return {each["name"]: each for each in json.loads(self.text("list", "--json"))["slices"]}

    def records(self):
        ledger = self.state / "ledger.json"
        return json.loads(ledger.read_text())["slices"] if ledger.exists() else []

    def files(self):
        return sorted(path.name for path in (*self.cdi.glob("*"), *self.state.glob("slices/*")))


@pytest.fixture
def bench(simulate, tmp_path):
    return lambda **scenario: Bench(simulate(live=True, **scenario), tmp_path)
