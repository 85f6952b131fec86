"""Columns as regressors, flexible enough to follow curves and free of the columns' units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, product

import numpy as np

from butfor.analysis.checks.training_data import MOST_LEVELS, Data
from butfor.core.data.columns import Rows
from butfor.learning.regression.least_squares import LeastSquares, orthonormal, residuals
from butfor.learning.regression.splines import Curve, curve_through

_FEW_VALUES = 6  # a number with no more is taken level by level
_FAR = 8.0  # standard deviations, at which a factor is clipped so that one outlier does not decide a product


class ColumnBasis:
    """Functions of one column, the simplest first: indicators of its levels, or a line and a natural cubic spline."""

    def __init__(self, values: np.ndarray, is_labelled: bool, size: int) -> None:
        values = values.astype(float)
        levels, counts = np.unique(values, return_counts=True)
        self.has_levels = is_labelled or len(levels) <= min(_FEW_VALUES, size + 1)
        self.levels = levels[np.argsort(-counts, kind="stable")][1:MOST_LEVELS]  # the rarer ones share one
        self.centre, self.scale = values.mean(), values.std() or 1.0
        # A value that many rows share, as zero earnings are, is often a state of its own.
        self.heaps = levels[(counts > 0.1 * len(values)) & (len(levels) > 4 * _FEW_VALUES and size > 1)][:1]
        self._values, self._size = values, size

    @cached_property
    def _curve(self) -> Curve:
        places = np.linspace(0, 1, self._size + 1)
        places = 0.5 * places + 0.25 * (1 - np.cos(np.pi * places))  # closer in the tails, where the rows are sparse
        edge = 0.2 / self._size**1.5
        knots = np.quantile(self._standard(self._values), edge + (1 - 2 * edge) * places)
        return curve_through(knots, self.centre, self.scale)

    def _standard(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) / self.scale

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.has_levels:
            return (values[:, None] == self.levels).astype(float)
        return np.column_stack([self._curve.columns(values).T, *(values == heap for heap in self.heaps)])

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The line or the levels, and then the other functions."""
        columns, lines = self(values), len(self.levels) if self.has_levels else 1
        return columns[:, :lines], columns[:, lines:]

    def powers(self, values: np.ndarray, most: int) -> list[tuple[int, np.ndarray]]:
        """The few functions that enter products with other columns, each with its degree."""
        if self.has_levels:
            return [(1, column) for column in self(values).T[:_FEW_VALUES]]
        line = np.clip(self._standard(values), -_FAR, _FAR)
        return [(degree, line**degree) for degree in range(1, most + 1)]


def _scalars(rows: Rows, name: str, positions: np.ndarray) -> list[np.ndarray]:
    """A column's values in some rows, for each of its elements."""
    return list(rows.columns[name].values[positions].reshape(len(positions), -1).T)


class Regressors:
    """Additive functions of some columns, which are laid out on training rows and can be read on any.

    Columns with many labels have no functions. They are `factors`, for a regression to absorb.
    """

    def __init__(self, data: Data, names: Sequence[str], positions: np.ndarray, size: int) -> None:
        self.factors = {name: data.rows.columns[name].values[positions] for name in names if data.has_many_labels(name)}
        self.names = names = [name for name in names if name not in self.factors]
        self.bases = [
            (name, ColumnBasis(values, data.is_labelled(name), size))
            for name in names
            for values in _scalars(data.rows, name, positions)
        ]

    def elements(self, rows: Rows, positions: np.ndarray) -> list[tuple[str, ColumnBasis, np.ndarray]]:
        """For each element of each column: the column's name, the element's basis, and its values."""
        columns = [values for name in self.names for values in _scalars(rows, name, positions)]
        return [(*one, values) for one, values in zip(self.bases, columns, strict=True)]

    def matrix(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        blocks = [basis(values) for _, basis, values in self.elements(rows, positions)]
        return np.hstack([np.empty((len(positions), 0)), *blocks])

    def pairs(self, rows: Rows, positions: np.ndarray) -> Iterator[tuple[tuple[str, str], np.ndarray]]:
        """The simplest interactions of two columns, each with their names."""
        lines = [(name, basis.powers(values, 1)) for name, basis, values in self.elements(rows, positions)]
        for (first, left), (second, right) in combinations(lines, 2):
            yield from (((first, second), one * other) for (_, one), (_, other) in product(left, right))

    def products(self, rows: Rows, positions: np.ndarray, highest: int) -> Iterator[np.ndarray]:
        """Interactions of two columns and of more, by rising degree."""
        factors = [basis.powers(values, highest - 1) for _, basis, values in self.elements(rows, positions)]
        for degree in range(2, highest + 1):
            for count in range(2, degree + 1):
                for chosen in combinations(factors, count):
                    for parts in product(*chosen):
                        if sum(own for own, _ in parts) == degree:
                            yield np.prod([values for _, values in parts], axis=0)


def spline_size(rows: int, columns: int, most: int) -> int:
    """How many functions each of so many columns can be given."""
    columns = max(columns, 1)
    return int(np.clip(min(rows**0.45 / columns**0.5, rows / (10 * columns), 160 / columns + 1), 1, most))


def extended(space: np.ndarray, columns: Sequence[np.ndarray], levels: LeastSquares) -> np.ndarray:
    """Orthonormal columns, with those that span what the `levels` leave of these too."""
    if not columns:
        return space
    more = np.column_stack(columns)
    return np.hstack([space, orthonormal(residuals(space, levels.within(more)), np.linalg.norm(more, axis=0))])


def with_constant(*parts: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(parts[0])), *parts])
