"""What a scalar family of distributions must provide to act as a structural equation."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from butfor.utils.backend import Array, Backend


@dataclass(frozen=True)
class Family(ABC):
    """Scalar distributions in standard form: location and scale are applied outside.

    Noise is always a standard normal `z`, and a unit with noise `z` sits at the quantile Phi(z) of any
    distribution. Every method broadcasts its arguments, and must neither raise nor hang on invalid ones or on NaN.
    """

    name: ClassVar[str]
    discrete: ClassVar[bool] = False
    calls_python: ClassVar[bool] = False  # whether `quantile` and `noise_at` run on NumPy only
    known_mean: ClassVar[float | None] = None  # of a family with no arguments
    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)  # the widest, over all arguments

    @abstractmethod
    def quantile(self, backend: Backend, z: Array, *arguments: Array) -> Array:
        """The least x with P(X <= x) >= Phi(z), as a float."""

    @abstractmethod
    def noise_at(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        """The z with Phi(z) = P(X <= x), for any real x: -inf below the support, +inf from its top on."""

    @abstractmethod
    def log_density(self, backend: Backend, x: Array, *arguments: Array) -> Array:
        """The log density, or log probability if discrete: -inf off the support, NaN for invalid arguments."""
