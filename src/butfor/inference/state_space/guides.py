"""What leads particles to where earlier paths went: a proposal for the noise, and a look-ahead for the state.

Both are fitted by matching moments (the cross-entropy method), at the steps that need them. Both are defensive
mixtures, which leave half of the particles as they were. Arrays have the axes (steps, lines, particles, ...).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from butfor.utils.backend import Array

_WIDER = 1.25  # than the paths, which few lines may have made
_LEAST_SHIFT, _LEAST_SHRINKING, _LEAST_DISTANCE = 0.6, 0.7, 1.0  # in standard deviations: under these, a step is left


class Tilt(NamedTuple):
    """A normal proposal for the noise of some `steps`."""

    steps: np.ndarray
    centres: list[np.ndarray]
    scales: list[np.ndarray]

    @staticmethod
    def of(noise: Sequence[np.ndarray]) -> Tilt:
        centres, spreads = ([f(array, axis=(1, 2), keepdims=True) for array in noise] for f in (np.mean, np.std))
        scales = [np.where(spread > 0, _WIDER * spread, 1.0) for spread in spreads]
        needs = [(abs(m) > _LEAST_SHIFT) | (s < _LEAST_SHRINKING) for m, s in zip(centres, scales, strict=True)]
        steps = np.flatnonzero(np.any([one.reshape(len(one), -1).any(axis=1) for one in needs], axis=0))
        return Tilt(steps, [array[steps] for array in centres], [array[steps] for array in scales])

    def over(self, other: Tilt) -> Tilt:
        """Also the other's, at any other steps."""
        steps, first = np.unique(np.concatenate([self.steps, other.steps]), return_index=True)
        return Tilt(
            steps,
            *(
                [np.concatenate(pair)[first] for pair in zip(*own, strict=True)]
                for own in zip(self[1:], other[1:], strict=True)
            ),
        )

    def move(self, noise: Sequence[np.ndarray], block: slice, random: np.random.Generator) -> None:
        steps, normals = self._within(block)
        is_moved = random.random((len(steps), *noise[0].shape[1:3])) < 0.5
        for z, (m, s) in zip(noise, normals, strict=True):
            z[steps] = np.where(is_moved.reshape(is_moved.shape + (1,) * (z.ndim - 3)), m + s * z[steps], z[steps])

    def log_ratio(self, noise: Sequence[np.ndarray], block: slice) -> np.ndarray:
        """Of the prior's density to the proposal's."""
        (steps, normals), found = self._within(block), np.zeros(noise[0].shape[:3])
        logs = [
            (z[steps] ** 2 - ((z[steps] - m) / s) ** 2) / 2 - np.log(s)
            for z, (m, s) in zip(noise, normals, strict=True)
        ]
        found[steps] = np.log(2) - np.logaddexp(0, sum(log.sum(axis=tuple(range(3, log.ndim))) for log in logs))
        return found

    def _within(self, block: slice) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        own = slice(*np.searchsorted(self.steps, [block.start, block.stop]))
        return self.steps[own] - block.start, [(m[own], s[own]) for m, s in zip(self.centres, self.scales, strict=True)]


class Twist(NamedTuple):
    """Resampling also weighs a state by how much likelier later evidence makes it (Guarniero and others, 2017).

    That is taken to be the ratio of two normal densities with the filter's covariance. Zeros have no effect.
    """

    slopes: Array
    centres: Array  # midway between the two means
    highest: Array  # of the ratio's log

    @staticmethod
    @np.errstate(all="ignore")
    def of(smoothed: Sequence[np.ndarray], filtered: Sequence[np.ndarray], last: Twist | None) -> Twist:
        """From draws of the states given all the evidence, and given that so far and the `last` twist."""
        after, before = (np.nan_to_num(_joined(np, arrays, 3)) for arrays in (smoothed, filtered))
        logs = Twist(*(array[:, None, None] for array in last)).log(np, filtered, 3) if last else 0 * before[..., 0]
        weights = np.exp(logs.min(axis=(1, 2), keepdims=True) - logs)
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        centre = np.einsum("tlp,tlpi->ti", weights, before)
        offsets, shift = before - centre[:, None, None], after.mean(axis=(1, 2)) - centre
        covariance = np.nan_to_num(np.einsum("tlp,tlpi,tlpj->tij", weights, offsets, offsets), posinf=0, neginf=0)
        slopes = np.einsum("tij,tj->ti", np.linalg.pinv(covariance, 1e-9, hermitian=True), shift)
        distance = np.sqrt(np.einsum("ti,ti->t", slopes, shift))
        is_used = (distance > _LEAST_DISTANCE) & (distance < np.inf) & (np.arange(len(shift)) < len(shift) - 1)
        found = slopes, centre + shift / 2, (distance * (distance / 2 + 2))[:, None]
        return Twist(*(np.where(is_used[:, None], array, 0.0) for array in found))

    def log(self, xp: Any, states: Sequence[Array], axes: int = 2) -> Array:
        """Up to a constant for each step, which is 0 where it has no effect."""
        log = xp.minimum(((_joined(xp, states, axes) - self.centres) * self.slopes).sum(axis=-1), self.highest[..., 0])
        return xp.logaddexp(0.0, xp.where(log == log, log, 0.0)) - np.log(2)


def _joined(xp: Any, arrays: Sequence[Array], axes: int) -> Array:
    return xp.concatenate([array.reshape(*array.shape[:axes], -1).astype(float) for array in arrays], axis=-1)


class Guides(NamedTuple):
    opening: Tilt
    steps: Tilt
    twist: Twist | None
