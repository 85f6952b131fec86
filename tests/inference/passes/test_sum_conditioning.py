"""Evidence on a long sum of hidden finite draws with a continuous common cause."""

import numpy as np
import pytest
from scipy import special, stats

import butfor as bf

total, z, bits = bf.variables("total z bits")
GRID = np.linspace(-10, 10, 4001)
CHANCE = special.expit(GRID / 3)


@bf.model
def poll():
    z = bf.sample("z", bf.Normal(0, 1))
    bf.define("total", 2 + sum(bf.sample(f"b{i}", bf.Bernoulli(logits=z / 3)) for i in range(40)))


def posterior_mean(values, likelihood):
    return np.average(values, weights=stats.norm.pdf(GRID) * likelihood)


def assert_near(estimate, expected):
    assert np.all(np.abs(estimate.value - expected) <= 4 * estimate.stderr + 1e-9)


@pytest.mark.parametrize(
    ("event", "counts"),
    [(total == 42, [40]), (total >= 40, [38, 39, 40]), (total / 10 < 0.5, [0, 1, 2]), (abs(total - 22) == 15, [5, 35])],
    ids=str,
)
@pytest.mark.slow
def test_a_rare_total(event, counts):
    likelihoods = stats.binom.pmf(np.array(counts)[:, None], 40, CHANCE)
    assert_near(poll.given(event).mean(z), posterior_mean(GRID, likelihoods.sum(axis=0)))
    assert_near(poll.given(event).mean("b7"), np.average(counts, weights=likelihoods @ stats.norm.pdf(GRID)) / 40)


def test_each_draw_keeps_its_noise():
    stays_on, comes_on = np.minimum(0.5 / CHANCE, 1), np.maximum((0.5 - CHANCE) / (1 - CHANCE), 0)
    expected = posterior_mean(2 + 35 * stays_on + 5 * comes_on, stats.binom.pmf(35, 40, CHANCE))
    assert_near(poll.given(total=37).do(z=0).mean(total, atol=0.08), expected)


def test_an_array_with_one_element_seen():
    @bf.model
    def coins():
        bf.sample("bits", bf.Binomial(2, bf.sample("z", bf.Beta(200, 200))), shape=20)

    assert_near(coins.given(bits.sum() == 38, bits[0] == 1).mean(z), 238 / 440)


def test_a_total_out_of_reach_is_refused():
    with pytest.raises(bf.ButforError, match="impossible"):
        poll.given(total=43).mean(z)


def test_the_sampler_finds_a_rare_total_of_draws_that_cause_one_another():
    @bf.model
    def chain():
        bits = [bf.sample("b0", bf.Bernoulli(0.5))]
        for i in range(1, 12):
            bits.append(bf.sample(f"b{i}", bf.Bernoulli(0.2 + 0.1 * bits[-1])))
        bf.define("total", sum(bits))

    # The one 0 is first, last, or in one of ten places between.
    chances = np.array([0.2 * 0.3**10, 0.7 * 0.3**10, 10 * 0.7 * 0.2 * 0.3**9])
    assert_near(chain.given(total=11).mean("b0", method="sample", atol=0.01), 1 - chances[0] / chances.sum())


def test_a_total_of_poisson_counts():
    @bf.model
    def clinics():
        z = bf.sample("z", bf.Gamma(3, 2))
        bf.define("total", sum(bf.sample(f"n{i}", bf.Poisson(z * i / 10)) for i in range(16)))

    seen = clinics.given(total=40)  # the rates sum to 12 z
    assert_near(seen.mean(z), 43 / 14)
    assert_near(seen.mean("n6"), 40 * 6 / 120)
    assert_near(seen.mean("n15"), 40 * 15 / 120)
    assert seen.mean(total).value == pytest.approx(40)
    assert clinics.given(z=2, total=40).do(z=2.001).prob(total >= 40, samples=2000).value == 1
    counts = np.arange(61, 400)
    assert_near(
        clinics.given(total > 60).mean(z), np.average((3 + counts) / 14, weights=stats.nbinom.pmf(counts, 3, 2 / 14))
    )
