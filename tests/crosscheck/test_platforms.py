"""Only the running kernel makes a card real: on a PCI bus, or behind gVisor or WSL."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from accelscope.crosscheck.platform import Platform, running_platform, why_not_on_hardware
from accelscope.host.files import Host
from accelscope.sampling.recording import demo
from crosscheck.checks import SHORT_WAITS, USED, WITHOUT_AGENT
from support import ACCELSCOPE, PATIENCE, environment, need

pytestmark = pytest.mark.slow

CARD = replace(next(iter(demo())).accelerators[0], bus_address="ffff:00:00.0")
# A device that every kernel has, in place of one that only a machine with a card has.
STAND_IN = Platform("WSL", "/dev/full", os.makedev(1, 7))
WSL_RELEASE = "5.15.167.4-microsoft-standard-WSL2"


def test_a_card_on_the_running_kernels_bus_is_real(tmp_path):
    """Any PCI device of this machine will do for a card of a maker that has no backend."""
    assert "no card" in why_not_on_hardware([], Host(), None)
    assert "lists no" in why_not_on_hardware([CARD], Host(), None)
    devices = Path("/sys/bus/pci/devices")
    for device in sorted(devices.iterdir())[:1] if devices.exists() else ():
        vendor = (device / "vendor").read_text().strip()
        real = replace(CARD, manufacturer="x", bus_address=device.name, pci_id=f"{vendor[2:]}:0001")
        assert why_not_on_hardware([real], Host(), None) is None
        both = [real, replace(real, manufacturer="metax")]
        assert "lists no" in why_not_on_hardware(both, Host(), None)
        os.makedirs(copy := tmp_path / device.relative_to("/"))
        (copy / "vendor").write_text(vendor)
        assert "not the kernel's" in why_not_on_hardware([real], Host(str(tmp_path)), None)


@pytest.fixture
def worker():
    """A child that holds the stand-in open, as one that has loaded a real library does."""
    with (
        open(STAND_IN.node) as node,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[node.fileno()]),
    ):
        node.close()
        yield


def test_a_card_is_real_if_our_worker_uses_the_platforms_device(worker):
    assert why_not_on_hardware([CARD], Host(), STAND_IN) is None


def test_a_library_that_does_not_use_the_device_is_not_real():
    assert "does not use /dev/full" in why_not_on_hardware([CARD], Host(), STAND_IN)


def test_a_real_device_vouches_for_no_host_root_and_no_other_maker(worker, tmp_path):
    assert "host root" in why_not_on_hardware([CARD], Host(str(tmp_path)), STAND_IN)
    assert "lists no" in why_not_on_hardware([replace(CARD, manufacturer="amd")], Host(), STAND_IN)


@pytest.mark.parametrize("number", [None, os.makedev(10, 127)])
def test_another_device_under_the_platforms_name_does_not_count(worker, number):
    assert "is not WSL's" in why_not_on_hardware([CARD], Host(), STAND_IN._replace(number=number))


@pytest.mark.parametrize(
    ("release", "name"), [(WSL_RELEASE, "WSL"), ("4.19.0-gvisor", "gVisor"), ("6.8.0-azure", None)]
)
def test_the_kernels_release_names_the_platform(monkeypatch, release, name):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "n", release, "#1", "x")))
    assert getattr(running_platform(), "name", None) == name


def test_a_host_root_that_imitates_wsl_changes_nothing(simulate, check):
    files = {"/proc/sys/kernel/osrelease": WSL_RELEASE, "/dev/dxg": "", "/proc/misc": "127 dxg\n"}
    found = check(simulate(files=files, nvidia={"cards": [{"in_sysfs": False}]}), "--no-workload")
    assert (found.report["onHardware"], found.report["platform"]) == (False, "Linux")


@pytest.fixture
def as_wsl(tmp_path):
    """The environment in which Python's uname says that this is WSL."""
    code = Path(WITHOUT_AGENT["PYTHONPATH"], "sitecustomize.py").read_text()
    answer = ("Linux", "node", WSL_RELEASE, "#1", "x86_64")
    code += f"\nimport os\nos.uname = lambda: os.uname_result({answer})\n"
    (tmp_path / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize("root", [{}, {"ACCELSCOPE_HOST_ROOT": "/"}])
def test_a_simulated_card_under_wsl_is_not_real(simulate, check, as_wsl, root):
    machine = simulate(nvidia={"cards": [{"in_sysfs": False}]})
    found = check(machine, "--no-workload", env=as_wsl | root, with_agent=True)
    assert found.verdict == "passed"
    assert (found.report["onHardware"], found.report["platform"]) == (False, "WSL")


def test_under_wsl_a_workload_that_the_driver_does_not_show_is_no_fault(simulate, check, as_wsl):
    refused = {"symbol": "nvmlDeviceGet*RunningProcesses*", "action": "return", "code": 3}
    machine = simulate(live=True, nvidia={"cards": [{}], "faults": [refused]})
    found = check(machine, setup=SHORT_WAITS)
    assert found.verdicts(source="workload", figure=USED) == {"disagrees"}
    found = check(machine, env=as_wsl, with_agent=True, setup=SHORT_WAITS)
    assert found.verdicts(source="workload", figure=USED) == {"absent"}


def in_gvisor(tmp_path, env, script, *arguments):
    """Runs a shell script in a real sandbox that has no network and no card."""
    need("runsc", root=True)
    runsc = ["runsc", "--root", tmp_path / "state", "--network=none", "--ignore-cgroups", "do"]
    command = [*runsc, "sh", "-c", script, "sh", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("number", "said"), [("195 255", "passes no card through"), ("1 3", "is not gVisor's")]
)
def test_a_simulated_card_in_real_gvisor_is_not_real(simulate, tmp_path, number, said):
    machine = simulate(nvidia={"cards": [{"in_sysfs": False}]})
    env = environment(machine) | WITHOUT_AGENT | {"ACCELSCOPE_HOST_ROOT": "/"}
    script = f'mknod /dev/nvidiactl c {number} && "$@" >/dev/null; cat {tmp_path}/out/evidence.json'
    flags = ("--no-workload", "--timeout", "30", "--out", tmp_path / "out")
    kept = json.loads(in_gvisor(tmp_path, env, script, *ACCELSCOPE, "crosscheck", *flags))
    assert (kept["onHardware"], kept["platform"], kept["verdict"]) == (False, "gVisor", "passed")
    assert said in kept["whyNotOnHardware"]


def test_real_gvisor_shows_which_device_a_worker_holds(tmp_path):
    code = """if True:
        import os, subprocess
        from accelscope.crosscheck.platform import running_platform, why_not_on_hardware
        from accelscope.host.files import Host
        from accelscope.sampling.recording import demo
        cards = next(iter(demo())).accelerators[:1]
        platform = running_platform()._replace(node="/dev/full", number=os.makedev(1, 7))
        print(why_not_on_hardware(cards, Host(), platform))
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=open("/dev/full", "w")):
            print(why_not_on_hardware(cards, Host(), platform))
    """
    lines = in_gvisor(tmp_path, os.environ, '"$@"', sys.executable, "-c", code).splitlines()
    assert lines == ["the library that was read does not use /dev/full", "None"]
