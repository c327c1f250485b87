"""The folder: what it hides, what it keeps, and what it may mark."""

import gzip
import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelscope.crosscheck.evidence import escaped
from accelscope.crosscheck.redaction import Scrubber
from accelscope.crosscheck.verdicts import CrosscheckError
from accelscope.sampling.recording import demo
from accelscope.vendors.common.listing import TOOL_VENDORS
from crosscheck.checks import CORES, PRIVATE, REAL, TOOLS, USED, in_front, marks, private_machine
from support import ROOT, text, valid
from tools.matrix import EVIDENCE, SUPPORT, folders_in, matrix
from tools.stored_evidence import read_evidence

pytestmark = pytest.mark.slow

KEPT = ROOT / "tests/data/evidence/version-1"


@pytest.mark.parametrize("vendor", TOOLS)
def test_names_serials_and_command_lines_are_redacted_everywhere(simulate, check, vendor):
    machine = private_machine(simulate, vendor)
    found = check(machine, "--no-workload")
    kept = found.kept()
    assert [word for word in (*PRIVATE, "c0ffee", str(machine.folder)) if word in kept] == []
    assert str(machine.pids[0]) in kept and found.report["node"] == "lab-host-7"


def test_output_that_is_not_understood_is_redacted_too(simulate, check, tmp_path):
    machine = private_machine(simulate, "cambricon")
    said = (
        f"Hôte lab-host-7.corp.example; série abc0ffee0123\n卡0 {machine.pids[0]} zebraf 1024 MiB\n"
        "  ...ory/zebrafish hunter2\nrun by mallory@lab-host-7 in /srv/secret-project"
    )
    env = in_front(machine, tmp_path, "cnmon", f"echo '{said}'; echo '{said}' >&2; exit $#")
    found = check(machine, "--no-workload", env=env)
    words = (*PRIVATE, "c0ffee", "corp", "zebraf", "secret")
    assert [word for word in words if word in found.kept()] == []
    assert "Hôte" in found.kept() and "1024 MiB" in found.kept()


def test_a_row_that_our_own_reader_cannot_parse_is_not_quoted(simulate, check, tmp_path):
    machine = private_machine(simulate, "mthreads")
    script = '"$real" | sed "/^Processes:/a 0 x9 zebrafish"'
    found = check(machine, "--no-workload", env=in_front(machine, tmp_path, "mthreads-gmi", script))
    assert "among the processes" in found.kept() and "zebrafish" not in found.kept()


@pytest.mark.parametrize("vendor", ["nvidia", "mthreads"])
def test_what_a_failing_tool_says_is_redacted_in_the_rows_too(simulate, check, tmp_path, vendor):
    machine = private_machine(simulate, vendor)
    script = "echo 'cannot read zebrafish, SN: 99887766' >&2; exit 9"
    found = check(machine, "--no-workload", env=in_front(machine, tmp_path, TOOLS[vendor], script))
    assert [word for word in (*PRIVATE, "99887766") if word in found.kept()] == []
    assert "status 9: cannot read" in (found.folder / "summary.md").read_text()


def test_what_a_failing_workload_says_is_shown_and_not_kept(simulate, check):
    found = check(simulate(live=True, nvidia={"cards": [{}]}), "--workload", "quokka --key hunter2")
    row = found.one(figure=CORES)
    assert row["verdict"] == "no_second_source" and "quokka: not found" in row["detail"]
    assert [word for word in PRIVATE if word in found.kept()] == []
    assert "--workload failed" in found.kept()


def test_a_path_with_blanks_that_the_user_gave_is_redacted_whole(simulate, check, tmp_path):
    (library := tmp_path / "project quokka/libvgpu.so").parent.mkdir()
    library.write_text("no library")
    flags = ("--no-workload", "--preflight", "--preload-library", library)
    found = check(simulate(nvidia={"cards": [{}]}), *flags, "--cdi-dir", library.parent)
    assert "quokka" not in found.kept()


