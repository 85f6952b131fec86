"""Python functions inside questions: `expr.apply(fn)` and `bf.mechanism(fn, ...)`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from butfor.core import distributions
from butfor.core.distributions.choice import labels_of
from butfor.core.scm import Check, Domain, is_number
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup
from butfor.core.terms.layout import broadcast, fits
from butfor.core.terms.overflow import Ranges
from butfor.core.terms.term import Term, constant
from butfor.modeling.worlds.expressions import Apply, ReplacementMechanism
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError

_MOST_CALLS = 10_000  # one in Python for each combination of labels; with more, the function is traced


def apply(
    expr: Apply, operands: Sequence[Value], site: distributions.Site | None, checks: list[Check], ranges: Ranges
) -> Value:
    exists = ops.all_of(operand.exists for operand in operands)
    domains = tuple(Domain(o.term.shape, o.term.dtype, o.labels, labelled=bool(o.labels)) for o in operands)
    if domains not in expr.readings:
        expr.readings[domains] = _on_labels(expr, domains) or _read(expr, domains)
    reading, terms = expr.readings[domains], [operand.term for operand in operands]
    if isinstance(reading, _Listed):
        index = lookup(reading.index, *terms) if terms else constant(0)
        if distributions.is_distribution(reading.results[0]):
            options = [
                (ops.eq(index, at), distributions.map_arguments(constant, distribution))
                for at, distribution in enumerate(reading.results)
            ]
            return _draw(expr, options, site, exists, checks)
        if all(map(is_number, reading.results)):
            return Value(lookup(reading.results, index), exists)
        labels = tuple(dict.fromkeys(labels_of(reading.results)))
        return Value(lookup([labels.index(result) for result in reading.results], index), exists, labels)
    applied = reading(terms, ranges)
    checks += applied.checks
    if applied.cases:
        return _draw(expr, applied.cases, site, exists, checks)
    return Value(applied.value, exists, applied.domain.labels)


class _Listed:
    """A function's result for each combination of labels."""

    def __init__(self, results: list[Any], shape: tuple[int, ...]) -> None:
        self.results, self.index = results, np.arange(len(results)).reshape(shape)


def _on_labels(expr: Apply, domains: tuple[Domain, ...]) -> _Listed | None:
    """Call a function of labels on each of them, which needs no JAX. None if it must be read as a model's is."""
    shape = tuple(len(domain.labels or ()) for domain in domains)
    if not 0 < math.prod(shape) <= _MOST_CALLS or any(domain.shape for domain in domains):
        return None
    try:
        results = [expr.function(*labels) for labels in itertools.product(*[d.labels or () for d in domains])]
    except Exception:  # reading it will tell whether units can meet this
        return None
    is_plain = all(isinstance(result, distributions.Choice) for result in results) or not any(
        distributions.is_distribution(result)
        or np.ndim(result)
        or result is None
        or type(result).__module__.startswith("jax")
        for result in results
    )
    return _Listed(results, shape) if is_plain else None


def _read(expr: Apply, domains: tuple[Domain, ...]) -> Any:
    from butfor.modeling.capture.question_functions import Helper

    return Helper(expr.function, domains)


def _draw(
    expr: Apply, options: list[tuple[Term, Any]], site: distributions.Site | None, exists: Term, checks: list[Check]
) -> Value:
    if site is None or not isinstance(expr, ReplacementMechanism):
        raise ButforError(
            f"`{expr}` returns a distribution.", "A distribution can only replace one: do(y=bf.mechanism(fn, x))."
        )
    result: Term | None = None
    for applies, distribution in reversed(options):
        own = distributions.domain_of(distribution)
        if not fits(own.shape, site.domain.shape):
            raise ButforError(
                f"`{expr}` has shape {own.shape}, and {site.name!r} {site.domain.shape}.", "Make them agree."
            )
        if own.labelled and not site.domain.labelled:
            raise ButforError(
                f"`{expr}` gives labels to {site.name!r}, which is a number.", "Give it a distribution of numbers."
            )
        equation = distributions.equation(distribution, replace(site, domain=replace(site.domain, dtype=own.dtype)))
        checks += [check.under(applies) for check in equation.checks]
        result = equation.value if result is None else distributions.branch(applies, equation.value, result)
    assert result is not None
    return Value(broadcast(result, site.domain.shape), exists, site.domain.labels)
