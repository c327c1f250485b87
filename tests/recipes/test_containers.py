"""Each vendor's CDI file under real podman."""

import os
import shutil
import subprocess

import nodes
from accelscope.slicing.recipes import recipe_of
from accelscope.vendors.catalog import VENDORS
from support import MIB, PATIENCE, cards, environment, eventually, text

# What each plan brings of the driver. MThreads' OCI runtime brings its own, and an image the rest.
LIBRARIES = {
    "nvidia": ["libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"],
    "iluvatar": ["libixml.so"],
    "hygon": ["libhsa-runtime64.so.1", "librocm_smi64.so.2"],
    "metax": ["libmxsml.so", "libmxsml.so.2"],
    "cambricon": ["libcndev.so"],
    "ascend": ["libdcmi.so"],
}
LOADER = b"""
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **names) {
    while (--count) if (!dlopen(names[count], RTLD_NOW)) return puts(dlerror()), 1;
    return 0;
}
"""


def bare_image(folder):
    """glibc, busybox and a program that loads libraries."""
    (folder / "bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), folder / "bin")
    subprocess.run(["cc", "-o", folder / "bin/load", "-xc", "-", "-ldl"], input=LOADER, check=True)
    for word in subprocess.check_output(["ldd", folder / "bin/load"], text=True).split():
        if word.startswith("/"):
            os.makedirs(f"{folder}{os.path.dirname(word)}", exist_ok=True)
            shutil.copy(word, f"{folder}{word}")
    return folder


def create(machine, vendor, name, state):
    flags = ["--state-dir", state, "--cdi-dir", "/run/cdi", "--memory", "4GiB", "--cores", 25]
    if recipe_of(vendor).preload_name:
        flags += ["--preload-library", machine.preloads]
    text(machine, "slice", "create", name, "--device", f"{vendor}:1", *flags)


def podman(machine, image, name, *command, flags=("--rm",)):
    runtime = ["--runtime", "mthreads"] if name == "mthreads" else []
    device = ["--device", f"accelscope.io/slice={name}"] if name else []
    words = ["podman", *runtime, "run", *flags, "--network", "none", *device, "--rootfs"]
    return subprocess.run(
        [*words, f"{image}:O", *command],
        env=environment(machine),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


@nodes.on_node("bare")
def test_the_drivers_libraries_load_in_an_image_that_has_none(tmp_path):
    image = bare_image(tmp_path / "image")
    for vendor, names in LIBRARIES.items():
        with nodes.machine(tmp_path / vendor, **{vendor: {"cards": [{}, {}]}}) as machine:
            assert podman(machine, image, None, "/bin/load", names[0]).returncode == 1
            create(machine, vendor, vendor, tmp_path / "state")
            own = ("--rm", "--env", "LD_LIBRARY_PATH=/the/images", "--user", "1000")
            script = f"/bin/load {' '.join(names)} && echo $LD_LIBRARY_PATH"
            done = podman(machine, image, vendor, "/bin/busybox", "sh", "-c", script, flags=own)
            assert (done.stdout, done.stderr) == ("/the/images\n", ""), vendor


@nodes.on_node("bare")
def test_they_load_where_the_images_folders_are_links_to_one(tmp_path):
    image = bare_image(tmp_path / "image")
    (image / "usr/lib").mkdir(parents=True, exist_ok=True)
    for folder, target in (("lib", "usr/lib"), ("lib64", "usr/lib"), ("usr/lib64", "lib")):
        if (image / folder).exists():
            shutil.copytree(image / folder, image / "usr/lib", dirs_exist_ok=True)
            shutil.rmtree(image / folder)
        (image / folder).symlink_to(target)
    with nodes.machine(tmp_path, nvidia={"cards": [{}, {}]}) as machine:
        create(machine, "nvidia", "a", tmp_path / "state")
        done = podman(machine, image, "a", "/bin/load", *LIBRARIES["nvidia"])
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@nodes.on_node("bare")
def test_a_container_gets_its_own_card_and_the_caps(tmp_path):
    for vendor in VENDORS:
        print(vendor.name)
        check_the_second_card(tmp_path / vendor.name, vendor.name)


def check_the_second_card(tmp_path, vendor):
    card = {"sgpu_policy": 1} if vendor == "mthreads" else {}
    with nodes.machine(tmp_path, **{vendor: {"cards": [card, card]}}) as machine:
        machine.install(image := bare_image(tmp_path / "image"))
        create(machine, vendor, vendor, state := tmp_path / "state")
        hold = ("/usr/bin/simulated-workload", vendor, "hold")
        started = podman(machine, image, vendor, *hold, "1024", "compute", flags=["--detach"])
        assert started.returncode == 0, started.stderr
        try:
            (use,) = eventually(lambda: [use for use in machine.uses() if use.sm_percent])
            assert (use.card, use.memory_bytes) == (1, 1024 * MIB)
            assert 3600 * MIB < use.memory_limit_bytes <= 4096 * MIB
            assert vendor == "mthreads" or 20 < use.sm_percent <= 25  # A lone weight has the card.
            if vendor in ("metax", "cambricon"):
                # With no process list, the figures can only be the driver's.
                machine.scenario[vendor]["faults"] = [
                    {"symbol": "*Process*", "action": "return", "code": 1}
                ]
                machine.update()
                shown = cards(machine, "--state-dir", state)[1]
                (own,) = shown["slices"]
                assert shown["processes"] is None
                assert (own["memoryUsedBytes"], own["coresUtilizationPercent"]) == (1024 * MIB, 25)
        finally:
            remove = ["podman", "rm", "--force", "--time", "0", started.stdout.strip()]
            subprocess.run(remove, env=environment(machine), check=True, capture_output=True)
