"""Keeps a state from stepping over a value at which its noise dies away, as `sqrt(x)` does at 0.

The true path cannot cross there unless its flow carries it. The method is full truncation (Lord, Koekkoek and van Dijk,
2010): the state waits at the boundary until the flow has made up for the overshoot.
"""

from __future__ import annotations

from collections.abc import Iterator

from butfor.core.terms import ops
from butfor.core.terms.layout import broadcast
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.term import FALSE, Term, constant, substitute, walk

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


def held(flow: Term, spread: Term, state: Term, owed: Term, moved: Term) -> tuple[Term, Term]:
    """Where a state stands that has been `moved` and had an overshoot `owed`, and whether that is on a boundary."""

    def at(term: Term, value: Term | float) -> Term:
        value = value if isinstance(value, Term) else broadcast(constant(value), state.shape)
        return substitute([term], {state: value})[0]

    result, is_held = moved, FALSE
    for factor in factors(spread, state):
        first, second = at(factor, 0.0), at(factor, 1.0)
        edge = ops.div(first, ops.where(ops.eq(first, second), 1.0, ops.sub(first, second)))  # if it is a line
        residue, side = at(factor, edge), ops.sign(ops.where(ops.eq(state, edge), ops.neg(owed), ops.sub(state, edge)))
        is_rounded = ops.and_(ops.ne(residue, 0.0), ops.close(ops.add(first, residue), first))
        conditions = [  # by signs, as a comparison would set off the sampler's search for rare jumps
            ops.or_(is_rounded, ops.eq(at(spread, edge), 0.0)),
            ops.eq(ops.sign(ops.mul(side, ops.sub(moved, edge))), -1.0),
            ops.ne(ops.sign(ops.mul(factor, at(factor, moved))), 1.0),
            ops.ne(ops.sign(ops.mul(side, at(flow, edge))), -1.0),
        ]
        inside = ops.where(is_rounded, ops.add(edge, ops.mul(side, ops.mul(_ROUNDING, ops.abs_(edge)))), edge)
        result, is_held = ops.where(ops.all_of(conditions), inside, result), ops.or_(is_held, ops.all_of(conditions))
    return result, is_held
