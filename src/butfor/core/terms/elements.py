"""Taking arrays apart, so that each element can be solved for or enumerated by itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, RunningSum
from butfor.core.terms.layout import Concatenate, Movement, broadcast, positions, reshape, stack, take
from butfor.core.terms.noise_terms import LogDensity, Noise, NoiseAt, Observed, ObservedAs, Pick, chance_of
from butfor.core.terms.term import FLOAT, Op, Term, constant, walk

MOST_ELEMENTS = 200_000  # each becomes a term, which Python builds and evaluates by itself
_REDUCERS = {"sum": ops.add, "prod": ops.mul, "max": ops.maximum, "min": ops.minimum, "any": ops.or_, "all": ops.and_}


def can_split(roots: Sequence[Term], most: int = MOST_ELEMENTS) -> bool:
    """Whether the roots hold arrays of noise, and few enough elements to give each a term."""
    return any(chance_of(term) and term.shape for term in walk(roots)) and is_small(roots, most)


def is_small(roots: Sequence[Term], most: int = MOST_ELEMENTS) -> bool:
    return sum(_cost(term) for term in walk(roots) if term.value is None) <= most


def _cost(term: Term) -> int:
    if isinstance(term.op, Contract):
        return max(arg.size for arg in (term, *term.args))
    return term.size if term.shape else 0


def _spreads(term: Term) -> bool:
    """Whether a term is an array that is made from a random number."""
    has_number = any(arg.value is None and not arg.shape and arg.dtype == FLOAT for arg in term.args)
    return has_number and bool(term.shape) and isinstance(term.op, ops.Elementwise | Movement | Concatenate)


def split(roots: Sequence[Term], spread_too: bool = False) -> list[Term]:
    """The same roots, computed element by element from noise that has been taken apart too.

    `spread_too` also takes apart arrays that hold no array of noise, such as `x + [0, 1]`.
    """
    parts: dict[Term, np.ndarray] = {}
    whole: dict[Term, Term] = {}

    def elements(term: Term) -> np.ndarray:
        if term not in parts:
            parts[term] = _array([take(whole[term], index) for index in range(term.size)], term.shape)
        return parts[term]

    terms = walk(roots)
    drawn = [term for term in terms if not isinstance(term.op, LogDensity)]
    races = {term.args[0] for term in drawn if _picks(term.op) and not _picks(term.op).ordered}  # type: ignore[union-attr]
    races |= {times.args[0] for times in races}
    touched: set[Term] = set()
    for term in terms:
        op = term.op
        if isinstance(op, Noise):
            inner = term.shape[-1:] if term in races else ()
            outer = term.shape[: len(term.shape) - len(inner)]
            if outer:
                rows = [replace(op, shape=inner, part=(*op.part, index))() for index in range(math.prod(outer))]
                whole[term] = reshape(Concatenate()(*rows), term.shape)
                touched.add(term)
                continue
        if touched.isdisjoint(term.args) and not (spread_too and _spreads(term)):
            whole[term] = term
            continue
        touched.add(term)
        found = _split_one(term, [whole[arg] for arg in term.args], elements, term in races)
        if isinstance(found, Term):
            whole[term] = found
        else:
            parts[term] = found
            whole[term] = reshape(Concatenate()(*found.flat), term.shape) if term.shape else found.item()
    return [whole[root] for root in roots]


def spread_over_pieces(root: Term) -> Term:
    """The same term, in which what is done to each element of an array of separate numbers is done to those."""
    done: dict[Term, Term] = {}
    for term in walk([root], lambda term: not term.shape and term is not root) if is_small([root]) else ():
        done[term] = new = term.with_args(tuple(done.get(arg, arg) for arg in term.args))
        sources = [arg.args[0] if isinstance(arg.op, Movement) else arg for arg in new.args if arg.value is None]
        if isinstance(new.op, ops.Elementwise) and any(isinstance(source.op, Concatenate) for source in sources):
            args = [broadcast(arg, new.shape) for arg in new.args]
            each = [new.op(*[take(arg, at) for arg in args]) for at in range(new.size)]
            done[term] = reshape(Concatenate()(*each), new.shape)
    return done.get(root, root)


def _picks(op: Op) -> Pick | None:
    inner = op.chance if isinstance(op, Observed | ObservedAs | LogDensity | NoiseAt) else op
    return inner if isinstance(inner, Pick) else None


def _array(terms: list[Term], shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(len(terms), object)
    array[:] = terms
    return array.reshape(shape)


def _rows(term: Term, shape: tuple[int, ...]) -> list[Term]:
    """The vectors along the last axis, for each element of `shape`."""
    index = np.broadcast_to(positions(term.shape), (*shape, term.shape[-1]))
    return [take(term, row) for row in index.reshape(-1, term.shape[-1])]


def _split_one(
    term: Term, args: list[Term], elements: Callable[[Term], np.ndarray], is_race: bool
) -> np.ndarray | Term:
    op, shape = term.op, term.shape
    inner = op.chance if isinstance(op, Observed | ObservedAs | LogDensity | NoiseAt) else op
    each = [replace(op, value=constant(v)) for v in op.value.fixed.flat] if isinstance(op, Observed) else None
    operations: Sequence[Op] = each or [op] * term.size
    if is_race and len(args) == 1:
        return reshape(Concatenate()(*map(op, _rows(args[0], shape[:-1]))), shape)
    if isinstance(inner, Pick):
        is_vector = not inner.ordered and not isinstance(op, LogDensity)
        firsts = _rows(args[0], shape) if is_vector else elements(term.args[0]).flat
        parts = [firsts, _rows(args[1], shape), *(elements(value).flat for value in term.args[2:])]
        return _array([f(*row) for f, *row in zip(operations, *parts, strict=True)], shape)
    if isinstance(op, Concatenate):
        return _array([element for arg in term.args for element in elements(arg).flat], shape)
    if isinstance(inner, ops.Pointwise):
        columns = [np.broadcast_to(elements(arg), shape).flat for arg in term.args]
        return _array([f(*row) for f, *row in zip(operations, *columns, strict=True)], shape)
    if isinstance(op, Movement):
        return _array(list(elements(term.args[0]).flat[op.sources(args[0].shape).ravel()]), shape)
    if isinstance(op, Reduce) and op.name in _REDUCERS and args[0].size:
        moved = np.moveaxis(elements(term.args[0]), op.axes, range(-len(op.axes), 0)).reshape(term.size, -1)
        return _array([ops.fold(_REDUCERS[op.name], row, constant(0)) for row in moved], shape)
    if isinstance(op, RunningSum):
        return np.frompyfunc(ops.add, 2, 1).accumulate(elements(term.args[0]), axis=op.axis)
    if isinstance(op, Contract):
        return _split_contraction(op, elements(term.args[0]), elements(term.args[1]), shape)
    if isinstance(op, Lookup) and shape[: len(args[1].shape)] == args[1].shape and len(args) == 2 and args[1].shape:
        looked_up = stack([op(args[0], index) for index in elements(term.args[1]).flat])
        return take(looked_up, np.moveaxis(positions(looked_up.shape), -1, 0).reshape(shape))
    return op(*args)


def _split_contraction(op: Contract, left: np.ndarray, right: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    lengths = dict(zip(op.left + op.right, left.shape + right.shape, strict=True))
    letters = op.result + "".join(letter for letter in lengths if letter not in op.result)
    grid = dict(zip(letters, np.indices([lengths[letter] for letter in letters]), strict=True))
    sides = [
        np.broadcast_to(side[tuple(grid[letter] for letter in names)], [lengths[letter] for letter in letters])
        for side, names in ((left, op.left), (right, op.right))
    ]
    sums = []
    for lefts, rights in zip(*(side.reshape(math.prod(shape), -1) for side in sides), strict=True):
        products = [ops.mul(a, b) for a, b in zip(lefts, rights, strict=True) if not (a.always(0) or b.always(0))]
        sums.append(ops.fold(ops.add, products, constant(0.0)))
    return _array(sums, shape)
