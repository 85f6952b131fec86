"""A model that `from_graph` fitted, to and from JSON.

Bases and distributions write their own numbers, so a file means the same however a later fit would choose them. The
keys, here and in every `to_data`, belong to the file format, and stay as they are when the code is renamed.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from butfor.core.data.columns import Column, Rows
from butfor.core.data.posterior import Posterior
from butfor.core.scm import Domain
from butfor.graphs import Graph
from butfor.learning.regression.conditionals import stored_conditional
from butfor.learning.regression.equations import FittedEquation
from butfor.learning.regression.factorization import Factorisation
from butfor.learning.regression.features import Json
from butfor.learning.regression.fitted_scm import Natural, Regressed, assemble
from butfor.learning.regression.fitter import Fitter
from butfor.learning.regression.groups import Groups
from butfor.learning.regression.kinds import Kind, TrainingSample
from butfor.learning.regression.label_effects import LabelEffect
from butfor.learning.regression.learners import stored_learner
from butfor.results.labels import distinct, spell


def specification(structure: Regressed) -> Json:
    """What the user specified, without what was learned from the rows."""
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
            "basis": equation.basis.to_data(),
            "distribution": equation.conditional.to_data(),
            "description": equation.description,
            "label_effects": [effect.to_data() for effect in equation.label_effects],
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
        "picks_rows": fitter.picks_rows,
        "notes": list(fitter.notes),
        "groups": fitter.groups and fitter.groups.to_data(),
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
    sample = TrainingSample(
        kinds, Rows(cells, study["rows"], unbound=tuple(study["unused"]), notes=tuple(study["notes"]))
    )
    graph, groups = Graph(**data["graph"]), Groups.from_data(data.get("groups"))
    fitter = Fitter(sample, graph, data["treatments"], data["formulas"], data["seed"], data["notes"], groups)
    fitter.picks_rows = bool(data.get("picks_rows"))
    inputs = {
        name: tuple(Natural(one["name"]) if one["natural"] else one["name"] for one in own)
        for name, own in data["inputs"].items()
    }
    equations, values = {}, {}
    for name, equation in data["equations"].items():
        equations[name] = _equation(equation, name, tuple(map(str, inputs[name])), fitter)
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


def _equation(data: Json, name: str, inputs: tuple[str, ...], fitter: Fitter) -> FittedEquation:
    """The file says which learner made it, whichever would be chosen today."""
    learner = stored_learner(data["basis"]["type"])(fitter, name, inputs)
    basis, conditional = learner.stored_basis(data["basis"]), stored_conditional(data["distribution"], learner.domain)
    effects = tuple(map(LabelEffect.from_data, data.get("label_effects", ())))
    return FittedEquation(name, learner.domain, inputs, basis, conditional, data["description"], effects)
