"""The default alternative for a suspect: the value that it takes in the necessity world."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from butfor.core.data.columns import Rows
from butfor.core.families import WHOLE_UNIFORM
from butfor.core.scm import Covariate, Labels
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, reduce_last
from butfor.core.terms.layout import reshape
from butfor.core.terms.noise_terms import Draw, noise, noise_of, noises
from butfor.core.terms.term import FALSE, TRUE, Term, constant, leaves, substitute
from butfor.inference.abduction.conditioning import Event
from butfor.inference.posing.story import Scene
from butfor.modeling.worlds.expressions import Expr
from butfor.modeling.worlds.values import Value
from butfor.utils.errors import ButforError


def default_alternative(scene: Scene, suspect: Expr, own: Value, training: Rows | None) -> Value:
    """For a finite variable a state other than `own`, and otherwise a new draw from its marginal distribution."""
    assert own.variable
    states = scene.structure.states(own.variable.name)
    if states is None:
        return _independent_copy(scene, suspect, training)
    if len(states) < 2:
        raise _no_alternative(suspect, "has only one state")
    return Value(_other_state(str(suspect), own, states), TRUE, own.labels, own.variable)


def _no_alternative(suspect: Expr, reason: str) -> ButforError:
    return ButforError(
        f"The suspect {str(suspect)!r} {reason}, so nothing says what it would have been instead.",
        f"Give a value or a distribution: alternatives={{{str(suspect)!r}: ...}}.",
    )


def _other_state(name: str, own: Value, states: Labels) -> Term:
    """Each element takes another state, with equal weights. Where it is absent, or in no state, any will do."""
    term, count = own.term, len(states)
    values = constant(np.arange(count) if own.labels else np.array(states))
    if own.labels:
        # A path may have missing values.
        position, is_listed = term, TRUE if count == len(own.labels) else ops.lt(term, count)
    else:
        matches = ops.equal(reshape(term, (*term.shape, 1)), values)
        position, is_listed = reduce_last("argmax", matches), TRUE if own.closed else reduce_last("any", matches)
    is_taken = ops.and_(own.exists, is_listed)
    source = noise(f"an alternative to {name}", term.shape, -1)
    drawn = Draw(WHOLE_UNIFORM, total_at=0)(source, ops.sub(count - 1, ops.number(is_taken)))
    # With two states nothing is left to chance, and evidence makes the alternative a constant.
    rank = constant(0) if count == 2 else drawn
    return lookup(values, ops.where(is_taken, ops.add(rank, ops.number(ops.le(position, rank))), drawn))


def _independent_copy(scene: Scene, suspect: Expr, training: Rows | None) -> Value:
    """The suspect's equation over noise of its own. If the story has fixed it, the model's distribution is used."""
    for world in (scene.current, scene.worlds.base):
        value = scene.worlds.evaluate(suspect, world, scene.actual)
        term, exists = _redrawn([value.term, value.exists], f"an alternative to {suspect}", training)
        if noises([term]) and exists is not FALSE:
            if exists is not TRUE:  # evidence on the copy's noise says nothing of the unit
                scene.events.append(Event(exists, f"{suspect}.exists"))
            return Value(term)
    raise _no_alternative(suspect, "has no distribution")


def _redrawn(terms: list[Term], purpose: str, training: Rows | None) -> list[Term]:
    """The terms for another unit, whose covariates are those of a training row if there are any."""
    others = {
        source: replace(noise_of(source), name=f"{noise_of(source).name}, for {purpose}")() for source in noises(terms)
    }
    if training:
        row = Draw(WHOLE_UNIFORM, total_at=0)(noise(f"the row of {purpose}", (), -1), training.count - 1)
        for covariate in leaves(terms, Covariate):
            if column := training.columns.get(covariate.op.name):  # type: ignore[attr-defined]
                others[covariate] = lookup(column.values, row)
    return substitute(terms, others)
