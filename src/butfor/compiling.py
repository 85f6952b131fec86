"""The JAX backend. Importing this module imports JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from butfor.backend import Array, Backend


class JaxBackend(Backend):
    """Builds one compiled program. Use it inside `jax.enable_x64`."""

    xp = jnp
    compiled = True
    special = jax.scipy.special

    def host(self, function: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: Any, *arrays: Array) -> Array:
        # A callback runs on a thread where `enable_x64` is off and JAX would round its 64-bit arguments and
        # results, so they cross as pairs of 32-bit words.
        inputs = [jnp.asarray(array) for array in arrays]
        layouts = [(array.shape, array.dtype) for array in inputs]
        carrier = np.dtype(np.float64 if np.dtype(dtype).kind == "f" else np.int64)

        def on_host(*words: Array) -> np.ndarray:
            arguments = [_from_words(np.asarray(word), *layout) for word, layout in zip(words, layouts, strict=True)]
            with np.errstate(all="ignore"):
                result = np.broadcast_to(function(*arguments), shape)
            return np.array(result, carrier, order="C").reshape(-1).view(np.uint32).reshape(*shape, 2)

        words = jax.pure_callback(on_host, jax.ShapeDtypeStruct((*shape, 2), np.uint32), *map(_to_words, inputs))
        return jax.lax.bitcast_convert_type(words, carrier).astype(dtype)


def _to_words(array: Array) -> Array:
    return jax.lax.bitcast_convert_type(array, jnp.uint32) if array.dtype.itemsize == 8 else array


def _from_words(words: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(words).reshape(-1).view(dtype).reshape(shape)


JAX = JaxBackend()
