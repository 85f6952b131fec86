"""Scores many scenarios in one run of inference, so that any weighted sum of the scores has a standard error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from butfor.analysis.explanations.inquiry import Inquiry
from butfor.analysis.explanations.scenarios import Mixture, Scenario, Suppositions
from butfor.core.terms.layout import stack
from butfor.core.terms.term import Term
from butfor.inference.exact.elimination import Budget
from butfor.inference.options import Options
from butfor.inference.planning.engines import Engine
from butfor.inference.planning.single import MOST_ELIMINATIONS, answer
from butfor.inference.posing.pose import coupling_notes, pose
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem
from butfor.inference.sampling import monte_carlo as sampling
from butfor.inference.sampling.accumulators import EventsTally, reach
from butfor.results import Estimate
from butfor.utils.progress import Progress
from butfor.utils.workers import in_parallel

_FULL_BUDGETS = 4  # under "auto", the work that all scenarios together may take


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
    if inquiry.query.posterior:
        return _with_data(inquiry, scenarios, mixtures, options)
    scene = inquiry.query.sketch()
    problem = pose(scene, _successes(scene, inquiry, scenarios))
    # Evidence turns variables into constants, so it is only afterwards that equal worlds show themselves.
    events = Events.merged(problem.outputs, scenarios)
    problem = replace(problem, outputs=tuple(events.terms))
    notes = coupling_notes(scene, problem)

    def exactly(engine: Engine, problem: Problem, budget: Budget) -> ScenarioRun:
        if options.method == "auto":
            work = budget.work * _FULL_BUDGETS // max(len(events.terms), _FULL_BUDGETS)
            budget = Budget(cells=min(budget.cells, work // 10), work=work)
        return ScenarioRun(events, _one_by_one(engine, problem, budget), "exact", notes)

    def by_sampling(problem: Problem) -> ScenarioRun:
        together = replace(problem, outputs=(stack(problem.outputs),))
        found = sampling.sample(together, lambda: EventsTally(events.matrix(mixtures)), options.precision)
        tally = found.tally
        return ScenarioRun(events, tally.result()[0], found.method, notes + found.notes, tally.count, tally.error_of)

    return answer(problem, options, exactly, by_sampling)


def _successes(scene: Scene, inquiry: Inquiry, scenarios: Sequence[Scenario]) -> list[Term]:
    suppositions = Suppositions(scene, inquiry)
    terms = [suppositions.occurs]
    with Progress("Building worlds", len(scenarios)) as bar:
        for scenario in scenarios:
            terms.append(suppositions.succeeds(scenario))
            bar.advance()
    return terms


def _with_data(
    inquiry: Inquiry, scenarios: list[Scenario], mixtures: Sequence[Mixture], options: Options
) -> ScenarioRun:
    """Scores averaged over a posterior."""
    from butfor.inference.planning.solution import Average
    from butfor.inference.queries.solving import solve

    events = Events.merged(_successes(inquiry.query.sketch(), inquiry, scenarios), scenarios)
    count = len(events.terms)
    example = {place: scenario for scenario, place in events.places.items()}
    distinct = [example[place] for place in range(1, count)]

    def summed(average: Average, weights: np.ndarray) -> Average:
        least = np.max(np.ravel(average.least_error)[:count]) * reach(weights)
        return Average(
            average.value @ weights, average.deviations @ weights, lambda: average.by_draw() @ weights, least
        )

    reported = np.hstack([np.eye(count), events.matrix(mixtures)])  # so that `atol` covers the sums too
    solved = solve(
        inquiry.query,
        lambda scene: (_successes(scene, inquiry, distinct), ()),
        options,
        reduced=lambda average: summed(average, reported),
    )
    found, padding = solved.averaged(), np.eye(reported.shape[1], count)
    error_of = None if solved.method == "exact" else lambda weights: summed(found, padding @ weights).stderr
    return ScenarioRun(events, found.value[:count], solved.method, solved.notes, solved.samples, error_of)


def _one_by_one(engine: Engine, problem: Problem, budget: Budget) -> np.ndarray:
    """Each event's probability by itself, so that worlds of different scenarios are never coupled."""
    count, checks = len(problem.outputs), problem.checks

    def mean(place: int) -> np.ndarray:
        # Checks come in the order of their worlds, so a stretch of them is about few worlds.
        stretch = checks[place * len(checks) // count : (place + 1) * len(checks) // count]
        return engine.mean(replace(problem, outputs=(problem.outputs[place],), checks=stretch), budget, in_parts=True)

    means = np.zeros(count)
    with Progress("Scoring scenarios", count) as bar:
        for place, found in enumerate(in_parallel(mean, range(count), if_slow=True, most=MOST_ELIMINATIONS)):
            means[place] = found
            bar.advance()
    return means
