import numpy as np
import pytest

from butfor.inference.exact.coupling import gumbel_pair


def random_chances(rng, count):
    """Small whole weights, so that zeros and tied ratios are common."""
    weights = rng.integers(0, 4, count)
    weights[rng.integers(count)] += 1
    return weights / weights.sum()


@pytest.mark.parametrize("seed", range(40))
def test_two_races_on_the_same_times_match_simulation(seed):
    rng, runs = np.random.default_rng(seed), 100_000
    count = rng.integers(2, 6)
    p = random_chances(rng, count)
    q = p if seed % 10 == 0 else random_chances(rng, count)
    with np.errstate(all="ignore"):
        (joint,) = gumbel_pair(p[None], q[None])
        noise = rng.gumbel(size=(runs, count))
        first, second = np.argmax(np.log(p) + noise, axis=1), np.argmax(np.log(q) + noise, axis=1)
    shares = np.bincount(first * count + second, minlength=count**2).reshape(count, count) / runs
    assert (np.abs(shares - joint) <= 5 * np.sqrt(np.abs(joint * (1 - joint)) / runs) + 1e-12).all()
    assert joint.sum(axis=1) == pytest.approx(p, abs=1e-12)
    assert joint.sum(axis=0) == pytest.approx(q, abs=1e-12)
