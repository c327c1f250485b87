"""Releasing is how an operator gets out of trouble, so it works on a real full tmpfs."""

import contextlib
import subprocess

import pytest

from support import need

pytestmark = pytest.mark.slow


@pytest.fixture
def node(bench, tmp_path):
    need("mount", root=True)
    node = bench(nvidia={"cards": [{}]})
    node.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", node.state], check=True)
    try:
        for name in "abcd":
            node.text("create", name, "--memory", "25%")
        yield node
    finally:
        subprocess.run(["umount", "--lazy", node.state], check=True)


def fill(node):
    with contextlib.suppress(OSError), open(node.state / "log", "ab", buffering=0) as log:
        while True:
            log.write(bytes(4096))


def test_each_release_rewrites_the_ledger(node):
    for name, left in (("b", "acd"), ("a", "cd"), ("d", "c"), ("c", "")):
        fill(node)
        node.text("release", name)
        assert [record["name"] for record in node.records()] == list(left)
    assert node.files() == []


def test_a_release_needs_no_spare_room_either(node):
    (node.state / "ledger.json.spare").unlink()  # Version 0.1 kept none.
    fill(node)
    node.text("release", "b")
    assert list(node.listed()) == list("acd")
    assert node.text("reclaim") == "Nothing to reclaim.\n"
    (node.state / "log").unlink()
    node.text("create", "b", "--memory", "25%")
    assert [record["name"] for record in node.records()] == list("acdb")
    assert not list(node.state.glob("*released*"))


def test_a_create_fails_cleanly_and_leaves_the_spare_room(node):
    node.text("release", "d")
    before = node.records(), node.files()
    fill(node)
    done = node.run("create", "e", "--memory", "1GiB")
    assert done.returncode == 1 and "No space left" in done.stderr
    assert (node.records(), node.files()) == before
    node.text("release", "a")
    assert len(node.records()) == 2
