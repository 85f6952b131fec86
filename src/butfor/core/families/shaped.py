"""Distributions that are given by a few of their quantiles, as the residuals of some stored regressions are."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from butfor.core.families.family import Family
from butfor.core.families.normal import log_normal_density
from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class Shaped(Family):
    """The value is a broken line in the noise, which goes on straight at both ends. Its mean is 0."""

    scores: tuple[float, ...]
    heights: tuple[float, ...]
    name = "Residual"
    known_mean = 0.0

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return _along(backend, z, self.scores, self.heights)[0]

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return _along(backend, x, self.heights, self.scores)[0]

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        z, slope = _along(backend, x, self.heights, self.scores)
        return log_normal_density(z) + backend.xp.log(slope)


@dataclass(frozen=True)
class PositiveShaped(Shaped):
    """The logarithm of the value is the broken line. Its mean is 1."""

    name = "Ratio"
    known_mean = 1.0
    support = (0.0, math.inf)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return backend.xp.exp(super().quantile(backend, z))

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return super().noise_at(backend, backend.xp.log(backend.xp.maximum(x, 0.0)))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        log = backend.xp.log(backend.xp.where(x <= 0, 1.0, x))
        return backend.xp.where(x <= 0, -np.inf, super().log_density(backend, log) - log)


def _along(backend: Backend, x: Array, xs: tuple[float, ...], ys: tuple[float, ...]) -> tuple[Array, Array]:
    """The broken line through some points, and its slope."""
    xp = backend.xp
    piece = xp.searchsorted(xp.asarray(xs[1:-1]), x)
    slope = xp.asarray(np.diff(ys) / np.diff(xs))[piece]
    return xp.asarray(ys)[piece] + slope * (x - xp.asarray(xs)[piece]), slope
