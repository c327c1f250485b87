"""Fetches snapshots over HTTP from other nodes' agents, within limits on time and memory."""

from __future__ import annotations

import contextlib
import http.client
import io
import json
import socket
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from accelscope.host.threads import run_in_thread
from accelscope.model.absent import Absent, Reason
from accelscope.model.decode import decode_snapshot, row_load
from accelscope.model.limits import CHUNK_BYTES, JsonMeter, SizeMeter, TooLarge, parse_measured
from accelscope.model.snapshot import Snapshot

T = TypeVar("T")
DEFAULT_PORT = 9479
_ROUTE = "/monitor/snapshot"
_MAX_HEAD_BYTES = 64 << 10
_LONGEST_DETAIL = 200
# A load is a response's size as a fraction of the limits of one snapshot (model/limits.py).
_SHARED_LOAD, _PEAK_LOAD, _SMALL_LOAD = 1.5, 2.0, 0.02
_STACK_BYTES = 256 << 10
_M_ARENA_MAX = -8  # mallopt(3)


class Budget:
    """A memory budget that several nodes' responses share. When it runs out, the largest fail."""

    def __init__(self, nodes: int = 1) -> None:
        self._fair_share = _SHARED_LOAD / nodes
        self._loads: dict[str, float] = {}
        self._lock = threading.Lock()
        self._working = threading.Lock()

    @contextlib.contextmanager
    def turn(self, load: float) -> Iterator[float]:
        """Lets only one large response be processed at a time, and yields the seconds waited.

        This bounds the memory for parsing, and leaves the interpreter free for the small responses.
        """
        began = time.monotonic()
        with self._working if load > min(_SMALL_LOAD, self._fair_share / 2) else nullcontext():
            yield time.monotonic() - began

    def grow(self, node: str, load: float) -> None:
        """Raises a node's load. Raises TooLarge if that is over budget and over an equal share."""
        with self._lock:
            loads = (self._loads | {node: max(load, self._loads.get(node, 0))}).values()
            # A larger response counts only as much as this one, so it cannot crowd this one out.
            is_full = sum(min(each, load) for each in loads) > _SHARED_LOAD
            if load > self._fair_share and (is_full or sum(loads) > _PEAK_LOAD):
                raise TooLarge("too large beside the other nodes' answers; ask fewer nodes")
            self._loads[node] = max(load, self._loads.get(node, 0))

    def settle(self, node: str, load: float) -> None:
        """Records the load of the response that replaces the node's previous response."""
        with self._lock:
            self._loads[node] = load


class Address(NamedTuple):
    """Where an agent listens. Two spellings of one URL have equal addresses."""

    has_tls: bool
    host: str
    port: int
    prefix: str


