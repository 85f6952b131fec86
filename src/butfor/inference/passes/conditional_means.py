"""Rao-Blackwellisation (Casella and Robert, 1996): a quantity is replaced by its mean over as much noise as can be.

If no noise is left, the mean is a formula in the cells and the parameters, and has no Monte Carlo error.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from butfor.core.distributions.equation import may_be_nan
from butfor.core.families import BERNOULLI
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, lookup
from butfor.core.terms.input_leaves import reads_masks
from butfor.core.terms.layout import take
from butfor.core.terms.noise_terms import (
    Chance,
    Draw,
    LogDensity,
    NoiseAt,
    Pick,
    copies,
    log_normal_mass,
    noises,
    observation,
    race,
)
from butfor.core.terms.tabled_draws import TabledDraw
from butfor.core.terms.term import CHANCE, DRAW, Term, constant, substitute, walk
from butfor.inference.abduction.weights import ONE, ZERO, Likelihood, product
from butfor.inference.exact.coupling import GumbelPair
from butfor.inference.passes.analytic_moments import Expectations
from butfor.inference.passes.count_counterfactuals import MeanOverCounts
from butfor.inference.passes.marginalization import mixture
from butfor.inference.passes.sums_of_products import collected
from butfor.inference.problem import Problem

_MOST_STATES = 64  # of all the copies of one draw together
_MOST_FEATURES = 100  # in what is left to sample: summing out copies them for each state
_MOST_NOISES = 100  # summing out each one walks the output again, so the work grows with their square
_MOST_LISTED = 12  # states, whose chances are added up one by one
_MOST_TERMS = 6000  # that summing out may build


@dataclass(frozen=True)
class _Copy:
    """A draw in one world: latent, with the term that stands for it, or seen, with its value."""

    chance: Chance
    arguments: tuple[Term, ...]
    term: Term
    value: Term | None

    @staticmethod
    def of(term: Term) -> _Copy:
        if observed := observation(term):
            return _Copy(observed[0], observed[1][1:], term, observed[2])
        assert isinstance(term.op, Chance)
        return _Copy(term.op, term.args[1:], term, None)


def conditional_means(problem: Problem, counts: bool = False) -> tuple[Term, ...]:
    expectations = Expectations()
    return tuple(conditional_mean(problem, output, expectations, counts) for output in problem.outputs)


def conditional_mean(problem: Problem, output: Term, expectations: Expectations, counts: bool = False) -> Term:
    """A term whose mean given the problem's evidence is the output's. If it has no noise, it is that mean.

    With `counts`, a count that was seen is summed out however many states it has, which can raise `TooManyCountsError`.
    """
    if not expectations.mask(output):
        return output
    (gathered,) = collected([output])
    output = output if expectations.mask(gathered) == expectations.mask(output) else gathered
    summing = _Summing(replace(problem, outputs=(output,), checks=()).parted()[0], expectations)
    best = summing.output
    while expectations.mask(summing.output) and summing.step(counts):
        is_worth_it = not summing.has_used_evidence and sampled_features([summing.output]) <= _MOST_FEATURES
        best = summing.output if is_worth_it else best
    return best if expectations.mask(summing.output) else summing.output


def sampled_features(roots: Iterable[Term]) -> int:
    """The length of all dot products of parameters and vectors that rest on noise, as in a regression on a draw."""
    terms = walk(roots, lambda term: ~term.varies & (CHANCE | DRAW) != 0)
    pairs = [term.args for term in terms if isinstance(term.op, Contract)]
    return sum(left.size for left, right in pairs if DRAW in (left.varies, right.varies))


def log_likelihood(problem: Problem, expectations: Expectations) -> Term | None:
    """The evidence's log likelihood as a formula, if there is one and it is made of equally many densities."""
    summing = _Summing(replace(problem, outputs=(ZERO,)), expectations)
    while summing.tied:
        if not summing.step():
            return None
    total = product(summing.factors)
    # A series' gaps change how many there are, but alike for all its units.
    return total.log if total.order.value is not None or reads_masks([total.order]) else None


