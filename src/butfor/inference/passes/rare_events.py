"""Rare-event simulation: means that rest on a large loss beyond a far threshold, or on a heavy tail.

Plain samples would miss such units, and their standard error would not show it. So the quantity is first followed
outwards along some rays in the noise. If much of its mean lies far out, some samples are shifted to those design
points and weighted down (Au, Papadimitriou and Beck, 1999).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from butfor.core.families import NORMAL
from butfor.core.terms import ops
from butfor.core.terms.arrays import Expansion, reduce_all
from butfor.core.terms.bundles import Bundle
from butfor.core.terms.noise_terms import Chance, Draw, cut, noises
from butfor.core.terms.opaque import External, JaxOp
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import BOOL, Shape, Term, constant, resting_on, substitute, walk
from butfor.inference.abduction.discrete import is_small_draw
from butfor.inference.abduction.weights import ONE
from butfor.inference.passes.defensive_mixture import Mixture, defensive_mixture
from butfor.inference.problem import Problem
from butfor.utils.backend import NUMPY
from butfor.utils.errors import ButforError

Examples = Mapping[Term, np.ndarray]  # equally many values of each leaf that is not noise, such as cells and parameters
Centre = dict[Term, np.ndarray]  # the shift of each noise that is moved

_MOST_TERMS, _MOST_DIMENSIONS, _MOST_WORK = 400, 32, 1 << 23  # past these, the search costs more than the samples
_MOST_STARTS, _MOST_POINTS = 16, 1 << 13  # of parallel rays; and on all of them, which is half a first round
_MOST_CENTRES = 64  # one for each way along each dimension
_DISTANCES = np.arange(0.5, 12.1, 0.5)  # standard deviations along a ray
_FAR = _DISTANCES >= 4  # where a first round of samples has fewer than one
_TELLING = 0.05  # how much a far point must add to the mean, as a share of the most that a near one does
_UNMOVED = 0.5  # of the samples, so that the variance at most doubles
_THRESHOLDS = (ops.lt, ops.le, ops.maximum, ops.minimum)
_STEEP = (ops.exp, ops.expm1, ops.power, ops.positive_power, ops.sinh, ops.cosh)


def reaching_tails(problem: Problem, quantities: Sequence[Term], name: str, examples: Examples) -> Problem:
    """A problem whose outputs have the same means, and whose samples show the errors of the `quantities` among them.

    It takes a problem from which the evidence that has no bearing on the outputs has been parted.
    """
    if any(isinstance(term.op, Bundle | External | JaxOp) for term in walk(problem.terms)):
        return problem
    free = _free_noises(problem)
    if not (mixture := tail_mixture(quantities, free, examples, None if problem.evidence else name)):
        return problem
    centred = substitute(
        problem.outputs, {source: constant(np.zeros(source.shape)) for source in noises(problem.outputs)}
    )
    problem = problem.transformed(lambda terms: substitute(terms, mixture.values))

    # A distribution that is invalid only so far out, such as a normal age below zero, is no more a fault than before.
    is_invalid = ops.any_of(check.failed for check in problem.checks)
    checks = tuple(c.over(ops.and_(c.failed, ops.not_(mixture.is_moved)), c.shown) for c in problem.checks)

    def weighted(output: Term, centre: Term) -> Term:
        """Only the distance from the usual value is weighted, which keeps the weight's own variance out of the mean."""
        usual = ops.where(ops.is_finite(centre), centre, 0.0)
        is_void = ops.or_(is_invalid, ops.not_(reduce_all("all", ops.is_finite(output))))
        distance = ops.mul(ops.sub(output, usual), ops.exp(ops.neg(mixture.log_ratio)))
        return ops.where(ops.and_(mixture.is_moved, is_void), usual, ops.add(usual, distance))

    outputs = map(weighted, map(ops.to_float, problem.outputs), map(ops.to_float, centred))
    return replace(problem, outputs=tuple(outputs), checks=checks)


