"""Generates and loads Ed25519 keys, in the PEM files that OpenSSL reads and writes."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import re
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from accelscope.host.atomic import create_file
from accelscope.reports.files import AnyPath, Paths, listed, read_text
from accelscope.reports.format import ReportError

_MOST_BYTES = 1 << 20
_BLOCK = re.compile(r"-----BEGIN ([A-Z ]{1,40})-----([^-]*)-----END \1-----")


def generate_key(path: AnyPath) -> Path:
    """Writes a private key (mode 0600) and PATH.pub, and returns the path of the public key.

    Neither file is ever overwritten.
    """
    private, public = Path(path), Path(f"{os.fspath(path)}.pub")
    for file in (private, public):
        if os.path.lexists(file):
            raise ReportError(f"{file} exists, and a key is never overwritten")
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    shared = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    try:
        private.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        create_file(private, secret, 0o600)
        try:
            create_file(public, shared)
        except OSError:
            private.unlink()
            raise
    except OSError as error:
        raise ReportError(f"cannot write {error.filename}: {error.strerror}") from None
    return public


def load_private_key(path: AnyPath) -> Ed25519PrivateKey:
    blocks = _blocks(path)
    for label, content in blocks:
        if label == "ENCRYPTED PRIVATE KEY":
            raise ReportError(f"{path} has a passphrase; `openssl pkey -in FILE` removes it")
        if label == "PRIVATE KEY":
            with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
                key = serialization.load_der_private_key(content, None)
                if isinstance(key, Ed25519PrivateKey):
                    return key
    if all(label == "PUBLIC KEY" for label, _ in blocks):
        raise ReportError(f"{path} is a public key, and signing needs the private one")
    raise ReportError(f"{path} is not an Ed25519 key in PKCS #8; `accelscope keygen` makes one")


def load_public_keys(paths: Paths) -> frozenset[bytes]:
    """Returns the raw public keys in these PEM files, each of which may hold several."""
    return frozenset(
        _public_key(path, label, content)
        for path in listed(paths)
        for label, content in _blocks(path)
    )


def fingerprint(public_key: bytes) -> str:
    """Returns a key's SHA-256 fingerprint, in full, because people decide by it whom to trust."""
    return f"SHA256:{base64.b64encode(hashlib.sha256(public_key).digest()).decode().rstrip('=')}"


def _public_key(path: Path, label: str, content: bytes) -> bytes:
    if "PRIVATE" in label:
        raise ReportError(f"{path} is a private key; trust its public half, usually {path}.pub")
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_der_public_key(content), Ed25519PublicKey):
            return key.public_bytes_raw()
    raise ReportError(f"{path} holds something other than an Ed25519 public key")


def _blocks(path: AnyPath) -> list[tuple[str, bytes]]:
    """Returns the label and the decoded content of each PEM block in a file."""
    try:
        text = read_text(Path(path), _MOST_BYTES, may_be_pipe=True)
    except ReportError as error:
        raise ReportError(f"the key {path}: {error}") from None
    found = _BLOCK.findall(text)
    if not found:
        raise ReportError(f"{path} holds no PEM key; `accelscope keygen` makes one")
    try:
        if len(found) == text.count("-----BEGIN "):
            return [(label, base64.b64decode("".join(body.split()))) for label, body in found]
    except ValueError:
        pass
    raise ReportError(f"{path} holds a damaged PEM block")
