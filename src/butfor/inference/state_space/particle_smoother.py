"""Paths from their posterior, by iterating the conditional particle filter until its start is forgotten.

What a sweep keeps of its start at one step is the chance that two paths share a particle there. The product of those
chances bounds the bias, and decides the number of sweeps. Where one is high, the particles are guided by the paths so
far, or there are more of them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from butfor.inference.state_space.far_noise import far_explanations
from butfor.inference.state_space.feynman_kac import FeynmanKac, Lines
from butfor.inference.state_space.guides import Guides, Tilt, Twist
from butfor.inference.state_space.particle_filter import ParticleFilter, Sweep

FEWEST_PARTICLES = 64
_MOST_PARTICLES, MOST_WORK = 1 << 14, 1 << 27  # in one line, and those times the steps
_MOST_NUMBERS = 1 << 19  # in the paths that are kept of one line
_BIAS = 0.04  # the root of the sum of its squares over the steps: about twice that of any sum over them, in deviations
_STUCK, _SLOW = 0.4, 0.2  # overlaps, at the worst step and on average, past which more sweeps are the dearer remedy
_STUCK_AT_MOST = 0.6  # once there can be no more particles. Where they have collapsed it soon passes that
_COLLAPSED = 0.25  # the share of effective particles under which the proposal is at fault
_MOST_PROBES = 4
_PROGRESS, _PATIENCE = 0.9, 2  # by which the overlap must fall within so many new proposals


class DeclinedError(Exception):
    """The particles have collapsed."""


class InvalidError(DeclinedError):
    """Some particle has no likelihood. The importance sampler finds the check that has failed."""


class Smoother:
    """It keeps what it has learned of the proposal and the particles, for other lines with the same evidence."""

    def __init__(self, model: FeynmanKac, seed: Sequence[int]) -> None:
        self.model, self.filter = model, ParticleFilter(model, FEWEST_PARTICLES)
        self.kept = max(_MOST_NUMBERS // (model.length * max(model.width, 1)), 2)
        self.work, self._tries, self._best = 0, 0, np.inf  # the first is in particles times steps
        self._far: Tilt | None = None
        self._seeds = ((*seed, number) for number in itertools.count())

    def sweep(self, lines: Lines, count: int, last: Sweep | None = None) -> Sweep:
        self.work += count * self.filter.particles * self.model.cost
        found = self.filter.run(lines, count, next(self._seeds), self.kept, last)
        if np.isnan(found.logs).any():
            raise InvalidError
        return found

    def settled(self, lines: Lines, count: int) -> Sweep:
        """A sweep whose paths follow the posterior."""
        sweep, bias, deaths = self.sweep(lines, count), np.ones(self.model.length + 1), 0
        sweep = sweep if self._far else self._probed(lines, count, sweep)
        while True:
            is_alive = np.isfinite(sweep.logs).all(axis=0)
            overlap = sweep.overlap[:, is_alive].mean(axis=1).max(axis=1) if is_alive.any() else np.ones(len(bias))
            deaths += not is_alive.all()  # a line that has once come through has a reference from then on
            is_stuck = overlap.max() > (_STUCK if self._can_grow else _STUCK_AT_MOST) or overlap.mean() > _SLOW
            bias = bias * overlap if is_alive.all() and not is_stuck else np.ones(len(bias))
            if np.linalg.norm(bias) <= _BIAS:
                return sweep
            if is_stuck or (not is_alive.all() and deaths % 2 == 0):
                self._improve(sweep, is_alive, float(overlap.mean() + overlap.max()))
            sweep = self.sweep(lines, count, sweep)

    def _probed(self, lines: Lines, count: int, sweep: Sweep) -> Sweep:
        """A filter that has missed one rare shock is astray for a while, so it is probed again once it has not."""
        for _ in range(_MOST_PROBES):
            found, is_doubtful = far_explanations(self.model, lines, sweep, np.random.default_rng(next(self._seeds)))
            known, self._far = len(self._far.steps) if self._far else 0, self._far.over(found) if self._far else found
            if len(self._far.steps) == known:
                break
            self.filter.guides = Guides(Tilt.of(sweep.paths.opening), self._far, None)
            sweep = self.sweep(lines, count)
        if is_doubtful:
            raise DeclinedError
        return sweep

    @property
    def _can_grow(self) -> bool:
        return 4 * self.filter.particles <= min(_MOST_PARTICLES, MOST_WORK // self.model.path.length)

    def _improve(self, sweep: Sweep, is_alive: np.ndarray, overlap: float) -> None:
        """A new proposal for as long as that helps, and then more particles."""
        is_guided = is_alive.sum() > 1 and sweep.efficiency[:, is_alive].mean(axis=1).min() < _COLLAPSED
        if is_guided and self._far:
            opening, noise, states, filtered = ([a[:, is_alive] for a in own] for own in (*sweep.paths, sweep.filtered))
            twist = Twist.of(states, filtered, self.filter.guides and self.filter.guides.twist) if states else None
            self.filter.guides = Guides(Tilt.of(opening), self._far.over(Tilt.of(noise)), twist)
        self._tries = 0 if overlap < _PROGRESS * self._best else self._tries + 1
        self._best = min(self._best, overlap)
        if not is_guided or self._tries >= _PATIENCE:
            if not self._can_grow:
                raise DeclinedError
            self.filter.particles, self._tries = 4 * self.filter.particles, 0
