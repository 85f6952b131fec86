"""Reading the body of a process within its model's trace, so that it can use any random value around it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from butfor.core.scm import Change, Check, Clause, Domain, Present, Process, Variable, reference
from butfor.core.terms.overflow import Range, Ranges
from butfor.core.terms.term import FALSE, INT, Term, walk
from butfor.modeling.capture import arithmetic, side_effects
from butfor.modeling.capture.calls import callee
from butfor.modeling.capture.declarations import Declaration, declare_path, described, full_name
from butfor.modeling.capture.random_values import OneOf, distribute, options_of
from butfor.modeling.capture.trace import Failure, Trace, refusal
from butfor.modeling.worlds import expressions, process_changes
from butfor.modeling.worlds.expressions import Expr, Index, Literal, Operation, Symbol
from butfor.modeling.worlds.interventions import Timed
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError, suggest

Kept = tuple[Domain, Any]  # a value that the trace will have a term for


@dataclass
class Aside:
    """What a body has declared and checked. It holds at each moment, so it is no part of the model around it."""

    declarations: list[Declaration] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def checks(self, trace: Trace) -> tuple[Check, ...]:
        return tuple(check for check in map(trace.check, self.failures) if check.failed is not FALSE)


@contextmanager
def set_aside(trace: Trace, may_declare: bool = False) -> Iterator[Aside]:
    aside, declared, failed = Aside(), len(trace.declarations), len(trace.failures)
    with side_effects.barrier():  # the body is read once, and so must not change anything outside it
        yield aside
    aside.declarations, aside.failures = trace.declarations[declared:], trace.failures[failed:]
    del trace.declarations[declared:], trace.failures[failed:]
    for declaration in aside.declarations:
        if not may_declare or declaration.role not in ("sample", "define") or declaration.process:
            raise ButforError(
                f"{declaration.name!r} is declared inside a function that runs at every moment.",
                "Declare it before, and use its value inside. Only the step of bf.steps may sample and define.",
                declaration.place,
            )


def kept(trace: Trace, value: Any) -> Kept:
    domain, content = described(value)
    return domain, trace.keep(content)


def initial_state(trace: Trace, initial: Any) -> dict[str, Kept]:
    if not isinstance(initial, Mapping) or not initial or not all(key and isinstance(key, str) for key in initial):
        raise refusal("`initial` does not name the states.", 'Give a dict, such as {"S": 99.0, "I": 1.0}.')
    return {key: kept(trace, value) for key, value in initial.items()}


def listed(events: Any) -> list[Any]:
    return list(events) if isinstance(events, Iterable) and not isinstance(events, Mapping) else [events]


def value_of(trace: Trace, one: Kept) -> Value:
    return Value(trace.term(one[1]), labels=one[0].labels)


def declared_ranges(trace: Trace) -> dict[Term, Range]:
    """The ranges of the model's whole numbers, by their references, as far as their declarations tell."""
    ranges, found = Ranges(), dict[Term, Range]()
    for one in trace.declarations:
        domain = trace.domains.get(one.name, one.domain)
        if domain.dtype == INT and not one.process:
            leaf = reference(one.name, domain)
            own = [ranges[trace.term(one.content)]] if one.role == "define" else [] if domain.states else [ranges[leaf]]
            ranges[leaf] = found[leaf] = domain.range_with([*own, *([found[leaf]] if leaf in found else [])])
    return found


