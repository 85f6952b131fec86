"""The *shape* of a nested question: its structure, with the values that vary between calls taken out as arguments."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from butfor.core.distributions.choice import finite_domain
from butfor.core.scm import SCM, Domain
from butfor.inference.posing.cache import spelling
from butfor.inference.posing.story import Done, Given, Story
from butfor.modeling.capture.declarations import described
from butfor.modeling.capture.random_values import OneOf, enumerated, index_of, options_of
from butfor.modeling.worlds.expressions import (
    Borrowed,
    Expr,
    Literal,
    Operation,
    Symbol,
    read_intervention,
)
from butfor.modeling.worlds.interventions import Intervention
from butfor.modeling.worlds.targets import targets

_CHILDREN = ("operands", "inner", "steps", "step", "value")
_MOST_CELLS = 4_000_000  # past which further finite arguments are inputs, like continuous ones
_MOST_SHARED_CELLS = 250_000  # up to which fixed evidence is tabulated too, for the next asking to share


@dataclass(frozen=True)
class Argument:
    """A variable added to the asked model. An axis of the table is uniform on its states; any other is an input."""

    name: str
    domain: Domain
    is_axis: bool
    value: Any


@dataclass(frozen=True)
class Sight:
    """A variable that is an axis of the table, as seen after `moment` parts of the story."""

    symbol: Expr
    moment: int
    value: Any


class Shape:
    def __init__(self, structure: SCM, story: Story, quantities: Sequence[Expr], is_event: bool) -> None:
        self.structure = structure
        self.arguments: list[Argument] = []
        self.sights: list[Sight] = []
        self._cells = 1
        self._set: set[str] = set()  # the variables that have been given a value, which evidence can only test
        supplied: list[Intervention] = []
        parts = [self._part(part, moment, supplied) for moment, part in enumerate(story, 2)]
        self.story: Story = (Done(self._generic(tuple(supplied))), *parts)
        # Where the event is a variable's having a value, that variable is an axis too.
        self.outcome = self._sight(quantities[0], len(self.story)) if is_event else None
        if self.outcome:
            quantities = [self.outcome.symbol]
        self.quantities: tuple[Expr, ...] = self._generic(tuple(quantities))

    @property
    def key(self) -> Hashable:
        sights = tuple((str(sight.symbol), sight.moment) for sight in self.sights)
        domains = tuple((argument.domain, argument.is_axis) for argument in self.arguments)
        return spelling(self.story, self.quantities), sights, self.outcome is None, domains

    def _part(self, part: object, moment: int, supplied: list[Intervention]) -> Given | Done:
        if isinstance(part, Done):
            self._set.update(one.name for intervention in part.step for one in targets(self.structure, intervention))
        if not isinstance(part, Given):
            return self._generic(part)
        events = []
        for event in part.events:
            symbol, value = _equation(event)
            is_covariate = symbol is not None and self.structure[str(symbol)].role == "covariate"
            if symbol is not None and is_covariate and str(symbol) not in self._set:
                self._set.add(str(symbol))
                supplied.append(read_intervention(symbol, value))
                event = symbol.exists
            elif sight := self._sight(event, moment):
                self.sights.append(sight)
                event = sight.symbol.exists
            events.append(self._generic(event))
        return Given(tuple(events))

    def _sight(self, event: Expr, moment: int) -> Sight | None:
        symbol, value = _equation(event)
        if symbol is None or value is None or self.structure[str(symbol)].domain.shape:
            return None
        states = self.structure.states(str(symbol))
        is_scalar = not np.shape(index_of(value.value) if isinstance(value.value, OneOf) else _numbers(value.value))
        most = _MOST_CELLS if isinstance(value, Borrowed) else _MOST_SHARED_CELLS
        return (
            Sight(symbol, moment, value.value) if states and is_scalar and self._has_room(len(states), most) else None
        )

    def _has_room(self, count: int, most: int) -> bool:
        fits = self._cells * count <= most
        self._cells *= count if fits else 1
        return fits

    def _generic(self, item: Any) -> Any:
        """The item with a symbol in the place of each random value."""
        if isinstance(item, Borrowed):
            return Symbol(self._argument(item.value).name)
        if isinstance(item, tuple):
            return tuple(map(self._generic, item))
        if not isinstance(item, Expr | Intervention | Done) or isinstance(item, Literal):
            return item
        names = [field.name for field in fields(item) if field.name in _CHILDREN]  # type: ignore[arg-type]
        new = {name: self._generic(getattr(item, name)) for name in names}
        is_same = all(_is_same(value, getattr(item, name)) for name, value in new.items())
        return item if is_same else replace(item, **new)  # type: ignore[type-var]

    def _argument(self, value: Any) -> Argument:
        for known in self.arguments:
            if known.value is value:
                return known
        listed = enumerated(value)
        is_scalar = isinstance(listed, OneOf) and not index_of(listed).shape
        is_axis = is_scalar and self._has_room(len(options_of(listed)), _MOST_CELLS)
        domain = finite_domain(options_of(listed), ()) if is_axis else described(value)[0]
        self.arguments.append(Argument(f"<argument {len(self.arguments)}>", domain, is_axis, value))
        return self.arguments[-1]


def _is_same(new: Any, old: Any) -> bool:
    return all(map(_is_same, new, old)) if isinstance(new, tuple) else new is old


def _numbers(value: Any) -> Any:
    return 0 if isinstance(value, tuple) else value  # a tuple is one label


def _equation(event: Expr) -> tuple[Expr | None, Literal | Borrowed | None]:
    """The two sides of `variable == value`."""
    if isinstance(event, Operation) and event.name == "all":
        event = event.operands[0]
    if isinstance(event, Operation) and event.name == "eq":
        for left, right in (event.operands, event.operands[::-1]):
            if isinstance(left, Symbol) and isinstance(right, Literal | Borrowed):
                return left, right
    return None, None
