"""Metropolis moves of a population of points. They need no gradients, so any model can take them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from butfor.inference.execution.sobol import power_of_two
from butfor.utils.workers import in_parallel

Target = Callable[[np.ndarray], np.ndarray]  # the log density of each column
Proposed = tuple[np.ndarray, np.ndarray]  # points, and the log of each one's Hastings ratio
_FOR_A_DIMENSION = 16  # points, with which a full covariance can be estimated
_CELLS_PER_PIECE, _LEAST_PIECE = 1 << 16, 128  # for one core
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
        if len(points) * _FOR_A_DIMENSION > points.shape[1]:
            return Guide(points.copy(), mean, scales, scales, 1 / scales)
        centred /= scales
        sizes, axes = np.linalg.eigh(centred @ centred.T / points.shape[1])
        sizes = np.sqrt(np.maximum(sizes, 1e-15))
        return Guide(points.copy(), mean, scales, scales * axes * sizes, (axes / sizes).T / scales.T)

    def pushed(self, white: np.ndarray) -> np.ndarray:
        return _times(self.root, white)

    def pulled_back(self, slopes: np.ndarray) -> np.ndarray:
        return _times(self.root if self.root.shape[1] == 1 else self.root.T, slopes)


def reach_of(jumps: np.ndarray, guide: Guide, accepted: np.ndarray) -> float:
    """The mean squared jump in standard deviations. Fresh draws would have about 2."""
    squares = np.mean((jumps[:, :_WATCHED] / guide.scales) ** 2, axis=0)
    return float(np.mean(np.where(accepted[:_WATCHED], np.minimum(squares, 2.0), 0.0)))


class Mover:
    """Moves points in one set of coordinates, favouring whichever kind of move has been going far."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.kinds = (_about_the_fit, _few_coordinates, _along_differences)
        self.steps = np.array([1.0, 0.5, 0.5])
        self.reach = np.array([2.0, 0.0, 0.0])
        self.count = 0

    def move(self, points: np.ndarray, target: Target, times: int) -> None:
        """Move the columns in place."""
        half = points.shape[1] // 2
        # Each half is moved with what the other says, as a proposal fitted to the movers would bias them.
        halves = (0, half, Guide.of(points[:, half:])), (half, points.shape[1], Guide.of(points[:, :half]))
        width = power_of_two(max(_CELLS_PER_PIECE // max(len(points), 1), _LEAST_PIECE))
        pieces = [
            (slice(at, min(at + width, end)), guide) for start, end, guide in halves for at in range(start, end, width)
        ]
        current = target(points)
        proposed, correction = np.empty_like(points), np.empty(points.shape[1])
        for _ in range(times):
            self.count += 1
            best = int(np.argmax(self.reach))
            is_trial = self.count % (3 if self.reach[best] < 0.2 else 8) == 0
            kind = int(self.random.integers(len(self.kinds))) if is_trial else best
            self._propose(kind, points, pieces, proposed, correction)
            found = target(proposed)
            with np.errstate(invalid="ignore"):
                accepted = -self.random.exponential(size=len(found)) < found - current + correction
            self.reach[kind] = reach_of(proposed[:, :_WATCHED] - points[:, :_WATCHED], halves[0][2], accepted)
            self.steps[kind] = np.clip(self.steps[kind] * np.exp(2 * (accepted.mean() - 0.27)), 1e-4, 1.0)
            np.copyto(points, np.where(accepted, proposed, points))
            current = np.where(accepted, found, current)

    def _propose(
        self,
        kind: int,
        points: np.ndarray,
        pieces: list[tuple[slice, Guide]],
        proposed: np.ndarray,
        correction: np.ndarray,
    ) -> None:
        """Fill the last two arrays. A large population is cut into more than its halves, which run on every core."""

        def fill(piece: tuple[slice, Guide], random: np.random.Generator) -> None:
            columns, guide = piece
            proposed[:, columns], correction[columns] = self.kinds[kind](
                random, points[:, columns], guide, self.steps[kind]
            )

        if len(pieces) > 2:
            list(in_parallel(lambda pair: fill(*pair), zip(pieces, self.random.spawn(len(pieces)), strict=True)))
        else:
            for piece in pieces:
                fill(piece, self.random)


def _about_the_fit(random: np.random.Generator, points: np.ndarray, guide: Guide, step: float) -> Proposed:
    """An autoregressive step that leaves a fitted Student t alone. A Gaussian would starve the target's tails."""
    dimensions, count = points.shape
    freedom = 2 + dimensions
    white = _times(guide.inverse, points - guide.mean)
    before = freedom / 2 + energy(white)
    moved = random.standard_normal(points.shape)
    moved *= step * np.sqrt(before / random.standard_gamma((freedom + dimensions) / 2, count))
    if step < 1:
        moved += np.sqrt(1 - step**2) * white
    correction = (freedom + dimensions) / 2 * np.log((freedom / 2 + energy(moved)) / before)
    return guide.mean + guide.pushed(moved), correction


def _few_coordinates(random: np.random.Generator, points: np.ndarray, guide: Guide, step: float) -> Proposed:
    """Some coordinates take steps of any size, which suits thresholds and seeds."""
    dimensions, count = points.shape
    proposed, columns = points.copy(), np.arange(count)
    sizes = 3 * 10.0 ** -random.exponential(0.6, count)
    for _ in range(max(round(step * dimensions / 4), 2)):
        rows = random.integers(dimensions, size=count)
        proposed[rows, columns] += sizes * guide.scales[rows, 0] * random.standard_normal(count)
    return proposed, np.zeros(count)


def _along_differences(random: np.random.Generator, points: np.ndarray, guide: Guide, step: float) -> Proposed:
    """A step along the difference of two other points, which follows ridges and crosses between modes."""
    count = points.shape[1]
    first, second = random.integers(guide.points.shape[1], size=(2, count))
    sizes = np.where(random.random(count) < 0.15, 1.0, step * 10.0 ** random.uniform(-1, 0.3, count))
    return points + sizes * (guide.points[:, first] - guide.points[:, second]), np.zeros(count)


def _times(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return matrix * points if matrix.shape[1] == 1 else matrix @ points


def energy(points: np.ndarray) -> np.ndarray:
    """Minus the standard normal log density of each column, up to a constant."""
    return 0.5 * np.einsum("dn,dn->n", points, points)
