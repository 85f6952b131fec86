"""The mean of a function of a count in other worlds, where the count that was seen pins its noise to a stretch.

The stretch is cut wherever one of the copies steps up, which is seldom more than a few times.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms.loop_invariants import separate
from butfor.core.terms.noise_terms import Chance
from butfor.core.terms.program import Program
from butfor.core.terms.term import FLOAT, INT, Op, Shape, Term
from butfor.utils.backend import NUMPY, Array, Backend

_REACH = 8.5  # noise that is so much further from zero than the rest of its stretch has no mass that counts
_MOST_CUTS = 200  # each runs the program once more; past this, sampling takes over


class TooManyCountsError(Exception):
    """A copy takes so many values on one stretch that sampling is quicker."""


@dataclass(frozen=True)
class MeanOverCounts(Op):
    """`(low, high, *arguments of each draw, *the rest)`. The program takes the counts, and then the rest."""

    chances: tuple[tuple[Chance, int], ...]  # with the number of its arguments
    program: Program
    shape: Shape
    calls_python = True
    may_be_nan = True

    @staticmethod
    def of(output: Term, draws: Sequence[Term], low: Term, high: Term) -> Term:
        program, rest = separate([output], draws)
        chances = tuple((draw.op, len(draw.args) - 1) for draw in draws if isinstance(draw.op, Chance))
        return MeanOverCounts(chances, program, output.shape)(low, high, *(a for d in draws for a in d.args[1:]), *rest)

    @property
    def tables(self) -> tuple[int, ...]:  # type: ignore[override]
        starts = np.cumsum([1, *(size for _, size in self.chances)]).tolist()
        return tuple(start + at for (op, _), start in zip(self.chances, starts, strict=False) for at in op.tables)

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        units = max(map(len, arrays))
        low, high = (np.broadcast_to(end, units) for end in arrays[:2])
        means = np.zeros((units, *self.shape))
        means[~(low < high)] = np.nan
        active = np.flatnonzero(low < high)
        low, high, *inputs = _of_units(active, [low, high, *arrays[2:]], units)
        low, high = np.maximum(low, np.minimum(high, 0) - _REACH), np.minimum(high, np.maximum(low, 0) + _REACH)
        # Masses are measured from the nearer tail, and against the larger end, so that no stretch is too far out.
        side = np.where(low > 0, -1.0, 1.0)
        scale = NUMPY.special.log_ndtr(np.maximum(side * low, side * high))

        def mass(noise: Array, side: Array, scale: Array) -> Array:
            return np.exp(NUMPY.special.log_ndtr(side * noise) - scale)

        passed = mass(low, side, scale)
        whole = mass(high, side, scale) - passed
        counts = [op.evaluate(NUMPY, np.nextafter(low, np.inf), *own) for op, own in self._draws_in(inputs)]
        for _ in range(_MOST_CUTS):
            if not active.size:
                return means
            chances = self._draws_in(inputs)
            edges = [op.noise_at(NUMPY, count, *own) for (op, own), count in zip(chances, counts, strict=True)]
            cut = np.minimum.reduce([high, *edges])
            reached = mass(cut, side, scale)
            share = ((reached - passed) / whole).reshape(-1, *(1,) * len(self.shape))
            (value,) = self.program.run(NUMPY, [*counts, *inputs[sum(size for _, size in self.chances) :]], [])
            means[active] += np.where(share == 0, 0.0, share * value)
            going = np.flatnonzero(cut < high)
            counts = [(count + (edge <= cut)).astype(INT)[going] for count, edge in zip(counts, edges, strict=True)]
            state = [active, high, side, scale, reached, whole, *inputs]
            active, high, side, scale, passed, whole, *inputs = _of_units(going, state, len(active))
        raise TooManyCountsError

    def _draws_in(self, inputs: list[Array]) -> list[tuple[Chance, list[Array]]]:
        ends = np.cumsum([size for _, size in self.chances])
        return [(op, inputs[end - size : end]) for (op, size), end in zip(self.chances, ends, strict=True)]


def _of_units(chosen: Array, arrays: list[Array], units: int) -> list[Array]:
    return [array[chosen] if len(array) == units else array for array in arrays]
