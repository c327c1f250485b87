"""The HTTP server, its guards and its flags."""

import asyncio
import contextlib
import gzip
import json
import math
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import pytest

from accelscope.agent import server
from accelscope.agent.http import error_response
from agent.harness import CARD, Scrape, certificate, has_cards, one_card, serving
from support import PATIENCE, eventually, run, text, why

pytestmark = pytest.mark.slow_after_first

PRIVATE = ("/metrics", "/monitor/snapshot", "/instances/ml/train-0/metrics")


@pytest.fixture(scope="module")
def agent():
    with serving(None, "--demo", "--interval", 1000) as running:
        running.scrape()
        yield running


def connection(agent):
    return socket.create_connection(("127.0.0.1", agent.port), PATIENCE)


def exchange(agent, request):
    with connection(agent) as client, client.makefile("rb") as answer:
        client.sendall(request)
        return answer.read()


def test_routes_and_content_types(agent):
    kinds = [agent.get(path).getheader("Content-Type") for path in PRIVATE]
    assert kinds == ["text/plain; version=0.0.4; charset=utf-8", *["application/json"] * 2]
    for path in ("/", "/healthz", "/readyz", "/metrics?x=1", "/instances/%6dl/train-0/metrics"):
        assert agent.get(path).status == 200
    for path in ("/nothing", "/instances/ml/nobody/metrics", "/instances/ml/%ff%00/metrics"):
        assert agent.get(path).status == 404
    assert agent.snapshot()["source"] == "recording"
    assert agent.logged("DEMO")


@pytest.mark.parametrize(
    ("offer", "is_packed"),
    [("gzip", True), ("br, GZip;q=0.5", True), ("*", True), ("gzip; q=0", False), ("br", False)],
)
def test_gzip_where_the_client_takes_it(agent, offer, is_packed):
    for path in PRIVATE:
        response = agent.get(path, {"Accept-Encoding": offer})
        assert response.getheader("Content-Encoding") == ("gzip" if is_packed else None)
        assert (gzip.decompress if is_packed else bytes)(response.body) == agent.get(path).body


def test_one_connection_serves_many_requests(agent):
    answer = exchange(agent, b"HEAD /metrics HTTP/1.1\r\n\r\nGET /healthz HTTP/1.0\n\n")
    assert answer.count(b"HTTP/1.1 200 OK") == 2
    assert answer.endswith(b"\r\n\r\nok\n") and b"# HELP" not in answer


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"hello\r\n\r\n", 400),
        (b"GET /metrics HTTP/1.1\r\nno colon\r\n\r\n", 400),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", 405),
        (b"GET /metrics HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n", 413),
        (b"GET /" + b"a" * 100_000 + b" HTTP/1.1\r\n\r\n", 431),
        (b"GET /metrics HTTP/1.1\r\n" + b"A: b\r\n" * 5000 + b"\r\n", 431),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_with_a_reason(agent, request_bytes, status):
    head, _, body = exchange(agent, request_bytes).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d" % status)
    assert json.loads(body)["error"]
    assert agent.get("/healthz").status == 200


@pytest.mark.parametrize("limit", [128, 4])
def test_fifty_scrapers_at_once_all_get_an_answer(simulate, limit):
    with serving(simulate("demo"), "--max-connections", limit, "--interval", 1000) as agent:
        expected = agent.scrape().text.encode()
        with ThreadPoolExecutor(50) as pool:
            answers = list(pool.map(agent.get, ["/metrics"] * 50))
    assert {(answer.status, answer.body) for answer in answers} == {(200, expected)}


def test_silent_clients_make_room_at_the_limit():
    flags = ("--demo", "--max-connections", 2, "--client-timeout", 10_000)
    with serving(None, *flags) as agent, connection(agent) as first, connection(agent):
        assert agent.get("/healthz").status == 200
        assert first.recv(1) == b""


@pytest.mark.slow
def test_a_queue_of_silent_clients_does_not_get_the_usual_grace(monkeypatch):
    monkeypatch.setattr(server, "_SLOW_GRACE_SECONDS", math.inf)

    async def ask(listener):
        limits, answer = server.Limits(4, 10_000), error_response(HTTPStatus.GONE, "answered")
        running = asyncio.create_task(
            server.Server(listener, None, limits, lambda _: answer, print).run()
        )
        with socket.create_connection(listener.getsockname()) as client:
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            client.setblocking(False)
            reply = await asyncio.wait_for(running.get_loop().sock_recv(client, 12), PATIENCE)
        running.cancel()
        return reply

    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as idle:
        for _ in range(40):
            idle.enter_context(socket.create_connection(listener.getsockname()))
        assert asyncio.run(ask(listener)) == b"HTTP/1.1 410"


def test_a_client_that_trickles_its_request_is_dropped():
    with serving(None, "--demo", "--client-timeout", 0.5) as agent, connection(agent) as client:

        def is_dropped():
            try:
                client.sendall(b"a")
            except ConnectionError:
                return True

        assert eventually(is_dropped)


