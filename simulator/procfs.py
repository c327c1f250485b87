"""A /proc for described processes, in the formats of proc(5)."""

from __future__ import annotations

import os
import time

from simulator.owners import Owners
from simulator.scenario import rows
from simulator.schema import Json
from simulator.tree import Link, Tree

_INITIAL, _NESTED = Link("pid:[4026531836]"), Link("pid:[4026532713]")
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_MOUNTS = "proc /proc proc rw,nosuid,nodev,noexec,relatime 0 0\nsysfs /sys sysfs rw 0 0\n"
_FDINFO = "pos:\t0\nflags:\t02100002\nmnt_id:\t24\nino:\t1\n"
_CPUS = 16
_MEMORY_GIB = {"MemTotal": 512, "MemFree": 96, "MemAvailable": 384, "SwapTotal": 8, "SwapFree": 8}


def described(scenario: Json, boot_time: int) -> Tree:
    view = scenario["pid_namespace"]
    shown = _NESTED if view in ("nested", "container") else _INITIAL
    tree: Tree = {
        "/proc/stat": f"{_cpu_times(time.time() - boot_time)}btime {boot_time}\n",
        "/proc/meminfo": "".join(f"{key}: {gib << 20:12} kB\n" for key, gib in _MEMORY_GIB.items()),
        "/proc/loadavg": "4.12 3.87 3.55 5/1490 41200\n",
        "/proc/uptime": f"{time.time() - boot_time:.2f} 0.00\n",
        "/proc/1/ns/pid": shown,
        "/proc/self/ns/pid": _INITIAL if view == "initial" else _NESTED,
        "/proc/self/mounts": _MOUNTS,
        "/proc/mounts": Link("self/mounts"),
    }
    # The first row of a pid describes it; the others add the nodes of their cards.
    found: dict[int, tuple[Json, list[str]]] = {}
    for _, process, nodes in rows(scenario):
        if process["exists"]:
            found.setdefault(process["pid"], (process, []))[1].extend(nodes)
    owners = Owners()
    inside = {pid: p["container_pid"] for pid, (p, _) in found.items() if p["container_pid"]}
    for pid, (process, nodes) in found.items():
        if view == "container":
            if pid not in inside:
                continue
            parent = inside.get(process["parent"], 0)
            process = process | {"pid": inside[pid], "parent": parent, "container_pid": None}
        files = _files(process, scenario) | _descriptors(process, nodes)
        files |= {"cgroup": owners.cgroup(process), "ns/pid": _NESTED if pid in inside else shown}
        tree.update({f"/proc/{process['pid']}/{name}": entry for name, entry in files.items()})
    return owners.files() | tree


def _cpu_times(uptime: float) -> str:
    """Every CPU has been busy for a quarter of the time."""
    busy = int(uptime * _TICKS_PER_SECOND / 4)
    lines = [("cpu ", _CPUS * busy), *((f"cpu{number}", busy) for number in range(_CPUS))]
    return "".join(f"{name} {ticks} 0 0 {3 * ticks} 0 0 0 0 0 0\n" for name, ticks in lines)


def _files(process: Json, scenario: Json) -> Tree:
    pid, name = process["pid"], os.fsdecode(os.fsencode(process["name"])[:15])
    uid = scenario["users"].get(process["user"], process["user"])
    pages = process["rss_bytes"] // _PAGE_BYTES
    started = max(0, scenario["uptime_seconds"] - process["started_seconds_ago"])
    # By their numbers in proc(5); the rest are 0.
    fields = {
        3: "S",
        4: process["parent"],
        5: pid,
        6: process["session"] or pid,
        14: process["cpu_ticks"],
        18: 20,
        20: 1,
        22: started * _TICKS_PER_SECOND,
        23: 2 * pages * _PAGE_BYTES,
        24: pages,
    }
    status = {
        "Name": name.replace("\\", "\\\\").replace("\n", "\\n"),
        "State": "S (sleeping)",
        "Tgid": pid,
        "Pid": pid,
        "PPid": process["parent"],
        "Uid": "\t".join([str(uid)] * 4),
        "Gid": "\t".join([str(uid)] * 4),
        "NSpid": "\t".join(str(n) for n in (pid, process["container_pid"]) if n),
        "VmRSS": f"{pages * _PAGE_BYTES // 1024:8} kB",
        "Threads": 1,
    }
    return {
        "stat": f"{pid} ({name}) {' '.join(str(fields.get(n, 0)) for n in range(3, 53))}\n",
        "status": "".join(f"{key}:\t{value}\n" for key, value in status.items()),
        "statm": f"{2 * pages} {pages} 0 0 0 {pages} 0\n",
        "comm": f"{name}\n",
        "cmdline": "".join(f"{word}\0" for word in process["command"]),
        "cwd": Link(process["directory"]),
        "environ": "".join(f"{variable}\0" for variable in process["environment"]),
    }


def _descriptors(process: Json, nodes: list[str]) -> Tree:
    """Descriptor 0, then from 3 the scenario's own files and the device nodes."""
    opened = [(each["path"], each["fdinfo"]) for each in process["open_files"]]
    opened += [(node, "") for node in dict.fromkeys(nodes)]
    tree: Tree = {}
    for fd, (path, fdinfo) in [(0, ("/dev/null", "")), *enumerate(opened, 3)]:
        tree[f"fd/{fd}"] = Link(path)
        tree[f"fdinfo/{fd}"] = _FDINFO + fdinfo
    return tree
