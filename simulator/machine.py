"""A simulated machine on disk: libraries, their state, tools and the host tree."""

from __future__ import annotations

import copy
import fnmatch
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from simulator import build, faults, statefile, vendors
from simulator.host import host_tree
from simulator.live import software
from simulator.live.books import Use
from simulator.live.kernel import Kernel
from simulator.pids import Pids, as_listed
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
        self.preloads = self.folder / "preloads"
        self.workload = self.folder / "bin" / software.WORKLOAD
        self._log = self.folder / "calls.log"
        self._log.write_bytes(b"")
        self._log.chmod(0o666 if self._temporary else 0o644)
        self._started = int(time.time())
        self._boot_id = str(uuid.uuid4())
        self._mirror = Mirror(self.folder)
        self._faults = faults.Identities()
        self._pids = Pids(self.root)
        self._written: list[str] = []
        self._kernel: Kernel | None = None
        if completed["live"]:
            self._kernel = Kernel(self.root, self._write)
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
        if "containers.conf" in self._written:
            env["CONTAINERS_CONF"] = str(self.folder / "containers.conf")
        return env

    @property
    def pids(self) -> list[int]:
        """Each pid once, in the scenario's order."""
        return list(dict.fromkeys(row.process["pid"] for row in rows(self.scenario)))

    def update(self, scenario: Source | None = None) -> None:
        """Become `scenario`, or `self.scenario` as edited. A call sees all of it or none."""
        completed = load(self.scenario if scenario is None else scenario)
        if completed["live"] != (self._kernel is not None):
            raise ScenarioError("live: cannot change while the machine runs")
        if self._kernel:
            with self._kernel.lock:
                if not self._written:  # A sleeper needs its nodes.
                    self._kernel.become(_without_processes(completed))
                self._pids.assign(completed)
                self._kernel.become(copy.deepcopy(completed))
        else:
            self._pids.assign(completed)
            self._write(completed)
        self._pids.end_unlisted(completed)
        self.scenario = completed

    def uses(self) -> list[Use]:
        """Each live process on each card."""
        return self._live().uses()

    def driver_slices(self, vendor: str) -> list[Json]:
        """The slices that the vendor's driver holds."""
        with (kernel := self._live()).lock:
            kernel.catch_up()
            return kernel.drivers[vendor].slices()

    def install(self, rootfs: str | os.PathLike[str], drivers: bool = False) -> None:
        """Gives an image the runtimes and the workload. `drivers` adds what a host would mount."""
        with (kernel := self._live()).lock:
            tree = software.workload("usr/bin")
            for name, driver in kernel.drivers.items():
                if drivers or not driver.runtime_is_injected:
                    tree |= software.under("usr/lib", self._binaries(name, driver.runtimes))
                    tree |= software.under("usr/bin", software.tools(kernel.name, name, driver))
        software.install(Path(rootfs), tree)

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
        if self._kernel:
            self._kernel.close()
        self._pids.close()
        for path in self._written:
            if path.endswith(".state"):
                (self.folder / path).unlink(missing_ok=True)
        if self._temporary:
            shutil.rmtree(self.folder)

    def _live(self) -> Kernel:
        if self._kernel is None:
            raise ScenarioError('this needs a machine with "live": true')
        return self._kernel

    def _write(self, scenario: Json) -> None:
        own: Tree = software.workload("bin") | {"preloads": Folder()} if self._kernel else {}
        for name, section in sections(scenario):
            own |= self._vendor_files(
                name, section, scenario["log_calls"], scenario["pid_namespace"]
            )
        on_host = {path[4:]: own.pop(path) for path in list(own) if path.startswith("root/")}
        boot_time = self._started - scenario["uptime_seconds"]
        host = host_tree(scenario, boot_time, self._boot_id, on_host)
        # The host comes first, so that no library lists a pid whose files are still to come.
        tree: Tree = {f"root{path}": entry for path, entry in host.items()}
        tree |= {"lib": Folder(), "bin": Folder(), "root/dev": Folder()} | own
        self._mirror.sync(tree)
        self._written = list(tree)

    def _vendor_files(self, name: str, section: Json, logged: bool, namespace: str) -> Tree:
        vendor = vendors.find(name)
        driver = self._kernel and self._kernel.drivers[name]
        section = as_listed(name, section, namespace)
        tools = vendor.tools(section)
        tree: Tree = {f"bin/{tool}": Program(script.encode()) for tool, script in tools.items()}
        libraries = [] if section["library"] == "absent" else vendor.libraries(section)
        if libraries:
            _check_symbols(name, section, [*libraries, *(driver.runtimes if driver else ())])
        common = {
            "vendor": name,
            "log": self._log if logged else None,
            "faults": self._faults.state(name, section["faults"]),
        }
        state = statefile.encode(vendor.state(section) | common) if libraries else b""
        monitors: Tree = {}
        for library in libraries:
            files: Tree = {f"{library.soname}.state": state}
            files |= self._binaries(name, [library], section["missing"])
            if section["library"] == "broken":
                files[library.soname] = Program(bytes(4096))
            tree |= software.under(library.folder, files)
            monitors |= files
        if self._kernel and driver:
            self._kernel.published[name] = (section, common)
            runtimes = self._binaries(name, driver.runtimes, section["missing"])
            tree |= software.of_vendor(driver, monitors, runtimes)
            tree |= software.two_faced_tool(self._kernel.name, name, driver, tree)
            tree |= driver.programs(self.folder)
        return tree

    def _binaries(
        self, vendor: str, libraries: Sequence[Library], missing: Sequence[str] = ()
    ) -> Tree:
        tree: Tree = {}
        for library in libraries:
            content = build.build(library, missing)
            if self._kernel:
                content = build.stamped(content, self._kernel.name, vendor, library.soname)
            tree[library.soname] = Program(content)
            tree |= {alias: Link(library.soname) for alias in library.aliases}
        return tree


def _without_processes(scenario: Json) -> Json:
    bare = copy.deepcopy(scenario)
    for _, section in sections(bare):
        for card in section["cards"]:
            card["processes"] = []
    return bare


def _check_symbols(name: str, section: Json, libraries: list[Library]) -> None:
    """A misspelt symbol would give a healthy machine, and a test that passes for nothing."""
    known = {faults.LOAD}.union(*map(build.identifiers, libraries))
    for pattern in (*section["missing"], *(fault["symbol"] for fault in section["faults"])):
        if not fnmatch.filter(known, pattern):
            raise ScenarioError(f"{name}: no symbol matches {pattern!r}")
