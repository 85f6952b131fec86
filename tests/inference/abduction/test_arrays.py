"""Evidence on arrays and on their parts."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import butfor as bf

x, y, total = bf.variables("x y total")
NAN = np.nan


def assert_agrees(answer, expected):
    assert np.all(np.abs(answer.value - expected) <= 5 * np.asarray(answer.stderr) + 1e-8), (answer, expected)


@bf.model
def readings(count=3):
    level = bf.sample("x", bf.Normal(0, 1))
    values = bf.sample("y", bf.Normal(level, 1), shape=(count,))
    bf.define("total", values.sum())
    bf.define("running", jnp.cumsum(values))


def test_elements_slices_and_gaps_are_the_same_evidence():
    for events in [(y[0] == 1, y[2] == 2), (y[::2] == [1, 2],), (y == [1, NAN, 2],), (y == [1, None, 2], y[0] == 1)]:
        case = readings.given(*events)
        assert_agrees(case.mean(x), 1)
        assert_agrees(case.do(x=5).mean(y), [5, 5, 6])


def test_overlapping_parts_count_once():
    assert_agrees(readings.given(y[:2] == [1, 2], y[1:] == [2, 5]).mean(x), 2)
    with pytest.raises(bf.ButforError, match="impossible"):
        readings.given(y[:2] == [1, 2], y[1:] == [3, 5]).mean(x)


def test_sums():
    assert_agrees(readings.given(total=8).mean(x), 2)
    assert_agrees(readings.given(total == 8, y[0] == 1).mean(y), [1, 3.5, 3.5])
    assert_agrees(readings.given(total=8, y=[1, 2, 5]).mean(x), 2)
    assert_agrees(readings.given(running=[1, 3, 8]).do(x=0).mean(y), [-1, 0, 3])
    assert_agrees(readings.given(y[0] == y[1], y[0] == 3).mean(x), 2)


def test_an_inequality_on_one_element():
    assert_agrees(readings.given(y[1] > 9).mean(x), stats.truncnorm.mean(9 / np.sqrt(2), np.inf) / np.sqrt(2))


@pytest.mark.parametrize("seen", [[1, NAN, NAN], [NAN, NAN, 2], [NAN, 1, 2], [1, NAN, 2]])
def test_part_of_a_multivariate_normal(seen):
    covariance = np.array([[2, 1, 0.5], [1, 3, -1], [0.5, -1, 2]])

    @bf.model
    def correlated():
        level = bf.sample("x", bf.Normal(0, 1))
        bf.sample("y", bf.MultivariateNormal(level * np.ones(3), covariance))

    known, joint = ~np.isnan(seen), covariance + 1
    gains = np.linalg.solve(joint[known][:, known], np.array(seen)[known])
    assert_agrees(correlated.given(y=seen).mean(x), gains.sum())
    assert_agrees(correlated.given(y=seen).do(x=0).mean(y), covariance[:, known] @ gains)


def test_censored_elements():
    @bf.model
    def floored():
        level = bf.sample("x", bf.Normal(0, 1))
        bf.define("y", jnp.maximum(bf.sample("raw", bf.Normal(level, 1), shape=(3,)), 0))

    grid = np.linspace(-8, 8, 2001)
    weights = stats.norm.pdf(grid) * stats.norm.pdf(1.5 - grid) * stats.norm.cdf(-grid)
    assert_agrees(floored.given(y=[0, 1.5, NAN]).mean(x), np.average(grid, weights=weights))
    assert_agrees(floored.given(y=[0, 1.5, 0]).mean(x), np.average(grid, weights=weights * stats.norm.cdf(-grid)))


def test_one_value_for_every_element_of_a_broadcast():
    @bf.model
    def copied():
        bf.define("y", bf.sample("x", bf.Normal(0, 1)) + np.array([0.0, 1, 2]))

    assert_agrees(copied.given(y=[1, 2, 3]).mean(x), 1)
    with pytest.raises(bf.ButforError, match="impossible"):
        copied.given(y=[1, 2, 4]).mean(x)


def with_gaps(values):
    return np.where(np.arange(len(values)) % 3 == 0, NAN, values)


def test_a_long_array_with_gaps():
    seen = with_gaps(np.random.default_rng(0).normal(0.5, 1, 10_000))

    @bf.model
    def long():
        bf.sample("y", bf.Normal(0.5 + 0.01 * bf.sample("x", bf.Bernoulli(0.5)), 1), shape=seen.shape)

    odds = np.exp(np.nansum(stats.norm.logpdf(seen, 0.51) - stats.norm.logpdf(seen, 0.5)))
    assert_agrees(long.given(y=seen).prob(x, method="exact"), odds / (1 + odds))


def test_a_long_array_of_counts_with_gaps():
    seen = with_gaps(np.random.default_rng(0).poisson(3, 10_000))

    @bf.model
    def long():
        bf.sample("y", bf.Poisson(3 + 0.02 * bf.sample("x", bf.Bernoulli(0.5))), shape=seen.shape)

    odds = np.exp(np.nansum(stats.poisson.logpmf(seen, 3.02) - stats.poisson.logpmf(seen, 3)))
    assert_agrees(long.given(y=seen).prob(x, method="exact"), odds / (1 + odds))


def test_a_long_chain_of_observed_variables(count=300):
    @bf.model
    def walk():
        value = bf.sample("x", bf.Normal(0, 1))
        for step in range(count):
            value = bf.sample(f"v{step}", bf.Normal(value, 1))

    seen = np.random.default_rng(0).normal(size=count).cumsum()
    case = walk.given({f"v{step}": value for step, value in enumerate(seen)})
    assert_agrees(case.do(v0=0).mean(f"v{count - 1}"), seen[-1] - seen[0])
