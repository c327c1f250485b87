"""A vendor's recipe, with whatever touches a driver run in a worker."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from accelscope.model.plan import CardRef, Facts, NotOffered, Plan, Recipe, SliceError
from accelscope.model.snapshot import label_of
from accelscope.vendors.catalog import optional_part
from accelscope.workers.call import NoAnswer, call_in_child
from accelscope.workers.start_times import start_timeout

_TIMEOUTS_PER_STEP = 4  # A step is several calls, and a wait for its postcondition.


class DriverFault(SliceError):
    """The driver crashed, or missed its deadline."""


class Stuck(DriverFault):
    """A call is still in the driver. Nothing can be undone until it has ended."""


def find_recipe(manufacturer: str) -> Recipe | None:
    recipe: Recipe | None = optional_part(manufacturer, "recipe", "RECIPE")
    return recipe


def recipe_of(manufacturer: str) -> Recipe:
    if (recipe := find_recipe(manufacturer)) is None:
        raise NotOffered(f"there is no way to slice a card of {manufacturer}")
    return recipe


class RecipeRunner:
    def __init__(self, root: str, timeout: float, lock: int | None = None) -> None:
        """The worker shares the lock, so nobody undoes a step that a killed command is still in."""
        self._root = root
        self._timeout = timeout
        self._step_timeout = _TIMEOUTS_PER_STEP * timeout
        self._start_timeout = start_timeout(timeout)
        self._kept_fds = () if lock is None else (lock,)

    def inspect(self, card: CardRef, preload_library: str | None) -> Facts:
        facts: Facts = self._run("inspect", "reading", card, preload_library)
        return facts

    def create(self, card: CardRef, plan: Plan) -> Plan:
        made: Plan = self._run("create", "making a slice on", card, plan)
        return made

    def exists(self, card: CardRef, plan: Plan) -> bool:
        return bool(self._run("exists", "looking for a slice on", card, plan))

    def exist(self, card: CardRef, plans: Sequence[Plan]) -> list[bool]:
        """`stands` for each plan, in one worker."""
        return list(self._run("exist", "looking for slices on", card, plans))

    def exist_on_all(self, plans: Mapping[CardRef, Sequence[Plan]]) -> dict[CardRef, list[bool]]:
        """`standing` for one vendor's cards in one worker, without the cards that gave no answer.

        A card that hangs takes the others' answers with it, so the deadline is a short one.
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
    except Exception as error:  # Whatever a driver made us trip over, the rollback must follow.
        raise SliceError(f"the {manufacturer} recipe's {step} failed with {error!r}") from None
