"""Newton's method for many points at once, each of which climbs to the peak that is nearest to it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.inference.adaptation.landscape import Landscape, Walkers
from butfor.inference.execution.gradients import Differentiable

_MOST_STEPS = 40  # a smooth peak takes about ten; a point that crawls along a ridge is of use wherever it stops
_STEPS_TIMES_DIMENSIONS = 4096  # as a step in a thousand takes seconds
_PROBE = 1e-4  # of a width, over which the slope's change gives the curvature
_STRIDE = 0.5  # standard deviations of the prior: a longer step could pass over a peak unseen
_LADDER = np.array([1 / 1024, 1 / 128, 1 / 16, 1 / 4, 1 / 2, 1, 2, 3, 4, 6, 8, 12, 16])  # multiples of a step
_GAIN = 0.01  # in log density, below which a step is not worth another
WIDEST = 2.0  # standard deviations of the prior
_SLIDES = np.array([-1, -1 / 4, 1 / 4, 1])  # of an element's width
_JUMPS = 8  # random ones in each step, for the elements in which there is no slope


@dataclass(frozen=True)
class Surface:
    """A function of the noise, with or without the noise's own log density."""

    land: Landscape
    function: Differentiable
    prior: float = 1.0

    def heights(self, walkers: Walkers, points: np.ndarray) -> np.ndarray:
        squares = np.einsum("wpd,wpd->wp", points, points)
        return self.land.values(self.function, walkers, points) - self.prior * squares / 2


def climbed(
    surface: Surface, walkers: Walkers, points: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each point ends, the height there, and a root of the inverse of the curvature."""
    points, heights = points.copy(), surface.heights(walkers, points[:, None])[:, 0]
    roots = np.tile(np.eye(points.shape[1]), (len(points), 1, 1))
    is_smooth, stalls = surface.function.is_smooth, np.zeros(len(points), int)
    moving = np.flatnonzero(heights > -np.inf)
    for _ in range(np.clip(_STEPS_TIMES_DIMENSIONS // points.shape[1], _MOST_STEPS // 4, _MOST_STEPS)):
        if not len(moving):
            break
        own, before = walkers[moving], heights[moving]
        roots[moving], steps, promised = _newton_steps(surface, own, points[moving], roots[moving])
        points[moving], heights[moving] = _first_peak(surface, own, points[moving], before, steps * is_smooth)
        if (is_blocked := (heights[moving] < before + 10 * _GAIN) & (promised > 10 * _GAIN)).any() and len(
            is_smooth
        ) > 1:
            blocked = moving[is_blocked]
            points[blocked], heights[blocked] = _slid(
                surface, walkers[blocked], points[blocked], heights[blocked], roots[blocked]
            )
        if not is_smooth.all():
            points[moving], heights[moving] = _jumped(surface, own, points[moving], heights[moving], random)
        is_stalled = heights[moving] < before + _GAIN
        stalls[moving] = (stalls[moving] + 1 + 2 * (is_smooth.all() & (promised < _GAIN))) * is_stalled
        moving = moving[stalls[moving] < 3]
    return points, heights, roots


def _newton_steps(
    surface: Surface, walkers: Walkers, points: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """New roots, the steps, and the gains that those promise.

    The curvature is measured along the last roots, so a peak may be a billion times narrower one way than another. Its
    sign is dropped, so that a saddle repels.
    """
    across = roots.swapaxes(1, 2)
    probes = points[:, None] + _PROBE * np.pad(across, ((0, 0), (1, 0), (0, 0)))
    slopes = surface.land.slopes(surface.function, walkers, probes)
    with np.errstate(all="ignore"):
        changes = (slopes[:, :1] - slopes[:, 1:]) / _PROBE
        curvature = (np.where(np.isfinite(changes), changes, 0.0) + surface.prior * across) @ roots
        curvature = np.where(np.abs(curvature) < 1e150, curvature, 0.0)
        sizes, axes = np.linalg.eigh((curvature + curvature.swapaxes(1, 2)) / 2)
        roots = roots @ axes / np.sqrt(np.clip(np.abs(sizes), 1e-4, 1e20))[:, None]
        roots /= np.maximum(np.linalg.norm(roots, axis=1, keepdims=True) / WIDEST, 1)
        pull = np.nan_to_num(((slopes[:, 0] - surface.prior * points)[:, None] @ roots)[:, 0], posinf=0, neginf=0)
        return roots, (roots @ pull[..., None])[..., 0], (pull**2).sum(axis=1) / 2


def _first_peak(
    surface: Surface, walkers: Walkers, points: np.ndarray, heights: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first along each step, and not the highest: a lower peak may still hold much of the mass."""
    with np.errstate(all="ignore"):
        strides = np.maximum((np.abs(steps) / np.maximum(np.abs(points) / 8, _STRIDE)).max(axis=1, keepdims=True), 1)
        shares = np.hstack([_LADDER / strides, np.where(strides < 2 * _LADDER[-1], 1, 0.3 / strides)])
        shares = np.pad(np.sort(shares, axis=1), ((0, 0), (1, 0)))
        tried = points[:, None] + np.nan_to_num(shares[..., None] * steps[:, None], posinf=0, neginf=0)
    found = np.hstack([heights[:, None], surface.heights(walkers, tried[:, 1:])])
    has_fallen = np.logical_or.accumulate(found < np.maximum.accumulate(found, axis=1) - _GAIN, axis=1)
    best = np.arange(len(points)), np.where(has_fallen, -np.inf, found).argmax(axis=1)
    return tried[best], found[best]


def _slid(
    surface: Surface, walkers: Walkers, points: np.ndarray, heights: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Along a wall or a kink that blocks Newton's step: each element moves by itself, and then all that gained."""
    count, size = points.shape
    lengths = np.linalg.norm(roots, axis=2)[..., None] * _SLIDES * surface.function.is_smooth[:, None]
    tried = points[:, None, None] + np.eye(size)[:, None] * lengths[..., None]
    found = surface.heights(walkers, tried.reshape(count, -1, size)).reshape(lengths.shape)
    moves = np.take_along_axis(lengths, found.argmax(axis=2)[..., None], axis=2)[..., 0]
    gains = found.max(axis=2) - heights[:, None]
    is_moved = np.stack([gains > np.inf, gains > 0, (gains > 0) & (gains == gains.max(axis=1, keepdims=True))], axis=1)
    return _highest(surface, walkers, points[:, None] + moves[:, None] * is_moved, heights)


def _highest(
    surface: Surface, walkers: Walkers, tried: np.ndarray, heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of some points for each walker, the first of which has these heights."""
    found = np.hstack([heights[:, None], surface.heights(walkers, tried[:, 1:])])
    best = np.arange(len(tried)), found.argmax(axis=1)
    return tried[best], found[best]


def _jumped(
    surface: Surface, walkers: Walkers, points: np.ndarray, heights: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The best of some random moves of the elements that only discrete draws read."""
    is_rough, shape = ~surface.function.is_smooth, (len(points), _JUMPS, points.shape[1])
    moves = 2.0 ** -random.integers(4, size=(*shape[:2], 1)) * (random.standard_normal(shape) - points[:, None] / 2)
    moves *= is_rough & (random.random(shape) < max(2 / is_rough.sum(), 0.1) * 0.75)
    return _highest(surface, walkers, points[:, None] + np.pad(moves, ((0, 0), (1, 0), (0, 0))), heights)
