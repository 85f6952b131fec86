"""Treatment effects by the g-formula (Robins, 1986): an outcome's mean, compared between worlds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.analysis.effects import ratios
from butfor.analysis.effects.contrasts import Contrast
from butfor.core.scm import Check, Covariate
from butfor.core.terms import ops
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Leaf, Term, constant, leaves
from butfor.inference.abduction.conditioning import Event
from butfor.inference.options import Options
from butfor.inference.planning.solution import Average, Solved
from butfor.inference.posing.kernel_weights import is_continuous
from butfor.inference.posing.quantities import presence, quantity
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene, Trimmed
from butfor.inference.problem import ImpossibleEvidenceError
from butfor.inference.queries.cell_means import axes_of
from butfor.inference.queries.means import wrapped
from butfor.inference.queries.solving import solve
from butfor.modeling.worlds.expressions import Expr
from butfor.results.indexed import Dimension, Indexed
from butfor.utils.errors import ButforError

_MOST_SUBGROUPS = 200  # each adds outputs to one problem, and more cannot be read as a table
_SMALLEST_SUBGROUP = 10  # training rows, at one value of a continuous covariate


def accepts(query: Query, comparison: Contrast) -> bool:
    """The model's own mechanisms answer every contrast."""
    return True


def effect(query: Query, comparison: Contrast, by: Sequence[Expr], options: Options) -> Indexed:
    axes, subgroups = subgroup_axes(query, by, options)
    own = quantity(query.sketch(), comparison.pairs[0][0])[0].shape
    axes += comparison.axes
    shape = (*(len(axis.labels) for axis in axes), *own)
    if by and query.is_plain:
        return wrapped(query, _given_each(query, comparison, by, subgroups, options), comparison.name, shape, axes)
    return wrapped(query, _compared(query, comparison, by, subgroups, options), comparison.name, shape, axes)


def _compared(
    query: Query,
    comparison: Contrast,
    by: Sequence[Expr],
    subgroups: list[list[Any]],
    options: Options,
    among: Callable[[Scene], Term] | None = None,
) -> Solved:
    """All subgroups in one problem: a subgroup's mean is its part of the whole mean, over its share of the units."""

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        scene.events += [Event(among(scene), "by")] if among else []
        read = [quantity(scene, side) for side in comparison.sides()]
        terms, checks = [term for term, _ in read], [check for _, check in read]
        if not by:
            return terms, checks
        members = [in_subgroup(scene, by, subgroup) for subgroup in subgroups]
        within = [[*(ops.where(member, ops.to_float(term), 0.0) for term in terms), member] for member in members]
        return [term for part in within for term in part], checks + _present(scene, by)

    name = f"The {comparison.name}"
    if not by and not comparison.is_ratio:
        return solve(query, asking, options, name=name, key=query.key("effect", list(comparison.sides())))

    def means(numbers: np.ndarray) -> np.ndarray:
        numbers = numbers.reshape(*numbers.shape[:-1], len(subgroups), -1)
        return (numbers[..., :-1] / numbers[..., -1:]).reshape(*numbers.shape[:-2], -1)

    def reduced(average: Average) -> Average:
        if by:  # an event that no sample has met has no error but its least one
            unseen = np.where(average.value == 0, average.least_error, 0.0).reshape(len(subgroups), -1)
            with np.errstate(all="ignore"):
                floors = unseen[:, :-1] / average.value.reshape(len(subgroups), -1)[:, -1:]
            average = replace(average.transformed(means), least_error=floors.ravel())
        return ratios.compared(average, comparison, len(subgroups)) if comparison.is_ratio else average

    return solve(query, asking, options, reduced=reduced, name=name)


def _given_each(
    query: Query, comparison: Contrast, by: Sequence[Expr], subgroups: list[list[Any]], options: Options
) -> Solved:
    """With no rows or draws to average over, a subgroup is evidence, so a rare one is answered as well as any."""

    def within(subgroup: list[Any]) -> Solved | None:
        try:
            return _compared(query, comparison, (), [[]], options, lambda scene: in_subgroup(scene, by, subgroup))
        except ImpossibleEvidenceError:
            return None

    found = [within(subgroup) for subgroup in subgroups]
    if not (known := [solved for solved in found if solved]):
        raise ImpossibleEvidenceError
    notes = tuple(dict.fromkeys(note for solved in known for note in solved.notes))
    means = Average.side_by_side([solved.averaged() if solved else None for solved in found])
    return Solved(means, max(one.method for one in known), max(one.samples for one in known), notes)


