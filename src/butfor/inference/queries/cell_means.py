"""Tables for many rows, or under a posterior: each cell is the mean of an event."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.layout import reshape
from butfor.core.terms.noise_terms import Chance, state_count
from butfor.core.terms.tabulation import possible_values
from butfor.core.terms.term import BOOL, TRUE, Term, constant, leaves
from butfor.inference.abduction.conditioning import Event
from butfor.inference.options import Options
from butfor.inference.parts import standard_error
from butfor.inference.planning.solution import Average, Solution, Solved
from butfor.inference.posing.axes import Axis, declared_axis, refuse_continuous
from butfor.inference.posing.quantities import presence
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Done, Scene
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.queries.draws import survey
from butfor.inference.queries.solving import solve
from butfor.modeling.worlds.expressions import Expr
from butfor.results import Table
from butfor.results import indexed as labelled
from butfor.results.indexed import Indexed
from butfor.results.rowwise import RowTable
from butfor.results.spread import Statistic
from butfor.utils.errors import ButforError

Found = TypeVar("Found")
_MOST_CELLS, _MOST_CONDITIONS, _MOST_VALUES = 20_000, 500, 2000  # cells are outputs, and conditions are questions
_MOST_UNSURVEYED = 64  # values, some of which the evidence may rule out
_SURVEY, _WEIGHED_SURVEY = 1 << 16, 1 << 12  # draws, that find the values of a quantity whose states are not declared


def axes_of(query: Query, exprs: Sequence[Expr], options: Options) -> list[Axis]:
    scene = query.sketch()
    values = [scene.value(expr) for expr in exprs]
    axes = [declared_axis(scene, value, expr) for value, expr in zip(values, exprs, strict=True)]
    refuse_continuous(Problem(tuple(value.term for value in values)), exprs)
    for number, (value, expr, axis) in enumerate(zip(values, exprs, axes, strict=True)):
        if not (value.labels or value.term.dtype == BOOL or (value.closed and len(axis.numbers))):
            seen = _values_of(query, expr, value.term, options)
            if len(seen) > _MOST_VALUES:
                raise ButforError(f"`{expr}` has over {_MOST_VALUES:,} values.", "Cut it into events such as x > 0.")
            axes[number] = axis.including(seen)[0]
    return axes


def _values_of(query: Query, expr: Expr, term: Term, options: Options) -> np.ndarray:
    """Those that finite draws can give it, however rarely, or else those that a survey meets."""
    counts = {draw: state_count(draw) for draw in leaves([term], Chance) if not draw.shape}
    finite = {draw: np.arange(count) for draw, count in counts.items() if count}
    possible = possible_values(term, TRUE, finite)
    if possible is not None and len(possible) <= _MOST_UNSURVEYED:
        return possible
    # Under evidence and a posterior, each draw is picked among hundreds.
    is_weighed = query.posterior and any(not isinstance(part, Done) for part in query.story)
    count = (_WEIGHED_SURVEY if is_weighed else _SURVEY) // query.batch.count
    return survey(query, expr, max(count, 8), options.precision.seed)


def table(query: Query, exprs: Sequence[Expr], by: Sequence[Expr], options: Options) -> Table | RowTable:
    axes = axes_of(query, [*exprs, *by], options)
    cells, conditions = (math.prod(len(a.numbers) for a in part) for part in (axes[: len(exprs)], axes[len(exprs) :]))
    if cells > _MOST_CELLS or conditions > _MOST_CONDITIONS:
        raise ButforError(
            f"A table for many rows or draws takes at most {_MOST_CELLS:,} cells and {_MOST_CONDITIONS} conditions.",
            "Ask for fewer variables at once, for `prob` of one combination, or for `draw`.",
        )
    found = _Cells(query, exprs, by, axes, options)
    if not query.units or query.is_partitioned:
        return found.average()

    def marginal(kept: tuple[int, ...]) -> RowTable:
        result = table(query, [exprs[number] for number in kept], by, options)
        assert isinstance(result, RowTable)
        return result

    return RowTable(found.by_row(), len(by), found.average, marginal)


class _Cells:
    """Each condition is a question of its own: it is normalised within each row and draw, however rare it is."""

    def __init__(
        self, query: Query, exprs: Sequence[Expr], by: Sequence[Expr], axes: list[Axis], options: Options
    ) -> None:
        self.query, self.exprs, self.by, self.axes, self.options = query, exprs, by, axes, options
        self.shape = tuple(len(axis.numbers) for axis in axes)
        self.size = math.prod(self.shape[: len(exprs)])
        whole = self._solve(None)  # so that impossible evidence is told from an impossible condition
        places = itertools.product(*map(range, self.shape[len(exprs) :]))
        self.solved = [self._solve(place) for place in places] if by else [whole]
        found = [solved for solved in (whole, *self.solved) if solved]
        self.names = [str(expr) for expr in (*exprs, *by)]
        self.how: dict[str, Any] = {
            "method": max(solved.method for solved in found),
            "samples": max(solved.samples for solved in found),
            "notes": tuple(dict.fromkeys([*(note for solved in found for note in solved.notes), *_missing(found[0])])),
        }

    def _solve(self, place: tuple[int, ...] | None) -> Solved | None:
        count, every, axes = len(self.exprs), [*self.exprs, *self.by], self.axes  # `asking` may be pickled

        def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
            values = [scene.value(expr) for expr in every]
            for value, axis, at in zip(values[count:], axes[count:], place or (), strict=False):
                scene.events = [*scene.events, Event(ops.equal(value.term, constant(axis.numbers[at])), "by")]
            tests = [
                reshape(ops.equal(value.term, constant(axis.numbers)), (len(axis.numbers), *[1] * (count - 1 - number)))
                for number, (value, axis) in enumerate(zip(values[:count], axes, strict=False))
            ]
            return [ops.all_of(tests)], [presence(value, expr) for value, expr in zip(values, every, strict=True)]

        try:
            solved = solve(self.query, asking, self.options, allow_impossible=place is not None)
        except ImpossibleEvidenceError:
            if place is None:
                raise
            return None
        is_empty = isinstance(solved.means, Solution) and not solved.means.parts
        return None if is_empty and place is not None else solved

    def _arranged(
        self, found: Sequence[Found | None], read: Callable[[Found], np.ndarray], *leading: int
    ) -> np.ndarray:
        """An array of shape (*leading, cells) from each condition, as the table's axes after the leading ones."""
        full = [np.full((*leading, self.size), np.nan) if one is None else read(one) for one in found]
        return (full[0] if len(full) == 1 else np.stack(full, axis=-1)).reshape(*leading, *self.shape)

    @cached_property
    def _averages(self) -> list[Average | None]:
        return [solved.averaged() if solved else None for solved in self.solved]

    def average(self) -> Table:
        found = self._averages
        values, errors = self._arranged(found, lambda one: one.value), self._arranged(found, lambda one: one.stderr)
        groups = max((len(one.deviations) for one in found if one), default=2)
        deviations = self._arranged(found, lambda one: one.deviations, groups)
        floor = max((float(np.max(one.least_error)) for one in found if one), default=0.0)
        marginal_stderr = partial(_marginal_stderr, deviations, floor)
        labels = [axis.shown for axis in self.axes]
        return Table(self.names, labels, values, errors, by=len(self.by), marginal_stderr=marginal_stderr, **self.how)

    def by_row(self) -> Indexed:
        found = [solved.means if solved and isinstance(solved.means, Solution) else None for solved in self.solved]
        axes = [labelled.Dimension(name, axis.shown) for name, axis in zip(self.names, self.axes, strict=True)]
        asked, given = (", ".join(names) for names in (self.names[: len(self.exprs)], self.names[len(self.exprs) :]))
        name = f"P({asked} | {given})" if self.by else f"P({asked})"

        def indexed(found: Sequence[Solution | Average | None], axes: list[labelled.Dimension], *rows: int) -> Indexed:
            def spread(statistic: Statistic, some: np.ndarray | None) -> np.ndarray:
                parts = [one.spread(statistic, some) if one else None for one in found]
                shape = max(part.shape for part in parts if part is not None)
                return self._arranged(parts, lambda part: np.resize(part, shape), *shape[:-1])

            return Indexed(
                self._arranged(found, lambda one: one.value, *rows),
                self._arranged(found, lambda one: one.stderr, *rows),
                [*[self.query.row_axis] * len(rows), *axes],
                spread=spread if self.query.posterior else None,
                average=(lambda: indexed(self._averages, axes)) if rows else None,
                name=name,
                **self.how,
            )

        return indexed(found, axes, self.query.batch.count)


def _marginal_stderr(deviations: np.ndarray, floor: float, kept: tuple[int, ...]) -> np.ndarray:
    others = tuple(axis for axis in range(1, deviations.ndim) if axis - 1 not in kept)
    return np.hypot(standard_error(deviations.sum(axis=others)), floor)


def _missing(solved: Solved) -> list[str]:
    """A note on values that were too rare for the survey to find."""
    lost = float(np.max(np.nan_to_num(1 - solved.means.value.sum(axis=-1))))
    return [f"Values too rare to be listed hold up to {lost:.2g} of the probability."] * (lost > 1e-9)
