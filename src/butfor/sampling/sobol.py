"""Scrambled Sobol noise. Each replicate is the same net under a scramble of its own, made where the program runs."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from butfor.backend import Array, Backend

SOBOL_DIMENSIONS = 128  # past these, a small net is no better than a Latin hypercube


@lru_cache(maxsize=8)
def net(dimensions: int, points: int) -> np.ndarray:
    """A row of 32-bit fractions for each dimension, with their bits reversed. `points` is a power of 2."""
    from scipy.stats import qmc

    own = min(max(dimensions, 1), SOBOL_DIMENSIONS)
    rows = (qmc.Sobol(own, scramble=False, bits=32).random(points).T * 2.0**32).astype(np.uint32)
    rows = _reversed(np.ascontiguousarray(rows))
    shuffled = np.random.default_rng(0).permuted(np.broadcast_to(rows[0], (max(dimensions - own, 0), points)), axis=1)
    return np.concatenate([rows, shuffled])[:dimensions]


def scrambles(random: np.random.Generator, dimensions: int, replicates: int) -> np.ndarray:
    return random.integers(1 << 32, size=(2, dimensions, replicates, 1), dtype=np.uint32)


def normal(backend: Backend, points: Array, seeds: Array) -> Array:
    """Standard normal noise with a row for each dimension, and the replicates one after another along it.

    A product carries only towards higher bits, so on reversed bits it is a nested (Owen) scramble. The idea is Laine
    and Karras's, and the multipliers are Nathan Vegdahl's.
    """
    bits = points[:, None, :]
    bits = (bits ^ (bits * np.uint32(0x3D20ADEA))) + seeds[0]
    bits *= seeds[1] | np.uint32(1)
    bits ^= bits * np.uint32(0x05526C56)
    bits ^= bits * np.uint32(0x53A22864)
    fractions = (_reversed(bits).astype(np.float64) + 0.5) * 2.0**-32
    return backend.special.ndtri(fractions).reshape(bits.shape[0], bits.shape[1] * bits.shape[2])


def _reversed(bits: Array) -> Array:
    for width, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        bits = ((bits >> np.uint32(width)) & np.uint32(mask)) | ((bits & np.uint32(mask)) << np.uint32(width))
    return (bits >> np.uint32(16)) | (bits << np.uint32(16))
