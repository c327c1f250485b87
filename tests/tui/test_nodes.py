"""`top URL...` against real agents on loopback."""

import contextlib
import gzip
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from accelscope.sampling.recording import demo
from accelscope.sampling.remote import AgentClient
from accelscope.tui.sources import Live
from accelscope.tui.state import ScreenState
from agent.harness import certificate, one_card, serving
from screens import in_a_loop, opened
from support import ACCELSCOPE, run
from terminals import pane

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@in_a_loop
async def test_nodes_are_shown_together_and_a_dead_or_silent_one_is_marked(simulate):
    first = simulate(hostname="east", **one_card({"user": "alice"}, temperature_celsius=61))
    second = simulate(hostname="west", thead={"cards": [{"processes": [{"user": "bob"}]}]})
    with serving(first) as east, serving(second) as west, silent_port() as silent:
        agents = [
            AgentClient(f"127.0.0.1:{port}", 3, None, None)
            for port in (east.port, silent, west.port)
        ]
        source = Live([agent.name for agent in agents], 0.2, lambda snapshot: snapshot)
        with source.polling(agents):
            async with opened(source, size=(120, 30)) as screen:
                await screen.until("61°C")
                await screen.until("west PPU 0")
                await screen.until(f"127.0.0.1:{silent} is unreachable (timed_out)")
                assert "2 of 3 nodes" in screen.text
                assert [row.split()[0] for row in screen.rows()] == ["east", "west"]
                east.process.terminate()
                await screen.until(f"127.0.0.1:{east.port} is unreachable")
                assert "61°C" not in screen.text
                assert "alice" not in screen.text
                assert "west PPU 0" in screen.text


def test_an_agent_that_serves_a_recording_is_not_called_live():
    with serving(None, "--demo") as agent:
        agent.snapshot()
        url = f"127.0.0.1:{agent.port}"
        assert run(None, "top", url).stdout.startswith("REPLAY")
        with pane(None, [*ACCELSCOPE, "top", url]) as top:
            top.until("REPLAY 1s")


def test_the_command_speaks_tls_with_a_token_and_sends_no_signals(simulate, tmp_path):
    chain, key = certificate(tmp_path)
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbfsesame\r\n")
    flags = ("--tls-cert", chain, "--tls-key", key, "--token-file", token)
    trust = ssl.create_default_context(cafile=chain)
    with serving(simulate("demo"), *flags, tls=trust, token="sesame") as agent:
        agent.snapshot()
        url = f"https://127.0.0.1:{agent.port}"
        assert "CERTIFICATE_VERIFY_FAILED" in run(None, "top", url).stderr
        done = run(None, "top", url, "--ca-file", chain)
        assert (done.returncode, "give its token with --token-file" in done.stderr) == (1, True)
        with pane(
            None, [*ACCELSCOPE, "top", url, "--ca-file", chain, "--token-file", token]
        ) as top:
            top.until("pod ml/train-0")
            top.press("k")
            top.until("signals to processes on other nodes")


@pytest.mark.parametrize(
    ("status", "body", "detail"),
    [
        (200, gzip.compress(b"<html>"), "no snapshot"),
        (200, gzip.compress(b'{"schema": 2}'), "schema 2"),
        (200, gzip.compress(bytes(65 << 20)), "limit of 64 MiB"),
        (302, b"", "HTTP 302"),
    ],
    ids=["page", "newer", "bomb", "redirect"],
)
def test_an_answer_that_is_no_snapshot_is_named(status, body, detail):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        answering = threading.Thread(target=server.handle_request)
        answering.start()
        why = AgentClient(f"http://127.0.0.1:{server.server_port}/", 60, None, None).snapshot()
        answering.join()
    assert (why.reason, detail in why.detail) == ("invalid_data", True)


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "127.0.0.1:port", "http://", "a b"])
def test_a_bad_url_is_wrong_usage(url):
    done = run(None, "top", url)
    assert (done.returncode, repr(url) in done.stderr) == (2, True)


def test_a_reading_that_is_fetched_twice_is_charted_once():
    state, recording = ScreenState(["east", "west"]), demo()
    for number in (0, 0, 0, 3, 3):
        state.update("east", recording.reading(number))
    assert len(state.chosen.history.newest("power_usage_watts", 9)) == 2
    assert (state.chosen.spacing, [name for name, _ in state.failures()]) == (3, ["west"])
