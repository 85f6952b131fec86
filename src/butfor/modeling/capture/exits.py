"""Loops and functions, which some units leave early by `break`, `continue` or `return`."""

from __future__ import annotations

import sys
from types import TracebackType
from typing import Any

from butfor.modeling.capture import side_effects
from butfor.modeling.capture.branches import JoinPoint, local_values, truth, waiting
from butfor.modeling.capture.random_values import BEYOND
from butfor.modeling.capture.ranges import possible
from butfor.modeling.capture.side_effects import PathEnded
from butfor.modeling.capture.trace import ACTIVE, Tracer, active, refusal


def finishing(waiting_before: int) -> None:
    """Enter a `finally`, which the paths that left its `try` would miss."""
    if waiting() != waiting_before:
        raise refusal(
            "Only some units leave this `try` by `return`, `break` or `continue`, and it has a `finally`.",
            "Leave after the `try` statement, or do without `finally`.",
        )


def loop_test(value: Any) -> Any:
    """The test of a `while`, which ends the loop once no possible value passes it."""
    test = truth(value)
    if isinstance(test, Tracer) and possible(test) == {False}:
        active().fail_if(test, "This loop runs longer than it was read for.", BEYOND)
        return False
    return test


class LoopExit(JoinPoint):
    """A loop, where `break` leads. Each pass is one `with` block, at whose end `continue` leads."""

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__()
        self.names = names
        self.running = True
        self.completed: Any = True  # whether the loop's `else` runs

    def __enter__(self) -> None:
        self._pass = JoinPoint()

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if error is None and self._pass.random:
            self._pass.arrive(local_values(sys._getframe(1), self.names))
        absorbed = self._pass.absorbs(error) or self.absorbs(error)
        self.running = self.running and (error is None or self._pass.random)
        return absorbed

    def breaks(self, completed: bool = False) -> bool:
        """True if a plain `break` will do. A `while` whose test fails breaks too, but has completed."""
        if self.is_only_path:
            self.completed = completed
            return True
        self.arrive((*local_values(sys._getframe(1), self.names), completed))
        raise PathEnded

    def continues(self) -> bool:
        """True if a plain `continue` will do."""
        if self._pass.is_only_path:
            return True
        self._pass.arrive(local_values(sys._getframe(1), self.names))
        raise PathEnded

    def regroups(self) -> bool:
        """End a pass. If true, `state` holds the local values of the units that go on."""
        if not self._pass.random:
            return False
        self.state = self._pass.meet()
        return True

    def ends(self) -> bool:
        """End the loop. If true, `state` holds the local values of all units that come out of it."""
        if not self.random:
            return False
        if self.running:
            self.arrive((*local_values(sys._getframe(1), self.names), True))
        state = self.meet()
        self.state, self.completed = state[:-1], state[-1]
        return True


class Function(JoinPoint):
    """A function's body, where `return` leads."""

    def __enter__(self) -> None:
        trace = ACTIVE.get()
        self._is_model = trace is not None and trace.clock == 0
        self._started = trace.tick() if trace else 0

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        return self.absorbs(error)

    def returns(self, value: Any) -> Any:
        """The value, if a plain `return` will do."""
        if self.is_only_path:
            return value
        # Units that have returned cannot see the function's own objects change, unless they took one along.
        plain = value is None or isinstance(value, Tracer | int | float | str)
        if self._is_model:
            self.arrive((None,), 0)
        else:
            self.arrive((value,), self._started if plain else None)
        raise PathEnded


class Generator(Function):
    """A generator's body, which runs under whatever guard its consumer has each time."""

    def yields(self, value: Any) -> Any:
        if not self.is_only_path:
            side_effects.refuse_change("A generator yields")
        return value

    def resumed(self, sent: Any) -> Any:
        trace = ACTIVE.get()
        if trace and trace.guard is not self.entry:
            side_effects.refuse_change("A generator is advanced")
        return sent
