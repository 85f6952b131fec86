"""The strata of rows within which a regression's noise has one shape.

They are the leaves of a conditional inference tree (Hothorn, Hornik and Zeileis, 2006), each parted by the treatment.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract
from butfor.core.terms.term import Term, constant
from butfor.learning.regression.features import Json

_DEGREE = 5  # of Neyman's smooth test: location, spread, skew, tails and a second mode
_FIRST_LEVEL, _LATER_LEVEL = 0.01, 0.3  # of the tests; a shape that is known to vary is likely to vary further
_FEWEST_ROWS, _MOST_STRATA = 40, 48  # in a leaf; and each adds a line to every draw's table
_MOST_BINS = 24  # of one input, and the most arms that a treatment has before it is binned
_MOST_SCANNED_ARMS = 4  # within each of which splits are sought too
_MOST_ROWS = 50_000  # that a split is sought among
_ALIKE, _UNLIKE = 0.1, 0.01  # p-values, between which an arm goes from its leaf's shape to its own
_LEAST_GAIN = 3.0  # in log likelihood, for which a smooth density gives way to a stepped one

# For some rows: numbers that are alike if their noise has one shape, and their standardised distances from the mean.
Residuals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Split(NamedTuple):
    """Whether an input is above `low` and at most `high`. The input after the last is the fitted predictor."""

    input: int
    low: float | None
    high: float

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values <= self.high) & (self.low is None or values > self.low)


@dataclass(frozen=True, eq=False)
class Strata:
    """Every row starts in stratum 0. Split number k then moves the rows of `sources[k]` that it holds for to k + 1."""

    splits: tuple[Split, ...]
    sources: tuple[int, ...]
    coefficients: np.ndarray | None  # of the features in the predictor, if a split reads that

    @property
    def count(self) -> int:
        return len(self.splits) + 1

    def rows(self, columns: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The positions of each one's rows, from the inputs and the predictor."""
        found = [np.arange(len(columns[-1]))]
        for split, source in zip(self.splits, self.sources, strict=True):
            moves = split.holds(columns[split.input][found[source]])
            found.append(found[source][moves])
            found[source] = found[source][~moves]
        return found

    def term(self, features: Term) -> Term:
        """A unit's stratum."""
        columns = list(features.args)
        if self.coefficients is not None:
            columns.append(Contract("a", "a", "")(features, self.coefficients))
        found = [constant(number) for number in range(self.count)]
        for number, ((at, low, high), source) in reversed(list(enumerate(zip(self.splits, self.sources, strict=True)))):
            value = ops.to_float(columns[at])
            holds = ops.le(value, high) if low is None else ops.and_(ops.lt(low, value), ops.le(value, high))
            found[source] = ops.where(holds, found[number + 1], found[source])
        return found[0]

    def to_data(self) -> Json:
        coefficients = None if self.coefficients is None else self.coefficients.tolist()
        return {"splits": [list(split) for split in self.splits], "sources": self.sources, "predictor": coefficients}

    @classmethod
    def from_data(cls, data: Json) -> Strata:
        coefficients = None if data["predictor"] is None else np.array(data["predictor"])
        return cls(tuple(Split(*split) for split in data["splits"]), tuple(data["sources"]), coefficients)


class Pooling(NamedTuple):
    """For each stratum: its leaf, and how far the data allow it that leaf's shape, from 0 to 1.

    Plain pooling would hide a difference that is too slight to be detected. So a draw takes the stratum's own departure
    from its leaf, either as it is or mirrored. The posterior's mean is then pooled, and its spread spans the departure.
    """

    leaves: np.ndarray
    weights: np.ndarray

    def weight(self, stratum: int, seen: np.ndarray, expected: np.ndarray, share: float) -> float:
        """Its weight once Pearson's test has compared its cells, as heaps escape a smooth test.

        It has that `share` of its leaf's rows. Cells with too few rows for the test are left out.
        """
        is_full = expected * min(1, (1 - share) / share) >= 1
        if not self.weights[stratum] or is_full.sum() < 3:
            return float(self.weights[stratum])
        statistic = np.sum((seen - expected)[is_full] ** 2 / expected[is_full]) / (1 - share)
        return min(self.weights[stratum], _weight(np.log(2 * chdtrc(is_full.sum() - 2, statistic) + 1e-300)))


