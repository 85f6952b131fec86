"""The array library that numerical code runs on, so that it is written once for NumPy and for JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy array, or a JAX one under compilation


class Backend:
    """Eager NumPy. The compiled counterpart is `butfor.compiling.JaxBackend`."""

    xp: Any = np
    compiled = False

    @cached_property
    def special(self) -> Any:
        """`scipy.special` or `jax.scipy.special`: use only what both have."""
        import scipy.special

        return scipy.special

    def host(self, function: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: Any, *arrays: Array) -> Array:
        """Call NumPy or SciPy code, whose result has the given shape and type, from either backend."""
        return function(*arrays)

    def elementwise(self, function: Callable[..., np.ndarray], *arrays: Array) -> Array:
        """Call a broadcasting float function that JAX lacks."""
        return self.host(function, np.broadcast_shapes(*(np.shape(array) for array in arrays)), np.float64, *arrays)


NUMPY = Backend()
