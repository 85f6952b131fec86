"""Union-find. SciPy's takes longer to import than a small question takes to answer."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


class DisjointSets(Generic[Item]):
    """Each item starts in a set of its own. Items are told apart by identity."""

    def __init__(self) -> None:
        self._above: dict[Item, Item] = {}

    def find(self, item: Item) -> Item:
        """The one item that stands for its set."""
        above = self._above
        while (parent := above.get(item, item)) is not item:
            above[item] = above.get(parent, parent)
            item = above[item]
        return item

    def unite(self, items: Iterable[Item]) -> None:
        roots = list(map(self.find, items))
        for root in roots[1:]:
            self._above[root] = roots[0]
