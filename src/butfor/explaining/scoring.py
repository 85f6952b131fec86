"""One run that scores many scenarios, from which any weighted sum of them is read with an error of its own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from butfor.answers import Estimate
from butfor.evidence.problem import Problem
from butfor.exact import engine as exact
from butfor.exact.elimination import Budget
from butfor.explaining.scenarios import Mixture, Scenario, Suppositions
from butfor.progress import Progress
from butfor.questions.choosing import Options, answer
from butfor.questions.posing import coupling_notes, pose
from butfor.sampling import engine as sampling
from butfor.sampling.tallies import EventsTally
from butfor.terms.layout import stack

_FULL_BUDGETS = 4  # under "auto", the work that all scenarios together may take


@dataclass(frozen=True)
class Run:
    """Scenarios that come to the same event share a column. The first column is the outcome itself."""

    columns: dict[Scenario, int]
    is_certain: np.ndarray  # for each column, whether it holds for every unit or for none
    means: np.ndarray
    method: str
    notes: tuple[str, ...]
    tally: EventsTally | None = None

    def covers(self, mixture: Mixture) -> bool:
        return mixture.keys() <= self.columns.keys()

    def estimate(self, mixture: Mixture, name: str) -> Estimate:
        return self._estimate(_weights(self.columns, len(self.means), mixture), name)

    def outcome(self, name: str) -> Estimate:
        return self._estimate(np.eye(1, len(self.means))[0], name)

    def _estimate(self, weights: np.ndarray, name: str) -> Estimate:
        value = weights @ self.means
        value = 0.0 if abs(value) <= 1e-14 * (abs(weights) @ self.means) else value  # a difference of equals
        if self.tally is None or not weights[~self.is_certain].any():
            return Estimate(value, 0.0, method="exact", name=name, notes=self.notes)
        error = self.tally.error_of(weights)
        return Estimate(value, error, method=self.method, name=name, samples=self.tally.count, notes=self.notes)


def _weights(columns: dict[Scenario, int], count: int, mixture: Mixture) -> np.ndarray:
    return np.bincount(np.array([columns[scenario] for scenario in mixture], int), list(mixture.values()), count)


def score(suppositions: Suppositions, mixtures: Sequence[Mixture], options: Options) -> Run:
    scenarios = list({scenario: None for mixture in mixtures for scenario in mixture})
    events = [suppositions.occurs]
    with Progress("Building worlds", len(scenarios)) as bar:
        for scenario in scenarios:
            events.append(suppositions.succeeds(scenario))
            bar.advance()
    # Evidence turns variables into constants, so it is only afterwards that equal worlds show themselves.
    problem = pose(suppositions.scene, events)
    places = {event: place for place, event in enumerate(dict.fromkeys(problem.outputs))}
    columns = {scenario: places[event] for scenario, event in zip(scenarios, problem.outputs[1:], strict=True)}
    problem = replace(problem, outputs=tuple(places))
    notes = coupling_notes(suppositions.scene, problem)
    run = functools.partial(Run, columns, np.array([event.value is not None for event in places]))

    def exactly(problem: Problem, budget: Budget) -> Run:
        if options.method == "auto":
            work = budget.work * _FULL_BUDGETS // max(len(places), _FULL_BUDGETS)
            budget = Budget(cells=min(budget.cells, work // 10), work=work)
        return run(_one_by_one(problem, budget), "exact", notes)

    def by_sampling(problem: Problem) -> Run:
        sums = np.stack([_weights(columns, len(places), mixture) for mixture in mixtures], axis=1)
        together = replace(problem, outputs=(stack(problem.outputs),))
        found = sampling.sample(together, lambda: EventsTally(sums), options.precision)
        return run(found.tally.result()[0], found.method, notes + found.notes, found.tally)

    return answer(problem, options, exactly, by_sampling)


def _one_by_one(problem: Problem, budget: Budget) -> np.ndarray:
    """Each event's probability by itself, so that worlds of different scenarios are never coupled."""
    count, checks = len(problem.outputs), problem.checks
    means = np.zeros(count)
    with Progress("Scoring scenarios", count) as bar:
        for place, event in enumerate(problem.outputs):
            # Checks come in the order of their worlds, so a stretch of them is about few worlds.
            stretch = checks[place * len(checks) // count : (place + 1) * len(checks) // count]
            means[place] = exact.mean(replace(problem, outputs=(event,), checks=stretch), budget, in_parts=True)
            bar.advance()
    return means
