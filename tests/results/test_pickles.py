"""A pickled answer keeps its intervals."""

import pickle

import numpy as np
import pytest

import butfor as bf

SLOPES = np.random.default_rng(0).gamma(2, size=(2, 500))


@bf.model
def line():
    mean = bf.parameter("slope", bf.HalfNormal(5)) * bf.covariate("x")
    bf.sample("y", bf.Normal(mean, 1))
    bf.sample("hit", bf.Bernoulli(mean / (1 + mean)))


FITTED = line.with_posterior({"slope": SLOPES})


def copied(answer):
    return pickle.loads(pickle.dumps(answer))


@pytest.mark.parametrize(("level", "slack"), [(0.95, 1e-9), (0.89, 1e-9), (0.999, 1e-9), (0.6827, 0.01)])
def test_at_any_level(level, slack):
    expected = np.quantile(SLOPES, [(1 - level) / 2, (1 + level) / 2])
    for answer in (FITTED.do(x=1).mean("y"), FITTED.effect("x", "y", (2, 3))):
        assert copied(copied(answer)).interval(level) == pytest.approx(expected, abs=slack)
        assert str(copied(answer)) == str(answer)


def test_rows_keep_theirs_and_their_average():
    rows, expected = FITTED.units({"x": [1.0, 3.0]}), np.quantile(SLOPES, [0.025, 0.975])
    means, table = copied(rows.mean("y")), copied(rows.table("hit"))
    assert means[1].interval() == pytest.approx(3 * expected)
    assert means.average().interval() == pytest.approx(2 * expected)
    assert table[1][0].interval() == pytest.approx(expected / (1 + expected), abs=1e-4)
    assert table.average()[1] == rows.table("hit").average()[1]


def test_draws_of_rows_travel_without_their_model():
    draws = FITTED.units({"x": [1.0, 3.0]}).draw(4)
    assert copied(draws).to_pandas().equals(draws.to_pandas()) and copied(draws).actual("x").tolist() == [1, 3]


def test_shares_keep_theirs():
    why = FITTED.units({"x": [1.0], "y": [9.0]}).attribute("y")
    assert np.ravel(copied(why)["y"].interval()) == pytest.approx(np.ravel(why["y"].interval()))


def test_a_large_answer_keeps_the_usual_levels_and_refuses_others():
    means = copied(FITTED.units({"x": np.ones(1001)}).mean("y"))
    assert means[7].interval(0.9) == pytest.approx(np.quantile(SLOPES, [0.05, 0.95]))
    with pytest.raises(bf.ButforError, match="does not hold"):
        means.interval(0.85)
