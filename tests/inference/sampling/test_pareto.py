import numpy as np
import pytest
from scipy import stats

from butfor.inference.sampling.pareto import is_heavy, pareto_k


@pytest.mark.parametrize("shape", [-0.5, 0.0, 0.5, 0.9, 1.5])
def test_it_finds_the_shape_of_a_generalised_pareto_distribution(shape):
    terms = stats.genpareto(shape).rvs(1 << 18, random_state=0)
    assert pareto_k(terms) == pytest.approx(shape, abs=4 * (1 + abs(shape)) / (3 * 512) ** 0.5)


def test_a_rare_bounded_jump_is_not_a_heavy_tail():
    random = np.random.default_rng(0)
    assert not is_heavy(random.random(1 << 15) + 1e6 * (random.random(1 << 15) < 0.005) * random.random(1 << 15))
    assert is_heavy(stats.pareto(0.9).rvs(1 << 15, random_state=0))
    assert pareto_k(np.ones(1000)) == -np.inf
