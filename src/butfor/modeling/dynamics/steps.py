"""Declaring a process in discrete time."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.core.scm import Clause, Domain, Present, Variable
from butfor.core.terms import ops
from butfor.core.terms.layout import broadcast, fits
from butfor.core.terms.pretty_printer import text
from butfor.core.terms.term import BOOL, INT, Term, substitute
from butfor.modeling.capture import scm_builder
from butfor.modeling.capture.declarations import Declaration, scope, tracing
from butfor.modeling.capture.trace import Guard, Trace, refusal
from butfor.modeling.dynamics.markov_chain import Chain
from butfor.modeling.dynamics.process_body import (
    Aside,
    Kept,
    Moment,
    declared_ranges,
    initial_state,
    listed,
    set_aside,
    value_of,
)
from butfor.modeling.worlds.values import recode
from butfor.utils.errors import ButforError
from butfor.utils.user_code import user_place

_MOST_READINGS = 20  # each widens the states' types; a step that has not settled by then is taken to be endless


def steps(
    name: str,
    step: Callable[[Any, dict[str, Any]], Mapping[str, Any]],
    *,
    initial: Mapping[str, Any],
    length: int,
    events: Iterable[Any] = (),
) -> dict[str, Any]:
    """Declare a process in discrete time. Each state becomes a variable, `name.state`: an array over the times.

    Parameters
    ----------
    name : str
        The prefix of the names of the states, and of what the step declares.
    step : callable
        `step(t, state)` returns the state at `t + 1`, and a state that it omits stays as it is. It may call `bf.sample`
        and `bf.define`, whose variables are arrays over the steps.
    initial : mapping
        Each state's value at time 0: a number, an array or a label, which may be random.
    length : int
        The number of steps.
    events : list
        Of `bf.at`, `bf.between` and `bf.when`.

    Returns
    -------
    dict
        The path of each state: its initial value, then `length` more.

    Examples
    --------
    >>> @bf.model
    ... def walk():
    ...     def step(t, state):
    ...         return {"x": state["x"] + bf.sample("move", bf.Bernoulli(0.5))}
    ...     bf.steps("walk", step, initial={"x": 0}, length=3)
    >>> walk.mean("walk.x").value.round(3).tolist()
    [0.0, 0.5, 1.0, 1.5]
    """
    trace, place = tracing("steps"), user_place(sys._getframe(1))
    if not isinstance(length, numbers.Integral) or length < 1:
        raise refusal("`length` is not a fixed whole number of at least 1.", "Give the number of steps.")
    start, guard = initial_state(trace, initial), trace.keep_guard()
    rank = len({declaration.name for declaration in trace.declarations})
    moment, results, aside, declared = _read(trace, name, step, start)
    groups = scm_builder.grouped(aside.declarations)
    if clashes := [key for key in start if moment.full(key) in groups]:
        problem = f"{clashes[0]!r} names both a state of {moment.name!r} and a variable in its step."
        raise ButforError(problem, f'Give the variable another name, such as "next_{clashes[0]}".', place)
    moment.inputs += [value for _, value in start.values()]
    moment.inputs += [value for declaration in aside.declarations for value in declaration.inputs]
    changes = [moment.event(event) for event in listed(events)]

    def build() -> Chain:
        inner = [
            scm_builder.variable(trace, number, [_within(one, guard) for one in group], declared[key])
            for number, (key, group) in enumerate(groups.items(), rank + len(start))
        ]
        present = {one.reference: Present(one.name, one.domain.shape, one.domain.dtype)() for one in inner}
        first = {key: _as_state(trace, value, moment.domains[key]) for key, value in start.items()}
        following = {key: _as_state(trace, value, moment.domains[key]) for key, value in results.items()}
        following = dict(zip(following, substitute(following.values(), present), strict=True))
        checks = [*aside.checks(trace), *moment.unchecked(present)]
        variables = {}
        for key, domain in moment.domains.items():
            after = following.get(key, moment.terms[key])
            words = f"from {text(first[key], domain.labels)}", f"then {text(after, domain.labels)}"
            variables[moment.full(key)] = moment.variable(key, Clause("steps", words))
            checks += scm_builder.nan_checks(f"The next value of {moment.full(key)!r}", after, place)
        return Chain(
            moment.name,
            moment.time,
            variables | {one.name: _over(one, present) for one in scm_builder.in_causal_order(inner)},
            int(length),
            {moment.full(key): term for key, term in first.items()},
            {moment.full(key): term for key, term in following.items()},
            tuple(change() for change in changes),
            tuple(check.over(*substitute(check.terms, present)) for check in checks),
            trace.conjunction(guard.conditions),
            rank,
            place,
            declared_ranges(trace),
        )

    lengths = {key: (int(length) + 1, domain) for key, domain in moment.domains.items()}
    lengths |= {key.removeprefix(moment.full("")): (int(length), domain) for key, domain in declared.items()}
    return moment.declare(lengths, build)


def _read(
    trace: Trace, name: str, step: Any, start: Mapping[str, Kept]
) -> tuple[Moment, dict[str, Kept], Aside, dict[str, Domain]]:
    """Read the step until the states' types hold all that it returns, and its branches agree on their variables."""
    domains, outer, unknown = (
        {key: domain for key, (domain, _) in start.items()},
        trace.domains,
        len(trace.unknown_labels),
    )
    declared: dict[str, Domain] = {}
    for _ in range(_MOST_READINGS):
        del trace.unknown_labels[unknown:]
        moment, trace.domains = Moment(trace, name, Domain((), INT), domains), outer | declared
        with set_aside(trace, may_declare=True) as aside, scope(name):
            results = moment.states_from(step, "step")
        trace.domains, groups = outer, scm_builder.grouped(aside.declarations)
        agreed = {
            key: scm_builder.agree(group, declared.get(key)) if group[1:] else group[0].domain
            for key, group in groups.items()
        }
        wider = domains | {key: _widened(key, domains[key], domain) for key, (domain, _) in results.items()}
        if wider == domains and all(
            declared.get(key, one.domain) == agreed[key] for key in groups for one in groups[key]
        ):
            return moment, results, aside, agreed
        domains, declared = wider, {key: domain for key, domain in agreed.items() if groups[key][1:]}
    raise refusal(f"The step of {name!r} keeps making new labels.", "Keep each state within a fixed set of them.")


