import re
from dataclasses import fields
from datetime import datetime, timedelta, timezone

import pytest

from accelscope import Accelerator
from accelscope.vendors.catalog import VENDORS
from support import GIB, MIB, ROOT, cards, eventually, run, started, text

pytestmark = pytest.mark.slow_after_first

CARD = {
    "uuid": "GPU-5717aaaa-0000-1111-2222-333344445555",
    "serial": "1650000000007",
    "address": "0000:0c:00.0",
    "memory_total_bytes": 81559 * MIB,
    "memory_reserved_bytes": 480 * MIB + 1,
    "memory_used_bytes": 213 * MIB + 1,
    "utilization_percent": 8,
    "memory_activity_percent": 3,
    "encoder_percent": 4,
    "fan_percent": 30,
    "power_milliwatts": 439_321,
    "power_limit_milliwatts": 500_000,
    "power_configured_limit_milliwatts": 700_000,
    "throttle_mask": 0x844,
    "pcie_generation": 4,
    "pcie_width": 8,
    "compute_mode": 3,
}
# The names that may be asked for, the heading's unit, and the value.
TABLE = [
    ("index", None, "0"),
    ("count", None, "1"),
    ("name gpu_name", None, "NVIDIA H100 80GB HBM3"),
    ("uuid gpu_uuid", None, CARD["uuid"]),
    ("serial gpu_serial", None, "1650000000007"),
    ("driver_version", None, "580.95.05"),
    ("vbios_version", None, "96.00.A5.00.01"),
    ("compute_cap", None, "9.0"),
    ("pci.bus_id gpu_bus_id", None, "00000000:0C:00.0"),
    ("pci.domain", None, "0x0000"),
    ("pci.bus", None, "0x0C"),
    ("pci.device_id", None, "0x233010DE"),
    ("memory.total", "MiB", "81559"),
    ("memory.used", "MiB", "214"),
    ("memory.free", "MiB", "80866"),
    ("memory.reserved", "MiB", "481"),
    ("utilization.gpu", "%", "8"),
    ("utilization.memory", "%", "3"),
    ("utilization.encoder", "%", "4"),
    ("utilization.decoder", "%", "0"),
    ("fan.speed", "%", "30"),
    ("temperature.gpu", None, "34"),
    ("temperature.memory", None, "41"),
    ("power.draw", "W", "439.32"),
    ("power.limit", "W", "700.00"),
    ("enforced.power.limit", "W", "500.00"),
    ("clocks.current.graphics clocks.gr", "MHz", "1740"),
    ("clocks.current.sm clocks.sm", "MHz", "1755"),
    ("clocks.current.memory clocks.mem", "MHz", "2593"),
    ("clocks.max.sm", "MHz", "1980"),
    ("clocks.max.memory clocks.max.mem", "MHz", "2619"),
    ("pcie.link.gen.current", None, "4"),
    ("pcie.link.gen.max", None, "5"),
    ("pcie.link.width.current", None, "8"),
    ("pcie.link.width.max", None, "16"),
    ("pstate", None, "P0"),
    ("compute_mode", None, "Exclusive_Process"),
    ("clocks_event_reasons.active clocks_throttle_reasons.active", None, "0x0000000000000844"),
    ("clocks_event_reasons.sw_power_cap", None, "Active"),
    ("clocks_event_reasons.gpu_idle", None, "Not Active"),
    ("persistence_mode", None, "Enabled"),
    ("mig.mode.current", None, "Disabled"),
    ("display_active", None, "Disabled"),
    ("display_mode", None, "[Requested functionality has been deprecated]"),
    ("ecc.errors.uncorrected.volatile.total", None, "0"),
    ("manufacturer", None, "nvidia"),
]


def ask(machine, names, *more):
    return run(machine, "query", f"--query-gpu={names}", "--format=csv,noheader", *more)


def listed_fields(flag):
    lines = text(None, "query", flag).splitlines()
    return [name for line in lines if line[:1] == '"' for name in re.findall('"([^"]+)"', line)]


