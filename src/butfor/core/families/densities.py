"""Gamma and beta log densities that stay accurate at huge arguments. Those of the counts are special cases."""

from __future__ import annotations

from butfor.core.families.normal import LOG_SQRT_2PI
from butfor.utils.backend import Array, Backend

_STIRLING_FROM = 1000.0  # from here, the terms left out of the series come to less than 1e-18


def restricted(backend: Backend, log_density: Array, outside: Array, valid: Array = True) -> Array:
    """The log density, but -inf outside the support and NaN for invalid arguments."""
    xp = backend.xp
    return xp.where(valid, xp.where(outside, -xp.inf, log_density), xp.nan)


def is_positive(argument: Array) -> Array:
    return (argument > 0) & (argument < float("inf"))


def log_gamma_density(backend: Backend, x: Array, concentration: Array) -> Array:
    """For finite x >= 0."""
    xp, special = backend.xp, backend.special
    direct = special.xlogy(concentration - 1, x) - x - special.gammaln(concentration)
    # Near the mode of a large concentration those terms cancel, so Stirling's series cancels them on paper.
    cancels = (concentration > _STIRLING_FROM) & (xp.abs(x - concentration) < 0.5 * concentration)
    mode = xp.where(concentration > _STIRLING_FROM, concentration - 1, _STIRLING_FROM)
    offset = xp.where(cancels, x - mode, 0.0)
    at_mode = -0.5 * xp.log(mode) - LOG_SQRT_2PI - (1 - 1 / (30 * mode * mode)) / (12 * mode)
    return xp.where(cancels, at_mode + (mode * xp.log1p(offset / mode) - offset), direct)


def log_beta_density(backend: Backend, x: Array, complement: Array, a: Array, b: Array) -> Array:
    """For x in [0, 1]. The complement 1 - x is passed too, as the caller may know it better."""
    total = a + b
    parts = log_gamma_density(backend, total * x, a) + log_gamma_density(backend, total * complement, b)
    return parts + (backend.xp.log(total) - log_gamma_density(backend, total, total))
