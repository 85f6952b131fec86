"""The learners of a mechanism: Bayesian regression on a user's formula, or on splines that are chosen from the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.data.columns import subsample
from butfor.learning.regression.bases import Factor, Input, Smooth, Terms
from butfor.learning.regression.codes import codes_among, repeating, residuals_of
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.dictionary import Dictionary
from butfor.learning.regression.equations import Columns, FittedEquation, Values
from butfor.learning.regression.features import Basis, Index, Json, Link, Products
from butfor.learning.regression.found_terms import Additions, Found
from butfor.learning.regression.groups import ClusterRobust
from butfor.learning.regression.horseshoe import Gibbs
from butfor.learning.regression.label_effects import Grouping, LabelEffect, has_many_labels, label_effects
from butfor.learning.regression.learner_interface import Learner
from butfor.learning.regression.mixing_gate import probed_features
from butfor.learning.regression.projection_pursuit import pursued
from butfor.learning.regression.responses import ResponseModel, Tried, response_for
from butfor.learning.regression.treatment_terms import TreatmentTerms
from butfor.learning.regression.working_fit import Target
from butfor.utils.workers import one_blas_thread

if TYPE_CHECKING:
    from butfor.learning.regression.fitter import Fitter
    from butfor.learning.regression.formulas import Formula

_MOST_HELD = 2e8  # features of rows that all the mechanisms may hold between imputations
_FEW_VALUES = 4  # an input with no more looks like a treatment
_MOST_PROTECTED = 3  # guessed treatments; each costs a regression and an unshrunk coefficient
_LEAST_COMPLETE = 0.3  # of the rows, for a search to leave out the others
_MOST_UNSCREENED = 150  # columns
_MOST_SEARCHED = 4  # regressions of one variable that get a search, as it may have one for each label


class RegressionLearner(Learner):
    """Generalised linear models on a basis, sampled by Gibbs. The variable's kind decides which, in `response_for`."""

    _design: Design | None = None  # of the latest imputation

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
        # A label's own slope in a treatment of whole groups would take the groups' noise for an effect.
        sloped = [one for one in self.protected if one not in self._of_groups]
        return tuple(label_effects(self.fitter.sample, self.absorbed, sloped))

    @cached_property
    def _of_groups(self) -> list[str]:
        """Those of the variable and its inputs that have one value in each cluster of rows."""
        groups = self.fitter.groups_for(self.reads)
        return [one for one in (self.name, *self.inputs) if groups and groups.settle(self.fitter.sample, one)]

    @cached_property
    def response(self) -> ResponseModel:
        sample, protected = self.fitter.sample, [self.inputs.index(other) for other in self.protected]
        return response_for(self.name, sample.kinds[self.name], sample.observed(self.name), protected)

    def _observed_inputs(self) -> list[Input]:
        sample = self.fitter.sample
        return [Input(other, sample.kinds[other], sample.observed(other)) for other in self.inputs]

    def _rows(self, columns: Columns, used: np.ndarray) -> tuple[Design, np.ndarray]:
        columns = columns if used.all() else {name: columns[name][used] for name in (self.name, *self.reads)}
        groupings, children = [], self.fitter.graph.links.children
        for effect in self.label_effects:
            caused = frozenset(self.inputs.index(one) for one in self.protected if one in children[effect.by])
            groupings.append(Grouping.of(effect, columns, caused))
        inputs = [columns[name] for name in self.inputs]
        return Design(self.basis, inputs, int(used.sum()), groupings=groupings), columns[self.name]

    def learn(self, columns: Columns, used: np.ndarray, chains: int) -> None:
        self.response.learn(*(rows := self._followed(columns, used)))
        groups = self.fitter.groups_for(self.reads)
        self._robust = ClusterRobust(groups, self.response, *rows, used, self.random) if groups else None
        self._design = None if chains > 1 else self._design  # only imputation comes back, and it has one chain
        self._chains = {key: Gibbs(one.mode, chains, self.random) for key, one in self.response.regressions.items()}
        self._release()

    def refresh(self, columns: Columns, used: np.ndarray) -> None:
        self.response.refresh(*self._followed(columns, used))
        self._release()

    def _followed(self, columns: Columns, used: np.ndarray) -> tuple[Design, np.ndarray]:
        design, outcome = self._rows(columns, used)
        if self._design:
            design.inherit(self._design)
        self._design = design if design.count * design.width * len(self.fitter.graph.position) < _MOST_HELD else None
        return design, outcome

    def _release(self) -> None:
        for regression in self.response.regressions.values():
            regression.release()

    def sample(self, count: int) -> Values:
        draws = {}
        for key, chains in self._chains.items():
            robust, plain = self._robust, self.response.regressions[key].likelihood
            with one_blas_thread():  # threads would meet at each of thousands of small solves, and wait on a busy core
                draws[key] = robust.sample(key, chains, count) if robust else chains.sample(plain, count)
        return self.response.parameters(draws, self.random)

    def watched(self, draws: Values) -> np.ndarray:
        probes = probed_features(self.basis, self.fitter.sample, self.inputs, self.protected)
        return super().watched({key: draws[key] @ probes.T for key in self.response.regressions})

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
    """The default: splines, the terms that a search finds, and the propensity score of each treatment."""

    stored_as = "products"

    def __init__(self, fitter: Fitter, name: str, inputs: tuple[str, ...]) -> None:
        super().__init__(fitter, name, inputs)
        self.inputs = tuple(one for one in inputs if not has_many_labels(fitter.sample.kinds[one]))

    @classmethod
    def accepts(cls, fitter: Fitter, name: str) -> bool:
        return True

    @cached_property
    def basis(self) -> Products:
        """A root is regressed only to be imputed, and gets no search."""
        if not self.fitter.graph.parents(self.name) or not self.inputs:
            return self._smooth
        with one_blas_thread():
            additions, searches = Additions(self._smooth, self._shown_terms()), self._searches()
            for found in searches:
                additions.add_found(found)
            for at, one in enumerate(self._smooth.inputs):
                # Imputation inverts the curve, which a spline gets wrong where a skewed amount nears zero.
                if one.kind.name == "positive" and one.observed.all() and not self.fitter.sample.seen(one.name).all():
                    zero = float(self._smooth.standardised(at, np.zeros(1))[0])
                    additions.add((Factor(at, "logarithm", zero),), "logarithms")
            for treatment in self._smooth.treatments if searches else ():
                terms = TreatmentTerms(additions, treatment, searches[0])
                terms.add_subgroups()
                for index, link in self._propensities(treatment):
                    terms.add_propensity(index, link)
        basis = additions.basis()
        if self.fitter.groups and (whole := [at for at, one in enumerate(self.inputs) if one in self._of_groups]):
            basis.features = self.fitter.groups.restrained(basis.features, self._smooth.features, whole)
        links = [found.target.link for found in searches if found.target.link != "logit"]
        basis.link = links[0] if links and not self.absorbed else None  # a search does not see the labels' effects
        return basis

    @cached_property
    def _smooth(self) -> Smooth:
        (likely, certain), rows = self._likely_treatments, int(self.fitter.sample.seen(self.name).sum())
        return Smooth(self._observed_inputs(), rows, [*map(self.inputs.index, likely)], certain)

    @property
    def protected(self) -> Sequence[str]:
        likely, certain = self._likely_treatments
        return likely[: certain if self.fitter.treatments else _MOST_PROTECTED]

    def stored_basis(self, data: Json) -> Basis:
        return Products.from_data(data)

    def _shown_terms(self) -> Terms:
        """A fit costs the cube of its columns, so a wide basis loses the shrunk ones that no search sees a sign of."""
        terms, searches = self._smooth.terms, self._searches()
        if len(terms) <= _MOST_UNSCREENED or not searches:
            return terms
        return {term: feature for term, feature in terms.items() if any(term in found.shown for found in searches)}

    def _searches(self) -> list[Found]:
        """One for each of the variable's regressions, in a subsample. Complete rows are used, unless they are few."""
        fitter, sample = self.fitter, self.fitter.sample
        if (self.name, self.inputs) not in fitter.pilots:
            columns, seen = sample.filled(self.name, *self.inputs), sample.seen(self.name)
            is_complete = np.all([sample.seen(name) for name in columns], axis=0)
            rows = subsample(is_complete if is_complete.sum() >= _LEAST_COMPLETE * seen.sum() else seen)
            rows = fitter.groups.one_of_each(seen) if fitter.groups and self.name in self._of_groups else rows
            found = fitter.pilots[self.name, self.inputs] = []
            for key, is_read, outcome in islice(self.response.targets(columns[self.name][rows]), _MOST_SEARCHED):
                inputs = [one._replace(observed=columns[one.name][rows[is_read]]) for one in self._smooth.inputs]
                if len(outcome):
                    search = partial(_tried, Dictionary(self._smooth, inputs), outcome.astype(float))
                    found.append(self.response.best_link(key, outcome, search)[0])
        return fitter.pilots[self.name, self.inputs]

    def _propensities(self, at: int) -> Iterator[tuple[Index, Link]]:
        if learner := self._of_treatment(at):
            for found in learner._searches():
                yield found.predictor._replace(positions=[*map(self.inputs.index, learner.inputs)]), found.target.link

    def _of_treatment(self, at: int) -> SplineLearner | None:
        """The learner of one input from the others, unless it is a root that nobody seems to be asking about."""
        fitter, name = self.fitter, self.inputs[at]
        others = tuple(other for other in self.inputs if other != name)
        if name in self._of_groups:  # one row's own values do not decide what its whole group gets
            others = tuple(other for other in others if other in self._of_groups)
        is_asked = not fitter.treatments and (fitter.graph.parents(name) or not fitter.graph.children(self.name))
        return SplineLearner(fitter, name, others) if others and (is_asked or name in fitter.treatments) else None

    @cached_property
    def absorbed(self) -> Sequence[str]:
        """The columns of many labels, and the numbers that act as codes. A root goes by what its effects take."""
        fitter, graph = self.fitter, self.fitter.graph
        if not (numbers := repeating(fitter.sample, [one for one in self.inputs if one not in self._of_groups])):
            codes = []
        elif graph.parents(self.name):
            treated = [learner for at in self._smooth.treatments if (learner := self._of_treatment(at))]
            of_treatments = [left for learner in treated for left in learner._residuals()[:1]]
            codes = codes_among(fitter.sample.filled(*numbers), self._residuals(), of_treatments)
        else:
            effects = [SplineLearner(fitter, one, tuple(graph.parents(one))) for one in graph.links.children[self.name]]
            codes = [code for learner in effects for code in learner.absorbed]
        return [one for one in self.reads if one in codes or one not in self.inputs]

    def _residuals(self) -> list[np.ndarray]:
        with one_blas_thread():
            return residuals_of(self.fitter.sample, self.name, self.inputs, self.response, self._searches())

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
        likely = [other for other in ranks if ranks[other][0] or (ranks[other][1] and not self.fitter.treatments)]
        return sorted(likely, key=ranks.__getitem__, reverse=True), 0


def _tried(dictionary: Dictionary, outcome: np.ndarray, link: Link) -> Tried[Found]:
    found = pursued(dictionary, Target.of(outcome, link))
    fitted, leverage = found.fit.assessed()
    # Choosing a term flatters a fit as further coefficients would.
    return Found(found), fitted, np.minimum(leverage + (found.loss - found.fit.deviance) / (4 * len(outcome)), 0.95)


LEARNERS: list[type[Learner]] = [FormulaLearner, SplineLearner]  # a variable gets the first that accepts it


def learner_for(fitter: Fitter, name: str, inputs: tuple[str, ...]) -> Learner:
    chosen = fitter.learners.get(name) or next(one for one in LEARNERS if one.accepts(fitter, name))
    return chosen(fitter, name, inputs)


def stored_learner(stored_as: str) -> type[Learner]:
    return {one.stored_as: one for one in LEARNERS}[stored_as]