def _widened(key: str, old: Domain, new: Domain) -> Domain:
    if old.labelled != new.labelled or not fits(new.shape, old.shape):
        kinds = [f"{'a label' if one.labelled else 'a number'} of shape {one.shape}" for one in (old, new)]
        raise refusal(f"The state {key!r} starts as {kinds[0]}, and the step makes it {kinds[1]}.", "Make them agree.")
    if old.labelled:
        return replace(old, states=tuple(dict.fromkeys((*(old.states or ()), *(new.states or ())))))
    dtype = np.result_type(old.dtype, new.dtype)
    return Domain(old.shape, dtype, (False, True) if dtype == BOOL else None)


def _as_state(trace: Trace, kept: Kept, domain: Domain) -> Term:
    value = value_of(trace, kept)
    return broadcast(
        recode(value, domain.labels) if domain.labels else ops.cast(value.term, domain.dtype), domain.shape
    )


def _within(declaration: Declaration, outer: Guard) -> Declaration:
    """The declaration, guarded only by the branches inside the step."""
    guard = declaration.guard
    return replace(declaration, guard=replace(guard, conditions=guard.conditions[len(outer.conditions) :]))


def _over(variable: Variable, present: Mapping[Term, Term]) -> Variable:
    mechanism, reached = substitute([variable.mechanism, variable.reached], present)
    checks = tuple(check.over(*substitute(check.terms, present)) for check in variable.checks)
    return replace(variable, mechanism=mechanism, reached=reached, checks=checks)
