"""The stopping rule: how small a Monte Carlo error must be, how many more samples to take, and when to give up."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.inference.options import Precision
from butfor.utils.errors import ButforError

_USUAL_ERROR = 0.009  # of a standard deviation: a little under 1%, as that is an estimate too
MOST_FOR_ATOL = 1 << 33  # samples, in all rows together: some minutes of work
_TRIAL = 512  # of the limit is spent before the error's trend is trusted to say that `atol` is out of reach
NEAR_ENOUGH = 1.25  # a shortfall that the error's own error can account for
STOPPED_SHORT = "Sampling stopped at its default limit, short of its usual precision; `samples=` asks for more."

# Given some rows and a number, it takes about so many more samples of each. It returns how many they now have, and
# their shortfalls, with NaN for a row that it has given up.
Round = Callable[[np.ndarray, int], tuple[int, Any]]


@dataclass(frozen=True)
class Limits:
    """Numbers of samples, for each row."""

    first: int
    most: int
    least: int = 0
    plateau: float = math.inf  # from which the error may be that of the posterior's draws, which no sampling lowers


def shortfalls(error: np.ndarray, deviation: Any, atol: float | None = None) -> np.ndarray:
    """By what factor each number's samples must grow, if errors fall as their root. At most 1 where there are enough.

    Without `atol`, the error is judged against the quantity's standard `deviation`. A constant has enough.
    """
    allowed = atol or _USUAL_ERROR * deviation
    return np.divide(error, allowed, out=np.zeros(np.shape(error)), where=allowed > 0) ** 2


def until_precise(
    sample: Round, rows: int, limits: Limits, precision: Precision, is_fitted: bool = False
) -> np.ndarray:
    """Sample in rounds until each row has its `samples`, its `atol` or the usual error. Returns the last shortfalls."""
    pending, shortfall = np.arange(rows), np.full(rows, np.inf)
    done, more, least = 0, limits.first, max(limits.least, precision.samples or 0)
    while True:
        before, was_on_plateau = shortfall.copy(), done >= limits.plateau
        done, shortfall[pending] = sample(pending, more)
        if precision.samples:
            shortfall[shortfall > 0] = 0.0
        pending = pending[shortfall[pending] > (-1 if done < least else 1)]
        if not len(pending):
            return shortfall
        if done < least:
            more = least - done
            continue
        needed = float(np.median(shortfall[pending]))
        is_stuck = was_on_plateau and (shortfall > 0.8 * before)[pending].all()
        # At best, quasi-Monte Carlo's error falls as one over the samples.
        at_least = done * (needed if done * _TRIAL >= limits.most else math.sqrt(needed))
        is_hopeless = precision.atol and at_least > 2 * limits.most
        if is_stuck or is_hopeless or done >= limits.most:
            if precision.atol:
                raise out_of_reach(precision.atol, precision.atol * math.sqrt(shortfall[pending].max()), is_fitted)
            return shortfall
        # On the plateau a round must be long enough to show whether the error still falls.
        growth = min(max(1.1 * needed - 1, (3 if precision.atol else 1) if done >= limits.plateau else 0.5), 7)
        more = math.ceil(min(done * growth, limits.most - done))


def out_of_reach(atol: float, reached: float, is_fitted: bool) -> ButforError:
    remedy = "Ask for a larger `atol`" + ", or fit with more draws" * is_fitted
    return ButforError(
        f"A standard error of {atol:g} is out of reach: sampling has come to {reached:.2g}.", f"{remedy}."
    )
