"""Explanations of a row of data, and under a posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import butfor as bf

y = bf.variable("y")
SLOPES = np.random.default_rng(0).permutation(np.linspace(0, 4, 2001)[1::2])  # uniform on (0, 4)
FRAME = pd.DataFrame({"age": [0.0, 1.0, 2.0, 3.0], "treated": [0, 1, 0, 1], "y": [0.5, 2.0, 1.0, 5.0]})


@bf.model
def ward():
    slope = bf.parameter("slope", bf.Normal(0, 1))
    treated = bf.sample("treated", bf.Bernoulli(0.5))
    bf.sample("y", bf.Normal(bf.covariate("age") + slope * treated, 1))


fitted = ward.with_posterior({"slope": SLOPES[None]}, FRAME)


def agrees(found, expected):
    return found.stderr < 0.03 and found.value == pytest.approx(expected, abs=1e-9 + 4 * found.stderr)


@pytest.mark.parametrize("unit", [fitted.units(FRAME.tail(1)), fitted.given(age=3, treated=1, y=5)])
def test_scores_are_averaged_over_the_posterior_and_the_training_rows(unit):
    why = unit.explain(y > 3.5, ["treated", "age"])
    why = why[FRAME.index[-1]] if "units" in repr(unit) else why
    assert agrees(why.score("treated"), 1 - 1.5 / 4)  # the slope is above 1.5
    assert agrees(why.score("age"), 0.5)  # the other age is 0 or 1
    assert agrees(why.score("age", "treated"), (1 + 1 + (1 - 0.5 / 4) + (1 - 1.5 / 4)) / 4)
    draws = why.draw(1000, y, cause="treated")
    np.testing.assert_allclose(draws["actual"], np.full(1000, 5.0))
    np.testing.assert_allclose(np.sort(5 - draws["necessity"]), np.sort(SLOPES), atol=1e-9)


def test_a_new_unit():
    why = fitted.explain(y > 2, {"treated": 1})
    untreated = FRAME["age"].to_numpy()[:, None]
    expected = np.mean(stats.norm.cdf(2 - untreated) - stats.norm.cdf(2 - untreated - SLOPES))
    assert agrees(why.score("treated"), expected)


def test_a_row_of_an_unfitted_finite_model_is_exact():
    @bf.model
    def coin():
        bf.sample("y", bf.Bernoulli(0.6 if bf.sample("x", bf.Bernoulli(0.5)) else 0.3))

    why = coin.units(pd.DataFrame({"x": [1], "y": [1]})).explain(y == 1, "x")[0]
    assert why.exact and why.score("x").value == pytest.approx(0.5)


def test_a_single_row_reads_as_its_own_explanation():
    @bf.model
    def lamp():
        bf.define("lit", bf.sample("switch", bf.Bernoulli(0.5)) * bf.sample("bulb", bf.Bernoulli(0.9)))

    assert lamp.units({"switch": [1], "bulb": [1]}).explain("lit", ["switch"]).score("switch").value == 1
    with pytest.raises(AttributeError, match="for each row"):
        lamp.units({"switch": [1, 1], "bulb": [1, 0]}).explain("lit", ["switch"]).score("switch")
