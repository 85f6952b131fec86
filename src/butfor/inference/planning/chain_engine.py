"""The exact engine for a finite hidden path: variable elimination on what the forward-backward algorithm leaves."""

from __future__ import annotations

import numpy as np

from butfor.core.terms.bundles import Loop
from butfor.core.terms.term import leaves
from butfor.inference.abduction.path_evidence import has_finite_steps
from butfor.inference.exact import exact_engine
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.problem import Problem


def _without_paths(problem: Problem, for_means: bool = False) -> Problem:
    if has_finite_steps(problem.terms):
        from butfor.inference.passes.finite_paths import summed_out  # which imports JAX

        if not leaves((found := summed_out(problem, for_means, may_draw=False)).terms, Loop):
            return found
    raise NotFiniteError("it reads no finite path step by step")


def may_take(problem: Problem) -> bool:
    return False


def mean(problem: Problem, budget: Budget, in_parts: bool) -> np.ndarray:
    return exact_engine.mean(_without_paths(problem, for_means=True), budget, in_parts)


def table(problem: Problem, budget: Budget) -> tuple[list[np.ndarray], np.ndarray]:
    return exact_engine.table(_without_paths(problem), budget)


def draws(problem: Problem, budget: Budget, count: int, seed: int) -> list[np.ndarray]:
    return exact_engine.draws(_without_paths(problem), budget, count, seed)
