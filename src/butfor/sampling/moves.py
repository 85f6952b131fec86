"""Metropolis moves of a population of noise vectors. They need no gradients, so any model can take them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_MOST_DENSE = 600  # dimensions for which a full covariance can be estimated


@dataclass
class Population:
    """Each column of `noise` is a unit. Its score is the log likelihood, the density order and the distance."""

    noise: np.ndarray
    score: np.ndarray

    def take(self, columns: np.ndarray) -> Population:
        return Population(self.noise[:, columns], self.score[:, columns])


class Mover:
    """Moves units under the prior times `exp(tilt(score))`, favouring whichever kind of move has been going far."""

    def __init__(self, score: Callable[[np.ndarray], np.ndarray], random: np.random.Generator) -> None:
        self.score, self.random = score, random
        self.kinds = (self._about_the_fit, self._few_coordinates, self._along_differences)
        self.steps = np.array([1.0, 1.0, 0.5])
        self.reach = np.array([3.0, 2.0, 1.0])

    def mix(self, population: Population, tilt: Callable[[np.ndarray], np.ndarray], most: int) -> None:
        """Move until the units have forgotten where they started, or no longer gain."""
        noise, half = population.noise, population.noise.shape[1] // 2
        # Each half is moved with what was learned from the other, as a proposal fitted to the movers would bias them.
        self._halves = slice(0, half), slice(half, None)
        self._guides = noise[:, half:].copy(), noise[:, :half].copy()
        self._fits = [_fit(guide) for guide in self._guides]
        start, level = _standardised(noise), _standardised(_level(population.score))
        memories = [1.0]
        for count in range(1, most + 1):
            kind = int(np.argmax(self.reach)) if count % 4 else (count // 4) % len(self.kinds)
            self._move(population, tilt, kind)
            of_place = np.einsum("dn,dn->d", start, _standardised(population.noise)) / noise.shape[1]
            of_level = float(np.mean(level * _standardised(_level(population.score))))
            if max(of_place.max(), of_level) < 0.25:
                return
            memories.append(float(of_place.mean()) + of_level)
            if count >= 12 and of_level < 0.25 and memories[-9] - memories[-1] < 0.01:
                return  # what is left is which mode a unit is in, and the weights see to that

    def _move(self, population: Population, tilt: Callable[[np.ndarray], np.ndarray], kind: int) -> None:
        noise = population.noise
        proposed, correction = np.empty_like(noise), np.empty(noise.shape[1])
        for side, columns in enumerate(self._halves):
            proposed[:, columns], correction[columns] = self.kinds[kind](noise[:, columns], side, self.steps[kind])
        score = self.score(proposed)
        with np.errstate(invalid="ignore"):
            gain = tilt(score) - tilt(population.score) + correction
        accepted = -self.random.exponential(size=len(gain)) < gain
        jumps = (proposed[:, :512] - noise[:, :512]) / (self._guides[0].std(axis=1, keepdims=True) + 1e-300)
        self.reach[kind] = np.mean(np.minimum(np.mean(jumps**2, axis=0), 2.0) * accepted[:512])
        self.steps[kind] = np.clip(self.steps[kind] * np.exp(1.5 * (accepted.mean() - 0.3)), 1e-4, 1.0)
        np.copyto(noise, proposed, where=accepted)
        np.copyto(population.score, score, where=accepted)

    def _about_the_fit(self, noise: np.ndarray, side: int, step: float) -> tuple[np.ndarray, np.ndarray]:
        """An autoregressive step that leaves a fitted Gaussian alone. At a full step it is a fresh draw from it."""
        mean, root, inverse = self._fits[side]
        white = _times(inverse, noise - mean)
        moved = np.sqrt(1 - step**2) * white + step * self.random.standard_normal(noise.shape)
        proposed = mean + _times(root, moved)
        return proposed, _energy(moved) - _energy(white) + _energy(noise) - _energy(proposed)

    def _few_coordinates(self, noise: np.ndarray, side: int, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Some coordinates take a step that leaves the prior alone, which suits thresholds and seeds."""
        dimensions, count = noise.shape
        proposed, columns = noise.copy(), np.arange(count)
        sizes = np.minimum(10.0 ** self.random.uniform(-2, 1.5, count), 1.0)
        for _ in range(max(round(step * dimensions / 4), 1)):
            rows = self.random.integers(dimensions, size=count)
            proposed[rows, columns] = np.sqrt(1 - sizes**2) * proposed[
                rows, columns
            ] + sizes * self.random.standard_normal(count)
        return proposed, np.zeros(count)

    def _along_differences(self, noise: np.ndarray, side: int, step: float) -> tuple[np.ndarray, np.ndarray]:
        """A step along the difference of two other units, which follows ridges and crosses between modes."""
        guide, count = self._guides[side], noise.shape[1]
        first, second = self.random.integers(guide.shape[1], size=(2, count))
        sizes = np.where(self.random.random(count) < 0.1, 1.0, step * 10.0 ** self.random.uniform(-1, 0.3, count))
        proposed = noise + sizes * (guide[:, first] - guide[:, second])
        return proposed, _energy(noise) - _energy(proposed)


def _fit(noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, a root of the covariance, and its inverse. With many dimensions the roots are columns of scales."""
    mean = noise.mean(axis=1, keepdims=True)
    centred = noise - mean
    scales = centred.std(axis=1, keepdims=True) + 1e-12
    if len(noise) > _MOST_DENSE:
        return mean, scales, 1 / scales
    centred /= scales
    sizes, axes = np.linalg.eigh(centred @ centred.T / noise.shape[1])
    sizes = np.sqrt(np.maximum(sizes, 1e-15))
    return mean, scales * axes * sizes, (axes / sizes).T / scales.T


def _times(matrix: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return matrix * noise if matrix.shape[1] == 1 else matrix @ noise


def _energy(noise: np.ndarray) -> np.ndarray:
    return 0.5 * np.einsum("dn,dn->n", noise, noise)


def _level(score: np.ndarray) -> np.ndarray:
    """What selection has been acting on: the distance while some units are impossible, then the likelihood."""
    return np.nan_to_num(score[2:3] if score[2].any() else score[0:1], posinf=0.0, neginf=0.0)


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=1, keepdims=True)
    sizes = np.sqrt(np.einsum("dn,dn->d", centred, centred) / rows.shape[1])[:, None]
    centred /= np.where(sizes > 1e-12 * np.abs(rows[:, :1]), sizes, np.inf)
    return centred
