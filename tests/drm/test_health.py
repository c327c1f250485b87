"""What the kernel shows of a DRM device's health."""

import errno
import fcntl
import os

from accelscope.model.absent import Reason
from drm.bench import reason
from drm.tree import write


def codes(figures):
    return [issue.code for issue in figures["health_issues"]]


def test_a_card_with_no_error_counters_is_not_called_healthy(tree, bench):
    tree.device("xe")
    assert reason(bench.read().figures["unhealthy"]) is Reason.UNSUPPORTED


def test_a_card_in_survivability_mode_is_listed_although_it_has_no_node(tree, bench):
    tree.device("xe", nodes=(), files={"survivability_mode": "Boot\n"})
    figures = bench.read().figures
    assert (figures["unhealthy"], codes(figures)) == (True, ["survivability_mode"])


def test_a_wedged_card_is_a_fault_until_it_answers_again(tree, bench, monkeypatch):
    def cancel(*_):
        raise OSError(errno.ECANCELED, os.strerror(errno.ECANCELED))

    tree.device("xe")
    write(tree.root, {"dev/dri/renderD128": ""})
    with monkeypatch.context() as patched:
        patched.setattr(fcntl, "ioctl", cancel)
        assert codes(bench.read().figures) == ["wedged"]
    assert bench.read().figures["unhealthy"] is not True


def test_a_hang_is_only_a_warning(tree, bench):
    tree.device("xe", files={"devcoredump/data": ""})
    figures = bench.read().figures
    assert codes(figures) == ["recent_hang"]
    assert figures["unhealthy"] is not True
