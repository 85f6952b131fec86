"""Discrepancies between a column and its replicates. In each array, line 0 is the column itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from butfor.analysis.checks.findings import LEVEL, percent
from butfor.analysis.checks.regressors import ColumnBasis, with_constant
from butfor.learning.regression.least_squares import orthonormal, residuals

_MOST_PAIRED = 12  # parents whose interactions are tested, as the pairs grow with their square
_MOST_LEVELS = 8  # the rarer ones have too few rows to be tested
# Smaller misfits than these pass, however significant many rows make them.
_LEAST_MISCALIBRATION, _LEAST_SPREAD, _LEAST_ZEROS, _LEAST_EXPLAINED = 0.05, 0.1, 0.02, 0.01


@dataclass(frozen=True)
class Discrepancy:
    """A statistic of a column beside its mean over the replicates. `p_value` is corrected for the number of them."""

    aspect: str  # "calibration", "spread", "zeros" or "curvature"
    observed: float
    expected: float
    p_value: float
    is_large: bool
    text: str

    @property
    def fails(self) -> bool:
        return self.is_large and self.p_value < LEVEL

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "fails": self.fails}


def _p_value(statistics: np.ndarray, least_error: float = 1e-12, sides: int = 1) -> float:
    """Of a statistic that is near normal. Counting replicates could not reach the levels that many tests need."""
    replicates = statistics[1:]
    error = max(replicates.std(ddof=1), least_error) * np.sqrt(1 + 1 / len(replicates))
    score = (statistics[0] - replicates.mean()) / error
    return float(sides * special.stdtr(len(replicates) - 1, -abs(score) if sides == 2 else -score))


def quantiles(lines: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Where each value lies among those of its row, from 0 to 1, with ties broken at random."""
    ranks = np.empty(lines.T.shape)
    np.put_along_axis(ranks, np.lexsort((random.random(lines.T.shape), lines.T)), np.arange(len(lines))[None], axis=1)
    return (ranks.T + random.random(lines.shape)) / len(lines)


def calibration(places: np.ndarray) -> Discrepancy:
    """The largest distance between a predicted quantile's level and the share of the rows that lie below it."""
    levels = np.arange(1, 20) / 20
    below = np.array([np.bincount((line * 20).astype(int), minlength=20).cumsum()[:19] for line in places])
    distances = np.abs(below / places.shape[1] - levels)
    worst, largest = distances[0].argmax(), distances.max(axis=1)
    share, level = below[0, worst] / places.shape[1], levels[worst]
    text = f"{percent(share)} of the rows lie below their predicted {level:.0%} quantile"
    p_value = _p_value(np.log(largest + 1e-9))
    return Discrepancy(
        "calibration", float(share), float(level), p_value, bool(largest[0] > _LEAST_MISCALIBRATION), text
    )


def spread(lines: np.ndarray) -> Discrepancy:
    """The mean distance from the predicted median, which heavy tails do not swamp."""
    distances = np.abs(lines - np.median(lines, axis=0)).mean(axis=1)
    observed, expected = float(distances[0]), float(distances[1:].mean())
    ratio = observed / expected if expected else np.inf if observed else 1.0
    text = f"the rows scatter {ratio:.2f} times as widely as predicted"
    p_value = _p_value(np.cbrt(distances), sides=2)
    return Discrepancy("spread", observed, expected, p_value, abs(ratio - 1) > _LEAST_SPREAD, text)


def zeros(lines: np.ndarray) -> Discrepancy:
    shares = (lines == 0).mean(axis=1)
    observed, expected = float(shares[0]), float(shares[1:].mean())
    p_value = _p_value(np.arcsin(np.sqrt(shares)), 0.5 / np.sqrt(lines.shape[1]), sides=2)
    text = f"{percent(observed)} of the rows are zero, against {percent(expected)} predicted"
    return Discrepancy("zeros", observed, expected, p_value, abs(observed - expected) > _LEAST_ZEROS, text)


def indicators(lines: np.ndarray) -> np.ndarray:
    """Of shape (levels, lines, rows), for the commonest levels. Of two levels, only one is needed."""
    levels, counts = np.unique(lines[:2], return_counts=True)
    chosen = levels[-1:] if len(levels) <= 2 else levels[np.argsort(-counts)][:_MOST_LEVELS]
    return (lines == chosen[:, None, None]).astype(float)


def reliability(scores: np.ndarray) -> Discrepancy:
    """Whether a level comes up as often as predicted, among the rows where it is unlikely and where it is likely."""
    chances, squares = scores.mean(axis=1), np.zeros(scores.shape[1])
    worst = (0.0, 0.0, 0.0)
    for level, chance in zip(scores, chances, strict=True):
        for rows in np.array_split(np.argsort(chance, kind="stable"), 5):
            shares, expected = level[:, rows].mean(axis=1), float(chance[rows].mean())
            squares += (shares - expected) ** 2 / (expected * (1 - expected) + 1 / len(rows))
            worst = max(worst, (abs(float(shares[0]) - expected), float(shares[0]), expected))
    distance, observed, expected = worst
    text = f"in a fifth of the rows, a value with a predicted chance of {percent(expected)} has {percent(observed)}"
    return Discrepancy(
        "calibration", observed, expected, _p_value(np.cbrt(squares)), distance > _LEAST_MISCALIBRATION, text
    )


def curvatures(scores: np.ndarray, parents: Mapping[str, tuple[np.ndarray, ColumnBasis]]) -> Iterator[Discrepancy]:
    """The share of the residuals' variance that a curve in one parent, or the product of two, would explain."""
    left = scores - scores.mean(axis=1, keepdims=True)
    totals = np.maximum(np.einsum("klr,klr->l", left, left), 1e-300)
    for text, space in _directions(parents):
        shares = ((left @ space) ** 2).sum(axis=(0, 2)) / totals
        observed, expected = float(shares[0]), float(shares[1:].mean())
        told = f"{text} would explain {percent(observed)} of the variance that is left"
        is_large = observed - expected > _LEAST_EXPLAINED
        yield Discrepancy("curvature", observed, expected, _p_value(np.cbrt(shares)), is_large, told)


def _directions(parents: Mapping[str, tuple[np.ndarray, ColumnBasis]]) -> Iterator[tuple[str, np.ndarray]]:
    spaces = {name: orthonormal(with_constant(basis(values))) for name, (values, basis) in parents.items()}
    for name, space in spaces.items():
        yield f"{'the levels of' if parents[name][1].has_levels else 'a curve in'} {name!r}", space
    lines = {name: [line for _, line in basis.powers(values, 1)] for name, (values, basis) in parents.items()}
    for first, second in combinations(parents, 2) if len(parents) <= _MOST_PAIRED else ():
        if products := [one * other for one in lines[first] for other in lines[second]]:
            alone = orthonormal(with_constant(*lines[first], *lines[second]))
            yield f"an interaction of {first!r} and {second!r}", orthonormal(residuals(alone, np.array(products).T))
