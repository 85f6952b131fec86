"""How large a regression's residuals are from row to row, and whether they could be normal."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.features import Feature
from butfor.learning.regression.horseshoe import NormalPosterior, Prior, Quadratic

_STEPS = 7  # of Fisher scoring; the variances need only be rough
LOG_VARIANCE_REACH = 7.0  # either way from the typical row's, so that a far row's variance stays finite
_NOT_NORMAL = 14.0  # the statistic of Jarque and Bera (1980), which normal residuals exceed once in 1,000


class Variances(NamedTuple):
    """The features times `coefficients` are the log variance, less its mean."""

    coefficients: np.ndarray
    are_unequal: bool  # whether the data show beyond doubt that the variances differ

    def of(self, design: Design) -> np.ndarray:
        return np.exp(np.clip(design.times(self.coefficients), -LOG_VARIANCE_REACH, LOG_VARIANCE_REACH))


def variances(design: Design, squares: np.ndarray, mean: np.ndarray) -> Variances:
    """A gamma regression of squared residuals on each input's line and first curves, and on the `mean`'s predictor."""
    features = design.basis.features
    alone = [at for at, feature in enumerate(features) if len(feature.inputs) == 1 and feature.family != "steps"]
    chosen = [at for at in alone if features[at].weight > 0.3]
    size = design.times(mean * (np.arange(len(mean)) > 0)).std()
    if features[0].inputs or not chosen or not size or squares.mean() < 1e-9 or design.count < 12:
        return Variances(np.zeros(len(features)), False)
    identity = np.eye(len(features))
    shrunk = [
        features[at]._replace(family=features[at].family or "lines", group=str(features[at].inputs)) for at in chosen
    ]
    shrunk.append(Feature("", frozenset([0]), "mean", weight=3.0))
    projection = np.column_stack([identity[:, [0, *chosen]], mean * (1 - identity[0]) / size])
    small, squares = design.projected(projection), squares / squares.mean()
    mode, logs = NormalPosterior(Prior([features[0], *shrunk], 2.0)), np.zeros(design.count)
    gram = small.gram()
    for _ in range(_STEPS):
        excess, start = squares * np.exp(-logs) - 1, mode.mean
        kurtosis = max(np.mean(excess**2), 2.0)
        mode.tune(Quadratic(start, small.sums(excess) / kurtosis, gram / kurtosis), 2)
        moves = small.times(mode.mean - start)
        mode.mean = start + (mode.mean - start) * 1.5 / max(np.quantile(np.abs(moves), 0.99), 1.5)
        logs = np.clip(small.times(mode.mean), -2 * LOG_VARIANCE_REACH, 2 * LOG_VARIANCE_REACH)
    gain = 2 * np.sum(squares - squares * np.exp(-logs) - logs) / kurtosis
    coefficients = projection @ mode.mean - identity[0] * logs.mean()
    return Variances(coefficients, bool(gain > 3 * mode.freedom + 8))


def look_normal(residuals: np.ndarray) -> bool:
    standard = (residuals - residuals.mean()) / (residuals.std() or 1.0)
    return len(standard) * (np.mean(standard**3) ** 2 / 6 + (np.mean(standard**4) - 3) ** 2 / 24) < _NOT_NORMAL
