"""Choosing the order of elimination, which tells the cost before any work is done."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from butfor.terms.tabulation import Scope

_WORTH_IMPROVING = 300_000  # cells of work, above which a slower search pays


@dataclass(frozen=True)
class Plan:
    order: list[int]
    largest: int  # cells in any one step
    work: int  # cells in all


def plan(scopes: Iterable[Scope], sizes: Sequence[int], kept: Scope, links: dict[int, Scope]) -> Plan:
    """`links` maps each variable that is a function of others to those others."""
    graph: dict[int, set[int]] = {}
    for scope in scopes:
        for variable in scope:
            graph.setdefault(variable, set()).update(scope)
    for variable, neighbours in graph.items():
        neighbours.discard(variable)

    def table_size(variable: int, graph: dict[int, set[int]]) -> int:
        return math.prod([sizes[neighbour] for neighbour in graph[variable]])

    def fill(variable: int, graph: dict[int, set[int]]) -> int:
        around = graph[variable]
        if len(around) > 60:
            return 1 << 62
        return sum([sizes[a] * sum([sizes[b] for b in around - graph[a] if b != a]) for a in around])

    best = _greedy(graph, sizes, kept, links, table_size, local=True)
    if links and best.work > _WORTH_IMPROVING:
        best = min(best, _greedy(graph, sizes, kept, links, table_size, local=True, links_first=True), key=_work)
    if best.work > _WORTH_IMPROVING:
        best = min(best, _greedy(graph, sizes, kept, links, fill, local=False), key=_work)
    return best


def _work(found: Plan) -> int:
    return found.work


def _greedy(
    start: dict[int, set[int]],
    sizes: Sequence[int],
    kept: Scope,
    links: dict[int, Scope],
    cost: Callable[[int, dict[int, set[int]]], int],
    local: bool,
    links_first: bool = False,
) -> Plan:
    """`local` says that a variable's cost changes only when its own neighbours do.

    With `links_first` each function goes before its inputs, so that it is looked up and never spelt out as a table.
    """
    graph = {variable: set(neighbours) for variable, neighbours in start.items()}
    crowded = 64  # a hub is not worth pricing again for each neighbour that it loses
    readers = Counter(parent for link in links if links_first and link not in kept for parent in links[link])

    def price(variable: int) -> int:
        if readers[variable] > 0:
            return 1 << 300
        if variable in readers and variable not in links:
            return 0  # released inputs would otherwise pile up
        return cost(variable, graph) if len(graph[variable]) <= crowded else 1 << 200

    costs = {variable: price(variable) for variable in graph if variable not in kept}
    heap = [(value, variable) for variable, value in costs.items()]
    heapq.heapify(heap)
    order: list[int] = []
    largest = work = math.prod([sizes[variable] for variable in kept])
    while heap:
        value, variable = heapq.heappop(heap)
        if costs.get(variable) != value:
            continue
        del costs[variable]
        around = graph.pop(variable)
        is_gather = variable in links and all(parent in graph for parent in links[variable])
        cells = math.prod([sizes[neighbour] for neighbour in around]) * (1 if is_gather else sizes[variable])
        order.append(variable)
        if links_first:
            readers.subtract(links.get(variable, ()))
        largest, work = max(largest, cells), work + cells
        if cells > 1 << 80:  # no order will save it
            break
        for neighbour in around:
            graph[neighbour] |= around
            graph[neighbour] -= {neighbour, variable}
        changed = around if local else around.union(*[graph[n] for n in around if len(graph[n]) <= crowded])
        for other in changed:
            if other in costs and (new := price(other)) != costs[other]:
                costs[other] = new
                heapq.heappush(heap, (new, other))
    return Plan(order, largest, work)
