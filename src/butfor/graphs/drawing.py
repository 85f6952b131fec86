"""Draws a graph with Matplotlib. One unit of the axes is one point, so text and shapes agree at any size."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import matplotlib
import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Patch, Polygon
from matplotlib.textpath import text_to_path
from scipy.interpolate import PchipInterpolator

from butfor.graphs.diagram import Diagram
from butfor.graphs.layout import LayeredLayout, layout, require_drawable
from butfor.graphs.names import Edge
from butfor.results.plots.picture import Picture

MOST_VARIABLES, MOST_EDGES = 1500, 3000  # the layout solves linear programs that grow with both

_MOST_PIXELS_ACROSS = 6000  # a larger drawing gets fewer dots per inch, so that its bitmap stays under 150 MB
_FONT, HEIGHT, _MARGIN, _HEAD = 11.0, 26.0, 10.0, 8.0  # points
_INK, _RED = "#2b3440", "#c8402f"
LABEL_STYLE: dict[str, Any] = {"size": _FONT, "color": _INK, "ha": "center", "va": "center_baseline", "zorder": 4}
_VARIABLE_STYLES: dict[str, dict[str, Any]] = {
    "observed": {"facecolor": "#e3edf8", "edgecolor": "#3f6b9c"},
    "latent": {"facecolor": "white", "edgecolor": "#7a828c", "linestyle": (0, (3, 2))},
    "intervened": {"facecolor": "#fde3bd", "edgecolor": "#c77400"},
}
_EDGE_STYLES: dict[str, dict[str, Any]] = {
    "cause": {"color": _INK},
    "confounding": {"color": "#6b737d", "linestyle": (0, (4, 2.5))},
    "cut": {"color": _RED, "linestyle": (0, (1, 2)), "marker": "x", "markersize": 7, "markeredgewidth": 1.6},
}


def draw(graph: Diagram, path: str | os.PathLike[str] | None, undirected: Sequence[Edge] = ()) -> Picture:
    """The figure, saved if there is a path. Edges that are listed in `undirected` get no arrowhead."""
    require_drawable(len(graph.nodes), MOST_VARIABLES, "variables")
    require_drawable(len(graph.directed) + len(graph.bidirected), MOST_EDGES, "edges")
    labels = {name: printable(name) for name in graph.nodes}
    widths = {name: max(HEIGHT, text_width(label) + 16) for name, label in labels.items()}
    layered = _acyclic_edges(graph)
    placed = layout(widths, layered, [*graph.bidirected, *graph.cut_bidirected])
    heights = _layer_heights(placed)
    centres = {name: np.array([x, heights[layer]]) for name, (x, layer) in placed.centres.items()}
    boxes = np.array([[*centres[name], widths[name] / 2] for name in graph.nodes]).reshape(-1, 3)

    figure = Picture(facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
    curves = [np.zeros((0, 2))]
    straight, headless = set(layered), {frozenset(edge) for edge in undirected}
    for pairs, style, heads in (
        (graph.directed, "cause", 1),
        (graph.cut, "cut", 1),
        (graph.bidirected, "confounding", 2),
        (graph.cut_bidirected, "cut", 2),
    ):
        for edge in pairs:
            ends = np.array([[*centres[name], widths[name] / 2] for name in edge])
            if heads == 1 and edge in straight:
                curve = _through(np.array([(x, heights[layer]) for x, layer in placed.routes[edge]]), ends[:, 2])
            else:
                curve = arc(ends, boxes, np.concatenate(curves)[::4])
            curve = curve[(clearance(curve, ends) > 2).all(axis=1)]
            draw_edge(axes, curve, _EDGE_STYLES[style], 0 if frozenset(edge) in headless else heads)
            curves.append(curve)

    _draw_variables(axes, graph, labels, boxes)
    half_sizes = np.c_[boxes[:, 2], np.full(len(boxes), HEIGHT / 2)]
    frame(figure, axes, np.vstack([*curves, boxes[:, :2] - half_sizes, boxes[:, :2] + half_sizes]), legend_keys(graph))
    return saved(figure, path)


def saved(figure: Picture, path: str | os.PathLike[str] | None) -> Picture:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "butfor"}):
        return figure.saved(path, dpi=figure.dpi * 1.5)


def printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in name)


def text_width(text: str) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=_FONT), ismath=False)[0]


def _acyclic_edges(graph: Diagram) -> list[Edge]:
    """The edges that point down. A policy can run against an edge that was cut, and that one is left out."""
    dag = nx.DiGraph()
    dag.add_nodes_from(graph.nodes)
    dag.add_edges_from(graph.directed)
    for parent, child in graph.cut:
        if not nx.has_path(dag, child, parent):
            dag.add_edge(parent, child)
    return list(dag.edges)


def _layer_heights(placed: LayeredLayout) -> np.ndarray:
    """Layers are further apart where a shallow edge would otherwise graze the variables beside its ends."""
    runs = np.zeros(max((layer for _, layer in placed.centres.values()), default=0))
    for route in placed.routes.values():
        for (start, layer), (end, _) in pairwise(route):
            runs[layer] = max(runs[layer], abs(end - start))
    return -np.r_[0, np.cumsum(np.clip(30 + runs / 4, 62, 220))]


def _through(route: np.ndarray, half_widths: np.ndarray) -> np.ndarray:
    """A smooth curve through one point in each layer, which does not swing wide of them."""
    room = half_widths - HEIGHT / 2
    lean = route[[1, -2]] - route[[0, -1]]  # each end aims at the near side of its box, so arrowheads spread out
    route[[0, -1]] += np.c_[np.clip(lean[:, 0] / 6, -room, room), np.sign(lean[:, 1]) * 3]
    along = np.r_[0, np.cumsum(np.hypot(*np.diff(route, axis=0).T))]
    layers = np.arange(len(route))
    return PchipInterpolator(layers, route)(np.interp(np.arange(0, along[-1], 1.0), along, layers))


def clearance(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """How far each point is from the outline of each box, a row of (x, y, half width)."""
    offset = np.abs(points[:, None] - boxes[:, :2])
    rounding = HEIGHT / 3  # between the round and the square outline
    across = np.maximum(offset[..., 0] - boxes[:, 2] + rounding, 0)
    return np.hypot(across, np.maximum(offset[..., 1] - HEIGHT / 2 + rounding, 0)) - rounding


def arc(ends: np.ndarray, boxes: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Of several bows between two boxes, the one that keeps clearest of the other boxes and of earlier edges."""
    start, end = ends[:, :2]
    length = float(np.hypot(*(end - start)))
    normal = np.array([start[1] - end[1], end[0] - start[0]]) / length
    normal *= 1 if (normal[1], normal[0]) > (0, 0) else -1
    drawn = drawn[:: len(drawn) // 2000 + 1]

    def bow(depth: float, count: int) -> np.ndarray:
        along = np.linspace(0, 1, count)[:, None]
        return start + along * (end - start) + 4 * along * (1 - along) * depth * normal

    def cost(depth: float) -> float:
        points = bow(depth, 50)
        points = points[(clearance(points, ends) > 6).all(axis=1)]
        crowding = np.linalg.norm(points[:, None] - drawn, axis=2).min(axis=1, initial=np.inf) < 7
        return 10 * (clearance(points, boxes) < 6).sum() + crowding.sum() + abs(abs(depth) - length / 6) / 12

    depths = [side * (length / 40 + extra) for extra in (20, 30, 42, 56, 75, 100, 135) for side in (1, -1)]
    return bow(min(depths, key=cost), int(2 * length) + 100)


def draw_edge(axes: Axes, curve: np.ndarray, style: dict[str, Any], heads: int) -> None:
    for _ in range(heads):
        tip = curve[-1]
        curve = curve[: max(2, int((np.hypot(*(curve - tip).T) > _HEAD).sum()))]
        base = curve[-1]
        side = 0.38 * np.array([base[1] - tip[1], tip[0] - base[0]])
        axes.add_artist(Polygon([tip, base + side, base - side], facecolor=style["color"], linewidth=0))
        curve = curve[::-1]
    axes.add_artist(Line2D(*curve.T, linewidth=1.2, markevery=[len(curve) // 2], **style))


def _kind(graph: Diagram, name: str) -> str:
    return "intervened" if name in graph.intervened else "latent" if name in graph.hidden else "observed"


def _draw_variables(axes: Axes, graph: Diagram, labels: dict[str, str], boxes: np.ndarray) -> None:
    for name, (x, y, half_width) in zip(graph.nodes, boxes, strict=True):
        kind, corner = _kind(graph, name), (x - half_width, y - HEIGHT / 2)
        shape = f"round,pad=0,rounding_size={3 if kind == 'intervened' else HEIGHT / 2}"
        axes.add_artist(FancyBboxPatch(corner, 2 * half_width, HEIGHT, shape, zorder=3, **_VARIABLE_STYLES[kind]))
        axes.text(x, y, labels[name], parse_math=False, usetex=False, **LABEL_STYLE)


def legend_keys(graph: Diagram) -> list[Patch | Line2D]:
    """A plain graph needs no legend."""
    kinds = {_kind(graph, name) for name in graph.nodes} if graph.hidden or graph.intervened else set()
    edges = {"confounding": graph.bidirected, "cut": graph.cut | graph.cut_bidirected}
    return [
        *(Patch(label=kind, **style) for kind, style in _VARIABLE_STYLES.items() if kind in kinds),
        *(Line2D([], [], label=kind, linewidth=1.2, **_EDGE_STYLES[kind]) for kind in edges if edges[kind]),
    ]


def frame(figure: Figure, axes: Axes, points: np.ndarray, keys: list[Patch | Line2D]) -> None:
    points = points if len(points) else np.zeros((1, 2))
    low, high = points.min(axis=0) - _MARGIN, points.max(axis=0) + _MARGIN
    if keys:
        columns = len(keys) if high[0] - low[0] > 85 * len(keys) else min(len(keys), 2)
        spare = max(0, 92 * columns - (high[0] - low[0])) / 2
        low -= [spare, 8 + 13 * -(-len(keys) // columns)]
        high[0] += spare
        axes.legend(handles=keys, loc="lower center", ncols=columns, frameon=False, fontsize=8, labelcolor=_INK)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    inches = (high - low) / 72
    figure.set_size_inches(*inches)
    figure.set_dpi(min(110, _MOST_PIXELS_ACROSS / inches.max()))
