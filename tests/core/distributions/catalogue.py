"""Every distribution that NumPyro exports, as a function of one argument between 1 and 2, beside an oracle."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms
from scipy import special, stats

INF = np.inf


class Twin(NamedTuple):
    """A scalar distribution in closed form."""

    cdf: Callable
    pdf: Callable = np.zeros_like
    pmf: Callable = np.zeros_like


class Row(NamedTuple):
    law: Callable
    twin: Callable | None = None  # without one, NumPyro's own sampler and log_prob are the oracle
    keeps: str | None = "quantile"  # in a counterfactual: that, "part", "residual", "noise", or nothing
    refused: tuple[str, ...] = ()  # of "draws", "evidence" and "fit"


def twin_of(law):
    if isinstance(law, Twin):
        return law
    return Twin(law.cdf, pmf=law.pmf) if hasattr(law, "pmf") else Twin(law.cdf, law.pdf)


def finite(values, weights):
    return stats.rv_discrete(values=(values, np.array(weights) / np.sum(weights)))


def point(at):
    return Twin(lambda x: 1.0 * (x >= at), pmf=lambda x: 1.0 * (x == at))


def mixed(weights, *parts):
    def summed(at):
        return lambda x: sum(weight * twin_of(part)[at](x) for weight, part in zip(weights, parts, strict=True))

    return Twin(*map(summed, range(3)))


def cut(base, low=-INF, high=INF):
    """Restricted to (low, high]."""
    cdf, pdf, pmf = twin_of(base)
    mass = cdf(high) - cdf(low)

    def kept(density):
        return lambda x: np.where((x > low) & (x <= high), density(x), 0) / mass

    return Twin(lambda x: (cdf(np.clip(x, low, high)) - cdf(low)) / mass, kept(pdf), kept(pmf))


def moved(base, back, slope, low=-INF, high=INF):
    """Of a monotone function of the base, given the inverse of that function on its range and the inverse's slope."""

    @np.errstate(over="ignore")  # the slope, at the very end of the range
    def cdf(x):
        inside = np.clip(x, np.nextafter(low, high), np.nextafter(high, low))
        return np.where(slope(inside) > 0, base.cdf(back(inside)), base.sf(back(inside)))

    @np.errstate(invalid="ignore", divide="ignore")  # outside the range
    def pdf(x):
        return np.where((x > low) & (x < high), base.pdf(back(x)) * np.abs(slope(x)), 0)

    return Twin(cdf, pdf)


def folded(base):
    return Twin(lambda x: np.maximum(base.cdf(x) - base.cdf(-x), 0), lambda x: (base.pdf(x) + base.pdf(-x)) * (x >= 0))


def power_law(alpha, low, high=INF):
    return cut(stats.pareto(-alpha - 1, scale=low), high=high)


def mixture(weights, *parts, support=constraints.real):
    return dist.MixtureGeneral(dist.Categorical(jnp.array(weights)), list(parts), support=support)


def shares(a):
    return jnp.array([a, 2.0, 1.0]) / (a + 3)


def covariance(a):
    return jnp.array([[a, 0.4], [0.4, 1.0]])


def correlation(a):
    return jnp.array([[1.0, 0.4 * a], [0.4 * a, 1.0]])


def drift_and_spread(state, time):
    return -0.5 * state, 1.0


def transformed(base, *steps):
    return dist.TransformedDistribution(base, list(steps))


def gamma(a):
    return stats.gamma(2, scale=1 / a)


def negative_binomial(mean, concentration):
    return stats.nbinom(concentration, concentration / (concentration + mean))


Affine, Exp, Softplus = transforms.AffineTransform, transforms.ExpTransform(), transforms.SoftplusTransform()

