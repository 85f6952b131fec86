"""Hurdle distributions (Mullahy, 1986): counts whose probability of 0 is a separate argument."""

from __future__ import annotations

import math
from dataclasses import dataclass

from butfor.core.families.family import Family
from butfor.core.families.normal import log_tails, noise_from_log_tails
from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class HurdleFamily(Family):
    """Takes the chance of 0, and then the arguments of the family whose other counts share the rest."""

    base: Family
    name = "Hurdle"
    discrete = calls_python = True
    support = (0.0, math.inf)

    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        xp, log_above = backend.xp, log_tails(backend, z)[1]
        in_base = _noise_below(backend, xp.minimum(log_above - self._log_ratio(backend, *arguments), -1e-300))
        count = xp.maximum(self.base.quantile(backend, in_base, *arguments[1:]), 1.0)
        return xp.where(z <= self.noise_at(backend, xp.zeros(()), *arguments), 0.0, count)

    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        xp, at_zero = backend.xp, backend.xp.log1p(-arguments[0])
        above = log_tails(backend, self.base.noise_at(backend, x, *arguments[1:]))[1]
        log_above = xp.where(x < 1, at_zero, xp.minimum(above + self._log_ratio(backend, *arguments), at_zero))
        return xp.where(x < 0, -xp.inf, _noise_below(backend, log_above))

    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        log = self.base.log_density(backend, x, *arguments[1:]) + self._log_ratio(backend, *arguments)
        return backend.xp.where(x == 0, backend.xp.log(arguments[0]), log)

    def _log_ratio(self, backend: Backend, *arguments: Array) -> Array:
        """Of the chance of any positive count to its chance in the base."""
        xp = backend.xp
        return xp.log1p(-arguments[0]) - xp.log(-xp.expm1(self.base.log_density(backend, xp.zeros(()), *arguments[1:])))


def _noise_below(backend: Backend, log_above: Array) -> Array:
    return noise_from_log_tails(backend, backend.xp.log(-backend.xp.expm1(log_above)), log_above)
