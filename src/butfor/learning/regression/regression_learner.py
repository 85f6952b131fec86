"""What the learners of Bayesian regressions share: from rows and a basis to draws and an equation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from butfor.learning.regression.bases import Input
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.equations import Columns, FittedEquation, Values
from butfor.learning.regression.groups import ClusterRobust
from butfor.learning.regression.horseshoe import Gibbs
from butfor.learning.regression.label_effects import Grouping, LabelEffect, label_effects
from butfor.learning.regression.learner_interface import Learner
from butfor.learning.regression.mixing_gate import probed_features
from butfor.learning.regression.responses import ResponseModel, response_for
from butfor.utils.workers import one_blas_thread

_MOST_HELD = 2e8  # features of rows that all the mechanisms may hold between imputations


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
