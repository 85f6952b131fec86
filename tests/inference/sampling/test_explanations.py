"""Surprising evidence that has several explanations, against symmetry, closed forms and quadrature."""

import jax.numpy as jnp
import numpy as np
import pytest
from inference.sampling.truths import agrees
from scipy import stats

import butfor as bf

a, b, x, total = bf.variables("a b x total")
SPREADS = np.random.default_rng(0).normal(1, 0.03, 256)


@bf.model
def two(law):
    bf.define("total", bf.sample("a", law) + bf.sample("b", law))


@bf.model
def fitted_claims():
    law = bf.LogNormal(0, bf.parameter("spread", bf.HalfNormal(2)))
    bf.define("total", bf.sample("a", law) + bf.sample("b", law))


@bf.model
def sensor():
    x, glitch = bf.sample("x", bf.Normal(0, 1)), bf.sample("glitch", bf.Bernoulli(0.01))
    bf.sample("y", bf.Normal(0 if glitch else x, 10 if glitch else 0.1))


@bf.model
def conflicts(count):
    bf.sample("y", bf.StudentT(4, bf.sample("x", bf.StudentT(4, 0, 1), shape=count), 1))


@pytest.mark.parametrize(
    ("law", "seen"),
    [(bf.LogNormal(0, 1), 100), (bf.Pareto(1, 2.5), 1e4), (bf.StudentT(3), -200), (bf.Gamma(0.1, 1), 1)],
)
def test_either_of_two_like_causes_explains_their_total(law, seen):
    assert agrees(two(law).given(total=seen).mean(a), seen / 2, abs(seen) / 100)


def test_and_a_range_of_it():
    assert agrees(two(bf.LogNormal(0, 0.5)).given(total > 20, total < 21).prob(a > b), 0.5, 0.01)


def test_any_element_of_an_array_may_be_the_cause():
    @bf.model
    def book():
        bf.define("total", bf.sample("x", bf.LogNormal(0, 1), shape=7).sum())

    assert agrees(book.given(total=350).mean(x), 50, 2)


