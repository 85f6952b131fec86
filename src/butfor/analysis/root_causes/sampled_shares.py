"""Sampled shares: how many pairs to play, the standard errors, and the spread that the posterior gives them."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from butfor.analysis.root_causes.pairs import MOST_NUMBERS, BaselineSamples, Pairs
from butfor.core.terms.term import BOOL
from butfor.inference.execution.sobol import power_of_two
from butfor.inference.options import Precision
from butfor.inference.parts import GROUPS, standard_error
from butfor.inference.sampling.stopping import Limits, shortfalls, until_precise
from butfor.utils.progress import Progress

_FIRST_WORK, _MOST_WORK, _MOST_WORK_FOR_ATOL = 1 << 24, 1 << 31, 1 << 37  # numbers computed
_FEWEST_POINTS, _FEWEST_FOR_AN_EVENT, _FIRST_POINTS = 4, 16, 128  # in each group
_DRAWS_IN_A_GROUP = 16  # of the parameters, at the least
_PER_POINT = 2 * GROUPS  # samples: each group plays a baseline and its mirror image
_MOST_SAMPLES = 1 << 23  # stops a cheap game before it has used all of _MOST_WORK
_ROUNDING = 1e-12  # of the outcome's scale: an error below it is rounding, and is reported as none
_DRAWS_FOR_SPREAD = 320  # they leave 8 beyond each end of a 95% interval
_ROWS_FOR_SPREAD = 1024  # each is played under every one of those draws
_POINTS_FOR_SPREAD = 16  # in the first round, over all rows; later rounds double the total
_LEAST_SIGNAL = 0.8  # share of the variance that the two halves must have in common, so that little is sampling error
_MOST_WORK_FOR_SPREAD = 1 << 29  # a quarter of _MOST_WORK, so that intervals may cost less than the means
_SPREAD = 1 << 20  # sets the rounds for intervals apart from the others


@dataclass(frozen=True)
class SampledShares:
    """For each row: the shares, the outcome, the usual outcome and their difference. NaN where it is impossible."""

    value: np.ndarray
    stderr: np.ndarray
    error_of_average: np.ndarray
    samples: int
    is_short: bool = False


def with_total(numbers: np.ndarray) -> np.ndarray:
    return np.concatenate([numbers, numbers[..., -2:-1] - numbers[..., -1:]], axis=-1)


def sample(pairs: Pairs, precision: Precision) -> SampledShares:
    count, width = pairs.query.batch.count, pairs.board.count + 3
    value, stderr, deviations = np.empty((count, width)), np.empty((count, width)), np.zeros((GROUPS, width))
    samples, is_short, step = [], False, max(MOST_NUMBERS // (GROUPS * width), 1)
    with Progress("Attributing") as bar:
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            tally = _Tally(pairs, rows)
            is_short |= not tally.fill(precision, bar)
            value[rows], stderr[rows], offsets = tally.result()
            deviations += np.nansum(np.where(stderr[rows] > 0, offsets, 0.0), axis=1)
            samples.append(_PER_POINT * int(tally.points.min()))
    answered = max(int(np.isfinite(value[:, 0]).sum()), 1)
    return SampledShares(value, stderr, standard_error(deviations / answered), min(samples), is_short)


def _the_same(baselines: BaselineSamples, rows: np.ndarray) -> BaselineSamples:
    return baselines.repeated(len(rows))


class _Tally:
    """Sums by group. A group has a scramble of its own, and a run of consecutive draws of the parameters."""

    def __init__(self, pairs: Pairs, rows: np.ndarray) -> None:
        self.pairs, self.rows = pairs, rows
        self.is_event = pairs.game.payoff.dtype == BOOL
        self.sums = np.zeros((GROUPS, len(rows), pairs.board.count + 3))
        self.variances = np.zeros(len(rows))  # of the usual outcome, summed over the points
        self.points = np.zeros(len(rows), int)
        self.rounds = 0

    def fill(self, precision: Precision, bar: Progress) -> bool:
        """False if some row stays short of the usual precision."""
        batch, work = self.pairs.query.batch, self.pairs.board.cost  # of one sample
        fewest = _FEWEST_FOR_AN_EVENT if self.is_event else _FEWEST_POINTS
        points = power_of_two(min(max(_FIRST_WORK // (work * _PER_POINT * batch.count), fewest), _FIRST_POINTS))
        most = _MOST_WORK_FOR_ATOL // work if precision.atol else min(_MOST_WORK // work, _MOST_SAMPLES)
        plateau = (16 if precision.atol else 2) * max(batch.depth, 1024) if batch.depth > 1 else math.inf

        def add(pending: np.ndarray, wanted: int) -> tuple[int, np.ndarray]:
            points = -(-wanted // _PER_POINT)
            self._add(pending, points if precision.samples else power_of_two(2 * points - 1), bar)
            return _PER_POINT * int(self.points[pending[0]]), self._shortfall(precision.atol)[pending]

        limits = Limits(precision.samples or _PER_POINT * points, most, plateau=plateau)
        return not (until_precise(add, len(self.rows), limits, precision, batch.depth > 1) > 1).any()

    def _add(self, pending: np.ndarray, wanted: int, bar: Progress) -> None:
        pairs = self.pairs
        while wanted > 0:
            points = power_of_two(min(wanted, MOST_NUMBERS // (GROUPS * pairs.width), 1 << 15))
            offset = np.random.default_rng([pairs.options.precision.seed, self.rounds]).random()
            count = GROUPS * min(points, max(_DRAWS_IN_A_GROUP, points // 8))
            draws = ((np.arange(count) + offset) * pairs.query.batch.depth / count).astype(int)
            meet = functools.partial(_the_same, pairs.baselines((self.rounds,), GROUPS, points))
            results = pairs.results(self.rows[pending], draws, GROUPS * points // count, meet, self.rounds)
            for part, (found, variances) in results:
                by_group = found.reshape(len(found), GROUPS, points, -1).sum(axis=2)
                self.sums[:, pending[part]] += with_total(by_group).swapaxes(0, 1)
                self.variances[pending[part]] += points * variances
                bar.advance(found[..., 0].size)
            self.points[pending] += points
            self.rounds, wanted = self.rounds + 1, wanted - points

    def _scale(self) -> np.ndarray:
        """The outcome's standard deviation, or its distance from the usual value if that is more."""
        total = self.sums[..., -1].mean(axis=0) / self.points
        return np.maximum(np.sqrt(self.variances / self.points), np.abs(total))

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, their errors, and how far each group is from the values."""
        means = self.sums / self.points[:, None]
        value = means.mean(axis=0)
        stderr = standard_error(means - value)
        rounding = (_ROUNDING * self._scale() + np.spacing(np.abs(value[:, -2])))[:, None]
        stderr = np.where(stderr <= rounding, 0.0, stderr)
        if self.is_event:  # there is room for a sample that every group missed
            floor = np.outer(1 / (GROUPS * self.points), np.ones(value.shape[1]))
            floor[:, -3] *= stderr[:, -3] > 0
            stderr = np.hypot(stderr, floor)
        return np.where(np.abs(value) <= rounding / 100, 0.0, value), stderr, means - value

    def _shortfall(self, atol: float | None) -> np.ndarray:
        """How many times more samples each row needs. An event that has not yet been seen to vary is rare."""
        return shortfalls(self.result()[1].max(axis=1), np.maximum(self._scale(), 0.1 * self.is_event), atol)


def _evenly(count: int, most: int) -> np.ndarray:
    return np.arange(min(count, most)) * count // min(count, most)


def draws_for_spread(pairs: Pairs) -> int:
    return min(pairs.query.batch.depth, _DRAWS_FOR_SPREAD)


def spread(pairs: Pairs, rows: np.ndarray) -> np.ndarray:
    """How far the rows' mean numbers are from their posterior mean, under each of some draws of the parameters.

    All draws of a row meet the same baselines. Sampling error still adds to the spread, so the work is done in two
    independent halves, and only as much of the spread is kept as those have in common.
    """
    draws, rows = _evenly(pairs.query.batch.depth, _DRAWS_FOR_SPREAD), rows[_evenly(len(rows), _ROWS_FOR_SPREAD)]
    halves, done, work_before = np.zeros((2, len(draws), pairs.board.count + 3)), 0, pairs.work
    while True:
        room = MOST_NUMBERS // (2 * len(draws) * pairs.width)
        points = power_of_two(min(max(done, _POINTS_FOR_SPREAD // len(rows)), room))
        halves += _halves(pairs, rows, draws, points, _SPREAD + done * len(draws))
        done += points
        first, second = (halves - halves.mean(axis=1, keepdims=True)) / (done * len(rows))
        whole = (first + second) / 2
        common, variance = np.maximum((first * second).mean(axis=0), 0), (whole**2).mean(axis=0)
        is_clear = (variance - common <= (1 - _LEAST_SIGNAL) * np.maximum(variance, 0.1 * variance.max())).all()
        if is_clear or pairs.work - work_before > _MOST_WORK_FOR_SPREAD:
            return whole * np.sqrt(np.divide(common, variance, out=np.zeros(len(common)), where=variance > 0))


def _halves(pairs: Pairs, rows: np.ndarray, draws: np.ndarray, points: int, number: int) -> np.ndarray:
    """For each half and draw, the sum over the rows and points."""
    if pairs.is_tight and len(draws) > GROUPS:
        parts = [draws[start : start + GROUPS] for start in range(0, len(draws), GROUPS)]
        return np.concatenate([_halves(pairs, rows, part, points, number) for part in parts], axis=1)

    def meet(some: np.ndarray) -> BaselineSamples:
        return pairs.baselines((number, int(some[0])), 2 * len(some), points).repeated(len(draws), len(some))

    total = np.zeros((len(draws), 2, pairs.board.count + 2))
    for _, (found, _) in pairs.results(rows, np.repeat(draws, 2), points, meet, number + int(draws[0])):
        total += found.reshape(len(found), len(draws), 2, points, -1).sum(axis=(0, 3))
    if pairs.is_tight and len(draws) > GROUPS:  # it has just proved so, and fewer draws were used
        return _halves(pairs, rows, draws, points, number)
    return with_total(total).swapaxes(0, 1)
