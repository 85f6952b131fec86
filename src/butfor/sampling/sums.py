"""Evidence on a long sum of small finite draws, which luck would rarely meet."""

from __future__ import annotations

import numpy as np

from butfor.sampling.enumerating import MOST_STATES, log_chances, redraw
from butfor.sampling.weights import Likelihood
from butfor.terms import ops
from butfor.terms.arrays import lookup, normalise
from butfor.terms.chance import Chance, Noise, noises, race
from butfor.terms.known import is_known
from butfor.terms.layout import reshape, stack, take
from butfor.terms.rewriting import Rewriter
from butfor.terms.term import INT, Term, constant, rebuild

_FEWEST_DRAWS, _MOST_TOTAL = 8, 256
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
    chances = [[ops.exp(log) for log in log_chances(draw)] for draw in draws]
    most = sum(len(own) - 1 for own in chances)
    if most > _MOST_TOTAL:
        return None
    totals = ops.fold(ops.add, [constant(np.arange(most + 1)), *filter(is_known, _addends(total))], constant(0))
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
    """The draws of a sum, if they are many, small, and independent given their causes."""
    draws = [part for part in _addends(total) if not is_known(part)]
    fit = len(draws) >= _FEWEST_DRAWS and all(map(_is_small_and_untouched, draws)) and _are_independent(draws)
    return draws if fit else []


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


def _is_small_and_untouched(draw: Term) -> bool:
    if not isinstance(draw.op, Chance) or not draw.op.structural:
        return False
    return type(_noise(draw).op) is Noise and 1 < (draw.op.state_count(*draw.args[1:]) or 0) <= MOST_STATES


def _noise(draw: Term) -> Term:
    source = draw.args[0]
    return source.args[0] if source.op == race else source


def _are_independent(draws: list[Term]) -> bool:
    """Whether each draw has noise of its own, and none is a cause of another."""
    own = set(map(_noise, draws))
    return len(own) == len(draws) and own.isdisjoint(noises([cause for draw in draws for cause in draw.args[1:]]))
