"""One tile of a grid, from its cells to its digest. Nothing here changes, so a tile can be done anywhere, or twice."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from butfor.core.terms.noise_terms import cut
from butfor.core.terms.program import Program
from butfor.core.terms.term import Shape
from butfor.inference.execution import sobol
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.workers import remembered

if TYPE_CHECKING:
    from butfor.utils.backend.devices import Devices, Resident


class Tile(NamedTuple):
    draws: slice
    rows: slice
    random: np.random.Generator


Digest = Callable[[list[np.ndarray], Tile], Sequence[np.ndarray]]


class Condensing:
    """A digest that sums over the points of each draw and row, on either backend. Equal ones share compiled code."""

    def condense(self, results: list[Array]) -> list[Array]:
        raise NotImplementedError

    def __call__(self, results: list[np.ndarray], tile: Tile) -> Sequence[np.ndarray]:
        return self.condense(results)


@dataclass(frozen=True)
class Points:
    """The noise of each row and draw: `replicates` independent scrambles of a net. Draws can have it in `common`."""

    seed: tuple[int, ...] = (0,)
    count: int = 1
    replicates: int = 1
    common: bool = False


class Work(NamedTuple):
    """A tile's place, its numbers of draws and of rows, and what it reads."""

    draws: slice
    rows: slice
    real: tuple[int, int]
    cells: list[np.ndarray]
    parameters: list[np.ndarray]


@dataclass(frozen=True)
class Tiler:
    """With `devices` the tiles run compiled, each padded to `shape`."""

    program: Program
    sources: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    constants: list[np.ndarray]
    points: Points
    digest: Digest
    devices: Devices
    shape: tuple[int, int]

    def __call__(self, work: Work) -> tuple[Sequence[np.ndarray], Tile]:
        points, real, dimensions = self.points, work.real, sum(map(math.prod, self.sources))
        random = np.random.default_rng([*points.seed, work.rows.start, 0 if points.common else work.draws.start])
        tile, (down, across) = Tile(work.draws, work.rows, random), self.shape if self.devices else real
        batch = (1 if points.common else down, across, points.replicates)
        seeds = sobol.scrambles(random, dimensions, math.prod(batch)).reshape(2, dimensions, *batch)
        net = sobol.net(dimensions, points.count) if self.sources else np.zeros((0, 1), np.uint32)
        across += -across % max(len(self.devices), 1)
        arguments = (
            [_padded(array, across)[None, :, None] for array in work.cells],
            [_padded(array, down)[:, None, None] for array in work.parameters],
            net,
            _padded(seeds, across, axis=3),
        )
        if not self.devices:
            results = _run(self.program, self.sources, NUMPY, *arguments, self.constants)
        else:
            run = _compiled(self.program, self.sources, len(self.devices) > 1, self._on_device, down)
            results = run(*arguments, self._resident, devices=self.devices)
        results = [result[: real[0], : real[1]] for result in results]
        if self._on_device:
            return [result.copy() for result in results], tile
        shapes = [(*real, points.count * points.replicates, *shape) for shape in self.outputs]
        with np.errstate(all="ignore"):
            return self.digest(list(map(np.broadcast_to, results, shapes)), tile), tile

    @cached_property
    def _on_device(self) -> Condensing | None:
        """The digest, where sending the points to the host would cost more than computing them."""
        if not self.devices or not isinstance(self.digest, Condensing):
            return None
        from butfor.utils.backend.devices import is_wide

        return self.digest if is_wide(self.devices) else None

    @cached_property
    def _resident(self) -> Resident:
        from butfor.utils.backend.devices import Resident

        return Resident(self.constants)


def _padded(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    return array if array.shape[axis] == length else array.take(np.arange(length), axis, mode="clip")


def _run(
    program: Program,
    shapes: tuple[Shape, ...],
    backend: Backend,
    cells: list[Array],
    parameters: list[Array],
    net: Array,
    seeds: Array,
    constants: list[Array],
) -> list[Array]:
    batch = (*seeds.shape[2:4], seeds.shape[4] * net.shape[1])
    ends, sources = np.cumsum([0, *map(math.prod, shapes)]), []
    for shape, (low, high) in zip(shapes, itertools.pairwise(ends), strict=True):
        noise = sobol.normal(backend, net[low:high], seeds[:, low:high].reshape(2, high - low, -1, 1))
        sources.append(backend.once(cut(noise, [shape])[0].reshape(*batch, *shape)))
    return program.run(backend, [*cells, *parameters, *sources], constants)


@remembered
def _compiled(program: Program, shapes: tuple[Shape, ...], is_split: bool, digest: Condensing | None, down: int) -> Any:
    from butfor.utils.backend.jit import FORWARD, KEEP_BARRIERS, Compiled

    def run(cells: list[Array], parameters: list[Array], net: Array, seeds: Array, constants: Any) -> list[Array]:
        results = _run(program, shapes, FORWARD, cells, parameters, net, seeds, constants)
        # The devices' results are joined by rows, so each must have them all.
        rows, length = seeds.shape[3], seeds.shape[4] * net.shape[1]
        least = (down, rows, length) if digest else (1, rows if is_split else 1, 1)
        results = [FORWARD.xp.broadcast_to(r, (*np.maximum(r.shape[:3], least), *r.shape[3:])) for r in results]
        return digest.condense(results) if digest else results

    return Compiled(run, KEEP_BARRIERS, in_axes=(1, None, None, 3, None), out_axis=1)


MOST_COMPILED_STEPS = 600  # XLA's compile time grows faster than a program's length
CALLS_ON_A_DEVICE = 3  # under way at once: enough to keep it busy, and few enough for its memory