class _Summing:
    """Sums out one noise after another, effects before causes. The output stays a mean given the noise that is left."""

    def __init__(self, problem: Problem, expectations: Expectations) -> None:
        self.expectations, self.mask = expectations, expectations.mask
        self.seen = [term for term in problem.conditions if observation(term)]
        self.factors = [Likelihood.of_density(weight.log, weight.order) for weight in problem.weights]
        self.factors += [Likelihood.of_condition(term) for term in problem.conditions if not observation(term)]
        self.factors = [factor._replace(distance=ZERO) for factor in self.factors]
        self.output = expectations.simpler(problem.outputs[0], self.tied)
        self.has_used_evidence = False
        self.budget = _MOST_TERMS

    @property
    def evidence(self) -> list[Term]:
        return [*self.seen, *(term for factor in self.factors for term in factor)]

    @property
    def tied(self) -> int:
        return self.mask(*self.evidence)

    def step(self, counts: bool = False) -> bool:
        """Sum out the latest noise, if that can be done."""
        roots = [self.output, *self.evidence]
        sources = noises(roots)
        own = self.mask(sources[-1])
        region = walk(roots, lambda term: not self.mask(term) & own)
        groups = copies(region)
        found = groups.get(sources[-1], [])
        group = [_Copy.of(term) for term in (groups.get(found[0], []) if found and found[0].op == race else found)]
        states = _states(group) if len(sources) <= _MOST_NOISES else None
        if states is None and counts and len(sources) <= _MOST_NOISES:
            return self._sum_counts(group, own)
        if states is None or (budget := self.budget - len(states) * len(region)) < 0:
            return False
        seen = [term for term in self.seen if all(term is not copy.term for copy in group)]
        touched = product(factor for factor in self.factors if self.mask(*factor) & own)
        latent = [copy.term for copy in group if copy.value is None]
        if self.mask(*seen, *(term for copy in group for term in copy.arguments)) & own:
            return False
        cases = [substitute([self.output, *touched], dict(zip(latent, state, strict=True))) for state in states]
        if self.mask(*itertools.chain(*cases)) & own:
            return False
        self.budget, self.seen = budget, seen
        self.factors = [factor for factor in self.factors if not self.mask(*factor) & own]
        shares = self._shares(group, states, [Likelihood(*case[1:]) for case in cases])
        self.output = self.expectations.simpler(_weighted(shares, [case[0] for case in cases]), self.tied)
        return True

    def _sum_counts(self, group: list[_Copy], own: int) -> bool:
        """Sum over the stretch of noise that one seen count leaves, if only the output reads the other copies."""
        seen, latent = [copy for copy in group if copy.value], [copy.term for copy in group if copy.value is None]
        are_counts = all(
            isinstance(c.chance, Draw | TabledDraw) and c.chance.discrete and not c.term.shape for c in group
        )
        if len(seen) != 1 or not are_counts or not self.mask(self.output) & own:
            return False
        (known,) = seen
        low, high = (NoiseAt(known.chance)(ops.sub(known.value, less), *known.arguments) for less in (1, 0))
        mean = MeanOverCounts.of(self.output, latent, low, high)
        others = [condition for condition in self.seen if condition is not known.term]
        if self.mask(mean, *others, *itertools.chain(*self.factors)) & own:
            return False
        self.seen, self.output = others, mean
        self._shares(seen, [()], [Likelihood(ZERO)])
        return True

    def _shares(self, group: list[_Copy], states: list[tuple[Term, ...]], weights: list[Likelihood]) -> list[Term]:
        """The chance of each state given the evidence that it touches, which becomes one factor."""
        is_seen, is_weighed = any(copy.value for copy in group), any(w != Likelihood(ZERO) for w in weights)
        self.has_used_evidence |= is_seen or is_weighed
        if len(group) == 1 and (value := group[0].value):
            log = LogDensity(group[0].chance)(value, *group[0].arguments)
            self.factors.append(Likelihood.of_density(log)._replace(distance=ZERO))
            return [ONE]
        chances = [_joint_chance(group, state) for state in states]
        if is_weighed:
            factor, shares = mixture([ops.log(chance) for chance in chances], weights)
            self.factors.append(factor._replace(distance=ZERO))
            return [take(shares, position) for position in range(len(states))]
        if is_seen:
            total = ops.fold(ops.add, chances, ZERO)
            self.factors.append(Likelihood(ops.log(total)))
            return [ops.div(chance, total) for chance in chances]
        return chances


