"""Accumulators of weighted samples. Their memory does not grow with the number of samples."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from butfor.inference.parts import GROUPS
from butfor.inference.sampling.stopping import shortfalls
from butfor.inference.sampling.streams import Stream
from butfor.utils.backend import Array
from butfor.utils.errors import ButforError

_MOST_CELLS_SEEN = 500_000


@dataclass(frozen=True)
class Batch:
    """Samples from consecutive replicates, the first of which is number `first`."""

    values: list[np.ndarray]
    log_weights: np.ndarray | None  # None: all are 0
    order: float
    first: int
    replicates: int
    count: int


class Sums(NamedTuple):
    """A batch's weights, as shares of the largest, and what a tally keeps of its values."""

    log_scale: Array
    weights: Array  # the total of each replicate
    squares: Array
    summary: Any

    @staticmethod
    def of(xp: Any, logs: Array | None, replicates: int, count: int, summarise: Callable[[Array], Any]) -> Sums:
        if logs is None:
            return Sums(0.0, xp.full(replicates, count / replicates), float(count), summarise(None))
        top = logs.max()
        weights = xp.exp(logs - xp.where(top > -math.inf, top, 0.0)).reshape(replicates, -1)
        return Sums(top, weights.sum(axis=1), _sum_of_products(xp, weights, weights), summarise(weights))


def _sum_of_products(xp: Any, left: Array, right: Array) -> Array:
    """Over the first two axes. NumPy is quickest with no array between, and XLA with one that it can fuse."""
    return np.einsum("rn...,rn...->...", left, right) if xp is np else (left * right).sum(axis=(0, 1))


@dataclass(frozen=True)
class Digest:
    order: float
    log_scale: float
    groups: np.ndarray
    weights: np.ndarray
    squares: float
    count: int
    summary: Any

    @staticmethod
    def of(sums: Sums, order: float, first: int, count: int) -> Digest:
        groups = (first + np.arange(len(sums.weights))) % GROUPS
        if sums.log_scale == -math.inf:
            return Digest(math.inf, -math.inf, groups, sums.weights, 0.0, count, None)
        return Digest(
            float(order), float(sums.log_scale), groups, sums.weights, float(sums.squares), count, sums.summary
        )


