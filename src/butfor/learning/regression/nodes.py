"""One variable's mechanism while it is learned, with the chains that sample its parameters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.core.scm import Domain
from butfor.learning.regression.design_matrix import Design
from butfor.learning.regression.equations import Columns, FittedEquation, Values
from butfor.learning.regression.features import Basis
from butfor.learning.regression.horseshoe import Gibbs
from butfor.learning.regression.learners import Mechanism
from butfor.utils.workers import one_blas_thread

CHAINS, DRAWS = 4, 500
WARM_UP, DRAWS_PER_SWEEP = 30, 2


@dataclass(eq=False)
class Node:
    name: str
    domain: Domain
    inputs: tuple[str, ...]
    basis: Basis
    mechanism: Mechanism
    random: np.random.Generator

    def _rows(self, columns: Columns, used: np.ndarray) -> tuple[Design, np.ndarray]:
        design = Design(self.basis, [columns[name] for name in self.inputs], len(used))
        return design.take(used), columns[self.name][used]

    def learn(self, columns: Columns, used: np.ndarray, chains: int) -> None:
        """Fit the rows that a mask picks, and start the chains afresh."""
        self.mechanism.learn(*self._rows(columns, used))
        self._chains = {key: Gibbs(one.mode, chains, self.random) for key, one in self.mechanism.regressions.items()}
        self._release()

    def refresh(self, columns: Columns, used: np.ndarray) -> None:
        self.mechanism.refresh(*self._rows(columns, used))
        self._release()

    def _release(self) -> None:
        for regression in self.mechanism.regressions.values():
            regression.release()

    def sample(self, sweeps: int) -> Values:
        """The next draws, each of shape (chains, draws, ...)."""
        draws = {}
        for key, chains in self._chains.items():
            likelihood = self.mechanism.regressions[key].likelihood
            with one_blas_thread():  # threads would meet at each of thousands of small solves, and wait on a busy core
                found = [chains.sweep(likelihood, DRAWS_PER_SWEEP) for _ in range(sweeps)]
            coefficients, dispersions = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
            draws[key] = coefficients, dispersions
        return self.mechanism.parameters(draws)

    def equation(self) -> FittedEquation:
        conditional, description = self.mechanism.conditional(), self.mechanism.description
        return FittedEquation(self.name, self.domain, self.inputs, self.basis, conditional, description)
