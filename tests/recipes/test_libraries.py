import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.host.files import Host
from accelscope.model.plan import SliceError
from accelscope.vendors.common import driver_files, preload
from accelscope.vendors.common.driver_files import as_runtime_sees
from accelscope.vendors.common.elf import SharedObject, shared_object


def foreign(path):
    content = bytearray(path.read_bytes())
    content[18] ^= 1
    path.write_bytes(content)


def test_the_loaders_path_comes_first_and_another_architecture_is_passed_over(
    library, tmp_path, monkeypatch
):
    first, second, usual = (library(f"{place}/libacme.so.1") for place in ("a", "b", "usual"))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{first.parent}:{second.parent}")

    def found():
        return driver_files.find(Host(), ["libacme.so.1"], [str(usual.parent)])

    assert found() == str(first)
    foreign(first)
    assert found() == str(second)
    second.unlink()
    assert found() == str(usual)
    usual.unlink()
    assert found() is None


def test_a_system_library_is_the_one_that_the_loader_maps():
    with open("/proc/self/maps") as maps:
        mapped = {line.split()[-1] for line in maps}
    assert os.path.realpath(driver_files.find(Host(), ["libc.so.6"])) in mapped


def test_the_hosts_cache_and_links_are_followed_under_its_root(library, tmp_path):
    real = library("host/opt/acme/libacme.so.1.2")
    (tmp_path / "host/opt/acme/libacme.so.1").symlink_to("/opt/acme/libacme.so.1.2")
    (tmp_path / "host/etc").mkdir()
    (tmp_path / "host/etc/ld.so.cache").write_bytes(b"\1\0/opt/acme/libacme.so.1\0")
    assert driver_files.find(Host(str(tmp_path / "host")), ["libacme.so.1"]) == str(real)


def test_a_mounted_host_root_is_the_runtimes_own_and_a_plain_folder_is_not(tmp_path):
    assert as_runtime_sees(Host("/proc"), "/proc/sys/kernel") == "/sys/kernel"
    (tmp_path / "opt").mkdir()
    assert as_runtime_sees(Host(str(tmp_path)), f"{tmp_path}/opt") == f"{tmp_path}/opt"


def test_what_a_library_links_to_comes_along_except_the_systems(library):
    own_libm = library("sdk/libm.so.6")
    inner = library("common/libinner.so")
    main = library("sdk/libacme.so.1", library("sdk/libmiddle.so", inner), own_libm)
    mounts = driver_files.mounts_of(Host(), {main.name: str(main)}, folders=[str(inner.parent)])
    names = ("libacme.so.1", "libmiddle.so", "libinner.so")
    assert [m.target for m in mounts] == [f"/usr/{d}/{n}" for n in names for d in ("lib", "lib64")]
    assert not any(mount.writable for mount in mounts)


def test_a_driver_that_lacks_one_of_its_own_is_an_error(library):
    core = library("libacme-core.so")
    main = library("libacme.so.1", core)
    core.unlink()
    with pytest.raises(SliceError, match="needs libacme-core"):
        driver_files.mounts_of(Host(), {main.name: str(main)}, family=("libacme-",))


def program(path):
    subprocess.run(
        ["cc", "-pie", "-fPIE", "-o", path, "-xc", "-"], input=b"int main(){}", check=True
    )


SPOILERS = {
    "No such file": lambda path: path.unlink(),
    "not a 64-bit ELF": lambda path: path.write_text("version https://git-lfs\n" * 9),
    "ELF shared object": lambda path: (path.unlink(), os.mkfifo(path)),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:2000]),
    "another kind of processor": foreign,
    "is a program": program,
    "not readable by all": lambda path: path.chmod(0o750),
}


@pytest.mark.parametrize("words", SPOILERS)
def test_a_preload_that_the_loader_would_skip_is_refused(library, words):
    path = library("libvgpu.so")
    SPOILERS[words](path)
    for given_path in (path, path.parent):
        with pytest.raises(SliceError, match=f"{path} .*{words}"):
            preload.located(str(given_path), ["libvgpu.so"])


def test_a_preload_may_have_any_name_and_its_companion_lies_beside_it(library):
    names = ["quota.so", "hook.so"]
    renamed = library("quota-13.so")
    with pytest.raises(SliceError, match=r"hook\.so cannot be read"):
        preload.located(str(renamed), names)
    hook = library("hook.so")
    assert preload.located(str(renamed), names) == {"quota.so": str(renamed), "hook.so": str(hook)}
    quota = shutil.copy(renamed, renamed.with_name("quota.so"))
    assert preload.located(str(hook), names) == {"quota.so": str(quota), "hook.so": str(hook)}


def test_a_damaged_library_is_described_and_never_raises(library):
    path = library("libacme.so")
    content = path.read_bytes()

    @given(st.dictionaries(st.integers(0, 700), st.integers(0, 255), max_size=12))
    def check(changes):
        path.write_bytes(bytes(changes.get(at, byte) for at, byte in enumerate(content)))
        assert isinstance(shared_object(str(path)), SharedObject | str)

    check()
