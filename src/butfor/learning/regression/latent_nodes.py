"""Matching a graph with a frame's columns: which variables are latent, and which are only misspelt."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence

from butfor.graphs import Graph
from butfor.graphs.graph_writer import spelled
from butfor.utils.errors import ButforError, listing

_NEAR = 0.66  # one wrong letter in three


def with_latent(graph: Graph, columns: Sequence[str], treatments: Sequence[str] = ()) -> tuple[Graph, list[str]]:
    """The graph with every variable that lacks a column marked as latent, and notes on what the marks mean."""
    needed = {*treatments, *graph.exposures, *graph.outcomes}
    if wrong := [name for name in graph.hidden if name in needed]:
        raise ButforError(f"{wrong[0]!r} is a treatment or an outcome, and is marked as hidden.", "Remove the mark.")
    absent = [name for name in graph.observed if name not in columns and name not in graph.selected]
    for name in absent:
        _refuse_misspelling(name, columns, name in needed)
    notes = _selection(graph, absent)
    graph = graph.replace(hidden=[*graph.hidden, *absent, *graph.selected])
    if len(graph.observed) < 2:
        raise ButforError(
            f"The data have no column for {listing(absent or graph.hidden)}, which leaves nothing to fit.",
            f"Columns bind by name. The columns are {listing(columns)}.",
        )
    if absent:
        notes.append(f"The data have no column for {listing(absent)}: treated as hidden.")
    if unused := [name for name in graph.hidden if name in columns and name not in graph.selected]:
        notes.append(f"The graph marks {listing(unused)} as latent, so the column of that name is not used.")
    return graph, notes


def _refuse_misspelling(name: str, columns: Sequence[str], is_needed: bool) -> None:
    """A misspelt confounder, taken as latent, would go unadjusted for."""
    near = sorted((column for column in columns if _likeness(name, column) >= _NEAR), key=lambda c: -_likeness(name, c))
    guess = f"Did you mean {' or '.join(map(repr, near[:3]))}?" if near else f"The columns are {listing(columns)}."
    if near or is_needed:
        marking = "" if is_needed else f" If it was not measured, say so in the graph: {spelled(name)} [hidden]"
        raise ButforError(f"The graph has {name!r}, for which the data have no column.", guess + marking)


def _likeness(name: str, column: str) -> float:
    words = [re.findall(r"[^\W_]+", text.casefold()) for text in (name, column)]
    first, second = ("".join(own) for own in words)
    is_part = min(len(first), len(second)) > 2 and (first in words[1] or second in words[0] or second.startswith(first))
    return max(
        difflib.SequenceMatcher(None, first, second).ratio(), _NEAR * (is_part or sorted(first) == sorted(second))
    )


def _selection(graph: Graph, absent: Sequence[str]) -> list[str]:
    """Selection on roots alone changes only their joint distribution, which is kept as it is in the rows."""
    links = graph.links
    for name in graph.selected:
        causes = links.parents[name]
        is_on_roots = not any(
            links.parents[c] or links.confounded[c] or c in graph.hidden or c in absent for c in causes
        )
        if not is_on_roots or links.confounded[name] or links.children[name]:
            raise ButforError(
                f"The graph says that the rows were selected by {name!r}, which can bias every mechanism fitted to "
                "them. It is handled only if it has no effects, and depends on measured variables that have no causes.",
                "Give rows that were not selected, or remove the mark if selection had no bearing on the outcome.",
            )
    selected = f"The rows were selected by {listing(graph.selected)}, so answers are for such units alone."
    return [selected] * bool(graph.selected)
