"""Which variables an intervention acts on, and whether its value fits them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from butfor.core.scm import SCM, Check, Variable
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.layout import broadcast, fits, positions
from butfor.core.terms.term import BOOL, FLOAT, INT, TRUE, Term
from butfor.modeling.worlds.expressions import Literal, named
from butfor.modeling.worlds.interventions import Intervention, Selection
from butfor.modeling.worlds.values import Value, as_state, indexed, is_indicator, literal, number, recode, whole
from butfor.utils.errors import ButforError, listing, suggest


def targets(structure: SCM, intervention: Intervention) -> list[Variable]:
    """The variables acted on. A wrong name or constant is refused, whether or not a question comes to need it."""
    found = _matching(structure, intervention.target)
    if _sets_a_state(intervention, found[0]):
        return found
    for name in named(intervention.reads):
        structure[name]
    if intervention.timing:
        found = _paths(found, intervention)
    for variable in found:
        if variable.process and intervention.timing:
            variable = variable.process.variables[variable.name]
        shape = elements(variable, intervention).shape
        is_path = structure[variable.name].process is not None
        if isinstance(intervention.value, Literal) and not (is_path and callable(intervention.value.value)):
            checks: list[Check] = []
            fitted(literal(intervention.value.value), variable, shape, intervention, checks)
            if failed := [check for check in checks if check.failed is TRUE]:
                raise failed[0].error(failed[0].shown.fixed)
    return found


def _paths(variables: list[Variable], intervention: Intervention) -> list[Variable]:
    for variable in variables:
        if variable.process is None:
            raise ButforError(
                f"`{intervention}` is an event in time, and {variable.name!r} is not a path of bf.ode or bf.steps.",
                "Make it a state of the process, which the flow or the step may leave constant.",
            )
    return variables


def _sets_a_state(intervention: Intervention, variable: Variable) -> bool:
    value = intervention.value
    if intervention.keys or intervention.timing or not isinstance(intervention.target, str):
        return False
    return (
        isinstance(value, Literal)
        and isinstance(value.value, str | int)
        and value.value in (variable.domain.states or ())
    )


def elements(variable: Variable, intervention: Intervention) -> np.ndarray:
    """The flat positions that an intervention sets, in the shape that its value must fit."""
    chosen = positions(variable.domain.shape)
    for key in intervention.keys:
        chosen = indexed(chosen, key, intervention)
    return chosen


def _matching(structure: SCM, target: str | Selection) -> list[Variable]:
    if isinstance(target, str):
        return [structure[target]]
    pattern = re.escape(target.pattern).replace(r"\*", ".*").replace(r"\?", ".")
    found = [
        v
        for name, v in structure.variables.items()
        if re.fullmatch(pattern, name) and _has_distribution(v, target.distribution)
    ]
    if not found:
        raise ButforError(f"`{target}` matches no variable.", suggest(target.pattern, structure.variables))
    return found


def _has_distribution(variable: Variable, distribution: Any) -> bool:
    """Some of NumPyro's distributions, such as Bernoulli, are functions that pick a class; they are known by name."""
    if distribution is None:
        return True
    distribution = getattr(distribution, "__wrapped__", distribution)
    return any(
        clause.distribution == getattr(distribution, "__name__", distribution)
        or (isinstance(distribution, type) and distribution in clause.classes)
        for clause in variable.clauses
    )


def fitted(value: Value, target: Variable, shape: tuple[int, ...], text: object, checks: list[Check]) -> Term:
    """An intervention's value, as a term that the target's children can read."""
    domain, name = target.domain, repr(target.name)
    closed = domain.labelled or domain.dtype == BOOL or target.role != "define"
    if value.is_typed and domain.states and (closed or not value.labels):
        term = as_state(value, name, domain.states, domain.labelled, strict=closed)
    elif domain.labels and not value.labels:
        raise ButforError(f"`{text}` gives a number to {name}.", f"Its states are {listing(domain.labels)}.")
    else:
        term = recode(value, domain.labels) if domain.labels else number(value, text)
    if domain.labels and value.labels != domain.labels:
        problem = f"`{text}` gives {name} a label that it does not have."
        checks.append(Check(reduce_all("any", ops.lt(term, 0)), problem, f"Its states are {listing(domain.labels)}."))
    elif term.dtype == FLOAT and (value.variable is None or (term.value is not None and not value.variable.process)):
        failed = ops.and_(value.exists, reduce_all("any", ops.is_nan(term)))
        checks.append(Check(failed, f"`{text}` gives {name} the value NaN.", "Give a number."))
    if term.value is not None and term.dtype == FLOAT and domain.dtype == INT:
        term = whole(term)
        if term.dtype == FLOAT and target.role != "define":
            raise ButforError(
                f"`{text}` gives a fraction to {name}, which is a count.", "Give a whole number of 64 bits."
            )
    if domain.dtype == BOOL and not is_indicator(term):
        failed = reduce_all("any", ops.and_(ops.ne(term, 0), ops.ne(term, 1)))
        problem = f"`{text}` gives {name}, which is true or false, {{}}."
        checks.append(Check(failed, problem, "Give 0 or 1.", shown=term))
    if not fits(term.shape, shape):
        raise ButforError(f"`{text}` gives shape {term.shape} to a target of shape {shape}.", "Make the shapes agree.")
    dtype = BOOL if domain.dtype == BOOL else np.result_type(term.dtype, domain.dtype)
    return broadcast(ops.cast(term, dtype), shape)
