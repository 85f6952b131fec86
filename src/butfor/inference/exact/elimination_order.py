"""Chooses an elimination order, which gives the cost of the elimination before any of it is done.

The search is greedy, by the min-weight, min-fill and weighted min-fill heuristics (Koller and Friedman, 2009), with
randomised restarts if the elimination is costly.
"""

from __future__ import annotations

import functools
import heapq
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from butfor.core.terms.tabulation import Scope

Graph: TypeAlias = dict[int, set[int]]
_SEARCH_COST = 20_000  # of one search for each variable, as the cells that could be multiplied in that time
_MOST_SEARCHES = 12  # all but two of them only shake the costs of those two at random
_CHEAP = 4  # neighbours
_PASSED_OVER = 1 << 200  # a price above that of any step that could be carried out
_HOPELESS = 10**14  # cells
_CROWDED = 64  # neighbours; a hub is not worth pricing again for each one that it loses


@dataclass(frozen=True)
class EliminationPlan:
    order: list[int]
    step: int  # the most cells in any one step
    work: int  # cells in all
    result: int  # cells over the kept variables

    @property
    def largest(self) -> int:
        return max(self.step, self.result)


def plan(
    scopes: Iterable[Scope],
    sizes: Sequence[int],
    kept: Scope,
    links: Mapping[int, Scope],
    most_searches: int = _MOST_SEARCHES,
    repeats: int = 1,
) -> EliminationPlan:
    """An order for all but the kept variables. `links` maps each variable that is a function of others to those.

    The search takes a fraction of the time that its result will, if that is used `repeats` times.
    """
    distinct = frozenset(scopes)
    own = tuple([(variable, sizes[variable]) for variable in sorted(set(kept).union(*distinct))])
    return _search(distinct, own, kept, tuple(links.items()), most_searches, repeats)


@functools.lru_cache(maxsize=256)
def _search(
    scopes: frozenset[Scope],
    own: tuple[tuple[int, int], ...],
    kept: Scope,
    functions: tuple[tuple[int, Scope], ...],
    most_searches: int,
    repeats: int,
) -> EliminationPlan:
    sizes, links = dict(own), dict(functions)
    graph: Graph = {variable: set() for variable in sizes}
    for scope in scopes:
        for variable in scope:
            graph[variable].update(scope)
    for variable, neighbours in graph.items():
        neighbours.discard(variable)
    size_of = sizes.__getitem__

    def table_size(variable: int, graph: Graph) -> float:
        return math.prod(map(size_of, graph[variable]))

    def weighted_fill(variable: int, graph: Graph) -> float:
        around = graph[variable]
        return sum([sizes[a] * (sum(map(size_of, around - graph[a])) - sizes[a]) for a in around])

    def fill(variable: int, graph: Graph) -> float:
        around = graph[variable]
        return sum([len(around - graph[a]) for a in around]) - len(around)

    def shaken(cost: Callable[[int, Graph], float], seed: int) -> Callable[[int, Graph], float]:
        draw = random.Random(seed).random
        weights = {variable: 1 + draw() for variable in graph}
        return lambda variable, graph: cost(variable, graph) * weights[variable]

    def search(cost: Callable[[int, Graph], float], links_first: bool = False) -> EliminationPlan:
        return _greedy(graph, sizes, set(kept), links, cost, cost is table_size, links_first)

    best = search(table_size)
    if links and best.work > _SEARCH_COST * min(len(graph), 15):
        best = min(best, search(table_size, links_first=True), key=_work)
    for attempt in range(most_searches):
        if best.work * repeats < _SEARCH_COST * len(graph) * (1 + attempt) ** 2 or (attempt and best.work > _HOPELESS):
            break
        cost = fill if attempt % 2 else weighted_fill
        best = min(best, search(cost if attempt < 2 else shaken(cost, attempt)), key=_work)
    return best


def _work(found: EliminationPlan) -> int:
    return found.work


def _greedy(
    start: Graph,
    sizes: dict[int, int],
    kept: set[int],
    links: dict[int, Scope],
    cost: Callable[[int, Graph], float],
    local: bool,
    links_first: bool,
) -> EliminationPlan:
    """`local` says that a variable's cost changes only when its own neighbours do.

    With `links_first` each function goes before its inputs, so that it is looked up and never spelt out as a table.
    """
    graph = {variable: set(neighbours) for variable, neighbours in start.items()}
    readers = Counter(parent for link in links if links_first and link not in kept for parent in links[link])

    def price(variable: int) -> float:
        if variable in readers:
            if readers[variable] > 0:
                return 1 << 300
            if variable not in links:
                return 0  # released inputs would otherwise pile up
        return cost(variable, graph) if len(graph[variable]) <= _CROWDED else _PASSED_OVER

    costs = {variable: price(variable) for variable in graph if variable not in kept}
    heap = [(value, variable) for variable, value in costs.items()]
    heapq.heapify(heap)
    order: list[int] = []
    stale: set[int] = set()
    largest = work = 0
    while heap:
        value, variable = heapq.heappop(heap)
        if costs.get(variable) != value:
            continue
        if variable in stale:
            stale.remove(variable)
            costs[variable] = price(variable)
            heapq.heappush(heap, (costs[variable], variable))
            continue
        del costs[variable]
        around = graph.pop(variable)
        is_gather = variable in links and all(parent in graph for parent in links[variable])
        cells = math.prod(map(sizes.__getitem__, around), start=1 if is_gather else sizes[variable])
        order.append(variable)
        if links_first:
            readers.subtract(links.get(variable, ()))
        largest, work = max(largest, cells), work + cells
        if cells > 1 << 80:  # no order will save it
            order += costs
            break
        near: set[int] = set()
        for neighbour in around:
            own = graph[neighbour]
            before = len(own)
            own |= around
            own.discard(neighbour)
            own.discard(variable)
            if not local and before <= len(own) <= _CROWDED:  # it has new neighbours
                near |= own
        for other in around.union([other for other in near - around if len(graph[other] & around) > 1]):
            if other not in costs:
                continue
            # A costly price that is far from the lowest is only lowered, and worked out when its turn comes.
            if not local and _CHEAP < len(graph[other]) <= _CROWDED and 4 * value < costs[other] < _PASSED_OVER:
                stale.add(other)
                new = costs[other] * (0.6 if other in around else 0.9)
            else:
                stale.discard(other)
                new = price(other)
            if new != costs[other]:
                costs[other] = new
                heapq.heappush(heap, (new, other))
    return EliminationPlan(order, largest, work, math.prod([sizes[variable] for variable in kept]))
