"""Problems of 50 to 1,000 latent dimensions that have closed forms, with those switched off."""

import jax.numpy as jnp
import numpy as np
import pytest
from inference.sampling.truths import agrees
from scipy import stats

import butfor as bf

x, total = bf.variables("x total")


def sizes(*large):
    return pytest.mark.parametrize("size", [50, *(pytest.param(size, marks=pytest.mark.slow) for size in large)])


def readings(size):
    return np.random.default_rng(size).normal(1, 1.5, size)


@sizes(200, 1000)
def test_a_chain_that_is_seen_far_out_at_its_end(size):
    @bf.model
    def chain():
        state = 0.0
        for at in range(size):
            state = bf.sample(f"x{at}", bf.Normal(state, 1))

    end = 5 * size**0.5
    found = chain.given({f"x{size - 1}": end}).mean(f"x{size // 2 - 1}", method="sample")
    assert agrees(found, end / 2, 0.01 * size**0.5)


@sizes(200, 1000)
def test_a_path_that_is_seen_at_every_step(size):
    @bf.model
    def level():
        def step(t, state):
            return {"level": 0.9 * state["level"] + bf.sample("shock", bf.Normal(0, 1))}

        path = bf.steps("path", step, initial={"level": 0.0}, length=size)["level"][1:]
        bf.sample("y", bf.Normal(path, 0.7))
        bf.define("x", path[size // 2])

    root = np.tril(0.9 ** np.subtract.outer(np.arange(size), np.arange(size)).clip(0))
    covariance, seen = root @ root.T, readings(size)
    expected = covariance[size // 2] @ np.linalg.solve(covariance + 0.49 * np.eye(size), seen)
    assert agrees(level.given(y=seen).mean(x, method="sample"), expected, 0.01)


@sizes(200, 1000)
def test_groups_that_share_a_mean(size):
    @bf.model
    def schools():
        bf.sample("y", bf.Normal(bf.sample("effects", bf.Normal(bf.sample("x", bf.Normal(0, 3)), 1), shape=size), 0.5))

    seen, precision = readings(size), 1 / 9 + size / 1.25
    found = schools.given(y=seen).mean(x, method="sample")
    assert agrees(found, seen.sum() / 1.25 / precision, 0.02 * precision**-0.5)


@sizes(200, 1000)
def test_a_regression_with_more_coefficients_than_rows(size):
    features = np.random.default_rng(0).normal(size=(30, size))

    @bf.model
    def wide():
        bf.sample("y", bf.Normal(jnp.asarray(features) @ bf.sample("x", bf.Normal(0, 1), shape=size), 0.3))

    seen = readings(30) * size**0.5
    expected = features.T @ np.linalg.solve(features @ features.T + 0.09 * np.eye(30), seen)
    assert agrees(wide.given(y=seen).mean(x[:5], method="sample"), expected[:5], 0.02)


@sizes(200, 1000)
def test_rates_behind_counts(size):
    @bf.model
    def wards():
        bf.sample("y", bf.Poisson(5 * bf.sample("x", bf.Gamma(3, 1), shape=size)))

    seen = np.random.default_rng(size).poisson(15, size)
    found = wards.given(y=seen).mean(x.sum(), method="sample")
    assert agrees(found, (3 + seen).sum() / 6, 0.02 * size**0.5)


@sizes(200, 1000)
def test_chances_behind_successes(size):
    @bf.model
    def players():
        bf.sample("y", bf.Binomial(40, bf.sample("x", bf.Beta(4, 6), shape=size)))

    seen = np.random.default_rng(size).binomial(40, 0.3, size)
    assert agrees(players.given(y=seen).mean(x[:3], method="sample"), (4 + seen[:3]) / 50, 0.002)


@pytest.mark.slow
@sizes(200)
def test_any_of_many_claims_explains_their_total(size):
    @bf.model
    def book():
        bf.define("total", bf.sample("x", bf.LogNormal(0, 1), shape=size).sum())

    seen = 2 * size + 500
    found = book.given(total=seen).mean(x[: size // 2].sum(), method="sample")
    assert agrees(found, seen / 2, 10)
    assert agrees(book.given(total > seen).prob(x[: size // 2].sum() > total / 2), 0.5, 0.01)


@sizes(200)
def test_many_waits_share_a_long_total(size):
    @bf.model
    def queue():
        bf.define("total", bf.sample("x", bf.Exponential(1), shape=size).sum())

    seen = size + 4 * size**0.5
    found = queue.given(total=seen).prob(x[0] > 2, method="sample")
    assert agrees(found, stats.beta(1, size - 1).sf(2 / seen), 0.006)
