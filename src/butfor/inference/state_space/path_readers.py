"""Arrays that read paths one time at a time, rewritten as terms of one step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, lookup, reduce_last
from butfor.core.terms.layout import Concatenate, Movement, broadcast, positions, reshape, take
from butfor.core.terms.noise_terms import LogDensity, Pick, is_pointwise
from butfor.core.terms.term import Shape, Term, constant, walk
from butfor.inference.abduction.weights import ZERO

START = -1  # the step that leads to time 0


class NotByStepError(Exception):
    """Some number reads times that no one step has, or reads them through an operation that hides which."""


class AtOneStep(NamedTuple):
    """A path's value as a step leaves it and, for a state, as the step finds it."""

    after: Term
    before: Term | None = None


def addends(term: Term, reading: set[Term]) -> Iterator[Term]:
    """Arrays whose elements all add up to a number. Only terms in `reading` are taken apart."""
    waiting = [(term, list[Term](), False)]
    while waiting:
        term, tests, is_negated = waiting.pop()
        op, args = term.op, term.args
        is_open = term in reading and not term.shape
        if is_open and (op in (ops.add, ops.add_logs) or (isinstance(op, Reduce) and op.name == "sum")):
            waiting += [(arg, tests, is_negated) for arg in args[::-1]]
        elif is_open and op in (ops.sub, ops.neg):
            waiting += [(args[-1], tests, not is_negated), *((arg, tests, is_negated) for arg in args[:-1])]
        elif is_open and op is ops.where and args[0] not in reading:
            waiting += [(args[2], [*tests, ops.not_(args[0])], is_negated), (args[1], [*tests, args[0]], is_negated)]
        elif term is not ZERO:
            yield ops.where(ops.all_of(tests), ops.neg(term) if is_negated else term, ZERO)


def latest_steps(roots: Sequence[Term], paths: Mapping[Term, int], reading: set[Term]) -> list[np.ndarray]:
    """For each element, the last step that it reads, or `START`. `paths` has the step of each one's first row."""
    steps: dict[Term, np.ndarray] = {}
    for term in walk(roots, lambda term: term not in reading or term in paths):
        steps[term] = np.full(term.shape, START)
        for arg, index in zip(term.args, _reads(term, reading), strict=True):
            if index is not None and arg in reading:
                own = steps[arg] if arg in steps else _own_steps(arg, paths[arg])
                read = np.where(index < 0, START, own.ravel()[index]).reshape(*term.shape, -1)
                steps[term] = np.maximum(steps[term], read.max(axis=-1))
    return [steps[root] if root in steps else _own_steps(root, paths[root]) for root in roots]


def _own_steps(path: Term, first: int) -> np.ndarray:
    return positions(path.shape) // math.prod(path.shape[1:]) + first


def _reads(term: Term, reading: set[Term]) -> list[np.ndarray | None]:
    """For each argument, the flat positions that each element reads, along any further axes. None if it reads all."""
    op, args, shape = term.op, term.args, term.shape
    if isinstance(op, Movement):
        return [op.sources(args[0].shape)]
    if isinstance(op, Concatenate):
        own = [positions(shape) - start for start in np.cumsum([0, *(arg.size for arg in args[:-1])])]
        return [np.where((index >= 0) & (index < arg.size), index, -1) for arg, index in zip(args, own, strict=True)]
    if isinstance(op, Reduce):
        return [np.moveaxis(positions(args[0].shape), op.axes, range(-len(op.axes), 0)).reshape(*shape, -1)]
    if isinstance(op, Contract):
        lengths = dict(zip(op.left + op.right, args[0].shape + args[1].shape, strict=True))
        letters = op.result + "".join(letter for letter in lengths if letter not in op.result)
        grid = dict(zip(letters, np.indices([lengths[letter] for letter in letters], sparse=True), strict=True))
        own = [
            positions(arg.shape)[tuple(map(grid.get, axes))]
            for arg, axes in zip(args, (op.left, op.right), strict=True)
        ]
        return [index.reshape(*shape, -1) for index in np.broadcast_arrays(*own)]
    if isinstance(op, Lookup) and args[0] not in reading:
        rest = (1,) * (args[0].ndim - len(args) + 1)
        return [None, *(_spread(arg.shape + rest, shape) for arg in args[1:])]
    if op in (Pick(ordered=True), LogDensity(Pick(ordered=True)), LogDensity(Pick(ordered=False))):
        return [_spread(args[0].shape, shape), _spread(args[1].shape, shape + args[1].shape[-1:])]
    if is_pointwise(op):
        return [_spread(arg.shape, shape) if arg.shape or arg in reading else None for arg in args]
    raise NotByStepError


