"""Jumps in other columns along a covariate. Rows beyond one are nothing like those short of it, however near."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_NARROWEST, _MOST_SCANNED = 28, 4000  # rows
_FEWEST = 5  # rows on each side of a jump
_FALSE_ALARMS = 0.01  # for a value
_LEAST_JUMP = 0.5  # standard deviations of the column, so that a bend in an exact curve is not taken for one
_WAVIEST = 6  # the degree of a curve that a step must fit better than
_PLAUSIBLE = 7.35  # twice the log likelihood ratio that bounds a change point's 95% confidence set (Hansen, 2000)


class Jump(NamedTuple):
    """It is in one of the other columns, somewhere between two offsets."""

    column: int
    low: float
    high: float


def plainest_jump(offsets: np.ndarray, others: np.ndarray) -> Jump | None:
    """The step that adds most to a parabola, in windows of several widths around 0, if that is beyond chance."""
    nearest, widest = np.argsort(np.abs(offsets), kind="stable"), min(len(offsets), _MOST_SCANNED)
    best, found = 0.0, None
    for size in np.geomspace(min(_NARROWEST, widest), widest, 1 + max(round(np.log2(widest / _NARROWEST)), 0)):
        rows = nearest[: round(size)]
        rows = rows[np.argsort(offsets[rows], kind="stable")]
        places, ordered = offsets[rows], np.sort(others[rows], axis=0)
        if len(rows) < 2 * _FEWEST:
            continue
        low, high = ordered[_FEWEST - 1], ordered[-_FEWEST]  # so that a few outliers or rare labels make no jump
        varying = np.flatnonzero(low < high)
        columns = np.clip(others[rows], low, high)[:, varying]
        splits = np.flatnonzero(np.diff(places)) + 1
        splits = splits[(splits >= _FEWEST) & (splits <= len(rows) - _FEWEST)]
        if len(splits) < 3 or not len(varying):
            continue
        ratios = _likelihood_ratios(places, columns, splits)
        column = ratios.max(axis=0).argmax()
        if (top := ratios[:, column].max()) > max(best, 2 * np.log(len(splits) * len(varying) / _FALSE_ALARMS)):
            plausible = splits[ratios[:, column] >= top - _PLAUSIBLE]
            best, found = top, Jump(int(varying[column]), places[plausible[0] - 1], places[plausible[-1]])
    return found


def _likelihood_ratios(places: np.ndarray, columns: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Twice the log, for a step at each split in each column."""
    smooth = np.linalg.qr(np.vander((places - places.mean()) / places.std(), _WAVIEST + 1, increasing=True))[0]
    curves, columns = smooth[:, :3], (columns - columns.mean(axis=0)) / columns.std(axis=0)
    residuals = columns - curves @ (curves.T @ columns)
    lengths = np.maximum(splits - (np.cumsum(curves, axis=0)[splits - 1] ** 2).sum(axis=1), 1e-9)[:, None]
    steps = np.cumsum(residuals, axis=0)[splits - 1] / lengths
    before = (residuals**2).sum(axis=0) + 0.01 * len(places)  # so that a step which leaves nothing is not infinite
    gains = steps**2 * lengths
    is_jump = (np.abs(steps[gains.argmax(axis=0), np.arange(len(before))]) >= _LEAST_JUMP) & (
        gains.max(axis=0) > ((smooth.T @ residuals) ** 2).sum(axis=0)
    )
    return -len(places) * np.log1p(-gains / before) * is_jump
