"""Moving a population until it has forgotten where it started, and knowing when it has not."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from butfor.core.terms.noise_terms import cut, noises, unseeded_noises
from butfor.inference.abduction.weights import Likelihood
from butfor.inference.execution.gradients import Differentiable
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.sampling.centred_moves import Centring
from butfor.inference.sampling.hamiltonian import Hamiltonian
from butfor.inference.sampling.metropolis import Mover, Target, energy
from butfor.inference.sampling.numpy_runner import Runner
from butfor.utils.workers import in_parallel

Tilt = Callable[[np.ndarray], np.ndarray]  # from scores to the log of what multiplies the prior
_WORTH_SLOPES = 8  # dimensions, below which moves without a gradient go as far
_COST_OF_A_SLOPE, _FAR_ENOUGH = 3, 0.8  # in values; and a reach beside which no other move is needed
_NUMBERS_AT_ONCE = 1 << 22  # of all the steps of a program, which a gradient keeps
_WATCHED = 1024  # units whose ranks are followed
_FORGOTTEN = 0.6  # of the mean squared change in rank that fresh draws would have
_WITHIN_A_MODE = 0.15  # the least that moving within one of a few separate modes gives


class Mixer:
    """A unit's score is its log likelihood, that likelihood's order, and its distance from being possible."""

    def __init__(self, weight: Likelihood, random: np.random.Generator) -> None:
        self.random = random
        self.sources, unseeded = noises(weight), set(unseeded_noises(weight))
        self._scorer = Runner(weight, self.sources)
        self.dimensions = self._scorer.dimensions
        self._centring = Centring(weight, self.sources)
        self._by_noise, self._by_value = Mover(random), Mover(random)
        self._gradient = Differentiable(weight.log, self.sources)
        is_smooth = self._gradient.is_smooth & np.array(
            [s in unseeded for s in self.sources for _ in range(s.size)], bool
        )
        has_slopes = is_smooth.sum() >= _WORTH_SLOPES and self._gradient.is_cheap
        self._by_slopes = Hamiltonian(is_smooth, random) if has_slopes else None
        self._rough, self._by_jumps = np.flatnonzero(~is_smooth), Mover(random)
        self._rounds = 0

    def score(self, noise: np.ndarray) -> np.ndarray:
        return _tidied(np.array(self._scorer.in_pieces(noise), float))

    def mix(self, noise: np.ndarray, tilt: Tilt, heat: float, most_rounds: int) -> tuple[np.ndarray, bool]:
        """Move the units in place. Returns their scores, and if they mixed. The tilt has a `heat` of the likelihood."""
        watched = self.random.choice(noise.shape[1], _WATCHED, replace=False)
        start = self._features(noise[:, watched])
        ladder = np.sort(start, axis=1)
        first = _ranks(ladder, start)
        spread = 2 * first.var(axis=1)
        history: list[np.ndarray] = []
        mixed = False
        while not mixed and len(history) < most_rounds:
            self._round(noise, tilt, heat, min(2 + len(history), 6))
            change = np.mean((_ranks(ladder, self._features(noise[:, watched])) - first) ** 2, axis=1)
            history.append(np.divide(change, spread, out=np.ones(len(change)), where=spread > 0.01))
            # A feature that has stopped gaining is one that says which mode a unit is in, and weights see to that.
            now, before = history[-1], history[len(history) // 2 - 1]
            settled = (len(history) >= 4) & (now > _WITHIN_A_MODE) & (now < 1.2 * before)
            mixed = bool(((now > _FORGOTTEN) | settled).all())
        return self.score(noise), mixed

    def _features(self, noise: np.ndarray) -> np.ndarray:
        log, _, distance = self.score(noise)
        return np.vstack([noise, np.nan_to_num(log), np.nan_to_num(distance)])

    def _round(self, noise: np.ndarray, tilt: Tilt, heat: float, moves: int) -> None:
        """Some moves in each set of coordinates; a set that has been doing far worse only gets an occasional turn."""

        def target(points: np.ndarray) -> np.ndarray:
            return tilt(self.score(points)) - energy(points)

        self._rounds += 1
        by_noise, by_value = self._by_noise.reach.max(), self._by_value.reach.max()
        if (by_slopes := self._by_slopes) and heat:
            rate = by_slopes.reach / (_COST_OF_A_SLOPE * by_slopes.steps)
            if (
                self._rounds % 4 == 1
                or by_slopes.reach > _FAR_ENOUGH
                or 1.5 * rate > max(by_noise, by_value * self._centring.is_useful)
            ):
                by_slopes.move(noise, target, lambda points: heat * self._slopes(points) - points)
            if by_slopes.reach > _FAR_ENOUGH and not self._centring.is_held.any():
                return self._move_rough(noise, target, moves)
        every = self._rounds % 4 == 1 or self._centring.is_held.any()
        if not self._centring.is_useful or every or by_noise > by_value / 4:
            self._by_noise.move(noise, target, moves)
        if self._centring.is_useful and (every or by_value > 1.2 * by_noise or by_noise < 0.1):
            self._move_values(noise, tilt, moves)

    def _slopes(self, noise: np.ndarray) -> np.ndarray:
        shapes, step = self._scorer.shapes, power_of_two(max(_NUMBERS_AT_ONCE // self._gradient.cost, 256))
        pieces = (cut(noise[:, start : start + step], shapes) for start in range(0, noise.shape[1], step))
        return np.concatenate([slopes for _, slopes in in_parallel(self._gradient.with_slopes, pieces)]).T

    def _move_rough(self, noise: np.ndarray, target: Target, moves: int) -> None:
        """The elements in which there is no slope, with the others held."""

        def of_rough(points: np.ndarray) -> np.ndarray:
            noise[self._rough] = points
            return target(noise)

        if len(points := noise[self._rough]):
            self._by_jumps.move(points, of_rough, moves)
            noise[self._rough] = points

    def _move_values(self, noise: np.ndarray, tilt: Tilt, moves: int) -> None:
        centring, free = self._centring, ~self._centring.is_held
        coordinates = centring.coordinates(noise)
        usable = np.isfinite(coordinates).all(axis=0)  # a value can round to the end of its range
        if not free.any() or usable.mean() < 0.5:
            return
        coordinates[:, ~usable] = coordinates[:, [usable.argmax()]]

        def target(points: np.ndarray) -> np.ndarray:
            coordinates[free] = points
            score = centring.score(coordinates)
            with np.errstate(invalid="ignore"):
                return np.nan_to_num(tilt(_tidied(score[:3])) + score[3], nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

        points = coordinates[free]
        self._by_value.move(points, target, moves)
        coordinates[free] = points
        moved = centring.noise(coordinates, self.random)
        usable &= np.isfinite(moved).all(axis=0) & (tilt(self.score(moved)) > -np.inf)
        noise[:, usable] = moved[:, usable]


def _tidied(score: np.ndarray) -> np.ndarray:
    log, _, distance = score
    log[~(log < np.inf)] = 0.0  # units whose likelihood is undefined are kept, for the checks to find
    distance[:] = np.where(log == -np.inf, np.maximum(np.nan_to_num(distance, nan=np.inf, posinf=np.inf), 1e-300), 0.0)
    return score


def _ranks(ladder: np.ndarray, rows: np.ndarray) -> np.ndarray:
    ranks = np.empty(rows.shape)
    for own, steps, row, order in zip(ranks, ladder, rows, rows.argsort(axis=1), strict=True):
        own[order] = steps.searchsorted(row[order])  # several times quicker for keys in order
    return ranks / ladder.shape[1]