def test_no_redact_keeps_them_and_says_so(simulate, check):
    found = check(private_machine(simulate, "cambricon"), "--no-workload", "--no-redact")
    assert [word for word in PRIVATE if word not in found.kept()] == []
    assert "Not redacted" in (found.folder / "summary.md").read_text()
    files = [path for path in found.folder.rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    readings = gzip.decompress((found.folder / "readings.recording").read_bytes())
    assert b'"command":null' in readings
    assert b'"command":"' not in readings


def test_a_user_named_after_the_maker_costs_no_figure(simulate, check):
    card = {"processes": [{"user": "nvidia", "name": "nvidia-smi", "pid": 1}]}
    found = check(simulate(hostname="GPU", users={"nvidia": 9}, nvidia={"cards": [card]}))
    assert found.verdicts(source="nvidia-smi") == {"agrees"}


@given(st.text(), st.booleans())
def test_any_text_can_be_scrubbed_and_is_inert_in_markdown(words, is_understood):
    scrubber = Scrubber([next(iter(demo()))], [], ["hunter2"])
    assert "hunter2" not in scrubber.output(f"{words} hunter2 {words}", is_understood)
    assert not set(escaped(words).replace("\\\\", "").replace("\\|", "")) & set("|<>@\n")


@pytest.mark.parametrize(
    "folder", [*folders_in(KEPT.parent), *folders_in(EVIDENCE)], ids=lambda folder: folder.name
)
def test_kept_evidence_still_replays_and_still_agrees(folder):
    stored = read_evidence(folder)
    assert stored.no_longer_agreeing() == []
    assert stored.judged_anew and stored.document["redacted"]
    recording = folder / "readings.recording"
    replayed = text(None, "--replay", recording, "--count", len(stored.readings)).splitlines()
    assert len([valid(json.loads(line)) for line in replayed]) == len(stored.readings)
    cards = json.loads(replayed[0])["accelerators"]
    assert [card["id"] for card in cards] == [card.id for card in stored.readings[0].accelerators]
    assert text(None, "--replay", recording)


@pytest.fixture
def evidence(tmp_path):
    """A folder with the kept sample in it, edited."""

    def place(edit=lambda document: None, **keys):
        folder = shutil.copytree(KEPT, tmp_path / "sample")
        document = json.loads((folder / "evidence.json").read_text()) | keys
        edit(document)
        (folder / "evidence.json").write_text(json.dumps(document))
        return tmp_path

    return place


def test_evidence_from_hardware_marks_only_what_agreed(evidence):
    folder = evidence(**REAL)
    found = marks(folder)
    assert {maker: cell.rpartition(": ")[2] for maker, cell in found.items()} == {
        "NVIDIA": "card memory, process memory, card compute, process compute",
        "MetaX": "card memory, process memory",
        "MThreads": "card memory",
    }
    assert "(../evidence/sample/summary.md)" in found["NVIDIA"]
    assert "No vendor has been verified" not in matrix(folder)


@pytest.mark.parametrize("keys", [{}, {"onHardware": True}, REAL | {"onHardware": "yes"}])
def test_a_simulated_run_marks_nothing(evidence, capsys, keys):
    assert marks(evidence(**keys)) == {}
    assert "not from hardware" in capsys.readouterr().err


def test_two_zeros_do_not_verify_a_cards_memory(simulate, check, tmp_path):
    folder = check(simulate(nvidia={"cards": [{}]}), "--no-workload").folder
    document = json.loads((folder / "evidence.json").read_text()) | REAL
    assert any(row["figure"] == USED and row["verdict"] == "agrees" for row in document["rows"])
    (folder / "evidence.json").write_text(json.dumps(document))
    assert marks(tmp_path) == {}


def test_only_the_matrix_says_which_vendors_are_verified():
    """Any other such sentence would be untrue once evidence arrives."""
    claim = r"(?i)\b(not|no|none|nothing)\b[^.|]* verified on|today is (none|nothing)|no real card"
    claim += r"|not run on a real card"
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        written = re.sub(r"(?s)<!-- make generated.*?end -->", "", page.read_text())
        assert not re.search(claim, " ".join(written.split())), page


def test_the_matrix_has_a_row_for_every_maker():
    assert set(SUPPORT) == set(TOOL_VENDORS)


def test_evidence_that_disagrees_marks_nothing(evidence):
    folder = evidence(lambda document: document["rows"][0].update(verdict="disagrees"), **REAL)
    assert marks(folder) == {}


def test_rows_that_the_tools_output_does_not_bear_out_mark_nothing(evidence):
    folder = evidence(**REAL)
    for path in folder.glob("*/tools/*nvidia-smi.txt"):
        path.write_text(path.read_text().replace("81559", "81000"))
    assert read_evidence(folder / "sample").no_longer_agreeing()
    assert marks(folder) == {}


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"version": 3}, "upgrade"), ({"format": "x"}, "is not"), ({"rows": [{}]}, "damaged")],
)
def test_evidence_that_cannot_be_read_is_named(evidence, keys, said):
    with pytest.raises(CrosscheckError, match=said):
        read_evidence(evidence(**keys) / "sample")
