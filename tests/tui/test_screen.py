import asyncio
import itertools
import re
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from wcwidth import wcswidth

import accelscope
from accelscope.model.health import fault, warning
from accelscope.model.snapshot import NO_SOURCE, Activity
from accelscope.sampling.recording import demo, open_recording
from accelscope.tui.details import entries
from accelscope.tui.frame import Status, frame
from accelscope.tui.lines import Painter, width_of
from accelscope.tui.process_list import ProcessTableState
from accelscope.tui.signals import send
from accelscope.tui.sources import LOCAL, Live
from accelscope.tui.state import ScreenState
from accelscope.views.charts import chart, sparkline
from accelscope.views.layout import Terminal
from screens import in_a_loop, live, opened, replayed
from support import GIB, cards, text

pytestmark = pytest.mark.slow_after_first

NASTY = "[bold red]x\n\x1b[2J\x1b]0;t\x07[/]"


def pids(screen):
    return [int(re.search(r"\b4\d{4}\b", row)[0]) - 41000 for row in screen.rows()]


@in_a_loop
async def test_80_by_24_shows_every_card_its_further_figures_and_its_processes(simulate, become):
    async with live(become(simulate("demo"))) as screen:
        await screen.until("rx 3 MiB/s")
        assert re.search(r"GPU 1 .* 71% .* 44.2/79.6 GiB +62°C +431/700 W", screen.text)
        for expected in ("throttled by power cap", "1755/1980 MHz", "gen5 x16", "pod ml/train-0"):
            assert expected in screen.text
        mark = re.search("n/a(.)", screen.line_with("GPU 3"))[1]
        assert f"{mark}unsupported" in screen.text
        await screen.press("left", "c")
        assert "GPU 3" in screen.text
        await screen.press("pagedown")
        await screen.until("unsupported: nvmlDeviceGetUtilizationRates")


@in_a_loop
async def test_16_cards_fit_80_by_24_with_charts_and_processes(simulate, become):
    machine = become(simulate(nvidia={"cards": [{"processes": [{}]}] * 16}))
    async with live(machine) as screen:
        await screen.until(lambda: len(screen.rows()) >= 4)
        assert all(f"GPU {index} " in screen.text for index in range(16))
        assert "busy 0%" in screen.text


@in_a_loop
async def test_devices_are_called_what_their_makers_call_them(simulate, become):
    makers = {"nvidia": "GPU", "thead": "PPU", "hygon": "DCU", "ascend": "NPU", "cambricon": "MLU"}
    machine = become(simulate(**{maker: {"cards": [{}]} for maker in makers}))
    async with live(machine) as screen:
        for maker, word in makers.items():
            await screen.until(f"{maker}:0 {word}")


@in_a_loop
@pytest.mark.slow
async def test_sorting_puts_absent_figures_last_either_way(simulate, become):
    async with live(become(simulate("demo")), size=(120, 40)) as screen:
        assert pids(screen) == [1, 2, 4, 5, 6, 3]
        await screen.press("P")
        assert pids(screen) == [1, 2, 3, 4, 5, 6]
        await screen.press("I")
        assert pids(screen) == [4, 3, 2, 1, 5, 6]
        await screen.press("T")
        assert pids(screen)[0] == 4
        await screen.press("f6", "down", "enter")
        assert (pids(screen), "PID▲" in screen.text) == ([1, 2, 3, 4, 5, 6], True)
        await screen.click("PID")
        assert pids(screen) == [6, 5, 4, 3, 2, 1]


@in_a_loop
@pytest.mark.slow
async def test_filter_search_user_and_card_narrow_the_table(simulate, become):
    async with live(become(simulate("demo"))) as screen:
        await screen.press("backslash", *"SEARCH", "enter")
        assert pids(screen) == [5, 6]
        await screen.press("escape", "backslash", *"q", "enter")  # Typed, and not "quit".
        assert "No process matches" in screen.text
        await screen.press("escape", "u", "down", "enter")
        assert pids(screen) == [1, 4]
        await screen.press("escape", "o", "right")
        assert pids(screen) == [2, 3]
        await screen.press("escape", "slash", *"gmx", "enter", "enter")
        assert "Process 41003 on GPU 1" in screen.text


@in_a_loop
async def test_groups_sum_by_each_owner_and_open_to_their_processes(simulate, become):
    async with live(become(simulate("demo"))) as screen:
        await screen.press("g")
        assert re.search(r"alice +2 +99.6 GiB +97% +30.0 GiB", screen.rows()[0])
        for expected in ("search/embedder-0", "chat-api", "90412"):
            await screen.press("g")
            assert expected in "".join(screen.rows())
        await screen.press("end", "enter")
        assert pids(screen) == [3]


