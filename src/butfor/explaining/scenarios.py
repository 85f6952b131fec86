"""Scenarios, which say what is in the cause and what is held, and the worlds that they make."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from butfor import laws
from butfor.errors import ButforError
from butfor.explaining.alternatives import default_alternative
from butfor.explaining.inquiry import Inquiry
from butfor.questions.story import Scene
from butfor.terms import ops
from butfor.terms.term import TRUE, Term
from butfor.worlds import values
from butfor.worlds.expressions import Computed, Expr, Intervention, fresh, where
from butfor.worlds.values import Value
from butfor.worlds.world import World

Members: TypeAlias = tuple[bool | None, ...]  # None: in the set by chance
MOST_LISTED_SUSPECTS = 6
MOST_LISTED = 8  # suspects and witnesses together


class Scenario(NamedTuple):
    cause: Members
    held: Members


Mixture: TypeAlias = dict[Scenario, float]


def lists_causes(inquiry: Inquiry) -> bool:
    return len(inquiry.suspects) <= MOST_LISTED_SUSPECTS


def mixture(inquiry: Inquiry, scenario: Scenario) -> Mixture:
    """The scenario as a weighted sum of others, in which small sets are listed and not left to chance."""
    lists_witnesses = len(inquiry.suspects) + len(inquiry.witnesses) <= MOST_LISTED
    found: Mixture = {}
    for cause, weight in _cases(scenario.cause, inquiry.include, lists_causes(inquiry)):
        if all(member is False for member in cause):
            continue
        inside = {name for name, member in zip(inquiry.suspects, cause, strict=True) if member}
        open_to_hold = tuple(
            name not in inside and member for name, member in zip(inquiry.witnesses, scenario.held, strict=True)
        )
        for held, share in _cases(open_to_hold, inquiry.hold, lists_witnesses):
            found[Scenario(cause, held)] = weight * share
    return found


def _cases(members: Members, chance: float, listed: bool) -> Iterator[tuple[Members, float]]:
    undecided: list[tuple[bool | None, float]] = [(False, 1 - chance), (True, chance)]
    undecided = [case for case in undecided if case[1]]
    if len(undecided) > 1 and not listed:
        undecided = [(None, 1.0)]
    for case in itertools.product(*[undecided if member is None else [(member, 1.0)] for member in members]):
        yield tuple(member for member, _ in case), math.prod(weight for _, weight in case)


class Suppositions:
    """The necessity and sufficiency worlds of an inquiry. They build on the story's current world, the actual one.

    All scenarios share the alternatives, and the coins that decide membership, as they share the unit's noise.
    """

    def __init__(self, scene: Scene, inquiry: Inquiry) -> None:
        self.scene, self.inquiry = scene, inquiry
        self.occurs = self._occurs_in(scene.current)
        self._included = {name: _coin(inquiry.include) for name in inquiry.suspects}
        self._held = {name: _coin(inquiry.hold) for name in inquiry.witnesses}
        self._proposed = {name: self._settled(name, value) for name, value in inquiry.proposed.items()}
        self._alternatives = {name: self._alternative(name) for name in inquiry.suspects}
        self._actual = {name: witness.actual for name, witness in inquiry.witnesses.items()}

    def succeeds(self, scenario: Scenario) -> Term:
        """Whether the outcome fails in the necessity world and holds in the sufficiency world."""
        fails = ops.not_(self._occurs_in(self.necessity(scenario)))
        result = ops.and_(fails, self._occurs_in(self.sufficiency(scenario)))
        if True in scenario.cause:
            return result
        coins = [coin for coin, member in zip(self._included.values(), scenario.cause, strict=True) if member is None]
        return ops.and_(result, ops.any_of(self.scene.value(coin).term for coin in coins))

    def necessity(self, scenario: Scenario) -> World:
        return self._world(scenario, self._alternatives)

    def sufficiency(self, scenario: Scenario) -> World:
        # Setting variables to the values that they have changes nothing.
        return self._world(scenario, self._proposed) if self._proposed else self.scene.current

    def value(self, expr: Expr, world: World) -> Value:
        return self.scene.worlds.evaluate(expr, world, self.scene.actual)

    def _occurs_in(self, world: World) -> Term:
        outcome = self.inquiry.outcome
        value = self.value(outcome, world)
        if value.term.shape:
            raise ButforError(
                f"The outcome `{outcome}` is an array of events, of shape {value.term.shape}.",
                "Explain one event: pick an element, or combine them with `.apply(any)` or `.apply(all)`.",
            )
        return ops.and_(value.exists, values.event(value, outcome))

    def _world(self, scenario: Scenario, settings: dict[str, Expr]) -> World:
        inquiry, step = self.inquiry, []
        included = dict(zip(inquiry.suspects, scenario.cause, strict=True))
        for (name, witness), member in zip(inquiry.witnesses.items(), scenario.held, strict=True):
            is_held = self._held[name] if member is None else member
            if included.get(name, False) is None and is_held is not False:  # a variable in the cause is never held
                is_held = ~self._included[name] if is_held is True else is_held & ~self._included[name]
            step += _setting(witness, self._actual[name], is_held)
        for name, member in included.items():
            step += _setting(inquiry.suspects[name], settings[name], self._included[name] if member is None else member)
        return self._after(*step)

    def _after(self, *step: Intervention) -> World:
        return self.scene.worlds.after(self.scene.current, step, self.scene.current)

    def _alone(self, name: str, setting: Any) -> Value:
        """A suspect's value where it alone is set."""
        suspect = self.inquiry.suspects[name]
        value = self.value(suspect, self._after(suspect.to(setting)))
        return Value(value.term, TRUE, value.labels, value.variable, value.closed)

    def _settled(self, name: str, setting: Any) -> Expr:
        """A value or a law is checked, and drawn, once. An expression is read in each world."""
        value = self._alone(name, setting)
        return setting if isinstance(setting, Expr) else Computed(f"the value given for {name}", value)

    def _alternative(self, name: str) -> Expr:
        inquiry, suspect = self.inquiry, self.inquiry.suspects[name]
        if name in inquiry.alternatives:
            return self._settled(name, inquiry.alternatives[name])
        own = self._alone(name, self._proposed[name]) if self._proposed else self.scene.value(suspect)
        return Computed(f"an alternative to {name}", default_alternative(self.scene, suspect, own))


def _coin(chance: float) -> Expr:
    return fresh(laws.Choice({0: 1 - chance, 1: chance})) == 1


def _setting(target: Expr, value: Expr, applies: bool | Expr) -> list[Intervention]:
    if applies is False:
        return []
    return [target.to(value if applies is True else where(applies, value, target))]
