"""The reference distribution of a count in each stratum: the semiparametric GLM of Rathouz and Gao (2009).

Its cells have weights, whose gamma prior is centred on a negative binomial. The mean regression is taken as it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, gammaln, softmax

from butfor.core.terms.tabled_draws import TiltedCounts, cell_means
from butfor.learning.regression.strata import Pooling, mirrored, smoothed, widening
from butfor.utils.backend import NUMPY

_SINGLE_COUNTS, _MOST_CELLS, _MOST_HEAPS = 48, 128, 32  # counts that have a cell each; wider cells; and heaps in those
_LARGEST, _LEAST_HEAP = 10_000, 0.03  # of amounts that are taken as counts, and the share of rows that calls for it
_FEWEST_IN_A_HEAP = 8  # rows beyond that share, as a few of a small table are alike by chance
_TILT_STEP = 0.4  # standard deviations; mixing two tilts so far apart adds 3% to a variance
_BLOCK_ROWS = 4  # seen or expected, for each stratum, in a run of cells that share a weight
_PRIOR_ROWS = 2.0  # what the prior is worth
_LEAST_INFORMATION = 0.05  # as a share of a multinomial's. A direction with less hardly moves any chance


class _Rows(NamedTuple):
    """A stratum's rows in bins of nearly equal means, and how many of them are in each cell."""

    means: np.ndarray
    counts: np.ndarray
    residuals: np.ndarray
    seen: np.ndarray


class _Fit(NamedTuple):
    """For each block of cells."""

    logs: np.ndarray  # of the weights
    expected: np.ndarray  # rows
    seen: np.ndarray  # rows, less those that the residuals' own sum accounts for
    information: np.ndarray


