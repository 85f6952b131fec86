"""A count that was seen has counterfactual means that are sums, not samples."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import butfor as bf

y, visits = bf.variables("y visits")
ROWS = pd.DataFrame({"rate": [0.3, 2.0, 2.0, 40.0, 5.0, 0.0], "y": [0, 1, 7, 38, 0, 0]})
LAWS = {
    "Poisson": (bf.Poisson, stats.poisson),
    "negative binomial": (lambda mean: bf.NegativeBinomial2(mean + 0.1, 3), lambda m: stats.nbinom(3, 3 / (3.1 + m))),
    "binomial": (lambda mean: bf.Binomial(500, mean / 500), lambda mean: stats.binom(500, mean / 500)),
}


def overlaps(law, seen, other):
    """The chance of each count under the other law, for a unit that keeps its quantile."""
    low, high = law.cdf([seen - 1, seen])
    return np.diff(np.clip(other.cdf(np.arange(-1, 3000)), low, high)) / (high - low)


@pytest.mark.parametrize("name", LAWS)
def test_means_and_events_keep_each_rows_quantile(name):
    ours, theirs = LAWS[name]

    @bf.model
    def counted():
        bf.sample("y", ours(bf.covariate("rate") + bf.define("extra", 0.0)))

    units, counts = counted.units(ROWS), np.arange(3000)
    three, one = (
        np.array([overlaps(theirs(rate), seen, theirs(rate + extra)) for rate, seen in ROWS.to_numpy()])
        for extra in (3, 1)
    )
    change = units.mean(y.do(extra=3) - y.do(extra=1))
    assert change.method == "exact"
    assert change.value == pytest.approx((three - one) @ counts, rel=1e-8)
    assert units.do(extra=3).prob(y > 4).value == pytest.approx(three @ (counts > 4), abs=1e-9)


@bf.model
def clinic():
    visits = bf.sample("visits", bf.Poisson(bf.define("need", 2.0)))
    bf.sample("y", bf.Poisson(1 + visits))


def test_a_count_passes_through_another():
    middle = overlaps(stats.poisson(2), 1, stats.poisson(4))[:30]
    ends = [overlaps(stats.poisson(2), 3, stats.poisson(1 + count)) @ np.arange(3000) for count in range(30)]
    found = clinic.units({"visits": [1], "y": [3]}).do(need=4).mean(y)
    assert found.value == pytest.approx([middle @ ends], rel=1e-8)


def test_a_stretch_of_many_counts_is_sampled():
    found = clinic.units({"visits": [0]}).do(need=1e6).mean(visits)
    top = stats.norm.ppf(np.exp(-2))
    assert found.method == "sample"
    assert found.value == pytest.approx([1e6 - 1e3 * stats.norm.pdf(top) / np.exp(-2)], abs=10)
