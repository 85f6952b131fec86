"""Computing terms for every draw of the parameters, every row and some points of noise, a bounded tile at a time.

Arrays have those three leading axes, each of length 1 where the term does not vary along it. So what depends on a draw
alone, or on a row alone, is computed once for it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from butfor.backend import NUMPY, Array, Backend
from butfor.progress import Progress
from butfor.rows.inputs import Inputs
from butfor.sampling import sobol
from butfor.sampling.proposal import cut
from butfor.sampling.running import MOST_COMPILED_STEPS
from butfor.terms import ops
from butfor.terms.arrays import Contract, Lookup
from butfor.terms.bundles import Bundle, focused
from butfor.terms.chance import noises
from butfor.terms.known import CHANCE, DRAW, ROW, Cell, Variation
from butfor.terms.program import Program, evaluate, lay_out
from butfor.terms.term import Op, Shape, Term, leaves, walk
from butfor.workers import in_parallel

COMPILE_FROM = 300_000_000  # operations on single numbers: NumPy does fewer in the time that compiling takes
_AXES = 3
_TILE, _COMPILED_TILE, _BLOCK = 1 << 16, 1 << 18, 1 << 22  # numbers in one array
_DRAWS_PER_TILE = 32
_STEPS_PER_NOISE = 30


class Tile(NamedTuple):
    draws: slice
    rows: slice
    random: np.random.Generator


Digest = Callable[[list[np.ndarray], Tile], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Points:
    """The noise of each row and draw: `replicates` independent scrambles of a net. Draws can have it in `common`."""

    seed: tuple[int, ...] = (0,)
    count: int = 1
    replicates: int = 1
    common: bool = False


@dataclass(frozen=True)
class _Spread(Op):
    """An operation on three batch axes."""

    op: Op

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        op, xp = self.op, backend.xp
        if isinstance(op, ops.Elementwise | ops.IntegerPower):
            rank = max(array.ndim for array in arrays)
            return op.evaluate(backend, *[_with_rank(array, rank) for array in arrays])
        if isinstance(op, Contract):
            return op.evaluate(backend, *arrays)
        if isinstance(op, Lookup) and math.prod(own := arrays[0].shape[:_AXES]) > 1:
            # The tables become one, with a further index, so that none is copied for every row.
            table = arrays[0].reshape(1, 1, 1, math.prod(own), *arrays[0].shape[_AXES:])
            arrays = (table, xp.arange(math.prod(own)).reshape(own), *arrays[1:])
        batch = np.broadcast_shapes(*[array.shape[:_AXES] for array in arrays])
        result = op.evaluate(backend, *[_flat(backend, array, batch) for array in arrays])
        return result.reshape(*(batch if len(result) > 1 else (1,) * _AXES), *result.shape[1:])


def _with_rank(array: Array, rank: int) -> Array:
    if array.ndim == rank:
        return array
    return array.reshape(*array.shape[:_AXES], *(1,) * (rank - array.ndim), *array.shape[_AXES:])


def _flat(backend: Backend, array: Array, batch: Shape) -> Array:
    shape = array.shape[_AXES:]
    if math.prod(array.shape[:_AXES]) == 1:
        return array.reshape(1, *shape)
    return backend.xp.broadcast_to(array, (*batch, *shape)).reshape(math.prod(batch), *shape)


class Grid:
    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = terms = focused(terms)
        variation = Variation()
        steps = walk(terms, lambda term: not variation[term] & ~DRAW)
        # What the parameters alone decide is computed once, before any tile.
        read = dict.fromkeys([*terms, *(arg for term in steps for arg in term.args)])
        self.parameters = [term for term in read if variation[term] == DRAW]
        self.cells, self.sources = leaves(terms, Cell), noises(terms)
        program, constants = lay_out(terms, [*self.cells, *self.parameters, *self.sources])
        self.program = Program(tuple((_Spread(op), read) for op, read in program.instructions), program.outputs)
        self.constants = [value[None, None] for value in constants]
        self.shapes = tuple(source.shape for source in self.sources)
        self.dimensions = sum(source.size for source in self.sources)
        full = [term.size for term in steps if variation[term] & CHANCE or variation[term] == ROW | DRAW]
        self.work = sum(full) + _STEPS_PER_NOISE * self.dimensions
        # What a row alone decides, such as the features of a regression, is shared by all the draws of a tile.
        widest = max((term.size for term in steps), default=1)
        self.width = max(self.dimensions // 8, 1, *full, widest // _DRAWS_PER_TILE if full else widest)
        is_short = len(steps) + _STEPS_PER_NOISE * len(self.sources) <= MOST_COMPILED_STEPS
        self.can_compile = is_short and not any(term.op.calls_python or isinstance(term.op, Bundle) for term in steps)

    def sweep(
        self, inputs: Inputs, digest: Digest, points: Points | None = None
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """For each block of rows, what `digest` makes of the terms: arrays whose first axes are draws and rows."""
        points = points if points and self.sources else Points()
        length = points.count * points.replicates
        compiled = self.can_compile and inputs.count * inputs.depth * length * self.work >= COMPILE_FROM
        room = max((_COMPILED_TILE if compiled else _TILE) // (length * self.width), 1)
        across = max(min(room // min(inputs.depth, _DRAWS_PER_TILE), _BLOCK // (inputs.depth * self._size)), 1)
        across = min(across, 1 << (inputs.count - 1).bit_length())  # few shapes, so that new rows compile nothing
        down = min(max(room // across, 1), inputs.depth)
        tiles = list(itertools.product(range(0, inputs.count, across), range(0, inputs.depth, down)))

        found_once = evaluate(self.parameters, inputs.draws) if self.parameters else []
        inputs = replace(inputs, draws=dict(zip(self.parameters, found_once, strict=True)))

        def run(tile: tuple[int, int]) -> Sequence[np.ndarray]:
            rows, draws = slice(tile[0], tile[0] + across), slice(tile[1], tile[1] + down)
            real = min(down, inputs.depth - tile[1]), min(across, inputs.count - tile[0])
            random = np.random.default_rng([*points.seed, tile[0], 0 if points.common else tile[1]])
            results = self._tile(inputs, rows, draws, (down, across) if compiled else real, points, random, compiled)
            shapes = [(*real, length, *term.shape) for term in self.terms]
            whole = [np.broadcast_to(r[: real[0], : real[1]], shape) for r, shape in zip(results, shapes, strict=True)]
            with np.errstate(all="ignore"):
                return digest(whole, Tile(draws, rows, random))

        found = in_parallel(run, tiles, first_alone=compiled) if len(tiles) > 2 else map(run, tiles)
        starts = range(0, inputs.count, across)
        with Progress("Rows", len(starts)) as bar:
            for start in starts:
                parts = zip(*itertools.islice(found, len(tiles) // len(starts)), strict=True)
                yield slice(start, start + across), [np.concatenate(p) if len(p) > 1 else p[0] for p in parts]
                bar.advance()

    @property
    def _size(self) -> int:
        return max(sum(term.size for term in self.terms), 1)

    def _tile(
        self,
        inputs: Inputs,
        rows: slice,
        draws: slice,
        shape: tuple[int, int],
        points: Points,
        random: np.random.Generator,
        compiled: bool,
    ) -> list[np.ndarray]:
        known = [_padded(inputs.cells(leaf, rows), shape[1])[None, :, None] for leaf in self.cells]
        known += [_padded(inputs.draws[leaf][draws], shape[0])[:, None, None] for leaf in self.parameters]
        batch = (1 if points.common else shape[0], shape[1], points.replicates)
        seeds = sobol.scrambles(random, self.dimensions, math.prod(batch)).reshape(2, self.dimensions, *batch)
        net = sobol.net(self.dimensions, points.count) if self.sources else np.zeros((0, 1), np.uint32)
        if not compiled:
            return _run(self.program, self.shapes, NUMPY, known, net, seeds, self.constants)
        import jax

        with jax.enable_x64(True):
            results = _compile(self.program, self.shapes)(known, net, seeds, self.constants)
        return [np.asarray(result) for result in results]


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    return array if len(array) == length else array[np.minimum(np.arange(length), len(array) - 1)]


def _run(
    program: Program,
    shapes: tuple[Shape, ...],
    backend: Backend,
    known: list[Array],
    net: Array,
    seeds: Array,
    constants: list[Array],
) -> list[Array]:
    batch = (*seeds.shape[2:4], seeds.shape[4] * net.shape[1])
    ends, sources = np.cumsum([0, *map(math.prod, shapes)]), []
    for shape, (low, high) in zip(shapes, itertools.pairwise(ends), strict=True):
        noise = sobol.normal(backend, net[low:high], seeds[:, low:high].reshape(2, high - low, -1, 1))
        sources.append(cut(noise, [shape])[0].reshape(*batch, *shape))
    return program.run(backend, [*known, *sources], constants)


@lru_cache(maxsize=64)
def _compile(program: Program, shapes: tuple[Shape, ...]) -> Callable[..., Any]:
    import jax

    from butfor.compiling import JAX

    return jax.jit(lambda *arrays: _run(program, shapes, JAX, *arrays))


def joined(arrays: Sequence[np.ndarray], axes: int) -> np.ndarray:
    """The elements of several arrays side by side as floats, after their leading axes."""
    flat = [array.reshape(*array.shape[:axes], -1) for array in arrays]
    return flat[0].astype(float, copy=False) if len(flat) == 1 else np.concatenate(flat, axis=-1, dtype=float)
