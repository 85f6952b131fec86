"""The learners of a mechanism: Bayesian regression on a user's formula, or on splines that are chosen from the data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.data.columns import subsample
from butfor.learning.regression.bases import Extra, Input, Smooth
from butfor.learning.regression.codes import codes_among, repeating
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.equations import Columns, FittedEquation, Values
from butfor.learning.regression.features import Basis, Json, Products
from butfor.learning.regression.groups import ClusterRobust
from butfor.learning.regression.horseshoe import Gibbs
from butfor.learning.regression.label_effects import Grouping, LabelEffect, has_many_labels, label_effects
from butfor.learning.regression.learner_interface import CHAINS, Learner
from butfor.learning.regression.responses import ResponseModel, response_for
from butfor.learning.regression.score_tests import called_for
from butfor.utils.workers import one_blas_thread

if TYPE_CHECKING:
    from butfor.learning.regression.fitter import Fitter
    from butfor.learning.regression.formulas import Formula

_DRAWS_PER_SWEEP = 2  # which share one Cholesky factorisation
_FEW_VALUES = 4  # an input with no more looks like a treatment
_MOST_PROTECTED = 3  # guessed treatments; each costs a regression and an unshrunk coefficient
_SEARCHES = 3  # rounds of adding terms; each costs a fit
_MOST_SEARCHED = 4  # regressions of one variable whose residuals are tested, as it may have one for each label


class RegressionLearner(Learner):
    """Generalised linear models on a basis, sampled by Gibbs. The variable's kind decides which, in `response_for`."""

    @property
    def protected(self) -> Sequence[str]:
        """The inputs whose confounding must not be shrunk away."""
        return ()

    @property
    def absorbed(self) -> Sequence[str]:
        """The inputs that have an effect for each value."""
        return ()

    @cached_property
    def label_effects(self) -> tuple[LabelEffect, ...]:
        sample, groups = self.fitter.sample, self.fitter.groups_for(self.reads)
        # A label's own slope in a treatment of whole groups would take the groups' noise for an effect.
        sloped = [one for one in self.protected if not (groups and groups.settle(sample, one))]
        return tuple(label_effects(sample, self.absorbed, sloped))

    @cached_property
    def response(self) -> ResponseModel:
        sample, protected = self.fitter.sample, [self.inputs.index(other) for other in self.protected]
        return response_for(self.name, sample.kinds[self.name], sample.observed(self.name), protected)

    def _observed_inputs(self) -> list[Input]:
        sample = self.fitter.sample
        return [Input(other, sample.kinds[other], sample.observed(other)) for other in self.inputs]

    def _rows(self, columns: Columns, used: np.ndarray) -> tuple[Design, np.ndarray]:
        groupings, children = [], self.fitter.graph.links.children
        for effect in self.label_effects:
            caused = frozenset(self.inputs.index(one) for one in self.protected if one in children[effect.by])
            groupings.append(Grouping.of(effect, columns, caused))
        design = Design(self.basis, [columns[name] for name in self.inputs], len(used), groupings=groupings)
        return design.take(used), columns[self.name][used]

    def learn(self, columns: Columns, used: np.ndarray, chains: int) -> None:
        if groups := self.fitter.groups_for(self.reads):
            groups.restrain(self.basis, self.fitter.sample, self.inputs)
        self.response.learn(*(rows := self._rows(columns, used)))
        self._robust = ClusterRobust(groups, self.response, *rows, used) if groups else None
        self._chains = {key: Gibbs(one.mode, chains, self.random) for key, one in self.response.regressions.items()}
        self._release()

    def refresh(self, columns: Columns, used: np.ndarray) -> None:
        self.response.refresh(*self._rows(columns, used))
        self._release()

    def _release(self) -> None:
        for regression in self.response.regressions.values():
            regression.release()

    def sample(self, count: int) -> Values:
        draws = {}
        for key, chains in self._chains.items():
            likelihood = self._robust.likelihood(key) if self._robust else self.response.regressions[key].likelihood
            with one_blas_thread():  # threads would meet at each of thousands of small solves, and wait on a busy core
                found = [chains.sweep(likelihood, _DRAWS_PER_SWEEP) for _ in range(count // _DRAWS_PER_SWEEP)]
            coefficients, dispersions = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
            coefficients = self._robust.widened(key, coefficients, self.random) if self._robust else coefficients
            draws[key] = coefficients, dispersions
        values = self.response.parameters(draws)
        for key, own in draws.items():
            values |= self.response.regressions[key].label_effects(key, *own, self.random)
        return values

    def equation(self) -> FittedEquation:
        conditional, description = self.response.conditional(), self.response.description
        description += f", with an effect for each {' and '.join(self.absorbed)}" * bool(self.absorbed)
        return FittedEquation(
            self.name, self.domain, self.reads, self.basis, conditional, description, self.label_effects
        )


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


class SplineLearner(RegressionLearner):
    """The default basis, with `extras`. If none are given, they are those that a pilot fit calls for."""

    stored_as = "products"

    def __init__(
        self,
        fitter: Fitter,
        name: str,
        inputs: tuple[str, ...],
        extras: list[Extra] | None = None,
        codes: Sequence[str] = (),
    ) -> None:
        super().__init__(fitter, name, inputs)
        self.inputs = tuple(one for one in inputs if not has_many_labels(fitter.sample.kinds[one]))
        self._extras, self._codes = extras, codes

    @property
    def absorbed(self) -> Sequence[str]:
        codes = self._codes
        if self._extras is None:  # a root has no pilot, and goes by those of its effects
            pilots = [pilot] if (pilot := self._pilot()) else self._pilots(self.fitter.graph.links.children[self.name])
            codes = [code for pilot in pilots for code in pilot._codes]
        return [one for one in self.reads if one in codes or one not in self.inputs]

    @classmethod
    def accepts(cls, fitter: Fitter, name: str) -> bool:
        return True

    @property
    def extras(self) -> list[Extra]:
        if self._extras is not None:
            return self._extras
        return pilot.extras if (pilot := self._pilot()) else []

    @cached_property
    def basis(self) -> Smooth:
        (likely, certain), rows = self._likely_treatments, int(self.fitter.sample.seen(self.name).sum())
        return Smooth(self._observed_inputs(), rows, [*map(self.inputs.index, likely)], certain, self.extras)

    @property
    def protected(self) -> Sequence[str]:
        likely, certain = self._likely_treatments
        return likely[: certain if self.fitter.treatments else _MOST_PROTECTED]

    def learned_alone(self) -> Learner:
        seen, pilot = self.fitter.sample.seen(self.name), self._pilot()
        return pilot if pilot and len(subsample(seen)) == seen.sum() else super().learned_alone()

    def stored_basis(self, data: Json) -> Basis:
        return Products.from_data(data)

    def _pilot(self) -> SplineLearner | None:
        """A fit to a subsample, with the terms that its residuals call for. A root gets none."""
        fitter, name, inputs = self.fitter, self.name, self.reads
        if not fitter.graph.parents(name):
            return None
        if (name, inputs) in fitter.pilots:
            return fitter.pilots[name, inputs]
        columns, rows = fitter.sample.filled(name, *inputs), subsample(fitter.sample.seen(name))
        codes = [one for other in self._pilots(self.protected) for one in other._codes if one in inputs]
        pilot = self._searched(columns, rows, codes)
        while found := pilot._codes_called_for():
            pilot = self._searched(columns, rows, [*pilot._codes, *found])
        fitter.pilots[name, inputs] = pilot
        return pilot

    def _pilots(self, names: Iterable[str]) -> list[SplineLearner]:
        learners = [learner_for(self.fitter, one, tuple(self.fitter.graph.parents(one))) for one in names]
        return [pilot for one in learners if isinstance(one, SplineLearner) and (pilot := one._pilot())]

    def _codes_called_for(self) -> list[str]:
        """The numbers whose values have effects of their own, on what this fit leaves or on a treatment."""
        sample = self.fitter.sample
        if not (numbers := repeating(sample, [one for one in self.inputs if one not in self._codes])):
            return []
        of_treatments = [left for pilot in self._pilots(self.protected) for left in pilot._residuals()[:1]]
        return codes_among(sample.filled(*numbers), self._residuals(), of_treatments)

    def _residuals(self) -> list[np.ndarray]:
        """In all the rows, as a subsample splits small groups. They are zero where a value is missing."""
        sample, names = self.fitter.sample, (self.name, *self.reads)
        is_whole = np.all([sample.seen(one) for one in names], axis=0)
        residuals = self.response.residuals(*self._rows(sample.filled(*names), np.ones(len(is_whole), bool)))
        found = [is_whole * left for left in islice(residuals, _MOST_SEARCHED)]
        self._release()
        return found

    def _searched(self, columns: Columns, rows: np.ndarray, codes: Sequence[str]) -> SplineLearner:
        fitter, extras = self.fitter, [one for one in self._extras_of_treatments() if not one.names <= {*codes}]
        for left in reversed(range(_SEARCHES + 1)):
            pilot = SplineLearner(fitter, self.name, self.reads, extras, codes)
            pilot.learn(columns, np.isin(np.arange(fitter.sample.rows.count), rows), CHAINS)
            if not left or not (found := pilot._called_for(columns, rows)):
                break
            extras = [*extras, *found]
        return pilot

    def _extras_of_treatments(self) -> list[Extra]:
        """A term that predicts a treatment may confound it, so the outcome's regression gets that term too."""
        found: list[Extra] = []
        for treatment in self.protected:
            learner = learner_for(self.fitter, treatment, tuple(self.fitter.graph.parents(treatment)))
            if isinstance(learner, SplineLearner):
                found += [one for one in learner.extras if one.names <= {*self.inputs} and one not in found]
        return found

    def _called_for(self, columns: Columns, rows: np.ndarray) -> list[Extra]:
        inputs = [Input(name, self.fitter.sample.kinds[name], columns[name][rows]) for name in self.inputs]
        design, _ = self._rows({name: values[rows] for name, values in columns.items()}, np.ones(len(rows), bool))
        residuals = islice(self.response.residuals(design, columns[self.name][rows]), _MOST_SEARCHED)
        return called_for(self.basis, inputs, list(residuals)) if inputs else []

    @cached_property
    def _likely_treatments(self) -> tuple[list[str], int]:
        """The inputs whose effects are likeliest to be asked for, and how many of those the user named."""
        graph, sample, inputs = self.fitter.graph, self.fitter.sample, self.inputs
        if not graph.parents(self.name):
            return [], 0
        if named := [other for other in inputs if other in self.fitter.treatments]:
            return named, len(named)

        def rank(other: str) -> tuple[int, bool, float]:
            is_few = 2 <= len(sample.kinds[other].domain.states or ()) <= _FEW_VALUES
            causes = graph.parents(other)
            return (
                bool(causes) + sum(cause in self.reads for cause in causes),
                is_few,
                sample.closeness(self.name, other),
            )

        ranks = {other: rank(other) for other in inputs}
        return sorted((other for other in ranks if any(ranks[other][:2])), key=ranks.__getitem__, reverse=True), 0


LEARNERS: list[type[Learner]] = [FormulaLearner, SplineLearner]  # a variable gets the first that accepts it


def learner_for(fitter: Fitter, name: str, inputs: tuple[str, ...]) -> Learner:
    return next(one for one in LEARNERS if one.accepts(fitter, name))(fitter, name, inputs)


def stored_learner(stored_as: str) -> type[Learner]:
    return {one.stored_as: one for one in LEARNERS}[stored_as]
