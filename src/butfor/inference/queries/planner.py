"""The options that every question takes, and the choice of engine."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from butfor.core.terms.noise_terms import noises
from butfor.core.terms.tabulation import TooLargeError
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.passes.conditional_means import conditional_means
from butfor.inference.problem import Problem
from butfor.inference.queries.engines import ENGINES, Engine
from butfor.inference.sampling import monte_carlo as sampling
from butfor.inference.sampling.stopping import Precision
from butfor.utils.errors import ButforError

Answer = TypeVar("Answer")
# Under "auto" the exact engine gives way where sampling is quicker; asked for by name, only where memory ends.
BUDGETS = {"auto": Budget(cells=150_000_000, work=2_000_000_000), "exact": Budget(cells=300_000_000, work=10**12)}
MOST_ELIMINATIONS = 8  # of unknown size under way at once: each may fill its budget of memory


@dataclass(frozen=True)
class Options:
    method: str
    precision: Precision

    @staticmethod
    def read(seed: Any, method: Any, samples: Any, atol: Any) -> Options:
        if method not in ("auto", "exact", "sample"):
            raise ButforError(f"method={method!r} is not known.", 'Use "auto", "exact" or "sample".')
        if samples is not None and atol is not None:
            raise ButforError("Both `samples` and `atol` are given.", "Give one: a number of samples, or an error.")
        if atol is not None and not (isinstance(atol, numbers.Real) and 0 < float(atol) < math.inf):
            raise ButforError(f"atol={atol!r} is not a positive number.", "Give the standard error that you want.")
        count = None if samples is None else whole_number("samples", samples, 2)
        error = None if atol is None else float(atol)
        return Options(method, Precision(whole_number("seed", seed, 0), count, error))


def whole_number(name: str, value: Any, least: int) -> int:
    if type(value) is int and value >= least:
        return value
    if not isinstance(value, numbers.Real) or not least <= float(value) < math.inf or value != int(float(value)):
        if not (isinstance(value, int) and value >= least):
            raise ButforError(f"{name}={value!r} is not a whole number of at least {least}.", "Give one.")
    return int(value)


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


def size_text(cells: int) -> str:
    if cells < 10**15:
        return f"{cells:,} cells ({8 * cells / 2**30:,.1f} GiB)"
    power = int(math.log10(cells))
    return f"{cells / 10**power:.2f}e+{power} cells"
