"""Exact means for rows, by putting each distinct one to the exact engines."""

from __future__ import annotations

from butfor.inference.batch import Batch
from butfor.inference.parts import Effort, Part
from butfor.inference.planning import one_by_one
from butfor.inference.planning.engines import ENGINES
from butfor.inference.problem import Problem

_MOST_KINDS = 2000  # of row, beyond which sampling them together is quicker


def exact_means(problem: Problem, batch: Batch, effort: Effort) -> Part | None:
    """The means of a problem that has no parameters in it, or None to leave it to the sampler.

    The part leaves out the rows whose evidence is impossible. The problem's checks are this function's to raise.
    """
    if effort.options.method == "auto":
        relevant = problem.parted()[0]
        if not any(engine.may_take(relevant) for engine in ENGINES):
            return None
        if len(batch.distinct(problem.terms)[0]) > _MOST_KINDS:
            return None
    return one_by_one.fixed_means(problem, batch, effort)
