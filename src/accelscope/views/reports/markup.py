"""Builds HTML, and escapes every string that is not already `Markup`."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Union

from accelscope.model.text import inert


class Markup(str):
    """HTML that is safe to insert as it is."""

    __slots__ = ()


Content = Union[str, None, Iterable["Content"]]  # noqa: UP007  A forward reference has no `|`.


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """Builds an element.

    The keyword `class_` becomes class, and `aria_label` becomes aria-label.
    """
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{joined(content)}</{name}>")


def joined(content: Content) -> Markup:
    """Concatenates nested content, escaping its plain strings."""
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(_escaped(content))
    return Markup("".join(map(joined, content or ())))


def _escaped(text: str) -> str:
    return html.escape(inert(text))
