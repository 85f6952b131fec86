"""The array library that numerical code runs on, so that it is written once for NumPy and for JAX."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy array, or a JAX one under compilation


class Backend:
    """Eager NumPy. The compiled counterpart is `butfor.utils.backend.jit.JaxBackend`."""

    xp: Any = np
    compiled = False
    differentiable = False
    compiles_loops = True

    @cached_property
    def special(self) -> Any:
        """`scipy.special` or `jax.scipy.special`: use only what both have."""
        import scipy.special

        return scipy.special

    def once(self, array: Array) -> Array:
        """A costly result, which a compiler must store and not work out again for each of its readers."""
        return array


class _OneOff(Backend):
    """For a small batch that will not come again, on which a loop is done before it could be compiled."""

    compiles_loops = False


NUMPY, ONE_OFF = Backend(), _OneOff()


def are_finite(numbers: np.ndarray) -> bool:
    """True only if all are. Their sum of squares says so in one pass, short of overflow."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.vdot(numbers, numbers)))


def polynomial(coefficients: np.ndarray, power: Array) -> Array:
    """Lowest power first, by Estrin's scheme, as each step of Horner's would wait for the last."""
    parts = list(coefficients)
    while len(parts) > 1:
        pairs = [low + high * power for low, high in zip(parts[::2], parts[1::2], strict=False)]
        power, parts = power * power, pairs + parts[2 * len(pairs) :]
    return parts[0]
