import jax.numpy as jnp
import numpy as np
import pytest
from inference.sampling.truths import agrees
from scipy import special, stats

import butfor as bf

end, x = bf.variables("end x")


@bf.model
def walk(length):
    def step(t, state):
        return {"x": state["x"] + bf.sample("shock", bf.Normal(0, 1))}

    bf.define("end", bf.steps("path", step, initial={"x": 0.0}, length=length)["x"][-1])


@pytest.mark.parametrize("length", [5, 30])  # unrolled, and as a loop
def test_evidence_on_a_path(length):
    assert agrees(
        walk(length).given(end > 3).evidence_probability(method="sample"), stats.norm.sf(3 / length**0.5), 0.004
    )
    with pytest.raises(bf.ButforError, match="density"):
        walk(length).given(end=3).evidence_probability()


def test_rare_evidence_is_found_to_a_share_of_itself():
    @bf.model
    def coin():
        bf.sample("flips", bf.Bernoulli(bf.sample("bias", bf.Beta(2, 3))), shape=60)

    seen, expected = coin.given(flips=np.arange(60) % 3 == 0), special.betaln(22, 43) - special.betaln(2, 3)
    assert agrees(seen.evidence_probability(log=True), expected, 0.01)
    assert agrees(seen.evidence_probability(), np.exp(expected), 0.01 * np.exp(expected))
    assert agrees(seen.evidence_probability(log=True, atol=1e-4), expected, 1e-4)


def test_it_adds_up_every_explanation():
    @bf.model
    def largest():
        bf.define("end", jnp.abs(bf.sample("x", bf.Normal(0, 1), shape=3)).max())

    assert agrees(largest.given(end > 7).evidence_probability(log=True), np.log(6 * stats.norm.sf(7)), 0.01)


def test_and_every_state_of_a_count():
    @bf.model
    def cases():
        rates = bf.sample("x", bf.Gamma(2, 1), shape=2)
        bf.define("end", bf.sample("a", bf.Poisson(rates[0])) + bf.sample("b", bf.Poisson(rates[1])))

    assert agrees(cases.given(end=50).evidence_probability(log=True), stats.nbinom(4, 0.5).logpmf(50), 0.01)


def test_a_far_end_of_a_long_product_is_not_impossible():
    @bf.model
    def price():
        def step(t, state):
            return {"x": state["x"] * jnp.exp(bf.sample("shock", bf.Normal(0, 0.05)))}

        bf.define("end", bf.steps("path", step, initial={"x": 1.0}, length=50)["x"][-1])

    expected = stats.norm.logcdf(np.log(0.2), 0, 0.05 * 50**0.5)
    assert agrees(price.given(end < 0.2).evidence_probability(log=True), expected, 0.011)
