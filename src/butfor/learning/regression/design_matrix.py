"""A basis evaluated for many rows, a bounded block at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from butfor.learning.regression.features import Basis
from butfor.learning.regression.label_effects import Grouping
from butfor.utils.backend import NUMPY

_BLOCK = 1 << 21  # numbers: 16 MB at a time
_MOST_DOUBLES, _MOST_KEPT = 1 << 24, 1 << 26  # numbers kept between passes: in double precision, and in single
_COSTLY = 3e8  # products in a Gram matrix, from which it is updated and not made again
_STALE = 0.1  # the share by which a row's weight in it may then be out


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
        self.is_costly = count * self.width**2 > _COSTLY
        self._step = max(_BLOCK // len(basis.features), 1)
        self._kept: np.ndarray | None = None  # features by rows
        self._grams: dict[bool, tuple[np.ndarray, np.ndarray]] = {}  # the latest weights and sums, with and without

    def take(self, rows: np.ndarray) -> Design:
        """The rows that a mask picks."""
        if rows.all():
            return self
        inputs, groupings = [values[rows] for values in self.inputs], [one.take(rows) for one in self.groupings]
        found = Design(self.basis, inputs, int(rows.sum()), self.projection, groupings)
        found._kept = None if (kept := self._whole()) is None else kept.compress(rows, axis=1)
        return found

    def projected(self, projection: np.ndarray) -> Design:
        found = Design(self.basis, self.inputs, self.count, projection)
        found._kept = None if self._kept is None else np.hstack([projection.T @ block.T for _, block in self.blocks()])
        return found

    def inherit(self, old: Design) -> None:
        """Take over the work done for the same rows before some of their cells changed. `old` is spent."""
        if old._kept is None:
            return
        has_changed = np.zeros(self.count, bool)
        for before, after in zip(old.inputs, self.inputs, strict=True):
            has_changed |= before != after
        self._kept, self._grams = old._kept, old._grams if self.is_costly and has_changed.mean() < 0.5 else {}
        for key, (weights, _) in self._grams.items():
            self._reweigh(key, np.where(has_changed, 0.0, weights))
        for rows in self._parts(np.flatnonzero(has_changed)):
            self._kept[:, rows] = self._computed(rows).T

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        return ((rows, self._block(rows)) for rows in self._slices())

    def _slices(self) -> Iterator[slice]:
        return (slice(start, min(start + self._step, self.count)) for start in range(0, self.count, self._step))

    def _parts(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        return (positions[start : start + self._step] for start in range(0, len(positions), self._step))

    def _whole(self) -> np.ndarray | None:
        if self._kept is None and (size := self.count * self.width) <= _MOST_KEPT:
            self._kept = np.empty((self.width, self.count), float if size <= _MOST_DOUBLES else np.float32)
            for rows in self._slices():
                self._kept[:, rows] = self._computed(rows).T
        return self._kept

    def _block(self, rows: slice | np.ndarray) -> np.ndarray:
        if (kept := self._whole()) is None:
            return self._computed(rows)
        return (kept[:, rows] if isinstance(rows, slice) else kept.take(rows, axis=1)).astype(float, copy=False).T

    def _computed(self, rows: slice | np.ndarray) -> np.ndarray:
        basis = self.basis
        block = basis.evaluate(NUMPY, *[values[rows] for values in self.inputs])
        block = block if self.inputs else block.repeat(len(np.empty(self.count)[rows]), axis=0)
        if basis.whitening is not None:
            block = (block - basis.centre) @ basis.whitening
        return block if self.projection is None else block @ self.projection

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        if not coefficients.any():
            return np.zeros(self.count)
        return np.concatenate([np.zeros(0), *(block @ coefficients for _, block in self.blocks())])

    def squares(self, root: np.ndarray) -> np.ndarray:
        """The variance of each row's predictor, if the coefficients' covariance is `root @ root.T`."""
        parts = (root.T @ block.T for _, block in self.blocks())
        return np.concatenate([np.zeros(0), *(np.einsum("fr,fr->r", part, part) for part in parts)])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """`X.T @ values`."""
        return sum((values[rows] @ block for rows, block in self.blocks()), np.zeros(self.width))

    def gram(self, weights: np.ndarray | None = None, may_be_rough: bool = False) -> np.ndarray:
        """`X.T @ diag(weights) @ X`. Where it `may_be_rough`, rows whose weights have hardly changed keep their old."""
        key, weights = weights is not None, np.ones(self.count) if weights is None else weights
        if key in self._grams and (not key or (self.is_costly and may_be_rough)):
            old = self._grams[key][0]
            if (is_stale := np.abs(weights - old) > _STALE * weights).mean() < 0.7:
                return self._reweigh(key, np.where(is_stale, weights, old))
        total = np.zeros((self.width, self.width))
        for rows, block in self.blocks():
            block = block * np.sqrt(weights[rows, None]) if key else block
            total += block.T @ block
        self._grams[key] = weights, total
        return total

    def _reweigh(self, key: bool, weights: np.ndarray) -> np.ndarray:
        old, total = self._grams[key]
        for sign in (1, -1):
            gains = sign * (weights - old)
            for rows in self._parts(np.flatnonzero(gains > 0)):
                block = self._block(rows) * np.sqrt(gains[rows, None])
                total = total + sign * (block.T @ block)
        self._grams[key] = weights, total
        return total
