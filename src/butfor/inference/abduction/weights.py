"""Evidence as factors of a unit's importance weight."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce, reduce_all
from butfor.core.terms.term import BOOL, Term, constant, walk

ZERO, ONE, NEVER = constant(0.0), constant(1.0), constant(-np.inf)


class Likelihood(NamedTuple):
    log: Term
    order: Term = ZERO  # how many densities it is made of
    distance: Term = ZERO  # how far an impossible unit is from being possible, which guides SMC

    @staticmethod
    def of_density(log: Term, order: Term = ZERO) -> Likelihood:
        """`log` may be an array, of independent elements."""
        ruled_out = reduce_all("sum", ops.to_float(ops.eq(log, NEVER)))
        return Likelihood(reduce_all("sum", log), order, ruled_out)

    @staticmethod
    def of_condition(condition: Term) -> Likelihood:
        distance = reduce_all("sum", ops.where(condition, ZERO, ops.add(ONE, _distance(condition))))
        return Likelihood(ops.where(reduce_all("all", condition), ZERO, NEVER), ZERO, distance)


def product(factors: Iterable[Likelihood]) -> Likelihood:
    logs, orders, distances = (
        [term for term in column if term is not ZERO] for column in zip(*factors, Likelihood(ZERO), strict=True)
    )
    return Likelihood(
        ops.fold(ops.add_logs, logs, ZERO), ops.fold(ops.add, orders, ZERO), ops.fold(ops.add, distances, ZERO)
    )


def _distance(condition: Term) -> Term:
    """A number that is 0 where the condition holds, and shrinks as it comes nearer to holding."""
    to_hold: dict[Term, tuple[Term, Term]] = {}  # the distances to true and to false

    def is_plain(term: Term) -> bool:
        return term.dtype != BOOL

    for term in walk([condition], is_plain):
        op, inner = term.op, [to_hold[arg] for arg in term.args if arg in to_hold]
        if op is ops.not_:
            to_hold[term] = inner[0][::-1]
        elif op is ops.and_ or op is ops.or_:
            every, some = (0, 1) if op is ops.and_ else (1, 0)
            sums = ops.add(inner[0][every], inner[1][every]), ops.minimum(inner[0][some], inner[1][some])
            to_hold[term] = sums if op is ops.and_ else sums[::-1]
        elif isinstance(op, Reduce) and op.name in ("all", "any"):
            names = ("sum", "min") if op.name == "all" else ("min", "sum")
            to_hold[term] = Reduce(names[0], op.axes)(inner[0][0]), Reduce(names[1], op.axes)(inner[0][1])
        else:
            gap = ONE
            if op in (ops.lt, ops.le, ops.eq, ops.ne, ops.close) and not inner:
                gap = ops.abs_(ops.to_float(ops.sub(*term.args)))
            to_hold[term] = ops.where(term, ZERO, gap), ops.where(term, gap, ZERO)
    return to_hold[condition][0]
