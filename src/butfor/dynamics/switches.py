"""Where a flow changes abruptly, as numbers that are zero there. A step that passed one could miss a pulse."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from butfor.dynamics.bodies import moving
from butfor.terms import opaque, ops
from butfor.terms.term import FLOAT, Term, walk

_FAINT = 8.0  # exp(-_FAINT) is where a smooth pulse has become wide enough for error control to see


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
            others.update(dict.fromkeys(_jumps(term)))
        else:
            timed.update(dict.fromkeys([*_jumps(term), *_bends(term)]))
        if term.dtype == FLOAT and term.op not in (ops.floor, ops.ceil, ops.round_, ops.sign):
            smooth.add(term)
    return list(timed), list(others)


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


def _zero_at_whole_numbers(term: Term) -> Term:
    return ops.sin(ops.mul(np.pi, term))
