"""The incomplete gamma and beta functions and their inverses, in logs, on flat NumPy arrays of one length.

A gamma variable is given by its log and a beta variable by its logit. Neither underflows, and both have log-concave
distributions, on whose log tails Newton's method converges from any start.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from butfor.core.families.densities import log_beta_density, log_gamma_density
from butfor.utils.backend import NUMPY, Array

Pair = tuple[Array, Array]

_LOG_UNDERFLOW = -500.0  # SciPy is trusted above this, and continued fractions take over below
_FRACTION_TERMS = 30  # the fractions serve only far out in a tail, where they converge fast
_NEWTON_STEPS = 100  # only a guard: each element leaves the loop once it has converged


def gamma_tails(log_x: Array, a: Array) -> Pair:
    """The logs of P(X <= x) and P(X > x), for X ~ Gamma(a)."""
    x = np.exp(log_x)
    lower, upper = _scipy_tails(NUMPY.special.gammainc, NUMPY.special.gammaincc, a, x)
    # For a large concentration SciPy's series is also cut off too early, from 4.5 deviations below the mean.
    far = (np.minimum(lower, log_x) < _LOG_UNDERFLOW) | ((a > 1e4) & (x < a - 4 * np.sqrt(a)))
    if far.any():
        lower[far] = _far_lower_gamma(log_x[far], a[far])
        upper[far] = np.log(-np.expm1(lower[far]))
    far = (upper < _LOG_UNDERFLOW) & (x < np.inf)
    if far.any():
        upper[far] = _far_upper_gamma(log_x[far], a[far])
    return lower, upper


def beta_tails(logit: Array, a: Array, b: Array) -> Pair:
    """The logs of P(X <= x) and P(X > x), for X ~ Beta(a, b)."""
    mirrored = logit > 0  # so that SciPy sees the one of x and 1 - x that floats hold well
    logit, a, b = -np.abs(logit), np.where(mirrored, b, a), np.where(mirrored, a, b)
    lower, upper = _scipy_tails(NUMPY.special.betainc, _upper_beta, a, b, NUMPY.special.expit(logit))
    far = np.minimum(lower, logit) < _LOG_UNDERFLOW
    if far.any():
        lower[far] = _far_lower_beta(logit[far], a[far], b[far])
        upper[far] = np.log(-np.expm1(lower[far]))
    far = upper < _LOG_UNDERFLOW
    if far.any():
        upper[far] = _far_lower_beta(-logit[far], b[far], a[far])
    return np.where(mirrored, upper, lower), np.where(mirrored, lower, upper)


def _upper_beta(a: Array, b: Array, x: Array) -> Array:
    """SciPy's own is ten times slower than its mirror image, so it is kept for where 1 - x loses the digits of x."""
    upper, small = NUMPY.special.betainc(b, a, 1 - x), x < 0.01
    upper[small] = NUMPY.special.betaincc(a[small], b[small], x[small])
    return upper


def invert_gamma(z: Array, tails: Pair, a: Array) -> Array:
    """The log x that has the given log tails, which are those of the noise z."""
    bounds = _log_gamma_floor(tails[0], a), _log_gamma_ceiling(tails[1], a)
    wilson_hilferty = np.log(a) + 3 * np.log(1 - 1 / (9 * a) + z / (3 * np.sqrt(a)))
    return _solve(gamma_tails, _log_gamma_shape, tails, np.fmax(wilson_hilferty, bounds[0]), bounds, a)


def invert_beta(z: Array, tails: Pair, a: Array, b: Array) -> Array:
    """The logit that has the given log tails, which are those of the noise z."""
    # The logit is a difference of two log-gamma variables: start from its approximate cumulants.
    spread_a, spread_b = 1 / a**2 + 1 / (a + 0.5), 1 / b**2 + 1 / (b + 0.5)
    skew = (2 / b**3 + 1 / (b + 0.5) ** 2 - 2 / a**3 - 1 / (a + 0.5) ** 2) / (spread_a + spread_b)
    mean = np.log((a + 0.5) / (b + 0.5)) - 1 / a + 1 / b
    start = mean + z * np.sqrt(spread_a + spread_b) + skew * (np.minimum(z * z, 4) - 1) / 6
    lower, upper = tails[0] - np.log(2), tails[1] - np.log(2)
    floor = _log_gamma_floor(lower, a) - _log_gamma_ceiling(lower, b)
    ceiling = _log_gamma_ceiling(upper, a) - _log_gamma_floor(upper, b)
    return _solve(beta_tails, _logit_beta_shape, tails, start, (floor, ceiling), a, b)