def _states(group: list[_Copy]) -> list[tuple[Term, ...]] | None:
    """The joint values of the latent copies, if they are few and their distribution has a closed form."""
    if len(group) == 1 and group[0].value:
        return [()]
    if not group or any(copy.term.shape or not copy.chance.discrete for copy in group):
        return None
    is_pair = len(group) == 2 and all(copy.chance == Pick(ordered=False) for copy in group)
    if len(group) > 1 and not is_pair and not all(copy.chance.ordered for copy in group):
        return None
    counts = [copy.chance.state_count(*copy.arguments) or math.inf for copy in group if copy.value is None]
    if math.prod(counts) > _MOST_STATES:
        return None
    return list(itertools.product(*[[constant(state) for state in range(int(count))] for count in counts]))


def _joint_chance(group: list[_Copy], state: tuple[Term, ...]) -> Term:
    latent = iter(state)
    pairs = [(copy, copy.value or next(latent)) for copy in group]
    first, value = pairs[0]
    if len(pairs) == 1 and first.chance == Draw(BERNOULLI):
        return ops.where(ops.eq(value, 1), *first.arguments[::-1])
    if len(pairs) == 1:
        is_pick = isinstance(first.chance, Pick)
        return (
            lookup(first.arguments[0], value) if is_pick else ops.exp(LogDensity(first.chance)(value, *first.arguments))
        )
    listed = [(chances, value) for copy, value in pairs if (chances := _listed_chances(copy))]
    if len(listed) == len(pairs):
        return _overlap(listed)
    if not first.chance.ordered:
        joint = lookup(GumbelPair()(first.arguments[0], group[1].arguments[0]), value, pairs[1][1])
        return ops.where(ops.lt(ops.minimum(value, pairs[1][1]), 0), 0.0, joint)
    lows = [NoiseAt(copy.chance)(ops.sub(value, 1), *copy.arguments) for copy, value in pairs]
    highs = [NoiseAt(copy.chance)(value, *copy.arguments) for copy, value in pairs]
    low, high = ops.fold(ops.maximum, lows, ZERO), ops.fold(ops.minimum, highs, ZERO)
    return ops.where(ops.le(high, low), 0.0, ops.exp(log_normal_mass(low, high)))


def _listed_chances(copy: _Copy) -> Sequence[Term] | None:
    """The chance of each state of an ordered draw, if those are few."""
    if copy.chance == Draw(BERNOULLI):
        return copy.arguments
    if copy.chance == Pick(ordered=True) and copy.arguments[0].size <= _MOST_LISTED:
        return [take(copy.arguments[0], state) for state in range(copy.arguments[0].size)]
    return None


def _overlap(draws: Sequence[tuple[Sequence[Term], Term]]) -> Term:
    """The chance that draws on one uniform number have these values, given the chances of their states.

    It is measured from the nearer end, so that small chances keep their digits.
    """

    def ends(step: int) -> tuple[Term, Term]:
        lows, highs = [], []
        for chances, value in draws:
            states = range(len(chances))[::step]
            low, high, passed = ZERO, ZERO, ZERO
            for state in states:
                reached = chances[state] if passed is ZERO else ops.add(passed, chances[state])
                is_it = ops.eq(value, state)
                low = ops.where(is_it, passed, low)
                high = ops.where(is_it, ONE if state == states[-1] else reached, high)
                passed = reached
            lows += [low] * (low is not ZERO)
            highs += [high] * (high is not ONE)
        return ops.fold(ops.maximum, lows, ZERO), ops.fold(ops.minimum, highs, ONE)

    (low, high), (other_low, other_high) = ends(1), ends(-1)
    return ops.maximum(ops.where(ops.lt(high, other_high), ops.sub(high, low), ops.sub(other_high, other_low)), 0.0)


def _weighted(shares: list[Term], values: list[Term]) -> Term:
    if all(value is values[0] for value in values):
        return values[0]
    parts = []
    for share, value in zip(shares, values, strict=True):
        if not value.always(0):
            part = share if value is ONE else ops.mul(share, value)
            parts.append(ops.where(ops.eq(share, 0), 0.0, part) if may_be_nan(value) else part)
    return ops.fold(ops.add, parts, ZERO)
