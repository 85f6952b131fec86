"""Operations on arrays with three batch axes: draws of the parameters, rows, and points of noise."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Expansion, Lookup
from butfor.core.terms.input_leaves import is_shared
from butfor.core.terms.noise_terms import Chance, LogDensity, NoiseAt, log_normal_mass
from butfor.core.terms.program import Program, lay_out
from butfor.core.terms.term import DRAW, FLOAT, INT, ROW, Op, Shape, Term, leaves, walk
from butfor.utils.backend import Array, Backend

_AXES = 3  # draws, rows and points
_ELEMENTWISE = (ops.Elementwise, ops.IntegerPower)


@dataclass(frozen=True)
class Predictor(Op):
    """`(coefficients, *inputs)`: an expansion's features times coefficients. It runs only on three batch axes."""

    expansion: Expansion
    calls_python = True

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (), FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        return self.expansion.dot(arrays[0][:, 0, 0], arrays[1:])


def laid_out(outputs: Sequence[Term], inputs: Sequence[Term]) -> tuple[Program, list[np.ndarray]]:
    """As `lay_out`, for inputs that have three batch axes."""
    program, constants = lay_out(outputs, inputs, _on_three_axes)
    return program, [value[None, None] for value in constants]


def _on_three_axes(term: Term) -> Op:
    """Elementwise operations on arrays of one rank need no help, and they are most of a long program."""
    is_plain = isinstance(term.op, _ELEMENTWISE) and all(len(arg.shape) == len(term.shape) for arg in term.args)
    return term.op if is_plain and not _is_costly(term.op) else Spread(term.op)


def with_predictors(roots: Sequence[Term], inputs: Collection[Term] = ()) -> Sequence[Term]:
    """Features that rest on noise, or on both a row and a draw as a mediator's do, are too many to make."""
    if not leaves(roots, Expansion):
        return roots
    done = {term: term for term in inputs}
    for term in walk(roots, done.__contains__):
        done[term] = term.with_args(tuple([done[arg] for arg in term.args])) if term.args else term
        if term.op == Contract("a", "a", "") and isinstance(expansion := term.args[0].op, Expansion):
            features, coefficients = term.args
            is_many = features.varies not in (0, ROW, DRAW) and features not in inputs
            if is_many and is_shared(coefficients):
                done[term] = Predictor(expansion)(done[coefficients], *done[features].args)
    return [done[root] for root in roots]


@dataclass(frozen=True)
class Spread(Op):
    """An operation on three batch axes."""

    op: Op

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        result = self._evaluate(backend, *arrays)
        return backend.once(result) if _is_costly(self.op) else result

    def _evaluate(self, backend: Backend, *arrays: Array) -> Array:
        op, xp = self.op, backend.xp
        if isinstance(op, _ELEMENTWISE):
            rank = max(array.ndim for array in arrays)
            return op.evaluate(backend, *[_with_rank(array, rank) for array in arrays])
        if isinstance(op, Contract | Predictor):
            return op.evaluate(backend, *arrays)
        if isinstance(op, Lookup) and math.prod(own := arrays[0].shape[:_AXES]) > 1:
            if len(arrays) == 2 and own[1:] == (1, 1) and len(arrays[1]) == 1:  # each draw's, at the same places
                return xp.take(arrays[0][:, 0, 0], arrays[1][0].astype(INT), axis=1, mode="clip")
            # The tables become one, with a further index, so that none is copied for every row.
            table = arrays[0].reshape(1, 1, 1, math.prod(own), *arrays[0].shape[_AXES:])
            arrays = (table, xp.arange(math.prod(own)).reshape(own), *arrays[1:])
        for at in op.tables:
            own, (lines, *rest) = arrays[at].shape[:_AXES], arrays[at].shape[_AXES:]
            line = arrays[at - 1] + lines * xp.arange(math.prod(own)).reshape(own)
            arrays = (*arrays[: at - 1], line, arrays[at].reshape(1, 1, 1, -1, *rest), *arrays[at + 1 :])
        batch = np.broadcast_shapes(*[array.shape[:_AXES] for array in arrays])
        result = op.evaluate(backend, *[_flat(backend, array, batch) for array in arrays])
        return result.reshape(*(batch if len(result) > 1 else (1,) * _AXES), *result.shape[1:])


def _is_costly(op: Op) -> bool:
    """XLA takes special functions for cheap, and would copy them into every loop that reads their results."""
    return isinstance(op, Chance | NoiseAt | LogDensity) or op is log_normal_mass


def _with_rank(array: Array, rank: int) -> Array:
    if array.ndim == rank:
        return array
    return array.reshape(*array.shape[:_AXES], *(1,) * (rank - array.ndim), *array.shape[_AXES:])


def _flat(backend: Backend, array: Array, batch: Shape) -> Array:
    shape = array.shape[_AXES:]
    if math.prod(array.shape[:_AXES]) == 1:
        return array.reshape(1, *shape)
    return backend.xp.broadcast_to(array, (*batch, *shape)).reshape(math.prod(batch), *shape)