def _log_gamma_floor(log_lower: Array, a: Array) -> Array:
    """At most the log x that has this lower tail, as P(X <= x) <= x ** a / a!."""
    return (log_lower + NUMPY.special.gammaln(a + 1)) / a


def _log_gamma_ceiling(log_upper: Array, a: Array) -> Array:
    """At least the log x that has this upper tail, by Bernstein's inequality."""
    return np.log(a + np.sqrt(-2 * a * log_upper) - log_upper)


def _solve(
    tails_at: Callable[..., Pair],
    shape_at: Callable[..., Pair],
    targets: Pair,
    start: Array,
    bounds: Pair,
    *arguments: Array,
) -> Array:
    """Newton's method on the smaller log tail, with Halley's correction once that is small."""
    sign, target = np.where(targets[0] < targets[1], 1.0, -1.0), np.minimum(*targets)
    root = np.where(np.isfinite(target), np.clip(start, *bounds), sign * target)
    active = np.flatnonzero(np.isfinite(root))
    for _ in range(_NEWTON_STEPS):
        if not active.size:
            break
        point, side, taken = root[active], sign[active], [argument[active] for argument in arguments]
        log_tail = np.where(side > 0, *tails_at(point, *taken))
        log_density, density_slope = shape_at(point, *taken)
        slope, excess = side * np.exp(log_density - log_tail), log_tail - target[active]
        step = excess / slope
        bend = 0.5 * step * (density_slope - slope)
        moved = point - np.where(np.abs(bend) < 0.3, step / (1 - bend), step)
        root[active] = np.clip(moved, bounds[0][active], bounds[1][active])
        # What a step leaves is of the order of its cube.
        active = active[np.maximum(np.abs(excess), np.abs(step) / (1 + 1e-9 * np.abs(point))) > 1e-4]
    return root


def _log_gamma_shape(log_x: Array, a: Array) -> Pair:
    """The log density of log X, and its derivative."""
    x = np.exp(log_x)
    log_density = log_gamma_density(NUMPY, x, a) + log_x
    tiny = log_x < _LOG_UNDERFLOW
    log_density[tiny] = a[tiny] * log_x[tiny] - NUMPY.special.gammaln(a[tiny])
    return log_density, a - x


def _logit_beta_shape(logit: Array, a: Array, b: Array) -> Pair:
    """The log density of logit X, and its derivative."""
    x, y = NUMPY.special.expit(logit), NUMPY.special.expit(-logit)
    log_density = log_beta_density(NUMPY, x, y, a, b) + np.log(x * y)
    tiny = -np.abs(logit) < _LOG_UNDERFLOW
    log_density[tiny] = np.minimum(a * logit, -b * logit)[tiny] - NUMPY.special.betaln(a[tiny], b[tiny])
    return log_density, a * y - b * x


def _scipy_tails(lower_of: Callable[..., Array], upper_of: Callable[..., Array], *arguments: Array) -> Pair:
    lower = lower_of(*arguments)
    upper = 1 - lower
    cancelled = np.flatnonzero(upper < 0.01)
    upper[cancelled] = upper_of(*(argument[cancelled] for argument in arguments))
    return np.log(lower), np.log(upper)


def _far_lower_gamma(log_x: Array, a: Array) -> Array:
    x, fraction = np.exp(log_x), np.inf
    for n in range(_FRACTION_TERMS, -1, -1):
        fraction = a - x + n + (n + 1) * x / fraction
    return _log_gamma_shape(log_x, a)[0] - np.log(fraction)


def _far_upper_gamma(log_x: Array, a: Array) -> Array:
    x, fraction = np.exp(log_x), np.inf
    for n in range(_FRACTION_TERMS, 0, -1):
        fraction = x - a + 2 * n - 1 - n * (n - a) / fraction
    return _log_gamma_shape(log_x, a)[0] - np.log(fraction)


def _far_lower_beta(logit: Array, a: Array, b: Array) -> Array:
    x, y, fraction = NUMPY.special.expit(logit), NUMPY.special.expit(-logit), 1.0
    for n in range(_FRACTION_TERMS // 2, -1, -1):
        even = (n + 1) * (b - n - 1) * x / ((a + 2 * n + 1) * (a + 2 * n + 2) * fraction)
        # Written with y, as the usual form cancels when x is close to 1.
        one_plus_odd = y + x * (a * (2 * n + 1 - b) + n * (3 * n + 2 - b)) / ((a + 2 * n) * (a + 2 * n + 1))
        fraction = (one_plus_odd + even) / (1 + even)
    return _logit_beta_shape(logit, a, b)[0] - np.log(a * fraction)
