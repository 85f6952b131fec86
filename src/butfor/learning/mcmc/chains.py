"""Runs MCMC chains. They warm up together, sharing a mass matrix and a step size, and then sample in parallel."""

from __future__ import annotations

import copy
import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from butfor.learning.mcmc import nuts, reparameterization
from butfor.learning.mcmc.density import Density
from butfor.learning.mcmc.mode_search import NEGLIGIBLE, PosteriorMode
from butfor.learning.mcmc.nuts import STATISTICS, Kernel, NUTSConfig, State, Transitions
from butfor.learning.mcmc.target import Target
from butfor.utils.progress import Progress
from butfor.utils.workers import Shared, aside, spread

_NEARLY_NORMAL = 0.1  # mean squared difference between white draws and their gradients
_WINDOWS = (30, 50, 100, 200)
_SCOUTS, _SCOUTED = 16, 20  # chains, and transitions of each
_MOST_HELD = 1 << 24  # numbers of latent variables, over all draws


@dataclass(frozen=True)
class ChainDraws:
    """Both have the shape (chains, draws, ...). The positions leave out the latent variables if those are many."""

    positions: np.ndarray
    statistics: np.ndarray

    def statistic(self, name: str) -> np.ndarray:
        return self.statistics[..., STATISTICS.index(name)]

    def then(self, later: ChainDraws) -> ChainDraws:
        width = min(self.positions.shape[2], later.positions.shape[2])
        positions = np.concatenate([self.positions[..., :width], later.positions[..., :width]], axis=1)
        return ChainDraws(positions, np.concatenate([self.statistics, later.statistics], axis=1))

    def thinned(self, count: int) -> ChainDraws:
        """Evenly spaced draws. One that stands for a divergent transition is marked as divergent."""
        starts = np.arange(count) * self.positions.shape[1] // count
        statistics = self.statistics[:, starts]
        statistics[..., STATISTICS.index("diverging")] = np.maximum.reduceat(self.statistic("diverging"), starts, 1)
        return ChainDraws(self.positions[:, starts], statistics)


def kept_width(target: Density, draws: int) -> int:
    return target.size if target.is_sum or draws * target.size <= _MOST_HELD else target.shared


class _Leg(NamedTuple):
    """One chain's part of a window or of the sampling. It keeps the transitions in `kept`, or else positions."""

    chain: int
    config: NUTSConfig
    state: State
    step_size: float
    random: np.random.Generator
    kept: np.ndarray | None
    width: int


def _walk(kernel: Kernel, bar: Progress, leg: _Leg) -> tuple[Transitions, np.ndarray, np.random.Generator]:
    """Also where the chain ends, and its generator there. The leg is left as it was, as a cluster may run it again."""
    config, state, step, random, runs = leg.config, leg.state, leg.step_size, copy.deepcopy(leg.random), []
    length = nuts.longest_run(len(state.white))
    for start in range(0, len(config.gains), length):
        own = config._replace(gains=config.gains[start : start + length])
        run = kernel.transitions(own, state, step, random, leg.chain)
        state, step = run.end, run.statistic("step_size")[-1]
        if leg.kept is None:
            run = Transitions(
                config.metric.position(run.draws)[:, : leg.width].copy(), np.empty(0), run.statistics.copy()
            )
        else:
            run = Transitions(*(part[np.isin(start + np.arange(len(own.gains)), leg.kept)] for part in run))
        runs.append(run)
        bar.advance(len(own.gains))
    return Transitions(*map(np.concatenate, zip(*runs, strict=True))), config.metric.position(state.white), random


