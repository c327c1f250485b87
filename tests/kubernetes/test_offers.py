"""What the kubelet is offered, and what the plugin refuses to start with."""

import os
import signal
import subprocess
import sys

import pytest

from kubelets import flags_for, plugin
from support import environment, eventually, run, text

pytestmark = pytest.mark.slow_after_first

SLICED = "nvidia.sliced"


@pytest.mark.slow
def test_pools_are_fixed_by_the_flags_and_carry_numa_nodes(simulate, kubelet):
    cards = [{"numa_node": 0}, {"numa_node": 1}, {"numa_node": -1}, {"mig_instances": [{}]}]
    machine = simulate(live=True, nvidia={"cards": cards}, iluvatar={"cards": [{}]})
    flags = ["--slices-per-card", "2, NVIDIA=4", "--sliced-cards", "nvidia:1,3,iluvatar:0"]
    with plugin(machine, kubelet, *flags, "--preload-library", machine.preloads) as agent:
        units, whole = kubelet.wait_for(SLICED, 4), kubelet.wait_for("nvidia", 2)
        kubelet.wait_for("iluvatar.sliced", 2)
        eventually(lambda: agent.get("/readyz").status == 200)
    ids = [card["uuid"] for card in machine.scenario["nvidia"]["cards"]]
    assert units == [f"{ids[1]}::{number}of4" for number in (1, 2, 3, 4)]
    assert whole == [ids[0], ids[2]]
    listed = kubelet.devices["accelscope.io/nvidia"] | kubelet.devices[f"accelscope.io/{SLICED}"]
    assert [listed[each][1] for each in (ids[0], units[0], ids[2])] == [[0], [1], []]
    assert len(listed) == 6 and len(kubelet.registrations) == 3
    assert agent.logged("nvidia:3 is not offered: it is in MIG mode")


@pytest.mark.slow
def test_a_lost_card_is_unhealthy_and_one_lost_at_the_start_joins_later(simulate, kubelet):
    machine = simulate(live=True, nvidia={"cards": [{}, {}, {"lost": True}]})
    cards = machine.scenario["nvidia"]["cards"]
    ids = [card["uuid"] for card in cards]
    flags = ["--slices-per-card", 2, "--sliced-cards", ids[2], "--allow-unenforced"]
    with plugin(machine, kubelet, *flags) as agent:
        assert kubelet.wait_for("nvidia", 2) == ids[:2]
        assert agent.logged("is not offered: it is not read (device_lost)")
        cards[0]["lost"], cards[2]["lost"] = True, False
        machine.update()
        eventually(lambda: kubelet.healthy("nvidia") == [ids[1]])
        assert kubelet.devices["accelscope.io/nvidia"][ids[0]][0] == "Unhealthy"
        assert kubelet.wait_for(SLICED, 2) == [f"{ids[2]}::1of2", f"{ids[2]}::2of2"]
        machine.scenario["nvidia"]["cards"][0]["lost"] = False
        machine.update()
        assert kubelet.wait_for("nvidia", 2) == ids[:2]


@pytest.mark.slow
def test_a_card_that_no_container_could_use_leaves_the_rest_on_offer(simulate, kubelet):
    machine = simulate(live=True, nvidia={"cards": [{}, {}]}, files={"/dev/nvidia0": None})
    (machine.root / "dev/nvidia0").unlink(missing_ok=True)
    flags = ["--slices-per-card", 2, "--preload-library", machine.preloads]
    with plugin(machine, kubelet, *flags) as agent:
        units = kubelet.wait_for(SLICED, 2)
    assert all(unit.startswith(machine.scenario["nvidia"]["cards"][1]["uuid"]) for unit in units)
    assert "/dev/nvidia0" in agent.logged("nvidia:0 is not offered")[0]


@pytest.mark.slow
def test_a_card_that_crashes_its_driver_is_unhealthy_alone(simulate, kubelet):
    machine = simulate(live=True, nvidia={"cards": [{}, {}]})
    with plugin(machine, kubelet):
        ids = kubelet.wait_for("nvidia", 2)
        crash = {"symbol": "nvmlDeviceGetMemoryInfo*", "card": 0, "action": "crash"}
        machine.scenario["nvidia"]["faults"] = [crash]
        machine.update()
        eventually(lambda: kubelet.healthy("nvidia") == ids[1:])


@pytest.mark.slow
def test_releasing_the_drivers_changes_no_health(simulate, kubelet):
    with plugin(simulate(live=True, nvidia={"cards": [{}]}), kubelet) as agent:
        kubelet.wait_for("nvidia", 1)
        agent.process.send_signal(signal.SIGHUP)
        eventually(lambda: b"not_requested" in agent.get("/readyz").body)
        kubelet.wait_for_questions(2)
        assert len(kubelet.healthy("nvidia")) == 1


