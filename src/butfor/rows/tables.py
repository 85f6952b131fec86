"""Tables for many rows, or under a posterior: each cell is the mean of an event."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from butfor.answers import Table
from butfor.answers import indexed as labelled
from butfor.answers.indexed import Indexed
from butfor.answers.rowwise import RowTable
from butfor.errors import ButforError
from butfor.evidence.abduction import Event
from butfor.evidence.problem import ImpossibleEvidenceError, Problem
from butfor.questions import tables
from butfor.questions.choosing import Options
from butfor.questions.means import presence
from butfor.questions.story import Scene
from butfor.questions.tables import Axis
from butfor.rows import draws
from butfor.rows.parts import standard_error
from butfor.rows.solution import Average, Solution
from butfor.rows.solving import Solved, solve
from butfor.rows.subject import Subject
from butfor.structure import Check
from butfor.terms import ops
from butfor.terms.layout import reshape
from butfor.terms.term import BOOL, Term, constant
from butfor.worlds.expressions import Expr

_MOST_CELLS, _MOST_CONDITIONS, _MOST_VALUES = 20_000, 500, 2000
_SURVEY = 1 << 16  # draws, that find the values of a quantity whose states are not declared


def axes_of(subject: Subject, exprs: Sequence[Expr], options: Options) -> list[Axis]:
    scene = subject.sketch()
    values = [scene.value(expr) for expr in exprs]
    axes = [tables.declared_axis(scene, value, expr) for value, expr in zip(values, exprs, strict=True)]
    tables.refuse_continuous(Problem(tuple(value.term for value in values)), exprs)
    for number, (value, expr, axis) in enumerate(zip(values, exprs, axes, strict=True)):
        if not (value.labels or value.term.dtype == BOOL or (value.closed and len(axis.numbers))):
            seen = draws.survey(subject, expr, max(_SURVEY // subject.inputs.count, 8), options.precision.seed)
            if len(seen) > _MOST_VALUES:
                raise ButforError(f"`{expr}` has over {_MOST_VALUES:,} values.", "Cut it into events such as x > 0.")
            axes[number] = axis.including(seen)[0]
    return axes


def table(subject: Subject, exprs: Sequence[Expr], by: Sequence[Expr], options: Options) -> Table | RowTable:
    axes = axes_of(subject, [*exprs, *by], options)
    cells, conditions = (math.prod(len(a.numbers) for a in part) for part in (axes[: len(exprs)], axes[len(exprs) :]))
    if cells > _MOST_CELLS or conditions > _MOST_CONDITIONS:
        raise ButforError(
            f"A table for many rows or draws takes at most {_MOST_CELLS:,} cells and {_MOST_CONDITIONS} conditions.",
            "Ask for fewer variables at once, for `prob` of one combination, or for `draw`.",
        )
    found = _Cells(subject, exprs, by, axes, options)
    if not subject.units:
        return found.average()

    def marginal(kept: tuple[int, ...]) -> RowTable:
        result = table(subject, [exprs[number] for number in kept], by, options)
        assert isinstance(result, RowTable)
        return result

    return RowTable(found.by_row(), len(by), found.average, marginal)


class _Cells:
    """Each condition is a question of its own: it is normalised within each row and draw, however rare it is."""

    def __init__(
        self, subject: Subject, exprs: Sequence[Expr], by: Sequence[Expr], axes: list[Axis], options: Options
    ) -> None:
        self.subject, self.exprs, self.by, self.axes, self.options = subject, exprs, by, axes, options
        self.shape = tuple(len(axis.numbers) for axis in axes)
        self.size = math.prod(self.shape[: len(exprs)])
        whole = self._solve(None)  # so that impossible evidence is told from an impossible condition
        places = itertools.product(*map(range, self.shape[len(exprs) :]))
        self.solved = [self._solve(place) for place in places] if by else [whole]
        found = [solved for solved in (whole, *self.solved) if solved]
        self.method = max(solved.method for solved in found)
        self.samples = max(solved.samples for solved in found)
        self.notes = tuple(dict.fromkeys([*(note for solved in found for note in solved.notes), *_missing(found[0])]))

    def _solve(self, place: tuple[int, ...] | None) -> Solved | None:
        count = len(self.exprs)

        def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
            every = [*self.exprs, *self.by]
            values = [scene.value(expr) for expr in every]
            for value, axis, at in zip(values[count:], self.axes[count:], place or (), strict=False):
                scene.events = [*scene.events, Event(ops.equal(value.term, constant(axis.numbers[at])), "by")]
            tests = [
                reshape(ops.equal(value.term, constant(axis.numbers)), (len(axis.numbers), *[1] * (count - 1 - number)))
                for number, (value, axis) in enumerate(zip(values[:count], self.axes, strict=False))
            ]
            return [ops.all_of(tests)], [presence(value, expr) for value, expr in zip(values, every, strict=True)]

        try:
            solved = solve(self.subject, asking, self.options, allow_impossible=place is not None)
        except ImpossibleEvidenceError:
            if place is None:
                raise
            return None
        return solved if not isinstance(solved.means, Solution) or solved.means.parts else None

    def _arranged(self, arrays: Sequence[np.ndarray | None], leading: tuple[int, ...]) -> np.ndarray:
        """One array of shape (*leading, cells) for each condition, as the table's axes after the leading ones."""
        full = [np.full((*leading, self.size), np.nan) if array is None else array for array in arrays]
        return (full[0] if len(full) == 1 else np.stack(full, axis=-1)).reshape(*leading, *self.shape)

    def average(self) -> Table:
        found: list[Average | None] = [solved and solved.averaged() for solved in self.solved]
        values, errors = (self._arranged([one and getattr(one, n) for one in found], ()) for n in ("value", "stderr"))
        batches = max((len(one.deviations) for one in found if one), default=2)
        deviations = self._arranged([one and one.deviations for one in found], (batches,))
        floor = max((float(np.max(one.least_error)) for one in found if one), default=0.0)

        def marginal_stderr(kept: tuple[int, ...]) -> np.ndarray:
            others = tuple(1 + axis for axis in range(len(self.shape)) if axis not in kept)
            return np.hypot(standard_error(deviations.sum(axis=others)), floor)

        names, labels = [str(expr) for expr in (*self.exprs, *self.by)], [axis.shown for axis in self.axes]
        how = {"method": self.method, "samples": self.samples, "notes": self.notes}
        return Table(names, labels, values, errors, by=len(self.by), marginal_stderr=marginal_stderr, **how)  # type: ignore[arg-type]

    def by_row(self) -> Indexed:
        found = [solved.means if solved and isinstance(solved.means, Solution) else None for solved in self.solved]
        rows, names = (self.subject.inputs.count,), [str(expr) for expr in (*self.exprs, *self.by)]
        axes = [labelled.Axis(name, axis.shown) for name, axis in zip(names, self.axes, strict=True)]
        given = f" | {', '.join(names[len(self.exprs) :])}" * bool(self.by)
        name, is_fitted = f"P({', '.join(names[: len(self.exprs)])}{given})", self.subject.posterior
        how = {"method": self.method, "samples": self.samples, "notes": self.notes}

        def quantiles(levels: tuple[float, float]) -> np.ndarray:
            return self._arranged([one and one.quantiles(levels) for one in found], (2, *rows))

        def average() -> Indexed:
            table, averages = self.average(), [one and one.average() for one in found]

            def spread(levels: tuple[float, float]) -> np.ndarray:
                return self._arranged([one and one.quantiles(levels) for one in averages], (2,))

            return Indexed(table.values, table.stderr, axes, quantiles=is_fitted and spread, name=name, **how)

        value, stderr = (self._arranged([one and getattr(one, n) for one in found], rows) for n in ("value", "stderr"))
        every = [self.subject.row_axis, *axes]
        return Indexed(value, stderr, every, quantiles=is_fitted and quantiles, average=average, name=name, **how)


def _missing(solved: Solved) -> list[str]:
    """A note on values that were too rare for the survey to find."""
    lost = float(np.nanmax(1 - solved.means.value.sum(axis=-1), initial=0.0))
    return [f"Values too rare to be listed hold up to {lost:.2g} of the probability."] * (lost > 1e-9)
