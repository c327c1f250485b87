import base64
import codecs
import json
import os
import shutil

import pytest

from accelscope.reports import load_public_keys, verify
from reports.samples import (
    DATA,
    FIRST,
    KEY,
    PUBLIC,
    SECOND,
    card,
    edit,
    load,
    sign_as_is,
    words,
    write_run,
)
from support import run, started, text

pytestmark = pytest.mark.slow_after_first

CARD = "card-0000-3b-00.0.json"


def reasons(paths, trust):
    found = verify(paths, trust).reports
    return {each.path.name: [problem.reason for problem in each.problems] for each in found}


def refusal(path, trust):
    (problem,) = verify(path, trust).reports[-1].problems
    return problem.detail


@pytest.mark.parametrize("folder", ["1", "1-partial", "1-no-evidence"])
def test_kept_reports_of_each_version_verify_show_and_rank(folder):
    for command, expected in ("verify", "verified"), ("report", "Verified"), ("rank", "TOPS"):
        done = run(None, command, DATA / folder, "--trust", PUBLIC)
        assert (done.returncode, done.stderr) == (0, "")
        assert expected in done.stdout
    assert load(DATA / folder / CARD)["payload"]["report_version"] == folder.split("-no")[0]


@pytest.mark.parametrize("env", [{}, {"ACCELSCOPE_TRUST": ""}], ids=["unset", "empty"])
def test_figures_signed_again_by_an_unknown_key_are_not_proven(
    tmp_path, other_key, own_config, env
):
    (path,) = write_run(tmp_path)
    edit(path, lambda payload: payload["capability"]["throughput"][0].update(tops=999))
    for each in tmp_path.iterdir():
        sign_as_is(each, load(each)["payload"], other_key)
    done = run(None, "verify", tmp_path, env=env)
    last = done.stdout.splitlines()[-1]
    assert done.returncode == 3 and last.startswith("NOT PROVEN") and "--trust" in last
    assert not any(line.startswith(("ok", "Signed")) for line in done.stdout.splitlines())
    done = run(None, "verify", tmp_path, "--json", env=env)
    document = json.loads(done.stdout)
    assert (done.returncode, document["verdict"], document["holds"]) == (3, "not_proven", False)
    assert (verify(tmp_path).verdict, verify(tmp_path, None).holds) == ("not_proven", False)
    for flags in (), ("--html",):
        shown = run(None, "report", tmp_path, *flags, env=env).stdout
        assert "Signer not checked" in shown and "verified" not in shown.lower()
    assert not list(own_config.iterdir())


@pytest.mark.parametrize(("source", "name"), [(KEY, ""), (PUBLIC, ".pub")], ids=["key", "public"])
def test_the_users_own_key_is_trusted_unless_others_are_named(
    tmp_path, own_config, other_key, source, name
):
    (own_config / "accelscope").mkdir()
    shutil.copy(source, own_config / f"accelscope/signing-key.pem{name}")
    write_run(tmp_path / "own")
    write_run(tmp_path / "theirs", other_key)
    document = json.loads(text(None, "verify", tmp_path / "own", "--json"))
    assert (document["verdict"], document["holds"]) == ("passed", True)
    assert verify(tmp_path).verdict == "not_proven"
    assert verify(tmp_path / "own", load_public_keys(f"{other_key}.pub")).verdict == "failed"


def test_a_failure_outranks_an_unknown_signer(tmp_path):
    edit(write_run(tmp_path)[0], lambda payload: payload.update(extra=1))
    assert run(None, "verify", tmp_path).returncode == 1


