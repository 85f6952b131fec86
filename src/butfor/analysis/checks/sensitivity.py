"""How strong an unobserved confounder would have to be to erase an effect.

The robustness value is that of Cinelli and Hazlett (2020), and the E-value that of VanderWeele and Ding (2017).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.confounder_bounds import Benchmark, Bound, EffectInterval
from butfor.analysis.checks.findings import number, percent
from butfor.analysis.checks.regressors import Regressors, spline_size
from butfor.analysis.checks.training_data import Data, complete
from butfor.core.data.columns import subsample
from butfor.learning.regression.least_squares import LeastSquares
from butfor.results.display import Printable, Sheet
from butfor.results.labels import plain

_MOST_PRODUCTS = 100  # each column's benchmark solves a system with all the regressors


class Yardstick(NamedTuple):
    """A measured column: its partial R² with each, and the bias that an equally strong confounder could cause."""

    name: str
    treatment: float
    outcome: float
    bias: float


@dataclass(frozen=True, repr=False)
class Sensitivity(Printable):
    """`robustness` is the share of the remaining variance of both treatment and outcome that would erase the effect.

    `robustness_interval` would bring its 95% interval to zero. For a binary outcome, `e_value` and `e_value_interval`
    are the risk ratios with both that would do the same. `yardstick` is the adjusted column that matters most, and
    `bound` is what an equally strong confounder could do. `joint_bound` is the same for all the columns together.
    """

    effect: float
    robustness: float
    robustness_interval: float | None
    yardstick: Yardstick | None
    e_value: float | None = None
    e_value_interval: float | None = None
    of_ratio: bool = False  # whether a ratio was asked for; `effect` and the bounds are still differences
    bound: Bound | None = None
    joint_bound: Bound | None = None

    @property
    def sentences(self) -> list[str]:
        return self.worded(number)

    def worded(self, amount: Callable[[float], str], unit: str = "") -> list[str]:
        """The sentences, with `amount` to spell an effect in that `unit`."""
        reach, one, joint = self.robustness_interval, self.yardstick, self.joint_bound
        interval = "" if reach is None else f", or {percent(reach)} for its 95% interval to reach zero"
        interval = "; its 95% interval already holds zero" if reach == 0 else interval
        found = [
            f"To erase the effect, an unobserved confounder would have to explain {percent(self.robustness)} of the "
            f"remaining variance of both treatment and outcome (the robustness value){interval}."
        ]
        if self.e_value is not None:
            found.append(f"It would need a risk ratio of {self.e_value:.2f} with both (the E-value).")
        if one and self.bound:
            found += self._compared(one, self.bound, amount, unit)
        # Columns that stand in for each other look weak one by one.
        if joint and joint.multiple <= 1 < (self.bound.multiple if self.bound else math.inf):
            found.append("A confounder as strong as all the adjusted columns together could erase it.")
        return found

    def _compared(self, one: Yardstick, bound: Bound, amount: Callable[[float], str], unit: str) -> list[str]:
        weaker = f"one {percent(bound.multiple)} as strong"
        if bound.adjusted is None:
            return [
                f"There is no bound for a confounder as strong as {one.name}, which explains more of the treatment "
                f"({percent(one.treatment)}) than it leaves.",
                f"Even {weaker} could be enough to erase the effect.",
            ]
        interval = f" (95% interval {' to '.join(map(amount, bound.interval))})" if bound.interval else ""
        if bound.bias >= abs(self.effect):
            verdict = f"That is enough to erase the effect, and {weaker} would do."
        else:
            stronger = f", which would take one {number(round(bound.multiple, 2))} times as strong"
            verdict = f"That is not enough to erase the estimate{stronger * math.isfinite(bound.multiple)}"
            is_lost = self.robustness_interval and bound.interval and bound.interval[0] <= 0 <= bound.interval[1]
            verdict += ", but the interval would hold zero." if is_lost else "."
        return [
            f"A confounder as strong as {one.name}, the measured one that matters most, could explain "
            f"{percent(bound.treatment)} of the treatment's remaining variance and {percent(bound.outcome)} of the "
            "outcome's.",
            f"It could move the {'difference in means' if self.of_ratio else 'effect'} from {amount(self.effect)} to "
            f"{amount(bound.adjusted)}{unit}{interval}.",
            verdict,
        ]

    @property
    def verdict(self) -> str:
        return " ".join(self.sentences)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        parts = {name: one._asdict() if isinstance(one, Yardstick | Bound) else one for name, one in vars(self).items()}
        return plain({"kind": "sensitivity", **parts, "text": self.verdict})

    def _sheet(self) -> Sheet:
        return Sheet("Sensitivity to an unobserved confounder", "robustness value", lines=self.sentences)


def robustness_value(partial_f: float) -> float:
    """The root of r / sqrt(1 - r) = f."""
    return 2 / (1 + math.sqrt(1 + 4 / partial_f**2)) if abs(partial_f) > 1e-150 else 0.0


def e_value(ratio: float) -> float:
    ratio = max(ratio, 1 / ratio) if ratio else math.inf
    return ratio + math.sqrt(ratio * (ratio - 1))


def sensitivity(
    treatment: Treatment,
    codes: tuple[float, float],
    outcome: np.ndarray,
    rows: np.ndarray,
    given: Sequence[str],
    difference: EffectInterval,
    ratio: EffectInterval | None,
) -> Sensitivity | None:
    """None if the `rows` leave the treatment or the outcome no variance for a confounder to explain."""
    data, rows = treatment.data, rows & complete(treatment.data.rows, given)
    if all(map(treatment.is_level, codes)):
        doses, step = treatment.arm(codes[1]), 1.0
        rows = rows & (treatment.arm(codes[0]) | doses)
    else:
        doses, step = treatment.values, abs(codes[1] - codes[0])
    positions = subsample(rows)
    if len(positions) < 10 or not step:
        return None
    design = Regressors(data, given, positions, spline_size(len(positions) // 4, len(given), 10))
    regressions = _Regressions(
        _regressors(data, design, positions), design.factors, doses[positions], outcome[positions]
    )
    whole = regressions.left(())
    if whole.spare < 5 or min(whole.treatment, whole.outcome) < 1e-9:
        return None
    unit = step * regressions.ratio * math.sqrt(whole.outcome / whole.treatment)  # the bias at which Cohen's f is 1
    benchmarks = {name: Benchmark(*whole.gained_over(regressions.left([name])), unit) for name in given}
    bounds = {name: one.bound(difference) for name, one in benchmarks.items() if one.treatment or one.outcome}
    worst = max(bounds, key=lambda name: (bounds[name].bias, -bounds[name].multiple, bounds[name].outcome), default="")
    yardstick = None
    if bounds:
        yardstick = Yardstick(worst, benchmarks[worst].treatment, benchmarks[worst].outcome, bounds[worst].bias)
    joint = Benchmark(*whole.gained_over(regressions.left(given)), unit)
    end, ratio_end = difference.nearest(0.0), ratio and ratio.nearest(1.0)
    return Sensitivity(
        difference.value,
        robustness_value(difference.value / unit),
        None if end is None else robustness_value(end / unit),
        yardstick,
        None if ratio is None else e_value(ratio.value),
        None if ratio_end is None else e_value(ratio_end),
        bound=bounds.get(worst),
        joint_bound=joint.bound(difference) if len(given) > 1 else None,
    )


def _regressors(data: Data, design: Regressors, positions: np.ndarray) -> list[tuple[Sequence[str], np.ndarray]]:
    """Curves, levels and products, each with the columns that it reads. What they miss makes a column look weak."""
    found = [
        ([name], column) for name, basis, values in design.elements(data.rows, positions) for column in basis(values).T
    ]
    room = min(len(positions) // 20, _MOST_PRODUCTS)
    products = list(islice(design.pairs(data.rows, positions), room + 1))
    return [*found, *products] if len(products) <= room else [*found]  # a few of them would favour the first columns


class _Left(NamedTuple):
    """The shares of variance that are left: of the treatment, and of the outcome given the treatment too."""

    treatment: float
    outcome: float
    spare: int  # rows beyond the regressors

    def gained_over(self, fewer: _Left) -> tuple[float, float]:
        """Partial R², less what so many regressors would explain by chance."""
        chance = fewer.spare / self.spare
        return max(1 - chance * self.treatment / fewer.treatment, 0), max(1 - chance * self.outcome / fewer.outcome, 0)


class _Regressions:
    def __init__(
        self,
        regressors: list[tuple[Sequence[str], np.ndarray]],
        factors: dict[str, np.ndarray],
        doses: np.ndarray,
        outcome: np.ndarray,
    ) -> None:
        self.matrix = np.array([*(column for _, column in regressors), doses, outcome], float).T
        self.matrix -= self.matrix.mean(axis=0)
        lengths = np.linalg.norm(self.matrix, axis=0)
        lengths[lengths == 0] = 1.0
        self.matrix /= lengths
        self.ratio, self.factors = float(lengths[-1] / lengths[-2]), factors
        self.owners = [set(names) for names, _ in regressors]
        self._grams: dict[tuple[str, ...], tuple[np.ndarray, int]] = {}

    def _gram(self, absorbed: tuple[str, ...]) -> tuple[np.ndarray, int]:
        """Of the columns within these factors, and the number of levels that this takes out."""
        if absorbed not in self._grams:
            levels = LeastSquares(self.matrix[:, :0], [self.factors[name] for name in absorbed])
            within = levels.within(self.matrix) if absorbed else self.matrix
            self._grams[absorbed] = within.T @ within, levels.rank
        return self._grams[absorbed]

    def left(self, without: Collection[str]) -> _Left:
        gram, levels = self._gram(tuple(name for name in self.factors if name not in without))
        kept = np.flatnonzero([owners.isdisjoint(without) for owners in self.owners])
        among, across = gram[np.ix_(kept, kept)], gram[kept, -2:]
        rest = gram[-2:, -2:] - across.T @ np.linalg.solve(among + 1e-11 * np.eye(len(kept)), across)
        outcome = rest[1, 1] - rest[0, 1] ** 2 / max(rest[0, 0], 1e-300)
        return _Left(float(rest[0, 0]), float(outcome), len(self.matrix) - len(kept) - levels - 1)
