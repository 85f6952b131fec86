"""Adjacency lists, and reachability over them.

The algorithms cut edges and restrict to subsets at every step. A NetworkX copy or view for each would cost more than
the search itself, so they work on these plain mappings.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from butfor.graphs.names import Edge

Neighbours = Mapping[str, Sequence[str]]


class Links(NamedTuple):
    parents: Neighbours
    children: Neighbours
    confounded: Neighbours  # the other ends of bidirected edges

    @classmethod
    def of(cls, names: Collection[str], directed: Collection[Edge], bidirected: Collection[Edge]) -> Links:
        return cls(
            _neighbours(names, ((child, parent) for parent, child in directed)),
            _neighbours(names, directed),
            _neighbours(names, (*bidirected, *((second, first) for first, second in bidirected))),
        )

    def without(self, *, into: Collection[str] = (), out_of: Collection[str] = (), edges: Iterable[Edge] = ()) -> Links:
        """Drops the edges with an arrowhead at some variables, those with a tail at others, and single edges."""
        arrows = {*edges, *((parent, name) for name in into for parent in self.parents[name])}
        arrows.update((name, child) for name in out_of for child in self.children[name])
        arcs = {(name, other) for name in into for other in self.confounded[name]}
        return Links(
            _dropped(self.parents, {(child, parent) for parent, child in arrows}),
            _dropped(self.children, arrows),
            _dropped(self.confounded, arcs | {(other, name) for name, other in arcs}),
        )

    def family(self, district: Collection[str]) -> set[str]:
        """Some variables and their parents."""
        return set(district).union(*map(self.parents.__getitem__, district))

    def pillows(self, order: Iterable[str]) -> dict[str, set[str]]:
        """What screens each variable from the others before it: its district among them, and its parents."""
        earlier, found = set[str](), {}
        for name in order:
            earlier.add(name)
            found[name] = self.family(reach(self.confounded, [name], within=earlier)) - {name}
        return found

    def districts(self, names: Collection[str]) -> list[set[str]]:
        """The groups that bidirected edges join, in the graph on `names` alone."""
        found, taken = [], set[str]()
        for name in names:
            if name not in taken:
                found.append(reach(self.confounded, [name], within=names))
                taken |= found[-1]
        return found


def reach(
    neighbours: Mapping[str, Iterable[str]],
    starts: Iterable[str],
    *,
    avoiding: Container[str] = (),
    within: Container[str] | None = None,
) -> set[str]:
    """The starts, and all that they lead to."""
    found = set(starts)
    pending = list(found)
    for name in pending:
        for other in neighbours[name]:
            if other not in found and other not in avoiding and (within is None or other in within):
                found.add(other)
                pending.append(other)
    return found


def _neighbours(names: Iterable[str], pairs: Iterable[Edge]) -> Neighbours:
    found: dict[str, list[str]] = {name: [] for name in names}
    for name, other in pairs:
        found[name].append(other)
    return {name: tuple(others) for name, others in found.items()}


def _dropped(neighbours: Neighbours, pairs: set[Edge]) -> Neighbours:
    if not pairs:
        return neighbours
    kept = dict(neighbours)
    for name in {name for name, _ in pairs}:
        kept[name] = [other for other in neighbours[name] if (name, other) not in pairs]
    return kept
