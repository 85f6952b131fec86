"""Exact means for rows, by putting each distinct one to the exact engines."""

from __future__ import annotations

from butfor.inference.problem import Problem
from butfor.inference.queries.engines import ENGINES
from butfor.inference.rows import single_row
from butfor.inference.rows.inputs import Inputs
from butfor.inference.rows.parts import Effort, Part

_MOST_KINDS = 2000  # of row, beyond which sampling them together is quicker


def exact_means(problem: Problem, inputs: Inputs, effort: Effort) -> Part | None:
    """The means of a problem that has no parameters in it, or None to leave it to the sampler.

    The part leaves out the rows whose evidence is impossible. The problem's checks are this function's to raise.
    """
    if effort.options.method == "auto":
        relevant = problem.parted()[0]
        if not any(engine.may_take(relevant) for engine in ENGINES):
            return None
        if len(inputs.distinct(problem.terms)[0]) > _MOST_KINDS:
            return None
    return single_row.fixed_means(problem, inputs, effort)
