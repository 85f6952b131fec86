"""Plate notation: a model's graph inside a box that stands for its units, with their shared parameters outside."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.patches import FancyBboxPatch

from butfor.graphs import drawing
from butfor.graphs.diagram import Diagram
from butfor.graphs.drawing import HEIGHT, LABEL_STYLE
from butfor.results.plots.picture import Picture

_PADDING, _GAP, _LONGEST_LABEL = 16.0, 46.0, 30  # points, points and characters
_COLOUR = "#5b8a54"


def draw_plate(
    graph: Diagram, readers: Mapping[str, Sequence[str]], caption: str, path: str | os.PathLike[str] | None
) -> Picture:
    """`readers` maps each parameter, causes first, to the variables and parameters that read it."""
    figure = drawing.draw(graph, None)
    (axes,) = figure.axes
    boxes = {name: _box(*text.get_position(), name) for name, text in zip(graph.nodes, axes.texts, strict=True)}
    points = [
        np.zeros((int(not boxes), 2)),
        *(line.get_xydata() for line in axes.lines),
        *map(_corners, boxes.values()),
    ]
    low, high = np.vstack(points).min(axis=0) - _PADDING, np.vstack(points).max(axis=0) + _PADDING
    low -= [max(0, drawing.text_width(caption) + _PADDING - (high - low)[0]), 12]
    outline: dict[str, Any] = {"facecolor": "#f7f8fa", "edgecolor": "#9aa2ad", "zorder": 0}
    axes.add_artist(FancyBboxPatch(low, high[0] - low[0], high[1] - low[1], "round,pad=0,rounding_size=8", **outline))
    axes.text(high[0] - 8, low[1] + 7, caption, size=9, color="#6b737d", ha="right")
    points += [low[None], high[None]]

    cards = _cards(readers)
    left = low[0]
    for column in _columns(cards, readers):
        labels = {card: _label(card) for card in column}
        wanted = [np.mean([boxes[name][1] for name in readers[card[0]]] or [high[1] - HEIGHT]) for card in column]
        right = left - _GAP / 2 if left == low[0] else left - _GAP
        for card, y in zip(column, _spaced(np.array(wanted)), strict=True):
            box = _box(0, y, labels[card])
            box[0] = right - box[2]
            boxes |= dict.fromkeys(card, box)
            style: dict[str, Any] = {"facecolor": "#e6f2e1", "edgecolor": _COLOUR, "zorder": 3}
            axes.add_artist(
                FancyBboxPatch(_corners(box)[0], 2 * box[2], HEIGHT, "round,pad=0,rounding_size=6", **style)
            )
            axes.text(box[0], y, labels[card], parse_math=False, usetex=False, **LABEL_STYLE)
            points.append(_corners(box))
            left = min(left, box[0] - box[2])
    every = np.array(list(boxes.values()))
    for card in cards:
        for end in {tuple(boxes[name]): None for name in readers[card[0]]}:
            ends = np.array([boxes[card[0]], end])
            curve = np.linspace(ends[0, :2], ends[1, :2], 1000)
            curve = curve[(drawing.clearance(curve, ends) > 2).all(axis=1)]
            if (drawing.clearance(curve, every) < 1).any():
                curve = drawing.arc(ends, every, np.vstack(points)[::4])
                curve = curve[(drawing.clearance(curve, ends) > 2).all(axis=1)]
            drawing.draw_edge(axes, curve, {"color": _COLOUR}, 1)
            points.append(curve)
    drawing.frame(figure, axes, np.vstack(points), drawing.legend_keys(graph))
    return drawing.saved(figure, path)


def _box(x: float, y: float, label: str) -> np.ndarray:
    return np.array([x, y, max(HEIGHT, drawing.text_width(label) + 16) / 2])


def _corners(box: np.ndarray) -> np.ndarray:
    return box[:2] + np.array([[-1], [1]]) * [box[2], HEIGHT / 2]


def _cards(readers: Mapping[str, Sequence[str]]) -> list[tuple[str, ...]]:
    """Parameters with the same readers share a card, unless they have parameters of their own."""
    nested = {name for names in readers.values() for name in names}
    groups: dict[object, list[str]] = {}
    for name, names in readers.items():
        groups.setdefault(name if name in nested else frozenset(names), []).append(name)
    return [tuple(names) for names in groups.values()]


def _columns(cards: list[tuple[str, ...]], readers: Mapping[str, Sequence[str]]) -> list[list[tuple[str, ...]]]:
    """From the box outward: each card is further out than those that read it."""
    depth: dict[str, int] = {}
    for name in reversed(list(readers)):
        depth[name] = max((depth.get(reader, -1) + 1 for reader in readers[name]), default=0)
    return [[card for card in cards if depth[card[0]] == level] for level in sorted(set(depth.values()))]


def _label(card: tuple[str, ...]) -> str:
    names = [drawing.printable(name) for name in card]
    count = max(1, int((np.cumsum([len(name) + 2 for name in names]) <= _LONGEST_LABEL).sum()))
    return ", ".join(names[:count]) + (f" and {len(names) - count} more" if count < len(names) else "")


def _spaced(wanted: np.ndarray) -> np.ndarray:
    """Heights near the wanted ones, in the same order, that leave room for each card."""
    order, steps = np.argsort(wanted), (HEIGHT + 10) * np.arange(len(wanted))
    heights = np.empty(len(wanted))
    heights[order] = np.maximum.accumulate(wanted[order] - steps) + steps
    return heights - (heights - wanted).mean()
