"""The Bayesian bootstrap (Rubin, 1981): how much an average over the training rows would differ with other rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from butfor.core.terms.term import Term
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid, joined
from butfor.inference.planning.solution import Average, Solution

_MOST_WEIGHTS = 1024  # beyond which rows share them, in random groups
_DRAWS, _MOST_ROWS = 32, 5000  # from which the rows' own means are found

RowMeans = tuple[np.ndarray, np.ndarray]  # of some rows picked at random: their weights, and their means


def with_resampling(average: Average, row_means: Callable[[], RowMeans], count: float, depth: int) -> Average:
    """The average, with the spread that it has over `depth` weightings of its rows, which are worth `count`."""

    @cache
    def resampled() -> np.ndarray:
        weights, values = row_means()
        if len(weights) < 2:
            return average.value[None]
        random = np.random.default_rng(0)
        offsets = values - weights @ values / weights.sum()
        sums = np.column_stack([weights, weights[:, None] * offsets])[random.permutation(len(weights))]
        starts = np.unique(np.arange(_MOST_WEIGHTS) * len(weights) // _MOST_WEIGHTS)
        totals = random.exponential(size=(depth, len(starts))) @ np.add.reduceat(sums, starts)
        return average.value + np.sqrt(len(weights) / count) * totals[:, 1:] / totals[:, :1]

    return replace(average, resampled=resampled)


def some_rows(batch: Batch, most: int) -> Batch:
    return batch.where(np.random.default_rng(0).permutation(batch.count) < most)


def of_solution(solution: Solution) -> RowMeans:
    values = solution.value[solution.answered]
    return np.ones(len(values)), values


def of_formulas(log: Term, formulas: list[Term], batch: Batch) -> RowMeans:
    """Each row's weight is its likelihood."""
    blocks = Grid([log, *formulas]).sweep(
        some_rows(batch, _MOST_ROWS).thinned(_DRAWS), lambda results, tile: [joined(results, axes=2)]
    )
    found = np.concatenate([block for _, (block,) in blocks], axis=1)
    if not np.isfinite(top := found[..., :1].max(axis=1, keepdims=True)).all():
        return np.zeros(0), np.zeros(0)
    weights = np.exp(found[..., :1] - top)
    weights /= weights.sum(axis=1, keepdims=True)
    sums, totals = np.where(weights > 0, weights * found[..., 1:], 0.0).sum(axis=0), weights.sum(axis=0)
    return totals[:, 0], sums / np.maximum(totals, np.finfo(float).tiny)