def tail_mixture(
    quantities: Sequence[Term], free: Sequence[Term], examples: Examples, name: str | None
) -> Mixture | None:
    """Where to move the `free` noise, if anywhere. With a `name`, a quantity that has no mean is refused."""
    centres: list[Centre] = []
    for some, sources in _searchable(quantities, free, examples):
        probe, moving = _Probe(some, sources, examples), resting_on(some, set(sources).__contains__)
        terms = walk(some, examples.__contains__)
        rays = probe.rays([term for term in terms if term.op in _THRESHOLDS and term in moving])
        if (masses := probe.masses(rays, sum(term.size for term in terms if term.value is None))) is None:
            continue
        if name and _never_fades(masses):
            raise ButforError(
                f"{name} does not exist, or rests on units rarer than one in 10^30: the quantity's tail is too heavy.",
                "Ask for a probability, such as prob(x > 0), or take the median of `draw`.",
            )
        for point in _telling_points(masses, rays):
            centre = {source: shift[0] for source, shift in probe.by_source(point[None]).items() if shift.any()}
            if len(centres) < _MOST_CENTRES and all(_are_apart(centre, other) for other in centres):
                centres.append(centre)
    components = [{source: (constant(shift), ONE) for source, shift in centre.items()} for centre in centres]
    return defensive_mixture("which tail", components, _UNMOVED) if components else None


def _searchable(
    quantities: Sequence[Term], free: Sequence[Term], examples: Examples
) -> Iterator[tuple[list[Term], list[Term]]]:
    """Runs of the quantities that may hide a tail, with their free noise. Each run is within the search's limits."""

    def fits(terms: set[Term]) -> bool:
        return len(terms) <= _MOST_TERMS and sum(source.size for source in is_free & terms) <= _MOST_DIMENSIONS

    is_free, run, held = set(free), list[Term](), set[Term]()
    for quantity in dict.fromkeys(quantities):
        # An event's least error allows for what is missed.
        if quantity.dtype == BOOL or not fits(own := set(walk([quantity], examples.__contains__))):
            continue
        moving = resting_on([quantity], is_free.__contains__)
        # Far out, a user's own function may fail, and a learned regression says nothing.
        is_opaque = any(isinstance(term.op, Bundle | External | JaxOp | Expansion) for term in moving)
        if is_opaque or not any(map(_may_hide_a_tail, moving)):
            continue
        if not fits(held | own):
            yield run, [source for source in free if source in held]
            run, held = [], set()
        run.append(quantity)
        held |= own
    if run:
        yield run, [source for source in free if source in held]


def _are_apart(first: Centre, second: Centre) -> bool:
    """By two standard deviations, so that neither's samples stand in for the other's."""
    return bool(sum(np.sum((first.get(own, 0.0) - second.get(own, 0.0)) ** 2) for own in first | second) >= 4)


def _may_hide_a_tail(term: Term) -> bool:
    if isinstance(term.op, Chance):
        return not isinstance(term.op, Draw) or term.op.family != NORMAL
    return term.op in (*_THRESHOLDS, *_STEEP)


def _free_noises(problem: Problem) -> list[Term]:
    """Those that no evidence weighs. The sampler visits the rare states of single finite draws by itself."""
    taken = set(noises(problem.evidence))
    for term in walk(problem.outputs):
        if isinstance(term.op, Chance):
            if not term.op.ordered or (is_small_draw(term) and not term.shape):
                taken.update(noises(term.args[:1]))
    return [source for source in noises(problem.outputs) if source not in taken]


