"""The arguments of `from_graph`, checked and put to use."""

from __future__ import annotations

import os
from typing import Any

from butfor.core.data.posterior import Posterior
from butfor.graphs import Graph
from butfor.inference.options import whole_number
from butfor.io.tables.frames import open_frame
from butfor.learning.regression.factorization import Factorisation
from butfor.learning.regression.fitted_scm import Regressed
from butfor.learning.regression.fitter import Fitter
from butfor.learning.regression.grouping import group_column, grouping, with_group
from butfor.learning.regression.kinds import by_variable, read_columns, read_sample
from butfor.learning.regression.latent_nodes import with_latent
from butfor.utils.errors import ButforError


def fit_graph(
    source: Any, data: Any, treatment: Any, kinds: Any, formulas: Any, group: Any, seed: int
) -> tuple[Regressed, Posterior]:
    graph = read_graph(source)
    if isinstance(data, str | os.PathLike):
        data = read_columns(data, list(graph.observed), kinds)
    treatments = graph.known([] if treatment is None else treatment) or list(graph.exposures)
    data = open_frame(data)
    grouped = group_column(group, data)
    data = data.spelt_as([*graph.observed, *grouped], graph.nodes)
    unused = [name for name in data.names if name not in graph.nodes]
    graph, notes = with_latent(graph, data.names, treatments)
    graph = graph.hide()
    names = list(graph.position)
    formulas = by_variable("formulas", formulas, names)
    if roots := [name for name in formulas if not graph.parents(name)]:
        raise ButforError(f"{roots[0]!r} has a formula and no parents.", "Draw its arrows, or drop the formula.")
    labelled = [name for name in grouped if name in names and not graph.parents(name)]
    kinds = by_variable("kinds", kinds, names) | dict.fromkeys(labelled, "labelled")
    outcomes = [name for name in names if not graph.links.children[name]]
    sample, seed = read_sample(data, names, kinds, outcomes), whole_number("seed", seed, 0)
    groups, confounded, told = grouping(graph, sample, treatments, data, group, unused)
    if confounded:
        graph, treatments = with_group(graph, group, confounded), treatments or list(confounded)
        formulas = {
            name: _with_levels(text, group) if group in graph.parents(name) else text for name, text in formulas.items()
        }
        sample = read_sample(data, list(graph.position), kinds | {group: "labelled"}, outcomes)
    return Fitter(sample, graph, treatments, formulas, seed, [*notes, *told], groups).fit_factors(Factorisation(graph))


def _with_levels(formula: Any, column: str) -> Any:
    return f"{formula} + `{column}`" if isinstance(formula, str) else formula


def read_graph(source: Any) -> Graph:
    """A graph, the file that holds one, or whatever `Graph` takes."""
    is_path = isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.isfile(source))
    graph = source if isinstance(source, Graph) else Graph.read(source) if is_path else Graph(source)
    if not graph.directed and not graph.bidirected:
        raise ButforError("The graph has no arrows.", 'Write them as in "x -> y", or name a file that exists.')
    return graph
