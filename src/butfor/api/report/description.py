"""What the report says of the table and of the graph, and of what was fitted."""

from __future__ import annotations

from typing import Any

import numpy as np

from butfor.analysis.checks.arms import adjustment_set
from butfor.api.report.analysis_question import AnalysisQuestion
from butfor.api.report.study import ObservationalStudy
from butfor.core.scm import find_state
from butfor.graphs import Graph
from butfor.learning.regression.column_summary import Choices


def arrows(study: ObservationalStudy) -> dict[str, Any]:
    parts = study.graph.to_dict()
    drawn = {name: parts[name] for name in ("nodes", "directed", "bidirected", "hidden")}
    return {**drawn, "from_adjust": study.is_from_adjust, "notes": study.graph_notes}


def fitted(model: Any, graph: Graph, question: AnalysisQuestion) -> dict[str, Any]:
    """`simulated` names the variables whose regressions give the effect, the last one first."""
    fitter, outcomes = model._structure.fitter, question.outcomes
    between = {*graph.descendants([question.treatment])} & {*outcomes, *graph.ancestors(outcomes)} - {*graph.hidden}
    simulated, groups = list(graph.in_order(between))[::-1], fitter.groups
    is_adjusted = groups and not fitter.groups_for(model.kinds[simulated[0]].inputs)
    return {
        "simulated": [] if question.among == "cutoff" else simulated,
        "formulas": dict(fitter.formulas),
        "draws": model._posterior.count,
        "groups": groups
        and {"name": groups.name, "count": groups.count, "freedom": groups.freedom, "is_adjusted": is_adjusted},
    }


def identification(graph: Graph, question: AnalysisQuestion) -> dict[str, Any]:
    """Why the data can answer at all: by "adjustment", by the "front door", or by a "formula" of the do-calculus."""
    treatment, outcomes = [question.treatment], question.outcomes
    if (variables := adjustment_set(graph, question.treatment, outcomes)) is not None:
        return {"by": "adjustment", "variables": list(variables), "formula": None}
    formula = graph.identify(outcomes, do=treatment).formula
    mediators = list(next(iter(graph.front_door_sets(treatment, outcomes)), ()))
    return {"by": "front door" if mediators else "formula", "variables": mediators, "formula": formula}


def table(study: ObservationalStudy, question: AnalysisQuestion, choices: Choices) -> dict[str, Any]:
    """Each column in all rows, and in the rows at each of the two values, if the treatment has states."""
    arms = [
        _having(study, question.treatment, value) for value in question.contrast if study.states(question.treatment)
    ]
    groups = [np.ones(choices.rows, bool), *arms]
    columns = [
        {
            "name": name,
            "kind": one.kind,
            "missing": one.missing,
            "law": one.law,
            "is_modelled": bool(one.inputs),
            **_summary(study, name, groups),
        }
        for name, one in choices.items()
        if name in study.variables
    ]
    return {
        "file": study.file and study.file.name,
        "rows": choices.rows,
        "arms": [int(arm.sum()) for arm in arms],
        "columns": columns,
        "notes": study.table_notes,
    }


def _having(study: ObservationalStudy, name: str, state: Any) -> np.ndarray:
    labels = study.labels(name)
    return np.asarray(study.column(name) == (find_state(labels, state) if labels else state))


def _summary(study: ObservationalStudy, name: str, groups: list[np.ndarray]) -> dict[str, Any]:
    """Means, or the shares of the commonest label. `values` has one for all rows, then one for each arm."""
    values, states, state = study.column(name), study.states(name), None
    seen = ~np.isnan(values)
    if labels := study.categories(name):
        distinct, counts = np.unique(values[seen], return_counts=True)
        commonest = distinct[counts.argmax()]
        state = labels[int(commonest) if study.labels(name) else labels.index(commonest)]
    elif states and len(states) == 2:
        state = states[1]
    shown = values if state is None else _having(study, name, state)
    means = [shown[group & seen].mean() if (group & seen).any() else None for group in groups]
    limits = None if states and state is not None else [values[seen].min(), values[seen].max()]
    return {"states": states, "range": limits, "share_of": state, "values": means}
