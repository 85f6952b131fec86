"""A log density of one flat vector, as the search for modes and the sampler see it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from butfor.utils.backend import Array
from butfor.utils.backend.devices import Devices, Resident, placed
from butfor.utils.backend.jit import KEEP_BARRIERS, Compiled
from butfor.utils.backend.kernels import gains_as_one_kernel, one_kernel
from butfor.utils.workers import checkpoint, remembered

_COMPILER_OPTIONS = {
    **KEEP_BARRIERS,
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,  # as fast to run, and sooner compiled
}
# These cut the time to compile by up to two thirds, and double that of a gradient over long arrays.
_HASTY = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
_MOST_HASTY = 1 << 12  # numbers that one evaluation reads
Build = Literal["careful", "hasty", "one kernel"]
_MOST_AT_ONCE = 256  # positions in one call
_CARRIED, _READ = 1 << 12, 1 << 24  # numbers: a call for one position carries them all, and cannot be interrupted


class Plan(Protocol):
    """All that compilation depends on, but for the shapes of the arguments, which are the settings and the data."""

    def log_density(self, position: Array, arguments: Any) -> Array: ...

    def alternatives(self, position: Array, arguments: Any) -> Array:
        """If the density is a sum over states or modes, the log of each term."""


class Density:
    plan: Plan
    data: Resident
    devices: Devices
    settings: np.ndarray
    size: int
    shared: int  # how many leading coordinates are the parameters'
    dense: int  # and how many of those a dense metric covers
    cells: int  # roughly how many numbers one evaluation reads
    is_sum: bool  # of `alternatives`, of which one is drawn for each position
    has_paths = False  # whether the noise of a hidden path is among the coordinates
    evaluations = 0  # so far, outside the sampler

    @cached_property
    def build(self) -> Build:
        with placed():
            traced = slope_of(self.plan).trace(np.zeros(self.size), (self.settings, self.data.arrays))
        if not self.devices and gains_as_one_kernel(traced.jaxpr):
            return "one kernel"
        return "hasty" if self.size + self.cells <= _MOST_HASTY else "careful"

    @cached_property
    def _slopes(self) -> Compiled:
        return _compiled_slopes(self.plan, self.build)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_slopes"} | {"devices": ()}

    def slope(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        heights, gradients = self.slopes(position[None])
        return float(heights[0]), gradients[0]

    def slopes(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log densities, which are -inf wherever they or their gradients are not finite, and the gradients."""
        found = self._batched(self._slopes, positions)
        return np.where(np.isfinite(found).all(axis=1), found[:, 0], -np.inf), found[:, 1:]

    def alternatives(self, positions: np.ndarray) -> np.ndarray:
        return self._batched(_compiled_alternatives(self.plan), positions)

    def _batched(self, function: Compiled, positions: np.ndarray) -> np.ndarray:
        width, found = max(min(_MOST_AT_ONCE, _CARRIED // self.size, _READ // (self.cells + 1)), 1), []
        for start in range(0, len(positions), width):
            checkpoint()
            batch, count = np.zeros((width, self.size)), min(width, len(positions) - start)
            batch[:count] = positions[start : start + width]
            found.append(function(batch, np.array(count), self.settings, self.data, devices=self.devices[:1])[:count])
        self.evaluations += len(positions)
        return np.concatenate(found)


def compiled(function: Callable[..., Array], build: Build = "careful") -> Compiled:
    options = _COMPILER_OPTIONS if build == "careful" else _COMPILER_OPTIONS | _HASTY
    return (one_kernel if build == "one kernel" else Compiled)(function, options)


@remembered
def slope_of(plan: Plan) -> Any:
    """The log density followed by its gradient. It is traced once, for every program that calls it."""

    def slope(position: Array, arguments: Any) -> Array:
        value, gradient = jax.value_and_grad(plan.log_density)(position, arguments)
        return jnp.concatenate([value[None], gradient])

    return jax.jit(slope)


def _for_each(function: Any, build: Build = "careful") -> Compiled:
    """A jitted function of the leading positions of a batch, so that any number of them takes one compilation."""

    def run(positions: Array, count: Array, *arguments: Any) -> Array:
        found = jnp.zeros((len(positions), *function.eval_shape(positions[0], arguments).shape))
        return jax.lax.fori_loop(0, count, lambda at, own: own.at[at].set(function(positions[at], arguments)), found)

    return compiled(run, build)


@remembered
def _compiled_slopes(plan: Plan, build: Build) -> Compiled:
    return _for_each(slope_of(plan), build)


@remembered
def _compiled_alternatives(plan: Plan) -> Compiled:
    return _for_each(jax.jit(plan.alternatives))
