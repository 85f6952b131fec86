"""The data of a causal graph, checked once, for the algorithms to read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, Self

import networkx as nx

from butfor.graphs.links import Links
from butfor.graphs.names import Edge, Names, OrderedSet, edge_list, name_list, unordered
from butfor.utils.errors import ButforError, listing, suggest
from butfor.utils.misuse import Public

Pairs = Iterable[Iterable[str]]
ROLES = {"exposures": "exposure", "outcomes": "outcome", "selected": "selected"}  # with the marks that give them
PARTS = ("nodes", "directed", "bidirected", "hidden", "intervened", "cut", "cut_bidirected", *ROLES)


class Diagram(Public):
    """An acyclic mixed graph, with marks."""

    nodes: OrderedSet[str]
    directed: OrderedSet[Edge]
    bidirected: OrderedSet[Edge]
    hidden: OrderedSet[str]
    intervened: OrderedSet[str]
    cut: OrderedSet[Edge]
    cut_bidirected: OrderedSet[Edge]
    exposures: OrderedSet[str]
    outcomes: OrderedSet[str]
    selected: OrderedSet[str]
    links: Links
    position: Mapping[str, int]  # listed in causal order

    def __init__(
        self,
        *,
        nodes: Names = (),
        directed: Pairs = (),
        bidirected: Pairs = (),
        hidden: Names = (),
        intervened: Names = (),
        cut: Pairs = (),
        cut_bidirected: Pairs = (),
        exposures: Names = (),
        outcomes: Names = (),
        selected: Names = (),
    ) -> None:
        arrows, arcs = OrderedSet(edge_list(directed)), edge_list(bidirected)
        cut_arrows, cut_arcs = edge_list(cut), edge_list(cut_bidirected)
        for first, second in chain(arcs, cut_arrows, cut_arcs):
            if first == second:
                raise ButforError(f"An edge joins {first!r} to itself.", "Remove that edge.")
        names = OrderedSet(chain(name_list(nodes), *arrows, *arcs, *cut_arrows, *cut_arcs))
        confounded = OrderedSet(unordered(*arc) for arc in arcs)
        vars(self).update(
            nodes=names,
            directed=arrows,
            bidirected=confounded,
            cut=OrderedSet(edge for edge in cut_arrows if edge not in arrows),
            cut_bidirected=OrderedSet(unordered(*arc) for arc in cut_arcs if unordered(*arc) not in confounded),
            links=Links.of(names, arrows, confounded),
            position=_causal_positions(names, arrows),
        )
        marks = {"hidden": hidden, "intervened": intervened}
        marks |= {"exposures": exposures, "outcomes": outcomes, "selected": selected}
        vars(self).update({mark: OrderedSet(self.known(marked)) for mark, marked in marks.items()})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A graph cannot be changed: do() and hide() return new ones.")

    def __eq__(self, other: object) -> bool:
        return self._structure == other._structure if isinstance(other, Diagram) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._structure)

    @property
    def _structure(self) -> tuple[frozenset[Any], ...]:
        return self.nodes, self.directed, self.bidirected, self.hidden

    @cached_property
    def observed(self) -> OrderedSet[str]:
        return OrderedSet(name for name in self.nodes if name not in self.hidden)

    def replace(self, **parts: Any) -> Self:
        """A graph like this one, but for the given arguments of the constructor."""
        return type(self)(**{field: getattr(self, field) for field in PARTS} | parts)

    def known(self, names: Names) -> list[str]:
        """The names as a list, each checked to be a variable of this graph."""
        found = name_list(names)
        for name in found:
            if name not in self.nodes:
                raise ButforError(f"The graph has no variable {name!r}.", suggest(name, self.nodes))
        return found

    def roles(self, **roles: Names) -> list[list[str]]:
        """The arguments of a question as lists of known names, which do not overlap. x, y and z need a name each."""
        checked: dict[str, list[str]] = {}
        for role, names in roles.items():
            found = self.known(names)
            if not found and role in ("x", "y", "z"):
                raise ButforError(f"No variable was given for {role}.", "Name at least one.")
            for other, taken in checked.items():
                if shared := sorted(set(taken).intersection(found)):
                    raise ButforError(
                        f"Both {other} and {role} hold {listing(shared)}.", "Give each variable one role."
                    )
            checked[role] = found
        return list(checked.values())

    def require_observed(self, names: Iterable[str]) -> None:
        if hidden := [name for name in names if name in self.hidden]:
            raise ButforError(
                f"This question needs {listing(hidden)}, which is latent.", "Ask about observed variables."
            )

    def in_order(self, names: Iterable[str]) -> OrderedSet[str]:
        """The names with causes before their effects."""
        return OrderedSet(sorted(names, key=self.position.__getitem__))


def _causal_positions(names: Iterable[str], arrows: Iterable[Edge]) -> dict[str, int]:
    dag = nx.DiGraph()
    dag.add_nodes_from(names)
    dag.add_edges_from(arrows)
    try:
        # Ties go to the variable that was listed first.
        return {name: index for index, name in enumerate(nx.lexicographical_topological_sort(dag, key=lambda _: 0))}
    except nx.NetworkXUnfeasible:
        looped = {name for part in nx.strongly_connected_components(dag) if len(part) > 1 for name in part}
        start = next(name for name in dag if name in looped or dag.has_edge(name, name))
        ways = nx.single_source_shortest_path_length(dag, start)
        last = min((name for name in dag.predecessors(start) if name in ways), key=ways.__getitem__)
        cycle = nx.bidirectional_shortest_path(dag, start, last)
        raise ButforError(
            f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}.",
            "Remove one of these edges, or give each moment in time a variable of its own.",
        ) from None
