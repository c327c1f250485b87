"""Preload libraries that the loader would take, and then fail to link."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.model.plan import SliceError
from accelscope.vendors.common.elf import Imports, functions_of, imports_of

pytestmark = pytest.mark.slow

STOPS = "would stop every program in a container: it "


@pytest.fixture
def preload(tmp_path):
    """Builds a library that calls `wanted`, from a stand-in for `soname` with that version."""

    def build(soname=None, version=None, flags=()):
        def compile_(path, source, *more):
            command = ["cc", "-shared", "-fPIC", "-nostdlib", "-o", path, "-xc", "-", "-xnone"]
            subprocess.run([*command, *more], input=source, check=True)
            path.chmod(0o755)
            return path

        if soname:
            (script := tmp_path / "versions").write_text(f"{version or ''} {{ global: wanted; }};")
            options = f"-Wl,-soname,{soname},--version-script={script}"
            flags = (*flags, compile_(tmp_path / "other.so", b"void wanted(void) {}", options))
        source = b"void wanted(void); void hipMalloc(void) { wanted(); } void cuMemAlloc_v2() {}"
        return str(compile_(tmp_path / "preload.so", source, *flags))

    return build


def test_a_version_that_common_images_lack_is_refused(bench, preload):
    on = bench("nvidia")
    for soname, fits, too_new in (
        ("libc.so.6", "GLIBC_2.28", "GLIBC_2.34"),
        ("libm.so.6", "GLIBC_2.3.4", "GLIBC_2.29"),
        ("libc.so.6", "GLIBC_2.17", "GLIBC_ABI_DT_RELR"),
        ("libstdc++.so.6", "GLIBCXX_3.4.21", "GLIBCXX_3.4.30"),
    ):
        assert on.plan(preload_library=preload(soname, fits)).preloads
        with pytest.raises(SliceError, match=f"{STOPS}needs {too_new}"):
            on.create(preload_library=preload(soname, too_new))
    with pytest.raises(SliceError, match="private symbols"):
        on.create(preload_library=preload("libc.so.6", "GLIBC_PRIVATE"))
    assert on.slicer.records() == []


def test_an_operator_may_name_the_oldest_glibc_of_the_images(bench, preload, monkeypatch):
    on = bench("amd")
    monkeypatch.setenv("ACCELSCOPE_IMAGE_GLIBC", "2.35")
    assert on.plan(preload_library=preload("libc.so.6", "GLIBC_2.34")).preloads
    with pytest.raises(SliceError, match=r"needs GLIBC_2\.38, and images with glibc 2\.35"):
        on.plan(preload_library=preload("libc.so.6", "GLIBC_2.38"))
    monkeypatch.setenv("ACCELSCOPE_IMAGE_GLIBC", "new")
    with pytest.raises(SliceError, match=r"must be a version such as 2\.35"):
        on.plan()


@pytest.mark.parametrize(
    ("vendor", "there", "lacking"),
    [
        ("nvidia", "libnvidia-ml.so.1", "libcudart.so.12"),
        ("nvidia", "libcuda.so.1", "libc.musl-x86_64.so.1"),
        ("iluvatar", "libcuda.so.1", "libnvidia-ml.so.1"),
        ("amd", "libamdhip64.so.6", "libcuda.so.1"),
        ("ascend", "libc_sec.so", "libnvidia-ml.so.1"),
        ("ascend", "libdcmi.so", "libc.so"),
    ],
)
def test_a_link_to_a_library_that_no_container_has_is_refused(
    bench, preload, vendor, there, lacking
):
    on = bench(vendor)
    assert on.plan(preload_library=preload(there)).preloads
    with pytest.raises(SliceError, match=f"{STOPS}links to {lacking},"):
        on.plan(preload_library=preload(lacking))


def test_an_undefined_symbol_is_refused_just_when_it_stops_a_program(bench, preload):
    def starts(path):
        return subprocess.run(["/bin/true"], env={"LD_PRELOAD": path}).returncode == 0

    on = bench("amd")
    lazy = preload(flags=["-Wl,-z,lazy"])
    assert starts(lazy) and on.plan(preload_library=lazy).preloads
    for flag in ("-Wl,-z,now", "-fno-plt"):
        path = preload(flags=[flag])
        assert not starts(path)
        with pytest.raises(SliceError, match=f"{STOPS}needs the symbol wanted"):
            on.plan(preload_library=path)
    from_libc = preload(flags=["-Wl,-z,now", "-Dwanted=sync"])
    assert starts(from_libc) and on.plan(preload_library=from_libc).preloads


@pytest.mark.parametrize("vendor", ["nvidia", "iluvatar", "amd", "thead", "ascend"])
def test_an_empty_library_is_refused(bench, library, vendor):
    on = bench(vendor)
    library("hgml_dlsym_hook.so")
    empty = library("empty.so")
    with pytest.raises(SliceError, match="would cap nothing: it does not define"):
        on.create(preload_library=str(empty))
    empty.write_bytes(b"")
    with pytest.raises(SliceError, match="is not a 64-bit ELF shared object"):
        on.create(preload_library=str(empty))


@pytest.mark.parametrize("table", ["gnu", "sysv"])
def test_a_library_must_define_its_vendors_allocator(bench, preload, table):
    on, style = bench("nvidia"), f"-Wl,--hash-style={table}"
    assert functions_of(preload(flags=[style])) == {"hipMalloc", "cuMemAlloc_v2"}
    with pytest.raises(SliceError, match="does not define cuMemAlloc_v2"):
        on.plan(preload_library=preload(flags=[style, "-DcuMemAlloc_v2=other"]))


def test_damaged_tables_are_described_and_never_raise(preload, tmp_path):
    with open(preload("libc.so.6", "GLIBC_2.34", ["-Wl,-z,now"]), "rb") as file:
        content = file.read()
    places = [at for at in range(len(content)) if any(content[max(at - 8, 0) : at + 1])]

    @given(st.dictionaries(st.sampled_from(places), st.integers(0, 255), max_size=12))
    def check(changes):
        damaged = bytes(changes.get(at, byte) for at, byte in enumerate(content))
        (path := tmp_path / "damaged.so").write_bytes(damaged)
        assert isinstance(imports_of(str(path)), Imports | str)
        assert isinstance(functions_of(str(path)), frozenset | str)

    check()
