"""Whether a column's values are clusters, judged by the design effect (Kish, 1965) that they imply for an effect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from butfor.core.data.columns import MOST_REGRESSED, subsample
from butfor.learning.regression.groups import is_function
from butfor.learning.regression.kinds import TrainingSample
from butfor.learning.regression.least_squares import LeastSquares

FEWEST_GROUPS, FEWEST_MIXED = 4, 8  # that have one treatment each, and that have several; fewer are a category
_NEEDLESS_WIDTH, _NEEDLESS_REFUSAL = 0.05, 0.002  # at most, of columns that have no bearing on the outcome
_LEAST_DESIGN_EFFECT = 1.2  # below which a 95% interval still covers 93%
_LEAST_CORRELATION = 0.01  # of the treatment within groups; the regressions' own errors can give less
_LEAST_ROUGHNESS = 0.15  # the share of the groups' differences that a curve in their number must leave
_MANY_LABELS = 20  # too many to be grades of something
_MOST_CELLS, _FEW_VALUES, _BINS = 5_000_000, 12, 20


class Partition(NamedTuple):
    """The rows by a column's values. A row whose cell is empty is a group by itself, after those that have `values`."""

    name: str
    codes: np.ndarray
    values: np.ndarray | None  # the number that each group has, or that its text holds
    is_text: bool

    @property
    def shared(self) -> int:
        """How many groups have several rows."""
        return int(np.count_nonzero(np.bincount(self.codes) > 1))


class Likeness(NamedTuple):
    """The variance of a sum if groups are the units, over that if rows are, and the chance of so much by luck."""

    ratio: float
    p_value: float

    @classmethod
    def of(cls, values: np.ndarray, codes: np.ndarray) -> Likeness:
        squares = values * values
        totals, own = np.bincount(codes, values), np.bincount(codes, squares)
        if (spread := own @ own - squares @ squares) <= 1e-9 * (own @ own):
            return cls(1.0, 1.0)
        freedom, ratio = own.sum() ** 2 / spread, totals @ totals / own.sum()  # by Satterthwaite's approximation
        return cls(float(ratio), float(special.chdtrc(freedom, freedom * ratio)))


