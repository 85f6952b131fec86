"""Terms for every entry of some tables at once, as ordinary terms with one more axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup
from butfor.core.terms.layout import Broadcast, Reshape, broadcast, broadcast_shape, reshape, same_batch
from butfor.core.terms.noise_terms import is_pointwise
from butfor.core.terms.term import Op, Shape, Term, constant, walk
from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class ForEach(Op):
    """An operation on arguments of which those that are `marked` have a leading axis of entries."""

    op: Op
    marked: tuple[bool, ...]
    shape: Shape
    dtype: np.dtype
    may_be_nan = True

    @property
    def calls_python(self) -> bool:  # type: ignore[override]
        return self.op.calls_python

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, self.dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        count, flat = self.shape[0], []
        for array, full, is_marked in zip(arrays, same_batch(backend, *arrays), self.marked, strict=True):
            if is_marked:
                flat.append(full.reshape(len(full) * count, *full.shape[2:]))
            else:
                flat.append(array if len(array) == 1 else backend.xp.repeat(array, count, axis=0))
        return self.op.evaluate(backend, *flat).reshape(-1, *self.shape)


def vectorized(roots: Sequence[Term], tables: Mapping[Term, Term], count: int) -> list[Term]:
    """Each table lists `count` values of a term along its first axis. A root that reads any gets that axis too."""
    done = dict(tables)

    def aligned(arg: Term, rank: int) -> Term:
        return reshape(done[arg], (count, *[1] * (rank - arg.ndim), *arg.shape)) if arg in done else arg

    for term in walk(roots, done.__contains__):
        op, marked, shape = term.op, tuple(arg in done for arg in term.args), (count, *term.shape)
        if not any(marked):
            continue
        args = [done.get(arg, arg) for arg in term.args]
        if is_pointwise(op):
            args = [aligned(arg, term.ndim) for arg in term.args]
            if not isinstance(op, ops.Pointwise):  # a density has the shape of its value
                args[0] = broadcast(args[0], shape)
            done[term] = broadcast(op(*args), shape)
        elif isinstance(op, Reshape):
            done[term] = reshape(args[0], shape)
        elif isinstance(op, Broadcast):
            done[term] = broadcast(aligned(term.args[0], term.ndim), shape)
        elif isinstance(op, Lookup) and not marked[0]:
            rank = len(broadcast_shape(term.args[1:]))
            done[term] = op(args[0], *[aligned(arg, rank) for arg in term.args[1:]])
        elif type(op) is Contract and (free := set("zyxwvu").difference(op.left, op.right)):
            left, right = (max(free) * is_marked for is_marked in marked)
            done[term] = Contract(left + op.left, right + op.right, max(free) + op.result)(*args)
        else:
            done[term] = ForEach(op, marked, shape, term.dtype)(*args)
    return [done.get(root, root) for root in roots]


def over_time(term: Term, time: Term, length: int) -> Term:
    """At each step, along a new first axis. That has one entry if the term is the same at them all."""
    (found,) = vectorized([term], {time: constant(np.arange(length))}, length)
    return reshape(term, (1, *term.shape)) if found is term else found
