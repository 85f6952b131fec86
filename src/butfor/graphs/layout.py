"""Layered graph layout (Sugiyama, Tagawa and Toda, 1981).

Its steps are to choose layers, to order each so as to avoid crossings, and to straighten edges. The first and last are
the same linear program (Gansner and others, 1993).
"""

from __future__ import annotations

import random
from bisect import bisect_right, insort
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array, eye_array, hstack, vstack

from butfor.graphs.names import Edge
from butfor.utils.errors import ButforError

_NODE_GAP, _EDGE_GAP = 20.0, 13.0  # points
_MOST_BENDS = 20_000  # each is one more vertex to order, and to place by linear programs
_ORDERING_EFFORT = 6000  # restarts times vertices

Layers = list[list[int]]


class LayeredLayout(NamedTuple):
    """Points are (x in points, layer). An edge's route has one point in each layer that it meets."""

    centres: dict[str, tuple[float, int]]
    routes: dict[Edge, list[tuple[float, int]]]


def layout(widths: Mapping[str, float], edges: Sequence[Edge], affinities: Sequence[Edge] = ()) -> LayeredLayout:
    """Places variables of the given widths so that the acyclic `edges` point down, and `affinities` stay close."""
    index = {name: number for number, name in enumerate(widths)}
    pairs = [(index[first], index[second]) for first, second in edges]
    near = [(index[first], index[second], 0.3) for first, second in affinities]
    heights = _closest(len(index), [(*pair, 1.0) for pair in pairs] + near, [(*pair, 1.0) for pair in pairs])
    layer_of = [round(height) for height in heights]
    require_drawable(sum(layer_of[bottom] - layer_of[top] - 1 for top, bottom in pairs), _MOST_BENDS, "bends in edges")

    chains = []  # a long edge has a vertex of its own in each layer that it crosses
    for top, bottom in pairs:
        crossed = range(layer_of[top] + 1, layer_of[bottom])
        chains.append([top, *range(len(layer_of), len(layer_of) + len(crossed)), bottom])
        layer_of += crossed
    links = [link for chain in chains for link in pairwise(chain)]
    layers = _ordered(layer_of, links, [(first, second) for first, second, _ in near])

    room = [width + _NODE_GAP for width in widths.values()] + [_EDGE_GAP] * (len(layer_of) - len(index))
    apart = [(left, right, (room[left] + room[right]) / 2) for layer in layers for left, right in pairwise(layer)]
    pulls = [(*link, (1.0, 1.0, 4.0)[sum(end >= len(index) for end in link)]) for link in links] + near
    # The optimum is seldom unique. The mean of the leftmost and the rightmost is optimal too, and is balanced.
    mirrored = [(right, left, gap) for left, right, gap in apart]
    xs = (_closest(len(layer_of), pulls, apart) - _closest(len(layer_of), pulls, mirrored)) / 2
    points = list(zip(xs.tolist(), layer_of, strict=True))
    routes = {edge: [points[vertex] for vertex in chain] for edge, chain in zip(edges, chains, strict=True)}
    return LayeredLayout({name: points[number] for name, number in index.items()}, routes)


def require_drawable(count: int, most: int, things: str) -> None:
    if count > most:
        raise ButforError(
            f"A drawing holds at most {most:,} {things}, and this one would have {count:,}.",
            "hide() some variables, or give to_dot() to Graphviz.",
        )


def _closest(count: int, pulls: list[tuple[int, int, float]], gaps: list[tuple[int, int, float]]) -> np.ndarray:
    """The least x >= 0 that minimises the sum of weight * |x[a] - x[b]| over pulls, with x[b] - x[a] >= each gap."""

    def differences(rows: list[tuple[int, int, float]]) -> coo_array:
        columns = np.array([row[:2] for row in rows], dtype=int).ravel()
        entries = np.tile([1.0, -1.0], len(rows)), (np.repeat(np.arange(len(rows)), 2), columns)
        return coo_array(entries, shape=(len(rows), count))

    if not gaps:
        return np.zeros(count)
    stretch, slack = differences(pulls), -eye_array(len(pulls))
    spacing = hstack([differences(gaps), coo_array((len(gaps), len(pulls)))])
    return linprog(
        np.r_[np.full(count, 0.01 / count), [weight for *_, weight in pulls]],
        A_ub=vstack([hstack([stretch, slack]), hstack([-stretch, slack]), spacing]),
        b_ub=np.r_[np.zeros(2 * len(pulls)), [-gap for *_, gap in gaps]],
    ).x[:count]


def _ordered(layer_of: list[int], links: list[tuple[int, int]], near: list[tuple[int, int]]) -> Layers:
    above: Layers = [[] for _ in layer_of]
    below: Layers = [[] for _ in layer_of]
    for top, bottom in links:
        above[bottom].append(top)
        below[top].append(bottom)
    whole = nx.empty_graph(len(layer_of))
    whole.add_edges_from(links + near)
    layers: Layers = [[] for _ in range(max(layer_of, default=0) + 1)]
    for component in nx.connected_components(whole):
        own: Layers = [[] for _ in layers]
        for vertex in nx.dfs_preorder_nodes(whole, min(component)):
            own[layer_of[vertex]].append(vertex)
        restarts = min(40, _ORDERING_EFFORT // len(layer_of) + 1)
        for layer, part in zip(layers, _untangled(own, above, below, restarts), strict=True):
            layer += part
    return layers


def _untangled(layers: Layers, above: Layers, below: Layers, restarts: int) -> Layers:
    """Sweeps up and down, moving each vertex towards its neighbours, from several seeded starts."""
    shuffle = random.Random(0).shuffle
    place = {vertex: spot for layer in layers for spot, vertex in enumerate(layer)}
    best, fewest = [list(layer) for layer in layers], _crossings(layers, below, place)
    for _ in range(restarts):
        for sweep in range(8):
            if fewest == 0:
                return best
            fixed, sequence = (below, layers[::-1]) if sweep % 2 else (above, layers)
            for layer in sequence:
                movable = [vertex for vertex in layer if fixed[vertex]]
                moved = iter(sorted(movable, key=lambda vertex: fmean([place[other] for other in fixed[vertex]])))
                layer[:] = [next(moved) if fixed[vertex] else vertex for vertex in layer]
                place.update((vertex, spot) for spot, vertex in enumerate(layer))
            if sweep >= 2:
                for layer in sequence:
                    _swap_neighbours(layer, above, below, place)
            if (crossings := _crossings(layers, below, place)) < fewest:
                best, fewest = [list(layer) for layer in layers], crossings
        for layer in layers:
            shuffle(layer)
            place.update((vertex, spot) for spot, vertex in enumerate(layer))
    return best


def _swap_neighbours(layer: list[int], above: Layers, below: Layers, place: dict[int, int]) -> None:
    for spot in (*range(len(layer) - 1), *reversed(range(len(layer) - 2))):
        left, right = layer[spot : spot + 2]
        gain = sum(
            (place[mine] > place[yours]) - (place[mine] < place[yours])
            for side in (above, below)
            for mine in side[left]
            for yours in side[right]
        )
        if gain > 0:
            layer[spot : spot + 2] = right, left
            place[left], place[right] = spot + 1, spot


def _crossings(layers: Layers, below: Layers, place: dict[int, int]) -> int:
    count = 0
    for layer in layers:
        ends: list[int] = []
        for vertex in layer:
            for end in sorted(place[other] for other in below[vertex]):
                count += len(ends) - bisect_right(ends, end)
                insort(ends, end)
    return count
