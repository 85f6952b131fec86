"""The one stopping rule, on errors that are known functions of the number of samples."""

import numpy as np
import pytest

import butfor as bf
from butfor.inference.options import Precision
from butfor.inference.sampling.stopping import Limits, until_precise


def sampled(needs, limits, precision=Precision(), floor=0.0):  # noqa: B008
    """The samples that each row gets, if it `needs` so many, and its last shortfall."""
    needs, done = np.array(needs, float), np.zeros(len(needs), int)

    def sample(rows, more):
        done[rows] += more
        return done[rows[0]], needs[rows] / done[rows] + floor

    return done, until_precise(sample, len(needs), limits, precision)


def test_each_row_stops_soon_after_it_has_enough():
    needs = np.array([10, 5_000, 5_100, 300_000])
    done, shortfall = sampled(needs, Limits(1000, 10**9))
    assert done[0] == 1000 and (shortfall <= 1).all() and (done[1:] < 2 * needs[1:]).all()


def test_samples_are_taken_whatever_the_error_and_a_row_that_is_given_up_gets_no_more():
    done, _ = sampled([10, 10**9, np.nan], Limits(100, 200), Precision(samples=5000))
    assert done.tolist() == [5000, 5000, 100]


def test_by_default_it_stops_at_its_limit_and_for_atol_it_refuses_early():
    done, shortfall = sampled([10**12], Limits(100, 10**6))
    assert done[0] == 10**6 and shortfall[0] == 10**6
    with pytest.raises(bf.ButforError, match="out of reach"):
        sampled([10**12], Limits(100, 10**6), Precision(atol=0.1))


def test_a_far_atol_is_refused_after_the_first_round():
    calls = []
    with pytest.raises(bf.ButforError, match="out of reach"):
        until_precise(lambda rows, more: calls.append(more) or (more, 1e18), 1, Limits(100, 10**9), Precision(atol=0.1))
    assert calls == [100]


def test_it_stops_where_the_error_no_longer_falls():
    done, _ = sampled([100], Limits(1000, 10**12, plateau=4000), floor=1.5)
    assert done[0] < 50_000
