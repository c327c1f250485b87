"""What the web page's views say, read without a browser."""

import contextlib
import csv
import html
import re
import socket
import subprocess
import sys
import time
from dataclasses import fields, replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelscope.agent.web.card import card_view
from accelscope.agent.web.charts import DAY, Period, Scale, Span, Step, round_up, trace
from accelscope.agent.web.context import Machine, ViewContext
from accelscope.agent.web.fleet import fleet_view
from accelscope.agent.web.rendering import render
from accelscope.model.absent import Absent, Reason
from accelscope.sampling import recording
from agent.harness import Agent, one_card, refusing, serving
from support import environment, eventually
from tools.zipapp import build

BUSY = {"memory_bytes": "20 GiB", "sm_percent": 60}


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def page_with(agent, path, *texts):
    def attempt():
        page = agent.get(path).body.decode()
        return all(text in words(page) for text in texts) and page

    return eventually(attempt)


def states(page):
    return re.findall(r'(?s)class="state"><span[^>]*>(.*?)<.*?>(\w+:\d+)<', page)


def test_a_line_stops_at_a_gap():
    steps = [Step(10, 20, 50), Step(20, 30, 0), Step(60, 70, 100)]
    drawn = trace(steps, Period(0, 100), Scale(100, str))
    assert drawn.line == "M10.0,50.0 15.0,50.0 25.0,100.0 30.0,100.0M60.0,0.0 65.0,0.0 70.0,0.0"
    assert drawn.gaps == [Span(0, 10), Span(30, 30), Span(70, 30)]
    assert trace([], Period(0, 100), Scale(100, str)) == ("", "", [Span(0, 100)])


@settings(max_examples=50)
@given(st.floats(0, 4e9), st.floats(1, 3000 * DAY), st.floats(1e-9, 1e15))
def test_an_axis_has_few_ticks_in_order_and_covers_its_values(since, seconds, value):
    positions = [tick.position for tick in Period(since, since + seconds).ticks()]
    assert len(positions) <= 8 and all(left < right for left, right in pairwise(positions))
    assert len(positions) >= 2 or seconds < 3600
    assert value <= round_up(value) <= 1.51 * value


@pytest.mark.slow
def test_any_figure_of_any_demo_card_can_be_absent():
    why = Absent(Reason.DRIVER_ERROR, "it failed")

    def without_each_figure(item):
        names = [field.name for field in fields(item) if "Absent" in field.type]
        yield from (replace(item, **{name: why}) for name in names)
        yield replace(item, **dict.fromkeys(names, why))

    with recording.demo() as frames:
        snapshot = next(iter(frames))
    for whole in snapshot.accelerators:
        cards = list(without_each_figure(whole))
        for first in whole.processes[:1]:
            cards += [replace(whole, processes=(p,)) for p in without_each_figure(first)]
        for card in cards:
            machine = Machine("", replace(snapshot, accelerators=(card,), host=why), None)
            context = ViewContext([machine], {"id": card.id}, 0)
            for view in (fleet_view(context), card_view(context)):
                frame = {"banner": None, "is_signed_in": False, "now": 0, "path": "/"}
                frame |= {"shows_commands": True, "refresh_seconds": 2}
                page = render(view.template, frame | view.values).decode()
                # Either its process list or its memory can show that a card is empty.
                if whole.processes or card.processes == card.memory_used_bytes == why:
                    assert states(page)[0][0] != "Free"
                assert not re.search(r"None|absent \(", page)


@pytest.mark.slow
def test_free_cards_come_first_and_only_where_that_is_established(simulate, tmp_path):
    unlisted = [refusing("*RunningProcesses*", 999), refusing("*GetMemoryInfo*", 999)]
    here = simulate(hostname="busy", **one_card(BUSY | {"user": "carol", "slurm_job": 77}))
    cards = [{"lost": True}, {"processes": [BUSY]}, {}]
    mixed = simulate(hostname="mixed", nvidia={"cards": cards})
    hidden = simulate(hostname="hidden", nvidia={"cards": [{}], "faults": unlisted})
    (token := tmp_path / "token").write_text("secret")
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(serving(m, "--token-file", token)) for m in (hidden, mixed)]
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        ports = [closed.getsockname()[1], *(node.port for node in nodes)]
        (tmp_path / "nodes").write_text("".join(f"127.0.0.1:{port}\n" for port in ports))
        flags = ("--nodes", tmp_path / "nodes", "--nodes-token-file", token)
        hub = stack.enter_context(serving(here, *flags))
        page = page_with(hub, "/", "1 of 3 free", "Lost", "Unknown", "carol 20.0 GiB", "job 77")
        titles = [words(title) for title in re.findall("<h2>(.*)</h2>", page)]
        assert titles == ["mixed", "busy", "hidden", f"127.0.0.1:{ports[0]}"]
        assert states(page) == [
            ("Free", "nvidia:2"),
            ("In use", "nvidia:1"),
            ("Lost", "nvidia:0"),
            ("In use", "nvidia:0"),
            ("Unknown", "nvidia:0"),
        ]
        page_with(hub, "/", "Unreachable", "Connection refused")
        page_with(
            hub, "/usage", "alice", "carol", "≥", f"{ports[0]} is unreachable and not counted"
        )
        assert b"1 of 4 nodes not counted" in hub.get("/usage.csv").body

        card = html.unescape(re.search(r'href="(card\?[^"]*)"', page)[1])
        page_with(hub, f"/{card}", "nvidia:2 on mixed", "No process", "mean about 34°C")
        nodes[1].process.terminate()
        page = page_with(hub, "/", "2 unreachable", "Last answered")
        assert "Free" not in dict(states(page))
        page_with(hub, f"/{card}", "the node does not answer", "not being read now")


