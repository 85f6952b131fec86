"""The most probable states of arrays: by the Viterbi algorithm if they are a hidden chain, or else one by one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from butfor.core.terms.layout import take
from butfor.inference.abduction.path_evidence import has_finite_steps
from butfor.inference.abduction.unrolled_evidence import can_unroll
from butfor.inference.exact import exact_engine
from butfor.inference.exact.elimination import Budget
from butfor.inference.exact.network import NotFiniteError
from butfor.inference.planning import chain_engine
from butfor.inference.problem import Problem

_FEW = 32  # elements, of a part of a path, which are found together as single variables are


def most_probable(problem: Problem, budget: Budget) -> tuple[list[np.ndarray], float]:
    """The likeliest values of the outputs together, and the log of their probability."""
    if has_finite_steps(problem.terms):
        from butfor.inference.passes.finite_paths import with_finite_weights  # which imports JAX
        from butfor.inference.state_space.trellis import DECLINED
        from butfor.inference.state_space.viterbi import best_paths

        try:
            if any(output.shape for output in problem.outputs):
                return best_paths(
                    with_finite_weights(problem),
                    lambda term: chain_engine.table(replace(problem, outputs=(term,)), budget),
                )
        except DECLINED as obstacle:
            if any(output.size > _FEW for output in problem.outputs) and not can_unroll(problem):
                raise NotFiniteError(str(obstacle) or "only whole paths of one process can be found together") from None
    elements = tuple(
        take(output, at) if output.shape else output for output in problem.outputs for at in range(output.size)
    )
    numbers, log = exact_engine.most_probable(chain_engine.simplified(replace(problem, outputs=elements)), budget)
    found = iter(numbers)
    return [np.reshape([next(found) for _ in range(one.size)], one.shape) for one in problem.outputs], log
