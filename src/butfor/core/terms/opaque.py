"""Operations whose insides butfor does not look into: JAX's own, and the user's NumPy code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.core.terms.layout import same_batch
from butfor.core.terms.ops import Elementwise
from butfor.core.terms.term import FLOAT, Op, Shape, Term
from butfor.utils.backend import Array, Backend
from butfor.utils.workers import checkpoint, remembered

floor_divide = Elementwise("floor_divide", lambda backend, a, b: backend.xp.floor_divide(a, b), may_be_nan=True)
remainder = Elementwise("remainder", lambda backend, a, b: backend.xp.remainder(a, b), may_be_nan=True)


class JaxOp(Op):
    """An operation written in JAX for one unit."""

    may_be_nan = True

    @property
    def name(self) -> str:
        return type(self).__name__

    def for_one_unit(self, *values: Array) -> Array:
        raise NotImplementedError

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return map_units(backend, self.for_one_unit, self, *arrays)


class Recursion(JaxOp):
    """A long loop over a few numbers, which a CPU runs soonest for one unit after another."""

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        if backend.compiled:
            return super().evaluate(backend, *arrays)
        return on_padded_batch(_as_recursion(self, self.is_small(*arrays)), 1, arrays)

    def is_small(self, *arrays: Array) -> bool:
        """Whether it multiplies no matrices, which XLA's library does better than a kernel of its own."""
        return True


def map_units(
    backend: Backend, function: Callable[..., Array], key: Hashable, *arrays: Array, in_turn: bool = False
) -> Array:
    """Apply a JAX function to every unit of a batch, all at once unless `in_turn`. `key` identifies the function."""
    function = functools.partial(_loop if in_turn else _vectorise, function)
    return function(*arrays) if backend.compiled else on_padded_batch(_compiled(_Keyed(key, function)), 256, arrays)


def on_padded_batch(function: Callable[..., Array], fewest: int, arrays: Sequence[np.ndarray]) -> Array:
    """A compiled function of a batch, which is first lengthened to a power of two, and to at least `fewest`."""
    length = max(len(array) for array in arrays)
    padding = (1 << (max(length, fewest) - 1).bit_length()) - length  # few lengths, so few compilations
    padded = [a if len(a) == 1 or not padding else np.concatenate([a, a[-1:].repeat(padding, 0)]) for a in arrays]
    return function(*padded)[:length]


def _vectorise(function: Callable[..., Array], *arrays: Array) -> Array:
    import jax

    axes = [None if array.shape[0] == 1 else 0 for array in arrays]
    values = [jax.numpy.asarray(array[0] if axis is None else array) for array, axis in zip(arrays, axes, strict=True)]
    return jax.vmap(function, axes)(*values) if 0 in axes else jax.numpy.asarray(function(*values))[None]


def _loop(function: Callable[..., Array], *arrays: Array) -> Array:
    import jax

    def of_one(own: Sequence[Array | None]) -> Array:
        return function(*[array[0] if value is None else value for array, value in zip(arrays, own, strict=True)])

    units, arrays = max(map(len, arrays)), tuple(map(jax.numpy.asarray, arrays))
    return jax.lax.map(of_one, [array if len(array) == units else None for array in arrays])


class _Keyed:
    def __init__(self, key: Hashable, function: Callable[..., Array]) -> None:
        self.key, self.function = key, function

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and self.key == other.key


@remembered
def _compiled(keyed: _Keyed) -> Callable[..., Array]:
    from butfor.utils.backend.jit import Compiled

    return Compiled(keyed.function)


@remembered
def _as_recursion(op: Recursion, is_small: bool) -> Callable[..., Array]:
    from butfor.utils.backend.jit import Compiled
    from butfor.utils.backend.kernels import plain_loops

    return (plain_loops if is_small else Compiled)(functools.partial(_loop, op.for_one_unit))


@dataclass(frozen=True, eq=False)
class External(Op):
    """`(reached, *arguments)`: the user's own function. It gives NaN where it fails or is not reached."""

    function: Callable[[], Callable[..., Any]]  # gives it as it was when the model was read
    name: str
    shape: Shape
    vectorized: bool
    calls_python = True
    may_be_nan = True

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        batch = same_batch(backend, *arrays)
        return self._run(*batch)

    def _run(self, reached: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        function, result = self.function(), np.full((len(reached), *self.shape), np.nan)
        (rows,) = np.nonzero(reached)
        arguments = tuple(argument[rows] for argument in arguments)  # copies, which the function may overwrite
        if self.vectorized:
            result[rows] = self._attempt(function, arguments, (len(rows), *self.shape))
        else:
            for row, *values in zip(rows, *arguments, strict=True):
                checkpoint()
                result[row] = self._attempt(function, values, self.shape)
        return result

    def _attempt(self, function: Callable[..., Any], values: Any, shape: Shape) -> Any:
        try:
            return np.asarray(function(*values), float).reshape(shape)
        except Exception:  # reported, with the arguments, only if they have positive probability
            return np.nan
