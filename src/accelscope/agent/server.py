"""Serves HTTP connections, with limits on their number, request size and slowness."""

from __future__ import annotations

import asyncio
import contextlib
import select
import socket
import ssl
import threading
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple, TypeVar

from accelscope.agent.http import (
    MAX_FORM_BYTES,
    MAX_HEAD_BYTES,
    Deferred,
    Request,
    Response,
    error_response,
    parse_request,
    serialize_response,
)
from accelscope.host.threads import run_in_thread

T = TypeVar("T")
# At the connection limit, a client that has stalled this long is dropped to admit the next one.
_SLOW_GRACE_SECONDS = 1.0
# The same for a client that had sent nothing when accepted. A queue of those would take minutes.
_SILENT_GRACE_SECONDS = 0.2
_PAUSE_SECONDS = 0.02
_CHUNK_BYTES = 256 * 1024
# How many deferred responses are made at once, and how many more may wait for their turn.
_DEFERRED_RUNNING, _DEFERRED_WAITING = 2, 14


class Limits(NamedTuple):
    """The values of --max-connections and --client-timeout."""

    connections: int
    client_timeout: float


class Server:
    """An asyncio HTTP server that passes each request to `handler`."""

    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        limits: Limits,
        handler: Callable[[Request], Response | Deferred],
        log: Callable[[str], None],
    ) -> None:
        self._listener = listener
        self._tls = tls
        self._limits = limits
        self._handler = handler
        self._log = log
        self._waiting_since: dict[object, float] = {}
        self._clients: set[asyncio.Task[None]] = set()
        self._silent: set[object] = set()
        self._last_error = ""
        self._places = threading.Semaphore(_DEFERRED_RUNNING + _DEFERRED_WAITING)
        self._turns = threading.Semaphore(_DEFERRED_RUNNING)

    async def run(self) -> None:
        """Accepts and serves connections until the task is cancelled."""
        self._listener.setblocking(False)
        try:
            while True:
                await self._accept()
        finally:
            for client in self._clients:
                client.cancel()
            await asyncio.gather(*self._clients, return_exceptions=True)

    async def _accept(self) -> None:
        try:
            connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
        except OSError as error:  # For example, no descriptor is left. The kernel keeps the queue.
            self._log_once(f"cannot accept a connection: {error.strerror}")
            await asyncio.sleep(_PAUSE_SECONDS)
            return
        try:
            await self._wait_for_slot()
        except BaseException:
            connection.close()
            raise
        client = asyncio.create_task(self._serve(connection))
        self._clients.add(client)
        if not _has_sent_data(connection):
            self._silent.add(client)
        self._waiting_since[client] = time.monotonic()
        client.add_done_callback(self._forget)
        client.add_done_callback(lambda _: connection.close())  # Even if it is cancelled unstarted.
        await asyncio.sleep(0)  # Lets accepted clients be served while the queue is long.

    async def _wait_for_slot(self) -> None:
        """Waits until another connection is allowed, dropping clients that have stalled."""
        while len(self._clients) >= self._limits.connections:
            slowest = min(self._clients, key=self._end_of_grace)
            if time.monotonic() > self._end_of_grace(slowest):
                slowest.cancel()
            await asyncio.wait(
                self._clients, timeout=_PAUSE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )

    def _end_of_grace(self, client: object) -> float:
        grace = _SILENT_GRACE_SECONDS if client in self._silent else _SLOW_GRACE_SECONDS
        return self._waiting_since[client] + grace

    def _forget(self, client: asyncio.Task[None]) -> None:
        self._silent.discard(client)
        self._clients.discard(client)
        del self._waiting_since[client]

    async def _serve(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(MAX_HEAD_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, _ = await self._with_timeout(
                loop.connect_accepted_socket(lambda: protocol, connection, ssl=self._tls)
            )
            try:
                writer = asyncio.StreamWriter(transport, protocol, reader, loop)
                while await self._serve_request(reader, writer):
                    pass
                await self._with_timeout(_close_gracefully(reader, writer))
            finally:
                transport.abort()

    async def _serve_request(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bool:
        """Reads and answers one request. Returns whether the connection stays open."""
        request = None
        response: Response | Deferred
        try:
            if not (lines := await self._with_timeout(_read_head(reader))):
                return False
        except ValueError:
            why = f"a request may have {MAX_HEAD_BYTES} bytes"
            response = error_response(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, why)
        else:
            request = parse_request(lines)
            if request and (peer := writer.get_extra_info("peername")):
                request = request._replace(peer=peer[0])
            if request and request.has_body:
                request = request._replace(keeps_alive=False)
                if (size := request.form_bytes) and size <= MAX_FORM_BYTES:
                    try:
                        body = await self._with_timeout(reader.readexactly(size))
                    except asyncio.IncompleteReadError:
                        return False
                    request = request._replace(body=body)
            response = self._response(request)
        self._silent.discard(asyncio.current_task())
        if isinstance(response, Deferred):
            parts = await self._in_thread(response, request)
        else:
            parts = serialize_response(response, request)
        await self._with_timeout(_send(writer, *parts))
        return bool(request and request.keeps_alive)

    def _response(self, request: Request | None) -> Response | Deferred:
        if request is None:
            return error_response(HTTPStatus.BAD_REQUEST, "this is not an HTTP/1 request")
        if request.has_body and request.method in ("GET", "HEAD"):
            return error_response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "a request may have no body")
        if (request.form_bytes or 0) > MAX_FORM_BYTES:
            why = f"a form may have {MAX_FORM_BYTES} bytes"
            return error_response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, why)
        return self._guarded(lambda: self._handler(request))

    async def _in_thread(self, deferred: Deferred, request: Request | None) -> tuple[bytes, bytes]:
        """Makes and compresses a deferred response off the event loop, or refuses if many wait."""
        if not self._places.acquire(blocking=False):
            why = "too many queries are waiting; try again"
            refusal = error_response(HTTPStatus.TOO_MANY_REQUESTS, why, "Retry-After: 1")
            return serialize_response(refusal, request)
        is_wanted = True

        def make() -> tuple[bytes, bytes]:
            try:
                with self._turns:
                    if not is_wanted:
                        return b"", b""
                    return serialize_response(self._guarded(deferred.make), request)
            finally:
                self._places.release()

        self._waiting_since[asyncio.current_task()] = time.monotonic()
        try:
            return await asyncio.shield(asyncio.wrap_future(run_in_thread(make)))
        finally:
            is_wanted = False

    def _guarded(self, make: Callable[[], T]) -> T | Response:
        try:
            return make()
        except Exception as error:  # One odd snapshot must not end the agent.
            self._log_once(f"internal error: {error!r}")
            return error_response(
                HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; see the agent's log"
            )

    async def _with_timeout(self, step: Awaitable[T]) -> T:
        """Awaits a step, and drops the client if it takes longer than the client timeout.

        The timeout covers the whole step, so sending a byte now and then does not extend it.
        """
        client = asyncio.current_task()
        assert client is not None
        self._waiting_since[client] = time.monotonic()
        # Before Python 3.12, wait_for can swallow the cancellation that stops the agent.
        deadline = asyncio.get_running_loop().call_later(self._limits.client_timeout, client.cancel)
        try:
            return await step
        finally:
            deadline.cancel()

    def _log_once(self, line: str) -> None:
        if line != self._last_error:
            self._last_error = line
            self._log(line)


def _has_sent_data(connection: socket.socket) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


async def _read_head(reader: asyncio.StreamReader) -> list[str]:
    """Reads a request's head as lines. The list is empty if the client has disconnected.

    Raises ValueError if the head is too large, as the stream reader does for a long line.
    """
    lines: list[str] = []
    size = 0
    while (line := await reader.readline()).endswith(b"\n"):
        if (size := size + len(line)) > MAX_HEAD_BYTES:
            raise ValueError("the head is too large")
        if text := line.rstrip(b"\r\n").decode("latin-1"):
            lines.append(text)
        elif lines:
            return lines
    return []


async def _send(writer: asyncio.StreamWriter, head: bytes, body: bytes) -> None:
    """Sends a response in chunks, so that slow clients share one body and do not each copy it."""
    writer.write(head + body[:_CHUNK_BYTES])
    await writer.drain()
    for start in range(_CHUNK_BYTES, len(body), _CHUNK_BYTES):
        writer.write(body[start : start + _CHUNK_BYTES])
        await writer.drain()


async def _close_gracefully(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Discards what the client still sends, and then closes the connection.

    Closing with unread bytes would reset the connection, and the client could lose the response.
    """
    if writer.can_write_eof():
        writer.write_eof()
        while await reader.read(MAX_HEAD_BYTES):
            pass
    writer.close()
    await writer.wait_closed()
