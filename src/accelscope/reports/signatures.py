"""Makes and checks a report's signature.

It is plain Ed25519 over the payload's RFC 8785 bytes, with no prefix and no pre-hash.
"""

from __future__ import annotations

import base64
import hashlib

import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from accelscope.reports.files import AnyPath, quoted
from accelscope.reports.format import ALGORITHM, Json, ReportError, evidence_of
from accelscope.reports.keys import load_private_key

_MOST_NAME_LENGTH = 200


class Signer:
    """A private key, and the name that it signs under."""

    def __init__(self, key_file: AnyPath, identity: str) -> None:
        if not (identity.strip() and identity.isprintable() and len(identity) <= _MOST_NAME_LENGTH):
            raise ReportError(f"a signer's name is 1 to {_MOST_NAME_LENGTH} printable characters")
        self._key = load_private_key(key_file)
        self.identity = identity
        self.public_key = self._key.public_key().public_bytes_raw()

    def envelope(self, payload: Json, box: Json | None = None) -> Json:
        """Signs a payload, after adding the signer's name and, for a card, its `box`'s hash."""
        payload = payload | {"evidence": evidence_of(payload) | {"signer": self.identity}}
        if box is not None:
            payload["box_report"] = digest(canonical_bytes(box))
        signature = {
            "alg": ALGORITHM,
            "tenant_identity": self.identity,
            "tenant_pubkey": base64.b64encode(self.public_key).decode(),
            "sig": base64.b64encode(self._key.sign(canonical_bytes(payload))).decode(),
        }
        return {"payload": payload, "signature": signature}


def canonical_bytes(document: Json) -> bytes:
    return rfc8785.dumps(document)


def file_bytes(envelope: Json) -> bytes:
    return canonical_bytes(envelope) + b"\n"


def digest(canonical: bytes) -> str:
    return hashlib.sha256(canonical).hexdigest()


def signing_key(signature: Json, canonical: bytes) -> bytes:
    """Verifies a signature, and returns the key that made it.

    The caller decides whether to trust it.
    """
    if signature["alg"] != ALGORITHM:
        raise ReportError(f"its algorithm is {quoted(signature['alg'])}, not {ALGORITHM}")
    key, mark = _decoded(signature, "tenant_pubkey", 32), _decoded(signature, "sig", 64)
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(mark, canonical)
    except (InvalidSignature, ValueError):
        raise ReportError(
            "the signature does not match the payload: one was changed after signing"
        ) from None
    return key


def _decoded(signature: Json, name: str, size: int) -> bytes:
    """Decodes a base64 field. The format names no alphabet, so accept URL-safe and unpadded too."""
    text = signature[name].rstrip("=")
    try:
        standard = text.replace("-", "+").replace("_", "/")
        raw = base64.b64decode(standard + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raw = b""
    if len(raw) != size:
        raise ReportError(f"signature.{name} is not {size} bytes in base64")
    return raw
