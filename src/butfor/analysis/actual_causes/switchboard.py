"""One world in which each candidate has a switch: leave it alone, hold it as it was, or give it another value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from butfor.analysis.actual_causes.candidates import Candidate
from butfor.core.scm import Check
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_all
from butfor.core.terms.term import FALSE, INT, TRUE, Leaf, Term, constant
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds import values
from butfor.modeling.worlds.expressions import Computed, Expr, Symbol, where
from butfor.modeling.worlds.interventions import Intervention
from butfor.modeling.worlds.values import Value

FREE, HELD, FIRST_OPTION = 0, 1, 2  # the positions of a switch


@dataclass(frozen=True)
class Switch(Leaf):
    pass


@dataclass(frozen=True)
class Switchboard:
    candidates: list[Candidate]  # those with a switch
    switches: list[Term]
    actual: list[Value]
    happened: Term
    happens: Term
    moved: list[Term]  # for each candidate, where holding it would make a difference
    checks: list[Check]

    @property
    def terms(self) -> list[Term]:
        facts = [term for value in self.actual for term in (value.term, value.exists)]
        return [self.happened, *facts, self.happens, *self.moved, *(t for check in self.checks for t in check.terms)]


def observe(scene: Scene, outcome: Expr, candidates: list[Candidate]) -> tuple[Term, list[Value]]:
    """Whether the outcome holds in the current world, and the candidates' values there."""
    return _holds(scene.value(outcome), outcome), [scene.value(Symbol(one.name)) for one in candidates]


def wire(scene: Scene, outcome: Expr, candidates: list[Candidate]) -> Switchboard:
    happened, actual = observe(scene, outcome, candidates)
    worlds = scene.worlds
    known = {check.failed for check in worlds.checks()}
    switches = [Switch(one.name, one.shape, INT)() for one in candidates]
    step = tuple(map(_switched, candidates, switches, actual))
    world = worlds.after(scene.current, step, scene.actual)
    happens = _holds(worlds.evaluate(outcome, world, scene.actual), outcome)
    moved = [
        _moved(one, was, worlds.evaluate(Symbol(one.name), world, scene.actual)) if one.is_witness else FALSE
        for one, was in zip(candidates, actual, strict=True)
    ]
    checks = [check for check in worlds.checks() if check.failed not in known]
    return Switchboard(candidates, switches, actual, happened, happens, moved, checks)


def _holds(value: Value, outcome: Expr) -> Term:
    return ops.and_(value.exists, reduce_all("all", values.event(value, outcome)))


def _switched(candidate: Candidate, switch: Term, actual: Value) -> Intervention:
    forced = actual.term
    if candidate.options is not None:
        other = lookup(constant(np.concatenate([candidate.options[[0] * FIRST_OPTION], candidate.options])), switch)
        forced = ops.where(ops.eq(switch, HELD), forced, other) if candidate.is_witness else other
    is_free = Computed("free", Value(ops.eq(switch, FREE)))
    own, given = Symbol(candidate.name), Computed("forced", Value(forced, TRUE, actual.labels, actual.variable))
    return own.to(where(is_free, own, given))


def _moved(candidate: Candidate, was: Value, now: Value) -> Term:
    differs = ops.and_(ops.not_(ops.equal(was.term, now.term)), constant(candidate.witnessed))
    return ops.all_of([was.exists, now.exists, differs if candidate.shape else reduce_all("any", differs)])
