"""A simulated machine on disk: libraries, their state, tools and the host tree."""

from __future__ import annotations

import fnmatch
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from simulator import build, faults, statefile, vendors
from simulator.host import host_tree
from simulator.pids import Pids
from simulator.scenario import Source, load, rows, sections
from simulator.schema import Json, ScenarioError
from simulator.tree import Folder, Link, Mirror, Program, Tree
from simulator.vendor import Library

_BAD_HANDLE = -2


class Call(NamedTuple):
    """A call as it entered a library, whether or not it returned."""

    symbol: str
    card: int | None
    pid: int
    vendor: str
    bad_handle: bool


class Machine:
    """`scenario` is the completed one, with every default and pid: edit it, then `update`."""

    scenario: Json

    def __init__(self, scenario: Source, folder: str | os.PathLike[str] | None = None) -> None:
        completed = load(scenario)
        self._temporary = folder is None
        self.folder = Path(folder or tempfile.mkdtemp(prefix="accelscope-machine-")).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        if self._temporary:
            self.folder.chmod(0o755)  # A test may run the monitor as another user.
        self.root = self.folder / "root"
        self._log = self.folder / "calls.log"
        self._log.write_bytes(b"")
        self._log.chmod(0o666 if self._temporary else 0o644)
        self._started = int(time.time())
        self._mirror = Mirror(self.folder)
        self._faults = faults.Identities()
        self._pids = Pids(self.root)
        self._states: list[str] = []
        self._closed = False
        try:
            self.update(completed)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Machine:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a child at this machine. Add them to its environment."""
        env = {"ACCELSCOPE_HOST_ROOT": str(self.root)}
        for name, folder, usual in (("LD_LIBRARY_PATH", "lib", ""), ("PATH", "bin", os.defpath)):
            paths = (str(self.folder / folder), os.environ.get(name, usual))
            env[name] = os.pathsep.join(filter(None, paths))
        return env

    @property
    def pids(self) -> list[int]:
        """Each pid once, in the scenario's order."""
        return list(dict.fromkeys(row.process["pid"] for row in rows(self.scenario)))

    def update(self, scenario: Source | None = None) -> None:
        """Become `scenario`, or `self.scenario` as edited. A call sees all of it or none."""
        completed = load(self.scenario if scenario is None else scenario)
        self._pids.assign(completed)
        host = host_tree(completed, self._started - completed["uptime_seconds"])
        # The host comes first, so that no library lists a pid whose files are still to come.
        tree: Tree = {f"root{path}": entry for path, entry in host.items()}
        tree |= {"lib": Folder(), "bin": Folder(), "root/dev": Folder()}
        for name, section in sections(completed):
            tree |= self._vendor_files(name, section, completed["log_calls"])
        self._mirror.sync(tree)
        self._states = [path for path in tree if path.endswith(".state")]
        self._pids.end_unlisted(completed)
        self.scenario = completed

    def calls(self) -> list[Call]:
        """Every call so far, oldest first."""
        if not self.scenario["log_calls"]:
            raise ScenarioError('calls are logged only with "log_calls": true')
        calls = []
        for line in self._log.read_text().split("\n")[:-1]:
            vendor, symbol, number, pid = line.split()
            card = int(number)
            known = card if card >= 0 else None
            calls.append(Call(symbol, known, int(pid), vendor, card == _BAD_HANDLE))
        return calls

    def close(self) -> None:
        """Ends the sleepers and every hang. A folder that the caller gave is left in place."""
        if self._closed:
            return
        self._closed = True
        self._pids.close()
        for path in self._states:
            (self.folder / path).unlink(missing_ok=True)
        if self._temporary:
            shutil.rmtree(self.folder)

    def _vendor_files(self, name: str, section: Json, logged: bool) -> Tree:
        vendor = vendors.find(name)
        tools = vendor.tools(section)
        tree: Tree = {f"bin/{tool}": Program(script.encode()) for tool, script in tools.items()}
        libraries = [] if section["library"] == "absent" else vendor.libraries(section)
        if not libraries:
            return tree
        _check_symbols(name, section, libraries)
        common = {
            "vendor": name,
            "log": self._log if logged else None,
            "faults": self._faults.state(name, section["faults"]),
        }
        state = statefile.encode(vendor.state(section) | common)
        for library in libraries:
            path = f"{library.folder}/{library.soname}"
            broken = section["library"] == "broken"
            tree[f"{path}.state"] = state
            tree[path] = Program(
                bytes(4096) if broken else build.build(library, section["missing"])
            )
            tree |= {f"{library.folder}/{alias}": Link(library.soname) for alias in library.aliases}
        return tree


def _check_symbols(name: str, section: Json, libraries: list[Library]) -> None:
    """A misspelt symbol would give a healthy machine, and a test that passes for nothing."""
    known = {faults.LOAD}.union(*map(build.identifiers, libraries))
    for pattern in (*section["missing"], *(fault["symbol"] for fault in section["faults"])):
        if not fnmatch.filter(known, pattern):
            raise ScenarioError(f"{name}: no symbol matches {pattern!r}")
