"""Projection pursuit (Friedman and Stuetzle, 1981): a curve of one weighted sum of terms, which is called an index.

An exponential makes its terms multiply. A logistic curve saturates and, as it steepens, becomes a slanted threshold.
The weights are found by variable projection (Golub and Pereyra, 1973), with Levenberg-Marquardt steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from butfor.learning.regression.bases import Factor, Product, product_of
from butfor.learning.regression.readers import FORMS

_WIDTHS = {"exponential": 1.0, "logistic": 300.0}  # of the prior on a standardised term's weight
_SETTLED = 0.3  # in deviance
_LARGEST = 4.0  # of an exponential's index, so that its heights stay near 1
HEIGHT = 1.0  # the standard deviation of their prior
_LEEWAYS = {"exponential": 0.15, "logistic": 1.0}  # how far an index can typically move while a tangent stays near


@dataclass(frozen=True, eq=False)
class Ridge:
    """`heights` multiply its `outer` terms. Each of the `arms` has a curve, and each but the first also a line."""

    form: str
    inner: Sequence[Product]  # the first is the constant
    weights: np.ndarray
    arms: Sequence[Product]
    heights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    tops: Sequence[float] = ()  # the largest index among each arm's rows
    leeways: Sequence[float] = ()  # how far each weight can move

    @property
    def sloped(self) -> Sequence[Product]:
        return self.arms[1:] if self.form == "exponential" else ()

    def outer(self, position: int, is_slope: bool = False) -> list[Product]:
        """With the index as the input at `position`. Their slopes in it have the same heights."""
        form, line = (f"slope of {self.form}", ()) if is_slope else (self.form, (Factor(position, "line"),))
        curves = [product_of(*arm, Factor(position, form, top)) for arm, top in zip(self.arms, self.tops, strict=True)]
        return curves + [product_of(*arm, *line) for arm in self.sloped]


class Remainder:
    """What some other columns leave of a weighted regression, in units of its noise."""

    def __init__(self, others: np.ndarray, outcome: np.ndarray, weights: np.ndarray) -> None:
        self.roots = np.sqrt(weights)
        gram = (scaled := others * self.roots) @ scaled.T
        self.others = np.linalg.inv(np.linalg.cholesky(gram + np.diag(1e-8 * gram.diagonal() + 1e-8))) @ scaled
        self.outcome = self.roots * outcome - (self.others @ (self.roots * outcome)) @ self.others


class _Point:
    """The best heights at some weights."""

    def __init__(self, ridge: Ridge, inner: np.ndarray, arms: np.ndarray, rest: Remainder, prior: np.ndarray) -> None:
        self.index = ridge.weights @ inner
        if ridge.form == "exponential":  # its constant only rescales the heights
            shift = max(self.index.mean(), self.index.max() - _LARGEST)
            ridge, self.index = (
                replace(ridge, weights=ridge.weights - shift * np.eye(len(inner))[0]),
                self.index - shift,
            )
        curves = arms * FORMS[ridge.form](self.index, _LARGEST)
        self.outer = np.vstack([curves, arms[len(arms) - len(ridge.sloped) :] * self.index]) * rest.roots
        self.shared = self.outer @ rest.others.T
        self.gram = self.outer @ self.outer.T - self.shared @ self.shared.T + np.eye(len(self.outer)) / HEIGHT**2
        heights = np.linalg.solve(self.gram, pull := self.outer @ rest.outcome)
        self.ridge, self.loss = replace(ridge, heights=heights), prior @ ridge.weights**2 - heights @ pull

    def linearised(self, inner: np.ndarray, arms: np.ndarray, rest: Remainder) -> tuple[np.ndarray, np.ndarray]:
        """The pull on the weights and its curvature, with the heights following."""
        heights, count = self.ridge.heights, len(arms)
        slope = FORMS[f"slope of {self.ridge.form}"](self.index, _LARGEST) * (heights[:count] @ arms)
        jacobian = (slope + heights[count:] @ arms[2 * count - len(heights) :]) * rest.roots * inner
        shared = jacobian @ rest.others.T
        across = jacobian @ self.outer.T - shared @ self.shared.T
        curvature = jacobian @ jacobian.T - shared @ shared.T - across @ np.linalg.solve(self.gram, across.T)
        return jacobian @ rest.outcome - across @ heights, curvature


class Polished(NamedTuple):
    ridge: Ridge
    loss: float  # the deviance, less that with no ridge function
    needs: np.ndarray  # how much that would grow without each inner term


def polished(ridge: Ridge, inner: np.ndarray, arms: np.ndarray, rest: Remainder, steps: int) -> Polished:
    """With better weights, after at most so many steps. `inner` and `arms` hold the columns of those terms."""
    prior = inner.var(axis=1) / _WIDTHS[ridge.form] ** 2 + 1e-6
    point, damping = _Point(ridge, inner, arms, rest, prior), 1e-2
    for _ in range(steps):
        (pull, curvature), before = point.linearised(inner, arms, rest), point.loss
        pull, curvature = pull - prior * point.ridge.weights, curvature + np.diag(prior)
        while damping < 1e3:
            step = np.linalg.solve(curvature + damping * np.diag(np.abs(curvature.diagonal())), pull)
            tried = _Point(replace(ridge, weights=point.ridge.weights + step), inner, arms, rest, prior)
            if tried.loss < point.loss:
                point, damping = tried, damping / 10
                break
            damping *= 10
        if point.loss > before - _SETTLED:
            break
    # The heights can nearly undo a change in the index's spread, so that is held while each weight is judged.
    covariance = np.linalg.inv(curvature + np.diag(1e-9 * curvature.diagonal()))
    along = covariance @ (spreading := inner @ (point.index - point.index.mean()))
    variances = np.maximum(covariance.diagonal() - along**2 / (along @ spreading + 1e-300), 1e-12)
    tops = [float(point.index.max(where=arm != 0, initial=point.index.min())) for arm in arms]
    leeways = _LEEWAYS[ridge.form] / np.maximum(inner.std(axis=1), np.abs(inner).max(axis=1) / 6)
    return Polished(
        replace(point.ridge, tops=tops, leeways=leeways.tolist()), float(point.loss), point.ridge.weights**2 / variances
    )
