"""Translates an event, or any intervention on a path, into a change to its process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from butfor.core.scm import Change, Check, Present, Process, Variable
from butfor.core.terms import ops
from butfor.core.terms.layout import fits, take
from butfor.core.terms.term import BOOL, Term, leaves
from butfor.modeling.worlds.expression_text import function_name
from butfor.modeling.worlds.expressions import Apply, Literal, Symbol
from butfor.modeling.worlds.interventions import Intervention, Timed
from butfor.modeling.worlds.targets import elements, fitted
from butfor.modeling.worlds.values import Value, number
from butfor.utils.errors import ButforError


def setting(
    value: Value, target: Variable, intervention: Intervention, earlier: Term, text: object, checks: list[Check]
) -> Term:
    """The target's new value. Elements that the intervention does not pick keep the `earlier` one."""
    chosen = elements(target, intervention)
    term = fitted(value, target, chosen.shape, text, checks)
    if not intervention.keys:
        return term
    sources = np.full(target.domain.shape, -1)
    sources.flat[chosen.ravel()] = np.arange(chosen.size)
    return ops.where(sources >= 0, take(term, np.maximum(sources, 0)), earlier)


def is_momentary(value: Value, state: Variable, intervention: Intervention) -> bool:
    """Whether an intervention gives a state one value for the moment, and not a path."""
    if intervention.keys:
        return intervention.timing is not None
    return fits(value.term.shape, state.domain.shape)


def change(
    event: Timed | None, moments: Sequence[Value], values: Mapping[str, Term], checks: Sequence[Check], text: str
) -> Change:
    """With no event, the values hold at all times."""
    if event is None:
        return Change("always", (), tuple(values.items()), tuple(checks), text)
    terms = [moment.term if moment.term.dtype == BOOL else number(moment, text) for moment in moments]
    if any(term.shape for term in terms):
        raise ButforError(f"`{text}` is timed by an array.", "Give one time or one condition for each event.")
    direction = event.direction
    if event.kind == "when":
        if not leaves(terms, Present):
            raise ButforError(f"The condition of `{text}` never changes.", "Give a function of (t, state).")
        direction = int(terms[0].dtype == BOOL) if direction is None else direction
    elif leaves(terms, Present) or any(term.dtype == BOOL for term in terms):
        raise ButforError(f"The time of `{text}` is a condition, or depends on the state.", "Use bf.when.")
    return Change(event.kind, tuple(terms), tuple(values.items()), tuple(checks), text, direction or 0, event.repeat)


def present_values(process: Process) -> dict[str, Value]:
    """What the names of a process's paths mean inside an intervention on it."""
    now = {
        name: Value(process.now(name), labels=one.domain.labels, variable=one)
        for name, one in process.variables.items()
    }
    return now | {_time_name(process): Value(process.time)}


def _time_name(process: Process) -> str:
    return f"time in {process.name}"


def as_expression(value: Any, process: Process) -> Any:
    """A function of `(t, state)` as an expression of present values; anything else as it is."""
    if not (isinstance(value, Literal) and callable(value.value)):
        return value
    names = list(process.variables)

    def call(time: Any, *states: Any) -> Any:
        from butfor.modeling.capture.calls import callee

        state = dict(zip(names, states, strict=True))
        brief = {name.removeprefix(f"{process.name}."): one for name, one in state.items()}
        return callee(value.value)(time, brief | state)

    return Apply(f"{function_name(value.value)}(t, state)", call, tuple(map(Symbol, [_time_name(process), *names])))
