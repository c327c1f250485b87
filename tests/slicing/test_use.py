"""A slice's use on every surface, from described processes and a ledger."""

import json

import pytest

import accelscope
from accelscope.host.files import Host
from accelscope.model.plan import CardRef, Enforcement, Plan
from accelscope.slicing import ledger
from accelscope.slicing.members import members_of
from agent.harness import has_cards, serving
from screens import in_a_loop, live
from support import GIB, MIB, cards, text, why

pytestmark = pytest.mark.slow

UUID = "GPU-00000000-0000-4000-8000-000000000001"
ROOTFS = "31 1 0:30 / / rw - overlay overlay rw\n"


def mounts(tag):
    return f"{ROOTFS}40 31 254:0 /s/{tag}/marker /etc/accelscope/slices/{tag} ro - ext4 /dev/a rw\n"


def record(name, mebibytes, cores, how="preload"):
    plan = Plan({}, (), memory_limit_bytes=mebibytes * MIB, cores_limit_percent=cores)
    plan = plan._replace(enforcement=Enforcement("preload", how))
    card = CardRef(UUID, "nvidia", 0, None, 80 * GIB)
    return ledger.Record(name, f"{name}tag", card, plan, "ready", "user", {}, "2026-01-01")


@pytest.fixture
def sliced(simulate):
    rows = [
        {"pid": 11, "memory_bytes": 1000 * MIB, "sm_percent": 40, "podman": "greedy"},
        {"pid": 12, "memory_bytes": 96 * MIB, "sm_percent": 10, "podman": "greedy"},
        {"pid": 13, "memory_bytes": 512 * MIB, "sm_percent": 30, "podman": "modest"},
        {"pid": 14, "memory_bytes": 20 * GIB, "sm_percent": 5},
    ]
    tables = {11: mounts("overtag"), 12: mounts("overtag"), 13: mounts("withintag")}
    # The host's own table shows a container's marker further down.
    tables[14] = mounts("overtag").replace(" /etc/", " /var/lib/containers/merged/etc/")
    files = {f"/proc/{pid}/mountinfo": table for pid, table in tables.items()}
    machine = simulate(nvidia={"cards": [{"uuid": UUID, "processes": rows}, {}]}, files=files)
    (machine.root / "var/lib/accelscope").mkdir(parents=True)
    records = [record("over", 800, 25), record("within", 512, 10, "weight"), record("new", 64, 5)]
    ledger.write(f"{machine.root}/var/lib/accelscope/ledger.json", records)
    return machine


def test_each_slice_counts_its_own_processes_and_is_never_clamped(sliced):
    card, other = cards(sliced)
    keys = ("memoryUsedBytes", "coresUtilizationPercent", "memoryOverLimit", "coresOverLimit")
    assert {each["name"]: tuple(map(each.get, keys)) for each in card["slices"]} == {
        "over": (1096 * MIB, 50, True, True),
        "within": (512 * MIB, 30, False, None),
        "new": (0, 0, False, False),
    }
    assert [process["slice"] for process in card["processes"]] == ["over", "over", "within", None]
    assert card["slices"][0]["owner"]["container"] == "greedy"
    assert other["slices"] == []


def test_the_tables_flag_an_overshoot(sliced):
    for shown in (text(sliced), text(sliced, "slice", "list")):
        assert "1096/800 MiB" in shown and "50%/25%" in shown
        assert "slice over is 296 MiB over its memory cap" in shown
        assert "slice within is" not in shown


@in_a_loop
async def test_the_live_screen_flags_an_overshoot(sliced, become):
    async with live(become(sliced)) as screen:
        await screen.until("slice over 1096/800 MiB 50%/25%")
        assert "slice over is 296 MiB over its memory cap" in screen.text


def test_the_agent_gives_each_slice_its_series(sliced):
    with serving(sliced) as agent:
        scrape = agent.scrape(has_cards(2))
    used = scrape.by("slice", "accelscope_slice_memory_used_bytes")
    assert used == {"over": 1096 * MIB, "within": 512 * MIB, "new": 0}
    assert scrape.value("accelscope_slice_memory_limit_bytes", slice="over") == 800 * MIB
    assert scrape.value("accelscope_slice_cores_limit_ratio", slice="over") == 0.25
    assert scrape.value("accelscope_slice_cores_utilization_ratio", slice="over") == 0.5
    assert scrape.by("slice", "accelscope_slice_cores_over_limit") == {"over": 1, "new": 0}
    assert scrape.find("accelscope_slice_info", slice="within", cores_enforcement="weight")


def test_one_process_that_cannot_be_placed_makes_every_use_absent(sliced):
    sliced.scenario["nvidia"]["cards"][0]["processes"][3]["exists"] = False
    sliced.update()
    for each in cards(sliced)[0]["slices"]:
        assert why(each, "memoryUsedBytes") == why(each, "memoryOverLimit") == "exited"


def test_a_lost_card_keeps_its_slices_without_figures(sliced, become):
    become(sliced)
    with accelscope.Monitor() as monitor:
        monitor.sample()
        sliced.scenario["nvidia"]["cards"][0]["lost"] = True
        sliced.update()
        over, _, new = monitor.sample().accelerators[0].slices
        assert over.memory_used_bytes.reason == new.memory_used_bytes.reason == "device_lost"
        ledger.write(f"{sliced.root}/var/lib/accelscope/ledger.json", [])
        assert monitor.sample().accelerators[0].slices == ()


def test_a_recording_keeps_slices_and_can_hide_their_names(sliced, tmp_path):
    text(sliced, "record", tmp_path / "r", "--count", 1, "--redact")
    card = cards(None, "--replay", tmp_path / "r")[0]
    assert card["slices"][0]["memoryUsedBytes"] == 1096 * MIB
    assert card["slices"][0]["name"] == card["processes"][0]["slice"] != "over"
    assert "greedy" not in json.dumps(card)


def test_a_mount_that_has_spread_to_the_host_makes_no_members(sliced):
    (sliced.root / "proc/1").mkdir(exist_ok=True)
    (sliced.root / "proc/1/mountinfo").write_text((sliced.root / "proc/14/mountinfo").read_text())
    assert members_of(Host(str(sliced.root)), "overtag") == [11, 12]
