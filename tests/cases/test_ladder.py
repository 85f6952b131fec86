"""Seeing, doing and supposing in models whose answers have closed forms."""

import numpy as np
import pytest

import butfor as bf

x, y, z = bf.variables("x y z")


@bf.model
def ladder():
    z = bf.sample("z", bf.Normal(0, 1))
    x = bf.sample("x", bf.Normal(z, 1))
    bf.sample("y", bf.Normal(x + z, 1))


@bf.model
def ladder_with_explicit_noise():
    z = bf.sample("z", bf.Normal(0, 1))
    x = bf.sample("x", bf.Normal(z, 1))
    bf.define("y", x + z + bf.sample("u", bf.Normal(0, 1)))


@bf.model
def coin_and_outcome(untreated, treated):
    x = bf.sample("x", bf.Bernoulli(0.5))
    bf.sample("y", bf.Bernoulli(treated if x else untreated))


@bf.model
def switched():
    switch = bf.sample("switch", bf.Bernoulli(0.5))
    x = bf.sample("x", bf.Normal(0, 1))
    if switch:
        bf.define("y", 0.0)
    else:
        bf.sample("y", bf.Normal(2 * x + 1, 1))


STORIES = {
    "seeing": (lambda: ladder.given(x=1), 1.5),
    "doing": (lambda: ladder.do(x=1), 1),
    "doing by a selector": (lambda: ladder.do(bf.select("x").to(1)), 1),
    "randomising": (lambda: ladder.do(x=bf.Normal(3, 0.1)), 3),
    "shifting": (lambda: ladder.do(x=x + 2), 2),
    "a policy": (lambda: ladder.do(x=2 * z), 0),
    "a mechanism": (lambda: ladder.do(y=bf.mechanism(lambda x, z: bf.Normal(2 * x + z, 1), x, z), x=1), 2),
    "an action that fails": (lambda: ladder.do(x=bf.where(bf.fresh(bf.Bernoulli(0.2)), x, 1)), 0.8),
    "a fat finger": (lambda: ladder.do(x=1, z=bf.where(bf.fresh(bf.Bernoulli(0.25)), 2, z)), 1.5),
    "a trial": (lambda: ladder.do(x=bf.Normal(0, 1)).given(x=1), 1),
}


@pytest.mark.parametrize("name", STORIES)
def test_mean_of_the_outcome(name):
    tell, expected = STORIES[name]
    found = tell().mean(y)
    assert found.value == pytest.approx(expected, abs=5 * found.stderr)
    assert found.stderr < 0.04


@pytest.mark.parametrize("model", [ladder, ladder_with_explicit_noise])
def test_a_counterfactual_is_certain_while_its_confounder_is_not(model):
    count, spread = 4000, np.sqrt(1 / 3)
    draws = model.given(x=1, y=2.5).do(x=2).draw(count, y, z)
    assert draws["y"] == pytest.approx(3.5, abs=1e-12)
    assert draws["z"].mean() == pytest.approx(5 / 6, abs=5 * spread / np.sqrt(count))
    assert draws["z"].std() == pytest.approx(spread, abs=5 * spread / np.sqrt(2 * count))


@pytest.mark.parametrize(("treated", "expected"), [(1.0, 0.7), (0.6, 0.5)])
def test_necessity_keeps_the_noise(treated, expected):
    found = coin_and_outcome(0.3, treated).given(x=1, y=1).do(x=0).prob(y == 0)
    assert found.exact
    assert found.value == pytest.approx(expected)


def test_an_intervention_written_as_a_variable():
    for model in (switched.given(switch=1), switched.do(y=0)):
        assert model.prob(y == 0).value == 1
        square = model.mean(x**2)
        assert square.value == pytest.approx(1, abs=5 * square.stderr)
    assert switched.given(y=0).prob("switch").value == 1
