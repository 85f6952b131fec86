"""One table takes every law with a structural form through the same checks against SciPy."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import expit, softmax

import butfor as bf

y, change = bf.variables("y change")
INF = np.inf


def truncated(loc, scale, low, high):
    return stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)


def finite(values, weights):
    return stats.rv_discrete(values=(values, np.array(weights) / np.sum(weights)))


def ordinal(predictor, low, high):
    return finite([0, 1, 2], np.diff([0, expit(low - predictor), expit(high - predictor), 1]))


def twice_lognormal(loc, scale):
    steps = [dist.transforms.ExpTransform(), dist.transforms.AffineTransform(0.0, 2.0)]
    return dist.TransformedDistribution(bf.Normal(loc, scale), steps)


# The law, its twin in SciPy, its arguments, and another value for each.
CONTINUOUS = {
    "Normal": (bf.Normal, stats.norm, (1, 2), (-1, 0.5)),
    "Cauchy": (bf.Cauchy, stats.cauchy, (1, 2), (-1, 0.5)),
    "Laplace": (bf.Laplace, stats.laplace, (1, 2), (-1, 0.5)),
    "Logistic": (bf.Logistic, stats.logistic, (1, 2), (-1, 0.5)),
    "Gumbel": (bf.Gumbel, stats.gumbel_r, (1, 2), (-1, 1.5)),
    "StudentT": (bf.StudentT, stats.t, (3, 1, 2), (7.5, -1, 0.5)),
    "LogNormal": (bf.LogNormal, lambda m, s: stats.lognorm(s, scale=np.exp(m)), (1, 0.5), (0, 1)),
    "HalfNormal": (bf.HalfNormal, lambda s: stats.halfnorm(scale=s), (2,), (1,)),
    "HalfCauchy": (bf.HalfCauchy, lambda s: stats.halfcauchy(scale=s), (2,), (1,)),
    "TruncatedNormal": (
        lambda m, s, low, high: bf.TruncatedNormal(m, s, low=low, high=high),
        truncated,
        (1, 2, -1, 4),
        (0, 1, -2, 1),
    ),
    "TruncatedNormal below": (
        lambda m, s, low: bf.TruncatedNormal(m, s, low=low),
        lambda m, s, low: truncated(m, s, low, INF),
        (1, 2, 0),
        (0, 1, -1),
    ),
    "TruncatedNormal above": (
        lambda m, s, high: bf.TruncatedNormal(m, s, high=high),
        lambda m, s, high: truncated(m, s, -INF, high),
        (1, 2, 0),
        (0, 1, 1),
    ),
    "Uniform": (bf.Uniform, lambda a, b: stats.uniform(a, b - a), (0, 3), (-1, 1)),
    "LogUniform": (bf.LogUniform, stats.loguniform, (1, 9), (0.5, 20)),
    "Exponential": (bf.Exponential, lambda r: stats.expon(scale=1 / r), (2,), (0.5,)),
    "Gamma": (bf.Gamma, lambda a, r: stats.gamma(a, scale=1 / r), (3, 2), (0.7, 1)),
    "Chi2": (bf.Chi2, stats.chi2, (3,), (6,)),
    "InverseGamma": (bf.InverseGamma, lambda a, r: stats.invgamma(a, scale=r), (3, 2), (1.5, 1)),
    "Beta": (bf.Beta, stats.beta, (2, 5), (0.6, 9)),
    "Weibull": (bf.Weibull, lambda s, k: stats.weibull_min(k, scale=s), (2, 1.5), (1, 0.8)),
    "Pareto": (bf.Pareto, lambda s, a: stats.pareto(a, scale=s), (2, 3), (1, 1.5)),
    "transformed": (twice_lognormal, lambda m, s: stats.lognorm(s, scale=2 * np.exp(m)), (1, 0.5), (0, 1)),
    "by its CDF": (dist.Gompertz, lambda c, r: stats.gompertz(c, scale=1 / r), (1, 2), (0.5, 1)),
}
ORDERED = {
    "Bernoulli": (bf.Bernoulli, stats.bernoulli, (0.7,), (0.2,)),
    "Bernoulli logits": (lambda z: bf.Bernoulli(logits=z), lambda z: stats.bernoulli(expit(z)), (1,), (-1,)),
    "Binomial": (bf.Binomial, stats.binom, (10, 0.4), (14, 0.3)),
    "Binomial logits": (lambda z: bf.Binomial(8, logits=z), lambda z: stats.binom(8, expit(z)), (0.5,), (-1,)),
    "BetaBinomial": (lambda a, b: bf.BetaBinomial(a, b, 9), lambda a, b: stats.betabinom(9, a, b), (2, 3), (1, 0.7)),
    "Poisson": (bf.Poisson, stats.poisson, (4,), (6.5,)),
    "GammaPoisson": (bf.GammaPoisson, lambda a, r: stats.nbinom(a, r / (1 + r)), (3, 0.5), (1.5, 1)),
    "NegativeBinomial2": (bf.NegativeBinomial2, lambda m, a: stats.nbinom(a, a / (a + m)), (4, 2), (7, 0.8)),
    "NegativeBinomial": (bf.NegativeBinomial, lambda n, p: stats.nbinom(n, 1 - p), (3, 0.6), (5, 0.4)),
    "NegativeBinomial logits": (bf.NegativeBinomialLogits, lambda n, z: stats.nbinom(n, expit(-z)), (3, 0.5), (5, 0)),
    "Geometric": (bf.Geometric, lambda p: stats.geom(p, loc=-1), (0.2,), (0.35,)),
    "Geometric logits": (lambda z: bf.Geometric(logits=z), lambda z: stats.geom(expit(z), loc=-1), (-1,), (-2,)),
    "DiscreteUniform": (bf.DiscreteUniform, lambda a, b: stats.randint(a, b + 1), (1, 6), (-2, 9)),
    "OrderedLogistic": (
        lambda z, low, high: bf.OrderedLogistic(z, jnp.array([low, high])),
        ordinal,
        (0.2, -1, 1),
        (1.5, 0.1, 0.3),
    ),
    "Choice": (lambda a, b: bf.Choice({5: 1, -1: a, 2: b}), lambda a, b: finite([5, -1, 2], [1, a, b]), (1, 2), (4, 1)),
}
LAWS = CONTINUOUS | ORDERED
shapes = pytest.mark.parametrize("shape", [(), (2,)], ids=["scalar", "array"])


@functools.cache
def build(name, shape):
    """A model in which `change` picks one argument to alter, or none, and SciPy's law for each of its states."""
    law, twin, usual, others = LAWS[name]
    rows = [usual] + [(*usual[:i], other, *usual[i + 1 :]) for i, other in enumerate(others)]
    columns = [np.array(column) for column in zip(*rows, strict=True)]

    def switched():
        row = bf.sample("change", bf.Choice(range(len(rows))))
        bf.sample("y", law(*[column[row] for column in columns]), shape=shape)

    return bf.model(switched), [twin(*row) for row in rows]