@in_a_loop
@pytest.mark.slow
async def test_the_mouse_chooses_a_card_opens_a_row_and_presses_a_key(simulate, become):
    async with live(become(simulate("demo"))) as screen:
        await screen.click("GPU 2")
        assert "─ GPU 2 · NVIDIA H100" in screen.text
        await screen.click("chat-api", times=2)
        assert "Process 41002" in screen.text
        await screen.press("escape")
        await screen.click("Sort")
        await screen.click("HOST MEM")
        assert "HOST MEM▼" in screen.text
        await screen.click("Help")
        assert "select a card" in screen.text


@in_a_loop
@pytest.mark.slow
async def test_the_cursor_stays_with_its_process_when_the_order_changes(simulate, become):
    rows = [{"memory_bytes": 3 * GIB}, {"memory_bytes": 2 * GIB}, {"memory_bytes": GIB}]
    machine = become(simulate(nvidia={"cards": [{"processes": rows}]}))
    async with live(machine, interval=2) as screen:
        await screen.press("down")
        machine.scenario["nvidia"]["cards"][0]["processes"][1]["memory_bytes"] = 9 * GIB
        machine.update()
        await screen.until(lambda: pids(screen) == [2, 1, 3])
        await screen.press("enter")
        assert "Process 41002" in screen.text


@pytest.mark.parametrize("ascii_only", [False, True])
@in_a_loop
@pytest.mark.slow
async def test_wide_characters_escapes_and_markup_stay_text(simulate, become, ascii_only):
    rows = [{"name": "训练", "command": ["训练模型" * 40]}, {"command": ["python", NASTY]}]
    scenario = {"hostname": NASTY.replace("\n", ""), "users": {"[b]eve": 7}}
    rows = [row | {"user": "[b]eve"} for row in rows]
    machine = become(simulate(**scenario, nvidia={"cards": [{"name": NASTY, "processes": rows}]}))
    async with live(machine, size=(131, 30), ascii_only=ascii_only) as screen:
        assert "[bold red]x\\n\\x1b[2J" in screen.rows()[1]
        for keys in (
            [],
            ["enter"],
            ["down", "enter"],
            ["c"],
            ["u"],
            ["k", "enter"],
            ["h"],
            ["slash"],
        ):
            await screen.press(*keys)
            assert {wcswidth(line) for line in screen.lines} == {131}
            assert screen.text.isascii() or not ascii_only
            assert "[b]eve" in screen.text or keys in (["c"], ["h"])
            await screen.press("escape")


@in_a_loop
@pytest.mark.slow
async def test_a_hung_card_times_out_while_the_other_stays_live_and_leaves_a_gap(simulate, become):
    machine = become(simulate(nvidia={"cards": [{"utilization_percent": 100}] * 2}))
    section = machine.scenario["nvidia"]
    async with live(machine, timeout=1, interval=0.2, size=(200, 30)) as screen:
        await screen.until(lambda: "▇▇" in screen.line_with("GPU 1"))
        section["faults"] = [{"card": 1, "action": "hang"}]
        section["cards"][0]["temperature_celsius"] = 77
        machine.update()
        await screen.until(
            lambda: "timed out" in screen.line_with("GPU 1") and "77°C" in screen.text
        )
        assert "°C" not in screen.line_with("GPU 1")
        assert "The processes of card 1 could not be read" in screen.text
        assert "No process is using" not in screen.text
        machine.update({"nvidia": section | {"faults": []}})
        await screen.until(lambda: re.search("▇ +100%", screen.line_with("GPU 1")))
        assert "▁" not in screen.line_with("GPU 1")


def test_a_chart_tells_zero_from_absent():
    assert sparkline([100, None, 0], 4, False) == " ▇ ▁"
    assert chart([8, 8, None, None, 0, 0], 8, 3, 2, False) == ["⣿  ", "⣿ ⣀"]
    assert chart([8, None, 0], 8, 3, 1, True) == ["| _"]


@pytest.mark.parametrize("count", [0, 1, 8, 16, 70])
def test_every_size_is_drawn(count):
    snapshot = demo().reading(40)
    many = [replace(snapshot.accelerators[n % 6], id=str(n), index=n) for n in range(count)]
    state, listing = ScreenState([""]), ProcessTableState()
    state.update("", replace(snapshot, accelerators=tuple(many)))
    listing.rebuild(state.cards)
    for width in (1, 2, 3, 5, 19, 38, 39, 40, 78, 79, 116, 160, 401):
        for height in (*range(27), 50, 120):
            show = Painter(Terminal(None, True, False), width, {})
            lines = frame(show, state, listing, Status("LIVE", True, 1, "", []), height)
            assert len(lines) == height
            assert width < 19 or all(width_of(line.spans) <= width for line in lines)


