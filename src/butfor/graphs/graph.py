"""The graph that users hold."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from butfor.graphs import reading, writing
from butfor.graphs.diagram import Diagram, Pairs
from butfor.graphs.names import Names, OrderedSet, edge_list, name_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Graph(Diagram):
    """A causal graph, which cannot be changed.

    `text` holds arrows ("z -> x -> y; x <-> y"), dagitty or DOT, and the keywords add to it. A bidirected edge is
    a hidden common cause, and is listed with its ends in alphabetical order. `intervened`, `cut` and
    `cut_bidirected` record a surgery for drawings: no question reads them, and neither does `==`.
    """

    def __init__(
        self,
        text: str | None = None,
        *,
        nodes: Names = (),
        directed: Pairs = (),
        bidirected: Pairs = (),
        hidden: Names = (),
        intervened: Names = (),
        cut: Pairs = (),
        cut_bidirected: Pairs = (),
    ) -> None:
        written = {} if text is None else reading.read(text)
        super().__init__(
            nodes=written.get("nodes", []) + name_list(nodes),
            directed=written.get("directed", []) + edge_list(directed),
            bidirected=written.get("bidirected", []) + edge_list(bidirected),
            hidden=written.get("hidden", []) + name_list(hidden),
            intervened=written.get("intervened", []) + name_list(intervened),
            cut=written.get("cut", []) + edge_list(cut),
            cut_bidirected=written.get("cut_bidirected", []) + edge_list(cut_bidirected),
        )

    def __str__(self) -> str:
        return "; ".join(writing.statements(self))

    def __repr__(self) -> str:
        return f"Graph({str(self)!r})"

    def parents(self, name: Names) -> OrderedSet[str]:
        return self.in_order({parent for child in self.known(name) for parent in self.parents_of[child]})

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draws the graph, and saves it if `path` names a .png, .svg or .pdf file."""
        from butfor.graphs.drawing import draw

        return draw(self, path)
