"""From a traced function to structural equations."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor import laws
from butfor.capture import declarations, effects
from butfor.capture.calls import callee
from butfor.capture.declarations import Declaration
from butfor.capture.trace import Guard, Trace, distinguishing, refusal, run, setting
from butfor.errors import ButforError
from butfor.laws import choice
from butfor.laws.equation import may_be_nan
from butfor.structure import Check, Clause, Covariate, Domain, Structure, Variable, referenced
from butfor.terms import jaxprs, ops
from butfor.terms.arrays import lookup, reduce_all
from butfor.terms.term import FALSE, TRUE, Term, walk


def follow(function: Callable[..., Any], trace: Trace, *args: Any, **kwargs: Any) -> Any:
    """Call the user's function inside a trace, and explain whatever goes wrong."""
    try:
        with setting(choice.weigh, declarations.weigh):
            return callee(function)(*args, **kwargs)
    except effects.PathEnded:
        raise trace.failures[-1].check.error(np.array(True)) from None
    except Exception as error:
        explained = effects.explained(error)
        raise explained from (error.__cause__ if explained is error else error)


def read(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Structure:
    domains: dict[str, Domain] = {}

    def body(trace: Trace) -> None:
        trace.domains = domains
        follow(function, trace, *args, **kwargs)

    # Branches may give one variable different labels or types. Each must then be read again with them all.
    while True:
        trace = run(body)
        groups: dict[str, list[Declaration]] = {}
        for declaration in trace.declarations:
            groups.setdefault(declaration.name, []).append(declaration)
        agreed = {key: _agree(group, domains.get(key)) for key, group in groups.items() if len(group) > 1}
        if all(domains.get(key, one.domain) == domain for key, domain in agreed.items() for one in groups[key]):
            break
        domains = agreed
    if trace.unknown_labels:
        raise trace.unknown_labels[0]
    if not groups:
        raise refusal(f"The model {name!r} declares no variables.", "Declare them with bf.sample and bf.define.")
    _refuse_bypasses(trace)
    variables = [
        _variable(trace, rank, group, agreed.get(key, group[0].domain))
        for rank, (key, group) in enumerate(groups.items())
    ]
    return Structure(name, _in_causal_order(_with_failures(trace, variables)))


def _agree(group: list[Declaration], earlier: Domain | None) -> Domain:
    first, last = group[0], group[-1]
    domains = [one.domain for one in group] + ([earlier] if earlier else [])
    roles = {"sample" if one.role == "define" else one.role for one in group}
    couplings = {one.coupling for one in group} - {None}
    differences = {"role": roles, "shape": {d.shape for d in domains}, "kind of value": {d.labelled for d in domains}}
    for what, found in (differences | {"`noise=`": couplings}).items():
        if len(found) > 1:
            problem = f"{first.name!r} is declared more than once, each time with another {what}."
            raise ButforError(problem, "Make them agree, or use two names.", last.place)
    ordered = couplings == {"ordered"} or all(domain.ordered for domain in domains)
    if any(domain.states is None for domain in domains):
        return Domain(first.domain.shape, np.result_type(*[domain.dtype for domain in domains]))
    states = [state for domain in ([earlier] if earlier else []) + domains for state in domain.states or ()]
    if first.domain.labelled:
        return replace(first.domain, states=tuple(dict.fromkeys(states)), ordered=ordered)
    dtype = np.result_type(*[domain.dtype for domain in domains])
    return Domain(first.domain.shape, dtype, tuple(np.unique(np.array(states, dtype)).tolist()), ordered=ordered)


def _refuse_bypasses(trace: Trace) -> None:
    sources: dict[int, int] = {}
    for number, declaration in enumerate(trace.declarations):
        position = trace.position(declaration.content) if declaration.role == "define" else None
        if position is not None and position not in trace.variable_outputs:
            sources.setdefault(position, number)
    marks = jaxprs.earliest_sources(trace.closed, sources, trace.standins) if sources else []
    for number, declaration in enumerate(trace.declarations if sources else ()):
        for value in (*declaration.inputs, *(value for value, _ in declaration.guard.conditions)):
            position = trace.position(value)
            mark = None if position is None else marks[position]
            if mark is None or mark >= number:
                continue
            defined = trace.declarations[mark]
            if defined.name != declaration.name and not _exclusive(defined.guard, declaration.guard):
                raise ButforError(
                    f"The value given to bf.define({defined.name!r}, ...) also feeds {declaration.name!r} directly, "
                    f"so an intervention on {defined.name!r} would bypass it.",
                    f"Use what bf.define returns: `value = bf.define({defined.name!r}, value)`.",
                    defined.place,
                )


def _exclusive(first: Guard, second: Guard) -> bool:
    held = {(id(value), holds) for value, holds in first.conditions}
    if any((id(value), not holds) in held for value, holds in second.conditions):
        return True
    return any(first.allowed.get(index, allowed).isdisjoint(allowed) for index, allowed in second.allowed.items())


def _variable(trace: Trace, rank: int, group: list[Declaration], domain: Domain) -> Variable:
    name, guards = group[0].name, [trace.conjunction(one.guard.conditions) for one in group]
    values, clauses, checks = [], [], []
    for declaration, guard in zip(group, guards, strict=True):
        value, clause, own_checks = _equation(trace, declaration, laws.Site(name, rank, domain, declaration.place))
        values.append(ops.cast(value, np.result_type(value.dtype, domain.dtype)))
        clauses.append(replace(clause, guard=guard))
        checks += [check.under(guard) for check in own_checks]
    checks += _overlaps(group, guards)
    for check in checks:
        if check.failed is TRUE:
            raise check.error(check.shown.fixed if check.shown.value is not None else np.array(np.nan))
    shared = 0
    while all(len(one.guard.conditions) > shared for one in group) and (
        len({(id(one.guard.conditions[shared][0]), one.guard.conditions[shared][1]) for one in group}) == 1
    ):
        shared += 1
    mechanism = values[-1]
    for test, value in reversed(
        list(zip(distinguishing([one.guard for one in group], shared), values[:-1], strict=False))
    ):
        mechanism = laws.branch(trace.conjunction(test), value, mechanism)
    role = "sample" if any(one.role == "sample" for one in group) else group[0].role
    reached = _reached(guards)
    return Variable(name, role, domain, mechanism, reached, tuple(checks), tuple(clauses), group[0].place)


def _equation(trace: Trace, declaration: Declaration, site: laws.Site) -> tuple[Term, Clause, list[Check]]:
    name, domain = site.name, site.domain
    if declaration.role == "covariate":
        return Covariate(name, domain.shape, domain.dtype)(), Clause("", ()), []
    if declaration.role != "define":
        equation = laws.equation(laws.map_arguments(trace.term, declaration.content), site)
        return equation.value, equation.clause, equation.checks
    value = trace.term(declaration.content)
    own = declaration.domain.labels
    if own:
        clause = Clause("", (value,), labels=own)
        moved = [(domain.states or ()).index(label) for label in own]
        return value if moved == list(range(len(own))) else lookup(moved, value), clause, []
    return value, Clause("", (value,)), nan_checks(repr(name), value, declaration.place)


def nan_checks(what: str, value: Term, place: Any) -> list[Check]:
    remedy = "Look for a log or root of a negative number, or 0 / 0, and guard it with `if`."
    failed = reduce_all("any", ops.is_nan(value)) if may_be_nan(value) else FALSE
    return [] if failed is FALSE else [Check(failed, f"{what} is NaN for some units.", remedy, place)]


def _overlaps(group: list[Declaration], guards: list[Term]) -> list[Check]:
    remedy = 'Give each its own name, such as f"x{i}", or use bf.scope or `shape=`.'
    checks = []
    for later in range(1, len(group)):
        rivals = [guards[i] for i in range(later) if not _exclusive(group[i].guard, group[later].guard)]
        both = ops.and_(ops.any_of(rivals), guards[later])
        check = Check(both, f"{group[0].name!r} is declared twice in one run.", remedy, group[later].place)
        if any(_implies(guards[later], rival) for rival in rivals):
            raise check.error(np.array(True))
        checks += [] if both is FALSE else [check]
    return checks


def _implies(guard: Term, other: Term) -> bool:
    while guard is not other and guard.op is ops.and_:
        guard = guard.args[0]
    return guard is other or other is TRUE


def _reached(guards: list[Term]) -> Term:
    """The union of the guards, with sibling branches merged so that a variable in all of them is always reached."""
    merged: list[Term] = []
    for guard in guards:
        while merged and (union := ops.or_(merged[-1], guard)).op is not ops.or_:
            merged.pop()
            guard = union
        merged.append(guard)
    return ops.any_of(merged)


def _with_failures(trace: Trace, variables: list[Variable]) -> list[Variable]:
    """Give each check to the variables that use the value that it guards, or else to those declared after it."""
    anchored: dict[Term, list[Check]] = {}
    loose: list[tuple[int, Check]] = []
    for failure in trace.failures:
        check = trace.check(failure)
        anchor = None if failure.anchor is None else trace.term(failure.anchor)
        if check.failed is FALSE:
            continue
        if anchor is not None and anchor.args:
            anchored.setdefault(anchor, []).append(check)
        else:
            loose.append((min(failure.position, len(trace.declarations) - 1), check))
    if not anchored and not loose:
        return variables
    last = {declaration.name: number for number, declaration in enumerate(trace.declarations)}
    reads = {id(check): referenced(check.terms) for _, check in loose}
    result = []
    for variable in variables:
        found = [check for term in walk(variable.terms) for check in anchored.get(term, ())]
        found += [
            check
            for position, check in loose
            if position <= last[variable.name] and all(last[n] <= last[variable.name] for n in reads[id(check)])
        ]
        result.append(replace(variable, checks=(*found, *variable.checks)))
    return result


def _in_causal_order(variables: Sequence[Variable]) -> list[Variable]:
    """The order of declaration, as far as it puts every variable after its parents."""
    number = {variable.name: position for position, variable in enumerate(variables)}
    sorter = graphlib.TopologicalSorter({v.name: v.parents for v in variables})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ButforError(
            f"The variables form a cycle: {' -> '.join(error.args[1])}.",
            "Declare them in the same order in every branch, or give them other names.",
            variables[number[error.args[1][0]]].place,
        ) from None
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, number[name])
        ordered.append(variables[heapq.heappop(ready)])
        sorter.done(ordered[-1].name)
    return ordered