class Accumulator(ABC):
    # `_summarise` as a function of an array library, the values, the weights and the number of replicates, if its
    # result has a fixed shape. Compiled programs then call it, and their samples never leave the device.
    condense: Any = None

    def __init__(self) -> None:
        self.count = 0
        self.order, self.log_scale = math.inf, -math.inf
        self.weights, self.squares = np.zeros(GROUPS), 0.0

    def digest(self, batch: Batch) -> Digest:
        """The heavy part of adding a batch. It changes nothing, so it can be done anywhere."""
        sums = Sums.of(np, batch.log_weights, batch.replicates, batch.count, lambda w: self._summarise(batch, w))
        return Digest.of(sums, batch.order, batch.first, batch.count)

    def add(self, digest: Digest) -> None:
        self.count += digest.count
        if digest.summary is None or digest.order > self.order:
            return
        scale = digest.log_scale if digest.order < self.order else max(self.log_scale, digest.log_scale)
        old = 0.0 if digest.order < self.order else math.exp(self.log_scale - scale)
        new = math.exp(digest.log_scale - scale)
        self.order, self.log_scale = digest.order, scale
        self.weights *= old
        np.add.at(self.weights, digest.groups, new * digest.weights)
        self.squares = self.squares * old**2 + digest.squares * new**2
        self._merge(digest, old, new)

    @property
    def effective(self) -> float:
        """How many equally weighted samples these are worth."""
        return self.weights.sum() ** 2 / self.squares if self.squares else 0.0

    def spread(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A weighted mean and its standard error, from each group's weighted sum."""
        total, used = self.weights.sum(), max(int(np.count_nonzero(self.weights)), 2)
        mean = sums.sum(axis=0) / total
        residuals = sums - np.multiply.outer(self.weights, mean)
        return mean, np.sqrt((residuals**2).sum(axis=0) * used / (used - 1)) / total

    def floored(self, error: np.ndarray, size: Any = 1.0) -> np.ndarray:
        """The error, with room for two samples of the given size: every scramble can miss one narrow sliver."""
        return np.hypot(error, 2 * size / min(self.effective, self.count))

    @abstractmethod
    def shortfall(self, atol: float | None) -> float:
        """By what factor the samples must grow, if errors fall as their root. At most 1 when there are enough."""

    @abstractmethod
    def _summarise(self, batch: Batch, weights: np.ndarray | None) -> Any: ...

    @abstractmethod
    def _merge(self, digest: Digest, old: float, new: float) -> None:
        """Add a digest whose weights count `new` times, to totals that now count `old` times."""


def _shortfall(error: np.ndarray, floored: np.ndarray, deviation: np.ndarray, atol: float | None) -> float:
    return float(np.max(shortfalls(floored if atol else error, deviation, atol), initial=0.0))


class MeanTally(Accumulator):
    def __init__(self, is_event: bool) -> None:
        super().__init__()
        self.is_event = is_event
        self.centre: np.ndarray | None = None  # sums are of differences from it, so that no digits cancel
        self.sums, self.second = np.zeros(()), np.zeros(())

    @staticmethod
    def condense(xp: Any, outputs: list[Array], weights: Array | None, replicates: int) -> Any:
        (values,) = outputs
        rows = values.reshape(replicates, -1, *values.shape[1:])
        if weights is None:
            centre = rows[0, 0].astype(float)
            weighted = offsets = rows - centre
        else:
            centre = values[weights.argmax()].astype(float)
            weights = weights.reshape(weights.shape + (1,) * (values.ndim - 1))
            offsets = xp.where(weights > 0, rows - centre, 0.0)
            weighted = offsets * weights
        return centre, weighted.sum(axis=1), _sum_of_products(xp, weighted, offsets)

    def _summarise(self, batch: Batch, weights: np.ndarray | None) -> Any:
        with np.errstate(all="ignore"):
            return self.condense(np, batch.values, weights, batch.replicates)

    def _merge(self, digest: Digest, old: float, new: float) -> None:
        centre, sums, second = digest.summary
        if self.centre is None or old == 0:
            self.centre, self.sums, self.second = centre, np.zeros((GROUPS, *centre.shape)), np.zeros(centre.shape)
        with np.errstate(all="ignore"):
            shift = centre - self.centre
            self.second = self.second * old + new * (
                second + 2 * shift * sums.sum(axis=0) + shift**2 * digest.weights.sum()
            )
            self.sums *= old
            np.add.at(self.sums, digest.groups, new * (sums + np.multiply.outer(digest.weights, shift)))

    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            offset, error = self.spread(self.sums)
            deviation = np.sqrt(np.maximum(self.second / self.weights.sum() - offset**2, 0.0))
            mean = self.centre + offset
        floored = self.floored(error, 1.0 if self.is_event else deviation)
        return np.clip(mean, 0, 1) if self.is_event else mean, error, floored, deviation

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        mean, _, floored, _ = self._moments()
        return mean, floored

    def shortfall(self, atol: float | None) -> float:
        mean, error, floored, deviation = self._moments()
        if not np.isfinite(error).all():
            return 0.0
        return _shortfall(
            error, floored, np.where(deviation > 1e-12 * np.maximum(np.abs(mean), 1e-2), deviation, 0.0), atol
        )


def reach(weights: np.ndarray) -> np.ndarray:
    """How far from 0 one sample of a weighted sum of events can be."""
    return np.maximum(np.maximum(weights, 0).sum(axis=0), np.maximum(-weights, 0).sum(axis=0))


class EventsTally(MeanTally):
    """The probabilities of an array of events. `atol` applies to the weighted sums in the columns of `reported` too."""

    def __init__(self, reported: np.ndarray) -> None:
        super().__init__(is_event=True)
        self.reported = reported

    def error_of(self, weights: np.ndarray) -> np.ndarray:
        """The error of a weighted sum of the probabilities. They share their samples, so their errors do not add."""
        return self.floored(self.spread(self.sums @ weights)[1], reach(weights))

    def shortfall(self, atol: float | None) -> float:
        if atol is None:
            return super().shortfall(atol)
        return max(super().shortfall(atol), float(np.max(self.error_of(self.reported) / atol) ** 2))


class TableTally(Accumulator):
    def __init__(self) -> None:
        super().__init__()
        self.columns: dict[tuple[Any, ...], int] = {}  # of `sums`, for each cell that has been seen
        self.sums = np.zeros((GROUPS, 0))

    def _summarise(self, batch: Batch, weights: np.ndarray | None) -> Any:
        kept = np.arange(batch.count) if weights is None else np.flatnonzero(weights)
        cell, first = np.zeros(len(kept), np.intp), kept[:1] * 0
        for values in batch.values:
            distinct, code = np.unique(values[kept], return_inverse=True)
            _, first, cell = np.unique(cell * len(distinct) + code, return_index=True, return_inverse=True)
        keys = list(zip(*[values[kept[first]].tolist() for values in batch.values], strict=True))
        slot = kept // (batch.count // batch.replicates) * len(keys) + cell
        sums = np.bincount(slot, None if weights is None else weights.ravel()[kept], batch.replicates * len(keys))
        return keys, sums.reshape(batch.replicates, len(keys))

    def _merge(self, digest: Digest, old: float, new: float) -> None:
        keys, sums = digest.summary
        columns = [self.columns.setdefault(key, len(self.columns)) for key in keys]
        if len(self.columns) > _MOST_CELLS_SEEN:
            raise ButforError(
                f"The table has more than {_MOST_CELLS_SEEN:,} cells in use.", "Ask for fewer, or `draw`."
            )
        self.sums = np.pad(self.sums * old, ((0, 0), (0, len(self.columns) - self.sums.shape[1])))
        np.add.at(self.sums, (digest.groups[:, None], np.array(columns)), new * sums)

    def pooled(self, cells: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and errors of a table in which each seen cell counts towards the one given."""
        used, cell = np.unique(cells, return_inverse=True)
        mean, error = np.zeros(size), np.zeros(size)
        mean[used], error[used] = self.spread(np.stack([np.bincount(cell, row) for row in self.sums]))
        return mean, self.floored(error)

    def shortfall(self, atol: float | None) -> float:
        mean, error = self.spread(self.sums)
        floored = self.floored(error)
        return _shortfall(error, floored, np.sqrt(np.where(mean < 1 - 1e-12, mean * (1 - mean), 0.0)), atol)


class DrawTally(Accumulator):
    """Keeps the samples with the highest weight over a uniform number: rejection sampling with a rising bar."""

    def __init__(self, wanted: int, seed: int) -> None:
        super().__init__()
        self.wanted, self.seed = wanted, seed
        self.parts: list[list[np.ndarray]] = []  # log priorities, log weights, then each output
        self.bar = -math.inf

    def _summarise(self, batch: Batch, weights: np.ndarray | None) -> Any:
        logs = np.zeros(batch.count) if batch.log_weights is None else batch.log_weights
        priorities = logs + np.random.default_rng([self.seed, Stream.PRIORITIES, batch.first]).exponential(
            size=batch.count
        )
        kept = np.flatnonzero(priorities > -np.inf)
        return [column[kept] for column in (priorities, logs, *batch.values)]

    def add(self, digest: Digest) -> None:
        if digest.order < self.order:
            self.parts, self.bar = [], -math.inf
        super().add(digest)

    def _merge(self, digest: Digest, old: float, new: float) -> None:
        self.parts.append([column[digest.summary[0] > self.bar] for column in digest.summary])
        if sum(len(part[0]) for part in self.parts) > 2 * self.wanted + 4096:
            self._prune()

    def _prune(self) -> list[np.ndarray]:
        columns = [np.concatenate(column) for column in zip(*self.parts, strict=True)]
        if len(columns[0]) > self.wanted:
            ranked = np.argpartition(-columns[0], self.wanted)
            self.bar = float(columns[0][ranked[self.wanted]])
            columns = [column[np.sort(ranked[: self.wanted])] for column in columns]
        self.parts = [columns]
        return columns

    def _shares(self) -> np.ndarray:
        logs = np.maximum(self._prune()[1], self.bar)
        return np.exp(logs - np.logaddexp.reduce(logs))

    def shortfall(self, atol: float | None) -> float:
        shares = self._shares()
        if len(shares) < self.wanted:
            return 1.1 * self.wanted / len(shares)
        return 1.0 if 1 / (shares @ shares) >= 0.999 * self.wanted else 2.0

    def result(self) -> list[np.ndarray]:
        shares, random = self._shares(), np.random.default_rng([self.seed, Stream.RESAMPLING])
        spots = (np.arange(self.wanted) + random.uniform(0.001, 0.999)) / self.wanted
        rows = random.permutation(np.minimum(np.searchsorted(np.cumsum(shares), spots), len(shares) - 1))
        return [column[rows] for column in self.parts[0][2:]]
