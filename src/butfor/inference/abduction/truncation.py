"""Truncates noise to the region where the evidence holds, and weights the unit by that region's probability."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from butfor.core.families import BERNOULLI
from butfor.core.terms import ops
from butfor.core.terms.arrays import reduce_all
from butfor.core.terms.layout import broadcast
from butfor.core.terms.noise_terms import (
    Chance,
    Draw,
    LogDensity,
    Noise,
    NoiseAt,
    RaceWonBy,
    log_normal_mass,
    observation,
    race,
    successor,
    truncated_normal,
    without_race,
)
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import FALSE, INT, Term, constant
from butfor.inference.abduction.discrete import is_small_draw
from butfor.inference.abduction.inversion import path_to, undo
from butfor.inference.abduction.weights import Likelihood

_MOST_CAUSES = 20  # noises that are tried, as each try goes through the condition again
_DEEPEST = 5  # branches within branches, each of which doubles the work
_LOWEST, _HIGHEST = constant(-np.inf), constant(np.inf)


def narrow(condition: Term, rewriter: Rewriter) -> Likelihood:
    """Bind noise so that the condition holds, if it has a form that allows it."""
    if not rewriter.noise_mask(condition):  # it rests on a row's cells
        return Likelihood.of_condition(condition)
    if observed := observation(condition):
        op, args, value = observed
        if explain(op, args, value, rewriter):
            return _count_likelihood(op, value, args)
        if op.ordered and (found := _between(args, *cuts(op, value, args), rewriter)):
            return found
    return (
        narrow_inequality(condition, rewriter) or _solve_sum(condition, rewriter) or Likelihood.of_condition(condition)
    )


def _count_likelihood(op: Chance, value: Term, args: tuple[Term, ...]) -> Likelihood:
    found = Likelihood.of_density(LogDensity(op)(value, *args[1:]))
    beyond = ops.maximum(ops.neg(value), 0)
    if isinstance(op, Draw) and op.total_at is not None:
        beyond = ops.maximum(beyond, ops.sub(value, args[1 + op.total_at]))
    elif count := op.state_count(*args[1:]):
        beyond = ops.maximum(beyond, ops.sub(value, count - 1))
    return found._replace(distance=ops.add(found.distance, reduce_all("sum", beyond)))


def _solve_sum(condition: Term, rewriter: Rewriter) -> Likelihood | None:
    """A sum of whole numbers has a given value if its last count makes up the difference."""
    if condition.op is not ops.eq or any(side.dtype != INT or side.shape for side in condition.args):
        return None
    source = rewriter.latest_noises(condition)[0]
    term, value = ops.sub(*condition.args), constant(0)
    while term.op is ops.add or term.op is ops.sub:
        carrying = [rewriter.depends(arg, source) for arg in term.args]
        step = undo(term, carrying.index(True), value)
        if all(carrying) or step is None:
            return None
        term, value = term.args[carrying.index(True)], step.argument
    op = term.op
    if not isinstance(op, Chance) or not op.structural or not explain(op, term.args, value, rewriter):
        return None
    rewriter.bind(term, value)
    return _count_likelihood(op, value, term.args)


def explain(op: Chance, args: tuple[Term, ...], value: Term, rewriter: Rewriter) -> bool:
    """Bind the untouched noise of a discrete draw to its distribution given the draw's value."""
    source, *arguments = args
    noise = without_race(source)
    if type(noise.op) is not Noise or any(rewriter.depends(argument, noise) for argument in arguments):
        return False
    if op.ordered:
        rewriter.bind(noise, truncated_normal(successor(noise), *cuts(op, value, args)))
    elif op.structural:
        rewriter.bind(source, RaceWonBy()(race(successor(noise)), value, *arguments))
    return True


def cuts(op: Chance, value: Term, args: tuple[Term, ...]) -> tuple[Term, Term]:
    """Between which an ordered discrete draw's noise gives the value."""
    return NoiseAt(op)(ops.sub(value, 1), *args[1:]), NoiseAt(op)(value, *args[1:])


def _between(args: tuple[Term, ...], low: Term, high: Term, rewriter: Rewriter) -> Likelihood | None:
    """Confine the first argument of a draw, which is noise or noise that has been confined before."""
    source, *ends = args[0].args if args[0].op == truncated_normal else args[:1]
    if type(source.op) is not Noise or any(rewriter.depends(other, source) for other in (low, high, *args[1:], *ends)):
        return None
    low, high = broadcast(low, source.shape), broadcast(high, source.shape)
    if ends:  # one interval, however many bounds there are
        low, high = ops.maximum(low, ends[0]), ops.minimum(high, ends[1])
        high = high if high.always(np.inf) else ops.maximum(high, low)
    rewriter.bind(args[0], truncated_normal(successor(source), low, high))
    log = log_normal_mass(low, high)
    return Likelihood.of_density(ops.add_logs(log, ops.neg(log_normal_mass(*ends))) if ends else log)


