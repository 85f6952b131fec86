"""Ratios of two means, or of their odds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from butfor.analysis.effects.contrasts import Contrast
from butfor.inference.parts import standard_error
from butfor.inference.planning.solution import Average
from butfor.utils.errors import ButforError


def compared(means: Average, comparison: Contrast, subgroups: int) -> Average:
    """`means` has, for each subgroup, all numerators and then all denominators. An empty subgroup's are NaN."""

    def sides(numbers: np.ndarray) -> list[np.ndarray]:
        halves = np.split(numbers.reshape(*numbers.shape[:-1], subgroups, -1), 2, axis=-1)
        return [half.reshape(*numbers.shape[:-1], -1) for half in halves]

    def ratio(numbers: np.ndarray) -> np.ndarray:
        return np.divide(*sides(numbers / (1 - numbers) if comparison.scale == "odds" else numbers))

    reach = means.value + np.outer([-4, 4], standard_error(means.deviations)) * (subgroups == 1)
    possible = np.vstack([means.by_draw(), reach])
    if comparison.scale == "odds" and ((means.by_draw() < 0).any() or (possible >= 1).any()):
        raise ButforError(
            f"The {comparison.name} needs means that are probabilities, and below 1.",
            'Ask about an event, as in bf.variable("y") > 0, or use scale="ratio" or "difference".',
        )
    divisors = sides(possible)[1]
    if ((divisors.min(axis=0) <= 0) & (divisors.max(axis=0) >= 0)).any():
        raise ButforError(
            f"The {comparison.name} divides by a mean that is zero, or that may have either sign.",
            'Use scale="difference".',
        )
    # An event that no sample has met has no error but its least one.
    unseen = sides(np.where(means.value == 0, means.least_error, 0.0))[0]
    return replace(means.compared(ratio), least_error=unseen / abs(sides(means.value)[1]))
