"""The history and the cards of real agents on loopback, over their routes and from the commands."""

import asyncio
import contextlib
import csv
import io
import json
import os
import socket
import threading
from types import SimpleNamespace

import pytest

from accelscope.agent.http import TEXT, Deferred, Response
from accelscope.agent.responses import Body
from accelscope.agent.server import Limits, Server
from accelscope.cli.node_flags import local_client
from accelscope.cli.shared_flags import LOCAL_AGENT
from accelscope.history.answers import NoReading
from accelscope.history.remote import RemoteHistory, Unanswered
from accelscope.host import sockets
from accelscope.sampling.nodes import MAX_NODES, read_nodes_file
from accelscope.sampling.remote import AgentClient
from agent.harness import one_card, serving
from history.readings import HOUR, T0, card, process, recorded, steady, write
from history.test_commands import STEP, at, night, recording
from support import cards, eventually, run, text, valid, why

IDLER = {"user": "alice"}


def url(agent):
    return f"127.0.0.1:{agent.port}"


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    """Two agents with the same night as their history."""
    path = recording(tmp_path_factory.mktemp("night") / "rec", night())
    with serving(None, "--replay", path) as east, serving(None, "--replay", path) as west:
        yield east, west


@pytest.fixture
def dead():
    """An address of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def nodes_file(folder, *urls):
    (folder / "nodes").write_text("# The lab\n" + "".join(f"{each}\n" for each in urls))
    return folder / "nodes"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_nodes_file_reads_as_editors_save_it(tmp_path, encoding):
    lines = "# Café\r\n\r\n  gpu-1  # the old one\r\nhttps://gpu-2:9\r\nGPU-1:9479\r\n[::1]:8"
    (path := tmp_path / "nodes").write_bytes(lines.encode(encoding))
    assert read_nodes_file(str(path)) == ["gpu-1", "https://gpu-2:9", "[::1]:8"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gpu-1\ngpu-2 gpu-3\n", "line 2: 'gpu-2 gpu-3' is not like HOST"),
        ("gpu-1,gpu-2\n", "line 1"),
        ("# nothing\n", "names no node"),
        ("".join(f"n{n}\n" for n in range(MAX_NODES + 1)), "more than the limit of 256 nodes"),
        ("#" * (2 << 20), "is over 1 MiB"),
    ],
    ids=["space", "comma", "empty", "many", "large"],
)
def test_a_bad_nodes_file_is_refused_with_its_cause(tmp_path, content, message):
    (path := tmp_path / "nodes").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_nodes_file(str(path))


@pytest.mark.slow
def test_the_remote_reader_answers_as_the_local_one(agents):
    local = recorded(night(), STEP)
    remote = RemoteHistory(AgentClient(url(agents[0]), 60, None, None))
    for method, *arguments in [
        ("coverage",),
        ("usage", None, None, "job"),
        ("usage", T0 + 0.5, T0 + HOUR, "card"),
        ("timeline", T0 - HOUR, T0 + 3 * HOUR, "user", HOUR),
        ("series", "card-1", T0 - HOUR, T0 + 3 * HOUR, 12),
        ("snapshot_at", T0 + HOUR),
        ("reading_before", T0 + HOUR),
        ("reading_after", T0 + 3 * HOUR),
    ]:
        assert getattr(remote, method)(*arguments) == getattr(local, method)(*arguments), method
    with pytest.raises(NoReading) as gap:
        remote.snapshot_at(T0 - HOUR)
    assert (gap.value.before, gap.value.after) == (None, T0)
    with pytest.raises(Unanswered, match="more than 1000 steps"):
        remote.timeline(T0, T0 + HOUR, "user", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("usage?sinse=1", 400, "there is no parameter 'sinse'"),
        ("usage?by=user&by=job", 400, "by is given twice"),
        ("usage?by=team", 400, "is not one of user"),
        ("usage?since=nan", 400, "is not a Unix time"),
        ("usage?since=1h&until=2h", 400, "since is not before until"),
        ("series?card=card-1&since=1h&points=1001", 400, "from 1 to 1000"),
        ("timeline?since=7d", 400, "step is missing"),
        ("snapshot?at=5", 404, "the nearest one is at"),
        ("everything", 404, "/history/usage"),
    ],
)
def test_a_bad_query_gets_its_cause(agents, path, status, message):
    response = agents[0].get(f"/history/{path}")
    assert response.status == status
    assert message in json.loads(response.body)["error"]


@pytest.mark.slow
def test_usage_is_summed_over_nodes_and_a_missing_one_is_named(agents, dead, tmp_path):
    east, west = map(url, agents)
    again = east.replace("127.0.0.1", "localhost")
    usage = ("usage", "--since", at(0), "--nodes", nodes_file(tmp_path, east, dead, west, again))
    as_json, as_csv, table = (run(None, *usage, *form) for form in (["--json"], ["--csv"], []))
    for done in (as_json, as_csv, table):
        assert done.returncode == 1
        assert dead in done.stderr
    document = json.loads(as_json.stdout)
    alice = next(row for row in document["rows"] if row["name"] == "alice")
    assert (alice["heldSeconds"], alice["peakMemoryBytes"]) == (6 * HOUR, 2 << 30)
    assert [bool(node["unreachable"]) for node in document["nodes"]] == [False, True, False, False]
    assert document["nodes"][3]["sameAs"] == east
    assert document["rowsIncomplete"]["detail"] == f"1 of 3 nodes not counted: {dead}"
    assert all(dead in row["notes"] for row in csv.DictReader(io.StringIO(as_csv.stdout)))
    assert "2 of 3 nodes" in table.stdout
    assert f"{dead} is unreachable and not counted" in table.stdout
    assert run(None, "usage", dead).stdout == ""


@pytest.mark.slow
def test_the_past_of_one_node_or_of_several(agents, dead):
    east, west = map(url, agents)
    assert valid(json.loads(text(None, east, "--at", at(HOUR), "--json")))["source"] == "history"
    several = run(None, "--at", at(HOUR), "--json", east, dead, west)
    stamps = [node.get("timestamp") for node in json.loads(several.stdout)["nodes"]]
    assert (several.returncode, stamps) == (1, [at(HOUR), at(HOUR), None])
    assert text(None, "--at", at(3 * HOUR), "--idle", "2h", east, west).count("3h00m") == 2


@pytest.mark.slow
def test_free_cards_come_first_and_no_other_card_is_called_free(simulate, dead, tmp_path):
    busy = simulate(hostname="busy\x1b[2J", **one_card({"user": "bob"}))
    mixed = simulate(hostname="mixed", nvidia={"cards": [{"processes": [IDLER]}, {}]})
    with serving(busy) as first, serving(mixed) as second:
        first.snapshot(), second.snapshot()
        flags = ("--nodes", nodes_file(tmp_path, dead, url(first), url(second)))
        table, as_json = run(None, *flags), run(None, *flags, "--json")
        filtered = run(None, *flags, "--json", "--user", "nobody")
    assert (table.returncode, as_json.returncode) == (1, 1)
    lines = table.stdout.splitlines()
    assert lines[0].startswith("2 of 3 nodes")
    assert lines[0].endswith("1 of 3 cards free")
    assert lines[3].split()[:2] == ["mixed", "1"]
    assert [" free " in line for line in lines[3:6]] == [True, False, False]
    assert "\x1b" not in table.stdout
    assert f"{dead} is unreachable (connection_failed)" in table.stdout
    for done in (as_json, filtered):
        best, other, gone = json.loads(done.stdout)["nodes"]
        assert (best["node"], best["freeCards"], other["freeCards"]) == ("mixed", 1, 0)
        assert [c["availability"]["state"] for c in best["accelerators"]] == ["free", "in_use"]
        assert why(gone, "accelerators") == why(gone, "freeCards") == "connection_failed"


@pytest.mark.slow
def test_all_nodes_up_to_the_limit_are_asked_at_the_same_time(tmp_path):
    """No listener answers before every one of them has been connected to."""
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(MAX_NODES)
        ]

        def answer():
            for link in [listener.accept()[0] for listener in listeners]:
                with link:
                    link.recv(4096)
                    link.sendall(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        urls = (f"127.0.0.1:{each.getsockname()[1]}" for each in listeners)
        done = run(None, "--nodes", nodes_file(tmp_path, *urls), "--timeout", "1m", "--json")
    reasons = [node["unreachable"]["reason"] for node in json.loads(done.stdout)["nodes"]]
    assert reasons == ["stale"] * MAX_NODES


@pytest.mark.slow
def test_a_live_reading_gets_idle_times_from_the_agent_or_its_file(simulate, tmp_path):
    machine = simulate(**one_card(IDLER, utilization_percent=0))
    assert why(cards(machine)[0]["processes"][0], "idleSeconds") == "no_baseline"
    refused = run(machine, "--idle", "1s")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "--idle needs a history: start `accelscope serve`" in refused.stderr
    path = tmp_path / "elsewhere.sqlite"
    with serving(machine, "--history", path) as agent:
        agent.snapshot(lambda s: s["accelerators"][0]["processes"][0]["idleSeconds"] > 1)
        eventually(lambda: agent.json("/history/usage")["rows"])
        for source in (("--agent", url(agent)), ("--agent", f"localhost:{agent.port}")):
            assert cards(machine, *source)[0]["processes"][0]["idleSeconds"] > 1
            assert cards(machine, *source, "--idle", "1h")[0]["processes"] == []
        assert "alice" in text(machine, "--agent", url(agent), "--idle", "1s")
        assert "alice" in text(machine, "--history", path, "--idle", "100ms")
        assert "alice" in text(machine, "usage", "--agent", url(agent))


@pytest.mark.slow
def test_the_history_needs_the_token_and_an_agent_may_keep_none(simulate, tmp_path):
    (token := tmp_path / "token").write_text("sesame\n")
    machine = simulate(**one_card(IDLER, utilization_percent=0))
    flags = ("--token-file", token)
    with serving(machine, *flags, "--no-history", token="sesame") as agent:
        agent.snapshot()
        assert agent.get("/history/idle", headers={}).status == 401
        for question in (["usage"], ["--at", "1s"], ["--idle", "1s"]):
            asked = (*question, "--agent", url(agent))
            assert "--token-file" in run(machine, *asked).stderr
            assert "--no-history" in run(machine, *asked, *flags).stderr


@pytest.mark.slow
def test_a_file_that_cannot_be_read_or_was_left_behind_gives_way_to_the_agent(agents, tmp_path):
    folder = tmp_path / "var/lib/accelscope"
    folder.mkdir(parents=True)
    usage = ("usage", "--since", at(0), "--host-root", tmp_path, "--agent")
    write(folder / "history.sqlite", steady(0, 20, card(process("carol"))))
    assert "carol" in text(None, *usage, "none")
    assert "alice" in text(None, *usage, url(agents[0]))
    (folder / "history.sqlite").write_text("no database" * 100)
    assert "alice" in text(None, *usage, url(agents[0]))
    assert "is not a history" in run(None, *usage, "none").stderr


@pytest.mark.slow
def test_a_plain_reading_sends_no_token_to_the_usual_address(simulate, tmp_path):
    (token := tmp_path / "token").write_text("sesame\n")
    machine = simulate(**one_card(IDLER, utilization_percent=0))
    with serving(
        machine, "--token-file", token, "--history", tmp_path / "h", token="sesame"
    ) as agent:
        agent.snapshot()
        setup = (
            f"from accelscope.cli import shared_flags; shared_flags.LOCAL_AGENT = {url(agent)!r}"
        )
        usual = {
            "setup": setup,
            "env": {"ACCELSCOPE_AGENT": "", "ACCELSCOPE_TOKEN_FILE": str(token)},
        }
        assert why(cards(machine, **usual)[0]["processes"][0], "idleSeconds") == "permission"
        eventually(lambda: cards(machine, "--idle", "1ms", **usual)[0]["processes"])


@pytest.mark.parametrize(
    ("uids", "is_sent", "is_warned"),
    [({0}, 1, 0), ({61_500}, 1, 0), ({4242}, 1, 0), ({0, 1001}, 0, 1), (set(), 0, 0), (None, 1, 0)],
)
def test_another_users_listener_gets_no_token(
    tmp_path, monkeypatch, capsys, uids, is_sent, is_warned
):
    (token := tmp_path / "token").write_text("sesame")
    monkeypatch.setattr(sockets, "listeners_on", lambda port: uids)
    monkeypatch.setattr(os, "geteuid", lambda: 4242)
    usual, named = (SimpleNamespace(agent=a, ca_file=None) for a in (LOCAL_AGENT, "localhost:9479"))
    assert local_client(usual, 1, str(token)).token == ("sesame" if is_sent else None)
    assert local_client(named, 1, str(token)).token == "sesame"
    assert capsys.readouterr().err.count("ordinary user with uid 1001") == is_warned


def test_the_owner_of_a_listener_is_found():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        assert sockets.listeners_on(port) == set()
        held.listen()
        assert sockets.listeners_on(port) == {os.geteuid()}


def test_a_slow_query_delays_no_other_request_and_too_many_are_refused():
    gate = threading.Event()

    def slow():
        gate.wait()
        return Response(Body(b"slow"), TEXT)

    def handler(request):
        return Deferred(slow) if request.path == "/slow" else Response(Body(b"quick"), TEXT)

    async def get(port, path):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        answer = await reader.read()
        writer.close()
        await writer.wait_closed()
        return int(answer.split()[1])

    async def scenario(listener):
        port = listener.getsockname()[1]
        server = asyncio.create_task(Server(listener, None, Limits(99, 99), handler, print).run())
        queries = [asyncio.create_task(get(port, "/slow")) for _ in range(17)]
        refused, _ = await asyncio.wait(queries, return_when=asyncio.FIRST_COMPLETED)
        assert [each.result() for each in refused] == [429]
        assert await get(port, "/metrics") == 200
        gate.set()
        assert sorted(await asyncio.gather(*queries)) == [200] * 16 + [429]
        assert await get(port, "/slow") == 200
        server.cancel()
        await asyncio.wait([server])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(scenario(listener))