class Moment:
    """The time and the states of a process, as its functions see them."""

    def __init__(self, trace: Trace, name: str, time: Domain, states: Mapping[str, Domain]) -> None:
        self.trace, self.name, self.domains = trace, full_name(trace, name), dict(states)
        self.time = Present("t", (), time.dtype)()
        self.terms = {key: Present(self.full(key), domain.shape, domain.dtype)() for key, domain in states.items()}
        self.inputs: list[Any] = []  # all that the paths are computed from
        self._time = self._standin(self.time, None)
        self._state = {key: self._standin(term, states[key].labels) for key, term in self.terms.items()}

    def _standin(self, term: Term, labels: Any) -> Any:
        value = self.trace.standin(term.shape, term.dtype, lambda: term)
        return OneOf(value, labels) if labels else value

    def full(self, key: str) -> str:
        return f"{self.name}.{key}"

    def variable(self, key: str, *clauses: Clause) -> Variable:
        return Variable(self.full(key), "define", self.domains[key], self.terms[key], clauses=clauses)

    def unchecked(self, declared: Iterable[Term] = ()) -> tuple[Check, ...]:
        """Take over the checks that code without source has left, where they read this process."""
        own = {self.time, *self.terms.values(), *declared}
        found = tuple(check for check in self.trace.unchecked if own.intersection(walk(check.terms)))
        self.trace.unchecked[:] = [check for check in self.trace.unchecked if check not in found]
        return found

    def call(self, function: Callable[..., Any]) -> Any:
        return callee(function)(self._time, side_effects.made(self.of_states(self._state)))

    def keep(self, value: Any) -> Kept:
        one = kept(self.trace, value)
        self.inputs.append(one[1])
        return one

    def states_from(self, function: Any, what: str) -> dict[str, Kept]:
        """Call the flow or the step, and keep what it gives each state."""
        if not callable(function):
            raise refusal(f"The {what} of {self.name!r} is not a function.", "Give a function of (t, state).")
        result = self.call(function)
        options = options_of(result) if isinstance(result, OneOf) else (result,)
        if not all(isinstance(option, Mapping) for option in options):
            raise refusal(
                f"The {what} of {self.name!r} does not return a dict.", "Return one with the states' names as keys."
            )
        keys = [self.known(key) for key in dict.fromkeys(key for option in options for key in option)]
        omitted = self._state if what == "step" else dict.fromkeys(keys, 0.0)
        return {key: self.keep(distribute(lambda one: one.get(key, omitted[key]), result)) for key in keys}  # noqa: B023

    def known(self, key: Any) -> str:
        if not isinstance(key, str) or key not in self.domains:
            raise self._no_state(key)
        return key

    def of_states(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A plain dict of the states' values, in which to look up anything else is refused with a remedy."""
        self.trace.alive.append(found := {key: values[key] for key in self.domains})
        self.trace.absences[id(found)] = functools.partial(self._no_state, declared=values.keys())
        return found

    def _no_state(self, key: Any, declared: Iterable[str] = ()) -> ButforError:
        if key not in list(declared):
            return refusal(f"{self.name!r} has no state {key!r}.", suggest(key, self.domains, "states"))
        return refusal(
            f"{key!r} is declared in the step of {self.name!r}, and only the paths of its states are returned.",
            f'Return it from the step as a state too, such as "last_{key}", with a value in `initial`, and read that '
            f'path from [1:]. A question can ask about "{self.full(key)}" as it is.',
        )

    def event(self, event: Any) -> Callable[[], Change]:
        """Read an event now, and make terms of it when the trace is done."""
        if not isinstance(event, Timed):
            raise refusal(f"{event!r} is not an event.", "List events made by bf.at, bf.between and bf.when.")
        with set_aside(self.trace) as aside:
            times = [self.keep(self._now(moment)) for moment in event.moments]
            values = [
                (expressions.read_intervention(key, 0), self.keep(self._now(value))) for key, value in event.values
            ]
        keys = [self.known(target.target) for target, _ in values]
        text = f"bf.{event.kind}(...) in {self.name}"

        def change() -> Change:
            checks, settings = list(aside.checks(self.trace)), dict[str, Term]()
            for key, (target, value) in zip(keys, values, strict=True):
                variable = self.variable(key)
                earlier = settings.get(variable.name, variable.mechanism)
                settings[variable.name] = process_changes.setting(
                    value_of(self.trace, value), variable, target, earlier, text, checks
                )
            return process_changes.change(event, [value_of(self.trace, time) for time in times], settings, checks, text)

        return change

    def _now(self, value: Any) -> Any:
        """A number, a function of (t, state), or arithmetic on the states' symbols."""
        match value:
            case Symbol(name):
                return self._state[self.known(name)]
            case Literal():
                return value.value
            case Index():
                return self._now(value.inner)[value.key]
            case Operation(name=name) if hasattr(operator, name):
                operands = list(map(self._now, value.operands))
                is_arithmetic = len(operands) == 2 and name not in ("lt", "le", "gt", "ge", "eq", "ne")
                return arithmetic.binary(name, *operands) if is_arithmetic else getattr(operator, name)(*operands)
            case Expr():
                raise refusal(f"`{value}` cannot be used in a model's own event.", "Give a function of (t, state).")
        return self.call(value) if callable(value) and not isinstance(value, OneOf) else value

    def declare(self, lengths: Mapping[str, tuple[int, Domain]], build: Callable[[], Process]) -> dict[str, Any]:
        """Declare a variable for each path, and return the states'. `build` is called once, after the trace."""
        process = functools.cache(build)
        paths = {
            key: declare_path(
                self.trace, self.full(key), replace(domain, shape=(length, *domain.shape)), process, self.inputs
            )
            for key, (length, domain) in lengths.items()
        }
        return self.of_states(paths)
