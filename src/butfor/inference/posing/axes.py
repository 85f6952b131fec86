"""The values along the sides of a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from butfor.core.scm import SCM, Labels
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.tabulation import merge_close
from butfor.core.terms.term import BOOL, FLOAT
from butfor.inference.abduction.equalities import Solver
from butfor.inference.parts import size_text
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem
from butfor.modeling.worlds.expressions import Expr, Symbol
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError

MOST_CELLS = 100_000_000  # with their errors, 1.6 GB
MOST_SIDES = 32  # as many axes as NumPy can broadcast


@dataclass(frozen=True)
class Axis:
    """The values along one side of a table, as the engines hold them and as the user knows them."""

    name: str
    numbers: np.ndarray
    labels: Labels | None

    @cached_property
    def shown(self) -> Labels:
        return self.labels or tuple(self.numbers.tolist())

    def including(self, found: np.ndarray) -> tuple[Axis, np.ndarray]:
        """The axis with these values on it, and the place of each."""
        if self.labels:
            return self, found
        if np.isnan(found).any():
            raise ButforError("A quantity of this table is NaN for some units.", "Exclude them with `given`.")
        numbers, places = merge_close(np.concatenate([self.numbers.astype(np.result_type(self.numbers, found)), found]))
        numbers[places[: len(self.numbers)]] = self.numbers
        return Axis(self.name, numbers, None), places[len(self.numbers) :]


def declared_axis(scene: Scene, value: Value, expr: Expr) -> Axis:
    if value.term.shape:
        raise ButforError(f"`{expr}` is an array, and a table's sides are single values.", f"Index it: {expr}[0].")
    if value.labels:
        return Axis(str(expr), np.arange(len(value.labels)), value.labels)
    states = (
        (False, True) if value.term.dtype == BOOL else value.variable and scene.structure.states(value.variable.name)
    )
    return Axis(str(expr), np.array(states) if states else np.zeros(0, value.term.dtype), None)


def refuse_continuous(problem: Problem, exprs: Sequence[Expr]) -> None:
    for term, expr in zip(problem.outputs, exprs, strict=True):
        if term.dtype == FLOAT and Solver(Rewriter()).is_continuous(term):
            raise ButforError(
                f"`{expr}` is continuous, so it has no table.",
                "Use `draw` or `mean`, or cut it into events such as x > 0.",
            )


def too_many_sides(structure: SCM, sides: Sequence[Expr]) -> ButforError:
    """Nothing is posed to size the table, so a side that is not a finite variable counts as an event."""
    states = [structure.states(side.text) if isinstance(side, Symbol) else None for side in sides]
    size = size_text(math.prod(len(own) if own else 2 for own in states))
    return ButforError(
        f"A table of {len(sides)} sides is too large: it would have {'' if all(states) else 'some '}{size}.",
        f"Give at most {MOST_SIDES}, or ask for `marginals`, for `prob` of one combination, or for `draw`.",
    )


def require_room(lengths: Sequence[int]) -> None:
    if (cells := math.prod(lengths)) > MOST_CELLS:
        raise ButforError(
            f"This table would have {size_text(cells)}, which is too large.",
            "Ask for fewer variables at once, for `prob` of one combination, or for `draw`.",
        )


def arranged(
    axes: list[Axis], numbers: list[np.ndarray], logs: np.ndarray, count: int
) -> tuple[list[Axis], np.ndarray]:
    """Exact results on their axes, normalised over the first `count` of them."""
    own, places = [], []
    for number, (axis, found) in enumerate(zip(axes, numbers, strict=True)):
        possible = (logs > -np.inf).any(axis=tuple(other for other in range(logs.ndim) if other != number))
        logs = logs.compress(possible, axis=number)
        extended, place = axis.including(found[possible])
        own.append(extended)
        places.append(place)
    require_room(shape := [len(axis.numbers) for axis in own])
    result, joint = np.full(shape, -np.inf), tuple(range(count))
    if all(len(set(place.tolist())) == len(place) for place in places):
        result[np.ix_(*places)] = logs
    else:
        np.logaddexp.at(result, np.ix_(*places), logs)
    with np.errstate(invalid="ignore"):
        result = np.exp(result - result.max(axis=joint, keepdims=True))
    return own, result / result.sum(axis=joint, keepdims=True)
