"""The arguments of `from_graph`, checked and put to use."""

from __future__ import annotations

import os
from typing import Any

from butfor.errors import ButforError, listing, suggest
from butfor.graphs import Graph
from butfor.posterior import Posterior
from butfor.questions.choosing import whole_number
from butfor.regressions.assembling import Regressed
from butfor.regressions.fitter import Fitter
from butfor.regressions.kinds import by_variable, read_sample
from butfor.rows.frames import open_frame


def fit_graph(
    source: Any, data: Any, treatment: Any, kinds: Any, formulas: Any, seed: int
) -> tuple[Regressed, Posterior]:
    graph, columns = read_graph(source), open_frame(data).names
    if absent := [name for name in graph.observed if name not in columns]:
        raise ButforError(
            f"The graph has {listing(absent)}, for which the data have no column.",
            suggest(absent[0], columns, "columns"),
        )
    if graph.hidden or graph.bidirected:
        raise ButforError("The graph has a hidden cause.", "Give a graph in which every cause has a column.")
    names = list(graph.position)
    treatments = graph.known([] if treatment is None else treatment) or list(graph.exposures)
    formulas = by_variable("formulas", formulas, names)
    if roots := [name for name in formulas if not graph.parents(name)]:
        raise ButforError(
            f"{roots[0]!r} has a formula and no parents.", "Draw its arrows, or let it keep its law in the rows."
        )
    fitter = Fitter(read_sample(data, names, kinds), graph, treatments, formulas, whole_number("seed", seed, 0))
    return fitter.fit({name: list(graph.parents(name)) for name in names})


def read_graph(source: Any) -> Graph:
    """A graph, the file that holds one, or whatever `Graph` takes."""
    is_path = isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.isfile(source))
    graph = source if isinstance(source, Graph) else Graph.read(source) if is_path else Graph(source)
    if not graph.directed and not graph.bidirected:
        raise ButforError("The graph has no arrows.", 'Write them as in "x -> y", or name a file that exists.')
    return graph
