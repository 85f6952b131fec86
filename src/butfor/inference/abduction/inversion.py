"""Inverts operations, from a term's value down to the draw that it came from, with the log Jacobian."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Correlate, InvertTriangle, diagonal
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import Broadcast, Movement, Reshape, broadcast, take
from butfor.core.terms.noise_terms import Chance
from butfor.core.terms.signs import is_positive, known_sign, never_zero, positive_or_nan
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, FLOAT, TRUE, Op, Term, constant

ZERO = constant(0.0)


@dataclass(frozen=True)
class Undone:
    """The argument that gives a value, and the log of how fast it moves with that value."""

    argument: Term
    log_slope: Term = ZERO
    increasing: bool | None = True  # None: it depends, or there is no order
    possible: Term = TRUE  # whether the operation can give the value at all
    flat: Term = FALSE  # where the operation ignores the argument


def _log_abs(term: Term) -> Term:
    return ops.log(ops.abs_(term))


def _above(value: Term, bound: float) -> Term:
    """`value > bound`, or NaN: a unit whose distribution is invalid must stay, so that its check can report it."""
    return ops.not_(ops.le(value, bound))


def _below(value: Term, bound: float) -> Term:
    return ops.not_(ops.le(bound, value))


# For each increasing function: its inverse, the log slope of that, and its range.
_INCREASING: dict[Op, tuple[Callable[[Term], Term], Callable[[Term], Term], float, float]] = {
    ops.exp: (ops.log, lambda v: ops.neg(ops.log(v)), 0, np.inf),
    ops.expm1: (ops.log1p, lambda v: ops.neg(ops.log1p(v)), -1, np.inf),
    ops.log: (ops.exp, lambda v: v, -np.inf, np.inf),
    ops.log1p: (ops.expm1, lambda v: v, -np.inf, np.inf),
    ops.sqrt: (ops.IntegerPower(2), lambda v: ops.log(ops.mul(2.0, v)), 0, np.inf),
    ops.cbrt: (ops.IntegerPower(3), lambda v: ops.add(np.log(3), ops.mul(2.0, _log_abs(v))), -np.inf, np.inf),
    ops.logistic: (ops.logit, lambda v: ops.neg(ops.add(ops.log(v), ops.log1p(ops.neg(v)))), 0, 1),
    ops.logit: (
        ops.logistic,
        lambda v: ops.neg(ops.add(ops.logaddexp(0.0, v), ops.logaddexp(0.0, ops.neg(v)))),
        -np.inf,
        np.inf,
    ),
    ops.tanh: (ops.atanh, lambda v: ops.neg(ops.log1p(ops.neg(ops.mul(v, v)))), -1, 1),
    ops.atanh: (ops.tanh, lambda v: ops.mul(-2.0, ops.log(ops.cosh(v))), -np.inf, np.inf),
    ops.sinh: (ops.asinh, lambda v: ops.mul(-0.5, ops.log1p(ops.mul(v, v))), -np.inf, np.inf),
    ops.asinh: (ops.sinh, lambda v: ops.log(ops.cosh(v)), -np.inf, np.inf),
    ops.atan: (ops.tan, lambda v: ops.mul(-2.0, _log_abs(ops.cos(v))), -np.pi / 2, np.pi / 2),
    ops.erf: (ops.erfinv, lambda v: ops.add(np.log(np.pi / 4) / 2, ops.IntegerPower(2)(ops.erfinv(v))), -1, 1),
    ops.softplus: (
        lambda v: ops.add(v, ops.log(ops.neg(ops.expm1(ops.neg(v))))),
        lambda v: ops.neg(ops.log(ops.neg(ops.expm1(ops.neg(v))))),
        0,
        np.inf,
    ),
}


def undo(term: Term, position: int, value: Term) -> Undone | None:
    """Solve `term == value` for one argument. Past the operation's range, the argument is at the end of its own."""
    op, argument = term.op, term.args[position]
    other = term.args[1 - position] if len(term.args) == 2 else ZERO
    if isinstance(op, Movement):
        return _undo_movement(op, argument, value)
    if argument.shape != term.shape:
        return None
    if op in _INCREASING:
        inverse, log_slope, low, high = _INCREASING[op]
        if low == -np.inf:
            return Undone(inverse(value), log_slope(value))
        inside = ops.and_(_above(value, low), _below(value, high))
        value = ops.minimum(ops.maximum(value, low), high)
        return Undone(inverse(value), log_slope(value), possible=inside)
    if op is ops.add or (op is ops.sub and position == 0):
        return Undone(ops.sub(value, other) if op is ops.add else ops.add(value, other))
    if op is ops.sub or op is ops.neg:
        return Undone(ops.sub(other, value), increasing=False)
    if op is ops.confine and position == 0:  # on a boundary it has no density
        least, most = term.args[1:]
        is_on = ops.or_(ops.eq(value, least), ops.eq(value, most))
        return Undone(value, ops.where(is_on, np.inf, ZERO), None, ops.and_(ops.le(least, value), ops.le(value, most)))
    if op is ops.scale and position == 1:
        scale = positive_or_nan(other)
        return Undone(ops.div(value, scale), ops.neg(ops.log(scale)))
    if op is ops.mul or op is ops.scale:
        if value.always(0) and not is_known(other) and never_zero(other) and not is_positive(other):
            return None  # the other factor passes through zero too, and that share of the density would be lost
        flat = FALSE if never_zero(other) else ops.eq(other, 0)
        return Undone(ops.div(value, other), ops.neg(_log_abs(other)), known_sign(other), flat=flat)
    if op is ops.div and position == 0:
        return Undone(ops.mul(value, other), _log_abs(other), known_sign(other))
    if op is ops.div:
        flat = FALSE if never_zero(other) else ops.eq(other, 0)
        steepness = ops.sub(_log_abs(other), ops.mul(2.0, _log_abs(value)))
        return Undone(ops.div(other, value), steepness, None, ops.ne(value, 0), flat)
    if isinstance(op, Correlate) and position == 1:
        return Undone(op(InvertTriangle()(other), value), ops.neg(ops.log(diagonal(other))), None)
    return _undo_power(term, position, value)


