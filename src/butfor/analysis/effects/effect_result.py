"""A fitted model's effect, with its crude comparison, overlap and sensitivity. Each is computed when first read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from butfor.analysis.checks.arms import Treatment
from butfor.analysis.checks.confounder_bounds import EffectInterval
from butfor.analysis.checks.crude import Crude, crude
from butfor.analysis.checks.overlap import Overlap, overlap
from butfor.analysis.checks.population import Population, population, read, term_of
from butfor.analysis.checks.positivity import Positivity
from butfor.analysis.checks.sensitivity import Sensitivity, sensitivity
from butfor.analysis.checks.training_data import Data
from butfor.analysis.effects import estimators
from butfor.analysis.effects.answerable import offers
from butfor.analysis.effects.contrasts import Contrast
from butfor.analysis.effects.populations import subgroups_of
from butfor.inference.options import Options
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Given, Trimmed
from butfor.modeling.worlds.expressions import Expr, named
from butfor.results.display import Sheet
from butfor.results.estimate import Estimate
from butfor.results.indexed import Indexed
from butfor.utils.errors import ButforError

_MOST_DOSES = 5  # at which overlap is judged; each needs a propensity model


@dataclass(frozen=True, eq=False)
class EffectQuestion:
    query: Query
    comparison: Contrast
    by: tuple[Expr, ...]
    options: Options

    @cached_property
    def treatment(self) -> Treatment | None:
        """None unless it has a column of single values."""
        posterior, name = self.query.posterior, self.comparison.treatment
        if not posterior or not posterior.rows:
            return None
        data = Data.of(self.query.prior, posterior)
        return Treatment(data, name) if data.is_scalar(name) else None

    def on_scale(self, scale: str, known: Indexed) -> EffectInterval | None:
        """The total effect as a difference or as a ratio."""
        try:
            if self.comparison.scale != scale:
                total = replace(self.comparison, pairs=self.comparison.pairs[:1], axes=[], scale=scale)
                known = estimators.effect(self.query, total, (), self.options)
        except ButforError:  # a risk that may be zero has no ratio
            return None
        mean = known.average() if known.has_rows else known
        try:
            return EffectInterval(mean.value, mean.interval())
        except ButforError:
            return EffectInterval(mean.value, None)


class Effect(Indexed):
    """A fitted model's treatment effect: an `Estimate` with three companions, each None where it does not apply.

    `crude` and `sensitivity` belong to one total effect: pick a subgroup or a dose, or `average` the rows, to get them.

    Attributes
    ----------
    value, stderr, method, exact, samples, notes
        As for `Estimate`, as are `sd` and `draws`.
    rows : array or None
        After `among="overlap"`, whether each training row is one of those that the effect is about.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> treated = random.random(200) < 0.5
    >>> frame = {"treated": treated, "days": random.normal(10 - 2 * treated, 0.5)}
    >>> effect = bf.from_graph("treated -> days", frame, quiet=True).effect("treated", "days")
    >>> round(effect.value), round(effect.crude.value), effect.overlap.poor
    (-2, -2, False)
    """

    def __init__(self, answer: Indexed, question: EffectQuestion, is_total: bool = True) -> None:
        super().__init__(
            answer.value,
            answer.stderr,
            answer.axes,
            spread=answer._spread,
            average=answer._average,
            name=answer.name,
            **answer._how(),
        )
        self._answer, self._question, self._is_total = answer, question, is_total
        self._origin = answer._origin
        self._notes = (*answer.notes, *question.query.prior.notes)

    @property  # type: ignore[override]
    def notes(self) -> tuple[str, ...]:
        if self._is_assumed:
            comparison = self._question.comparison
            problem = f"No arrows lead from {comparison.treatment} to {comparison.outcome}"
            return (*self._notes, f"{problem}, so the model assumes that there is no effect. The data had no say.")
        return (
            (*self._notes, self.overlap.verdict, *self._offers) if self.overlap and self.overlap.poor else self._notes
        )

    @notes.setter
    def notes(self, notes: tuple[str, ...]) -> None:
        self._notes = notes

    @property
    def rows(self) -> np.ndarray | None:
        units = self._question.query.units
        return units.kept.copy() if isinstance(units, Trimmed) else None

    @cached_property
    def _offers(self) -> list[str]:
        treatment, comparison = self._question.treatment, self._question.comparison
        if not treatment or len(self._codes) != 2 or comparison.among == "overlap":
            return []
        found = offers(Positivity(treatment, self._outcomes), self._codes, self._population, comparison.outcome)
        return [found] if found else []

    @cached_property
    def overlap(self) -> Overlap | None:
        """Whether the rows asked about have counterparts at each value of the treatment."""
        if not (treatment := self._question.treatment) or not (codes := sorted(set(self._codes))):
            return None
        if self._question.comparison.among == "cutoff":
            return None
        if len(codes) > _MOST_DOSES and not treatment.labels:
            codes = [codes[round(at)] for at in np.linspace(0, len(codes) - 1, _MOST_DOSES)]
        given = treatment.causes() if self._adjustment is None else self._adjustment
        query, by = self._question.query, self._question.by
        groups = [] if query.units and self.rows is None else list(subgroups_of(treatment, query.story, by, self.axes))
        return overlap(treatment, codes, given, groups or [self._population], self._outcomes)

    @cached_property
    def crude(self) -> Crude | None:
        """The same comparison among the training rows, adjusted for nothing."""
        return crude(*self._compared, self._question.comparison.scale) if self._compared else None

    @cached_property
    def sensitivity(self) -> Sensitivity | None:
        """How strong an unobserved confounder would have to be to erase an effect that comes from adjustment."""
        if not self._compared or self._adjustment is None or self._is_assumed or np.isnan(self.value):
            return None
        _, _, outcome, rows = self._compared
        is_binary = np.isin(outcome[rows], (0, 1)).all()
        difference = self._question.on_scale("difference", self._answer)
        ratio = self._question.on_scale("ratio", self._answer) if is_binary else None
        found = sensitivity(*self._compared, self._adjustment, difference, ratio) if difference else None
        return found and replace(found, of_ratio=self._question.comparison.is_ratio)

    @cached_property
    def _outcomes(self) -> set[str]:
        return set(named([self._question.comparison.outcome]))

    @cached_property
    def _is_assumed(self) -> bool:
        """Whether the graph itself rules the effect out."""
        treatment, question = self._question.treatment, self._question
        if not treatment or treatment.data.first_unmet(question.query.story):
            return False
        graph, outcomes = treatment.data.drawn, self._outcomes
        reached = {treatment.name, *graph.descendants(treatment.name)}
        return graph.nodes.issuperset(outcomes) and reached.isdisjoint(outcomes)

    @cached_property
    def _codes(self) -> list[float]:
        treatment = self._question.treatment
        codes = [treatment.code(value) for value in self._question.comparison.values] if treatment else []
        return [code for code in codes if code is not None]

    @cached_property
    def _population(self) -> Population:
        assert self._question.treatment
        return population(self._question.treatment, self._question.query.story)

    @cached_property
    def _adjustment(self) -> list[str] | None:
        assert self._question.treatment
        is_adjusted = self._question.comparison.among != "cutoff"
        return self._question.treatment.adjustment(self._outcomes) if is_adjusted else None

    @cached_property
    def _compared(self) -> tuple[Treatment, tuple[float, float], np.ndarray, np.ndarray] | None:
        """For one total effect: the treatment, its two values, the outcome in each row, and the rows that count."""
        treatment, comparison = self._question.treatment, self._question.comparison
        if not treatment or self.shape or not self._is_total or len(self._codes) != 2 or comparison.is_curve:
            return None
        if comparison.levels:  # the companions compare means
            return None
        if (term := term_of(treatment.data, comparison.outcome)) is None or not self._population.is_faithful:
            return None
        outcome, seen = read(term, treatment.data.rows)
        rows = seen & treatment.seen & self._population.eligible & np.isfinite(outcome)
        return treatment, (self._codes[0], self._codes[1]), outcome.astype(float), rows

    def average(self) -> Estimate:
        mean = super().average()
        return Effect(mean, self._question, self._is_total) if isinstance(mean, Indexed) else mean

    def __getitem__(self, key: Any) -> Indexed:
        picked, question = self._answer[key], self._question
        keys, is_total, by = key if isinstance(key, tuple) else (key,), self._is_total, list(question.by)
        query, comparison = question.query, question.comparison
        for at, (axis, label) in enumerate(zip(self.axes, keys, strict=False)):
            if isinstance(label, slice):
                continue
            if axis.is_rows:
                return picked
            if at < len(question.by):
                by = [expr for expr in by if expr is not question.by[at]]
                query = replace(query, story=(*query.story, Given((question.by[at] == label,))))
            elif axis.name == comparison.treatment:
                comparison = comparison.at_dose(axis.find(label))
            else:
                is_total = label == "total"
        return Effect(picked, replace(question, query=query, comparison=comparison, by=tuple(by)), is_total)

    def to_dict(self) -> dict[str, Any]:
        companions = {"crude": self.crude, "sensitivity": self.sensitivity, "overlap": self.overlap}
        return {**super().to_dict(), **{name: one and one.to_dict() for name, one in companions.items()}}

    def _sheet(self) -> Sheet:
        lines = [self.crude.verdict] if self.crude else []
        return super()._sheet()._replace(lines=lines + (self.sensitivity.sentences if self.sensitivity else []))