@pytest.mark.slow
def test_an_agent_that_its_own_nodes_file_names_is_counted_once(simulate, tmp_path):
    machine = simulate(**one_card(BUSY))
    with serving(machine) as again, serving(simulate(hostname="other", **one_card())) as other:
        again.snapshot()
        other.snapshot()
        (tmp_path / "nodes").write_text(f"127.0.0.1:{again.port}\n127.0.0.1:{other.port}")
        with serving(machine, "--nodes", tmp_path / "nodes") as hub:
            page = page_with(hub, "/", "Free cards 1 of 2", "Nodes 2", "other", "alice")
            assert [state for state, _ in states(page)] == ["Free", "In use"]


@pytest.fixture(scope="module")
def demo():
    with serving(None, "--demo") as agent:
        agent.scrape()
        yield agent


@pytest.mark.slow
def test_the_table_the_chart_and_the_download_agree(demo):
    since, until = (time.gmtime(time.time() - days * DAY) for days in (20, 3))
    query = time.strftime("since=%Y-%m-%d", since) + time.strftime("&until=%Y-%m-%d", until)
    page = demo.get(f"/usage?{query}").body.decode()
    download = demo.get("/" + html.unescape(re.search(r'href="(usage\.csv[^"]*)"', page)[1]))
    rows = csv.DictReader(download.body.decode().splitlines())
    held = {row["name"]: float(row["heldSeconds"]) / 3600 for row in rows}["alice"]
    in_table = re.search(r"Peak memory.*? alice ([\d,.]+) ", words(page))[1]
    in_chart = re.findall(r"<title>alice: ([\d.]+) card-hours", page)
    assert held > 10 and float(in_table.replace(",", "")) == pytest.approx(held, rel=0.01)
    assert sum(map(float, in_chart)) == pytest.approx(held, rel=0.01)


@pytest.mark.slow
def test_every_choice_can_be_drawn_and_a_year_has_a_gap(demo):
    card = f"/card?id={demo.snapshot()['accelerators'][0]['id']}"
    paths = [f"{card}&range={name}" for name in ("1h", "6h", "7d", "30d")]
    paths += [f"{card}&at={at}" for at in ("3d", "02:00", "1970-01-01", "9999-01-01")]
    paths += [f"/usage?period={name}" for name in ("1d", "7d", "month", "last-month", "1y")]
    paths += [f"/usage?by={by}&chart=energy" for by in ("job", "pod", "container", "card")]
    paths += ["/usage?since=1970-01-01&until=9999-01-01", "/usage?since=1s", "/usage?until=900d"]
    assert [path for path in paths if demo.get(path).status != 200] == []
    year = demo.get(f"{card}&range=1y").body.decode()
    assert float(re.search(r'class="gap" x="0(?:\.0)?%" width="([\d.]+)%"', year)[1]) > 85


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/card", 404, "no card with the id"),
        ("/card?id=%ff%00&node=other.example", 404, "does not read the node"),
        ("/card?range=2y", 400, "is not one of 1h, 6h"),
        ("/card?at=soon", 400, "at: 'soon' is not a time"),
        ("/usage?by=colour", 400, "is not one of user"),
        ("/usage.csv?since=1h&until=2h", 400, "must start before it ends"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_why(demo, path, status, message):
    response = demo.get(path)
    assert response.status == status and message in words(response.body.decode())
    assert "default-src 'none'" in response.getheader("Content-Security-Policy")


@pytest.mark.slow
def test_without_a_history_the_card_is_still_shown_and_commands_never_are(simulate):
    machine = simulate(**one_card(BUSY | {"command": ["python", "--key", "hunter2"]}))
    with serving(machine, "--no-history") as agent:
        card = agent.snapshot()["accelerators"][0]["id"]
        page = page_with(agent, f"/card?id={card}", "--no-history", "alice 20.0 GiB 60% python")
        assert "hunter2" not in page + page_with(agent, "/", "alice")
        page_with(agent, "/usage", "--no-history")
        assert agent.get("/card?id=none").status == 404


@pytest.mark.slow
def test_a_page_that_is_slow_to_draw_does_not_hold_up_a_scrape():
    setup = """
import sys, threading
from accelscope.agent.web import rendering
rendering.render = lambda *_: print("drawing", file=sys.stderr) or threading.Event().wait()
"""
    with (
        serving(None, "--demo", setup=setup) as agent,
        contextlib.closing(agent.connect()) as visitor,
    ):
        visitor.request("GET", "/")
        eventually(lambda: agent.logged("drawing"))
        agent.wait_for_readings(2)


@pytest.mark.slow
def test_the_zipapp_has_the_page_only_where_jinja2_is_installed(simulate, tmp_path):
    build(pyz := tmp_path / "accelscope.pyz")
    env = environment(simulate(**one_card(BUSY)))
    for flags, text in (("-IS", "Jinja2 is not installed"), ("-I", "alice 20.0 GiB")):
        command = [sys.executable, flags, pyz, "serve", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                agent = Agent(process, None, None)
                agent.scrape()
                page_with(agent, "/", text)
                assert agent.get("/assets/page.css").status == 200
            finally:
                process.terminate()
            assert agent.end() == 0
