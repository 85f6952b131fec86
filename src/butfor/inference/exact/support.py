"""The combinations of values that several outputs can take, as rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from butfor.core.terms.program import evaluate
from butfor.core.terms.tabulation import TooLargeError
from butfor.core.terms.term import Term, walk
from butfor.inference.exact import exact_engine
from butfor.inference.exact.elimination import Budget
from butfor.inference.problem import Problem

_MOST_AXES = 30  # with two states each, more would make over two billion cells


def support(problem: Problem, budget: Budget, most_rows: int) -> tuple[list[np.ndarray], np.ndarray]:
    """A column for each output, and the rows' weights. An output that follows from earlier ones costs no axis."""
    axes: dict[Term, None] = {}
    for output in problem.outputs:
        if any(not term.args and term.value is None for term in walk([output], axes.__contains__)):
            axes[output] = None
    if len(axes) > _MOST_AXES:
        raise TooLargeError(2 ** len(axes))
    values, logs = exact_engine.table(replace(problem, outputs=tuple(axes)), budget)
    possible = logs > -np.inf
    if (count := int(possible.sum())) > most_rows:
        raise TooLargeError(count)
    columns = {axis: own[rows] for axis, own, rows in zip(axes, values, np.argwhere(possible).T, strict=True)}
    return evaluate(problem.outputs, columns), np.exp(logs[possible] - logs.max())
