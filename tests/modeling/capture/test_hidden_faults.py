import jax.numpy as jnp
import pytest

import butfor as bf

x = bf.variable("x")


@bf.model
def grown(grow, times):
    n = bf.sample("n", bf.Poisson(3)) + 1
    for _ in range(times):
        n = grow(n)
    bf.define("x", n > 0)


def tenfold(n):
    return 10 * n + 1


def doubled(n):
    return n + n


def doubled_if_positive(n):
    return 2 * n if n > 0 else n


@pytest.mark.parametrize("grow", [tenfold, doubled, doubled_if_positive])
def test_a_whole_number_never_wraps_round(grow):
    assert grown(grow, 15).prob(x).value == 1
    with pytest.raises(bf.ButforError, match="64 bits"):
        grown(grow, 70).prob(x)


def test_nor_does_the_state_of_a_process():
    @bf.model
    def colony():
        def step(t, state):
            return {"cells": 2 * state["cells"] + bf.sample("arrivals", bf.Poisson(1))}

        bf.define("x", bf.steps("dish", step, initial={"cells": 1}, length=200)["cells"][-1] > 0)

    with pytest.raises(bf.ButforError, match="64 bits"):
        colony.prob(x)


def test_a_random_covariance_must_be_symmetric():
    @bf.model
    def pair(below):
        r = bf.sample("r", bf.Uniform(0, 0.8))
        bf.sample("x", bf.MultivariateNormal(jnp.zeros(2), jnp.array([[1, r], [below * r, 1]])))

    found = pair(1).mean(x[0] * x[1])
    assert found.value == pytest.approx(0.4, abs=4 * found.stderr)
    with pytest.raises(bf.ButforError, match="not symmetric"):
        pair(0).mean(x[0] * x[1])
