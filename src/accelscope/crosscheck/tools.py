"""Finds and runs a vendor's command-line tool, and keeps everything that it printed."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accelscope.host.children import (
    LOADER_FAILED,
    find_tool,
    run_tool,
)
from accelscope.model.absent import Absent, Reason
from accelscope.query import real_tool
from accelscope.vendors.catalog import VENDORS
from accelscope.vendors.common.listing import Tool, ToolListing
from accelscope.vendors.common.locate import candidates

_PLAIN = {"LC_ALL": "C", "LANG": "C", "LANGUAGE": "C", "NO_COLOR": "1", "TERM": "dumb"}
_USUAL_FOLDERS = ("/usr/local/bin", "/usr/bin")
_OUR_VERSION = re.compile(r"accelscope [0-9]")
_OURSELVES = Absent(Reason.UNSUPPORTED, "it is accelscope itself, under that name")


class ToolInvocation(NamedTuple):
    """One invocation of a tool, as the evidence stores it."""

    tool: str
    arguments: tuple[str, ...]
    output: str
    errors: str
    failure: str | None

    def answer(self) -> str | Absent:
        return self.output if self.failure is None else Absent(Reason.DRIVER_ERROR, self.failure)


class Runner:
    """Runs one vendor tool and records each run. A tool that has hung is not started again."""

    def __init__(self, manufacturer: str, tool: Tool, seconds: float) -> None:
        self.tool = tool
        self.runs: list[ToolInvocation] = []
        self._seconds = seconds
        self._environment = {**os.environ, **_PLAIN}
        self._libraries = next((v.directories for v in VENDORS if v.name == manufacturer), ())
        self._path = _find(tool)
        self.is_installed = isinstance(self._path, str)

    def listing(self, addresses: Sequence[str]) -> ToolListing:
        return self.tool.read(self.ask, addresses)

    def version(self) -> str | None:
        """Returns the tool's version, and disable the tool if it only wraps `accelscope query`."""
        if self.tool.version is None:
            return None
        arguments, pattern = self.tool.version
        text = self.ask(*arguments)
        # Check the output even if the tool failed.
        if (self.runs and _OUR_VERSION.match(self.runs[-1].output)) or self._forwards_queries():
            self._path = _OURSELVES
        if isinstance(text, Absent) or self._path is _OURSELVES:
            return None
        found = re.search(pattern, text)
        return found[1][:80] if found else None

    def _forwards_queries(self) -> bool:
        """Detects a wrapper that forwards only queries, using a field that only accelscope has."""
        if self.tool.name != real_tool.NAME or isinstance(self._path, Absent):
            return False
        arguments = ("--query-gpu=manufacturer", "--format=csv")
        run, _ = self._run(self._path, arguments, self._environment)
        return run.output.startswith("manufacturer\n")

    def ask(self, *arguments: str) -> str | Absent:
        """Runs the tool.

        If it cannot load its libraries, retry with the vendor's library folders.
        """
        if isinstance(path := self._path, Absent):
            return path
        run, status = self._run(path, arguments, self._environment)
        if status == LOADER_FAILED and self._libraries:
            self._environment = self._with_libraries()
            run, status = self._run(path, arguments, self._environment)
        self.runs.append(run)
        return run.answer()

    def _with_libraries(self) -> dict[str, str]:
        folders = [os.path.dirname(path) for path in candidates(["."], self._libraries)]
        paths = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders])
        return self._environment | {"LD_LIBRARY_PATH": os.pathsep.join(paths)}

    def _run(
        self, path: str, arguments: tuple[str, ...], environment: Mapping[str, str]
    ) -> tuple[ToolInvocation, int | None]:
        try:
            ran = run_tool([path, *arguments], environment, self._seconds, self._has_said_enough)
        except OSError as error:
            return ToolInvocation(
                self.tool.name, arguments, "", "", f"cannot start: {error.strerror}"
            ), None
        failure = f"it {ran.failure.detail}" if ran.failure else None
        if failure and ran.status is None:
            self._path = Absent(Reason.TIMED_OUT, failure)
        return ToolInvocation(
            self.tool.name, arguments, ran.output, ran.errors, failure
        ), ran.status

    def _has_said_enough(self, output: bytes | bytearray) -> bool:
        mark, times = self.tool.stop_after or ("", 0)
        return bool(times) and output.count(mark.encode()) >= times


def _find(tool: Tool) -> str | Absent:
    """Finds the vendor's real tool, skipping an accelscope that is installed under its name."""
    own = [os.path.dirname(path) for path in candidates(["."], tool.directories) if path != "."]
    found = find_tool(tool.name, [*own, *_USUAL_FOLDERS])
    if isinstance(found, str) and tool.name == real_tool.NAME and real_tool.is_ours(found):
        return next((path for path, _ in real_tool.candidates()), _OURSELVES)
    return found
