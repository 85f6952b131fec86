"""Control flow on random values: each side is traced under a guard, and values are chosen where the paths meet."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from types import FrameType, TracebackType
from typing import Any

import jax
import numpy as np

from butfor.core.terms.term import BOOL
from butfor.modeling.capture import side_effects
from butfor.modeling.capture.function_source import rewritten_method
from butfor.modeling.capture.random_values import OneOf, choose, distribute, numbers_of
from butfor.modeling.capture.sequences import Ragged
from butfor.modeling.capture.side_effects import PathEnded
from butfor.modeling.capture.trace import ACTIVE, Condition, Guard, Tracer, active, distinguishing, refusal
from butfor.utils.backend import Array

State = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Unbound:
    """A local name that has no value where `missing` holds."""

    value: Any = None
    missing: Any = True


UNBOUND = Unbound()


def bound(value: Any, name: str) -> Any:
    """The value of a local name that a branch may have left unassigned."""
    if type(value) is not Unbound:
        return value
    if value.missing is True:
        raise UnboundLocalError(f"{name!r} has no value here")
    problem = f"{name!r} is used, but for some units no branch has assigned it."
    remedy = "Assign it before the branch, or in an `else`."
    active().fail_if(value.missing, problem, remedy, anchor=numbers_of(value.value))
    return value.value


def truth(value: Any) -> Any:
    """`bool(value)`, traced if it is random."""
    if isinstance(value, OneOf):
        value = distribute(truth, value)
    elif isinstance(value, Ragged):
        value = value.has_items()
    elif method := rewritten_method(value, "__bool__") or rewritten_method(value, "__len__"):
        value = method()
    if not isinstance(value, Tracer):
        return bool(value)
    if value.size != 1:
        raise refusal("An array of several values is tested for truth.", "Use `.any()`, `.all()` or `jnp.where`.")
    if value.shape or value.dtype != BOOL:
        value = jax.lax.ne(value.reshape(()), np.zeros((), value.dtype))
    decided = active().decided(value)
    return value if decided is None else decided


def _holds(conditions: Sequence[Condition]) -> Array:
    return reduce(jax.lax.bitwise_and, [value if holds else ~value for value, holds in conditions])


def _choose(test: Array, if_true: Any, if_false: Any) -> Any:
    if type(if_true) is not Unbound and type(if_false) is not Unbound:
        return choose(test, [if_false, if_true])
    sides = [side if type(side) is Unbound else Unbound(side, False) for side in (if_false, if_true)]
    values = [side.value for side in sides if side.missing is not True]
    if not values:
        return UNBOUND
    return Unbound(choose(test, [values[0], values[-1]]), choose(test, [side.missing for side in sides]))


class JoinPoint:
    """A point that several paths reach, each with its own values."""

    def __init__(self) -> None:
        trace = ACTIVE.get()
        self.entry = trace.guard if trace else None
        self.waiting_at_entry = waiting()
        self.arrivals: list[tuple[Guard, State]] = []
        self.parted_at = 0
        self.random = False

    @property
    def is_only_path(self) -> bool:
        """Whether all units that entered are still together."""
        trace = ACTIVE.get()
        return not self.random and (trace is None or trace.guard is self.entry)

    def open(self, parted_at: int | None = None) -> None:
        trace = active()
        self.parted_at = max(self.parted_at, trace.tick() if parted_at is None else parted_at)
        if not self.random:
            self.random = True
            trace.joins.append(self)

    def arrive(self, state: State, parted_at: int | None = None) -> None:
        self.open(parted_at)
        self.arrivals.append((active().guard, state))

    def meet(self) -> State:
        """Go on with all that arrived."""
        trace = active()
        trace.joins.remove(self)
        if not self.arrivals:
            raise PathEnded
        assert self.entry is not None
        guards, depth = [guard for guard, _ in self.arrivals], len(self.entry.conditions)
        state = self.arrivals[-1][1]
        for test, (_, other) in reversed(list(zip(distinguishing(guards, depth)[:-1], self.arrivals, strict=False))):
            if not test:
                state = other
            elif any(a is not b for a, b in zip(other, state, strict=True)):
                holds = _holds(test)
                state = tuple(a if a is b else _choose(holds, a, b) for a, b in zip(other, state, strict=True))
        # Paths that raised are refused by their checks, so only those that wait elsewhere narrow the guard.
        if waiting() == self.waiting_at_entry:
            trace.guard = self.entry
        elif len(guards) == 1:
            trace.guard = guards[0]
        else:
            trace.guard = self.entry
            if all(guard.conditions[depth:] for guard in guards):
                trace.narrow(reduce(jax.lax.bitwise_or, [_holds(guard.conditions[depth:]) for guard in guards]), True)
        return state

    def absorbs(self, error: BaseException | None) -> bool:
        """Whether an exception only ends the current path, while others go on."""
        if error is None or not self.random:
            return False
        if side_effects.depends_on_branch(error):
            side_effects.defer(error)
            return True
        if isinstance(error, Exception) and not isinstance(error, side_effects.REFUSALS):
            raise side_effects.explained(error) from error  # the user's `except` would act for every unit
        return isinstance(error, PathEnded)


def waiting() -> int:
    """How many paths have left by `return`, `break` or `continue`, or ended an arm, and wait for the rest."""
    trace = ACTIVE.get()
    return sum(len(join.arrivals) for join in trace.joins) if trace else 0


def local_values(frame: FrameType, names: tuple[str, ...]) -> State:
    if not names:
        return ()
    values = frame.f_locals
    return tuple(values.get(name, UNBOUND) for name in names)


class Branches(JoinPoint):
    """An `if` statement. Each arm is one `with` block, which begins by asking `enters`."""

    def __init__(self, names: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.names = names
        self.has_rest = True  # whether some units have entered no arm yet
        self._entered = False
        self._rest: tuple[Guard, Array, State] | None = None
        self.value: Any = None

    def __enter__(self) -> None:
        self._entered, self.has_rest = False, False

    def enters(self, test: Any) -> bool:
        test = test if test is True or test is False else truth(test)
        if isinstance(test, Tracer):
            trace = active()
            self.open()
            self._rest = trace.guard, test, local_values(sys._getframe(1), self.names)
            trace.narrow(test, True)
        self._entered, self.has_rest = test is not False, test is not True
        return self._entered

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if self.random and error is None and self._entered:
            self.arrive(local_values(sys._getframe(1), self.names) or (self.value,))
        return self.absorbs(error)

    def rewinds(self) -> bool:
        """Turn to the units that did not enter the last arm. If true, `state` holds their local values."""
        if self._rest is None:
            return False
        trace = active()
        (trace.guard, test, self.state), self._rest = self._rest, None
        trace.narrow(test, False)
        return True


def conditional(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    test = truth(test)
    if isinstance(test, bool):
        return if_true() if test else if_false()
    branches = Branches()
    for condition, side in ((test, if_true), (True, if_false)):
        branches.rewinds()
        with branches:
            branches.enters(condition)
            branches.value = side()
    return branches.meet()[0]


def both(first: Any, second: Callable[[], Any]) -> Any:
    """`first and second()`."""
    return _short_circuit(first, second, goes_on_if=True)


def either(first: Any, second: Callable[[], Any]) -> Any:
    """`first or second()`."""
    return _short_circuit(first, second, goes_on_if=False)


def _short_circuit(first: Any, second: Callable[[], Any], goes_on_if: bool) -> Any:
    is_boolean = isinstance(first, Tracer) and first.dtype == BOOL and not first.shape
    sides = second, lambda: (not goes_on_if) if is_boolean else first
    return conditional(first, *(sides if goes_on_if else sides[::-1]))


def negation(value: Any) -> Any:
    test = truth(value)
    if isinstance(test, bool):
        return not test
    trace, result = active(), ~test
    if labels := trace.label_tests.get(id(test)):
        trace.label_tests[id(result)] = labels[0], labels[2], labels[1]
        trace.alive.append(result)
    return result
