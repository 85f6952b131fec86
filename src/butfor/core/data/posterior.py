"""The posterior draws of a fitted model's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.data.path_draws import PathDraws
from butfor.core.terms.term import Term

_WORST_PARETO_K = 0.7  # as Yao, Vehtari, Simpson and Gelman (2018) advise
_NEARLY_EQUAL = 0.95  # then weighing the draws could move no mean by a quarter of a standard deviation
_SPLIT = (
    "The chains keep to different modes, as when labels or signs can be swapped. What depends on which mode it is "
    "cannot be trusted, and a mean on which they disagree is refused."
)
APPROXIMATE = "Approximate"  # how the note on an approximation begins


@dataclass(frozen=True)
class Approximation:
    """How good a variational fit is, by its importance ratios: their tail's shape, and their effective share."""

    pareto_k: float
    efficiency: float
    is_resampled: bool = False

    @property
    def is_reliable(self) -> bool:
        """A shape has no scale, so it can be high for ratios that hardly differ."""
        return self.pareto_k <= _WORST_PARETO_K or self.efficiency >= _NEARLY_EQUAL

    def __str__(self) -> str:
        k = f"Pareto k {self.pareto_k:.2f}"
        if not self.is_reliable:
            return (
                f"{APPROXIMATE}, and unreliable: from a variational fit ({k}, above {_WORST_PARETO_K}). "
                "Means may be off and intervals too narrow. Fit by NUTS to be sure."
            )
        corrected = ", corrected by importance resampling" * self.is_resampled
        harmless = ", of ratios that are nearly equal" * (self.pareto_k > _WORST_PARETO_K)
        return f"{APPROXIMATE}: from a variational fit{corrected} ({k}{harmless})."


@dataclass(frozen=True, eq=False)
class Posterior:
    """Joint draws of the parameters, each of shape (chains, draws, *shape), with labels as their positions.

    `rows` are the training columns, from which questions draw covariates. `record` is whatever else the fit kept,
    such as its diagnostics: questions never read it.
    """

    draws: Mapping[str, np.ndarray]
    rows: Rows | None = None
    record: Any = None
    told: int = 0  # how many parts of a model's story came before the fit
    log_row_weight: Term | None = None  # of a training row, if they were not all as likely to be in the sample
    is_split: bool = False  # whether the chains keep to different modes, so that each answer must be judged
    approximation: Approximation | None = None
    step: tuple[int, tuple[float, ...]] = (0, ())  # of stochastic equations in its likelihood: the halvings and breaks
    paths: tuple[PathDraws, ...] = ()  # of those training rows whose hidden paths were drawn too

    @property
    def notes(self) -> tuple[str, ...]:
        """What every answer that rests on these draws must say."""
        return ((str(self.approximation),) if self.approximation else ()) + (_SPLIT,) * self.is_split

    @property
    def chains(self) -> int:
        return next((len(array) for array in self.draws.values()), 1)

    @property
    def count(self) -> int:
        """The number of draws in all chains together."""
        return self.chains * next((array.shape[1] for array in self.draws.values()), 1)

    @property
    def observed(self) -> set[str] | None:
        """The variables of which some cell was seen, if the training rows are known."""
        return None if self.rows is None else set(self.rows.observed)

    @cached_property
    def flat(self) -> dict[str, np.ndarray]:
        """The draws with one chain after another, each of shape (count, *shape)."""
        return {name: np.reshape(array, (self.count, *array.shape[2:])) for name, array in self.draws.items()}
