"""The inverse gamma family: the distribution of the reciprocal of a gamma variable."""

from __future__ import annotations

from dataclasses import dataclass

from butfor.core.families.family import Family
from butfor.core.families.interpolated import Gamma
from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class InverseGamma(Family):
    """Takes the concentration. Its noise is the gamma's, negated, so that the value still rises with the noise."""

    name = "InverseGamma"
    support = Gamma.support

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return 1 / Gamma().quantile(backend, -z, *arguments)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return -Gamma().noise_at(backend, 1 / backend.xp.where(x <= 0, 0.0, x), *arguments)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp = backend.xp
        is_outside = (x <= 0) | (x == xp.inf)
        inside = xp.where(is_outside, 1.0, x)
        log_density = Gamma().log_density(backend, 1 / inside, *arguments) - 2 * xp.log(inside)
        return log_density + xp.where(is_outside, -xp.inf, 0.0)