PLAIN = {
    "AsymmetricLaplace": Row(
        lambda a: dist.AsymmetricLaplace(a, 2.0, 0.5), lambda a: stats.laplace_asymmetric(0.5, a, 2)
    ),
    "AsymmetricLaplaceQuantile": Row(
        lambda a: dist.AsymmetricLaplaceQuantile(a, 1.0, 0.2), lambda a: stats.laplace_asymmetric(0.5, a, 2.5)
    ),
    "BernoulliLogits": Row(dist.BernoulliLogits, lambda a: stats.bernoulli(special.expit(a))),
    "BernoulliProbs": Row(lambda a: dist.BernoulliProbs(a / 3), lambda a: stats.bernoulli(a / 3)),
    "Beta": Row(lambda a: dist.Beta(a, 2.0), lambda a: stats.beta(a, 2)),
    "BetaBinomial": Row(lambda a: dist.BetaBinomial(a, 2.0, 7), lambda a: stats.betabinom(7, a, 2)),
    "BetaNegativeBinomial": Row(
        lambda a: dist.BetaNegativeBinomial(a, 5.0, 4.0), lambda a: stats.betanbinom(4, 5, a), None
    ),
    "BetaProportion": Row(lambda a: dist.BetaProportion(a / 3, 6.0), lambda a: stats.beta(2 * a, 6 - 2 * a)),
    "BinomialLogits": Row(lambda a: dist.BinomialLogits(a, 9), lambda a: stats.binom(9, special.expit(a))),
    "BinomialProbs": Row(lambda a: dist.BinomialProbs(a / 3, 9), lambda a: stats.binom(9, a / 3)),
    "CategoricalLogits": Row(
        lambda a: dist.CategoricalLogits(jnp.log(shares(a))), lambda a: finite([0, 1, 2], [a, 2, 1]), "noise"
    ),
    "CategoricalProbs": Row(
        lambda a: dist.CategoricalProbs(shares(a)), lambda a: finite([0, 1, 2], [a, 2, 1]), "noise"
    ),
    "Cauchy": Row(lambda a: dist.Cauchy(a, 2.0), lambda a: stats.cauchy(a, 2)),
    "Chi2": Row(lambda a: dist.Chi2(3 * a), lambda a: stats.chi2(3 * a)),
    "Dagum": Row(lambda a: dist.Dagum(a, 3.0, 2.0), lambda a: stats.burr(3, a, scale=2)),
    "Delta": Row(dist.Delta, point),
    "DiscreteUniform": Row(
        lambda a: dist.DiscreteUniform(1, jnp.where(a > 1.9, 9, 5)), lambda a: stats.randint(1, 10 if a > 1.9 else 6)
    ),
    "DoublyTruncatedPowerLaw": Row(
        lambda a: dist.DoublyTruncatedPowerLaw(-1 - a, 1.0, 5.0), lambda a: power_law(-1 - a, 1, 5)
    ),
    "Exponential": Row(dist.Exponential, lambda a: stats.expon(scale=1 / a)),
    "Gamma": Row(lambda a: dist.Gamma(2.0, a), gamma),
    "GammaPoisson": Row(lambda a: dist.GammaPoisson(3.0, a), lambda a: negative_binomial(3 / a, 3)),
    "GeometricLogits": Row(lambda a: dist.GeometricLogits(-a), lambda a: stats.geom(special.expit(-a), loc=-1)),
    "GeometricProbs": Row(lambda a: dist.GeometricProbs(a / 5), lambda a: stats.geom(a / 5, loc=-1)),
    "Gompertz": Row(lambda a: dist.Gompertz(a, 2.0), lambda a: stats.gompertz(a, scale=0.5)),
    "Gumbel": Row(lambda a: dist.Gumbel(a, 2.0), lambda a: stats.gumbel_r(a, 2)),
    "HalfCauchy": Row(dist.HalfCauchy, lambda a: stats.halfcauchy(scale=a)),
    "HalfNormal": Row(dist.HalfNormal, lambda a: stats.halfnorm(scale=a)),
    "InverseGamma": Row(lambda a: dist.InverseGamma(3.0, a), lambda a: stats.invgamma(3, scale=a)),
    "Kumaraswamy": Row(
        lambda a: dist.Kumaraswamy(a, 3.0),
        lambda a: moved(stats.beta(1, 3), lambda x: np.abs(x) ** a, lambda x: a * np.abs(x) ** (a - 1), 0, 1),
        None,
    ),
    "Laplace": Row(lambda a: dist.Laplace(a, 2.0), lambda a: stats.laplace(a, 2)),
    "Levy": Row(lambda a: dist.Levy(a / 4, a), lambda a: stats.levy(a / 4, a)),
    "LogNormal": Row(lambda a: dist.LogNormal(a, 0.8), lambda a: stats.lognorm(0.8, scale=np.exp(a))),
    "LogUniform": Row(lambda a: dist.LogUniform(a, 20.0), lambda a: stats.loguniform(a, 20)),
    "Logistic": Row(lambda a: dist.Logistic(a, 2.0), lambda a: stats.logistic(a, 2)),
    "LowerTruncatedPowerLaw": Row(lambda a: dist.LowerTruncatedPowerLaw(-1 - a, 2.0), lambda a: power_law(-1 - a, 2)),
    "NegativeBinomial2": Row(lambda a: dist.NegativeBinomial2(3 * a, 2.0), lambda a: negative_binomial(3 * a, 2)),
    "NegativeBinomialLogits": Row(
        lambda a: dist.NegativeBinomialLogits(2.0, a), lambda a: stats.nbinom(2, special.expit(-a))
    ),
    "NegativeBinomialProbs": Row(
        lambda a: dist.NegativeBinomialProbs(4.0, a / 3), lambda a: stats.nbinom(4, 1 - a / 3)
    ),
    "Normal": Row(lambda a: dist.Normal(a, 2.0), lambda a: stats.norm(a, 2)),
    "OrderedLogistic": Row(
        lambda a: dist.OrderedLogistic(a, jnp.array([0.5, 2.0])),
        lambda a: finite([0, 1, 2], np.diff(special.expit([-INF, 0.5 - a, 2 - a, INF]))),
    ),
    "Pareto": Row(lambda a: dist.Pareto(2.0, a), lambda a: stats.pareto(a, scale=2)),
    "Poisson": Row(lambda a: dist.Poisson(3 * a), lambda a: stats.poisson(3 * a)),
    "RelaxedBernoulliLogits": Row(
        lambda a: dist.RelaxedBernoulliLogits(2.0, a),
        lambda a: moved(stats.logistic(a / 2, 0.5), special.logit, lambda x: 1 / (x * (1 - x)), 0, 1),
    ),
    "SoftLaplace": Row(lambda a: dist.SoftLaplace(a, 2.0), lambda a: stats.hypsecant(a, 2)),
    "StudentT": Row(lambda a: dist.StudentT(3 * a, a, 2.0), lambda a: stats.t(3 * a, a, 2)),
    "Uniform": Row(lambda a: dist.Uniform(0.0, a), lambda a: stats.uniform(0, a)),
    "VonMises": Row(lambda a: dist.VonMises(0.0, a), lambda a: cut(stats.vonmises(a), -np.pi, np.pi), None),
    "Weibull": Row(lambda a: dist.Weibull(2.0, a), lambda a: stats.weibull_min(a, scale=2)),
}

