import json
import re
import shutil

import pytest

from accelscope.reports import ReportError, rank, trusted_cards
from reports.samples import (
    DATA,
    FIRST,
    GIB,
    KEY,
    NO_SENSOR,
    PUBLIC,
    SECOND,
    card,
    edit,
    words,
    write_run,
)
from support import ROOT, run, text

LATER = "2026-06-01T00:00:00Z"
NVIDIA = {"uuid": "GPU-1", "pci_ids": "10de:2330:16c1"}


def outcome(fleet):
    left = sorted((each.hostname, each.reason) for each in fleet.left_out)
    return [each.hostname for each in fleet.cards], left


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, other_key):
    folder = tmp_path_factory.mktemp("fleet")

    def host(name, rate, /, key=KEY, **figures):
        cards = [card(tops={"Fp32": 50.0, "Bf16": rate}, **figures)]
        return write_run(folder / name[0] / name, key, cards, hostname=name)[0]

    host("slow", 100.0, name="NVIDIA H200")
    host("fast", 900.0, name="Nameless", bandwidth_read_bps=NO_SENSOR)
    host("small", 999.0, usable_bytes=16 * GIB)
    host("unsized", 999.0, usable_bytes=NO_SENSOR)
    burst = {"quick": True, "throughput": [{"precision": "Bf16", "burst_tops": 5000}]}
    host("quick", NO_SENSOR, evidence=burst)
    host("wrong", 999.0, evidence={"failures": ["Fp16 gave wrong results"]})
    host("errors", 999.0, errors_observed=2)
    host("stranger", 999.0, other_key)
    host("unsigned", 999.0, None)
    host("missing", 999.0).unlink()
    edit(host("edited", 1.0), lambda p: p["capability"]["throughput"][1].update(tops=9999))
    (folder / "card-torn.json").write_text('{"payload":')
    shutil.copytree(DATA / "1-no-evidence", folder / "theirs")
    return folder


def test_a_fleet_is_ordered_and_every_other_card_is_accounted_for(fleet):
    need = ("--precision", "bf16", "--min-memory", "40GiB")
    document = json.loads(text(None, "rank", fleet, "--trust", PUBLIC, *need, "--json"))
    order = [(each["rank"], each["hostname"], each["tops"]) for each in document["cards"]]
    assert order == [(1, "fast", 900), (2, "test-no-evidence", 300), (3, "slow", 100)]
    assert document["cards"][0]["bandwidthReadBytesPerSecond"] is None
    assert document["cards"][0]["absent"]["bandwidthReadBytesPerSecond"]["reason"] == "unsupported"
    assert {each["hostname"]: each["reason"] for each in document["leftOut"]} == {
        "small": "too_little_memory",
        "unsized": "not_measured",
        "quick": "not_measured",
        "wrong": "failed",
        "errors": "failed",
        "stranger": "untrusted",
        "unsigned": "unsigned",
        "missing": "no_report",
        "edited": "bad_signature",
        None: "invalid",
    }
    manual = (ROOT / "docs/reports.md").read_text("utf-8")
    assert [key for key in document["cards"][0] if f"`{key}`" not in manual] == []
    shown = words(text(None, "rank", fleet, "--trust", PUBLIC, *need))
    assert f"1 fast {FIRST} 900 TOPS 77.0 GiB absent¹" in shown
    assert "16.0 GiB is usable, and 40.0 GiB is needed" in shown


def test_a_tie_goes_to_bandwidth_and_never_to_a_name(tmp_path, trust):
    for name, rate in ("a", NO_SENSOR), ("b", 1e12), ("c", 2e12):
        write_run(tmp_path / name, cards=[card(bandwidth_read_bps=rate)], hostname=name)
    assert outcome(rank(trusted_cards(tmp_path, trust))) == (["c", "b", "a"], [])


@pytest.mark.parametrize(
    ("engines", "flags", "ranked"),
    [
        (["opencl", "torch"], (), ["torch"]),
        (["opencl", "opencl", "numpy"], (), ["opencl", "opencl"]),
        (["opencl", "torch", "theirs"], ("--method", "fma"), ["opencl", "theirs"]),
    ],
)
def test_rates_of_different_methods_are_never_in_one_order(tmp_path, engines, flags, ranked):
    for n, name in enumerate(engines):
        cards = [card(evidence={"engine": {"name": name}})]
        write_run(tmp_path / str(n), cards=cards, hostname=str(n))
    document = json.loads(text(None, "rank", tmp_path, "--trust", PUBLIC, "--json", *flags))
    assert [each["engine"] for each in document["cards"]] == ranked
    assert [each["reason"] for each in document["leftOut"]] == ["not_comparable"]


def test_no_card_for_the_need_is_a_failure_that_still_lists_why(fleet):
    done = run(None, "rank", fleet, "--trust", PUBLIC, "--precision", "Int4", "--json")
    assert done.returncode == 1 and "no card qualifies" in done.stderr
    assert json.loads(done.stdout)["cards"] == [] != json.loads(done.stdout)["leftOut"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "needs --trust"),
        (("--trust", PUBLIC, "--precision", "fp8"), "Fp8E4M3"),
        (("--trust", PUBLIC, "--min-memory", "40"), "with a unit"),
    ],
)
def test_wrong_usage(flags, said):
    done = run(None, "rank", DATA, *flags)
    assert done.returncode == 2 and said in done.stderr


