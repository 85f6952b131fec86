"""The paths between variables, and why each is open or blocked, in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from butfor.graphs.diagram import Diagram
from butfor.graphs.enumeration import depth_first
from butfor.graphs.graph_writer import spelled
from butfor.graphs.links import reach
from butfor.graphs.separation import arrivals

Route = tuple[tuple[str, ...], tuple[str, ...]]  # variables, and the arrows between them


class Junction(NamedTuple):
    """A variable inside a path. `kind` is "fork", "pipe" or "collider"."""

    name: str
    kind: str
    given: bool
    given_descendant: str | None = None

    @property
    def open(self) -> bool:
        return self.given or self.given_descendant is not None if self.kind == "collider" else not self.given

    def __str__(self) -> str:
        if self.given:
            reason = "it is given"
        elif self.given_descendant is not None:
            reason = f"its descendant {spelled(self.given_descendant)} is given"
        else:
            reason = "neither it nor a descendant is given" if self.kind == "collider" else "it is not given"
        return f"{spelled(self.name)} is a {self.kind}, {'open' if self.open else 'closed'} because {reason}"


class Path(NamedTuple):
    nodes: tuple[str, ...]
    arrows: tuple[str, ...]
    junctions: tuple[Junction, ...]

    @property
    def open(self) -> bool:
        return all(junction.open for junction in self.junctions)

    @property
    def causal(self) -> bool:
        return set(self.arrows) == {"->"}

    def __repr__(self) -> str:
        steps = (f" {arrow} {spelled(name)}" for arrow, name in zip(self.arrows, self.nodes[1:], strict=True))
        return spelled(self.nodes[0]) + "".join(steps)

    def __str__(self) -> str:
        deciding = [str(junction) for junction in self.junctions if junction.open == self.open]
        return f"{self!r} is {'open' if self.open else 'blocked'}: {'; '.join(deciding) or 'nothing lies between'}."


def paths(graph: Diagram, x: list[str], y: list[str], given: list[str], *, only_open: bool) -> Iterator[Path]:
    """A shortest path comes first. Only steps that can still reach y are taken, so the search has no dead ends."""
    links, conditioned, ends = graph.links, set(given), set(y)
    given_below: dict[str, str] = {}
    for name in graph.in_order(given):
        given_below |= dict.fromkeys(reach(links.parents, [name], avoiding=given_below), name)
    stops, colliders = (conditioned, given_below) if only_open else (set(), graph.nodes)

    def passable(name: str, collider: bool) -> bool:
        return name in colliders if collider else name not in stops

    def extensions(route: Route) -> Iterator[Route]:
        nodes, arrows = route
        if nodes and nodes[-1] in ends:
            return
        steps: dict[str, list[tuple[str, str]]] = {}
        for last in nodes[-1:] or x:
            for arrow, neighbours in (("->", links.children), ("<-", links.parents), ("<->", links.confounded)):
                if not arrows or passable(last, _kind(arrows[-1], arrow) == "collider"):
                    for name in neighbours[last]:
                        steps.setdefault(name, []).append((last, arrow))
        for name, on_head in arrivals(links, y, stops, colliders, avoiding=[*x, *nodes]):
            for last, arrow in list(steps.get(name, ())):
                if name in ends or passable(name, on_head and arrow.endswith(">")):
                    steps[name].remove((last, arrow))
                    yield (*nodes[:-1], last, name), (*arrows, arrow)

    for nodes, arrows in depth_first(extensions(((), ())), extensions):
        if nodes[-1] in ends:
            junctions = []
            for name, before, after in zip(nodes[1:], arrows, arrows[1:], strict=False):
                kind = _kind(before, after)
                descendant = given_below.get(name) if kind == "collider" and name not in conditioned else None
                junctions.append(Junction(name, kind, name in conditioned, descendant))
            yield Path(nodes, arrows, tuple(junctions))


def _kind(before: str, after: str) -> str:
    return ("fork", "pipe", "collider")[before.endswith(">") + after.startswith("<")]
