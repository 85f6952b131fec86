"""Operations that combine the elements of arrays, or pick among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms.layout import align, broadcast, broadcast_shape, positions, reshape, take
from butfor.core.terms.ops import div
from butfor.core.terms.term import BOOL, INT, Op, Shape, Term
from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class Reduce(Op):
    name: str  # sum, prod, max, min, any, all, argmax or argmin
    axes: tuple[int, ...]

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        shape = tuple(length for axis, length in enumerate(args[0].shape) if axis not in self.axes)
        return shape, BOOL if self.name in ("any", "all") else INT if self.name.startswith("arg") else args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        axes = tuple(axis + 1 for axis in self.axes)
        if self.name.startswith("arg") and not backend.compiled and _is_batch_innermost(arrays[0]):
            return _first_extreme(self.name.removeprefix("arg"), arrays[0])
        return getattr(backend.xp, self.name)(arrays[0], axis=axes[0] if len(axes) == 1 else axes)

    def simplify(self, *args: Term) -> Term | None:
        return None if self.axes else args[0]


def _is_batch_innermost(array: np.ndarray) -> bool:
    return array.ndim == 2 and len(array) >= 256 and array.strides[0] == array.itemsize


def _first_extreme(name: str, array: np.ndarray) -> np.ndarray:
    """`argmax` or `argmin` of paths as a solver leaves them. NumPy's own would first transpose them, slowly."""
    extremes, length = getattr(array, name)(axis=1, keepdims=True), array.shape[1]
    is_extreme = array == extremes
    if np.isnan(extremes).any():
        is_extreme |= np.isnan(array)
    countdown = np.arange(length, 0, -1).astype(np.min_scalar_type(length))
    return length - (is_extreme.T.view(np.uint8) * countdown[:, None]).max(axis=0).astype(INT)


@dataclass(frozen=True)
class RunningSum(Op):
    axis: int

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return backend.xp.cumsum(arrays[0], axis=self.axis + 1)


@dataclass(frozen=True)
class Contract(Op):
    """The einsum of two arrays, each axis named by a lower-case letter."""

    left: str
    right: str
    result: str

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        lengths = dict(zip(self.left + self.right, args[0].shape + args[1].shape, strict=True))
        return tuple(lengths[letter] for letter in self.result), np.result_type(args[0].dtype, args[1].dtype)

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return backend.xp.einsum(f"...{self.left},...{self.right}->...{self.result}", *arrays, optimize=True)


class Expansion(Op):
    """A vector of features of a few numbers. Its product with coefficients can be had without making it."""

    def dot(self, coefficients: np.ndarray, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """`coefficients` has a row for each draw. The inputs and the result have three batch axes, the draws first."""
        raise NotImplementedError


@dataclass(frozen=True)
class Correlate(Contract):
    """A lower triangular matrix with a positive diagonal times a vector: a product that can be undone."""

    @staticmethod
    def of(matrix: Term, vector: Term) -> Term:
        batch = "abcdefgh"[: len(vector.shape) - 1]
        if len(matrix.shape) > 2:
            matrix = broadcast(matrix, vector.shape + vector.shape[-1:])
        return Correlate(batch * (len(matrix.shape) > 2) + "yz", batch + "z", batch + "y")(matrix, vector)


@dataclass(frozen=True)
class InvertTriangle(Op):
    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return args[0].shape, args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        xp, (matrix,) = backend.xp, arrays
        valid = xp.all(xp.diagonal(matrix, axis1=-2, axis2=-1) > 0, axis=-1)[..., None, None]
        return xp.where(valid, xp.linalg.inv(xp.where(valid, matrix, xp.eye(matrix.shape[-1]))), np.nan)


def diagonal(matrix: Term) -> Term:
    return take(matrix, np.diagonal(positions(matrix.shape), axis1=-2, axis2=-1))


@dataclass(frozen=True)
class Lookup(Op):
    """`table[i, j, ...]` for random indices. They are clamped here: whoever builds one checks their range."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        table, *indices = args
        return broadcast_shape(indices) + table.shape[len(indices) :], table.dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        xp, (table, *indices) = backend.xp, arrays
        if len(indices) == 1 and table.shape[0] == 1:
            return xp.take(table[0], indices[0].astype(INT), axis=0, mode="clip")
        clamped = [xp.clip(index.astype(INT), 0, n - 1) for index, n in zip(indices, table.shape[1:], strict=False)]
        return table[tuple(align(xp.arange(table.shape[0]), *clamped))]

    def simplify(self, *args: Term) -> Term | None:
        table, *indices = args
        if all(index.value is not None for index in indices):
            return take(table, self(positions(table.shape), *indices).fixed)
        return None


lookup = Lookup()


def reduce_all(name: str, term: Term) -> Term:
    return Reduce(name, tuple(range(len(term.shape))))(term) if term.shape else term


def reduce_last(name: str, term: Term) -> Term:
    return Reduce(name, (len(term.shape) - 1,))(term)


def normalise(weights: Term) -> Term:
    """Divide by the sum over the last axis."""
    return div(weights, reshape(reduce_last("sum", weights), (*weights.shape[:-1], 1)))
