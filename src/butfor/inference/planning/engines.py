"""What the planner asks of an exact engine."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from butfor.core.terms.tabulation import TooLargeError
from butfor.inference.exact import exact_engine
from butfor.inference.exact.elimination import Budget
from butfor.inference.parts import size_text
from butfor.inference.planning import chain_engine
from butfor.inference.problem import Problem
from butfor.utils.errors import ButforError


class Engine(Protocol):
    """It answers a problem exactly, and raises the problem's checks. To add one, list it in `ENGINES`.

    It declines with `NotFiniteError` if the problem is not of its kind, or `TooLargeError` if it is over the budget.
    """

    def may_take(self, problem: Problem) -> bool:
        """A quick guess, on which rows are put to it one by one. The problem may still have cells in it."""

    def mean(self, problem: Problem, budget: Budget, in_parts: bool) -> np.ndarray:
        """That of the one output. `in_parts` says that the parts of a sum are best taken one at a time."""

    def table(self, problem: Problem, budget: Budget) -> tuple[list[np.ndarray], np.ndarray]:
        """The values of each output, and their joint distribution in logs, up to a constant."""

    def log_evidence(self, problem: Problem, budget: Budget) -> float:
        """The log of the mean, over all the noise, of the weights where the conditions hold."""

    def draws(self, problem: Problem, budget: Budget, count: int, seed: int) -> list[np.ndarray]:
        """Independent draws of each output."""


ENGINES: list[Engine] = [chain_engine, exact_engine]  # tried in order, before sampling


# Under "auto" the exact engine gives way where sampling is quicker; asked for by name, only where memory ends.
BUDGETS = {"auto": Budget(cells=150_000_000, work=2_000_000_000), "exact": Budget(cells=300_000_000, work=10**12)}
MOST_ELIMINATIONS = 8  # of unknown size under way at once: each may fill its budget of memory


def no_exact_answer(obstacle: Exception) -> ButforError:
    if isinstance(obstacle, TooLargeError):
        return ButforError(
            f"An exact answer needs a table of {size_text(obstacle.cells)}, which is too large.",
            'Ask about fewer variables at once, or use method="auto", which samples.',
        )
    return ButforError(f"There is no exact answer: {obstacle}.", 'Use method="auto", which samples.')


def not_exact() -> ButforError:
    return ButforError(
        "There is no exact answer: it rests on draws from the posterior.",
        'Use method="auto", or fix the parameters with `do` on the unfitted model.',
    )
