"""Graph surgery for interventions, their indicator nodes, and latent projection (Verma and Pearl, 1990)."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import TypeVar

from butfor.graphs.diagram import ROLES, Diagram
from butfor.utils.errors import ButforError

AnyGraph = TypeVar("AnyGraph", bound=Diagram)


def intervene(graph: AnyGraph, inputs: Mapping[str, list[str]], shared_cause: list[str]) -> AnyGraph:
    """Each target now reads its inputs. A target among its own inputs stands for its old mechanism, which stays."""
    replaced = {target for target, read in inputs.items() if target not in read}
    brought = [(name, target) for target, read in inputs.items() for name in read if name != target]
    return graph.replace(
        directed=[edge for edge in graph.directed if edge[1] not in replaced] + brought,
        bidirected=[*filter(replaced.isdisjoint, graph.bidirected), *combinations(shared_cause, 2)],
        intervened=[*graph.intervened, *inputs, *shared_cause],
        cut=[*graph.cut, *graph.directed],  # the constructor keeps only those that are gone
        cut_bidirected=[*graph.cut_bidirected, *graph.bidirected],
    )


def add_switch(graph: AnyGraph, targets: list[str], name: str) -> AnyGraph:
    if name in graph.nodes:
        raise ButforError(f"The graph already has a variable {name!r}.", "Choose another with name=.")
    edges = [(name, target) for target in targets]
    return graph.replace(directed=[*graph.directed, *edges], intervened=[*graph.intervened, name])


def induced(graph: AnyGraph, names: Collection[str], **parts: object) -> AnyGraph:
    """The graph on these variables alone, with any other `parts` in place of its own."""
    kept = set(names)
    for part in ("nodes", "hidden", "intervened", *ROLES):
        parts.setdefault(part, [name for name in getattr(graph, part) if name in kept])
    for part in ("directed", "bidirected", "cut", "cut_bidirected"):
        parts.setdefault(part, [edge for edge in getattr(graph, part) if kept.issuperset(edge)])
    return graph.replace(**parts)


def project(graph: AnyGraph, gone: Collection[str]) -> AnyGraph:
    """The graph on the other variables, with the same separations and effects among them."""
    if not gone:
        return graph
    children = graph.links.children
    # The kept variables that each variable stands for: itself, or those that it reaches through the others alone.
    stands_for: dict[str, list[str]] = {}
    for name in reversed(list(graph.position)):
        below = (end for child in children[name] for end in stands_for[child])
        stands_for[name] = list(dict.fromkeys(below)) if name in gone else [name]
    directed = [(parent, end) for parent, child in graph.directed if parent not in gone for end in stands_for[child]]
    roots = [name for name in graph.nodes if name in gone and not any(p in gone for p in graph.links.parents[name])]
    bidirected = [pair for name in roots for pair in combinations(stands_for[name], 2)]
    for first, second in graph.bidirected:
        bidirected += [(one, other) for one in stands_for[first] for other in stands_for[second] if one != other]
    return induced(graph, graph.nodes.difference(gone), directed=directed, bidirected=bidirected)
