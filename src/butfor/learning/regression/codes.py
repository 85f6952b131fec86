"""Finds the numbers that act as codes: those whose values each have an effect, which no curve in them follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from butfor.core.data.columns import subsample
from butfor.learning.regression.kinds import TrainingSample

_RATIOS = 0.002 * 2.0 ** np.arange(14)  # of the effects' variance to the noise's; less than the first is negligible
_EVIDENCE = 3.0  # a log Bayes factor, which one column in 140 reaches by chance
_FEWEST_VALUES = 5  # the curves follow fewer
_FEWEST_REPEATS = 20  # rows whose value an earlier row has
_FAR = 4.0  # standard deviations, at which residuals are clipped so that two outliers do not make a code


def repeating(sample: TrainingSample, names: Sequence[str]) -> list[str]:
    """The numbers that could be codes. Fractions must repeat more often than rounding a measurement makes them."""
    found = []
    for name in names:
        domain, values = sample.kinds[name].domain, sample.observed(name)
        if domain.ordered and not domain.labelled:
            is_whole = not (values[:100] % 1).any()
            values = values if is_whole else values[subsample(np.ones(len(values), bool))]
            distinct = len(np.unique(values))
            if _FEWEST_VALUES <= distinct <= (len(values) - _FEWEST_REPEATS if is_whole else 0.6 * len(values)):
                found.append(name)
    return found


def codes_among(
    numbers: Mapping[str, np.ndarray], residuals: Sequence[np.ndarray], of_treatments: Sequence[np.ndarray]
) -> list[str]:
    """Those for whose values' effects the marginal likelihood calls, in residuals that are zero in rows not read.

    Effects too faint to show in either the outcome or a treatment still confound, and show in their sum or difference.
    """
    own, others = ([_standard(left) for left in some if left.any()] for some in (residuals, of_treatments))
    series = [*own, *(left + sign * other for left in own[:1] for other in others for sign in (1, -1))]
    needed = _EVIDENCE + np.log(max(len(numbers), 1) * (1 + len(series)) / 2)
    places = {name: np.unique(values, return_inverse=True)[1] for name, values in numbers.items()}
    gains = {name: max((_gain(places[name], left) for left in series), default=0.0) for name in numbers}
    # The weaker may only echo the strongest, and are tested again once that is absorbed.
    return [name for name, gain in gains.items() if gain > max(needed, max(gains.values()) / 4)]


def _standard(residuals: np.ndarray) -> np.ndarray:
    is_read = residuals != 0
    clipped = np.clip(residuals[is_read] / np.sqrt(np.mean(residuals[is_read] ** 2)), -_FAR, _FAR)
    found = np.zeros(len(residuals))
    found[is_read] = (clipped - clipped.mean()) / (clipped.std() or 1.0)
    return found


def _gain(places: np.ndarray, residuals: np.ndarray) -> float:
    """In log marginal likelihood, from a normal effect for each place, with the best of some variances."""
    counts, sums, total = np.bincount(places, residuals != 0), np.bincount(places, residuals), residuals @ residuals
    pooled = 1 + _RATIOS[:, None] * counts
    left = 1 - _RATIOS * (sums**2 / pooled).sum(axis=1) / max(total, 1e-300)
    return float(np.max(-counts.sum() * np.log(left) - np.log(pooled).sum(axis=1)) / 2)