class CountShapes:
    def __init__(self, outcome: np.ndarray, means: np.ndarray, concentration: float | None) -> None:
        self.concentration = concentration or 1e6
        self.draw = _negative_binomial(outcome, self.concentration)
        self.read(outcome, means)

    def read(self, outcome: np.ndarray, means: np.ndarray) -> None:
        self.outcome, self.means = outcome, means
        self.cells = np.searchsorted(self.draw.starts, outcome, "right") - 1
        reached = np.sum(np.prod(self.draw.cells, axis=0), axis=1)
        self.bins = np.rint(4 * np.interp(means, reached, np.arange(len(reached)))).astype(int)

    def fit_prior(self) -> bool:
        """Whether the counts could be negative binomial. If not, a tilt only guesses how they move with the mean."""
        rows = np.arange(len(self.outcome))
        blocks = self._pooled(rows, 1)[0]
        _, expected, seen, _ = self._at(self._binned(rows), blocks, np.zeros(blocks.shape[1]))
        return bool(np.sum((seen - expected) ** 2 / (expected + 1)) < chdtri(len(seen), 0.001))

    def residuals(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Randomised quantile residuals (Dunn and Smyth, 1996), under one shape for these rows, and Pearson's."""
        blocks, fit = self._pooled(rows, 1)
        table, line = np.exp(blocks @ fit.logs)[None, None], np.zeros(1, int)
        mixture = self.draw.mixed(NUMPY, line, table, self.means[rows])
        low, high = (mixture.tails(self.outcome[rows] - less)[0] for less in (1, 0))
        means = self.means[rows]
        distances = (self.outcome[rows] - means) / np.sqrt(means + means**2 / self.concentration)
        return low + (high - low) * np.random.default_rng(0).random(len(rows)), distances

    def learn(self, rows: Sequence[np.ndarray], pooling: Pooling, is_new: bool) -> None:
        """Unless it `is_new`, the smooth table stays. One that followed imputations could grow to excuse any."""
        self.weights, self.fits = np.zeros(len(rows)), {}
        if is_new:
            self.smooth, self.optimism = np.empty((len(rows), len(self.draw.starts))), 0.0
        for leaf in range(pooling.leaves.max() + 1):
            members = np.flatnonzero(pooling.leaves == leaf).tolist()
            together = np.concatenate([rows[number] for number in members])
            blocks, pooled = self._pooled(together, len(members))
            for number in members:
                own, share = self._binned(rows[number]), (len(rows[number]) + 0.5) / (len(together) + 1)
                _, expected, seen, _ = self._at(own, blocks, pooled.logs)
                self.weights[number] = pooling.weight(number, seen, expected, share)
                extras = [0.0, np.maximum(2 * expected - seen, 0) - seen][: 1 + bool(self.weights[number])]
                self.fits[number] = blocks, [self._fitted(own, blocks, pooled.logs, extra) for extra in extras]
                if is_new:
                    scored = self._binned(together) if self.weights[number] > 0.5 else own
                    self.smooth[number], optimism = self._smoothed(scored, blocks)
                    self.optimism += optimism * len(rows[number]) / len(self.outcome)

    def _smoothed(self, rows: _Rows, blocks: np.ndarray) -> tuple[np.ndarray, float]:
        """One line of weights to score rows by, drawn towards the negative binomial."""
        logs, expected, seen, _ = self._at(rows, blocks, np.zeros(blocks.shape[1]))
        shares, optimism = smoothed(seen, expected + 1e-9)
        return np.exp(blocks @ self._fitted(rows, blocks, logs, shares * seen.sum() - seen).logs), optimism

    def sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Tables for `draw`.

        With one mean for all rows, the weights' posterior is gamma. Unequal means leave less information on its
        smoothest directions, which are widened to match.
        """
        is_mirrored = mirrored(self.weights, count, random)
        tables = np.empty((count, len(self.fits), len(self.draw.starts)))
        for number, (blocks, fits) in self.fits.items():
            for side, fit in enumerate(fits):
                chosen, prior = is_mirrored[:, number] == side, _prior(blocks) * np.exp(fit.logs)
                roots = np.sqrt(shapes := fit.expected + prior)
                shares, directions = np.linalg.eigh((fit.information + np.diag(prior)) / np.outer(roots, roots))
                stretch = directions * (np.clip(shares, _LEAST_INFORMATION, 1) ** -0.5 - 1) @ directions.T
                wider = widening(self.weights)[number]
                gammas = wider * random.gamma(shapes / wider, size=(chosen.sum(), len(shapes)))
                logs = np.log(gammas / shapes + 0.03) + np.clip((gammas / roots - roots) @ stretch / roots, -3, 3)
                tables[chosen, number] = np.exp(fit.logs + logs) @ blocks.T
        return tables

    def _binned(self, rows: np.ndarray) -> _Rows:
        bins, cells, means = self.bins[rows], self.cells[rows], self.means[rows]
        counts, totals, found = (np.bincount(bins, own) for own in (None, means, self.draw.cells[1][0, cells]))
        kept, seen = np.flatnonzero(counts), np.bincount(cells, minlength=len(self.draw.starts))
        return _Rows(totals[kept] / counts[kept], counts[kept], (found - totals)[kept], seen)

    def _pooled(self, rows: np.ndarray, strata: int) -> tuple[np.ndarray, _Fit]:
        """Which block each cell is in, as a matrix, and one fit to all the rows."""
        own, singles = self._binned(rows), np.eye(len(self.draw.starts))
        sizes = np.maximum(own.seen, self._at(own, singles, np.zeros(len(singles))).expected)
        block, held, members = 0, 0.0, list[int]()
        for size, left in zip(sizes, sizes[::-1].cumsum()[::-1], strict=True):
            if members and max(held, size) >= _BLOCK_ROWS * strata and left >= _BLOCK_ROWS * strata / 2:
                block, held = block + 1, 0.0
            held += size
            members.append(block)
        blocks = np.eye(block + 1)[members]
        return blocks, self._fitted(own, blocks, np.zeros(block + 1), 0.0)

    def _fitted(self, rows: _Rows, blocks: np.ndarray, logs: np.ndarray, extra: np.ndarray | float) -> _Fit:
        """By Fisher scoring, with `extra` rows seen in the blocks."""
        prior = _prior(blocks)
        for _ in range(40):
            fit = self._at(rows, blocks, logs)
            slope = np.maximum(fit.seen + extra, 0) - fit.expected + prior * (1 - np.exp(logs))
            slope -= (slope.sum() - prior * np.sum(1 - np.exp(logs))) * fit.expected / max(fit.expected.sum(), 1e-9)
            step = np.linalg.solve(fit.information + np.diag(prior * np.exp(logs) + 0.02 * fit.expected + 1e-3), slope)
            if step @ slope < 0.01:
                break
            logs = np.clip(logs + np.clip(step, -1.5, 1.5), -25, 25)
        return fit

    def _at(self, rows: _Rows, blocks: np.ndarray, logs: np.ndarray) -> _Fit:
        mixture = self.draw.mixed(NUMPY, np.zeros(1, int), np.exp(blocks @ logs)[None, None], rows.means)
        chances = mixture.of(mixture.chances, np.arange(len(blocks))[:, None]).T
        offsets = self.draw.cells[1][0] - rows.means[:, None]
        covariances, variances = (chances * offsets) @ blocks, np.sum(chances * offsets**2, axis=1) + 1e-9
        chances = chances @ blocks
        expected = rows.counts @ chances
        explained = chances.T * rows.counts @ chances + covariances.T * (rows.counts / variances) @ covariances
        seen = rows.seen @ blocks - rows.residuals / variances @ covariances
        return _Fit(logs, expected, seen, np.diag(expected) - explained)


def has_heap(values: np.ndarray) -> bool:
    """Whether they could be counts, and one other than zero is so common that `>` and `>=` differ there."""
    if values.min() < 0 or values.max() > _LARGEST or (values % 1).any():
        return False
    return bool(np.bincount(values.astype(int), minlength=2)[1:].max() > _LEAST_HEAP * len(values) + _FEWEST_IN_A_HEAP)


def _prior(blocks: np.ndarray) -> float:
    """The shape and the rate of each weight's."""
    return _PRIOR_ROWS / max(blocks.shape[1], 6)


def _negative_binomial(outcome: np.ndarray, concentration: float) -> TiltedCounts:
    starts = _starts(outcome.astype(int), concentration)
    widths = np.diff(starts, append=2 * starts[-1] - starts[-2])
    middles = cell_means(starts)
    logs = np.log(widths) + gammaln(middles + concentration) - gammaln(middles + 1) - gammaln(concentration)
    logs -= middles * np.log1p(concentration / max(outcome.mean(), 1e-3))
    tilts = [0.0]
    for end, sign in ((0, -1), (-1, 1)):  # until one end has all the mass, whatever the weights
        tilt = 0.0
        while (rest := np.delete(chances := softmax(logs + tilt * middles), end).sum()) > 1e-30:
            spread = np.sqrt(chances @ (middles - chances @ middles) ** 2)
            tilt += sign * min(_TILT_STEP / (spread + 1e-9), 0.5 if rest > 1e-6 else 5.0)
            tilts.append(tilt)
    return TiltedCounts(tuple(starts.tolist()), tuple(logs.tolist()), tuple(sorted(tilts)))


def _starts(outcome: np.ndarray, concentration: float) -> np.ndarray:
    """Cells that are narrow beside the spread of a count and of the column, and one for each heap."""
    top, step = int(outcome.max()), min(1.6 * len(outcome) ** -0.25, 0.35)
    while True:
        starts = list(range(min(top, _SINGLE_COUNTS) + 2))
        while (last := starts[-1]) < 2 * top + 10:
            starts.append(last + max(int(step * (1 + 2 * (last > top)) * np.sqrt(last + last**2 / concentration)), 1))
        if len(starts) <= _MOST_CELLS:
            break
        step *= 1.25
    levels = np.sin(np.linspace(0, np.pi / 2, 25)) ** 2
    found = np.union1d(starts, [*np.quantile(outcome, levels, method="nearest"), top + 1])
    values, counts = np.unique(outcome, return_counts=True)
    cells = np.searchsorted(found, values, "right") - 1
    even = (np.bincount(cells, counts)[cells]) / np.diff(found)[cells]
    excess = np.sqrt(counts) - np.sqrt(even)
    heaps = values[np.argsort(-excess)[: min(np.sum(excess > 1.5), _MOST_HEAPS)]]
    return np.union1d(found, np.concatenate([heaps, heaps + 1]))
