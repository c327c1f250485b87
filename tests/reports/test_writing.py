import subprocess
import sys

import numpy
import pytest
import rfc8785

from accelscope import Absent, Reason
from accelscope.reports import ReportError, Signer, trusted_cards, verify
from accelscope.reports.writer import RunWriter
from reports.samples import FIRST, KEY, NO_SENSOR, SECOND, box, card, load, write_run
from support import PATIENCE, ROOT


def payload_of(tmp_path, **figures):
    return load(write_run(tmp_path, cards=[card(**figures)])[0])["payload"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.json")}


def test_a_file_is_its_canonical_form_and_a_newline(tmp_path):
    write_run(tmp_path, cards=[card(name="é\U0001f600")])
    assert sorted(contents(tmp_path)) == ["box.json", "card-0000-3b-00.0.json"]
    for path in tmp_path.iterdir():
        assert path.read_bytes() == rfc8785.dumps(load(path)) + b"\n"


def test_a_missing_precision_or_serial_leaves_a_report_complete(tmp_path):
    payload = payload_of(tmp_path, tops={"Fp32": 1.0}, serial=NO_SENSOR, time_to_throttle_s=None)
    assert payload["report_version"] == "1"
    assert [entry["precision"] for entry in payload["capability"]["throughput"]] == ["Fp32"]
    assert payload["evidence"]["absent"]["throughput.Int4"]["reason"] == "unsupported"


@pytest.mark.parametrize(
    "path",
    ["thermal.sustained_power_w", "thermal.time_to_throttle_s", "interconnect.peers"],
)
def test_an_unmeasured_figure_is_null_with_its_reason(tmp_path, trust, path):
    part, name = path.split(".")
    payload = payload_of(tmp_path, **{name: NO_SENSOR})
    assert payload["report_version"] == "1-partial"
    assert payload["capability"][part][name] is None
    assert getattr(trusted_cards(tmp_path, trust).cards[0], name) == NO_SENSOR


def test_numbers_are_rounded_so_that_other_readers_get_the_same_bytes(tmp_path):
    vector = payload_of(
        tmp_path,
        ambient_c=numpy.float32(21.3),
        host_bps=52_123_456_789.1,
        usable_bytes=numpy.int64(82_678_120_449),
    )["capability"]
    assert vector["environment"]["ambient_c"] == 21.3
    assert vector["interconnect"]["host_bps"] == 52_123_500_000
    assert vector["memory"]["usable_bytes"] == 82_678_120_449


@pytest.mark.parametrize("number", [float("nan"), float("inf"), 1e16])
def test_a_number_that_json_cannot_hold_is_absent(tmp_path, trust, number):
    write_run(tmp_path, cards=[card(host_bps=number, evidence={"check_error": number})])
    expected = Absent(Reason.INVALID_DATA, f"the result was {number}")
    assert trusted_cards(tmp_path, trust).cards[0].host_bps == expected


def test_a_name_that_was_not_utf8_and_a_day_long_curve_still_verify(tmp_path, trust):
    curve = [{"t_s": t, "tops": 1 / 3, "power_w": NO_SENSOR} for t in range(86_400)]
    write_run(tmp_path, cards=[card(name="bad\udcff", evidence={"thermal": {"curve": curve}})])
    (found,) = trusted_cards(tmp_path, trust).cards
    kept = found.evidence["thermal"]["curve"]
    assert (found.name, len(kept), kept[0]["t_s"], kept[-1]["t_s"]) == (
        "bad\\udcff",
        2000,
        0,
        86_399,
    )


def test_an_earlier_run_is_kept_whole(tmp_path, trust):
    write_run(tmp_path, cards=[card(FIRST), card(SECOND)])
    before = contents(tmp_path)
    for _ in range(2):
        write_run(tmp_path, probed_at="2026-02-01T00:00:00Z")
    write_run(tmp_path, probed_at="2026-03-01T00:00:00Z")
    assert contents(tmp_path / "earlier/20260131T120000Z") == before
    assert len(list((tmp_path / "earlier").iterdir())) == 3
    assert len(contents(tmp_path)) == 2
    assert verify(tmp_path, trust).holds


def test_a_run_that_finishes_no_card_changes_nothing(tmp_path):
    write_run(tmp_path)
    before = contents(tmp_path)
    with RunWriter(tmp_path, box(), None) as run, pytest.raises(ReportError, match="usable_bytes"):
        run.add(*card(usable_bytes=-1))
    assert contents(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == 2


def test_finished_cards_outlive_an_interrupt(tmp_path, trust):
    writer = RunWriter(tmp_path, box([FIRST, SECOND]), Signer(KEY, "me"))
    with pytest.raises(KeyboardInterrupt), writer as run:
        run.add(*card())
        raise KeyboardInterrupt
    verification = verify(tmp_path, trust)
    assert verification.holds
    assert [each.bus_address for each in verification.unreported] == [SECOND]


def test_partitions_at_one_address_get_a_file_each(tmp_path, trust):
    write_run(tmp_path, cards=[card(uuid="MIG-1"), card(uuid="MIG-2")])
    assert {each.uuid for each in trusted_cards(tmp_path, trust).cards} == {"MIG-1", "MIG-2"}


def test_a_folder_that_cannot_be_used_is_refused_before_any_measuring(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ReportError, match="not a folder"):
        write_run(tmp_path / "file")
    with RunWriter(tmp_path, box(), None), pytest.raises(ReportError, match="another run"):
        write_run(tmp_path)


def test_an_unsigned_run_is_written_and_shown_with_the_standard_library_alone(tmp_path):
    program = f"""
from accelscope.cli.main import main
from accelscope.model.absent import Absent, Reason
from accelscope.reports.writer import RunWriter
with RunWriter({str(tmp_path)!r}, {box()!r}, None) as run:
    run.add({card(tops={})[0] | {"throughput": []}!r}, {{}})
print(main(["report", {str(tmp_path)!r}]), main(["sign", {str(tmp_path)!r}]))
"""
    done = subprocess.run(
        [sys.executable, "-S", "-c", program],  # -S leaves every installed package out.
        cwd=ROOT / "src",
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
    )
    assert "Unsigned" in done.stdout and done.stdout.endswith("0 1\n")
    assert "pip install cryptography rfc8785" in done.stderr
    written = load(tmp_path / "card-0000-3b-00.0.json")
    assert written["signature"] is written["payload"]["box_report"] is None
