"""The options that every question takes, and the choice of engine."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from butfor.core.terms.noise_terms import noises
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import BOOL
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.options import Options
from butfor.inference.parts import size_text
from butfor.inference.passes.conditional_means import conditional_means
from butfor.inference.passes.rare_events import reaching_tails
from butfor.inference.planning.engines import ENGINES, Engine
from butfor.inference.problem import Problem, not_a_number
from butfor.inference.sampling import monte_carlo as sampling
from butfor.inference.sampling.accumulators import MeanTally
from butfor.results import Estimate
from butfor.utils.errors import ButforError

Answer = TypeVar("Answer")
# Under "auto" the exact engine gives way where sampling is quicker; asked for by name, only where memory ends.
BUDGETS = {"auto": Budget(cells=150_000_000, work=2_000_000_000), "exact": Budget(cells=300_000_000, work=10**12)}
MOST_ELIMINATIONS = 8  # of unknown size under way at once: each may fill its budget of memory


def answer(
    problem: Problem,
    options: Options,
    exactly: Callable[[Engine, Problem, Budget], Answer],
    by_sampling: Callable[[Problem], Answer],
    for_means: bool = False,
) -> Answer:
    """Exactly if that is feasible, for the whole problem or else for the part that matters. Otherwise by sampling."""
    if options.method != "sample":
        try:
            return _by_any_engine(exactly, problem, BUDGETS[options.method])
        except (NotFiniteError, TooLargeError) as error:
            obstacle: Exception = error
    is_simplified = for_means and options.method != "sample"
    relevant, rest = (replace(problem, outputs=conditional_means(problem)) if is_simplified else problem).parted()
    if rest.terms:
        verify(rest, options)
    if options.method != "sample" and (rest.terms or noises(relevant.terms) != noises(problem.terms)):
        try:
            return _by_any_engine(exactly, relevant, BUDGETS[options.method])
        except (NotFiniteError, TooLargeError) as error:
            obstacle = error
    if options.method == "exact":
        raise no_exact_answer(obstacle)
    return by_sampling(relevant)


def _by_any_engine(ask: Callable[[Engine, Problem, Budget], Answer], problem: Problem, budget: Budget) -> Answer:
    """The answer of the first engine that takes the problem. If all decline, it raises the last one's reason."""
    for engine in ENGINES[:-1]:
        with contextlib.suppress(NotFiniteError, TooLargeError):
            return ask(engine, problem, budget)
    return ask(ENGINES[-1], problem, budget)


def no_exact_answer(obstacle: Exception) -> ButforError:
    if isinstance(obstacle, TooLargeError):
        return ButforError(
            f"An exact answer needs a table of {size_text(obstacle.cells)}, which is too large.",
            'Ask about fewer variables at once, or use method="auto", which samples.',
        )
    return ButforError(f"There is no exact answer: {obstacle}.", 'Use method="auto", which samples.')


def verify(problem: Problem, options: Options) -> None:
    """Evidence that has no bearing on the question must still be possible."""
    try:
        _by_any_engine(lambda engine, *task: engine.table(*task), problem, BUDGETS["auto"])
    except (NotFiniteError, TooLargeError):
        sampling.verify(problem, options.precision.seed, options.precision.samples)


def solve(
    problem: Problem, name: str, options: Options, notes: tuple[str, ...] = (), in_parts: bool = True
) -> Estimate:
    is_event = problem.outputs[0].dtype == BOOL

    def exactly(engine: Engine, problem: Problem, budget: Budget) -> Estimate:
        value = engine.mean(problem, budget, in_parts)
        return Estimate(
            _finite(value, name), _finite(np.zeros(value.shape), name), method="exact", name=name, notes=notes
        )

    def by_sampling(problem: Problem) -> Estimate:
        reaching = reaching_tails(problem, () if is_event else problem.outputs, f"`{name}`", {})
        found = sampling.sample(reaching, lambda: MeanTally(is_event), options.precision)
        value, error = (_finite(array, name) for array in found.tally.result())
        return Estimate(
            value, error, method=found.method, name=name, samples=found.tally.count, notes=notes + found.notes
        )

    return answer(problem, options, exactly, by_sampling, for_means=True)


def _finite(array: np.ndarray, name: str) -> Any:
    if not np.isfinite(array).all():
        raise not_a_number(f"`{name}`")
    return np.array(array, float) if np.ndim(array) else float(array)
