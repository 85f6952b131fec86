"""A solve as one operation: compiled for blocks of units under NumPy, and differentiable under JAX."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from butfor.core.terms.bundles import Bundle
from butfor.core.terms.layout import flatten
from butfor.core.terms.term import FLOAT, Shape
from butfor.modeling.dynamics import floors
from butfor.modeling.dynamics import scheme as slots
from butfor.modeling.dynamics.bodies import compiled
from butfor.modeling.dynamics.integrator import integrate
from butfor.modeling.dynamics.scheme import Scheme
from butfor.utils.backend import Array, Backend
from butfor.utils.workers import aside, checkpoint, in_parallel, remembered

_MOST_UNITS = 2048  # in a block, which runs until its slowest unit is done
_CELLS_PER_BLOCK = 1 << 21  # 16 MB of saved paths
_STATES_PER_BLOCK = 1 << 13  # 64 KB for each of a step's stages, which then stay in the cache
_MOST_SHARED_STEPS = 5000  # beyond which the units may do better on clocks of their own
Layout = tuple[tuple[bool, Shape, np.dtype], ...]  # of each argument: whether units differ in it, and its type


@dataclass(frozen=True)
class Solve(Bundle):
    scheme: Scheme
    shapes: tuple[Shape, ...]
    columns: int
    personal: tuple[bool, ...]
    name = "solve"

    def only(self, paths: Sequence[int]) -> Solve:
        scheme = replace(self.scheme, saved=tuple(self.scheme.saved[path] for path in paths))
        return replace(self, scheme=scheme, shapes=tuple(self.shapes[path] for path in paths))

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        units = max(array.shape[0] for array in arrays)
        if backend.compiled:
            solve = (
                _differentiable(self.scheme, self.shapes, units) if backend.differentiable else self._on_fewest_clocks
            )
            return jnp.moveaxis(solve(*[jnp.moveaxis(array, 0, -1) for array in arrays]), -1, 0)
        size = self._block_size if units > 1 else 2

        def block(start: int) -> np.ndarray:
            return self._block([a[start : start + size] if len(a) > 1 else a for a in arrays], arrays, size)

        blocks = list(in_parallel(block, range(0, units, size))) if units > size else [aside(block, 0)]
        return np.moveaxis(blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1), -1, 0)[:units]

    @functools.cached_property
    def _block_size(self) -> int:
        """One size for every batch, so one compilation, and small enough for a step to stay in the cache."""
        states = sum(map(math.prod, self.scheme.shapes))
        fitting = min(_CELLS_PER_BLOCK // math.prod(self.infer()[0]), max(_STATES_PER_BLOCK // states, 32), _MOST_UNITS)
        return 1 << max(fitting // (16 if self.scheme.stiff else 1), 2).bit_length() - 1

    def _block(self, arrays: Sequence[np.ndarray], batch: Sequence[np.ndarray], size: int) -> np.ndarray:
        units = max(map(len, arrays))
        reached = np.broadcast_to(arrays[slots.REACHED], units)
        if not reached.any():
            return np.zeros((*self.infer()[0], size))
        if not reached.all():  # they borrow the values of a unit that has the equation
            chosen = np.where(reached, np.arange(units), reached.argmax())
            arrays = [array[chosen] if len(array) > 1 else array for array in arrays]
        own = [personal or len(array) > 1 for personal, array in zip(self.personal, batch, strict=True)]
        layout = tuple((is_own, array.shape[1:], array.dtype) for is_own, array in zip(own, arrays, strict=True))
        packed = _packed(arrays, own, size)
        clocks = (True, False) if size > 2 and self._may_share_clock and self._agree(arrays) else (False,)

        def solve(depth: Array, probing: Array) -> np.ndarray:
            for shared in clocks:
                checkpoint()
                saved = _compiled(self.scheme, layout, shared)(*packed, depth if depth.min() < 1 else None, probing)
                if (saved[0, slots.STATUS] == slots.SOLVED).all():
                    break
            return saved

        return floors.verified_eagerly(solve, self.shapes, size, arrays[slots.RTOL])

    def _on_fewest_clocks(self, *arguments: Array) -> Array:
        """What `_block` does, inside a compiled program."""
        units = max(argument.shape[-1] for argument in arguments)

        separately = functools.partial(integrate, self.scheme, arguments, units, shared=False)
        if not self._may_share_clock:
            return floors.verified(separately, self.shapes, units, arguments[slots.RTOL])
        agree, limited = self._agree([jnp.moveaxis(argument, -1, 0) for argument in arguments]), list(arguments)
        limited[slots.MOST_STEPS] = jnp.minimum(limited[slots.MOST_STEPS], agree * _MOST_SHARED_STEPS)

        def solve(depth: Array, probing: Array) -> Array:
            saved = integrate(self.scheme, limited, units, depth, probing, shared=True)
            is_solved = agree & (saved[0, slots.STATUS] == slots.SOLVED).all()
            return jax.lax.cond(is_solved, lambda: saved, lambda: separately(depth, probing))

        return floors.verified(solve, self.shapes, units, arguments[slots.RTOL])

    @property
    def _may_share_clock(self) -> bool:
        return not (self.scheme.stiff or self.scheme.triggers or self.scheme.watches_state)

    def _agree(self, arrays: Sequence[Array]) -> Array:
        """Whether all units meet their events and switches at the same times."""
        scheme, agree = self.scheme, np.True_
        for slot in (*(jump.times for jump in scheme.jumps), *(scheme.watch.slots if scheme.watch else ())):
            if slot is not None:
                agree = (arrays[slot] == arrays[slot][0]).all() & agree
        return agree


def _packed(arrays: Sequence[np.ndarray], own: Sequence[bool], size: int) -> tuple[np.ndarray, np.ndarray]:
    """The arguments as a matrix with a column for each unit, padded with the first, and a vector of common numbers."""
    rows = [flatten(array).T for array, is_own in zip(arrays, own, strict=True) if is_own]
    matrix, start = np.empty((sum(map(len, rows)), size)), 0
    for block in rows:
        matrix[start : start + len(block), : block.shape[1]] = block
        matrix[start : start + len(block), block.shape[1] :] = block[:, :1]
        start += len(block)
    common = [array.ravel() for array, is_own in zip(arrays, own, strict=True) if not is_own]
    return matrix, np.concatenate(common, dtype=FLOAT)


@remembered
def _compiled(scheme: Scheme, layout: Layout, shared: bool) -> Callable[..., Array]:
    def solve(own: Array, common: Array, depth: Array | None, probing: Array) -> Array:
        sources, used, arguments = {True: own, False: common[:, None]}, {True: 0, False: 0}, []
        for is_own, shape, dtype in layout:
            rows = sources[is_own][used[is_own] : used[is_own] + math.prod(shape)]
            arguments.append(rows.reshape(*shape, rows.shape[-1]).astype(dtype))
            used[is_own] += math.prod(shape)
        if shared:
            arguments[slots.MOST_STEPS] = jnp.minimum(arguments[slots.MOST_STEPS], _MOST_SHARED_STEPS)
        return integrate(scheme, arguments, own.shape[-1], depth, probing, shared)

    return compiled(solve)


def _differentiable(scheme: Scheme, shapes: tuple[Shape, ...], units: int) -> Callable[..., Array]:
    """The solve, with derivatives from forward sensitivities, which need no bound on the number of steps.

    Each number that is differentiated gets one sensitivity, for all units at once. The result is linear in the
    tangents, so JAX can transpose it for reverse mode.
    """

    def solve(*arguments: Array) -> Array:
        separately = functools.partial(integrate, scheme, arguments, units, shared=False)
        return floors.verified(separately, shapes, units, arguments[slots.RTOL])

    def with_tangent(arguments: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        varied = [
            slot
            for slot, tangent in enumerate(tangents)
            if not isinstance(tangent, jax.custom_derivatives.SymbolicZero) and arguments[slot].dtype == FLOAT
        ]
        change = slots.as_rows([tangents[slot] for slot in varied], units)

        def nudged(nudge: Array) -> tuple[Array, Array]:
            moved, start = list(arguments), 0
            for slot in varied:
                shape = arguments[slot].shape[:-1]
                moved[slot] = arguments[slot] + nudge[start : start + math.prod(shape)].reshape(*shape, 1)
                start += math.prod(shape)
            saved = solve(*moved)
            return saved, saved

        jacobian, saved = jax.jacfwd(nudged, has_aux=True)(jnp.zeros(len(change)))
        return saved, jnp.einsum("rtun,nu->rtu", jacobian, change)

    differentiable = jax.custom_jvp(solve)
    differentiable.defjvp(with_tangent, symbolic_zeros=True)
    return differentiable
