"""The one parser of /proc/PID/stat, as its callers use it."""

import os

import pytest

from accelscope.host.files import Host
from accelscope.host.procfs import shows_initial_namespace, stat_of


def test_our_own_stat_names_our_parent():
    stat = stat_of(Host(), os.getpid())
    assert (stat.parent, stat.is_zombie, stat.is_kernel_thread) == (os.getppid(), False, False)


@pytest.mark.parametrize(
    ("line", "is_the_hosts"),
    [
        ("2 (kthreadd) S 0 0 0 0 -1 2129984" + " 0" * 43, True),
        ("2 (a) S 0 0 0 0 -1 2129984) S 1 2 2 0 -1 4194560" + " 0" * 43, False),
        ("2 (cut", False),
    ],
)
def test_only_a_kernel_thread_shows_that_a_container_has_the_hosts_proc(
    tmp_path, line, is_the_hosts
):
    for folder in ("proc/2", "proc/self/ns"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "proc/self/ns/pid").symlink_to("pid:[4026532999]")
    (tmp_path / "proc/2/stat").write_text(line)
    assert shows_initial_namespace(Host(str(tmp_path))) is is_the_hosts
