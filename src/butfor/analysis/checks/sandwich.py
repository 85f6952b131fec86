"""The confidence interval of an estimate that is a sum over rows, whatever their variances (White, 1980)."""

from __future__ import annotations

import numpy as np
from scipy import special

from butfor.learning.regression.groups import freedom_of
from butfor.learning.regression.least_squares import summing


def margin(
    influences: np.ndarray,
    contrast: np.ndarray,
    leverage: np.ndarray,
    groups: np.ndarray | None,
    level: float,
    space: np.ndarray | None = None,
) -> float:
    """Half its width, by HC2 or, with `groups`, by CR3 in the direction of each group's mean.

    The estimate weighs the outcomes by `contrast`. `space` spans the other regressors, which are centred.
    """
    if groups is None:
        codes, variance = np.arange(len(contrast)), np.sum(influences**2 / np.maximum(1 - leverage, 1e-3))
    else:
        _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        own = np.bincount(codes, contrast**2) / (contrast @ contrast) + sizes / len(codes)
        if space is not None:
            own += np.square(summing(codes, np.ones(len(codes))) @ space).sum(axis=1) / sizes
        moves = np.bincount(codes, influences) / np.maximum(1 - own, 0.05)
        variance = moves @ moves * (1 - 1 / len(sizes)) if len(sizes) > 2 else np.inf
    return float(special.stdtrit(freedom_of(codes, contrast), (1 + level) / 2) * np.sqrt(variance))
