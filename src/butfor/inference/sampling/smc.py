"""A sequential Monte Carlo sampler (Del Moral, Doucet and Jasra, 2006) over the noise that evidence bears on.

Units first close in on the hard constraints, level by level, and then take on the likelihood by tempering. They live
on islands that never exchange units, so the islands' disagreement is the standard error. An island's weight is its
estimate of the evidence's probability, which keeps the pooled answer consistent however small the islands are.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from butfor.inference.execution.sobol import power_of_two
from butfor.inference.parts import GROUPS
from butfor.inference.problem import ImpossibleEvidenceError
from butfor.inference.proposals.proposal import Proposal
from butfor.inference.sampling.rejuvenation import Mixer, Tilt
from butfor.utils.errors import ButforError

_KEPT = 0.55  # of the effective units, at each temperature
_MOST_STAGES = 1500  # each keeps a fixed share of the units, so these reach chances below 1e-300
_MOST_STALLS = 3  # stages in a row that bring no unit nearer: the evidence is then taken for impossible
_MOST_UNMIXED = 2  # stages in a row
_LEAST_ISLANDS = 10  # effective ones
_MANY_DIMENSIONS = 100  # from twice so many the islands shrink, as a stage would take too long
EFFORTS = ((256, 25), (512, 100))  # units on an island, and rounds of moves in a stage
OnStage = Callable[[], None] | None


class CollapseError(ButforError):
    def __init__(self) -> None:
        super().__init__(
            "The evidence is too sharp for the sampler: even with SMC the answer would rest on a handful of units.",
            "Observe fewer variables, give very precise measurements more noise, or fix latent causes with `do`.",
        )


class Islands:
    def __init__(self, proposal: Proposal, effort: int, random: np.random.Generator, on_stage: OnStage = None) -> None:
        self.proposal, self.effort, self.random, self.on_stage = proposal, effort, random, on_stage
        self.mixer = Mixer(proposal.weight, random)
        self.size, self.most_rounds = EFFORTS[effort]
        self.size //= int(np.clip(power_of_two(self.mixer.dimensions // _MANY_DIMENSIONS), 1, 8))
        self.noise = random.standard_normal((self.mixer.dimensions, GROUPS * self.size))
        self.score = self.mixer.score(self.noise)
        self.log_evidence = np.zeros(GROUPS)
        self.order = np.inf
        self.stages = self.unmixed = 0

    def satisfy(self, must_mix: bool = True) -> None:
        """Bring every unit to where the evidence is possible."""
        stalls = 0
        while (distance := self.score[2]).any():
            worst = float(distance.max())
            nearer = distance[distance < worst * (1 - 1e-9)]
            stalls = 0 if len(nearer) else stalls + 1
            if stalls > _MOST_STALLS or self.stages >= _MOST_STAGES or not len(self.noise):
                raise ImpossibleEvidenceError(sampled=True)
            level = min(float(np.quantile(distance, 0.3, method="lower")), nearer.max()) if len(nearer) else worst
            self._advance(np.where(distance <= level, 0.0, -np.inf), _within(level))
            if must_mix and self.unmixed > _MOST_UNMIXED:
                self.satisfy(must_mix=False)  # impossible evidence is the likelier cause, and the better message
                raise CollapseError
        self.order = float(self.score[1].min())
        if (self.score[1] > self.order).any():
            self._advance(np.where(self.score[1] == self.order, 0.0, -np.inf), self._tilt(0.0))

    def temper(self) -> None:
        heat = 0.0
        while heat < 1:
            logs = self.score[0]
            step = _longest_step(logs - logs.max(), 1 - heat)
            heat = 1.0 if step >= 1 - heat else heat + step
            self._advance(step * logs, self._tilt(heat), heat)
            if self.unmixed > _MOST_UNMIXED or self.stages > _MOST_STAGES:
                raise CollapseError
        shares = np.exp(self.log_evidence - np.logaddexp.reduce(self.log_evidence))
        if self.unmixed or 1 / (shares @ shares) < _LEAST_ISLANDS:
            raise CollapseError

    def sweeps(self) -> Iterator[np.ndarray]:
        """Populations of all the proposal's noise, each nearly independent of the last."""
        sources, moved = self.proposal.sources, set(self.mixer.sources)
        is_moved = np.repeat([source in moved for source in sources], [source.size for source in sources])
        while True:
            self.mixer.mix(self.noise, self._tilt(1.0), 1.0, self.most_rounds)
            noise = np.empty((len(is_moved), GROUPS * self.size))
            noise[is_moved] = self.noise
            noise[~is_moved] = self.random.standard_normal((np.count_nonzero(~is_moved), noise.shape[1]))
            yield noise

    def _tilt(self, heat: float) -> Tilt:
        def tilt(score: np.ndarray) -> np.ndarray:
            allowed = (score[2] == 0) & (score[1] == self.order)
            return np.multiply(heat, score[0], out=np.full(len(allowed), -np.inf), where=allowed)

        return tilt

    def _advance(self, logs: np.ndarray, tilt: Tilt, heat: float = 0.0) -> None:
        """Reweigh, resample within each island, and move."""
        self.stages += 1
        if self.on_stage:
            self.on_stage()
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
        self.noise = self.noise.take(columns.ravel(), axis=1)
        self.score, mixed = self.mixer.mix(
            self.noise, tilt, heat, self.most_rounds if self.unmixed <= _MOST_UNMIXED else 3
        )
        self.unmixed = 0 if mixed and self.unmixed <= _MOST_UNMIXED else self.unmixed + 1


def settled_islands(
    proposal: Proposal, random: np.random.Generator, least_effort: int, on_stage: OnStage = None
) -> Islands:
    """Islands that follow the noise's distribution given the evidence."""
    for effort in range(least_effort, len(EFFORTS)):
        with contextlib.suppress(CollapseError):
            islands = Islands(proposal, effort, random, on_stage)
            islands.satisfy()
            islands.temper()
            return islands
    raise CollapseError


def require_possible(proposal: Proposal, random: np.random.Generator) -> None:
    Islands(proposal, 0, random).satisfy(must_mix=False)


def _within(level: float) -> Tilt:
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