@pytest.mark.slow
def test_a_client_that_never_reads_is_dropped_and_holds_up_nobody():
    with serving(None, "--demo", "--client-timeout", 2) as agent, connection(agent) as client:
        agent.scrape()
        client.sendall(b"GET /metrics HTTP/1.1\r\n\r\n" * 2000)
        assert agent.get("/healthz").status == 200
        client.setblocking(False)

        def is_dropped():
            with contextlib.suppress(BlockingIOError):
                try:
                    client.send(b"\n")
                except ConnectionError:
                    return True

        assert eventually(is_dropped)


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved", [b"s3cret\n", b"\xef\xbb\xbfs3cret\r\n", "s3cret".encode("utf-16")]
)
def test_tls_and_the_token(tmp_path, saved):
    cert, key = certificate(tmp_path)
    (tmp_path / "token").write_bytes(saved)
    flags = ("--demo", "--tls-cert", cert, "--tls-key", key, "--token-file", tmp_path / "token")
    with serving(
        None, *flags, tls=ssl.create_default_context(cafile=cert), token="s3cret"
    ) as agent:
        agent.scrape()
        for path in PRIVATE:
            assert agent.get(path, {"Authorization": "bearer s3cret"}).status == 200
            for wrong in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer s3cr\xe9t"):
                refused = agent.get(path, {"Authorization": wrong} if wrong else {})
                assert refused.status == 401 and refused.getheader("WWW-Authenticate")
        assert agent.get("/healthz", {}).status == agent.get("/readyz", {}).status == 200
        assert agent.get("/metrics", {"Connection": "close"}).status == 401
        with contextlib.suppress(ConnectionResetError):
            assert b"HTTP" not in exchange(agent, b"GET /metrics HTTP/1.1\r\n\r\n")
        assert agent.get("/healthz").status == 200
    assert agent.log[0].startswith("listening on https://127.0.0.1:")
    assert not agent.logged("s3cret")


@pytest.mark.slow
def test_command_lines_are_left_out_unless_asked_for(simulate):
    machine = simulate(one_card({"command": ["train", "--key=hunter2"], "directory": "/hunter2"}))
    with serving(machine) as agent:
        snapshot = agent.snapshot()
        assert "hunter2" not in json.dumps(snapshot) + agent.scrape().text
    assert why(snapshot["accelerators"][0]["processes"][0], "command") == "not_requested"
    with serving(machine, "--show-commands") as agent:
        assert "hunter2" in agent.snapshot()["accelerators"][0]["processes"][0]["command"]


@pytest.mark.slow
def test_a_recording_is_served_in_a_loop_with_its_capabilities(simulate, tmp_path):
    machine = simulate(nvidia={"cards": [{}, {}], "missing": ["nvmlDeviceGetProcess*Utilization*"]})
    text(machine, "record", tmp_path / "r", "--count", 2, "--interval", 0.5)
    with serving(None, "--replay", tmp_path / "r", "--device", 1) as agent:
        agent.wait_for_readings(3)
        scrape = agent.scrape(has_cards(1))
    assert scrape.capability(1) == {"memory": "", "cores": "no_symbol"}
    assert scrape.value("accelscope_agent_info", source="recording") == 1


@pytest.mark.parametrize("where", [1, 2], ids=["middle", "end"])
@pytest.mark.slow
def test_a_damaged_part_of_a_recording_is_logged_once(simulate, tmp_path, where):
    lines = [json.dumps(json.loads(text(simulate(one_card()), "--json")))] * 2
    lines.insert(where, lines[0][:100])
    (tmp_path / "r").write_text("\n".join(lines))
    with serving(None, "--replay", tmp_path / "r") as agent:
        agent.wait_for_readings(6)
    assert len(agent.logged("cut off or damaged")) == 1


def test_a_machine_with_no_card_is_ready(simulate):
    with serving(simulate(hostname="bare")) as agent:
        scrape = agent.scrape()
        assert agent.get("/readyz").status == 200
    assert not scrape.find(f"{CARD}info") + scrape.find("accelscope_backend_up")


def test_before_the_first_reading_it_is_alive_and_not_ready(simulate):
    machine = simulate(nvidia={"cards": [{}], "faults": [{"symbol": "load", "action": "hang"}]})
    with serving(machine, "--timeout", 10_000) as agent:
        statuses = [agent.get(path).status for path in ("/healthz", "/readyz", *PRIVATE)]
        (sample,) = Scrape(agent.get("/metrics").body.decode()).samples
    assert statuses == [200, 503, 200, 503, 503]
    assert (sample.name, sample.value) == ("accelscope_agent_ready", 0)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--listen 9479", 2, "not HOST:PORT"),
        ("--listen 127.0.0.1:70000", 2, "not HOST:PORT"),
        ("--compat nvml", 2, "not one of gpustack, dcgm"),
        ("--max-workloads 0", 2, "not a whole number"),
        ("--tls-key key.pem", 2, "needs --tls-cert"),
        ("--device 9", 2, "there is no card '9'"),
        ("--token-file missing", 1, "No such file"),
        ("--token-file empty", 1, "is empty"),
        ("--token-file key.pem", 1, "one word"),
        ("--token-file large", 1, "over 4096 bytes"),
        ("--tls-cert missing", 1, "No such file"),
        ("--tls-cert cert.pem", 1, "no PEM certificate and key"),
        ("--tls-cert cert.pem --tls-key other/key.pem", 1, "does not belong"),
        ("--tls-cert cert.pem --tls-key locked.pem", 1, "is encrypted"),
    ],
)
def test_bad_flags_name_the_cause(files, flags, status, cause):
    done = run(None, "serve", "--demo", "--listen", "127.0.0.1:0", *flags.split(), cwd=files)
    assert done.returncode == status
    assert cause in done.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "other").mkdir()
    (folder / "empty").write_text(" \n")
    (folder / "large").write_text("a" * 5000)
    certificate(folder)
    certificate(folder / "other")
    lock = "openssl pkey -in key.pem -aes128 -passout pass:word -out locked.pem"
    subprocess.run(lock.split(), cwd=folder, check=True)
    return folder


def test_a_port_in_use_is_named(agent):
    done = run(None, "serve", "--demo", "--listen", f"127.0.0.1:{agent.port}")
    assert done.returncode == 1
    assert f"cannot listen on 127.0.0.1:{agent.port}: Address already in use" in done.stderr
