"""The means of a question's outputs for every row, and their average, with the spread that the posterior gives them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from butfor.core.terms.term import Shape
from butfor.inference.parts import Effort, Part, batch_means, standard_error
from butfor.inference.sampling.stopping import STOPPED_SHORT
from butfor.results.spread import Statistic
from butfor.utils.errors import ButforError

NUMERICAL = "numerical"  # the method of an answer that is exact but for a step in time


@dataclass(frozen=True, eq=False)
class Average:
    """Some numbers about all the rows together, or about one unit."""

    value: np.ndarray
    deviations: np.ndarray  # of each group from the value
    by_draw: Callable[[], np.ndarray]  # under each draw of the parameters
    least_error: np.ndarray | float = 0.0
    resampled: Callable[[], np.ndarray] | None = None  # `value` under other weightings of a sample of rows
    compared_draws: Callable[[], np.ndarray] | None = None  # `draws`, if it is a comparison of another average's

    @staticmethod
    def of_draws(by_draw: np.ndarray, groups: int) -> Average:
        offsets = by_draw - by_draw[0]
        deviations = batch_means(offsets, groups) - offsets.mean(axis=0) if len(by_draw) > 1 else offsets[[0] * groups]
        return Average(by_draw[0] + offsets.mean(axis=0), deviations, lambda: by_draw)

    @staticmethod
    def side_by_side(parts: Sequence[Average | None]) -> Average:
        """Averages of one size that have no posterior behind them, with NaN for any that is missing."""
        known = next(part for part in parts if part)
        blank = Average(known.value * np.nan, known.deviations * np.nan, known.by_draw)
        whole = [part or blank for part in parts]
        value, deviations = np.hstack([part.value for part in whole]), np.hstack([part.deviations for part in whole])
        floors = np.hstack([np.broadcast_to(part.least_error, part.value.shape) for part in whole])
        return Average(value, deviations, lambda: value[None], floors)

    def half(self, which: int) -> Average:
        """The first or the second half of the numbers."""

        def cut(numbers: np.ndarray) -> np.ndarray:
            return np.split(numbers, 2, axis=-1)[which]

        floors, resampled = np.broadcast_to(self.least_error, self.value.shape), self.resampled
        own = cut(self.value), cut(self.deviations), lambda: cut(self.by_draw()), cut(floors)
        return Average(*own, resampled and (lambda: cut(resampled())))

    @property
    def stderr(self) -> np.ndarray:
        return np.hypot(standard_error(self.deviations), self.least_error)

    def draws(self) -> np.ndarray:
        """Under each draw of the parameters, each with a weighting of the rows if those are a sample."""
        if self.compared_draws:
            return self.compared_draws()
        by_draw = self.by_draw()
        if self.resampled is None:
            return by_draw
        resampled = self.resampled()[: len(by_draw) if len(by_draw) > 1 else None]
        both = np.concatenate([by_draw, resampled])  # which keep to the quantity's range, as their sum may not
        return np.clip(by_draw + resampled - resampled.mean(axis=0), both.min(axis=0), both.max(axis=0))

    def spread(self, statistic: Statistic, rows: np.ndarray | None = None) -> np.ndarray:
        return statistic(self.draws())

    def compared(self, function: Callable[[np.ndarray], np.ndarray]) -> Average:
        """A function of the posterior means, such as a ratio, whose own mean would rest on its smallest divisors."""
        quiet = np.errstate(all="ignore")(function)
        return replace(self.transformed(function), value=quiet(self.value), compared_draws=lambda: quiet(self.draws()))

    def transformed(self, function: Callable[[np.ndarray], np.ndarray]) -> Average:
        """The posterior mean of a smooth function of the numbers, which lie along the last axis."""
        with np.errstate(all="ignore"):
            by_draw, step = function(self.by_draw()), 1e-4
            slopes = (function(self.value + step * self.deviations) - function(self.value)) / step
        resampled = self.resampled

        def transformed() -> np.ndarray:
            assert resampled
            with np.errstate(all="ignore"):
                return function(resampled())

        return Average(by_draw.mean(axis=0), slopes, lambda: by_draw, resampled=transformed if resampled else None)


def no_average() -> ButforError:
    return ButforError("No row has an answer, so there is no average.", "Check the evidence against the model.")


class Solution:
    """Rows that no part has are impossible, and NaN."""

    def __init__(
        self, parts: Iterable[Part], effort: Effort, events: np.ndarray, bias: np.ndarray | None = None
    ) -> None:
        self.bias = bias  # of a step in time, for each row
        self.parts = [part for part in parts if part.batch.count]
        self.size, self.effort, self.events = len(events), effort, events
        self.method = max((part.method for part in self.parts), default="exact")
        self.samples = min((part.samples for part in self.parts if part.samples), default=0)

    @cached_property
    def answered(self) -> np.ndarray:
        return self._gathered([True] * len(self.parts), (), False)

    @cached_property
    def value(self) -> np.ndarray:
        return self._within_range(self._gathered([part.value for part in self.parts], (self.size,), np.nan))

    @cached_property
    def stderr(self) -> np.ndarray:
        found = self._gathered([_floored(part) for part in self.parts], (self.size,), np.nan)
        return found if self.bias is None else np.hypot(found, self.bias)

    def _gathered(self, arrays: list, shape: tuple[int, ...], blank: float) -> np.ndarray:
        whole = (self.effort.rows, *shape)
        if len(self.parts) == 1 and isinstance(self.parts[0].batch.positions, slice):
            return arrays[0] if np.shape(arrays[0]) == whole else np.broadcast_to(arrays[0], whole)
        result = np.full(whole, blank)
        for part, array in zip(self.parts, arrays, strict=True):
            result[part.batch.positions] = array
        return result

    def _within_range(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.events, np.clip(values, 0, 1), values) if self.events.any() else values

    def spread(self, statistic: Statistic, rows: np.ndarray | None = None) -> np.ndarray:
        """Of the rows' means, over the draws of the parameters: of shape (statistics, rows, numbers)."""
        depth, value = self.depth or self.effort.depth, self.value if rows is None else self.value[rows]
        with np.errstate(invalid="ignore"):  # for the rows in which the parameters play no part
            result = np.resize(statistic(value[None]), (len(statistic(np.zeros((depth, 1)))), *value.shape))
        for part in self.parts:
            batch = part.batch.thinned(depth).among(rows)
            for some, values in part.by_draw(batch, False) if part.by_draw and batch.count else ():
                places = batch.places_among(rows, some)
                result[:, places] = statistic(self._within_range(values + (value[places] - values.mean(axis=0))))
        return result

    @property
    def notes(self) -> tuple[str, ...]:
        if not (short := [part.samples for part in self.parts if part.is_short]):
            return ()
        many = f"With so many rows, some got only {min(short):,} samples; `samples=` asks for more."
        return (many if self.effort.rows > 1 else STOPPED_SHORT,)

    @property
    def depth(self) -> int:
        """How many draws of the parameters all parts can afford, or 0 if those play no part."""
        return min((part.depth for part in self.parts if part.by_draw), default=0)

    def average(self, most_draws: int = 0) -> Average:
        count = sum(part.batch.count for part in self.parts)
        if not count:
            raise no_average()
        value = np.sum([part.value.sum(axis=0) for part in self.parts], axis=0) / count
        deviations = np.zeros((self.effort.groups, self.size))
        for part in self.parts:
            if np.any(part.deviations):  # a long exact answer has none, and its zeros need never be written
                deviations += part.deviations / count
        varying = [part for part in self.parts if part.by_draw]
        depth = most_draws or self.depth or 1

        @cache
        def by_draw() -> np.ndarray:
            total = np.zeros((depth, self.size))
            for part in varying:
                assert part.by_draw
                for _, values in part.by_draw(part.batch.thinned(depth), True):
                    total += values.sum(axis=1) / count
            return self._within_range(value + (total - total.mean(axis=0)))

        floors = np.zeros(self.size)
        for part in self.parts:  # the rows miss the same draws of the parameters, and each has noise of its own
            floor = np.max(np.atleast_2d(part.least_error), axis=0)
            floors = np.maximum(floors, floor if part.method == "posterior" else floor / count)
        floors = floors if self.bias is None else np.hypot(floors, self.bias.sum(axis=0) / count)
        return Average(self._within_range(value), deviations, by_draw, floors)


def _floored(part: Part) -> np.ndarray | float:
    return np.hypot(part.stderr, part.least_error) if np.ndim(part.least_error) else part.stderr


@dataclass(frozen=True, eq=False)
class Solved:
    """`means` are for each row under `units`, and otherwise for the one unit."""

    means: Solution | Average
    method: str
    samples: int
    notes: tuple[str, ...]
    shape: Shape = ()  # of the first output
    rows: int = 1

    @property
    def how(self) -> dict[str, Any]:
        """The arguments with which a result says how it was found."""
        return {"method": self.method, "samples": self.samples, "notes": self.notes}

    @property
    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        return self.means.value, self.means.stderr

    def with_bias(self, bias: np.ndarray) -> Solved:
        """With room in each number's error for the bias of a step in time."""
        method, found = max(self.method, NUMERICAL), self.means
        if isinstance(found, Average):
            return replace(self, means=replace(found, least_error=np.hypot(found.least_error, bias)), method=method)
        return replace(self, means=Solution(found.parts, found.effort, found.events, bias), method=method)

    def averaged(self) -> Average:
        return self.means.average() if isinstance(self.means, Solution) else self.means
