"""Paths from their posterior, by iterating the conditional particle filter until its start is forgotten.

What a sweep keeps of its start at one step is the chance that two paths share a particle there. The product of those
chances bounds the bias, and decides the number of sweeps. Where one is high the proposal is adapted to the paths so
far, by the cross-entropy method, or there are more particles.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from butfor.inference.state_space.feynman_kac import FeynmanKac, Lines
from butfor.inference.state_space.particle_filter import ParticleFilter, Sweep, Tilt

FEWEST_PARTICLES = 64
_MOST_PARTICLES, MOST_WORK = 1 << 14, 1 << 26  # in one line, and those times the steps
_MOST_NUMBERS = 1 << 19  # in the paths that are kept of one line
_BIAS = 0.04  # the root of the sum of its squares over the steps: about twice that of any sum over them, in deviations
_STUCK, _SLOW = 0.6, 0.2  # overlaps, at the worst step and on average, past which more sweeps are the dearer remedy
_COLLAPSED = 0.1  # the share of effective particles under which the proposal is at fault
_MOST_TILTS = 6  # before there are more particles


class DeclinedError(Exception):
    """The particles have collapsed."""


class InvalidError(DeclinedError):
    """Some particle has no likelihood. The importance sampler finds the check that has failed."""


class Smoother:
    """It keeps what it has learned of the proposal and the particles, for other lines with the same evidence."""

    def __init__(self, model: FeynmanKac, seed: Sequence[int]) -> None:
        self.model, self.filter = model, ParticleFilter(model, FEWEST_PARTICLES)
        self.kept = max(_MOST_NUMBERS // (model.length * max(model.width, 1)), 2)
        self.work, self._tilts = 0, 0  # particles times steps so far
        self._seeds = ((*seed, number) for number in itertools.count())

    def sweep(self, lines: Lines, count: int, last: Sweep | None = None) -> Sweep:
        self.work += count * self.filter.particles * self.model.cost
        found = self.filter.run(lines, count, next(self._seeds), self.kept, last)
        if np.isnan(found.logs).any():
            raise InvalidError
        return found

    def settled(self, lines: Lines, count: int) -> Sweep:
        """A sweep whose paths follow the posterior."""
        sweep, bias, strikes = self.sweep(lines, count), np.ones(self.model.length + 1), 0
        while True:
            is_alive = np.isfinite(sweep.logs).all(axis=0)
            overlap = sweep.overlap[:, is_alive].mean(axis=1).max(axis=1) if is_alive.any() else np.ones(len(bias))
            bias = bias * overlap if is_alive.all() else np.ones(len(bias))
            if np.linalg.norm(bias) <= _BIAS and overlap.max() <= _STUCK:
                return sweep
            strikes += not is_alive.all()
            if (
                overlap.max() > _STUCK
                or overlap.mean() > _SLOW
                or (strikes and strikes % 2 == 0 and not is_alive.all())
            ):
                self._improve(sweep, is_alive)
            sweep = self.sweep(lines, count, sweep)

    def _improve(self, sweep: Sweep, is_alive: np.ndarray) -> None:
        own = self.filter
        is_tilted = is_alive.sum() > 1 and sweep.efficiency[:, is_alive].mean(axis=1).min() < _COLLAPSED
        if is_tilted:
            own.tilts = [_tilt([array[:, is_alive] for array in arrays]) for arrays in sweep.paths[:2]]
        self._tilts = self._tilts + 1 if is_tilted and self._tilts < _MOST_TILTS else 0
        if not self._tilts:
            own.particles *= 4
            if own.particles > _MOST_PARTICLES or own.particles * self.model.path.length > MOST_WORK:
                raise DeclinedError


def _tilt(noise: Sequence[np.ndarray]) -> Tilt:
    """A little wider than the paths, which few lines may have made."""
    centres, spreads = ([f(array, axis=(1, 2), keepdims=True) for array in noise] for f in (np.mean, np.std))
    return Tilt(centres, [np.where(spread > 0, 1.25 * spread, 1.0) for spread in spreads])