class Chains:
    def __init__(
        self,
        target: Density,
        kernel: Kernel,
        modes: list[PosteriorMode],
        randoms: list[np.random.Generator],
        bar: Progress,
    ) -> None:
        self.target, self.modes, self.randoms, self.bar = target, modes, randoms, bar
        self._walk = Shared(functools.partial(_walk, kernel, bar))
        self.metric = modes[0].metric
        self.step_size = min(1.0, 1.5 * target.size**-0.25)
        self.positions = [self._start(modes[chain % len(modes)], random) for chain, random in enumerate(randoms)]
        self.scouts: list[np.ndarray] = []  # where each ended

    def _start(self, mode: PosteriorMode, random: np.random.Generator) -> np.ndarray:
        for reach in (1.5, 1.0, 0.3, 0.1):
            position = mode.metric.position(reach * random.standard_normal(self.target.size))
            if self.target.slope(position)[0] > mode.height - 20 - 10 * self.target.size:
                return position
        return mode.metric.centre

    def expect(self, count: int) -> None:
        """Tell the progress bar of more transitions in each chain."""
        self.bar.total = (self.bar.total or 0) + count * len(self.randoms)

    def settled(self) -> PosteriorMode:
        """The mode of one chain, with its latent variables let loose and the target's settings left alone."""
        for number, length in enumerate(_WINDOWS[:-1]):
            (run,) = self._adapt(length, 0.8, depth=7 + number)
            log_mass = _log_mass(run) + self.metric.log_volume
            self.metric = self.metric.refined(run.draws, run.gradients)
        return PosteriorMode(log_mass - self.metric.log_volume, self.metric)

    def warm_up(self, acceptance: float, patience: int) -> None:
        """Windows of growing length, each ending with a new metric. A nearly normal posterior needs only the first."""
        target = self.target
        with_latents = target if isinstance(target, Target) and target.size > target.shared else None
        if with_latents and patience == 1:
            self._scout(acceptance)
        for number, length in enumerate(_WINDOWS):
            draws, gradients, _ = map(
                np.concatenate, zip(*self._adapt(length * patience, acceptance, 7 + number), strict=True)
            )
            mismatch = np.mean((draws - gradients) ** 2, axis=0)
            if patience == 1 and mismatch.mean() < _NEARLY_NORMAL and mismatch.max() < 5 * _NEARLY_NORMAL:
                break
            self.metric = self.metric.refined(draws, gradients, are_spread_out=number >= 2)
            if with_latents and number < 2:
                self._recentre(with_latents)
        else:
            self._adapt(50 * patience, acceptance)

    def _scout(self, acceptance: float) -> None:
        """The search for modes held the latent variables still. So many short chains run, and the most unlike go on."""
        scouts = copy.copy(self)
        scouts.randoms = self.randoms[0].spawn(_SCOUTS)
        scouts.positions = [self._start(mode, own) for mode, own in zip(itertools.cycle(self.modes), scouts.randoms)]
        scouts._adapt(_SCOUTED, acceptance, depth=6)
        ends, chosen = np.array(scouts.positions)[:, : self.target.shared], [0]
        distances = cdist(*[ends / (ends.std(axis=0) + 1e-300)] * 2)
        while len(chosen) < len(self.randoms):
            chosen.append(int(distances[chosen].min(axis=0).argmax()))
        self.positions, self.step_size = [scouts.positions[at] for at in chosen], scouts.step_size
        self.scouts = scouts.positions

    def _recentre(self, target: Target) -> None:
        count = len(self.positions)
        moved = reparameterization.recentre(target, [*self.positions, *self.scouts], self.randoms[0], True, count)
        self.positions, self.scouts = moved[:count], moved[count:]
        centre, scales = np.mean(self.positions, axis=0), self.metric.scales.copy()
        for slot, span in target.spans.items():
            if slot.study and slot.unknown.placing:
                scales[span.start - target.dense : span.stop - target.dense] = 1
        self.metric = self.metric._replace(centre=centre, scales=scales)

    def _adapt(self, count: int, acceptance: float, depth: int = nuts.MOST_DEPTH) -> list[Transitions]:
        """Tune the step size, and return the last two thirds of the way."""
        self.expect(count)
        gains = np.maximum(3 / (2 + np.arange(count)) ** 0.75, 0.15)
        stride = -(-count * len(self.randoms) * self.target.size // _MOST_HELD)
        kept = np.arange(count)[count // 3 :: stride]
        runs = self._run(gains, acceptance, depth, kept=kept)
        runs = self._without_strays(runs)
        self.step_size = float(np.exp(np.median([np.log(run.statistic("step_size")).mean() for run in runs])))
        return runs

    def _without_strays(self, runs: list[Transitions]) -> list[Transitions]:
        """A chain that is caught where the posterior has next to no mass moves to where the best one is."""
        masses = np.array([_log_mass(run) for run in runs])
        doubts = np.array([run.statistic("lp").std() for run in runs])
        best = int(masses.argmax())
        is_stray = masses < masses[best] - NEGLIGIBLE - 2 * doubts[best]
        self.positions = [self.positions[best if stray else chain] for chain, stray in enumerate(is_stray)]
        return [run for run, stray in zip(runs, is_stray, strict=True) if not stray]

    def sample(self, count: int) -> ChainDraws:
        width = kept_width(self.target, count * len(self.randoms))
        runs = self._run(np.zeros(count), 0.0, nuts.MOST_DEPTH, width=width)
        return ChainDraws(np.stack([run.draws for run in runs]), np.stack([run.statistics for run in runs]))

    def _run(
        self, gains: np.ndarray, acceptance: float, depth: int, kept: np.ndarray | None = None, width: int = 0
    ) -> list[Transitions]:
        config = NUTSConfig(self.target.settings, self.metric, gains, acceptance, depth)
        legs = [
            _Leg(chain, config, State.at(position, self.target, self.metric), self.step_size, random, kept, width)
            for chain, (position, random) in enumerate(zip(self.positions, self.randoms, strict=True))
        ]
        done = self.bar.done + len(legs) * len(gains)
        walked = spread(self._walk, legs) if len(legs) > 1 else [aside(self._walk, *legs)]
        runs, self.positions, self.randoms = map(list, zip(*walked, strict=True))
        self.bar.advance(done - self.bar.done)  # which a cluster's workers could not
        return runs


def _log_mass(run: Transitions) -> float:
    """Of the region that a run is in, up to a constant: its height, and its width as the gradients tell it."""
    widths = -0.5 * np.log(np.maximum(np.mean(run.gradients**2, axis=0), 1e-20))
    return float(run.statistic("lp").mean() + widths.sum())
