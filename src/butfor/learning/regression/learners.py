"""The learners of a mechanism: a regression on a user's formula, or else the default."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from butfor.learning.regression.features import Basis, Json
from butfor.learning.regression.learner_interface import Learner
from butfor.learning.regression.regression_learner import RegressionLearner
from butfor.learning.regression.spline_learner import SplineLearner

if TYPE_CHECKING:
    from butfor.learning.regression.fitter import Fitter
    from butfor.learning.regression.formulas import Formula


class FormulaLearner(RegressionLearner):
    stored_as = "formula"

    @classmethod
    def accepts(cls, fitter: Fitter, name: str) -> bool:
        return name in fitter.formulas

    @cached_property
    def basis(self) -> Formula:
        from butfor.learning.regression.formulas import Formula

        fitter, name = self.fitter, self.name
        # A formula may name only real columns, even if a stored graph has been edited to give it other parents.
        parents = [other for other in fitter.graph.parents(name) if other in self.inputs]
        return Formula(name, fitter.formulas[name], self._observed_inputs(), fitter.sample, parents)

    def stored_basis(self, data: Json) -> Basis:
        self.basis.require_same_columns(data)
        return self.basis


LEARNERS: list[type[Learner]] = [FormulaLearner, SplineLearner]  # a variable gets the first that accepts it


def learner_for(fitter: Fitter, name: str, inputs: tuple[str, ...]) -> Learner:
    chosen = fitter.learners.get(name) or next(one for one in LEARNERS if one.accepts(fitter, name))
    return chosen(fitter, name, inputs)


def stored_learner(stored_as: str) -> type[Learner]:
    return {one.stored_as: one for one in LEARNERS}[stored_as]
