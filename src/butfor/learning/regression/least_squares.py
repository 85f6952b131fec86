"""Least squares that absorbs columns of labels, however many they have, by the Frisch-Waugh-Lovell theorem."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

_MOST_SWEEPS, _SETTLED = 100, 1e-7  # of alternating projections, which one factor does not need


class LeastSquares:
    """The weighted regression on a constant, the columns of `matrix`, and a level for each value of each factor."""

    def __init__(
        self, matrix: np.ndarray, factors: Sequence[np.ndarray] = (), weights: np.ndarray | None = None
    ) -> None:
        self.weights = np.ones(len(matrix)) if weights is None else weights
        self._codes = [np.unique(factor, return_inverse=True)[1] for factor in factors]
        self._shares = [self.weights / np.bincount(codes, self.weights)[codes] for codes in self._codes]
        self._roots = np.sqrt(self.weights)[:, None]
        centred = matrix - self.weights @ matrix / self.weights.sum()
        lengths = np.sqrt(np.einsum("i,ij,ij->j", self.weights, centred, centred)) + 1e-7 * np.abs(matrix[0])
        self.space = orthonormal(self._roots * (self.within(centred) if factors else centred), lengths)
        self.rank = 1 + self.space.shape[1] + sum(int(codes.max()) for codes in self._codes)

    def within(self, values: np.ndarray) -> np.ndarray:
        """The values less what the constant and the factors explain."""
        values = values - self.weights @ values / self.weights.sum()
        for _ in range(_MOST_SWEEPS * bool(self._codes)):
            before = values
            for codes, shares in zip(self._codes, self._shares, strict=True):
                values = values - (summing(codes, shares) @ values)[codes]
            if len(self._codes) == 1 or (np.abs(values - before) <= _SETTLED * np.abs(before).max(axis=0)).all():
                break
        return values

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Of one column, or of several."""
        roots = self._roots if values.ndim > 1 else self._roots[:, 0]
        return residuals(self.space, roots * self.within(values)) / roots

    @cached_property
    def leverage(self) -> np.ndarray:
        """Each row's. With several factors it is exact only if they cross evenly."""
        constant = self.weights / self.weights.sum()
        return np.einsum("ij,ij->i", self.space, self.space) + constant + sum(one - constant for one in self._shares)


def summing(codes: np.ndarray, weights: np.ndarray) -> sparse.csc_array:
    """The matrix that adds up the weighted rows of each code."""
    return sparse.csc_array((weights, codes, np.arange(len(codes) + 1)))


def orthonormal(matrix: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
    """Orthonormal columns that span the same space, less the directions that only rounding tells apart."""
    gram = matrix.T @ matrix
    lengths = np.sqrt(np.diag(gram)) if lengths is None else lengths
    lengths[lengths == 0] = 1.0
    spectrum, directions = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = spectrum > 1e-11 * spectrum.max(initial=1.0)
    return matrix @ (directions[:, kept] / np.sqrt(spectrum[kept]) / lengths[:, None])


def residuals(space: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What orthonormal columns leave unexplained."""
    return values - space @ (space.T @ values)
