"""Fitted mechanisms as an ordinary structural causal model and posterior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.data.posterior import Posterior
from butfor.core.families import NORMAL
from butfor.core.families.family import Family
from butfor.core.scm import SCM, Clause, Covariate, Domain, Variable, reference
from butfor.core.terms.noise_terms import Draw, noise
from butfor.core.terms.term import FLOAT
from butfor.learning.mcmc.record import FitRecord, Pointwise
from butfor.learning.regression import imputation
from butfor.learning.regression.column_summary import Choices, Chosen
from butfor.learning.regression.equations import FittedEquation, Values
from butfor.results.labels import distinct

if TYPE_CHECKING:
    from butfor.learning.regression.fitter import Fitter, Inputs


@dataclass(frozen=True)
class Natural:
    """As an input: the value that a variable would have if it were not itself intervened on."""

    name: str

    def __str__(self) -> str:
        return self.name


class Regressed(SCM):
    """The model that `fitter` made from these `inputs`. The fitter can make others from the same rows.

    `titles` names the parameter that each equation reads under each of its keys, and `draws` holds the fit's own.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        fitter: Fitter,
        inputs: Inputs,
        equations: Mapping[str, FittedEquation],
        titles: Mapping[tuple[str, str], str],
        draws: Mapping[str, Values],
    ) -> None:
        super().__init__("graph", variables)
        self.fitter, self.inputs, self.equations, self.titles, self.draws = fitter, inputs, equations, titles, draws
        self.sketch, self.notes, self.choices = fitter.graph, fitter.notes, _choices(fitter, inputs, equations)
        self._with_roots: dict[frozenset[str], Regressed] = {}

    def with_roots(self, names: frozenset[str]) -> Regressed:
        """The model in which these variables too are as in the training rows."""
        if names not in self._with_roots:
            variables = [_root(name, one.domain) if name in names else one for name, one in self.variables.items()]
            found = Regressed(variables, self.fitter, self.inputs, self.equations, self.titles, self.draws)
            self._with_roots[names], found.element_labels = found, self.element_labels
        return self._with_roots[names]


def _root(name: str, domain: Domain) -> Variable:
    return Variable(name, "covariate", domain, Covariate(name, (), domain.dtype)())


def assemble(
    fitter: Fitter, inputs: Inputs, equations: Mapping[str, FittedEquation], draws: Mapping[str, Values]
) -> tuple[Regressed, Posterior]:
    sample = fitter.sample
    keys = [(name, key) for name in inputs if name in equations for key in draws[name]]
    titles = dict(zip(keys, distinct((f"{name}.{key}" for name, key in keys), fitter.graph.nodes), strict=True))
    by_label = {name: equation.effects_by_key(draws[name]) for name, equation in equations.items()}
    variables: dict[str, Variable] = {}
    for (name, key), title in titles.items():
        prior = ("Pooled", NORMAL) if key in by_label[name] else equations[name].conditional.prior(key)
        variables[title] = _parameter(title, len(variables), draws[name][key].shape[2:], *prior)
    for name, own in inputs.items():
        domain = sample.kinds[name].domain
        if name not in equations:
            variables[name] = _root(name, domain)
            continue
        parameters = {key: variables[titles[name, key]].reference for key in draws[name]}
        references = [variables[str(one)].reference for one in own]
        terms = [variables[one.name].mechanism if isinstance(one, Natural) else variables[one].reference for one in own]
        found, shown = (
            equations[name].terms(len(variables), read, parameters, reference(name, domain))
            for read in (terms, references)
        )
        variables[name] = Variable(name, "sample", domain, found.value, clauses=(shown.clause,))
    structure = Regressed(list(variables.values()), fitter, inputs, equations, titles, draws)
    structure.element_labels = {
        title: tuple(distinct(feature.label for feature in equations[name].basis.features))
        for (name, key), title in titles.items()
        if variables[title].domain.shape == (len(equations[name].basis.features),)
    } | {titles[name, key]: one.labels(sample) for name, own in by_label.items() for key, one in own.items()}
    used = imputation.rows_in_use(sample, {name: tuple(map(str, own)) for name, own in inputs.items()})
    likelihood = None if imputation.imputed(sample, used) or not titles else _Likelihood(sample.rows, equations, draws)
    record = FitRecord(studies=(sample.rows,), log_likelihood=likelihood, method="Gibbs")
    named = {title: draws[name][key] for (name, key), title in titles.items()}
    return structure, Posterior(named, sample.rows, record)


def _parameter(name: str, rank: int, shape: tuple[int, ...], prior: str, family: Family) -> Variable:
    """Nothing is drawn from its prior after the fit, so any `family` with the same support can stand for that."""
    mechanism = Draw(family)(noise(name, shape, rank))
    return Variable(name, "parameter", Domain(shape, FLOAT), mechanism, clauses=(Clause(prior, ()),))


def _choices(fitter: Fitter, inputs: Inputs, equations: Mapping[str, FittedEquation]) -> Choices:
    sample, chosen = fitter.sample, {}
    for name in fitter.graph.in_order(inputs):
        kind, described = sample.kinds[name], equations[name].description if name in equations else "as in the rows"
        described += f", by {fitter.formulas[name]}" if name in fitter.formulas else ""
        missing = int(np.sum(~sample.seen(name)))
        chosen[name] = Chosen(kind.name, kind.domain.states, missing, tuple(map(str, inputs[name])), described)
    return Choices(chosen, sample.rows.count, fitter.notes)


@dataclass(frozen=True, eq=False)
class _Likelihood:
    """The log likelihood of each row under each draw, given its roots."""

    rows: Rows
    equations: Mapping[str, FittedEquation]
    draws: Mapping[str, Values]

    def __call__(self) -> Pointwise:
        shape = next(array.shape[:2] for values in self.draws.values() for array in values.values())
        total = np.zeros((*shape, self.rows.count))
        columns = {name: column.values for name, column in self.rows.columns.items()}
        for name, equation in self.equations.items():
            if not self.draws[name]:  # a constant
                continue
            empty = self.rows.columns[name].empty
            for rows, logs in equation.log_densities(columns, self.draws[name]):
                total[..., rows] += logs if empty is None else np.where(empty[rows], 0.0, logs)
        return Pointwise(total, np.arange(self.rows.count), None, np.zeros(self.rows.count))