@pytest.mark.slow
def test_a_users_slice_withholds_its_room(simulate, kubelet):
    machine = simulate(live=True, nvidia={"cards": [{}, {}]})
    flags = ["--slices-per-card", 4, "--sliced-cards", 0, "--allow-unenforced"]
    with plugin(machine, kubelet, *flags):
        units = kubelet.wait_for(SLICED, 4)
        kubelet.admit("ml/a/main", SLICED, units[3:])
        for card, size in enumerate(("30%", "1GiB")):
            create = ["create", f"s{card}", "--device", card, "--memory", size]
            text(machine, "slice", *create, "--allow-unenforced")
        assert kubelet.wait_for(SLICED, 2) == [units[0], units[3]]
        kubelet.wait_for("nvidia", 0)
        text(machine, "slice", "release", "s1")
        kubelet.wait_for("nvidia", 1)


@pytest.mark.slow
def test_it_waits_for_a_kubelet_and_registers_with_each_new_one(simulate, kubelet):
    kubelet.stop()
    with plugin(simulate(live=True, nvidia={"cards": [{}]}), kubelet) as agent:
        eventually(lambda: b"nvidia is not registered" in agent.get("/readyz").body)
        for _ in range(2):
            kubelet.start()
            (card,) = kubelet.wait_for("nvidia", 1)
            eventually(lambda: agent.get("/readyz").status == 200)
            assert kubelet.allocate("nvidia", [card])[0]
            kubelet.stop()
    assert not list(kubelet.folder.glob("accelscope*"))


@pytest.mark.slow
def test_a_damaged_ledger_takes_everything_off_offer_and_is_left_alone(simulate, kubelet, tmp_path):
    (tmp_path / "ledger.json").write_text("{")
    machine = simulate(live=True, nvidia={"cards": [{}]})
    with plugin(machine, kubelet, "--state-dir", tmp_path) as agent:
        kubelet.wait_for("nvidia", 0)
        eventually(lambda: b"is damaged" in agent.get("/readyz").body)
    assert (tmp_path / "ledger.json").read_text() == "{"


@pytest.mark.parametrize(
    ("maker", "card", "count", "words"),
    [
        ("mthreads", {"sgpu_policy": 1}, 4, "32768 MiB"),
        ("metax", {}, 32, "16"),
        ("thead", {}, 2, "--allow-unenforced"),
    ],
)
def test_a_count_that_the_card_cannot_give_is_refused(simulate, kubelet, maker, card, count, words):
    machine = simulate(live=True, **{maker: {"cards": [card]}})
    done = run(machine, *flags_for(kubelet), "--slices-per-card", count)
    assert done.returncode == 1
    assert words in done.stderr.partition(f"{maker}:0 cannot give {count} slices")[2]
    assert kubelet.registrations == []


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--slices-per-card 0", 2, "from 1 up"),
        ("--slices-per-card 101", 2, "over 100"),
        ("--slices-per-card acme=2", 2, "'acme' is not one of"),
        ("--slices-per-card 2,4", 2, "given twice"),
        ("--sliced-cards 0", 2, "needs --slices-per-card"),
        ("--slices-per-card 2 --sliced-cards 7", 2, "there is no card '7'"),
        ("--reports /nowhere --labels-file f", 2, "needs --trust"),
        ("--reports r --trust /nowhere --labels-file f", 1, "/nowhere"),
        ("--plugin-dir /nowhere", 1, "is no folder"),
        ("--demo", 2, "unrecognized"),
    ],
)
def test_wrong_flags_are_named(simulate, kubelet, flags, status, words):
    done = run(simulate(nvidia={"cards": [{}]}), *flags_for(kubelet), *flags.split())
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr


def test_without_grpc_it_names_the_extra(simulate, tmp_path):
    (tmp_path / "grpc.py").write_text("raise ImportError('No module named grpc')")
    env = environment(simulate({"hostname": "n"}))
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-m", "accelscope", "device-plugin"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "pip install '.[kubernetes]'" in done.stderr


@pytest.mark.slow
def test_a_card_that_can_give_no_slice_leaves_the_rest_on_offer(simulate, kubelet):
    fault = {"symbol": "cndevGetAllSMluInstanceInfo", "card": 0, "action": "return", "code": 6}
    machine = simulate(live=True, cambricon={"cards": [{"smlu_mode": 1}] * 2, "faults": [fault]})
    with plugin(machine, kubelet, "--slices-per-card", 2) as agent:
        kubelet.wait_for("cambricon.sliced", 2)
    assert agent.logged("cambricon:0 is not offered")


@pytest.mark.slow
def test_a_held_card_is_not_offered_again_under_another_id(simulate, kubelet):
    machine = simulate(live=True, nvidia={"cards": [{}]})
    with plugin(machine, kubelet):
        kubelet.admit("ml/a/main", "nvidia", ids := kubelet.wait_for("nvidia", 1))
    fault = {"symbol": "nvmlDeviceGetUUID*", "action": "return", "code": 3}
    machine.scenario["nvidia"]["faults"] = [fault]
    machine.update()
    with plugin(machine, kubelet):
        listed = eventually(
            lambda: (now := kubelet.devices["accelscope.io/nvidia"]).keys() != set(ids) and now
        )
    assert [health for health, _ in listed.values()] == ["Unhealthy"]
