"""Answers the requests for the page's views, its files, and signing in and out."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from functools import cache
from http import HTTPStatus
from importlib import resources
from urllib.parse import parse_qsl

from accelscope.agent.guard import CHALLENGE, TokenCheck
from accelscope.agent.http import TEXT, Deferred, Request, Response, error_response
from accelscope.agent.responses import Body, Responses
from accelscope.agent.web.context import LOCAL, Machine, PageError, View, ViewContext, distinct
from accelscope.history.recorder import HistoryRecorder
from accelscope.history.remote import RemoteHistory
from accelscope.sampling.nodes import NOT_ASKED_YET, PolledNodes

FORM_PATHS = ("/sign-in", "/sign-out")
_VIEWS = ("/", "/card", "/usage", "/usage.csv")
_ASSETS = {
    "/assets/page.css": "text/css; charset=utf-8",
    "/assets/page.js": "text/javascript; charset=utf-8",
    "/assets/icon.svg": "image/svg+xml",
}
PAGE_PATHS = (*_VIEWS, *_ASSETS, *FORM_PATHS)
_HTML = "text/html; charset=utf-8"
_HEADERS = (
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Referrer-Policy: same-origin",
)
# Where a browser may be sent after signing in: a view, relative to the sign-in form.
_DESTINATION = re.compile(r"(?:card|usage|usage\.csv)(?:\?[\w%&=+:.~-]*)?", re.ASCII)
_NO_PAGE = """\
This agent has no web page, because the Python package Jinja2 is not installed.
accelscope.pyz does not include it. Install accelscope with pip, or add Jinja2 to this Python.

These routes work without it:
/metrics
/monitor/snapshot
/instances/NAMESPACE/NAME/metrics
/healthz
/readyz
"""


class Site:
    """The web page. It only reads, and draws every view off the event loop."""

    def __init__(
        self,
        recorder: HistoryRecorder,
        fleet: PolledNodes | None,
        token: TokenCheck | None,
        banner: str | None,
    ) -> None:
        self._recorder = recorder
        self._fleet = fleet
        self._histories = {a.name: RemoteHistory(a) for a in fleet.agents} if fleet else {}
        self._token = token
        self._banner = banner

    def __call__(self, request: Request, responses: Responses) -> Response | Deferred:
        """Answers a request for one of PAGE_PATHS."""
        if request.path in _ASSETS:  # The sign-in form needs them, and they hold no data.
            return Response(_asset(request.path), _ASSETS[request.path], headers=_HEADERS)
        if request.path in FORM_PATHS:
            return self._sign(request)
        if self._token and not self._token.accepts(request):
            here = request.path[1:] + (f"?{request.query}" if request.query else "")
            return _sign_in_form(here, is_wrong=False)
        parameters = dict(parse_qsl(request.query, errors="replace"))
        context = ViewContext(self._machines(responses), parameters, time.time())
        frame = {
            "banner": self._banner,
            "is_signed_in": bool(self._token and self._token.is_signed_in(request)),
            "now": context.now,
            "path": request.path,
            "shows_commands": responses.options.show_commands,
        }
        return Deferred(lambda: _view(request.path, context, frame))

    def _machines(self, responses: Responses) -> list[Machine]:
        snapshot = responses.snapshot or responses.outage or NOT_ASKED_YET
        here = Machine(LOCAL, snapshot, self._recorder.history, None, self._recorder.stopped)
        nodes = self._fleet.latest() if self._fleet else ()
        others = (
            Machine(n.name, n.snapshot, self._histories[n.name], n.last_answer) for n in nodes
        )
        return distinct([here, *others])

    def _sign(self, request: Request) -> Response | Deferred:
        if self._token is None or request.method != "POST":
            return _redirect("")
        if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
            return error_response(HTTPStatus.FORBIDDEN, "the form was sent from another site")
        if request.path == "/sign-out":
            return _redirect("", self._token.sign_out_header(request))
        form = dict(parse_qsl(request.body.decode("latin-1"), errors="replace"))
        if not self._token.is_token(form.get("token", "")):
            return _sign_in_form(form.get("next", ""), is_wrong=True)
        return _redirect(form.get("next", ""), self._token.sign_in_header(request))


def _view(path: str, context: ViewContext, frame: Mapping[str, object]) -> Response:
    # Imported here, so that an agent whose page nobody opens does not load the views.
    from accelscope.agent.web.card import card_view
    from accelscope.agent.web.fleet import fleet_view
    from accelscope.agent.web.usage import usage_download, usage_view

    try:
        if path == "/usage.csv":
            return usage_download(context)
        view = {"/": fleet_view, "/card": card_view, "/usage": usage_view}[path](context)
    except PageError as error:
        values: dict[str, object] = {"heading": error.status.phrase, "why": str(error)}
        return _page(View("error.html", values, None), frame, error.status)
    return _page(view, frame, HTTPStatus.OK)


def _sign_in_form(destination: str, is_wrong: bool) -> Deferred:
    values = {"next": _checked_destination(destination), "is_wrong": is_wrong}
    view = View("sign_in.html", values, None)
    return Deferred(lambda: _page(view, {"banner": None}, HTTPStatus.UNAUTHORIZED, CHALLENGE))


def _page(view: View, frame: Mapping[str, object], status: HTTPStatus, *headers: str) -> Response:
    try:
        from accelscope.agent.web.rendering import render
    except ModuleNotFoundError as error:
        if error.name not in ("jinja2", "markupsafe"):
            raise
        return Response(Body(_NO_PAGE.encode()), TEXT, status, headers)
    values = {**frame, **view.values, "refresh_seconds": view.refresh_seconds}
    return Response(Body(render(view.template, values)), _HTML, status, (*_HEADERS, *headers))


def _redirect(destination: str, *headers: str) -> Response:
    location = f"Location: ./{_checked_destination(destination)}"
    return Response(Body(b""), TEXT, HTTPStatus.SEE_OTHER, (location, *headers))


def _checked_destination(text: str) -> str:
    return text if _DESTINATION.fullmatch(text) else ""


@cache
def _asset(path: str) -> Body:
    return Body(resources.files("accelscope.agent.web").joinpath(path[1:]).read_bytes())
