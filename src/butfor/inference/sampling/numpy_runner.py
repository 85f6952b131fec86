"""Running a program on noise with NumPy, and what it costs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from butfor.core.terms.bundles import Bundle, focused
from butfor.core.terms.noise_terms import cut
from butfor.core.terms.opaque import External
from butfor.core.terms.program import lay_out
from butfor.core.terms.term import Term, walk
from butfor.inference.execution.sobol import power_of_two
from butfor.utils.backend import NUMPY
from butfor.utils.workers import in_parallel

_CELLS_PER_PIECE, _CELLS_PER_CALL = 1 << 21, 1 << 14  # enough to repay a thread, and a call of NumPy
_LEAST_PIECE = 1 << 8  # units, however costly each is
_BLOCK = 1 << 11  # a solve pads anything less to a block of up to this size


class Runner:
    """Computes terms from their noise."""

    def __init__(self, terms: Sequence[Term], sources: Sequence[Term]) -> None:
        self.terms, self.sources = focused(terms), sources
        self.program, self.constants = lay_out(self.terms, sources)
        self.shapes = tuple(source.shape for source in sources)
        self.dimensions = sum(source.size for source in sources)
        sizes = [term.size for term in walk(terms) if term.value is None]
        self.cost = max(sum(sizes), 1)  # numbers that are computed for one unit

    def has(self, kind: type) -> bool:
        return any(isinstance(op, kind) for op, _ in self.program.instructions)

    @cached_property
    def piece(self) -> int:
        """How many units are worth a core or a worker: enough to hide Python's time on each operation."""
        if self.has(External):  # whose cost is unknown, and often most of it
            return _BLOCK
        cells = max(_CELLS_PER_PIECE, _CELLS_PER_CALL * len(self.program.instructions))
        return power_of_two(max(cells // self.cost, _BLOCK if self.has(Bundle) else _LEAST_PIECE))

    def on(self, noise: np.ndarray) -> list[np.ndarray]:
        results = self.program.run(NUMPY, cut(noise, self.shapes), self.constants)
        shapes = [(noise.shape[1], *term.shape) for term in self.terms]
        return [np.broadcast_to(result, shape) for result, shape in zip(results, shapes, strict=True)]

    def in_pieces(self, noise: np.ndarray) -> list[np.ndarray]:
        """The same on every core, for a population that is not itself one chunk of many."""
        if noise.shape[1] <= self.piece:
            return self.on(noise)
        pieces = (noise[:, start : start + self.piece] for start in range(0, noise.shape[1], self.piece))
        return [np.concatenate(parts) for parts in zip(*in_parallel(self.on, pieces), strict=True)]
