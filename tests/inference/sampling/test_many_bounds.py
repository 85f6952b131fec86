"""Many inequalities on one noise come to one interval."""

import pytest
from scipy import stats

import butfor as bf

x, y = bf.variables("x y")


@bf.model
def pair():
    bf.sample("y", bf.Normal(bf.sample("x", bf.Normal(0, 1)), 1))


def test_hundreds_of_bounds_on_one_variable():
    bounds = [event for step in range(101) for event in (x > -1 + step / 100, x < 3 - step / 100)]
    found = pair.given(*bounds).mean(x)
    assert abs(found.value - stats.truncnorm.mean(0, 2)) < 4 * found.stderr


def test_bounds_in_many_worlds():
    story = pair
    for step in range(51):
        story = story.do(x=step / 50).given(y > 2 * step / 50)
    found = story.mean(y)
    assert abs(found.value - 1 - stats.truncnorm.mean(1, 40)) < 4 * found.stderr


def test_bounds_that_leave_nothing():
    with pytest.raises(bf.ButforError, match="impossible"):
        pair.given(y > 0, y > 1, y < 0.5).mean(x)
