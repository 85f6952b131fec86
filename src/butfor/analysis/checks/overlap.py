"""Overlap (positivity): whether the units asked about have comparable rows at each value of the treatment.

It is judged by propensity scores, and by the effective sample size (Kish, 1965) of each arm after weighting.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.findings import MOST_SHOWN, percent
from butfor.analysis.checks.population import Population
from butfor.analysis.checks.structural_zeros import WithZeros
from butfor.analysis.checks.training_data import complete
from butfor.core.data.columns import Rows, subsample
from butfor.results.display import Printable, Sheet
from butfor.utils.errors import counted, listing

if TYPE_CHECKING:
    from os import PathLike

    from matplotlib.figure import Figure

RARE = 1 / 20  # of an arm's overall share: a unit with less chance of it has almost no counterpart there
MOST_UNMATCHED = 0.05  # share of a population; the tails of any continuous cause leave a few
_LEAST_EFFECTIVE = 0.05  # as a share of an arm's rows; below it, a few weights decide the answer
_FEWEST = 5  # effective rows, which are enough for a population of a few units
MOST_SCORED = 10_000  # rows, which give a share to within half a percent


@dataclass(frozen=True)
class Arm:
    """The `rows` at one value of the treatment, as counterparts for a population.

    `unmatched` is the share of the population with almost no chance of that value. Weighted to resemble the population,
    the rows are worth `effective` equal ones.
    """

    value: str
    population: str
    rows: int
    unmatched: float
    effective: float
    poor: bool
    chances: tuple[np.ndarray, np.ndarray] = field(repr=False, compare=False)  # in the population, and in the arm

    def __str__(self) -> str:
        if not self.rows:
            return f"there is no complete row with {self.value} to compare {self.population} with"
        if self.rows < _FEWEST:
            return f"{self.population} can be compared with only {counted(self.rows, 'row')} with {self.value}"
        if self.unmatched > MOST_UNMATCHED:
            return f"{percent(self.unmatched)} of {self.population} have almost no counterpart with {self.value}"
        return f"in effect {self.effective:,.0f} of the {self.rows:,} rows with {self.value} resemble {self.population}"

    def to_dict(self) -> dict[str, Any]:
        numbers = {name: value for name, value in vars(self).items() if name != "chances"}
        return {**numbers, "text": str(self)}


class Overlap(Printable):
    """An `Arm` for each value that is compared and each population, on the columns in `given`."""

    def __init__(self, treatment: str, given: Sequence[str], arms: Sequence[Arm]) -> None:
        self.treatment, self.given, self.arms = treatment, tuple(given), tuple(arms)

    @property
    def poor(self) -> bool:
        return any(arm.poor for arm in self.arms)

    @property
    def verdict(self) -> str:
        if not self.poor:
            return f"Overlap is adequate: there are comparable rows at each value of {self.treatment}."
        worst, *others = sorted((arm for arm in self.arms if arm.poor), key=lambda arm: -arm.unmatched)
        more = f" (and {counted(len(others), 'more comparison')})" if others else ""
        return f"Poor overlap: {worst}{more}. The effect rests on the model's extrapolation, not on like rows."

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        told = {"kind": "overlap", "treatment": self.treatment, "given": list(self.given), "text": self.verdict}
        return {**told, "poor": self.poor, "arms": [arm.to_dict() for arm in self.arms]}

    def plot(self, *, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the chance of each value of the treatment, in the population and in the rows that had that value."""
        from butfor.results.plots.check_plots import plot_chances

        ranked = sorted(self.arms, key=lambda arm: not arm.poor) if len(self.arms) > 4 else self.arms
        return plot_chances([(arm.value, arm.population, *arm.chances, arm.poor) for arm in ranked]).saved(path)

    def _sheet(self) -> Sheet:
        grid = [["rows with", "as counterparts for", "rows", "in effect", "unmatched"]]
        for arm in sorted(self.arms, key=lambda arm: not arm.poor)[:MOST_SHOWN]:
            grid.append([arm.value, arm.population, f"{arm.rows:,}", f"{arm.effective:,.0f}", percent(arm.unmatched)])
        return Sheet(self.verdict, f"given {listing(self.given, 6) or 'nothing'}", grid, 2)


def overlap(
    treatment: Treatment,
    codes: Sequence[float],
    given: Sequence[str],
    populations: Sequence[Population],
    outcomes: Iterable[str] = (),
) -> Overlap | None:
    """None if no row of any population has all the columns. A row that lacks the `outcomes` is no one's counterpart."""
    chances, data = Propensities(treatment, given), treatment.data
    told = complete(data.rows, [name for name in outcomes if name in data.observed])
    arms = [arm for population in populations for arm in _arms(chances, codes, population, told)]
    return Overlap(treatment.name, given, arms) if arms else None


class Propensities:
    """The propensity score for a set of training rows. Each set, with its complement, is fitted once for a model."""

    def __init__(self, treatment: Treatment, given: Sequence[str]) -> None:
        self.treatment, self.given = treatment, given
        self.usable = complete(treatment.data.rows, [treatment.name, *given])

    def __call__(self, members: np.ndarray, rows: Rows, positions: np.ndarray) -> np.ndarray:
        inside = members[self.usable]
        if inside.all() or not inside.any() or not self.given or not len(positions):
            return np.full(len(positions), inside.mean())
        if inside[0]:
            return 1 - self(~members, rows, positions)
        key = "propensity", self.treatment.name, *self.given, np.packbits(inside).tobytes()
        fitted = self.treatment.data.remembered(
            key, lambda: WithZeros(self.treatment, self.given, self.usable, members)
        )
        return fitted(rows, positions)


def _arms(chances: Propensities, codes: Sequence[float], population: Population, told: np.ndarray) -> Iterator[Arm]:
    treatment, usable, training = chances.treatment, chances.usable, chances.treatment.data.rows
    if population.units is None:
        rows, members = training, subsample(usable & population.eligible & population.treated, MOST_SCORED)
    elif population.units.columns.keys() >= set(chances.given):
        rows, members = population.units, subsample(complete(population.units, chances.given), MOST_SCORED)
    else:
        return
    for code in codes if len(members) and usable.any() else ():
        arm = treatment.arm(code) & told
        counterparts = arm & usable & population.eligible
        scored = subsample(counterparts, MOST_SCORED)
        theirs, own = chances(arm, rows, members), chances(arm, training, scored)
        unmatched = float((theirs < RARE * arm[usable].mean()).mean()) if len(scored) else 1.0
        weights = _reweighted(own, theirs) if population.units else chances(population.treated, training, scored) / own
        count = int(counterparts.sum())
        effective = float(count * weights.mean() ** 2 / (weights**2).mean()) if weights.any() else 0.0
        is_thin = effective < _FEWEST or (effective < _LEAST_EFFECTIVE * count and not population.is_narrow)
        is_poor = unmatched > MOST_UNMATCHED or is_thin
        yield Arm(treatment.text(code), population.text, count, unmatched, effective, is_poor, (theirs, own))


def _reweighted(own: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Weights that give an arm's propensity scores the distribution of other units', in bins of the log odds."""
    edges = special.expit(np.arange(-10, 10.5, 0.5))
    places = np.searchsorted(edges, own), np.searchsorted(edges, theirs)
    have, wanted = (np.bincount(found, minlength=len(edges) + 1)[places[0]] for found in places)
    return wanted / have
