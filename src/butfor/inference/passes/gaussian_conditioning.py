"""Exact inference for the part of a problem that is linear and Gaussian, given all the rest.

Readings with normal errors, whose means are affine in normal noise, leave that noise normal. It is replaced by a draw
from that posterior, and the readings' weights by their marginal likelihood, so no evidence bears on it any more.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, reduce_all
from butfor.core.terms.bundles import Loop
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import broadcast, positions, take
from butfor.core.terms.noise_terms import Noise, standard_normal, state_count, with_plain_draws
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, FLOAT, TRUE, Op, Shape, Term, leaves, substitute, walk
from butfor.inference.abduction.conditioning import settled
from butfor.inference.abduction.discrete import is_small_draw
from butfor.inference.abduction.path_evidence import has_finite_steps
from butfor.inference.abduction.weights import ZERO
from butfor.inference.passes.affine import Affine, NoiseMask, affine_noise, rests_on_continuous_noise
from butfor.inference.passes.normal_readings import DENSITY, STEEPEST, LostDigits, Reading, log_fit, sort_addends
from butfor.inference.problem import Problem, Weight
from butfor.utils.backend import Array, Backend

_MOST_WORK = 1 << 34  # rows times columns times rank of a decomposition: some seconds
_MOST_STATES = 256  # of the finite draws, which it ties together: more are better summed out one at a time
_TOO_STEEP = "The readings are so much more precise than their prior that exact arithmetic would lose its digits."
_TO_RANK, _FROM_RANK = Contract("kip", "ki", "kp"), Contract("kip", "kp", "ki")


class _Posterior(NamedTuple):
    draws: dict[Term, Term]  # what stands in for each
    log: Term  # the marginal likelihood, over that of residuals of 0
    check: Check


def conditioned(problem: Problem, for_means: bool = False) -> Problem:
    """A problem with the same answer, or `for_means` the same means. It is the very same one if nothing is solved."""
    if has_finite_steps(problem.terms):
        from butfor.inference.passes.finite_paths import summed_out  # which imports JAX

        problem = summed_out(problem, for_means)
    if not problem.weights:
        return problem
    if leaves(problem.evidence, Loop):
        from butfor.inference.passes.kalman_smoothing import smoothed  # which imports JAX

        problem = smoothed(problem.transformed(with_plain_draws))
    readings: list[Reading] = []
    others = [*problem.conditions, *(weight.order for weight in problem.weights)]
    for weight in problem.weights:
        sort_addends(weight.log, readings, others)
    if not readings:
        return problem
    mask = Rewriter().noise_mask
    # Noise that another world reads as something else than a normal draw stays as it is.
    others += [
        t.args[0] for t in walk(problem.terms) if t.op != standard_normal and t.args and type(t.args[0].op) is Noise
    ]
    relevant = mask(*(problem.parted()[0] if problem.outputs else problem).terms)  # with none, all is asked about
    noise = affine_noise([reading.residual for reading in readings], mask, mask(*others) | ~relevant)
    replaced: dict[Term, Term] = {}
    solved: list[_Posterior] = []
    for own, group in _connected(readings, mask, noise).items():
        if found := _posterior(Affine([reading.residual for reading in group], mask, own)):
            replaced |= found.draws | {one.density: broadcast(DENSITY(0.0), one.density.shape) for one in group}
            solved.append(found)
    if not solved:
        return problem
    problem = problem.transformed(lambda terms: substitute(terms, replaced))
    weights, checks = [Weight(one.log, ZERO) for one in solved], [one.check for one in solved]
    return settled(replace(problem, weights=(*problem.weights, *weights), checks=(*problem.checks, *checks)))


def with_checks_of(conditional: Problem, problem: Problem) -> Problem:
    """The problem as it was, whose readings show more plainly whether they are possible, with the pass's own checks."""
    if has_finite_steps(problem.terms):  # which show it only in their marginal likelihood
        return conditional
    added = [check for check in conditional.checks if isinstance(check, LostDigits)]
    return replace(problem, checks=(*problem.checks, *added))


