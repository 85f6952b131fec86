"""What the planner asks of an exact engine."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from butfor.inference.exact import exact_engine
from butfor.inference.exact.elimination import Budget
from butfor.inference.problem import Problem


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

    def draws(self, problem: Problem, budget: Budget, count: int, seed: int) -> list[np.ndarray]:
        """Independent draws of each output."""


ENGINES: list[Engine] = [exact_engine]  # tried in order, before sampling
