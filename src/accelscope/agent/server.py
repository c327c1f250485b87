"""Connections: how many there may be, how large a request, and how slow a client."""

from __future__ import annotations

import asyncio
import contextlib
import select
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple, TypeVar

from accelscope.agent.http import (
    MAX_HEAD_BYTES,
    Request,
    Response,
    on_the_wire,
    parse_request,
    refusal,
)

T = TypeVar("T")
# With every place taken, a client that has kept us waiting this long makes room for the next.
_DAWDLE_SECONDS = 1.0
# The same for one that came in without a word. A queue of those would otherwise take minutes.
_SILENCE_SECONDS = 0.2
_PAUSE_SECONDS = 0.02
_PIECE_BYTES = 256 * 1024


class Limits(NamedTuple):
    connections: int
    client_timeout: float


class Server:
    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        limits: Limits,
        answer: Callable[[Request], Response],
        log: Callable[[str], None],
    ) -> None:
        self._listener = listener
        self._tls = tls
        self._limits = limits
        self._answer = answer
        self._log = log
        self._waited_for_since: dict[object, float] = {}
        self._clients: set[asyncio.Task[None]] = set()
        self._silent: set[object] = set()
        self._last_error = ""

    async def run(self) -> None:
        """Until it is cancelled."""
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
        except OSError as error:  # Out of descriptors, say. The kernel keeps the queue.
            self._log_once(f"cannot accept a connection: {error.strerror}")
            await asyncio.sleep(_PAUSE_SECONDS)
            return
        try:
            await self._make_room()
        except BaseException:
            connection.close()
            raise
        client = asyncio.create_task(self._serve(connection))
        self._clients.add(client)
        if not _has_spoken(connection):
            self._silent.add(client)
        self._waited_for_since[client] = time.monotonic()
        client.add_done_callback(self._forget)
        client.add_done_callback(lambda _: connection.close())  # It may end before it begins.
        await asyncio.sleep(0)  # A long queue must not keep those inside from their answers.

    async def _make_room(self) -> None:
        while len(self._clients) >= self._limits.connections:
            slowest = min(self._clients, key=self._end_of_grace)
            if time.monotonic() > self._end_of_grace(slowest):
                slowest.cancel()
            await asyncio.wait(
                self._clients, timeout=_PAUSE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )

    def _end_of_grace(self, client: object) -> float:
        grace = _SILENCE_SECONDS if client in self._silent else _DAWDLE_SECONDS
        return self._waited_for_since[client] + grace

    def _forget(self, client: asyncio.Task[None]) -> None:
        self._silent.discard(client)
        self._clients.discard(client)
        del self._waited_for_since[client]

    async def _serve(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(MAX_HEAD_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, _ = await self._in_time(
                loop.connect_accepted_socket(lambda: protocol, connection, ssl=self._tls)
            )
            try:
                writer = asyncio.StreamWriter(transport, protocol, reader, loop)
                while await self._exchange(reader, writer):
                    pass
                await self._in_time(_hang_up(reader, writer))
            finally:
                transport.abort()

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """Whether another may follow."""
        request = None
        try:
            if not (lines := await self._in_time(_read_head(reader))):
                return False
        except ValueError:
            why = f"a request may have {MAX_HEAD_BYTES} bytes"
            response = refusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, why)
        else:
            request = parse_request(lines)
            if request and request.has_body:
                request = request._replace(keeps_alive=False)
            response = self._response(request)
        self._silent.discard(asyncio.current_task())
        await self._in_time(_send(writer, *on_the_wire(response, request)))
        return bool(request and request.keeps_alive)

    def _response(self, request: Request | None) -> Response:
        if request is None:
            return refusal(HTTPStatus.BAD_REQUEST, "this is not an HTTP/1 request")
        if request.has_body and request.method in ("GET", "HEAD"):
            return refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "a request may have no body")
        try:
            return self._answer(request)
        except Exception as error:  # One odd snapshot must not end the agent.
            self._log_once(f"internal error: {error!r}")
            return refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; see the agent's log")

    async def _in_time(self, step: Awaitable[T]) -> T:
        """The deadline is for the whole step, so that a byte now and then does not put it off."""
        client = asyncio.current_task()
        assert client is not None
        self._waited_for_since[client] = time.monotonic()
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


def _has_spoken(connection: socket.socket) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


async def _read_head(reader: asyncio.StreamReader) -> list[str]:
    """Empty if the client has left. Past the limit it raises ValueError, as the reader does."""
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
    """In pieces, so that slow clients share one body and do not each hold a copy."""
    writer.write(head + body[:_PIECE_BYTES])
    await writer.drain()
    for start in range(_PIECE_BYTES, len(body), _PIECE_BYTES):
        writer.write(body[start : start + _PIECE_BYTES])
        await writer.drain()


async def _hang_up(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Closing with bytes unread would reset the connection, and the client lose its answer."""
    if writer.can_write_eof():
        writer.write_eof()
        while await reader.read(MAX_HEAD_BYTES):
            pass
    writer.close()
    await writer.wait_closed()
