"""Running totals of weighted samples, for each of some rows. Their memory does not grow with the number of samples."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from butfor.core.terms.term import CHANCE, DRAW
from butfor.inference.execution.grid import Digested, stacked
from butfor.inference.execution.tiles import Digest, Tile
from butfor.inference.parts import standard_error
from butfor.inference.proposals.weighing import EFFECTIVE, LOG_TOTAL, ORDER, Means, Weighing, ratio_bias
from butfor.inference.sampling.stopping import shortfalls
from butfor.utils.errors import ButforError

_MOST_CELLS_SEEN = 500_000  # each takes a column of sums for every group
_UNSEEN = 8  # the shortfall of an event that only some draws have been tried for: the longest next round
_ROUNDING = 1e-12  # of a mean: a spread below it is a constant's


class Layout(NamedTuple):
    """If `pooled`, the draws are replicates of one problem and count by their evidence. Otherwise they count alike."""

    rows: int
    groups: int
    pooled: bool


class Accumulator(ABC):
    def __init__(self, layout: Layout) -> None:
        self.layout, rows = layout, layout.rows
        self.order, self.log_scale = np.full(rows, np.inf), np.full(rows, -np.inf)
        self.weights, self.squares = np.zeros((layout.groups, rows)), np.zeros(rows)
        self.thinnest = np.full(rows, np.inf)  # the fewest effective samples under any one draw
        self.largest_square = np.zeros(rows)  # that any one draw has added
        self.log_totals, self.draws_added = np.zeros((2, rows))  # sums over the draws, of the log of their mean weight
        self.missable = 0.0  # the share of the posterior that the draws which have been used may have missed
        self.untaken: np.ndarray | float = 0.0  # what each number would change by, in a branch that may be missed

    @abstractmethod
    def digest(self, weighing: Weighing) -> Digest:
        """The heavy part of adding a tile. It holds none of the totals, so it can be done anywhere."""

    def add(self, tiles: Iterable[Digested], rows: np.ndarray, groups: np.ndarray, points: int) -> None:
        """The tiles of a grid of these rows, whose draws belong to these `groups`, in order."""
        with np.errstate(all="ignore"):
            for tile, (_, totals, *summary) in tiles:
                own, group = rows[tile.rows], groups[tile.draws]
                old, shares = self._rescaled(own, totals, points)
                self._merge(own, group, old, shares, summary)
                _add_by_group(self.weights, own, group, old, shares)

    def _rescaled(self, rows: np.ndarray, totals: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
        """How many times the totals so far now count, and how many times each new draw's mean does."""
        old, shares = np.ones(len(rows)), np.full(totals.shape[:2], float(points))
        if not totals.shape[2]:
            self.squares[rows] += points * len(totals)
            return old, shares
        effective = totals[..., EFFECTIVE]
        self.thinnest[rows] = np.minimum(self.thinnest[rows], effective.min(axis=0))
        if self.layout.pooled:
            order = np.minimum(self.order[rows], totals[..., ORDER].min(axis=0))
            logs = np.where(totals[..., ORDER] == order, totals[..., LOG_TOTAL], -np.inf)
            before = np.where(self.order[rows] == order, self.log_scale[rows], -np.inf)
            self.order[rows], self.log_scale[rows] = order, (top := np.maximum(before, logs.max(axis=0)))
            top = np.where(top > -np.inf, top, 0.0)
            old, shares = np.exp(before - top), np.exp(logs - top)
        else:
            self.log_totals[rows] += (totals[..., LOG_TOTAL] - np.log(points)).sum(axis=0)
            self.draws_added[rows] += len(totals)
        squares = shares**2 / np.maximum(effective, 1)
        self.squares[rows] = self.squares[rows] * old**2 + squares.sum(axis=0)
        self.largest_square[rows] = np.maximum(self.largest_square[rows] * old**2, squares.max(axis=0))
        return old, shares

    @property
    def effective(self) -> np.ndarray:
        """How many equally weighted samples each row's are worth."""
        return self.weights.sum(axis=0) ** 2 / np.where(self.squares > 0, self.squares, 1.0)

    def log_evidence(self, samples: np.ndarray) -> np.ndarray:
        """The log of each row's mean weight, averaged over any draws of the parameters."""
        with np.errstate(all="ignore"):
            pooled = self.log_scale + np.log(self.weights.sum(axis=0) / samples)
            return pooled if self.layout.pooled else self.log_totals / self.draws_added

    def unevenness(self) -> np.ndarray:
        """The greatest share that one draw has in the squares of each row's weights, and then of each of its numbers.

        A heavy tail makes it large, however many draws there are.
        """
        return (self.largest_square / np.where(self.squares > 0, self.squares, 1.0))[:, None]

    @abstractmethod
    def shortfalls(self, atol: float | None) -> np.ndarray:
        """By what factor each row's samples must grow."""

    @abstractmethod
    def _merge(self, rows: np.ndarray, group: np.ndarray, old: np.ndarray, shares: np.ndarray, summary: list) -> None:
        """Add the rest of a digest, before its weights are added."""


