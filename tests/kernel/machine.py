"""Boots Debian's kernel under emulation, with this host's /usr and the checkout read-only.

It needs Debian 12 on x86-64 with qemu-system-x86, gcc, make, kmod and cpio, and no privilege.
"""

from __future__ import annotations

import lzma
import re
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
_CACHE = CHECKOUT / ".cache" / "kernel"
_KERNEL_PACKAGE = "linux-image-6.12-amd64"
_MODULES = ("9pnet_virtio", "9p", "virtio-gpu", "bochs", "vgem")
_SLOTS = {"virtio-gpu-pci": ["08"], "pci-testdev": ["0a", "0b"]}
_INIT = """#!/busybox sh
/busybox mkdir proc sys dev tmp usr checkout
/busybox mount -t devtmpfs none /dev
/busybox mount -t sysfs none /sys
/busybox mount -t proc none /proc
for module in /modules/*.ko; do /busybox insmod "$module"; done
for share in usr checkout; do
    /busybox mount -t 9p -o ro,trans=virtio,msize=524288,cache=loose "$share" "/$share"
done
/busybox ln -s usr/lib usr/lib64 usr/bin /
/usr/bin/python3 /checkout/tests/kernel/guest.py
/busybox poweroff -f
"""


def boot(scratch: Path) -> str:
    """Runs guest.py as root, and returns what the console showed."""
    version = _kernel_version()
    packages = _unpacked(version)
    command: list[str | Path] = ["qemu-system-x86_64", "-nographic", "-no-reboot", "-nic", "none"]
    command += ["-accel", "tcg", "-cpu", "max", "-m", "1G"]
    command += ["-kernel", packages / f"boot/vmlinuz-{version}-amd64"]
    command += ["-initrd", _initrd(scratch, packages, version)]
    command += ["-append", "console=ttyS0 loglevel=1 panic=-1"]
    for device, slots in _SLOTS.items():
        for slot in slots:
            command += ["-device", f"{device},addr={slot}"]
    for tag, path in (("usr", "/usr"), ("checkout", CHECKOUT)):
        share = f"local,mount_tag={tag},path={path},readonly=on,security_model=none"
        command += ["-virtfs", share]
    return _run(*command, cwd=scratch)


def _kernel_version() -> str:
    depends = _run("apt-cache", "depends", _KERNEL_PACKAGE, cwd=HERE)
    found = re.search(r"Depends: linux-image-(\S+)-amd64", depends)
    assert found, f"apt does not know {_KERNEL_PACKAGE}; run apt-get update"
    return found[1]


def _unpacked(version: str) -> Path:
    folder = _CACHE / version
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        names = [f"linux-image-{version}-amd64", f"linux-kbuild-{version}", "busybox-static"]
        names += [f"linux-headers-{version}-{part}" for part in ("amd64", "common")]
        _run("apt-get", "download", *names, cwd=folder)
        for package in folder.glob("*.deb"):
            _run("dpkg-deb", "--extract", package, ".", cwd=folder)
            package.unlink()
        _run("/sbin/depmod", "--basedir", folder, f"{version}-amd64", cwd=folder)
        # The headers expect to be installed, and name each other by absolute paths.
        makefile = folder / f"usr/src/linux-headers-{version}-amd64/Makefile"
        makefile.write_text(makefile.read_text().replace(" /usr/src", f" {folder}/usr/src"))
        (folder / "complete").touch()
    return folder


def _initrd(scratch: Path, packages: Path, version: str) -> Path:
    root = scratch / "root"
    (root / "modules").mkdir(parents=True)
    query = ("--dirname", packages, "--set-version", f"{version}-amd64", "--show-depends", "--all")
    listing = _run("/sbin/modprobe", *query, *_MODULES, cwd=scratch)
    needed = dict.fromkeys(re.findall(r"^insmod (\S+)", listing, re.MULTILINE))
    modules = [lzma.decompress(Path(path).read_bytes()) for path in needed]
    for order, module in enumerate([*modules, _driver(scratch, packages, version)]):
        (root / f"modules/{order:03}.ko").write_bytes(module)
    shutil.copy(packages / "bin/busybox", root)
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    _run("sh", "-c", "find . | cpio --create --format=newc > ../initrd", cwd=root)
    return scratch / "initrd"


def _driver(scratch: Path, packages: Path, version: str) -> bytes:
    build = scratch / "driver"
    build.mkdir()
    shutil.copy(HERE / "quarter.c", build)
    (build / "Kbuild").write_text("obj-m += quarter.o\n")
    headers = packages / f"usr/src/linux-headers-{version}-amd64"
    _run("make", f"M={build}", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules", cwd=headers)
    return (build / "quarter.ko").read_bytes()


def _run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=600, check=False
    )
    assert done.returncode == 0, f"{command[0]} failed: {done.stderr.decode(errors='replace')}"
    return done.stdout.decode(errors="replace")
