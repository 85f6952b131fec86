"""Draws from a line of a table, against quadrature and SciPy."""

import numpy as np
import pytest
from scipy import integrate, stats

from butfor.core.families.shaped import PositiveShaped, Shaped
from butfor.core.terms.tabled_draws import BrokenLineDraw, TiltedCounts
from butfor.utils.backend import NUMPY

TABLE = np.array([[[-1, 0, 1, 3], [-2, 0, 2, 6]], [[-1, 0, 1, 2], [-0.2, 0, 0.9, 1.0]]], float)


@pytest.mark.parametrize(("is_ratio", "stored"), [(False, Shaped), (True, PositiveShaped)])
def test_a_broken_line_has_its_density_and_its_inverse(is_ratio, stored):
    draw, z, line = BrokenLineDraw(is_ratio), np.linspace(-9, 9, 90_001), np.ones(1, int)
    values = draw.evaluate(NUMPY, z, line, TABLE[None])
    logs = draw.log_density(NUMPY, values, line, TABLE[None])
    assert integrate.trapezoid(np.exp(logs), values) == pytest.approx(1, abs=1e-3)
    assert np.allclose(draw.noise_at(NUMPY, values, line, TABLE[None]), z)
    straight = draw.evaluate(NUMPY, z, line - 1, TABLE[None])
    assert np.allclose(straight, np.exp(2 * z) if is_ratio else 2 * z)
    old, is_smooth = stored(*map(tuple, TABLE[1])), ~np.isclose(z, z.round())
    assert np.allclose(old.quantile(NUMPY, z), values)
    assert np.allclose(old.log_density(NUMPY, values)[is_smooth], logs[is_smooth])


def test_each_unit_may_have_a_table_of_its_own():
    found = BrokenLineDraw(False).evaluate(NUMPY, np.ones(1), np.zeros(2, int), np.stack([TABLE, TABLE[::-1]]))
    assert found == pytest.approx([2, 0.9])


def poisson_reference(starts):
    logs = stats.poisson.logpmf(starts, 5) + np.log(np.diff(starts, append=starts[-1] + 1))
    return TiltedCounts(tuple(starts), tuple(logs), tuple(np.r_[-40:-4:2, -4:3:0.05, 3:40:2]))


@pytest.mark.parametrize("mean", [0.3, 2.2, 11.7])
def test_a_tilted_poisson_is_poisson(mean):
    draw, counts = poisson_reference(range(50)), np.arange(50.0)
    arguments = np.zeros(1, int), np.ones((1, 1, 50)), np.array([mean])
    assert np.exp(draw.log_density(NUMPY, counts, *arguments)) == pytest.approx(
        stats.poisson.pmf(counts, mean), abs=5e-4
    )


@pytest.mark.parametrize("mean", [0.01, 4.0, 19.0, 300.0])
def test_tilted_counts_keep_their_mean_and_agree_with_their_cdf(mean):
    draw, counts = poisson_reference([*range(8), 8, 11, 15, 21, 30]), np.arange(12_000.0)
    arguments = np.ones(1, int), np.random.default_rng(0).gamma(0.5, size=(1, 2, 13)), np.array([mean])
    chances = np.exp(draw.log_density(NUMPY, counts, *arguments))
    assert [chances.sum(), chances @ counts] == pytest.approx([1, mean])
    edges = draw.noise_at(NUMPY, counts, *arguments)
    assert np.allclose(stats.norm.cdf(edges), chances.cumsum())
    likely = np.flatnonzero(chances > 1e-9)
    assert (draw.evaluate(NUMPY, edges[likely], *arguments) == likely).all()
    assert (draw.evaluate(NUMPY, np.nextafter(edges[likely], np.inf), *arguments) == likely + 1).all()
    assert draw.noise_at(NUMPY, np.array([-1, np.inf]), *arguments).tolist() == [-np.inf, np.inf]
    assert (draw.log_density(NUMPY, np.array([-1, 0.5]), *arguments) == -np.inf).all()
