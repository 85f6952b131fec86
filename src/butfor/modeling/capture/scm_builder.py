"""From a traced function to structural equations."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.core import distributions
from butfor.core.distributions import choice
from butfor.core.distributions.equation import may_be_nan
from butfor.core.scm import SCM, Check, Clause, Covariate, Domain, Variable
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.term import FALSE, FLOAT, TRUE, Term
from butfor.modeling.capture import data_flow, declarations, side_effects
from butfor.modeling.capture.calls import callee
from butfor.modeling.capture.declarations import Declaration
from butfor.modeling.capture.guards import overlaps, shared_depth, union
from butfor.modeling.capture.trace import Trace, distinguishing, refusal, run, setting
from butfor.utils.errors import ButforError


def follow(function: Callable[..., Any], trace: Trace, *args: Any, **kwargs: Any) -> Any:
    """Call the user's function inside a trace, and explain whatever goes wrong."""
    try:
        with setting(choice.weigh, declarations.weigh):
            return callee(function)(*args, **kwargs)
    except side_effects.PathEnded:
        raise trace.failures[-1].check.error(np.array(True)) from None
    except Exception as error:
        explained = side_effects.explained(error)
        raise explained from (error.__cause__ if explained is error else error)


def read(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> SCM:
    domains: dict[str, Domain] = {}

    def body(trace: Trace) -> None:
        trace.domains = domains
        follow(function, trace, *args, **kwargs)

    # Branches may give one variable different labels or types. Each must then be read again with them all.
    while True:
        trace = run(body)
        groups = grouped(trace.declarations)
        agreed = {key: agree(group, domains.get(key)) for key, group in groups.items() if len(group) > 1}
        if all(domains.get(key, one.domain) == domain for key, domain in agreed.items() for one in groups[key]):
            break
        domains = agreed
    for error in (*trace.unknown_labels, *trace.rejected_distributions.values()):
        raise error
    if not groups:
        raise refusal(f"The model {name!r} declares no variables.", "Declare them with bf.sample and bf.define.")
    data_flow.refuse_bypasses(trace)
    variables = [
        variable(trace, rank, group, agreed.get(key, group[0].domain))
        for rank, (key, group) in enumerate(groups.items())
    ]
    return SCM(name, in_causal_order(data_flow.with_failures(trace, variables)))


def grouped(declared: Sequence[Declaration]) -> dict[str, list[Declaration]]:
    groups: dict[str, list[Declaration]] = {}
    for declaration in declared:
        groups.setdefault(declaration.name, []).append(declaration)
    return groups


def agree(group: list[Declaration], earlier: Domain | None) -> Domain:
    first, last = group[0], group[-1]
    domains = [one.domain for one in group] + ([earlier] if earlier else [])
    roles = {"sample" if one.role == "define" else one.role for one in group}
    couplings = {one.coupling for one in group} - {None}
    differences: dict[str, Any] = {
        "role": roles,
        "shape": {d.shape for d in domains},
        "kind of value": {d.labelled for d in domains},
    }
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


def variable(trace: Trace, rank: int, group: list[Declaration], domain: Domain) -> Variable:
    if any(one.process for one in group):
        return _path(trace, group)
    name, guards = group[0].name, [trace.conjunction(one.guard.conditions) for one in group]
    values, clauses, checks = [], [], []
    for declaration, guard in zip(group, guards, strict=True):
        value, clause, own_checks = _equation(
            trace, declaration, distributions.Site(name, rank, domain, declaration.place)
        )
        values.append(ops.cast(value, np.result_type(value.dtype, domain.dtype)))
        clauses.append(replace(clause, guard=guard))
        checks += [check.under(guard) for check in own_checks]
    checks += overlaps(group, guards)
    for check in checks:
        if check.failed is TRUE:
            raise check.error(check.shown.fixed if check.shown.value is not None else np.array(np.nan))
    mechanism = values[-1]
    tests = distinguishing([one.guard for one in group], shared_depth([one.guard for one in group]))
    for test, value in zip(tests[-2::-1], values[-2::-1], strict=True):
        mechanism = distributions.branch(trace.conjunction(test), value, mechanism)
    role = "sample" if any(one.role == "sample" for one in group) else group[0].role
    reached = union(guards)
    return Variable(name, role, domain, mechanism, reached, tuple(checks), tuple(clauses), group[0].place)


def _path(trace: Trace, group: list[Declaration]) -> Variable:
    declaration = group[-1]
    name, place = declaration.name, declaration.place
    if len(group) > 1 or not declaration.process:
        remedy = "Declare a process once, under a name of its own. Its functions may branch on random values."
        raise ButforError(f"The path {name!r} is declared more than once.", remedy, place)
    process, reached = declaration.process(), trace.conjunction(declaration.guard.conditions)
    evolved, own = process.unchanged, process.variables[name]
    clauses = tuple(replace(clause, guard=ops.and_(reached, clause.guard)) for clause in own.clauses)
    checks, domain = tuple(evolved.checks), declaration.domain
    if own.reached is not TRUE:  # its path has missing values
        domain = replace(domain, states=(*domain.labels, None)) if domain.labels else Domain(domain.shape, FLOAT)
    return Variable(name, own.role, domain, evolved.paths[name], reached, checks, clauses, place, process)


def _equation(trace: Trace, declaration: Declaration, site: distributions.Site) -> tuple[Term, Clause, list[Check]]:
    name, domain = site.name, site.domain
    if declaration.role == "covariate":
        return Covariate(name, domain.shape, domain.dtype)(), Clause("", ()), []
    if declaration.role != "define":
        equation = distributions.equation(distributions.map_arguments(trace.term, declaration.content), site)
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


def in_causal_order(variables: Sequence[Variable]) -> list[Variable]:
    """The order of declaration, as far as it puts every variable after its parents."""
    number = {one.name: position for position, one in enumerate(variables)}
    sorter = graphlib.TopologicalSorter({v.name: [p for p in v.parents if p in number] for v in variables})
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
