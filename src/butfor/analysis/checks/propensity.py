"""The propensity score (Rosenbaum and Rubin, 1983), by the logistic regression that `from_graph` uses."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy import special

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.regressors import ColumnBasis, Regressors, spline_size, with_constant
from butfor.core.data.columns import Rows, subsample
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.features import Basis, Feature
from butfor.learning.regression.glm import Regression
from butfor.utils.backend import NUMPY, Array, Backend

_MOST_ROWS = 5000  # in the arm and outside it; more would not change a verdict on overlap
_MOST_LABELLED, _ROUNDS = 200_000, 30  # rows and steps, for the effects of many labels
_MOST_PRODUCTS = 28  # all the pairs of eight causes
_ROWS_PER_SLOPE = 5  # with fewer, least squares gives a row's own dose away, and the arms would seem far apart
_SPREAD = 3.0  # of each feature; at 1, the prior shrinks away the extreme scores that show poor overlap

Blocks = list[tuple[str, np.ndarray]]  # columns that share a prior scale, each with its family


class Propensity:
    """The probability that a row is in `arm`, given its `causes`."""

    def __init__(self, treatment: Treatment, causes: Sequence[str], usable: np.ndarray, arm: np.ndarray) -> None:
        data, sides = treatment.data, (usable & arm, usable & ~arm)
        chosen = [subsample(side, _MOST_ROWS) for side in sides]
        positions, rarer = np.concatenate(chosen), min(map(len, chosen))
        self.regressors = Regressors(data, causes, positions, spline_size(4 * rarer, len(causes), 4))
        self.products = min(rarer // 20, _MOST_PRODUCTS)
        self.dose: tuple[np.ndarray, ColumnBasis] | None = None
        blocks, hits = self._blocks(data.rows, positions), arm[positions].astype(float)
        matrix = _matrix(blocks)
        if not treatment.has_levels and len(matrix) >= _ROWS_PER_SLOPE * matrix.shape[1]:
            # The probability of being near a dose is a curve in the row's expected dose.
            slopes = np.linalg.lstsq(matrix.T @ matrix, matrix.T @ treatment.values[positions], rcond=1e-12)[0]
            self.dose = slopes, ColumnBasis(expected := matrix @ slopes, False, 4)
            blocks.append(("dose", self.dose[1](expected)))
            matrix = _matrix(blocks)
        self.basis = _Standardised(blocks, matrix)
        design = Design(self.basis, [matrix], len(hits))
        regression = Regression(design, hits, "logit", ())
        regression.learn(design, hits)
        self.slopes = regression.coefficients(regression.mode.mean)
        kept = [len(rows) / side.sum() for rows, side in zip(chosen, sides, strict=True)]
        self.slopes[0] -= np.log(kept[0] / kept[1])  # case-control sampling shifts only the intercept
        self.labels: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for name in self.regressors.factors:
            every = subsample(usable, _MOST_LABELLED)
            held, codes = np.unique(data.rows.columns[name].values[every], return_inverse=True)
            self.labels[name] = held, _random_intercepts(codes, arm[every], self._log_odds(data.rows, every))

    def _blocks(self, rows: Rows, positions: np.ndarray) -> Blocks:
        parts = [basis.split(values) for _, basis, values in self.regressors.elements(rows, positions)]
        products = islice(self.regressors.products(rows, positions, 2), self.products)
        blocks = [("lines", np.empty((len(positions), 0)))]
        blocks += [("lines", lines) for lines, _ in parts] + [("curves", curves) for _, curves in parts]
        blocks += [("products", product[:, None]) for product in products]
        if self.dose:
            slopes, basis = self.dose
            blocks.append(("dose", basis(_matrix(blocks) @ slopes)))
        return blocks

    def _log_odds(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        found = self.basis.evaluate(NUMPY, _matrix(self._blocks(rows, positions))) @ self.slopes
        for name, (held, effects) in self.labels.items():
            values = rows.columns[name].values[positions]
            places = np.minimum(np.searchsorted(held, values), len(held) - 1)
            found += np.where(held[places] == values, effects[places], 0.0)
        return found

    def __call__(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        return special.expit(np.clip(self._log_odds(rows, positions), -30, 30))


def _random_intercepts(codes: np.ndarray, hits: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each label's log odds beyond the `offsets`, shrunk by penalised quasi-likelihood (Breslow and Clayton, 1993)."""
    effects, centre, variance = np.zeros(codes.max() + 1), 0.0, 1.0
    for _ in range(_ROUNDS):
        chances = special.expit(offsets + effects[codes])
        precisions = np.bincount(codes, chances * (1 - chances)) + 1 / variance
        effects += np.clip((np.bincount(codes, hits - chances) - (effects - centre) / variance) / precisions, -1, 1)
        centre, variance = effects.mean(), effects.var() + np.mean(1 / precisions)
    return effects


def _matrix(blocks: Blocks) -> np.ndarray:
    return with_constant(*(block for _, block in blocks))


class _Standardised(Basis):
    """Rescales its one input, which is the `matrix` of some blocks."""

    def __init__(self, blocks: Blocks, matrix: np.ndarray) -> None:
        self.features = [Feature("1")]
        for group, (family, block) in enumerate(blocks):
            self.features += [Feature("", frozenset([0]), family, str(group), 1 / _SPREAD)] * block.shape[1]
        self.means, self.sizes = matrix.mean(axis=0), matrix.std(axis=0) / _SPREAD
        self.means[0], self.sizes[self.sizes == 0] = 0.0, 1.0

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return (arrays[0] - self.means) / self.sizes
