"""A variable that has a density for some units and point masses for others."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import butfor as bf

t, k, y, z = bf.variables("t k y z")
methods = pytest.mark.parametrize("method", ["auto", "sample"])

# A distribution of one argument, a value that it gives, and that value's probability.
MASSES = {
    "count": (bf.Poisson, 1, lambda a: stats.poisson.pmf(1, a)),
    "rare count": (bf.Poisson, 25, lambda a: stats.poisson.pmf(25, a)),
    "bounded count": (lambda a: bf.Binomial(40, a / 10), 40, lambda a: (a / 10) ** 40),
    "coin": (lambda a: bf.Bernoulli(a * 1e-9), 1, lambda a: a),
    "numbers": (lambda a: bf.Choice({0.25: 1, 1.5: a, 4: 1}), 1.5, lambda a: a / (a + 2)),
    "categories": (lambda a: bf.Categorical(jnp.array([1, a, 1]) / (a + 2)), 1, lambda a: a / (a + 2)),
    "formless": (lambda a: dist.ZeroInflatedPoisson(0.3, a), 2, lambda a: stats.poisson.pmf(2, a)),
    "point": (lambda a: dist.Delta(a), 2, lambda a: 1.0 * (a == 2)),
}


def assert_agrees(answer, expected):
    assert np.all(np.abs(answer.value - expected) <= 5 * np.asarray(answer.stderr) + 1e-7), (answer, expected)


def branching(law):
    @bf.model
    def model():
        a = 1.0 + bf.sample("k", bf.Bernoulli(0.5))
        bf.sample("y", bf.Normal(a, 1) if bf.sample("t", bf.Bernoulli(0.5)) else law(a))

    return model


def choosing(law):
    @bf.model
    def model():
        a = 1.0 + bf.sample("k", bf.Bernoulli(0.5))
        smooth, lumpy = bf.sample("smooth", bf.Normal(a, 1)), bf.sample("lumpy", law(a))
        bf.define("y", jnp.where(bf.sample("t", bf.Bernoulli(0.5)), smooth, lumpy))

    return model


@methods
@pytest.mark.parametrize("build", [branching, choosing])
@pytest.mark.parametrize("name", MASSES)
def test_a_mass_outranks_a_density(name, build, method):
    law, value, mass = MASSES[name]
    model, options = build(law), {"method": method, "samples": 1024}
    by_mass, densities = mass(2) / (mass(1) + mass(2)), stats.norm.pdf(0.5, [1, 2])
    by_density = densities[1] / densities.sum()
    assert_agrees(model.given(y=value).mean(t + k, **options), by_mass)
    assert_agrees(model.given(y=0.5).mean(t + k, **options), 1 + by_density)
    rows = model.units({"y": [0.5, value, 0.5, np.nan]})
    assert_agrees(rows.mean(t + k, **options), [1 + by_density, by_mass, 1 + by_density, 1])


@methods
def test_a_whole_number_that_the_count_cannot_be_has_the_density(method):
    model = branching(lambda a: bf.Binomial(3, a / 4))
    assert_agrees(model.units({"y": [1, 4, -1, 3]}).prob(t, method=method), [0, 1, 1, 0])
    assert_agrees(model.given(y=4).prob(t, method=method), 1)


@methods
def test_the_masses_of_several_branches_are_weighed_together(method):
    @bf.model
    def model():
        kind = bf.sample("k", bf.Choice([0, 1, 2, 3]))
        if kind == 3:
            bf.define("y", 2.0)
        else:
            bf.sample("y", bf.Gamma(2, 1) if kind == 0 else bf.Poisson(2.0) if kind == 1 else bf.Geometric(0.9))

    for value in (2, 30):
        masses = [0, stats.poisson.pmf(value, 2), stats.geom.pmf(value + 1, 0.9), value == 2]
        assert_agrees(model.given(y=value).mean(k, method=method), np.average(range(4), weights=masses))
    with pytest.raises(bf.ButforError, match="cannot be solved"):
        model.given((y == 0.5) | (y == 1.5)).mean(y, method=method)


def test_a_count_leaves_its_stretch_of_noise_to_the_other_branch():
    stretch = stats.truncnorm(*stats.norm.ppf(stats.poisson.cdf([1, 2], 1)))
    assert_agrees(answer := branching(bf.Poisson).given(k=0, y=2).do(t=1).mean(y), 1 + stretch.mean())
    assert "'y' keep their quantile" in answer.notes[0]
    assert_agrees(branching(bf.Poisson).given(k=0, y=2.5).do(t=0).mean(y), stats.poisson.ppf(stats.norm.cdf(1.5), 1))


@methods
def test_a_continuous_cause_and_a_scaled_count(method):
    @bf.model
    def model():
        rate = bf.sample("z", bf.Gamma(2, 1))
        count = bf.sample("count", bf.Poisson(rate))
        bf.define("y", bf.sample("size", bf.Normal(0, 1)) if bf.sample("t", bf.Bernoulli(0.9)) else 0.1 * count + 1)

    assert_agrees(model.given(y=1.3).mean(z, method=method), (2 + 3) / 2)
    assert_agrees(model.given(y=1.35).mean(z + t, method=method), 3)
    with pytest.raises(bf.ButforError, match="impossible in this model"):
        model.given(t=0, y=1.35).mean(z, method=method)


def test_each_element_of_an_array_has_its_own_branch():
    @bf.model
    def model():
        smooth, count = bf.sample("smooth", bf.Normal(0, 1), shape=3), bf.sample("count", bf.Poisson(1.0), shape=3)
        bf.define("y", jnp.where(bf.sample("t", bf.Bernoulli(0.5), shape=3), smooth, count))

    assert_agrees(model.given(y=[0.5, 12, -1]).mean(t), [1, 0, 1])


@pytest.mark.slow
def test_a_fit_takes_each_row_from_the_branch_that_outranks():
    @bf.model
    def model():
        share, rate = bf.parameter("share", bf.Beta(1, 1)), bf.parameter("rate", bf.Gamma(2, 1))
        bf.sample("y", bf.Normal(0, 1) if bf.sample("t", bf.Bernoulli(share)) else bf.Poisson(rate))

    fitted = model.fit({"y": [0, 1, 1, 3, 0.5, -1, 2, 0.1]})
    assert_agrees(fitted.mean("share"), (1 + 3) / (2 + 8))
    assert_agrees(fitted.mean("rate"), (2 + 7) / (1 + 5))
