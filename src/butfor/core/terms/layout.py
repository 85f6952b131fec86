"""Operations that rearrange elements without computing anything, and the batch layout that all operations share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.terms.term import Op, Shape, Term, constant
from butfor.utils.backend import Array, Backend


def broadcast_shape(args: Iterable[Term]) -> Shape:
    shape: Shape = ()
    for arg in args:
        if arg.shape and arg.shape != shape:
            shape = np.broadcast_shapes(shape, arg.shape) if shape else arg.shape
    return shape


def fits(shape: Shape, target: Shape) -> bool:
    """Whether a shape broadcasts to the target."""
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


def align(*arrays: Array) -> list[Array]:
    """Give batches one rank, so that they broadcast as their units do."""
    rank = max([array.ndim for array in arrays])
    return [
        array if array.ndim == rank else array.reshape(array.shape[0], *(1,) * (rank - array.ndim), *array.shape[1:])
        for array in arrays
    ]


def flatten(array: Array) -> Array:
    return array.reshape(array.shape[0], math.prod(array.shape[1:]))


def same_batch(backend: Backend, *arrays: Array) -> list[Array]:
    length = max(array.shape[0] for array in arrays)
    return [backend.xp.broadcast_to(array, (length, *array.shape[1:])) for array in arrays]


def positions(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


class Movement(Op):
    """An operation whose every element is a fixed element of its one argument."""

    def sources(self, shape: Shape) -> np.ndarray:
        """For each element of the result, its flat position in an argument of the given shape."""
        raise NotImplementedError


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return arrays[0].reshape(arrays[0].shape[0], *self.shape)

    def simplify(self, *args: Term) -> Term | None:
        (source,) = args
        if source.shape == self.shape:
            return source
        if isinstance(source.op, Take):
            return take(source.args[0], source.op.index.fixed.reshape(self.shape))
        return self(source.args[0]) if isinstance(source.op, Reshape) else None

    def sources(self, shape: Shape) -> np.ndarray:
        return positions(self.shape)


@dataclass(frozen=True)
class Broadcast(Movement):
    shape: Shape

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        aligned = align(arrays[0], np.empty((0, *self.shape)))[0]
        return backend.xp.broadcast_to(aligned, (aligned.shape[0], *self.shape))

    def simplify(self, *args: Term) -> Term | None:
        return Reshape(self.shape)(args[0]) if args[0].size == math.prod(self.shape) else None

    def sources(self, shape: Shape) -> np.ndarray:
        return np.broadcast_to(positions(shape), self.shape)


@dataclass(frozen=True)
class Take(Movement):
    index: Term  # constant flat positions

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.index.shape, args[0].dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return flatten(arrays[0])[:, self._key].reshape(arrays[0].shape[0], *self.index.shape)

    @cached_property
    def _key(self) -> slice | np.ndarray:
        """Evenly spaced elements need no copy."""
        index = self.index.fixed.ravel()
        step = int(index[1] - index[0]) if len(index) > 1 else 1
        is_even = len(index) and index[0] >= 0 and step > 0 and (np.diff(index) == step).all()
        return slice(int(index[0]), int(index[-1]) + 1, step) if is_even else index

    def simplify(self, *args: Term) -> Term | None:
        (source,), index = args, self.index.fixed
        if isinstance(source.op, Movement):
            return take(
                source.args[0], source.op.sources(source.args[0].shape).flat[index.ravel()].reshape(index.shape)
            )
        if index.size == source.size and np.array_equal(index.ravel(), np.arange(index.size)):
            return Reshape(index.shape)(source)
        if isinstance(source.op, Concatenate) and index.size:
            return _take_from_pieces(source.args, index)
        return None

    def sources(self, shape: Shape) -> np.ndarray:
        return self.index.fixed


def _take_from_pieces(pieces: tuple[Term, ...], index: np.ndarray) -> Term | None:
    """Leave out the pieces that nothing is taken from, as they would count as parents."""
    sizes = np.array([piece.size for piece in pieces])
    starts = np.cumsum(sizes) - sizes
    owner = np.searchsorted(starts, index, side="right") - 1
    used = np.unique(owner)
    if len(used) == len(pieces):
        return None
    new_starts = np.zeros_like(starts)
    new_starts[used] = np.cumsum(sizes[used]) - sizes[used]
    kept = pieces[used[0]] if len(used) == 1 else Concatenate()(*[pieces[piece] for piece in used])
    return take(kept, index - starts[owner] + new_starts[owner])


@dataclass(frozen=True)
class Concatenate(Op):
    """All elements of all arguments, as one vector."""

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (sum(arg.size for arg in args),), np.result_type(*{arg.dtype for arg in args})

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return backend.xp.concatenate([flatten(array) for array in same_batch(backend, *arrays)], axis=1)


def take(term: Term, index: Any) -> Term:
    return Take(constant(index))(term)


def broadcast(term: Term, shape: Shape) -> Term:
    return term if term.shape == shape else Broadcast(shape)(term)


def reshape(term: Term, shape: Shape) -> Term:
    return Reshape(shape)(term)


def stack(terms: Sequence[Term]) -> Term:
    """Terms of one shape, along a new last axis."""
    shape = terms[0].shape
    return take(Concatenate()(*terms), np.moveaxis(positions((len(terms), *shape)), 0, -1))
