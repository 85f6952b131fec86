"""Self-normalised importance sampling for one unit, in rounds until the error is small. SMC takes over if it fails."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from butfor.core.terms.bundles import Bundle
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.execution.tiles import CALLS_ON_A_DEVICE
from butfor.inference.options import Precision
from butfor.inference.parts import GROUPS
from butfor.inference.problem import ImpossibleEvidenceError, Problem
from butfor.inference.sampling import smc
from butfor.inference.sampling.accumulators import Accumulator, Batch, DrawTally
from butfor.inference.sampling.chunks import Chunk, Chunks
from butfor.inference.sampling.proposal import Proposal, propose
from butfor.inference.sampling.stopping import STOPPED_SHORT, out_of_reach
from butfor.inference.sampling.streams import Stream
from butfor.utils.progress import Progress
from butfor.utils.workers import Shared, one_blas_thread, spread

if TYPE_CHECKING:
    from butfor.utils.backend.devices import Devices

FIRST_ROUND = 1 << 14
COMPILE_FROM = 900_000  # samples
LEAST_EFFICIENCY = 0.01  # effective samples per sample, below which SMC does better
MOST_BY_DEFAULT = 1 << 24
MOST_FOR_ATOL = 1 << 33
_CHUNK, _CELLS_PER_CHUNK, _MOST_CELLS = 1 << 15, 1 << 20, 1 << 24
_SHORTEST_ROUND, _CELLS_PER_ROUND = 1 << 12, 1 << 26
_LOOPS_COMPILE_FROM = 1 << 27  # numbers computed, from which a program with loops repays a wide device
_MOST_ON_A_DEVICE = 1 << 20  # units in one call
_USUAL_SMC_RUNS, _SMC_RUNS_BY_DEFAULT, _MOST_SMC_RUNS, _SWEEPS = 4, 12, 200, 5
AnyTally = TypeVar("AnyTally", bound=Accumulator)


@dataclass(frozen=True)
class Sampled(Generic[AnyTally]):
    tally: AnyTally
    method: str
    notes: tuple[str, ...]


def sample(
    problem: Problem, new_tally: Callable[[], AnyTally], precision: Precision, least: int = 0
) -> Sampled[AnyTally]:
    """Fill a tally from the distribution of the outputs given the evidence. `least` samples are known to be needed."""
    tally = new_tally()
    sampler = _Sampler(propose(problem, boost=not isinstance(tally, DrawTally)), new_tally(), precision.seed, least)
    method = "sample"
    if not sampler.fill(tally, precision):
        tally, method = new_tally(), "smc"
        with Progress("Sequential Monte Carlo") as bar, one_blas_thread():
            _fill_by_smc(sampler, tally, precision, bar)
    notes: tuple[str, ...] = ()
    if precision.samples is None and tally.shortfall(precision.atol) > 1.25:
        if precision.atol is not None:
            raise out_of_reach(precision.atol)
        notes = (STOPPED_SHORT,)
    return Sampled(tally, method, notes)


def verify(problem: Problem, seed: int, samples: int | None = None) -> None:
    """Raise if the evidence is impossible, or if a check fails in so many samples."""
    sampler, tally = _Sampler(propose(problem, boost=False), DrawTally(1, seed), seed, 0), DrawTally(1, seed)
    sampler.add(tally, max(FIRST_ROUND, samples or 0) if problem.checks else FIRST_ROUND)
    if not tally.effective:
        sampler.blame_checks()
        smc.require_possible(sampler.proposal, np.random.default_rng([seed, Stream.SMC]))


class _Sampler:
    def __init__(self, proposal: Proposal, blank: Accumulator, seed: int, least: int) -> None:
        self.proposal, self.seed, self.least = proposal, seed, least
        weight = proposal.weight
        if weight.log.always(-np.inf):
            raise ImpossibleEvidenceError
        self.chunks = Chunks(proposal, blank, seed)
        self.is_weighted, self.runner = self.chunks.weighing.is_weighted, self.chunks.runner
        self._digest = Shared(self.chunks.digest)
        width = self.runner.width
        self.chunk = power_of_two(min(_CHUNK, max(_CELLS_PER_CHUNK // width, 2048), max(_MOST_CELLS // width, 1)))
        # Costly samples start with a shorter round.
        affordable = power_of_two(min(max(_CELLS_PER_ROUND // self.runner.cost, _SHORTEST_ROUND), FIRST_ROUND))
        self.first_round = FIRST_ROUND if self.is_weighted else affordable
        self.replicates = 0

    def fill(self, tally: Accumulator, precision: Precision) -> bool:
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
                raise out_of_reach(precision.atol)
            self.add(tally, int(tally.count * min(max(shortfall * 1.1 - 1, 0.5), 7)))
        return False

    def add(self, tally: Accumulator, count: int) -> None:
        devices = self._devices(count)
        if devices:
            points = self.chunk
            replicates = max(math.ceil(count / points), GROUPS)
            together = self._replicates_in_a_call(devices, replicates)
        else:
            points = min(self.chunk, power_of_two(count // GROUPS))
            replicates = max(math.ceil(count / points), 1)
            together = max(min(self.chunk, self.runner.piece) // points, 1)
        first, end = self.replicates, self.replicates + replicates
        self.replicates = end
        chunks = (
            Chunk(start, min(together, end - start), points, together, devices) for start in range(first, end, together)
        )
        most = CALLS_ON_A_DEVICE if devices and together > 1 else None
        with Progress("Sampling", replicates * points) as bar:
            for digests in spread(self._digest, chunks, most=most):
                for digest in digests:
                    tally.add(digest)
                    bar.advance(digest.count)

    def _devices(self, count: int) -> Devices:
        """Where to run so many samples compiled: nowhere, if NumPy would be done sooner."""
        has_loops = self.runner.has(Bundle)
        is_large = count >= COMPILE_FROM or (has_loops and count * self.runner.cost >= _LOOPS_COMPILE_FROM)
        if not is_large or not self.chunks.staged.can_compile:
            return ()
        from butfor.utils.backend import devices

        found = devices.for_large_jobs()
        # On one CPU a loop compiles itself, and stages gain nothing.
        return found if devices.is_wide(found) or (not has_loops and len(self.chunks.staged.stages) == 1) else ()

    def _replicates_in_a_call(self, found: Devices, replicates: int) -> int:
        """XLA vectorises a single one best for a CPU. Wide devices take as many as their memory holds."""
        from butfor.utils.backend import devices

        if not devices.is_wide(found):
            return 1
        units = min(devices.room(found) // self.runner.width, _MOST_ON_A_DEVICE)
        return len(found) * power_of_two(min(units // self.chunk, 2 * math.ceil(replicates / len(found)) - 1))

    def blame_checks(self) -> None:
        """When no unit fits the evidence, an invalid distribution is the likelier cause, if every unit has one."""
        noise = np.random.default_rng(self.seed).standard_normal((self.runner.dimensions, 64))
        if self.runner.on(noise)[0].all():
            raise self.proposal.error_at(noise[:, 0])


def _fill_by_smc(sampler: _Sampler, tally: Accumulator, precision: Precision, bar: Progress) -> None:
    effort = 0
    runs = _MOST_SMC_RUNS if precision.atol or precision.samples or sampler.least else _SMC_RUNS_BY_DEFAULT
    wanted = precision.samples or sampler.least
    for run in range(runs):
        try:
            random = np.random.default_rng([precision.seed, Stream.SMC, run])
            islands = smc.settled_islands(sampler.proposal, random, effort, bar.advance)
        except ImpossibleEvidenceError:
            sampler.blame_checks()
            raise
        effort, size = islands.effort, islands.size
        sweeps = max(_SWEEPS, math.ceil(wanted / (GROUPS * size * _USUAL_SMC_RUNS)))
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
        values = sampler.chunks.batch(sampler.runner.in_pieces(noise), noise, 0, GROUPS).values
        yield Batch(values, logs, islands.order, sampler.replicates, GROUPS, len(logs))
