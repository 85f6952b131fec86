"""A path's noise as wavelets. Evidence pins its long sums most, which a diagonal metric can then follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.core.terms.term import FLOAT, Op, Shape, Term
from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class FromWavelets(Op):
    """The inverse of Haar's orthonormal transform along the first axis. The widest wavelets come first."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        xp, (array,) = backend.xp, arrays
        if (length := array.shape[1]) < 2:
            return array
        half = length // 2  # an odd one out is passed on as it is
        sums, differences = self.evaluate(backend, array[:, :-half]), array[:, -half:]
        pairs = xp.stack([sums[:, :half] + differences, sums[:, :half] - differences], axis=2) * 0.5**0.5
        return xp.concatenate([pairs.reshape(len(array), 2 * half, *array.shape[2:]), sums[:, half:]], axis=1)