BASES = {
    "Cauchy": (dist.Cauchy, stats.cauchy),
    "Laplace": (dist.Laplace, stats.laplace),
    "Logistic": (dist.Logistic, stats.logistic),
    "Normal": (dist.Normal, stats.norm),
    "SoftLaplace": (dist.SoftLaplace, stats.hypsecant),
    "StudentT": (lambda *place: dist.StudentT(4.0, *place), lambda *place: stats.t(4, *place)),
    "Gamma": (lambda a, _: dist.Gamma(2.0, a), lambda a, _: gamma(a)),
}
SIDES = {"Left": {"low": 0.5}, "Right": {"high": 1.5}, "TwoSided": {"low": 0.5, "high": 4.0}}


def truncation(side, base):
    law, twin = BASES[base]
    kind = getattr(dist, f"{side}Truncated{'Gamma' if base == 'Gamma' else 'Distribution'}")
    return Row(lambda a: kind(law(a, 2.0), **SIDES[side]), lambda a: cut(twin(a, 2), **SIDES[side]))


WRAPPED = {
    **{f"{side}Truncated {base}": truncation(side, base) for side, base in itertools.product(SIDES, BASES)},
    "truncated at a random end": Row(
        lambda a: dist.TruncatedDistribution(dist.SoftLaplace(0.0, 1.0), high=a),
        lambda a: cut(stats.hypsecant(), high=a),
    ),
    "truncated far in a tail": Row(
        lambda a: dist.TruncatedDistribution(dist.Laplace(0.0, a), low=90.0), lambda a: stats.expon(90, a)
    ),
    "ExpandedDistribution": Row(lambda a: dist.ExpandedDistribution(dist.Levy(0.0, a), ()), lambda a: stats.levy(0, a)),
    "unmasked": Row(lambda a: dist.Gamma(2.0, a).mask(True), gamma),
    "folded": Row(lambda a: dist.FoldedDistribution(dist.Normal(a, 1.0)), lambda a: stats.foldnorm(a)),
    "folded range": Row(
        lambda a: dist.FoldedDistribution(dist.Uniform(-0.5, a)), lambda a: folded(stats.uniform(-0.5, a + 0.5))
    ),
    "folded transform": Row(
        lambda a: dist.FoldedDistribution(transformed(dist.Exponential(a), Affine(1.0, -1.0))),
        lambda a: folded(stats.weibull_max(1, 1, 1 / a)),
    ),
    "decreasing": Row(lambda a: transformed(dist.Levy(0.0, a), Affine(1.0, -2.0)), lambda a: stats.levy_l(1, 2 * a)),
    "reciprocal": Row(
        lambda a: transformed(dist.Gamma(2.0, a), transforms.PowerTransform(-1.0)), lambda a: stats.invgamma(2, scale=a)
    ),
    "logarithm": Row(lambda a: transformed(dist.Gamma(a, 1.0), Exp.inv), lambda a: stats.loggamma(a)),
    "chain": Row(
        lambda a: transformed(dist.Uniform(0.0, a), Affine(0.0, -1.0), Softplus, Affine(0.0, -1.0)),
        lambda a: moved(
            stats.uniform(0, a), lambda x: -np.log(np.expm1(-x)), lambda x: 1 / -np.expm1(x), -np.log(2), 0
        ),
    ),
    "transform with no CDF": Row(
        lambda a: transformed(dist.Kumaraswamy(1.0, a), Softplus),
        lambda a: moved(
            stats.beta(1, a), lambda x: np.log(np.expm1(x)), lambda x: 1 / -np.expm1(-x), np.log(2), np.log1p(np.e)
        ),
        None,
    ),
    "transformed count": Row(
        lambda a: transformed(dist.Poisson(3 * a), Affine(1.0, 0.5)),
        lambda a: Twin(
            lambda x: stats.poisson.cdf(2 * x - 2, 3 * a), pmf=lambda x: stats.poisson.pmf(2 * x - 2, 3 * a)
        ),
    ),
    "MixtureSameFamily": Row(
        lambda a: dist.MixtureSameFamily(dist.Categorical(shares(a)), dist.Gamma(2.0, jnp.array([a, 1.0, 9.0]))),
        lambda a: mixed(np.array([a, 2, 1]) / (a + 3), gamma(a), gamma(1), gamma(9)),
    ),
    "mixture of counts": Row(
        lambda a: dist.MixtureSameFamily(dist.Categorical(shares(1.0)), dist.Poisson(jnp.array([a, 3 * a, 9.0]))),
        lambda a: mixed([0.25, 0.5, 0.25], *map(stats.poisson, [a, 3 * a, 9])),
        None,
    ),
    "mixture of points": Row(
        lambda a: dist.MixtureSameFamily(dist.Categorical(shares(a)), dist.Delta(jnp.array([-1.0, 0.5, 4.0]))),
        lambda a: mixed(np.array([a, 2, 1]) / (a + 3), *map(point, [-1, 0.5, 4])),
    ),
    "mixture of supports": Row(
        lambda a: mixture([0.3, 0.7], dist.Normal(-3.0, 1.0), dist.Exponential(a)),
        lambda a: mixed([0.3, 0.7], stats.norm(-3), stats.expon(0, 1 / a)),
    ),
    "mixture of ranges": Row(
        lambda a: mixture([0.3, 0.7], dist.Uniform(0.0, 1.0), dist.Uniform(2.0, 3 + a), support=None),
        lambda a: mixed([0.3, 0.7], stats.uniform(0, 1), stats.uniform(2, 1 + a)),
    ),
    "mixture of mixtures": Row(
        lambda a: mixture(
            [0.4, 0.6], dist.LogNormal(a, 1.0), mixture([0.5, 0.5], dist.Levy(0.0, a), dist.Normal(-2.0))
        ),
        lambda a: mixed([0.4, 0.3, 0.3], stats.lognorm(1, scale=np.exp(a)), stats.levy(0, a), stats.norm(-2)),
    ),
    "mixture with no CDF": Row(
        lambda a: mixture([0.3, 0.7], dist.Kumaraswamy(1.0, a), dist.Normal(a, 1.0)),
        lambda a: mixed([0.3, 0.7], stats.beta(1, a), stats.norm(a)),
        None,
    ),
    "mixture of unlike counts": Row(
        lambda a: mixture([0.3, 0.7], dist.Binomial(2, 0.5), dist.Poisson(3 * a)),
        lambda a: mixed([0.3, 0.7], stats.binom(2, 0.5), stats.poisson(3 * a)),
        None,
    ),
    "spike and slab": Row(
        lambda a: mixture([a / 5, 1 - a / 5], dist.Delta(0.0), dist.Normal(a, 1.0)),
        lambda a: mixed([a / 5, 1 - a / 5], point(0), stats.norm(a)),
        "part",
    ),
    "spike and count": Row(
        lambda a: mixture([0.3, 0.7], dist.Delta(0), dist.Poisson(3 * a), support=constraints.nonnegative_integer),
        lambda a: mixed([0.3, 0.7], point(0), stats.poisson(3 * a)),
        "part",
    ),
    "count and density": Row(
        lambda a: mixture([0.4, 0.6], dist.Poisson(a), dist.Normal(2 * a, 1.0)),
        lambda a: mixed([0.4, 0.6], stats.poisson(a), stats.norm(2 * a)),
        "part",
    ),
    "ZeroInflatedPoisson": Row(
        lambda a: dist.ZeroInflatedPoisson(a / 5, 3 * a),
        lambda a: mixed([a / 5, 1 - a / 5], point(0), stats.poisson(3 * a)),
        None,
    ),
    "ZeroInflatedLogits": Row(
        lambda a: dist.ZeroInflatedNegativeBinomial2(3 * a, 2.0, gate_logits=-a),
        lambda a: mixed(special.expit([-a, a]), point(0), negative_binomial(3 * a, 2)),
        None,
    ),
    "ZeroInflatedProbs": Row(
        lambda a: dist.ZeroInflatedDistribution(dist.DiscreteUniform(2, 5), gate=a / 5),
        lambda a: mixed([a / 5, 1 - a / 5], point(0), stats.randint(2, 6)),
        None,
    ),
    "HurdlePoisson": Row(
        lambda a: dist.HurdlePoisson(a / 5, 2 * a),
        lambda a: mixed([a / 5, 1 - a / 5], point(0), cut(stats.poisson(2 * a), 0)),
    ),
    "hurdle that its base seldom clears": Row(
        lambda a: dist.HurdlePoisson(a / 5, 1e-12), lambda a: stats.bernoulli(1 - a / 5)
    ),
    "HurdleLogits": Row(
        lambda a: dist.HurdleDistribution(dist.NegativeBinomial2(3 * a, 2.0), gate_logits=-a),
        lambda a: mixed(special.expit([-a, a]), point(0), cut(negative_binomial(3 * a, 2), 0)),
    ),
    "HurdleProbs": Row(
        lambda a: dist.HurdleDistribution(dist.BetaNegativeBinomial(a, 5.0, 4.0), gate=0.2),
        lambda a: mixed([0.2, 0.8], point(0), cut(stats.betanbinom(4, 5, a), 0, 10_000)),
        None,
    ),
    "HurdleGamma": Row(
        lambda a: dist.HurdleGamma(a / 5, 2.0, a), lambda a: mixed([a / 5, 1 - a / 5], point(0), gamma(a)), "part"
    ),
    "HurdleLogNormal": Row(
        lambda a: dist.HurdleLogNormal(a / 5, a, 1.0),
        lambda a: mixed([a / 5, 1 - a / 5], point(0), stats.lognorm(1, scale=np.exp(a))),
        "part",
    ),
}