def address_of(url: str) -> Address:
    """Parses `HOST`, `HOST:PORT` or a URL. Raises ValueError for anything else."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port = parts.port
    except ValueError as error:
        raise ValueError(f"{url[:_LONGEST_DETAIL]!r} is not a URL: {error}") from None
    is_plain = url.isascii() and url.isprintable() and not set(url) & set(" ,;'\"")
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
        raise ValueError(
            f"{url[:_LONGEST_DETAIL]!r} is not like HOST, HOST:PORT or https://HOST:PORT"
        )
    if parts.username is not None:
        raise ValueError("a URL takes no user or password; give --token-file")
    has_tls = parts.scheme == "https"
    usual_port = (443 if has_tls else 80) if "://" in url else DEFAULT_PORT
    prefix = parts.path.rstrip("/").removesuffix(_ROUTE).removesuffix("/metrics")
    return Address(has_tls, parts.hostname, port or usual_port, prefix)


class AgentClient:
    """An HTTP client for one node's agent.

    It follows no redirect and uses no proxy, so the token goes only to the given host.
    """

    def __init__(self, url: str, timeout: float, token: str | None, ca_file: str | None) -> None:
        """Takes `HOST`, `HOST:PORT` or a URL. Raises ValueError for anything else."""
        self.address = address_of(url)
        self.name = urlsplit(url if "://" in url else f"//{url}").netloc + self.address.prefix
        self.timeout = timeout
        self._tls = _tls_context(ca_file) if self.address.has_tls else None
        self.token = token
        self._lookup: futures.Future[list[Any]] | None = None
        self.budget = Budget()

    def snapshot(self) -> Snapshot | Absent:
        """Fetches the node's snapshot, or returns why that failed."""
        meter, load = JsonMeter(), 0.0

        def parse(body: bytes) -> Snapshot:
            nonlocal load
            with self.budget.turn(meter.load):
                plain = parse_measured(body)
                load = max(meter.load, row_load(plain))
                self.budget.grow(self.name, load)
                return decode_snapshot(plain)

        answer = self.get(_ROUTE, parse, "snapshot", meter)
        self.budget.settle(self.name, 0 if isinstance(answer, Absent) else load)
        return answer

    def get(
        self, route: str, parse: Callable[[bytes], T], kind: str, meter: SizeMeter | None = None
    ) -> T | Absent:
        """Fetches and parses a route, with one timeout from the DNS look-up to the last byte.

        `parse` raises ValueError for a bad response, and `kind` names what was expected.
        """
        try:
            body = self._fetch(route, meter or SizeMeter())
            return body if isinstance(body, Absent) else parse(body)
        except TimeoutError:
            return Absent(Reason.TIMED_OUT, f"no answer in {self.timeout:g} s")
        except OSError as error:
            reason, detail = Reason.CONNECTION_FAILED, error.strerror or str(error)
        except http.client.IncompleteRead:
            reason, detail = Reason.CONNECTION_FAILED, "the connection closed during the answer"
        except http.client.HTTPException as error:
            reason, detail = Reason.INVALID_DATA, f"its answer is not HTTP: {error!r}"
        except TooLarge as error:
            reason, detail = Reason.INVALID_DATA, f"its answer is {error}"
        except MemoryError:
            reason, detail = Reason.INVALID_DATA, "its answer is too large for the memory left"
        except (ValueError, RecursionError, zlib.error) as error:
            reason, detail = Reason.INVALID_DATA, f"its answer is no {kind}: {error}"
        return Absent(reason, detail[:_LONGEST_DETAIL])

    def _fetch(self, route: str, meter: SizeMeter) -> bytes | Absent:
        deadline = time.monotonic() + self.timeout
        _, host, port, prefix = self.address
        connection = http.client.HTTPConnection(host, port)
        connection.default_port = 443 if self._tls else 80
        with contextlib.closing(connection):
            connection.sock = self._connect(connection.port, deadline)
            if self._tls:
                connection.sock.settimeout(_seconds_left(deadline))
                connection.sock = self._tls.wrap_socket(connection.sock, server_hostname=host)
            headers = {"Accept-Encoding": "gzip"}
            if self.token is not None:
                headers["Authorization"] = f"Bearer {self.token}"
            connection.request("GET", prefix + route, headers=headers)
            reader: Any = _TimedReader(connection.sock, deadline)
            with http.client.HTTPResponse(reader) as response:
                response.begin()
                reader.is_in_head = False
                if error := _http_error(response, route):
                    return error
                body = io.BytesIO()
                for chunk in _unpacked_chunks(response):
                    with self.budget.turn(meter.load) as waited:
                        reader.deadline += waited  # That wait does not count against the node.
                        meter.add(chunk)
                    self.budget.grow(self.name, meter.load)
                    body.write(chunk)
                return body.getvalue()

    def _connect(self, port: int, deadline: float) -> socket.socket:
        addresses = self._addresses(port, deadline)
        while True:
            *kind, _, address = addresses.pop(0)
            try:
                with contextlib.ExitStack() as on_failure:
                    link = on_failure.enter_context(socket.socket(*kind))
                    link.settimeout(_seconds_left(deadline) / (len(addresses) + 1))
                    link.connect(address)
                    on_failure.pop_all()
                    return link
            except OSError:
                if not addresses:
                    raise

    def _addresses(self, port: int, deadline: float) -> list[Any]:
        """Looks up a name in a thread, since the resolver takes no timeout."""

        def look_up(flags: int = 0) -> list[Any]:
            try:
                return socket.getaddrinfo(
                    self.address.host, port, type=socket.SOCK_STREAM, flags=flags
                )
            except UnicodeError:
                raise socket.gaierror(socket.EAI_NONAME, "not a valid host name") from None

        with contextlib.suppress(socket.gaierror):
            return look_up(socket.AI_NUMERICHOST)
        lookup = self._lookup = self._lookup or run_in_thread(look_up)
        if not futures.wait([lookup], _seconds_left(deadline)).done:
            raise TimeoutError  # The next request waits for the same look-up.
        self._lookup = None
        return lookup.result()


