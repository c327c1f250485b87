"""Escapes untrusted text for a terminal, and measures, cuts and wraps text by display width."""

from __future__ import annotations

import unicodedata
from collections import Counter

_SPELLED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_ONE_CELL: set[str] = set()  # The characters seen so far that take one cell, such as a chart's.
_LAST_REMEMBERED = "\u28ff"  # The end of the Braille patterns, which bounds that set.


def inert(text: str, ascii_only: bool = False) -> str:
    """Replaces control codes, line breaks and direction marks with visible escapes."""
    if text.isprintable() and (text.isascii() or not ascii_only):
        return text
    odd = (c for c in set(text) if not c.isprintable() or (ascii_only and not c.isascii()))
    return text.translate({ord(char): _SPELLED.get(char) or ascii(char)[1:-1] for char in odd})


def cells(text: str) -> int:
    """Returns the text's width in terminal cells."""
    if text.isascii() or _ONE_CELL.issuperset(text):
        return len(text)
    return sum(_cells_of(char) * count for char, count in Counter(text).items())


def cut(text: str, width: int, ellipsis: str) -> str:
    """Shortens the text to `width` cells with an ellipsis, and never splits a wide character."""
    if cells(text) <= width:
        return text
    available = width - cells(ellipsis)
    if available < 0:
        return ellipsis[:width]
    return head(text, available) + ellipsis


def head(text: str, width: int) -> str:
    """Returns the longest prefix that fits in `width` cells."""
    if text.isascii() or _ONE_CELL.issuperset(text):
        return text[:width]
    for position, char in enumerate(text):
        width -= _cells_of(char)
        if width < 0:
            return text[:position]
    return text


def wrapped(text: str, width: int, break_words: bool = True) -> list[str]:
    """Wraps text between words, and inside a word only if the word is longer than a line."""
    lines = [""]
    for word in text.split(" "):
        if lines[-1] and cells(lines[-1]) + 1 + cells(word) <= width:
            lines[-1] += f" {word}"
            continue
        if lines[-1]:
            lines.append("")
        while break_words and (start := head(word, width)) != word:
            lines[-1] = start or word[0]
            word = word[len(lines[-1]) :]
            lines.append("")
        lines[-1] = word
    return lines


def _cells_of(char: str) -> int:
    if char in _ONE_CELL or char == "\ufe0f":  # That makes the symbol before it a wide emoji.
        return 1
    if unicodedata.category(char) in ("Mn", "Me") or "\u1160" <= char <= "\u11ff":
        return 0
    if unicodedata.east_asian_width(char) in ("W", "F"):
        return 2
    if char <= _LAST_REMEMBERED:
        _ONE_CELL.add(char)
    return 1
