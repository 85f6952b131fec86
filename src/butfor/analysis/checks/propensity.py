"""The chance that a row is in an arm, from a logistic regression that shrinks as far as the rows ask."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy import special

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.regressors import Basis, Design, spline_size, with_constant
from butfor.core.data.columns import Rows, subsample

_MOST_ROWS = 5000  # on each side
_MOST_PRODUCTS = 28
_MOST_STEPS = 40


class Propensity:
    def __init__(self, treatment: Treatment, causes: Sequence[str], usable: np.ndarray, arm: np.ndarray) -> None:
        data, sides = treatment.data, (usable & arm, usable & ~arm)
        chosen = [subsample(side, _MOST_ROWS) for side in sides]
        positions, rarer = np.concatenate(chosen), min(map(len, chosen))
        self.design = Design(data, causes, positions, spline_size(4 * rarer, len(causes), 4))
        self.products = min(rarer // 20, _MOST_PRODUCTS)
        self.dose: tuple[np.ndarray, Basis] | None = None
        if not treatment.has_levels:  # being near a dose rises and falls with the dose that a row is expected to get
            matrix = with_constant(self._features(data.rows, positions))
            slopes = np.linalg.lstsq(matrix.T @ matrix, matrix.T @ treatment.values[positions], rcond=1e-12)[0]
            self.dose = slopes, Basis(matrix @ slopes, False, 4)
        features = self._features(data.rows, positions)
        self.centre, self.scale = features.mean(axis=0), np.where(features.std(axis=0) > 0, features.std(axis=0), 1)
        self.slopes = _logistic(with_constant((features - self.centre) / self.scale), arm[positions])
        kept = [len(rows) / side.sum() for rows, side in zip(chosen, sides, strict=True)]
        self.slopes[0] -= np.log(kept[0] / kept[1])  # choosing rows by their side shifts only the intercept

    def _features(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        products = islice(self.design.products(rows, positions, 2), self.products)
        matrix = np.column_stack([self.design.matrix(rows, positions), *products])
        return np.hstack([matrix, self.dose[1](with_constant(matrix) @ self.dose[0])]) if self.dose else matrix

    def __call__(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        features = (self._features(rows, positions) - self.centre) / self.scale
        return special.expit(np.clip(self.slopes[0] + features @ self.slopes[1:], -30, 30))


def _logistic(matrix: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Newton's steps, with a ridge that MacKay's update moves towards the likeliest one."""
    slopes, ridge = np.zeros(matrix.shape[1]), 1.0
    slopes[0] = special.logit(hits.mean())
    shrunk = np.arange(len(slopes)) > 0

    def loss(slopes: np.ndarray) -> float:
        odds = matrix @ slopes
        return np.logaddexp(0, odds).sum() - odds[hits].sum() + ridge * (slopes[1:] @ slopes[1:]) / 2

    for _ in range(_MOST_STEPS):
        chances = special.expit(matrix @ slopes)
        weighted = matrix * np.sqrt(chances * (1 - chances))[:, None]
        covariance = np.linalg.inv(weighted.T @ weighted + np.diag(ridge * shrunk + 1e-9))
        gradient = matrix.T @ (hits - chances) - ridge * shrunk * slopes
        step, before = covariance @ gradient, loss(slopes)
        while loss(slopes + step) > before + 1e-9:
            step /= 2
        slopes = slopes + step
        determined = (1 - ridge * np.diag(covariance))[shrunk].sum()
        ridge = float(np.clip(determined / (slopes[1:] @ slopes[1:] + 1e-12), 0.05, 1e4))
        if gradient @ step < 0.05:
            break
    return slopes
