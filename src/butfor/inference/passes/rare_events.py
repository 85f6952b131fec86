"""Means that rest on rare units: a large loss beyond a far threshold, or a heavy tail.

Plain samples would miss such units, and their standard error would not show it. So the quantity is first followed
outwards along some rays in the noise. If much of its mean lies far out, some samples are moved there and weighted down.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from butfor.core.families import NORMAL
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup
from butfor.core.terms.bundles import Bundle
from butfor.core.terms.noise_terms import Chance, Draw, Pick, noise_of, noises
from butfor.core.terms.opaque import External, JaxOp
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import BOOL, Term, constant, substitute, walk
from butfor.inference.abduction.discrete import MOST_STATES
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError

_MOST_TERMS, _MOST_NOISES, _MOST_CENTRES = 400, 32, 16
_DISTANCES = np.arange(0.5, 12.1, 0.5)  # standard deviations along a ray
_FAR = _DISTANCES >= 4  # where a first round of samples has fewer than one
_TELLING = 0.05  # how much a far point must add to the mean, as a share of the most that a near one does
_MOVED = 0.5  # the share of the samples
_CHOICE = -9  # the part of a noise that picks a centre
_STEEP = (ops.exp, ops.expm1, ops.power, ops.positive_power, ops.sinh, ops.cosh)


def reaching_tails(problem: Problem, name: str) -> Problem:
    """A problem whose one output has the same mean, and shows that mean's error."""
    (output,) = problem.outputs
    if output.shape or output.dtype == BOOL:  # a probability's least error allows for what is missed
        return problem
    terms = walk([output])
    if len(terms) > _MOST_TERMS or not any(map(_may_hide_a_tail, terms)):
        return problem
    if any(isinstance(term.op, Bundle | External | JaxOp) for term in walk(problem.terms)):  # costly, or may fail
        return problem
    free = _free_noises(problem)
    if not 0 < len(free) <= _MOST_NOISES:
        return problem
    rays = _rays(output, terms, free)
    points = np.concatenate([np.zeros((1, len(free))), *(np.outer(_DISTANCES, ray) for ray in rays)])
    (values,) = _at(points, [output], free)
    usual, along = values[0], values[1:].reshape(len(rays), -1)
    with np.errstate(all="ignore"):
        changes = np.where(np.isfinite(along - usual), np.abs(along - usual), 0.0)
    masses = np.where(changes > 1e-9 * abs(usual), changes, 0.0) * np.exp(-(_DISTANCES**2) / 2)
    if not problem.evidence and _never_fades(masses):
        raise ButforError(
            f"`{name}` does not exist, or rests on units rarer than one in 10^30: the quantity's tail is too heavy.",
            "Ask for a probability, such as prob(x > 0), or take the median of `draw`.",
        )
    centres = _centres(masses, rays)
    return _moved(problem, free, np.array(centres), float(usual)) if centres else problem


def _may_hide_a_tail(term: Term) -> bool:
    if isinstance(term.op, Draw):
        return term.op.family != NORMAL and not term.op.discrete
    return term.op in (ops.lt, ops.le, ops.maximum, ops.minimum, *_STEEP)


def _free_noises(problem: Problem) -> list[Term]:
    """Those that no evidence weighs. The sampler visits the rare states of small finite draws by itself."""
    taken = set(noises(problem.evidence))
    for term in walk(problem.outputs):
        if isinstance(term.op, Chance):
            states = term.op.state_count(*term.args[1:])
            if not isinstance(term.op, Draw) or (states and states <= MOST_STATES):
                taken.update(noises(term.args[:1]))
    return [source for source in noises(problem.outputs) if source not in taken and not source.shape]


def _at(points: np.ndarray, terms: Sequence[Term], free: Sequence[Term]) -> list[np.ndarray]:
    """The terms where the free noise is each row of `points`, and other noise is 0."""
    inputs = {source: np.zeros((1, *source.shape)) for source in noises(terms)}
    found = evaluate(terms, inputs | dict(zip(free, points.T, strict=True)))
    return [values.astype(float) for values in found]


def _rays(output: Term, terms: Sequence[Term], free: Sequence[Term]) -> np.ndarray:
    """Both ways along each noise, and along the directions in which the output and each threshold move fastest."""
    thresholds = [term for term in terms if term.op in (ops.lt, ops.le, ops.maximum, ops.minimum) and not term.shape]
    axes = np.eye(len(free))
    rays = list(axes)
    if len(free) > 1:
        gaps = [ops.sub(*map(ops.to_float, term.args)) for term in thresholds]
        for values in _at(np.concatenate([axes, -axes]), [output, *gaps], free):
            with np.errstate(all="ignore"):
                slope = values[: len(free)] - values[len(free) :]
                length = np.linalg.norm(slope)
            if np.count_nonzero(slope) > 1 and 0 < length < np.inf:
                rays.append(slope / length)
    return np.unique(np.concatenate([rays, np.negative(rays)]).round(2), axis=0)


def _never_fades(masses: np.ndarray) -> bool:
    return bool(np.any(masses[:, -1] > 0.5 * masses.max()) and masses[:, ~_FAR].any())


def _centres(masses: np.ndarray, rays: np.ndarray) -> list[np.ndarray]:
    """The far points that add most to the mean, at least two standard deviations apart."""
    far, near = np.where(_FAR, masses, 0.0), masses[:, ~_FAR].max()
    if far.max() <= _TELLING * near:
        return []
    centres: list[np.ndarray] = []
    telling = np.flatnonzero(far > _TELLING**2 * masses.max())
    for place in telling[np.argsort(-far.flat[telling], kind="stable")]:
        ray, step = divmod(place, len(_DISTANCES))
        point = rays[ray] * _DISTANCES[step]
        if len(centres) < _MOST_CENTRES and all(np.linalg.norm(point - other) >= 2 for other in centres):
            centres.append(point)
    return centres


def _moved(problem: Problem, free: Sequence[Term], centres: np.ndarray, usual: float) -> Problem:
    """Draw the noise from a mixture of normals. The weight goes into the output, which it keeps small."""
    chances = np.array([1 - _MOVED, *np.full(len(centres), _MOVED / len(centres))])
    last = noise_of(free[-1])
    part = Pick(ordered=True)(replace(last, part=(*last.part, _CHOICE))(), constant(chances))
    shifted = {
        source: ops.add(source, lookup(constant(np.append(0.0, shifts)), part))
        for source, shifts in zip(free, centres.T, strict=True)
        if shifts.any()
    }
    density = constant(chances[0])  # of the mixture, over that of the noise
    for chance, centre in zip(chances[1:], centres, strict=True):
        products = (ops.mul(shift, shifted[source]) for source, shift in zip(free, centre, strict=True) if shift)
        log_ratio = ops.fold(ops.add, products, constant(0.0))
        density = ops.add(density, ops.exp(ops.add(log_ratio, np.log(chance) - centre @ centre / 2)))
    problem = problem.transformed(lambda terms: substitute(terms, shifted))

    # A law that is invalid only so far out, such as a normal age below zero, is no more a fault than it was before.
    is_moved, (output,) = ops.ne(part, 0), problem.outputs
    is_invalid = ops.any_of([ops.not_(ops.is_finite(output)), *(check.failed for check in problem.checks)])
    weighted = ops.add(usual, ops.div(ops.sub(output, usual), density))
    checks = tuple(check.over(ops.and_(check.failed, ops.not_(is_moved)), check.shown) for check in problem.checks)
    return replace(problem, outputs=(ops.where(ops.and_(is_moved, is_invalid), usual, weighted),), checks=checks)
