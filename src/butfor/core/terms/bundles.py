"""Operations that compute several paths in time at once, and the slices that are read from them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms.term import FLOAT, Op, Shape, Term, constant, rebuild, walk
from butfor.utils.backend import Array, Backend

ALONG = -7  # starts the part of every noise that belongs to a path's steps
ALL_STEPS = -2  # follows it, in place of a time, in the noise of a whole loop
MOST_UNROLLED = 2000  # steps


class Bundle(Op):
    """Its value has a row for each number of each path, and a column for each time. Only `BundleSlice` reads it."""

    may_be_nan = True
    shapes: tuple[Shape, ...]  # of each path at one time
    columns: int
    assumed: tuple[int, ...] = ()  # the sizes of its arguments for which no whole number inside it wraps round unseen

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (max(sum(map(math.prod, self.shapes)), 1), self.columns), FLOAT

    def first_row(self, path: int) -> int:
        return sum(map(math.prod, self.shapes[:path]))

    def only(self, paths: Sequence[int]) -> Bundle:
        """The same computation, keeping just these paths."""
        raise NotImplementedError


class Loop(Bundle):
    """A bundle that takes so many steps."""

    length: int

    @property
    def body(self) -> Sequence[Term]:
        """What one step computes."""
        raise NotImplementedError

    def idle(self) -> Sequence[int]:
        """The arguments that are noise which no step reads."""
        raise NotImplementedError

    def passed_on(self, path: int | None, passes: Callable[[Term], bool]) -> Sequence[int]:
        """The arguments that reach a path, or the totals, through nothing but terms that `passes` accepts."""
        raise NotImplementedError

    def unrolled(self, args: Sequence[Term], keeps_noise: bool) -> Callable[[BundleSlice], Term]:
        raise NotImplementedError


@dataclass(frozen=True)
class BundleSlice(Op):
    """Some columns of one path of a bundle, time first. With no path they are the columns that all paths share."""

    path: int | None
    row: int
    shape: Shape
    dtype: np.dtype
    start: int = 0
    name = "path"

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return self.shape, self.dtype

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        rows = slice(self.row, self.row + math.prod(self.shape[1:]))
        block = backend.xp.swapaxes(arrays[0][:, rows, self.start : self.start + self.shape[0]], 1, 2)
        block = block.reshape(block.shape[0], *self.shape)
        return block if self.dtype == FLOAT else block.astype(self.dtype)


def unrolled(roots: list[Term], keeps_noise: bool = False) -> list[Term]:
    """With no loops. Unless it `keeps_noise`, which is then a loop's argument, each step has noise of its own."""
    done: dict[Term, Term] = {}
    readers: dict[Term, Callable[[BundleSlice], Term]] = {}
    for term in walk(roots):
        if isinstance(term.op, Loop):
            readers[term] = term.op.unrolled([done[arg] for arg in term.args], keeps_noise)
        elif isinstance(term.op, BundleSlice) and term.args[0] in readers:
            done[term] = readers[term.args[0]](term.op)
        else:
            done[term] = term.with_args(tuple([done[arg] for arg in term.args]))
    return [done[root] for root in roots]


def focused(roots: Sequence[Term]) -> list[Term]:
    """The same roots, with each bundle keeping only the paths that are read. Storing paths is most of the work."""
    readers: defaultdict[Term, list[tuple[Term, BundleSlice]]] = defaultdict(list)
    terms = walk(roots)
    for term in terms:
        if isinstance(term.op, BundleSlice):
            readers[term.args[0]].append((term, term.op))
    done: dict[Term, Term] = {}
    for term in terms if readers else ():
        if isinstance(term.op, Bundle) and term in readers:
            kept = sorted({part.path for _, part in readers[term] if part.path is not None})
            op = term.op.only(kept)
            bundle = op(*rebuild(term.args, done))
            for reader, part in readers[term]:
                path = None if part.path is None else kept.index(part.path)
                done[reader] = BundleSlice(path, op.first_row(path or 0), part.shape, part.dtype, part.start)(bundle)
    return rebuild(roots, done) if done else list(roots)


def pared(roots: Sequence[Term]) -> list[Term]:
    """As `focused`, and with no loop resting on noise that only its dropped paths read."""
    done: dict[Term, Term] = {}
    for term in walk(roots := focused(roots)):
        idle = term.op.idle() if isinstance(term.op, Loop) else ()
        args = [constant(np.ones(arg.shape)) if at in idle else done[arg] for at, arg in enumerate(term.args)]
        done[term] = term.with_args(tuple(args))
    return [done[root] for root in roots]


def one_at_a_time(steps: list[Term]) -> list[Term]:
    """The steps reordered so that each bundle is used up, and its memory freed, before the next is computed."""
    if sum(isinstance(term.op, Bundle) for term in steps) < 2:
        return steps
    latest: dict[Term, int] = {}
    for position, term in enumerate(steps):
        inherited = max((latest.get(arg, -1) for arg in term.args), default=-1)
        latest[term] = position if isinstance(term.op, Bundle) else inherited
    return sorted(steps, key=latest.__getitem__)
