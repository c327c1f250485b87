"""Implements `accelscope.select`, the Python function that picks cards."""

from __future__ import annotations

import math
from collections.abc import Iterable
from importlib.machinery import PathFinder

from accelscope.host.claims import Claims
from accelscope.host.files import Host
from accelscope.model.units import checked_size
from accelscope.sampling.monitor import Path, settings_from
from accelscope.selection.choose import pick
from accelscope.selection.request import NEED_NUMBERS, Criteria, Selection, checked_percent


def select(
    count: int = 1,
    *,
    min_free: int | str | None = None,
    max_utilization: float | None = None,
    free: bool = False,
    manufacturer: str | None = None,
    devices: Iterable[str | int] | None = None,
    container: bool = False,
    numbers: bool | None = None,
    claim: bool = False,
    wait: bool | float = False,
    host_root: Path | None = None,
    timeout: float | None = None,
) -> Selection:
    """Picks the `count` least used cards that qualify. This process's variables are not changed.

    `min_free` is bytes, or text such as "20GiB". `max_utilization` is a percentage. `free` accepts
    only cards that nobody is using, and is implied by `wait` if neither limit is given. With
    `claim`, no other select picks the cards until the selection is released or this process ends.
    `wait` is True to wait forever, or a timeout in seconds. `numbers` names cards by number instead
    of by id. That is the default where vLLM or SGLang is installed, because they need it.

    Raises `TooFewAccelerators` if too few cards qualify, and ValueError for a bad argument.
    """
    if isinstance(count, bool) or not isinstance(count, int) or count < 1:
        raise ValueError(f"the count {count!r} is not a whole number from 1 up")
    if not isinstance(wait, int | float) or not wait >= 0:
        raise ValueError(f"wait is {wait!r}, and neither True, False nor a number of seconds")
    criteria = Criteria(
        count,
        None if min_free is None else checked_size(min_free),
        None if max_utilization is None else checked_percent(max_utilization),
        () if manufacturer is None else (manufacturer.strip().lower(),),
        () if devices is None else _names(devices),
        container,
        any(map(PathFinder.find_spec, NEED_NUMBERS)) if numbers is None else numbers,
        free,
    )
    settings = settings_from(host_root, timeout, slow_figures=False)
    max_wait = math.inf if wait is True else wait
    return pick(
        settings, criteria, Claims(Host(settings.host_root)), claim=claim, max_wait=max_wait
    )


def _names(devices: Iterable[str | int]) -> tuple[str, ...]:
    names = tuple(devices.split(",") if isinstance(devices, str) else map(str, devices))
    if not names:
        raise ValueError("devices names no card; None means any")
    return names
