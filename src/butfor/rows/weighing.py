"""Means by sampling the noise that is left, with weights normalised within each row and draw of the parameters."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from butfor.evidence.problem import Problem
from butfor.rows import singly
from butfor.rows.grid import Grid, Points, Tile, joined
from butfor.rows.inputs import Inputs
from butfor.rows.parts import Effort, Part, Recorder
from butfor.sampling.engine import power_of_two
from butfor.sampling.proposal import propose
from butfor.terms.known import Variation

MOST_BY_DEFAULT = 1 << 26  # samples, in all rows together
USUAL_SAMPLES = 1 << 14  # for each row: they give an error below 1% of a standard deviation
LEAST_EFFECTIVE = 100  # samples for each row and draw
_WEIGHTED_POINTS = (256, 2048, 16384)  # in each of two replicates
_MOST_POINTS = 1 << 15
_POINTS_FOR_SPREAD, _DRAWS_FOR_SPREAD = 4096, 1000
_VALUES, _SPREAD = 12, 13  # streams of the seed


class Sampler:
    """A problem's outputs and weights on a grid."""

    def __init__(self, problem: Problem, boost: bool) -> None:
        proposal = propose(problem.parted()[0], boost)
        weight = proposal.weight
        self.is_weighted = not all(map(Variation().is_known, (weight.log, weight.order)))
        self.has_orders = weight.order.value is None
        self.grid = Grid(
            [*proposal.outputs, proposal.failed, *((weight.log, weight.order) if self.is_weighted else ())]
        )
        self.outputs = len(proposal.outputs)

    def weigh(self, results: list[np.ndarray]) -> tuple[np.ndarray | None, np.ndarray]:
        """The weight of each point, with a largest of 1, and for each row and draw whether something is amiss."""
        failed, *weight = results[self.outputs :]
        if not weight:
            return None, failed.any(axis=2)
        logs, orders = weight
        wrong = ((failed & (logs != -np.inf)) | ~(logs < np.inf)).any(axis=2)
        if self.has_orders:  # a point mass outranks a density
            lowest = orders.min(axis=2, keepdims=True, where=logs > -np.inf, initial=np.inf)
            logs = np.where(orders == lowest, logs, -np.inf)
        return np.exp(logs - logs.max(axis=2, keepdims=True)), wrong

    def means(self, results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
        """For each draw and row: the means, the effective number of samples, and whether something is amiss."""
        values, (weights, wrong) = joined(results[: self.outputs], axes=3), self.weigh(results)
        if weights is None:
            means = np.einsum("drpk->drk", values) / values.shape[2]
            return [means, np.full(wrong.shape, np.inf), wrong | ~np.isfinite(means).all(axis=2)]
        if not np.isfinite(values).all():
            wrong |= ((weights > 0) & ~np.isfinite(values).all(axis=3)).any(axis=2)
            values = np.where(weights[..., None] > 0, values, 0.0)
        halves = weights.reshape(*weights.shape[:2], 2, 1, -1)
        sums, totals = (halves @ values.reshape(*halves.shape[:3], -1, values.shape[3]))[..., 0, :], halves.sum(axis=4)
        # The jackknife: a ratio's bias, unlike its noise, would not average out over rows and draws.
        means = 2 * sums.sum(axis=2) / totals.sum(axis=2) - (sums / totals).mean(axis=2)
        return [means, effective(weights), wrong]


def effective(weights: np.ndarray) -> np.ndarray:
    return np.nan_to_num(weights.sum(axis=2) ** 2 / np.einsum("drp,drp->dr", weights, weights))


def means(problem: Problem, inputs: Inputs, effort: Effort) -> Iterator[Part]:
    """Rows whose weights collapse get more points and fewer draws, and in the end an engine of their own."""
    sampler = Sampler(problem, boost=True)
    has_parameters = bool(sampler.grid.parameters) and inputs.depth > 1
    wanted = effort.options.precision.samples or max(MOST_BY_DEFAULT // effort.rows, 256)
    if not effort.options.precision.samples:
        wanted = min(wanted, USUAL_SAMPLES * (128 if sampler.is_weighted and has_parameters else 4))
    for stage, least in enumerate(_WEIGHTED_POINTS if sampler.is_weighted else [16 if wanted >= 4096 else 4]):
        replicates = 2 if sampler.is_weighted else 1
        depth = (
            min(max(wanted // (least * replicates), effort.batches), inputs.depth) if has_parameters else effort.batches
        )
        count = power_of_two(max(2 * wanted // (depth * replicates) - 1, least)) if sampler.grid.sources else 1
        replicates *= max(count // _MOST_POINTS, 1)
        seed = (effort.options.precision.seed, _VALUES, stage, inputs.first)
        used = inputs.thinned(depth) if has_parameters else inputs.of_draws(np.zeros(depth, int))
        recorder = Recorder(inputs, sum(term.size for term in problem.outputs), effort.batches)
        collapsed = np.zeros(inputs.count, bool)
        points = Points(seed, min(count, _MOST_POINTS), replicates)
        for rows, (values, worth, wrong) in sampler.grid.sweep(used, sampler.means, points):
            singly.excuse(problem, used, rows, wrong, effort.options)
            collapsed[rows] = (worth < LEAST_EFFECTIVE).any(axis=0) & ~wrong.any(axis=0)
            values[:, collapsed[rows] | wrong.any(axis=0)] = np.nan
            recorder.add(rows, values)
        by_draw = functools.partial(_by_draw, sampler, replace(points, count=least)) if has_parameters else None
        yield recorder.part(by_draw, min(inputs.depth, _DRAWS_FOR_SPREAD), "sample", depth * points.count * replicates)
        if not collapsed.any():
            return
        inputs = inputs.where(collapsed)
    yield singly.sampled_means(problem, inputs, effort)


def _by_draw(sampler: Sampler, least: Points, inputs: Inputs, summed: bool) -> Iterator[tuple[slice, np.ndarray]]:
    """All draws have the same noise here, so that its error does not pass for the spread of the parameters."""
    count = power_of_two(max(4 * _POINTS_FOR_SPREAD // inputs.count, 1)) if summed else _POINTS_FOR_SPREAD
    count = max(count // 2, least.count) if sampler.is_weighted else count
    points = Points((*least.seed, _SPREAD), count, 2 if sampler.is_weighted else 1, common=True)
    for rows, (values, worth, wrong) in sampler.grid.sweep(inputs, sampler.means, points):
        if (unsound := (wrong | (worth < LEAST_EFFECTIVE / 4)).any(axis=0)).any():
            raise singly.no_spread(inputs, rows.start + np.flatnonzero(unsound))
        yield rows, values
