"""Hygon's library beside AMD's, whose file has the same name."""

import json
import subprocess
import sys

import pytest

from support import GIB, PATIENCE, backend, environment, read, text, why

pytestmark = pytest.mark.slow

AMD_ADDRESS = "0000:03:00.0"
# An AMD card as the libraries list it. Its files are the `amd` section's.
LISTED_AMD = {"address": AMD_ADDRESS, "pci_vendor": 0x1002, "in_sysfs": False}
# The command, with Hygon's folders moved into the machine: /opt is not ours to write to.
MOVED = """
import os
from accelscope.vendors import catalog
folders = tuple(os.environ["ACCELSCOPE_HOST_ROOT"] + f for f in catalog.HYGON.directories)
catalog.HYGON = catalog.HYGON._replace(directories=folders)
catalog.VENDORS = (catalog.AMD, catalog.HYGON)
from accelscope.cli.main import main
main(["--json"])
"""
TWICE = """
import os
from accelscope.host.files import Host
from accelscope.model.absent import Absent
from accelscope.vendors.hygon.driver import open_driver
host = Host(os.environ["ACCELSCOPE_HOST_ROOT"])
failed, first, second = (open_driver(host, {}) for _ in range(3))
assert isinstance(failed, Absent), failed
first.close()
assert second.cards() == ["0"]
"""


def python(machine, script):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=environment(machine), timeout=PATIENCE)


def mixed(simulate, **section):
    return simulate(
        amd={"cards": [{"address": AMD_ADDRESS, "processes": [{"pid": 7}]}]},
        hygon={"cards": [LISTED_AMD, {"name": "BW", "processes": [{"pid": 8}]}], **section},
        log_calls=True,
    )


def assert_each_once(snapshot):
    found = [
        (
            card["manufacturer"],
            card["name"],
            [(p["pid"], p["memoryUsedBytes"]) for p in card["processes"]],
        )
        for card in snapshot["accelerators"]
    ]
    assert found == [("amd", "AMD Instinct MI300X OAM", [(7, GIB)]), ("hygon", "BW", [(8, GIB)])]
    assert {backend(snapshot, name)["state"] for name in ("amd", "hygon")} == {"ok"}


@pytest.mark.parametrize("amd_library", [False, True])
def test_an_amd_and_a_hygon_card_are_each_listed_once(simulate, amd_library):
    machine = mixed(simulate, amd_library=amd_library)
    assert_each_once(read(machine))
    assert {call.symbol for call in machine.calls() if call.card == 0} == {"rsmi_dev_pci_id_get"}


def test_amds_library_on_the_loaders_path_is_passed_over(simulate):
    machine = mixed(simulate, amd_library=True, folder="root/opt/hyhal/lib")
    assert_each_once(json.loads(python(machine, MOVED)))
    symbols = [call.symbol for call in machine.calls()]
    starts = [symbol for symbol in symbols if symbol in ("rsmi_init", "rsmi_shut_down")]
    assert starts[:3] == ["rsmi_init", "rsmi_shut_down", "rsmi_init"]


def test_with_only_amds_library_the_card_is_named_and_so_is_what_to_install(simulate):
    machine = mixed(simulate, amd_library=True, folder="elsewhere")
    snapshot = read(machine)
    assert "may be AMD's" in backend(snapshot, "hygon")["detail"]
    assert why(snapshot["accelerators"][1], "memoryUsedBytes") == "no_library"
    assert "Install Hygon's driver package" in text(machine, "doctor")


@pytest.mark.parametrize("faults", [[], [{"symbol": "rsmi_init", "code": 8}]])
def test_rocm_on_a_machine_without_cards_is_not_hygon(simulate, faults):
    machine = simulate(hygon={"amd_library": True, "folder": "elsewhere", "faults": faults})
    assert backend(read(machine), "hygon")["state"] == "not_present"


def test_a_hygon_cpus_own_devices_are_no_cards(simulate):
    bridge = {"kernel_driver": "pcieport", "pci_class": 0x060400}
    assert read(simulate(hygon={"library": "absent", "cards": [bridge]}))["accelerators"] == []


@pytest.mark.parametrize(
    ("section", "reason"),
    [
        ({"library": "absent"}, "no_library"),
        ({"library": "broken"}, "no_library"),
        ({"faults": [{"symbol": "rsmi_init", "code": 8}]}, "driver_error"),
        ({"faults": [{"symbol": "rsmi_init", "code": 4}]}, "permission"),
        ({"missing": ["rsmi_num_monitor_devices"]}, "no_symbol"),
    ],
)
def test_a_library_that_does_not_start(simulate, section, reason):
    snapshot = read(simulate(hygon={"cards": [{}], **section}))
    state = backend(snapshot, "hygon")
    assert (state["state"], state["reason"]) == ("failed", reason)
    assert why(snapshot["accelerators"][0], "processes") == reason


def test_opening_twice_and_after_a_failure_is_safe(simulate):
    faults = [{"symbol": "rsmi_init", "code": 8, "times": 1}]
    python(simulate(hygon={"cards": [{}], "faults": faults}), TWICE)
