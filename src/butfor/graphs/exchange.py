"""To and from NetworkX."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import networkx as nx

from butfor.errors import ButforError
from butfor.graphs.diagram import Diagram
from butfor.graphs.reading import marks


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
    for node, attributes in dag.nodes(data=True):
        if attributes.get("bidirected") and (dag.in_degree(node), dag.out_degree(node)) == (0, 2):
            parts["bidirected"].append([str(child) for child in dag.successors(node)])
        else:
            names[node] = str(node)
            for part in ("nodes", *(mark for mark in marks(attributes) if mark != "cut")):
                parts[part].append(names[node])
    if len(set(names.values())) < len(names):
        raise ButforError("Two nodes have the same name as text.", "Rename one with networkx.relabel_nodes.")
    for parent, child, direction in dag.edges(data="dir"):
        if parent in names:
            parts["bidirected" if direction == "both" else "directed"].append((names[parent], names[child]))
    return dict(parts)
