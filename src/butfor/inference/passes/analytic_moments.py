"""Closed-form expectations: noise is taken out of a mean by linearity, and by the known means of distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from butfor.core import families
from butfor.core.families import BERNOULLI
from butfor.core.families.family import Family
from butfor.core.terms import ops
from butfor.core.terms.arrays import Contract, Lookup, Reduce, RunningSum
from butfor.core.terms.bundles import Loop
from butfor.core.terms.layout import Concatenate, Movement, broadcast, broadcast_shape, take
from butfor.core.terms.noise_terms import Draw, Noise, Pick, log_normal_mass, without_race
from butfor.core.terms.substitution import Rewriter
from butfor.core.terms.tabled_draws import TabledDraw
from butfor.core.terms.term import BOOL, FLOAT, Term, constant, leaves, substitute, walk
from butfor.inference.passes.affine import Affine, affine_noise, linear_in, rests_on_continuous_noise
from butfor.inference.passes.intervals import interval_of
from butfor.inference.passes.tabled_chances import tabled_chance
from butfor.modeling.worlds.world import Task, run

_MOST_STATES = 64  # the term is rebuilt once for each
_SIGNS = {ops.add: (1, 1), ops.sub: (1, -1), ops.neg: (-1,)}
_MEANS: dict[Family, Callable[..., Any]] = {
    **dict.fromkeys((families.NORMAL, families.LAPLACE, families.LOGISTIC), lambda: 0.0),
    families.STUDENT_T: lambda freedom: ops.where(ops.lt(1, freedom), 0.0, np.nan),
    families.HALF_NORMAL: lambda: np.sqrt(2 / np.pi),
    families.GUMBEL: lambda: np.euler_gamma,
    families.UNIFORM: lambda: 0.5,
    families.EXPONENTIAL: lambda: 1.0,
    families.GAMMA: lambda concentration: concentration,
    families.BETA: lambda first, second: ops.div(first, ops.add(first, second)),
    BERNOULLI: lambda failure, success: success,
    families.POISSON: lambda rate: rate,
    families.GEOMETRIC: lambda success: ops.div(ops.sub(1.0, success), success),
    families.BINOMIAL: ops.mul,
    families.NEGATIVE_BINOMIAL: ops.div,
}
_HEAVY_TAILED = (families.CAUCHY, families.HALF_CAUCHY, families.STUDENT_T, families.INVERSE_GAMMA)


class Expectations:
    def __init__(self) -> None:
        self._rewriter = Rewriter()
        self.mask = self._rewriter.noise_mask
        self._found: dict[tuple[Term, int], Term] = {}

    def simpler(self, term: Term, tied: int) -> Term:
        """A term with the same mean given the noise in the mask `tied`, and as little other noise as can be."""
        return run(self._simpler(term, tied))

    def _simpler(self, term: Term, tied: int) -> Task:
        if not self.mask(term) & ~tied:
            return ops.to_float(term)
        key = term, tied & self.mask(term)
        if key not in self._found:
            self._found[key] = broadcast(ops.to_float((yield self._by_rule(term, tied))), term.shape)
        return self._found[key]

    def _by_rule(self, term: Term, tied: int) -> Task:
        op, args = term.op, term.args
        if (listed := self._of_a_pick(term, tied)) is not None:
            return (yield self._simpler(listed, tied))
        if term.dtype == BOOL:
            return tabled_chance(term, tied, self._rewriter) or self._normal_chance(term, tied) or term
        if op in _SIGNS:
            return (yield self._sum(term, tied))
        factors = args * 2 if op == ops.IntegerPower(2) else args if op is ops.mul else ()
        if (
            factors
            and self.mask(factors[0]) & self.mask(factors[1]) & ~tied
            and (normal := self._normal(factors, tied))
        ):
            if not (rests_on_continuous_noise([term], set(normal[0].draws)) and self._may_have_no_mean(term)):
                return (yield self._simpler(ops.add(ops.mul(*normal[0].offsets), normal[1]), tied))
        if op is ops.mul or op is ops.scale or isinstance(op, Contract):
            left = yield self._simpler(args[0], tied | self.mask(args[1]))
            right = yield self._simpler(args[1], tied | self.mask(left))
            if left.always(0) or right.always(0):
                return term if self._may_have_no_mean(right if left.always(0) else left) else constant(0.0)
            return op(left, right)
        if op is ops.div and self.mask(args[1]):
            above = yield self._simpler(args[0], tied | self.mask(args[1]))
            return term if above.always(0) else op(above, args[1])
        if op is ops.div or isinstance(op, Lookup):
            return op((yield self._simpler(args[0], tied | self.mask(*args[1:]))), *args[1:])
        if op is ops.where:
            tied |= self.mask(args[0])
            return op(args[0], (yield self._simpler(args[1], tied)), (yield self._simpler(args[2], tied)))
        if op is ops.to_float or (op is ops.to_int and args[0].dtype != FLOAT):
            return (yield self._simpler(args[0], tied))
        if isinstance(op, Movement | Concatenate | RunningSum) or (isinstance(op, Reduce) and op.name == "sum"):
            means = []
            for arg in args:
                means.append((yield self._simpler(arg, tied)))
            return op(*means)
        if isinstance(op, Draw) and op.family in _MEANS and self._is_free_draw(term, tied):
            mean = ops.to_float(_MEANS[op.family](*args[1:]))
            may_be_nan = self.mask(mean) or (mean.value is not None and np.isnan(mean.value).any())
            return term if may_be_nan and op.family in _HEAVY_TAILED else (yield self._simpler(mean, tied))
        if isinstance(op, Draw) and op.family.known_mean is not None and self._is_free_draw(term, tied):
            return constant(op.family.known_mean)
        if isinstance(op, TabledDraw) and self._is_free_draw(term, tied):
            return (yield self._simpler(op.mean(*args[1:]), tied))
        if linear_in(term) and (noise := affine_noise([term], self.mask, tied)):
            return (yield self._simpler(Affine([term], self.mask, noise).offsets[0], tied))
        if op is ops.exp and (normal := self._normal(args, tied)):
            return (yield self._simpler(ops.exp(ops.add(normal[0].offsets[0], ops.mul(0.5, normal[1]))), tied))
        return term

    def _sum(self, root: Term, tied: int) -> Task:
        """Parts that cancel go first: the noise that two worlds share may have no mean."""
        weights = {root: 1}
        for term in reversed(walk([root], lambda term: term.op not in _SIGNS or not self.mask(term) & ~tied)):
            weight = weights.pop(term)
            for sign, arg in zip(_SIGNS[term.op], term.args, strict=True):  # type: ignore[index]
                weights[arg] = weights.get(arg, 0) + sign * weight
        means, weights = dict[Term, Term](), {term: weight for term, weight in weights.items() if weight}
        # Noise that stays in one part stays in all. Their swings may cancel, and those of one alone have no variance.
        while True:
            for term in weights:
                means[term] = yield self._simpler(term, tied)
            left = self.mask(*means.values()) & ~tied
            if not any(left & self.mask(term) & ~self.mask(mean) for term, mean in means.items()):
                break
            tied |= left
        parts = [mean if weights[term] == 1 else ops.mul(float(weights[term]), mean) for term, mean in means.items()]
        return ops.fold(ops.add, [part for part in parts if not part.always(0)], constant(0.0))

    def _of_a_pick(self, term: Term, tied: int) -> Term | None:
        """The mean of a finite draw, of a number that it looks up, or of its being one state, from its chances."""
        picks = [part for part in (term, *term.args[:2]) if isinstance(part.op, Pick) and not part.shape]
        if not picks or term.shape or (picks[0] is not term and self.mask(*set(term.args) - {picks[0]})):
            return None
        source, chances = picks[0].args
        source = without_race(source)
        if type(source.op) is not Noise or self.mask(source) & (tied | self.mask(chances)) or chances.ndim > 1:
            return None
        if chances.size > _MOST_STATES:
            return None
        values = [ops.to_float(substitute([term], {picks[0]: constant(at)})[0]) for at in range(chances.size)]
        if not all(value.value is not None and np.isfinite(value.value) for value in values):
            return None
        parts = [ops.mul(value, take(chances, at)) for at, value in enumerate(values) if not value.always(0)]
        return ops.fold(ops.add, parts, constant(0.0))

    def _may_have_no_mean(self, factor: Term) -> bool:
        """A zero mean times such a factor is not known to be zero, so the product is left to the sampler."""
        for term in walk([factor], lambda term: not self.mask(term)):
            if isinstance(term.op, Draw) and term.op.family in _HEAVY_TAILED:
                return True
            if term.op in (ops.div, ops.log) and self.mask(term.args[-1]):  # which are unbounded near zero
                return True
            if term.op is ops.exp and any(part.op == Draw(families.EXPONENTIAL) for part in walk([term])):  # a Pareto
                return True
        return False

    def _is_free_draw(self, term: Term, tied: int) -> bool:
        if not isinstance(term.op, Draw | TabledDraw) or type(term.args[0].op) is not Noise:
            return False
        return not self.mask(term.args[0]) & (tied | self.mask(*term.args[1:]))

    def _normal(self, terms: Sequence[Term], tied: int) -> tuple[Affine, Term] | None:
        """One or two terms as affine in as much normal noise as can be, and their covariance over that."""
        shape = broadcast_shape(terms)
        roots = [broadcast(ops.to_float(term), shape) for term in terms]
        if not (noise := affine_noise(roots, self.mask, tied)):
            return None
        affine = Affine(roots, self.mask, noise)
        return None if (covariance := self._covariance(affine)) is None else (affine, covariance)

    def _covariance(self, affine: Affine) -> Term | None:
        if not leaves(affine.roots, Loop):
            return affine.covariance()
        from butfor.inference.passes.path_variances import path_variance  # which imports JAX

        first, last = affine.roots[0], affine.roots[-1]
        roots = [first] if first is last else [ops.add(first, last), ops.sub(first, last)]
        found = [one for root in roots if (one := path_variance(root, affine.draws))]
        if len(found) < len(roots):
            return affine.covariance()
        own = found[0][0] if first is last else ops.mul(0.25, ops.sub(found[0][0], found[1][0]))
        rest = Affine(affine.roots, self.mask, self.mask(*found[0][1])).covariance() if found[0][1] else constant(0.0)
        return rest and ops.add(own, rest)

    def _normal_chance(self, event: Term, tied: int) -> Term | None:
        """The probability of an inequality or an interval, for a quantity that is normal given the other noise."""
        if not (interval := interval_of(event, lambda term: not self.mask(term) & ~tied)):
            return None
        if not (normal := self._normal([interval.quantity], tied)):
            return None
        affine, variance = normal
        low, high = (ops.div(ops.sub(end, affine.offsets[0]), ops.sqrt(variance)) for end in interval[1:3])
        stretches = [(low, high)] if interval.is_inside else [(-np.inf, low), (ops.maximum(low, high), np.inf)]
        chance = ops.fold(ops.add, [ops.exp(log_normal_mass(*ends)) for ends in stretches], constant(0.0))
        is_spread = ops.and_(ops.lt(0, variance), ops.not_(ops.is_nan(chance)))
        return ops.where(is_spread, chance, ops.to_float(affine.at_zero([event])[0]))
