"""Sums and ratios of means in single worlds are answered for a distribution with no structural form."""

import numpy as np
import numpyro.distributions as dist
import pytest

import butfor as bf

old, t, m, y, cost = bf.variables("old t m y cost")
gain = y.do(t=1) - y.do(t=0)


@bf.model
def clinic():
    old = bf.sample("old", bf.Bernoulli(0.25))
    t = bf.sample("t", bf.Bernoulli(0.75 if old else 0.25))
    m = bf.sample("m", bf.Bernoulli(0.2 + 0.5 * t))
    y = bf.sample("y", dist.ZeroInflatedPoisson(0.5, 2.0 + 2 * t * (1 + old) + 4 * m))
    bf.sample("cost", bf.Normal(10 * y, 1))


def assert_agrees(answer, expected):
    assert np.all(np.abs(answer.value - expected) <= 5 * np.asarray(answer.stderr) + 1e-9), (answer, expected)
    assert np.all(answer.stderr < 0.05 * np.abs(expected))


# The mean of y is 1 + t (1 + old) + 2 m.
ANSWERED = {
    "average": (lambda: clinic.effect(t, y), 2.25),
    "downstream": (lambda: clinic.effect(t, cost), 22.5),
    "subgroups": (lambda: clinic.effect(t, y, by=old), [2, 3]),
    "ratio": (lambda: clinic.effect(t, y, scale="ratio"), 3.65 / 1.4),
    "doses": (lambda: clinic.effect(t, y, doses=[0, 1]), [1.4, 3.65]),
    "contrasts": (lambda: clinic.effect(t, y, (0, [1])), [2.25]),
    "mediated": (lambda: clinic.effect(t, y, through=m), [2.25, 1.25, 1]),
    "on the treated": (lambda: clinic.given(t=1).effect(t, y), 2.5),
    "weighted": (lambda: clinic.mean(gain * old / 2 + bf.where(old, 0, gain)), 0.25 * 3 / 2 + 0.75 * 2),
    "rows": (lambda: clinic.units({"old": [0, 1]}).effect(t, y), [2, 3]),
    "rows by a ratio": (lambda: clinic.units({"old": [1, 1], "t": [0, 1]}).effect(t, y, scale="ratio"), 4.4 / 1.4),
}
REFUSED = {
    "given the outcome": lambda: clinic.given(t=1, y=3).effect(t, y),
    "given what it caused": lambda: clinic.given(cost > 10).effect(t, y),
    "rows with the outcome": lambda: clinic.units({"t": [0, 1], "y": [2, 3]}).effect(t, y),
    "by the outcome": lambda: clinic.effect(t, y, by=y > 0),
    "sign": lambda: clinic.prob(gain > 0),
    "square": lambda: clinic.mean(gain * gain),
    "ratio for a unit": lambda: clinic.mean(y.do(t=1) / (1 + y.do(t=0))),
    "fed back": lambda: clinic.mean(y.do(t=y.actual > 1)),
    "draws": lambda: clinic.draw(10, gain),
    "draws of rows": lambda: clinic.units({"old": [0, 1]}).draw(10, gain),
    "table": lambda: clinic.table(y.do(t=1) > 0, y.do(t=0) > 0),
}


@pytest.mark.parametrize("name", ANSWERED)
@pytest.mark.slow
def test_means_in_single_worlds_are_answered(name):
    question, expected = ANSWERED[name]
    assert_agrees(question(), expected)


@pytest.mark.parametrize("name", REFUSED)
def test_what_rests_on_the_coupling_is_refused(name):
    with pytest.raises(bf.ButforError, match=r"'y'.*ZeroInflatedPoisson has no structural form"):
        REFUSED[name]()


def test_the_branches_of_one_world_are_not_two_worlds():
    @bf.model
    def model():
        rate = 2.0 + bf.sample("t", bf.Bernoulli(0.5))
        bf.sample("y", dist.ZeroInflatedPoisson(0.5, rate) if bf.sample("old", bf.Bernoulli(0.5)) else bf.Poisson(rate))

    assert_agrees(model.effect(t, y, samples=2**15), 0.75)
    with pytest.raises(bf.ButforError, match="no structural form"):
        model.given(old=0, y=1).do(old=1).mean(y)


def test_ordered_and_unordered_noise_need_not_be_coupled_either():
    @bf.model
    def model():
        bf.sample("y", bf.Categorical([0.2, 0.3, 0.5]))

    changed = y.do(y=bf.mechanism(lambda: bf.Poisson(4.0)))
    assert_agrees(model.mean(changed - y), 4 - 1.3)
    with pytest.raises(bf.ButforError, match="share no noise"):
        model.prob(changed > y)


@pytest.mark.slow
def test_a_fitted_models_effects():
    @bf.model
    def model():
        rates = bf.parameter("rates", bf.Gamma(2, 0.5), shape=(2, 2))
        old = bf.covariate("old", states=[0, 1])
        bf.sample("y", dist.ZeroInflatedPoisson(0.5, rates[old, bf.sample("t", bf.Bernoulli(0.5))]))

    random = np.random.default_rng(0)
    olds, ts = np.arange(200) % 2, random.integers(2, size=200)
    ys = random.poisson(2 + 4 * ts * (1 + olds)) * random.integers(2, size=200)
    fitted = model.fit({"old": olds, "t": ts, "y": ys}, draws=250)
    by_age = np.diff(fitted.mean("rates").value)[:, 0] / 2
    assert_agrees(fitted.effect(t, y, by=old), by_age)
    assert_agrees(effect := fitted.effect(t, y), by_age.mean())
    assert "structural form" not in str(effect)
