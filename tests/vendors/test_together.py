"""Every vendor in one machine."""

import json

import pytest

from accelscope.vendors.catalog import VENDORS
from support import GIB, ROOT, backend, read, run, text, why

pytestmark = pytest.mark.slow_after_first

NAMES = [vendor.name for vendor in VENDORS]
WITH_A_LIBRARY = [vendor for vendor in VENDORS if vendor.sonames]
NEEDING_A_DRIVER = [vendor for vendor in VENDORS if vendor.kernel_drivers]


def everything(simulate, **sections):
    def section(number, name):
        busy = {"processes": [{"memory_bytes": (number + 1) * GIB}]}
        return {"cards": [busy, {}], **sections.get(name, {})}

    return simulate(**{name: section(number, name) for number, name in enumerate(NAMES)})


def held(snapshot):
    """By maker, the GiB of each process of each card."""
    found = {}
    for card in snapshot["accelerators"]:
        sizes = card["processes"] and [row["memoryUsedBytes"] / GIB for row in card["processes"]]
        found.setdefault(card["manufacturer"], []).append(sizes)
    return found


def on_bus(facts):
    return {f"/sys/bus/pci/devices/0000:05:00.0/{name}": fact for name, fact in facts.items()}


HEALTHY = {name: [[number + 1], []] for number, name in enumerate(NAMES)}


def test_each_card_is_listed_once_under_its_own_maker(simulate):
    snapshot = read(everything(simulate), "--timeout", 30)
    assert held(snapshot) == HEALTHY
    assert len({card["id"] for card in snapshot["accelerators"]}) == 2 * len(NAMES)
    assert {backend(snapshot, name)["state"] for name in NAMES} == {"ok"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hanging", "crashing"), [("thead", "metax"), ("hygon", "nvidia"), ("ascend", "cambricon")]
)
def test_one_hangs_one_crashes_and_the_rest_are_reported(simulate, hanging, crashing):
    faults = {hanging: "hang", crashing: "crash"}
    sections = {name: {"faults": [{"action": action}]} for name, action in faults.items()}
    snapshot = read(everything(simulate, **sections), "--timeout", 4)
    assert held(snapshot) == HEALTHY | {hanging: [None, None], crashing: [None, None]}
    assert backend(snapshot, hanging)["reason"] == "timed_out"
    assert backend(snapshot, crashing)["reason"] == "crashed"


def test_a_bare_index_is_wrong_usage_among_several_makers(simulate):
    done = run(everything(simulate), "--device", 0)
    assert (done.returncode, "ambiguous" in done.stderr) == (2, True)


def test_doctor_says_for_each_vendor_where_it_looked_and_what_was_answered(simulate):
    reports = json.loads(text(everything(simulate), "doctor", "--json", "--timeout", 30))[
        "backends"
    ]
    for vendor, report in zip(VENDORS, reports, strict=False):
        assert all(name in " ".join(report["lookedIn"]) for name in vendor.sonames)
        assert sum(answer["answer"] == "ok" for answer in report["answers"]) > 5


@pytest.mark.parametrize("vendor", WITH_A_LIBRARY, ids=lambda vendor: vendor.name)
def test_a_card_without_its_library_is_named_with_what_to_install(simulate, vendor):
    machine = simulate(
        **{vendor.name: {"cards": [{"address": "0000:42:00.0"}], "library": "absent"}}
    )
    (card,) = read(machine)["accelerators"]
    assert (card["manufacturer"], why(card, "processes")) == (vendor.name, "no_library")
    shown = text(machine, "doctor")
    assert f"{vendor.name}: failed (no_library)" in shown
    assert f"To read 0000:42:00.0, install {vendor.install}" in shown


@pytest.mark.parametrize(("device", "kind"), [("0x1711", "0x030000"), ("0xa250", "0x120000")])
def test_huaweis_other_devices_are_no_ascend_cards(simulate, device, kind):
    files = on_bus({"vendor": "0x19e5", "device": device, "class": kind})
    files["/dev/davinci_manager"] = ""
    assert backend(read(simulate(files=files)), "ascend")["state"] == "not_present"


def test_every_vendor_has_its_page_in_the_docs():
    page = (ROOT / "docs/vendors.md").read_text("utf-8")
    for vendor in VENDORS:
        own = f"vendors/{vendor.name}.md"
        assert (ROOT / "docs" / own).read_text("utf-8").startswith(f"# {vendor.title}\n")
        assert f"| [{vendor.title}]({own}) |" in page


@pytest.mark.parametrize(
    ("device", "nodes", "state"),
    [
        ("0x0001", {}, "not_present"),
        ("0x0001", {"/dev/davinci_manager": ""}, "failed"),
        ("0xd802", {}, "failed"),
    ],
)
def test_an_npu_has_a_known_id_or_the_managers_node(simulate, device, nodes, state):
    files = on_bus({"vendor": "0x19e5", "device": device, "class": "0x120000"}) | nodes
    assert backend(read(simulate(files=files)), "ascend")["state"] == state


@pytest.mark.parametrize("vendor", NEEDING_A_DRIVER, ids=lambda vendor: vendor.name)
@pytest.mark.parametrize(("others", "state"), [(0, "failed"), (1, "degraded")])
def test_a_card_without_a_kernel_driver_is_named_with_what_to_install(
    simulate, vendor, others, state
):
    files = on_bus({"vendor": hex(vendor.pci_vendor), "device": "0x0001", "class": "0x120000"})
    section = {vendor.name: {"cards": [{"address": "0000:42:00.0"}]}} if others else {}
    snapshot = read(simulate(files=files, **section))
    card, report = snapshot["accelerators"][-1], backend(snapshot, vendor.name)
    assert (card["index"], card["busAddress"], report["state"]) == (others, "0000:05:00.0", state)
    assert why(card, "processes") == "driver_error"
    assert f"To read 0000:05:00.0, install {vendor.install}" in report["detail"]


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("amd", {"vendor": "0x1002", "class": "0x030000", "uevent": "DRIVER=radeon"}),
        ("amd", {"vendor": "0x1002", "class": "0x120000", "uevent": "DRIVER=vfio-pci"}),
        ("amd", {"vendor": "0x1002", "class": "0x030000", "device": "0x515e"}),
        ("amd", {"vendor": "0x1002", "class": "0x040300"}),
        ("hygon", {"vendor": "0x1d94", "class": "0x108000"}),
    ],
)
def test_another_drivers_card_or_another_device_needs_no_driver_of_ours(simulate, name, facts):
    snapshot = read(simulate(files=on_bus(facts)))
    assert (backend(snapshot, name)["state"], snapshot["accelerators"]) == ("not_present", [])


def test_of_two_libraries_that_read_one_card_nvidias_gives_way(simulate):
    card = {"address": "0000:8a:00.0", "uuid": "GPU-1", "in_sysfs": False}
    listed = read(simulate(nvidia={"cards": [card]}, iluvatar={"cards": [card]}))["accelerators"]
    assert [each["manufacturer"] for each in listed] == ["iluvatar"]
