"""Computing terms for every draw of the parameters, every row and some points of noise, a bounded tile at a time.

Arrays have those three leading axes, each of length 1 where the term does not vary along it. So what depends on a draw
alone, or on a row alone, is computed once for it.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.core.terms.arrays import Contract, Expansion
from butfor.core.terms.bundles import Bundle, Loop, focused
from butfor.core.terms.input_leaves import Cell, is_shared
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.opaque import External
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import CHANCE, DRAW, ROW, Term, leaves, walk
from butfor.inference.batch import Batch
from butfor.inference.execution import sobol
from butfor.inference.execution.batch_axes import Predictor, with_predictors
from butfor.inference.execution.stages import Stage, in_one_stage, in_stages
from butfor.inference.execution.tiles import Digest, Points, Tile, Tiler, Tiling, Work
from butfor.utils.backend import NUMPY
from butfor.utils.progress import Progress
from butfor.utils.workers import Shared, current_client, in_parallel, spread

if TYPE_CHECKING:
    from butfor.utils.backend.devices import Devices

COMPILE_FROM = 300_000_000  # operations on single numbers: NumPy does fewer in the time that compiling takes
NOISE_COMPILES_FROM = 900_000  # samples of a program that reads only noise, which gains most and compiles soonest
_LOOP_NOISE_COMPILES_FROM = 1 << 22  # normal numbers for loops, which have imported JAX already
_MOST_COMPILED_STEPS = 600  # XLA's compile time grows faster than a program's length
_STEPS_PER_NOISE, _COMPILED_STEPS_PER_NOISE = 30, 15  # what making a normal number is worth, in operations
_TILE, _COMPILED_TILE = 1 << 16, 1 << 18  # numbers in one array, so that a few fit the cache
_HELD, _MOST_HELD = 1 << 20, 1 << 24  # numbers that a tile holds at once: as a rule, and at most
_BLOCK = 1 << 22  # numbers in a block of digests
_FEWEST_UNITS = 1 << 11  # in a tile: they hide Python's time on each operation, and a solve pads anything less
_DRAWS_PER_TILE, _DEEPEST_TILE = 32, 256  # that share what a row alone decides
_MOST_DEEPENING = 8  # times its usual size, for a tile of formulas
_PRODUCTS_PER_CELL, _INPUTS_PER_CELL = 256, 8  # BLAS does so many for the price of one elementwise operation
_LARGE_TILE, _MOST_ON_A_DEVICE = 1 << 21, 1 << 25  # numbers in one array
_CALLS_ON_A_DEVICE = 3  # under way at once: enough to keep it busy, and few enough for its memory
_WORTH_SENDING = 32  # operations for each number that a cluster must send back

Digested = tuple[Tile, Sequence[Any]]
Store = Callable[[Sequence[np.ndarray], Tile], Sequence[np.ndarray]]


class Grid:
    """`sources` fixes the noise and its order, which is by default all that the terms read."""

    def __init__(self, terms: Sequence[Term], sources: Sequence[Term] | None = None) -> None:
        steps = walk(terms, is_shared)
        paths = [term.size for term in steps if isinstance(term.op, Bundle)]
        if leaves(terms, Bundle) or any(isinstance(term.op, Expansion) for term in steps):
            terms = with_predictors(focused(terms))
            steps = walk(terms, is_shared)
        self.terms = terms
        # What the parameters alone decide is computed once, before any tile.
        read = dict.fromkeys([*terms, *(arg for term in steps for arg in term.args)])
        self.parameters = [term for term in read if term.varies == DRAW]
        by_draw = [term.size for term in walk(self.parameters) if term.value is None]
        self._draws_at_once = sobol.power_of_two(max(_MOST_HELD // 4 // max(by_draw, default=1), 1))
        self.cells = [term for term in steps if type(term.op) is Cell]
        self.sources = noises(terms) if sources is None else sources
        self.dimensions = sum(source.size for source in self.sources)
        full = [term.size for term in steps if term.varies & CHANCE or term.varies == ROW | DRAW]
        self.numbers = max(sum(full) + sum(paths), 1)  # that are computed for one sample, the steps of loops among them
        # What a row alone decides, such as the features of a regression, is shared by all the draws of a tile.
        predictors = [term for term in steps if isinstance(term.op, Predictor)]
        widest = max((term.size for term in (*steps, *(term.args[0] for term in predictors))), default=1)
        self._tile_depth = _DRAWS_PER_TILE if widest in full else min(max(2 * widest, _DRAWS_PER_TILE), _DEEPEST_TILE)
        # Each tile works out the rows' features anew, and many inputs make that dearer than missing the cache.
        inputs = sum(len(term.args) for term in steps if isinstance(term.op, Expansion) and term.varies == ROW)
        self._deepening = 1 if self.sources else min(1 + inputs // _INPUTS_PER_CELL, _MOST_DEEPENING)
        self._width = max(1, *full, widest // self._tile_depth if full else widest)
        self._width = max([self._width, *(len(term.args) // _INPUTS_PER_CELL for term in predictors)])
        self._held = self.dimensions + 4 * self._width  # roughly, by one sample at a time
        products = sum(term.args[0].size for term in steps if isinstance(term.op, Contract | Predictor))
        self.cost = 1 + products // _PRODUCTS_PER_CELL  # of a row under a draw, where a short formula's is 1
        self.cost += sum(loop.size for loop in leaves(terms, Loop)) + sum(term.op.effort for term in steps)
        self._has_loops, self._has_external = bool(paths), any(isinstance(term.op, External) for term in steps)
        self._calls_python = any(term.op.calls_python for term in steps)
        self._whole = in_one_stage(terms, [*self.cells, *self.parameters], self.sources, not self._calls_python)
        self._shared: Shared | None = None  # so that the rounds of one question send its program to a cluster once

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_shared": None}

    @property
    def most_points(self) -> int:
        """How many points of noise a tile may have for one row and draw, on any device."""
        fitting = min(max(_HELD // self._held, _FEWEST_UNITS), _MOST_HELD // self._held)
        return sobol.power_of_two(min(fitting, sobol.MOST_POINTS))

    def tiles(
        self, batch: Batch, digest: Digest, points: Points | None = None, store: Store | None = None
    ) -> Generator[Digested, None, None]:
        """What `digest` makes of the terms in each tile. All the draws of some rows come before the next rows.

        `digest` may run on another machine. `store` runs on this one: it takes what it keeps, and returns the rest.
        Loop over the result directly or close it, as for `in_parallel`.
        """
        points = points if points and self.sources else Points(points.seed if points else (0,))
        devices, stages = self._placed(units := batch.count * batch.depth * points.length)
        room = max(self._units_in_a_tile(devices) // points.length, 1)
        across = max(min(room // min(batch.depth, self._tile_depth), _BLOCK // (batch.depth * self._size)), 1)
        across = min(across, 1 << (batch.count - 1).bit_length())  # few shapes, so that new rows compile nothing
        down = max(room // across, 1) * max(len(devices), 1, self._deepening)
        down = min(down, batch.depth, self._draws_at_once)
        starts, depths = range(0, batch.count, across), range(0, batch.depth, down)
        tiling = Tiling(
            points, devices, (down, across), self._has_loops and units * self.dimensions >= _LOOP_NOISE_COMPILES_FROM
        )
        is_held = batch.depth <= self._draws_at_once  # long paths under every draw would fill the memory
        held = evaluate(self.parameters, batch.draws) if self.parameters and is_held else []

        def work(row: int, draw: int) -> Work:
            rows, draws = slice(row, min(row + across, batch.count)), slice(draw, min(draw + down, batch.depth))
            own = {leaf: array[draws] for leaf, array in batch.draws.items()}
            found = [array[draws] for array in held] if is_held else evaluate(self.parameters, own)
            return Work(draws, rows, tiling, [batch.cells(leaf, rows) for leaf in self.cells], found)

        outputs = tuple(term.shape for term in self.terms)
        tiler = Tiler(tuple(stages), self.dimensions, outputs, digest)
        found = self._digested(tiler, tiling, itertools.starmap(work, itertools.product(starts, depths)), store)
        title = "Rows" if batch.count > 1 else "Sampling"
        with Progress(title, len(starts) * len(depths)) as bar, contextlib.closing(found):
            for digested in found:
                yield digested
                bar.advance()

    def sweep(
        self, batch: Batch, digest: Digest, points: Points | None = None, store: Store | None = None
    ) -> Iterator[tuple[slice, Sequence[np.ndarray]]]:
        """For each block of rows, the digests of all its tiles: arrays whose first axes are draws and rows."""
        found = stacked(self.tiles(batch, digest, points, store), batch.depth, math.inf)
        return ((tile.rows, arrays) for tile, arrays in found)

    def noise(self, points: Points, tile: Tile, draw: int, row: int) -> np.ndarray:
        """That which a tile had at one of its own draws and rows, with a column for each point."""
        seeds = points.scrambles(self.dimensions, tile.draws, tile.rows)[:, :, draw, row, :, None]
        return sobol.normal(NUMPY, sobol.net(self.dimensions, points.count), seeds)

    def _digested(
        self, tiler: Tiler, tiling: Tiling, works: Iterator[Work], store: Store | None
    ) -> Generator[Digested, None, None]:
        def stored(found: Digested) -> Digested:
            return (found[0], store(found[1], found[0])) if store else found

        length = tiling.points.length
        is_costly = self._calls_python or self._has_loops or length * self._work >= _WORTH_SENDING * self._size
        is_large = math.prod(tiling.shape) * length * self._width > _LARGE_TILE
        most = _CALLS_ON_A_DEVICE if tiling.devices and is_large else None
        if is_costly and current_client():
            if self._shared is None or self._shared.function != tiler:
                self._shared = Shared(tiler)
            yield from map(stored, spread(self._shared, works, most=most))
        else:
            yield from in_parallel(lambda work: stored(tiler(work)), works, most=most)

    def _placed(self, units: int) -> tuple[Devices, Sequence[Stage]]:
        """Where to run so many units compiled, and in what stages: nowhere, if NumPy would be done sooner."""
        is_large = units * self._work >= COMPILE_FROM
        is_large |= units >= NOISE_COMPILES_FROM and not self.cells and not self.parameters
        if is_large and _are_short(self._stages):
            from butfor.utils.backend import devices

            found = devices.for_large_jobs()
            # On one CPU a loop compiles itself, and stages gain nothing.
            if devices.is_wide(found) or not (self._has_loops or self._calls_python):
                return found, self._stages
        return (), [self._whole]

    @cached_property
    def _stages(self) -> list[Stage]:
        known = [*self.cells, *self.parameters]
        return in_stages(self.terms, known, self.sources) if self._calls_python else [self._whole]

    def _units_in_a_tile(self, found: Devices) -> int:
        if found and found[0].platform != "cpu":
            from butfor.utils.backend import devices

            return min(devices.room(found) // self._held, _MOST_ON_A_DEVICE // self._width)
        if self._has_external:  # whose cost is unknown, and often most of it
            return min(_FEWEST_UNITS, _LARGE_TILE // self._width)
        least = min(_LARGE_TILE // self._width, _FEWEST_UNITS) * (self._has_loops or self._calls_python)
        cached = max((_COMPILED_TILE if found else _TILE) // self._width, least)
        return min(cached, sobol.power_of_two(max(_HELD // self._held, _FEWEST_UNITS)))

    @property
    def _work(self) -> int:
        return self.numbers + _STEPS_PER_NOISE * self.dimensions

    @property
    def _size(self) -> int:
        return max(sum(term.size for term in self.terms), 1)


def _are_short(stages: Sequence[Stage]) -> bool:
    codes = [stage.code for stage in stages if stage.can_compile]
    steps = sum(len(code.program.instructions) + _COMPILED_STEPS_PER_NOISE * len(code.sources) for code in codes)
    return bool(codes) and steps <= _MOST_COMPILED_STEPS


def stacked(tiles: Iterable[Digested], depth: int, most: float = _TILE) -> Iterator[Digested]:
    """Tiles of the same rows joined along the draws, up to the last of `depth` or until they hold `most` numbers."""
    run: list[Digested] = []
    held = 0
    for tile, arrays in tiles:
        run.append((tile, arrays))
        held += sum(array.size for array in arrays)
        if tile.draws.stop == depth or held >= most:
            columns = zip(*[arrays for _, arrays in run], strict=True)
            whole = tile._replace(draws=slice(run[0][0].draws.start, tile.draws.stop))
            yield whole, [np.concatenate(column) for column in columns] if len(run) > 1 else arrays
            run, held = [], 0


def joined(arrays: Sequence[np.ndarray], axes: int) -> np.ndarray:
    """The elements of several arrays side by side as floats, after their leading axes."""
    flat = [array.reshape(*array.shape[:axes], -1) for array in arrays]
    if len(flat) == 1:
        return flat[0].astype(float, copy=False)
    return flat[0].__array_namespace__().concatenate(flat, axis=-1, dtype=float)
