"""Answers nvidia-smi queries, in the same format, for cards of any vendor."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Iterable
from typing import BinaryIO, NoReturn

from accelscope import __version__
from accelscope.cli.options import Options, Parser, positive_integer, settings_of
from accelscope.cli.output import WrongUsage, has_reader, warn
from accelscope.host.files import Host
from accelscope.model.snapshot import Snapshot
from accelscope.model.text import inert
from accelscope.query.answers import Answer, Query, Style, parse_fields, parse_style
from accelscope.query.errors import BAD_ARGUMENT, NO_PERMISSION, OTHER, QueryError, QueryWarning
from accelscope.query.fields import APPS, CARDS
from accelscope.sampling.sampler import Sampler
from accelscope.sampling.settings import BASELINE_SECONDS, Settings, checked_seconds

EXAMPLES = """\
  accelscope query --query-gpu=index,name,memory.used --format=csv
  accelscope query --query-compute-apps=pid,user,pod,used_memory --format=csv
  accelscope query --query-gpu=timestamp,power.draw --format=csv -l 1 -f log
  accelscope query -L
"""
_LOOP_SECONDS = 5
_MODES = (
    *("--query-gpu", "--query-compute-apps", "-L", "--list-gpus"),
    *("--help-query-gpu", "--help-query-compute-apps"),
)
_OWN_FLAGS = ("--host-root", "--timeout", "--state-dir")  # A wrapper may add them to every call.


class QueryParser(Parser):
    """Parses a query, and passes any other arguments on to the real nvidia-smi.

    A wrapper or an alias cannot be detected, so every call is treated as a call of `nvidia-smi`.
    """

    def parse(self, arguments: list[str]) -> Options:
        tool_arguments = _without_own_flags(arguments)
        if tool_arguments == ["--version"]:
            _print_versions()
        is_query = any(word.partition("=")[0] in _MODES for word in tool_arguments)
        if not is_query and tool_arguments not in (["-h"], ["--help"]):
            _exec_real_tool(tool_arguments)
        try:
            return super().parse(arguments)
        except WrongUsage as error:
            raise SystemExit(_refuse(QueryError(str(error), BAD_ARGUMENT))) from None


PARSER = QueryParser


def _without_own_flags(arguments: list[str]) -> list[str]:
    """Drops accelscope's flags from the front only. A later one may be the real tool's."""
    while arguments and arguments[0].partition("=")[0] in _OWN_FLAGS:
        arguments = arguments[1 if "=" in arguments[0] else 2 :]
    return arguments


def _exec_real_tool(arguments: list[str]) -> NoReturn:
    """Replaces this process with the real nvidia-smi, or exits with 2 if there is none."""
    from accelscope.query import real_tool

    problem = "NVIDIA's nvidia-smi was not found"
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for path, environment in real_tool.candidates():
        try:
            os.execve(path, [path, *arguments], environment)
        except OSError as error:
            problem = f"{path} does not start ({error.strerror})"
    # Not on stdout, where a script would take the text for a table with no process in it.
    command = " ".join([real_tool.NAME, *arguments])
    warn(
        f"`{command}` is not offered, and {problem}. `accelscope query` answers --query-gpu, "
        "--query-compute-apps and -L, and `accelscope` shows a table"
    )
    raise SystemExit(BAD_ARGUMENT)


def _print_versions() -> NoReturn:
    """Prints accelscope's version, then the real tool's, and always exits with 0.

    `crosscheck` relies on that first line to tell accelscope from the real tool.
    """
    import subprocess

    from accelscope.query import real_tool

    own = f"accelscope {__version__}\n".encode()
    sys.stdout.buffer.write(own)
    sys.stdout.flush()
    for path, environment in real_tool.candidates():
        with contextlib.suppress(OSError):
            done = subprocess.run([path, "--version"], env=environment, stdout=subprocess.PIPE)
            sys.stdout.buffer.write(done.stdout.removeprefix(own))
            break
    raise SystemExit(0)


def declare(parser: Parser) -> None:
    # These flags have no environment variables, which would change the output of existing scripts.
    parser.heading("queries (give exactly one)")
    jobs = parser.add_mutually_exclusive_group(required=True)
    jobs.add_argument("--query-gpu", metavar="FIELDS", help="print these fields for each card")
    jobs.add_argument(
        "--query-compute-apps", metavar="FIELDS", help="print these fields for each process"
    )
    jobs.add_argument(
        "-L", "--list-gpus", action="store_true", help="list the cards and their partitions"
    )
    for flag in ("gpu", "compute-apps"):
        meaning = f"list the fields that --query-{flag} accepts"
        jobs.add_argument(f"--help-query-{flag}", action="store_true", help=meaning)
    parser.heading("options")
    loops = parser.add_mutually_exclusive_group()
    loops.add_argument(
        *("-l", "--loop"),
        nargs="?",
        const=str(_LOOP_SECONDS),
        metavar="SECONDS",
        help=f"repeat the query at this interval (default: {_LOOP_SECONDS})",
    )
    loops.add_argument(
        *("-lms", "--loop-ms"),
        nargs="?",
        const=str(_LOOP_SECONDS * 1000),
        metavar="MILLISECONDS",
        help="like --loop, with the interval in milliseconds",
    )
    parser.add_argument(
        "-f",
        "--filename",
        metavar="FILE",
        help="write to FILE instead of standard output, replacing its contents",
    )
    parser.values(
        "--id",
        "CARD",
        "show only these cards: indexes, UUIDs, bus ids, serial numbers or VENDOR:INDEX",
        short="-i",
    )
    parser.value(
        "--format",
        "csv[,noheader][,nounits]",
        parse_style,
        Style(),
        "noheader drops the header line, and nounits drops the units from values (default: csv)",
    )


def run(options: Options) -> int:
    if options.help_query_gpu or options.help_query_compute_apps:
        sys.stdout.write((CARDS if options.help_query_gpu else APPS).help())
        return 0
    try:
        return _answer(options)
    except QueryError as error:
        return _refuse(error)


def _answer(options: Options) -> int:
    subject, names = CARDS, options.query_gpu
    if names is None:
        subject, names = APPS, options.query_compute_apps
    fields, warnings = ([], []) if options.list_gpus else parse_fields(subject, names)
    for warning in warnings:
        warn(warning)
    host = Host(options.host_root)
    query = Query(None if options.list_gpus else subject, fields, options.format, options.id, host)
    settings = settings_of(options)._replace(
        slow_figures=any(field.is_slow for field in fields),
        extra_figures=tuple(dict.fromkeys(field.name for field in fields if field.is_extra)),
    )
    interval = _interval(options)
    with contextlib.closing(_Output(options.filename)) as output:
        if interval is not None:
            _loop(query, settings, interval, output)
            return 0
        gc.disable()  # One reading makes many objects and no cycles.
        with Sampler(settings._replace(fork=True)) as sampler:
            snapshot = sampler.sample(BASELINE_SECONDS)
        answer = _answer_from(query, sampler, snapshot)
        output.write(answer)
    gc.freeze()
    return next((problem.status for problem in answer.problems if problem.status), 0)


def _loop(query: Query, settings: Settings, interval: float, output: _Output) -> None:
    """Repeats the query until it is stopped. SIGTERM, which job scripts send, is a normal end."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = settings._replace(long_running=True)
    with contextlib.suppress(KeyboardInterrupt), Sampler(settings) as sampler:
        for snapshot in sampler.series(interval):
            output.write(_answer_from(query, sampler, snapshot))
            if not has_reader():
                return


