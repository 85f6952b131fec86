"""An Ito stochastic differential equation, on a grid of steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from butfor.core.scm import Change, Check
from butfor.core.terms.program import evaluate
from butfor.core.terms.term import Leaf, Term, leaves
from butfor.modeling.dynamics import boundaries, brownian_loops
from butfor.modeling.dynamics.differential_equation import DifferentialEquation
from butfor.modeling.dynamics.switches import watched
from butfor.modeling.dynamics.system import System
from butfor.modeling.dynamics.weak_trapezoid import Stepper, TimeGrid

_FEWEST = 8  # pairs of steps
_SCANNED, _BISECTIONS = 1 << 14, 40  # to find where the flow switches


@dataclass(frozen=True, eq=False)
class StochasticEquation(DifferentialEquation):
    """A noisy state's derivative is `where(mark, spread, flow)`, so that clamps and copies treat both alike."""

    marks: dict[Term, str]  # and the state whose Brownian motion each stands for
    rank: int
    halvings: int = 0  # of its first step
    is_doubled: bool = False  # whether it takes each pair of steps as one, on the same Brownian path
    breaks: tuple[float, ...] = ()  # at which steps end, for the sake of other worlds
    is_discretised = True

    @cached_property
    def grid(self) -> TimeGrid:
        longest = np.ptp(self.times) / max(len(self.times) - 1, _FEWEST) / 2 ** min(self.halvings, self.most_halvings)
        return TimeGrid.of(self.times, [*self.fixed_times(()), *self.breaks], longest, self.is_doubled)

    @property
    def most_halvings(self) -> int:
        """`max_steps` are allowed beyond eight for each saved time."""
        return int(np.log2(4 + self.settings[2] / (2 * max(len(self.times) - 1, _FEWEST))))

    def fixed_times(self, changes: Sequence[Change], place: Callable[[Term], Term] = lambda term: term) -> list[float]:
        """Those of a world's events, and of the switches in its flow, that are the same for all units."""
        system = System(self, changes)
        moments = [place(event.moment).value for event in system.events if not event.trigger]
        levels = map(place, watched(system.derivatives, self.time).switches)
        zeros = [self._zeros(level) for level in levels if leaves([level], Leaf) == [self.time]]
        return np.concatenate([[float(one) for one in moments if one is not None], *zeros]).tolist()

    def may_converge_slowly(self, changes: Sequence[Change]) -> bool:
        """At a boundary, or at a level that a trigger keeps the state from, the order may be under 1."""
        repeats = any(change.repeat > 1 for change in (*self.changes, *changes))
        return repeats or any(boundaries.factors(rate, state) for state, rate in self.derivatives.items())

    def _zeros(self, level: Term) -> np.ndarray:
        def sides(times: np.ndarray) -> np.ndarray:
            return evaluate([level], {self.time: times})[0].reshape(len(times), -1) > 0

        side = sides(times := np.linspace(self.times[0], self.times[-1], _SCANNED))
        before, element = np.nonzero(side[1:] != side[:-1])
        low, high = times[before], times[before + 1]
        for _ in range(_BISECTIONS * bool(len(low))):
            is_early = sides(middle := (low + high) / 2)[range(len(low)), element] == side[before, element]
            low, high = np.where(is_early, middle, low), np.where(is_early, high, middle)
        return high

    def solved(self, system: System) -> tuple[dict[str, Term], list[Check]]:
        return brownian_loops.paths(Stepper(system, self.marks, self.grid, self.rank))

    def roughness(self, changes: Sequence[Change]) -> list[Term]:
        return brownian_loops.roughness(Stepper(System(self, changes), self.marks, self.grid, self.rank))