def _undo_movement(op: Movement, argument: Term, value: Term) -> Undone | None:
    if isinstance(op, Broadcast) or argument.size != value.size:
        return None
    if isinstance(op, Reshape):
        return Undone(Reshape(argument.shape)(value))
    sources = op.sources(argument.shape).ravel()
    if len(np.unique(sources)) < len(sources):
        return None
    return Undone(take(value, np.argsort(sources).reshape(argument.shape)))


def _undo_power(term: Term, position: int, value: Term) -> Undone | None:
    op, base = term.op, term.args[0]
    if op is ops.power and position == 1 and base.value is not None and ((base.value > 0) & (base.value != 1)).all():
        rate, kept = ops.log(base), ops.maximum(value, 0.0)
        return Undone(
            ops.div(ops.log(kept), rate), ops.neg(_log_abs(ops.mul(kept, rate))), known_sign(rate), _above(value, 0)
        )
    if isinstance(op, ops.IntegerPower):
        exponent = constant(float(op.exponent))
    elif (op is ops.power or op is ops.positive_power) and position == 0:
        exponent = term.args[1]
    else:
        return None
    known = exponent.value
    is_odd = known is not None and bool((known % 2 == 1).all())
    is_fraction = known is not None and bool((known % 1 != 0).all())  # which a negative base cannot take
    if not never_zero(exponent) or not (is_odd or is_fraction or op is ops.positive_power or is_positive(base)):
        return None
    size = ops.abs_(value) if is_odd else ops.maximum(value, 0.0)
    root = ops.power(size, ops.div(1.0, exponent))
    log_slope = ops.sub(ops.mul(ops.sub(ops.div(1.0, exponent), 1.0), ops.log(size)), _log_abs(exponent))
    if is_odd:
        possible = TRUE if known_sign(exponent) else ops.ne(value, 0)
        return Undone(ops.mul(ops.sign(value), root), log_slope, known_sign(exponent) or None, possible)
    return Undone(root, log_slope, known_sign(exponent), _above(value, 0))


def path_to(source: Term, term: Term, value: Term, rewriter: Rewriter) -> list[tuple[Term, Undone]] | None:
    """The terms from `term` down to the continuous draw that `source` drives, if it enters once and can be undone.

    Each comes with the step that gave its value. The first step is the value itself.
    """
    path = [(term, Undone(broadcast(ops.to_float(value), term.shape)))]
    while term.dtype == FLOAT:
        carrying = [position for position, arg in enumerate(term.args) if rewriter.depends(arg, source)]
        if isinstance(term.op, Chance) and carrying == [0]:
            return path
        step = undo(term, carrying[0], path[-1][1].argument) if len(carrying) == 1 else None
        if step is None:
            break
        term = term.args[carrying[0]]
        path.append((term, step))
    return None
