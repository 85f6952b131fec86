"""One checked variable of a Bayesian network."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from butfor.utils.errors import Place


@dataclass(frozen=True, eq=False)
class NetworkNode:
    """A finite variable and its distribution given its parents.

    `table` has one axis for each parent, in order, and a last one for `states`, along which it sums to 1.
    Nodes are equal when everything but their `place` is.
    """

    name: str
    states: tuple[Hashable, ...]
    parents: tuple[str, ...]
    table: NDArray[np.float64]
    place: Place | None = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NetworkNode):
            return NotImplemented
        same_labels = (self.name, self.states, self.parents) == (other.name, other.states, other.parents)
        return same_labels and np.array_equal(self.table, other.table)

    def __hash__(self) -> int:
        return hash((self.name, self.states, self.parents))
