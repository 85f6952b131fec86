"""A threshold on one column that decides who gets a treatment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from butfor.analysis.checks.training_data import Data, complete
from butfor.core.data.columns import Rows

_FEWEST = 8  # rows on each side, which chance alone separates once in 6,000 times


class Threshold(NamedTuple):
    """An arm has the rows whose `column` is at the `cutoff` or beyond it, but for a few `exceptions`."""

    column: str
    cutoff: float
    sign: int  # 1 if beyond is above
    exceptions: int

    def distances(self, rows: Rows) -> np.ndarray:
        return self.sign * (rows.columns[self.column].values.astype(float) - self.cutoff)

    def __str__(self) -> str:
        return f"{self.column} {'>=' if self.sign > 0 else '<='} {self.cutoff:.6g}"


def best_cut(high: np.ndarray, low: np.ndarray) -> tuple[float, int]:
    """The value from which on the first set of numbers lies and the second does not, and how many are exceptions."""
    high, low = np.append(np.sort(high), np.inf), np.sort(low)
    wrong = np.searchsorted(high, high) + len(low) - np.searchsorted(low, high)
    return float(high[wrong.argmin()]), int(wrong.min())


def threshold(
    data: Data, columns: Sequence[str], arm: np.ndarray, rest: np.ndarray, tolerance: float = 0.0
) -> Threshold | None:
    """The one that best parts two sets of rows, if its exceptions are at most that share of the smaller set."""
    found = []
    for name in (name for name in columns if data.is_scalar(name) and not data.is_labelled(name)):
        values, seen = data.rows.columns[name].values, complete(data.rows, [name])
        sides = values[arm & seen].astype(float), values[rest & seen].astype(float)
        if (fewer := min(map(len, sides))) < _FEWEST:
            continue
        sign = 1 if sides[0].mean() > sides[1].mean() else -1
        if tolerance or (sign * sides[0]).min() > (sign * sides[1]).max():
            cut, wrong = best_cut(sign * sides[0], sign * sides[1])
            found += [Threshold(name, sign * cut + 0.0, sign, wrong)] * (wrong <= tolerance * fewer)
    # A column that only records which side a row is on has no rows near its cutoff.
    return min(
        found, key=lambda one: (len(np.unique(one.distances(data.rows))) < _FEWEST, one.exceptions), default=None
    )
