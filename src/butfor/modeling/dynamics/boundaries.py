"""Keeps a state from stepping over a value at which its noise dies away, as `sqrt(x)` does at 0.

The true path cannot cross there unless its flow carries it. The method is full truncation (Lord, Koekkoek and van Dijk,
2010): the state waits at the boundary until the flow has made up for the overshoot.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.layout import broadcast
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.term import Term, constant, substitute, walk

_PRODUCTS = (ops.mul, ops.scale, ops.div, ops.maximum, ops.minimum, ops.abs_)
_ROUNDING = 1e-12


def _roots(spread: Term, state: Term) -> list[Term]:
    reading = moving([spread], [state])
    roots = [term for term in walk([spread]) if term.op in (ops.sqrt, ops.power, ops.positive_power)]
    return [term for term in roots if term.args[0] in reading]


def factors(spread: Term, state: Term) -> list[Term]:
    """The factors under the spread's roots that read the state. Where one changes sign, there may be a boundary."""
    reading = moving([spread], [state])

    def parts(term: Term) -> Iterator[Term]:
        if term in reading and term.op in _PRODUCTS:
            yield from (part for arg in term.args for part in parts(arg))
        elif term in reading and term.shape == state.shape:
            yield term

    return list(dict.fromkeys(part for root in _roots(spread, state) for part in parts(root.args[0])))


def differentiable(spread: Term, state: Term) -> Term:
    """The spread with a slope of 0, and not an infinite one, where the state is on a boundary."""
    safe = {}
    for root in _roots(spread, state):
        base, *others = root.args
        safe[root] = ops.where(ops.eq(base, 0.0), 0.0, root.op(ops.where(ops.eq(base, 0.0), 1.0, base), *others))
    return substitute([spread], safe)[0]


def limits(flow: Term, spread: Term, state: Term, owed: Term) -> tuple[Term, Term]:
    """The boundaries below and above a state, which may be infinite. If it is on one, its overshoot is `owed`.

    It reads signs, as comparisons would set off the sampler's search for rare jumps.
    """

    def at(term: Term, value: Term | float) -> Term:
        value = value if isinstance(value, Term) else broadcast(constant(value), state.shape)
        return substitute([term], {state: value})[0]

    low, high = constant(-np.inf), constant(np.inf)
    for factor in factors(spread, state):
        first, second = at(factor, 0.0), at(factor, 1.0)
        edge = ops.div(first, ops.where(ops.eq(first, second), 1.0, ops.sub(first, second)))  # if it is a line
        residue, distance = at(factor, edge), ops.sub(state, edge)
        is_rounded = ops.and_(ops.ne(residue, 0.0), ops.eq(ops.add(first, ops.mul(residue, 1e-3)), first))
        changes_sign = ops.ne(ops.sign(ops.mul(factor, at(factor, ops.sub(edge, distance)))), 1.0)
        side = ops.sign(ops.where(ops.eq(distance, 0.0), ops.neg(owed), distance))
        is_outward = ops.eq(ops.sign(ops.mul(side, at(flow, edge))), -1.0)
        holds = ops.all_of([ops.or_(is_rounded, ops.eq(at(spread, edge), 0.0)), changes_sign, ops.not_(is_outward)])
        inside = ops.where(is_rounded, ops.add(edge, ops.mul(side, ops.mul(_ROUNDING, ops.abs_(edge)))), edge)
        low = ops.where(ops.and_(holds, ops.eq(side, 1.0)), ops.confine(inside, low, np.inf), low)
        high = ops.where(ops.and_(holds, ops.eq(side, -1.0)), ops.confine(inside, -np.inf, high), high)
    return low, high
