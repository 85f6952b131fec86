"""A differential equation with its events, as terms of the current state and time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from butfor.core.scm import Change, Check, Evolved, Present, Process, Variable
from butfor.core.terms.term import Term, leaves, walk
from butfor.modeling.dynamics.solve_builder import solve
from butfor.modeling.dynamics.system import System
from butfor.utils.errors import ButforError, Place, listing


@dataclass(frozen=True, eq=False)
class DifferentialEquation(Process):
    name: str
    time: Term
    variables: dict[str, Variable]
    times: np.ndarray
    initial: dict[Term, Term]  # by the state's present value
    derivatives: dict[Term, Term]
    changes: tuple[Change, ...]
    checks: tuple[Check, ...]
    reached: Term
    settings: tuple[float, float, float]  # the tolerances, and the most steps
    stiff: bool
    place: Place | None

    def evolve(self, changes: Sequence[Change]) -> Evolved:
        whole: dict[str, Term] = {}  # the states whose whole path is given
        sampled: set[str] = set()  # and those of them that are known at the saved times only
        for change in changes:
            for name, value in change.values:
                is_path, is_traced = self._is_path(name, value, change), name in dict(change.origins)
                if change.kind == "always":
                    sampled = sampled | {name} if is_path and not is_traced else sampled - {name}
                elif name in sampled:
                    problem = f"`{change.text}` acts on {name!r}, which has been set at the saved times only."
                    raise ButforError(problem, "Put the change into the path that it is given.")
                whole.pop(name, None)
                if is_path and change.kind == "always":
                    whole[name] = value
        system = System(self, changes)
        paths, checks = self.solved(system)
        return Evolved(paths | whole, checks, self._refusals(system, sorted(sampled), whole))

    def solved(self, system: System) -> tuple[dict[str, Term], list[Check]]:
        return solve(system)

    def _is_path(self, name: str, value: Term, change: Change) -> bool:
        state = self.now(name)
        if change.kind == "always" and state in self.derivatives and state in walk([value]):
            raise ButforError(
                f"`{change.text}` reads {name!r} to set it at every moment, and so leaves it no value to read.",
                f'To shift it once, use bf.at(time, {{"{name}": ...}}).',
            )
        is_usable = name in dict(change.origins) or (change.kind == "always" and not leaves([value], Present))
        if value.shape != state.shape and not is_usable:
            raise ButforError(
                f"`{change.text}` sets {name!r} by saved time, and says nothing of the moments in between.",
                f"Use bf.at or bf.between, with a value of shape {state.shape} or a function of (t, state).",
            )
        return value.shape != state.shape

    def _refusals(self, system: System, sampled: list[str], whole: dict[str, Term]) -> dict[str, ButforError]:
        driven = system.downstream(list(map(self.now, sampled)))
        return {
            name: ButforError(
                f"{name!r} follows from {listing(sampled)} at every moment, and that is set at the saved times only.",
                "Set it to one value or a function of (t, state), use bf.at or bf.between, or set every state.",
            )
            for name in self.variables
            if self.now(name) in driven and name not in whole
        }
