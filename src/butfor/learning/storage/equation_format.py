"""A model that `from_graph` fitted, to and from JSON. The words here are the format's, whatever the code calls things.

Bases and distributions are kept as their numbers, so a file means the same however a later fit would choose them.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from butfor.core import families
from butfor.core.data.columns import Column, Rows
from butfor.core.data.posterior import Posterior
from butfor.core.families.family import Family
from butfor.core.families.shaped import PositiveShaped, Shaped
from butfor.core.scm import Domain
from butfor.graphs import Graph
from butfor.learning.regression import conditionals as forms
from butfor.learning.regression.bases import Input
from butfor.learning.regression.equations import FittedEquation
from butfor.learning.regression.factorization import Factorisation
from butfor.learning.regression.features import Basis, Feature, Levels, Products, Source, Steps
from butfor.learning.regression.fitted_scm import Natural, Regressed, assemble
from butfor.learning.regression.fitter import Fitter
from butfor.learning.regression.kinds import Kind, Sample
from butfor.learning.regression.splines import Curve
from butfor.results.labels import distinct, spell
from butfor.utils.errors import ButforError

Json = dict[str, Any]


def specification(structure: Regressed) -> Json:
    """What was asked for, as against what the rows decided."""
    fitter = structure.fitter
    return {
        "kinds": {name: _kind_data(kind) for name, kind in fitter.sample.kinds.items()},
        "formulas": dict(fitter.formulas),
        "treatments": list(fitter.treatments),
    }


def to_data(structure: Regressed, stored_names: Mapping[str, str]) -> Json:
    """`stored_names` are those that the variables have in the tree."""
    fitter = structure.fitter
    equations = {
        name: {
            "basis": _basis_data(equation.basis),
            "distribution": _conditional_data(equation.conditional),
            "description": equation.description,
            "parameters": {key: stored_names[structure.titles[name, key]] for key in structure.draws[name]},
        }
        for name, equation in structure.equations.items()
    }
    inputs = {
        name: [{"name": str(one), "natural": isinstance(one, Natural)} for one in own]
        for name, own in structure.inputs.items()
    }
    return specification(structure) | {
        "graph": fitter.graph.to_dict(),
        "seed": fitter.seed,
        "notes": list(fitter.notes),
        "columns": {name: stored_names[name] for name in fitter.sample.kinds},
        "inputs": inputs,
        "equations": equations,
    }


def from_data(
    data: Json, draws: Mapping[str, Any], columns: Mapping[str, Any], study: Json
) -> tuple[Regressed, Posterior]:
    """The model, with these draws and columns under their stored names. This runs its formulas."""
    kinds = {name: _kind(kind) for name, kind in data["kinds"].items()}
    cells = {name: _column(np.array(columns[data["columns"][name]]), kind.domain) for name, kind in kinds.items()}
    if {len(column.values) for column in cells.values()} != {study["rows"]}:
        raise ValueError("it lacks some of its rows")
    sample = Sample(kinds, Rows(cells, study["rows"], unbound=tuple(study["unused"]), notes=tuple(study["notes"])))
    graph = Graph(**data["graph"])
    fitter = Fitter(sample, graph, data["treatments"], data["formulas"], data["seed"], data["notes"])
    inputs = {
        name: tuple(Natural(one["name"]) if one["natural"] else one["name"] for one in own)
        for name, own in data["inputs"].items()
    }
    equations, values = {}, {}
    for name, equation in data["equations"].items():
        read, domain = tuple(map(str, inputs[name])), kinds[name].domain
        basis, conditional = (
            _basis(equation["basis"], name, read, fitter),
            _conditional(equation["distribution"], domain),
        )
        equations[name] = FittedEquation(name, domain, read, basis, conditional, equation["description"])
        values[name] = {
            key: np.array(draws[stored].transpose("chain", "draw", ...), float)
            for key, stored in equation["parameters"].items()
        }
    model = assemble(fitter, inputs, equations, values)
    fitter.restore(Factorisation(graph), model)
    return model


def _column(values: np.ndarray, domain: Domain) -> Column:
    if not (empty := np.isnan(values)).any():
        return Column(values.astype(domain.dtype))
    return Column(np.where(empty, values[empty.argmin()], values).astype(domain.dtype), empty)


def _kind_data(kind: Kind) -> Json:
    domain = kind.domain
    states = domain.states and [_label_data(state) for state in domain.states]
    if states and len(set(map(_label, states))) < len(states):
        states = list(distinct(map(spell, domain.states or ())))
    form = {"type": domain.dtype.name, "labelled": domain.labelled, "ordered": domain.ordered}
    return {"kind": kind.name, "states": states, **form}


def _kind(data: Json) -> Kind:
    states = data["states"] and tuple(map(_label, data["states"]))
    return Kind(data["kind"], Domain((), np.dtype(data["type"]), states, data["labelled"], data["ordered"]))


def _label_data(label: Any) -> Any:
    """A label of the user's own class is kept as its text, since a file cannot name a class."""
    if isinstance(label, tuple):
        return [_label_data(part) for part in label]
    if isinstance(label, pd.Interval) and isinstance(label.length, int | float | np.number):
        return {"left": _label_data(label.left), "right": _label_data(label.right), "closed": label.closed}
    if isinstance(label, enum.Enum):
        return label.value if isinstance(label, str) else label.name
    label = label.item() if isinstance(label, np.generic) else label
    return label if label is None or isinstance(label, str | int | float) else spell(label)


