"""Interventional direct and indirect effects (VanderWeele, Vansteelandt and Robins, 2014), and when they are needed.

Natural ones are not identified if there is a recanting witness (Avin, Shpitser and Pearl, 2005).
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from butfor.core.terms.noise_terms import noise_of, noises
from butfor.core.terms.term import substitute
from butfor.graphs import Graph, NotIdentifiable
from butfor.graphs.links import reach
from butfor.inference.posing.story import Deferred, Scene
from butfor.modeling.worlds.expressions import Computed, Expr, Symbol
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import listing

_ANOTHER_UNIT = -7  # marks the noise of the unit that lends its mediators


def with_drawn_mediators(outcome: Expr, treatment: str, dose: Any, mediators: Sequence[str], source: Any) -> Expr:
    """The outcome at a dose, with the mediators that a like unit would have at the dose `source`."""
    natural = outcome.do({treatment: dose, **{name: Symbol(name).do({treatment: source}) for name in mediators}})
    compute = functools.partial(_drawn, outcome, treatment, dose, tuple(mediators), source)
    return Deferred(f"{natural}, with the mediators drawn afresh", compute, (natural,))


def _drawn(outcome: Expr, treatment: str, dose: Any, mediators: Sequence[str], source: Any, scene: Scene) -> Value:
    """The like unit shares all that the treatment does not affect."""
    moved = {treatment}
    for name, variable in scene.structure.variables.items():
        moved |= {name} if moved.intersection(variable.parents) else set()
    own = noises([scene.structure[name].mechanism for name in moved - {treatment}])
    if scene.structure.sketch:  # whose variables are also regressed on those that only share a confounder with them
        own = [one for one in own if noise_of(one).name in scene.structure.sketch.descendants(treatment)]
    fresh = {one: replace(noise_of(one), part=(*noise_of(one).part, _ANOTHER_UNIT))() for one in own}
    values = {name: scene.value(Symbol(name).do({treatment: source})) for name in mediators}
    drawn = {
        name: Computed(f"a draw of {name}", replace(value, term=substitute([value.term], fresh)[0]))
        for name, value in values.items()
    }
    return scene.value(outcome.do({treatment: dose, **drawn}))


def difference(after: Expr, before: Expr) -> Expr:
    if not isinstance(after, Deferred) or not isinstance(before, Deferred):
        return after - before

    def compute(scene: Scene) -> Value:
        return scene.value(Computed(str(after), scene.value(after)) - Computed(str(before), scene.value(before)))

    return Deferred(f"({after}) - ({before})", compute, (*after.like, *before.like))


def require_no_witness(
    graph: Graph, treatments: Collection[str], mediators: Collection[str], outcomes: Collection[str], held: set[str]
) -> None:
    """The treatments have one value for the mediators, and another for the outcomes. `held` is all that is set."""
    parents = graph.links.parents
    outer = reach(parents, set(outcomes) - held, avoiding=held)
    used = [name for name in mediators if name in outcomes or any(name in parents[other] for other in outer)]
    moved = reach(graph.links.children, treatments, avoiding=held)
    shared = outer & moved & reach(parents, used, avoiding=held - set(mediators))
    if witnesses := graph.in_order(shared):
        named = listing(witnesses)
        error = NotIdentifiable(
            f"The natural direct and indirect effects through {listing(mediators)} cannot be identified: "
            f"{listing(treatments)} affects {named}, which confounds mediator and outcome (a recanting witness).",
            f"Ask for the interventional ones, with `effect(..., through={list(mediators)}, "
            f'mediation="interventional")`. Or count {named} as mediating, with `through={[*witnesses, *mediators]}`.',
        )
        error.graph, error.affected = graph, witnesses
        raise error
