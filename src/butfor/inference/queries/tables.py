"""Joint and conditional tables.

For one unit under known distributions a table is found whole, so only the cells that are in use cost anything.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.term import constant
from butfor.inference.abduction.conditioning import Event
from butfor.inference.options import Options, Precision
from butfor.inference.parts import standard_error
from butfor.inference.planning import single
from butfor.inference.posing.axes import (
    Axis,
    arranged,
    declared_axis,
    refuse_continuous,
    require_room,
)
from butfor.inference.posing.pose import coupling_notes, pose
from butfor.inference.posing.quantities import presence
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.queries import cell_means
from butfor.inference.queries.step_control import reading, resolved
from butfor.inference.sampling.accumulators import Counts
from butfor.inference.sampling.runs import Sampled
from butfor.inference.sampling.stopping import STOPPED_SHORT
from butfor.modeling.worlds.expressions import Expr
from butfor.modeling.worlds.values import Value
from butfor.results import Table
from butfor.results.rowwise import RowTable
from butfor.utils.errors import ButforError

MOST_SAMPLED_CONDITIONS = 2000  # each is a question of its own


def table(query: Query, exprs: Sequence[Expr], by: Sequence[Expr], options: Options) -> Table | RowTable:
    every = [*exprs, *by]
    if (fine := resolved(query, reading(every))) is not query or not query.is_plain:
        return cell_means.table(fine, exprs, by, options)
    scene = query.sketch()
    found = [scene.value(expr) for expr in every]
    axes = [declared_axis(scene, value, expr) for value, expr in zip(found, every, strict=True)]
    require_room([max(len(axis.numbers), 1) for axis in axes])
    checks = [presence(value, expr) for value, expr in zip(found, every, strict=True)]
    problem = pose(scene, [value.term for value in found], checks)
    refuse_continuous(problem, every)
    names, notes = tuple(map(str, every)), coupling_notes(scene, problem)

    def by_sampling(problem: Problem) -> Table:
        own, cells = _sampled_cells(scene, problem, axes, len(exprs), found, options)
        return _sampled_table(names, own, cells, len(by), notes)

    if isinstance(joint := single.table(problem, options, by_sampling), Table):
        return joint
    axes, values = arranged(axes, *joint, len(exprs))
    return Table(names, [axis.shown for axis in axes], values, 0.0, by=len(by), method="exact", notes=notes)


Cells = dict[tuple[int, ...], Sampled[Counts]]


def _sampled_cells(
    scene: Scene, problem: Problem, axes: list[Axis], count: int, found: list[Value], options: Options
) -> tuple[list[Axis], Cells]:
    """Each condition is a question of its own, so that a rare one is answered as well as a common one."""
    if count == len(axes):
        return axes, {(): single.counts(problem, options.precision)}
    survey = single.counts(replace(problem, outputs=problem.outputs[count:]), Precision(options.precision.seed))
    seen = zip(*survey.totals.columns, strict=True)
    conditions = [axis.including(np.array(values))[0] for axis, values in zip(axes[count:], seen, strict=True)]
    if math.prod(len(axis.numbers) for axis in conditions) > MOST_SAMPLED_CONDITIONS:
        raise ButforError(
            f"A sampled table takes at most {MOST_SAMPLED_CONDITIONS:,} conditions.", "Use fewer in `by`."
        )
    cells: Cells = {}
    events = scene.events
    for place in itertools.product(*[range(len(axis.numbers)) for axis in conditions]):
        tests = [
            ops.equal(v.term, constant(axis.numbers[at]))
            for v, axis, at in zip(found[count:], conditions, place, strict=True)
        ]
        scene.events = [*events, Event(ops.all_of(tests), "by")]
        try:
            cells[place] = single.counts(pose(scene, [v.term for v in found[:count]]), options.precision)
        except ImpossibleEvidenceError:
            continue
    return axes[:count] + conditions, cells


def _sampled_table(names: tuple[str, ...], axes: list[Axis], cells: Cells, by: int, notes: tuple[str, ...]) -> Table:
    count = len(axes) - by
    seen = {
        place: [np.array(column) for column in zip(*one.totals.columns, strict=True)] for place, one in cells.items()
    }
    axes = [
        a.including(np.concatenate([own[n] for own in seen.values()]))[0] for n, a in enumerate(axes[:count])
    ] + axes[count:]
    require_room(shape := [len(axis.numbers) for axis in axes])

    def pooled(kept: Sequence[int]) -> np.ndarray:
        own = [number for number in kept if number < count]
        lengths = [shape[number] for number in own]
        result = np.full((2, *lengths, *shape[count:]), np.nan)
        for place, one in cells.items():
            index = [axes[number].including(seen[place][number])[1] for number in own]
            flat = np.ravel_multi_index(index, lengths) if own else np.zeros(len(one.totals.columns), int)
            condition: Any = (..., *place)
            result[condition] = np.reshape(_summed(one.totals, flat, math.prod(lengths)), (2, *lengths))
        return result

    values, errors = pooled(range(len(axes)))
    return Table(
        names,
        tuple(axis.shown for axis in axes),
        values,
        errors,
        by=by,
        method=max(one.method for one in cells.values()),
        samples=sum(one.samples[0] for one in cells.values()),
        notes=notes + (STOPPED_SHORT,) * any(one.is_short for one in cells.values()),
        marginal_stderr=lambda kept: pooled(kept)[1],
    )


def _summed(counts: Counts, places: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities and errors of a table in which each cell that was seen counts towards the place given."""
    found, (used, place), (value, error) = counts.estimates, np.unique(places, return_inverse=True), np.zeros((2, size))
    value[used] = np.bincount(place, found.value[0])
    error[used] = standard_error(np.stack([np.bincount(place, group[0]) for group in found.deviations]))
    return value, np.hypot(error, found.least_error.max())
