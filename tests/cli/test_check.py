import json

import pytest

from support import run

pytestmark = pytest.mark.slow_after_first

HUNG = [{"symbol": "nvmlDeviceGetMemoryInfo*", "card": 1, "action": "hang"}]


def nvidia(*cards, **section):
    return {"nvidia": {"cards": list(cards), **section}}


@pytest.mark.parametrize(
    ("scenario", "flags", "status", "line"),
    [
        (nvidia({}, {}), ["--expect", 2], 0, "PASSED: 2 cards answer"),
        (
            nvidia({"pcie_width": 8}),
            [],
            0,
            "nvidia:0 warning pcie_link_narrow: the PCIe link has 8",
        ),
        (nvidia({"ecc_uncorrected": None}), [], 0, "nvidia:0 note unsupported: the card answers"),
        (nvidia({}, {"remapped_pending": 1}), [], 1, "nvidia:1 fault row_remap_pending: "),
        (nvidia({}, {"lost": True}), [], 1, "nvidia:1 fault lost: "),
        (nvidia({}, {}, faults=HUNG), ["--timeout", 2], 1, "nvidia:1 fault timed_out: "),
        (nvidia({}, faults=[{"symbol": "nvmlInit*", "code": 18}]), [], 1, "nvidia:0 fault version"),
        (nvidia({}), ["--expect", 2], 1, "machine fault missing_cards: 1 of 2"),
        ({}, ["--expect", 1], 1, "machine fault missing_cards: 0 of 1"),
        ({}, [], 3, "NOT PROVEN: machine: no card was found"),
        ("no-library", [], 3, "nvidia:0 not_proven no_library: "),
        (
            nvidia({}, faults=[{"symbol": "nvmlInit*", "code": 4}]),
            [],
            3,
            "nvidia:0 not_proven perm",
        ),
        (nvidia({}, faults=[{"symbol": "*TotalEcc*", "code": 999}]), [], 3, "nvidia:0 not_proven"),
        (
            nvidia({}, faults=[{"symbol": "*MemoryInfo*", "code": 999}]),
            [],
            3,
            "nvidia:0 not_proven",
        ),
        (nvidia({}), [], 0, "nvidia note unsupported: the kernel's log was not searched"),
        (nvidia({"suspended": True}, {}), [], 3, "nvidia:0 not_proven suspended: "),
        (nvidia({"suspended": True}, {"recovery_action": 2}), [], 1, "FAILED: nvidia:1: "),
    ],
)
def test_the_verdict_is_in_the_status_the_lines_and_the_json(
    simulate, scenario, flags, status, line
):
    machine = simulate(scenario or {"files": {}})
    done = run(machine, "check", *flags)
    assert done.returncode == status
    assert any(printed.startswith(line) for printed in done.stdout.splitlines()), done.stdout
    done = run(machine, "check", "--json", *flags)
    verdict = {0: "passed", 1: "failed", 3: "not_proven"}[status]
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (status, verdict)


def test_a_card_on_the_bus_that_the_library_leaves_out_is_not_a_pass(simulate):
    folder = "/sys/bus/pci/devices/0000:af:00.0"
    ids = {"vendor": "0x10de", "device": "0x2330", "class": "0x030200"}
    machine = simulate(**nvidia({}), files={f"{folder}/{name}": text for name, text in ids.items()})
    done = run(machine, "check")
    assert done.returncode == 3
    assert "0000:af:00.0" in done.stdout
    assert run(machine, "check", "--expect", 1).returncode == 0


def test_unread_pcie_error_counters_get_a_note_with_the_reason(simulate):
    totals = {"fatal": "FATAL", "nonfatal": "NONFATAL", "correctable": "COR"}
    addresses = [f"0000:0{n}:00.0" for n in (1, 2, 3, 4)]
    files = {
        f"/sys/bus/pci/devices/{address}/aer_dev_{kind}": f"TOTAL_ERR_{total} {count}\n"
        for address, count in zip(addresses, ("0", "many"), strict=False)
        for kind, total in totals.items()
    }
    done = run(simulate(**nvidia(*({"address": at} for at in addresses)), files=files), "check")
    notes = [line.partition(" were")[0] for line in done.stdout.splitlines() if "PCIe" in line]
    assert done.returncode == 0 and notes == [
        "machine note invalid_data: the PCIe error counters of nvidia:1",
        "machine note unsupported: the PCIe error counters of nvidia:2, nvidia:3",
    ]


def test_quiet_prints_only_when_something_is_wrong(simulate):
    machine = simulate(**nvidia({"pcie_width": 8}))
    assert run(machine, "check", "--quiet").stdout == ""
    assert "missing_cards" in run(machine, "check", "--quiet", "--expect", 2).stdout
