"""Fitted mechanisms as an ordinary structure and posterior."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from butfor import families
from butfor.answers.labels import distinct
from butfor.data.columns import Rows
from butfor.data.posterior import Posterior
from butfor.fitting.record import Record
from butfor.regressions.choices import Choices, Chosen
from butfor.regressions.nodes import Node, Values
from butfor.structure import Clause, Covariate, Domain, Structure, Variable, reference
from butfor.terms.chance import Draw, noise
from butfor.terms.term import FLOAT

if TYPE_CHECKING:
    from butfor.regressions.fitter import Fitter, Inputs


@dataclass(frozen=True)
class Natural:
    """As an input: the value that a variable would have if it were not itself intervened on."""

    name: str

    def __str__(self) -> str:
        return self.name


class Regressed(Structure):
    """A structure that `fitter` made of these `inputs`. It can make others of the same rows."""

    def __init__(self, variables: Sequence[Variable], fitter: Fitter, inputs: Inputs, choices: Choices) -> None:
        super().__init__("graph", variables)
        self.fitter, self.inputs, self.choices = fitter, inputs, choices
        self.sketch, self.notes = fitter.graph, fitter.notes


def assemble(
    fitter: Fitter, inputs: Inputs, nodes: Mapping[str, Node], draws: Mapping[str, Values], filled: Collection[str]
) -> tuple[Regressed, Posterior]:
    sample = fitter.sample
    keys = [(name, key) for name in inputs if name in nodes for key in draws[name]]
    titles = dict(zip(keys, distinct((f"{name}.{key}" for name, key in keys), fitter.graph.nodes), strict=True))
    variables: dict[str, Variable] = {}
    for (name, key), title in titles.items():
        variables[title] = _parameter(title, len(variables), draws[name][key].shape[2:])
    for name, own in inputs.items():
        domain = sample.kinds[name].domain
        if name not in nodes:
            variables[name] = Variable(name, "covariate", domain, Covariate(name, (), domain.dtype)())
            continue
        parameters = {key: variables[titles[name, key]].reference for key in draws[name]}
        references = [variables[str(one)].reference for one in own]
        terms = [variables[one.name].mechanism if isinstance(one, Natural) else variables[one].reference for one in own]
        law, shown = (
            nodes[name].law(len(variables), read, parameters, reference(name, domain)) for read in (terms, references)
        )
        variables[name] = Variable(name, "sample", domain, law.value, clauses=(shown.clause,))
    structure = Regressed(list(variables.values()), fitter, inputs, _choices(fitter, inputs, nodes))
    structure.element_labels = {
        title: tuple(distinct(feature.label for feature in nodes[name].basis.features))
        for (name, key), title in titles.items()
        if variables[title].domain.shape
    }
    likelihood = None if filled or not titles else _Likelihood(sample.rows, nodes, draws)
    record = Record(studies=(sample.rows,), log_likelihood=likelihood, method="Gibbs")
    named = {title: draws[name][key] for (name, key), title in titles.items()}
    return structure, Posterior(named, sample.rows, record, of_population=True)


def _parameter(name: str, rank: int, shape: tuple[int, ...]) -> Variable:
    """Its prior was spent in the fit, and is never drawn from. All that later layers read of it is its sign."""
    mechanism = Draw(families.NORMAL if shape else families.HALF_NORMAL)(noise(name, shape, rank))
    clause = Clause("Horseshoe" if shape else "Vague", ())
    return Variable(name, "parameter", Domain(shape, FLOAT), mechanism, clauses=(clause,))


def _choices(fitter: Fitter, inputs: Inputs, nodes: Mapping[str, Node]) -> Choices:
    sample, chosen = fitter.sample, {}
    for name in fitter.graph.in_order(inputs):
        kind, law = sample.kinds[name], nodes[name].mechanism.description if name in nodes else "as in the rows"
        law += f", by {fitter.formulas[name]}" if name in fitter.formulas else ""
        missing = int(np.sum(~sample.seen(name)))
        chosen[name] = Chosen(kind.name, kind.domain.states, missing, tuple(map(str, inputs[name])), law)
    return Choices(chosen, sample.rows.count, fitter.notes)


@dataclass(frozen=True, eq=False)
class _Likelihood:
    """Of each row under each draw, given its roots."""

    rows: Rows
    nodes: Mapping[str, Node]
    draws: Mapping[str, Values]

    def __call__(self) -> np.ndarray:
        shape = next(array.shape[:2] for values in self.draws.values() for array in values.values())
        total = np.zeros((*shape, self.rows.count))
        columns = {name: column.values for name, column in self.rows.columns.items()}
        for name, node in self.nodes.items():
            empty = self.rows.columns[name].empty
            for rows, logs in node.log_densities(columns, self.draws[name]):
                total[..., rows] += logs if empty is None else np.where(empty[rows], 0.0, logs)
        return total
