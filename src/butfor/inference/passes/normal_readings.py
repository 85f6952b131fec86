"""Finding the readings with normal errors in a log likelihood."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce, reduce_all
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import broadcast
from butfor.core.terms.noise_terms import LogDensity, standard_normal
from butfor.core.terms.term import TRUE, Term

DENSITY = LogDensity(standard_normal)
STEEPEST = 1e9  # slope: rounding errs by about 1e-16 of it, in posterior standard deviations


class LostDigits(Check):
    """That conditioning on such readings can be done in floating point."""


class Reading(NamedTuple):
    """A standard normal log density in a weight. Its `residual` is 0 where the reading does not count."""

    density: Term
    residual: Term


def sort_addends(log: Term, readings: list[Reading], others: list[Term]) -> None:
    """Sort the addends of a log weight into normal readings and all the others."""
    waiting = [(log, TRUE)]
    while waiting:
        term, counts = waiting.pop()
        if is_known(term):
            continue
        spread = broadcast(counts, np.broadcast_shapes(counts.shape, term.shape))
        if term.op == DENSITY:
            readings.append(Reading(term, broadcast(ops.where(counts, term.args[0], 0.0), spread.shape)))
        elif term.op is ops.add or term.op is ops.add_logs:
            waiting += [(arg, spread) for arg in term.args]
        elif term.op is ops.where:
            others.append(test := term.args[0])
            waiting += [(term.args[1], ops.and_(spread, test)), (term.args[2], ops.and_(spread, ops.not_(test)))]
        elif isinstance(term.op, Reduce) and term.op.name == "sum" and not spread.shape:
            waiting.append((term.args[0], counts))
        else:
            others.append(term)


def log_fit(residuals: Term) -> Term:
    """Their log density over that of zeros. It is written as a density, so that the sampler knows it for a reading."""
    return ops.add(reduce_all("sum", DENSITY(residuals)), -residuals.size * DENSITY(0.0).fixed)
