"""A fitted answer's draws, their summaries and their arithmetic, against the draws that the model was given."""

import json

import numpy as np
import pytest
from scipy import special

import butfor as bf

SLOPES = np.random.default_rng(0).normal(1, 0.5, 400)
ROWS = {"t": np.arange(40) % 2, "g": np.arange(40) // 20, "x": np.linspace(1, 2, 40)}


@bf.model
def trial():
    gain = bf.parameter("slope", bf.Normal(0, 1)) * bf.covariate("t")
    bf.sample("y", bf.Normal(gain * (1 + 2 * bf.covariate("g")) * bf.covariate("x"), 1))
    bf.sample("event", bf.Bernoulli(logits=3 * gain - 6))


FITTED = trial.with_posterior({"slope": SLOPES[None]}, ROWS)
GAINS = np.outer(SLOPES, (1 + 2 * ROWS["g"]) * ROWS["x"])


def test_every_route_has_its_draws_and_their_sd():
    rows = FITTED.units(ROWS).effect("t", "y")
    for found, draws in [
        (FITTED.do(t=1, g=0, x=2).mean("y"), 2 * SLOPES),
        (FITTED.do(t=1).prob("event"), special.expit(3 * SLOPES - 6)),
        (rows, GAINS),
        (rows[33], GAINS[:, 33]),
        (rows.average(), GAINS.mean(axis=1)),
        (FITTED.units(ROWS).do(t=0).mean("y"), 0 * GAINS),
    ]:
        assert found.draws == pytest.approx(draws) and found.sd == pytest.approx(draws.std(axis=0))
    everyone = FITTED.effect("t", "y")
    assert everyone.sd**2 == pytest.approx(GAINS.mean(axis=1).var() + GAINS.mean(axis=0).var() / 40, rel=0.1)
    assert everyone.interval(0.8) == pytest.approx(np.quantile(everyone.draws, [0.1, 0.9]))


def test_the_interval_comes_first():
    rows, low = FITTED.units(ROWS).do(t=1).mean("y"), np.quantile(GAINS, 0.025, axis=0)
    assert f"{low[-1]:.1f}" in str(rows).splitlines()[-1] and "±" not in str(rows) + str(rows[0])
    assert list(rows.to_pandas()) == ["value", "low", "high", "sd", "stderr"]
    assert rows.to_pandas().low.to_numpy() == pytest.approx(low)
    assert list(rows.to_pandas(interval=False)) == ["value", "stderr"]
    assert json.loads(json.dumps(rows.to_dict()))["low"] == pytest.approx(low)


def test_parts_of_one_answer_are_paired_and_other_answers_are_not():
    effect = FITTED.units(ROWS).effect("t", "y", by="g")
    gap = GAINS[:, 20:].mean(axis=1) - GAINS[:, :20].mean(axis=1)
    assert (effect[1] - effect[0]).value == pytest.approx(gap.mean())
    assert (effect[1] - effect[0]).interval() == pytest.approx(np.quantile(gap, [0.025, 0.975]))
    assert (effect[1] / effect[0]).sd == pytest.approx(0, abs=1e-9)
    assert type(effect[1] - FITTED.effect("t", "y")) is type(effect[1] - 1) is float


@pytest.mark.parametrize(("scale", "of_risk"), [("ratio", lambda risk: risk), ("odds", lambda risk: risk / (1 - risk))])
def test_a_ratio_and_its_reverse_multiply_to_one(scale, of_risk):
    forward, back = (FITTED.effect("t", "event", pair, scale=scale) for pair in [(0, 1), (1, 0)])
    risks, base = special.expit(3 * SLOPES - 6), of_risk(special.expit(-6))
    assert forward.value == pytest.approx(of_risk(risks.mean()) / base) == 1 / back.value
    assert forward.draws == pytest.approx(of_risk(risks) / base) and back.draws == pytest.approx(1 / forward.draws)


def test_what_has_no_draws_or_odds_says_so():
    with pytest.raises(bf.ButforError, match="no posterior"):
        _ = trial.do(slope=1, t=1).prob("event").sd
    with pytest.raises(bf.ButforError, match="probabilities"):
        FITTED.effect("t", "y", scale="odds")
