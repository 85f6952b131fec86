"""Graphical criteria for the effect of x on y.

They are the adjustment criterion (Shpitser, VanderWeele and Robins, 2010), the front-door criterion and the do-calculus
(Pearl, 1995), and conditional instruments (van der Zander, Textor and Liśkiewicz, 2015).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from butfor.graphs.diagram import Diagram
from butfor.graphs.enumeration import depth_first
from butfor.graphs.links import Links, reach
from butfor.graphs.names import OrderedSet
from butfor.graphs.separation import Separators, connected, separated
from butfor.utils.errors import ButforError


class Instrument(NamedTuple):
    """A variable that is an instrument once `given` is conditioned on."""

    name: str
    given: OrderedSet[str]


def _back_door(links: Links, x: list[str], y: list[str]) -> tuple[Links, set[str]]:
    """The graph without the first edge of each causal path, and the variables that no adjustment may use."""
    targets = set(x)
    causal = reach(links.children, x, within=reach(links.parents, y, avoiding=targets)) - targets
    first_edges = [(name, child) for name in x for child in links.children[name] if child in causal]
    return links.without(edges=first_edges), reach(links.children, causal)


def adjusts(graph: Diagram, x: list[str], y: list[str], given: list[str]) -> bool:
    """The complete adjustment criterion (Shpitser, VanderWeele and Robins 2010)."""
    links, forbidden = _back_door(graph.links, x, y)
    return forbidden.isdisjoint(given) and separated(links, x, y, given)


def adjustments(
    graph: Diagram, x: list[str], y: list[str], including: list[str], excluding: list[str]
) -> Separators | None:
    """The valid adjustment sets, which are separators of the back-door graph; None if `including` spoils them all."""
    links, forbidden = _back_door(graph.links, x, y)
    if not forbidden.isdisjoint(including):
        return None
    return Separators(graph, links, x, y, including, forbidden.union(excluding))


def front_door_sets(graph: Diagram, x: list[str], y: list[str]) -> Iterator[OrderedSet[str]]:
    """The minimal sets that meet Pearl's front-door criterion."""
    links, targets = graph.links, set(x)

    def largest(names: frozenset[str]) -> frozenset[str] | None:
        """The union of the front-door sets among `names`, which is one too (Jeong, Tian and Bareinboim 2022)."""
        while reach(links.children, x, avoiding=names).isdisjoint(y):
            confounded = names.intersection(connected(links.without(out_of=names), y, targets))
            if not confounded:
                return names
            names -= confounded
        return None

    def smallest(names: frozenset[str]) -> frozenset[str]:
        chunks = [list(graph.in_order(names))]
        while chunks:  # dropping halves takes a few tries for each variable that stays, not one for each that goes
            chunk = [name for name in chunks.pop() if name in names]
            if (smaller := largest(names.difference(chunk))) is not None:
                names = smaller
            elif len(chunk) > 1:
                chunks += chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]
        return names

    def pool(names: frozenset[str]) -> Iterator[tuple[frozenset[str], frozenset[str]]]:
        usable = largest(names)
        if usable is not None and usable not in searched:
            searched.add(usable)
            yield usable, smallest(usable)

    def branches(node: tuple[frozenset[str], frozenset[str]]) -> Iterator[tuple[frozenset[str], frozenset[str]]]:
        usable, chosen = node
        for name in graph.in_order(chosen):  # any other minimal set lacks one of these
            yield from pool(usable - {name})

    searched, reported = set[frozenset[str]](), set[frozenset[str]]()
    candidates = reach(links.parents, y).difference(y, graph.hidden, connected(links.without(out_of=x), x))
    for _, chosen in depth_first(pool(frozenset(candidates)), branches):
        if chosen not in reported:
            reported.add(chosen)
            yield graph.in_order(chosen)


def instruments(graph: Diagram, x: list[str], y: list[str]) -> Iterator[Instrument]:
    """If any of its own and y's ancestors make a variable an instrument, the separator nearest to y does."""
    links, forbidden = _back_door(graph.links, x, y)
    forbidden.update(x, y)
    for name in graph.in_order(graph.observed - forbidden):
        given = Separators(graph, links, [name], y, [], forbidden).nearest_y()
        if given is not None and not separated(graph.links, x, [name], given):
            yield Instrument(name, given)


def rule_applies(links: Links, rule: int, y: list[str], z: list[str], do: list[str], given: list[str]) -> bool:
    """Whether a rule of the do-calculus may drop z (1), turn do(z) into z (2) or drop do(z) (3)."""
    links = links.without(into=do)
    if rule == 2:
        links = links.without(out_of=z)
    elif rule == 3:
        links = links.without(into=set(z) - reach(links.parents, given))
    elif rule != 1:
        raise ButforError(f"The do-calculus has no rule {rule!r}.", "Its rules are 1, 2 and 3.")
    return separated(links, y, z, [*do, *given])
