"""Finds a vendor's recipe (its slicing code), and runs its driver calls in a child process.

Each step has a timeout, so a driver that hangs cannot hang the caller.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from accelscope.model.plan import KERNEL_CAP, CardRef, Facts, NotOffered, Plan, Recipe, SliceError
from accelscope.model.snapshot import label_of
from accelscope.vendors.catalog import optional_part
from accelscope.workers.call import NoAnswer, call_in_child
from accelscope.workers.start_times import start_timeout

_TIMEOUTS_PER_STEP = 4  # A step is several calls, and a wait for its postcondition.


class DriverFault(SliceError):
    """The driver crashed or timed out."""


class Stuck(DriverFault):
    """A call is still blocked in the driver. Nothing can be undone until it returns."""


def find_recipe(manufacturer: str) -> Recipe | None:
    recipe: Recipe | None = optional_part(manufacturer, "recipe", "RECIPE")
    return recipe


def recipe_of(manufacturer: str) -> Recipe:
    """Returns a vendor's recipe. Raises NotOffered if the vendor has none."""
    if (recipe := find_recipe(manufacturer)) is None:
        raise NotOffered(f"there is no way to slice a card of {manufacturer}")
    return recipe


class RecipeRunner:
    """Runs each step of a recipe in a child process, so that a driver cannot hang the caller.

    The child inherits the descriptor `lock`. So if the command is killed, no other process undoes a
    step that the child is still running.
    """

    def __init__(self, root: str, timeout: float, lock: int | None = None) -> None:
        self._root = root
        self._timeout = timeout
        self._step_timeout = _TIMEOUTS_PER_STEP * timeout
        self._start_timeout = start_timeout(timeout)
        self._kept_fds = () if lock is None else (lock,)

    def inspect(self, card: CardRef, preload_library: str | None) -> Facts:
        facts: Facts = self._run("inspect", "reading", card, preload_library)
        return facts

    def plan_instance(self, card: CardRef, ids: tuple[int, int]) -> Plan:
        plan: Plan = self._run("plan_instance", "reading an instance of", card, ids)
        return plan

    def create(self, card: CardRef, plan: Plan) -> Plan:
        made: Plan = self._run("create", "making a slice on", card, plan)
        if KERNEL_CAP in made.holds:
            made = self._run("confirm_kernel_cap", "trying the kernel's limit on", card, made)
        return made

    def exists(self, card: CardRef, plan: Plan) -> bool:
        return bool(self._run("exists", "looking for a slice on", card, plan))

    def exist(self, card: CardRef, plans: Sequence[Plan]) -> list[bool]:
        """Answers `exists` for each plan, in one worker."""
        return list(self._run("exist", "looking for slices on", card, plans))

    def exist_on_all(self, plans: Mapping[CardRef, Sequence[Plan]]) -> dict[CardRef, list[bool]]:
        """Answers `exist` for several cards of a vendor in one worker, omitting cards that fail.

        If one card hangs, all answers are lost, so the timeout is short.
        """
        try:
            arguments = (self._root, plans)
            return call_in_child(_exist_on_all, arguments, self._timeout, (), self._start_timeout)
        except NoAnswer:
            return {}

    def destroy(self, card: CardRef, plan: Plan) -> None:
        self._run("destroy", "removing a slice from", card, plan)

    def _run(self, step: str, doing: str, card: CardRef, argument: object) -> Any:
        arguments = (card.manufacturer, step, (self._root, card, argument))
        if getattr(type(recipe_of(card.manufacturer)), step) is getattr(Recipe, step):
            return _step(*arguments)  # This vendor has no such step.
        try:
            return call_in_child(
                _step, arguments, self._step_timeout, self._kept_fds, self._start_timeout
            )
        except NoAnswer as error:
            kind = Stuck if error.is_stuck else DriverFault
            raise kind(f"the driver {error} while {doing} {label_of(card)}") from None


def _exist_on_all(root: str, plans: Mapping[CardRef, Sequence[Plan]]) -> dict[CardRef, list[bool]]:
    answers = {}
    for card, own in plans.items():
        with contextlib.suppress(SliceError):
            answers[card] = _step(card.manufacturer, "exist", (root, card, own))
    return answers


def _step(manufacturer: str, step: str, arguments: Sequence[Any]) -> Any:
    try:
        return getattr(recipe_of(manufacturer), step)(*arguments)
    except SliceError:
        raise
    except Exception as error:  # Any failure must become a SliceError, so that the rollback runs.
        raise SliceError(f"the {manufacturer} recipe's {step} failed with {error!r}") from None
