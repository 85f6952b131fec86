"""The average of a question's means over the rows of a Dask frame, from sums that each partition makes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from butfor.core.terms.term import Shape
from butfor.inference.planning.solution import Average, Solution, Solved
from butfor.inference.posing.partitions import reduced
from butfor.inference.posing.query import Query
from butfor.utils.errors import ButforError

_MOST_NOTES = 8  # every partition may have its own, naming its rows


@dataclass(frozen=True, eq=False)
class _Total:
    """Sums over some rows. All partitions cut the draws into the same groups, so their deviations add too."""

    rows: int
    value: np.ndarray
    deviations: np.ndarray
    least_error: np.ndarray | float
    depth: int  # how many draws of the parameters all can afford, or 0 if those play no part
    method: str
    samples: int
    notes: tuple[str, ...]
    shape: Shape

    def __add__(self, other: _Total) -> _Total:
        return _Total(
            self.rows + other.rows,
            self.value + other.value,
            self.deviations + other.deviations,
            np.maximum(self.least_error, other.least_error),
            min(filter(None, (self.depth, other.depth)), default=0),
            max(self.method, other.method),
            min(filter(None, (self.samples, other.samples)), default=0),
            tuple(dict.fromkeys([*self.notes, *other.notes]))[: _MOST_NOTES + 1],
            max(self.shape, other.shape, key=len),
        )


def averaged(query: Query, solve: Callable[[Query], Solved], if_none: ButforError) -> Solved:
    """The spread over the draws of the parameters takes a second pass, which is made only if it is asked for."""
    total: _Total = reduced(query, functools.partial(_total, solve), operator.add)
    if not total.rows:
        raise if_none

    @functools.cache
    def by_draw() -> np.ndarray:
        if not total.depth:
            return total.value[None] / total.rows
        return reduced(query, functools.partial(_by_draw, solve, total.depth), operator.add) / total.rows

    average = Average(total.value / total.rows, total.deviations / total.rows, by_draw, total.least_error)
    notes = total.notes[:_MOST_NOTES] + ("Other partitions have notes too.",) * (len(total.notes) > _MOST_NOTES)
    return Solved(average, total.method, total.samples, notes, total.shape, total.rows)


def _total(solve: Callable[[Query], Solved], query: Query) -> _Total:
    solved = solve(query)
    found = solved.means
    assert isinstance(found, Solution)
    how = solved.method, solved.samples, solved.notes, solved.shape
    if not (rows := int(found.answered.sum())):
        return _Total(0, np.zeros(()), np.zeros(()), 0.0, 0, *how)
    average = found.average()
    return _Total(rows, rows * average.value, rows * average.deviations, average.least_error, found.depth, *how)


def _by_draw(solve: Callable[[Query], Solved], depth: int, query: Query) -> np.ndarray | None:
    found = solve(query).means
    assert isinstance(found, Solution)
    return found.answered.sum() * found.average(depth).by_draw() if found.parts else None
