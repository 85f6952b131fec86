"""Effects that are looked up by a label, or by a number that is only a code, and are added to a linear predictor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, lookup
from butfor.core.terms.term import INT, Op, Shape, Term, substitute
from butfor.learning.regression.conditionals import EquationTerms, Parameters
from butfor.learning.regression.features import Json
from butfor.learning.regression.kinds import Kind, TrainingSample
from butfor.results.labels import distinct, spell
from butfor.utils.backend import NUMPY, Array, Backend

MOST_INDICATORS = 30  # labels that each get a feature; more are absorbed
_SPARE = 64  # effects that the values which no row has are dealt among
_MOST_ARMS = 4  # of a labelled treatment whose effects differ by label


def has_many_labels(kind: Kind) -> bool:
    domain = kind.domain
    return len(domain.states or ()) > MOST_INDICATORS and (domain.labelled or not domain.ordered)


@dataclass(frozen=True, eq=False)
class Place(Op):
    """Where a value stands among sorted `values`. Any other gets one of the `spare` places after them."""

    values: np.ndarray
    spare: int
    name = "place"

    @property
    def count(self) -> int:
        return len(self.values) + self.spare

    @cached_property
    def _edges(self) -> tuple[np.ndarray, float]:
        gaps = np.diff(self.values)
        return self.values[:-1] + gaps / 2, float(gaps.min())

    def infer(self, *args: Term) -> tuple[Shape, np.dtype]:
        return (), INT

    def nearest(self, backend: Backend, values: Array) -> Array:
        return backend.xp.searchsorted(self._edges[0], values).astype(INT)

    def evaluate(self, backend: Backend, *arrays: Array) -> Array:
        xp, places = backend.xp, self.nearest(backend, arrays[0])
        if not self.spare:
            return places
        away = xp.abs(arrays[0] - xp.take(self.values, places)) / self._edges[1]
        dealt = (places + 1009 * away).astype(INT) % self.spare
        return xp.where(away < 1e-6, places, len(self.values) + dealt)


@dataclass(frozen=True, eq=False)
class LabelEffect:
    """A level for each value of the input `by`, or else a slope in the input `times`, or in its being `state`."""

    by: str
    place: Place
    is_alone: bool  # whether the basis does not read `by`
    times: str | None = None
    state: float | None = None

    def key(self, regression: str) -> str:
        """Of the parameter that holds these effects on one of a mechanism's regressions."""
        arm = "" if self.state is None else f" in arm {self.state:g}"
        return f"{regression} by {self.by}" + ("" if self.times is None else f", slope of {self.times}{arm}")

    def labels(self, sample: TrainingSample) -> tuple[str, ...]:
        values = sample.kinds[self.by].domain.states or [v if v % 1 else int(v) for v in self.place.values.tolist()]
        return tuple(distinct([*map(spell, values), *(f"other {at + 1}" for at in range(self.place.spare))]))

    def term(self, effects: Term, inputs: Mapping[str, Term]) -> Term:
        own = lookup(effects, self.place(inputs[self.by]))
        if self.times is None:
            return own
        value = inputs[self.times]
        return ops.mul(own, ops.to_float(value if self.state is None else ops.eq(value, self.state)))

    def to_data(self) -> Json:
        place = {"values": self.place.values.tolist(), "spare": self.place.spare}
        return {"by": self.by, **place, "alone": self.is_alone, "times": self.times, "state": self.state}

    @staticmethod
    def from_data(data: Json) -> LabelEffect:
        place = Place(np.array(data["values"], float), data["spare"])
        return LabelEffect(data["by"], place, data["alone"], data["times"], data["state"])


def with_label_effects(
    terms: EquationTerms, effects: Sequence[LabelEffect], features: Term, parameters: Parameters, inputs: Parameters
) -> EquationTerms:
    """An equation's terms, with the effects added to each linear predictor that has some among the parameters."""
    added = {}
    for key, coefficients in parameters.items():
        if own := [one.term(parameters[one.key(key)], inputs) for one in effects if one.key(key) in parameters]:
            predictor = Contract("a", "a", "")(features, coefficients)
            added[predictor] = ops.fold(ops.add, [predictor, *own], predictor)
    value, density = substitute([terms.value, terms.log_density], added)
    shown = [substitute([one], added)[0] if isinstance(one, Term) else one for one in terms.clause.arguments]
    return terms._replace(value=value, clause=replace(terms.clause, arguments=tuple(shown)), log_density=density)


class Grouping(NamedTuple):
    """For some rows, which of an effect's numbers each reads, and what it multiplies that by, if it is a slope."""

    effect: LabelEffect
    places: np.ndarray
    factors: np.ndarray | None
    caused: frozenset[int]  # the treatments that the labels cause, as positions among the basis's inputs

    @staticmethod
    def of(effect: LabelEffect, columns: Mapping[str, np.ndarray], caused: frozenset[int]) -> Grouping:
        places = effect.place.nearest(NUMPY, columns[effect.by])
        if effect.times is None:
            return Grouping(effect, places, None, caused)
        values = columns[effect.times]
        return Grouping(effect, places, (values if effect.state is None else values == effect.state) * 1.0, caused)

    def take(self, rows: np.ndarray) -> Grouping:
        return self._replace(places=self.places[rows], factors=None if self.factors is None else self.factors[rows])


def label_effects(sample: TrainingSample, names: Sequence[str], treatments: Sequence[str]) -> Iterator[LabelEffect]:
    """For each named input, its levels, and then the slopes of the treatments that vary among the rows of a label."""
    for name in names:
        kind = sample.kinds[name]
        states = kind.domain.states
        values = kind.domain.held(states) if states else np.unique(sample.observed(name))
        levels = LabelEffect(name, Place(values.astype(float), 0 if states else _SPARE), has_many_labels(kind))
        yield levels
        for treatment in treatments:
            rows = sample.seen(name) & sample.seen(treatment)
            labels, doses = (sample.rows.columns[one].values[rows] for one in (name, treatment))
            places, one_dose = levels.place.nearest(NUMPY, labels), np.zeros(len(values), doses.dtype)
            one_dose[places] = doses
            if (one_dose[places] == doses).all():
                continue
            domain = sample.kinds[treatment].domain
            arms = domain.held(domain.states).tolist() if domain.states else []
            if len(arms) <= 2 or (domain.ordered and not domain.labelled):
                yield replace(levels, times=treatment)
            elif len(arms) <= _MOST_ARMS:
                yield from (replace(levels, times=treatment, state=float(arm)) for arm in arms[1:])
