"""Finds the numbers that act as codes: those whose values each have an effect, which no curve in them follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.data.columns import subsample
from butfor.learning.regression.found_terms import Found
from butfor.learning.regression.kinds import TrainingSample
from butfor.learning.regression.responses import ResponseModel

_RATIOS = 0.002 * 2.0 ** np.arange(14)  # of the effects' variance to the noise's; less than the first is negligible
_EVIDENCE = 3.0  # a log Bayes factor, which one column in 140 reaches by chance
_FEWEST_VALUES = 5  # the curves follow fewer
_FEWEST_REPEATS = 20  # rows whose value an earlier row has
_ROWS_AT_ONCE = 20_000
_DECIDED = 0.1  # a variance of Pearson's residuals, below which a rule gives the outcome and they are only its rounding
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


def residuals_of(
    sample: TrainingSample, name: str, inputs: Sequence[str], response: ResponseModel, searches: Sequence[Found]
) -> list[np.ndarray]:
    """Of each search, in all the complete rows, as a subsample splits small groups. They are zero in the others."""
    columns, found = sample.filled(name, *inputs), []
    rows = np.flatnonzero(np.all([sample.seen(one) for one in columns], axis=0))
    for (_, is_read, outcome), search in zip(response.targets(columns[name][rows]), searches, strict=False):
        found.append(np.zeros(sample.rows.count))
        index, target = search.predictor, search.target
        for start in range(0, len(outcome), _ROWS_AT_ONCE):
            own, seen = (array[start : start + _ROWS_AT_ONCE] for array in (rows[is_read], outcome))
            weights, left = replace(target, outcome=(seen - target.centre) / target.unit).linearised(
                index.of([columns[one][own] for one in inputs])
            )
            found[-1][own] = np.sqrt(weights) * left
        if target.link == "logit" and np.mean(found[-1][rows] ** 2) < _DECIDED:
            found[-1][:] = 0
    return found


def codes_among(
    numbers: Mapping[str, np.ndarray], residuals: Sequence[np.ndarray], of_treatments: Sequence[np.ndarray]
) -> list[str]:
    """Those for whose values' effects the marginal likelihood calls, in residuals that are zero in rows not read.

    Effects too faint to show in either the outcome or a treatment still confound, and show in their sum or difference.
    """
    own, others = ([_standard(left) for left in some if left.any()] for some in (residuals, of_treatments))
    series = [*own, *(left + sign * other for left in own[:1] for other in others for sign in (1, -1))]
    needed = _EVIDENCE + np.log(len(numbers) * (1 + len(series)) / 2)
    places, found = {name: np.unique(values, return_inverse=True)[1] for name, values in numbers.items()}, []
    while series and places:
        gains = {name: max(_gain(places[name], left) for left in series) for name in places}
        if gains[best := max(gains, key=gains.__getitem__)] < needed:
            break
        # The others may only echo it.
        found.append(best)
        series = [_within(places[best], left) for left in series]
        del places[best]
    return found


def _within(places: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    is_read = residuals != 0
    means = np.bincount(places, residuals) / np.maximum(np.bincount(places, is_read), 1)
    return is_read * (residuals - means[places])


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
