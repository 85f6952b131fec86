"""Evidence on a long sum of small finite draws or of Poisson counts, which luck would rarely meet."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from butfor.core import families
from butfor.core.terms import ops
from butfor.core.terms.arrays import lookup, normalise
from butfor.core.terms.input_leaves import is_known
from butfor.core.terms.layout import reshape, stack, take
from butfor.core.terms.noise_terms import Chance, Draw, Noise, noises, owner, state_count, without_race
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.term import INT, Term, constant, rebuild
from butfor.inference.abduction.discrete import MOST_STATES
from butfor.inference.abduction.truncation import explain, narrow
from butfor.inference.abduction.weights import Likelihood
from butfor.inference.passes.marginalization import log_chances, redraw

_FEWEST_DRAWS = 8  # luck can meet a shorter sum
_MOST_TOTAL = 256  # for each draw, every unit holds a chance for every total
_POOLED = -5  # sets new noise apart from a draw's own
_MOST_STEPS = 60  # from a condition down to its sum


def joined(conditions: list[Term]) -> list[Term]:
    """The conditions, with those on one long sum as one: the two ends of a range must be met together."""
    groups: dict[Term, list[Term]] = {}
    for condition in conditions:
        total = _sum_under(condition)
        groups.setdefault(total if total and _draws_in(total) else condition, []).append(condition)
    return [ops.all_of(group) if len(group) > 1 else group[0] for group in groups.values()]


def condition_sum(condition: Term, rewriter: Rewriter) -> Likelihood | None:
    """Weigh by the condition's exact chance given the draws' causes, and draw them in turn so that it holds."""
    total = _sum_under(condition)
    if total is None or not (draws := _draws_in(total)):
        return None
    known = list(filter(is_known, _addends(total)))
    if _is_poisson(draws[0]):
        pooled = ops.fold(ops.add, [*known, _pooled(draws, rewriter)], constant(0))
        return narrow(rebuild([condition], {total: pooled})[0], rewriter)
    chances = [[ops.exp(log) for log in log_chances(draw)] for draw in draws]
    most = sum(len(own) - 1 for own in chances)
    if most > _MOST_TOTAL:
        return None
    totals = ops.fold(ops.add, [constant(np.arange(most + 1)), *known], constant(0))
    # For each draw, the chance that the condition comes to hold, by the sum up to and including it.
    ahead = [ops.to_float(rebuild([condition], {total: totals})[0])]
    for own in chances[::-1]:
        so_far = np.arange(ahead[-1].size - len(own) + 1)
        shares = [ops.mul(chance, take(ahead[-1], so_far + state)) for state, chance in enumerate(own)]
        ahead.append(ops.fold(ops.add, shares, constant(0.0)))
    weight = Likelihood.of_density(ops.log(reshape(ahead.pop(), ())))
    running = constant(0)
    for draw, own, later in zip(draws, chances, ahead[::-1], strict=True):
        shares = [ops.mul(chance, lookup(later, ops.add(running, state))) for state, chance in enumerate(own)]
        running = ops.add(running, redraw(draw, normalise(stack(shares)), rewriter))
    return weight


def _pooled(draws: list[Term], rewriter: Rewriter) -> Term:
    """The sum of Poisson counts as one Poisson draw, which binomial draws then share out among them."""

    def noise(draw: Term, part: int) -> Term:
        return replace(owner(draw), part=(*owner(draw).part, part))()

    rates = [ops.to_float(draws[-1].args[1])]  # of the last count, of the last two, and so on
    for draw in draws[-2::-1]:
        rates.append(ops.add(draw.args[1], rates[-1]))
    total = left = draws[0].op(noise(draws[-1], _POOLED), rates[-1])
    for draw, rate in zip(draws, rates[::-1], strict=True):
        share = ops.where(ops.lt(0, rate), ops.div(draw.args[1], rate), 0.0)
        count = left if draw is draws[-1] else Draw(families.BINOMIAL, 0)(noise(draw, _POOLED), left, share)
        assert isinstance(draw.op, Chance)
        rewriter.bind(draw, count)
        explain(draw.op, draw.args, count, rewriter)
        left = ops.sub(left, count)
    return total


def _sum_under(condition: Term) -> Term | None:
    """The sum of whole numbers through which alone chance enters a condition."""
    sums: set[Term] = set()
    others: set[Term] = set()
    waiting = [condition]
    for _ in range(_MOST_STEPS):
        if not waiting:
            return sums.pop() if len(sums) == 1 and all(map(is_known, others)) else None
        term = waiting.pop()
        if term.shape or not term.args or not isinstance(term.op, ops.Pointwise) or isinstance(term.op, Chance):
            others.add(term)
        elif term.op is ops.add and term.dtype == INT:
            sums.add(term)
        else:
            waiting += term.args
    return None


def _draws_in(total: Term) -> list[Term]:
    """The draws of a sum, if they are many, small or Poisson, and independent given their causes."""
    draws = [part for part in _addends(total) if not is_known(part)]
    if len(draws) < _FEWEST_DRAWS or not (all(map(_is_small, draws)) or all(map(_is_poisson, draws))):
        return []
    return draws if all(type(_noise(draw).op) is Noise for draw in draws) and _are_independent(draws) else []


def _addends(total: Term) -> list[Term]:
    found: list[Term] = []
    waiting = [total]
    while waiting and len(found) <= 2 * _MOST_TOTAL:  # a sum that doubles itself again and again is cut short
        term = waiting.pop()
        if term.op is ops.add:
            waiting += term.args[::-1]
        else:
            found.append(term)
    return found + waiting


def _is_poisson(draw: Term) -> bool:
    return isinstance(draw.op, Draw) and draw.op.family == families.POISSON


def _is_small(draw: Term) -> bool:
    return isinstance(draw.op, Chance) and draw.op.structural and 1 < state_count(draw) <= MOST_STATES


def _noise(draw: Term) -> Term:
    return without_race(draw.args[0])


def _are_independent(draws: list[Term]) -> bool:
    """Whether each draw has noise of its own, and none is a cause of another."""
    own = set(map(_noise, draws))
    return len(own) == len(draws) and own.isdisjoint(noises([cause for draw in draws for cause in draw.args[1:]]))
