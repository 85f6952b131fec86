"""Draws whose distribution is one line of a table, as the noise of a regression has one for each stratum of rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from butfor.core.families.counts import not_a_count
from butfor.core.families.finite import noise_between
from butfor.core.families.normal import log_normal_density
from butfor.core.terms.noise_terms import Chance
from butfor.core.terms.term import FLOAT, INT, Shape, Term, constant
from butfor.utils.backend import Array, Backend

_LEAST_CHANCE = 1e-200  # of a cell, so that every count is possible
_LARGEST_MEAN = 1e15  # about where floats stop counting


class TabledDraw(Chance):
    """`(noise, line, table, *arguments)`: the quantile at the noise."""

    ordered = True
    tables = (2,)

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (), INT if self.discrete else FLOAT

    def mean(self, *arguments: Term) -> Term:
        raise NotImplementedError


@dataclass(frozen=True)
class BrokenLineDraw(TabledDraw):
    """A line of the table holds normal scores and the heights there, and goes on straight at both ends.

    The value is the height, with mean 0, or else its exponential, with mean 1. The table must see to that.
    """

    is_ratio: bool
    discrete, effort = False, 4

    @property
    def name(self) -> str:  # type: ignore[override]
        return "Ratio" if self.is_ratio else "Residual"

    @property
    def support(self) -> tuple[float, float]:  # type: ignore[override]
        return 0.0 if self.is_ratio else -np.inf, np.inf

    def mean(self, *arguments: Term) -> Term:
        return constant(float(self.is_ratio))

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        height = _along(backend, *arrays, given=0)[0]
        return backend.xp.exp(height) if self.is_ratio else height

    def noise_at(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        xp = backend.xp
        return _along(backend, xp.log(xp.maximum(value, 0.0)) if self.is_ratio else value, *arguments, given=1)[0]

    def log_density(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        xp = backend.xp
        height = xp.log(xp.where(value <= 0, 1.0, value)) if self.is_ratio else value
        z, slope = _along(backend, height, *arguments, given=1)
        log = log_normal_density(z) + xp.log(slope)
        return xp.where(value <= 0, -np.inf, log - height) if self.is_ratio else log


def _along(backend: Backend, x: Array, *arguments: Array, given: int) -> tuple[Array, Array]:
    """One coordinate of the broken lines at a value of the other, and its slope."""
    xp, (line, table) = backend.xp, _as_one(backend, *arguments)
    xs, ys = table[:, given], table[:, 1 - given]
    slopes = xp.diff(ys, append=0.0) / xp.diff(xs, append=np.inf)
    at = _piece(backend, xs, line, x)
    slope = slopes.ravel().take(at)
    return (ys - slopes * xs).ravel().take(at) + slope * x, slope


def _as_one(backend: Backend, line: Array, table: Array) -> tuple[Array, Array]:
    """The units' tables as one, and each unit's line in that."""
    return line + table.shape[1] * backend.xp.arange(len(table)), table.reshape(-1, *table.shape[2:])


def _piece(backend: Backend, knots: Array, line: Array, x: Array) -> Array:
    """By bisection, the flat position of the line's last knot below x. The end pieces take whatever is beyond."""
    flat, pieces = knots.ravel(), knots.shape[1] - 1
    at = line * knots.shape[1]
    while pieces > 1:
        half = pieces // 2
        at, pieces = at + half * (flat[half:].take(at) < x), pieces - half
    return at


