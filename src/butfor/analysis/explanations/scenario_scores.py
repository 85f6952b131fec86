"""Scores many scenarios in one run of inference, so that any weighted sum of the scores has a standard error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from butfor.analysis.explanations.inquiry import Inquiry
from butfor.analysis.explanations.scenarios import Mixture, Scenario, Suppositions
from butfor.core.terms.term import Term
from butfor.inference.options import Options
from butfor.inference.parts import standard_error
from butfor.inference.planning.solution import NUMERICAL, Average, Solved
from butfor.inference.posing.pose import coupling_notes
from butfor.inference.posing.query import Query
from butfor.inference.posing.story import Scene
from butfor.inference.queries.solving import solve_posed
from butfor.inference.queries.step_control import converged
from butfor.results import Estimate
from butfor.utils.progress import Progress


@dataclass(frozen=True)
class Events:
    """The outcome, and then the distinct events of success. Scenarios that come to the same one share its place."""

    terms: list[Term]
    places: dict[Scenario, int]

    @staticmethod
    def merged(terms: Sequence[Term], scenarios: Sequence[Scenario]) -> Events:
        distinct = {term: place for place, term in enumerate(dict.fromkeys(terms))}
        return Events(list(distinct), {one: distinct[term] for one, term in zip(scenarios, terms[1:], strict=True)})

    def weights(self, mixture: Mixture) -> np.ndarray:
        places = np.array([self.places[scenario] for scenario in mixture], int)
        return np.bincount(places, list(mixture.values()), len(self.terms))

    def matrix(self, mixtures: Sequence[Mixture]) -> np.ndarray:
        return np.stack([self.weights(mixture) for mixture in mixtures], axis=1)


@dataclass(frozen=True)
class ScenarioRun:
    events: Events
    means: np.ndarray
    method: str
    notes: tuple[str, ...]
    samples: int = 0
    error_of: Callable[[np.ndarray], Any] | None = None  # a weighted sum of the means

    def covers(self, mixture: Mixture) -> bool:
        return mixture.keys() <= self.events.places.keys()

    def estimate(self, mixture: Mixture, name: str) -> Estimate:
        return self._estimate(self.events.weights(mixture), name)

    def outcome(self, name: str) -> Estimate:
        return self._estimate(np.eye(1, len(self.means))[0], name)

    def _estimate(self, weights: np.ndarray, name: str) -> Estimate:
        value = weights @ self.means
        value = 0.0 if abs(value) <= 1e-14 * (abs(weights) @ self.means) else value  # a difference of equals
        if not self.error_of or all(self.events.terms[place].value is not None for place in np.flatnonzero(weights)):
            return Estimate(value, 0.0, method="exact", name=name, notes=self.notes)
        error = self.error_of(weights)
        return Estimate(value, error, method=self.method, name=name, samples=self.samples, notes=self.notes)


def score(inquiry: Inquiry, mixtures: Sequence[Mixture], options: Options) -> ScenarioRun:
    scenarios = list({scenario: None for mixture in mixtures for scenario in mixture})

    def asking(scene: Scene) -> tuple[list[Term], tuple[()]]:
        return _successes(scene, inquiry, scenarios), ()

    def attempt(query: Query, options: Options) -> tuple[Events, Solved]:
        posed = query.for_one_unit(asking)
        # Evidence turns variables into constants, so it is only afterwards that equal worlds show themselves.
        events = Events.merged(posed.problem.outputs, scenarios)
        posed = replace(posed, problem=replace(posed.problem, outputs=tuple(events.terms)))
        notes, reported = coupling_notes(posed.scene, posed.problem), events.matrix(mixtures)

        def with_sums(average: Average) -> Average:
            """So that `atol` covers them too."""
            value, deviations = (
                np.concatenate([own, own @ reported], axis=-1) for own in (average.value, average.deviations)
            )
            floors = np.max(average.least_error) * np.concatenate([np.ones(len(events.terms)), _reach(reported)])
            return Average(value, deviations, lambda: value[None], floors)

        solved = solve_posed(query, posed, options, with_sums)
        return events, replace(solved, notes=notes + solved.notes)

    (events, solved), bias = converged(inquiry.query, asking, options, attempt, lambda own: own[1].numbers)
    found, count = solved.averaged(), len(events.terms)
    method = solved.method if bias is None else max(solved.method, NUMERICAL)

    def error_of(weights: np.ndarray) -> Any:
        """The scores share their samples, so their errors do not add."""
        floor = np.ravel(found.least_error)[0] * _reach(weights)
        floor = floor if bias is None else np.hypot(floor, bias[:count] @ weights)
        return np.hypot(standard_error(found.deviations[:, :count] @ weights), floor)

    errors = None if method == "exact" else error_of
    return ScenarioRun(events, found.value[:count], method, solved.notes, solved.samples, errors)


def _reach(weights: np.ndarray) -> np.ndarray:
    """How far from 0 one sample of a weighted sum of events can be."""
    return np.maximum(np.maximum(weights, 0).sum(axis=0), np.maximum(-weights, 0).sum(axis=0))


def _successes(scene: Scene, inquiry: Inquiry, scenarios: Sequence[Scenario]) -> list[Term]:
    suppositions = Suppositions(scene, inquiry)
    terms = [suppositions.occurs]
    with Progress("Building worlds", len(scenarios)) as bar:
        for scenario in scenarios:
            terms.append(suppositions.succeeds(scenario))
            bar.advance()
    return terms
