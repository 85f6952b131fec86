"""Complete identification of P(y | do(x), given), by the ID and IDC algorithms (Shpitser and Pearl, 2006).

ID takes the form of Tian and Pearl (2002), which factorises over districts (c-components). Q[S] is the distribution of
the variables S when all the others are set. Latent variables have been projected out of the graph.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from itertools import groupby

from butfor.graphs.adjustment import adjustments, rule_applies
from butfor.graphs.diagram import ROLES, Diagram
from butfor.graphs.formulas import Probability, Product, Sum, Term, conditional, divide, free_in, sum_out
from butfor.graphs.graph_writer import statements
from butfor.graphs.links import reach
from butfor.graphs.names import OrderedSet
from butfor.graphs.notation import TEXT
from butfor.graphs.surgery import induced, project
from butfor.utils.errors import ButforError, listing

_MOST_EDGES_SHOWN = 30  # a few lines of a message
_MOST_VARIABLES_PRUNED = 50  # pruning identifies the effect again, in a projection that can be dense


class NotIdentifiable(ButforError):
    """Two models with this graph can agree on all that is observed and still disagree on the answer.

    Attributes
    ----------
    graph : Graph
        The part at fault: a hedge.
    affected : set
        The variables in it whose distribution under the intervention is unknown.

    Examples
    --------
    >>> try:
    ...     bf.Graph("z -> x -> y; x <-> y").identify("y", do="x")
    ... except bf.NotIdentifiable as error:
    ...     print(error.graph)
    x -> y; x <-> y
    """

    graph: Diagram
    affected: OrderedSet[str]


class _Hedge(Exception):
    """Holds a district and the part of it whose Q cannot be had."""


def identify(graph: Diagram, y: list[str], do: list[str], given: list[str]) -> Product:
    if (formula := _by_adjustment(graph, y, do, given)) is not None:
        return formula
    formula = _by_districts(graph, y, do, given)
    # A formula can mention variables whose values make no difference. Often there is one that does without them.
    arbitrary = free_in(formula).difference(y, do, given)
    if arbitrary and len(graph.nodes) <= _MOST_VARIABLES_PRUNED:
        with suppress(NotIdentifiable):
            return identify(project(graph, arbitrary), y, do, given)
    return formula


def _by_districts(graph: Diagram, y: list[str], do: list[str], given: list[str]) -> Product:
    targets, seen = list(do), list(given)
    for name in given:
        others = [other for other in seen if other != name]
        if rule_applies(graph.links, 2, y, [name], targets, others):
            targets, seen = [*targets, name], others
    try:
        joint = _effect(graph, [*y, *seen], set(targets))
    except _Hedge as hedge:
        raise _refusal(graph, TEXT.question(y, do, given), targets, *hedge.args) from None
    return divide(joint, sum_out(graph, y, joint)) if seen else joint


def factorisation(graph: Diagram) -> Product:
    return _observed_kernel(graph, graph.nodes)


def _by_adjustment(graph: Diagram, y: list[str], do: list[str], given: list[str]) -> Product | None:
    """An adjustment formula is the shortest kind, and takes linear time to find."""
    links = graph.links
    relevant = reach(links.without(into=do).parents, [*y, *given])
    do = [name for name in do if name in relevant]
    if not do:
        return (conditional(graph, y, given),)
    moved = reach(links.children, do) if given else set()
    if not moved.isdisjoint(given):
        return (conditional(graph, y, [*do, *given]),) if rule_applies(links, 2, y, do, [], given) else None
    valid = adjustments(graph, do, y, given, list(moved))
    if valid is None or (near_x := valid.nearest_x()) is None:
        return None
    chosen = min(near_x, valid.nearest_y() or near_x, key=len) if len(near_x) > len(given) + 1 else near_x
    outcome = conditional(graph, y, [*do, *chosen]) if given else Probability(frozenset(y), chosen.union(do))
    summed = chosen.difference(given)
    return (Sum(summed, (conditional(graph, summed, given), outcome)),) if summed else (outcome,)


def _effect(graph: Diagram, y: list[str], targets: set[str]) -> Product:
    links = graph.links
    ancestors = reach(links.parents, y)
    needed = graph.in_order(reach(links.parents, y, avoiding=targets))
    districts: dict[str, tuple[set[str], Product]] = {}
    terms: list[Term] = []
    for part in links.districts(needed):
        if (member := min(part)) not in districts:
            district = reach(links.confounded, part, within=ancestors)
            districts |= dict.fromkeys(district, (district, _observed_kernel(graph, district)))
        terms += _narrowed(graph, part, *districts[member])
    return sum_out(graph, needed.difference(y), tuple(terms))


def _observed_kernel(graph: Diagram, names: Collection[str]) -> Product:
    """Q of whole districts. Given the earlier part of its district and their parents, a variable ignores the rest."""
    pillows = graph.links.pillows(graph.in_order(names))
    return tuple(Probability(frozenset([name]), frozenset(pillow)) for name, pillow in pillows.items())


def _narrowed(graph: Diagram, part: set[str], district: set[str], kernel: Product) -> Product:
    """Q[part] from Q[district], by turns summing out what is not its ancestor and dividing out other districts."""
    while len(district) > len(part):
        ancestors = reach(graph.links.parents, part, within=district)
        if ancestors == district:
            raise _Hedge(district, part)
        kernel = sum_out(graph, district - ancestors, kernel)
        district = reach(graph.links.confounded, part, within=ancestors)
        kernel = _district_kernel(graph, district, ancestors, kernel)
    return kernel


def _district_kernel(graph: Diagram, district: set[str], whole: set[str], kernel: Product) -> Product:
    """Q[district] from Q[whole]: the product of each of its variables' distributions given those before it."""
    # Any causal order will do. With the district's variables close together, more of the ratios cancel.
    after, before = (reach(side, district, within=whole) for side in (graph.links.children, graph.links.parents))
    between = graph.in_order(after & before)
    kernel = sum_out(graph, after - before, kernel)
    terms: Product = ()
    for inside, run in groupby(reversed(list(between)), key=district.__contains__):
        earlier = sum_out(graph, run, kernel)
        if inside:
            terms = divide(kernel, earlier) + terms
        kernel = earlier
    return terms


def _refusal(graph: Diagram, question: str, targets: list[str], district: set[str], part: set[str]) -> NotIdentifiable:
    causes = listing(graph.in_order(district.intersection(targets)))
    problem = f"{question} cannot be identified from the observed variables."
    reason = f"Unobserved confounders tie {causes} to {listing(graph.in_order(part))}"
    return not_identifiable(graph, problem, reason, district, part)


def not_identifiable(
    graph: Diagram, problem: str, reason: str, district: Collection[str], affected: Collection[str], advice: str = ""
) -> NotIdentifiable:
    hedge = induced(graph, district, **dict.fromkeys(("intervened", "cut", "cut_bidirected", *ROLES), ()))
    edges = statements(hedge)
    shown = "; ".join(edges[:_MOST_EDGES_SHOWN] + ["..."] * (len(edges) > _MOST_EDGES_SHOWN))
    error = NotIdentifiable(
        f"{problem} {reason} in this part of the graph: {shown}",
        advice or "Measure one of those confounders or a mediator that they do not reach, or run an experiment.",
    )
    error.graph, error.affected = hedge, graph.in_order(affected)
    return error
