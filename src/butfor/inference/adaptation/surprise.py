"""How much likelier the evidence could be than it has been found to be.

Samples from the prior can miss only a region whose prior probability is about one over their number. Its share of the
posterior is at most that, times the ratio of the greatest likelihood to the mean one. So where the ratio is small
nothing of weight can hide, and no search is needed.
"""

from __future__ import annotations

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Reduce
from butfor.core.terms.bundles import BundleSlice
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import Concatenate, Movement, broadcast
from butfor.core.terms.noise_terms import Draw, LogDensity, log_normal_mass
from butfor.core.terms.tabled_draws import TabledDraw
from butfor.core.terms.term import Term, constant, walk
from butfor.inference.abduction.weights import NEVER, ZERO, Likelihood
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Grid
from butfor.inference.execution.tiles import Points, Tile

SURPRISING = 3.5  # the log of that ratio, below which a first round can miss only 0.2% of the posterior
_UNKNOWN = constant(np.inf)
_DRAWS, _POINTS = 4, 8  # at which a ceiling that varies is computed


def _parts(term: Term) -> tuple[Term, ...]:
    """The log likelihoods that a log likelihood is put together from."""
    op = term.op
    is_sum = op in (ops.add, ops.add_logs, ops.logaddexp) or (isinstance(op, Reduce) and op.name == "sum")
    return term.args[1:] if op is ops.where else term.args if is_sum or isinstance(op, Movement | Concatenate) else ()


def outline(log: Term) -> list[Term]:
    """The sums, mixtures and branches in a log likelihood, and the factors in those, each after its parts."""
    found, terms = {log}, walk([log], is_known)
    for term in reversed(terms):
        found.update(_parts(term) if term in found else ())
    return [term for term in terms if term in found]


def _ceiling(weight: Likelihood) -> Term:
    """The log likelihood if every reading were a typical one, and every event certain."""
    if weight.order.value is None:  # a point mass, however rare, outweighs any density
        return _UNKNOWN
    done: dict[Term, Term] = {}
    for term in outline(weight.log):
        op, args = term.op, [done.get(arg, arg) for arg in term.args]
        if op is ops.where and not is_known(args[0]):
            found = ops.maximum(*[ops.where(ops.is_nan(side), NEVER, side) for side in args[1:]])
        elif _parts(term):
            found = op(*args)
        elif op is log_normal_mass or (isinstance(op, LogDensity) and op.chance.discrete):
            found = ZERO
        elif isinstance(op, LogDensity) and isinstance(op.chance, Draw | TabledDraw):
            found = op(broadcast(op.chance(ZERO, *term.args[1:]), term.shape), *term.args[1:])
        elif weight.order.always(0):  # it is a probability
            found = ZERO
        else:
            found = _UNKNOWN if isinstance(op, LogDensity | BundleSlice) else term
        done[term] = broadcast(found, term.shape)
    return done.get(weight.log, weight.log)


def surprise(weight: Likelihood, batch: Batch, log_evidence: np.ndarray) -> np.ndarray:
    """The log of the ratio for each row. It is infinite where it cannot be told."""
    ceiling, highest = _ceiling(weight), np.empty(batch.count)
    if ceiling.value is not None:
        highest[:] = ceiling.value
    else:
        for rows, (found,) in Grid([ceiling]).sweep(batch.thinned(_DRAWS), _typical, Points((0,), _POINTS)):
            highest[rows] = found.mean(axis=0)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(highest - log_evidence), highest - log_evidence, np.inf)


def _typical(results: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
    """The median over the points, among which those outside the evidence's range count as the highest."""
    return [np.sort(results[0], axis=2)[..., results[0].shape[2] // 2]]