BY_NUMPYRO = {
    "CAR": lambda a: dist.CAR(jnp.zeros(3), 0.5, a, 1 - jnp.eye(3)),
    "CirculantNormal": lambda a: dist.CirculantNormal(jnp.zeros(4), a * jnp.array([1.0, 0.4, 0.1, 0.4])),
    "Dirichlet": lambda a: dist.Dirichlet(6 * shares(a)),
    "DirichletMultinomial": lambda a: dist.DirichletMultinomial(6 * shares(a), 5, total_count_max=5),
    "EulerMaruyama": lambda a: dist.EulerMaruyama(jnp.arange(3.0), drift_and_spread, dist.Normal(a, 1.0)),
    "GaussianCopula": lambda a: dist.GaussianCopula(dist.Gumbel(jnp.array([a, 0.0]), 1.0), correlation(a)),
    "GaussianRandomWalk": lambda a: dist.GaussianRandomWalk(a, 3),
    "GaussianStateSpace": lambda a: dist.GaussianStateSpace(3, 0.5 * jnp.eye(2), covariance(a)),
    "Independent": lambda a: dist.Kumaraswamy(jnp.array([a, 2.0]), 3.0).to_event(1),
    "InverseWishart": lambda a: dist.InverseWishart(6.0, covariance(a)),
    "InverseWishartCholesky": lambda a: dist.InverseWishartCholesky(6.0, covariance(a)),
    "LKJ": lambda a: dist.LKJ(3, a),
    "LKJCholesky": lambda a: dist.LKJCholesky(3, a),
    "LowRankMultivariateNormal": lambda a: dist.LowRankMultivariateNormal(
        jnp.zeros(3), a * jnp.ones((3, 1)), jnp.ones(3)
    ),
    "MatrixNormal": lambda a: dist.MatrixNormal(jnp.zeros((2, 2)), a * jnp.eye(2), jnp.tri(2)),
    "MultinomialLogits": lambda a: dist.MultinomialLogits(jnp.log(shares(a)), 5, total_count_max=5),
    "MultinomialProbs": lambda a: dist.MultinomialProbs(shares(a), 5),
    "MultivariateStudentT": lambda a: dist.MultivariateStudentT(4 * a, jnp.zeros(2), a * jnp.tri(2)),
    "ProjectedNormal": lambda a: dist.ProjectedNormal(jnp.array([a, 0.5])),
    "SineBivariateVonMises": lambda a: dist.SineBivariateVonMises(0.0, 0.0, a, 2.0, correlation=0.5),
    "SineSkewed": lambda a: dist.SineSkewed(dist.VonMises(jnp.zeros(1), a).to_event(1), jnp.array([0.5])),
    "Wishart": lambda a: dist.Wishart(4.0, covariance(a)),
    "WishartCholesky": lambda a: dist.WishartCholesky(4.0, covariance(a)),
    "ZeroSumNormal": lambda a: dist.ZeroSumNormal(a, (3,)),
    "mixture of vectors": lambda a: dist.MixtureSameFamily(
        dist.Categorical(shares(a)), dist.MultivariateNormal(a * jnp.arange(6.0).reshape(3, 2), covariance(1.0))
    ),
    "simplex by transform": lambda a: transformed(
        dist.Normal(a, 1.0).expand([2]).to_event(1), transforms.StickBreakingTransform()
    ),
    # These score an observed value in their own way: as a bound, or not at all.
    "LeftCensoredDistribution": lambda a: dist.LeftCensoredDistribution(dist.Normal(a, 1.0), True),
    "RightCensoredDistribution": lambda a: dist.RightCensoredDistribution(dist.Weibull(a, 1.5), True),
    "MaskedDistribution": lambda a: dist.Normal(a, 1.0).expand([2]).mask(jnp.array([True, False])),
}
OTHERS = {name: Row(law, keeps=None) for name, law in BY_NUMPYRO.items()} | {
    "MultivariateNormal": Row(lambda a: dist.MultivariateNormal(jnp.zeros(2), covariance(a)), keeps="residual"),
    "IntervalCensoredDistribution": Row(
        lambda a: dist.IntervalCensoredDistribution(dist.Normal(a, 1.0), False, False), None, None, ("draws",)
    ),
    "GaussianCopulaBeta": Row(
        lambda a: dist.GaussianCopulaBeta(jnp.array([2.0, 3.0]), 2.0, correlation(a)), None, None, ("draws",)
    ),
    "ImproperUniform": Row(lambda a: dist.ImproperUniform(constraints.less_than(a), (), ()), None, None, ("draws",)),
    "TruncatedPolyaGamma": Row(lambda a: transformed(dist.TruncatedPolyaGamma(), Affine(0.0, a)), keeps="noise"),
    "Unit": Row(dist.Unit, None, None, ("draws", "evidence", "fit")),
}
# Values of the distributions that cannot be drawn from.
VALUES = {
    "IntervalCensoredDistribution": [0.5, 1.0],
    "GaussianCopulaBeta": [0.3, 0.6],
    "ImproperUniform": 0.5,
    "Unit": [],
}
TABLE = PLAIN | WRAPPED | OTHERS
