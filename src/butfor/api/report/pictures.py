"""The report's pictures, as images that the page carries inside it."""

from __future__ import annotations

import base64
import io
import re
import warnings
from collections.abc import Callable, Collection
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from butfor.graphs import Graph
from butfor.results.labels import distinct

_UNFIT_FOR_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_PIXELS_PER_INCH = 96  # as CSS defines them
_MOST_UNGROUPED, _LEAST_GROUP = 14, 3  # variables that are readable one by one; grouping only two saves little
MOST_DRAWN = 400  # variables and arrows


class Image(NamedTuple):
    source: str
    width: int
    height: int


def image(draw: Callable[[], Figure]) -> Image:
    """As SVG whose words stay text. Inside an <img>, nothing in it can run or reach the page."""
    svg = io.StringIO()
    style = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "butfor", "text.usetex": False})
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # the browser's job
        figure = draw()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    encoded = base64.b64encode(_UNFIT_FOR_XML.sub(" ", svg.getvalue()).encode()).decode()
    width, height = figure.get_size_inches() * _PIXELS_PER_INCH
    return Image(f"data:image/svg+xml;base64,{encoded}", round(width), round(height))


def condensed(graph: Graph, kept: Collection[str]) -> tuple[Graph, dict[str, list[str]]]:
    """A large graph with one node for each set of variables that have the same arrows, and what those stand for."""
    alike: dict[tuple[frozenset[str], ...], list[str]] = {}
    for name in graph.observed if len(graph.nodes) > _MOST_UNGROUPED else ():
        if name not in kept and not graph.links.confounded[name]:
            alike.setdefault((frozenset(graph.parents([name])), frozenset(graph.children([name]))), []).append(name)
    sets = [names for names in alike.values() if len(names) >= _LEAST_GROUP]
    titles = distinct((f"{names[0]} and {len(names) - 1} more" for names in sets), graph.nodes)
    groups = dict(zip(titles, sets, strict=True))
    title = {name: name for name in graph.nodes} | {name: key for key, names in groups.items() for name in names}
    arrows = [(title[parent], title[child]) for parent, child in graph.directed]
    return graph.replace(nodes=list(dict.fromkeys(title.values())), directed=arrows), groups