@pytest.mark.parametrize("length", [12, pytest.param(52, marks=pytest.mark.slow)])  # unrolled, and as a loop
def test_so_may_any_step(length):
    @bf.model
    def year():
        def month(t, state):
            return {"sum": state["sum"] + bf.sample("claim", bf.LogNormal(0, 1))}

        path = bf.steps("year", month, initial={"sum": 0.0}, length=length)["sum"]
        bf.define("x", path[length // 4])
        bf.define("total", path[-1])

    assert agrees(year.given(total=600).mean(x), 150, 3)
    assert agrees(year.given(total > 600).mean(x / total), 0.25, 0.01)


def test_a_far_reading_is_a_glitch_or_sound_in_each_row():
    seen = np.array([0.3, 3.5, 4.0, 4.5, 30.0])
    glitch, sound = 0.01 * stats.norm.pdf(seen, 0, 10), 0.99 * stats.norm.pdf(seen, 0, np.hypot(1, 0.1))
    assert agrees(sensor.units({"y": seen}).prob("glitch", method="sample"), glitch / (glitch + sound), 0.01)


@pytest.mark.slow
def test_a_few_surprising_rows_are_found_among_many():
    seen = np.random.default_rng(0).lognormal(size=(2, 2000)).sum(axis=0)
    seen[[7, 900, 1999]] = 100, 300, 60
    found = two(bf.LogNormal(0, 1)).units({"total": seen}).mean(a)
    scores = np.abs(found.value - seen / 2) / found.stderr
    assert scores.max() < 6 and np.mean(scores < 2) > 0.93 and (found.stderr < 0.05 * seen).all()


def test_under_a_posterior(with_draws):
    fitted = with_draws(fitted_claims, spread=SPREADS)
    assert agrees(fitted.given(total=100).mean(a), 50, 1)
    assert agrees(fitted.units({"total": [2.0, 100.0, 300.0]}).mean(a), np.array([1, 50, 150]), 3)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_draws_come_from_both_explanations(is_fitted, with_draws):
    model = with_draws(fitted_claims, spread=SPREADS) if is_fitted else two(bf.LogNormal(0, 1))
    for story in (model.given(total=100), model.units({"total": [100.0, 200.0]})):
        drawn = story.draw(1000, {"first": a > b})["first"]
        assert np.mean(drawn, axis=-1) == pytest.approx(0.5, abs=4 * 0.5 / 1000**0.5)


@pytest.mark.parametrize("count", [1, 3, 6, 10])
def test_each_of_several_conflicts_goes_either_way(count):
    assert agrees(conflicts(count).given(y=np.full(count, 30.0)).mean(x), 15, 0.6)


def test_a_precise_reading_of_a_product_has_two_thin_ridges():
    @bf.model
    def area():
        bf.sample("y", bf.Normal(bf.sample("a", bf.Normal(0.1, 1)) * bf.sample("b", bf.Normal(0, 1)), 1e-6))

    grid = np.linspace(-12, 12, 4000)
    weights = stats.norm.pdf(grid, 0.1) * stats.norm.pdf(15 / grid) / np.abs(grid)
    assert agrees(area.given(y=15).prob(a > 0), np.average(grid > 0, weights=weights), 0.01)


def test_either_rate_explains_a_large_count():
    @bf.model
    def arrivals():
        bf.sample("y", bf.Poisson(bf.sample("a", bf.LogNormal(0, 1)) + bf.sample("b", bf.LogNormal(0, 1))))

    assert agrees(arrivals.given(y=200).prob(a > b), 0.5, 0.01)


def test_either_of_two_overdispersed_counts_explains_their_total():
    @bf.model
    def cases():
        rates = jnp.exp(bf.sample("x", bf.Normal(0, 1), shape=2))
        bf.define("total", bf.sample("a", bf.Poisson(rates[0])) + bf.sample("b", bf.Poisson(rates[1])))

    assert agrees(cases.given(total=120).mean(a), 60, 1.5)


@pytest.mark.parametrize(
    ("count", "shared"), [(12, 0.3), *(pytest.param(*own, marks=pytest.mark.slow) for own in [(12, 1e-9), (50, 0.3)])]
)
def test_each_of_many_sensors_may_glitch(count, shared):
    @bf.model
    def sensors():
        x = bf.sample("x", bf.Normal(bf.sample("a", bf.Normal(0, shared)), 1), shape=count)
        glitch = bf.sample("glitch", bf.Bernoulli(0.01), shape=count)
        bf.sample("y", bf.Normal(jnp.where(glitch, 0, x), jnp.where(glitch, 10, 0.1)))

    seen, grid = np.append([4, 4.2, -3.9, 30], np.linspace(-2, 2, count - 4)), np.linspace(-7, 7, 801)
    glitch = 0.01 * stats.norm.pdf(seen, 0, 10)
    either = glitch + 0.99 * stats.norm.pdf(seen, shared * grid[:, None], np.hypot(1, 0.1))
    expected = np.average(glitch / either, axis=0, weights=either.prod(axis=1) * stats.norm.pdf(grid))
    assert agrees(sensors.given(y=seen).prob(bf.variable("glitch")[:6] > 0), expected[:6], 0.006)


def test_the_noise_of_a_count_that_makes_up_a_total_is_kept_for_other_worlds():
    @bf.model
    def cases():
        first, second = (bf.sample(name, bf.LogNormal(0, 1)) * bf.define(f"{name} factor", 1.0) for name in "uv")
        bf.define("total", bf.sample("a", bf.Poisson(first)) + bf.sample("b", bf.Poisson(second)))

    seen = cases.given(total=120)
    first, second = seen.do({"u factor": 0.5}).mean(a), seen.do({"v factor": 0.5}).mean(b)
    assert abs(first.value - second.value) < 4 * np.hypot(first.stderr, second.stderr) < 2


def test_smc_that_finds_less_than_the_search_gives_no_number(monkeypatch):
    monkeypatch.setattr("butfor.inference.adaptation.search._MISSED", -1.0)  # no two searches agree

    @bf.model
    def book():
        bf.define("total", bf.sample("x", bf.LogNormal(0, 1), shape=5).sum())

    with pytest.raises(bf.ButforError, match=r"independent runs disagree|handful"):
        book.given(total=5000).mean(x[0])


def test_a_cause_at_the_very_edge_of_its_range_keeps_its_weight():
    @bf.model
    def edge():
        bf.define("total", 0.6 * bf.sample("a", bf.LogNormal(-0.7, 0.5)) + bf.sample("b", bf.Pareto(0.35, 6)))

    grid = np.linspace(0, (1.35 - 0.35) / 0.6, 100_001)[1:-1]
    weights = stats.lognorm(0.5, scale=np.exp(-0.7)).pdf(grid) * stats.pareto(6, scale=0.35).pdf(1.35 - 0.6 * grid)
    assert agrees(edge.given(total=1.35).prob(a > 1.55), np.average(grid > 1.55, weights=weights), 0.002)


def test_a_row_that_only_a_far_cause_allows_is_possible():
    @bf.model
    def balance():
        cost, first, second = (bf.sample(name, bf.Gamma(2, 1)) for name in ("x", "a", "b"))
        bf.define("total", first + second - cost)

    assert agrees(balance.units({"total": [-30.0, 1.0]}).prob(a > b), 0.5, 0.01)


@pytest.mark.parametrize("count", [8, 12, pytest.param(24, marks=pytest.mark.slow)])
def test_every_cause_of_a_total_past_a_bound_keeps_its_share(count):
    @bf.model
    def book():
        bf.define("total", bf.sample("x", bf.LogNormal(0, 1), shape=count).sum())

    assert agrees(book.given(total > 500).prob(x > total / 2), 1 / count, 0.005)
