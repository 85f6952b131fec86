"""From a chunk's place in the run to its digest. Nothing here changes, so a chunk can be done anywhere, or twice."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from butfor.inference.execution import sobol
from butfor.inference.sampling.accumulators import Accumulator, Batch, Digest, Sums
from butfor.inference.sampling.compiled_runner import Staged
from butfor.inference.sampling.numpy_runner import Runner
from butfor.inference.sampling.proposal import Proposal
from butfor.inference.sampling.streams import Stream
from butfor.utils.backend import NUMPY, Array, Backend
from butfor.utils.workers import in_parallel

if TYPE_CHECKING:
    from butfor.utils.backend.devices import Devices


class Chunk(NamedTuple):
    """Consecutive replicates of a net. With `devices` it runs compiled, padded to `padded` replicates."""

    first: int
    replicates: int
    points: int
    padded: int
    devices: Devices


@dataclass(frozen=True)
class Weighing:
    """How a proposal's results are read, on either backend."""

    is_weighted: bool
    has_orders: bool
    condense: Any  # the tally's

    def weigh(self, xp: Any, failed: Array, logs: Array, orders: Array) -> tuple[Array, Array | None, Array]:
        """Which units are amiss, the log weights of those of the lowest order, and that order."""
        if not self.is_weighted:
            return failed, None, 0.0
        wrong = (failed & (logs != -np.inf)) | ~(logs < np.inf)
        if not self.has_orders:
            return wrong, logs, orders[0]
        order = xp.where(logs > -np.inf, orders, np.inf).min()
        return wrong, xp.where(orders == order, logs, -np.inf), order

    def __call__(self, backend: Backend, results: list[Array]) -> tuple[Array, Array, Any]:
        """Of one replicate: whether any unit is amiss, the order, and the sums or else the samples."""
        xp, values = backend.xp, results[3:]
        wrong, logs, order = self.weigh(xp, *results[:3])
        if not self.condense:
            return wrong.any(), order, (logs, values)
        return wrong.any(), order, Sums.of(xp, logs, 1, len(wrong), lambda w: self.condense(xp, values, w, 1))


class Chunks:
    """`blank` is an empty tally of the kind that is being filled."""

    def __init__(self, proposal: Proposal, blank: Accumulator, seed: int) -> None:
        self.proposal, self.blank, self.seed = proposal, blank, seed
        log, order = proposal.weight.log, proposal.weight.order
        is_weighted = log.value is None or order.value is None or not log.value < np.inf
        self.weighing = Weighing(is_weighted, order.value is None, blank.condense)
        self.runner = Runner([proposal.failed, log, order, *proposal.outputs], proposal.sources)

    @cached_property
    def staged(self) -> Staged:
        return Staged(self.runner.terms, self.runner.sources)

    def digest(self, chunk: Chunk) -> list[Digest]:
        if chunk.devices:
            return self._compiled(chunk)
        noise = self._noise(chunk.first, chunk.replicates, chunk.points)
        return [self.blank.digest(self.batch(self.runner.on(noise), noise, chunk.first, chunk.replicates))]

    def batch(self, results: list[np.ndarray], noise: np.ndarray, first: int, replicates: int) -> Batch:
        wrong, logs, order = self.weighing.weigh(np, *results[:3])
        if wrong.any():
            raise self.proposal.error_at(noise[:, wrong.argmax()])
        return Batch(results[3:], logs, float(order), first, replicates, len(wrong))

    def _seeds(self, first: int, replicates: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, Stream.SCRAMBLES, first])
        return sobol.scrambles(random, self.runner.dimensions, replicates)

    def _noise(self, first: int, replicates: int, points: int) -> np.ndarray:
        return sobol.normal(NUMPY, sobol.net(self.runner.dimensions, points), self._seeds(first, replicates))

    def _compiled(self, chunk: Chunk) -> list[Digest]:
        """Each replicate has seeds and a digest of its own, so it does not matter how many share a call."""
        import jax

        seeds = [self._seeds(chunk.first + at, 1) for at in range(chunk.replicates)]
        padded = chunk.padded + -chunk.padded % len(chunk.devices)
        seeds += seeds[:1] * (padded - len(seeds))
        found = self.staged.run(chunk.points, np.concatenate(seeds, axis=2), self.weighing, chunk.devices)
        arrays, layout = jax.tree.flatten(found)

        def digest(at: int) -> Digest:
            is_wrong, order, rest = jax.tree.unflatten(layout, [array[at] for array in arrays])
            if is_wrong:  # NumPy finds the unit, and what is wrong with it
                return self.digest(Chunk(chunk.first + at, 1, chunk.points, 1, ()))[0]
            if isinstance(rest, Sums):
                return Digest.of(rest, order, chunk.first + at, chunk.points)
            return self.blank.digest(Batch(rest[1], rest[0], float(order), chunk.first + at, 1, chunk.points))

        return list((map if self.weighing.condense else in_parallel)(digest, range(chunk.replicates)))
