"""What an engine finds for some of the rows: their means, and a way to get those under each draw of the parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.terms.term import BOOL, Term
from butfor.inference.batch import Batch, Selection
from butfor.inference.options import Options

MOST_NUMBERS = 400_000_000  # in an answer
# Blocks of rows with their means, of shape (draws, rows, numbers). The flag says that only their sum is wanted.
ByDraw = Callable[[Batch, bool], Iterator[tuple[Selection, np.ndarray]]]


@dataclass(frozen=True)
class Effort:
    """What all parts of a question share: its options, its number of rows, and its number of posterior draws."""

    options: Options
    rows: int = 1
    depth: int = 1
    name: str = "The answer"  # in messages
    in_parts: bool = True  # whether the parts of a sum are in different worlds, and so best taken one at a time
    is_one_answer: bool = False  # whether the outputs are to be compared, and share one budget of exact work

    @property
    def groups(self) -> int:
        """How many runs of consecutive draws there are. Their spread is the Monte Carlo error, the chains' included."""
        return min(GROUPS, self.depth) if self.depth > 1 else GROUPS


@dataclass(frozen=True, eq=False)
class Part:
    """`value` and `stderr` have a row for each of `batch`, and the elements of all outputs along it."""

    batch: Batch
    value: np.ndarray
    stderr: np.ndarray | float = 0.0
    deviations: np.ndarray | float = 0.0  # for each group, how far its sum over the rows is from that of `value`
    by_draw: ByDraw | None = None  # None: the parameters play no part
    depth: int = 0  # how many draws `by_draw` can afford
    method: str = "exact"
    samples: int = 0  # for each row
    is_short: bool = False  # whether it stopped at its default limit, before its usual precision
    least_error: np.ndarray | float = 0.0  # room for what every group has missed, which `stderr` leaves out


def events_among(outputs: Sequence[Term]) -> np.ndarray:
    """Which of the outputs' elements, side by side, have a probability for a mean."""
    return np.repeat([term.dtype == BOOL for term in outputs], [term.size for term in outputs])


def group_of(draws: np.ndarray, depth: int, groups: int) -> np.ndarray:
    """The run of consecutive draws that each is in, as `batch_means` cuts them."""
    return ((draws + 1) * groups - 1) // depth


def batch_means(by_draw: np.ndarray, groups: int) -> np.ndarray:
    starts = np.arange(groups) * len(by_draw) // groups
    sizes = np.diff([*starts, len(by_draw)]).reshape(-1, *[1] * (by_draw.ndim - 1))
    return np.add.reduceat(by_draw, starts, axis=0) / sizes


def standard_error(deviations: np.ndarray) -> np.ndarray:
    """That of a mean, from how far each group is from it."""
    if not deviations.any():
        return np.zeros(deviations.shape[1:])
    count = len(deviations)
    length = np.asarray(np.sqrt(np.einsum("b...,b...->...", deviations, deviations)))
    if (is_tiny := length < 1e-140).any():  # squares underflow
        length[is_tiny] = np.hypot.reduce(deviations[:, is_tiny], axis=0)
    return length / np.sqrt(count * divisor_of(count))


def divisor_of(groups: int) -> int:
    """Of their squares. It gives the standard deviation of a Student t, so that two errors cover 95% of answers."""
    return max(groups - 3, 1)


class Recorder:
    """Gathers a part, block by block. A row whose means are not all numbers is left out of it."""

    def __init__(self, batch: Batch, size: int, groups: int) -> None:
        self.batch, self.groups = batch, groups
        self.value, self.stderr = np.empty((batch.count, size)), np.zeros((batch.count, size))
        self.deviations = np.zeros((groups, size))
        self.kept = np.ones(batch.count, bool)

    def add(self, rows: slice, by_draw: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            # From the first draw, so that a mean which does not move has no error at all.
            offsets = batch_means(by_draw - by_draw[0], self.groups)
            sizes = np.diff(np.arange(self.groups + 1) * len(by_draw) // self.groups)
            offset = np.einsum("b,b...->...", sizes / len(by_draw), offsets)
            self.value[rows], deviations = by_draw[0] + offset, offsets - offset
            self.stderr[rows] = standard_error(deviations)
        self.kept[rows] = np.isfinite(self.value[rows]).all(axis=1)
        self.deviations += deviations[:, self.kept[rows]].sum(axis=1)

    def part(self, by_draw: ByDraw | None, depth: int, method: str, samples: int) -> Part:
        kept = slice(None) if self.kept.all() else self.kept
        batch = self.batch.where(self.kept)
        return Part(batch, self.value[kept], self.stderr[kept], self.deviations, by_draw, depth, method, samples)


def size_text(cells: int) -> str:
    if cells < 10**15:
        return f"{cells:,} cells ({8 * cells / 2**30:,.1f} GiB)"
    power = int(math.log10(cells))
    return f"{cells / 10**power:.2f}e+{power} cells"


DRAWS_FOR_SPREAD = 256  # of the parameters, under each of which a hidden path is smoothed for an interval
GROUPS = 32  # independent groups of replicates, whose spread is the standard error
