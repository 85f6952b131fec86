"""Events that say whether a quantity lies between two ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.term import FALSE, Op, Term, constant


class Interval(NamedTuple):
    quantity: Term
    low: Term
    high: Term
    is_inside: bool = True


def interval_of(event: Term, is_fixed: Callable[[Term], bool]) -> Interval | None:
    """The event as a quantity's lying inside or outside fixed ends, whether or not those themselves count."""
    op, endless = event.op, (constant(-np.inf), constant(np.inf))
    if op is ops.not_:
        return (found := interval_of(event.args[0], is_fixed)) and _complement(found, endless)
    if op in (ops.and_, ops.or_) and event.args[0].op is ops.lt and _is_tie(event.args[1], event.args[0], op):
        return interval_of(event.args[0], is_fixed)
    if op is ops.lt or op is ops.le:
        below, above = event.args
        if not is_fixed(below) and not is_fixed(above):
            below, above = ops.sub(ops.to_float(below), above), constant(0.0)
        quantity, end = (above, below) if is_fixed(below) else (below, above)
        is_size = quantity.op is ops.abs_
        found = Interval(quantity.args[0], ops.neg(end), end) if is_size else Interval(quantity, endless[0], end)
        return _complement(found, endless) if is_fixed(below) else found
    if op is ops.and_ and all(arg.op in (ops.lt, ops.le) for arg in event.args):
        first, second = (interval_of(arg, is_fixed) for arg in event.args)
        if first and second and first.quantity is second.quantity and first.is_inside and second.is_inside:
            return Interval(first.quantity, ops.maximum(first.low, second.low), ops.minimum(first.high, second.high))
    return None


def _is_tie(term: Term, inequality: Term, joint: Op) -> bool:
    """Whether the term only says on which side of the inequality its equal values fall."""
    tie = term.args[0] if joint is ops.and_ and term.op is ops.not_ else term if joint is ops.or_ else FALSE
    differences = [side.args for side in inequality.args if side.op is ops.sub]
    return tie.op is ops.close and tie.args in (
        inequality.args,
        *differences * any(s.always(0) for s in inequality.args),
    )


def _complement(interval: Interval, endless: tuple[Term, Term]) -> Interval:
    if interval.is_inside and interval.low is endless[0]:
        return Interval(interval.quantity, interval.high, endless[1])
    return interval._replace(is_inside=not interval.is_inside)
