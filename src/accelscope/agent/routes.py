"""What each path answers. Nothing here waits, or reads anything but the board."""

from __future__ import annotations

import hmac
import re
from http import HTTPStatus
from urllib.parse import unquote

from accelscope.agent.cache import SnapshotCache
from accelscope.agent.http import JSON, TEXT, Request, Response, refusal
from accelscope.agent.metrics import CONTENT_TYPE
from accelscope.agent.responses import Body, Responses, json_body
from accelscope.model.absent import Absent
from accelscope.model.encode import encode
from accelscope.model.text import inert

_PATHS = ("/metrics", "/monitor/snapshot", "/instances/NAMESPACE/NAME/metrics")
_INDEX = Response(Body("\n".join([*_PATHS, "/healthz", "/readyz", ""]).encode()), TEXT)
_OK = Response(Body(b"ok\n"), TEXT)


class Routes:
    def __init__(self, board: SnapshotCache, token: bytes | None) -> None:
        self._board = board
        self._token = token

    def __call__(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return refusal(HTTPStatus.METHOD_NOT_ALLOWED, "only GET and HEAD", "Allow: GET, HEAD")
        path = request.path
        if path == "/healthz":
            return _OK
        edition = self._board.current()
        if path == "/readyz":
            return self._readiness(edition, request)
        if not self._is_allowed(request):
            challenge = 'WWW-Authenticate: Bearer realm="accelscope"'
            return refusal(
                HTTPStatus.UNAUTHORIZED, "the bearer token is missing or wrong", challenge
            )
        if path == "/metrics":
            return Response(edition.metrics, CONTENT_TYPE)
        if path == "/monitor/snapshot":
            body = edition.snapshot_json
            return Response(body, JSON) if body else _unavailable(edition.outage)
        if pod := re.fullmatch("/instances/([^/]+)/([^/]+)/metrics", path):
            return _instance(edition, unquote(pod[1]), unquote(pod[2]))
        if path == "/":
            return _INDEX
        return refusal(HTTPStatus.NOT_FOUND, f"no such path; there are {', '.join(_PATHS)}")

    def _readiness(self, edition: Responses, request: Request) -> Response:
        """A kubelet's probe has no token, so it gets the reason and not the detail."""
        if (why := edition.why_not_ready) is None:
            return _OK
        detail = f": {inert(why.detail)}" if self._is_allowed(request) else ""
        body = Body(f"not ready ({why.reason}{detail})\n".encode())
        return Response(body, TEXT, HTTPStatus.SERVICE_UNAVAILABLE)

    def _is_allowed(self, request: Request) -> bool:
        if self._token is None:
            return True
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(token.strip(" ").encode("latin-1"), self._token)
        return matches and scheme.lower() == "bearer"


def _instance(edition: Responses, namespace: str, name: str) -> Response:
    for instance in edition.instances:
        if (instance.namespace, instance.name) == (namespace, name):
            return Response(json_body(encode(instance)), JSON)
    if edition.outage:
        return _unavailable(edition.outage)
    nameless = (each.name for each in edition.instances if isinstance(each.name, Absent))
    doubt = edition.instances_incomplete or next(nameless, None)
    but = f", but not every pod can be told ({doubt.reason}: {doubt.detail})" if doubt else ""
    return refusal(HTTPStatus.NOT_FOUND, f"no pod {namespace}/{name} is seen on a card{but}")


def _unavailable(outage: Absent | None) -> Response:
    why = outage.detail if outage else "there is no snapshot"
    return refusal(HTTPStatus.SERVICE_UNAVAILABLE, why, "Retry-After: 1")
