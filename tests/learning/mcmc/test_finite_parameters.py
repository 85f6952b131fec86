"""Discrete parameters and long sums, against sums that are done by hand."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import butfor as bf


def near(answer, truth, most):
    assert abs(answer.value - truth) < 5 * answer.stderr + 1e-3 * most
    assert answer.stderr < most


@pytest.mark.parametrize("years", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_change_point(years):
    @bf.model
    def model():
        rates = bf.parameter("rates", bf.Exponential(1), shape=2)
        change = bf.parameter("change", bf.DiscreteUniform(1851, 1850 + years))
        bf.sample("y", bf.Poisson(rates[1] if bf.covariate("year") > change else rates[0]))

    t = np.arange(years)
    y = np.random.default_rng(0).poisson(np.where(t > 0.7 * years, 1, 3))
    sides = [(1 + y.cumsum(), 2 + t), (1 + y.sum() - y.cumsum(), years - t)]
    weights = special.softmax(sum(special.gammaln(shape) - shape * np.log(rate) for shape, rate in sides))
    fitted = model.fit({"year": 1851 + t, "y": y})
    near(fitted.mean("change"), 1851 + weights @ t, 0.2)
    near(fitted.mean(bf.variable("rates")[1]), weights @ (sides[1][0] / sides[1][1]), 0.02)


def test_a_labelled_choice_is_the_only_parameter(tmp_path):
    @bf.model
    def model():
        coin = bf.parameter("coin", bf.Choice({"fair": 0.6, "bent": 0.3, "two-headed": 0.1}))
        bf.sample("heads", bf.Bernoulli(0.5 if coin == "fair" else 0.8 if coin == "bent" else 1.0))

    model.fit({"heads": [1, 1, 1, 1, 0]}).save(tmp_path / "fit.nc")
    fitted, bent = model.with_posterior(tmp_path / "fit.nc"), 0.3 * 0.8**4 * 0.2
    near(fitted.prob(bf.variable("coin") == "bent"), bent / (bent + 0.6 / 32), 0.02)
    assert fitted.prob(bf.variable("coin") == "two-headed").value == 0


def test_which_predictors_belong():
    @bf.model
    def model():
        is_in, b = bf.parameter("is_in", bf.Bernoulli(0.5), shape=3), bf.parameter("b", bf.Normal(0, 1), shape=3)
        bf.sample("y", bf.Normal(bf.covariate("x", shape=3) @ (is_in * b), 1))

    random = np.random.default_rng(0)
    x = random.normal(size=(30, 3))
    y = random.normal(x @ [1, 0.35, 0])
    states = np.array(list(itertools.product([0, 1], repeat=3)))
    weights = special.softmax([stats.multivariate_normal.logpdf(y, cov=(x * s) @ x.T + np.eye(30)) for s in states])
    fitted = model.fit({"x": x, "y": y})
    for at in range(3):
        near(fitted.mean(bf.variable("is_in")[at]), weights @ states[:, at], 0.03)


@pytest.mark.slow
def test_a_population_size_far_beyond_its_prior():
    @bf.model
    def model():
        bf.sample("y", bf.Binomial(bf.parameter("size", bf.Poisson(20)), bf.parameter("p", bf.Beta(20, 20))))

    y, n = np.array([150, 160, 140, 155]), np.arange(160, 600)
    ways = np.log(special.comb(n[:, None], y)).sum(1) + special.betaln(20 + y.sum(), 20 + 4 * n - y.sum())
    near(model.fit({"y": y}).mean("size"), special.softmax(ways + stats.poisson.logpmf(n, 20)) @ n, 0.1)


@pytest.mark.slow
def test_a_hidden_count_far_beyond_what_is_seen_of_it():
    @bf.model
    def model():
        bf.sample("y", bf.Binomial(bf.sample("n", bf.Poisson(bf.parameter("rate", bf.Gamma(1, 0.001)))), 0.01))

    y = np.random.default_rng(0).poisson(2, 30)
    near(model.fit({"y": y}).mean("rate"), (1 + y.sum()) / 0.301, 1.5)


def test_too_many_states_are_refused_at_once():
    @bf.model
    def model():
        kinds = bf.parameter("kinds", bf.Bernoulli(0.5), shape=60)
        bf.sample("y", bf.Normal(kinds[bf.covariate("group", states=range(60))], 1))

    with pytest.raises(bf.ButforError, match=r"'kinds' has 1.15e\+18 combinations"):
        model.fit({"group": np.arange(60), "y": np.zeros(60)})
