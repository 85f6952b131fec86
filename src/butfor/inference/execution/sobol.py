"""Randomised quasi-Monte Carlo: each replicate is the same Sobol net under a scramble of its own (Owen, 1995)."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import resources

import numpy as np

from butfor.utils.backend import Array, Backend

MOST_POINTS = 1 << 15  # of a net, for which directions are listed


@cache
def _directions() -> np.ndarray:
    numbers = np.loadtxt(
        resources.files(__package__).joinpath("sobol_directions.txt").read_text().splitlines(), np.uint32
    )
    return _reversed(numbers << (31 - np.arange(numbers.shape[1], dtype=np.uint32)))


@lru_cache(maxsize=8)
def net(dimensions: int, points: int) -> np.ndarray:
    """A row of 32-bit fractions for each dimension, with their bits reversed. `points` is a power of 2.

    Past the listed dimensions a small net is no better than a Latin hypercube, so the rest are that.
    """
    directions = _directions()[: max(dimensions, 1)]
    rows = np.zeros((len(directions), 1), np.uint32)
    for level in range(points.bit_length() - 1):
        rows = np.concatenate([rows, rows ^ directions[:, [level]]], axis=1)
    rest = np.broadcast_to(rows[0], (max(dimensions - len(rows), 0), points))
    return np.concatenate([rows, np.random.default_rng(0).permuted(rest, axis=1)])[:dimensions]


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
    uniform = (_reversed(bits).astype(np.float64) + 0.5) * 2.0**-32  # exact, so the tails lose nothing
    if backend.compiled:
        from butfor.inference.execution.normal_quantile import normal_quantile  # which imports JAX
    found = normal_quantile(uniform) if backend.compiled else backend.special.ndtri(uniform)
    return backend.once(found).reshape(bits.shape[0], bits.shape[1] * bits.shape[2])  # fused, it is not vectorised


@cache
def compiled_normal() -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The same for a program that runs on NumPy, in a third of the time."""
    from butfor.utils.backend.jit import FORWARD, KEEP_BARRIERS, Compiled

    return Compiled(partial(normal, FORWARD), {**KEEP_BARRIERS, "xla_cpu_prefer_vector_width": 512})


def _reversed(bits: Array) -> Array:
    for width, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        bits = ((bits >> np.uint32(width)) & np.uint32(mask)) | ((bits & np.uint32(mask)) << np.uint32(width))
    return (bits >> np.uint32(16)) | (bits << np.uint32(16))


def power_of_two(at_most: int) -> int:
    return 1 << max(int(at_most), 1).bit_length() - 1
