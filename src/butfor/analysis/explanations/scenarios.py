"""Scenarios and their worlds. A scenario says which suspects are in the cause and which witnesses are held."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from butfor.analysis.explanations.alternatives import default_alternative
from butfor.analysis.explanations.inquiry import Inquiry, is_path
from butfor.core import distributions
from butfor.core.terms import ops
from butfor.core.terms.term import FALSE, TRUE, Term
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds import values
from butfor.modeling.worlds.events import between
from butfor.modeling.worlds.expressions import Computed, Expr, Symbol, as_value, fresh, read_step, where
from butfor.modeling.worlds.interventions import Intervention, Timed
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError

Members: TypeAlias = tuple[bool | None, ...]  # None: in the set by chance
MOST_LISTED_SUSPECTS = 6  # they make 63 causes to score, and each further suspect doubles that
MOST_LISTED = 8  # suspects and witnesses together


class Scenario(NamedTuple):
    cause: Members
    held: Members


Mixture: TypeAlias = dict[Scenario, float]


def lists_causes(inquiry: Inquiry) -> bool:
    return len(inquiry.suspects) <= MOST_LISTED_SUSPECTS


def mixture(inquiry: Inquiry, scenario: Scenario) -> Mixture:
    """The scenario as a weighted sum of others, in which small sets are listed and not left to chance."""
    # Each set of held paths would be another process to compile, so those are always left to chance.
    listed = [not is_path(inquiry.query.structure, witness) for witness in inquiry.witnesses.values()]
    if len(inquiry.suspects) + sum(listed) > MOST_LISTED:
        listed = [False] * len(listed)
    found: Mixture = {}
    for cause, weight in _cases(scenario.cause, inquiry.include, [lists_causes(inquiry)] * len(scenario.cause)):
        if all(member is False for member in cause):
            continue
        inside = {name for name, member in zip(inquiry.suspects, cause, strict=True) if member}
        open_to_hold = tuple(
            name not in inside and member for name, member in zip(inquiry.witnesses, scenario.held, strict=True)
        )
        for held, share in _cases(open_to_hold, inquiry.hold, listed):
            found[Scenario(cause, held)] = weight * share
    return found


def _cases(members: Members, chance: float, listed: list[bool]) -> Iterator[tuple[Members, float]]:
    def ways(member: bool | None, is_listed: bool) -> list[tuple[bool | None, float]]:
        if member is None and (is_listed or chance in (0, 1)):
            return [(side, weight) for side, weight in ((False, 1 - chance), (True, chance)) if weight]
        return [(member, 1.0)]

    for case in itertools.product(*map(ways, members, listed)):
        yield tuple(member for member, _ in case), math.prod(weight for _, weight in case)


class _Setting(NamedTuple):
    target: Expr
    value: Any
    coin: Expr | None = None  # the units that it applies to, if not all


class Suppositions:
    """The necessity and sufficiency worlds of an inquiry. They build on the story's current world, the actual one.

    All scenarios share the alternatives, and the coins that decide membership, as they share the unit's noise.
    """

    def __init__(self, scene: Scene, inquiry: Inquiry) -> None:
        self.scene, self.inquiry = scene, inquiry
        self.occurs = self._occurs(scene.value(inquiry.outcome))
        self._included = {name: _coin(inquiry.include) for name in inquiry.suspects}
        self._held = {name: _coin(inquiry.hold) for name in inquiry.witnesses}
        self._proposed = {name: self._settled(name, value) for name, value in inquiry.proposed.items()}
        self._alternatives = {name: self._alternative(name) for name in inquiry.suspects}
        self._actual = {name: witness.actual for name, witness in inquiry.witnesses.items()}

    def succeeds(self, scenario: Scenario) -> Term:
        """Whether the outcome fails in the necessity world and holds in the sufficiency world."""
        fails = ops.not_(self._occurs(self.necessity(self.inquiry.outcome, scenario)))
        result = ops.and_(fails, self._occurs(self.sufficiency(self.inquiry.outcome, scenario)))
        if True in scenario.cause:
            return result
        coins = [coin for coin, member in zip(self._included.values(), scenario.cause, strict=True) if member is None]
        return ops.and_(result, ops.any_of(self.scene.value(coin).term for coin in coins))

    def necessity(self, expr: Expr, scenario: Scenario) -> Value:
        return self._supposing(expr, self._settings(scenario, self._alternatives))

    def sufficiency(self, expr: Expr, scenario: Scenario) -> Value:
        # Setting variables to the values that they have changes nothing.
        return self._supposing(expr, self._settings(scenario, self._proposed) if self._proposed else [])

    def _occurs(self, value: Value) -> Term:
        outcome = self.inquiry.outcome
        if value.term.shape:
            raise ButforError(
                f"The outcome `{outcome}` is an array of events, of shape {value.term.shape}.",
                "Explain one event: pick an element, or combine them with `.apply(any)` or `.apply(all)`.",
            )
        return ops.and_(value.exists, values.event(value, outcome))

    def _settings(self, scenario: Scenario, causes: dict[str, Expr]) -> list[_Setting]:
        inquiry, settings = self.inquiry, []
        included = dict(zip(inquiry.suspects, scenario.cause, strict=True))
        for (name, witness), member in zip(inquiry.witnesses.items(), scenario.held, strict=True):
            # A variable in the cause is never held.
            if member is not False and included.get(name) is not True:
                is_held = self._held[name] if member is None else None
                if included.get(name, False) is None:
                    is_held = ~self._included[name] if is_held is None else is_held & ~self._included[name]
                settings.append(_Setting(witness, self._actual[name], is_held))
        for name, member in included.items():
            if member is not False:
                settings.append(
                    _Setting(inquiry.suspects[name], causes[name], None if member else self._included[name])
                )
        return settings

    def _supposing(self, expr: Expr, settings: list[_Setting]) -> Value:
        scene = self.scene
        step = read_step(tuple(map(self._intervention, settings)), {})
        # A witness's `.actual` is read in the current world, and the expression's own keeps the story's meaning.
        return scene.worlds.evaluate(expr, scene.worlds.after(scene.current, step, scene.current), scene.actual)

    def _intervention(self, setting: _Setting) -> Intervention | Timed:
        target, value, coin = setting
        if coin is None:
            return target.to(value)
        if not is_path(self.scene.structure, target):
            return target.to(where(coin, value, target))
        # Inside a process a path's name means its present value, so there is no mechanism to fall back on by name.
        if isinstance(target, Symbol):
            return between(-math.inf, where(coin, math.inf, -math.inf), {target: value})
        absent = Computed("no value", replace(self.scene.value(target), exists=FALSE))
        return target.to(where(coin, value, absent))

    def _alone(self, name: str, setting: Any) -> Value:
        """A suspect's value where it alone is set."""
        suspect = self.inquiry.suspects[name]
        value = self._supposing(suspect, [_Setting(suspect, setting)])
        return Value(value.term, TRUE, value.labels, value.variable, value.closed)

    def _settled(self, name: str, setting: Any) -> Expr:
        """A value or a distribution is checked, and drawn, once. An expression is read in each world."""
        if is_path(self.scene.structure, self.inquiry.suspects[name]):
            # One value for every moment is not the same as a path of such values.
            return fresh(setting) if distributions.is_distribution(setting) else as_value(setting)
        value = self._alone(name, setting)
        return setting if isinstance(setting, Expr) else Computed(f"the value given for {name}", value)

    def _alternative(self, name: str) -> Expr:
        inquiry, suspect = self.inquiry, self.inquiry.suspects[name]
        if name in inquiry.alternatives:
            return self._settled(name, inquiry.alternatives[name])
        own = self._alone(name, self._proposed[name]) if self._proposed else self.scene.value(suspect)
        posterior = inquiry.query.posterior
        value = default_alternative(self.scene, suspect, own, posterior.rows if posterior else None)
        return Computed(f"an alternative to {name}", value)


def _coin(chance: float) -> Expr:
    return fresh(distributions.Choice({0: 1 - chance, 1: chance})) == 1
