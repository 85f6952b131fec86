"""The structural form of each of NumPyro's distributions that has one, and the states of the finite ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from butfor.core import families
from butfor.core.distributions.equation import Equation
from butfor.core.distributions.wrappers import TRUNCATED
from butfor.core.families.beta_binomial import LARGEST_TOTAL
from butfor.core.families.family import Family
from butfor.core.families.truncated import Truncated
from butfor.core.terms import noise_terms, ops
from butfor.core.terms.arrays import Correlate, diagonal, normalise, reduce_last
from butfor.core.terms.layout import broadcast, positions, reshape, stack, take
from butfor.core.terms.term import Term, constant

MOST_STATES = 10_000  # a count with more is treated as unbounded
Form = Callable[[Any, Equation], Term]


def _known(value: Any) -> np.ndarray | None:
    if isinstance(value, Term):
        return value.value
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value)


def states_of(distribution: Any) -> tuple[int, ...] | None:
    low: Any = 0
    if type(distribution) in (dist.BernoulliProbs, dist.BernoulliLogits):
        high: Any = 1
    elif type(distribution) is dist.OrderedLogistic:
        high = distribution.cutpoints.shape[-1]
    elif type(distribution) in CATEGORICAL:
        weights = distribution.logits if type(distribution) is dist.CategoricalLogits else distribution.probs
        high = weights.shape[-1] - 1
    elif type(distribution) in (dist.BinomialProbs, dist.BinomialLogits, dist.BetaBinomial):
        high = _known(distribution.total_count)
    elif type(distribution) is dist.DiscreteUniform:
        low, high = _known(distribution.low), _known(distribution.high)
    else:
        return None
    if low is None or high is None or not 0 <= np.max(high) - np.min(low) < MOST_STATES:
        return None
    return tuple(range(int(np.min(low)), int(np.max(high)) + 1))


def chances_of(distribution: Any, states: tuple[int, ...], equation: Equation) -> Term:
    """The probability of each state of a finite count."""
    if type(distribution) is dist.DiscreteUniform:
        return _uniform_chances(distribution, states)
    drawn = form_of(distribution)(distribution, equation)
    arguments = [reshape(argument, (*argument.shape, 1)) for argument in drawn.args[1:]]
    values = np.broadcast_to(states, (*equation.shape, len(states)))
    return ops.exp(noise_terms.LogDensity(drawn.op)(values, *arguments))  # type: ignore[arg-type]


def _shifted(family: Family) -> Form:
    def form(distribution: Any, equation: Equation) -> Term:
        arguments = [equation.positive("df", distribution.df)] if family == families.STUDENT_T else []
        return _place(distribution, equation, equation.draw(family, *arguments))

    return form


def _place(distribution: Any, equation: Equation, standard: Term) -> Term:
    return ops.add(
        equation.real("loc", distribution.loc), ops.scale(equation.positive("scale", distribution.scale), standard)
    )


def _scaled(family: Family, *names: str, by_rate: bool = False) -> Form:
    def form(distribution: Any, equation: Equation) -> Term:
        if by_rate:
            scale = ops.div(1.0, equation.positive("rate", distribution.rate))
        else:
            scale = equation.positive("scale", distribution.scale)
        return ops.scale(scale, equation.draw(family, *[equation.positive(n, getattr(distribution, n)) for n in names]))

    return form


def _uniform(distribution: Any, equation: Equation) -> Term:
    width = equation.positive("high - low", ops.sub(distribution.high, distribution.low))
    return ops.add(distribution.low, ops.scale(width, equation.draw(families.UNIFORM)))


def _truncated(distribution: Any, equation: Equation) -> Term:
    base = distribution.base_dist
    low, high = getattr(distribution, "low", constant(-np.inf)), getattr(distribution, "high", constant(np.inf))
    equation.require(ops.lt(low, high), "high - low", ops.sub(high, low), "positive")
    ends = [ops.div(ops.sub(end, base.loc), base.scale) for end in (low, high)]
    return _place(base, equation, equation.draw(_TRUNCATED_FAMILIES[type(base)], *ends))


def _multivariate_normal(distribution: Any, equation: Equation) -> Term:
    pivots = diagonal(distribution.scale_tril)
    is_lower = ops.or_(np.tri(pivots.shape[-1], dtype=bool), ops.not_(ops.lt(0, ops.abs_(distribution.scale_tril))))
    equation.require(is_lower, "scale_tril", distribution.scale_tril, "lower triangular")
    equation.require(ops.lt(0, pivots), "a Cholesky diagonal", pivots, "positive: the covariance is not definite")
    factor = equation.if_valid(distribution.scale_tril)
    return ops.add(equation.real("loc", distribution.loc), Correlate.of(factor, equation.draw(families.NORMAL)))


def _pareto(distribution: Any, equation: Equation) -> Term:
    rate = equation.positive("alpha", distribution.alpha)
    growth = ops.exp(ops.scale(ops.div(1.0, rate), equation.draw(families.EXPONENTIAL)))
    return ops.scale(equation.positive("scale", distribution.scale), growth)


def _inverse_gamma(distribution: Any, equation: Equation) -> Term:
    gamma = distribution.base_dist
    standard = equation.draw(families.INVERSE_GAMMA, equation.positive("concentration", gamma.concentration))
    return ops.scale(equation.positive("rate", gamma.rate), standard)


def _success(distribution: Any, equation: Equation) -> tuple[Term, Term]:
    """The chances of failure and of success."""
    if type(distribution).__name__.endswith("Logits"):
        equation.require(
            ops.not_(ops.is_nan(ops.to_float(distribution.logits))), "logits", distribution.logits, "a number"
        )
        return ops.logistic(ops.neg(distribution.logits)), ops.logistic(distribution.logits)
    success = equation.probability("probs", distribution.probs)
    return ops.sub(1.0, success), success


def _bernoulli(distribution: Any, equation: Equation) -> Term:
    return equation.draw(families.BERNOULLI, *_success(distribution, equation))


def _geometric(distribution: Any, equation: Equation) -> Term:
    _, success = _success(distribution, equation)
    return equation.draw(families.GEOMETRIC, equation.positive("probs", success))


def _binomial(distribution: Any, equation: Equation) -> Term:
    total = equation.count("total_count", distribution.total_count)
    return equation.draw(families.BINOMIAL, total, _success(distribution, equation)[1], total_at=0)


def _beta_shapes(distribution: Any, equation: Equation) -> list[Term]:
    return [equation.positive(name, getattr(distribution, name)) for name in ("concentration1", "concentration0")]


def _beta_binomial(distribution: Any, equation: Equation) -> Term:
    total = equation.count("total_count", distribution.total_count)
    equation.require(ops.le(total, LARGEST_TOTAL), "total_count", total, f"at most {LARGEST_TOTAL:,}")
    return equation.draw(families.BETA_BINOMIAL, *_beta_shapes(distribution, equation), total, total_at=2)


def _poisson(distribution: Any, equation: Equation) -> Term:
    equation.require(ops.le(0, distribution.rate), "rate", distribution.rate, "0 or more")
    return equation.draw(families.POISSON, equation.real("rate", distribution.rate))


def _negative_binomial(distribution: Any, equation: Equation) -> Term:
    equation.require(
        ops.lt(0, distribution.rate),
        "a mean",
        ops.div(distribution.concentration, distribution.rate),
        "finite, and 0 or more",
    )
    return equation.draw(
        families.NEGATIVE_BINOMIAL, equation.positive("concentration", distribution.concentration), distribution.rate
    )


def _categorical(distribution: Any, equation: Equation) -> Term:
    chances = category_chances(distribution, equation)
    return equation.finite(range(chances.shape[-1]), chances)


def category_chances(distribution: Any, equation: Equation) -> Term:
    if type(distribution) is dist.CategoricalLogits:
        top = reduce_last("max", ops.to_float(distribution.logits))
        equation.require(ops.is_finite(top), "logits", distribution.logits, "numbers, at least one of them finite")
        weights = ops.exp(ops.sub(distribution.logits, reshape(top, (*top.shape, 1))))
    else:
        weights = ops.to_float(distribution.probs)
        sums_to_one = ops.lt(ops.abs_(ops.sub(reduce_last("sum", weights), 1.0)), 1e-5)
        valid = ops.and_(sums_to_one, ops.le(-ops.RELATIVE_ROUNDING, reduce_last("min", weights)))
        equation.require(valid, "probs", weights, "probabilities that sum to 1 (bf.Choice takes any weights)")
        weights = ops.maximum(weights, 0.0)
    return normalise(weights)


def _ordered_logistic(distribution: Any, equation: Equation) -> Term:
    predictor = equation.real("predictor", distribution.predictor)
    cuts = [
        take(distribution.cutpoints, positions(distribution.cutpoints.shape)[..., i])
        for i in range(distribution.cutpoints.shape[-1])
    ]
    ends = [constant(-np.inf), *cuts, constant(np.inf)]
    chances = []
    for low, high in itertools.pairwise(ends):
        equation.require(ops.lt(low, high), "cutpoints", distribution.cutpoints, "increasing")
        # The difference of two logistics as a product, which keeps small probabilities in both tails.
        factors = ops.logistic(ops.sub(high, predictor)), ops.logistic(ops.sub(predictor, low))
        chances.append(ops.mul(ops.mul(*factors), ops.neg(ops.expm1(ops.sub(low, high)))))
    shape = np.broadcast_shapes(*[one.shape for one in chances])
    return equation.finite(range(len(chances)), stack([broadcast(one, shape) for one in chances]))


def _uniform_chances(distribution: Any, states: tuple[int, ...]) -> Term:
    low, high = (reshape(end, (*end.shape, 1)) for end in (distribution.low, distribution.high))
    return normalise(ops.to_float(ops.and_(ops.le(low, states), ops.le(states, high))))


def _discrete_uniform(distribution: Any, equation: Equation) -> Term:
    span = equation.count("high - low", ops.sub(distribution.high, distribution.low))
    if states := states_of(distribution):
        return equation.finite(states, _uniform_chances(distribution, states))
    return ops.add(distribution.low, equation.draw(families.WHOLE_UNIFORM, span, total_at=0))


def _delta(distribution: Any, equation: Equation) -> Term:
    equation.require(
        ops.eq(distribution.log_density, 0), "log_density", distribution.log_density, "0: only evidence weighs a unit"
    )
    return broadcast(equation.real("v", distribution.v), equation.shape)


_TRUNCATED_FAMILIES: dict[type, Family] = {
    dist.Normal: families.TRUNCATED_NORMAL,
    dist.Cauchy: Truncated(families.CAUCHY),
    dist.Laplace: Truncated(families.LAPLACE),
    dist.Logistic: Truncated(families.LOGISTIC),
}
CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits, dist.OrderedLogistic)
_NEGATIVE_BINOMIAL = (
    dist.GammaPoisson,
    dist.NegativeBinomial2,
    dist.NegativeBinomialProbs,
    dist.NegativeBinomialLogits,
)
# By exact type: a subclass may be another distribution altogether.
_FORMS: dict[type, Form] = {
    dist.Normal: _shifted(families.NORMAL),
    dist.Cauchy: _shifted(families.CAUCHY),
    dist.Laplace: _shifted(families.LAPLACE),
    dist.Logistic: _shifted(families.LOGISTIC),
    dist.Gumbel: _shifted(families.GUMBEL),
    dist.StudentT: _shifted(families.STUDENT_T),
    dist.HalfNormal: _scaled(families.HALF_NORMAL),
    dist.HalfCauchy: _scaled(families.HALF_CAUCHY),
    dist.Weibull: _scaled(families.WEIBULL, "concentration"),
    dist.Exponential: _scaled(families.EXPONENTIAL, by_rate=True),
    **dict.fromkeys((dist.Gamma, dist.Chi2), _scaled(families.GAMMA, "concentration", by_rate=True)),
    dist.Beta: lambda distribution, equation: equation.draw(families.BETA, *_beta_shapes(distribution, equation)),
    dist.Uniform: _uniform,
    **dict.fromkeys(TRUNCATED, _truncated),
    dist.MultivariateNormal: _multivariate_normal,
    dist.Pareto: _pareto,
    dist.InverseGamma: _inverse_gamma,
    **dict.fromkeys((dist.BernoulliProbs, dist.BernoulliLogits), _bernoulli),
    **dict.fromkeys((dist.BinomialProbs, dist.BinomialLogits), _binomial),
    dist.BetaBinomial: _beta_binomial,
    dist.Poisson: _poisson,
    **dict.fromkeys(_NEGATIVE_BINOMIAL, _negative_binomial),
    **dict.fromkeys((dist.GeometricProbs, dist.GeometricLogits), _geometric),
    **dict.fromkeys((dist.CategoricalProbs, dist.CategoricalLogits), _categorical),
    dist.OrderedLogistic: _ordered_logistic,
    dist.DiscreteUniform: _discrete_uniform,
    dist.Delta: _delta,
}


def form_of(distribution: Any) -> Form:
    return _FORMS[type(distribution)]


def has_form(distribution: Any) -> bool:
    if type(distribution) in TRUNCATED:
        return type(distribution.base_dist) in _TRUNCATED_FAMILIES
    return type(distribution) in _FORMS
