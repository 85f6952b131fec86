"""What an unobserved confounder could do if it were as strong as some measured ones.

These are the formal bounds of Cinelli and Hazlett (2020, section 4.4). A column's own partial R² would understate an
equally strong confounder, for two reasons. That confounder has less of the treatment's variance left to explain. And
conditioning on the treatment correlates the two, which hides part of the column's effect on the outcome.
"""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_STEPS = 2**50  # into which the search for a multiple cuts its range


class EffectInterval(NamedTuple):
    """An effect with its 95% interval, if it has one."""

    value: float
    interval: tuple[float, float] | None

    def nearest(self, null: float) -> float | None:
        return None if self.interval is None else float(np.clip(null, *self.interval))


class Bound(NamedTuple):
    """The most that an unobserved confounder as strong as some columns could explain and do.

    Where there is no bound, `treatment` and `outcome` are 1, `bias` is infinite, and nothing is adjusted.
    """

    treatment: float  # its partial R² with each
    outcome: float
    bias: float
    adjusted: float | None  # the effect, moved by the bias towards zero and perhaps past it
    interval: tuple[float, float] | None
    multiple: float  # how many times as strong it must be to erase the effect


@dataclass(frozen=True)
class Benchmark:
    """The partial R² of some columns with the treatment, and with the outcome given the treatment."""

    treatment: float
    outcome: float
    unit: float  # the bias at which Cohen's f is 1

    @property
    def limit(self) -> float:
        """The multiple of their strength that explains all that is left of the treatment."""
        return (1 - self.treatment) / self.treatment if self.treatment else math.inf

    def implied(self, multiple: float) -> tuple[float, float, float]:
        """The two partial R² of a confounder so many times as strong, and its bias."""
        if multiple >= self.limit:
            return 1.0, 1.0, math.inf
        of_treatment = multiple / self.limit
        tie = of_treatment * self.treatment / (1 - multiple * self.treatment)  # with the columns, given the treatment
        growth = (math.sqrt(multiple) + math.sqrt(tie)) ** 2 / (1 - tie)
        of_outcome = min(growth * self.outcome / (1 - self.outcome), 1.0)
        return of_treatment, of_outcome, self.unit * math.sqrt(of_outcome * of_treatment / (1 - of_treatment))

    def bound(self, effect: EffectInterval) -> Bound:
        of_treatment, of_outcome, bias = self.implied(1.0)
        multiple = self._erasing(abs(effect.value))
        if math.isinf(bias):
            return Bound(of_treatment, of_outcome, bias, None, None, multiple)
        adjusted = effect.value - math.copysign(bias, effect.value)
        return Bound(
            of_treatment, of_outcome, bias, adjusted, self._interval(effect, of_treatment, of_outcome), multiple
        )

    def _erasing(self, size: float) -> float:
        if not self.treatment:
            return math.inf
        step = self.limit / _STEPS
        return step * bisect.bisect_left(range(_STEPS), size, key=lambda steps: self.implied(steps * step)[2])

    def _interval(self, effect: EffectInterval, of_treatment: float, of_outcome: float) -> tuple[float, float] | None:
        """The adjusted interval that reaches furthest towards zero, among confounders within the bound."""
        if effect.interval is None:
            return None
        arms = (np.array(effect.interval) - effect.value) / math.sqrt(1 - of_treatment)
        most_bias = self.unit * math.sqrt(of_treatment / (1 - of_treatment))
        # To explain more of the outcome adds bias but narrows the interval, and past this share the narrowing wins.
        share = min(of_outcome, math.cos(math.atan2(arms[int(effect.value < 0)], most_bias)) ** 2)
        centre = effect.value - math.copysign(most_bias * math.sqrt(share), effect.value)
        low, high = centre + arms * math.sqrt(1 - share)
        return float(low), float(high)
