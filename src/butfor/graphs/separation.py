"""d-separation, with bidirected edges too, and the sets that bring it about.

It is tested by the Bayes-ball algorithm (Shachter, 1998). Separators are found in the moral graph of the ancestors (van
der Zander, Liśkiewicz and Textor, 2019), and the minimal ones are listed as in Takata (2010).
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Container, Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from butfor.graphs.diagram import Diagram
from butfor.graphs.enumeration import depth_first
from butfor.graphs.graph_writer import spelled
from butfor.graphs.links import Links, reach
from butfor.graphs.names import OrderedSet, unordered


class Independence(NamedTuple):
    x: str
    y: str
    given: OrderedSet[str]

    def __repr__(self) -> str:
        condition = " | " + ", ".join(map(spelled, self.given)) if self.given else ""
        return f"{spelled(self.x)} _||_ {spelled(self.y)}{condition}"


def arrivals(
    links: Links,
    starts: Collection[str],
    given: Container[str],
    colliders: Container[str],
    avoiding: Iterable[str] = (),
) -> Iterator[tuple[str, bool]]:
    """Where open walks from `starts` lead, nearest first, and whether each arrives on an arrowhead (Bayes ball).

    A walk passes a collider that is in `colliders`, and any other variable that is not `given`.
    """
    parents, children, confounded = links
    by_head = {*starts, *avoiding}
    by_tail = set(by_head)
    pending = deque((name, False) for name in starts)
    while pending:
        yield (state := pending.popleft())
        name, on_head = state
        passes = name not in given
        if passes:
            for other in children[name]:
                if other not in by_head:
                    by_head.add(other)
                    pending.append((other, True))
        if name in colliders if on_head else passes:
            for other in parents[name]:
                if other not in by_tail:
                    by_tail.add(other)
                    pending.append((other, False))
            for other in confounded[name]:
                if other not in by_head:
                    by_head.add(other)
                    pending.append((other, True))


def connected(links: Links, starts: Collection[str], given: Iterable[str] = ()) -> set[str]:
    given = set(given)
    return {name for name, _ in arrivals(links, starts, given, given)}


def separated(links: Links, x: Collection[str], y: Iterable[str], given: Iterable[str] = ()) -> bool:
    given, y = set(given), set(y)
    return not y or not any(name in y for name, _ in arrivals(links, x, given, given))


class Separators:
    """The sets that separate x from y, hold all of `including` and none of `excluding`.

    Among the ancestors of x, y and `including`, separation is plain blocking in the moral graph, where each district
    forms a clique with its parents. The cliques are walked and never built, so each set takes linear time.
    """

    def __init__(
        self, graph: Diagram, links: Links, x: list[str], y: list[str], including: list[str], excluding: Iterable[str]
    ) -> None:
        self.graph, self.links, self.x, self.y, self.including = graph, links, x, y, including
        self.inside = reach(links.parents, [*x, *y, *including])
        self.usable = self.inside.difference(x, y, including, excluding, graph.hidden)

    def beside_y(self) -> OrderedSet[str] | None:
        """The first usable variable on every way out of y, whether or not that way leads to x."""
        side, border = self._spread(self.y, self.usable)
        return self._result(border) if side.isdisjoint(self.x) else None

    def nearest_y(self) -> OrderedSet[str] | None:
        return next(self.minimal(), None)

    def nearest_x(self) -> OrderedSet[str] | None:
        border = self._nearest(self.x, self.y)
        return None if border is None else self._result(border)

    def minimal(self) -> Iterator[OrderedSet[str]]:
        """Each minimal set once, moving from y towards x, with polynomial delay (Takata 2010)."""

        def branches(node: tuple[set[str], set[str]]) -> Iterator[tuple[set[str], set[str]]]:
            border, kept = node
            side, _ = self._spread(self.y, border)
            for name in self.graph.in_order(border - kept):
                further = self._nearest([name, *side], self.x)
                if further is not None and kept <= further:
                    yield further, kept
                kept = kept | {name}

        if (first := self._nearest(self.y, self.x)) is not None:
            for border, _ in depth_first([(first, set[str]())], branches):
                yield self._result(border)

    def _result(self, border: set[str]) -> OrderedSet[str]:
        return self.graph.in_order([*border, *self.including])

    def _nearest(self, near: list[str], far: list[str]) -> set[str] | None:
        side, border = self._spread(near, self.usable)
        if not side.isdisjoint(far):
            return None
        return self._spread(far, border, wanted=len(border))[1]

    def _spread(self, starts: list[str], stops: set[str], wanted: int = -1) -> tuple[set[str], set[str]]:
        """What `starts` reach in the moral graph before meeting `stops`, and the stops met (at most `wanted`)."""
        parents, children, confounded = self.links
        pending, border, opened = list(starts), set[str](), set[str]()
        seen = {*starts, *self.including}
        for name in pending:
            if len(border) == wanted:
                break
            for child in (name, *children[name]):
                if child in opened or child not in self.inside:
                    continue
                for member in reach(confounded, [child], within=self.inside) if confounded[child] else (child,):
                    opened.add(member)
                    for other in (member, *parents[member]):
                        if other not in seen:
                            seen.add(other)
                            if other in stops:
                                border.add(other)
                            else:
                                pending.append(other)
        return set(pending), border


def independences(graph: Diagram) -> Iterator[Independence]:
    for x, y in combinations(graph.in_order(graph.observed), 2):
        if (x, y) in graph.directed:
            continue
        given = Separators(graph, graph.links, [x], [y], [], ()).nearest_y()
        if given is not None:
            yield Independence(x, y, given)


def same_independences(graph: Diagram, other: Diagram) -> bool:
    """Which pairs can be separated, and one separator of each, settle all the rest: they are all that FCI reads."""
    own, others = ({unordered(x, y): given for x, y, given in independences(one)} for one in (graph, other))
    return own.keys() == others.keys() and all(separated(other.links, [x], [y], own[x, y]) for x, y in own)


def markov_blanket(graph: Diagram, names: list[str]) -> OrderedSet[str]:
    links = graph.links
    children = (child for name in names for child in links.children[name])
    return graph.in_order(links.family(reach(links.confounded, [*names, *children])).difference(names))
