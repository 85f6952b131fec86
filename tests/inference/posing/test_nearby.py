"""Evidence on one value of a continuous covariate, against the laws that the training rows were drawn from."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import butfor as bf

x, z, y = bf.variables("x z y")
SLOPES = np.random.default_rng(0).normal(2, 0.01, (2, 64))


@bf.model
def line():
    slope = bf.parameter("slope", bf.Normal(0, 5))
    x, z, group = bf.covariate("x"), bf.covariate("z"), bf.covariate("group", states=["a", "b"])
    bf.sample("y", bf.Normal(x + slope * z + (group == "a"), 1))


def table(count, seed=1):
    random = np.random.default_rng(seed)
    first = random.normal(size=count)
    group = np.where(random.random(count) < special.expit(first), "a", "b")
    return pd.DataFrame({"x": first, "z": 0.8 * first + 0.6 * random.normal(size=count), "group": group})


def trained(rows):
    return line.with_posterior({"slope": SLOPES}, rows)


def truth(value):
    return value + 2 * 0.8 * value + special.expit(value)


@pytest.mark.parametrize("is_in_a_row", [True, False])
def test_intervals_cover_the_mean_at_a_value(is_in_a_row):
    covered, widths = [], []
    for seed in range(30):
        rows = table(1000, seed)
        value = rows.x[(rows.x - 1.5).abs().idxmin()] if is_in_a_row else 1.5
        low, high = trained(rows).given(x=value).mean(y).interval()
        covered.append(low < truth(value) < high)
        widths.append(high - low)
    assert sum(covered) >= 26 and np.median(widths) < 1


def test_draws_have_the_value_and_the_spread_that_goes_with_it():
    drawn = trained(table(20_000, seed=2)).given(x=-1).draw(4000, x, z, "group")
    assert (drawn["x"] == -1).all() and "nearest in 'x'" in drawn.notes[0]
    assert [drawn["z"].mean(), drawn["z"].std()] == pytest.approx([-0.8, 0.6], abs=0.07)
    assert np.mean(drawn["group"] == "a") == pytest.approx(special.expit(-1), abs=0.05)


def test_several_values_and_a_label():
    fitted = trained(table(20_000))
    assert fitted.given(x=1, z=0.5).prob(bf.variable("group") == "a").value == pytest.approx(special.expit(1), abs=0.07)
    found = fitted.given(x=1, group="b").mean(z)
    assert not found.exact and found.value == pytest.approx(0.8, abs=0.1)


def test_a_heap_is_matched_exactly():
    rows = table(400)
    rows.loc[:49, ["x", "z"]] = 0.0, 7.0
    found = trained(rows).given(x=0).mean(z)
    assert found.exact and found.value == 7


def test_elements_of_an_array():
    @bf.model
    def wide():
        bf.sample("y", bf.Normal(bf.parameter("slope", bf.Normal(0, 5)) * bf.covariate("x", shape=2).sum(), 1))

    fitted = wide.with_posterior({"slope": SLOPES}, {"x": table(5000)[["x", "z"]].to_numpy()})
    assert fitted.given(x[0] == 1).mean(y).value == pytest.approx(3.6, abs=0.25)


def test_a_number_that_indexes_an_array_has_no_neighbours():
    @bf.model
    def sites():
        levels = bf.parameter("levels", bf.Normal(0, 5), shape=20)
        bf.sample("y", bf.Normal(levels[int(bf.covariate("x"))] + bf.covariate("z"), 1))

    rows = {"x": np.arange(100) // 5, "z": np.arange(100) // 5 % 2}
    assert sites.with_posterior({"levels": np.zeros((2, 4, 20))}, rows).given(x=7).mean(y).value == 1


def test_what_the_rows_cannot_tell_is_refused():
    fitted = trained(table(1000))
    with pytest.raises(bf.ButforError, match="Too few training rows lie around the evidence on 'x'"):
        fitted.given(x=5).mean(y)
    with pytest.raises(bf.ButforError, match="one value to a continuous function of"):
        fitted.given(x + z == 1).mean(y)
    with pytest.raises(bf.ButforError, match="too few training rows to make a subgroup"):
        trained(table(100)).effect("z", y, contrast=(0, 1), by=x)
    assert fitted.given(x=5, z=1, group="b").mean(y).value == pytest.approx(5 + SLOPES.mean())


@pytest.mark.parametrize(("value", "step"), [(0.45, 0), (0.55, 1)])
def test_no_row_is_borrowed_from_beyond_a_jump(value, step):
    rows = table(600).assign(z=lambda rows: 1.0 * (rows.x > 0.5), group="b")
    assert trained(rows).given(x=value).mean(y).value == pytest.approx(value + SLOPES.mean() * step)


def test_a_value_between_the_rows_on_either_side_of_a_jump_is_refused():
    rows = table(300).assign(z=lambda rows: 1.0 * (rows.x > 0.5))
    between = (rows.x[rows.z == 0].max() + rows.x[rows.z == 1].min()) / 2
    with pytest.raises(bf.ButforError, match="'z' jumps"):
        trained(rows).given(x=between).mean(y)
    assert trained(rows).given(x=between, z=1, group="b").mean(y).value == pytest.approx(between + SLOPES.mean())