@dataclass(frozen=True)
class TiltedCounts(TabledDraw):
    """Takes the mean too. The counts are a reference distribution, exponentially tilted (Rathouz and Gao, 2009).

    The reference has cells, which begin at `starts`, and whose log masses are `logs` plus those of a line of the table.
    Within one the counts are equally likely, except in the last, which has no end and is geometric. It is worked out at
    some `tilts`, and the two about the wanted mean are mixed, which meets that exactly.
    """

    starts: tuple[int, ...]
    logs: tuple[float, ...]
    tilts: tuple[float, ...]
    discrete = calls_python = True
    name, effort = "Counts", 12
    support = (0.0, np.inf)

    def mean(self, *arguments: Term) -> Term:
        return arguments[2]

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The chance of each cell at each tilt, and the mean count in it. Past the last, only the tail grows."""
        middles = cell_means(np.array(self.starts))
        logs = np.array(self.logs) + np.outer([*self.tilts, self.tilts[-1]], middles)
        chances = np.maximum(np.exp(logs - logs.max(axis=1, keepdims=True)), _LEAST_CHANCE)
        means = np.tile(middles, (len(chances), 1))
        means[-1, -1] = _LARGEST_MEAN
        return chances / chances.sum(axis=1, keepdims=True), means

    def mixed(self, backend: Backend, *arguments: Array) -> _Mixture:
        line, table, mean = arguments
        (chances, means), (line, table) = self.cells, _as_one(backend, line, table)
        used, line = _compacted(line, len(table))
        table, count = table[used], len(chances)
        reached = table @ (chances * means).T / (table @ chances.T)
        at = _piece(backend, reached, line, mean)
        low, high = reached.ravel().take(at), reached.ravel().take(at + 1)
        share = np.clip((mean - low) / np.maximum(high - low, 1e-300), 0, 1)
        pairs, at = _compacted(at, reached.size, span=2)
        own = table[pairs // count] * chances[pairs % count]
        own /= own.sum(axis=1, keepdims=True)
        return _Mixture(np.array(self.starts), own, means[pairs % count, -1], at, share)

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        z, mixture = arrays[0], self.mixed(backend, *arrays[1:])
        count = mixture.quantile(z < 0, backend.special.ndtr(-np.abs(z)))
        # Rounding must not set it against `noise_at`.
        count = np.maximum(count - (noise_between(backend, *mixture.tails(count - 1)) >= z), 0)
        return (count + (noise_between(backend, *mixture.tails(count)) < z)).astype(INT)

    def noise_at(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        mixture = self.mixed(backend, *arguments)
        return noise_between(backend, *mixture.tails(np.floor(value)))

    def log_density(self, backend: Backend, value: Array, *arguments: Array) -> Array:
        mixture = self.mixed(backend, *arguments)
        return np.where(not_a_count(value), -np.inf, mixture.log_chance(value))


def cell_means(starts: np.ndarray) -> np.ndarray:
    """The last cell is long, so that a count far past those seen keeps a stretch of noise."""
    return starts + np.append(np.diff(starts) - 1, starts[-1] / 4) / 2


def _compacted(positions: np.ndarray, count: int, span: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Which of so many places are read, each position reading `span` of them, and the positions among just those."""
    is_read = np.zeros(count, bool)
    for offset in range(span):
        is_read[offset:][positions] = True
    return np.flatnonzero(is_read), (np.cumsum(is_read) - 1).take(positions)


@dataclass(frozen=True)
class _Mixture:
    """Each unit has a line of `chances`, and a `share` of the next line instead. The last cell has `last_means`."""

    starts: np.ndarray
    chances: np.ndarray
    last_means: np.ndarray
    line: np.ndarray
    share: np.ndarray

    def of(self, table: np.ndarray, column: Array) -> np.ndarray:
        at = self.line * table.shape[1] + column
        first = table.ravel().take(at)
        return first + self.share * (table.ravel()[table.shape[1] :].take(at) - first)

    @cached_property
    def _sums(self) -> np.ndarray:
        """The chance below each cell's start, and then minus that from there up. Both keep their digits when small."""
        below, above = np.cumsum(self.chances, axis=1), np.cumsum(self.chances[:, ::-1], axis=1)[:, ::-1]
        return np.hstack([np.pad(below[:, :-1], ((0, 0), (1, 0))), np.pad(-above, ((0, 0), (0, 1)))])

    @cached_property
    def _log_decay(self) -> np.ndarray:
        """From one count to the next in the last cell."""
        last = self.chances[:, -1:]
        return -np.log1p(self.of(last, 0) / self.of(last * (self.last_means[:, None] - self.starts[-1]), 0))

    def _cell(self, count: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A count's cell, its place in that from 0, and the cell's width."""
        cells = np.repeat(np.arange(len(self.starts)), widths := np.diff(self.starts, append=self.starts[-1] + 1))
        cell = cells.take(np.fmin(np.fmax(count, 0), self.starts[-1]).astype(INT))
        return cell, count - self.starts.take(cell), widths.take(cell)

    def log_chance(self, count: Array) -> np.ndarray:
        cell, place, width = self._cell(count)
        within = np.log(-np.expm1(self._log_decay)) + place * self._log_decay
        return np.log(self.of(self.chances, cell) / width) + np.where(cell == len(self.starts) - 1, within, 0.0)

    def tails(self, count: Array) -> tuple[np.ndarray, np.ndarray]:
        """The chances of at most a count, and of more."""
        (cell, place, width), cells = self._cell(np.maximum(count, -1)), len(self.starts)
        own, left = self.of(self.chances, cell), 1 - (place + 1) / width
        if (is_last := cell == cells - 1).any():
            left = np.where(is_last, np.exp(np.maximum(place + 1, 0) * self._log_decay), left)
        return self.of(self._sums, cell) + own * (1 - left), own * left - self.of(self._sums, cells + cell + 1)

    def quantile(self, is_lower: np.ndarray, tail: np.ndarray) -> np.ndarray:
        """The count with this chance below it, or else above it."""
        cells, wanted = len(self.starts), np.where(is_lower, tail, -tail)
        at, pieces = np.where(is_lower, 0, cells), cells
        while pieces > 1:
            half = pieces // 2
            at, pieces = at + half * (self.of(self._sums, at + half) < wanted), pieces - half
        cell = at % cells
        own = self.of(self.chances, cell)
        place = (wanted - self.of(self._sums, at)) / own * np.diff(self.starts, append=0).take(cell)
        if (is_last := cell == cells - 1).any():
            left = np.maximum(np.where(is_lower, 1 - tail, tail), 1e-300) / own
            place = np.where(is_last, np.log(left) / self._log_decay, place)
        return self.starts.take(cell) + np.maximum(np.ceil(place) - 1, 0)
