"""What an analysis asks: which change, on which outcome, for whom, and in which subgroups."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from butfor.analysis.effects.contrasts import AMONG, require_choice
from butfor.api.report.study import ObservationalStudy
from butfor.core.scm import Labels, find_state, is_number
from butfor.graphs import NotIdentifiable
from butfor.modeling.worlds.expressions import Expr, Operation, Symbol, as_quantity, named
from butfor.results.estimate import require_level
from butfor.results.labels import spell
from butfor.utils.errors import ButforError, listing, suggest

_BASELINES = ("no", "n", "false", "none", "never", "off", "control", "placebo", "untreated", "unexposed", "absent")
_EVENTS = ("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "invert")
_USUAL_SUBGROUPINGS = 4  # columns split without being asked for; each costs more effects, and room in the report
_MOST_LEVELS = 6  # of a column that is split without being asked for, or of numbers that are not cut in two


@dataclass(frozen=True, eq=False)
class Subgrouping:
    """An expression whose values part the rows, with words for those values that do not speak for themselves."""

    name: str
    expr: Expr
    words: dict[Any, str]

    def text(self, label: Any) -> str:
        return self.words.get(label, f"{self.name} = {spell(label)}")


@dataclass(frozen=True, eq=False)
class AnalysisQuestion:
    treatment: str
    contrast: tuple[Any, Any]
    outcome: Expr
    outcome_text: str
    is_chance: bool
    among: str | None
    subgroupings: list[Subgrouping]
    level: float
    notes: list[str]

    @property
    def on_treated(self) -> bool:
        return self.among == "treated"

    @property
    def outcomes(self) -> list[str]:
        return list(dict.fromkeys(named([self.outcome])))


def pose(
    study: ObservationalStudy,
    treatment: str,
    outcome: str | Expr,
    contrast: Any,
    by: Any,
    on_treated: bool,
    level: float,
    among: str | None = None,
) -> AnalysisQuestion:
    require_level(level)
    if among is not None and require_choice("among", among, AMONG) != "treated" and on_treated:
        raise ButforError(f"The effect is asked for both {AMONG['treated']} and {AMONG[among]}.", "Choose one.")
    among = "treated" if on_treated else among
    graph, expr, notes = study.graph, as_quantity(outcome), list[str]()
    outcomes = list(named([expr]))
    graph.roles(treatment=[treatment], outcome=outcomes)
    graph.identify(outcomes, do=[treatment])
    if graph.descendants([treatment]).isdisjoint(outcomes):
        raise ButforError(
            f"No arrows lead from {treatment!r} to {listing(outcomes)}, so the graph assumes that there is no effect.",
            "Draw the arrow, and the data will say how large the effect is.",
        )
    pair = _contrast(study, treatment, contrast, notes)
    if among == "treated" and find_state(study.states(treatment) or (), pair[1]) is None:
        problem = f"{treatment!r} is a dose with many values, so no group of rows is the treated."
        raise ButforError(problem, "Ask for the effect on all rows.")
    expr, text, is_chance = _outcome(study, expr)
    groupings = _subgroupings(study, treatment, outcomes, [] if by is None and among == "cutoff" else by)
    return AnalysisQuestion(treatment, pair, expr, text, is_chance, among, groupings, float(level), notes)


def _off_and_on(states: Iterable[Any]) -> tuple[Any, Any]:
    first, second = sorted(states, key=lambda state: str(state).casefold() not in _BASELINES)
    return first, second


def _differing_states(study: ObservationalStudy, name: str) -> Labels | None:
    states = study.states(name)
    if states and len(states) < 2:
        raise ButforError(f"{name!r} is {spell(states[0])} in every row.", "An effect needs rows that differ in it.")
    return states


def _contrast(study: ObservationalStudy, name: str, asked: Any, notes: list[str]) -> tuple[Any, Any]:
    states, labels = _differing_states(study, name), study.categories(name)
    if asked is not None:
        return _checked(study, name, asked)
    if states and len(states) == 2:
        return _off_and_on(states)
    if labels:
        remedy = f"Choose two: contrast=(from, to), or --from and --to. Its labels are {listing(labels)}."
        raise ButforError(f"The treatment {name!r} has more than two labels.", remedy)
    doses = study.observed(name)
    low, high = np.quantile(doses, [0.25, 0.75], method="nearest").tolist()
    if low == high:
        raise ButforError(f"Most rows have {name} = {low:g}.", "Choose two values: contrast=, or --from and --to.")
    notes.append(f"No two values of {name} were named, so its lower and upper quartiles are compared.")
    decimals = 2 - int(np.floor(np.log10(high - low)))  # so that they can be quoted
    return (low, high) if states else (round(low, decimals), round(high, decimals))


def _checked(study: ObservationalStudy, name: str, pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ButforError(f"contrast={pair!r} is not a pair.", "Give the treatment's values as (from, to).")
    states, found = study.states(name), []
    for value in pair:
        if states and (position := find_state(states, value)) is not None:
            found.append(states[position])
        elif states:
            raise ButforError(f"No row has {name} = {value!r}.", suggest(value, states, "values"))
        elif is_number(value) and np.isfinite(value):
            found.append(value)
        else:
            raise ButforError(f"{name!r} holds numbers, and `{value}` is not one.", "Compare two numbers.")
    if found[0] == found[1]:
        raise ButforError(f"The contrast compares {name} = {spell(found[0])} with itself.", "Give two values.")
    return found[0], found[1]


def _outcome(study: ObservationalStudy, expr: Expr) -> tuple[Expr, str, bool]:
    """A number to average, its name, and whether its mean is a chance."""
    if not isinstance(expr, Symbol):
        return expr, _spelt(expr), _is_event(expr)
    name = str(expr)
    states, labels = _differing_states(study, name), study.categories(name)
    if labels and len(labels) > 2:
        remedy = f'Ask for the chance of one, as in "{name} == {labels[-1]!r}". They are {listing(labels)}.'
        if study.has_value_labels:
            remedy += f" For the mean of its codes, give kinds={{{name!r}: 'continuous'}}, or --codes {name!r}."
        raise ButforError(f"The outcome {name!r} has more than two labels, which have no mean.", remedy)
    if labels:
        state = _off_and_on(labels)[1]
        return expr == state, f"{name} = {spell(state)}", True
    return (expr, f"{name} = 1", True) if states and set(states) == {0, 1} else (expr, name, False)


def _is_event(expr: Expr) -> bool:
    return isinstance(expr, Operation) and expr.name in _EVENTS


def _spelt(expr: Expr) -> str:
    return str(expr).replace(" == ", " = ")


def _subgroupings(study: ObservationalStudy, treatment: str, outcomes: list[str], by: Any) -> list[Subgrouping]:
    """By default, the first few direct causes of the outcome. They are not picked by their results."""
    graph = study.graph
    moved = {treatment, *graph.descendants([treatment])}
    if by is None:
        causes = [name for name in graph.parents(outcomes) if name not in {*moved, *graph.hidden, *outcomes}]
        chosen: list[str] = []
        for name in causes:
            if len(chosen) < _USUAL_SUBGROUPINGS and _can_split(study, name, treatment, [*outcomes, *chosen]):
                chosen.append(name)
        return [_split(study, name) for name in chosen]
    exprs = [as_quantity(item) for item in ([by] if isinstance(by, str | Expr) else by)]
    if study.is_from_adjust and (absent := [name for name in named(exprs) if name not in graph.nodes]):
        raise ButforError(f"{absent[0]!r} makes subgroups, and is not adjusted for.", "Add it to `adjust`.")
    for name in (names := graph.known(list(named(exprs)))):
        if name in moved or name in outcomes:
            raise ButforError(
                f"{name!r} cannot make subgroups, since the treatment changes it or it is the outcome.",
                "Split by something that was settled before the treatment.",
            )
    graph.require_observed(names)
    return [_split(study, str(expr)) if isinstance(expr, Symbol) else _by_expression(expr) for expr in exprs]


def _can_split(study: ObservationalStudy, name: str, treatment: str, others: list[str]) -> bool:
    """Whether it makes a few subgroups, whose effects the graph identifies."""
    try:
        study.graph.identify([*others, name], do=[treatment])
    except NotIdentifiable:
        return False
    return len(study.categories(name) or ()) <= _MOST_LEVELS and bool(np.ptp(study.observed(name).astype(float)))


def _by_expression(expr: Expr) -> Subgrouping:
    text = _spelt(expr)
    return Subgrouping(text, expr, {True: text, False: f"not ({text})"} if _is_event(expr) else {})


def _split(study: ObservationalStudy, name: str) -> Subgrouping:
    """By its states, or else at the median."""
    states = study.states(name)
    if states and (study.categories(name) or len(states) <= _MOST_LEVELS):
        return Subgrouping(name, Symbol(name), {})
    values = study.observed(name).astype(float)
    median = min(np.median(values), values[values < values.max()].max(initial=values.min()))
    rounded = (float(f"{median:.{digits}g}") for digits in range(3, 18))
    cut = next(one for one in rounded if abs((values > one).mean() - (values > median).mean()) < 0.02)
    cut = cut if values.min() <= cut < values.max() else float(median)
    return Subgrouping(name, Symbol(name) > cut, {False: f"{name} up to {cut:.15g}", True: f"{name} over {cut:.15g}"})
