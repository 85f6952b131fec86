"""The normal quantile of a 32-bit fraction, in arithmetic that XLA vectorises, unlike its `erfinv` and `log`."""

from __future__ import annotations

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcinv, erfinv

from butfor.utils.backend import Array, polynomial

_SHIFT, _DEGREE = 4.0, 31  # which leave an error in the thirteenth digit
_LOW, _HIGH = np.sqrt(_SHIFT), np.sqrt(_SHIFT + 31 * np.log(2))
_ROOT_OF_HALF = np.float64(0.5**0.5).view(np.int64)


def normal_quantile(uniform: Array) -> Array:
    """With x = 2u - 1, it is x times a smooth function of log(1 - x^2), as in Giles (2011)."""
    root = jnp.sqrt(_SHIFT - _log(4 * uniform * (1 - uniform)))
    return (2 * uniform - 1) * polynomial(
        _coefficients(), root * (2 / (_HIGH - _LOW)) - (_HIGH + _LOW) / (_HIGH - _LOW)
    )


@cache
def _coefficients() -> np.ndarray:
    def ratio(point: Array) -> Array:
        log = _SHIFT - (_LOW + (point + 1) / 2 * (_HIGH - _LOW)) ** 2
        x = np.sqrt(-np.expm1(log))
        return np.sqrt(2) * np.where(x < 0.5, erfinv(x), erfcinv(np.exp(log) / (1 + x))) / x

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(ratio, _DEGREE))


def _log(number: Array) -> Array:
    """From its exponent, and the series of 2 atanh for what is left."""
    bits = jax.lax.bitcast_convert_type(number, jnp.int64)
    exponent = (bits - _ROOT_OF_HALF) >> 52
    rest = jax.lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    ratio = (rest - 1) / (rest + 1)
    return exponent.astype(jnp.int32) * np.log(2) + ratio * polynomial(2 / np.arange(1, 20, 2), ratio * ratio)
