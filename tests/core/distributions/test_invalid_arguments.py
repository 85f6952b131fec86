"""A law that gets an invalid argument is refused, unless no unit that counts ever meets it."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import butfor as bf

y, bad = bf.variables("y bad")

# The law of one argument, a valid and an invalid value of it, and a value that the law can give.
CASES = {
    "scale": (lambda a: bf.Normal(0, a), 1.0, -1.0, 0.5),
    "zero scale": (lambda a: bf.Normal(0, a), 1.0, 0.0, 0.5),
    "NaN": (lambda a: bf.Normal(jnp.sqrt(a), 1), 1.0, -1.0, 0.5),
    "half scale": (bf.HalfNormal, 1.0, -1.0, 0.5),
    "log scale": (lambda a: bf.LogNormal(0, a), 1.0, -1.0, 0.5),
    "rate": (lambda a: bf.Gamma(2, a), 1.0, -1.0, 0.5),
    "concentration": (lambda a: bf.Beta(a, 2), 1.0, -1.0, 0.5),
    "ends": (lambda a: bf.Uniform(0, a), 1.0, -1.0, 0.5),
    "truncation": (lambda a: bf.TruncatedNormal(0, 1, low=0, high=a), 1.0, -1.0, 0.5),
    "Pareto scale": (lambda a: bf.Pareto(a, 2), 1.0, -1.0, 1.5),
    "LogUniform end": (lambda a: bf.LogUniform(a, 2), 1.0, -1.0, 1.5),
    "InverseGamma rate": (lambda a: bf.InverseGamma(2, a), 1.0, -1.0, 1.5),
    "probability": (bf.Bernoulli, 0.5, 1.5, 0),
    "negative probability": (lambda a: bf.Binomial(3, a), 0.5, -0.5, 2),
    "total": (lambda a: bf.Binomial(a, 0.5), 3, -2, 2),
    "Poisson rate": (bf.Poisson, 1.0, -1.0, 2),
    "Geometric": (bf.Geometric, 0.5, 1.5, 2),
    "mean": (lambda a: bf.NegativeBinomial2(a, 2), 1.0, -1.0, 2),
    "odds": (lambda a: bf.NegativeBinomial(2, a), 0.5, 1.5, 2),
    "range": (lambda a: bf.DiscreteUniform(0, a), 3, -2, 2),
    "zero weights": (lambda a: bf.Choice({0: a, 1: a, 2: a}), 1.0, 0.0, 2),
    "negative weight": (lambda a: bf.Choice({0: 1, 1: a, 2: 1 + a}), 1.0, -1.0, 2),
    "unnormalised": (lambda a: bf.Categorical(jnp.array([0.5, 0.3, a])), 0.2, 0.0, 2),
    "cutpoints": (lambda a: bf.OrderedLogistic(0, jnp.array([0, a])), 1.0, 0.0, 1),
    "covariance": (lambda a: bf.MultivariateNormal(np.zeros(2), jnp.array([[1, a], [a, 1]])), 0.5, 2.0, [1, 0]),
    "triangle": (lambda a: bf.MultivariateNormal(0, scale_tril=jnp.array([[1, a], [0, 1]])), 0.0, 0.9, [1, 0]),
    "Dirichlet": (lambda a: bf.Dirichlet(jnp.array([1, a])), 1.0, -1.0, [0.5, 0.5]),
    "Multinomial": (lambda a: bf.Multinomial(2, jnp.array([0.5, a])), 0.5, 0.0, [1, 1]),
    "VonMises": (lambda a: dist.VonMises(0, a), 1.0, -1.0, 0.5),
}
cases = pytest.mark.parametrize(("law", "valid", "invalid", "seen"), CASES.values(), ids=CASES)


def assert_refused(question, by_name=True):
    with pytest.raises(bf.ButforError) as caught:
        question()
    error = caught.value
    assert error.remedy
    assert error.place.file == __file__
    if by_name:
        assert "'y'" in error.problem
        assert 'bf.sample("y"' in str(error.place)


@cases
def test_a_constant_is_refused(law, valid, invalid, seen):
    @bf.model
    def broken():
        bf.sample("y", law(invalid))

    by_name = law is not CASES["covariance"][0]  # which is refused before the law has a variable
    assert_refused(lambda: broken.mean(y), by_name)
    assert_refused(lambda: broken.given(y=seen).mean(y), by_name)


def test_a_beta_binomial_has_a_largest_total():
    @bf.model
    def huge():
        bf.sample("y", bf.BetaBinomial(1, 2, 2_000_000))

    assert_refused(lambda: huge.mean(y))


def sometimes(law, valid, invalid):
    @bf.model
    def model():
        is_bad = bf.sample("bad", bf.Bernoulli(0.25))
        argument = bf.define("argument", invalid if is_bad else valid)
        bf.sample("y", law(argument))

    return model


@cases
@pytest.mark.parametrize("method", ["auto", "sample"])
def test_a_random_argument_is_refused(law, valid, invalid, seen, method):
    model = sometimes(law, valid, invalid)
    options = {"method": method, "samples": 256}
    assert_refused(lambda: model.mean(y, **options))
    assert_refused(lambda: model.given(y=seen).mean(bad, **options))
    if np.ndim(seen) == 0 and law is not CASES["VonMises"][0]:  # where the inequality can truncate noise
        assert_refused(lambda: model.given(y >= seen).mean(bad, **options))
    assert_refused(lambda: model.given(bad=0, y=seen).do(argument=invalid).mean(y, **options))
    assert model.given(y=seen, bad=0).mean(bad, **options).value == 0


@cases
@pytest.mark.parametrize("method", ["auto", "sample"])
def test_an_unreached_or_excluded_argument_is_harmless(law, valid, invalid, seen, method):
    @bf.model
    def guarded():
        is_bad = bf.sample("bad", bf.Bernoulli(0.25))
        argument = invalid if is_bad else valid
        if not is_bad:
            bf.sample("y", law(argument))

    assert guarded.given(y=seen).mean(bad, method=method, samples=256).value == 0

    @bf.model
    def revealed():
        is_bad = bf.sample("bad", bf.Bernoulli(0.25))
        bf.sample("y", law(invalid if is_bad else valid))
        bf.sample("alarm", bf.Bernoulli(1.0 if is_bad else 0.5))

    assert revealed.given(y=seen, alarm=0).mean(bad, method=method, samples=256).value == 0
