"""Writes a graph as arrows, dagitty or DOT. Names are quoted, so they stay text in each."""

from __future__ import annotations

import re
from collections.abc import Callable
from urllib.parse import quote

from butfor.graphs.attributes import TRUE_NAME
from butfor.graphs.diagram import ROLES, Diagram

# dagitty has no escape for a control character, nor for a backslash that would be taken as the start of one.
_BEYOND_DAGITTY = re.compile(r'[\0-\x1f\x7f]|\\(?=["\\]|\Z)')


def quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def spelled(name: str) -> str:
    """A name as the arrow language writes it."""
    return name if re.fullmatch(r"\w[\w.]*", name) else quoted(name)


def statements(graph: Diagram, hidden: str = "hidden", spell: Callable[[str], str] = spelled) -> list[str]:
    edges = [
        f"{spell(first)} {arrow} {spell(second)}{mark}"
        for pairs, arrow, mark in (
            (graph.directed, "->", ""),
            (graph.bidirected, "<->", ""),
            (graph.cut, "->", " [cut]"),
            (graph.cut_bidirected, "<->", " [cut]"),
        )
        for first, second in pairs
    ]
    joined = {name for edge in (*graph.directed, *graph.bidirected, *graph.cut, *graph.cut_bidirected) for name in edge}
    variables = []
    for name in graph.nodes:
        marks = [hidden] * (name in graph.hidden) + ["intervened"] * (name in graph.intervened) + _roles(graph, name)
        if marks or name not in joined:
            variables.append(spell(name) + (f" [{', '.join(marks)}]" if marks else ""))
    return edges + variables


def _roles(graph: Diagram, name: str) -> list[str]:
    return [mark for part, mark in ROLES.items() if name in getattr(graph, part)]


def dagitty(graph: Diagram) -> str:
    """DAGitty has no notion of an intervention, and would take a cut edge for a real one."""
    plain = graph.replace(intervened=(), cut=(), cut_bidirected=())
    spellings, renamings, taken = {}, [], set(graph.nodes)
    for index, name in enumerate(graph.nodes):
        if name in ("graph", "node") or _BEYOND_DAGITTY.search(name):
            stand_in = re.sub(r"\W", "_", f"{name}_{index}")
            while stand_in in taken:
                stand_in += "_"
            spellings[name] = _dagitty_name(stand_in)
            renamings.append(f'{spellings[name]} [{TRUE_NAME}="{quote(name)}"]')
        else:
            spellings[name] = _dagitty_name(name)
    return "\n".join(["dag {", *statements(plain, "latent", spellings.__getitem__), *renamings, "}"]) + "\n"


def _dagitty_name(name: str) -> str:
    return name if re.fullmatch(r"\w[\w.]*", name, re.ASCII) else '"' + name.replace('"', '\\"') + '"'


def dot(graph: Diagram) -> str:
    lines = []
    for name in graph.nodes:
        attributes = ["hidden=true, style=dashed"] * (name in graph.hidden)
        attributes += ["intervened=true, shape=box"] * (name in graph.intervened)
        attributes += [f"{mark}=true" for mark in _roles(graph, name)]
        if "&" in name or name.startswith("%"):  # Graphviz would expand an entity, and keeps % for its own names
            attributes.append(f"label={quoted(name.replace('&', '&amp;'))}")
        lines.append(quoted(name) + (f" [{', '.join(attributes)}]" if attributes else ""))
    for pairs, style in (
        (graph.directed, ""),
        (graph.bidirected, " [dir=both, style=dashed, constraint=false]"),
        (graph.cut, " [cut=true, style=dotted, color=red]"),
        (graph.cut_bidirected, " [dir=both, cut=true, style=dotted, color=red, constraint=false]"),
    ):
        lines += [f"{quoted(first)} -> {quoted(second)}{style}" for first, second in pairs]
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
