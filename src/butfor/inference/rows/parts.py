"""What an engine finds for some of the rows: their means, and a way to get those under each draw of the parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from butfor.inference.queries.planner import Options
from butfor.inference.rows.inputs import Inputs, Selection
from butfor.inference.sampling.accumulators import GROUPS

MOST_NUMBERS = 400_000_000  # in an answer
# Blocks of rows with their means, of shape (draws, rows, numbers). The flag says that only their sum is wanted.
ByDraw = Callable[[Inputs, bool], Iterator[tuple[Selection, np.ndarray]]]


@dataclass(frozen=True)
class Effort:
    """What all parts of a question share: its options, its number of rows, and its number of posterior draws."""

    options: Options
    rows: int
    depth: int

    @property
    def batches(self) -> int:
        """How many runs of consecutive draws there are. Their spread is the Monte Carlo error, the chains' included."""
        return min(GROUPS, self.depth) if self.depth > 1 else GROUPS


@dataclass(frozen=True, eq=False)
class Part:
    """`value` and `stderr` have a row for each of `inputs`, and the elements of all outputs along it."""

    inputs: Inputs
    value: np.ndarray
    stderr: np.ndarray | float = 0.0
    deviations: np.ndarray | float = 0.0  # for each batch, how far its sum over the rows is from that of `value`
    by_draw: ByDraw | None = None  # None: the parameters play no part
    depth: int = 0  # how many draws `by_draw` can afford
    method: str = "exact"
    samples: int = 0  # for each row
    is_short: bool = False  # whether it stopped at its default limit, before its usual precision
    counts_hits: bool = False  # whether a probability is the share of the draws in which an event holds


def batch_means(by_draw: np.ndarray, batches: int) -> np.ndarray:
    starts = np.arange(batches) * len(by_draw) // batches
    sizes = np.diff([*starts, len(by_draw)]).reshape(-1, *[1] * (by_draw.ndim - 1))
    return np.add.reduceat(by_draw, starts, axis=0) / sizes


def standard_error(deviations: np.ndarray) -> np.ndarray:
    """That of a mean, from how far each batch is from it."""
    count = len(deviations)
    return np.sqrt(np.einsum("b...,b...->...", deviations, deviations) / (count * (count - 1)))


class Recorder:
    """Gathers a part, block by block. A row whose means are not all numbers is left out of it."""

    def __init__(self, inputs: Inputs, size: int, batches: int) -> None:
        self.inputs, self.batches = inputs, batches
        self.value, self.stderr = np.empty((inputs.count, size)), np.zeros((inputs.count, size))
        self.deviations = np.zeros((batches, size))
        self.kept = np.ones(inputs.count, bool)

    def add(self, rows: slice, by_draw: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            # From the first draw, so that a mean which does not move has no error at all.
            offsets = batch_means(by_draw - by_draw[0], self.batches)
            sizes = np.diff(np.arange(self.batches + 1) * len(by_draw) // self.batches)
            offset = np.einsum("b,b...->...", sizes / len(by_draw), offsets)
            self.value[rows], deviations = by_draw[0] + offset, offsets - offset
            self.stderr[rows] = standard_error(deviations)
        self.kept[rows] = np.isfinite(self.value[rows]).all(axis=1)
        self.deviations += deviations[:, self.kept[rows]].sum(axis=1)

    def part(self, by_draw: ByDraw | None, depth: int, method: str, samples: int) -> Part:
        kept = slice(None) if self.kept.all() else self.kept
        inputs = self.inputs.where(self.kept)
        return Part(inputs, self.value[kept], self.stderr[kept], self.deviations, by_draw, depth, method, samples)
