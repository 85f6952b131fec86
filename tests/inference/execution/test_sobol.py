import jax
import numpy as np
import pytest
from scipy import stats

from butfor.inference.execution import sobol
from butfor.inference.execution.normal_quantile import normal_quantile
from butfor.utils.backend import NUMPY
from butfor.utils.backend.jit import JAX


def fractions(dimensions, points, replicates, seed=0):
    seeds = sobol.scrambles(np.random.default_rng(seed), dimensions, replicates)
    return stats.norm.cdf(sobol.normal(NUMPY, sobol.net(dimensions, points), seeds))


def test_the_net_is_scipys():
    theirs = stats.qmc.Sobol(128, scramble=False, bits=32).random(2**15) * 2.0**32
    gray = np.arange(2**15) ^ (np.arange(2**15) >> 1)
    assert np.array_equal(sobol._reversed(sobol.net(128, 2**15))[:, gray], theirs.T)


def test_a_scramble_keeps_one_point_in_each_stratum():
    for row in fractions(200, 256, 1):
        assert sorted((row * 256).astype(int)) == list(range(256))


def test_each_point_is_uniform_over_scrambles():
    first_points = fractions(3, 4, 5000).reshape(3, 5000, 4)[:, :, 0]
    assert all(stats.kstest(row, "uniform").pvalue > 0.001 for row in first_points)
    assert np.abs(np.corrcoef(first_points) - np.eye(3)).max() < 4 / 5000**0.5


def test_the_compiled_quantile_is_right_into_both_tails():
    uniform = (np.geomspace(1, 2**31, 2000).round() - 0.5) / 2**32
    with jax.enable_x64(True):
        lower, upper = np.asarray(jax.jit(normal_quantile)(np.array([uniform, 1 - uniform])))
    assert lower == pytest.approx(stats.norm.ppf(uniform), rel=1e-12, abs=0)
    assert np.array_equal(upper, -lower)


def test_both_backends_make_the_same_noise():
    net, seeds = sobol.net(5, 64), sobol.scrambles(np.random.default_rng(1), 5, 2)
    with jax.enable_x64(True):
        compiled = np.asarray(jax.jit(lambda *arguments: sobol.normal(JAX, *arguments))(net, seeds))
    assert compiled == pytest.approx(sobol.normal(NUMPY, net, seeds), rel=1e-9)
