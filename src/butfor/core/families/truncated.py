"""The truncated standard normal: the distribution of a noise that evidence has confined to an interval."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.core.families.densities import restricted
from butfor.core.families.family import Family
from butfor.core.families.normal import (
    log_normal_density,
    log_normal_mass,
    log_smaller_tail,
    log_tails,
    noise_from_log_tails,
    tails,
)
from butfor.utils.backend import Array, Backend

_MANY = 256  # elements; fewer go straight to the form in logs, which the hard ones need anyway
_TINY = 1e-280  # a smaller tail is close to underflow
_NEAR_A_BOUND = 1e-4  # nearer, the distance to it loses its digits, and a cubic series is good to about 1e-12 of it


@dataclass(frozen=True)
class TruncatedNormal(Family):
    """Takes `low` and `high`, either of which may be infinite. The quantile of a single point is that point."""

    name = "TruncatedNormal"

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        """Phi(x) = Phi(low) Phi(-z) + Phi(high) Phi(z), and likewise Phi(-x): sums, so nothing cancels."""
        if backend.compiled or np.size(z) < _MANY:
            return self._in_logs(backend, z, *arguments)
        low, high = arguments
        (toward_high, toward_low), (below_low, above_low), (below_high, above_high) = (
            tails(backend, array) for array in (z, low, high)
        )
        lower = below_low * toward_low + below_high * toward_high
        upper = above_low * toward_low + above_high * toward_high
        tail = np.minimum(lower, upper)
        x = np.copysign(backend.special.ndtri(tail), lower - upper)
        with np.errstate(invalid="ignore"):
            is_hard = ~((tail > _TINY) & (np.minimum(x - low, high - x) > _NEAR_A_BOUND))
        if is_hard.any():
            x[is_hard] = self._in_logs(backend, *[array[is_hard] for array in np.broadcast_arrays(z, low, high)])
        return x

    def _in_logs(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        """Several times slower, but right however far out or near a bound."""
        xp, (low, high) = backend.xp, arguments
        toward_high, toward_low = log_tails(backend, z)
        below_low, above_low = log_tails(backend, low)
        below_high, above_high = log_tails(backend, high)
        log_lower = xp.logaddexp(below_low + toward_low, below_high + toward_high)
        log_upper = xp.logaddexp(above_low + toward_low, above_high + toward_high)
        x = noise_from_log_tails(backend, log_lower, log_upper)

        # Those sums round away a tiny distance from a bound, which the inverse series of the CDF there keeps.
        bound = xp.where(z < 0, low, high)
        log_step = log_smaller_tail(backend, z) + log_normal_mass(backend, low, high) - log_normal_density(bound)
        step = xp.where(z < 0, 1.0, -1.0) * xp.exp(log_step)
        series = bound + step * (1 + step * (bound / 2 + step * (1 + 2 * bound * bound) / 6))
        x = xp.where(xp.abs(step) * xp.maximum(1.0, xp.abs(bound)) < _NEAR_A_BOUND, series, x)
        return xp.where(low <= high, xp.clip(x, low, high), xp.nan)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp, (low, high) = backend.xp, arguments
        inside, log_mass = xp.clip(x, low, high), log_normal_mass(backend, low, high)
        log_lower, log_upper = log_normal_mass(backend, low, inside), log_normal_mass(backend, inside, high)
        z = noise_from_log_tails(backend, log_lower - log_mass, log_upper - log_mass)
        return xp.where(low <= high, xp.where(x >= high, xp.inf, xp.where(x <= low, -xp.inf, z)), xp.nan)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        low, high = arguments
        log_density = log_normal_density(x) - log_normal_mass(backend, low, high)
        return restricted(backend, log_density, (x < low) | (x > high), low < high)


@dataclass(frozen=True)
class Truncated(TruncatedNormal):
    """Another family with no arguments, cut to an interval by cutting its noise."""

    base: Family
    name = "Truncated"

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        noise = super().quantile(backend, z, *self._noises(backend, *arguments))
        return backend.xp.clip(self.base.quantile(backend, noise), *arguments)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return super().noise_at(backend, *self._noises(backend, x, *arguments))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        low, high = arguments
        log_density = self.base.log_density(backend, x) - log_normal_mass(backend, *self._noises(backend, low, high))
        return restricted(backend, log_density, (x < low) | (x > high), low < high)

    def _noises(self, backend: Backend, *values: Array) -> list[Array]:
        return [self.base.noise_at(backend, value) for value in values]
