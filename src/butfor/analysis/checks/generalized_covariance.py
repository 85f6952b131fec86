"""A test of conditional independence: the covariances of what the given columns leave unexplained in two others.

This is the generalised covariance measure of Shah and Peters (2020), over a few functions of each column. It is biased
only by the product of the two regressions' errors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from butfor.analysis.checks.regressors import ColumnBasis, Regressors, extended, spline_size
from butfor.analysis.checks.training_data import Data, complete
from butfor.core.data.columns import subsample
from butfor.learning.regression.least_squares import LeastSquares, residuals

_LEAST_SPARE_ROWS = 20  # beyond the regressors, for the statistic to be near chi-squared
_MOST_PRODUCTS = 80  # of the given columns; a regression costs the square of its width
_MOST_LEVELS = 8  # of a column under test: the rarer ones share one


class Association(NamedTuple):
    strength: float  # the largest partial correlation between functions of the two columns, less its bias
    p_value: float
    rows: int


class Tester:
    def __init__(self, data: Data) -> None:
        self.data = data
        self._functions: dict[str, np.ndarray] = {}

    def against(self, name: str, others: Sequence[str], given: Sequence[str]) -> Iterator[Association | None]:
        """The test of one column against each of the others, or None where too few rows have them all."""
        rows = self.data.rows
        positions = subsample(complete(rows, [name, *given]))
        if len(positions) <= _LEAST_SPARE_ROWS:
            yield from [None] * len(others)
            return
        design = Regressors(self.data, given, positions, spline_size(len(positions), len(given), 48))
        factors = list(design.factors.values())
        levels = LeastSquares(np.empty((len(positions), 0)), factors)
        space, own = self._explained(name, design, levels, positions)
        freedom = np.maximum(1 - np.einsum("ij,ij->i", space, space) - levels.leverage, 0.05)
        functions = [self._functions_of(other)[positions] for other in others]
        ends = np.cumsum([block.shape[1] for block in functions])[:-1]
        theirs = np.split(residuals(space, levels.within(np.hstack(functions))), ends, axis=1)
        mine = residuals(space, levels.within(own))
        for other, block, left in zip(others, functions, theirs, strict=True):
            seen = complete(rows, [other])[positions]
            spare = int(seen.sum()) - space.shape[1] - levels.rank
            if spare < _LEAST_SPARE_ROWS:
                yield None
            elif seen.all():
                yield _dependence(mine, left, freedom, spare)
            else:
                both = _residuals_within(space, factors, np.hstack([own, block]), seen)
                spread = np.maximum(1 - (1 - freedom[seen]) / seen.mean(), 0.05)
                yield _dependence(both[:, : own.shape[1]], both[:, own.shape[1] :], spread, spare)

    def _explained(
        self, name: str, design: Regressors, levels: LeastSquares, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The regressors, and the functions of the column that are tested: its levels, or its residual and spread."""
        data, count = self.data, len(positions)
        products = islice(design.products(data.rows, positions, 5), min(count // 15, _MOST_PRODUCTS))
        additive = extended(np.empty((count, 0)), list(design.matrix(data.rows, positions).T), levels)
        space = extended(additive, list(products), levels)
        values = data.rows.columns[name].values[positions].astype(float)
        basis = ColumnBasis(values, data.is_labelled(name), 1)
        if basis.has_levels:
            own = basis(values)[:, :_MOST_LEVELS]
            guesses = [own - residuals(additive, levels.within(own))]
        else:
            own = np.column_stack([(values - basis.centre) / basis.scale, special.ndtri((1 + _ranks(values)) / 2)])
            guesses = [
                one - residuals(on, levels.within(one)) for one, on in ((own[:, :1], space), (own[:, 1:], additive))
            ]
        if design.names:  # a link function, or a spread that follows the mean, is a curve in a first guess
            size = spline_size(count, 2 * own.shape[1], 8)
            curves = [ColumnBasis(guess, False, size)(guess) for guess in np.hstack(guesses).T]
            space = extended(space, curves, levels)
        if basis.has_levels:
            return space, own
        left = residuals(space, levels.within(own[:, 0]))
        left = np.clip(left, *np.quantile(left, [0.01, 0.99]))
        return space, np.column_stack([left, np.abs(left)]) / (left.std() if left.std() > 1e-7 else np.inf)

    def _functions_of(self, name: str) -> np.ndarray:
        """Indicators of a column's levels, or the first three powers of its rank."""
        if name not in self._functions:
            values, seen = self.data.rows.columns[name].values.astype(float), complete(self.data.rows, [name])
            basis, rank = ColumnBasis(values[seen], self.data.is_labelled(name), 3), np.zeros(len(values))
            rank[seen] = _ranks(values[seen])
            powers = np.column_stack([rank, rank * rank, rank * rank * rank])
            self._functions[name] = basis(values)[:, :_MOST_LEVELS] if basis.has_levels else powers
        return self._functions[name]


def _ranks(values: np.ndarray) -> np.ndarray:
    """From -1 to 1, with ties at their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((2 * counts.cumsum() - counts) / len(values) - 1)[places]


def _residuals_within(space: np.ndarray, factors: list[np.ndarray], values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Residuals in the seen rows, from the regression on those rows alone."""
    if factors:
        return LeastSquares(space[seen], [factor[seen] for factor in factors]).residuals(values[seen])
    space = np.column_stack([space, np.full(len(space), len(space) ** -0.5)])
    lost = space[~seen]
    gram = (1 + 1e-9) * np.eye(space.shape[1]) - lost.T @ lost
    return (values - space @ np.linalg.solve(gram, space.T @ (values * seen[:, None])))[seen]


def _whitened(left: np.ndarray) -> np.ndarray:
    """Orthonormal residuals, without the directions that the regression has explained in full."""
    spectrum, directions = np.linalg.eigh(left.T @ left)
    kept = spectrum > 1e-7 * len(left)
    return left @ (directions[:, kept] / np.sqrt(spectrum[kept]))


def _dependence(first: np.ndarray, second: np.ndarray, freedom: np.ndarray, spare: int) -> Association:
    """`freedom` is one minus each row's leverage, and `spare` the rows beyond the regressors."""
    first, second = _whitened(first), _whitened(second)
    correlations = first.T @ second
    if not correlations.size:
        return Association(0.0, 1.0, len(first))
    products = ((first / np.sqrt(freedom)[:, None])[:, :, None] * second[:, None, :]).reshape(len(first), -1)
    scores = correlations.ravel()
    # The first variance fails where the spreads differ by row, and the second where two rare levels seldom meet.
    statistic = min(spare * scores @ scores, scores @ np.linalg.pinv(products.T @ products, hermitian=True) @ scores)
    strength = np.sqrt(max(np.linalg.norm(correlations, 2) ** 2 - scores.size / spare, 0.0))
    return Association(float(strength), float(special.chdtrc(scores.size, statistic)), len(first))
