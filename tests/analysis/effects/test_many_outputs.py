"""An effect's cells are outputs of one problem, and each is answered as well as it would be alone."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import butfor as bf


@bf.model
def flood():
    wall, level = bf.sample("wall", bf.Uniform(4, 6)), bf.sample("level", bf.Normal(0, 1))
    price = bf.parameter("price", bf.Normal(1, 0.1))
    bf.define("loss", np.tanh(level) ** 2 + (1e8 * price * (level - wall) if level > wall else 0.0))


@pytest.mark.parametrize("model", [flood.do(price=1.0), flood.with_posterior({"price": [[0.9, 1.1] * 16]})])
def test_every_dose_of_a_long_curve_has_its_tail(model):
    doses = np.linspace(4.5, 5.5, 90)
    usual = integrate.quad(lambda level: np.tanh(level) ** 2 * stats.norm.pdf(level), -9, 9)[0]
    truth = usual + 1e8 * (stats.norm.pdf(doses) - doses * stats.norm.sf(doses))
    found = model.effect("wall", "loss", doses=doses)
    assert (np.abs(found.value - truth) < 5 * found.stderr).all() and (found.stderr < 0.05 * truth).all()


@bf.model
def rare():
    exposed, frailty = bf.sample("exposed", bf.Bernoulli(0.5)), bf.sample("frailty", bf.Normal(0, 1))
    bf.sample("ill", bf.Bernoulli(special.expit(frailty - 3) if exposed else 4e-4))
    bf.sample("dead", bf.Bernoulli(special.expit(frailty - 9 + exposed)))


def risk(shift):
    return integrate.quad(lambda frailty: special.expit(frailty + shift) * stats.norm.pdf(frailty), -12, 12)[0]


@pytest.mark.parametrize(("outcome", "truth"), [("ill", risk(-3) / 4e-4), ("dead", risk(-8) / risk(-9))])
def test_a_small_baseline_risk_has_a_ratio(outcome, truth):
    found = rare.effect("exposed", outcome, scale="ratio")
    assert abs(found.value - truth) < 5 * found.stderr < 0.02 * truth


def test_a_dose_that_needs_no_samples_has_no_error():
    found = rare.effect("exposed", "ill", doses=[0, 1])
    assert found.value[0] == pytest.approx(4e-4) and found.stderr[0] == 0 < found.stderr[1]
