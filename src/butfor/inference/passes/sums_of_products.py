"""Terms as sums of products, each of a factor of the unit and a factor of the parameters.

A posterior mean of such a sum needs no table of rows by draws, and parts that two worlds share cancel in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, lookup, reduce_all
from butfor.core.terms.input_leaves import is_shared
from butfor.core.terms.noise_terms import noises
from butfor.core.terms.term import BOOL, DRAW, FLOAT, Op, Shape, Term, constant, walk

Sum = dict[Term, Term]  # for each factor of the unit, its coefficient. Vectors pair up element by element
_ONE = constant(1.0)
_LINEAR = (ops.add, ops.sub, ops.neg, ops.to_float)
_MOST_PRODUCTS, _LONGEST = 20_000, 2048  # in all, and in one sum: multiplying out can grow exponentially


@dataclass(frozen=True)
class OneHot(Op):
    """`(index, weight)`: a factor that picks one of its coefficients. It is never made, as there may be thousands."""

    length: int

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (self.length,), FLOAT


def separated(terms: Sequence[Term]) -> list[Sum | None]:
    """Each term as a sum, or None where it is an array or a row and the parameters meet in some other way."""
    separator = _Separator()
    for term in walk(terms, separator.is_whole):
        found = separator.sums[term] = separator.combined(term) if separator.budget > 0 else None
        separator.budget -= len(found or ())
    return [separator[term] for term in terms]


def collected(terms: Sequence[Term]) -> Sequence[Term]:
    """The same values with like parts gathered, if that leaves less noise or less to compute."""
    shorter = []
    for term, found in zip(terms, separated(terms), strict=True):
        if found is None or term.dtype != FLOAT:
            shorter.append(term)
        else:
            parts = [_dot(factor, coefficient) for factor, coefficient in found.items()]
            shorter.append(ops.fold(ops.add, parts, constant(0.0)))

    def cost(roots: Sequence[Term]) -> tuple[int, int]:
        return len(noises(roots)), len(walk(roots, is_shared))

    return min(terms, shorter, key=cost)


def _dot(factor: Term, coefficient: Term) -> Term:
    if isinstance(factor.op, OneHot):
        return _times(lookup(coefficient, factor.args[0]), factor.args[1])
    return reduce_all("sum", _times(factor, coefficient))


def _times(first: Term, second: Term) -> Term:
    if isinstance(second.op, OneHot):
        first, second = second, first
    if isinstance(first.op, OneHot):
        return first.op(first.args[0], _times(first.args[1], second))
    return second if first is _ONE else first if second is _ONE else ops.mul(first, second)


def _over(factor: Term, divisor: Term) -> Term:
    if isinstance(factor.op, OneHot):
        return factor.op(factor.args[0], _over(factor.args[1], divisor))
    return ops.div(factor, divisor)


def _only_if(holds: Term, factor: Term) -> Term:
    if isinstance(factor.op, OneHot):
        return factor.op(factor.args[0], _only_if(holds, factor.args[1]))
    return ops.where(holds, factor, 0.0)


class _Separator:
    def __init__(self) -> None:
        self.sums: dict[Term, Sum | None] = {}
        self.budget = _MOST_PRODUCTS

    def is_shared(self, term: Term) -> bool:
        return is_shared(term)

    def is_own(self, term: Term) -> bool:
        return not term.varies & DRAW

    def is_whole(self, term: Term) -> bool:
        """Whether there is nothing to gain inside a term."""
        if term.shape or self.is_shared(term):
            return True
        is_scaled = term.op in (ops.mul, ops.scale, ops.div) and any(arg.value is not None for arg in term.args)
        return self.is_own(term) and (term.dtype != FLOAT or not (term.op in _LINEAR or is_scaled))

    def __getitem__(self, term: Term) -> Sum | None:
        if term.shape:
            return None
        if self.is_shared(term):
            return {} if term.always(0) else {_ONE: ops.to_float(term)}
        if (found := self.sums.get(term)) is None and self.is_own(term):
            return {ops.to_float(term): _ONE}
        return found

    def combined(self, term: Term) -> Sum | None:
        op, args = term.op, term.args
        if term.dtype == BOOL:
            return None
        if any(arg.shape for arg in args):
            return self._of_vectors(term)
        if op is ops.where:
            return self._chosen(*args)
        sums = [found for arg in args if (found := self[arg]) is not None]
        if len(sums) < len(args):
            return None
        if op is ops.to_float:
            return sums[0]
        if op in _LINEAR:
            return _added({} if op is ops.neg else sums[0], sums[-1], subtract=op is not ops.add)
        if op is ops.div and self.is_shared(args[1]):
            return {factor: ops.div(coefficient, args[1]) for factor, coefficient in sums[0].items()}
        if op is ops.div and self.is_own(args[1]):
            return {_over(factor, args[1]): coefficient for factor, coefficient in sums[0].items()}
        return _multiplied(*sums) if op is ops.mul or op is ops.scale else None

    def _chosen(self, test: Term, first: Term, second: Term) -> Sum | None:
        total: Sum = {}
        for holds, side in ((test, self[first]), (ops.not_(test), self[second])):
            if side is None or not (self.is_own(test) or self.is_shared(test)):
                return None
            if self.is_shared(test):
                total = _added(total, {factor: ops.where(holds, weight, 0.0) for factor, weight in side.items()})
            else:
                total = _added(total, {_only_if(holds, factor): weight for factor, weight in side.items()})
        return total

    def _of_vectors(self, term: Term) -> Sum | None:
        """A dot product of cells and parameters, or a group's own parameter."""
        op, pair = term.op, term.args
        if isinstance(op, Lookup) and len(pair) == 2 and self.is_shared(pair[0]) and self.is_own(pair[1]):
            (length,) = pair[0].shape
            return {OneHot(length)(pair[1], _ONE): ops.to_float(pair[0])}
        if isinstance(op, Reduce) and op.name == "sum" and pair[0].op is ops.mul:
            pair = pair[0].args
        elif not isinstance(op, Contract) or op.left != op.right:
            return None
        for factor, coefficient in (pair, pair[::-1]):
            is_vector = factor.ndim == 1 and factor.shape == coefficient.shape and factor.size <= _LONGEST
            if is_vector and self.is_own(factor) and self.is_shared(coefficient):
                return {ops.to_float(factor): ops.to_float(coefficient)}
        return None


def _added(first: Sum, second: Sum, subtract: bool = False) -> Sum:
    total = dict(first)
    for factor, coefficient in second.items():
        if factor not in total:
            total[factor] = ops.neg(coefficient) if subtract else coefficient
        elif subtract and total[factor] is coefficient:
            del total[factor]
        else:
            total[factor] = (ops.sub if subtract else ops.add)(total[factor], coefficient)
            if total[factor].always(0):
                del total[factor]
    return total


def _multiplied(first: Sum, second: Sum) -> Sum | None:
    if len(first) * len(second) > _LONGEST or all(any(factor.shape for factor in side) for side in (first, second)):
        return None
    total: Sum = {}
    for factor, weight in first.items():
        total = _added(total, {_times(factor, other): _times(weight, own) for other, own in second.items()})
    return total
