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
_MARGIN = 2e-15  # of a boundary that is no whole number, so that rounding leaves a state inside it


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


def settled(spread: Term, state: Term) -> Term:
    """The spread with roots that are 0 on a boundary, whatever the rounding, and have no infinite slope there."""
    safe = {}
    for root in _roots(spread, state):
        base, *others = root.args
        is_nil = _is_rounding(base, _at(base, state, constant(0.0)))
        safe[root] = ops.where(is_nil, 0.0, root.op(ops.where(is_nil, 1.0, base), *others))
    return substitute([spread], safe)[0]


def limits(flow: Term, spread: Term, state: Term, owed: Term) -> tuple[Term, Term]:
    """The boundaries below and above a state, which may be infinite. If it is on one, its overshoot is `owed`.

    It reads signs, as comparisons would set off the sampler's search for rare jumps.
    """
    low, high = constant(-np.inf), constant(np.inf)
    for factor in factors(spread, state):
        first, edge = _at(factor, state, constant(0.0)), constant(1.0)
        for _ in range(2):  # the secant method: the second round mends the first one's rounding
            fall = ops.sub(first, _at(factor, state, edge))
            edge = ops.mul(edge, ops.div(first, ops.where(ops.eq(fall, 0.0), 1.0, fall)))
        distance = ops.sub(state, edge)
        is_on, mirrored = _is_rounding(distance, edge), _at(factor, state, ops.sub(edge, distance))
        side = ops.sign(ops.where(is_on, ops.neg(owed), distance))
        conditions = [
            ops.eq(_at(settled(spread, state), state, edge), 0.0),
            ops.or_(is_on, ops.ne(ops.sign(ops.mul(factor, mirrored)), 1.0)),
            ops.ne(ops.sign(ops.mul(side, _at(flow, state, edge))), -1.0),
        ]
        margin = ops.where(ops.eq(edge, ops.floor(edge)), 0.0, ops.mul(_MARGIN, ops.abs_(edge)))
        edge = ops.add(edge, ops.mul(side, margin))
        low = ops.where(ops.all_of([*conditions, ops.eq(side, 1.0)]), ops.confine(edge, low, np.inf), low)
        high = ops.where(ops.all_of([*conditions, ops.eq(side, -1.0)]), ops.confine(edge, -np.inf, high), high)
    return low, high


def _is_rounding(number: Term, size: Term) -> Term:
    """Whether it is within about fifty units in the last place of the size."""
    return ops.eq(ops.add(size, ops.mul(0.01, number)), size)


def _at(term: Term, state: Term, value: Term) -> Term:
    return substitute([term], {state: broadcast(value, state.shape)})[0]