@pytest.mark.parametrize("chosen", [None, [FIRST, SECOND]], ids=["unsaid", "chosen"])
@pytest.mark.parametrize("named", ["", "box.json"])
def test_a_run_whose_card_files_were_all_deleted_fails(tmp_path, chosen, named):
    for path in write_run(tmp_path, cards=[card(FIRST), card(SECOND)], chosen=chosen):
        path.unlink()
    done = run(None, "verify", tmp_path / named, "--trust", PUBLIC, "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["verdict"], document["holds"]) == (1, "failed", False)
    assert "MISSING for 2 chosen devices" in done.stderr


def test_naming_only_the_good_files_hides_no_missing_one(tmp_path, trust):
    kept, other = write_run(tmp_path, cards=[card(FIRST), card(SECOND)], chosen=[FIRST, SECOND])
    assert verify(kept, trust).holds
    assert verify(tmp_path / "box.json", trust).verdict == "not_proven"
    edit(other, lambda payload: payload.update(extra=1))
    assert verify(kept, trust).verdict == "failed"
    other.unlink()
    assert verify(kept, trust).verdict == "failed"


def test_an_empty_trust_value_does_not_turn_the_check_off():
    assert run(None, "verify", DATA / "1", "--trust", "").returncode == 2
    assert not verify(DATA / "1", [])


def test_figures_signed_again_by_someone_else_are_untrusted(tmp_path, other_key, trust):
    write_run(tmp_path, other_key)
    assert reasons(tmp_path, trust) == {"box.json": ["untrusted"], CARD: ["untrusted"]}
    both = ("--trust", f"{other_key}.pub", tmp_path, "--trust", PUBLIC, DATA / "1")
    assert run(None, "verify", *both).returncode == 0


def test_one_bad_file_is_named_and_the_rest_are_still_checked(tmp_path):
    write_run(tmp_path / "east/rack 1")
    bad, _ = write_run(tmp_path / "west", cards=[card(FIRST), card(SECOND)], hostname="w")
    edit(bad, lambda payload: payload["capability"]["throughput"][0].update(tops=99))
    done = run(None, "verify", tmp_path, "--trust", PUBLIC)
    assert done.returncode == 1
    assert f"FAILED {bad} bad_signature: the signature does not match" in words(done.stdout)
    assert "1 of 5 files failed" in done.stdout
    document = json.loads(run(None, "verify", tmp_path, "--trust", PUBLIC, "--json").stdout)
    assert [each["path"] for each in document["reports"] if each["problems"]] == [str(bad)]
    assert document["holds"] is False


def test_a_card_named_alone_is_checked_against_the_box_beside_it(tmp_path, trust):
    (path,) = write_run(tmp_path)
    assert reasons(path, trust) == {"box.json": [], CARD: []}
    (tmp_path / "box.json").write_text("{")
    assert "box.json is invalid" in refusal(path, trust)
    (tmp_path / "box.json").unlink()
    assert "its box report is missing" in refusal(path, trust)


def test_a_changed_or_swapped_box_breaks_the_link(tmp_path, trust):
    (path,) = write_run(tmp_path)
    edit(tmp_path / "box.json", lambda payload: payload["host"].update(hostname="other"))
    assert reasons(tmp_path, trust) == {"box.json": ["bad_signature"], CARD: ["no_box"]}
    shutil.copy(DATA / "1/box.json", tmp_path)
    assert "does not link to" in refusal(path, trust)


def test_a_card_fails_with_its_box(tmp_path, trust, other_key):
    (path,) = write_run(tmp_path)
    sign_as_is(tmp_path / "box.json", load(tmp_path / "box.json")["payload"], other_key)
    assert reasons(path, trust) == {"box.json": ["untrusted"], CARD: ["bad_box"]}


def test_the_card_and_its_peers_must_be_in_the_box(tmp_path, trust):
    (path,) = write_run(tmp_path)
    payload = load(path)["payload"]
    payload["capability"]["identity"]["bus_address"] = "cpu:0"
    payload["capability"]["interconnect"]["peers"] = [{"peer_bus_address": SECOND, "bps": 1}]
    sign_as_is(path, payload)
    assert reasons(tmp_path, trust)[CARD] == ["not_in_box", "not_in_box"]


def test_a_device_that_was_not_chosen_is_only_noted(tmp_path):
    write_run(tmp_path, addresses=(FIRST, SECOND), chosen=[FIRST])
    done = run(None, "verify", tmp_path, "--trust", PUBLIC)
    assert done.returncode == 0
    assert f"lists {SECOND}, and this run has no report of it" in words(done.stdout)
    assert "MISSING" not in done.stdout


@pytest.mark.parametrize("chosen", [[FIRST, SECOND], [FIRST, FIRST]], ids=["cards", "partitions"])
def test_a_missing_report_of_a_chosen_device_is_called_missing(tmp_path, trust, chosen):
    cards = [card(address, uuid=str(n)) for n, address in enumerate(chosen)]
    kept, lost = write_run(tmp_path, cards=cards, chosen=chosen)
    assert not verify(tmp_path, trust).unreported
    shutil.copy(kept, lost)  # A copy of the other is no stand-in.
    for command in "verify", "report", "rank":
        done = run(None, command, tmp_path, "--trust", PUBLIC)
        assert done.returncode == (command == "verify")
        assert f"{chosen[1]}, and a report is MISSING" in words(done.stdout)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"tenant_identity": "someone famous"}, "renamed"),
        ({"alg": "none"}, "bad_signature"),
        ({"sig": "!"}, "bad_signature"),
        ({"sig": "é"}, "bad_signature"),
        ({"tenant_pubkey": base64.b64encode(bytes(range(32))).decode()}, "bad_signature"),
        ({"sig": 1}, "invalid"),
        ({"note": "unsigned text"}, "invalid"),
    ],
)
def test_a_changed_signature_block_fails(tmp_path, trust, change, reason):
    (path,) = write_run(tmp_path)
    envelope = load(path)
    envelope["signature"] |= change
    path.write_text(json.dumps(envelope))
    assert reasons(tmp_path, trust)[CARD] == [reason]


