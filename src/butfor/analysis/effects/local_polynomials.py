"""A mean at the edge of its rows by local polynomials, with the bandwidth of Calonico, Cattaneo and Titiunik (2014)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from butfor.learning.regression.groups import freedom_of
from butfor.learning.regression.least_squares import summing

FEWEST_ROWS, FEWEST_VALUES = 15, 5  # in a window: a quartic needs so many values


class Fit(NamedTuple):
    """A polynomial's coefficients in units of the bandwidth, and their robust (HC2) variances."""

    coefficients: np.ndarray
    variances: np.ndarray
    biases: np.ndarray  # that a unit of the next power would give them
    freedom: float  # of the intercept's variance, by Satterthwaite's rule
    rows: int


class Side(NamedTuple):
    """The rows on one side of a cutoff, by their distances from it."""

    distances: np.ndarray
    outcomes: np.ndarray
    groups: np.ndarray | None = None  # their clusters

    def least_bandwidth(self) -> float:
        rows, values = np.sort(self.distances)[FEWEST_ROWS - 1], np.unique(self.distances)[FEWEST_VALUES - 1]
        return 1.2 * max(rows, values)  # so that the last of them has some weight

    def fit(self, degree: int, bandwidth: float) -> Fit:
        """By least squares under a triangular kernel."""
        inside = self.distances < bandwidth
        places, outcomes = self.distances[inside] / bandwidth, self.outcomes[inside]
        powers, roots = np.vander(places, degree + 1, increasing=True), np.sqrt(1 - places)
        weights = np.linalg.pinv(roots[:, None] * powers) * roots
        free = np.maximum(1 - np.einsum("rk,kr->r", powers, weights), 0.05)
        left = outcomes - powers @ (weights @ outcomes)
        squares = left**2 / free
        if np.isin(self.outcomes, (0, 1)).all():  # a window may hold no event, and the chance is not then known to be 0
            squares += (weights[0] ** 2).sum()
        shares = weights[0] ** 2 / free
        freedom, variances = shares.sum() ** 2 / (shares**2).sum(), weights**2 @ squares
        if self.groups is not None:
            codes = self.groups[inside]
            variances = np.maximum(variances, np.square(summing(codes, left / free) @ weights.T).sum(axis=0))
            freedom = min(freedom, freedom_of(codes, weights[0]))
        return Fit(weights @ outcomes, variances, weights @ places ** (degree + 1), freedom, len(places))


def bandwidth(below: Side, above: Side) -> float:
    """That of a local line with the least mean squared error, from three plug-in steps."""
    sides, signed = (below, above), np.concatenate([-below.distances, above.distances])
    least = max(side.least_bandwidth() for side in sides)
    most = max(1.01 * np.abs(signed).max(), least)
    spread = min(signed.std(), np.ptp(np.quantile(signed, [0.25, 0.75])) / 1.349)
    pilot, found = float(np.clip(2.576 * spread * len(np.unique(signed)) ** -0.2, least, most)), most
    for degree, derivative in ((3, 3), (2, 2), (1, 0)):  # each gives the bandwidth for the next one's bias
        variance, doubt, biases = 0.0, 0.0, []
        for side, sign in zip(sides, (-((-1) ** derivative), 1), strict=True):
            near, wide = side.fit(degree, pilot), side.fit(degree + 1, found)
            factor = near.biases[derivative] * (pilot / found) ** (degree + 1)
            variance += (2 * derivative + 1) * near.variances[derivative]
            biases.append(sign * factor * wide.coefficients[-1])
            doubt += 3 * factor**2 * wide.variances[-1] * (degree < 3)
        bias = 2 * (degree + 1 - derivative) * (sum(biases) ** 2 + doubt)
        found = float(np.clip(pilot * (variance / bias) ** (1 / (2 * degree + 3)), least, most)) if bias else most
    return found