def assert_agrees(answer, expected):
    error = np.abs(np.asarray(answer.value) - expected)
    assert np.all(error <= 5 * np.asarray(answer.stderr) + 1e-8 * np.abs(expected) + 1e-12), (answer, expected)


def typical(twin, shape):
    return twin.ppf([0.45, 0.7]) if shape else twin.ppf(0.45)


@shapes
@pytest.mark.parametrize("name", LAWS)
def test_marginal_law(name, shape):
    model, twins = build(name, shape)
    bound = typical(twins[0], shape)
    assert_agrees(model.mean(y <= bound, samples=2048), np.mean([twin.cdf(bound) for twin in twins], axis=0))


@shapes
@pytest.mark.parametrize("method", ["exact", "sample"])
@pytest.mark.parametrize("name", LAWS)
def test_likelihood(name, shape, method):
    model, twins = build(name, shape)
    seen = typical(twins[0], shape)
    weights = np.array([np.prod(twin.pmf(seen) if name in ORDERED else twin.pdf(seen)) for twin in twins])
    assert_agrees(model.given(y=seen).prob(change == 0, method=method, samples=2048), weights[0] / weights.sum())


@shapes
@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_unit_keeps_its_quantile(name, shape):
    model, (before, *afters) = build(name, shape)
    # A bounded law has too few floats next to its ends to tell far tails apart.
    bounded_below, bounded_above = np.isfinite(before.support())
    upper = 1e-5 if bounded_above or name in ("by its CDF", "HalfCauchy", "TruncatedNormal below") else 1e-30
    lower = 1e-5 if bounded_below else 1e-30
    for method, tail in [("ppf", 0.3), ("ppf", lower), ("isf", upper)]:
        level = tail * np.array([1, 2]) if shape else tail
        case = model.given(change=0, y=getattr(before, method)(level))
        for row, after in enumerate(afters, 1):
            np.testing.assert_allclose(case.do(change=row).mean(y).value, getattr(after, method)(level), rtol=1e-7)


