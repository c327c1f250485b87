import json
import re

import pytest

from support import text

pytestmark = pytest.mark.slow


def test_it_says_where_it_looked_and_what_each_entry_point_answered(simulate):
    faults = [{"symbol": "nvmlDeviceGetMemoryInfo_v2", "card": 1, "code": 3}]
    machine = simulate(nvidia={"cards": [{}, {}], "faults": faults, "missing": ["*TemperatureV"]})
    shown = text(machine, "doctor")
    assert f"loaded from {machine.folder}/lib/libnvidia-ml.so.1" in shown
    assert re.search(r"MemoryInfo_v2 +returned 3 \(NOT_SUPPORTED\) \[card 1\]", shown)
    assert re.search(r"nvmlDeviceGetMemoryInfo +ok \[card 1\]", shown)
    assert re.search(r"nvmlDeviceGetTemperatureV +not exported", shown)
    assert re.search(r"Looked in: .*libnvidia-ml.so.1", shown)


def test_a_vendor_that_is_not_present_gets_one_line_unless_its_paths_are_asked_for(simulate):
    machine = simulate(nvidia={"cards": [{}]})
    shown = text(machine, "doctor")
    assert shown.count("Looked in") == 1
    assert re.search(r"(?m)^  metax +libmxsml.so was not found.*\n  iluvatar ", shown)
    in_full = text(machine, "doctor", "--paths")
    assert re.search(r"metax: not_present\n.*\n  Looked in: .*/opt/maca/lib/libmxsml.so", in_full)
    assert "Not present" not in in_full


def test_a_card_without_its_library_is_named_with_what_to_install(simulate):
    shown = text(
        simulate(nvidia={"cards": [{"address": "0000:07:00.0"}], "library": "absent"}), "doctor"
    )
    assert "nvidia: failed (no_library)" in shown
    assert "0000:07:00.0" in shown
    assert "To do: Install the NVIDIA driver's utilities" in shown


def test_the_call_that_hangs_is_named(simulate):
    faults = [{"symbol": "nvmlDeviceGetPowerUsage", "card": 1, "action": "hang"}]
    machine = simulate(nvidia={"cards": [{}, {}], "faults": faults})
    report = json.loads(text(machine, "doctor", "--json", "--timeout", 2))["backends"][0]
    hung = {"source": "nvmlDeviceGetPowerUsage", "answer": "did not return", "cards": ["nvidia:1"]}
    assert any(hung.items() <= answer.items() for answer in report["answers"])
    assert (report["state"], "--timeout" in report["advice"][0]) == ("degraded", True)


def test_it_says_when_this_is_not_the_hosts_pid_namespace(simulate):
    assert "--pid=host" in text(simulate(pid_namespace="nested"), "doctor")
