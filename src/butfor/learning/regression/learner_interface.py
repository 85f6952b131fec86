"""All that fitting, imputation and storage ask of a way to learn one variable's mechanism."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from butfor.learning.regression.equations import Columns, FittedEquation, Values
from butfor.learning.regression.features import Basis, Json

if TYPE_CHECKING:
    from butfor.learning.regression.fitter import Fitter

CHAINS, DRAWS = 4, 500  # enough for R-hat, and for the ends of a 95% interval
WARM_UP = 100  # draws; few are needed, as the chains start at the mode


class Learner:
    """Learns the distribution of `name` given `inputs`. To add one, subclass this and list it in `LEARNERS`."""

    stored_as: ClassVar[str]  # the "type" that its basis writes in a stored fit

    def __init__(self, fitter: Fitter, name: str, inputs: tuple[str, ...]) -> None:
        self.fitter, self.name, self.reads = fitter, name, inputs
        self.inputs = inputs  # those of them that the basis reads
        self.domain = fitter.sample.kinds[name].domain
        self.random = np.random.default_rng([fitter.seed, zlib.crc32(repr((name, inputs)).encode())])

    @classmethod
    def accepts(cls, fitter: Fitter, name: str) -> bool:
        """Whether it is the learner for this variable."""
        raise NotImplementedError

    @property
    def basis(self) -> Basis:
        """The features that the equation reads of its inputs."""
        raise NotImplementedError

    def learn(self, columns: Columns, used: np.ndarray, chains: int) -> None:
        """Fit the rows that a mask picks, and start so many chains."""
        raise NotImplementedError

    def refresh(self, columns: Columns, used: np.ndarray) -> None:
        """Follow a new imputation of the missing values, keeping the equation's form and the chains."""
        raise NotImplementedError

    def sample(self, count: int) -> Values:
        """Each parameter's next posterior draws, of shape (chains, count, ...)."""
        raise NotImplementedError

    def watched(self, draws: Values) -> np.ndarray:
        """What must have mixed, of shape (chains, draws, quantities). By default it is every parameter."""
        flat = [array.reshape(*array.shape[:2], -1) for array in draws.values()]
        return np.concatenate(flat, axis=2) if flat else np.zeros((0, 0, 0))

    def equation(self) -> FittedEquation:
        raise NotImplementedError

    def learned_alone(self) -> Learner:
        """A learner fitted to the rows in which the variable is observed, where none of its inputs is missing."""
        self.learn(self.fitter.sample.filled(self.name, *self.reads), self.fitter.sample.seen(self.name), CHAINS)
        return self

    def stored_basis(self, data: Json) -> Basis:
        """The basis whose `to_data` gave this."""
        raise NotImplementedError
