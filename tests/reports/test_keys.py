import codecs
import hashlib
import re
import shutil
import stat
import subprocess

import pytest

from accelscope.reports import ReportError, Signer, load_public_keys, sign, verify
from reports.samples import (
    FIRST,
    KEY,
    PUBLIC,
    SECOND,
    card,
    edit,
    load,
    write_run,
)
from support import PATIENCE, ROOT, need, run, text

pytestmark = pytest.mark.slow


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def openssl_3():
    need("openssl", "python3")
    if not re.match(rb"OpenSSL [3-9]", subprocess.check_output(["openssl", "version"])):
        pytest.skip("needs OpenSSL 3")


def test_keygen_makes_a_pair_that_signs_and_verifies(tmp_path):
    key = tmp_path / "keys/fleet.pem"
    fingerprint = text(None, "keygen", key).split()[-1]
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert sorted(path.name for path in key.parent.iterdir()) == ["fleet.pem", "fleet.pem.pub"]
    write_run(tmp_path / "run", key)
    assert fingerprint in text(None, "verify", tmp_path / "run", "--trust", f"{key}.pub")


@pytest.mark.parametrize("taken", ["key", "key.pub"])
@pytest.mark.parametrize("is_link", [False, True])
def test_keygen_overwrites_nothing(tmp_path, taken, is_link):
    if is_link:
        (tmp_path / taken).symlink_to("elsewhere")
    else:
        (tmp_path / taken).write_text("precious")
    before = contents(tmp_path)
    done = run(None, "keygen", tmp_path / "key")
    assert done.returncode == 1 and "never overwritten" in done.stderr
    assert contents(tmp_path) == before


def test_openssl_alone_verifies_as_the_manual_says(tmp_path, openssl_3):
    manual = (ROOT / "docs/reports.md").read_text("utf-8")
    recipe = next(part for part in re.findall(r"(?s)```sh\n(.*?)```", manual) if "pkeyutl" in part)
    shutil.copy(PUBLIC, tmp_path / "trusted.pem")
    (path,) = write_run(tmp_path / "run", cards=[card(name='é ,"signature":', host_bps=1e-7)])

    def status(content):
        (tmp_path / "report.json").write_bytes(content)
        command = ["sh", "-ec", recipe]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, timeout=PATIENCE
        ).returncode

    assert status(path.read_bytes()) == 0
    assert status(path.read_bytes().replace(b'"tops":50', b'"tops":51')) == 1
    assert status((tmp_path / "run/box.json").read_bytes()) == 0
    link = hashlib.sha256((tmp_path / "payload.bin").read_bytes()).hexdigest()
    assert load(path)["payload"]["box_report"] == link


def test_keys_from_openssl_are_used_or_refused_with_the_cause(tmp_path, openssl_3):
    openssl("genpkey", "-algorithm", "ed25519", "-out", tmp_path / "ed")
    openssl("genpkey", "-algorithm", "x25519", "-out", tmp_path / "x")
    for name in "ed", "x":
        openssl("pkey", "-in", tmp_path / name, "-pubout", "-out", tmp_path / f"{name}.pub")
    openssl("pkey", "-in", KEY, "-aes128", "-passout", "pass:test", "-out", tmp_path / "locked")
    write_run(tmp_path / "run", tmp_path / "ed")
    assert verify(tmp_path / "run", load_public_keys(tmp_path / "ed.pub")).holds
    for name, said in ("x", "not an Ed25519"), ("locked", "passphrase"), ("ed.pub", "public key"):
        with pytest.raises(ReportError, match=said):
            Signer(tmp_path / name, "me")
    with pytest.raises(ReportError, match="other than an Ed25519"):
        load_public_keys(tmp_path / "x.pub")


def test_a_trust_file_may_hold_several_keys_and_comments(tmp_path, other_key, trust):
    both = f"# east\n{PUBLIC.read_text()}\n# west\n{other_key.with_suffix('.pem.pub').read_text()}"
    (tmp_path / "all").write_bytes(codecs.BOM_UTF8 + both.replace("\n", "\r\n").encode())
    assert load_public_keys(tmp_path / "all") == trust | load_public_keys(f"{other_key}.pub")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "no PEM key"),
        (KEY.read_text(), "is a private key"),
        (PUBLIC.read_text() + PUBLIC.read_text()[:50], "damaged"),
    ],
    ids=["empty", "private", "cut short"],
)
def test_a_trust_file_that_is_something_else_is_refused(tmp_path, content, said):
    (tmp_path / "key").write_text(content)
    with pytest.raises(ReportError, match=said):
        load_public_keys(tmp_path / "key")


def test_signing_later_gives_the_bytes_that_signing_at_once_does(tmp_path):
    for folder, key in (tmp_path / "later", None), (tmp_path / "once", KEY):
        write_run(folder, key, cards=[card(FIRST), card(SECOND)])
        write_run(folder, key, probed_at="2026-02-01T00:00:00Z")
    for _ in range(2):
        text(None, "sign", tmp_path / "later", "--key", KEY, "--identity", "test key")
        signed = sorted(contents(tmp_path / "later").values())
        assert signed == sorted(contents(tmp_path / "once").values())


def test_the_default_key_is_made_once_and_announced(tmp_path, own_config):
    key = own_config / "accelscope/signing-key.pem"
    for name, is_first in ("a", True), ("b", False):
        write_run(tmp_path / name, None)
        done = run(None, "sign", tmp_path / name)
        assert (done.returncode, str(key) in done.stderr) == (0, is_first)
    assert verify(tmp_path, load_public_keys(f"{key}.pub")).holds


def test_signing_that_was_cut_short_can_be_finished(tmp_path, trust):
    first, _ = write_run(tmp_path, None, cards=[card(FIRST), card(SECOND)])
    sign(first, Signer(KEY, "me"))
    assert not verify(tmp_path, trust).holds
    assert not any(sign(tmp_path, Signer(KEY, "me")).values())
    assert verify(tmp_path, trust).holds


def test_sign_vouches_for_nothing_changed_foreign_or_unlinked(tmp_path, other_key):
    write_run(tmp_path / "foreign", other_key)
    (changed,) = write_run(tmp_path / "changed", hostname="changed")
    edit(changed, lambda payload: payload["capability"]["memory"].update(usable_bytes=1))
    write_run(tmp_path / "alone", None)
    (tmp_path / "alone/box.json").unlink()
    before = contents(tmp_path)
    done = run(None, "sign", tmp_path, "--key", KEY)
    assert done.returncode == 1 and contents(tmp_path) == before
    for said in "signed by another key", "signature does not match", "box report is missing":
        assert said in done.stderr
