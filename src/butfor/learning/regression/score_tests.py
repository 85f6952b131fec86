"""Score tests (Rao, 1948) on a fit's residuals, for terms that are too many for the default basis to have them all."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from butfor.learning.regression.bases import CURVES_IN_SURFACES, Extra, Input, Smooth, cuts

_FALSE_ALARMS = 0.05  # the chance that residuals with no pattern call for any term
_LEAST_SHARE = 0.002  # of the residuals' variance; with many rows, even a negligible term is significant
_COLUMNS_AT_ONCE, _WIDEST = 60, 160  # of a round's terms and of one term, to keep the next fit quick
_MOST_SINGLES = 1000  # the tests cost the square of this for each row


class _Test(NamedTuple):
    extra: Extra
    width: int
    score: float  # the sum of its columns' squared scores, which is about chi-squared by chance

    @property
    def excess(self) -> float:
        return self.score - self.width


def called_for(basis: Smooth, inputs: Sequence[Input], residuals: Sequence[np.ndarray]) -> list[Extra]:
    """The most significant terms, allowing for unequal variances. `inputs` hold the residuals' rows."""
    tests = [test for left in residuals for test in (*_products(basis, inputs, left), *_steps(inputs, left))]
    found, width = list[Extra](), 0
    for test in sorted(tests, key=lambda test: -test.excess / test.width**0.5):
        is_significant = chdtrc(test.width, test.score) * len(tests) < _FALSE_ALARMS
        is_new = test.extra not in (*basis.extras, *found)
        if is_significant and is_new and test.excess > _LEAST_SHARE * len(residuals[0]) and width <= _COLUMNS_AT_ONCE:
            found.append(test.extra)
            width += test.width
    return found


def _products(basis: Smooth, inputs: Sequence[Input], residuals: np.ndarray) -> Iterator[_Test]:
    """For each pair of inputs, a test of their lines' products, and one of their curves' too."""
    is_narrow = len(inputs) * (1 + CURVES_IN_SURFACES) <= _MOST_SINGLES
    depths = (0, CURVES_IN_SURFACES) if is_narrow else (0,)
    read = [column for at in range(len(inputs)) for column in basis.own_columns(at, depths[-1])]
    if len(read) > _MOST_SINGLES:
        return
    singles = basis.singles(*(one.observed for one in inputs))[read]
    weighted = singles * residuals
    squares = _squared(weighted @ singles.T, np.square(weighted) @ np.square(singles).T)
    for depth in depths:
        places = [np.searchsorted(read, basis.own_columns(at, depth)) for at in range(len(inputs))]
        for first, second in itertools.combinations(range(len(inputs)), 2):
            block = squares[places[first][:, None], places[second]].ravel()
            names = frozenset([inputs[first].name, inputs[second].name])
            if len(block) <= _WIDEST and not basis.has_products(first, second, depth):
                yield _Test(Extra(names, depth), len(block), block.sum())


def _steps(inputs: Sequence[Input], residuals: np.ndarray) -> Iterator[_Test]:
    """For each number, a test of its intervals. They show thresholds, and numbers that are only codes."""
    for one in inputs:
        if one.is_number and len(own := cuts(one.observed)):
            intervals = np.searchsorted(own, one.observed)
            sums = np.bincount(intervals, residuals), np.bincount(intervals, residuals**2)
            yield _Test(Extra(frozenset([one.name])), len(own) + 1, _squared(*sums).sum())


def _squared(scores: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.square(scores) / np.maximum(variances, 1e-300)
