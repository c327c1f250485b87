import dataclasses
import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import accelscope
from accelscope import Absent, Reason
from support import GIB, environment, eventually, is_running, valid

BUSY = {"cards": [{"processes": [{"memory_bytes": GIB, "sm_percent": 5}]}]}


def test_a_snapshot_is_typed_frozen_and_the_same_as_the_json(simulate, become):
    become(simulate(nvidia=BUSY))
    snapshot = accelscope.snapshot()
    (card,) = snapshot.accelerators
    assert (card.memory_used_bytes, card.processes[0].user) == (GIB, "alice")
    assert card.fan_percent.reason is Reason.UNSUPPORTED
    with pytest.raises(dataclasses.FrozenInstanceError):
        card.name = "other"
    with pytest.raises(TypeError):
        card.processes[0].engines["encoder"] = 1
    assert hash(pickle.loads(pickle.dumps(snapshot))) == hash(snapshot)
    assert valid(snapshot.to_dict())["accelerators"][0]["memoryUsedBytes"] == GIB


def test_an_absent_figure_is_no_number():
    absent = Absent(Reason.TIMED_OUT, "no answer")
    for use in (int, float, lambda figure: figure + 1, lambda figure: figure > 0):
        with pytest.raises(TypeError):
            use(absent)


def test_a_monitor_keeps_one_driver_open_and_its_rates_continuous(simulate, become):
    machine = become(simulate(nvidia=BUSY, log_calls=True))
    with accelscope.Monitor() as monitor:
        assert monitor.sample().accelerators[0].processes[0].cpu_percent.reason == "no_baseline"
        machine.scenario["nvidia"]["cards"][0]["processes"][0]["cpu_ticks"] = 1
        machine.update()
        assert monitor.sample().accelerators[0].processes[0].cpu_percent > 0
        assert monitor.sample().accelerators[0].processes[0].cpu_percent == 0
    assert [call.symbol for call in machine.calls()].count("nvmlInit_v2") == 1
    (worker,) = {call.pid for call in machine.calls()}
    assert worker != os.getpid()
    eventually(lambda: not is_running(worker))
    with pytest.raises(ValueError, match="closed"):
        monitor.sample()


@pytest.mark.slow
def test_a_monitor_recovers_and_outlives_the_thread_that_first_used_it(simulate, become):
    machine = become(simulate(nvidia=BUSY | {"faults": [{"card": 0, "action": "hang"}]}))
    with accelscope.Monitor(timeout=2) as monitor:

        def used():
            return monitor.sample().accelerators[0].memory_used_bytes

        with ThreadPoolExecutor(3) as pool:
            answers = [pool.submit(used) for _ in range(3)]
        assert {answer.result().reason for answer in answers} == {Reason.TIMED_OUT}
        machine.scenario["nvidia"]["faults"] = []
        machine.update()
        eventually(lambda: used() == GIB)


def test_a_forgotten_monitor_leaves_no_worker_or_descriptor(simulate, become):
    machine = become(simulate(nvidia=BUSY, log_calls=True))
    gc.collect()
    before = sorted(os.listdir("/proc/self/fd"))
    accelscope.Monitor().sample()
    gc.collect()
    eventually(lambda: not is_running(machine.calls()[0].pid))
    assert sorted(os.listdir("/proc/self/fd")) == before


def test_the_callers_script_needs_no_main_guard_and_may_fork(simulate, tmp_path):
    (tmp_path / "select.py").write_text("raise SystemExit('the working folder was imported')")
    script = tmp_path / "elsewhere" / "script.py"
    script.parent.mkdir()
    script.write_text(
        "import os, signal, accelscope\n"
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
        "monitor = accelscope.Monitor()\n"
        "monitor.sample()\n"
        "os.fork()\n"
        "os.write(1, b'%d ' % monitor.sample().accelerators[0].memory_used_bytes)\n"
    )
    env = environment(simulate(nvidia=BUSY))
    printed = subprocess.check_output([sys.executable, script], env=env, cwd=tmp_path, text=True)
    assert printed.split() == [str(GIB)] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"host_root": "/no/such"}, "does not exist"), ({"timeout": 0}, "seconds")],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        accelscope.snapshot(**arguments)
