"""Convolution as a sum over the kernel's taps.

When each unit has a kernel of its own, JAX makes one convolution with a group for each unit, and XLA's time for that
grows with the square of their number. A sum of shifted products takes time in proportion.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from butfor.utils.backend import Array


def convolve(
    signal: Array,
    kernel: Array,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: Any,
    feature_group_count: int,
    **hints: Any,
) -> Array:
    """`jax.lax.conv_general_dilated`, for one group of batches."""
    signal, kernel = signal.transpose(dimension_numbers.lhs_spec), kernel.transpose(dimension_numbers.rhs_spec)
    edges = [(low, high, dilation - 1) for (low, high), dilation in zip(padding, lhs_dilation, strict=True)]
    signal = jax.lax.pad(signal, jnp.zeros((), signal.dtype), [(0, 0, 0), (0, 0, 0), *edges])
    offsets = np.array(list(np.ndindex(kernel.shape[2:]))) * rhs_dilation
    lengths = np.maximum(np.array(signal.shape[2:]) - offsets[-1], 0)
    strided = (..., *[slice(None, None, stride) for stride in window_strides])
    weights = jnp.moveaxis(kernel.reshape(feature_group_count, -1, kernel.shape[1], len(offsets)), -1, 0)

    def product(offset: Array, weight: Array) -> Array:
        window = jax.lax.dynamic_slice(signal, (0, 0, *offset), (*signal.shape[:2], *lengths))[strided]
        grouped = window.reshape(len(window), feature_group_count, 1, kernel.shape[1], -1)
        return (grouped * weight[..., None]).sum(axis=3).reshape(len(window), len(kernel), *window.shape[2:])

    first, rest = product(offsets[0], weights[0]), (offsets[1:], weights[1:])
    total, _ = jax.lax.scan(lambda total, tap: (total + product(*tap), None), first, rest)
    return total.transpose(np.argsort(dimension_numbers.out_spec))
