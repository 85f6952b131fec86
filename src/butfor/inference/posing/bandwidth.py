"""Kernel weights on the rows around a point, with a bandwidth under which the other columns are as at that point."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_NARROWEST = 28  # rows
_LEAST_SHARE = 1 / 3  # of a window's worth, that centring it leaves
_FARTHEST = 1.0  # standard deviations, from the point to the centre of its window
_MOST_BIAS = 0.7  # standard errors
_TREND_WINDOWS = 3  # in a row: a real trend grows plainer as they widen, and one of chance fades
_NEWTON_STEPS = 8  # few are needed, as each penalty starts from the solution for the last


class Window(NamedTuple):
    """Some rows, and weights that add up to 1."""

    rows: np.ndarray
    weights: np.ndarray

    @property
    def worth(self) -> float:
        """How many equally weighted rows would be as precise."""
        return float(1 / (self.weights @ self.weights))

    def centred(self, columns: np.ndarray) -> np.ndarray:
        return columns[self.rows] - self.weights @ columns[self.rows]

    def variances(self, columns: np.ndarray) -> np.ndarray:
        return self.weights @ self.centred(columns) ** 2

    def slopes(self, inputs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        roots = np.sqrt(self.weights)[:, None]
        return np.linalg.lstsq(roots * self.centred(inputs), roots * self.centred(columns), rcond=None)[0]


def window_around(offsets: np.ndarray, others: np.ndarray) -> Window | None:
    """A window, as wide as can be, within which the `others` show no trend.

    `offsets` from the point are in standard deviations. None if it is so far out that the nearest rows would mislead.
    """
    windows = list(_windows(np.linalg.norm(offsets, axis=1)))
    slopes = windows[-1].slopes(offsets, others)
    sound: list[Window] = []
    trends = [_shows_a_trend(window, offsets, others) for window in windows]
    for number, window in enumerate(windows):
        if sound and all(trends[number : number + _TREND_WINDOWS]):
            return sound[-2:][0]  # the one before may have a trend that just escaped notice
        tilted = _tilted(window, offsets)
        gap = tilted.weights @ offsets[tilted.rows]
        # A column that is constant nearby, such as a rare label, is allowed the error of one row in the window.
        variances = np.maximum(window.variances(others), windows[-1].variances(others) / window.worth)
        is_unbiased = np.abs(gap @ slopes) <= _MOST_BIAS * np.sqrt(variances / tilted.worth) + 1e-9
        if is_unbiased.all() and np.abs(gap).max() <= _FARTHEST:
            sound.append(tilted)
    return sound[-1] if sound else None


def _windows(distances: np.ndarray) -> Iterator[Window]:
    """Epanechnikov kernels, each on more rows. The last is narrow enough for its bias to vanish before its error."""
    count, order = len(distances), np.argsort(distances, kind="stable")
    ranked = np.append(distances[order], 2 * distances.max() or 1.0)
    widest = max(2.5 * count ** (2 / 3), _NARROWEST)
    for size in np.geomspace(_NARROWEST, widest, 1 + round(2 * np.log2(widest / _NARROWEST))):
        inside = np.searchsorted(ranked, ranked[min(round(size), count) - 1], side="right")  # ties stay together
        weights = 1 - (ranked[:inside] / ranked[inside]) ** 2
        yield Window(order[:inside], weights / weights.sum())


def _shows_a_trend(window: Window, offsets: np.ndarray, others: np.ndarray) -> bool:
    """Whether a parabola explains more of some column than chance would."""
    inputs = np.hstack([offsets, offsets**2])
    explained = window.weights @ (window.centred(inputs) @ window.slopes(inputs, others)) ** 2
    by_chance = 1.5 * inputs.shape[1] + 2 * np.log(20 * others.shape[1])
    return bool((window.worth * explained > by_chance * window.variances(others) + 1e-18).any())


def _tilted(window: Window, offsets: np.ndarray) -> Window:
    """The window with its weight moved towards the thinner side, until its mean is the point or too few rows count.

    That removes a straight trend's bias as a local regression would, but with weights that rows can be drawn by.
    """
    own = offsets[window.rows] / np.maximum(np.sqrt(window.weights @ offsets[window.rows] ** 2), 1e-300)
    best, tilt = window, np.zeros(own.shape[1])
    for penalty in np.geomspace(4, 1e-4, 32):
        tried = best
        for _ in range(_NEWTON_STEPS):
            mean = tried.weights @ own
            curvature = (tried.weights * own.T) @ own - np.outer(mean, mean) + penalty * np.eye(len(tilt))
            step = np.linalg.solve(curvature, mean + penalty * tilt)
            tilt = tilt - step
            weights = window.weights * np.exp(own @ tilt - np.max(own @ tilt))
            tried = Window(window.rows, weights / weights.sum())
            if np.abs(step).max() < 0.01:
                break
        if tried.worth < _LEAST_SHARE * window.worth:
            break
        best = tried
    return best