@cache
def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    """Returns one context for all nodes. Loading the system's certificates for each is slow."""
    return ssl.create_default_context(cafile=ca_file)


def ask_together(agents: Sequence[AgentClient]) -> None:
    """Prepares this process to query the agents concurrently, in a thread each.

    By default a thread reserves 8 MiB for its stack, and glibc up to 64 MiB for its heap. Under
    `ulimit -v`, a dozen nodes would use up the address space before any of them had answered.
    """
    import ctypes

    budget = Budget(len(agents))
    for agent in agents:
        agent.budget = budget
    threading.stack_size(_STACK_BYTES)
    with contextlib.suppress(AttributeError):  # musl has neither the call nor such heaps.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


class _TimedReader(io.RawIOBase):
    """Reads a socket until a deadline. The socket's own timeout would restart with every byte."""

    def __init__(self, link: socket.socket, deadline: float) -> None:
        self._link = link
        self.deadline = deadline
        self._received = 0
        self.is_in_head = True

    def makefile(self, _mode: str) -> io.BufferedReader:
        """Lets HTTPResponse use this object as a socket."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.is_in_head and self._received > _MAX_HEAD_BYTES:
            raise TooLarge(f"over the limit of {_MAX_HEAD_BYTES >> 10} KiB of headers")
        self._link.settimeout(_seconds_left(self.deadline))
        count = self._link.recv_into(buffer)
        self._received += count
        return count


def _seconds_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _unpacked_chunks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    is_packed = response.getheader("Content-Encoding") == "gzip"
    unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS)
    while not unpacker.eof and (received := response.read1(CHUNK_BYTES)):
        if not is_packed:
            yield received
            continue
        while chunk := unpacker.decompress(received, CHUNK_BYTES):
            yield chunk
            received = unpacker.unconsumed_tail
    if not unpacker.eof and (is_packed or response.length):
        raise http.client.IncompleteRead(b"")


def _http_error(response: http.client.HTTPResponse, route: str) -> Absent | None:
    if response.status == 200:
        return None
    answer = f"HTTP {response.status} {response.reason[:_LONGEST_DETAIL]}"
    if response.status in (401, 403):
        return Absent(Reason.PERMISSION, f"{answer}; give its token with --token-file")
    if route.startswith("/history/"):
        return _refusal(response, answer)
    if response.status == 503:
        return Absent(Reason.STALE, f"{answer}: the agent has no fresh reading")
    return Absent(Reason.INVALID_DATA, answer)


def _refusal(response: http.client.HTTPResponse, answer: str) -> Absent:
    """Passes on the agent's own explanation of why it did not answer a question about the past."""
    try:
        why = str(json.loads(next(_unpacked_chunks(response), b""))["error"])
    except (ValueError, LookupError, TypeError, RecursionError, zlib.error):
        return Absent(Reason.INVALID_DATA, answer)
    if why.startswith("no such path"):
        why = "its agent is from a release that keeps no history"
    reason = {404: Reason.UNSUPPORTED, 429: Reason.TIMED_OUT}.get(response.status)
    return Absent(reason or Reason.INVALID_DATA, why[: 2 * _LONGEST_DETAIL])
