"""The c-component factorisation of Tian and Pearl (2002), as regressions.

In any causal order, a variable depends on those before it only through its Markov pillow: its district (c-component)
among them, and that district's parents. If it reads the district's members at their natural values, the regressions
also give the interventional distribution, unless a target is both in a district and a parent of one of its members.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from butfor.graphs import Graph
from butfor.graphs.links import reach


class Pillow(NamedTuple):
    members: frozenset[str]  # of the district, the variable itself included
    parents: frozenset[str]  # of the members


class Factorisation:
    """Orders `first` and their ancestors before the rest, and then variables by how many of the `worlds` move them."""

    def __init__(self, graph: Graph, first: Iterable[str] = (), worlds: Iterable[Collection[str]] = ()) -> None:
        self.graph, links = graph, graph.links
        early, moved = reach(links.parents, first), [self.truly_moved(targets) for targets in worlds]

        def turn(name: str) -> tuple[bool, int, bool]:
            return name not in early, sum(name in names for names in moved), bool(links.parents[name])

        self.pillows: dict[str, Pillow] = {}
        for name, others in links.pillows(sorted(graph.position, key=turn)).items():
            members = reach(links.confounded, [name], within=others)
            self.pillows[name] = Pillow(frozenset(members), frozenset(p for m in members for p in links.parents[m]))

    def truly_moved(self, targets: Collection[str]) -> set[str]:
        children = self.graph.links.children
        return reach(children, [child for target in targets for child in children[target]])

    def moved(self, targets: Collection[str]) -> set[str]:
        """The variables whose regressions give them another value when the targets are set."""
        found: set[str] = set()
        for name, (members, parents) in self.pillows.items():
            if not (parents.isdisjoint(targets) and found.isdisjoint(members | parents)):
                found.add(name)
        return found

    def needed(self, names: Iterable[str], targets: Collection[str]) -> set[str]:
        """The variables whose regressions are run to get these ones, when the targets are set."""
        reads = {name: members | parents.difference(targets) for name, (members, parents) in self.pillows.items()}
        return reach(reads, names)

    def clash(self, names: Iterable[str], targets: Collection[str]) -> frozenset[str]:
        """A district that these variables need, in which a target is both set and natural. It is empty if none is."""
        for name in self.graph.in_order(self.needed(names, targets)):
            members, parents = self.pillows[name]
            if not (members & parents).isdisjoint(targets):
                return members
        return frozenset()

    def inputs(self) -> dict[str, tuple[Sequence[str], Sequence[str]]]:
        """What each variable reads under intervention, and what at its natural value. Roots read nothing."""
        found: dict[str, tuple[Sequence[str], Sequence[str]]] = {}
        for name, (members, parents) in self.pillows.items():
            natural = list(self.graph.in_order(members - parents - {name})) if parents else []
            found[name] = list(self.graph.in_order(parents)), natural
        return found
