"""The exact engine for a finite hidden path: variable elimination on what the forward-backward algorithm leaves."""

from __future__ import annotations

import numpy as np

from butfor.inference.abduction.path_evidence import has_finite_steps
from butfor.inference.abduction.unrolled_evidence import can_unroll
from butfor.inference.exact import exact_engine
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.problem import Problem


def simplified(problem: Problem, for_means: bool = False) -> Problem:
    """The problem without its finite paths, if nothing continuous has to stand in for them. Or else itself."""
    if not has_finite_steps(problem.terms):
        return problem
    from butfor.inference.passes.finite_paths import summed_out  # which imports JAX

    found = summed_out(problem, for_means, may_draw=False)
    return problem if has_finite_steps(found.terms) else found


def _without_paths(problem: Problem, for_means: bool = False) -> Problem:
    if (found := simplified(problem, for_means)) is problem:
        raise NotFiniteError("it reads no finite path step by step")
    return found


def may_take(problem: Problem) -> bool:
    return can_unroll(problem)


def mean(problem: Problem, budget: Budget, in_parts: bool) -> np.ndarray:
    return exact_engine.mean(_without_paths(problem, for_means=True), budget, in_parts)


def table(problem: Problem, budget: Budget) -> tuple[list[np.ndarray], np.ndarray]:
    return exact_engine.table(_without_paths(problem), budget)


def log_evidence(problem: Problem, budget: Budget) -> float:
    found = _without_paths(problem)
    added = found.constants[len(problem.constants) :]
    return exact_engine.log_evidence(found, budget) + sum(float(weight.log.fixed) for weight in added)


def draws(problem: Problem, budget: Budget, count: int, seed: int) -> list[np.ndarray]:
    return exact_engine.draws(_without_paths(problem), budget, count, seed)
