import math

import pytest
from scipy import stats

import butfor as bf

x, y = bf.variables("x y")


def agrees(found, expected):
    """Within its error, and that error is small enough to tell it from an answer that misses the tail."""
    return abs(found.value - expected) < 4 * found.stderr and found.stderr < 0.05 * abs(expected)


@bf.model
def drawn(law):
    bf.sample("x", law)


@bf.model
def insurer():
    calm = bf.sample("calm", bf.Normal(0, 1))
    bf.sample("forecast", bf.Normal(calm, 1))
    storm = sum(bf.sample(f"gust{at}", bf.Normal(0, 1)) for at in range(9))
    bf.define("loss", calm + (1e9 if storm > 15 else 0))
    bf.define("excess", 1e9 * max(bf.sample("flood", bf.Exponential(1)) - 16, 0))
    bf.define("claims", 1e9 * (bf.sample("count", bf.Poisson(1)) > 9))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("loss", 1e9 * stats.norm.sf(5)), ("excess", 1e9 * math.exp(-16)), ("claims", 1e9 * stats.poisson(1).sf(9))],
)
def test_a_large_loss_past_a_far_threshold_counts(name, expected):
    assert agrees(insurer.mean(name), expected)


def test_it_counts_under_evidence_too():
    assert agrees(insurer.given(forecast=20).mean("loss"), 10 + 1e9 * stats.norm.sf(5))


@pytest.mark.parametrize(("law", "expected"), [(bf.LogNormal(0, 4), math.exp(8)), (bf.Pareto(1, 1.2), 6)])
def test_a_heavy_tail_counts(law, expected):
    assert agrees(drawn(law).mean(x), expected)


@pytest.mark.parametrize("law", [bf.Cauchy(0, 1), bf.HalfCauchy(1), bf.Pareto(1, 0.9)])
def test_a_mean_that_does_not_exist_is_refused(law):
    with pytest.raises(bf.ButforError, match="does not exist"):
        drawn(law).mean(x)


def test_a_difference_in_which_a_heavy_tail_cancels_has_a_mean():
    @bf.model
    def shaken():
        bf.sample("y", bf.Cauchy(2 * bf.sample("x", bf.Normal(0, 1)), 1))

    assert shaken.mean(y.do(x=1) - y.do(x=0)).value == pytest.approx(2)


def test_a_law_that_is_invalid_only_far_out_is_not_brought_up():
    @bf.model
    def clinic():
        age = bf.sample("age", bf.Normal(70, 10))
        bf.define("cost", bf.sample("visits", bf.Normal(0, age / 100)) + (1e8 if age < 20 else 0))

    assert agrees(clinic.mean("cost"), 1e8 * stats.norm.sf(5))