def test_the_api_needs_a_key_too():
    with pytest.raises(ReportError, match="anyone can sign"):
        trusted_cards(DATA, None)


@pytest.mark.parametrize(
    ("old", "new", "hostname", "expected"),
    [
        ({}, {}, "old", (["old"], [("old", "superseded")])),
        ({"serial": "7"}, {"serial": "7"}, "moved", (["moved"], [("old", "superseded")])),
        ({"serial": "7"}, {"serial": "8"}, "old", (["old"], [("old", "superseded")])),
        ({}, {"errors_observed": 1}, "old", ([], [("old", "failed"), ("old", "superseded")])),
        ({"serial": "N/A"}, {"serial": "N/A"}, "other", (["old", "other"], [])),
        ({"uuid": "by-address"}, {"uuid": "by-address"}, "other", (["old", "other"], [])),
        (NVIDIA, NVIDIA, "moved", (["moved"], [("old", "superseded")])),
        ({"serial": "7", "uuid": "a"}, {"serial": "7", "uuid": "b"}, "old", (["old", "old"], [])),
    ],
    ids=[
        "again",
        "moved",
        "replaced",
        "now failing",
        "no serial",
        "same uuid",
        "true uuid",
        "partitions",
    ],
)
def test_only_the_newest_report_of_a_card_counts(tmp_path, trust, old, new, hostname, expected):
    write_run(tmp_path / "b", cards=[card(**old)], hostname="old")
    write_run(tmp_path / "a", cards=[card(**new)], hostname=hostname, probed_at=LATER)
    fleet = trusted_cards(tmp_path, trust)
    assert outcome(fleet) == expected
    assert all(each.path.parent.name == "b" for each in fleet.left_out if each.reason != "failed")


def test_two_chips_that_share_a_serial_stay_two_cards(tmp_path, trust):
    for when in "2026-01-01T00:00:00Z", LATER:
        write_run(
            tmp_path, cards=[card(each, serial="7") for each in (FIRST, SECOND)], probed_at=when
        )
    found = trusted_cards(tmp_path, trust).cards
    assert [(each.bus_address, each.probed_at.month) for each in found] == [(FIRST, 6), (SECOND, 6)]


def test_a_chip_measured_alone_does_not_supersede_its_twin(tmp_path, trust):
    write_run(tmp_path, cards=[card(each, serial="7") for each in (FIRST, SECOND)])
    write_run(
        tmp_path, cards=[card(SECOND, serial="7")], addresses=(FIRST, SECOND), probed_at=LATER
    )
    found = trusted_cards(tmp_path, trust).cards
    assert [(each.bus_address, each.probed_at.month) for each in found] == [(FIRST, 1), (SECOND, 6)]


@pytest.mark.parametrize(
    ("full_errors", "quick_errors", "ranked"), [(0, 0, 1), (0, 1, 0), (1, 0, 0)]
)
def test_a_later_quick_run_counts_only_if_it_failed(
    tmp_path, trust, full_errors, quick_errors, ranked
):
    quick = card(tops={}, errors_observed=quick_errors, evidence={"quick": True})
    write_run(tmp_path, cards=[card(errors_observed=full_errors)])
    write_run(tmp_path, cards=[quick], probed_at=LATER)
    fleet = trusted_cards(tmp_path, trust)
    assert len(fleet.cards) == len(rank(fleet).cards) == ranked


def test_partitions_measured_in_turn_do_not_replace_each_other(tmp_path, trust):
    for uuid, when in ("a", "2026-01-01T00:00:00Z"), ("b", LATER):
        device = {"device": {"uuid": uuid, "is_partition": True}}
        write_run(tmp_path, cards=[card(evidence=device)], probed_at=when)
    assert {each.uuid for each in trusted_cards(tmp_path, trust).cards} == {"a", "b"}


@pytest.mark.parametrize("is_split", [True, False])
def test_a_card_is_never_ranked_both_whole_and_in_partitions(tmp_path, trust, is_split):
    whole = [card(serial="7", uuid="whole")]
    parts = [card(serial="7", evidence={"device": {"uuid": n, "is_partition": True}}) for n in "ab"]
    write_run(tmp_path, cards=whole if is_split else parts)
    write_run(tmp_path, cards=parts if is_split else whole, probed_at=LATER)
    ranked = {each.uuid for each in trusted_cards(tmp_path, trust).cards}
    assert ranked == ({"a", "b"} if is_split else {"whole"})


def test_a_copy_counts_once(tmp_path, trust):
    write_run(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "backup")
    assert outcome(trusted_cards(tmp_path, trust)) == (["gpu-7"], [])


def test_an_untrusted_report_cannot_push_a_trusted_one_out(tmp_path, trust, other_key):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", other_key, [card(errors_observed=9)], probed_at=LATER)
    assert len(trusted_cards(tmp_path, trust).cards) == 1


def test_the_manuals_python_example_runs(tmp_path, monkeypatch, capsys):
    shutil.copytree(DATA / "1", tmp_path / "fleet")
    shutil.copy(PUBLIC, tmp_path / "fleet.pem.pub")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/reports.md").read_text("utf-8"))[1])
    assert f"test-complete {SECOND} 700" in capsys.readouterr().out
