"""Gamma, beta and Student's t, whose quantiles need a root search or a piecewise polynomial interpolant."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from butfor.core.families.densities import is_positive, log_beta_density, log_gamma_density, restricted
from butfor.core.families.elementary import log1p_square, symmetric_noise
from butfor.core.families.hosted import TABLE_REACH, HostedFamily, Table, locate, repeated
from butfor.core.families.incomplete import beta_tails, gamma_tails, invert_beta, invert_gamma
from butfor.core.families.normal import LOG_SQRT_2PI, log_smaller_tail, log_tails, noise_from_log_tails
from butfor.utils.backend import NUMPY, Array, Backend

_CELLS = 256  # each costs seven exact quantiles, and wider ones miss the tolerance more often
_NODES = (1 - np.cos(np.pi * np.arange(6) / 5)) / 2  # of a cell's quintic; with both ends, so that cells join up
_TOLERANCE = 1e-10  # far below any sampling error; a cell that misses it is left to the exact quantile
_NORMAL_DF = 1e18  # Student's t is normal to rounding from here on


@dataclass(frozen=True)
class InterpolatedFamily(HostedFamily):
    """The quantile is found on a warped axis, such as the log, on which it is a smooth function of the noise."""

    @abstractmethod
    def warped_quantile(self, z: Array, *arguments: Array) -> Array: ...

    @abstractmethod
    def unwarp(self, warped: Array) -> Array: ...

    def exact_quantile(self, z: Array, *arguments: Array) -> Array:
        return self.unwarp(self.warped_quantile(z, *arguments))

    def tabulate(self, *arguments: float) -> Table:
        width = 2 * TABLE_REACH / _CELLS
        z = (np.arange(_CELLS) + np.append(_NODES, 0.5)[:, None]) * width - TABLE_REACH
        exact = self.warped_quantile(z.ravel(), *repeated(arguments, z.size)).reshape(z.shape)
        at_nodes, at_middle = exact[:-1], exact[-1]
        coefficients = np.linalg.inv(np.vander(_NODES)) @ (at_nodes - at_nodes[0])
        coefficients[-1] = at_nodes[0]
        # A cell is used only if its error is small both on the warped axis and as a shift of the noise.
        slope = (at_nodes[-1] - at_nodes[0]) / width
        accurate = np.abs(np.polyval(coefficients, 0.5) - at_middle) <= _TOLERANCE * np.minimum(slope, 1)
        coefficients = np.pad(np.where(accurate, coefficients, np.nan), ((0, 0), (1, 1)), constant_values=np.nan)

        def interpolate(z: Array) -> Array:
            cell, position = locate(z, _CELLS)
            warped = coefficients[0].take(cell)
            for row in coefficients[1:]:
                warped *= position
                warped += row.take(cell)
            return self.unwarp(warped)

        return interpolate


@dataclass(frozen=True)
class Gamma(InterpolatedFamily):
    """Takes the concentration."""

    name = "Gamma"
    support = (0.0, math.inf)

    def valid(self, *arguments: Array) -> Array:
        return is_positive(*arguments)

    def warped_quantile(self, z: Array, *arguments: Array) -> Array:
        return invert_gamma(z, log_tails(NUMPY, z), *arguments)

    def unwarp(self, warped: Array) -> Array:
        return np.exp(warped)

    def exact_noise(self, x: Array, *arguments: Array) -> Array:
        return noise_from_log_tails(NUMPY, *gamma_tails(np.log(np.maximum(x, 0)), *arguments))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        outside = (x < 0) | (x == math.inf)
        return restricted(backend, log_gamma_density(backend, x, *arguments), outside, self.valid(*arguments))


@dataclass(frozen=True)
class Beta(InterpolatedFamily):
    """Takes `a` and `b`; the mean is a / (a + b)."""

    name = "Beta"
    support = (0.0, 1.0)

    def valid(self, *arguments: Array) -> Array:
        a, b = arguments
        return is_positive(a) & is_positive(b)

    def warped_quantile(self, z: Array, *arguments: Array) -> Array:
        return invert_beta(z, log_tails(NUMPY, z), *arguments)

    def unwarp(self, warped: Array) -> Array:
        return NUMPY.special.expit(warped)

    def exact_noise(self, x: Array, *arguments: Array) -> Array:
        return noise_from_log_tails(NUMPY, *beta_tails(NUMPY.special.logit(np.clip(x, 0, 1)), *arguments))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        log_density = log_beta_density(backend, x, 1 - x, *arguments)
        return restricted(backend, log_density, (x < 0) | (x > 1), self.valid(*arguments))


@dataclass(frozen=True)
class StudentT(InterpolatedFamily):
    """Takes the degrees of freedom. Then df / (df + X ** 2) follows Beta(df / 2, 1 / 2)."""

    name = "StudentT"

    def valid(self, *arguments: Array) -> Array:
        return arguments[0] > 0

    def warped_quantile(self, z: Array, *arguments: Array) -> Array:
        df = np.minimum(arguments[0], _NORMAL_DF)
        tails = math.log(2) + log_smaller_tail(NUMPY, z), np.log(NUMPY.special.erf(np.abs(z) * math.sqrt(0.5)))
        logit = invert_beta(noise_from_log_tails(NUMPY, *tails), tails, df / 2, np.full_like(df, 0.5))
        log_size = (np.log(df) - logit) / 2
        return np.sign(z) * np.where(log_size > 40, log_size + math.log(2), np.arcsinh(np.exp(log_size)))

    def unwarp(self, warped: Array) -> Array:
        return np.sinh(warped)

    def exact_noise(self, x: Array, *arguments: Array) -> Array:
        df = np.minimum(arguments[0], _NORMAL_DF)
        log_beyond, _ = beta_tails(np.log(df) - 2 * np.log(np.abs(x)), df / 2, np.full_like(df, 0.5))
        return symmetric_noise(NUMPY, x, log_beyond - math.log(2))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp = backend.xp
        half = xp.minimum(arguments[0], 1e15) / 2  # any larger, and adding a half would do nothing
        at_zero = log_gamma_density(backend, half, half) - log_gamma_density(backend, half, half + 0.5) - LOG_SQRT_2PI
        log_density = at_zero - (half + 0.5) * log1p_square(backend, x / xp.sqrt(2 * half))
        return restricted(backend, log_density, False, self.valid(*arguments))
