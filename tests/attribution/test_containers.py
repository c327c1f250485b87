"""Apptainer, systemd-nspawn and Enroot, and Docker with its files in other places."""

import json

import pytest

from accelscope.attribution.cgroup import parse_cgroup
from support import cards, read, why

pytestmark = pytest.mark.slow_after_first

ID = "ab" * 32
DOCKER = f"/system.slice/docker-{ID}.scope"
ROOTLESS = f"/user.slice/user-1001.slice/user@1001.service/user.slice/docker-{ID}.scope"
MOVED = json.dumps({"data-root": "/srv/docker"})
ROOTFS = "/home/alice/.local/share/enroot/pytorch"


def owner_of(simulate, row, others=(), **host):
    machine = simulate(nvidia={"cards": [{"processes": [row]}]}, processes=list(others), **host)
    return cards(machine)[0]["processes"][0]["owner"]


def parent(name, title, **more):
    return {"pid": 600, "name": name, "command": title.split(), **more}


@pytest.mark.parametrize(
    ("path", "runtime", "identity"),
    [
        (
            "/machine.slice/systemd-nspawn@lab.service/payload/system.slice/a.service",
            "nspawn",
            "lab",
        ),
        ("/machine.slice/systemd-nspawn@lab.service/system.slice/a.service", "nspawn", "lab"),
        (r"/machine.slice/machine-my\x2dlab.scope/payload", "nspawn", "my-lab"),
        ("/machine.slice/lab.scope/payload", "nspawn", "lab"),
        (r"/machine.slice/machine-lxc\x2d812\x2dweb.scope/libvirt", "lxc", "web"),
        (f"/machine.slice/systemd-nspawn@lab.service/payload{DOCKER}", "docker", ID),
        ("/user.slice/user@1001.service/user.slice/apptainer-4711.scope", "apptainer", "4711"),
        ("/singularity/4711", "singularity", "4711"),
        ("/machine.slice/systemd-nspawn@lab.service/supervisor", None, None),
        ("/machine.slice/machine-lab.scope/supervisor", None, None),
        (r"/machine.slice/machine-qemu\x2d2\x2dvm.scope/libvirt/emulator", None, None),
        (f"/machine.slice/libpod-conmon-{ID}.scope", None, None),
        ("/system.slice/apptainer-cleanup.service", None, None),
    ],
)
def test_a_cgroup_gives_the_container(path, runtime, identity):
    assert parse_cgroup(f"0::{path}")[:2] == (runtime, identity)


@pytest.mark.parametrize(
    ("name", "title", "expected"),
    [
        ("starter", "Apptainer runtime parent: torch.sif", ("apptainer", "torch.sif")),
        ("starter-suid", "Apptainer instance: alice [web]", ("apptainer", "web")),
        ("starter-suid", "Singularity runtime parent", ("singularity", "old.sif")),
        ("systemd-nspawn", "systemd-nspawn --keep-unit -M lab -D ../rootfs", ("nspawn", "lab")),
        ("systemd-nspawn", "systemd-nspawn --image=/srv/lab.raw", ("nspawn", "lab")),
    ],
)
def test_a_container_with_no_cgroup_is_found_by_its_parent_also_in_a_job(
    simulate, name, title, expected
):
    row = {"parent": 600, "slurm_job": 7, "environment": ["SINGULARITY_NAME=old.sif"]}
    owner = owner_of(simulate, row, [parent(name, title)])
    assert (owner["runtime"], owner["container"], owner["job"]) == (*expected, "7")


def test_an_apptainer_cgroup_is_named_after_the_image(simulate):
    row = {"cgroup": "/system.slice/apptainer-4711.scope"}
    assert why(owner_of(simulate, row), "container") == "unsupported"
    owner = owner_of(simulate, row | {"environment": ["APPTAINER_CONTAINER=/data/torch.sif"]})
    assert (owner["containerId"], owner["container"]) == ("4711", "torch.sif")


def test_two_runs_of_one_image_are_two_containers(simulate):
    starter = parent("starter", "Apptainer runtime parent: torch.sif")
    rows = [{"parent": 600}, {"parent": 600}, {"parent": 601}]
    machine = simulate(
        nvidia={"cards": [{"processes": rows}]}, processes=[starter, starter | {"pid": 601}]
    )
    groups = read(machine, "--by", "container")["groups"]
    assert [(g["name"], len(g["pids"])) for g in groups] == [("torch.sif", 2), ("torch.sif", 1)]


def test_a_host_process_with_a_runtimes_variables_is_in_no_container(simulate):
    row = {"parent": 600, "environment": ["APPTAINER_CONTAINER=/a.sif", "container=systemd-nspawn"]}
    assert owner_of(simulate, row, [parent("starter", "starter --serve")]) is None


@pytest.mark.parametrize(("lock", "name"), [(f"{ROOTFS}/.lock", "pytorch"), ("/other", None)])
def test_enroot_is_found_by_its_mounts(simulate, lock, name):
    table = f"9 8 8:1 {ROOTFS} / rw - ext4 /dev/sda1 rw\n"
    table += f"10 9 8:1 {lock} /.lock ro - ext4 /dev/sda1 rw\n"
    owner = owner_of(simulate, {"pid": 700}, files={"/proc/700/mountinfo": table})
    assert (owner and owner["container"]) == name


def dockerd(flags, user="root", environment=()):
    return [parent("dockerd", f"dockerd {flags}", user=user, environment=list(environment))]


@pytest.mark.parametrize(
    ("cgroup", "root", "files", "others"),
    [
        (DOCKER, "/var/lib/docker/231072.231072", {}, []),
        (DOCKER, "/srv/docker/100000.100000", {"/etc/docker/daemon.json": MOVED}, []),
        (DOCKER, "/srv/docker", {"/etc/docker/daemon.json": '{"graph": "/srv/docker"}'}, []),
        (DOCKER, "/srv/docker", {"/var/snap/docker/current/config/daemon.json": MOVED}, []),
        (DOCKER, "/srv/docker", {}, dockerd("-H fd:// --data-root /srv/docker")),
        (DOCKER, "/srv/docker", {}, dockerd("--data-root=/srv/docker")),
        (DOCKER, "/srv/docker", {"/etc/d.json": MOVED}, dockerd("--config-file /etc/d.json")),
        (ROOTLESS, "/srv/docker", {"/home/alice/.config/docker/daemon.json": MOVED}, []),
        (ROOTLESS, "/srv/docker", {}, dockerd("", "alice", ["XDG_DATA_HOME=/srv"])),
    ],
)
def test_dockers_files_are_found_where_it_keeps_them(simulate, cgroup, root, files, others):
    files = files | {f"{root}/containers/{ID}/config.v2.json": '{"Name": "/render-farm"}'}
    assert owner_of(simulate, {"cgroup": cgroup}, others, files=files)["container"] == "render-farm"


def test_another_users_dockerd_does_not_name_a_container(simulate):
    files = {f"/home/bob/d/containers/{ID}/config.v2.json": '{"Name": "/forged"}'}
    others = dockerd("--data-root /home/bob/d", "bob")
    assert owner_of(simulate, {"cgroup": DOCKER}, others, files=files)["container"] is None
