"""One tile of a grid, from its cells to its digest. Nothing here changes, so a tile can be done anywhere, or twice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from butfor.core.terms.term import Shape
from butfor.inference.execution import sobol
from butfor.inference.execution.stages import Code, Stage
from butfor.utils.backend import NUMPY, Array
from butfor.utils.workers import in_parallel, remembered

if TYPE_CHECKING:
    from butfor.utils.backend.devices import Devices

_LONG = 1 << 12  # points, from which XLA sums them on a CPU sooner than NumPy does
_UNITS_ON_HOST = 1 << 15  # for each core at a time, between the stages of a device


class Tile(NamedTuple):
    draws: slice
    rows: slice
    seed: tuple[int, ...]

    def random(self) -> np.random.Generator:
        """For a digest's own use. It is independent of the noise, and of every other tile's."""
        return np.random.default_rng([*self.seed, self.rows.start, self.draws.start, 1])


Digest = Callable[[list[np.ndarray], Tile], Sequence[Any]]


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

    @property
    def length(self) -> int:
        return self.count * self.replicates

    def scrambles(self, dimensions: int, draws: slice, rows: slice) -> np.ndarray:
        """With the axes (2, dimensions, draws, rows, replicates). A draw's are the same in a tile of any depth."""
        first, depth = (0, 1) if self.common else (draws.start, draws.stop - draws.start)
        shape = (rows.stop - rows.start, self.replicates, dimensions)
        if not dimensions:
            return np.zeros((2, 0, depth, *shape[:2]), np.uint32)
        stream = np.random.PCG64([*self.seed, rows.start]).advance(first * shape[0] * shape[1] * dimensions)
        return stream.random_raw((depth, *shape, 1)).view(np.uint32).transpose(4, 3, 0, 1, 2)


@dataclass(frozen=True)
class Tiling:
    """What all the tiles of a grid have in common. With `devices` they run compiled, each padded to `shape`."""

    points: Points
    devices: Devices
    shape: tuple[int, int]
    compiles_noise: bool = False  # that of long loops, where the rest runs on NumPy

    @property
    def split(self) -> int | None:
        """The axis that several devices share out: the rows, or the draws if there is one row."""
        return int(self.shape[1] > 1 or self.points.common) if len(self.devices) > 1 else None

    @property
    def padded(self) -> list[int]:
        return [size + -size % len(self.devices) * (axis == self.split) for axis, size in enumerate(self.shape)]

    @property
    def sums_on_device(self) -> bool:
        """Whether sending the points to the host would cost more than computing them."""
        if not self.devices:
            return False
        from butfor.utils.backend.devices import is_wide

        return is_wide(self.devices) or self.points.length >= _LONG


class Work(NamedTuple):
    """A tile's place, and what it reads."""

    draws: slice
    rows: slice
    tiling: Tiling
    cells: list[np.ndarray]
    parameters: list[np.ndarray]


@dataclass(frozen=True)
class Tiler:
    stages: tuple[Stage, ...]
    dimensions: int
    outputs: tuple[Shape, ...]
    digest: Digest

    def __call__(self, work: Work) -> tuple[Tile, Sequence[Any]]:
        tiling, points, devices = work.tiling, work.tiling.points, work.tiling.devices
        tile, real = Tile(work.draws, work.rows, points.seed), [own.stop - own.start for own in work[:2]]
        down, across = tiling.padded if devices else real
        seeds = points.scrambles(self.dimensions, work.draws, work.rows)
        seeds = _padded(_padded(seeds, across, axis=3), 1 if points.common else down, axis=2)
        cells = [_padded(array, across)[None, :, None] for array in work.cells]
        parameters = [_padded(array, down)[:, None, None] for array in work.parameters]
        condensing = self.digest if isinstance(self.digest, Condensing) and tiling.sums_on_device else None
        net, earlier = sobol.net(self.dimensions, points.count), list[np.ndarray]()
        for stage in self.stages:
            carried, is_last = [earlier[at] for at in stage.reads], stage is self.stages[-1]
            if not devices:
                arguments = [*cells, *parameters], net, seeds, carried, stage.constants
                results = stage.code.run(NUMPY, *arguments, tiling.compiles_noise)
            elif stage.can_compile:
                run = _compiled(stage.code, tiling.split, condensing if is_last else None, not is_last)
                results = run(cells, parameters, net, seeds, carried, stage.resident, devices=devices)
            else:
                results = _on_host(stage, [*cells, *parameters], net, seeds, carried, (down, across))
            earlier += results
        results = [result[: real[0], : real[1]] for result in results]
        if condensing:
            return tile, [result.copy() for result in results]
        shapes = [(*real, points.length, *shape) for shape in self.outputs]
        with np.errstate(all="ignore"):
            return tile, self.digest(list(map(_spread_out, results, shapes)), tile)


def _padded(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    return array if array.shape[axis] == length else array.take(np.arange(length), axis, mode="clip")


def _spread_out(array: np.ndarray, shape: Shape) -> np.ndarray:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _on_host(
    stage: Stage, known: list[Array], net: Array, seeds: Array, carried: list[Array], shape: tuple[int, int]
) -> list[np.ndarray]:
    """A device's tile is large, so the cores share it, along its longer side."""
    axis, length = int(shape[1] > shape[0]), seeds.shape[4] * net.shape[1]
    step = max(_UNITS_ON_HOST // (length * shape[1 - axis]), 1)

    def run(first: int) -> list[np.ndarray]:
        def own(array: Array, at: int = axis) -> Array:
            return array if array.shape[at] == 1 else array[(slice(None),) * at + (slice(first, first + step),)]

        arguments = [*map(own, known)], net, own(seeds, axis + 2), [*map(own, carried)], stage.constants
        axes = [*shape, length]
        axes[axis] = min(step, shape[axis] - first)
        return [np.broadcast_to(result, (*axes, *result.shape[3:])) for result in stage.code.run(NUMPY, *arguments)]

    return [np.concatenate(parts, axis) for parts in zip(*in_parallel(run, range(0, shape[axis], step)), strict=True)]


@remembered
def _compiled(code: Code, split: int | None, digest: Condensing | None, is_carried: bool) -> Any:
    from butfor.utils.backend.jit import FORWARD, KEEP_BARRIERS, Compiled

    def run(cells: Any, parameters: Any, net: Array, seeds: Array, carried: Any, constants: Any) -> list[Array]:
        results = code.run(FORWARD, [*cells, *parameters], net, seeds, carried, constants)
        down = max([seeds.shape[2], *(array.shape[0] for array in parameters)])
        whole = (down, seeds.shape[3], seeds.shape[4] * net.shape[1])
        # The devices' results are joined along the split, so each must have all of that axis.
        least = [size if digest or is_carried or axis == split else 1 for axis, size in enumerate(whole)]
        results = [FORWARD.xp.broadcast_to(r, (*np.maximum(r.shape[:3], least), *r.shape[3:])) for r in results]
        return digest.condense(results) if digest else results

    by_draws = split == 0
    axes = (None, 0, None, 2, 0, None) if by_draws else (1, None, None, 3, 1, None)
    return Compiled(run, KEEP_BARRIERS, in_axes=axes, out_axis=int(not by_draws))