def _label(data: Any) -> Hashable:
    return (
        tuple(map(_label, data)) if isinstance(data, list) else pd.Interval(**data) if isinstance(data, dict) else data
    )


def _basis_data(basis: Any) -> Json:
    labels = [feature.label for feature in basis.features]
    if not isinstance(basis, Products):
        return {"type": "formula", "labels": labels, "sizes": basis.sizes.tolist()}
    singles = [{"input": at, "places": places, **_reader_data(reader)} for at, reader, places in basis.sources]
    pairs = np.column_stack([basis.left, basis.right]).tolist()
    return {"type": "products", "labels": labels, "singles": singles, "pairs": pairs}


def _basis(data: Json, name: str, inputs: tuple[str, ...], fitter: Fitter) -> Basis:
    if data["type"] == "products":
        sources = [Source(single["input"], _reader(single), single["places"]) for single in data["singles"]]
        return Products(sources, data["pairs"], [Feature(label) for label in data["labels"]])
    from butfor.learning.regression.formulas import Formula

    sample, text = fitter.sample, fitter.formulas[name]
    read = [Input(other, sample.kinds[other], sample.observed(other)) for other in inputs]
    formula = Formula(name, text, read, sample, [other for other in fitter.graph.parents(name) if other in inputs])
    if len(formula.sizes) != len(data["sizes"]) or not np.allclose(formula.sizes, data["sizes"], rtol=1e-6, atol=0):
        raise ButforError(
            f"The formula of {name!r}, {text!r}, no longer gives the columns that it was fitted with.",
            "Fit again, or open it with the version of formulaic that fitted it.",
        )
    return formula


def _reader_data(reader: Curve | Levels | Steps) -> Json:
    if isinstance(reader, Curve):
        pieces = {"knots": reader.knots.tolist(), "cubics": reader.cubics.tolist()}
        return {"type": "spline", "centre": float(reader.centre), "spread": float(reader.spread), **pieces}
    if isinstance(reader, Steps):
        return {"type": "steps", "cuts": reader.cuts.tolist(), "shares": reader.levels.shares.tolist()}
    return {"type": "levels", "states": reader.states.tolist(), "shares": reader.shares.tolist()}


def _reader(data: Json) -> Curve | Levels | Steps:
    if data["type"] == "spline":
        return Curve(data["centre"], data["spread"], np.array(data["knots"]), np.array(data["cubics"]))
    shares = np.array(data["shares"])
    if data["type"] == "steps":
        return Steps(np.array(data["cuts"]), Levels(np.arange(len(shares)), shares))
    return Levels(np.array(data["states"]), shares)


def _conditional_data(conditional: forms.Conditional) -> Json:
    def of_mean(name: str, mean: forms.Mean, **others: Any) -> Json:
        return {"type": name, "floor": mean.floor, "log_top": mean.top, **others}

    match conditional:
        case forms.SequentialLogits(_, order, keys):
            return {"type": "logits", "order": order, "parameters": keys}
        case forms.Additive(mean, family, log_scale, reach):
            scale = None if log_scale is None else log_scale.tolist()
            return of_mean("additive", mean, noise=_noise_data(family), log_scale=scale, reach=reach)
        case forms.Multiplicative(mean, family):
            return of_mean("multiplicative", mean, noise=_noise_data(family))
        case forms.Counts(mean, concentration):
            return of_mean("counts", mean, concentration=concentration)
    assert isinstance(conditional, forms.Hurdle)
    return {"type": "hurdle", "amount": _conditional_data(conditional.amount)}


def _conditional(data: Json, domain: Domain) -> forms.Conditional:
    mean = forms.Mean(data.get("floor"), data.get("log_top"))
    match data["type"]:
        case "logits":
            return forms.SequentialLogits(domain, tuple(data["order"]), tuple(data["parameters"]))
        case "additive":
            scale = None if data["log_scale"] is None else np.array(data["log_scale"])
            return forms.Additive(mean, _noise(data["noise"], Shaped), scale, data["reach"])
        case "multiplicative":
            return forms.Multiplicative(mean, _noise(data["noise"], PositiveShaped))
        case "counts":
            return forms.Counts(mean, data["concentration"])
    return forms.Hurdle(_conditional(data["amount"], domain))


def _noise_data(family: Family) -> Json | None:
    return {"scores": family.scores, "heights": family.heights} if isinstance(family, Shaped) else None


def _noise(data: Json | None, family: type[Shaped]) -> Family:
    return families.NORMAL if data is None else family(tuple(data["scores"]), tuple(data["heights"]))
