"""Equalities with a few solutions, against the sum of each solution's density over its slope."""

import numpy as np
import pytest
from scipy import stats

import butfor as bf

x, a, b = bf.variables("x a b")
SIGNED = bf.model(lambda: bf.sample("x", bf.Normal(0.5, 1)))


def agrees(found, truth, most=0.02):
    return np.all(np.abs(found.value - truth) <= 5 * found.stderr + 1e-9) and np.all(found.stderr < most)


@pytest.mark.parametrize(
    ("evidence", "roots", "slopes"),
    [
        (abs(x) == 1, [-1, 1], [1, 1]),
        (x**2 == 4, [-2, 2], [4, 4]),
        (x * x == 4, [-2, 2], [4, 4]),
        ((x - 1) ** 4 == 16, [-1, 3], [32, 32]),
        (bf.where(x > 0, x, -4 * x) == 2, [-0.5, 2], [4, 1]),
        (abs(abs(x) - 2) == 1, [-3, -1, 1, 3], [1, 1, 1, 1]),
        (abs(abs(x) - 1) == 2, [-3, 3], [1, 1]),
        (abs(x) == 30, [-30, 30], [1, 1]),
    ],
    ids=str,
)
def test_each_root_is_weighed_by_its_density_over_its_slope(evidence, roots, slopes):
    weights = np.exp(stats.norm.logpdf(roots, 0.5) - stats.norm.logpdf(roots[-1], 0.5)) / slopes
    found = SIGNED.given(evidence).mean(x)
    assert found.exact and found.value == pytest.approx(np.average(roots, weights=weights))
    assert set(SIGNED.given(evidence).draw(200, x)["x"].round(9)) <= set(roots)


def test_a_value_that_no_root_gives_is_impossible():
    for evidence in (abs(x) == -1, x**2 == -1):
        with pytest.raises(bf.ButforError, match="impossible"):
            SIGNED.given(evidence).mean(x)


@bf.model
def race(shape=None):
    rate = bf.parameter("rate", bf.Gamma(2, 1))
    first, second = bf.sample("a", bf.Exponential(1.0), shape=shape), bf.sample("b", bf.Exponential(rate), shape=shape)
    bf.define("first", np.minimum(first, second))


@pytest.mark.parametrize("time", [0.01, 0.7, 3.0, 20.0])
def test_either_hidden_cause_may_have_come_first(time):
    # a wins a third of the time, whenever that is. If it loses it has no memory, and lasts 1 more on average.
    known, fitted = race.do(rate=2.0), race.with_posterior({"rate": [[2.0, 2.0]]})
    for seen in (
        known.given(first=time),
        known.units({"first": [time]}),
        fitted.given(first=time),
        race(2).do(rate=2.0).given(first=[time, time]),
    ):
        assert agrees(seen.mean(a < b), 1 / 3) and agrees(seen.mean(a), time + 2 / 3)
        assert agrees(seen.do(b=1e6).mean("first"), time + 2 / 3)


@pytest.mark.parametrize("price", [-5.0, 1.5, 6.0])
def test_the_greatest_of_several_is_each_by_its_reversed_hazard(price):
    levels = np.array([0.0, 0.5, -1.0, 1.0])

    @bf.model
    def auction():
        bf.define("price", max(*(bf.sample(f"bid{at}", bf.Normal(level, 1)) for at, level in enumerate(levels))))

    hazards = stats.norm.pdf(price, levels) / stats.norm.cdf(price, levels)
    for at, chance in enumerate(hazards / hazards.sum()):
        assert agrees(auction.given(price=price).prob(bf.variable(f"bid{at}") > price - 1e-9), chance)


def test_a_squared_distance_between_two_hidden_causes():
    pair = bf.model(lambda: (bf.sample("a", bf.Normal(1, 1)), bf.sample("b", bf.Normal(0, 1))))
    chance = stats.norm.pdf(2, 1, 2**0.5) / (stats.norm.pdf(2, 1, 2**0.5) + stats.norm.pdf(-2, 1, 2**0.5))
    assert agrees(pair.given((a - b) ** 2 == 4).prob(a > b), chance)


def test_solutions_that_only_chance_could_find_are_refused():
    pair = bf.model(
        lambda: bf.define("y", min(bf.sample("a", bf.Normal(0, 1)) ** 2, bf.sample("b", bf.Normal(0, 1)) ** 2))
    )
    with pytest.raises(bf.ButforError, match="cannot be solved"):
        pair.given(y=30.0).mean(a)