def mirrored(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Whether each of so many draws mirrors each stratum's departure from its leaf."""
    return ((random.permutation(count) + random.random()) / count)[:, None] < weights / 2


def widening(weights: np.ndarray) -> np.ndarray:
    """Of the variance of a stratum's draws. With half of them mirrored, its own 95% interval would shrink to 90%."""
    return 1 + 0.35 * weights


def smoothed(seen: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, float]:
    """Cells' shares, drawn towards the expected ones as far as left-out rows call for.

    It also gives how much better they score the average row for having seen it.
    """
    seen, total = np.maximum(seen, 0), max(seen.sum(), 1.0)
    priors = np.geomspace(1, 10 * total, 20)[:, None] * expected / expected.sum() + 0.1
    whole, left_out = (
        (np.maximum(seen - less, 0) + priors) / (total - less + priors.sum(axis=1, keepdims=True)) for less in (0, 1)
    )
    best, plain = np.argmax(scores := np.log(left_out) @ seen), np.maximum(expected / expected.sum(), 1e-12)
    if scores[best] < np.log(plain) @ seen + _LEAST_GAIN:
        return plain, 1 / total  # for a spread
    return whole[best], float(np.log(whole[best] / left_out[best]) @ seen / total)


def _weight(log_p_value: Any) -> float:
    return float(np.interp(log_p_value, np.log([_UNLIKE, _ALIKE]), [0, 1]))


def grow(
    columns: Sequence[np.ndarray], coefficients: np.ndarray, residuals: Residuals, treatment: int | None, is_fine: bool
) -> tuple[Strata, Pooling]:
    """`columns` are the inputs and then the predictor, which has these `coefficients`.

    If it `is_fine`, large leaves are halved on the predictor whatever the tests say, as an undetected trend in the
    shape would confound an effect.
    """
    tree = _Tree(columns, residuals, treatment, 2 * len(columns[-1]) ** (2 / 3) if is_fine else np.inf)
    tree.split_leaves()
    leaves, weights = list(range(len(tree.rows))), [0.0] * len(tree.rows)
    for leaf in range(len(leaves)):
        rows, scores = tree.rows[leaf], tree.scores[leaf]
        arms = [tree.part(leaf, split) for split in tree.arms(rows)]
        leaves, weights = leaves + [leaf] * len(arms), weights + [0.0] * len(arms)
        for arm in [*arms, leaf] if arms else ():
            is_own = np.isin(rows[:_MOST_ROWS], tree.rows[arm])
            weights[arm] = _weight(_log_p_values(scores[is_own].sum(axis=0), is_own.sum(), len(scores)))
    is_read = any(split.input == len(columns) - 1 for split in tree.splits)
    strata = Strata(tuple(tree.splits), tuple(tree.sources), coefficients if is_read else None)
    return strata, Pooling(np.array(leaves), np.array(weights))


class _Tree:
    def __init__(
        self, columns: Sequence[np.ndarray], residuals: Residuals, treatment: int | None, largest: float
    ) -> None:
        self.largest = largest
        self.columns, self.residuals, self.treatment = columns, residuals, treatment
        self.rows = [np.random.default_rng(0).permutation(len(columns[-1]))]
        self.scores: dict[int, np.ndarray] = {}  # of the first rows of each leaf
        self.splits: list[Split] = []
        self.sources: list[int] = []
        some = self.rows[0][:_MOST_ROWS]
        self.cuts = [_cuts(values[some], _MOST_BINS) for values in columns]
        if treatment is not None:  # the narrower a dose's bins, the less bias and the more variance
            self.arm_cuts = _cuts(columns[treatment][some], max(round(len(self.rows[0]) ** (1 / 3) / 2.5), 2))

    def part(self, source: int, split: Split) -> int:
        moves = split.holds(self.columns[split.input][self.rows[source]])
        self.rows.append(self.rows[source][moves])
        self.rows[source] = self.rows[source][~moves]
        self.splits.append(split)
        self.sources.append(source)
        return len(self.splits)

    def arms(self, rows: np.ndarray) -> list[Split]:
        """The splits that part some rows by the treatment."""
        if self.treatment is None:
            return []
        present = np.flatnonzero(np.bincount(np.searchsorted(self.arm_cuts, self.columns[self.treatment][rows])))
        return [Split(self.treatment, None, float(cut)) for cut in self.arm_cuts[present[:-1]]]

    def split_leaves(self) -> None:
        """The clearest difference goes first, while there is room for the arms of every leaf."""
        best, room = {0: self._best_split(0)}, _MOST_STRATA - 1 - len(self.arms(self.rows[0]))
        while best:
            leaf = min(best, key=lambda leaf: best[leaf][0])
            if (split := best.pop(leaf)[1]) is None:
                continue
            rows = self.rows[leaf]
            moves = split.holds(self.columns[split.input][rows])
            added = 1 + len(self.arms(rows[moves])) + len(self.arms(rows[~moves])) - len(self.arms(rows))
            if added <= room:
                room -= added
                best |= {one: self._best_split(one) for one in (self.part(leaf, split), leaf)}

    def _best_split(self, leaf: int) -> tuple[float, Split | None]:
        """With its log p-value, after Bonferroni's correction."""
        rows = self.rows[leaf][:_MOST_ROWS]
        self.scores[leaf] = scores = _scores(*self.residuals(rows))
        # A shape may differ in one arm alone, and the others would then hide it.
        parts = [(rows, scores), *((own, _scores(*self.residuals(own))) for own in self._by_arm(rows))]
        found = [best for part in parts for at in range(len(self.columns)) for best in self._best_on(at, *part)]
        log, split = min(found, key=lambda pair: round(pair[0], 6), default=(0.0, None))
        log += np.log(max(len(found), 1))
        if log < np.log(_LATER_LEVEL if self.splits else _FIRST_LEVEL):
            return log, split
        below = np.searchsorted(np.sort(self.columns[-1][rows]), self.cuts[-1])
        smaller = np.minimum(below, len(rows) - below)
        if len(self.rows[leaf]) <= self.largest or smaller.max(initial=0) < _FEWEST_ROWS:
            return log, None
        return 1 / len(rows), Split(len(self.columns) - 1, None, float(self.cuts[-1][smaller.argmax()]))

    def _by_arm(self, rows: np.ndarray) -> list[np.ndarray]:
        """The rows of each arm that could be split, unless there is one arm or there are many."""
        if self.treatment is None or not 0 < len(self.arm_cuts) < _MOST_SCANNED_ARMS:
            return []
        arms = np.searchsorted(self.arm_cuts, self.columns[self.treatment][rows])
        return [rows[arms == arm] for arm, size in enumerate(np.bincount(arms)) if 2 * _FEWEST_ROWS <= size < len(rows)]

    def _best_on(self, at: int, rows: np.ndarray, scores: np.ndarray) -> Iterator[tuple[float, Split]]:
        """Among thresholds and, as the values may be labels, single bins."""
        cuts = self.cuts[at]
        bins = np.searchsorted(cuts, self.columns[at][rows])
        sums = np.column_stack([np.bincount(bins, own, len(cuts) + 1) for own in (None, *scores.T)])[:-1]
        sums = np.vstack([sums.cumsum(axis=0), sums[1:]])
        allowed = np.flatnonzero(np.minimum(sums[:, 0], len(rows) - sums[:, 0]) >= _FEWEST_ROWS)
        if len(allowed):
            logs = _log_p_values(sums[allowed, 1:], sums[allowed, 0], len(rows))
            ends = [*((None, cut) for cut in cuts.tolist()), *itertools.pairwise(cuts.tolist())]
            yield logs.min() + np.log(len(np.unique(logs))), Split(at, *ends[allowed[logs.argmin()]])


def _cuts(values: np.ndarray, bins: int) -> np.ndarray:
    """Between all the values, if they are few, or else between bins of like size. None is so near one as to round."""
    ordered = np.sort(values.astype(float))
    gaps = np.flatnonzero(np.diff(ordered) > 1e-9 * np.ptp(ordered))
    if len(gaps) >= _MOST_BINS:
        gaps = np.unique(gaps.take(np.searchsorted(gaps, np.arange(1, bins) * len(values) / bins), mode="clip"))
    return (ordered[gaps] + ordered[gaps + 1]) / 2


def _scores(residuals: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Legendre polynomials of the ranks, whitened. What the mean's regression takes out of them is left out."""
    count = len(residuals)
    places, distances = np.empty(count), distances - distances.mean()
    places[np.argsort(residuals)] = (2 * np.arange(count) + 1) / count - 1
    scores = np.polynomial.legendre.legvander(places, _DEGREE)[:, 1:] * np.sqrt(2 * np.arange(1, _DEGREE + 1) + 1)
    scores -= np.outer(distances, distances @ scores / (distances @ distances or 1.0))
    variances, directions = np.linalg.eigh(scores.T @ scores / count)
    scores = np.clip(scores @ (directions / np.sqrt(variances + 0.005)), -4, 4)  # so that no outlier decides a test
    return scores - scores.mean(axis=0)


def _log_p_values(sums: np.ndarray, counts: Any, total: int) -> np.ndarray:
    """Of the hypothesis that so many rows, whose scores have these sums, are like the rest."""
    statistics = np.square(sums).sum(axis=-1) * total / np.maximum(counts * (total - counts), 1)
    return np.log(chdtrc(_DEGREE, np.minimum(statistics, 1000))) - np.maximum(statistics - 1000, 0) / 2
