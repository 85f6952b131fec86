"""One attempt to sample some rows, in rounds that add to an accumulator: by importance sampling, or by SMC."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from butfor.inference.adaptation.search import Seen
from butfor.inference.batch import Batch
from butfor.inference.execution.grid import Digested
from butfor.inference.execution.sobol import MOST_POINTS, power_of_two
from butfor.inference.execution.tiles import Points, Tile
from butfor.inference.parts import GROUPS, Effort, group_of
from butfor.inference.problem import ImpossibleEvidenceError, not_a_number, too_heavy
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.proposals.streams import Stream
from butfor.inference.sampling import pareto, smc
from butfor.inference.sampling.accumulators import Accumulator, Layout, Moments
from butfor.inference.sampling.numpy_runner import Runner
from butfor.inference.sampling.stopping import MOST_FOR_ATOL, NEAR_ENOUGH, Limits, until_precise
from butfor.utils.progress import Progress
from butfor.utils.workers import one_blas_thread

USUAL_SAMPLES = 1 << 14  # for each row: they give an error below 1% of a standard deviation
FIRST_ROUND, MOST_BY_DEFAULT = 1 << 20, 1 << 26  # samples, in all rows together: a blink, and some seconds
_FEWEST, _FEWEST_AT_FIRST = 256, 2048  # for each of very many rows
_MOST_FOR_A_ROW, _MOST_IF_COSTLY = 1 << 24, 1 << 17  # by default: some seconds
_NUMBERS_AT_FIRST, _FEWEST_IF_LONG = 1 << 26, 1 << 12  # a long program starts with fewer samples
_PLAIN_POINTS = 8  # under one draw, with no weights: enough to share the work that the row and the draw decide
WEIGHTED_POINTS = (512, 4096, 32768)  # under one draw, at each stage
LEAST_EFFECTIVE = 100  # samples under one draw, so that its mean's bias is small
# Effective samples per sample, below which SMC does better. The less that a sample costs, the more can be wasted.
_LEAST_EFFICIENCIES, _EFFICIENCY_PER_NUMBER = (5e-4, 0.01), 2e-6
_WORTH_KEEPING, _WORTH_ADAPTING = 0.1, 8  # a trial ends below that efficiency, if it needs so many times its samples
UNEVEN = 0.15  # one draw's share of the squares: five times its due among 32
_MOST_DOUBTED = 4  # rows, and numbers in each, whose tails are looked at
_SWEEPS, _USUAL_SMC_RUNS, _SMC_RUNS_BY_DEFAULT, _MOST_SMC_RUNS = 5, 4, 12, 200  # a run takes about a second
_SMC_RUNS_TIMES_DIMENSIONS = 200  # by default, as a run takes longer in more
MOST_SMC_SAMPLES = _MOST_SMC_RUNS * _SWEEPS * GROUPS * smc.EFFORTS[0][0]
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, however many are taken
_MOST_NETS = 4  # under one draw in one tile

Totals = TypeVar("Totals", bound=Accumulator)
# Told of a block's results that are wrong, by draw and row, it raises unless those rows are impossible anyway.
Judge = Callable[[Batch, slice, np.ndarray], None]


class Sampled(Generic[Totals]):
    """What any sampler leaves: the totals of some rows, and how many samples each has."""

    method: str
    totals: Totals
    samples: np.ndarray
    is_short: bool


class Run(Sampled[Totals]):
    """With no `judge` the batch is a single problem, and whatever is wrong is raised at once.

    A trial gives up sooner on a row that needs more samples, as an adapted proposal will do better.
    """

    method = "sample"

    def __init__(
        self,
        sampler: Sampler,
        batch: Batch,
        effort: Effort,
        blank: Callable[[Layout], Totals],
        judge: Judge | None = None,
        stage: int = 0,
        is_trial: bool = False,
    ) -> None:
        self.sampler, self.batch, self.effort, self.judge, self.stage = sampler, batch, effort, judge, stage
        self.is_single, self.is_trial = judge is None, is_trial
        self.has_parameters = bool(sampler.grid.parameters) and batch.depth > 1
        self.totals = blank(Layout(batch.count, effort.groups, pooled=not self.has_parameters))
        self.totals.untaken = sampler.untaken
        self._digest = self.totals.digest(sampler.weighing)
        self.least_points = WEIGHTED_POINTS[stage] if sampler.is_weighted else _PLAIN_POINTS
        self.samples = np.zeros(batch.count, int)
        self.is_impossible = np.zeros(batch.count, bool)
        self.next_stage = np.zeros(batch.count, int)  # for a row whose weights have collapsed
        self.is_replaced = np.zeros(batch.count, bool)  # by a run with another proposal
        self.is_short = False
        self._rounds = self._used = 0
        self._salt = 0 if is_trial else len(WEIGHTED_POINTS)  # so that no later run repeats the samples that it follows

    @property
    def kept(self) -> np.ndarray:
        return ~self.is_impossible & (self.next_stage == 0) & ~self.is_replaced

    @property
    def is_hopeless(self) -> bool:
        """Whether no row that has failed would do better with more points."""
        return bool((self.next_stage[~self.is_replaced] % len(WEIGHTED_POINTS) == 0).all())

    def seen(self) -> Seen:
        efficiency, is_uneven = self.totals.effective / self.samples, self.totals.unevenness()[:, 0] > UNEVEN
        log_evidence, rounds = self.totals.log_evidence(self.samples), self.samples / USUAL_SAMPLES
        return Seen(
            log_evidence,
            efficiency,
            self.next_stage > 0,
            is_uneven,
            ~self.is_impossible,
            1.0 if self.has_parameters else rounds,
        )

    def confirm(self) -> np.ndarray:
        """Look at the tails of the rows that a few samples may have decided. Returns those that fail by them."""
        precision, unevenness = self.effort.options.precision, self.totals.unevenness() * self.kept[:, None]
        worst, is_heavy = unevenness.max(axis=1), np.zeros(self.batch.count, bool)
        doubted = np.flatnonzero(worst > UNEVEN)
        for row in doubted[np.argsort(-worst[doubted], kind="stable")[:_MOST_DOUBTED]]:
            numbers = np.argsort(-unevenness[row, 1:], kind="stable")[:_MOST_DOUBTED]
            numbers, rows = numbers[unevenness[row, 1:][numbers] > UNEVEN], np.array([row])
            found = pareto.verdict(self.sampler, self.batch.of_rows(rows), numbers, (precision.seed, Stream.TAILS))
            if found.has_heavy_values and not found.has_heavy_weights and not self.is_trial:
                raise self.batch.blamed(too_heavy(self.effort.name), rows)
            if found.has_heavy_values or found.has_heavy_weights:  # and so may all that look like it
                is_heavy[doubted], self.next_stage[doubted] = (
                    True,
                    len(WEIGHTED_POINTS) if found.has_heavy_weights else 1,
                )
                break
            if found.samples > max(self.samples[row], pareto.FEWEST) and not precision.samples:
                self._round(rows, found.samples - self.samples[row])
        return is_heavy

    def fill(self, least: int = 0, enough: float = math.inf) -> None:
        """`least` samples are known to be needed, and by default no more than `enough` are."""
        precision = self.effort.options.precision
        least = max(least, 0 if precision.samples else self.sampler.reaching.least)
        shortfall = until_precise(
            self._round, self.batch.count, self._limits(least, enough), precision, self.has_parameters
        )
        # Under a posterior, what is left after the usual samples is the error of its draws.
        is_unusual = self.is_single | (self.samples < USUAL_SAMPLES)
        self.is_short = bool(((shortfall > NEAR_ENOUGH) & is_unusual).any())

    def _limits(self, least: int, enough: float) -> Limits:
        sampler, rows, precision = self.sampler, self.effort.rows, self.effort.options.precision
        usual = USUAL_SAMPLES * (4 if self.has_parameters and not sampler.is_costly else 1)
        plateau = max(usual, self.batch.depth * self.least_points) if self.has_parameters else math.inf
        for_a_row = _MOST_IF_COSTLY if sampler.is_costly else _MOST_FOR_A_ROW
        most = max(int(min(max(MOST_BY_DEFAULT // rows, _FEWEST), for_a_row, plateau, enough)), 500 * least)
        has_error = sampler.is_weighted or isinstance(self.totals, Moments)  # plain draws need no more than are wanted
        affordable = max(_NUMBERS_AT_FIRST // sampler.grid.numbers, _FEWEST_IF_LONG if has_error else GROUPS)
        first = precision.samples or max(
            power_of_two(min(max(FIRST_ROUND // rows, _FEWEST_AT_FIRST), usual, affordable, most)), least
        )
        if sampler.is_weighted and not self.has_parameters:  # a short round shows whether the weights collapse
            first = GROUPS * self.least_points
        return Limits(first, MOST_FOR_ATOL // rows if precision.atol else most, least, plateau)

    def _round(self, pending: np.ndarray, wanted: int) -> tuple[int, np.ndarray]:
        taken = 0
        while taken < wanted:
            taken += self._add(pending, wanted - taken)
        self.samples[pending] += taken
        if self.has_parameters:
            self.totals.missable = 2 / self._used if self._used < self.batch.depth else 0.0
        precision = self.effort.options.precision
        shortfalls = 0.0 if precision.samples else self.totals.shortfalls(precision.atol)
        following = self._next_stages()
        if self.is_trial and self.sampler.is_weighted:
            is_slow = (self.totals.effective < _WORTH_KEEPING * self.samples) & (shortfalls > _WORTH_ADAPTING)
            following = np.maximum(following, is_slow)
        self.next_stage[pending] = following[pending] * ~self.is_impossible[pending]
        return int(self.samples[pending[0]]), np.where(self.kept, shortfalls, np.nan)[pending]

    def _add(self, pending: np.ndarray, wanted: int) -> int:
        """About so many samples, shared out between draws and points of noise."""
        grid, batch = self.sampler.grid, self.batch.of_rows(pending) if len(pending) < self.batch.count else self.batch
        seed = (self.effort.options.precision.seed, Stream.SAMPLES, self.stage + self._salt, self._rounds, batch.first)
        if self.has_parameters:
            draws = self._next_draws(math.ceil(wanted / self.least_points))
            groups, batch = group_of(draws, batch.depth, self.effort.groups), batch.of_draws(draws)
            length = min(2 * math.ceil(wanted / batch.depth) - 1, _MOST_NETS * grid.most_points)
            length = power_of_two(max(length * (batch.depth == self.batch.depth), self.least_points))
            count = min(length // (1 + self.sampler.is_weighted), MOST_POINTS)
            points = Points(seed, count, length // count)
        else:
            points = Points(seed, min(power_of_two(wanted // GROUPS), grid.most_points))
            batch = batch.repeated(max(math.ceil(wanted / points.count), GROUPS))
            groups = group_of(np.arange(batch.depth), batch.depth, self.effort.groups)
        self._rounds += 1
        with contextlib.closing(grid.tiles(batch, self._digest, points)) as tiles:
            self.totals.add(self._judged(tiles, batch, pending, points), pending, groups, points.length)
        return batch.depth * points.length

    def _next_draws(self, count: int) -> np.ndarray:
        """Some that are yet unused, as many from each group and spread over it. After those, all of them each time."""
        depth, groups, used = self.batch.depth, self.effort.groups, self._used
        self._used += count + -count % groups
        if used >= depth:
            return np.arange(depth)
        within = np.arange(depth) - group_of(np.arange(depth), depth, groups) * depth // groups
        return np.sort(np.argsort(within * GOLDEN % 1, kind="stable")[used : self._used])

    def _judged(self, tiles: Iterable[Digested], batch: Batch, rows: np.ndarray, points: Points) -> Iterator[Digested]:
        for tile, digest in tiles:
            if (wrong := digest[0]).any():
                if not self.judge:
                    raise self._error_in(self.sampler.grid.noise(points, tile, int(wrong.argmax()), 0))
                own = rows[tile.rows]
                self.judge(
                    batch.of_draws(np.arange(batch.depth)[tile.draws]), tile.rows, wrong & ~self.is_impossible[own]
                )
                self.is_impossible[own] |= wrong.any(axis=0)
            yield tile, digest

    def _error_in(self, noise: np.ndarray) -> Exception:
        return self.sampler.proposal.error_in(noise) or not_a_number(self.effort.name)

    def _next_stages(self) -> np.ndarray:
        """0 where the weights are sound. Past the last stage, importance sampling has failed."""
        if not self.sampler.is_weighted:
            return self.next_stage
        if self.is_single:
            efficiency, last = self.totals.effective / self.samples, len(WEIGHTED_POINTS) - 1
            is_enough = efficiency >= np.clip(self.sampler.grid.numbers * _EFFICIENCY_PER_NUMBER, *_LEAST_EFFICIENCIES)
            is_sound = is_enough if self.stage == last else efficiency >= _LEAST_EFFICIENCIES[1]
            return np.where(is_sound, 0, np.where(is_enough, last, last + 1))
        worth = self.totals.thinnest if self.has_parameters else self.totals.effective / GROUPS
        # The thinnest of many draws is partly bad luck, so it gets the benefit of the doubt.
        hoped = np.maximum(worth, 1) * (1 + self.has_parameters) * WEIGHTED_POINTS[-1] / self.least_points
        is_hopeless = hoped < LEAST_EFFECTIVE
        return np.where(worth >= LEAST_EFFECTIVE, 0, np.where(is_hopeless, len(WEIGHTED_POINTS), self.stage + 1))


class SmcRun(Run[Totals]):
    """For a single problem. Each sweep of the islands is a tile, with an island for each draw."""

    method = "smc"

    def fill(self, least: int = 0, enough: float = math.inf) -> None:
        self._wanted = self.effort.options.precision.samples or least
        self._runner = Runner(self.sampler.terms, self.sampler.grid.sources)
        with Progress("Sequential Monte Carlo") as bar, one_blas_thread():
            self._sweeps = self._populations(bar)
            super().fill(least, enough)

    def _limits(self, least: int, enough: float) -> Limits:
        population, wanted = GROUPS * smc.EFFORTS[0][0], self._wanted
        usual = int(np.clip(_SMC_RUNS_TIMES_DIMENSIONS // max(self._runner.dimensions, 1), 1, _SMC_RUNS_BY_DEFAULT))
        runs = _MOST_SMC_RUNS if self.effort.options.precision.atol or wanted else usual
        return Limits(1, runs * max(_SWEEPS * population, wanted // _USUAL_SMC_RUNS), max(least, 2 * population))

    def _round(self, pending: np.ndarray, wanted: int) -> tuple[int, np.ndarray]:
        return super()._round(pending, 1)  # the next sweep may cost a whole run

    def _add(self, pending: np.ndarray, wanted: int) -> int:
        islands, noise = next(self._sweeps)
        shape, count = (GROUPS, 1, islands.size), self.sampler.weighing.outputs
        results = [array.reshape(*shape, *array.shape[1:]) for array in self._runner.in_pieces(noise)]
        if self.sampler.weighing(results).wrong.any():
            raise self._error_in(noise)
        results[count + 1 :] = [
            np.broadcast_to(own, shape) for own in (islands.log_evidence[:, None, None], islands.order)
        ]
        tile = Tile(slice(0, GROUPS), slice(0, 1), (self.effort.options.precision.seed, Stream.SMC, self._rounds))
        self._rounds += 1
        with np.errstate(all="ignore"):
            digest = self._digest(results, tile)
        if digest[0].any():
            raise self._error_in(noise)
        self.totals.add([(tile, digest)], pending, np.arange(GROUPS) * self.effort.groups // GROUPS, islands.size)
        return noise.shape[1]

    def _populations(self, bar: Progress) -> Iterator[tuple[smc.Islands, np.ndarray]]:
        level, seed = 0, self.effort.options.precision.seed
        for run in itertools.count():
            random = np.random.default_rng([seed, Stream.SMC, run])
            try:
                islands = smc.settled_islands(self.sampler.proposal, random, level, bar.advance)
            except ImpossibleEvidenceError:
                self.sampler.proposal.blame_checks(seed)
                raise
            level, sweeps = islands.effort, math.ceil(self._wanted / (GROUPS * islands.size * _USUAL_SMC_RUNS))
            for noise in itertools.islice(
                islands.sweeps(), max(sweeps, _SWEEPS * max(smc.EFFORTS[0][0] // islands.size, 1))
            ):
                yield islands, noise
                bar.advance()

    def _next_stages(self) -> np.ndarray:
        return self.next_stage
