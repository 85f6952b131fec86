"""Rows so far out that blind samples miss their evidence, against closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import butfor as bf

u = bf.variable("u")
SLOPES = np.random.default_rng(0).normal(2, 0.05, 256)


@bf.model
def measured():
    slope = bf.parameter("slope", bf.Normal(0, 5))
    bf.sample("y", bf.Normal(slope * bf.sample("u", bf.Normal(0, 1)), 1))


@pytest.mark.slow
def test_far_rows_keep_every_draw_of_the_parameters(with_draws):
    rows = pd.DataFrame({"y": np.linspace(-25, 25, 31)})
    units = with_draws(measured, slope=SLOPES).units(rows)
    by_draw = rows.y.to_numpy()[:, None] * SLOPES / (SLOPES**2 + 1)
    found = units.mean(u, method="sample")
    assert found.method == "sample" and (np.abs(found.value - by_draw.mean(axis=1)) < 4 * found.stderr + 1e-3).all()
    drawn = units.draw(256, u, method="sample")
    assert not drawn.notes
    spreads = np.sqrt(np.mean(1 / (SLOPES**2 + 1)) + by_draw.var(axis=1))
    standard = (drawn["u"] - by_draw.mean(axis=1, keepdims=True)) / spreads[:, None]
    assert [standard.mean(), standard.std()] == pytest.approx([0, 1], abs=0.04)


@pytest.mark.parametrize("seen", [9.0, 25.0])
def test_both_of_two_far_modes_count(with_draws, seen):
    @bf.model
    def folded():
        slope = bf.parameter("slope", bf.Normal(0, 5))
        bf.sample("y", bf.Normal(slope / 2 * bf.sample("u", bf.Normal(0.1, 1)) ** 2, 1))

    grid = np.linspace(-8, 8, 4001)
    weights = stats.norm.pdf(grid, 0.1) * stats.norm.pdf(seen, SLOPES[:, None] / 2 * grid**2)
    expected = np.mean(weights @ (grid > 0) / weights.sum(axis=1))
    found = with_draws(folded, slope=SLOPES).units({"y": [seen]}).prob(u > 0)
    assert found.value[0] == pytest.approx(expected, abs=0.015)


def test_each_rows_interval_is_that_of_its_mean_under_the_draws(with_draws):
    seen = np.array([-12.0, 0.5, 2.0, 7.0])
    found = with_draws(measured, slope=SLOPES).units({"y": seen}).mean(u, method="sample")
    low, high = np.quantile(seen[:, None] * SLOPES / (SLOPES**2 + 1), [0.025, 0.975], axis=1)
    assert np.subtract(*found.interval()) == pytest.approx(low - high, rel=0.08)
