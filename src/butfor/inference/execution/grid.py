"""Computing terms for every draw of the parameters, every row and some points of noise, a bounded tile at a time.

Arrays have those three leading axes, each of length 1 where the term does not vary along it. So what depends on a draw
alone, or on a row alone, is computed once for it.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.terms.arrays import Contract
from butfor.core.terms.bundles import Bundle, focused
from butfor.core.terms.input_leaves import CHANCE, DRAW, ROW, Cell, Dependencies
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Term, leaves, walk
from butfor.inference.batch import Batch
from butfor.inference.execution.batch_axes import Predictor, laid_out, with_predictors
from butfor.inference.execution.tiles import CALLS_ON_A_DEVICE, MOST_COMPILED_STEPS, Digest, Points, Tile, Tiler, Work
from butfor.utils.progress import Progress
from butfor.utils.workers import current_client, in_parallel, spread

if TYPE_CHECKING:
    from butfor.utils.backend.devices import Devices

COMPILE_FROM = 300_000_000  # operations on single numbers: NumPy does fewer in the time that compiling takes
_TILE, _COMPILED_TILE, _BLOCK = 1 << 16, 1 << 18, 1 << 22  # numbers in one array
_DRAWS_PER_TILE, _DEEPEST_TILE = 32, 256
_STEPS_PER_NOISE = 30
_PRODUCTS_PER_CELL, _INPUTS_PER_CELL = 256, 8
_LOOP_TILE, _LOOP_UNITS = 1 << 21, 1 << 11  # a solve pads anything less to a block of this size
_MOST_ON_A_DEVICE = 1 << 25
_WORTH_SENDING = 32  # operations for each number that a cluster must send back

Store = Callable[[Sequence[np.ndarray], Tile], Sequence[np.ndarray]]


class Grid:
    def __init__(self, terms: Sequence[Term]) -> None:
        dependencies = Dependencies()
        self.terms = terms = with_predictors(focused(terms), dependencies)
        steps = walk(terms, lambda term: not dependencies[term] & ~DRAW)
        # What the parameters alone decide is computed once, before any tile.
        read = dict.fromkeys([*terms, *(arg for term in steps for arg in term.args)])
        self.parameters = [term for term in read if dependencies[term] == DRAW]
        self.cells, self.sources = leaves(terms, Cell), noises(terms)
        self.program, self.constants = laid_out(terms, [*self.cells, *self.parameters, *self.sources])
        self.shapes = tuple(source.shape for source in self.sources)
        self.dimensions = sum(source.size for source in self.sources)
        full = [term.size for term in steps if dependencies[term] & CHANCE or dependencies[term] == ROW | DRAW]
        self.work = sum(full) + _STEPS_PER_NOISE * self.dimensions
        # What a row alone decides, such as the features of a regression, is shared by all the draws of a tile.
        predictors = [term for term in steps if isinstance(term.op, Predictor)]
        widest = max((term.size for term in (*steps, *(term.args[0] for term in predictors))), default=1)
        self._tile_depth = _DRAWS_PER_TILE if widest in full else min(max(2 * widest, _DRAWS_PER_TILE), _DEEPEST_TILE)
        self.width = max(self.dimensions // 8, 1, *full, widest // self._tile_depth if full else widest)
        self.width = max([self.width, *(len(term.args) // _INPUTS_PER_CELL for term in predictors)])
        products = sum(term.args[0].size for term in steps if isinstance(term.op, Contract | Predictor))
        self.cost = 1 + products // _PRODUCTS_PER_CELL  # of a row under a draw, where a short formula's is 1
        is_short = len(steps) + _STEPS_PER_NOISE * len(self.sources) <= MOST_COMPILED_STEPS
        self._calls_python = any(term.op.calls_python for term in steps)
        self._has_loops = any(isinstance(term.op, Bundle) for term in steps)
        self.can_compile = is_short and not self._calls_python

    def sweep(
        self, batch: Batch, digest: Digest, points: Points | None = None, store: Store | None = None
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """For each block of rows, what `digest` makes of the terms: arrays whose first axes are draws and rows.

        `digest` may run on another machine. `store` runs on this one: it takes what it keeps, and returns the rest.
        """
        points = points if points and self.sources else Points()
        length = points.count * points.replicates
        devices = self._devices(batch.count * batch.depth * length)
        room = max(self._units_in_a_tile(devices) // length, 1)
        across = max(min(room // min(batch.depth, self._tile_depth), _BLOCK // (batch.depth * self._size)), 1)
        across = min(across, 1 << (batch.count - 1).bit_length())  # few shapes, so that new rows compile nothing
        down = min(max(room // across, 1), batch.depth)
        starts, depths = range(0, batch.count, across), range(0, batch.depth, down)
        found_once = evaluate(self.parameters, batch.draws) if self.parameters else []

        def work(row: int, draw: int) -> Work:
            rows, draws = slice(row, row + across), slice(draw, draw + down)
            real = min(down, batch.depth - draw), min(across, batch.count - row)
            cells = [batch.cells(leaf, rows) for leaf in self.cells]
            return Work(draws, rows, real, cells, [array[draws] for array in found_once])

        outputs = tuple(term.shape for term in self.terms)
        tiler = Tiler(self.program, self.shapes, outputs, self.constants, points, digest, devices, (down, across))
        found = self._digested(tiler, itertools.starmap(work, itertools.product(starts, depths)), store)
        with Progress("Rows", len(starts)) as bar, contextlib.closing(found):
            for start in starts:
                parts = zip(*itertools.islice(found, len(depths)), strict=True)
                yield slice(start, start + across), [np.concatenate(p) if len(p) > 1 else p[0] for p in parts]
                bar.advance()

    def _digested(
        self, tiler: Tiler, works: Iterator[Work], store: Store | None
    ) -> Generator[Sequence[np.ndarray], None, None]:
        def stored(found: tuple[Sequence[np.ndarray], Tile]) -> Sequence[np.ndarray]:
            return store(*found) if store else found[0]

        length = tiler.points.count * tiler.points.replicates
        is_costly = self._calls_python or self._has_loops or length * self.work >= _WORTH_SENDING * self._size
        if is_costly and current_client():
            yield from map(stored, spread(tiler, works))
        else:
            is_large = math.prod(tiler.shape) * length * self.width > _LOOP_TILE
            most = CALLS_ON_A_DEVICE if tiler.devices and is_large else None
            yield from in_parallel(lambda work: stored(tiler(work)), works, most=most)

    def _devices(self, units: int) -> Devices:
        """Where to run so many units compiled: nowhere, if NumPy would be done sooner."""
        if not self.can_compile or units * max(self.work, self.width * self._has_loops) < COMPILE_FROM:
            return ()
        from butfor.utils.backend import devices

        found = devices.for_large_jobs()
        return () if self._has_loops and not devices.is_wide(found) else found  # on one CPU a loop compiles itself

    def _units_in_a_tile(self, found: Devices) -> int:
        if found and found[0].platform != "cpu":
            from butfor.utils.backend import devices

            return min(devices.room(found) // 8, _MOST_ON_A_DEVICE) // self.width  # several arrays are alive at once
        least = min(_LOOP_TILE // self.width, _LOOP_UNITS) * (self._has_loops or self._calls_python)
        return max((_COMPILED_TILE if found else _TILE) // self.width, least)

    @property
    def _size(self) -> int:
        return max(sum(term.size for term in self.terms), 1)


def joined(arrays: Sequence[np.ndarray], axes: int) -> np.ndarray:
    """The elements of several arrays side by side as floats, after their leading axes."""
    flat = [array.reshape(*array.shape[:axes], -1) for array in arrays]
    if len(flat) == 1:
        return flat[0].astype(float, copy=False)
    return flat[0].__array_namespace__().concatenate(flat, axis=-1, dtype=float)