def test_unsigned_reports_do_not_verify(tmp_path):
    write_run(tmp_path, None)
    assert reasons(tmp_path, None) == {"box.json": ["unsigned"], CARD: ["unsigned"]}


def _url_safe(envelope):
    for key in "sig", "tenant_pubkey":
        raw = base64.b64decode(envelope["signature"][key])
        envelope["signature"][key] = base64.urlsafe_b64encode(raw).decode().rstrip("=")
    return json.dumps(envelope).encode()


SAVED = {
    "indented": lambda envelope: json.dumps(envelope, indent=4).encode(),
    "bom and crlf": lambda envelope: (
        codecs.BOM_UTF8 + json.dumps(envelope, indent="\t").replace("\n", "\r\n").encode()
    ),
    "utf-16": lambda envelope: json.dumps(envelope, ensure_ascii=False).encode("utf-16"),
    "reordered": lambda envelope: json.dumps(
        json.loads(json.dumps(envelope), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    ).encode(),
    "floats": lambda envelope: json.dumps(envelope).replace('_s": 180', '_s": 1.80e2').encode(),
    "url-safe base64": _url_safe,
}


@pytest.mark.parametrize("how", SAVED)
def test_a_report_saved_another_way_still_verifies(tmp_path, trust, how):
    write_run(tmp_path, cards=[card(name='é\U0001f600 "[[[' + "{" * 99 + "\\")])
    for path in list(tmp_path.iterdir()):
        path.with_name(path.name.upper()).write_bytes(SAVED[how](load(path)))
        path.unlink()
    assert reasons(tmp_path, trust) == {"BOX.JSON": [], CARD.upper(): []}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"tops":50', '"tops":99,"tops":50', 'duplicate key "tops"'),
        ('"signer"', '"x":1,"\\u0078":1,"signer"', 'duplicate key "x"'),
        ('"tops":50', '"tops":NaN', "non-finite number NaN"),
        ('"tops":50', '"tops":-Infinity', "non-finite number -Infinity"),
        ('"tops":50', '"tops":1e999', "non-finite number 1e999"),
        ('"tops":50', '"tops":9007199254740992', "the limit is 2^53"),
        ('"tops":50', '"tops":' + "9" * 100_000, "non-finite"),
        ('"tops":50', '"tops":' + "[" * 100_000, "deeper than the limit of 32"),
        ('"tops":50', '"tops":50' + " " * (4 << 20), "larger than the limit of 4 MiB"),
        ('"tops":50', '"tops":"50"', 'throughput[0].tops is "50", not a number'),
        ('"tops":50', '"tops":-50', "not a number from 0 up"),
        ('"Fp32","tops"', '"fp32","tops"', "not one of Fp32"),
        ('"Tf32","tops"', '"Fp32","tops"', 'the precision "Fp32" 2 times'),
        ('"errors_observed":0', '"errors_observed":0.0', "not a whole number"),
        ('"errors_observed":0', '"errors_observed":false', "not a whole number"),
        ('"errors_observed":0', '"errors_observed":null', 'only version "1-partial" allows'),
        ('"errors_observed":0,', "", "memory.errors_observed is missing"),
        ('"report_version":"1"', '"report_version":"2"', 'report_version is "2"'),
        ("2026-01-31T", "2026-02-31T", "not an RFC 3339 time"),
        ("Invented", "\\ud800", "lone surrogate"),
        ('{"payload"', '{"note":1,"payload"', 'unknown key "note"'),
        ('{"payload"', '{"load"', "it has no payload"),
        ("}}\n", "", "it is not JSON"),
    ],
    ids=lambda text: text[:24],
)
def test_a_malformed_report_is_refused_with_its_cause(tmp_path, trust, old, new, said):
    (path,) = write_run(tmp_path)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    assert said in refusal(path, trust)


