"""The plan for a single problem: an exact engine for all of it, or for the part that matters, or else the sampler."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from butfor.core.terms.noise_terms import noises
from butfor.core.terms.tabulation import TooLargeError
from butfor.inference.batch import SINGLE
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.options import Options, Precision
from butfor.inference.parts import GROUPS, Effort, Part
from butfor.inference.passes.conditional_means import conditional_means
from butfor.inference.passes.gaussian_conditioning import conditioned
from butfor.inference.planning import particles
from butfor.inference.planning.engines import BUDGETS, ENGINES, MOST_ELIMINATIONS, Engine, no_exact_answer
from butfor.inference.problem import Problem, not_a_number
from butfor.inference.proposals.sampler import Sampler
from butfor.inference.sampling import importance_sampling
from butfor.inference.sampling.accumulators import Counts
from butfor.inference.sampling.reservoir import Reservoir
from butfor.inference.sampling.runs import Sampled
from butfor.utils.progress import Progress
from butfor.utils.workers import in_parallel

Answer = TypeVar("Answer")
_FULL_BUDGETS = 4  # under "auto", for all the outputs of a problem that shares its budget


def answer(
    problem: Problem,
    options: Options,
    exactly: Callable[[Engine, Problem, Budget], Answer],
    by_sampling: Callable[[Problem], Answer],
    for_means: bool = False,
) -> Answer:
    """`by_sampling` gets the part that bears on the outputs. `for_means` lets any with the same means stand in."""
    if options.method != "sample":
        try:
            return by_any_engine(exactly, problem, BUDGETS[options.method])
        except (NotFiniteError, TooLargeError) as error:
            obstacle: Exception = error
    simpler = problem if options.method == "sample" else conditioned(problem, for_means)
    if for_means and options.method != "sample":
        simpler = replace(simpler, outputs=conditional_means(simpler))
    relevant, rest = simpler.parted()
    if rest.terms:
        verify(rest, options)
    if (
        options.method != "sample"
        and relevant != problem
        and (rest.terms or noises(relevant.terms) != noises(problem.terms))
    ):
        try:
            return by_any_engine(exactly, relevant, BUDGETS[options.method])
        except (NotFiniteError, TooLargeError) as error:
            obstacle = error
    if options.method == "exact":
        raise no_exact_answer(obstacle)
    return by_sampling(relevant)


def by_any_engine(ask: Callable[[Engine, Problem, Budget], Answer], problem: Problem, budget: Budget) -> Answer:
    """The answer of the first engine that takes the problem. If all decline, it raises the last one's reason."""
    for engine in ENGINES[:-1]:
        with contextlib.suppress(NotFiniteError, TooLargeError):
            return ask(engine, problem, budget)
    return ask(ENGINES[-1], problem, budget)


def verify(problem: Problem, options: Options) -> None:
    """Evidence that has no bearing on the question must still be possible."""
    try:
        by_any_engine(lambda engine, *task: engine.table(*task), problem, BUDGETS["auto"])
    except (NotFiniteError, TooLargeError):
        seed = options.precision.seed
        if particles.single(problem, seed, lambda own: own.outputs(np.zeros(GROUPS, int))) is None:
            importance_sampling.verify(problem, seed, options.precision.samples)


def means(problem: Problem, effort: Effort) -> Part:
    def by_sampling(relevant: Problem) -> Part:
        if effort.is_one_answer and effort.options.method != "sample":
            # Closed forms for only some outputs would keep their errors from cancelling.
            relevant = conditioned(problem).parted()[0]
        smoothed = particles.single(
            relevant, effort.options.precision.seed, lambda own: own.means(problem.outputs, effort)
        )
        return smoothed or importance_sampling.single_means(relevant, problem.outputs, effort)

    return answer(problem, effort.options, functools.partial(_exact_means, effort), by_sampling, for_means=True)


def closed_form(problem: Problem, effort: Effort) -> float | None:
    """The mean of its one output, if that needs no samples."""
    found = answer(problem, effort.options, functools.partial(_exact_means, effort), lambda _: None, for_means=True)
    return found.value.item() if found else None


def _exact_means(effort: Effort, engine: Engine, problem: Problem, budget: Budget) -> Part:
    """Each output is taken by itself, so that the worlds of different ones are never coupled."""
    outputs, checks = list(dict.fromkeys(problem.outputs)), problem.checks
    if effort.is_one_answer and effort.options.method == "auto":
        work = budget.work * _FULL_BUDGETS // max(len(outputs), _FULL_BUDGETS)
        budget = Budget(cells=min(budget.cells, work // 10), work=work)

    def mean(place: int) -> np.ndarray:
        # Checks come in the order of their worlds, so a stretch of them is about few worlds.
        stretch = checks[place * len(checks) // len(outputs) : (place + 1) * len(checks) // len(outputs)]
        return engine.mean(replace(problem, outputs=(outputs[place],), checks=stretch), budget, effort.in_parts)

    found = {}
    with Progress("Summing", len(outputs)) as bar:
        for place, own in enumerate(in_parallel(mean, range(len(outputs)), if_slow=True, most=MOST_ELIMINATIONS)):
            found[outputs[place]] = own
            bar.advance()
    value = np.concatenate([found[term] for term in problem.outputs], axis=None, dtype=float)
    if not np.isfinite(value).all():
        raise not_a_number(effort.name)
    return Part(SINGLE, value[None])


class Joint(NamedTuple):
    """The values of each output, and their joint distribution in logs, up to a constant."""

    values: list[np.ndarray]
    logs: np.ndarray


def table(problem: Problem, options: Options, by_sampling: Callable[[Problem], Answer]) -> Joint | Answer:
    def exactly(engine: Engine, problem: Problem, budget: Budget) -> Joint | Answer:
        return Joint(*engine.table(problem, budget))

    return answer(problem, options, exactly, by_sampling)


def counts(problem: Problem, precision: Precision) -> Sampled[Counts]:
    """The combinations of the outputs' values that sampling meets, with their probabilities."""
    effort = Effort(Options("sample", precision))
    smoothed = particles.single(problem, precision.seed, lambda own: own.run(effort, Counts))
    return smoothed or importance_sampling.sampled(Sampler.of(problem, boost=True), effort, Counts)


@dataclass(frozen=True)
class OutputDraws:
    arrays: list[np.ndarray]
    method: str = "exact"
    is_short: bool = False


def draws(problem: Problem, count: int, options: Options) -> OutputDraws:
    seed = options.precision.seed

    def by_sampling(relevant: Problem) -> OutputDraws:
        if smoothed := particles.single(relevant, seed, lambda own: own.draws(np.zeros(count, int))):
            return OutputDraws(smoothed, "smc")
        effort, blank = Effort(Options("sample", Precision(seed))), functools.partial(Reservoir, count, seed)
        least = max(count, options.precision.samples or 0)
        run = importance_sampling.sampled(Sampler.of(relevant, boost=False), effort, blank, least)
        return OutputDraws(run.totals.draws(), run.method, run.is_short)

    return answer(problem, options, lambda engine, *task: OutputDraws(engine.draws(*task, count, seed)), by_sampling)
