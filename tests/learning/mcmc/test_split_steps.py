import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from butfor.learning.mcmc import nuts
from butfor.learning.mcmc.density import Density
from butfor.learning.mcmc.mass_matrix import Metric
from butfor.utils.backend.devices import Resident


class Funnel(Density):
    """The first coordinate is standard normal, and is the log of the others' scale."""

    size, shared, dense, cells, is_sum, has_paths, devices = 4, 1, 1, 0, False, True, ()

    def __init__(self):
        self.plan, self.settings, self.data = self, np.zeros((2, 4)), Resident(())

    def log_density(self, position, arguments):
        return -0.5 * position[0] ** 2 - jnp.sum(0.5 * (position[1:] * jnp.exp(-position[0])) ** 2 + position[0])


@pytest.mark.slow
def test_a_step_too_long_for_a_funnels_neck_keeps_its_distribution():
    """Exact draws stay exact under any number of transitions, if those are reversible."""
    target, random = Funnel(), np.random.default_rng(0)
    metric, kernel = Metric.diagonal(np.zeros(4), np.ones(4), 1), nuts.Kernel(target)
    starts = random.standard_normal((2000, 4))
    starts[:, 1:] *= np.exp(starts[:, :1])
    config = nuts.NUTSConfig(target.settings, metric, np.zeros(20), 0.0)
    runs = [kernel.transitions(config, nuts.State.at(start, target, metric), 0.7, random, 0) for start in starts]
    ends = np.array([run.draws[-1] for run in runs])
    assert stats.kstest(ends[:, 0], "norm").pvalue > 0.001
    assert stats.kstest((ends[:, 1:] * np.exp(-ends[:, :1])).ravel(), "norm").pvalue > 0.001
    assert np.mean(ends[starts[:, 0] < -1.5, 0] > -1.5) > 0.5  # where a whole step is unstable
    assert np.mean([run.statistic("diverging") for run in runs]) < 0.003
