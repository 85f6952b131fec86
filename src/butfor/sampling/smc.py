"""Sequential Monte Carlo over the noise that evidence bears on.

Units first close in on the hard constraints, level by level, and then take on the likelihood by tempering. They live
on islands that never exchange units, so the islands' disagreement is the standard error. An island's weight is its
estimate of the evidence's probability, which keeps the pooled answer consistent however small the islands are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from butfor.errors import ButforError
from butfor.evidence.problem import ImpossibleEvidenceError
from butfor.sampling.moves import Mover, Population
from butfor.sampling.proposal import Proposal
from butfor.sampling.running import Runner
from butfor.sampling.tallies import GROUPS
from butfor.terms.chance import noises

_KEPT = 0.7  # of the effective units, at each temperature
_MOST_STAGES = 1500
_MOST_MOVES = 60
_MOST_STALLS = 3
_ISLAND_SIZES = (256, 1024)
_LEAST_ISLANDS = 10  # effective ones


class CollapseError(ButforError):
    def __init__(self) -> None:
        super().__init__(
            "The evidence is too sharp for the sampler: even with SMC the answer would rest on a handful of units.",
            "Observe fewer variables, give very precise measurements more noise, or fix hidden causes with `do`.",
        )


class Islands:
    def __init__(self, proposal: Proposal, size: int, random: np.random.Generator) -> None:
        self.proposal, self.size, self.random = proposal, size, random
        self.sources = noises(proposal.weight)
        self._scorer = Runner(proposal.weight, self.sources)
        self.mover = Mover(self._score, random)
        noise = random.standard_normal((self._scorer.dimensions, GROUPS * size))
        self.population = Population(noise, self._score(noise))
        self.log_evidence = np.zeros(GROUPS)
        self.order = np.inf
        self.stages = 0

    def _score(self, noise: np.ndarray) -> np.ndarray:
        log, _, distance = score = np.array(self._scorer.on(noise), float)
        # Units whose likelihood is undefined are kept, at a low one, for the checks to find.
        log[~(log < np.inf)] = 0.0
        distance[np.isnan(distance)] = np.inf
        distance[:] = np.where(log == -np.inf, np.maximum(distance, 1e-300), 0.0)
        return score

    def satisfy(self) -> None:
        """Bring every unit to where the evidence is possible."""
        stalls = 0
        while (distance := self.population.score[2]).any():
            lower = distance[distance < distance.max()]
            level = min(float(np.quantile(distance, 0.4, method="lower")), lower.max(initial=-1.0))
            gained = level == 0 or 0 < level < distance.max() * (1 - 1e-9) or (np.isinf(distance.max()) and level > 0)
            stalls = 0 if gained else stalls + 1
            if stalls > _MOST_STALLS or not len(self.population.noise):
                raise ImpossibleEvidenceError(sampled=True)
            level = level if gained else float(distance.max())
            self._advance(np.where(distance <= level, 0.0, -np.inf), _within(level), sampled_out=True)
        self.order = float(self.population.score[1].min())
        if (self.population.score[1] > self.order).any():
            self._advance(np.where(self.population.score[1] == self.order, 0.0, -np.inf), self._tilt(0.0))

    def temper(self) -> None:
        heat = 0.0
        while heat < 1:
            logs = self.population.score[0]
            step = _longest_step(logs - logs.max(), 1 - heat)
            heat = 1.0 if step >= 1 - heat else heat + step
            self._advance(step * logs, self._tilt(heat))

    @property
    def is_sound(self) -> bool:
        shares = np.exp(self.log_evidence - np.logaddexp.reduce(self.log_evidence))
        return 1 / (shares @ shares) >= _LEAST_ISLANDS

    def sweeps(self) -> Iterator[np.ndarray]:
        """Populations of all the proposal's noise, each nearly independent of the last."""
        sources = self.proposal.sources
        moved = set(self.sources)
        is_moved = np.repeat([source in moved for source in sources], [s.size for s in sources])
        while True:
            noise = np.empty((len(is_moved), GROUPS * self.size))
            noise[is_moved] = self.population.noise
            noise[~is_moved] = self.random.standard_normal((np.count_nonzero(~is_moved), noise.shape[1]))
            yield noise
            self.mover.mix(self.population, self._tilt(1.0), _MOST_MOVES)

    def _tilt(self, heat: float) -> Callable[[np.ndarray], np.ndarray]:
        return lambda score: np.where((score[2] == 0) & (score[1] == self.order), heat * score[0], -np.inf)

    def _advance(self, logs: np.ndarray, tilt: Callable[[np.ndarray], np.ndarray], sampled_out: bool = False) -> None:
        """Reweigh, resample within each island, and move."""
        self.stages += 1
        if self.stages > _MOST_STAGES:
            raise ImpossibleEvidenceError(sampled=True) if sampled_out else CollapseError()
        logs = logs.reshape(GROUPS, self.size)
        tops = logs.max(axis=1)
        (alive,) = np.nonzero(tops > -np.inf)
        columns = np.empty((GROUPS, self.size), np.intp)
        for island in range(GROUPS):
            source = island if tops[island] > -np.inf else self.random.choice(alive)  # a dead island counts for nothing
            totals = np.cumsum(np.exp(logs[source] - tops[source]))
            spots = (np.arange(self.size) + self.random.random()) * (totals[-1] / self.size)
            columns[island] = source * self.size + np.minimum(np.searchsorted(totals, spots), self.size - 1)
            self.log_evidence[island] += tops[island] + np.log(totals[-1] / self.size)
        self.population = self.population.take(columns.ravel())
        self.mover.mix(self.population, tilt, _MOST_MOVES)


def settled_islands(proposal: Proposal, random: np.random.Generator, at_least: int = 0) -> Islands:
    """Islands that follow the noise's law given the evidence."""
    for size in _ISLAND_SIZES:
        if size >= at_least:
            islands = Islands(proposal, size, random)
            islands.satisfy()
            islands.temper()
            if islands.is_sound:
                return islands
    raise CollapseError


def require_possible(proposal: Proposal, random: np.random.Generator) -> None:
    Islands(proposal, _ISLAND_SIZES[0], random).satisfy()


def _within(level: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda score: np.where(score[2] <= level, 0.0, -np.inf)


def _longest_step(logs: np.ndarray, most: float) -> float:
    """The largest rise in temperature that keeps enough effective units."""

    def keeps_enough(step: float) -> bool:
        weights = np.exp(step * logs)
        return bool(weights.sum() ** 2 >= _KEPT * len(logs) * (weights @ weights))

    if keeps_enough(most):
        return most
    low, high = -700.0, float(np.log(most))
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps_enough(np.exp(middle)) else (low, middle)
    return float(np.exp(low))
