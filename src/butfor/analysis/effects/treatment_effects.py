"""Treatment effects by the g-formula (Robins, 1986): an outcome's mean, compared between worlds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.analysis.effects.contrasts import Contrast
from butfor.core.scm import Check, Covariate
from butfor.core.terms import ops
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Leaf, Shape, Term, constant, leaves
from butfor.inference.abduction.conditioning import Event
from butfor.inference.options import Options
from butfor.inference.planning.solution import Average
from butfor.inference.posing.kernel_weights import is_continuous
from butfor.inference.posing.quantities import presence, quantity
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene
from butfor.inference.problem import ImpossibleEvidenceError
from butfor.inference.queries import means
from butfor.inference.queries.row_means import wrapped
from butfor.inference.queries.row_tables import axes_of
from butfor.inference.queries.solving import solve
from butfor.modeling.worlds.expressions import Expr
from butfor.results import Estimate
from butfor.results.indexed import Dimension, Indexed
from butfor.utils.errors import ButforError

_MOST_SUBGROUPS = 200  # each adds outputs to one problem, and more cannot be read as a table
_SMALLEST_SUBGROUP = 10  # training rows, at one value of a continuous covariate

# The answer has an axis for each expression that makes subgroups, and then those of the comparison.
Estimator = Callable[[Query, Contrast, Sequence[Expr], Options], Indexed]


def effect(query: Query, comparison: Contrast, by: Sequence[Expr], options: Options) -> Indexed:
    """The default `Estimator`: the g-formula, with the model's own mechanisms."""
    axes, subgroups = _subgroups(query, by, options)
    own = quantity(query.sketch(), comparison.pairs[0][0])[0].shape
    axes += comparison.axes
    shape = (*(len(axis.labels) for axis in axes), *own)
    if query.is_plain:
        return _one_unit(query, comparison, by, subgroups, axes, shape, options)

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        read = [quantity(scene, side) for side in comparison.sides()]
        terms, checks = [term for term, _ in read], [check for _, check in read]
        if not by:
            return terms, checks
        members = [_member(scene, by, subgroup) for subgroup in subgroups]
        within = [[*(ops.where(member, ops.to_float(term), 0.0) for term in terms), member] for member in members]
        return [term for part in within for term in part], checks + _present(scene, by)

    if not by and not comparison.is_ratio:
        return wrapped(query, solve(query, asking, options), comparison.name, shape, axes)

    def sides(numbers: np.ndarray) -> list[np.ndarray]:
        """Numerators and denominators, each of shape (..., subgroups, numbers)."""
        numbers = numbers.reshape(*numbers.shape[:-1], len(subgroups), -1)
        numbers, shares = (numbers[..., :-1], numbers[..., -1:]) if by else (numbers, np.ones(()))
        return np.split(numbers, 2, axis=-1) if comparison.is_ratio else [numbers, shares]

    def reduced(average: Average) -> Average:
        if comparison.is_ratio:
            _refuse_zero(sides(average.by_draw())[1], comparison, may_be_empty=bool(by))
        return average.transformed(lambda numbers: np.divide(*sides(numbers)).reshape(*numbers.shape[:-1], -1))

    return wrapped(query, solve(query, asking, options, reduced=reduced), comparison.name, shape, axes)


def breakdown(query: Query, comparison: Contrast, splits: Sequence[Expr], options: Options) -> list[Indexed]:
    """A fitted model's one difference, its two means, and then the difference by each split, in a single pass."""
    ((after, before),) = comparison.pairs
    assert before is not None
    parted = [_subgroups(query, [expr], options) for expr in splits]

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        read = [quantity(scene, side) for side in (after - before, before, after)]
        terms, checks = [ops.to_float(term) for term, _ in read], [check for _, check in read]
        members = [_member(scene, [e], one) for e, (_, groups) in zip(splits, parted, strict=True) for one in groups]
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


def _subgroups(query: Query, by: Sequence[Expr], options: Options) -> tuple[list[Dimension], list[list[Any]]]:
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
    if not training or query.units:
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


def _refuse_zero(denominators: np.ndarray, comparison: Contrast, may_be_empty: bool) -> None:
    """The mean of a ratio does not exist where its denominator, by draw along the first axis, can be zero."""
    is_empty = (denominators == 0).all(axis=(0, -1))[:, None] & may_be_empty
    if ((denominators.min(axis=0) <= 0) & (denominators.max(axis=0) >= 0) & ~is_empty).any():
        raise ButforError(
            f"The {comparison.name} divides by a mean that is zero, or that may have either sign.",
            'Use scale="difference".',
        )


def _member(scene: Scene, by: Sequence[Expr], subgroup: Sequence[Any]) -> Term:
    return ops.all_of(ops.equal(scene.value(e).term, constant(value)) for e, value in zip(by, subgroup, strict=True))


def _present(scene: Scene, by: Sequence[Expr]) -> list[Check]:
    return [presence(scene.value(expr), expr) for expr in by]


def _one_unit(
    query: Query,
    comparison: Contrast,
    by: Sequence[Expr],
    subgroups: list[list[Any]],
    axes: list[Dimension],
    shape: Shape,
    options: Options,
) -> Indexed:
    """Ordinary questions, one for each cell."""

    def mean(expr: Expr, subgroup: list[Any], options: Options = options) -> Estimate:
        scene = Scene(query.prior, query.story)
        scene.events += [Event(_member(scene, by, subgroup), "by")] * bool(by)
        return means.mean(scene, expr, options)

    def cell(after: Expr, before: Expr | None, subgroup: list[Any]) -> Estimate:
        if before is None or not comparison.is_ratio:
            return mean(after if before is None else after - before, subgroup)
        rough = replace(options, precision=replace(options.precision, atol=None))
        below = mean(before, subgroup, rough)
        _refuse_zero(
            np.reshape([below.value - 4 * below.stderr, below.value + 4 * below.stderr], (2, 1, -1)), comparison, False
        )
        ratio, atol = mean(after, subgroup, rough).value / below.value, options.precision.atol
        # The delta method: the mean of after - ratio * before has the ratio's error, with the two means' correlation.
        fine = replace(
            options, precision=replace(options.precision, atol=atol and atol * float(np.abs(below.value).min()))
        )
        rest = mean(after - before * ratio, subgroup, fine)
        is_exact = rest.exact and below.exact
        value, stderr = ratio + (0 if is_exact else rest.value / below.value), rest.stderr / np.abs(below.value)
        return Estimate(value, stderr, method=max(rest.method, below.method), samples=rest.samples, notes=rest.notes)

    cells: list[Estimate | None] = []
    for subgroup in subgroups:
        try:
            cells += [cell(after, before, subgroup) for after, before in comparison.pairs]
        except ImpossibleEvidenceError:
            cells += [None] * len(comparison.pairs)
    if not (known := [one for one in cells if one is not None]):
        raise ImpossibleEvidenceError
    blank = np.full(known[0].shape, np.nan)
    value, stderr = (
        np.reshape([blank if c is None else getattr(c, n) for c in cells], shape) for n in ("value", "stderr")
    )
    notes = dict.fromkeys(note for one in known for note in one.notes)
    method, samples = max(one.method for one in known), max(one.samples for one in known)
    return Indexed(value, stderr, axes, name=comparison.name, method=method, samples=samples, notes=notes)
