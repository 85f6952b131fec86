"""Deciding how much to sample, and by which method."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from butfor.backend import NUMPY
from butfor.errors import ButforError
from butfor.evidence.problem import ImpossibleEvidenceError, Problem
from butfor.progress import Progress
from butfor.sampling import smc, sobol
from butfor.sampling.proposal import Proposal, propose
from butfor.sampling.running import Runner
from butfor.sampling.tallies import GROUPS, Batch, Digest, DrawTally, Tally
from butfor.workers import in_parallel

FIRST_ROUND = 1 << 14
COMPILE_FROM = 900_000  # samples
LEAST_EFFICIENCY = 0.01  # effective samples per sample, below which SMC does better
MOST_BY_DEFAULT = 1 << 24
MOST_FOR_ATOL = 1 << 33
_CHUNK, _CELLS_PER_CHUNK, _MOST_CELLS = 1 << 15, 1 << 20, 1 << 24
_SHORTEST_ROUND, _CELLS_PER_ROUND = 1 << 12, 1 << 26
_LEAST_PIECE = 1 << 11  # a solve pads anything less to a block of up to this size
_CELLS_PER_PIECE, _CELLS_PER_CALL = 1 << 21, 1 << 14
_SMC_RUNS_BY_DEFAULT, _MOST_SMC_RUNS, _SWEEPS = 4, 200, 5
_SMC, _SCRAMBLES = 3, 4  # streams of the seed; the tallies use 1 and 2
AnyTally = TypeVar("AnyTally", bound=Tally)


@dataclass(frozen=True)
class Precision:
    seed: int = 0
    samples: int | None = None
    atol: float | None = None


@dataclass(frozen=True)
class Sampled(Generic[AnyTally]):
    tally: AnyTally
    method: str
    notes: tuple[str, ...]


def sample(
    problem: Problem, new_tally: Callable[[], AnyTally], precision: Precision, least: int = 0
) -> Sampled[AnyTally]:
    """Fill a tally from the law of the outputs given the evidence. `least` samples are known to be needed."""
    tally = new_tally()
    sampler = _Sampler(propose(problem, boost=not isinstance(tally, DrawTally)), precision.seed, least)
    method = "sample"
    if not sampler.fill(tally, precision):
        tally, method = new_tally(), "smc"
        with Progress("Sequential Monte Carlo") as bar:
            _fill_by_smc(sampler, tally, precision, bar)
    notes: tuple[str, ...] = ()
    if precision.samples is None and tally.shortfall(precision.atol) > 1.25:
        if precision.atol is not None:
            raise _out_of_reach(precision.atol)
        notes = ("Sampling stopped at its default limit, short of its usual precision; `samples=` asks for more.",)
    return Sampled(tally, method, notes)


def verify(problem: Problem, seed: int) -> None:
    """Raise if the evidence is impossible or a check fails."""
    sampler, tally = _Sampler(propose(problem, boost=False), seed, 0), DrawTally(1, seed)
    sampler.add(tally, FIRST_ROUND)
    if not tally.effective:
        sampler.blame_checks()
        smc.require_possible(sampler.proposal, np.random.default_rng([seed, _SMC]))


def _out_of_reach(atol: float) -> ButforError:
    return ButforError(f"A standard error of {atol:g} is out of the sampler's reach.", "Ask for a larger `atol`.")


class _Sampler:
    def __init__(self, proposal: Proposal, seed: int, least: int) -> None:
        self.proposal, self.seed, self.least = proposal, seed, least
        weight = proposal.weight
        if weight.log.always(-np.inf):
            raise ImpossibleEvidenceError
        self.is_weighted = weight.log.value is None or weight.order.value is None or not weight.log.value < np.inf
        self.runner = Runner([proposal.failed, weight.log, weight.order, *proposal.outputs], proposal.sources)
        width = self.runner.width
        self.chunk = power_of_two(min(_CHUNK, max(_CELLS_PER_CHUNK // width, 2048), max(_MOST_CELLS // width, 1)))
        # Costly samples start with a shorter round, and are shared among the cores in pieces. Neither depends on the
        # machine, so neither does the answer. A piece is still long enough to hide Python's time on each operation.
        cost, calls = self.runner.cost, len(self.runner.program.instructions)
        affordable = power_of_two(min(max(_CELLS_PER_ROUND // cost, _SHORTEST_ROUND), FIRST_ROUND))
        self.first_round = FIRST_ROUND if self.is_weighted else affordable
        self.piece = power_of_two(max(_CELLS_PER_PIECE // cost, _CELLS_PER_CALL * calls // cost, _LEAST_PIECE))
        self.replicates = 0

    def fill(self, tally: Tally, precision: Precision) -> bool:
        """Add weighted samples until there are enough. False if the weights collapse."""
        wanted = precision.samples
        first = max(wanted or self.first_round, self.least)
        # With weights, a short first round shows whether they collapse before much is spent.
        self.add(tally, FIRST_ROUND if self.is_weighted else first)
        most = MOST_FOR_ATOL if precision.atol else max(MOST_BY_DEFAULT, 500 * self.least)
        while tally.effective >= LEAST_EFFICIENCY * tally.count:
            if tally.count < first and (wanted or self.least):
                self.add(tally, first - tally.count)
                continue
            shortfall = 0.0 if wanted else tally.shortfall(precision.atol)
            if shortfall <= 1 or tally.count >= most:
                return True
            if precision.atol and tally.count >= MOST_BY_DEFAULT and tally.count * shortfall > 2 * most:
                raise _out_of_reach(precision.atol)
            self.add(tally, int(tally.count * min(max(shortfall * 1.1 - 1, 0.5), 7)))
        return False

    def add(self, tally: Tally, count: int) -> None:
        compiled = count >= COMPILE_FROM and self.runner.can_compile
        # Compiled chunks all have one shape: a single replicate, which XLA vectorises best.
        points = self.chunk if compiled else min(self.chunk, power_of_two(count // GROUPS))
        together = max(min(self.chunk, self.piece) // points, 1)
        first = self.replicates
        self.replicates += max(math.ceil(count / points), GROUPS if compiled else 1)

        def digest(start: int) -> Digest:
            replicates = min(together, self.replicates - start)
            seeds = sobol.scrambles(
                np.random.default_rng([self.seed, _SCRAMBLES, start]), self.runner.dimensions, replicates
            )
            results = self.runner.on_net(points, seeds, compiled)

            def noise() -> np.ndarray:
                return sobol.normal(NUMPY, sobol.net(self.runner.dimensions, points), seeds)

            return tally.digest(self.batch(results, noise, start, replicates))

        with Progress("Sampling", (self.replicates - first) * points) as bar:
            starts = range(first, self.replicates, together)
            for found in in_parallel(digest, starts, first_alone=compiled):
                tally.add(found)
                bar.advance(found.count)

    def batch(self, results: list[np.ndarray], noise: Callable[[], np.ndarray], first: int, replicates: int) -> Batch:
        failed, logs, orders, *values = results
        wrong = failed if not self.is_weighted else (failed & (logs != -np.inf)) | ~(logs < np.inf)
        if wrong.any():
            raise self.proposal.error_at(noise()[:, wrong.argmax()])
        if not self.is_weighted:
            return Batch(values, None, 0.0, first, replicates, len(failed))
        order = float(
            orders[0]
            if self.proposal.weight.order.value is not None
            else orders.min(where=logs > -np.inf, initial=np.inf)
        )
        logs = logs if self.proposal.weight.order.value is not None else np.where(orders == order, logs, -np.inf)
        return Batch(values, logs, order, first, replicates, len(failed))

    def blame_checks(self) -> None:
        """When no unit fits the evidence, an invalid law is the likelier cause, if every unit has one."""
        noise = np.random.default_rng(self.seed).standard_normal((self.runner.dimensions, 64))
        if self.runner.on(noise)[0].all():
            raise self.proposal.error_at(noise[:, 0])


def _fill_by_smc(sampler: _Sampler, tally: Tally, precision: Precision, bar: Progress) -> None:
    effort = 0
    runs = _MOST_SMC_RUNS if precision.atol or precision.samples or sampler.least else _SMC_RUNS_BY_DEFAULT
    wanted = precision.samples or sampler.least
    for run in range(runs):
        try:
            random = np.random.default_rng([precision.seed, _SMC, run])
            islands = smc.settled_islands(sampler.proposal, random, effort, bar.advance)
        except ImpossibleEvidenceError:
            sampler.blame_checks()
            raise
        effort, size = islands.effort, islands.size
        sweeps = max(_SWEEPS, math.ceil(wanted / (GROUPS * size * _SMC_RUNS_BY_DEFAULT)))
        for batch in _smc_batches(sampler, islands, sweeps):
            tally.add(tally.digest(batch))
            bar.advance()
            enough = tally.count >= max(wanted, 2 * GROUPS * size)
            if enough and (precision.samples or tally.shortfall(precision.atol) <= 1):
                return
        if precision.atol and (run + 1) * tally.shortfall(precision.atol) > 2 * runs:
            return


def _smc_batches(sampler: _Sampler, islands: smc.Islands, sweeps: int) -> Iterator[Batch]:
    logs = np.repeat(islands.log_evidence, islands.size)
    for _, noise in zip(range(sweeps), islands.sweeps(), strict=False):
        sampler.replicates += GROUPS - sampler.replicates % GROUPS
        values = sampler.batch(sampler.runner.on(noise), lambda: noise, 0, GROUPS).values  # noqa: B023
        yield Batch(values, logs, islands.order, sampler.replicates, GROUPS, len(logs))


def power_of_two(at_most: int) -> int:
    return 1 << max(at_most, 1).bit_length() - 1
