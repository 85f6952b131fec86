"""Means, draws and the marginal likelihood of one row, from its smoothed paths.

Each line is a Markov chain of its own, so their spread is the error. Under a posterior, each has its own draws.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import logsumexp, softmax

from butfor.core.terms.input_leaves import Cell, Parameter
from butfor.core.terms.noise_terms import cut
from butfor.core.terms.term import Term
from butfor.inference.batch import Batch, Selection
from butfor.inference.execution.tiles import Tile
from butfor.inference.options import Precision
from butfor.inference.parts import DRAWS_FOR_SPREAD, GROUPS, Effort, Part
from butfor.inference.problem import not_a_number
from butfor.inference.proposals.streams import Stream
from butfor.inference.proposals.weighing import Weighing
from butfor.inference.sampling.accumulators import Layout
from butfor.inference.sampling.importance_sampling import moments
from butfor.inference.sampling.pseudo_marginal import MOST_DIMENSIONS, PseudoMarginal, Walk
from butfor.inference.sampling.runs import GOLDEN, Sampled, Totals
from butfor.inference.sampling.stopping import NEAR_ENOUGH, Limits, shortfalls, until_precise
from butfor.inference.state_space.feynman_kac import Lines
from butfor.inference.state_space.particle_filter import ParticleFilter, Sweep
from butfor.inference.state_space.particle_smoother import FEWEST_PARTICLES, MOST_WORK, DeclinedError, Smoother
from butfor.inference.state_space.smoothed_problem import SmoothedProblem
from butfor.utils.progress import Progress

_USUAL_WORK, _WORK_FOR_ATOL = 1 << 26, 1 << 32  # particles times steps, in all rows: some seconds, and some minutes
_TRIAL, _WORTH_COMPILING = 8, 1000  # lines, and the steps of one run
_WEAK = 2.0  # the log of the share of samples that importance sampling wastes, under which that is the better method
_LEAST_ACCEPTED, _FORGETTING = 0.1, 6  # and how many moves a chain is expected to make before its point is used
_REPEATS = 0.1  # the chance that a draw shares a step with any other
_FOR_EVIDENCE, _BLOCK_VARIANCE = (8, 1024), 0.25  # lines and particles; and that of a stretch's log likelihood
_FOR_MIXED_EVIDENCE, _WORST_MIXED_ERROR = (256, 256), 0.3  # past which a few lines make all of the mean


class RowSmoother:
    def __init__(self, problem: SmoothedProblem, row: Batch, seed: int, rows: int = 1) -> None:
        self.problem, self.row, self.rows, self.seed = problem, row, rows, (seed, Stream.SMC, row.first)
        self.has_parameters = row.depth > 1 and any(isinstance(leaf.op, Parameter) for leaf in problem.known)
        self.length = sum(model.path.length for model in problem.models)
        self.cost = sum(model.cost for model in problem.models)
        self.smoothers = [Smoother(one, (*self.seed, 1 + at)) for at, one in enumerate(problem.models)]
        self.random, self.size = np.random.default_rng([*self.seed, 0]), sum(leaf.size for leaf in problem.outer)
        self._draws, self._filtered, self._sweeps = np.zeros(1, int), 0, list[Sweep]()
        self._sampler: PseudoMarginal | None = None
        self._walk: Walk | None = None
        self._acceptance = 1.0

    @property
    def work(self) -> int:
        return self._filtered + sum(smoother.work for smoother in self.smoothers)

    def is_weak(self) -> bool:
        """Whether the evidence says so little of the path that importance sampling will do."""
        draws, is_long = self.spread_draws(_TRIAL, 0), self.length > _WORTH_COMPILING
        lines = self._lines(draws, self.random.standard_normal((_TRIAL, self.size)))
        sweeps = [
            ParticleFilter(one, FEWEST_PARTICLES, None, is_long).run(lines, _TRIAL, self._seed())
            for one in self.problem.models
        ]
        is_alive = np.isfinite(sum(sweep.logs.sum(axis=0) for sweep in sweeps))
        return bool(is_alive.all() and -sum(np.log(sweep.efficiency).sum() for sweep in sweeps) < _WEAK * _TRIAL)

    def outputs(self, draws: np.ndarray, most: float = math.inf, is_again: bool = False) -> list[np.ndarray]:
        """Those of some paths under each of these draws, with the axes (draws, paths, ...)."""
        is_again = (is_again or not self.has_parameters) and len(draws) == len(self._draws) and bool(self._sweeps)
        self._draws = draws
        lines = self._lines(draws, self._outer(is_again) if self.size else np.zeros((len(draws), 0)))
        if is_again and not self.size:
            self._sweeps = [one.sweep(lines, len(draws), self._sweeps.pop(0)) for one in self.smoothers]
        else:
            self._sweeps = [one.settled(lines, len(draws)) for one in self.smoothers]
        count = int(min(most, *(sweep.paths.count for sweep in self._sweeps)))
        return self.problem.outputs(lines, [sweep.paths for sweep in self._sweeps], count, self.random)

    def draws(self, chosen: np.ndarray) -> list[np.ndarray]:
        """One under each of these draws of the parameters. Paths share a line only as far as they seldom meet."""
        found, done, most = [], 0, 1
        with Progress("Smoothing", len(chosen)) as bar:
            while done < len(chosen):
                arrays = self.outputs(np.resize(chosen[done : done + GROUPS], GROUPS), most)
                found.append([array.reshape(-1, *array.shape[2:]) for array in arrays])
                done += (count := GROUPS * arrays[0].shape[1])
                if not self.has_parameters and not self.size:
                    most = 1 + int(_REPEATS / max(max(sweep.overlap.mean() for sweep in self._sweeps), 1e-3))
                bar.advance(count)
        order = np.arange(len(chosen)) if self.has_parameters else self.random.permutation(done)[: len(chosen)]
        return [np.concatenate(arrays)[order] for arrays in zip(*found, strict=True)]

    def _lines(self, draws: np.ndarray, outer: np.ndarray) -> Lines:
        draws = np.resize(draws, len(outer)) if self.has_parameters else draws[:1]
        lines = dict(zip(self.problem.outer, cut(outer.T, [leaf.shape for leaf in self.problem.outer]), strict=True))
        for leaf in self.problem.known:
            lines[leaf] = self.row.cells(leaf) if isinstance(leaf.op, Cell) else self.row.draws[leaf][draws]
        return lines

    def _seed(self) -> list[int]:
        return [int(self.random.integers(1 << 62))]

    def _likelihood(self, outer: np.ndarray, particles: int) -> np.ndarray:
        lines, self._filtered = self._lines(self._draws, outer), self._filtered + len(outer) * particles * self.cost
        filters = [ParticleFilter(one.model, particles) for one in self.smoothers]
        return np.sum([one.run(lines, len(outer), self._seed()).logs.sum(axis=0) for one in filters], axis=0)

    def _adapted(self) -> PseudoMarginal:
        if self.size > MOST_DIMENSIONS:
            raise DeclinedError
        most = MOST_WORK // (GROUPS * self.length)
        self._sampler = self._sampler or PseudoMarginal(self._likelihood, self.size, self.random, most)
        return self._sampler

    def _outer(self, is_again: bool) -> np.ndarray:
        """A draw of the outer noise for each line."""
        sampler, chains = self._adapted(), len(self._draws)
        if is_again:
            self._walk = sampler.walk(chains, math.ceil(1 / self._acceptance), self._walk)
            return self._walk.points[-1]
        self._walk, done = sampler.walk(chains, _FORGETTING), _FORGETTING
        while done * self._acceptance < _FORGETTING or done == _FORGETTING:
            self._walk, done = sampler.walk(chains, 2 * _FORGETTING, self._walk), done + 2 * _FORGETTING
            self._acceptance = float(self._walk.is_accepted.mean())
            if self._acceptance < _LEAST_ACCEPTED:
                sampler.refine(2)
        if not np.isfinite(self._walk.logs[-1]).all():
            raise DeclinedError
        return self._walk.points[-1]

    def most_rounds(self, precision: Precision, work: int) -> int:
        """How many can be afforded, if one takes so much."""
        return max((_WORK_FOR_ATOL if precision.atol else _USUAL_WORK) // (self.rows * work), 1)

    def run(self, effort: Effort, blank: Callable[[Layout], Totals]) -> PathRun[Totals]:
        return PathRun(self, effort, blank)

    def means(self, asked: Sequence[Term], effort: Effort) -> Part:
        run = self.run(effort, moments(self.problem.problem, asked))
        found, by_draw = run.totals.estimates, self._by_draw if self.has_parameters else None
        how = "smc", int(run.samples[0]), run.is_short, found.least_error
        depth = min(self.row.depth, DRAWS_FOR_SPREAD) * self.has_parameters
        return Part(self.row, found.value, found.stderr, found.deviations[:, 0], by_draw, depth, *how)

    def _by_draw(self, batch: Batch, summed: bool) -> Iterator[tuple[Selection, np.ndarray]]:
        """Two sweeps under each draw show how much of the means' spread is their error, and that is taken out."""
        depth, own = min(batch.depth, DRAWS_FOR_SPREAD), self.row
        self.row, means = batch.thinned(depth), []
        try:
            for start, is_again in itertools.product(range(0, depth, GROUPS), (False, True)):
                arrays = self.outputs(np.arange(start, start + GROUPS) % depth, is_again=is_again and not self.size)
                means.append(np.hstack([array.mean(axis=1).reshape(GROUPS, -1) for array in arrays]))
        finally:
            self.row, self._sweeps = own, []
        first, second = (np.concatenate(means[half::2])[:depth] for half in (0, 1))
        values = (first + second) / 2
        centre, spread = values.mean(axis=0), values.var(axis=0)
        share = 1 - np.divide(np.var(first - second, axis=0) / 4, spread, out=np.zeros(len(spread)), where=spread > 0)
        values = centre + (values - centre) * np.sqrt(share.clip(0))
        yield slice(None), values[np.arange(batch.depth) * depth // batch.depth, None]

    def log_evidence(self, precision: Precision, log_unit: float | None) -> Part:
        """`atol` is for the log, or else for the likelihood times exp(`log_unit`)."""
        self.outputs(self.spread_draws(GROUPS, 0), 1)  # which adapts the proposals, and raises any check that fails
        is_mixed = bool(self.size) or self.has_parameters  # then lines differ along the whole path
        count, particles = _FOR_MIXED_EVIDENCE if is_mixed else _FOR_EVIDENCE
        filters = [
            ParticleFilter(own.model, max(own.particles, particles), own.guides)
            for own in (smoother.filter for smoother in self.smoothers)
        ]
        logs, found = list[np.ndarray](), np.zeros((2, 1, 1))

        def one_round() -> np.ndarray:
            self._draws = self.spread_draws(count, len(logs))
            if self.size:
                return self._adapted().candidates(count)[1][None]
            lines = self._lines(self._draws, np.zeros((count, 0)))
            steps = np.concatenate([one.run(lines, count, self._seed()).logs for one in filters])
            return steps.sum(axis=0, keepdims=True) if is_mixed else steps

        def more(_: np.ndarray, wanted: int) -> tuple[int, np.ndarray]:
            logs.extend(one_round() for _ in range(-(-wanted // (count * particles))))
            log, error = found[:, 0, 0] = _pooled(np.hstack(logs))
            unit = np.exp(log + log_unit) if precision.atol and log_unit is not None else 1.0
            return len(logs) * count * particles, shortfalls(np.array([error * unit]), 1.0, precision.atol)

        rounds = self.most_rounds(precision, count * particles * self.cost)
        limits = Limits(min(rounds, 4) * count * particles, rounds * count * particles)
        is_short = bool(until_precise(more, 1, limits, precision)[0] > NEAR_ENOUGH)
        if is_mixed and found[1] > _WORST_MIXED_ERROR:
            raise DeclinedError
        return Part(
            self.row, found[0], found[1], method="smc", samples=len(logs) * count * particles, is_short=is_short
        )

    def spread_draws(self, count: int, turn: int) -> np.ndarray:
        """One from each of so many runs of the parameters' draws, and others at each turn."""
        starts = np.random.default_rng([*self.seed, 0, 1]).random(count)
        return ((np.arange(count) + (starts + turn * GOLDEN) % 1) * self.row.depth / count).astype(int)


def _pooled(logs: np.ndarray) -> tuple[float, float]:
    """The log likelihood and its error, from each step's in several filters.

    Their mean has no bias, but over a long path one filter would make all of it. So it is taken stretch by stretch.
    """
    with np.errstate(invalid="ignore"):
        stretches = np.nan_to_num(logs.var(axis=1), nan=0.0).cumsum() // _BLOCK_VARIANCE
    sums = np.add.reduceat(logs, np.flatnonzero(np.diff(stretches, prepend=-1)), axis=0)
    variance = float((np.square(softmax(sums, axis=1)).sum(axis=1) * logs.shape[1] - 1).sum() / (logs.shape[1] - 1))
    if not np.isfinite(variance):
        raise DeclinedError
    return float(logsumexp(sums, axis=1, b=1 / logs.shape[1]).sum() + variance / 2), math.sqrt(max(variance, 0))


class PathRun(Sampled[Totals]):
    """Rounds of paths, with a line for each group, until the stopping rule is met."""

    method = "smc"

    def __init__(self, smoother: RowSmoother, effort: Effort, blank: Callable[[Layout], Totals]) -> None:
        self.smoother, self.effort, self.samples, self._rounds = smoother, effort, np.zeros(1, int), 0
        self.totals, precision = blank(Layout(1, effort.groups, not smoother.has_parameters)), effort.options.precision
        with Progress("Smoothing") as self._bar:
            self._add()
            if smoother.work * smoother.rows < _USUAL_WORK or precision.atol:  # the first has also paid for the tuning
                before = smoother.work
                self._add()
                rounds = smoother.most_rounds(precision, smoother.work - before)
            else:
                rounds = 1
            limits = Limits(0, rounds * int(self.samples[0]) // self._rounds)
            shortfall = until_precise(self._round, 1, limits, precision, smoother.has_parameters)
        self.is_short = bool(shortfall[0] > NEAR_ENOUGH)

    def _round(self, _: np.ndarray, wanted: int) -> tuple[int, np.ndarray]:
        wanted += self.samples[0]
        while self.samples[0] < wanted:
            self._add()
        return int(self.samples[0]), self.totals.shortfalls(self.effort.options.precision.atol)

    def _add(self) -> None:
        groups = np.arange(self.effort.groups)
        draws = self.smoother.spread_draws(len(groups), self._rounds)
        outputs = [array[:, None] for array in self.smoother.outputs(draws)]
        tile, shape = (
            Tile(slice(0, len(groups)), slice(0, 1), (*self.smoother.seed, self._rounds)),
            outputs[0].shape[:3],
        )
        with np.errstate(all="ignore"):
            digest = self.totals.digest(Weighing(len(outputs), False))([*outputs, np.zeros(shape, bool)], tile)
        if digest[0].any():
            raise not_a_number(self.effort.name)
        self.totals.add([(tile, digest)], np.zeros(1, int), groups, shape[2])
        self.samples, self._rounds = self.samples + math.prod(shape), self._rounds + 1
        self._bar.advance()
