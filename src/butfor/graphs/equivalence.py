"""Markov equivalence classes (CPDAGs), observational or given some experiments (Hauser and Bühlmann, 2012).

Compelled edges are found as in Chickering (1995), and members are counted by clique picking (Wienöbst and others,
2021).
"""

from __future__ import annotations

import heapq
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from math import factorial, prod
from typing import TYPE_CHECKING

import networkx as nx

from butfor.graphs.diagram import Diagram
from butfor.graphs.enumeration import Enumeration, depth_first
from butfor.graphs.graph_writer import spelled
from butfor.graphs.names import Edge, OrderedSet, unordered
from butfor.utils.errors import ButforError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Component = frozenset[str]


@dataclass(frozen=True, repr=False)
class EquivalenceClass:
    """A CPDAG. All members share the `directed` edges, and they differ on each of the `undirected` ones."""

    nodes: OrderedSet[str]
    directed: OrderedSet[Edge]
    undirected: OrderedSet[Edge]
    _example: Diagram = field(compare=False)

    def __str__(self) -> str:
        joined = {name for edge in self._example.directed for name in edge}
        edges = [
            f"{spelled(first)} {arrow} {spelled(second)}"
            for arrow, pairs in (("->", self.directed), ("--", self.undirected))
            for first, second in pairs
        ]
        return "; ".join(edges + [spelled(name) for name in self.nodes if name not in joined])

    def __repr__(self) -> str:
        return f"EquivalenceClass({str(self)!r})"

    @cached_property
    def size(self) -> int:
        """The number of members, counted in polynomial time by clique picking (Wienöbst and others, 2021)."""
        counts: dict[Component, int] = {}
        return prod(self._count(component, counts) for component in _components(self.undirected))

    def members(self) -> Enumeration[Diagram]:
        """Every graph in the class. Each member has one first variable in each undirected component."""

        def branches(node: tuple[list[Edge], list[Component]]) -> Iterator[tuple[list[Edge], list[Component]]]:
            edges, components = node
            for first in sorted(components[-1]) if components else ():
                fixed, left = self._starting_with([first], components[-1])
                yield edges + fixed, components[:-1] + left

        def search() -> Iterator[Diagram]:
            for edges, components in depth_first([(list(self.directed), _components(self.undirected))], branches):
                if not components:
                    yield type(self._example)(nodes=self.nodes, directed=edges)

        return Enumeration(search)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        from butfor.graphs.drawing import draw

        return draw(self._example, path, undirected=list(self.undirected))

    @cached_property
    def _skeleton(self) -> nx.Graph:
        return nx.Graph(list(self.undirected))

    def _starting_with(self, clique: Sequence[str], component: Component) -> tuple[list[Edge], list[Component]]:
        """The edges that are settled once `clique` comes first in a component, and the components that remain.

        They are what experiments on the clique would reveal about any such member. The component is chordal, so
        always taking next the variable with the most neighbours already taken gives one.
        """
        parents: dict[str, list[str]] = {}
        taken: dict[str, list[str]] = {name: [] for name in component}
        queue = [(-len(component) - 1, name) for name in sorted(clique)]
        while queue:
            _, name = heapq.heappop(queue)
            if name not in parents:
                parents[name] = taken.pop(name)
                for other in filter(taken.__contains__, self._skeleton[name]):
                    taken[other].append(name)
                    heapq.heappush(queue, (-len(taken[other]), other))
        fixed, free = _classified(parents, [[name] for name in clique])
        return fixed, _components(free)

    def _count(self, component: Component, counts: dict[Component, int]) -> int:
        if component in counts:
            return counts[component]
        part = self._skeleton.subgraph(component).copy()
        if nx.is_tree(part):
            return len(component)
        cliques = [frozenset(clique) for clique in nx.find_cliques(part)]
        overlaps = nx.empty_graph(cliques)
        overlaps.add_weighted_edges_from((a, b, len(a & b)) for a, b in combinations(cliques, 2) if a & b)
        # A member is counted at the clique nearest the root that can start it, so the others bar its prefix.
        barred: dict[Component, set[Component]] = {cliques[0]: set()}
        for above, clique in nx.bfs_edges(nx.maximum_spanning_tree(overlaps), cliques[0]):
            barred[clique] = {prefix for prefix in (*barred[above], above & clique) if prefix <= clique}
        counts[component] = sum(
            _orders(len(clique), sorted(map(len, barred[clique])))
            * prod(self._count(rest, counts) for rest in self._starting_with(list(clique), component)[1])
            for clique in cliques
        )
        return counts[component]


def equivalence_class(graph: Diagram, experiments: list[list[str]]) -> EquivalenceClass:
    if graph.bidirected:
        first, second = next(iter(graph.bidirected))
        raise ButforError(
            f"A CPDAG cannot show unobserved confounders, such as the one of {first!r} and {second!r}.",
            "Make the cause an observed variable, or use independences(), or equivalent() without experiments.",
        )
    parents = {name: sorted(graph.links.parents[name], key=graph.position.__getitem__) for name in graph.position}
    fixed, free = _classified(parents, experiments)
    return EquivalenceClass(graph.nodes, OrderedSet(fixed), OrderedSet(unordered(*edge) for edge in free), graph)


def _classified(
    parents: Mapping[str, Sequence[str]], experiments: Iterable[Collection[str]]
) -> tuple[list[Edge], list[Edge]]:
    """The compelled and the reversible edges (Chickering 1995). Variables and their parents come in causal order.

    An experiment acts as one more parent of its targets, whose edges are known to be compelled.
    """
    compelled: dict[str, set[str | int]] = {name: set() for name in parents}
    for number, targets in enumerate(experiments):
        for name in targets:
            compelled[name].add(number)
    causes = {name: compelled[name].union(parents[name]) for name in parents}
    for name, own in parents.items():
        if own:
            latest = own[-1]
            shielded = compelled[latest] <= causes[name] and causes[name] - causes[latest] == {latest}
            compelled[name] |= compelled[latest] if shielded else causes[name]
    edges = [(parent, name) for name, own in parents.items() for parent in own]
    return [e for e in edges if e[0] in compelled[e[1]]], [e for e in edges if e[0] not in compelled[e[1]]]


def _components(edges: Iterable[Edge]) -> list[Component]:
    return [frozenset(component) for component in nx.connected_components(nx.Graph(list(edges)))]


def _orders(size: int, barred: list[int]) -> int:
    """The orders of `size` things that start with none of some nested sets, whose sizes are `barred`."""
    counts: dict[int, int] = {}
    for length in (*barred, size):
        counts[length] = factorial(length) - sum(factorial(length - less) * count for less, count in counts.items())
    return counts[size]
