"""Finds a factorisation over districts (Tian and Pearl, 2002) that answers a question, or says why there is none.

A question about nested worlds is refused if it has a recanting district (Shpitser, 2013).
"""

from __future__ import annotations

from collections.abc import Collection

from butfor.graphs import Graph, NotIdentifiable
from butfor.graphs.identification import not_identifiable
from butfor.graphs.links import reach
from butfor.graphs.notation import TEXT
from butfor.learning.confounding.question_needs import ACTUAL, Needs, Targets
from butfor.learning.regression.factorization import Factorisation
from butfor.utils.errors import ButforError, listing


def factorisation(graph: Graph, needs: Needs) -> Factorisation | None:
    """None if any will do, as nothing is read under an intervention."""
    if not any(needs.worlds):
        return None
    _require_variables(graph, needs)
    causes = reach(graph.links.parents, needs.names("asked", "carried"))
    if causes <= needs.known:  # their noise is then settled, as far as anything can settle it
        needs.forget(needs.known - causes)
    names, worlds = needs.names(), needs.worlds
    chosen = Factorisation(graph, names, worlds)
    for targets in worlds:
        if district := chosen.clash(names, targets):
            raise _refusal(graph, needs, targets, district)
    for targets in worlds if len(worlds) > 1 else ():
        if stirred := (chosen.moved(targets) - chosen.truly_moved(targets)) & names:
            raise _across_worlds(graph, chosen.pillows[min(stirred)].members, targets)
    _require_no_recanting(chosen, needs)
    return chosen


def for_noises(graph: Graph, needs: Needs) -> Factorisation:
    """For a question about the noise of each ancestor of what is asked, which must then be that variable's own."""
    outcomes = graph.in_order(needs.names("asked", "carried") & graph.nodes)
    chosen = factorisation(graph, needs) or Factorisation(graph, outcomes)
    for name in graph.in_order(reach(graph.links.parents, outcomes)):
        if len(district := chosen.pillows[name].members) > 1:
            problem = f"The shares of the causes of {listing(outcomes)} cannot be identified."
            raise not_identifiable(
                graph, problem, "Unobserved confounders tie their noises together", district, district
            )
    return chosen


def _require_variables(graph: Graph, needs: Needs) -> None:
    if parameters := sorted(needs.names().union(*needs.worlds) - graph.nodes):
        raise ButforError(
            f"The parameter {parameters[0]!r} cannot enter a question under an intervention: with unobserved "
            "confounders in the graph, it is a coefficient of a regression and not part of a mechanism.",
            "Intervene on the graph's variables, and ask about them.",
        )
    for name in needs.rewired:
        if others := graph.links.confounded[name]:
            problem = f"What {name!r} would be under a new mechanism, with its own noise kept, cannot be identified."
            raise not_identifiable(
                graph, problem, "Unobserved confounders are part of that noise", {name, *others}, {name}
            )


def _require_no_recanting(chosen: Factorisation, needs: Needs) -> None:
    """A district cannot answer to one setting of a treatment inside a nested world, and to another outside it."""
    graph, carried = chosen.graph, [reading for reading in needs.readings if reading.role == "carried"]
    outer = [reading for reading in needs.readings if reading.role == "asked" and reading.world]
    if not carried:
        return
    moved = chosen.truly_moved(set().union(*needs.worlds) - needs.names("carried"))
    inside = moved & set().union(*(chosen.needed([name], world) for name, world, _ in carried))
    holding = [reading for reading in outer if not reading.world.isdisjoint(needs.names("carried"))] or outer
    outside = moved & set().union(*(chosen.needed([name], world) for name, world, _ in holding))
    for district in graph.links.districts(graph.in_order(reach(graph.links.parents, needs.names()))):
        if len(district) > 1 and district & inside and district & outside:
            raise _across_worlds(graph, district, holding[0].world)


def _across_worlds(graph: Graph, district: Collection[str], targets: Targets) -> NotIdentifiable:
    problem = f"This question joins the world in which {listing(graph.in_order(targets))} is set to another world, and "
    reason = "Unobserved confounders tie together what it needs of each"
    return not_identifiable(graph, problem + "cannot be identified.", reason, district, district)


def _refusal(graph: Graph, needs: Needs, targets: Targets, district: frozenset[str]) -> ButforError:
    here = [reading for reading in needs.readings if reading.world == targets and reading.name not in targets]
    asked = list(graph.in_order({reading.name for reading in here if reading.role != "seen"}))
    seen = {reading.name for reading in here if reading.role == "seen"}
    before = {reading.name for reading in needs.readings if reading.world == ACTUAL and reading.role == "seen"}
    seen |= before - targets - graph.descendants(list(targets))
    order = list(graph.in_order(targets))
    if asked and Factorisation(graph, asked, [targets]).clash(asked, targets):
        graph.identify(asked, order)  # which may refuse it, and says best why
        return _beyond_regressions(asked, order, [])
    others = needs.names().difference(asked)
    blamed = [
        name for name in graph.in_order(others) if Factorisation(graph, [name, *asked]).clash([name, *asked], targets)
    ]
    if asked and others <= seen:
        given = list(graph.in_order(others))
        try:
            graph.identify(asked, order, given)
        except NotIdentifiable:
            pass
        else:
            return _beyond_regressions(asked, order, given)
    named = listing(blamed or graph.in_order(others))
    problem = f"What follows from setting {listing(order)} cannot be identified together with the value of {named}."
    advice = "" if needs.names("carried") else f"Ask without {named}, or drop such columns from `units`."
    reason = "Unobserved confounders tie what is set to its own effects"
    return not_identifiable(graph, problem, reason, district, district - targets, advice)


def _beyond_regressions(asked: list[str], targets: list[str], given: list[str]) -> ButforError:
    call = f"graph.identify({asked}, do={targets}{f', given={given}' * bool(given)})"
    return ButforError(
        f"{TEXT.question(asked, targets, given)} is identified, but only by a formula that a fitted model cannot "
        "evaluate: it is neither an adjustment, a front door, nor any other product of regressions.",
        f"{call} gives the formula, and its `evaluate(frame)` works it out for finite columns.",
    )
