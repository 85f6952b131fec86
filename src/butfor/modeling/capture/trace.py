"""The state of one reading of a function: the branch that it is in, and what it has declared so far."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.extend.core
import numpy as np

from butfor.core.scm import Check
from butfor.core.terms import jaxprs, ops
from butfor.core.terms.term import BOOL, FLOAT, INT, TRUE, Shape, Term, constant
from butfor.modeling.capture import unrewritten
from butfor.utils.backend import Array
from butfor.utils.backend.devices import placed
from butfor.utils.errors import ButforError, Place
from butfor.utils.user_code import user_place

Tracer = jax.core.Tracer
Condition = tuple[Array, bool]  # a traced Boolean, and the value that it has
ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)
DEEPEST = 300  # random conditions that may hold at once


def refusal(problem: str, remedy: str) -> ButforError:
    return ButforError(problem, remedy, user_place(sys._getframe(1)))


def active(what: str = "A random value") -> Trace:
    trace = ACTIVE.get()
    if trace is None:
        raise refusal(f"{what} is used outside a model.", "Use it in a function decorated with @bf.model.")
    return trace


@dataclass(frozen=True, eq=False)
class Guard:
    """The conditions under which the code being traced is reached."""

    conditions: tuple[Condition, ...] = ()
    allowed: dict[int, frozenset[int]] = field(default_factory=dict)  # the labels still possible, by id of the index


def distinguishing(guards: Sequence[Guard], depth: int) -> list[list[Condition]]:
    """For exclusive guards that share their first `depth` conditions, what to test for each when tried in order."""
    ruled_out: set[tuple[int, bool]] = set()
    tests = []
    for guard in guards:
        test = [(value, holds) for value, holds in guard.conditions[depth:] if (id(value), holds) not in ruled_out]
        if len(test) == 1:
            ruled_out.add((id(test[0][0]), not test[0][1]))
        tests.append(test)
    return tests


@dataclass(frozen=True)
class Failure:
    """A check whose values are still traced. It applies wherever `anchor` is used, or else from here on."""

    guard: Guard
    failed: Array
    shown: Array
    anchor: Array | None
    check: Check
    position: int  # how many declarations came before it


class Trace:
    def __init__(self, tokens: Sequence[Array]) -> None:
        self.guard = Guard()
        self.prefix = ""
        self.declarations: list[Any] = []
        self.failures: list[Failure] = []
        self.domains: dict[str, Any] = {}  # agreed in an earlier reading, for names declared in several branches
        self.unknown_labels: list[ButforError] = []
        # By id, the distributions with an invalid constant that nothing has drawn from.
        self.rejected_distributions: dict[int, ButforError] = {}
        self.joins: list[Any] = []  # places where paths that wait will meet
        self.possible: dict[int, frozenset[Any]] = {}  # by id, the values of small traced integers
        self.callers: dict[Term, unrewritten.Callers] = {}  # of each operation that gives whole numbers
        self.mixed: dict[int, Array] = {}  # by id, traced numbers whose Python type differs between units
        self.seeded: dict[int, object] = {}  # by id, random generators that the function has seeded itself
        self.label_tests: dict[int, tuple[int, frozenset[int], frozenset[int]]] = {}
        self.made: dict[int, int] = {}  # by id, when each mutable object was created
        self.absences: dict[int, Callable[[Any], ButforError]] = {}  # by id, why a dict of states lacks a key
        self.clock = 0
        self.dropped_checks = 0
        self.outputs: list[Array] = []
        self.standins: dict[int, jaxprs.Standin] = {}
        self.variable_outputs: set[int] = set()
        self.alive: list[object] = []  # whatever is filed by id, so that no id is reused
        self._positions: dict[int, int] = {}
        self._tokens = dict(zip((BOOL, INT, FLOAT), tokens, strict=True))
        self._level = jax.extend.core.get_opaque_trace_state()
        self._terms: list[Term] = []
        self.closed: Any = None
        self.unchecked: list[Check] = []  # of look-ups in code that was not rewritten

    @property
    def inside_transform(self) -> bool:
        """Whether the user's own `vmap`, `scan` or `jit` is tracing, so that its values cannot be kept."""
        return jax.extend.core.get_opaque_trace_state() != self._level

    def keep(self, value: Any) -> Array | Term:
        """Make sure that `term` can be asked for the value when the trace is done."""
        if not isinstance(value, Tracer):
            return value if isinstance(value, Term) else constant(value)
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self.outputs)
            self.outputs.append(value)
        return value

    def keep_guard(self) -> Guard:
        for value, _ in self.guard.conditions:
            self.keep(value)
        return self.guard

    def position(self, value: Any) -> int | None:
        return self._positions.get(id(value)) if isinstance(value, Tracer) else None

    def standin(self, shape: Shape, dtype: np.dtype, build: Callable[..., Term], *inputs: Any) -> Array:
        """A traced value whose term will be `build` of the inputs' terms."""
        kept = [self.keep(value) for value in inputs]
        value = self.keep(jax.lax.optimization_barrier(jax.lax.broadcast(self._tokens[dtype], shape)))

        def fill(*traced: Term) -> Term:
            remaining = iter(traced)
            return build(*[part if isinstance(part, Term) else next(remaining) for part in kept])

        traced_inputs = [self._positions[id(part)] for part in kept if not isinstance(part, Term)]
        self.standins[self._positions[id(value)]] = fill, traced_inputs
        if not inputs:
            self.variable_outputs.add(self._positions[id(value)])
        return value

    def narrow(self, condition: Array, holds: bool) -> None:
        guard = self.guard
        if len(guard.conditions) >= DEEPEST:
            raise refusal(
                f"A loop or a recursion here runs for a random number of steps, with no end after {DEEPEST}.",
                "Give it a fixed bound: `for step in range(most):`, with `break`.",
            )
        allowed = guard.allowed
        if test := self.label_tests.get(id(condition)):
            side = test[1] if holds else test[2]
            allowed = allowed | {test[0]: allowed.get(test[0], side) & side}
        self.guard = Guard((*guard.conditions, (condition, holds)), allowed)

    def decided(self, condition: Array) -> bool | None:
        """The condition's value, if the current branch settles it."""
        for value, holds in self.guard.conditions:
            if value is condition:
                return holds
        if (test := self.label_tests.get(id(condition))) and test[0] in self.guard.allowed:
            allowed = self.guard.allowed[test[0]]
            return True if allowed <= test[1] else False if allowed <= test[2] else None
        return None

    def fail_if(
        self,
        failed: Any,
        problem: str,
        remedy: str,
        *,
        shown: Any = True,
        anchor: Any = None,
        place: Place | None = None,
    ) -> None:
        """Refuse any question in which this happens, in the current branch, with positive probability."""
        if self.inside_transform:
            self.dropped_checks += 1
            return
        check = Check(TRUE, problem, remedy, place or user_place(sys._getframe(1)))
        anchor = self.keep(anchor) if isinstance(anchor, Tracer) else None
        kept = self.keep_guard(), self.keep(failed), self.keep(shown)
        self.failures.append(Failure(*kept, anchor, check, len(self.declarations)))

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def term(self, value: Array | Term) -> Term:
        return value if isinstance(value, Term) else self._terms[self._positions[id(value)]]

    def conjunction(self, conditions: Sequence[Condition]) -> Term:
        return ops.all_of(self.term(value) if holds else ops.not_(self.term(value)) for value, holds in conditions)

    def place_of(self, terms: Sequence[Term]) -> Place | None:
        """The line of the user's code that makes the first of these whole numbers."""
        places = (unrewritten.user_line(self.callers[term]) for term in terms if term in self.callers)
        return next(filter(None, places), None)

    def check(self, failure: Failure) -> Check:
        failed = ops.and_(self.conjunction(failure.guard.conditions), self.term(failure.failed))
        return failure.check.over(failed, self.term(failure.shown))


def run(body: Callable[[Trace], None]) -> Trace:
    """Trace `body`, and make terms of all that it kept."""
    traces: list[Trace] = []

    def traced(*tokens: Array) -> list[Array]:
        # Work on constants is done at once, so that a value is traced only if it is random.
        with jax.ensure_compile_time_eval():
            traces.append(Trace(tokens))
            with setting(ACTIVE, traces[0]):
                body(traces[0])
        return traces[0].outputs

    tokens = [np.zeros((), dtype) for dtype in (BOOL, INT, FLOAT)]
    with placed():
        closed = jax.make_jaxpr(traced)(*tokens)
        (trace,) = traces
        trace.closed = closed
        arguments = [constant(token) for token in tokens]

        def watch(primitive: str, result: Term, callers: unrewritten.Callers) -> None:
            unrewritten.watch(trace.unchecked, primitive, result, callers)
            if result.dtype == INT:
                trace.callers.setdefault(result, callers)

        trace._terms = jaxprs.to_terms(closed, arguments, trace.standins, watch)
    return trace


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
