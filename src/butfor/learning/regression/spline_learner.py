"""The default learner of a mechanism, whose terms are chosen from the data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.data.columns import subsample
from butfor.learning.regression.bases import Factor, Smooth, Terms
from butfor.learning.regression.codes import codes_among, repeating, residuals_of
from butfor.learning.regression.dictionary import Dictionary
from butfor.learning.regression.features import Basis, Index, Json, Link, Products
from butfor.learning.regression.found_terms import Additions, Found
from butfor.learning.regression.label_effects import has_many_labels
from butfor.learning.regression.projection_pursuit import pursued
from butfor.learning.regression.regression_learner import RegressionLearner
from butfor.learning.regression.responses import Tried
from butfor.learning.regression.treatment_terms import TreatmentTerms
from butfor.learning.regression.working_fit import Target
from butfor.utils.workers import one_blas_thread

if TYPE_CHECKING:
    from butfor.learning.regression.fitter import Fitter

_FEW_VALUES = 4  # an input with no more looks like a treatment
_MOST_PROTECTED = 3  # guessed treatments; each costs a regression and an unshrunk coefficient
_LEAST_COMPLETE = 0.3  # of the rows, for a search to leave out the others
_MOST_UNSCREENED = 150  # columns
_MOST_SEARCHED = 4  # regressions of one variable that get a search, as it may have one for each label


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