def _spread(own: Shape, shape: Shape) -> np.ndarray:
    return np.broadcast_to(positions(own), shape)


class Reader:
    """Reads arrays at the `steps`, of which the `time` picks one. The terms in `reading` rest on the paths."""

    def __init__(self, time: Term, steps: np.ndarray, paths: dict[Term, AtOneStep], reading: set[Term]) -> None:
        self.time, self.steps, self.paths, self.reading = time, steps, paths, reading
        self._done: dict[tuple[Term, Term], Term] = {}

    def total(self, addend: Term, steps: np.ndarray) -> Term:
        """The sum of a step's own elements, given the step of each element."""
        (chosen,) = np.nonzero((self.steps[0] <= steps.ravel()) & (steps.ravel() <= self.steps[-1]))
        if not chosen.size:
            return ZERO
        rows = steps.ravel()[chosen] - self.steps[0]
        counts = np.bincount(rows, minlength=len(self.steps))
        index = np.full((len(counts), counts.max()), -1)
        index[np.arange(counts.max()) < counts[:, None]] = chosen[np.argsort(rows, kind="stable")]
        if index.shape[1] == 1:
            return ops.where(self._now(index[:, 0] >= 0), self.at(addend, index[:, 0]), ZERO)
        return reduce_last("sum", ops.where(self._now(index >= 0), self.at(addend, index), ZERO))

    def at(self, term: Term, index: np.ndarray) -> Term:
        """The elements whose flat positions are in the step's row of `index`. At -1 any will do."""
        if (index < 0).all():
            return broadcast(ops.cast(ZERO, term.dtype), index.shape[1:])
        if (key := (term, constant(index))) not in self._done:
            self._done[key] = broadcast(self._rewritten(term, index), index.shape[1:])
        return self._done[key]

    def _rewritten(self, term: Term, index: np.ndarray) -> Term:
        if term in self.paths:
            return self._of_a_path(self.paths[term], index)
        if term not in self.reading:
            steady = _steady(index)
            return lookup(take(term, _filled(index)), self.time) if steady is None else take(term, steady)
        op, args, owns = term.op, list(term.args), []
        for at, read in enumerate(_reads(term, self.reading)):
            if read is not None:
                own = read.reshape(term.size, *read.shape[term.ndim :])[index]
                owns.append(np.where((index < 0).reshape(index.shape + (1,) * (own.ndim - index.ndim)), -1, own))
                args[at] = self.at(args[at], owns[-1])
        if isinstance(op, Movement | Concatenate):
            for arg, own in zip(args[1:], owns[1:], strict=True):
                args[0] = ops.where(self._now(own >= 0), arg, args[0])
            return ops.cast(args[0], term.dtype)
        if isinstance(op, Reduce | Contract):
            return reduce_last(op.name, args[0]) if isinstance(op, Reduce) else reduce_last("sum", ops.mul(*args))
        if isinstance(op, Lookup) and (size := math.prod(args[0].shape[len(args) - 1 :])) > 1:
            table = reshape(args[0], (*args[0].shape[: len(args) - 1], size))
            return lookup(table, *args[1:], self._now(np.where(index < 0, -1, index % size)))
        return op(*args)

    def _of_a_path(self, path: AtOneStep, index: np.ndarray) -> Term:
        size, values = path.after.size, [one for one in path if one is not None]
        back = self.steps.reshape(-1, *[1] * (index.ndim - 1)) - (index // size - (path.before is not None))
        if ((index >= 0) & ((back < 0) | (back >= len(values)))).any():
            raise NotByStepError
        places = np.where(index < 0, -1, back * size + index % size)
        flat = Concatenate()(*values) if places.max() >= size else reshape(path.after, (size,))
        return lookup(flat, self._now(places) if (steady := _steady(places)) is None else steady)

    def _now(self, table: np.ndarray) -> Term:
        if (table == table[0]).all():
            return constant(table[0])
        return lookup(table, self.time)


def _steady(index: np.ndarray) -> np.ndarray | None:
    """The row that all rows agree with, if there is one."""
    top = index.max(axis=0)
    return np.where(top < 0, top.max(), top) if ((index == top) | (index < 0)).all() else None


def _filled(index: np.ndarray) -> np.ndarray:
    """With real positions for those that do not matter, as what is computed from them must still have a gradient."""
    return np.where(index < 0, index.max(), index)
