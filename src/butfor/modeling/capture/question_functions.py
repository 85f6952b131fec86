"""Reading the small functions that questions carry: `expr.apply(fn)` and `bf.mechanism(fn, ...)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from butfor.core import distributions
from butfor.core.scm import Check, Domain, overflow_checks, reference
from butfor.core.terms import ops
from butfor.core.terms.overflow import Ranges
from butfor.core.terms.term import Term, rebuild
from butfor.modeling.capture.declarations import described, keep_distribution, standin_for
from butfor.modeling.capture.random_values import OneOf, index_of, options_of
from butfor.modeling.capture.scm_builder import follow, nan_checks
from butfor.modeling.capture.trace import Trace, refusal, run


@dataclass(frozen=True)
class Applied:
    """What a function gave: a value in a domain, or distributions with the condition under which each applies."""

    value: Term | None
    domain: Domain | None
    cases: list[tuple[Term, Any]]
    checks: list[Check]


class Helper:
    """A function, read once for given kinds of input, that can then be applied to any terms."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Domain]) -> None:
        self._references = [reference(f"input {number}", domain) for number, domain in enumerate(inputs)]
        self._distributions: list[Any] = []
        self._domain: Domain | None = None
        kept = []  # the traced result, which must not outlive the reading: it cannot be pickled

        def body(trace: Trace) -> None:
            trace.tick()  # unlike a model's, this function's result is wanted
            values = [standin_for(trace, f"input {n}", domain, strict=False) for n, domain in enumerate(inputs)]
            result = follow(function, trace, *values)
            if trace.declarations:
                raise refusal(
                    "This function declares a variable.", "Return a distribution or a value, and declare nothing."
                )
            options = options_of(result) if isinstance(result, OneOf) else (result,)
            if all(map(distributions.is_distribution, options)):
                self._distributions = [keep_distribution(trace, distribution)[0] for distribution in options]
                kept.append(trace.keep(index_of(result) if isinstance(result, OneOf) else 0))
            else:
                self._domain, value = follow(described, trace, result)
                kept.append(trace.keep(value))

        trace = run(body)
        self._value = trace.term(kept[0])
        self._distributions = [distributions.map_arguments(trace.term, one) for one in self._distributions]
        self._checks = [trace.check(failure) for failure in trace.failures] + trace.unchecked
        self._what = f"The result of {getattr(function, '__name__', 'a function')!r}"
        self._checks += nan_checks(self._what, self._value, None)

    def __call__(self, inputs: Sequence[Term], ranges: Ranges) -> Applied:
        done = dict(zip(self._references, inputs, strict=True))

        def place(term: Term) -> Term:
            return rebuild([term], done)[0]

        value = place(self._value)
        results, own = (
            [self._value],
            Ranges({one: ranges[term] for one, term in zip(self._references, inputs, strict=True)}),
        )
        for distribution in self._distributions:
            distributions.map_arguments(results.append, distribution)
        checks = [*self._checks, *overflow_checks(self._what, results, own)]
        checks = [check.over(*map(place, check.terms)) for check in checks]
        found = [
            (ops.eq(value, number), distributions.map_arguments(place, distribution))
            for number, distribution in enumerate(self._distributions)
        ]
        return Applied(None if found else value, self._domain, found, checks)
