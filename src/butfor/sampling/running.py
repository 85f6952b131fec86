"""Running a program on noise: eagerly for short jobs, where compiling would cost more than it saves, else compiled."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from butfor.backend import NUMPY, Array, Backend
from butfor.sampling import sobol
from butfor.sampling.proposal import cut
from butfor.terms.bundles import Bundle, focused
from butfor.terms.program import Program, lay_out
from butfor.terms.term import Shape, Term, walk

_STEPS_PER_SOURCE = 15
MOST_COMPILED_STEPS = 600  # XLA's compile time grows faster than a program's length


class Runner:
    """Computes terms from their noise."""

    def __init__(self, terms: Sequence[Term], sources: Sequence[Term]) -> None:
        self.terms = terms
        self.program, self.constants = lay_out(focused(terms), sources)
        self.shapes = tuple(source.shape for source in sources)
        self.dimensions = sum(source.size for source in sources)

    @cached_property
    def width(self) -> int:
        """Roughly how many numbers one unit holds at once."""
        return self.dimensions + 4 * max((term.size for term in walk(self.terms) if term.value is None), default=1)

    @cached_property
    def cost(self) -> int:
        """Roughly how many numbers are computed for one unit."""
        return max(sum(term.size for term in walk(self.terms) if term.value is None), 1)

    @cached_property
    def can_compile(self) -> bool:
        ops = [op for op, _ in self.program.instructions]
        return len(ops) + _STEPS_PER_SOURCE * len(self.shapes) <= MOST_COMPILED_STEPS and not any(
            op.calls_python or isinstance(op, Bundle)
            for op in ops  # a bundle compiles itself
        )

    def on(self, noise: np.ndarray) -> list[np.ndarray]:
        return self._full(self.program.run(NUMPY, cut(noise, self.shapes), self.constants), noise.shape[1])

    def on_net(self, points: int, seeds: np.ndarray, compiled: bool) -> list[np.ndarray]:
        net = sobol.net(self.dimensions, points)
        if not compiled:
            return self.on(sobol.normal(NUMPY, net, seeds))
        import jax

        with jax.enable_x64(True):
            results = _compile(self.program, self.shapes)(net, seeds, self._packed)
        return self._full([np.asarray(result) for result in results], points * seeds.shape[2])

    @cached_property
    def _packed(self) -> Any:
        import jax

        return jax.device_put(self.constants)

    def _full(self, results: list[np.ndarray], count: int) -> list[np.ndarray]:
        return [np.broadcast_to(result, (count, *term.shape)) for term, result in zip(self.terms, results, strict=True)]


@lru_cache(maxsize=128)
def _compile(program: Program, shapes: tuple[Shape, ...]) -> Callable[..., list[Array]]:
    import jax

    from butfor.compiling import JAX

    def run(net: Array, seeds: Array, constants: list[Array], backend: Backend = JAX) -> list[Array]:
        # Each source is made by itself: XLA would make a whole matrix again for each row that is taken from it.
        ends = np.cumsum([0, *map(math.prod, shapes)])
        parts = [sobol.normal(backend, net[low:high], seeds[:, low:high]) for low, high in itertools.pairwise(ends)]
        return program.run(
            backend, [cut(part, [shape])[0] for part, shape in zip(parts, shapes, strict=True)], constants
        )

    return jax.jit(run)
