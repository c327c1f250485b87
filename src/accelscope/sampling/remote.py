"""Another node's snapshot, from its agent."""

from __future__ import annotations

import http.client
import json
import ssl
import time
import zlib
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from accelscope.model.absent import Absent, Reason
from accelscope.model.decode import decode_snapshot
from accelscope.model.snapshot import Snapshot
from accelscope.sampling.recording import MAX_READING_BYTES

T = TypeVar("T")
DEFAULT_PORT = 9479
_ROUTE = "/monitor/snapshot"
_TOO_LARGE = f"the answer is over {MAX_READING_BYTES >> 20} MiB"


class Agent:
    """It follows no redirect and uses no proxy, so a token goes only where it was told to."""

    def __init__(self, url: str, timeout: float, token: str | None, ca_file: str | None) -> None:
        """Takes `HOST`, `HOST:PORT` or a URL. Raises ValueError for anything else."""
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = parts.port
        except ValueError as error:
            raise ValueError(f"{url!r} is not a URL: {error}") from None
        is_plain = url.isascii() and url.isprintable() and " " not in url
        if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
            raise ValueError(f"{url!r} is not like HOST, HOST:PORT or https://HOST:PORT")
        if parts.username is not None:
            raise ValueError("a URL takes no user or password; give --token-file")
        self._prefix = parts.path.rstrip("/").removesuffix(_ROUTE).removesuffix("/metrics")
        self.name = parts.netloc + self._prefix
        self._host = parts.hostname
        self._port = port or (None if "://" in url else DEFAULT_PORT)
        self._timeout = timeout
        self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        self._headers = {"Accept-Encoding": "gzip"}
        if token is not None:
            self._headers["Authorization"] = f"Bearer {token}"

    def snapshot(self) -> Snapshot | Absent:
        return self.get(_ROUTE, lambda body: decode_snapshot(json.loads(body)), "snapshot")

    def get(self, route: str, parse: Callable[[bytes], T], kind: str) -> T | Absent:
        """`parse` raises ValueError for an answer that is not of this kind."""
        port = self._port or (443 if self._tls else 80)
        connection = (
            http.client.HTTPSConnection(self._host, port, timeout=self._timeout, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._host, port, timeout=self._timeout)
        )
        try:
            connection.request("GET", self._prefix + route, headers=self._headers)
            with connection.getresponse() as response:
                return _refusal(response) or parse(self._body(response))
        except TimeoutError:
            return Absent(Reason.TIMED_OUT, f"no answer in {self._timeout:g} s")
        except (OSError, http.client.HTTPException) as error:
            return Absent(Reason.DRIVER_ERROR, getattr(error, "strerror", None) or repr(error))
        except (ValueError, RecursionError, zlib.error) as error:
            return Absent(Reason.INVALID_DATA, f"its answer is no {kind}: {error}")
        finally:
            connection.close()

    def _body(self, response: http.client.HTTPResponse) -> bytes:
        body, give_up = bytearray(), time.monotonic() + self._timeout
        while chunk := response.read1(1 << 16):
            body += chunk
            if len(body) > MAX_READING_BYTES:
                raise ValueError(_TOO_LARGE)
            if time.monotonic() > give_up:
                raise TimeoutError
        if response.getheader("Content-Encoding") != "gzip":
            return bytes(body)
        unpacked = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, MAX_READING_BYTES + 1)
        if len(unpacked) > MAX_READING_BYTES:
            raise ValueError(_TOO_LARGE)
        return unpacked


def _refusal(response: http.client.HTTPResponse) -> Absent | None:
    answer = f"HTTP {response.status} {response.reason}"
    if response.status in (401, 403):
        return Absent(Reason.PERMISSION, f"{answer}; give its token with --token-file")
    if response.status == 503:
        return Absent(Reason.STALE, f"{answer}: the agent has no fresh reading")
    return None if response.status == 200 else Absent(Reason.INVALID_DATA, answer)
