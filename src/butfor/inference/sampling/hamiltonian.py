"""Hamiltonian Monte Carlo moves of a population (Neal, 2011), which cross many dimensions in a few steps."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from butfor.inference.sampling.metropolis import Guide, Target, energy, reach_of

Slopes = Callable[[np.ndarray], np.ndarray]  # of the target's log density, for each column
_LENGTH, _MOST_STEPS = 1.5, 16  # a quarter of a turn takes a normal target to a new draw
_ACCEPTED = 0.7  # about the best share, in many dimensions


class Hamiltonian:
    """It moves only the rows that `is_smooth` marks."""

    def __init__(self, is_smooth: np.ndarray, random: np.random.Generator) -> None:
        self.rows, self.random = np.flatnonzero(is_smooth), random
        self.step, self.reach = float(len(self.rows)) ** -0.25, 2.0

    @property
    def steps(self) -> int:
        return min(math.ceil(_LENGTH / self.step), _MOST_STEPS)

    def move(self, points: np.ndarray, target: Target, slopes: Slopes) -> None:
        """Move the columns in place, each half with the covariance of the other."""
        half = points.shape[1] // 2
        for own, other in ((np.s_[:half], np.s_[half:]), (np.s_[half:], np.s_[:half])):
            guide, start = Guide.of(points[self.rows, other]), points[:, own]
            ends, momenta = start.copy(), self.random.standard_normal((len(self.rows), start.shape[1]))
            # Steps of many sizes get through a narrow place, and keep in time with no orbit.
            sizes, before = self.step * self.random.uniform(0.6, 1.3, start.shape[1]), target(start) - energy(momenta)
            with np.errstate(all="ignore"):
                for step in range(self.steps):
                    momenta += sizes * (1 if step else 0.5) * guide.pulled_back(slopes(ends)[self.rows])
                    ends[self.rows] += guide.pushed(sizes * momenta)
                momenta += sizes / 2 * guide.pulled_back(slopes(ends)[self.rows])
                gain = target(ends) - energy(momenta) - before
                accepted = (-self.random.exponential(size=len(gain)) < gain) & np.isfinite(ends).all(axis=0)
                self.reach = reach_of((ends - start)[self.rows], guide, accepted)
            start[:, accepted] = ends[:, accepted]
            self.step = float(np.clip(self.step * np.exp(accepted.mean() - _ACCEPTED), 1e-4, 1.0))
