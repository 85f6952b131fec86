"""How strong a hidden confounder would have to be to erase an effect.

The robustness value is that of Cinelli and Hazlett (2020), and the E-value that of VanderWeele and Ding (2017).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from butfor.answers.labels import plain
from butfor.answers.printing import Printable, Sheet
from butfor.checking.arms import Treatment
from butfor.checking.data import complete, some
from butfor.checking.features import Design, spline_size
from butfor.checking.findings import number, percent


class Span(NamedTuple):
    """An effect with its 95% interval, if it has one."""

    value: float
    interval: tuple[float, float] | None

    def nearest(self, null: float) -> float | None:
        return None if self.interval is None else float(np.clip(null, *self.interval))


class Yardstick(NamedTuple):
    """A measured column: its partial R² with each, and how far a hidden one that is as strong could move the effect."""

    name: str
    treatment: float
    outcome: float
    bias: float


@dataclass(frozen=True, repr=False)
class Sensitivity(Printable):
    """`robustness` is the share of the remaining variance of both treatment and outcome that would erase the effect.

    `robustness_interval` would bring its 95% interval to zero. For a binary outcome, `e_value` and `e_value_interval`
    are the risk ratios with both that would do the same. `yardstick` is the strongest column that was adjusted for.
    """

    effect: float
    robustness: float
    robustness_interval: float | None
    yardstick: Yardstick | None
    e_value: float | None = None
    e_value_interval: float | None = None
    of_ratio: bool = False  # whether a ratio was asked for; `effect` and the yardstick's bias are still differences

    @property
    def sentences(self) -> list[str]:
        return self.worded(number)

    def worded(self, amount: Callable[[float], str]) -> list[str]:
        """The sentences, with `amount` to spell a change in the effect."""
        reach, one = self.robustness_interval, self.yardstick
        interval = "" if reach is None else f" ({percent(reach)} for its interval to reach zero)"
        interval = "; the interval already holds zero" if reach == 0 else interval
        found = [
            f"To erase the effect, a hidden confounder would have to explain {percent(self.robustness)} of the "
            f"remaining variance of both treatment and outcome{interval}."
        ]
        if one:
            moved = "difference in means" if self.of_ratio else "effect"
            found.append(
                f"The strongest measured one, {one.name}, explains {percent(one.treatment)} and "
                f"{percent(one.outcome)}: another like it could move the {moved} by {amount(one.bias)}, "
                f"which is {'enough' if one.bias >= abs(self.effect) else 'not enough'}."
            )
        if self.e_value is not None:
            found.append(f"It would need a risk ratio of {self.e_value:.2f} with both (the E-value).")
        return found

    @property
    def verdict(self) -> str:
        return " ".join(self.sentences)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        numbers = {name: plain(value) for name, value in vars(self).items()}
        yardstick = self.yardstick and self.yardstick._asdict()
        return {"kind": "sensitivity", **numbers, "yardstick": yardstick, "text": self.verdict}

    def _sheet(self) -> Sheet:
        return Sheet("Sensitivity to a hidden confounder", "robustness value", lines=self.sentences)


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
    difference: Span,
    ratio: Span | None,
) -> Sensitivity | None:
    """None if the `rows` leave the treatment or the outcome no variance for a confounder to explain."""
    data, rows = treatment.data, rows & complete(treatment.data.rows, given)
    if all(map(treatment.is_level, codes)):
        doses, step = treatment.arm(codes[1]), 1.0
        rows = rows & (treatment.arm(codes[0]) | doses)
    else:
        doses, step = treatment.values, abs(codes[1] - codes[0])
    positions = some(rows)
    if len(positions) < 10 or not step:
        return None
    design = Design(data, given, positions, spline_size(len(positions), len(given), 3))
    regressions = _Regressions(design.blocks(data.rows, positions), doses[positions], outcome[positions])
    whole = regressions.left(None)
    if whole.spare < 5 or min(whole.treatment, whole.outcome) < 1e-9:
        return None
    unit = step * regressions.ratio * math.sqrt(whole.outcome / whole.treatment)  # the bias at which Cohen's f is 1
    yardsticks = []
    for name in given:
        of_treatment, of_outcome = whole.gained_over(regressions.left(name))
        bias = unit * math.sqrt(of_outcome * of_treatment / (1 - of_treatment))
        if of_treatment or of_outcome:
            yardsticks.append(Yardstick(name, of_treatment, of_outcome, bias))
    end, ratio_end = difference.nearest(0.0), ratio and ratio.nearest(1.0)
    return Sensitivity(
        difference.value,
        robustness_value(difference.value / unit),
        None if end is None else robustness_value(end / unit),
        max(yardsticks, key=lambda one: (one.bias, one.outcome), default=None),
        None if ratio is None else e_value(ratio.value),
        None if ratio_end is None else e_value(ratio_end),
    )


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
    def __init__(self, blocks: dict[str, np.ndarray], doses: np.ndarray, outcome: np.ndarray) -> None:
        matrix = np.column_stack([*blocks.values(), doses, outcome]).astype(float)
        matrix -= matrix.mean(axis=0)
        gram = matrix.T @ matrix
        lengths = np.where(np.diag(gram) > 0, np.sqrt(np.diag(gram)), 1.0)
        self.correlations, self.count = gram / np.outer(lengths, lengths), len(matrix)
        self.ratio = float(lengths[-1] / lengths[-2])
        self.owners = [name for name, block in blocks.items() for _ in block.T]

    def left(self, without: str | None) -> _Left:
        kept = np.flatnonzero([owner != without for owner in self.owners])
        among, across = self.correlations[np.ix_(kept, kept)], self.correlations[kept, -2:]
        rest = self.correlations[-2:, -2:] - across.T @ np.linalg.solve(among + 1e-11 * np.eye(len(kept)), across)
        outcome = rest[1, 1] - rest[0, 1] ** 2 / max(rest[0, 0], 1e-300)
        return _Left(float(rest[0, 0]), float(outcome), self.count - len(kept) - 2)
