"""Quantile treatment effects (Doksum, 1974): an outcome's quantile, compared between worlds.

Each world's CDF is worked out at some thresholds, as the means of events, and inverted under each posterior draw.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from butfor.analysis.effects.contrasts import Contrast
from butfor.analysis.effects.treatment_effects import in_subgroup, subgroup_axes
from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.term import BOOL, FLOAT, Term
from butfor.inference.options import Options, Precision
from butfor.inference.planning.solution import NUMERICAL, Average, Solved
from butfor.inference.posing.quantities import presence, quantity
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene
from butfor.inference.queries.draws import survey
from butfor.inference.queries.means import wrapped
from butfor.inference.queries.solving import Reduction, solve
from butfor.modeling.worlds.expressions import Expr
from butfor.results.indexed import Dimension, Indexed
from butfor.utils.errors import ButforError

_SURVEYED = 2048  # values of each world, among which thresholds are first sought
_SEARCH_DRAWS, _FEWEST_DRAWS = 40, 500  # of the parameters: to place thresholds, and for the answer
_AFFORDABLE = 5e7  # rows times thresholds times draws: some seconds
_MOST_SAMPLES = 1 << 26  # for an `atol`
_MOST_ROUNDS = 80  # a round quarters a stretch between thresholds, or reaches four times as far
_REACH, _WIDEST = 3.5, 3.0  # of the CDF's standard deviations: about a level, and between thresholds
_EXACT_MASS, _ROUNDING = 1e-7, 1e-12  # between the thresholds of an exact CDF; and relative, below a point mass


def read(query: Query, comparison: Contrast, quantile: Any) -> Contrast:
    """The same comparison, of quantiles at one level or at each of several."""
    is_list = isinstance(quantile, Iterable) and not isinstance(quantile, str) and getattr(quantile, "ndim", 1) > 0
    levels = list(quantile) if is_list else [quantile]
    if not levels or not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise ButforError(
            f"quantile={quantile!r} is not a level between 0 and 1, or a list of them.",
            "Write quantile=0.5 for the median, or quantile=[0.1, 0.5, 0.9].",
        )
    if query.is_partitioned:
        raise ButforError("A quantile needs all the rows at once.", "Give `units` a frame that is in memory.")
    if comparison.scale == "odds":
        raise ButforError("A quantile has no odds.", 'Use scale="difference" or "ratio".')
    if comparison.among == "cutoff":
        raise ButforError(
            "The effect at a cutoff compares means, and not quantiles.",
            'Leave out `quantile`, and ask about an event such as bf.variable("y") < 10.',
        )
    own = tuple(dict.fromkeys(map(float, levels)))
    name = f"{comparison.name}, {'by quantile' if is_list else f'at its {own[0]:g} quantile'}"
    return replace(comparison, name=name, axes=comparison.axes + [Dimension("quantile", own)] * is_list, levels=own)


def accepts(query: Query, comparison: Contrast) -> bool:
    return bool(comparison.levels)


def effect(query: Query, comparison: Contrast, by: Sequence[Expr], options: Options) -> Indexed:
    axes, subgroups = subgroup_axes(query, by, options)
    worlds = list({id(side): side for pair in comparison.pairs for side in pair if side is not None}.values())
    is_whole = [_is_whole(query, side, comparison) for side in worlds]
    count, seed = max(_SURVEYED // query.batch.count, 1), options.precision.seed
    values = [survey(query, side, count, seed).astype(float) for side in worlds]
    starts = np.clip([1, *np.add.outer(comparison.levels, [-0.06, -0.02, 0.02, 0.06]).ravel()], 0, 1)
    curves = [
        _Curve(side, subgroup, own, whole, np.unique([own[0] - 1, *np.quantile(own, starts, method="lower")]))
        for subgroup in subgroups
        for side, own, whole in zip(worlds, values, is_whole, strict=True)
    ]
    rough = options if query.is_plain else replace(options, precision=Precision(seed))
    _place_thresholds(_thinned(query, _SEARCH_DRAWS), curves, by, np.array(comparison.levels), rough)
    if query.posterior and not options.precision.samples and not options.precision.atol:
        covariates = {name for name, one in query.prior.variables.items() if one.role == "covariate"}
        is_pooled = not query.units and covariates - {comparison.treatment}
        rows = query.posterior.rows.count if is_pooled and query.posterior.rows else query.batch.count
        work = rows * sum(len(curve.thresholds) * (3 if curve.is_whole else 1) for curve in curves)
        query = _thinned(query, max(int(_AFFORDABLE / work), _FEWEST_DRAWS))

    def compared(numbers: np.ndarray) -> np.ndarray:
        found = [
            curve.inverted(own, comparison.levels) for curve, own in zip(curves, _cdfs(numbers, curves), strict=True)
        ]
        by_world = {id(side): np.stack(found[at :: len(worlds)], axis=1) for at, side in enumerate(worlds)}
        cells = [
            _compare(by_world[id(after)], by_world.get(id(before)), comparison) for after, before in comparison.pairs
        ]
        return np.stack(cells, axis=2).reshape(len(numbers), -1)

    cdfs: list[np.ndarray] = []

    def reduced(average: Average) -> Average:
        draws, cdfs[:] = compared(average.draws()), [average.value]
        if len(draws) > 1:
            return Average.of_draws(draws, len(average.deviations))
        # The secant of each group's deviation sees a nearby jump, which a slope would miss.
        return Average(draws[0], 2 * (compared(average.value + average.deviations / 2) - draws), lambda: draws)

    def attempt(own: Options) -> Solved:
        solved = _solved(query, curves, by, own, reduced, f"The {comparison.name}")
        world = np.concatenate([[at % len(worlds)] * len(one.thresholds) + [-1] for at, one in enumerate(curves)])
        moves = np.equal.outer(np.arange(len(worlds)), world) * _grain(query, solved, cdfs[0])
        floor = np.linalg.norm(compared(cdfs[0] + moves) - compared(cdfs[0][None]), axis=0) / 2
        return replace(solved, means=replace(solved.averaged(), least_error=floor))

    solved, atol = attempt(options), options.precision.atol
    if atol and (excess := np.nanmax(solved.averaged().least_error, initial=0.0) / atol) > 0.7:
        samples = min(int(3 * excess * solved.samples), _MOST_SAMPLES)
        solved = attempt(replace(options, precision=Precision(seed, samples=samples)))
    solved = replace(solved, method=solved.method if all(is_whole) else max(solved.method, NUMERICAL))
    axes += comparison.axes
    return wrapped(query, solved, comparison.name, tuple(len(axis.labels) for axis in axes), axes)


@dataclass(eq=False)
class _Curve:
    """The outcome's CDF in one world and subgroup. `values` are some that it takes."""

    outcome: Expr
    subgroup: Sequence[Any]
    values: np.ndarray
    is_whole: bool
    thresholds: np.ndarray

    def refined(self, cdf: np.ndarray, spread: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The thresholds of the stretches that may hold a quantile, and more within those that a line cannot follow."""
        edges, masses, sizes = self.thresholds, np.diff(cdf), np.maximum(spread[1:], spread[:-1])
        wanted, reach = levels[:, None] - _ROUNDING, 3 * (np.ptp(edges) or abs(edges[0]) or 1.0)
        may_be_short, may_be_past = cdf - _REACH * spread < wanted, cdf + _REACH * spread >= wanted
        kept = [edges[0] - np.array([reach, 0])] * bool(may_be_past[:, 0].any())
        kept += [edges[-1] + np.array([0, reach])] * bool(may_be_short[:, -1].any())
        for holds in may_be_short[:, :-1] & may_be_past[:, 1:]:
            length = np.diff(edges)[holds].sum()
            for at in np.flatnonzero(holds):
                low, high = edges[at : at + 2]
                is_long = 0 < 0.3 * sizes[at] < masses[at] and high - low > 0.4 * length  # as over a gap
                is_coarse = is_long or masses[at] > _WIDEST * sizes[at] + _EXACT_MASS
                kept.append(np.array([low, high, *(self._between(low, high) if is_coarse else ())]))
        return np.unique(np.concatenate(kept))

    def _between(self, low: float, high: float) -> np.ndarray:
        inside = self.values[(low < self.values) & (self.values < high)]
        if len(inside):
            return np.quantile(inside, [0.25, 0.5, 0.75], method="nearest")
        even, just_below = np.linspace(low, high, 5)[1:-1], high - _ROUNDING * (abs(high) or np.ptp(self.values))
        if self.is_whole:
            return np.floor(even)
        if low >= just_below:
            return even[:0]
        return np.array([just_below]) if high in self.values else even

    def inverted(self, cdfs: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Of shape (CDFs, levels): the least value at which each reaches each level."""
        edges, cdfs, wanted = self.thresholds, np.maximum.accumulate(cdfs, axis=1), np.array(levels) - _ROUNDING
        at = np.clip((cdfs[:, :, None] < wanted).sum(axis=1), 1, len(edges) - 1)
        below, above = (np.take_along_axis(cdfs, at - less, axis=1) for less in (1, 0))
        share = np.clip((wanted - below) / np.maximum(above - below, 1e-300), 0, 1)
        width = edges[at] - edges[at - 1]
        is_point = width <= 2 * _ROUNDING * np.where(edges[at], np.abs(edges[at]), np.ptp(self.values))
        found = edges[at] - (1 - share) * width * ~is_point
        return np.ceil(found) if self.is_whole else found


def _place_thresholds(
    query: Query, curves: list[_Curve], by: Sequence[Expr], levels: np.ndarray, options: Options
) -> None:
    for _ in range(_MOST_ROUNDS):
        solved = _solved(query, curves, by, options)
        average = solved.averaged()
        sets = (average.value[None], average.draws(), average.value + average.deviations)
        moving = []
        for curve, (cdf,), draws, groups in zip(curves, *(_cdfs(one, curves) for one in sets), strict=True):
            error = groups.std(axis=0) / math.sqrt(len(groups))
            spread = np.maximum(draws.std(axis=0), 3 * np.maximum(error, _grain(query, solved, cdf)))
            spread[spread < _ROUNDING] = 0
            if not np.isnan(cdf).any():  # as it is for an empty subgroup
                before, curve.thresholds = curve.thresholds, curve.refined(cdf, spread, levels)
                moving += [curve] * (not np.isin(curve.thresholds, before).all())
        if not (curves := moving):
            return
    raise ButforError(
        f"A quantile of `{curves[0].outcome}` could not be found.", "Ask for a level that is further from 0 and 1."
    )


def _grain(query: Query, solved: Solved, chances: np.ndarray) -> np.ndarray:
    """What one sample weighs. Evenly spread samples can agree on a count, and still put a quantile that far off."""
    weight = 1 / solved.samples if query.is_plain and solved.samples else 0.0
    return np.clip(0.02 * np.minimum(chances, 1 - chances), 0, weight)  # rare events get samples of their own


def _solved(
    query: Query,
    curves: list[_Curve],
    by: Sequence[Expr],
    options: Options,
    reduced: Reduction | None = None,
    name: str = "The answer",
) -> Solved:
    """For each curve, the shares of all units that are in its subgroup and at most each threshold, or any value."""

    def asking(scene: Scene) -> tuple[list[Term], list[Check]]:
        terms, checks = [], [presence(scene.value(expr), expr) for expr in by]
        for curve in curves:
            (term, check), member = quantity(scene, curve.outcome), in_subgroup(scene, by, curve.subgroup)
            events = [ops.le(ops.to_float(term), threshold) for threshold in curve.thresholds]
            terms += [*(ops.where(member, ops.to_float(event), 0.0) for event in events), ops.to_float(member)]
            checks.append(check)
        return terms, list(dict.fromkeys(checks))

    return solve(query, asking, options, reduced=reduced or (lambda average: average), name=name)


def _cdfs(numbers: np.ndarray, curves: list[_Curve]) -> list[np.ndarray]:
    ends = list(itertools.accumulate(len(curve.thresholds) + 1 for curve in curves))
    with np.errstate(all="ignore"):
        return [own[:, :-1] / own[:, -1:] for own in np.split(numbers, ends[:-1], axis=1)]


def _compare(after: np.ndarray, before: np.ndarray | None, comparison: Contrast) -> np.ndarray:
    if before is None or not comparison.is_ratio:
        return after if before is None else after - before
    if ((before.min(axis=0) <= 0) & (before.max(axis=0) >= 0)).any():
        raise ButforError(
            f"The {comparison.name}, divides by a quantile that is zero, or that may have either sign.",
            'Use scale="difference".',
        )
    return after / before


def _is_whole(query: Query, side: Expr, comparison: Contrast) -> bool:
    """Whether the outcome is a whole number. It must be one number."""
    term = quantity(query.sketch(), side)[0]
    if term.shape or term.dtype == BOOL:
        raise ButforError(
            f"`{comparison.outcome}` is {'an array' if term.shape else 'an event'}, which has no quantile to compare.",
            "Ask about one of its elements." if term.shape else "Leave out `quantile`, to compare its probabilities.",
        )
    return term.dtype != FLOAT


def _thinned(query: Query, count: int) -> Query:
    """With about so many draws of the parameters."""
    if not (posterior := query.posterior) or (step := posterior.count // count) < 2:
        return query
    return replace(query, posterior=replace(posterior, draws={k: v[:, ::step] for k, v in posterior.draws.items()}))
