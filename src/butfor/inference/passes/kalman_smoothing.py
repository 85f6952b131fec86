"""Exact inference for a hidden path that is linear and Gaussian, given all the rest, in time linear in its length.

The readings' weights become the densities of the Kalman filter's innovations, and the steps' noise a draw from its
posterior. Both are affine in the first state and in any normal cause that all steps share, so Gaussian conditioning
can take those next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.layout import Concatenate, broadcast, positions, reshape, take
from butfor.core.terms.loop_invariants import moving
from butfor.core.terms.noise_terms import noise_of, noises, standard_normal
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, Term, constant, resting_on, substitute, walk
from butfor.core.terms.vectorization import over_time, vectorized
from butfor.inference.abduction.conditioning import settled
from butfor.inference.abduction.weights import ZERO
from butfor.inference.passes.affine import Affine, AffineStep, affine_noise, rests_on_continuous_noise
from butfor.inference.passes.normal_readings import DENSITY, STEEPEST, LostDigits, Reading, log_fit, sort_addends
from butfor.inference.problem import Problem, Weight
from butfor.inference.state_space.hidden_path import HiddenPath, hidden_paths, known_paths
from butfor.inference.state_space.kalman import Gains, Innovations, LeastSquares, PriorVariance, Smoothed

_ERRORS = -8  # the part of a path's noise that stands for its readings' errors
_MOST_CAUSES = 64  # of a row that a fit integrates out with its path, each of which is filtered like the readings
_UNSTEADY = (
    "Left to itself the hidden path would stray a billion times further than its readings allow, so its shocks cannot "
    "be found to enough digits."
)
_STEADY_IT = "Write any feedback that steadies the path into its step, or give very precise readings more noise."


def smoothed(problem: Problem) -> Problem:
    """A problem with the same answer. It is the very same one if it has no such path."""
    for path in hidden_paths([weight.log for weight in problem.weights], in_part=True):
        reading = resting_on([*problem.evidence, *path.rest], path.noise.__contains__)
        others = [*problem.conditions, *path.rest]
        # Other evidence on a few numbers is left to the sampler. On every step, it calls for a particle smoother.
        is_left = any(w.order in reading for w in problem.weights) or any(t.shape for t in others if t in reading)
        if not is_left and (found := LinearPath.of(path)) and _is_read_as_it_is(found, problem):
            order = ops.fold(ops.add, [weight.order for weight in problem.weights], ZERO)
            weights = [Weight(reduce_all("sum", log), ZERO) for log in path.rest]
            problem = replace(problem, weights=(Weight(ZERO, order), *weights))
            problem = problem.transformed(lambda terms: substitute(terms, found.posterior()))
            weights, checks = [*problem.weights, Weight(found.log_likelihood(), ZERO)], [found.check()]
            return smoothed(settled(replace(problem, weights=tuple(weights), checks=(*problem.checks, *checks))))
    return problem


def integrated(logs: Sequence[Term], others: Sequence[Term]) -> list[Term] | None:
    """Log likelihoods with one such path integrated out, if there is one that the `others` do not read."""
    for path in hidden_paths(logs):
        if set(noises(path.noise)).isdisjoint(noises(others)) and (found := LinearPath.of(path)):
            return [found.log_likelihood([*others, *path.rest]), *(reduce_all("sum", log) for log in path.rest)]
    return None


def _is_read_as_it_is(found: LinearPath, problem: Problem) -> bool:
    """Whether nothing reads the noise but through the arrays that are to be replaced."""
    arrays = set(found.shocks.values())
    return set(noises(arrays)).isdisjoint(walk(problem.terms, arrays.__contains__))


class LinearPath:
    def __init__(self, path: HiddenPath, affine: AffineStep, readings: list[Reading]) -> None:
        step = path.step
        self.path, self._affine, self._readings = path, affine, readings
        needed = step.needed([path.log])
        following, start = (dict(zip(step.carried, own, strict=True)) for own in (step.following, path.start))
        states = [one for one in needed if one in affine.varied]
        self._results = [*map(following.__getitem__, states), *(reading.residual for reading in readings)]
        read = set(walk(self._results))
        self.shocks = {one: array for one, array in zip(step.sources, path.noise, strict=True) if one in read}
        self._values = dict(zip(step.inputs, path.inputs, strict=True))
        self._values |= known_paths(path, [one for one in needed if one not in states], self._values)
        self._start = _joined([start[one] for one in states])
        linear = affine.linear_parts(self._results)
        parts = linear[: len(states)], linear[len(states) :]
        self._matrices = [self._over_time(slopes_of(part, [*states, *self.shocks])) for part in parts]

    @staticmethod
    def of(path: HiddenPath) -> LinearPath | None:
        readings, others = list[Reading](), list[Term]()
        sort_addends(path.log, readings, others)
        affine = AffineStep(path.step, path.step.sources)
        if not readings or not moving(others, affine.varied).isdisjoint(others):
            return None
        return LinearPath(path, affine, readings) if all(affine.is_affine(one.residual) for one in readings) else None

    def _over_time(self, term: Term) -> Term:
        return over_time(substitute([term], self._values)[0], self.path.step.time, self.path.length)

    @cached_property
    def _filter(self) -> tuple[Term, ...]:
        return *self._matrices, Gains(self.path.length)(*self._matrices)

    @cached_property
    def _innovations(self) -> Term:
        offsets = self._over_time(_joined(self._affine.offsets(self._results)))
        return Innovations(self.path.length)(*self._filter, self._start, offsets)

    def log_likelihood(self, others: Sequence[Term] | None = None) -> Term:
        """With `others`, it also integrates out the normal causes that it is affine in and that those do not read."""
        at_zero = {one.density: broadcast(DENSITY(0.0), one.density.shape) for one in self._readings}
        constants = broadcast(self._over_time(substitute([self.path.log], at_zero)[0]), (self.path.length,))
        variances = take(self._filter[-1], positions(self._filter[-1].shape)[..., -1])
        scales = ops.add_logs(reduce_all("sum", constants), ops.mul(-0.5, reduce_all("sum", ops.log(variances))))
        mask = Rewriter().noise_mask
        if others is not None and (noise := affine_noise([self._innovations], mask, mask(scales, *others))):
            causes = Affine([self._innovations], mask, noise)
            if sum(draw.size for draw in causes.draws) <= _MOST_CAUSES:
                slopes = on_unit_vectors(causes.linear_parts[0], causes.draws)
                return ops.add_logs(scales, LeastSquares()(slopes, causes.offsets[0]))
        return ops.add_logs(scales, log_fit(self._innovations))

    def posterior(self) -> dict[Term, Term]:
        """What stands in for each array of noise."""
        if not self.shocks:
            return {}
        first = noise_of(noises(self.shocks.values())[0])
        errors = standard_normal(replace(first, shape=self._innovations.shape, part=(*first.part, _ERRORS))())
        # Each step gets noise of its own, also where the loop repeats another's because it has no use for it.
        own = _side_by_side([_at_every_step(array) for array in self.shocks.values()])
        shocks = Smoothed(self.path.length)(*self._filter, self._innovations, own, errors)
        places = np.split(positions(shocks.shape), np.cumsum([one.size for one in self.shocks])[:-1], axis=1)
        return {old: take(shocks, at.reshape(old.shape)) for old, at in zip(self.shocks.values(), places, strict=True)}

    def check(self) -> LostDigits:
        """The path is made again from its shocks, whose rounding grows as its prior spread does."""
        is_spared = not self.shocks or rests_on_continuous_noise(self._matrices)
        failed = FALSE if is_spared else ops.lt(STEEPEST**2, PriorVariance(self.path.length)(*self._matrices))
        return LostDigits(failed, _UNSTEADY, _STEADY_IT)


def slopes_of(linear: Sequence[Term], vector: Sequence[Term]) -> Term:
    """With the axes (elements of the linear terms, elements of the vector)."""
    slopes = on_unit_vectors(_joined(linear), vector)
    return take(slopes, positions(slopes.shape).T)


def on_unit_vectors(term: Term, vector: Sequence[Term]) -> Term:
    """With each element of the vector 1 in turn, and the others 0, along a new first axis."""
    size = sum(one.size for one in vector)
    columns = np.split(np.eye(size), np.cumsum([one.size for one in vector])[:-1], axis=1)
    units = {one: constant(own.reshape(size, *one.shape)) for one, own in zip(vector, columns, strict=False)}
    return broadcast(vectorized([term], units, size)[0], (size, *term.shape))


def _at_every_step(array: Term) -> Term:
    return standard_normal(replace(noise_of(noises([array])[0]), shape=array.shape)())


def _joined(terms: Sequence[Term]) -> Term:
    if len(terms) == 1:
        return reshape(terms[0], (terms[0].size,))
    return Concatenate()(*terms) if terms else constant(np.zeros(0))


def _side_by_side(arrays: Sequence[Term]) -> Term:
    """Arrays over time, with the axes (time, all their elements)."""
    starts = np.cumsum([0, *(array.size for array in arrays)])
    index = [at + positions(array.shape).reshape(array.shape[0], -1) for array, at in zip(arrays, starts, strict=False)]
    return take(_joined(arrays), np.concatenate(index, axis=1))
