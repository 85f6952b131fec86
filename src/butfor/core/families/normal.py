"""Converts between standard normal noise and log probabilities, accurately in both tails."""

from __future__ import annotations

import math

from butfor.utils.backend import Array, Backend

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_FAR = 36.0  # a little further out, Phi(-z) underflows
_LOG_FAR_TAIL = -650.0  # about log Phi(-_FAR)


def log_normal_density(z: Array) -> Array:
    return -0.5 * z * z - LOG_SQRT_2PI


def smaller_tail(backend: Backend, z: Array) -> Array:
    """Phi(-|z|)."""
    return 0.5 * backend.special.erfc(backend.xp.abs(z) * math.sqrt(0.5))


def tails(backend: Backend, z: Array) -> tuple[Array, Array]:
    """Phi(z) and Phi(-z)."""
    smaller = smaller_tail(backend, z)
    return backend.xp.abs((z >= 0) - smaller), backend.xp.abs((z < 0) - smaller)


def log_smaller_tail(backend: Backend, z: Array) -> Array:
    """log Phi(-|z|). JAX's `log_ndtr` is off by 4e-9 at -20."""
    xp = backend.xp
    is_far = xp.abs(z) > _FAR
    far = xp.where(is_far, xp.abs(z), _FAR)
    log = xp.log(xp.where(is_far, far, smaller_tail(backend, z)))
    return xp.where(is_far, log_normal_density(far) - log + _log_mills_series(far * far), log)


def log_tails(backend: Backend, z: Array) -> tuple[Array, Array]:
    """log Phi(z) and log Phi(-z)."""
    xp = backend.xp
    smaller, larger = log_smaller_tail(backend, z), xp.log1p(-smaller_tail(backend, z))
    return xp.where(z < 0, smaller, larger), xp.where(z < 0, larger, smaller)


def noise_from_log_tails(backend: Backend, log_lower: Array, log_upper: Array) -> Array:
    """The z with log Phi(z) = log_lower and log Phi(-z) = log_upper. Only the smaller tail need be accurate."""
    xp = backend.xp
    log_tail = xp.minimum(log_lower, log_upper)
    near = -backend.special.ndtri(xp.exp(xp.maximum(log_tail, _LOG_FAR_TAIL)))
    # Further out, one step of Newton's method solves s + log(s) - 2 series(s) = target for s = z ** 2.
    target = -2 * (xp.clip(log_tail, -1e307, _LOG_FAR_TAIL) + LOG_SQRT_2PI)
    square = target - xp.log(target) + (xp.log(target) - 2) / target
    excess = square + xp.log(square) - 2 * _log_mills_series(square) - target
    square = square - excess / (1 + (1 - 2 / square) / square)
    distance = xp.where(log_tail < _LOG_FAR_TAIL, xp.where(log_tail == -xp.inf, xp.inf, xp.sqrt(square)), near)
    return xp.where(log_lower < log_upper, -distance, distance)


def log_normal_mass(backend: Backend, low: Array, high: Array) -> Array:
    """log(Phi(high) - Phi(low)), or -inf where high <= low."""
    xp = backend.xp
    empty = high <= low
    # Finite bounds, and harmless inputs to the branches not taken, keep gradients free of NaN.
    low, high = xp.clip(low, -1e150, 1e150), xp.clip(high, -1e150, 1e150)
    width, middle = high - low, 0.5 * (low + high)
    narrow = width * xp.maximum(1.0, xp.abs(middle)) < 0.1
    straddles = (low < 0) & (high > 0)

    log_low, log_high = log_smaller_tail(backend, low), log_smaller_tail(backend, high)
    log_ratio = xp.where(narrow | straddles, -1.0, -xp.abs(log_low - log_high))
    outside = xp.where(straddles & ~narrow, smaller_tail(backend, low) + smaller_tail(backend, high), 0.0)
    wide = xp.where(straddles, xp.log1p(-outside), xp.maximum(log_low, log_high) + xp.log(-xp.expm1(log_ratio)))

    # The Taylor series of the density about the middle, integrated.
    width, middle = xp.where(narrow & ~empty, width, 1.0), xp.where(narrow, middle, 0.0)
    w, m = width**2, (width * middle) ** 2
    series = (m - w) / 24 + (m * (m - 6 * w) + 3 * w * w) / 1920
    series += (m * m * (m - 15 * w) + w * w * (45 * m - 15 * w)) / 322560
    mass = xp.where(narrow, log_normal_density(middle) + xp.log(width * (1 + series)), wide)
    return xp.where(empty, -xp.inf, mass)


def _log_mills_series(square: Array) -> Array:
    """The asymptotic series of log(z Phi(-z) / phi(z)), given z ** 2."""
    u = 1 / square
    return u * (-1 + u * (5 / 2 + u * (-37 / 3 + u * (353 / 4 - u * 4081 / 5))))
