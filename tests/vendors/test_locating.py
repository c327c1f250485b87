"""Libraries are found where platforms put them, and a stub never stands in for the driver's."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from accelscope.host.files import Host
from accelscope.vendors.catalog import NVIDIA
from accelscope.vendors.common import driver_files
from accelscope.vendors.common.locate import candidates
from support import backend, need, read

pytestmark = pytest.mark.slow

NVML = "libnvidia-ml.so.1"
BOOT_ID = "proc/sys/kernel/random/boot_id"


def installed(machine, folder, is_this_machine=True):
    """Puts the library under the host root, behind an absolute link as packages make them."""
    root = Path(machine.root)
    (root / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(machine.folder) / "lib" / NVML, root / folder / "libnvidia-ml.so.570.1")
    (root / folder / NVML).symlink_to(f"/{folder}/libnvidia-ml.so.570.1")
    state_file = Path(machine.folder) / "lib" / f"{NVML}.state"
    (root / folder / "libnvidia-ml.so.570.1.state").symlink_to(state_file)
    if is_this_machine:
        (root / BOOT_ID).parent.mkdir(parents=True, exist_ok=True)
        (root / BOOT_ID).write_text(Path("/", BOOT_ID).read_text())
    return str(root / folder / "libnvidia-ml.so.570.1")


def state(machine, path=""):
    return backend(read(machine, env={"LD_LIBRARY_PATH": path}), "nvidia")


@pytest.mark.parametrize(
    "folder",
    [
        "run/opengl-driver/lib",
        "home/kubernetes/bin/nvidia/lib64",
        "run/nvidia/driver/usr/lib/x86_64-linux-gnu",
        "usr/lib/nvidia/tesla/535.54.03",
        "usr/local/glibc/usr/lib",
        "usr/lib/x86_64-linux-gnu/nvidia/current",
        "usr/lib64",
    ],
)
def test_readings_and_slices_find_the_hosts_library(simulate, monkeypatch, folder):
    machine = simulate(nvidia={"cards": [{}]})
    path = installed(machine, folder)
    assert state(machine)["state"] == "ok"
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    assert driver_files.required(Host(str(machine.root)), NVIDIA) == path


def test_no_code_is_loaded_from_a_copy_of_another_machine(simulate):
    machine = simulate(nvidia={"cards": [{}]}, log_calls=True)
    installed(machine, "run/opengl-driver/lib", is_this_machine=False)
    assert (state(machine)["reason"], machine.calls()) == ("no_library", [])


def test_a_user_named_kubernetes_cannot_supply_the_library(simulate):
    need(root=True)
    machine = simulate(nvidia={"cards": [{}]})
    path = installed(machine, "home/kubernetes/bin/nvidia/lib64")
    os.chown(Path(machine.root) / "home/kubernetes", 1234, 1234)
    assert path not in candidates(NVIDIA.sonames, NVIDIA.directories, Host(str(machine.root)))


@pytest.mark.parametrize(("folder", "says"), [("stubs", ""), ("lib", "it is a stub library")])
def test_a_stub_earlier_on_the_path_is_passed_over(simulate, tmp_path, monkeypatch, folder, says):
    stubs = tmp_path / folder
    stubs.mkdir()
    source = f'const char *warning = "{says}"; int nvmlInit_v2(void) {{ return 9; }}'
    build = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{NVML}", "-o", stubs / NVML, "-xc", "-"]
    subprocess.run(build, input=source.encode(), check=True)
    machine = simulate(nvidia={"cards": [{}]})
    both = f"{stubs}:{machine.folder}/lib"
    assert state(machine, both)["state"] == "ok"
    assert "is a stub for linking" in state(machine, str(stubs))["detail"]
    monkeypatch.setenv("LD_LIBRARY_PATH", both)
    assert driver_files.required(Host(), NVIDIA) == f"{machine.folder}/lib/{NVML}"
