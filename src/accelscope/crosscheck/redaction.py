"""Removes names, private paths and serial numbers from the text in a cross-check's evidence."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from accelscope.crosscheck.verdicts import processes_of
from accelscope.host.children import EXITED_WITH
from accelscope.model.absent import Absent
from accelscope.model.snapshot import Owner, Snapshot
from accelscope.probe.script import NOT_A_RATE
from accelscope.vendors.common.listing import ToolListing

MASK = "(redacted)"
WORKLOAD_FAILED = "--workload failed: "
_PUBLIC_FOLDERS = re.compile(
    r"/(sys|proc|dev|usr|lib|lib64|s?bin|monitor|metrics|instances"
    r"|opt/(rocm[-.\d]*|hyhal|dtk|maca|mxdriver|mxn100))(/|$)"
)
_PATH = re.compile(r"""(?<![\w./)])(?:\.\.\.[^\s.]|~/|\.{0,2}/(?=[^\W\d]|\.))[^\s"',;:|()]*""")
_LIBRARY = re.compile(r"lib[\w+-]+\.so[.\d]*")
_NAMED = re.compile(r'(?m)^([ \t]*"name" *: *").*(",?\r?)$|("name"\s*: *")(?:[^"\\\n]|\\.)*(")')
_SERIAL = re.compile(r'(?i)(\b(?:SN|S/N|serial[ _]?(?:number|no)?)"? *[:=] *"?)[^\s",]+')
_PRIVATE_KEYS = ("serial", "node", "hostname")
_PROCESS_HEADING = re.compile(r"(?i)\bprocess(es)?\b|\bpid\b")
_ADDRESS = re.compile(r"[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]")
# Matches every column of a process's row except its name.
_FIGURE = re.compile(r"[|/,-]|\d+(-s\d+|[KMG]i?B|%)?,?|[KMG]i?B|N/?A|UNKNOWN|[CGM](\+[CG])?")
_LONGEST_WORD = 200
# What follows these in a detail was printed by the user's command, or by a vendor's tool.
_BY_WORKLOAD = re.compile(f"(?s)({re.escape(WORKLOAD_FAILED)}|{re.escape(NOT_A_RATE)}).*")
_BY_TOOL = re.compile(rf"(?s)({re.escape(EXITED_WITH)}\d+: )(.*)")


