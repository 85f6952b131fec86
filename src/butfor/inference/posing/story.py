"""A story: evidence and interventions in the order in which they were told."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.scm import SCM
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.layout import take
from butfor.core.terms.term import BOOL, Term
from butfor.inference.abduction.conditioning import Event
from butfor.inference.abduction.masks import where_seen
from butfor.modeling.worlds import likelihood_evidence, values
from butfor.modeling.worlds.expressions import Expr, Symbol, as_quantity, named
from butfor.modeling.worlds.interventions import Step, unpacked
from butfor.modeling.worlds.symbols import variable
from butfor.modeling.worlds.values import Value
from butfor.modeling.worlds.world import World, Worlds
from butfor.utils.errors import ButforError, counted


class Given:
    """Events, and variables' values. Those are made into events only for a question that needs them so."""

    def __init__(self, written: tuple[Expr, ...], observed: Mapping[str, Any] | None = None) -> None:
        self.written, self.observed = written, observed or {}

    @cached_property
    def events(self) -> tuple[Expr, ...]:
        return *self.written, *[variable(name) == value for name, value in self.observed.items()]

    @property
    def names(self) -> Iterable[str]:
        return [*named(self.written), *self.observed] if self.written else self.observed

    def __str__(self) -> str:
        return f"given({', '.join(map(str, self.events))})"


@dataclass(frozen=True, eq=False)
class Done:
    step: Step

    def __str__(self) -> str:
        return f"do({', '.join(map(str, self.step))})"


@dataclass(frozen=True, eq=False)
class Units:
    """Each row is evidence about a unit of its own."""

    rows: Rows
    allow_impossible: bool = False
    whole: Rows | None = None  # if data sets are simulated: the frame, of which `rows` has only the covariates

    def __str__(self) -> str:
        return f"units({counted(self.rows.count, 'row')} of {', '.join(self.rows.columns)})"


@dataclass(frozen=True, eq=False, kw_only=True)
class Trimmed(Units):
    """Some of the training rows, as a sample of the units that are like them. An answer is their average."""

    kept: np.ndarray  # which they are


@dataclass(frozen=True, eq=False)
class Seen:
    """Variables equal to a row's cells, whatever those hold. Each has a mask of the elements that are seen.

    Where that is None, the mask is a cell of the row too.
    """

    masks: Mapping[str, np.ndarray | None]
    unfinished: tuple[str, ...] = ()  # covariates over time that stop early, after which their cells mean nothing


Story = tuple[Given | Done | Units | Seen, ...]
_TEXT = {str, np.str_}
_PLAIN = {*_TEXT, int, float, bool, np.int64, np.float64, np.bool_}


def read_evidence(events: tuple[Any, ...], observed: Mapping[str, Any]) -> Given:
    if len(events) + bool(observed) == 1 and type(only := events[0] if events else observed) is dict:
        if _PLAIN.issuperset(map(type, only.values())) and _TEXT.issuperset(map(type, only)):
            return Given((), dict(only))
    found: list[Expr] = []
    for item in unpacked((*events, observed)):
        if isinstance(item, Mapping):
            found += [(name if isinstance(name, Expr) else variable(name)) == value for name, value in item.items()]
        elif isinstance(item, Expr | str):
            found.append(as_quantity(item))
        else:
            raise ButforError(
                f"{item!r} is not evidence.",
                'Write given(x=1), given({"x": 1}), or given(x > 0) with x = bf.variable("x").',
            )
    return Given(tuple(found))


@dataclass(frozen=True, eq=False, repr=False)
class Deferred(Expr):
    """A whole quantity that is worked out from whichever scene it is asked of."""

    text: str
    compute: Callable[[Scene], Value]
    like: tuple[Expr, ...] = ()  # expressions that read the same variables, with the same ones set


class Scene:
    """Where a story has got to: its current world, the world of its latest evidence, and all that evidence."""

    def __init__(self, structure: SCM, story: Story) -> None:
        self.structure, self.story = structure, story
        self.worlds = Worlds(structure)
        self.current: World = self.worlds.base
        self.actual: World = self.worlds.base
        self.of_rows: World = self.worlds.base  # where the rows were seen
        self.events: list[Event] = []
        self.told: list[Term] = []  # the events that are not about a row's cells
        self.facts: Mapping[Term, Term] | None = None  # as `abduct` takes them
        self.example: Mapping[Term, Term] = {}  # values of the cells and parameters, for one of the rows
        self.columns: dict[str, Value] = {}  # what draws have been asked for, by name
        self.timelines: dict[str, Any] = {}  # of those that run along time
        self.is_averaged = False  # whether only each output's own mean is asked for, and not their joint distribution
        self.needs_all_evidence = False  # whether that is what is asked about, so that none of it may be left out
        for part in story:
            if isinstance(part, Done):
                self.current = self.worlds.after(self.current, part.step, self.actual)
            elif isinstance(part, Units):
                raise ButforError(
                    "This question cannot be put to many units at once.",
                    "Ask it of one unit, with `given` in place of `units`.",
                )
            elif isinstance(part, Seen):
                self.events += [self._seen(name, mask) for name, mask in part.masks.items()]
                self.actual = self.of_rows = self.current
            elif part.events:
                self.events += (events := [self._event(expr, self.current, self.actual) for expr in part.events])
                self.told += [event.term for event in events]
                self.actual = self.current

    @property
    def has_masks(self) -> bool:
        """Whether the rows' gaps are data."""
        return any(mask is None for part in self.story if isinstance(part, Seen) for mask in part.masks.values())

    def value(self, expr: Expr) -> Value:
        if isinstance(expr, Deferred):
            return expr.compute(self)
        likelihood_evidence.require_chances(expr)
        return self.worlds.evaluate(expr, self.current, self.actual)

    def _seen(self, name: str, mask: np.ndarray | None) -> Event:
        value, domain = self.value(Symbol(name)), self.structure[name].domain
        sides = [value.term, Cell(name, domain.shape, domain.dtype)()]
        if mask is None:
            seen = Cell(name, domain.shape, BOOL, is_mask=True)()
            exists, equal = ops.or_(value.exists, ops.not_(reduce_all("any", seen))), where_seen(seen, *sides)
        else:
            sides = sides if mask.all() else [take(side, np.flatnonzero(mask)) for side in sides]
            exists, equal = value.exists, ops.equal(*sides)
        return Event(ops.and_(exists, reduce_all("all", equal)), f"{name} == its column")

    def over_references(self, expr: Expr) -> Event:
        """The event, with every variable standing for itself."""
        view = World(values=self.worlds.references())
        return self._event(expr, view, view)

    def _event(self, expr: Expr, world: World, actual: World) -> Event:
        value = self.worlds.evaluate(expr, world, actual)
        return Event(ops.and_(value.exists, reduce_all("all", values.event(value, expr))), str(expr))
