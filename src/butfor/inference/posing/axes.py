"""The values along the sides of a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from butfor.core.scm import Labels
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.tabulation import merge_close
from butfor.core.terms.term import BOOL, FLOAT
from butfor.inference.abduction.equalities import Solver
from butfor.inference.posing.story import Scene
from butfor.inference.problem import Problem
from butfor.modeling.worlds.expressions import Expr
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError


@dataclass(frozen=True)
class Axis:
    """The values along one side of a table, as the engines hold them and as the user knows them."""

    name: str
    numbers: np.ndarray
    labels: Labels | None

    @cached_property
    def shown(self) -> Labels:
        return self.labels or tuple(self.numbers.tolist())

    def including(self, found: np.ndarray) -> tuple[Axis, np.ndarray]:
        """The axis with these values on it, and the place of each."""
        if self.labels:
            return self, found
        if np.isnan(found).any():
            raise ButforError("A quantity of this table is NaN for some units.", "Exclude them with `given`.")
        numbers, places = merge_close(np.concatenate([self.numbers.astype(np.result_type(self.numbers, found)), found]))
        numbers[places[: len(self.numbers)]] = self.numbers
        return Axis(self.name, numbers, None), places[len(self.numbers) :]


def declared_axis(scene: Scene, value: Value, expr: Expr) -> Axis:
    if value.term.shape:
        raise ButforError(f"`{expr}` is an array, and a table's sides are single values.", f"Index it: {expr}[0].")
    if value.labels:
        return Axis(str(expr), np.arange(len(value.labels)), value.labels)
    states = (
        (False, True) if value.term.dtype == BOOL else value.variable and scene.structure.states(value.variable.name)
    )
    return Axis(str(expr), np.array(states) if states else np.zeros(0, value.term.dtype), None)


def refuse_continuous(problem: Problem, exprs: Sequence[Expr]) -> None:
    for term, expr in zip(problem.outputs, exprs, strict=True):
        if term.dtype == FLOAT and Solver(Rewriter()).is_continuous(term):
            raise ButforError(
                f"`{expr}` is continuous, so it has no table.",
                "Use `draw` or `mean`, or cut it into events such as x > 0.",
            )
