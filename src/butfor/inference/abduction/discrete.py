"""Evidence that fixes the value of a discrete draw."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from butfor.core.terms import ops
from butfor.core.terms.arrays import Lookup, Reduce
from butfor.core.terms.input_leaves import Known, is_known
from butfor.core.terms.layout import Concatenate, Take, broadcast, fits, positions, reshape, take
from butfor.core.terms.noise_terms import Chance, Draw, Noise, Pick, state_count
from butfor.core.terms.program import evaluate
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, Leaf, Term, constant, substitute, walk
from butfor.inference.abduction.inversion import undo

MOST_STATES = 32  # of a draw that the sampler sums out
_MOST_TRIED = 2_000_000  # cells, when a condition is tried on every state of a draw
_LONG = 200  # elements; the engines take a shorter array apart, which keeps its counterfactuals exact
_SEEN, _UNSEEN = -3, -4  # the parts of a long array's noise


def observed_draw(condition: Term) -> tuple[Term, Term] | None:
    """The one discrete draw that a condition reads, and its value, if the condition leaves it only one."""
    inputs: list[Term] = []
    known: list[Term] = []

    def is_input(term: Term) -> bool:
        if isinstance(term.op, Known):
            known.append(term)
            return True
        if isinstance(term.op, Chance | Leaf):
            inputs.append(term)
            return True
        return term.value is not None or len(inputs) > 1

    steps = walk([condition], is_input)
    if len(inputs) != 1 or not isinstance(op := inputs[0].op, Chance) or not op.discrete:
        return None
    (draw,) = inputs
    if (value := _equated(condition, draw)) is not None:
        return draw, broadcast(value, draw.shape)
    count = op.state_count(*draw.args[1:])
    by_element = all(isinstance(step.op, ops.Pointwise | Lookup) and step.shape == draw.shape for step in steps)
    if count is None or count * draw.size > _MOST_TRIED or (draw.shape and not by_element):
        return None
    states = np.arange(count).reshape(-1, *[1] * draw.ndim) + np.zeros(draw.shape, int)
    if known:
        return _decoded(condition, draw, states)
    (holds,) = evaluate([condition], {draw: states})
    holds = holds if draw.shape else np.asarray(holds.reshape(count, -1).all(axis=1))
    return (draw, constant(holds.argmax(axis=0))) if (holds.sum(axis=0) == 1).all() else None


def _decoded(condition: Term, draw: Term, states: np.ndarray) -> tuple[Term, Term] | None:
    """`observed_draw` for `f(draw) == known`, where f tells all states apart. A value that f never has gives -1."""
    if condition.op not in (ops.eq, ops.close) or condition.shape != draw.shape:
        return None
    term, value = condition.args
    if not is_known(value) or any(isinstance(part.op, Known) for part in walk([term], lambda part: part is draw)):
        return None
    (table,) = evaluate([term], {draw: states})
    ranked = np.sort(table, axis=0)
    if np.isclose(ranked[1:], ranked[:-1], rtol=2 * ops.RELATIVE_ROUNDING, atol=2 * ops.ROUNDING_AT_ZERO).any():
        return None
    matches = condition.op(table, value)
    return draw, ops.where(Reduce("any", (0,))(matches), Reduce("argmax", (0,))(matches), -1)


def _equated(condition: Term, draw: Term) -> Term | None:
    """The value that `draw == known` gives a draw, which may have whole numbers added to it."""
    if condition.op is not ops.eq or condition.shape != draw.shape:
        return None
    term, value = condition.args
    while term.op is ops.add or term.op is ops.sub:
        left, right = term.args
        if is_known(right):
            term, value = left, (ops.sub if term.op is ops.add else ops.add)(value, right)
        else:
            term, value = right, ops.sub(value, left) if term.op is ops.add else ops.sub(left, value)
    return value if term is draw and is_known(value) and value.dtype == draw.dtype else None


class ImpliedCount(NamedTuple):
    draw: Term
    chance: Chance
    whole: Term  # the only value of the draw with which a term might have the value asked of it
    gives: Term  # whether it does


def count_behind(root: Term, wanted: Term, rewriter: Rewriter) -> ImpliedCount | None:
    """Solve `root == wanted` for its latest draw, if that is discrete and enters once."""
    term, value = root, wanted
    for source in rewriter.latest_noises(root)[:1]:
        while not isinstance(term.op, Chance):
            carrying = [at for at, arg in enumerate(term.args) if rewriter.depends(arg, source)]
            if len(carrying) != 1:
                return None
            if isinstance(term.op, Lookup):
                states = term.args[0].value
                if states is None or states.ndim != 1 or len(np.unique(states)) < len(states):
                    return None
                value = Reduce("argmax", (value.ndim,))(ops.equal(reshape(value, (*value.shape, 1)), term.args[0]))
            elif term.op is not ops.to_float:
                if not (step := undo(term, carrying[0], value)) or step.flat is not FALSE:
                    return None
                value = step.argument
            term = term.args[carrying[0]]
        if term.op.discrete and term.args[0] is source and fits(value.shape, term.shape):
            whole = broadcast(ops.to_int(ops.round_(ops.to_float(value))), term.shape)
            return ImpliedCount(term, term.op, whole, ops.equal(substitute([root], {term: whole})[0], wanted))
    return None


def as_count(condition: Term, rewriter: Rewriter) -> Term | None:
    """`count / 2 == 1.5` as `count == 3`, which is false where no whole number will do."""
    if condition.op is not ops.close or not is_known(condition.args[1]):
        return None
    found = count_behind(condition.args[0], condition.args[1], rewriter)
    if not found or not is_known(found.whole) or found.chance.state_count(*found.draw.args[1:]):
        return None
    return ops.and_(found.gives, ops.eq(found.draw, found.whole))


def split_at_missing(condition: Term) -> dict[Term, Term]:
    """Where a condition observes some elements of a long draw, that draw and its noise as two: seen and unseen."""
    if condition.op is not ops.eq or not is_known(condition.args[1]):
        return {}
    taken = condition.args[0]
    if not isinstance(taken.op, Take):
        return {}
    draw, seen = taken.args[0], taken.op.index.fixed.ravel()
    if not (isinstance(draw.op, Draw) or draw.op == Pick(ordered=True)) or len(np.unique(seen)) < len(seen):
        return {}
    source = draw.args[0]
    if not isinstance(source.op, Noise) or not _LONG <= len(seen) < draw.size:
        return {}
    unseen = np.setdiff1d(np.arange(draw.size), seen)
    noises, draws = [], []
    for part, index in ((_SEEN, seen), (_UNSEEN, unseen)):
        noises.append(replace(source.op, shape=index.shape, part=(*source.op.part, part))())
        draws.append(draw.op(noises[-1], *[_arguments_at(draw, argument, index) for argument in draw.args[1:]]))
    back = np.argsort(np.concatenate([seen, unseen])).reshape(draw.shape)
    return {draw: take(Concatenate()(*draws), back), source: take(Concatenate()(*noises), back)}


def _arguments_at(draw: Term, argument: Term, index: np.ndarray) -> Term:
    """What one of a draw's arguments is for some of its elements."""
    own = argument.shape[-1:] if isinstance(draw.op, Pick) else ()
    if argument.shape == own:
        return argument
    return take(argument, np.broadcast_to(positions(argument.shape), draw.shape + own).reshape(-1, *own)[index])


def is_small_draw(term: Term) -> bool:
    """Whether it is a finite draw with few enough states for the sampler to sum over."""
    return 0 < state_count(term) <= MOST_STATES
