"""A basis evaluated for many rows, a bounded block at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from butfor.learning.regression.features import Basis
from butfor.learning.regression.label_effects import Grouping
from butfor.utils.backend import NUMPY

_BLOCK, _MOST_KEPT = 1 << 20, 1 << 25  # numbers: 8 MB at a time, and 256 MB kept between passes


class Design:
    """The standardised features of some rows, times `projection` if there is one. A huge one is never held whole.

    A regression on it absorbs an effect for each label of its `groupings`.
    """

    def __init__(
        self,
        basis: Basis,
        inputs: Sequence[np.ndarray],
        count: int,
        projection: np.ndarray | None = None,
        groupings: Sequence[Grouping] = (),
    ) -> None:
        self.basis, self.inputs, self.count, self.projection = basis, inputs, count, projection
        self.width = len(basis.features) if projection is None else projection.shape[1]
        self.groupings = groupings
        self._gram: np.ndarray | None = None
        self._kept: list[tuple[slice, np.ndarray]] | None = None

    def take(self, rows: np.ndarray) -> Design:
        """The rows that a mask picks."""
        if rows.all():
            return self
        inputs, groupings = [values[rows] for values in self.inputs], [one.take(rows) for one in self.groupings]
        return Design(self.basis, inputs, int(rows.sum()), groupings=groupings)

    def projected(self, projection: np.ndarray) -> Design:
        return Design(self.basis, self.inputs, self.count, projection)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        if self._kept is None and self.count * self.width <= _MOST_KEPT:
            self._kept = list(self._computed())
        return self._computed() if self._kept is None else iter(self._kept)

    def _computed(self) -> Iterator[tuple[slice, np.ndarray]]:
        basis, step = self.basis, max(_BLOCK // len(self.basis.features), 1)
        for start in range(0, self.count, step):
            rows = slice(start, min(start + step, self.count))
            block = basis.evaluate(NUMPY, *[values[rows] for values in self.inputs])
            block = block if self.inputs else block.repeat(rows.stop - start, axis=0)
            if basis.whitening is not None:
                block = (block - basis.centre) @ basis.whitening
            yield rows, block if self.projection is None else block @ self.projection

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(block @ coefficients for _, block in self.blocks())])

    def squares(self, root: np.ndarray) -> np.ndarray:
        """The variance of each row's predictor, if the coefficients' covariance is `root @ root.T`."""
        return np.concatenate([np.zeros(0), *(np.square(block @ root).sum(axis=1) for _, block in self.blocks())])

    def gram(self) -> np.ndarray:
        if self._gram is None:
            self._gram = sum((block.T @ block for _, block in self.blocks()), np.zeros((self.width, self.width)))
        return self._gram

    def sums(self, values: np.ndarray, *weights: np.ndarray) -> list[np.ndarray]:
        """`X.T @ values`, and then `X.T @ diag(weight) @ X` for each weight."""
        found = [np.zeros(self.width), *(np.zeros((self.width, self.width)) for _ in weights)]
        roots = [np.sqrt(weight)[:, None] for weight in weights]
        for rows, block in self.blocks():
            found[0] += values[rows] @ block
            for total, root in zip(found[1:], roots, strict=True):
                scaled = block * root[rows]
                total += scaled.T @ scaled
        return found
