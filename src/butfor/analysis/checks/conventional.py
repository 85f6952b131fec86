"""The estimates that a reader expects beside a model's: by a plain regression, and by weighting."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.regressors import Regressors
from butfor.analysis.checks.sandwich import margin
from butfor.analysis.checks.training_data import complete
from butfor.core.data.columns import subsample
from butfor.learning.regression.least_squares import LeastSquares

_MOST_ROWS = 50_000  # whose intervals are narrow enough to compare with
_MOST_COLUMNS, _ROWS_PER_COLUMN = 60, 12  # that curves may bring a regression to; the rows are the rarer arm's
_MANY_ROWS = 1000  # with fewer, a bendier propensity score has wild weights in its tails
LEAST_SPARE = 5  # rows beyond the regressors


class Conventional(NamedTuple):
    """An estimate with its confidence interval."""

    method: str
    value: float
    low: float
    high: float
    rows: int


class CompleteCases:
    """The rows that have a treatment, an outcome and the `given` columns. A dose's effect is `step` times its slope."""

    def __init__(
        self,
        treatment: Treatment,
        codes: tuple[float, float],
        outcome: np.ndarray,
        rows: np.ndarray,
        given: Sequence[str],
        most: int = _MOST_ROWS,
    ) -> None:
        self.data, self.given, self.is_dose = treatment.data, given, not all(map(treatment.is_level, codes))
        self.positions = positions = subsample(rows & complete(self.data.rows, given), most)
        self.outcome, self.step = outcome[positions], codes[1] - codes[0] if self.is_dose else 1.0
        self.arms = [] if self.is_dose else [treatment.arm(code)[positions] for code in codes]
        self.doses = treatment.values[positions] if self.is_dose else self.arms[1].astype(float)
        self.compared = np.ones(len(positions), bool) if self.is_dose else self.arms[0] | self.arms[1]
        self.rarer = int(min((arm.sum() for arm in self.arms), default=len(positions) // 2))
        groups = self.data.groups
        self.groups = groups.codes[positions] if groups and groups.name not in given else None

    def _regressors(self, size: int) -> tuple[np.ndarray, list[np.ndarray]]:
        design = Regressors(self.data, self.given, self.positions, size)
        return design.matrix(self.data.rows, self.positions), list(design.factors.values())

    @cached_property
    def lines(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """A line for each number and a level for each label: as a matrix, and the factors that are left out of it."""
        return self._regressors(1)

    @cached_property
    def size(self) -> int:
        """How many functions of each number the rows can support. Clusters are what counts, if there are some."""
        units = self.rarer if self.groups is None else min(self.rarer, len(np.unique(self.groups)))
        return int(
            np.clip(
                min(units // _ROWS_PER_COLUMN, _MOST_COLUMNS) // max(len(self.given), 1),
                1,
                3 + 2 * (units > _MANY_ROWS),
            )
        )

    @cached_property
    def curves(self) -> tuple[np.ndarray, list[np.ndarray]]:
        return self.lines if self.size == 1 else self._regressors(self.size)

    def slope(self, method: str, level: float, weights: np.ndarray | None = None) -> Conventional | None:
        """The treatment's coefficient by least squares, unless the other columns leave nothing of it."""
        rows, (matrix, factors) = self.compared, self.lines if weights is None else self.curves
        design = LeastSquares(matrix[rows], [factor[rows] for factor in factors], weights)
        doses, outcome = design.residuals(np.column_stack([self.doses[rows], self.outcome[rows]])).T
        spread = design.weights @ doses**2
        if len(doses) - design.rank <= LEAST_SPARE or spread <= 1e-9 * design.weights.sum() * self.doses[rows].var():
            return None
        contrast = design.weights * doses / spread
        value, groups = contrast @ outcome, None if self.groups is None else self.groups[rows]
        leverage = design.leverage + contrast * doses
        if weights is not None:  # heavy rows pull the line to themselves, which takes the jackknife's correction
            leverage = 1 - (1 - leverage) ** 2
        half = margin(contrast * (outcome - value * doses), contrast, leverage, groups, level, design.space)
        return estimated(method, self.step * value, abs(self.step) * half, len(doses))


def estimated(method: str, value: float, half: float, rows: int) -> Conventional | None:
    return (
        Conventional(method, float(value), float(value - half), float(value + half), rows)
        if np.isfinite(half)
        else None
    )