def breakdown(query: Query, comparison: Contrast, splits: Sequence[Expr], options: Options) -> list[Indexed]:
    """A fitted model's one difference, its two means, and then the difference by each split, in a single pass."""
    ((after, before),) = comparison.pairs
    assert before is not None
    parted = [subgroup_axes(query, [expr], options) for expr in splits]

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        read = [quantity(scene, side) for side in (after - before, before, after)]
        terms, checks = [ops.to_float(term) for term, _ in read], [check for _, check in read]
        members = [
            in_subgroup(scene, [e], one) for e, (_, groups) in zip(splits, parted, strict=True) for one in groups
        ]
        return [*terms, *(ops.where(one, terms[0], 0.0) for one in members), *members], checks + _present(scene, splits)

    def divided(numbers: np.ndarray) -> np.ndarray:
        return np.concatenate([numbers[..., :3], np.divide(*np.split(numbers[..., 3:], 2, axis=-1))], axis=-1)

    solved = solve(query, asking, options, reduced=lambda average: average.transformed(divided))
    ends = [Dimension(comparison.treatment, tuple(comparison.values))]
    titles = [comparison.name, f"response of {comparison.outcome} to {comparison.treatment}"]
    titles += [comparison.name] * len(splits)
    answers, start = [], 0
    for title, axes in zip(titles, [[], ends, *(axes for axes, _ in parted)], strict=True):
        shape = tuple(len(axis.labels) for axis in axes)
        own = start + np.arange(math.prod(shape))
        start += len(own)
        part = solved.averaged().transformed(functools.partial(np.take, indices=own, axis=-1))
        answers.append(wrapped(query, replace(solved, means=part), title, shape, axes))
    return answers


def subgroup_axes(query: Query, by: Sequence[Expr], options: Options) -> tuple[list[Dimension], list[list[Any]]]:
    for expr in by:
        _refuse_thin_subgroups(query, expr)
    found = axes_of(query, by, options) if by else []
    axes = [Dimension(str(expr), axis.shown) for expr, axis in zip(by, found, strict=True)]
    if math.prod(len(axis.labels) for axis in axes) > _MOST_SUBGROUPS:
        raise ButforError(f"`by` makes over {_MOST_SUBGROUPS} subgroups.", "Cut it into events such as age > 50.")
    places = np.ndindex(*[len(axis.labels) for axis in axes])
    return axes, [[axis.numbers[at] for axis, at in zip(found, place, strict=True)] for place in places]


def _refuse_thin_subgroups(query: Query, expr: Expr) -> None:
    """The row or two at one value of a continuous covariate cannot represent a subgroup of the population."""
    training = query.posterior and query.posterior.rows
    if not training or (query.units and not isinstance(query.units, Trimmed)):
        return
    value = query.sketch().value(expr)
    names = {leaf: leaf.op.name for leaf in leaves([value.term], Leaf)}  # type: ignore[attr-defined]
    are_columns = all(isinstance(leaf.op, Covariate) and name in training.columns for leaf, name in names.items())
    if value.labels or not names or not are_columns:
        return
    (column,) = evaluate([value.term], {leaf: training.columns[name].values for leaf, name in names.items()})
    counts = np.unique(column, return_counts=True)[1]
    if is_continuous(column) and counts.min() < _SMALLEST_SUBGROUP:
        raise ButforError(
            f"`{expr}` has {len(counts):,} values, and some are in too few training rows to make a subgroup.",
            f"Cut it, as in by=bf.variable({str(expr)!r}) > {np.median(column):.3g}, or ask for the effect at one "
            "value with `given`.",
        )


def in_subgroup(scene: Scene, by: Sequence[Expr], subgroup: Sequence[Any]) -> Term:
    return ops.all_of(ops.equal(scene.value(e).term, constant(value)) for e, value in zip(by, subgroup, strict=True))


def _present(scene: Scene, by: Sequence[Expr]) -> list[Check]:
    return [presence(scene.value(expr), expr) for expr in by]
