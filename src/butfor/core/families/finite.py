"""Distributions with two states, or with states of equal chance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.core.families.family import Family
from butfor.utils.backend import Array, Backend


def noise_between(backend: Backend, below: Array, above: Array) -> Array:
    """The noise that has the given masses below and above it."""
    return backend.xp.where(below < above, 1, -1) * backend.special.ndtri(backend.xp.minimum(below, above))


@dataclass(frozen=True)
class Bernoulli(Family):
    """Takes both chances, as one near 1 cannot be subtracted without losing the other."""

    name = "Bernoulli"
    discrete = True
    support = (0, 1)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return z > noise_between(backend, *arguments)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return backend.xp.where(x < 0, -np.inf, backend.xp.where(x < 1, noise_between(backend, *arguments), np.inf))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp, (zero, one) = backend.xp, arguments
        chance = xp.where(x == 1, one, xp.where(x == 0, zero, 0.0))
        return xp.where((zero >= 0) & (one >= 0), xp.log(chance), np.nan)


@dataclass(frozen=True)
class WholeUniform(Family):
    """Uniform on 0, 1, ..., top."""

    name = "DiscreteUniform"
    discrete = True
    support = (0, np.inf)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        (top,) = arguments
        return backend.xp.minimum(backend.xp.floor(backend.special.ndtr(z) * (top + 1)), top)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        count = backend.xp.where(arguments[0] >= 0, arguments[0] + 1, np.nan)
        below = backend.xp.clip(backend.xp.floor(x) + 1, 0, count)
        return noise_between(backend, below / count, (count - below) / count)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp, (top,) = backend.xp, arguments
        return xp.where((x >= 0) & (x <= top) & (x == xp.floor(x)), 0.0, -np.inf) - xp.log1p(top)
