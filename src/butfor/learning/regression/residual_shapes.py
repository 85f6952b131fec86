"""The distribution of an amount's residuals in each stratum: a Bayesian histogram, read as a line in normal scores."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from butfor.learning.regression.strata import Pooling, mirrored, smoothed, widening

_CELLS, _MOST_KNOTS = 20, 48  # to start from, and once gaps and heaps are resolved
_CANDIDATES = 1024  # places for a knot
_POOLED_ROWS, _NORMAL_ROWS, _TAIL_ROWS = 1.5, 0.5, 0.4  # what the prior is worth: its leaf, a normal, and each tail
_WITHIN_CELLS = 1.2  # widens the draws for how the rows lie within a cell, which a line leaves out
_LEAST_ROWS = 1e-3  # in a cell, so that the line has a finite slope there
_FLOOR = 0.25  # of a cell's usual mass, up to one row, that every draw has, so that none all but rules out a row
_STEEPEST_RATIO = 1.5  # of a log ratio past the last knot, or a tail that no row is in would decide the mean
_BEYOND = np.array([2.0, 6.0])  # scores past the outer knots: where a table ends, and where the mass does
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


class ResidualShapes:
    """Of standardised residuals, or of the logs of ratios to the mean, `untied`. All strata have the same knots."""

    def __init__(self, residuals: np.ndarray, rows: Sequence[np.ndarray], pooling: Pooling, is_ratio: bool) -> None:
        self.pooling, self.is_ratio = pooling, is_ratio
        self.knots = _knots(residuals, rows)
        self.normal = _chances(ndtr((self.knots - residuals.mean()) / residuals.std()))
        ordered = np.sort(residuals)
        outer = np.quantile(ordered, ndtr(max(ndtri(1 - 0.5 / len(ordered)) - 1, 0) * np.array([-1, 1])))
        self.slopes = np.maximum(np.abs(ordered[[0, -1]] - outer), 0.01 * residuals.std())
        self.slopes[1] = min(self.slopes[1], _STEEPEST_RATIO if is_ratio else np.inf)
        self.refresh(residuals, rows)

    def refresh(self, residuals: np.ndarray, rows: Sequence[np.ndarray]) -> None:
        counts = np.array([_chances(_below(residuals[own], self.knots), len(own)) for own in rows])
        self.sizes, leaves = counts.sum(axis=1, keepdims=True), self.pooling.leaves
        pooled = (leaves[:, None] == leaves) @ counts + self.normal
        totals = pooled.sum(axis=1, keepdims=True)
        pooled /= totals
        expected, shares = self.sizes * pooled, ((self.sizes + 0.5) / totals)[:, 0]
        self.weights = np.array(list(map(self.pooling.weight, range(len(rows)), counts, expected, shares)))
        opposite = np.diff(np.sort(np.clip((2 * expected - counts).cumsum(axis=1), 0, self.sizes)), prepend=0)
        prior = _POOLED_ROWS * pooled + _NORMAL_ROWS * self.normal
        prior[:, [0, -1]] += _TAIL_ROWS * (1 - self.weights * (1 - shares))[:, None]  # pooled strata share a prior
        wider = _WITHIN_CELLS * widening(self.weights)
        self.concentrations = np.stack([counts, opposite], axis=1) / wider[:, None, None] + prior[:, None]
        self._smooth(residuals, rows, counts)

    def _smooth(self, residuals: np.ndarray, rows: Sequence[np.ndarray], counts: np.ndarray) -> None:
        """One table to score rows by, drawn towards a normal, in the residuals' own units."""
        moments = np.array([[np.sum(residuals[own] ** power) for power in range(3)] for own in rows])
        lines, self.optimism, leaves = [], 0.0, self.pooling.leaves
        for number, weight in enumerate(self.weights):
            members = leaves == leaves[number] if weight > 0.5 else np.arange(len(leaves)) == number
            total, first, second = moments[members].sum(axis=0) + np.array([1, 0, 0]) * 1e-9
            spread = np.sqrt((second - first**2 / total + moments[:, 2].sum() / len(residuals)) / (total + 1))
            own, optimism = smoothed(counts[members].sum(axis=0), _chances(ndtr((self.knots - first / total) / spread)))
            scores, heights = self._line(own[None], (spread, spread))
            lines.append([scores[0, 1:-1], heights[0, 1:-1]])
            self.optimism += optimism * len(rows[number]) / len(residuals)
        self.smooth = np.array(lines)

    def sample(self, shifts: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Tables for a `BrokenLineDraw`, and the standard deviations that residuals have been divided by.

        `shifts` says how far each draw of the regression moves each stratum's mean. That is the same uncertainty as
        the one in the residuals' mean. So a draw of the histogram is tilted to have moved as far, and is then centred.
        """
        is_mirrored, lines, variances = mirrored(self.weights, len(shifts), random), [], np.zeros(len(shifts))
        for number, (both, size) in enumerate(zip(self.concentrations, self.sizes[:, 0], strict=True)):
            typical = both.T @ [1 - self.weights[number] / 2, self.weights[number] / 2] + _LEAST_ROWS
            floor = _FLOOR * np.minimum(typical, 1 / _FLOOR)
            masses = floor + random.gamma(np.maximum(both - floor, 0)[is_mirrored[:, number].astype(int)])
            chances, values = self._quadrature(*self._line(typical[None], self.slopes))
            ends = [0, *range(2, len(typical) + 1)]  # each tail is in two pieces
            means = np.add.reduceat((chances * values).sum(axis=2)[0], ends) * typical.sum() / typical
            wanted = np.exp(shifts[:, number]) if self.is_ratio else shifts[:, number]
            scores, heights = self._line(_tilted(masses, means, wanted) * typical.sum() + _LEAST_ROWS, self.slopes)
            chances, values = self._quadrature(scores, heights)
            mean = np.einsum("dcn,dcn->d", chances, values)
            variances += size * (np.einsum("dcn,dcn,dcn->d", chances, values, values) - mean**2)
            heights = heights - (np.log(mean) if self.is_ratio else mean)[:, None]
            lines.append(np.stack([scores[:, 1:-1], heights[:, 1:-1]], axis=1))
        tables, scales = np.stack(lines, axis=1), np.sqrt(variances / self.sizes.sum())
        tables[:, :, 1] /= 1.0 if self.is_ratio else scales[:, None, None]
        return tables, scales

    def _line(self, masses: np.ndarray, slopes: Sequence[float] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores and the heights, at the knots and beyond them."""
        scores = ndtri(masses.cumsum(axis=1)[:, :-1] / masses.sum(axis=1, keepdims=True))
        low, high = self.knots[0] - slopes[0] * _BEYOND[::-1], self.knots[-1] + slopes[1] * _BEYOND
        scores = np.hstack([scores[:, :1] - _BEYOND[::-1], scores, scores[:, -1:] + _BEYOND])
        return scores, np.concatenate([low, self.knots, high])[None]

    def _quadrature(self, scores: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gauss's chances and values in each piece of the lines."""
        places, widths = (_NODES + 1) / 2, np.diff(scores)[..., None]
        chances = np.exp(-0.5 * np.square(scores[:, :-1, None] + widths * places)) * widths * _WEIGHTS
        values = heights[:, :-1, None] + np.diff(heights)[..., None] * places
        return chances / np.sqrt(8 * np.pi), np.broadcast_to(np.exp(values) if self.is_ratio else values, chances.shape)


def untied(residuals: np.ndarray) -> np.ndarray:
    """Ties become narrow heaps, which have a density."""
    size = np.median(np.abs(residuals)) or residuals.std()
    return residuals + max(1e-4 * size, 1e-8 * np.abs(residuals).max(), 1e-9) * np.random.default_rng(0).normal(
        size=len(residuals)
    )


def _chances(below: np.ndarray, total: float = 1.0) -> np.ndarray:
    return np.diff(below, prepend=0, append=total)


def _below(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """How many are below each knot. One that is on it counts half."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / 2


def _knots(residuals: np.ndarray, rows: Sequence[np.ndarray]) -> np.ndarray:
    """Some quantiles, and then each place where a stratum's empirical CDF strays from the line by more than chance."""
    ordered, last = np.sort(residuals), len(residuals) - 1

    def ranks(cells: int) -> np.ndarray:
        return np.rint(last * np.sin(np.linspace(0, np.pi / 2, cells + 1)) ** 2)

    first = ranks(int(np.clip(np.sqrt(last), 1, _CELLS)))
    tails = np.rint(first[1] / 4.0 ** np.arange(1, 10))
    first = np.concatenate([first, tails[tails >= 3], last - tails[tails >= 3]])
    gaps = np.argsort(np.diff(ordered))[-_MOST_KNOTS:]
    candidates = np.unique(np.concatenate([first, ranks(_CANDIDATES), gaps, gaps + 1])).astype(int)
    places, is_knot = ordered[candidates], np.isin(candidates, first)
    sizes = np.array([len(own) for own in rows])[:, None] + 1.0
    below = np.array([_below(residuals[own], places) for own in rows]) + 0.5
    scores, least = ndtri(below / sizes), np.sqrt(np.log(len(rows) / 0.05) / 2)  # of Kolmogorov's statistic
    while is_knot.sum() < min(_MOST_KNOTS, len(places)):
        knots = np.flatnonzero(is_knot)
        cell = np.minimum(is_knot.cumsum(), len(knots) - 1)
        line = np.array([np.interp(places, places[knots], own[knots]) for own in scores])
        errors = np.abs(sizes * ndtr(line) - below)
        errors[errors < least * np.sqrt(below[:, knots[cell]] - below[:, knots[cell - 1]] + 1)] = 0
        if not errors.any():
            break
        is_knot[(errors / np.sqrt(below * (1 - below / sizes) + 1)).max(axis=0).argmax()] = True
    return places[is_knot]


def _tilted(masses: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Chances that are exponentially tilted to the wanted means, within reason, by Newton's method with bisection."""
    chances = masses / masses.sum(axis=1, keepdims=True)
    spread = np.sqrt(np.mean(chances @ values**2 - (chances @ values) ** 2))
    values, wanted = values / spread, wanted / spread
    tilt, low, high = np.zeros(len(masses)), np.full(len(masses), -3.0), np.full(len(masses), 3.0)
    for _ in range(12):
        excess = (mean := chances @ values) - wanted
        if np.abs(excess).max() < 1e-5:
            break
        low, high = np.where(excess < 0, tilt, low), np.where(excess > 0, tilt, high)
        tilt = tilt - excess / np.maximum(chances @ values**2 - mean**2, 1e-9)
        tilt = np.where((low <= tilt) & (tilt <= high), tilt, (low + high) / 2)
        logs = tilt[:, None] * values
        chances = masses * np.exp(logs - np.maximum(logs[:, :1], logs[:, -1:]))
        chances /= chances.sum(axis=1, keepdims=True)
    return chances
