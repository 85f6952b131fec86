"""To and from NetworkX."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import networkx as nx

from butfor.graphs.attributes import drawn_arrow, marks
from butfor.graphs.diagram import ROLES, Diagram
from butfor.utils.errors import ButforError


def to_networkx(graph: Diagram) -> nx.DiGraph:
    dag = nx.DiGraph()
    for name in graph.nodes:
        dag.add_node(name, **{mark: True for mark in ("hidden", "intervened") if name in getattr(graph, mark)})
    dag.add_edges_from(graph.directed)
    for pair in graph.bidirected:
        dag.add_node(pair, hidden=True, bidirected=True)  # a pair cannot clash with a name
        dag.add_edges_from((pair, name) for name in pair)
    return dag


def from_networkx(dag: nx.DiGraph) -> dict[str, list[Any]]:
    if not isinstance(dag, nx.DiGraph):
        raise ButforError(f"A {type(dag).__name__} is not a directed NetworkX graph.", "Pass a networkx.DiGraph.")
    parts: defaultdict[str, list[Any]] = defaultdict(list)
    names: dict[object, str] = {}
    latents = set(getattr(dag, "latents", ()))  # pgmpy's graphs are NetworkX graphs, and keep their latents apart
    for node, attributes in dag.nodes(data=True):
        if attributes.get("bidirected") and (dag.in_degree(node), dag.out_degree(node)) == (0, 2):
            parts["bidirected"].append([str(child) for child in dag.successors(node)])
        else:
            names[node] = str(node)
            for part in ("nodes", *(mark for mark in marks(attributes) if mark not in ROLES)):
                parts[part].append(names[node])
    if len(set(names.values())) < len(names):
        raise ButforError("Two nodes have the same name as text.", "Rename one with networkx.relabel_nodes.")
    parts["hidden"] += [names[node] for node in names if node in latents]
    for parent, child, attributes in dag.edges(data=True):
        if parent in names and (arrow := drawn_arrow(names[parent], "->", names[child], attributes)):
            pair = names[parent], names[child]
            parts["bidirected" if arrow == "<->" else "directed"].append(pair[::-1] if arrow == "<-" else pair)
    return dict(parts)