def _connected(readings: Sequence[Reading], mask: NoiseMask, noise: int) -> dict[int, list[Reading]]:
    """The groups of readings that share some of the noise, by its mask. They are solved apart."""
    groups: dict[int, list[Reading]] = {}
    for reading in readings:
        if own := mask(reading.residual) & noise:
            met = [other for other in groups if other & own]
            members = [one for other in met for one in groups.pop(other)]
            groups[own | sum(met)] = [*members, reading]
    return groups


def _posterior(residuals: Affine) -> _Posterior | None:
    """None if it would cost too much, or lose its digits.

    With residuals `r + A u` and `A = U S V'`, the noise `u` changes only along V, where each direction is by itself.
    No product `A'A` is formed, which would lose twice as many digits to a very precise reading.
    """
    if _log_of_joint_states(residuals.roots) > math.log2(_MOST_STATES) or (slopes := residuals.slopes()) is None:
        return None
    copies, rows, columns = slopes.shape
    rank = min(rows, columns)
    is_sampled = rests_on_continuous_noise([slopes])
    # A decomposition for every sample would cost tens of times more than the sample does.
    if rows * columns * rank > _MOST_WORK or (rank > 1 and is_sampled):
        return None
    is_steep = FALSE if is_sampled else reduce_all("any", ops.lt(STEEPEST, ops.abs_(slopes)))
    if is_steep is TRUE:
        return None
    parts, places = _Decomposition()(slopes), positions((copies, rows + 1 + columns, rank))
    left, values, right = (take(parts, places[:, own]) for own in (np.s_[:rows], rows, np.s_[rows + 1 :]))
    offsets, noise = residuals.packed(residuals.offsets), residuals.packed(residuals.draws)
    precision, pull = ops.add(1.0, ops.mul(values, values)), _TO_RANK(left, offsets)
    shrunk = ops.mul(ops.sub(ops.div(1.0, ops.sqrt(precision)), 1.0), _TO_RANK(right, noise))
    moved = ops.add(noise, _FROM_RANK(right, ops.sub(shrunk, ops.mul(ops.div(values, precision), pull))))
    log = ops.add(reduce_all("sum", ops.mul(-0.5, ops.log(precision))), log_fit(ops.div(pull, ops.sqrt(precision))))
    if rows > rank:  # what no noise can explain
        log = ops.add(log, log_fit(ops.sub(offsets, _FROM_RANK(left, pull))))
    ends = np.cumsum([draw.size // copies for draw in residuals.draws])
    spots = np.split(positions(moved.shape), ends[:-1], axis=1)
    draws = {draw: take(moved, own.reshape(draw.shape)) for draw, own in zip(residuals.draws, spots, strict=True)}
    return _Posterior(draws, log, LostDigits(is_steep, _TOO_STEEP, 'Use method="sample".'))


def _log_of_joint_states(roots: Sequence[Term]) -> float:
    draws = {draw.args[0]: draw for draw in walk(roots, is_known) if is_small_draw(draw)}  # copies count once
    return sum(draw.size * math.log2(state_count(draw)) for draw in draws.values())


@dataclass(frozen=True)
class _Decomposition(Op):
    """The thin singular value decomposition `U S V'` of each matrix: the rows of U, then S, then the rows of V."""

    calls_python = True

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        copies, rows, columns = args[0].shape
        return (copies, rows + 1 + columns, min(rows, columns)), FLOAT

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        # An invalid distribution gives NaN, on which LAPACK would fail for the whole batch.
        is_valid = np.isfinite(arrays[0]).all(axis=(-2, -1), keepdims=True)
        matrix = np.where(is_valid, arrays[0], 0.0)
        if 1 in matrix.shape[-2:]:  # a vector's is its length and direction, with no call for each
            length = np.sqrt((matrix**2).sum(axis=(-2, -1), keepdims=True))
            direction = np.where(length > 0, matrix / length, 1 / math.sqrt(math.prod(matrix.shape[-2:])))
            ones = np.ones_like(length)
            parts = [direction, length, ones] if matrix.shape[-1] == 1 else [ones, length, direction.swapaxes(-1, -2)]
        else:
            left, values, right = np.linalg.svd(matrix, full_matrices=False)
            parts = [left, values[..., None, :], right.swapaxes(-1, -2)]
        return np.where(is_valid, np.concatenate(parts, axis=-2), np.nan)