def test_every_field_and_alias_has_its_heading_unit_and_value(simulate):
    machine = simulate(nvidia={"cards": [CARD]})
    columns = [(name, *row) for row in reversed(TABLE) for name in row[0].split()]
    asked = ("query", "--query-gpu=" + ",".join(name for name, *_ in columns))
    heading = ", ".join(f"{n.split()[0]} [{u}]" if u else n.split()[0] for _, n, u, _ in columns)
    with_units = ", ".join(f"{value} {unit}" if unit else value for *_, unit, value in columns)
    bare = ", ".join(value for *_, value in columns)
    assert text(machine, *asked, "--format=csv") == f"{heading}\n{with_units}\n"
    assert text(machine, *asked, "--format", "csv,nounits") == f"{heading}\n{bare}\n"
    assert text(machine, *asked, "--format=nounits,CSV, noheader") == f"{bare}\n"


def test_the_timestamp_is_local_time(simulate):
    before = datetime.now(timezone(timedelta(hours=9))).replace(tzinfo=None, microsecond=0)
    shown = text(simulate("idle"), "query", "--query-gpu=timestamp", env={"TZ": "JST-9"})
    stamp = shown.splitlines()[1]
    assert re.fullmatch(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}", stamp)
    assert timedelta() <= datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f") - before < timedelta(0.1)


def test_what_is_missing_is_a_marker_without_a_unit_and_no_failure(simulate):
    card = {"serial": None, "memory_temperature_celsius": None, "ecc_uncorrected": None}
    faults = [
        {"symbol": "nvmlDeviceGetPowerUsage", "action": "return", "code": 4},
        {"symbol": "nvmlDeviceGetUtilizationRates", "action": "return", "code": 999},
    ]
    machine = simulate(nvidia={"cards": [card], "faults": faults, "missing": ["*GetClockInfo"]})
    expected = {
        "fan.speed": "[N/A]",
        "serial": "[N/A]",
        "ecc.errors.uncorrected.volatile.total": "[N/A]",
        "temperature.memory": "N/A",
        "power.draw": "[Insufficient Permissions]",
        "utilization.gpu": "[Unknown Error]",
        "clocks.gr": "[Function Not Found]",
    }
    done = ask(machine, ",".join(expected))
    assert (done.returncode, done.stdout) == (0, ", ".join(expected.values()) + "\n")


def test_a_mig_card_has_memory_and_no_utilisation_and_lists_its_instances(simulate):
    instances = [{"profile": "3g.40gb", "uuid": "MIG-a"}, {"uuid": "MIG-b"}]
    machine = simulate(nvidia={"cards": [{"uuid": "GPU-1", "mig_instances": instances}]})
    done = ask(machine, "mig.mode.current,utilization.gpu,utilization.memory,memory.total")
    assert done.stdout == "Enabled, [N/A], [N/A], 81559 MiB\n"
    assert text(machine, "query", "-L") == (
        "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-1)\n"
        "  MIG 3g.40gb     Device  0: (UUID: MIG-a)\n"
        "  MIG 1g.10gb     Device  1: (UUID: MIG-b)\n"
    )


@pytest.mark.slow
def test_cards_are_numbered_across_the_node(simulate):
    machine = simulate(nvidia={"cards": [{}, {}]}, amd={"cards": [{}]}, ascend={"cards": [{}]})
    names = "index,count,manufacturer,manufacturer_index"
    rows = ["0, 4, nvidia, 0", "1, 4, nvidia, 1", "2, 4, amd, 0", "3, 4, ascend, 0"]
    assert ask(machine, names).stdout.splitlines() == rows
    assert ask(machine, names, "-i", "2").stdout.splitlines() == [rows[2]]
    assert ask(machine, names, "-i", "ascend:0").stdout.splitlines() == [rows[3]]
    assert text(machine, "query", "--list-gpus", "-i", "2").startswith("GPU 2: AMD Instinct")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-i", "1"], "1"),
        (["-i1"], "1"),
        (["--id=2,0,2"], "2 0"),
        (["-i", CARD["uuid"].lower()], "1"),
        (["-i", "00000000:0C:00.0"], "1"),
        (["-i", "0:0c:00.0"], "1"),
        (["-i", CARD["serial"]], "1"),
    ],
)
def test_a_card_is_named_by_index_uuid_bus_id_or_serial(simulate, flags, expected):
    machine = simulate(nvidia={"cards": [{}, CARD, {}]})
    assert ask(machine, "index", *flags).stdout.split() == expected.split()