def test_a_folder_may_hold_other_things(tmp_path, trust):
    write_run(tmp_path / "a")
    (tmp_path / "inventory.json").write_text('{"racks": 3}')
    (tmp_path / "a/._box.json").write_bytes(b"\0\5\26\7")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    verification = verify([tmp_path, tmp_path / "a", tmp_path / "a" / CARD], trust)
    assert verification.holds and len(verification.reports) == 2
    assert verification.ignored == (tmp_path / "inventory.json",)


def test_what_cannot_be_read_fails_without_hanging(tmp_path, trust):
    os.mkfifo(tmp_path / "card-pipe.json")
    (tmp_path / "card-gone.json").symlink_to("nowhere")
    (tmp_path / "card-empty.json").touch()
    (tmp_path / "card-binary.json").write_bytes(b"\xff\xff")
    assert list(reasons(tmp_path, trust).values()) == [["invalid"]] * 4


def status_with_no_reader(*arguments):
    """As in `2>&1 | true`."""
    reader, writer = os.pipe()
    os.close(reader)
    with started(None, *arguments, stdout=writer, stderr=writer) as process:
        os.close(writer)
        return process.wait()


@pytest.mark.parametrize(
    "command", ["verify", "verify --json", "report", "report --html=/dev/stdout", "rank"]
)
def test_a_failure_is_not_lost_when_the_reader_stops_early(other_key, command):
    assert status_with_no_reader(*command.split(), DATA, "--trust", f"{other_key}.pub") == 1


@pytest.mark.slow
def test_no_file_or_other_status_is_lost_when_the_reader_stops_early(tmp_path):
    key, reports, page = tmp_path / "key.pem", tmp_path / "run", tmp_path / "page.html"
    write_run(reports, None, [card(FIRST), card(SECOND)])
    assert status_with_no_reader("keygen", key) == 0
    assert status_with_no_reader("sign", reports, "--key", key) == 0
    assert verify(reports, load_public_keys(f"{key}.pub")).holds
    assert status_with_no_reader("sign", reports, "--key", KEY) == 1
    assert status_with_no_reader("verify", reports) == 3
    assert status_with_no_reader("report", reports, "--html", page) == 0
    assert page.read_text().endswith("</html>\n")


def test_nothing_to_check_is_a_failure(tmp_path):
    empty = run(None, "verify", DATA / "1", tmp_path, "--trust", PUBLIC)
    assert empty.returncode == 1 and "holds no reports" in empty.stdout
    mistyped = run(None, "verify", tmp_path / "nope")
    assert mistyped.returncode == 1 and "No such file" in mistyped.stderr
    assert run(None, "verify").returncode == 2
