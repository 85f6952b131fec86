"""A sampled mean under each draw of the parameters, from which its posterior interval is made."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from butfor.inference.batch import Batch, Selection
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.execution.tiles import Points
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.proposals.streams import Stream
from butfor.inference.proposals.weighing import EFFECTIVE, Means
from butfor.inference.sampling.runs import LEAST_EFFECTIVE
from butfor.utils.errors import ButforError

_POINTS_FOR_SPREAD = 4096  # under each draw: their error is then small beside any posterior's spread
MOST_DRAWS = 1000  # they place the ends of a 95% interval to a tenth of a standard deviation
_FEWER_POINTS, _FEWER_FOR_A_ROW = (256, 1024, 4096), (128, 256, 1024)  # that are tried in place of all
_DRAWS_FOR_A_TRIAL, _SPREAD_ERROR = 16, 0.06  # and by what share of the spread they may differ there


def by_draw(
    sampler: Sampler, seed: int, least: int, batch: Batch, summed: bool
) -> Iterator[tuple[Selection, np.ndarray]]:
    """All draws have the same noise here, so that its error does not pass for the spread of the parameters."""
    in_all = 4 * _POINTS_FOR_SPREAD // ((4 if sampler.is_weighted else 16) if sampler.is_costly else 1)
    count = power_of_two(max(in_all // batch.count, 1)) if summed else _POINTS_FOR_SPREAD
    count = max(count // 2, least // 2) if sampler.is_weighted else count
    points = Points((seed, Stream.INTERVALS, batch.first), count, 2 if sampler.is_weighted else 1, common=True)
    counts = np.broadcast_to(_fewest_points(sampler, points, batch, summed), batch.count).copy()
    for own in sorted({*counts.tolist(), count}):
        if not len(chosen := np.flatnonzero(counts == own)):
            continue
        some = batch.where(counts == own)
        for rows, (wrong, worth, values) in _means(sampler, some, replace(points, count=own)):
            unsound = (wrong | (worth < LEAST_EFFECTIVE / 4)).any(axis=0)
            if unsound.any() and own == count:
                raise no_spread(batch, chosen[rows][unsound])
            counts[chosen[rows][unsound]] = count
            yield chosen[rows][~unsound], values[:, ~unsound]


def _fewest_points(sampler: Sampler, points: Points, batch: Batch, summed: bool) -> np.ndarray:
    """For each row or for their sum. Fewer will do if, on a few draws, they move it just as all the points do."""
    few, fewest = batch.thinned(_DRAWS_FOR_A_TRIAL), np.full(1 if summed else batch.count, points.count)

    def moves(count: int) -> tuple[np.ndarray, np.ndarray]:
        blocks = [found for _, found in _means(sampler, few, replace(points, count=count))]
        _, worth, values = (np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True))
        values = values.sum(axis=1, keepdims=True) if summed else values
        return values - values.mean(axis=0), worth.min(axis=None if summed else 0) >= LEAST_EFFECTIVE

    counts = [count for count in (_FEWER_POINTS if summed else _FEWER_FOR_A_ROW) if count < points.count]
    if not counts or batch.depth < 8 * _DRAWS_FOR_A_TRIAL:
        return fewest
    wanted, _ = moves(points.count)
    for count in counts:
        found, is_sound = moves(count)
        # Error that is independent of the moves adds to their spread only by its square.
        spread = wanted.std(axis=0)
        errors = np.maximum(np.abs(found.std(axis=0) - spread), (found - wanted).std(axis=0) / 4)
        fewest[is_sound & (errors <= _SPREAD_ERROR * spread + 1e-14).all(axis=1) & (fewest > count)] = count
        if (fewest < points.count).all():
            break
    return fewest


def _means(sampler: Sampler, batch: Batch, points: Points) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """For each draw and row: whether something is amiss, the effective samples, and the means."""
    for rows, (wrong, totals, means, _) in sampler.grid.sweep(batch, Means(sampler.weighing, halves=True), points):
        yield rows, [wrong, totals[..., EFFECTIVE] if sampler.is_weighted else np.full(wrong.shape, np.inf), means]


def no_spread(batch: Batch, rows: np.ndarray) -> ButforError:
    problem = "The evidence pins the latent variables too tightly for a mean under every draw of the parameters."
    return batch.blamed(ButforError(problem, "Use the value and its error, or `draw` for the unit's spread."), rows)
