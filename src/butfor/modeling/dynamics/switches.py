"""Finds where a flow changes quickly, as functions that are zero there. A step across one could miss a pulse.

A *switch* is abrupt, and a step must end on it. A *ramp* is smooth but may be narrow: steps shorten as they near its
zero, until error control can see it, and lengthen again beyond.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from butfor.core.terms import opaque, ops
from butfor.core.terms.arrays import Contract, lookup
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.term import FLOAT, Term, constant, walk
from butfor.core.terms.unrolling import unrolled

_GENTLE = 4  # up to this power a wave is still a wave, and no train of pulses
_CREST = 0.01  # radians: how near a step comes to the crest of a wave that is sharpened into pulses
_ROUNDING = 1e-13  # of the size of what is compared: a smaller change may be rounding, and hides nothing
_STEPS_PER_KNOT = 8  # added to max_steps, as the solver takes a few to land on each entry
_ZERO, _ONE = constant(0.0), constant(1.0)
_KINKS, _WAVES = (ops.maximum, ops.minimum), (ops.sin, ops.cos)
_EXPONENTIALS = (ops.exp, ops.expm1, ops.cosh, ops.sinh)
_SATURATING = (ops.tanh, ops.logistic, ops.erf, ops.erfc, ops.atan, ops.asinh, ops.softplus)

Levels = dict[Term, Term]  # each number, and the change in it that is too small to hide anything


class Watched(NamedTuple):
    switches: Levels
    ramps: Levels


def watched(flow: Mapping[Term, Term], time: Term) -> Watched:
    """A state whose rate reads no state that moves is a clock, and is treated as the time is."""
    derivatives = unrolled(list(flow.values()), moving(list(flow.values()), [time, *flow]))
    driven = moving(derivatives, list(flow))
    by_state = moving(derivatives, [state for state, rate in zip(flow, derivatives, strict=True) if rate in driven])
    found, shapes = Watched({}, {}), _Shapes({time, *flow})
    paired = _paired_limits([term for term in walk(derivatives) if term.op in _KINKS and term in by_state], set(flow))
    for term in walk(derivatives):
        if shapes.smooth.isdisjoint(term.args):
            continue
        found.switches.update([*_jumps(term), *_knots(term, shapes.smooth)])
        # A lone limit on a state is common, and makes no pulse.
        if term not in by_state or term in paired or (term.op in _KINKS and not shapes.folded.isdisjoint(term.args)):
            found.switches.update(_kinks(term))
        if term not in by_state:
            found.ramps.update(_crests(term, shapes))
        found.ramps.update(_ramps(term, shapes))
        shapes.add(term)
    return found


def extra_steps(switches: Levels) -> int:
    """What it takes to stop at every entry of the tables that are watched."""
    tables = {term.args[0] for term in walk(switches) if term.op == lookup}
    return _STEPS_PER_KNOT * sum(table.size for table in tables)


def _paired_limits(limits: list[Term], states: set[Term]) -> set[Term]:
    """Limits on the same states, side by side, can open a window: `max(x - a, 0) * max(b - x, 0)`."""
    groups: dict[frozenset[Term], dict[Term, list[Term]]] = {}
    for limit in limits:
        under = walk(limit.args)
        groups.setdefault(frozenset(states.intersection(under)), {})[limit] = under
    windows = [group for group in groups.values() if sum(map(group.keys().isdisjoint, group.values())) > 1]
    return {limit for group in windows for limit in group}


class _Shapes:
    """How each term varies with the time and the states."""

    def __init__(self, present: set[Term]) -> None:
        self.smooth = present
        self.folded: set[Term] = set()  # it can turn back while they move one way
        self.exponential: set[Term] = set()

    def add(self, term: Term) -> None:
        op, args = term.op, term.args
        if term.dtype != FLOAT or op in (ops.floor, ops.ceil, ops.round_, ops.sign):
            return
        self.smooth.add(term)
        joins_two = (op in (*_KINKS, ops.mul) or isinstance(op, Contract)) and self.smooth.issuperset(args)
        if joins_two or op in (ops.abs_, *_WAVES) or _exponent(term) or not self.folded.isdisjoint(args):
            self.folded.add(term)
        if op in _EXPONENTIALS or not self.exponential.isdisjoint(args):
            self.exponential.add(term)


def _jumps(term: Term) -> Iterator[tuple[Term, Term]]:
    op, args = term.op, term.args
    if op is ops.lt or op is ops.le:
        yield _difference(*args)
    elif op is ops.sign:
        yield args[0], _ZERO
    elif op in (ops.floor, ops.ceil, ops.to_int):
        yield _zero_at_whole_numbers(args[0])
    elif op is ops.round_:
        yield _zero_at_whole_numbers(ops.add(args[0], 0.5))
    elif op in (ops.rem, opaque.remainder, opaque.floor_divide):
        yield _zero_at_whole_numbers(ops.div(*args))


def _kinks(term: Term) -> Iterator[tuple[Term, Term]]:
    op, args = term.op, term.args
    if op in _KINKS:
        yield _difference(*args)
    elif op is ops.abs_:
        yield args[0], _ZERO


def _ramps(term: Term, shapes: _Shapes) -> Iterator[tuple[Term, Term]]:
    """These functions do all their turning within about 1 of zero, and a quotient peaks where its divisor dips."""
    op, args = term.op, term.args
    if op in _EXPONENTIALS or op in _SATURATING:
        yield args[0], _ONE
    elif op is ops.logaddexp:
        yield ops.sub(*args), _ONE
    elif op is ops.atan2:
        yield ops.add(*[ops.mul(arg, arg) for arg in args]), _ZERO
    elif op is ops.power and args[1] in shapes.smooth:
        yield ops.mul(args[1], ops.log(args[0])), _ONE
    elif op is ops.div or (op is ops.power and (args[1].value is None or (args[1].value < 0).any())):
        divisor = args[1] if op is ops.div else args[0]
        if divisor in shapes.folded and divisor not in shapes.exponential:  # an exponential has a ramp of its own
            yield divisor, _ZERO


def _crests(term: Term, shapes: _Shapes) -> Iterator[tuple[Term, Term]]:
    """An exponential or a high power makes a pulse of each crest of a wave."""
    if term.op in _EXPONENTIALS or _exponent(term) > _GENTLE:
        for wave in walk(term.args, lambda inner: inner not in shapes.folded):
            if wave.op in _WAVES and wave in shapes.folded:
                yield (ops.cos if wave.op is ops.sin else ops.sin)(*wave.args), constant(_CREST)


def _exponent(term: Term) -> float:
    """0 if the term is no power, and infinite if its exponent is not fixed."""
    op, args = term.op, term.args
    if op is ops.power:
        return np.inf if args[1].value is None else float(np.max(np.abs(args[1].value)))
    return abs(op.exponent) if isinstance(op, ops.IntegerPower) else 0


def _knots(term: Term, smooth: set[Term]) -> Iterator[tuple[Term, Term]]:
    """The entries on either side of a search in a table, such as `interp` and `searchsorted` make."""
    if not isinstance(term.op, opaque.JaxOp) or term.dtype.kind not in "iu":
        return
    tables = [arg for arg in term.args if len(arg.shape) == 1 and arg not in smooth and arg.dtype == FLOAT]
    sought = [arg for arg in term.args if arg.shape == term.shape and arg in smooth]
    for table, value, offset in itertools.product(tables, sought, (-1, 0)):
        yield _difference(value, lookup(table, ops.add(ops.to_int(ops.to_float(term)), offset)))


def _difference(first: Term, second: Term) -> tuple[Term, Term]:
    return ops.sub(first, second), ops.mul(_ROUNDING, ops.minimum(ops.abs_(first), ops.abs_(second)))


def _zero_at_whole_numbers(term: Term) -> tuple[Term, Term]:
    return ops.sin(ops.mul(np.pi, term)), ops.mul(_ROUNDING, ops.abs_(term))
