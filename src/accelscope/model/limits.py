"""Enforces size limits on a snapshot's JSON before it is parsed.

A limit on bytes alone is not enough: parsing turns 3 bytes, `{},`, into 72 bytes of memory.
"""

from __future__ import annotations

import json
from itertools import accumulate
from typing import Any

# 20,000 processes fit however many of their figures are absent, and so do 10,000 whose command
# lines all have the greatest length.
MAX_BYTES = 64 << 20
MAX_VALUES = 1_500_000
MAX_ROWS = 50_000  # Processes, partitions, slices and the like, on all cards together.
MAX_CARDS = 1024
MAX_NAMES = 256  # In one list of names, such as a card's throttle reasons.
MAX_TEXT_BYTES = 256 << 10
MAX_DEPTH = 32

CHUNK_BYTES = 1 << 16
_WIDEST_CHARACTER = 4
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes, 1 and -1.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class TooLarge(ValueError):
    """A limit was passed. The message names the limit."""


def check_limit(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise TooLarge(f"over the limit of {limit:,} {things}")


class SizeMeter:
    """Counts bytes as they arrive, and raises TooLarge as soon as they exceed the limit."""

    def __init__(self) -> None:
        self._size = 0

    @property
    def load(self) -> float:
        """The greatest fraction of any limit that has been used."""
        return self._size / MAX_BYTES

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self.load > 1:
            raise TooLarge(f"over the limit of {MAX_BYTES >> 20} MiB")


class JsonMeter(SizeMeter):
    """A SizeMeter that also estimates the memory for parsing. It does not validate the JSON."""

    def __init__(self) -> None:
        super().__init__()
        self._values = self._depth = self._widening = 0
        self._is_ascii = True
        self._unfinished = b""  # A string that goes on in the next chunk, from its quote on.

    @property
    def load(self) -> float:
        # One character beyond ASCII can make Python store a whole text with 4 bytes a character.
        size = self._size + self._widening if self._is_ascii else self._size * _WIDEST_CHARACTER
        return max(size / MAX_BYTES, self._values / MAX_VALUES)

    def add(self, chunk: bytes) -> None:
        self._is_ascii &= chunk.isascii() and b"\x7f" not in chunk
        text = (self._unfinished + chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        parts = text.split(b'"')
        self._unfinished = b"" if len(parts) % 2 else b'"' + parts.pop()
        strings, structure = parts[1::2], b"".join(parts[::2])
        if len(text) > MAX_TEXT_BYTES:
            longest = max(map(len, [*strings, self._unfinished[1:]]))
            check_limit(longest, MAX_TEXT_BYTES, "bytes in one text")
        if b"\\ud" in text or b"\\uD" in text:
            self._widening += sum(map(_widening, strings))
        steps = structure.translate(_DEPTH_STEPS, _NOT_BRACKETS)
        self._values += structure.count(b",") + steps.count(1)
        check_limit(self._values, MAX_VALUES, "values")
        depths = list(accumulate(memoryview(steps).cast("b"), initial=self._depth))
        check_limit(max(depths), MAX_DEPTH, "levels of nesting")
        self._depth = depths[-1]
        super().add(chunk)


def _widening(string: bytes) -> int:
    """The bytes by which a string with an escaped emoji grows when it is parsed."""
    if b"\\ud8" not in string.lower():
        return 0
    characters = len(string) - 5 * string.count(b"\\u")
    return max(characters * _WIDEST_CHARACTER - len(string), 0)


def parse_within_limits(content: bytes) -> Any:
    """Parses JSON. Raises TooLarge, or another ValueError if it is not JSON."""
    meter = JsonMeter()
    for start in range(0, len(content), CHUNK_BYTES):
        meter.add(content[start : start + CHUNK_BYTES])
    return parse_measured(content)


def parse_measured(content: bytes) -> Any:
    """Parses JSON that a JsonMeter has accepted. It must be UTF-8, as the meter assumed."""
    return json.loads(content.decode("utf-8-sig"))
