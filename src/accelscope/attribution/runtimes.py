"""Finds the names of containers and pods in the runtimes' files, without calling any daemon."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from accelscope.attribution.process import ancestors, strings
from accelscope.attribution.tree import ProcessTree, option
from accelscope.attribution.users import account
from accelscope.model.absent import Absent, Reason
from accelscope.model.tuples import NamedTuple

_CONTAINERD_STATES = ("/run/containerd", "/run/k3s/containerd", "/run/k0s/containerd")
_DOCKER_ROOTS = ("/var/lib/docker", "/var/snap/docker/common/var-lib-docker")
_DOCKER_SETTINGS = ("/etc/docker/daemon.json", "/var/snap/docker/current/config/daemon.json")
_STORAGE_DRIVERS = ("overlay", "vfs", "btrfs", "zfs")


class Names(NamedTuple):
    """The names that were found for a container and its pod."""

    runtime: str | None = None
    container: str | None = None
    namespace: str | None = None
    pod: str | None = None


class RuntimeFiles:
    """A cached view of the runtimes' files, so that a list of many containers is read once."""

    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._host = tree.host
        self._podman_lists: dict[str, dict[str, str] | Absent] = {}

    def container(
        self, runtime: str | None, identity: str, pid: int, homes: Callable[[], list[str]]
    ) -> Names | Absent:
        """Looks up a container's names by its id, trying every runtime if `runtime` is unknown.

        `homes` returns the folders in which a rootless runtime may keep its files.
        """
        if logged := self._logged_containers.get(identity):
            return logged
        searches = {
            "containerd": self._containerd(identity),
            "docker": self._docker(identity, homes),
            "podman": self._podman(identity, pid, homes),
            "crio": self._crio(identity),
        }
        failure = None
        for search in [searches[runtime]] if runtime in searches else searches.values():
            for found in search:
                if isinstance(found, Names):
                    if found.container:
                        return found
                elif found.reason is not Reason.UNSUPPORTED:
                    failure = failure or found
        return failure or self._not_found(
            f"no file of {runtime or 'a runtime'} names the container"
        )

    def pod(self, uid: str) -> Names | Absent:
        return self._logged_pods.get(uid) or self._not_found("/var/log/pods does not name the pod")

    def _not_found(self, detail: str) -> Absent:
        listing = self._pod_logs
        if isinstance(listing, Absent) and listing.reason is Reason.PERMISSION:
            return listing
        return Absent(Reason.UNSUPPORTED, detail)

    @cached_property
    def _pod_logs(self) -> list[str] | Absent:
        return self._host.listing(self._host.within_root("/var/log/pods"))

    @cached_property
    def _logged_pods(self) -> dict[str, Names]:
        """Parses the kubelet's NAMESPACE_POD_UID folders. No Kubernetes name has an underscore."""
        names = () if isinstance(self._pod_logs, Absent) else self._pod_logs
        rows = (name.split("_") for name in names)
        return {row[2]: Names(namespace=row[0], pod=row[1]) for row in rows if len(row) == 3}

    @cached_property
    def _logged_containers(self) -> dict[str, Names]:
        """Parses the names of the kubelet's POD_NAMESPACE_CONTAINER-ID.log files."""
        pattern = r"([^_]+)_([^_]+)_([^_]+)-([0-9a-f]{64})\.log"
        names = self._host.names(self._host.within_root("/var/log/containers"))
        rows = (re.fullmatch(pattern, name) for name in names)
        return {row[4]: Names(None, row[3], row[2], row[1]) for row in rows if row}

    def _containerd(self, identity: str) -> Iterator[Names | Absent]:
        for state in _CONTAINERD_STATES:
            tasks = f"{state}/io.containerd.runtime.v2.task"
            spaces = self._host.listing(tasks)
            if isinstance(spaces, Absent):
                yield spaces
                continue
            for space in spaces:
                config = self._json(f"{tasks}/{space}/{identity}/config.json")
                if isinstance(config, Absent):
                    yield config
                    continue
                cri = "io.kubernetes.cri."
                keys = (f"{cri}container-name", "nerdctl/name", f"{cri}container-type")
                yield Names(
                    "containerd",
                    next(filter(None, (_text(config, "annotations", key) for key in keys)), None),
                    _text(config, "annotations", f"{cri}sandbox-namespace"),
                    _text(config, "annotations", f"{cri}sandbox-name"),
                )

    def _crio(self, identity: str) -> Iterator[Names | Absent]:
        path = f"/run/containers/storage/overlay-containers/{identity}/userdata/config.json"
        config = self._json(path)
        yield config if isinstance(config, Absent) else _labelled("crio", config, "annotations")

    def _docker(self, identity: str, homes: Callable[[], list[str]]) -> Iterator[Names | Absent]:
        for root in filter(None, self._docker_roots(homes)):
            yield from self._docker_names(root, identity)
            # With userns-remap, the files are one folder down, in UID.GID.
            for name in self._host.names(self._host.within_root(root)):
                if re.fullmatch(r"[0-9]+\.[0-9]+", name):
                    yield from self._docker_names(f"{root}/{name}", identity)

    def _docker_roots(self, homes: Callable[[], list[str]]) -> Iterator[str | None]:
        """Yields Docker's possible data folders.

        The system's folders come first, so that a user's files cannot rename a system container.
        """
        yield from map(self._data_root, _DOCKER_SETTINGS)
        yield from _DOCKER_ROOTS
        daemons = [(self._tree.uid(pid), pid) for pid in self._tree.named("dockerd")]
        yield from (self._data_root_of(pid) for uid, pid in daemons if uid == 0)
        for home in homes():
            yield self._data_root(f"{home}/.config/docker/daemon.json")
            yield f"{home}/.local/share/docker"
            for uid, pid in daemons:
                if uid and (user := account(self._host, uid)) and user.home == home:
                    yield self._data_root_of(pid)

    def _data_root(self, settings: str) -> str | None:
        document = self._json(settings)
        return _absolute(_text(document, "data-root") or _text(document, "graph"))

    def _data_root_of(self, daemon: int) -> str | None:
        """Finds a dockerd's data folder from its flags, or from its XDG variables if rootless."""
        words, variables = self._tree.words(daemon), self._tree.environment(daemon)
        if root := option(words, "--data-root", "--graph", "-g"):
            return _absolute(root)
        folders = {} if isinstance(variables, Absent) else variables
        config, data = (_absolute(folders.get(f"XDG_{key}_HOME")) for key in ("CONFIG", "DATA"))
        settings = _absolute(option(words, "--config-file"))
        settings = settings or (config and f"{config}/docker/daemon.json")
        return (settings and self._data_root(settings)) or (data and f"{data}/docker")

    def _docker_names(self, root: str, identity: str) -> Iterator[Names | Absent]:
        config = self._json(f"{root}/containers/{identity}/config.v2.json")
        if isinstance(config, Absent):
            yield config
            return
        yield _labelled("docker", config, "Config", "Labels")
        if name := _text(config, "Name"):
            yield Names("docker", name.removeprefix("/"))

    def _podman(
        self, identity: str, pid: int, homes: Callable[[], list[str]]
    ) -> Iterator[Names | Absent]:
        def roots() -> Iterator[str]:
            settings = self._host.text("/etc/containers/storage.conf")
            if isinstance(settings, str):
                yield from re.findall(r"""(?m)^\s*graphroot\s*=\s*["'](/[^"']*)""", settings)
            yield "/var/lib/containers/storage"
            yield from (f"{home}/.local/share/containers/storage" for home in homes())

        for root in roots():
            for driver in _STORAGE_DRIVERS:
                for file in ("containers.json", "volatile-containers.json"):
                    names = self._podman_list(f"{root}/{driver}-containers/{file}")
                    yield (
                        names if isinstance(names, Absent) else Names("podman", names.get(identity))
                    )
        # Fall back on conmon's arguments. Anyone can read them, but they miss a `podman rename`.
        for ancestor, stat in ancestors(self._host, pid):
            if stat.name == "conmon":
                words = strings(self._host, ancestor, "cmdline")
                options = dict(zip(words[::-1][1:], words[::-1], strict=False))
                if options.get("-c") == identity:
                    yield Names("podman", options.get("-n"))

    def _podman_list(self, path: str) -> dict[str, str] | Absent:
        if path not in self._podman_lists:
            rows = self._json(path)
            if isinstance(rows, list):
                named = ((_text(row, "id"), _text(row, "names", 0)) for row in rows)
                self._podman_lists[path] = {key: name for key, name in named if key and name}
            else:
                self._podman_lists[path] = rows if isinstance(rows, Absent) else {}
        return self._podman_lists[path]

    def _json(self, path: str) -> Any:
        import json  # Imported late, to keep start-up fast on a machine with no container.

        # Users own some of these folders, and a named pipe in a file's place would block the read.
        path = self._host.within_root(path.replace("\0", ""))
        if self._host.exists(path) and not os.path.isfile(self._host.path(path)):
            return Absent(Reason.INVALID_DATA, f"{path} is not a plain file")
        text = self._host.text(path)
        try:
            return text if isinstance(text, Absent) else json.loads(text)
        except (ValueError, RecursionError):
            return Absent(Reason.INVALID_DATA, f"{path} is not valid JSON")


def _absolute(path: str | None) -> str | None:
    return path if path and path.startswith("/") and "\0" not in path else None


def _labelled(runtime: str, document: Any, *place: str) -> Names:
    """Reads the names from the labels that the kubelet puts on a container."""
    keys = ("container.name", "pod.namespace", "pod.name")
    return Names(runtime, *(_text(document, *place, f"io.kubernetes.{key}") for key in keys))


def _text(document: Any, *keys: str | int) -> str | None:
    """Returns the string at this path of a JSON document, or None."""
    try:
        for step in keys:
            if isinstance(document, str):
                return None
            document = document[step]
    except (LookupError, TypeError):
        return None
    return document.encode(errors="replace").decode() if isinstance(document, str) else None
