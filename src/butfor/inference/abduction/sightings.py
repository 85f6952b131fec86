"""Conditions on the elements of a path, and what they say at each of its steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce, lookup, reduce_all
from butfor.core.terms.bundles import BundleSlice
from butfor.core.terms.input_leaves import Cell
from butfor.core.terms.layout import Movement, broadcast, positions, take
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import BOOL, FALSE, TRUE, Term, constant, substitute, walk
from butfor.inference.abduction.equalities import Solver
from butfor.inference.abduction.masks import excused
from butfor.inference.abduction.weights import ZERO
from butfor.modeling.dynamics.step import Step

_UNSEEN, _WHOLE, _IN_PART = range(3)  # what a step shows of a path


@dataclass(frozen=True)
class Sighting:
    """A condition on elements of an array, each judged by itself."""

    condition: Term
    seen: Term  # those elements
    whole: Term
    index: np.ndarray  # their flat positions in the whole
    others: tuple[Term, ...]  # the arrays that they are compared with

    @staticmethod
    def of(condition: Term, is_whole: Callable[[Term], bool]) -> Sighting | None:
        def source(term: Term) -> Term:
            return term.args[0] if isinstance(term.op, Movement) else term

        def is_operand(term: Term) -> bool:
            return not isinstance(term.op, ops.Elementwise) or term.shape != condition.shape

        read = dict.fromkeys([condition, *(arg for term in walk([condition], is_operand) for arg in term.args)])
        operands = list(filter(is_operand, read))
        found = [term for term in operands if is_whole(source(term))]
        if len(found) != 1 or found[0].shape != condition.shape:
            return None
        seen, whole = found[0], source(found[0])
        index = (seen.op.sources(whole.shape) if isinstance(seen.op, Movement) else positions(seen.shape)).ravel()
        others = tuple(term for term in operands if term is not seen and (term.shape or term.value is None))
        is_once = seen is whole or np.bincount(index, minlength=1).max() <= 1
        return Sighting(condition, seen, whole, index, others) if is_once else None

    def restated(self, seen: Term, pick: Callable[[Term], Term]) -> Term:
        """The condition on other elements. `pick` takes their counterparts from each of the other arrays."""
        read = set(walk([self.condition]))
        picked = {other: pick(broadcast(other, self.condition.shape)) for other in self.others if other in read}
        return substitute([self.condition], picked | {self.seen: seen})[0]

    def on(self, chosen: np.ndarray, piece: Term, start: int) -> Term:
        """The condition on some of the elements, which lie in a piece that begins at a flat position."""
        chosen = chosen[np.argsort(self.index[chosen])]
        chosen = chosen.reshape(piece.shape) if chosen.size == piece.size else chosen
        return self.restated(take(piece, self.index[chosen] - start), lambda other: take(other, chosen))

    def unmasked(self) -> tuple[Sighting, Term]:
        """`excuse | test`, for a known excuse, as the sighting of the test and a mask of where that holds."""
        if not (masked := excused(self.condition)):
            return self, TRUE
        excuse, test = masked
        return replace(self, condition=test), ops.not_(excuse)


class SeenByStep:
    """A sighting, laid out by step. Each step is in one of `count` cases, in each of which the step is solved."""

    def __init__(self, sighting: Sighting, step: Step, length: int, number: int) -> None:
        part = sighting.whole.op
        assert isinstance(part, BundleSlice) and part.path is not None
        self.record, self.start = step.records[part.path], step.starts[part.path]
        self.data: dict[Term, Term] = {}  # placeholders, and what they are at each step
        self._time, self._number, self._masked = step.time, number, sighting
        self._sighting, mask = sighting.unmasked()
        back = np.full(sighting.whole.size, -1)
        back[sighting.index] = np.arange(len(sighting.index))
        back = back.reshape(sighting.whole.shape)[-length:]
        self._back = constant(np.maximum(back, 0))
        self.mask = broadcast(ops.and_(back >= 0, self._by_step(mask)), back.shape)
        self.mask_now = self._placeholder("mask", self.mask)
        self._test = self._sighting.restated(self.record, self._datum)
        self._is_equality = Solver(Rewriter()).is_equality(self._test)
        self._examples: np.ndarray | None = None  # a step in each case, unless the cases are the usual three
        self.case, self.count = self._cases(length)

    def _by_step(self, other: Term) -> Term:
        return take(broadcast(other, self._masked.condition.shape), self._back.fixed) if other.shape else other

    def _placeholder(self, name: str, table: Term) -> Term:
        placeholder = Cell(f"{name} {self._number} {len(self.data)}", table.shape[1:], table.dtype)()
        self.data[placeholder] = lookup(table, self._time)
        return placeholder

    def _datum(self, other: Term) -> Term:
        return self._placeholder("datum", broadcast(self._by_step(other), self._back.shape))

    def _cases(self, length: int) -> tuple[Term, int]:
        """What a Boolean says of its noise depends on its value, and discrete elements are taken by pattern."""
        tables = [now.args[0] for now in self.data.values()]
        is_listed = self.record.dtype == BOOL or (self.record.size > 1 and not self._is_equality)
        tables = tables if self.record.dtype == BOOL else tables[:1]
        if is_listed and all(table.value is not None for table in tables):
            rows = np.concatenate([(one.fixed * self.mask.fixed).reshape(length, -1) for one in tables], axis=1)
            _, self._examples, case = np.unique(rows, axis=0, return_index=True, return_inverse=True)
            return constant(case.ravel()), len(self._examples)
        some, every = (Reduce(name, tuple(range(1, self.mask.ndim)))(self.mask) for name in ("any", "all"))
        return ops.where(every, _WHOLE, ops.where(some, _IN_PART, _UNSEEN)), 2 + (self.record.size > 1)

    def condition(self, case: int) -> Term:
        """That of any step in this case."""
        if self._examples is not None:
            return self._listed(self._examples[case])
        if case != _IN_PART:
            return self._test if case == _WHOLE else TRUE
        if self._is_equality:
            return ops.eq(ops.where(self.mask_now, ops.sub(*self._test.args), ZERO), ZERO)
        return ops.or_(ops.not_(self.mask_now), self._test)

    def _listed(self, time: int) -> Term:
        mask, data = self.mask.fixed[time], iter(list(self.data.items())[1:])
        kept = positions(self.record.shape) if mask.all() else np.flatnonzero(mask)

        def pick(_: Term) -> Term:
            placeholder, now = next(data)
            return take(lookup(now.args[0], time) if self.record.dtype == BOOL else placeholder, kept)

        return self._sighting.restated(take(self.record, kept), pick) if mask.any() else TRUE

    def whole_condition(self) -> Term:
        """One for every step, in the form `not mask | test`."""
        return ops.or_(FALSE if self.mask.always(True) else ops.not_(self.mask_now), self._test)

    def left_out(self) -> Term:
        """How many densities the steps that are seen in part have fewer than whole ones."""
        if self._examples is not None or self.count <= _IN_PART or not self._is_equality:
            return ZERO
        unseen = Reduce("sum", tuple(range(1, self.mask.ndim)))(ops.to_float(ops.not_(self.mask)))
        return reduce_all("sum", ops.where(ops.eq(self.case, _IN_PART), unseen, ZERO))

    def at_start(self, start: Sequence[Term]) -> list[Term]:
        (chosen,) = np.nonzero(self._masked.index < self.record.size)
        if self.start is None or not chosen.size:
            return []
        return [solvable(self._masked.on(chosen, start[self.start], 0))]


def solvable(condition: Term) -> Term:
    """A continuous equality under a known mask, in the form in which it can be solved."""
    if not (masked := excused(condition)) or not Solver(Rewriter()).is_equality(masked[1]):
        return condition
    excuse, test = masked
    return ops.eq(ops.where(excuse, ZERO, ops.sub(*test.args)), ZERO)
