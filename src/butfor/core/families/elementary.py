"""Continuous families whose quantiles have a closed form."""

from __future__ import annotations

import math
from dataclasses import dataclass

from butfor.core.families.densities import is_positive, restricted
from butfor.core.families.family import Family
from butfor.core.families.normal import (
    log_normal_density,
    log_smaller_tail,
    log_tails,
    noise_from_log_tails,
    smaller_tail,
)
from butfor.utils.backend import Array, Backend

_LOG_2 = math.log(2)
_LOG_PI = math.log(math.pi)
_TINY_LOG = -40.0  # below this, log(1 - exp(-t)) equals log(t) to rounding


@dataclass(frozen=True)
class Normal(Family):
    name = "Normal"

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return z

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return x

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return log_normal_density(x)


@dataclass(frozen=True)
class HalfNormal(Family):
    name = "HalfNormal"
    support = (0.0, math.inf)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        xp = backend.xp
        tail = smaller_tail(backend, z)
        log_upper = xp.where(z < 0, xp.log1p(-tail), log_smaller_tail(backend, z))
        # Beside zero, 1 - tail has rounded the answer away: invert the series of the CDF instead.
        linear = math.sqrt(math.pi / 2) * tail
        series = linear * (1 + linear**2 * (1 / 6 + linear**2 * 7 / 120))
        return xp.where(z < -2.5, series, noise_from_log_tails(backend, 0.0, log_upper - _LOG_2))

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        x = backend.xp.maximum(x, 0.0)
        log_lower = backend.xp.log(backend.special.erf(x * math.sqrt(0.5)))
        return noise_from_log_tails(backend, log_lower, _LOG_2 + log_smaller_tail(backend, x))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return restricted(backend, _LOG_2 + log_normal_density(x), x < 0)


@dataclass(frozen=True)
class Cauchy(Family):
    name = "Cauchy"

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return backend.xp.sign(z) / backend.xp.tan(math.pi * smaller_tail(backend, z))

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp = backend.xp
        return symmetric_noise(backend, x, xp.log(xp.arctan2(1.0, xp.abs(x)) / math.pi))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return -_LOG_PI - log1p_square(backend, x)


@dataclass(frozen=True)
class HalfCauchy(Family):
    name = "HalfCauchy"
    support = (0.0, math.inf)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        below_one = backend.xp.tan(math.pi / 2 * smaller_tail(backend, z))
        return backend.xp.where(z < 0, below_one, 1 / below_one)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp = backend.xp
        x = xp.maximum(x, 0.0)
        return symmetric_noise(backend, x - 1, xp.log(xp.arctan(xp.where(x > 1, 1 / x, x)) * (2 / math.pi)))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return restricted(backend, _LOG_2 - _LOG_PI - log1p_square(backend, x), x < 0)


@dataclass(frozen=True)
class Laplace(Family):
    name = "Laplace"

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return -backend.xp.sign(z) * (_LOG_2 + log_smaller_tail(backend, z))

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return symmetric_noise(backend, x, -backend.xp.abs(x) - _LOG_2)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return -backend.xp.abs(x) - _LOG_2


@dataclass(frozen=True)
class Logistic(Family):
    name = "Logistic"

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        log_lower, log_upper = log_tails(backend, z)
        return log_lower - log_upper

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return symmetric_noise(backend, x, -backend.xp.logaddexp(0.0, backend.xp.abs(x)))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp = backend.xp
        return -xp.abs(x) - 2 * xp.log1p(xp.exp(-xp.abs(x)))


@dataclass(frozen=True)
class Gumbel(Family):
    name = "Gumbel"

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return -_log_exponential_quantile(backend, -z)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return -_noise_at_log_exponential(backend, -x)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return restricted(backend, -x - backend.xp.exp(-x), x == -math.inf)


@dataclass(frozen=True)
class Uniform(Family):
    name = "Uniform"
    support = (0.0, 1.0)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return backend.special.ndtr(z)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return backend.special.ndtri(backend.xp.clip(x, 0.0, 1.0))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return restricted(backend, 0.0, (x < 0) | (x > 1), ~backend.xp.isnan(x))


@dataclass(frozen=True)
class Exponential(Family):
    name = "Exponential"
    support = (0.0, math.inf)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        return -log_tails(backend, z)[1]

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp = backend.xp
        x = xp.maximum(x, 0.0)
        return noise_from_log_tails(backend, xp.log(-xp.expm1(-x)), -x)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        return restricted(backend, -x, x < 0)


@dataclass(frozen=True)
class Weibull(Family):
    """Takes the concentration."""

    name = "Weibull"
    support = (0.0, math.inf)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        xp, (concentration,) = backend.xp, arguments
        x = xp.exp(_log_exponential_quantile(backend, z) / concentration)
        return xp.where(is_positive(concentration), x, xp.nan)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp, (concentration,) = backend.xp, arguments
        z = _noise_at_log_exponential(backend, concentration * xp.log(xp.maximum(x, 0.0)))
        return xp.where(is_positive(concentration), z, xp.nan)

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp, (concentration,) = backend.xp, arguments
        log_density = xp.log(concentration) + backend.special.xlogy(concentration - 1, x) - x**concentration
        return restricted(backend, log_density, (x < 0) | (x == math.inf), is_positive(concentration))


def symmetric_noise(backend: Backend, side: Array, log_tail: Array) -> Array:
    """The noise that has the sign of `side` and the given smaller tail."""
    return backend.xp.sign(side) * noise_from_log_tails(backend, 0.0, log_tail)


def log1p_square(backend: Backend, x: Array) -> Array:
    """log(1 + x ** 2), also where the square overflows."""
    xp = backend.xp
    huge = xp.abs(x) > 1e100
    return xp.where(huge, 2.0, 1.0) * xp.log1p(xp.where(huge, xp.abs(x), x * x))


def _log_exponential_quantile(backend: Backend, z: Array) -> Array:
    log_lower, log_upper = log_tails(backend, z)
    return backend.xp.where(log_lower < _TINY_LOG, log_lower, backend.xp.log(-log_upper))


def _noise_at_log_exponential(backend: Backend, log_x: Array) -> Array:
    xp = backend.xp
    x = xp.exp(log_x)
    return noise_from_log_tails(backend, xp.where(log_x < _TINY_LOG, log_x, xp.log(-xp.expm1(-x))), -x)
