"""Following traced values to the declarations that use them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from butfor.core.scm import Check, Variable, ranges_of, referenced
from butfor.core.terms import jaxprs
from butfor.core.terms.overflow import Ranges
from butfor.core.terms.term import FALSE
from butfor.modeling.capture.guards import exclusive
from butfor.modeling.capture.trace import Trace
from butfor.utils.errors import ButforError


def _uses(trace: Trace, values: Mapping[int, Any]) -> Iterator[tuple[int, int]]:
    """Each declaration's number, with the key of each value that its distribution, value or guard is computed from.

    This follows the trace and not the terms, from which simplification may have removed the value.
    """
    sources: defaultdict[int, int] = defaultdict(int)
    for key, value in values.items():
        if (position := trace.position(value)) is not None:
            sources[position] |= 1 << key
    if not sources:
        return
    marks = jaxprs.spread_marks(trace.closed, sources, trace.standins)
    for number, declaration in enumerate(trace.declarations):
        keys = 0
        for value in (*declaration.inputs, *(value for value, _ in declaration.guard.conditions)):
            if (position := trace.position(value)) is not None:
                keys |= marks[position]
        while keys:
            yield number, (keys & -keys).bit_length() - 1
            keys &= keys - 1


def refuse_bypasses(trace: Trace) -> None:
    """Refuse a model in which a value given to `define` reaches a later variable without passing through it."""
    computed = {
        number: declaration.content
        for number, declaration in enumerate(trace.declarations)
        if declaration.role == "define" and trace.position(declaration.content) not in trace.variable_outputs
    }
    for number, source in _uses(trace, computed):
        user, defined = trace.declarations[number], trace.declarations[source]
        if source < number and defined.name != user.name and not exclusive(defined.guard, user.guard):
            raise ButforError(
                f"The value given to bf.define({defined.name!r}, ...) also feeds {user.name!r} directly, "
                f"so an intervention on {defined.name!r} would bypass it.",
                f"Use what bf.define returns: `value = bf.define({defined.name!r}, value)`.",
                defined.place,
            )


def with_failures(trace: Trace, variables: list[Variable]) -> list[Variable]:
    """Give each check to the variables that use the value that it guards.

    One that guards no such value, like an `assert`, would have stopped the function: it goes to all that follow.
    """
    checks = [trace.check(failure) for failure in trace.failures]
    found: defaultdict[str, list[Check]] = defaultdict(list)
    used = set()
    for number, key in _uses(trace, {key: failure.anchor for key, failure in enumerate(trace.failures)}):
        if trace.failures[key].position <= number:
            used.add(key)
            found[trace.declarations[number].name].append(checks[key])
    last = {declaration.name: number for number, declaration in enumerate(trace.declarations)}
    loose = [(failure.position, checks[key]) for key, failure in enumerate(trace.failures) if key not in used]
    for position, check in [*loose, *((0, check) for check in trace.unchecked)]:
        first = max([min(position, len(trace.declarations) - 1), *(last[name] for name in referenced(check.terms))])
        for name, number in last.items():
            if number >= first:
                found[name].append(check)
    order = {id(check): rank for rank, check in enumerate([*checks, *trace.unchecked])}
    result, ranges = [], Ranges(ranges_of(variables))
    for variable in variables:
        own = [check for check in found[variable.name] if check.failed is not FALSE]
        own.sort(key=lambda check: order[id(check)])
        too_large = variable.overflow_checks(ranges, trace.place_of)
        own += [check for check in too_large if check.failed not in {other.failed for other in own}]
        result.append(replace(variable, checks=(*own, *variable.checks)) if own else variable)
    return result
