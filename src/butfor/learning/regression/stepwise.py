"""Stepwise selection of a regression's columns by the sweep operator (Goodnight, 1979)."""

from __future__ import annotations

import copy

import numpy as np
from scipy.linalg import blas

_COLLINEAR = 1e-5  # the share of a column that the chosen ones must leave, for it to be another
_MOST_MOVES = 60
_DISCOUNT = 0.2  # on costs, in an excursion that lets one column take the place of several


class _Selection:
    def __init__(self, gram: np.ndarray, freedom: float | None) -> None:
        self.swept, self.is_in = np.asfortranarray(gram), np.zeros(len(gram) - 1, bool)
        self.freedom, self.least = freedom, 1e-9 * gram[-1, -1] + 1e-300

    def sweep(self, at: int) -> None:
        """Put a column in, or take it out."""
        swept = self.swept
        pivot, column = swept[at, at], swept[:, at].copy()
        blas.dger(-1 / pivot, column, column, a=swept, overwrite_a=True)
        swept[at] = swept[:, at] = column / abs(pivot)
        swept[at, at], self.is_in[at] = -1 / pivot, not self.is_in[at]

    def deviance(self, squares: np.ndarray) -> np.ndarray:
        return squares if self.freedom is None else self.freedom * np.log(np.maximum(squares, 0) + self.least)

    def descend(self, costs: np.ndarray, most: int) -> float:
        """Add, remove or exchange a column for as long as that lowers the loss, which is returned."""
        swept = self.swept
        for _ in range(_MOST_MOVES):
            inside, outside = np.flatnonzero(self.is_in), np.flatnonzero(~self.is_in)
            pivots, scores = swept.diagonal()[:-1], swept[:-1, -1]
            # Each row takes one column out, and the last none. Each column puts one in, and the last none.
            ratios, gains = np.zeros((len(inside) + 1, len(outside))), np.zeros((len(inside) + 1, len(outside) + 1))
            ratios[:-1] = swept[inside][:, outside] / pivots[inside, None]
            taken, own = np.append(scores[inside], 0)[:, None], np.append(pivots[inside], 1)[:, None]
            left = pivots[outside] - ratios**2 * own
            gains[:, :-1] = np.square(scores[outside] - ratios * taken) / np.maximum(left, _COLLINEAR)
            losses = self.deviance(swept[-1, -1] - taken**2 / own - gains)
            losses += np.append(costs[outside], 0) - np.append(costs[inside], 0)[:, None]
            losses[:, :-1][left < _COLLINEAR] = np.inf
            if len(inside) >= most:
                losses[-1, :-1] = np.inf
            out, into = divmod(int(losses.argmin()), losses.shape[1])
            if not losses[out, into] < losses[-1, -1] - 0.1:
                break
            for at in (*inside[out : out + 1], *outside[into : into + 1]):
                self.sweep(at)
        return float(self.deviance(swept[-1, -1]) + costs @ self.is_in)


def stepwise(gram: np.ndarray, costs: np.ndarray, chosen: int, freedom: float | None, most: int) -> np.ndarray:
    """A mask of the best columns that are found, starting from the first so many. There are at most `most`.

    The outcome is the Gram matrix's last column, and the others have unit length. The loss is the costs of the chosen
    columns plus their deviance: the sum of squares or, with an unknown variance, `freedom` times its logarithm.
    """
    near = _Selection(gram, freedom)
    for at in range(chosen):
        if near.swept[at, at] > _COLLINEAR:
            near.sweep(at)
    loss, far = near.descend(costs, most), copy.deepcopy(near)
    far.descend(_DISCOUNT * costs, min(most, near.is_in.sum() + 12))
    return far.is_in if far.descend(costs, most) < loss else near.is_in