def _add_by_group(totals: np.ndarray, rows: np.ndarray, group: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    if (old != 1).any():
        totals[:, rows] *= old.reshape(-1, *[1] * (new.ndim - 2))
    starts = np.flatnonzero(np.concatenate([[True], group[1:] != group[:-1]]))
    totals[group[starts, None], rows] += np.add.reduceat(new, starts) if len(starts) < len(new) else new


class Estimates(NamedTuple):
    """Each has an axis for the rows, and one for the numbers."""

    value: np.ndarray
    deviations: np.ndarray  # of each group, along a first axis
    stderr: np.ndarray
    least_error: np.ndarray  # room for two samples: every scramble can miss one narrow sliver
    spread: np.ndarray  # the quantity's standard deviation


class Moments(Accumulator):
    """Means and variances. `events` marks the numbers that are probabilities, and `varies` what each varies with.

    `steps` is how many standard deviations one sample that was missed may differ by.
    """

    def __init__(
        self, events: np.ndarray, varies: np.ndarray | int, layout: Layout, steps: np.ndarray | float = 1.0
    ) -> None:
        super().__init__(layout)
        self.steps = steps
        self.events, self.varies = events, varies
        # Sums are of differences from the centre. `largest` is the most that one draw has added to `second`.
        self.centre, self.second, self.largest = np.zeros((3, layout.rows, len(events)))
        self.sums = np.zeros((layout.groups, layout.rows, len(events)))

    def digest(self, weighing: Weighing) -> Digest:
        return Means(weighing, halves=not self.layout.pooled)

    def add(self, tiles: Iterable[Digested], rows: np.ndarray, groups: np.ndarray, points: int) -> None:
        self.__dict__.pop("estimates", None)
        super().add(self._together(tiles, len(groups)), rows, groups, points)

    def _together(self, tiles: Iterable[Digested], depth: int) -> Iterable[Digested]:
        return stacked(tiles, depth)

    def _merge(self, rows: np.ndarray, group: np.ndarray, old: np.ndarray, shares: np.ndarray, summary: list) -> None:
        means, variances = summary
        if (is_first := self.weights[:, rows].sum(axis=0) * old == 0).any():
            self.centre[rows[is_first]] = means[shares.argmax(axis=0), np.arange(len(rows))][is_first]
        offsets = means - self.centre[rows]
        _add_by_group(self.sums, rows, group, old, shares[..., None] * offsets)
        squares = shares[..., None] * (variances + offsets**2)
        self.second[rows] = self.second[rows] * old[:, None] + squares.sum(axis=0)
        self.largest[rows] = np.maximum(self.largest[rows] * old[:, None], squares.max(axis=0))

    def unevenness(self) -> np.ndarray:
        is_judged = ~self.events & self._is_varied()  # an event is bounded
        shares = np.divide(self.largest, self.second, out=np.zeros(self.second.shape), where=is_judged)
        return np.hstack([super().unevenness(), shares])

    def _is_varied(self) -> np.ndarray:
        return self.estimates.spread > _ROUNDING * np.maximum(np.abs(self.estimates.value), 1e-2)

    @functools.cached_property
    def estimates(self) -> Estimates:
        with np.errstate(all="ignore"):
            total = self.weights.sum(axis=0)[:, None]
            shares, offset = self.weights[..., None] / total, self.sums.sum(axis=0) / total
            residuals = self.sums / total - shares * offset
            value = self.centre + offset + (ratio_bias(shares, residuals, 0) if self.layout.pooled else 0.0)
            value = np.where(self.events, np.clip(value, 0, 1), value)
            spread = np.sqrt(np.maximum(np.where(self.events, value * (1 - value), self.second / total - offset**2), 0))
            step = np.where(
                self.events, self.varies & (DRAW | CHANCE) > 0, np.maximum(self.steps * spread, self.untaken)
            )
            least_error = 2 * step / self.effective[:, None]
            least_error = np.maximum(least_error, self.missable * self._is_unseen(spread))
            deviations = residuals * self.layout.groups
            return Estimates(value, deviations, standard_error(deviations), least_error, spread)

    def _is_unseen(self, spread: np.ndarray) -> np.ndarray:
        """Which events have never happened, or always have, though other draws of the parameters might differ."""
        return self.events & (self.varies & DRAW > 0) & (spread == 0)

    def shortfalls(self, atol: float | None) -> np.ndarray:
        (_, _, stderr, least_error, spread), varies = self.estimates, self._is_varied()
        found = shortfalls(np.hypot(stderr, least_error) if atol else stderr, np.where(varies, spread, 0.0), atol)
        found = np.where(self._is_unseen(spread) & (self.missable > 0), np.maximum(found, _UNSEEN), found)
        return np.where(np.isfinite(found), found, 0.0).max(axis=1, initial=0.0)


class Counts(Moments):
    """The probability of each combination of the outputs' values that has been seen, for one row."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(np.zeros(0, bool), CHANCE, layout)
        self.columns: dict[tuple[Any, ...], int] = {}

    def digest(self, weighing: Weighing) -> Digest:
        return functools.partial(_counted, weighing)

    def _together(self, tiles: Iterable[Digested], depth: int) -> Iterable[Digested]:
        return tiles  # each has seen cells of its own

    def _merge(self, rows: np.ndarray, group: np.ndarray, old: np.ndarray, shares: np.ndarray, summary: list) -> None:
        keys, found = summary
        columns = [self.columns.setdefault(key, len(self.columns)) for key in keys]
        if (count := len(self.columns)) > _MOST_CELLS_SEEN:
            problem = f"The table has more than {_MOST_CELLS_SEEN:,} cells in use."
            raise ButforError(problem, "Ask for fewer, or `draw`.")
        if count > len(self.events):
            self.sums = np.pad(self.sums, ((0, 0), (0, 0), (0, count - len(self.events))))
            self.events, (self.centre, self.second, self.largest) = np.ones(count, bool), np.zeros((3, 1, count))
        sums = np.zeros((len(found), 1, count))
        sums[:, 0, columns] = shares * found
        _add_by_group(self.sums, rows, group, old, sums)


def _counted(weighing: Weighing, results: list[np.ndarray], tile: Tile) -> Sequence[Any]:
    """The cells that are seen, and their probabilities in each draw."""
    wrong, totals, shares, _ = weighing(results)
    outputs, (depth, _, points) = [array.ravel() for array in results[: weighing.outputs]], results[-1].shape
    kept = np.arange(depth * points) if shares is None else np.flatnonzero(shares)
    cell, first = np.zeros(len(kept), np.intp), kept[:1] * 0
    for values in outputs:
        distinct, code = np.unique(values[kept], return_inverse=True)
        _, first, cell = np.unique(cell * len(distinct) + code, return_index=True, return_inverse=True)
    keys = list(zip(*[values[kept[first]].tolist() for values in outputs], strict=True))
    weights = None if shares is None else shares.ravel()[kept]
    sums = np.bincount(kept // points * len(keys) + cell, weights, depth * len(keys)).reshape(depth, len(keys))
    return wrong, totals, keys, sums / np.maximum(sums.sum(axis=1, keepdims=True), 1)
