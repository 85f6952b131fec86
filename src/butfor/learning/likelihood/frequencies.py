"""A path's noise by frequency. Evidence pins its slow waves most, which a diagonal metric can then follow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.core.terms.term import FLOAT, Op, Shape, Term
from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class CosineTransform(Op):
    """The orthonormal transform of type IV along the first axis. Its waves are a random walk's principal components."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        xp, length = backend.xp, arrays[0].shape[1]
        turns = np.exp(-0.5j * np.pi * (np.arange(length) + 0.25) / length)
        waves = xp.fft.fft(xp.moveaxis(arrays[0], 1, -1) * turns, 2 * length)[..., :length]
        return xp.moveaxis((waves * (turns * np.sqrt(2 / length))).real, -1, 1)