class _Probe:
    """Computes quantities along rays in the free noise. A case is an element of a quantity in an example."""

    def __init__(self, quantities: Sequence[Term], free: Sequence[Term], examples: Examples) -> None:
        self.quantities, self.free, self.examples = quantities, free, examples
        self.count = min(map(len, examples.values()), default=1)

    def by_source(self, points: np.ndarray) -> dict[Term, np.ndarray]:
        return dict(zip(self.free, cut(points.T, [source.shape for source in self.free]), strict=True))

    def at(self, points: np.ndarray, terms: Sequence[Term], count: int, others: Examples | None = None) -> np.ndarray:
        """Of shape (points, examples, elements), for the first `count` examples. Other noise is 0 unless given."""
        inputs = {source: np.zeros((1, *source.shape)) for source in noises(terms)}
        inputs |= {source: values.repeat(count, axis=0) for source, values in (others or {}).items()}
        inputs |= {leaf: values[np.tile(np.arange(count), len(points))] for leaf, values in self.examples.items()}
        found = evaluate(terms, inputs | self.by_source(points.repeat(count, axis=0)))
        return np.concatenate([values.reshape(len(points), count, -1) for values in found], axis=2, dtype=float)

    def rays(self, thresholds: Sequence[Term]) -> np.ndarray:
        """Both ways along each dimension, and along those in which each quantity and threshold moves fastest."""
        rays = axes = np.eye(sum(source.size for source in self.free))
        if len(axes) > 1:
            margins = [ops.sub(*map(ops.to_float, term.args)) for term in thresholds]
            ahead, behind = np.split(self.at(np.concatenate([axes, -axes]), [*self.quantities, *margins], 1)[:, 0], 2)
            with np.errstate(all="ignore"):
                slopes = ((ahead - behind) / np.linalg.norm(ahead - behind, axis=0)).T
            rays = np.concatenate([axes, slopes[np.isfinite(slopes).all(axis=1) & slopes.any(axis=1)]])
        return np.unique(np.concatenate([rays, -rays]).round(2) + 0.0, axis=0)

    def masses(self, rays: np.ndarray, cost: int) -> np.ndarray | None:
        """How much each point adds to the mean, of shape (cases, rays, distances). None if it costs too much.

        It is averaged over a few typical values of the noise across each ray, as a branch may be closed at the median.
        """
        distances = np.append(0.0, _DISTANCES)
        length = len(rays) * len(distances)
        starts = int(np.clip(_MOST_POINTS // length, 1, _MOST_STARTS))
        if not (count := min(self.count, _MOST_WORK // (starts * length * cost))):
            return None
        random = np.random.default_rng(0)
        across = _latin_hypercube(starts, (rays.shape[1],), random)[:, None, None]
        units = rays[:, None] / np.linalg.norm(rays, axis=1)[:, None, None]
        points = across - (across * units).sum(axis=3, keepdims=True) * units + rays[:, None] * distances[:, None]
        others = [source for source in noises(self.quantities) if source not in self.free]
        others_at = {source: _latin_hypercube(starts, source.shape, random).repeat(length, axis=0) for source in others}
        values = self.at(points.reshape(-1, rays.shape[1]), self.quantities, count, others_at)
        values = values.reshape(starts, len(rays), len(distances), -1)
        with np.errstate(all="ignore"):
            changes = np.abs(values[:, :, 1:] - values[:, :, :1])
        changes = np.where(np.isfinite(changes) & (changes > 1e-9 * np.abs(values[:, :, :1])), changes, 0.0)
        return np.moveaxis((changes / starts).sum(axis=0), 2, 0) * np.exp(-(_DISTANCES**2) / 2)


def _latin_hypercube(count: int, shape: Shape, random: np.random.Generator) -> np.ndarray:
    """Standard normal points that have evenly spaced quantiles in every element."""
    quantiles = NUMPY.special.ndtri((np.arange(count) + 0.5) / count)
    return random.permuted(np.multiply.outer(quantiles, np.ones(shape)), axis=0)


def _never_fades(masses: np.ndarray) -> bool:
    is_largest_last = masses[..., -1].max(axis=1) > 0.5 * masses.max(axis=(1, 2))
    return bool((is_largest_last & masses[..., ~_FAR].any(axis=(1, 2))).any())


def _telling_points(masses: np.ndarray, rays: np.ndarray) -> list[np.ndarray]:
    """The far points that add most to the mean of some case, at least two standard deviations apart."""
    masses = masses[masses[..., _FAR].max(axis=(1, 2)) > _TELLING * masses[..., ~_FAR].max(axis=(1, 2))]
    shares = _FAR * (masses / masses.max(axis=(1, 2), keepdims=True)).max(axis=0, initial=0.0)
    centres: list[np.ndarray] = []
    telling = np.flatnonzero(shares > _TELLING**2)
    for place in telling[np.argsort(-shares.flat[telling], kind="stable")]:
        ray, step = divmod(place, len(_DISTANCES))
        point = rays[ray] * _DISTANCES[step]
        if len(centres) < _MOST_CENTRES and all(np.linalg.norm(point - other) >= 2 for other in centres):
            centres.append(point)
    return centres
