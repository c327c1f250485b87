"""Runs a blocking call in a daemon thread, and gives its result as a future."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def run_in_thread(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Starts `work(*arguments)`. An executor's thread would hold up Ctrl-C and the exit."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work(*arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result