def overlap_mean(before, after, seen):
    values = np.arange(-5, 400)
    if before.sf(seen) < 0.5:
        shared = np.minimum(after.sf(values - 1), before.sf(seen - 1)) - np.maximum(after.sf(values), before.sf(seen))
    else:
        shared = np.minimum(after.cdf(values), before.cdf(seen)) - np.maximum(
            after.cdf(values - 1), before.cdf(seen - 1)
        )
    return np.average(values, weights=np.maximum(shared, 0))


@shapes
@pytest.mark.parametrize("name", ORDERED)
def test_an_ordered_count_stays_in_its_interval(name, shape):
    model, (before, *afters) = build(name, shape)
    seen = before.ppf([0.45, 1 - 1e-6])
    for value in [seen] if shape else seen:
        for row, after in enumerate(afters, 1):
            expected = np.vectorize(functools.partial(overlap_mean, before, after))(value)
            for method in ("auto", "sample"):
                answer = model.given(change=0, y=value).do(change=row).mean(y, method=method, samples=2048)
                # As for a probability, a count that no sample reached leaves an error of 1 / samples.
                error = 0 if answer.exact else np.maximum(answer.stderr, 1 / 2048)
                assert np.all(np.abs(answer.value - expected) <= 5 * error + 1e-8), (answer, expected)


BEFORE, AFTER = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.1, 0.7])
UNORDERED = {
    "probs": (bf.Categorical, [0, 1, 2], None),
    "logits": (lambda p: bf.Categorical(logits=jnp.log(p) + 3), [0, 1, 2], None),
    "labels": (lambda p: bf.Choice(["c", "a", "b"], weights=7 * p), ["c", "a", "b"], None),
    "numbers": (lambda p: bf.Choice([3, 1, 2], weights=p), [3, 1, 2], "unordered"),
}


@shapes
@pytest.mark.parametrize("method", ["exact", "sample"])
@pytest.mark.parametrize("name", UNORDERED)
def test_unordered_laws_follow_gumbel_max(name, shape, method):
    law, states, noise = UNORDERED[name]

    @bf.model
    def race():
        changed = bf.sample("change", bf.Bernoulli(0.5))
        bf.sample("y", law(jnp.where(changed, AFTER, BEFORE)), shape=shape, noise=noise)

    gumbels = np.random.default_rng(0).gumbel(size=(200_000, 3))
    winners = (gumbels + np.log(AFTER)).argmax(axis=1)[(gumbels + np.log(BEFORE)).argmax(axis=1) == 0]
    case = race.given(change=0, y=[states[0], states[1]] if shape else states[0]).do(change=1)
    for position, state in enumerate(states):
        answer = case.prob((y[0] if shape else y) == state, method=method, samples=4096)
        oracle_error = 0.5 / np.sqrt(len(winners))
        assert abs(answer.value - np.mean(winners == position)) < 5 * np.hypot(answer.stderr, oracle_error)
    assert_agrees(
        race.given(y=[states[0]] * 2 if shape else states[0]).prob(change == 0, method=method),
        softmax(np.log([0.5, 0.2]) * (2 if shape else 1))[0],
    )


@pytest.mark.parametrize("form", ["covariance_matrix", "precision_matrix", "scale_tril"])
@pytest.mark.parametrize("shape", [(2,), (3, 2)])
def test_multivariate_normal(form, shape):
    means, covariances = np.array([[0.0, 1], [2, -1]]), np.array([[[2, 1], [1, 3.0]], [[1, -0.5], [-0.5, 4]]])
    factors = np.linalg.cholesky(covariances)
    matrices = {"covariance_matrix": covariances, "precision_matrix": np.linalg.inv(covariances), "scale_tril": factors}

    @bf.model
    def pair():
        row = bf.sample("change", bf.Bernoulli(0.5))
        bf.sample("y", bf.MultivariateNormal(means[row], **{form: matrices[form][row]}), shape=shape)

    seen = np.linspace(0.5, 1.5, np.prod(shape)).reshape(shape)
    weights = [np.prod(stats.multivariate_normal(m, c).pdf(seen)) for m, c in zip(means, covariances, strict=True)]
    assert_agrees(pair.given(y=seen).prob(change == 0), weights[0] / sum(weights))
    whitened = np.linalg.solve(factors[0], (seen - means[0]).T)
    assert_agrees(pair.given(change=0, y=seen).do(change=1).mean(y), means[1] + (factors[1] @ whitened).T)
    assert_agrees(pair.do(change=0).mean(y[..., 0] * y[..., 1]), 1.0)
