"""Writes the flat file that core/state.c reads."""

from __future__ import annotations

from collections.abc import Iterator

from simulator.schema import Json


def encode(state: Json) -> bytes:
    """Nested keys are joined with dots. A list also gets a `count`."""
    pairs = sorted(pair for key, value in state.items() for pair in _flatten(key, value))
    return b"".join(key + b"\0" + value + b"\0" for key, value in pairs)


def _flatten(key: str, value: object) -> Iterator[tuple[bytes, bytes]]:
    if isinstance(value, int):
        value = [value]
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten(f"{key}.{name}", inner)
    elif isinstance(value, list):
        if all(isinstance(each, int) for each in value):
            yield key.encode(), b"n" + b"".join(b" %d" % each for each in value)
        else:
            yield from _flatten(key, dict(enumerate(value)))
        yield f"{key}.count".encode(), b"n %d" % len(value)
    elif value is not None:
        text = str(value).encode(errors="surrogateescape")
        yield key.encode(), b"t" + text.partition(b"\0")[0]