def sides_of_inequality(condition: Term) -> tuple[Term, Term, bool] | None:
    """The smaller side, the larger one, and whether it is strict."""
    negated = condition.op is ops.not_
    inequality = condition.args[0] if negated else condition
    if inequality.op is not ops.lt and inequality.op is not ops.le:
        return None
    small, large = inequality.args[::-1] if negated else inequality.args
    return small, large, (inequality.op is ops.lt) != negated


def narrow_inequality(condition: Term, rewriter: Rewriter, spared: Container[Term] = ()) -> Likelihood | None:
    """The `spared` noises are left as they are."""
    excuse, condition = _excused(condition)
    if not (sides := sides_of_inequality(condition)):
        return None
    small, large, strict = sides
    for source in [one for one in rewriter.latest_noises(condition) if one not in spared][:_MOST_CAUSES]:
        is_upper = rewriter.depends(small, source)
        term, bound = (small, large) if is_upper else (large, small)
        if rewriter.depends(bound, source) or term.shape != condition.shape:
            continue
        if found := _cut(source, term, bound, is_upper, strict, rewriter):
            cut = ops.where(excuse, _HIGHEST if found.is_upper else _LOWEST, found.noise)
            if weight := _between(found.args, *((_LOWEST, cut) if found.is_upper else (cut, _HIGHEST)), rewriter):
                return weight
    return None


def as_coin(test: Term, source: Term) -> Term | None:
    """An inequality that cuts a noise in two, as a test of a Bernoulli draw on that noise."""
    rewriter = Rewriter()
    if not (sides := sides_of_inequality(test)) or rewriter.depends(sides[0], source) == rewriter.depends(
        sides[1], source
    ):
        return None
    is_upper = rewriter.depends(sides[0], source)
    term, bound = sides[:2] if is_upper else sides[1::-1]
    if term.shape != test.shape or not (found := _cut(source, term, bound, is_upper, sides[2], rewriter)):
        return None
    chances = [ops.exp(log_normal_mass(*ends)) for ends in ((_LOWEST, found.noise), (found.noise, _HIGHEST))]
    return ops.eq(Draw(BERNOULLI)(found.args[0], *chances), int(not found.is_upper))


class _Cut(NamedTuple):
    """A bound on the first of a draw's `args`."""

    args: tuple[Term, ...]
    noise: Term
    is_upper: bool


def _cut(
    source: Term, term: Term, bound: Term, is_upper: bool, strict: bool, rewriter: Rewriter, depth: int = 0
) -> _Cut | None:
    """A bound on a term as one on its noise. The sides of a branch may each have their own draw on that noise."""
    if term.op is ops.where and not term.shape and not rewriter.depends(term.args[0], source) and depth < _DEEPEST:
        first, second = (_cut(source, side, bound, is_upper, strict, rewriter, depth + 1) for side in term.args[1:])
        if not first or not second or first.args[0] is not second.args[0] or first.is_upper != second.is_upper:
            return None
        return _Cut((*first.args, *second.args[1:]), ops.where(term.args[0], first.noise, second.noise), first.is_upper)
    if not rewriter.depends(term, source):
        return None
    if not (
        found := _count_bound(term, bound, is_upper, strict)
        or _continuous_bound(source, term, bound, is_upper, rewriter)
    ):
        return None
    draw, bound, is_upper = found
    assert isinstance(draw.op, Chance)
    if not draw.op.ordered:
        return None
    return _Cut(draw.args, NoiseAt(draw.op)(broadcast(bound, draw.shape), *draw.args[1:]), is_upper)


def _excused(condition: Term) -> tuple[Term, Term]:
    """`(draw != state) | test` as its two parts. The sampler sums over a small draw, so no state is missed."""
    for excuse, test in (condition.args, condition.args[::-1]) if condition.op is ops.or_ else ():
        if excuse.op is ops.ne and not condition.shape and is_small_draw(excuse.args[0]):
            if excuse.args[1].value is not None:
                return excuse, test
    return FALSE, condition


def _count_bound(term: Term, bound: Term, is_upper: bool, strict: bool) -> tuple[Term, Term, bool] | None:
    """For a discrete draw, the whole number that it is at most, or above."""
    draw = term.args[0] if term.op is ops.to_float else term
    if draw.op is ops.add and draw.args[0].value is not None and draw.args[0].dtype == draw.args[1].dtype:
        draw, bound = draw.args[1], ops.sub(bound, draw.args[0])  # a count that starts elsewhere than at 0
    if not isinstance(draw.op, Chance) or not draw.op.discrete:
        return None
    return draw, ops.sub(ops.ceil(bound), 1) if strict == is_upper else ops.floor(bound), is_upper


def _continuous_bound(
    source: Term, term: Term, bound: Term, is_upper: bool, rewriter: Rewriter
) -> tuple[Term, Term, bool] | None:
    path = path_to(source, term, bound, rewriter)
    if not path or any(step.increasing is None or step.flat is not FALSE for _, step in path):
        return None
    flips = sum(not step.increasing for _, step in path)
    return path[-1][0], path[-1][1].argument, is_upper == (flips % 2 == 0)
