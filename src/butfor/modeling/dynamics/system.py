"""Reduces an equation and its interventions to what a solver knows: derivatives, and events that set states.

A clamp becomes a switch, an auxiliary state that is 1 while it holds. A state with no flow is carried on unclamped
beneath it. A path of another world becomes an auxiliary copy of that world's equation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from butfor.core.scm import Change, Check, Origin, Present
from butfor.core.terms import ops
from butfor.core.terms.term import BOOL, FLOAT, TRUE, Term, constant, leaves, substitute
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from butfor.modeling.dynamics.differential_equation import DifferentialEquation


@dataclass(frozen=True)
class StateReset:
    values: dict[Term, Term]
    moment: Term  # its time, or the level whose zero sets it off
    trigger: Change | None = None


@dataclass
class _Schedule:
    """Clamps that never overlap share a switch, and extra states for their levels, so that many compile as one."""

    switch: Term
    levels: dict[Term, Term]
    spans: list[tuple[float, float]]

    def has_room(self, start: float, stop: float) -> bool:
        """Ends that differ by rounding alone are one moment to the solver."""
        start, stop = start + 4 * math.ulp(min(abs(start), 1e300)), stop - 4 * math.ulp(min(abs(stop), 1e300))
        return all(stop <= first or last <= start for first, last in self.spans)


class System:
    """Every term here reads the states as they are carried, with the clamps on them spelled out."""

    def __init__(self, equation: DifferentialEquation, changes: Sequence[Change]) -> None:
        self.equation, self.initial = equation, dict(equation.initial)
        self.derivatives: dict[Term, Term] = {}
        self.events: list[StateReset] = []
        self.checks: list[Check] = []
        self._clamps: dict[Term, list[tuple[Term, Term]]] = {state: [] for state in self.initial}
        self._views: dict[Term, Term | None] = {}
        self._releases: list[tuple[Term, Term, list[Term]]] = []  # the time, the switch and the states
        self._written: list[StateReset] = []
        self._schedules: dict[tuple[Term, ...], _Schedule] = {}  # the latest, by the states that it clamps
        self._copies: dict[tuple[object, ...], dict[Term, Term]] = {}
        for change in (*equation.changes, *changes):
            self._add(change)
        self.faults = [self.seen(check.failed) for check in equation.checks]
        for state, derivative in equation.derivatives.items():
            is_clamped = ops.any_of(
                ops.and_(holds, _elements_set(value, state)) for holds, value in self._clamps[state]
            )
            checked = ops.where(ops.any_of(self.faults), np.nan, self.seen(derivative))
            self.derivatives[state] = ops.where(is_clamped, 0.0, checked)
        flowing = {state for state, derivative in equation.derivatives.items() if not derivative.always(0)}
        for time, switch, states in self._releases:  # first, so that other events at that time act on what is left
            left = {one: ops.where(ops.ne(switch, 0.0), self.seen(one), one) for one in states if one in flowing}
            self.events.append(StateReset(left | {switch: constant(0.0)}, time))
        for event in self._written:
            values = {one: self.seen(value, None if one in flowing else one) for one, value in event.values.items()}
            self.events.append(StateReset(values, self.seen(event.moment), event.trigger))

    def _add(self, change: Change) -> None:
        failed, origins, values = ops.any_of(check.failed for check in change.checks), dict(change.origins), {}
        for name, value in change.values:
            state, value = self.equation.now(name), self._copy(origins[name]) if name in origins else value
            if value.shape == state.shape:
                values[state] = ops.where(failed, np.nan, ops.to_float(value))
        self.checks += change.timing_checks(self.equation.times[0])
        if change.kind == "when":
            self._written.append(StateReset(values, _level(change.moments[0]), change))
        elif change.kind == "at":
            self._written.append(StateReset(values, ops.to_float(change.moments[0])))
        elif change.kind == "always":
            self._clamp(TRUE, values)
        else:
            start, stop = map(ops.to_float, change.moments)
            self._between(start, stop, values)

    def _clamp(self, holds: Term, values: dict[Term, Term]) -> None:
        for state, value in values.items():
            self._clamps[state].append((holds, value))

    def _auxiliary(self, initial: Term) -> Term:
        state = Present(f"auxiliary {len(self.initial)}", initial.shape, FLOAT)()
        self.initial[state] = initial
        return state

    def _between(self, start: Term, stop: Term, values: dict[Term, Term]) -> None:
        is_open = ops.and_(ops.lt(start, stop), ops.lt(self.equation.times[0], stop))
        if is_open.always(True) and not leaves(values.values(), Present):
            schedule = self._schedule(tuple(values), float(start.fixed), float(stop.fixed))
            switch, levels = schedule.switch, {schedule.levels[state]: value for state, value in values.items()}
        else:
            switch, levels = self._auxiliary(constant(0.0)), {}
            self._clamp(ops.ne(switch, 0.0), values)
        self._written.append(StateReset({switch: ops.to_float(is_open)} | levels, start))
        self._releases.append((stop, switch, list(values)))

    def _schedule(self, states: tuple[Term, ...], start: float, stop: float) -> _Schedule:
        found = self._schedules.get(states)
        is_on_top = found and all(self._clamps[state][-1][1] is found.levels[state] for state in states)
        if not (found and is_on_top and found.has_room(start, stop)):
            levels = {state: self._auxiliary(constant(np.zeros(state.shape))) for state in states}
            found = self._schedules[states] = _Schedule(self._auxiliary(constant(0.0)), levels, [])
            self._clamp(ops.ne(found.switch, 0.0), levels)
        found.spans.append((start, stop))
        return found

    def _copy(self, origin: Origin) -> Term:
        other = System(self.equation, origin.changes)
        terms = [term for event in other.events for term in (event.moment, *event.values.values())]
        world = (*origin.changes, *map(origin.place, (*other.initial.values(), *other.derivatives.values(), *terms)))
        is_new = world not in self._copies  # paths that are held from one world share one copy of it
        if is_new:
            self._copies[world] = {
                state: self._auxiliary(origin.place(value)) for state, value in other.initial.items()
            }
        states = self._copies[world]

        def copied(term: Term) -> Term:
            return substitute([origin.place(term)], states)[0]

        self.derivatives |= {states[state]: copied(value) for state, value in other.derivatives.items()}
        for event in other.events if is_new else ():
            values = {states[state]: copied(value) for state, value in event.values.items()}
            self.events.append(replace(event, values=values, moment=copied(event.moment)))
        return copied(other.seen(self.equation.now(origin.name)))

    def seen(self, term: Term, but: Term | None = None) -> Term:
        """The term with each state, but for one, read through its clamps."""
        return substitute([term], self._views_in(term, but))[0]

    def _views_in(self, term: Term, but: Term | None = None) -> dict[Term, Term]:
        states = [state for state in leaves([term], Present) if self._clamps.get(state) and state is not but]
        return {state: self._view(state) for state in states}

    def _view(self, state: Term) -> Term:
        if state not in self._views:
            self._views[state], view = None, state
            for holds, value in self._clamps[state]:
                view = ops.where(holds, substitute([value], self._views_in(value, state) | {state: view})[0], view)
            self._views[state] = view
        if (found := self._views[state]) is None:
            problem = f"The clamps on some states of {self.equation.name!r} read each other in a cycle."
            raise ButforError(problem, "Let each read only states that do not read it.")
        return found

    def downstream(self, sources: Sequence[Term]) -> set[Term]:
        """The states that the given ones can affect."""
        if not sources:
            return set()
        inputs = {state: [self.seen(state), self.derivatives.get(state, state)] for state in self.initial}
        for event in self.events:
            for state, value in event.values.items():
                inputs[state] += [value, event.moment]
        reads, found = {state: set(leaves(terms, Present)) for state, terms in inputs.items()}, set(sources)
        while more := {state for state, read in reads.items() if read & found} - found:
            found |= more
        return found


def _elements_set(value: Term, state: Term) -> Term:
    """Which elements of an array a clamp holds. One that picks elements passes the others on, and they keep moving."""
    if value.op is not ops.where:
        return TRUE
    test, _, rest = value.args
    if test.value is None:
        return _elements_set(rest, state)
    return test if rest is state else ops.or_(test, _elements_set(rest, state))


def _level(condition: Term) -> Term:
    """A number that rises through zero where a condition becomes true."""
    if condition.dtype != BOOL:
        return condition
    op, args = condition.op, condition.args
    if op is ops.lt or op is ops.le:
        return ops.to_float(ops.sub(args[1], args[0]))
    if op is ops.not_:
        return ops.neg(_level(args[0]))
    if op is ops.close or (op is ops.eq and FLOAT in (args[0].dtype, args[1].dtype)):
        raise ButforError("A trigger tests for equality, which a moving state passes unseen.", "Use `<` or `>`.")
    if op is ops.and_ or op is ops.or_:
        if args[0].op is ops.lt and ops.close(*args[0].args) in (args[1], ops.not_(args[1])):
            return _level(args[0])  # an expression's comparison, which allows for rounding
        return (ops.minimum if op is ops.and_ else ops.maximum)(*map(_level, args))
    return ops.where(condition, 1.0, -1.0)
