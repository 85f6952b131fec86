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
            inside, outside = (np.sort(sign * side) for side in sides)
            wrong = np.searchsorted(inside, inside) + len(outside) - np.searchsorted(outside, inside)
            if wrong.min() <= tolerance * fewer:
                found.append(Threshold(name, sign * float(inside[wrong.argmin()]) + 0.0, sign, int(wrong.min())))
    # A column that only records which side a row is on has no rows near its cutoff.
    return min(
        found, key=lambda one: (len(np.unique(one.distances(data.rows))) < _FEWEST, one.exceptions), default=None
    )
