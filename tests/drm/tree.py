"""A host root with DRM devices and processes in it, laid out as the kernel does."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

CASES = sorted((Path(__file__).parents[1] / "data" / "drm").glob("*.json"))
Files = Mapping[str, object]


def fdinfo(client: int, pdev: str | None = None, **keys: object) -> str:
    """`engine_render="5 ns"` becomes the line `drm-engine-render: 5 ns`."""
    lines = {"client-id": client, **({"pdev": pdev} if pdev else {}), **keys}
    text = "".join(f"drm-{key.replace('_', '-')}:\t{value}\n" for key, value in lines.items())
    return f"pos:\t0\nflags:\t02100002\n{text}"


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else str(content).encode())


def link(path: Path, target: Path | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent) if isinstance(target, Path) else target)


def hang(path: Path) -> Path:
    """Whoever opens this file waits, as in a driver that does not answer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    return path


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        write(root, {"proc/sys/kernel/osrelease": "6.12.0-test\n"})

    def device(
        self,
        driver: str | None,
        name: str = "0000:03:00.0",
        nodes: Sequence[str] = ("card0", "renderD128"),
        ids: Sequence[str] = ("0x8086", "0x56a0"),
        files: Files | None = None,
    ) -> Path:
        """A PCI device if `name` is an address, else a platform device. Returns its folder."""
        sys = self.root / "sys"
        bus = "pci" if ":" in name else "platform"
        folder = sys / "devices" / ("pci0000:00" if bus == "pci" else "platform") / name
        write(folder, {"uevent": f"DRIVER={driver}\n" if driver else ""})
        write(folder, {"power/runtime_status": "active\n"})
        link(sys / "bus" / bus / "devices" / name, folder)
        if bus == "pci":
            write(folder, {"vendor": ids[0], "device": ids[1], "class": "0x030000"})
        if driver:
            link(sys / "bus" / bus / "drivers" / driver / name, folder)
            link(folder / "driver", sys / "bus" / bus / "drivers" / driver)
        for node in nodes:
            kind = "accel" if node.startswith("accel") else "drm"
            link(folder / kind / node / "device", folder)
            link(sys / "class" / kind / node, folder / kind / node)
        if files:
            write(folder, files)
        return folder

    def process(self, pid: int, name: str = "python") -> Path:
        folder = self.root / "proc" / str(pid)
        ids = "0\t0\t0\t0"
        status = f"Name:\t{name}\nTgid:\t{pid}\nPid:\t{pid}\nUid:\t{ids}\nGid:\t{ids}\n"
        stat = f"{pid} ({name}) S {' '.join(['1'] * 49)}\n"
        write(folder, {"comm": f"{name}\n", "cmdline": f"{name}\0", "cgroup": "0::/\n"})
        write(folder, {"status": status, "stat": stat})
        (folder / "fd").mkdir(exist_ok=True)
        return folder

    def open(
        self, pid: int, text: str | bytes, target: str = "/dev/dri/renderD128", number: int = 3
    ) -> Path:
        """Gives the process a descriptor. Returns its fdinfo file."""
        folder = self.root / "proc" / str(pid)
        if not folder.exists():
            self.process(pid)
        link(folder / "fd" / str(number), target)
        write(folder, {f"fdinfo/{number}": text})
        return folder / "fdinfo" / str(number)

    def exit(self, pid: int) -> None:
        shutil.rmtree(self.root / "proc" / str(pid), ignore_errors=True)


class Case:
    """One device sampled twice, from tests/data/drm."""

    def __init__(self, path: Path, tree: Tree) -> None:
        self._data: dict[str, Any] = json.loads(path.read_text())
        self._tree = tree
        self.interval_ns: int = self._data["interval_ns"]
        self.expected = {int(pid): row for pid, row in self._data["expect"].items()}
        device = self._data["device"]
        nodes = [node for node in (device["card"], device["node"]) if node]
        name = device["pci"] or "fb000000.gpu"
        tree.device(device["driver"], name, nodes, device["pci_ids"], device.get("sysfs"))

    def show(self, moment: str, line_end: str = "\n") -> None:
        """Puts the processes of `before` or `after` into the tree."""
        node = self._data["device"]["node"]
        default = f"/dev/{'accel' if node.startswith('accel') else 'dri'}/{node}"
        for process in self._data["processes"]:
            self._tree.exit(process["pid"])
            for number, held in process["fds"].items():
                if held[moment] is not None:
                    self._tree.process(process["pid"], process["comm"])
                    text = held[moment].replace("\n", line_end)
                    self._tree.open(process["pid"], text, held.get("target", default), int(number))