@pytest.mark.parametrize("vendor", [vendor.name for vendor in VENDORS])
def test_every_listed_field_is_answered_for_every_vendor(simulate, vendor):
    machine = simulate({vendor: {"cards": [{"processes": [{"memory_bytes": "1 GiB"}]}, {}]}})
    names = listed_fields("--help-query-gpu")
    done = ask(machine, ",".join(names))
    assert done.returncode == 0
    for line, card in zip(done.stdout.splitlines(), cards(machine), strict=True):
        row = dict(zip(names, line.split(", "), strict=True))
        assert all(row.values())
        assert (row["manufacturer"], row["uuid"]) == (vendor, card["id"])
        assert row["memory.used"] == f"{-(-card['memoryUsedBytes'] // MIB)} MiB"
        clock = card["graphicsClockMegahertz"] or card["coresClockMegahertz"]
        assert row["clocks.gr"] == (f"{clock:.0f} MHz" if clock else "[N/A]")


def test_a_figure_of_the_model_is_a_field_by_its_own_name(simulate):
    lists = {"claims", "error_events", "partitions", "processes", "processes_incomplete", "slices"}
    lists |= {"activity"}
    assert {f.name for f in fields(Accelerator)} - set(listed_fields("--help-query-gpu")) == lists
    card = {"memory_used_bytes": GIB + 1, "throttle_mask": 0x44, "utilization_percent": 99}
    machine = simulate(nvidia={"cards": [card]})
    names = "memory_used_bytes,unhealthy,throttle_reasons,fan_rpm,pcie_receive_bytes_per_second"
    expected = f"{GIB + 1}, false, power_cap hardware_thermal, [N/A], {3400 * 1024}\n"
    assert ask(machine, names).stdout == expected


def test_health_issues_are_their_codes(simulate):
    machine = simulate(nvidia={"cards": [{}, {"remapped_failed": 1}]})
    codes = " ".join(issue["code"] for issue in cards(machine)[1]["healthIssues"])
    assert codes
    assert ask(machine, "health_issues").stdout.splitlines() == ["none", codes]


def test_activity_arrives_in_a_loop(simulate):
    machine = simulate(nvidia={"cards": [{"has_gpm": True, "processes": [{"sm_percent": 40}]}]})
    asked = ("query", "--query-gpu=activity.sm_percent", "--format=csv,noheader")
    assert text(machine, *asked) == "[N/A]\n"
    with started(machine, *asked, "-lms", 200) as process:
        eventually(lambda: process.stdout.readline() == "40.0\n")


def test_a_throttle_reason_that_nvml_lacks_never_reads_as_none(simulate):
    machine = simulate(metax={"cards": [{"throttle_mask": 0x10}]})
    names = "clocks_event_reasons.active,clocks_event_reasons.hw_slowdown,throttle_reasons"
    assert ask(machine, names).stdout == "[N/A], [N/A], regulator_thermal\n"


def test_a_card_names_its_owners(simulate):
    rows = [{"user": "alice", "pod": "ml/train-0/main"}, {"user": "bob"}, {"user": "alice"}]
    machine = simulate(nvidia={"cards": [{"processes": rows}, {}, {"lost": True}]})
    expected = ["alice;bob, train-0", "[N/A], [N/A]", "[GPU is lost], [GPU is lost]"]
    assert ask(machine, "user,pod").stdout.splitlines() == expected


def test_the_page_names_every_field_of_nvidia_smi_that_we_take():
    page = (ROOT / "docs/query.md").read_text("utf-8")
    dotted = [name for name in listed_fields("--help-query-gpu") if "." in name]
    short = [re.sub(r"clocks_\w+_reasons\b", "", name) for name in dotted]
    assert len(short) > 50
    groups = tuple(re.findall(r"`([\w.]+\.)\*`", page))
    short = [name.removeprefix("gpu.") if ".power." in name else name for name in short]
    assert [n for n in short if f"{n}`" not in page and not n.startswith(groups)] == []
