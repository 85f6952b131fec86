"""The crude comparison, which adjusts for nothing. Two arms get the variance of Welch (1947)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from butfor.analysis.checks import sandwich
from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.findings import number
from butfor.results.display import Printable, Sheet


@dataclass(frozen=True, repr=False)
class Crude(Printable):
    """The outcome's `means` at the treatment's two values, their difference or ratio, and its 95% confidence interval.

    For a dose, the means are read off the least-squares line.
    """

    value: float
    low: float
    high: float
    means: tuple[float, float]
    rows: int
    scale: str
    by_line: bool

    def __float__(self) -> float:
        return self.value

    @property
    def verdict(self) -> str:
        how = "along a straight line, adjusted for nothing" if self.by_line else "adjusted for nothing"
        scale = "odds ratio" if self.scale == "odds" else self.scale
        return f"The crude {scale}, {how}, is {number(self.value)} ({number(self.low)} to {number(self.high)})."

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        return {"kind": "crude", **vars(self), "means": list(self.means), "text": self.verdict}

    def _sheet(self) -> Sheet:
        return Sheet(self.verdict, f"{number(self.means[1])} against {number(self.means[0])}, in {self.rows:,} rows")


def crude(
    treatment: Treatment, codes: tuple[float, float], outcome: np.ndarray, rows: np.ndarray, scale: str
) -> Crude | None:
    """None if too few of the `rows` have each value, or a ratio would not be positive."""
    by_line = not all(map(treatment.is_level, codes))
    if by_line:
        doses, points = treatment.values, np.array(codes)
    else:
        doses, points = treatment.arm(codes[1]).astype(float), np.array([0.0, 1.0])
        rows = rows & (treatment.arm(codes[0]) | treatment.arm(codes[1]))
    doses, outcome = doses[rows], outcome[rows]
    if len(doses) < 4 or not np.ptp(doses) or (not by_line and min(doses.sum(), (1 - doses).sum()) < 2):
        return None
    centre, spread = doses.mean(), doses.std()
    doses, points = (doses - centre) / spread, (points - centre) / spread
    level, slope = outcome.mean(), doses @ (outcome - outcome.mean()) / len(doses)
    means = level + slope * points
    rest = 1 - means if scale == "odds" else np.ones(2)
    if scale != "difference" and (means.prod() <= 0 or rest.min() <= 0):
        return None
    signs = np.array([-1.0, 1.0]) / (1.0 if scale == "difference" else means * rest)
    influences = (signs.sum() + signs @ points * doses) / len(doses) * (outcome - level - slope * doses)
    freedom = np.maximum(1 - (1 + doses**2) / len(doses), 1e-12)  # with which two arms get Welch's variance
    margin = special.stdtrit(len(doses) - 2, 0.975) * np.sqrt((influences**2 / freedom).sum())
    if groups := treatment.data.groups:
        margin = sandwich.margin(influences, doses, 1 - freedom, groups.codes[rows], 0.95)
    ends = np.array([0, -margin, margin])
    before, after = means / rest
    value, low, high = after - before + ends if scale == "difference" else after / before * np.exp(ends)
    return Crude(float(value), float(low), float(high), (float(means[0]), float(means[1])), len(doses), scale, by_line)
