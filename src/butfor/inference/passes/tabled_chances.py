"""The probability that an increasing function of one tabled draw lies in an interval, from that draw's CDF."""

from __future__ import annotations

import math

from butfor.core.terms import ops
from butfor.core.terms.noise_terms import Noise, NoiseAt
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.tabled_draws import TabledDraw
from butfor.core.terms.term import Term, constant, substitute, walk
from butfor.inference.abduction.inversion import path_to
from butfor.inference.passes.intervals import Interval, interval_of


def tabled_chance(event: Term, tied: int, rewriter: Rewriter) -> Term | None:
    """Given all other noise, among which is that in the mask `tied`."""
    mask = rewriter.noise_mask
    for draw in reversed(walk([event], lambda term: not mask(term) & ~tied)):
        if isinstance(draw.op, TabledDraw) and type(draw.args[0].op) is Noise and not event.shape:
            if not mask(draw.args[0]) & (tied | mask(*draw.args[1:])):
                return _chance(event, draw, draw.op, rewriter)
    return None


def _chance(event: Term, draw: Term, chance: TabledDraw, rewriter: Rewriter) -> Term | None:
    def is_fixed(term: Term) -> bool:
        return not rewriter.depends(term, draw.args[0])

    interval = (chance.discrete and _one_value(event, draw)) or interval_of(event, is_fixed)
    if not interval or not is_fixed(interval.low) or not is_fixed(interval.high):
        return None
    scores = []
    for end, is_high in ((interval.low, False), (interval.high, True)):
        if end.always(math.inf if is_high else -math.inf):
            scores.append(end)
        elif chance.discrete and interval.quantity in (draw, ops.to_float(draw)):
            whole = ops.floor(ops.to_float(end)) if is_high else ops.ceil(ops.to_float(end))
            counts = ops.eq(substitute([event], {draw: ops.to_int(whole)})[0], interval.is_inside)
            top = ops.where(ops.eq(counts, is_high), whole, ops.sub(whole, 1))
            scores.append(NoiseAt(chance)(top, *draw.args[1:]))
        elif (path := path_to(draw.args[0], interval.quantity, end, rewriter)) and all(s.increasing for _, s in path):
            scores.append(NoiseAt(chance)(path[-1][1].argument, *draw.args[1:]))
        else:
            return None
    low, high = scores
    if high.always(math.inf):
        return _below(ops.neg(low)) if interval.is_inside else _below(low)
    high = high if low.always(-math.inf) else ops.maximum(low, high)
    return ops.sub(_below(high), _below(low)) if interval.is_inside else ops.add(_below(low), _below(ops.neg(high)))


def _one_value(event: Term, draw: Term) -> Interval | None:
    """An equality, or its denial, as an interval of no width."""
    test = event.args[0] if event.op is ops.not_ else event
    if test.op not in (ops.eq, ops.close, ops.ne):
        return None
    quantity, value = test.args if test.args[0] in (draw, ops.to_float(draw)) else test.args[::-1]
    return Interval(quantity, value, value, (test is event) != (test.op is ops.ne))


def _below(z: Term) -> Term:
    return ops.mul(constant(0.5), ops.erfc(ops.mul(-math.sqrt(0.5), z)))
