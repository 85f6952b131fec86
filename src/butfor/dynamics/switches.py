"""Where a flow changes abruptly, as numbers that are zero there. A step that passed one could miss a pulse."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from butfor.dynamics.bodies import moving
from butfor.terms import opaque, ops
from butfor.terms.arrays import lookup
from butfor.terms.term import FLOAT, Term, walk

_FAINT = 8.0  # exp(-_FAINT) is where a smooth pulse has become wide enough for error control to see
_GENTLE = 4  # up to this power a wave is still a wave, and no train of pulses
_STEPS_PER_KNOT = 8


def switches(derivatives: Sequence[Term], time: Term, states: Sequence[Term]) -> tuple[list[Term], list[Term]]:
    """Those that depend on time alone, and those that depend on a state that moves."""
    by_state = moving(derivatives, states)
    smooth = {time, *states}
    timed: dict[Term, None] = {}
    others: dict[Term, None] = {}
    for term in walk(derivatives):
        if smooth.isdisjoint(term.args):
            continue
        if term in by_state:
            others.update(dict.fromkeys([*_jumps(term), *_knots(term, smooth)]))
        else:
            timed.update(dict.fromkeys([*_jumps(term), *_bends(term), *_knots(term, smooth)]))
        if term.dtype == FLOAT and term.op not in (ops.floor, ops.ceil, ops.round_, ops.sign):
            smooth.add(term)
    return list(timed), list(others)


def extra_steps(watched: Sequence[Term]) -> int:
    """What it takes to stop at every entry of the tables that are watched."""
    tables = {term.args[0] for term in walk(watched) if term.op == lookup}
    return _STEPS_PER_KNOT * sum(table.size for table in tables)


def _jumps(term: Term) -> Iterator[Term]:
    op, args = term.op, term.args
    if op is ops.lt or op is ops.le:
        yield ops.sub(*args)
    elif op is ops.sign:
        yield args[0]
    elif op in (ops.floor, ops.ceil, ops.to_int):
        yield _zero_at_whole_numbers(args[0])
    elif op is ops.round_:
        yield _zero_at_whole_numbers(ops.add(args[0], 0.5))
    elif op in (ops.rem, opaque.remainder, opaque.floor_divide):
        yield _zero_at_whole_numbers(ops.div(*args))


def _bends(term: Term) -> Iterator[Term]:
    op, args = term.op, term.args
    if op is ops.maximum or op is ops.minimum:
        yield ops.sub(*args)
    elif op in (ops.abs_, ops.tanh, ops.logistic, ops.erf):
        yield args[0]
    elif op is ops.exp:
        yield ops.add(args[0], _FAINT)
    elif (exponent := _exponent(term)) and (exponent > _GENTLE or args[0].op not in (ops.sin, ops.cos)):
        yield args[0]


def _exponent(term: Term) -> float:
    """0 if the term is no power, and infinite if its exponent is not fixed."""
    op, args = term.op, term.args
    if op is ops.power:
        return np.inf if args[1].value is None else float(np.max(np.abs(args[1].value)))
    if isinstance(op, ops.IntegerPower):
        return abs(op.exponent)
    return 2 if op is ops.mul and args[0] is args[1] else 0


def _knots(term: Term, smooth: set[Term]) -> Iterator[Term]:
    """The entries on either side of a search in a table, such as `interp` and `searchsorted` make."""
    if not isinstance(term.op, opaque.JaxOp) or term.shape or term.dtype.kind not in "iu":
        return
    tables = [arg for arg in term.args if len(arg.shape) == 1 and arg not in smooth]
    sought = [arg for arg in term.args if not arg.shape and arg in smooth]
    for table, value, offset in itertools.product(tables, sought, (-1, 0)):
        yield ops.sub(value, lookup(table, ops.add(ops.to_int(ops.to_float(term)), offset)))


def _zero_at_whole_numbers(term: Term) -> Term:
    return ops.sin(ops.mul(np.pi, term))