class Scrubber:
    """Redacts text, using the private names found in the snapshots and the tools' listings.

    `given` holds further private words, from the user's flags.
    """

    def __init__(
        self, snapshots: Iterable[Snapshot], listings: Iterable[ToolListing], given: Iterable[str]
    ) -> None:
        names = {*given, *_local_names()}
        self._programs: dict[int, set[str]] = {}
        for snapshot in snapshots:
            names |= {snapshot.node, snapshot.node.partition(".")[0], *_names_in(snapshot)}
            for row in (row for card in snapshot.accelerators for row in processes_of(card)):
                texts = (text for text in (row.name, row.command) if isinstance(text, str))
                self._programs.setdefault(row.pid, set()).update(texts)
        for listing in listings:
            for listed in () if isinstance(listing.processes, Absent) else listing.processes.rows:
                self._programs.setdefault(listed.pid, set()).add(listed.name)
        words = {w for texts in self._programs.values() for text in texts for w in text.split()}
        words = {word for word in words if 2 < len(word) <= _LONGEST_WORD and not word.isdecimal()}
        self._names = _any_of(names)
        self._all_words = _any_of(words)
        # A word of letters only, such as `read`, more likely comes from accelscope's own message.
        self._odd_words = _any_of(word for word in words if not word.isalpha())

    def detail(self, text: str) -> str:
        """Redacts one of accelscope's messages, including any output that it quotes."""
        text = _BY_WORKLOAD.sub(rf"\1{MASK}", text)
        text = _BY_TOOL.sub(lambda said: said[1] + self.output(said[2], False), text)
        return self._odd_words.sub(MASK, self._anywhere(text))

    def texts_in(self, plain: Any) -> Any:
        """Copies another command's JSON, with strings redacted and serials and hosts masked."""
        if isinstance(plain, list):
            return [self.texts_in(each) for each in plain]
        if isinstance(plain, dict):
            return {
                self._anywhere(key) if "/" in key else key: (
                    MASK if key in _PRIVATE_KEYS and isinstance(each, str) else self.texts_in(each)
                )
                for key, each in plain.items()
            }
        return self.detail(plain) if isinstance(plain, str) else plain

    def details_in(self, plain: Any) -> Any:
        """Copies a document, with each `detail` redacted."""
        if isinstance(plain, list):
            return [self.details_in(each) for each in plain]
        if not isinstance(plain, dict):
            return plain
        return {
            key: self.detail(each) if key == "detail" and each else self.details_in(each)
            for key, each in plain.items()
        }

    def output(self, text: str, is_understood: bool) -> str:
        """Redacts a tool's output, so that output that could be parsed still can.

        If it could not be parsed, every word of every known command line is removed too.
        """
        lines, is_about_processes = [], False
        for line in text.split("\n"):
            lines.append(self._row(line, is_about_processes))
            is_about_processes |= bool(_PROCESS_HEADING.search(line))
        text = _NAMED.sub(lambda m: f"{m[1] or m[3]}{MASK}{m[2] or m[4]}", "\n".join(lines))
        text = self._anywhere(_SERIAL.sub(rf"\1{MASK}", text))
        return text if is_understood else self._all_words.sub(MASK, text)

    def _anywhere(self, text: str) -> str:
        return _PATH.sub(_without_path, self._names.sub(MASK, text))

    def _row(self, line: str, is_about_processes: bool) -> str:
        """Masks the program's name, if the line is a row of a process table."""
        words = list(re.finditer(r"\||[^\s|]+", line))
        numbers = (w for w in words if w[0].isascii() and w[0].isdecimal() and len(w[0]) < 8)
        pid = next((w for w in numbers if int(w[0]) in self._programs), None)
        first = next((word[0] for word in words if word[0] != "|"), "")
        is_row = is_about_processes and first[:1].isdecimal()
        # Outside the process table, a small number or a PCI address marks a card's line.
        if not is_row and (pid is None or len(pid[0]) < 3 or _ADDRESS.search(line)):
            return line
        start = pid.end() if pid and not is_row else 0
        private = [w.span() for w in words if w.start() >= start and not _FIGURE.fullmatch(w[0])]
        # A name may end in numbers, which only the parser tells from figures.
        for name in self._programs[int(pid[0])] if pid and private else ():
            spaced = re.compile(r"\s+".join(map(re.escape, name.split())))
            if name.strip() and (found := spaced.match(line, private[0][0])):
                private.append(found.span())
        if not private:
            return line
        start, end = private[0][0], max(end for _, end in private)
        return line[:start] + MASK.ljust(end - start) + line[end:]


def _without_path(path: re.Match[str]) -> str:
    if _PUBLIC_FOLDERS.match(path[0]):
        return path[0]
    name = path[0].rpartition("/")[2]
    return f"{MASK}/{name}" if _LIBRARY.fullmatch(name) else MASK


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Builds a pattern for these words, with any domain or rest of a path that follows them.

    It matches whole words only, because a user may be called nvidia.
    """
    ordered = sorted({word for word in words if word.strip()}, key=len, reverse=True)
    choices = "|".join(map(re.escape, ordered)) or "(?!)"
    return re.compile(rf"(?<![\w-])(?:{choices})(?![\w-])(?:[./](?!lib[\w+-]+\.so)[\w.+-]*\w)*")


def _local_names() -> Iterator[str]:
    """Yields this host's name, the user's name and the private folders in the environment.

    Folders are yielded whole, because a folder's name may contain a space.
    """
    yield from (host := os.uname().nodename, host.partition(".")[0])
    yield from (
        os.environ.get(name, "")
        for name in ("USER", "LOGNAME", "SUDO_USER")
        if os.environ.get(name) != "root"
    )
    lists = (os.environ.get(name, "") for name in ("HOME", "PWD", "PATH", "LD_LIBRARY_PATH"))
    folders = (folder.rstrip("/") for text in lists for folder in text.split(":"))
    yield from (each for each in folders if each[:1] == "/" and not _PUBLIC_FOLDERS.match(each))


def _names_in(snapshot: Snapshot) -> Iterator[str]:
    for card in snapshot.accelerators:
        if isinstance(card.serial, str) and len(card.serial) > 6 and card.serial not in card.id:
            yield card.serial
        slices = () if isinstance(card.slices, Absent) else card.slices
        names: list[object] = [each.name for each in slices]
        names += [row.user for row in processes_of(card) if row.user != "root"]
        owners = [*(each.owner for each in slices), *(row.owner for row in processes_of(card))]
        for owner in (each for each in owners if isinstance(each, Owner)):
            names += [owner.namespace, owner.pod, owner.container, owner.container_id]
            names += [owner.pod_uid]
        yield from (name for name in names if isinstance(name, str) and not name.isdecimal())