def _answer_from(query: Query, sampler: Sampler, snapshot: Snapshot) -> Answer:
    return query.answer(snapshot, [reading for _, reading in sampler.card_readings()])


def _interval(options: Options) -> float | None:
    try:
        if options.loop_ms is not None:
            return checked_seconds(positive_integer(options.loop_ms) / 1000)
        return None if options.loop is None else checked_seconds(options.loop)
    except ValueError as error:
        flag = "--loop-ms" if options.loop is None else "--loop"
        raise QueryError(f"{flag}: {error}", BAD_ARGUMENT) from None


def _refuse(error: QueryError) -> int:
    """Prints an error as nvidia-smi does: on stdout, and with a blank line after a usage error."""
    lines = [inert(str(error)), *([""] if error.status == BAD_ARGUMENT else [])]
    try:
        sys.stdout.buffer.write(_encoded(lines))
        sys.stdout.buffer.flush()
    except OSError:
        warn(lines[0])
    return error.status


def _encoded(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(sys.stdout.encoding, "backslashreplace")


class _Output:
    """Writes the answers to stdout or to the -f file.

    The file is opened at the first answer, so that a mistyped flag does not erase an earlier log.
    """

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._reported: list[QueryWarning] = []

    def write(self, answer: Answer) -> None:
        try:
            self._file = self._file or self._open()
            self._file.write(_encoded(answer.lines))
            self._file.flush()
        except OSError as error:
            if self._path is None:
                raise
            raise QueryError(f"{self._path}: {error.strerror}", self._status(error)) from None
        for problem in answer.problems:
            if problem not in self._reported:  # A fault that lasts is reported once.
                warn(problem.message)
        self._reported = answer.problems

    def close(self) -> None:
        if self._file and self._path is not None:
            with contextlib.suppress(OSError):  # Every write was flushed, and a failure reported.
                self._file.close()

    def _open(self) -> BinaryIO:
        return sys.stdout.buffer if self._path is None else open(self._path, "wb")

    def _status(self, error: OSError) -> int:
        if isinstance(error, PermissionError):
            return NO_PERMISSION
        return OTHER if self._file else BAD_ARGUMENT