@in_a_loop
@pytest.mark.slow
async def test_it_survives_resizing_with_a_dialog_open():
    async with replayed(demo()) as screen:
        for keys in ([], ["h"]):
            await screen.press(*keys)
            for size in ((1, 1), (200, 50), (7, 3), (80, 24)):
                await screen.pilot.resize_terminal(*size)
                await screen.pilot.pause()
                assert len(screen.lines) == size[1]
        await screen.press("escape")
        assert "DEMO (simulated)" in screen.lines[0]
        assert "Quit" in screen.lines[-1]


@in_a_loop
@pytest.mark.slow
async def test_a_replay_steps_both_ways_and_stops_at_its_ends(simulate, tmp_path):
    text(simulate("demo"), "record", tmp_path / "r", "--count", 3, "--interval", 0.05)
    with open_recording(tmp_path / "r") as recording:
        async with replayed(recording, why_no_signals="No signals.") as screen:
            assert "REPLAY reading 1 " in screen.text
            await screen.press("full_stop", "full_stop", "full_stop")
            assert "REPLAY reading 3 PAUSED" in screen.text
            assert "last reading" in screen.text
            await screen.press("comma", "space", "k")
            assert "REPLAY reading 2 " in screen.text
            assert "PAUSED" not in screen.text
            assert "No signals." in screen.text


@in_a_loop
async def test_readings_that_arrive_while_the_screen_closes_are_no_error():
    source = Live([LOCAL], 30, lambda snapshot: snapshot)

    async def publish():
        for snapshot in itertools.cycle([demo().reading(0), demo().reading(1)]):
            source._put(LOCAL, snapshot)
            await asyncio.sleep(0)

    async with opened(source):  # It raises the error that ended the app, if there is one.
        publishing = asyncio.create_task(publish())
    publishing.cancel()


@pytest.fixture
def sleeper():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


@in_a_loop
@pytest.mark.slow
async def test_a_signal_needs_a_menu_and_a_yes(simulate, become, sleeper):
    card = {"processes": [{"pid": sleeper.pid}]}
    async with live(become(simulate(proc="real", nvidia={"cards": [card]})), interval=1) as screen:
        await screen.press("k", "enter")
        assert f"Send SIGTERM to {sleeper.pid}?" in screen.text
        await screen.press("enter", "y")
        assert sleeper.poll() is None
        await screen.press("f9", "down", "down", "enter", "y")
        assert sleeper.wait() == -signal.SIGKILL
        assert f"Sent SIGKILL to {sleeper.pid}" in screen.text


def test_a_later_holder_of_the_pid_gets_no_signal(simulate, become, sleeper):
    # The host root describes an older process under the sleeper's pid.
    machine = become(simulate(nvidia={"cards": [{"processes": [{"pid": sleeper.pid}]}]}))
    assert cards(machine)[0]["processes"][0]["name"] == "python"
    (process,) = accelscope.snapshot().accelerators[0].processes
    assert send(process, signal.SIGKILL).startswith("Nothing was sent")
    assert sleeper.poll() is None


def drawn(card, grouping=None):
    state, listing = ScreenState([""]), ProcessTableState(grouping)
    state.update("", replace(demo().reading(40), accelerators=(card,)))
    listing.rebuild(state.cards)
    show = Painter(Terminal(None, False, False), 80, {})
    lines = frame(show, state, listing, Status("LIVE", True, 1, "", []), 40)
    assert all(width_of(line.spans) <= 80 for line in lines)
    return "\n".join("".join(text for text, _ in line.spans) for line in lines)


def test_the_chosen_card_shows_its_health_issues_and_its_activity():
    lost = (
        "XID 79: the card has fallen off the bus, and no longer answers; reboot the machine, then"
    )
    issues = (fault("xid_79", f"{lost} check its power"), *[warning("w", NASTY)] * 4)
    activity = Activity(90, 81, 40, 63, 55, NO_SOURCE, 7, 0)
    card = replace(demo().reading(40).accelerators[0], health_issues=issues, activity=activity)
    assert entries(card)[0] == ("fault", issues[0].detail, "red")
    shown = drawn(card)
    assert shown.replace("\n", "").isprintable()
    for expected in ("fault: XID 79", "check its power", "warning: [bold red]", "and 2 more"):
        assert expected in shown
    for expected in ("SM 81%", "tensor 63%", "bandwidth 55%", "FP16 0%", "FP64 n/a"):
        assert expected in shown


def test_groups_by_job_show_the_user(simulate, become):
    row = {"cgroup": "/torque/48213.head01", "user": "bob"}
    become(simulate(nvidia={"cards": [{"processes": [row]}]}))
    assert re.search(r"48213 +bob +1 ", drawn(accelscope.snapshot().accelerators[0], "job"))
