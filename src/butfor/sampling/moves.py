"""Metropolis moves of a population of points. They need no gradients, so any model can take them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Target = Callable[[np.ndarray], np.ndarray]  # the log density of each column
_MOST_DENSE = 600  # dimensions for which a full covariance can be estimated
_WATCHED = 512  # points by which a move is judged


@dataclass(frozen=True)
class Guide:
    """What one half of the population says of the target: its points, with their mean and covariance."""

    points: np.ndarray
    mean: np.ndarray
    scales: np.ndarray
    root: np.ndarray  # of the covariance; a column of scales where there are too many dimensions
    inverse: np.ndarray

    @staticmethod
    def of(points: np.ndarray) -> Guide:
        mean = points.mean(axis=1, keepdims=True)
        centred = points - mean
        scales = np.sqrt(np.einsum("dn,dn->d", centred, centred) / points.shape[1])[:, None] + 1e-12
        if len(points) > _MOST_DENSE:
            return Guide(points.copy(), mean, scales, scales, 1 / scales)
        centred /= scales
        sizes, axes = np.linalg.eigh(centred @ centred.T / points.shape[1])
        sizes = np.sqrt(np.maximum(sizes, 1e-15))
        return Guide(points.copy(), mean, scales, scales * axes * sizes, (axes / sizes).T / scales.T)


class Mover:
    """Moves points in one set of coordinates, favouring whichever kind of move has been going far."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.kinds = (self._about_the_fit, self._few_coordinates, self._along_differences)
        self.steps = np.array([1.0, 0.5, 0.5])
        self.reach = np.array([2.0, 0.0, 0.0])
        self.count = 0

    def move(self, points: np.ndarray, target: Target, times: int) -> None:
        """Move the columns in place."""
        half = points.shape[1] // 2
        # Each half is moved with what the other says, as a proposal fitted to the movers would bias them.
        halves = (slice(0, half), Guide.of(points[:, half:])), (slice(half, None), Guide.of(points[:, :half]))
        current = target(points)
        proposed, correction = np.empty_like(points), np.empty(points.shape[1])
        for _ in range(times):
            self.count += 1
            best = int(np.argmax(self.reach))
            is_trial = self.count % (3 if self.reach[best] < 0.2 else 8) == 0
            kind = int(self.random.integers(len(self.kinds))) if is_trial else best
            for columns, guide in halves:
                proposed[:, columns], correction[columns] = self.kinds[kind](
                    points[:, columns], guide, self.steps[kind]
                )
            found = target(proposed)
            with np.errstate(invalid="ignore"):
                accepted = -self.random.exponential(size=len(found)) < found - current + correction
            jumps = (proposed[:, :_WATCHED] - points[:, :_WATCHED]) / halves[0][1].scales
            self.reach[kind] = np.mean(np.minimum(np.mean(jumps**2, axis=0), 2.0) * accepted[:_WATCHED])
            self.steps[kind] = np.clip(self.steps[kind] * np.exp(2 * (accepted.mean() - 0.27)), 1e-4, 1.0)
            np.copyto(points, np.where(accepted, proposed, points))
            current = np.where(accepted, found, current)

    def _about_the_fit(self, points: np.ndarray, guide: Guide, step: float) -> tuple[np.ndarray, np.ndarray]:
        """An autoregressive step that leaves a fitted Student t alone. A Gaussian would starve the target's tails."""
        dimensions, count = points.shape
        freedom = 2 + dimensions
        white = _times(guide.inverse, points - guide.mean)
        before = freedom / 2 + energy(white)
        moved = self.random.standard_normal(points.shape)
        moved *= step * np.sqrt(before / self.random.standard_gamma((freedom + dimensions) / 2, count))
        if step < 1:
            moved += np.sqrt(1 - step**2) * white
        correction = (freedom + dimensions) / 2 * np.log((freedom / 2 + energy(moved)) / before)
        return guide.mean + _times(guide.root, moved), correction

    def _few_coordinates(self, points: np.ndarray, guide: Guide, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Some coordinates take steps of any size, which suits thresholds and seeds."""
        dimensions, count = points.shape
        proposed, columns = points.copy(), np.arange(count)
        sizes = 3 * 10.0 ** -self.random.exponential(0.6, count)
        for _ in range(max(round(step * dimensions / 4), 2)):
            rows = self.random.integers(dimensions, size=count)
            proposed[rows, columns] += sizes * guide.scales[rows, 0] * self.random.standard_normal(count)
        return proposed, np.zeros(count)

    def _along_differences(self, points: np.ndarray, guide: Guide, step: float) -> tuple[np.ndarray, np.ndarray]:
        """A step along the difference of two other points, which follows ridges and crosses between modes."""
        count = points.shape[1]
        first, second = self.random.integers(guide.points.shape[1], size=(2, count))
        sizes = np.where(self.random.random(count) < 0.15, 1.0, step * 10.0 ** self.random.uniform(-1, 0.3, count))
        return points + sizes * (guide.points[:, first] - guide.points[:, second]), np.zeros(count)


def _times(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return matrix * points if matrix.shape[1] == 1 else matrix @ points


def energy(points: np.ndarray) -> np.ndarray:
    """Minus the standard normal log density of each column, up to a constant."""
    return 0.5 * np.einsum("dn,dn->n", points, points)
