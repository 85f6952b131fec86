"""Joint and conditional tables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.core.scm import SCM
from butfor.core.terms import ops
from butfor.core.terms.term import constant
from butfor.inference.abduction.conditioning import Event
from butfor.inference.exact.elimination import Budget
from butfor.inference.options import Options, Precision
from butfor.inference.parts import size_text
from butfor.inference.planning.engines import Engine
from butfor.inference.planning.single import answer
from butfor.inference.posing.axes import Axis, declared_axis, refuse_continuous
from butfor.inference.posing.pose import coupling_notes, pose
from butfor.inference.posing.quantities import presence
from butfor.inference.posing.story import Scene
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.sampling import monte_carlo as sampling
from butfor.inference.sampling.accumulators import TableTally
from butfor.modeling.worlds.expressions import Expr, Symbol
from butfor.modeling.worlds.values import Value
from butfor.results import Table
from butfor.utils.errors import ButforError

MOST_CELLS = 100_000_000
MOST_SIDES = 32
MOST_SAMPLED_CONDITIONS = 2000


def table(scene: Scene, exprs: Sequence[Expr], by: Sequence[Expr], options: Options) -> Table:
    every = [*exprs, *by]
    found = [scene.value(expr) for expr in every]
    axes = [declared_axis(scene, value, expr) for value, expr in zip(found, every, strict=True)]
    _require_room([max(len(axis.numbers), 1) for axis in axes])
    checks = [presence(value, expr) for value, expr in zip(found, every, strict=True)]
    problem = pose(scene, [value.term for value in found], checks)
    refuse_continuous(problem, every)
    names, notes = tuple(map(str, every)), coupling_notes(scene, problem)

    def exactly(engine: Engine, problem: Problem, budget: Budget) -> Table:
        numbers, logs = engine.table(problem, budget)
        own, values = arranged(axes, numbers, logs, len(exprs))
        return Table(
            names,
            tuple(axis.shown for axis in own),
            values,
            np.zeros(values.shape),
            by=len(by),
            method="exact",
            notes=notes,
        )

    def by_sampling(problem: Problem) -> Table:
        own, cells = _sampled_cells(scene, problem, axes, len(exprs), found, options)
        return _sampled_table(names, own, cells, len(by), notes)

    return answer(problem, options, exactly, by_sampling)


def too_many_sides(structure: SCM, sides: Sequence[Expr]) -> ButforError:
    """Nothing is posed to size the table, so a side that is not a finite variable counts as an event."""
    states = [structure.states(side.text) if isinstance(side, Symbol) else None for side in sides]
    size = size_text(math.prod(len(own) if own else 2 for own in states))
    return ButforError(
        f"A table of {len(sides)} sides is too large: it would have {'' if all(states) else 'some '}{size}.",
        f"Give at most {MOST_SIDES}, or ask for `marginals`, for `prob` of one combination, or for `draw`.",
    )


def _require_room(lengths: Sequence[int]) -> None:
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
    _require_room(shape := [len(axis.numbers) for axis in own])
    result, joint = np.full(shape, -np.inf), tuple(range(count))
    if all(len(set(place.tolist())) == len(place) for place in places):
        result[np.ix_(*places)] = logs
    else:
        np.logaddexp.at(result, np.ix_(*places), logs)
    with np.errstate(invalid="ignore"):
        result = np.exp(result - result.max(axis=joint, keepdims=True))
    return own, result / result.sum(axis=joint, keepdims=True)


Cells = dict[tuple[int, ...], sampling.Sampled[TableTally]]


def _sampled_cells(
    scene: Scene, problem: Problem, axes: list[Axis], count: int, found: list[Value], options: Options
) -> tuple[list[Axis], Cells]:
    """Each condition is a question of its own, so that a rare one is answered as well as a common one."""
    if count == len(axes):
        return axes, {(): sampling.sample(problem, TableTally, options.precision)}
    survey = sampling.sample(
        replace(problem, outputs=problem.outputs[count:]), TableTally, Precision(options.precision.seed)
    )
    seen = zip(*survey.tally.columns, strict=True)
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
            cells[place] = sampling.sample(pose(scene, [v.term for v in found[:count]]), TableTally, options.precision)
        except ImpossibleEvidenceError:
            continue
    return axes[:count] + conditions, cells


def _sampled_table(names: tuple[str, ...], axes: list[Axis], cells: Cells, by: int, notes: tuple[str, ...]) -> Table:
    count = len(axes) - by
    seen = {
        place: [np.array(column) for column in zip(*one.tally.columns, strict=True)] for place, one in cells.items()
    }
    axes = [
        a.including(np.concatenate([own[n] for own in seen.values()]))[0] for n, a in enumerate(axes[:count])
    ] + axes[count:]
    _require_room(shape := [len(axis.numbers) for axis in axes])

    def pooled(kept: Sequence[int]) -> np.ndarray:
        own = [number for number in kept if number < count]
        lengths = [shape[number] for number in own]
        result = np.full((2, *lengths, *shape[count:]), np.nan)
        for place, one in cells.items():
            index = [axes[number].including(seen[place][number])[1] for number in own]
            flat = np.ravel_multi_index(index, lengths) if own else np.zeros(len(one.tally.columns), int)
            condition: Any = (..., *place)
            result[condition] = np.reshape(one.tally.pooled(flat, math.prod(lengths)), (2, *lengths))
        return result

    values, errors = pooled(range(len(axes)))
    return Table(
        names,
        tuple(axis.shown for axis in axes),
        values,
        errors,
        by=by,
        method=max(one.method for one in cells.values()),
        samples=sum(one.tally.count for one in cells.values()),
        notes=notes + tuple({note: None for one in cells.values() for note in one.notes}),
        marginal_stderr=lambda kept: pooled(kept)[1],
    )
