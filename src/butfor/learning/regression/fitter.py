"""From what each variable is regressed on to a structure and its posterior."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from butfor.core.data.columns import subsample
from butfor.learning.regression import imputation
from butfor.learning.regression.bases import Extra, Input, Smooth
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.equations import Columns, Values
from butfor.learning.regression.features import Basis
from butfor.learning.regression.fitted_scm import Natural, Regressed, assemble
from butfor.learning.regression.kinds import Sample
from butfor.learning.regression.learners import mechanism_for
from butfor.learning.regression.nodes import CHAINS, DRAWS, DRAWS_PER_SWEEP, WARM_UP, Node
from butfor.learning.regression.score_tests import called_for

if TYPE_CHECKING:
    from butfor.core.data.posterior import Posterior
    from butfor.graphs import Graph
    from butfor.learning.regression.factorization import Factorisation

Inputs = Mapping[str, Sequence[str | Natural]]
_MOST_COMPANIONS = 8  # other roots that a root with gaps is regressed on
_FEW_VALUES = 4
_MOST_PROTECTED = 3  # guessed treatments
_SEARCHES, _MOST_SEARCHED = 3, 4  # rounds of adding terms, and the regressions of one variable that call for them


@dataclass(frozen=True, eq=False)
class _Fitted:
    node: Node
    draws: Values


class Fitter:
    """Fits mechanisms to one sample. One that reads no missing value is fitted once, however often it is asked for."""

    def __init__(
        self,
        sample: Sample,
        graph: Graph,
        treatments: Sequence[str],
        formulas: Mapping[str, str],
        seed: int,
        notes: Sequence[str] = (),
    ) -> None:
        self.sample, self.graph, self.treatments, self.formulas, self.seed = sample, graph, treatments, formulas, seed
        self._fitted: dict[tuple[str, tuple[str, ...]], _Fitted] = {}
        self._pilots: dict[tuple[str, tuple[str, ...]], Node] = {}
        self._models: dict[frozenset[Any], tuple[Regressed, Posterior]] = {}
        self.notes = tuple(notes)  # on what the graph's marks and the absent columns are taken to mean

    def fit_factors(self, factorisation: Factorisation) -> tuple[Regressed, Posterior]:
        """With no hidden causes, every factorisation regresses each variable on its parents."""
        if (key := frozenset((inputs := _inputs(factorisation)).items())) not in self._models:
            self._models[key] = self.fit(inputs)
        return self._models[key]

    def restore(self, factorisation: Factorisation, model: tuple[Regressed, Posterior]) -> None:
        """Take this as what `fit_factors` gave."""
        self._models[frozenset(_inputs(factorisation).items())] = model

    def is_of(self, posterior: Posterior | None) -> bool:
        """Whether questions under a posterior draw covariates from this sample, as those under its own fits do."""
        return posterior is not None and posterior.rows is self.sample.rows

    def fit(self, inputs: Inputs) -> tuple[Regressed, Posterior]:
        """`inputs` lists, causes first, every variable with what it is regressed on.

        Those with none keep their joint law in the rows, and a `Natural` input is not moved by setting its variable.
        """
        inputs = self._with_roots_joined(inputs)
        columns = {name: tuple(map(str, own)) for name, own in inputs.items()}
        used = imputation.rows_in_use(self.sample, columns)
        filled = imputation.imputed(self.sample, used)
        modelled = [name for name in inputs if columns[name] or not self.sample.seen(name).all()]
        tied = {
            name: self._node(name, columns[name], self._extras(name, columns[name]))
            for name in modelled
            if filled & {name, *columns[name]}
        }
        draws = imputation.sample_together(self.sample, list(tied.values()), used) if tied else {}
        nodes = dict(tied)
        for name in modelled:
            if name not in tied:
                fitted = self._alone(name, columns[name])
                nodes[name], draws[name] = fitted.node, fitted.draws
        return assemble(self, inputs, {name: node.equation() for name, node in nodes.items()}, draws)

    def _alone(self, name: str, inputs: tuple[str, ...]) -> _Fitted:
        if (name, inputs) not in self._fitted:
            seen, node = self.sample.seen(name), self._searched(name, inputs)
            if node is None or len(subsample(seen)) < seen.sum():
                node = self._node(name, inputs, self._extras(name, inputs))
                node.learn({other: self._roughly_filled(other) for other in (name, *inputs)}, seen, CHAINS)
            node.sample(WARM_UP)
            self._fitted[name, inputs] = _Fitted(node, node.sample(DRAWS // DRAWS_PER_SWEEP))
        return self._fitted[name, inputs]

    def _extras(self, name: str, inputs: tuple[str, ...]) -> Sequence[Extra]:
        node = self._searched(name, inputs)
        return node.basis.extras if node and isinstance(node.basis, Smooth) else ()

    def _searched(self, name: str, inputs: tuple[str, ...]) -> Node | None:
        """A fit to some of the rows, with the terms that its residuals call for and those that its treatments' did."""
        if name in self.formulas or not self.graph.parents(name):
            return None
        if (name, inputs) in self._pilots:
            return self._pilots[name, inputs]
        columns = {other: self._roughly_filled(other) for other in (name, *inputs)}
        rows, extras = subsample(self.sample.seen(name)), list[Extra]()
        for treatment in self._protected(name, inputs):
            causes = tuple(self.graph.parents(treatment))
            extras += [one for one in self._extras(treatment, causes) if one.names <= {*inputs} and one not in extras]
        for left in reversed(range(_SEARCHES + 1)):
            node = self._node(name, inputs, extras)
            node.learn(columns, np.isin(np.arange(self.sample.rows.count), rows), CHAINS)
            if not left or not (found := self._called_for(node, columns, rows)):
                break
            extras = [*extras, *found]
        self._pilots[name, inputs] = node
        return node

    def _called_for(self, node: Node, columns: Columns, rows: np.ndarray) -> list[Extra]:
        assert isinstance(node.basis, Smooth)
        inputs = [Input(name, self.sample.kinds[name], columns[name][rows]) for name in node.inputs]
        design = Design(node.basis, [one.observed for one in inputs], len(rows))
        residuals = islice(node.mechanism.residuals(design, columns[node.name][rows]), _MOST_SEARCHED)
        return called_for(node.basis, inputs, list(residuals))

    def _roughly_filled(self, name: str) -> np.ndarray:
        """A column with other rows' values in its gaps, which does for finding terms."""
        values, seen = self.sample.rows.columns[name].values, self.sample.seen(name)
        if seen.all():
            return values
        return np.where(seen, values, np.random.default_rng(0).choice(values[seen], len(values)))

    def _with_roots_joined(self, inputs: Inputs) -> dict[str, tuple[str | Natural, ...]]:
        """A root with gaps needs a law. It gets one given the roots before it that it is most closely tied to."""
        roots = sorted((name for name in inputs if not inputs[name]), key=lambda name: -self.sample.seen(name).sum())
        joined: dict[str, tuple[str | Natural, ...]] = {}
        for name in roots:
            others = [] if self.sample.seen(name).all() else list(joined)
            if len(others) > _MOST_COMPANIONS:
                others = sorted(others, key=lambda other: -self._closeness(name, other))[:_MOST_COMPANIONS]
            joined[name] = tuple(map(Natural, others))
        return joined | {name: tuple(own) for name, own in inputs.items() if own}

    def _closeness(self, first: str, second: str) -> float:
        """The size of their correlation, in the rows that have both."""
        rows = self.sample.seen(first) & self.sample.seen(second)
        pair = [self.sample.rows.columns[name].values[rows].astype(float) for name in (first, second)]
        if not rows.any() or not all(map(np.ptp, pair)):
            return 0.0
        return round(abs(float(np.corrcoef(pair)[0, 1])), 9)

    def _node(self, name: str, inputs: tuple[str, ...], extras: Sequence[Extra]) -> Node:
        sample, kind = self.sample, self.sample.kinds[name]
        read = [Input(other, sample.kinds[other], sample.observed(other)) for other in inputs]
        likely, certain = self._likely_treatments(name, inputs)
        basis: Basis
        if name in self.formulas:
            from butfor.learning.regression.formulas import Formula

            basis = Formula(name, self.formulas[name], read, sample, self.graph.parents(name))
        else:
            basis = Smooth(read, int(sample.seen(name).sum()), [*map(inputs.index, likely)], certain, extras)
        protected = [inputs.index(other) for other in self._protected(name, inputs)]
        mechanism = mechanism_for(name, kind, sample.observed(name), protected)
        random = np.random.default_rng([self.seed, zlib.crc32(repr((name, inputs)).encode())])
        return Node(name, kind.domain, inputs, basis, mechanism, random)

    def _protected(self, name: str, inputs: Collection[str]) -> list[str]:
        """The inputs whose confounding must not be shrunk away."""
        likely, certain = self._likely_treatments(name, inputs)
        return [] if name in self.formulas else likely[: max(certain, _MOST_PROTECTED * (not self.treatments))]

    def _likely_treatments(self, name: str, inputs: Collection[str]) -> tuple[list[str], int]:
        """The inputs whose effects are likeliest to be asked for, and how many of those are known to be."""
        graph, kinds = self.graph, self.sample.kinds
        if not graph.parents(name):
            return [], 0
        named = [other for other in inputs if other in self.treatments]

        def rank(other: str) -> tuple[int, bool, float]:
            is_few = 2 <= len(kinds[other].domain.states or ()) <= _FEW_VALUES
            causes = graph.parents(other)
            return bool(causes) + sum(cause in inputs for cause in causes), is_few, self._closeness(name, other)

        ranks = {other: rank(other) for other in inputs if other not in named}
        guessed = sorted((other for other in ranks if any(ranks[other][:2])), key=ranks.__getitem__, reverse=True)
        return named or guessed, len(named)


def _inputs(factorisation: Factorisation) -> Inputs:
    return {name: (*own, *map(Natural, rest)) for name, (own, rest) in factorisation.inputs().items()}
