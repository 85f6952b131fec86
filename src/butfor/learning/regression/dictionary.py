"""The factors that a searched term is a product of, and a quick scan of them all against a fit's residuals."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from butfor.learning.regression.bases import SINGLE, Factor, Input, Product, Smooth
from butfor.learning.regression.readers import FORMS

_BINS = 24  # of a number in the scan; a knot that is found there is then placed exactly
_FEWEST_ROWS = 5  # beyond a knot
_DISTINCT_KNOTS = 8  # how many independent tests all the knots of a number are worth
_POWERS = 3  # and how many its powers and curves are
_TREATMENT = 6  # it counts as one of so many inputs, as a term is likelier to hold in all arms than in one
_MOST_ARMS = 4
STEPS = ("above", "below", "is", "is not")
KNOTTED = ("above", "below", "rise", "fall")


class Dictionary:
    """Lines, powers, steps and hinges of each number, and indicators of each label, in some rows."""

    def __init__(self, smooth: Smooth, inputs: Sequence[Input]) -> None:
        self.smooth, self.count = smooth, len(inputs[0].observed)
        self.observed = [one.observed for one in inputs]
        self.singles = smooth.singles(*self.observed)
        self.lines = [smooth.standardised(at, one.observed) for at, one in enumerate(inputs)]
        self._cached = cache(self._column)
        self._derived: dict[int, np.ndarray] = {}
        self._sorted = cache(lambda at: np.argsort(self.lines[at], kind="stable"))
        self.factors: list[Factor] = []
        self.is_curved = [len(smooth.own_singles(at, 1)) > 1 and one.is_number for at, one in enumerate(inputs)]
        bins, tables, width = [], [], 0
        for at, one in enumerate(inputs):
            knots = _knots(self.lines[at], _BINS if one.is_number else self.count)
            own = np.searchsorted(knots, self.lines[at])
            sizes = np.bincount(own)
            centres = np.bincount(own, self.lines[at]) / sizes
            factors = list(self._factors(at, one, knots))
            rows = [centres if form == SINGLE else FORMS[form](centres, knot) for _, form, knot in factors]
            tables.append(np.array(rows, np.float32).reshape(len(factors), len(sizes)))
            self.factors += factors
            bins.append(width + own)
            width += len(sizes)
        places = np.column_stack(bins).ravel()
        starts = np.arange(0, len(places) + 1, len(inputs))
        self._bins = sparse.csc_array((np.ones(len(places), np.float32), places, starts), (width, self.count))
        # Each factor's value in each bin of its input.
        self._tables = sparse.block_diag([sparse.coo_array(table) for table in tables], format="csr")
        self._squares = self._tables.multiply(self._tables)
        # A spline's later curves swing widely where its rows are few, so they are factors of no searched product.
        self.bends = {term[0] for term, feature in smooth.terms.items() if feature.family == "curves"}
        self.positions = np.array([factor.position for factor in self.factors], int)
        self.costs = np.array([self.cost(factor) for factor in self.factors], np.float32)

    def _factors(self, at: int, one: Input, knots: np.ndarray) -> Iterator[Factor]:
        if not one.is_number:
            states, counts = np.unique(self.lines[at], return_counts=True)
            for state in states[counts >= _FEWEST_ROWS].tolist():
                yield from (Factor(at, "is", state), Factor(at, "is not", state))
            return
        if self.is_curved[at]:
            yield from (Factor(at, SINGLE, single) for single in self.smooth.own_singles(at, 0))
            yield from self.powers(at)
        for knot in knots.tolist():
            yield from (Factor(at, form, knot) for form in KNOTTED[: 4 if self.is_curved[at] else 2])

    @cached_property
    def arms(self) -> list[Product]:
        """Of the first treatment."""
        return self.arms_of(self.smooth.treatments[0]) if self.smooth.treatments else [()]

    def arms_of(self, at: int) -> list[Product]:
        """An input's indicators if it has a few labels, or else 1 and any line."""
        own = [(factor,) for factor in self.factors if factor.position == at and factor.form != "is not"]
        if self.is_curved[at]:
            return [(), own[0]]
        return [*own[::-1]] if 2 <= len(own) <= _MOST_ARMS else [()]

    def is_spread(self, product: Product) -> bool:
        """Whether more than a few rows make its variance. An index could give those any outcome at all."""
        squares = np.square((column := self.columns([product])[0]) - column.mean())
        return bool(squares.sum() ** 2 > _FEWEST_ROWS * squares @ squares)

    def as_line(self, factor: Factor) -> Factor:
        """The line of a binary input, in place of its indicator."""
        at = factor.position
        is_binary = at < len(self.lines) and self.smooth.inputs[at].is_number and not self.is_curved[at]
        return Factor(at, SINGLE, self.smooth.own_singles(at, 0)[0]) if is_binary else factor

    def powers(self, at: int) -> list[Factor]:
        reach = float(np.abs(self.lines[at]).max())
        return [Factor(at, form, reach) for form in ("square", "cube")] if self.is_curved[at] else []

    def _column(self, factor: Factor) -> np.ndarray:
        at, form, knot = factor
        return self.singles[int(knot)] if form == SINGLE else FORMS[form](self.lines[at], knot)

    def apart(self) -> Dictionary:
        """A copy that has derived inputs of its own."""
        found = copy.copy(self)
        found._derived = dict(self._derived)
        return found

    def derive(self, position: int, values: np.ndarray) -> None:
        self._derived[position] = values

    def column(self, factor: Factor) -> np.ndarray:
        at, form, knot = factor
        return FORMS[form](self._derived[at], knot) if at in self._derived else self._cached(factor)

    def columns(self, products: Sequence[Product]) -> np.ndarray:
        """A row for each product."""
        found = np.ones((len(products), self.count))
        for row, product in zip(found, products, strict=True):
            for factor in product:
                row *= self.column(factor)
        return found

    def cost(self, factor: Factor) -> float:
        """Twice the logarithm of the number of factors like it: the deviance that the best one gains by chance."""
        at, form, knot = factor
        if at in self._derived:
            return 0.0
        among = _TREATMENT if at in self.smooth.treatments else len(self.lines)
        if self.is_curved[at]:
            is_line = form == SINGLE and knot == self.smooth.own_singles(at, 0)[0]
            among *= 1 if is_line else _DISTINCT_KNOTS if form in KNOTTED else _POWERS
        elif form != "above" and form != "below":
            among *= len(self.smooth.own_singles(at, 0))
        return 2 * math.log(among)

    def gains(self, pulls: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """For each factor and each parent, about how far their product lowers the sum of squares, beside the parent.

        `pulls` has each parent times the weighted residuals, and `masses` its weighted square.
        """
        pulled, massed = (self._bins @ np.ascontiguousarray(rows.T, np.float32) for rows in (pulls, masses))
        sums, squares, totals = self._tables @ massed, self._squares @ massed, masses.sum(axis=1, dtype=np.float32)
        means = sums / np.maximum(totals, 1e-20)
        scores = self._tables @ pulled - means * pulls.sum(axis=1, dtype=np.float32)
        return np.square(scores) / (np.maximum(squares - sums * means, 0) + 1e-3 * squares + 1e-20)

    def best_knot(self, factor: Factor, pulls: np.ndarray, masses: np.ndarray) -> Factor:
        """The step or hinge like it that best fits one parent's residuals, among all the knots that there are."""
        at, form, _ = factor
        order = self._sorted(at)
        order = order[masses[order] > 0]
        sign = 1 if form in ("below", "fall") else -1
        line, pulls, masses = (values[order][::sign] for values in (self.lines[at], pulls, masses))
        ends = np.flatnonzero(np.diff(line))
        if not len(ends):
            return factor
        knots, pulls = (line[ends] + line[ends + 1]) / 2, pulls - masses * pulls.sum() / masses.sum()
        scores, sums = np.cumsum(pulls)[ends], np.cumsum(masses)[ends]
        squares = sums
        if form in ("rise", "fall"):
            knots = line[ends + 1]
            pulled, first, second = (np.cumsum(own)[ends] for own in (pulls * line, masses * line, masses * line**2))
            scores, sums, squares = (
                pulled - knots * scores,
                first - knots * sums,
                second - knots * (2 * first - knots * sums),
            )
        gains = np.square(scores) / (np.maximum(squares - sums**2 / masses.sum(), 0) + 1e-9 * masses.sum())
        return Factor(at, form, float(knots[gains.argmax()]))


def _knots(line: np.ndarray, most: int) -> np.ndarray:
    """Midway between distinct values: all of those, or those at some quantiles, which are closer in the tails."""
    distinct, counts = np.unique(line, return_counts=True)
    between = (distinct[1:] + distinct[:-1]) / 2
    if len(distinct) <= most:
        return between
    ranks = _FEWEST_ROWS + (len(line) - 2 * _FEWEST_ROWS) * np.sin(np.linspace(0, np.pi / 2, most - 1)) ** 2
    return between[np.unique(np.minimum(np.searchsorted(np.cumsum(counts), ranks), len(between) - 1))]
