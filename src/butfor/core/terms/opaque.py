"""Operations whose insides butfor does not look into: JAX's own, and the user's NumPy code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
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
    fewest_units = 256  # to which a batch is padded

    @property
    def name(self) -> str:
        return type(self).__name__

    def for_one_unit(self, *values: Array) -> Array:
        raise NotImplementedError

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return map_units(backend, self.for_one_unit, self, *arrays, fewest=self.fewest_units)


def map_units(
    backend: Backend,
    function: Callable[..., Array],
    key: Hashable,
    *arrays: Array,
    in_turn: bool = False,
    fewest: int = 256,
) -> Array:
    """Apply a JAX function to every unit of a batch, all at once unless `in_turn`. `key` identifies the function."""
    function = functools.partial(_loop if in_turn else _vectorise, function)
    if backend.compiled:
        return function(*arrays)
    length = max(len(array) for array in arrays)
    padding = (1 << (max(length, fewest) - 1).bit_length()) - length  # few lengths, so few compilations
    padded = [array if len(array) == 1 else np.concatenate([array, array[-1:].repeat(padding, 0)]) for array in arrays]
    return _compiled(_Keyed(key, function))(*padded)[:length]


def _vectorise(function: Callable[..., Array], *arrays: Array) -> Array:
    import jax

    axes = [None if array.shape[0] == 1 else 0 for array in arrays]
    values = [jax.numpy.asarray(array[0] if axis is None else array) for array, axis in zip(arrays, axes, strict=True)]
    return jax.vmap(function, axes)(*values) if 0 in axes else jax.numpy.asarray(function(*values))[None]


def _loop(function: Callable[..., Array], *arrays: Array) -> Array:
    import jax

    units = max(array.shape[0] for array in arrays)
    batch = [jax.numpy.broadcast_to(array, (units, *array.shape[1:])) for array in arrays]
    return jax.lax.map(lambda values: function(*values), batch)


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
