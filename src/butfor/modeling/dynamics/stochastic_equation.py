"""An Ito stochastic differential equation on a grid of steps, and the same model on finer grids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from butfor.core.scm import SCM, Change, Check
from butfor.core.terms.term import Term
from butfor.modeling.dynamics.brownian_steps import Stepper
from butfor.modeling.dynamics.differential_equation import DifferentialEquation
from butfor.modeling.dynamics.system import System

_FEWEST = 8  # pairs of steps


@dataclass(frozen=True, eq=False)
class StochasticEquation(DifferentialEquation):
    """A noisy state's derivative is `where(switch, spread, flow)`, so that clamps and copies treat both alike."""

    switches: dict[Term, str]  # and the state whose Brownian motion each stands for
    rank: int
    halvings: int = 0  # of its first step
    is_doubled: bool = False  # whether it takes each pair of steps as one, on the same Brownian path
    is_discretised = True

    @cached_property
    def pairs(self) -> np.ndarray:
        """How many pairs of steps lie between each saved time and the next."""
        gaps = np.diff(self.times)
        longest = gaps.sum() / max(len(gaps), _FEWEST) / 2**self.halvings
        return np.maximum(np.ceil(gaps / longest - 1e-6), 1).astype(int)

    @cached_property
    def grid(self) -> np.ndarray:
        """The times at which the pairs start and end."""
        return np.interp(np.arange(self.pairs.sum() + 1), np.cumsum([0, *self.pairs]), self.times)

    @property
    def most_halvings(self) -> int:
        """`max_steps` are allowed beyond the first eight for each saved time."""
        first = 2 * max(len(self.times) - 1, _FEWEST)
        return int(np.log2(4 + self.settings[2] / first))

    def solved(self, system: System) -> tuple[dict[str, Term], list[Check]]:
        return Stepper(self, system).paths()

    def roughness(self, changes: Sequence[Change]) -> list[Term]:
        return Stepper(self, System(self, changes)).roughness()


def refined(structure: SCM, halvings: int, is_doubled: bool = False) -> SCM:
    """The same model, with the first step of each stochastic equation halved so often."""
    known, key = structure.cache.setdefault("refined", {}), (halvings, is_doubled)
    if key not in known:
        equations, variables = dict[StochasticEquation, StochasticEquation](), []
        for name, variable in structure.variables.items():
            if isinstance(old := variable.process, StochasticEquation):
                new = equations.setdefault(old, replace(old, halvings=halvings, is_doubled=is_doubled))
                evolved = new.unchanged
                variable = replace(variable, mechanism=evolved.paths[name], checks=tuple(evolved.checks), process=new)
            variables.append(variable)
        known[key] = SCM(structure.name, variables)
    return known[key]