class Comparison:
    """A treatment and an outcome, in the rows that have both, less what the `given` columns explain."""

    def __init__(self, sample: TrainingSample, treatment: str, outcome: str, given: Sequence[str]) -> None:
        self.sample, self.treatment, self.outcome, self.given = sample, treatment, outcome, given
        self.seen = sample.seen(treatment) & sample.seen(outcome)

    @cached_property
    def rows(self) -> np.ndarray:
        return subsample(self.seen, max(_MOST_CELLS // (4 * len(self.given) + 10), MOST_REGRESSED))

    @cached_property
    def doses(self) -> np.ndarray:
        return self._numbers(self.treatment)

    def is_constant(self, codes: np.ndarray) -> bool:
        """Whether each group has one value of the treatment."""
        return is_function(self.sample.rows.columns[self.treatment].values[self.seen], codes[self.seen])

    def is_treatment_alike(self, codes: np.ndarray) -> bool:
        return _is_alike(self.doses, codes[self.rows])

    def clusters(self, suspects: Sequence[Partition]) -> Iterator[tuple[float, Partition]]:
        """Of columns in which the treatment is alike, those that would make the effect wrong, with design effects."""
        for one in suspects:
            codes, (doses, outcome, _) = one.codes[self.rows], self._residuals
            is_whole, own = is_function(self.doses, codes), Likeness.of(outcome, codes)
            level = (_NEEDLESS_WIDTH if is_whole else _NEEDLESS_REFUSAL) / len(suspects)
            # Where groups have one treatment each, the design effect is the outcome's own, which is better estimated.
            effect = own if is_whole else Likeness.of(doses * outcome, codes)
            ratio = 1 + max(effect.ratio - 1, 0) * self.seen.sum() / len(codes)
            is_narrow = effect.p_value < level and ratio > _LEAST_DESIGN_EFFECT
            is_harmful = is_narrow or (not is_whole and self._differs_within(codes, level))
            is_alike = is_harmful and own.p_value < _NEEDLESS_WIDTH
            is_alike = is_alike and not (self._is_outcomes(one, is_whole) or self._is_smooth(one, is_whole))
            if (is_alike or (is_whole and self._share_a_cause(codes))) and not self._is_recoding(codes):
                yield float(ratio), one

    def _share_a_cause(self, codes: np.ndarray) -> bool:
        """Whether the groups settle an adjusted column too. Counted by rows, it would seem to decide the treatment."""
        columns = (self.sample.filled(name)[name][self.rows] for name in self.given if self.sample.seen(name).all())
        return any(np.ptp(values.astype(float)) and is_function(values, codes) for values in columns)

    def _is_outcomes(self, partition: Partition, is_whole: bool) -> bool:
        """Whether it may be an effect of the outcome alone, and so says nothing more of the treatment.

        The paths through a confounder can cancel to look so too. Numbers and many labels are judged in other ways.
        """
        codes = partition.codes[self.rows]
        if not is_whole and self.sample.kinds[self.outcome].domain.states:
            if is_function(self._numbers(self.outcome), codes):
                return True
        is_judged = is_whole or (partition.is_text and partition.shared < _MANY_LABELS)
        return is_judged and not _is_alike(self._residuals[2], codes)

    def _differs_within(self, codes: np.ndarray, level: float) -> bool:
        """Whether the effect within groups is another (Mundlak, 1978), which hides their part in the residuals."""
        doses, outcome, _ = self._residuals
        within = LeastSquares(np.empty((len(codes), 0)), [codes]).within(doses)
        scores = (within / (within @ within or 1) - doses / (doses @ doses or 1)) * outcome
        return bool(abs(scores.sum()) > -special.ndtri(level / 2) * np.linalg.norm(scores))

    def _numbers(self, name: str) -> np.ndarray:
        """Centred. Labels are scored in a fixed random way, so that a difference in any of them shows."""
        values = self.sample.rows.columns[name].values[self.rows]
        if not self.sample.kinds[name].domain.ordered:
            codes = np.unique(values, return_inverse=True)[1]
            values = np.random.default_rng(0).permutation(codes.max() + 1)[codes]
        return values - values.mean(dtype=float)

    @cached_property
    def _residuals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The treatment's, the outcome's given the treatment, and the treatment's given the outcome."""
        lines, factors = [np.empty((len(self.rows), 0))], []
        for name in self.given:
            values = self.sample.filled(name)[name][self.rows]
            if not self.sample.kinds[name].domain.ordered:
                factors.append(values)
            else:  # a curve in a column with one value for each group could explain the groups away
                lines.append(_hinges(values.astype(float), min(len(np.unique(values)) // _FEW_VALUES + 1, 4)))
        regression, raw = LeastSquares(np.hstack(lines), factors), self._numbers(self.outcome)
        steps = raw[:, None] > np.unique(np.quantile(raw, np.arange(_BINS) / _BINS))
        left = regression.residuals(np.column_stack([self.doses, raw, steps]))
        doses, outcome = left[:, 0], LeastSquares(left[:, :1]).residuals(left[:, 1])
        return doses, outcome, LeastSquares(left[:, 1:]).residuals(doses)

    def _is_smooth(self, partition: Partition, is_whole: bool) -> bool:
        """Whether the groups differ only along a curve in their number, as a measurement's values do."""
        if partition.values is None or (is_whole and partition.is_text):
            return False
        codes = partition.codes[self.rows]
        if not (named := codes < len(partition.values)).any():
            return True
        kept, codes, counts = np.unique(codes[named], return_inverse=True, return_counts=True)
        doses, outcome = self.doses[named], self._residuals[1][named]
        curve = _hinges(partition.values[kept], int(np.clip(len(kept) // (6 if is_whole else 4), 1, 8)), counts)
        arms = np.bincount(codes, doses) / counts * is_whole
        regression = LeastSquares(np.column_stack([curve, arms]), (), counts)
        for values in [outcome] if is_whole else [outcome, doses]:
            means = np.bincount(codes, values) / counts
            whole, rest = (
                Likeness.of(values - part, codes) for part in (0, (means - regression.residuals(means))[codes])
            )
            if rest.p_value > 0.2 or rest.ratio - 1 < _LEAST_ROUGHNESS * (whole.ratio - 1):
                return True
        return False

    def _is_recoding(self, codes: np.ndarray) -> bool:
        """Whether a column of the graph settles the group, as age does a band, or does so in each arm, as sex may."""
        arms, count = np.unique(self.doses, return_inverse=True)[1], len(np.unique(codes))
        for name, kind in self.sample.kinds.items():
            distinct, places = np.unique(self.sample.filled(name)[name][self.rows], return_inverse=True)
            gaps = np.diff(distinct.astype(float))
            is_scale = not kind.domain.ordered or len(gaps) < 2 or np.median(gaps) < 1.01 * gaps.min()
            is_crossed = arms.max() < _FEW_VALUES and (len(distinct) <= 3 or name == self.outcome)
            for keys in [places, *[arms * len(distinct) + places] * bool(is_crossed)]:
                # Any measurement whose values never recur settles the group, and so does one of whole groups.
                is_cut = np.count_nonzero(np.diff(codes[np.argsort(keys)])) < count and not is_function(places, codes)
                if is_function(codes, keys) and (is_cut or (is_scale and len(distinct) < len(codes) / 2)):
                    return True
        return False


def _is_alike(values: np.ndarray, codes: np.ndarray) -> bool:
    """Whether their intraclass correlation is beyond chance, and not negligible."""
    found, sizes = Likeness.of(values, codes), np.bincount(codes)
    return found.p_value < 0.01 and found.ratio - 1 > _LEAST_CORRELATION * (sizes @ sizes / len(codes) - 1)


def _hinges(values: np.ndarray, size: int, counts: np.ndarray | int = 1) -> np.ndarray:
    """A linear spline with so many columns."""
    return np.maximum(values[:, None] - np.quantile(np.repeat(values, counts), np.arange(size) / size), 0)
