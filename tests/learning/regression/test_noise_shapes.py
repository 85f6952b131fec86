"""Events of a fitted graph, against the shares among the rows and the distributions that made them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import butfor as bf

Y = bf.variable("y")
TRIALS = {  # an outcome, and an event
    "two modes": (lambda r, t: r.normal(size=len(t)) + 5 * t * (r.random(len(t)) < 0.4), lambda y: y > 1),
    "gaps": (lambda r, t: r.choice([1, 3, 9], len(t)) ** (1 + t / 3) * r.uniform(1, 1.05, len(t)), lambda y: y < 4),
    "a hurdle": (lambda r, t: (r.random(len(t)) < 0.7) * r.gamma(1 + 3 * t, 2 - t), lambda y: y >= 2),
    "idle users": (lambda r, t: (r.random(len(t)) < 0.8 - t / 4) * r.poisson(3 + 4 * t), lambda y: y != 0),
    "even counts": (lambda r, t: r.poisson(2, len(t)) * (1 + t), lambda y: y == 3),
    "narrow counts": (lambda r, t: r.binomial(20 - 11 * t, 0.3 + 0.6 * t), lambda y: (y > 5) & (y <= 8)),
    "whole scores": (lambda r, t: r.normal(30 + 2 * t, 2).round(), lambda y: y >= 32),
    "a heap of hours": (
        lambda r, t: np.where(r.random(len(t)) < 0.3 + t / 5, 40, r.normal(45, 7, len(t)).round()),
        lambda y: y > 40,
    ),
}


def fit(graph, frame):
    return bf.from_graph(graph, frame, quiet=True, kinds={"y": "count"} if frame.y.dtype.kind == "i" else None)


def trial(name, rows=2000, seed=0):
    random = np.random.default_rng(seed)
    t = random.integers(2, size=rows)
    return pd.DataFrame({"t": t, "y": TRIALS[name][0](random, t)})


def error_of(answer):
    return np.diff(answer.interval())[0] / 3.92


@pytest.mark.parametrize("name", TRIALS)
def test_a_trials_effect_on_an_event_is_the_difference_of_its_shares(name):
    frame, event = trial(name), TRIALS[name][1]
    fitted, hits = fit("t -> y", frame), event(frame.y).groupby(frame.t)
    effect, error = fitted.effect("t", event(Y)), np.hypot(*hits.sem())
    assert effect.method == "posterior"
    assert effect.value == pytest.approx(np.diff(hits.mean())[0], abs=0.6 * error)
    assert error_of(effect) == pytest.approx(error, rel=0.2)
    drawn = fitted.do(t=1).draw(20_000, "y")["y"]
    assert drawn.mean() == pytest.approx(fitted.do(t=1).mean("y").value, abs=4 * stats.sem(drawn))
    assert event(drawn).mean() == pytest.approx(fitted.do(t=1).prob(event(Y)).value, abs=0.014)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["two modes", "idle users"])
def test_rows_keep_their_quantile_and_a_saved_fit_its_answers(name, tmp_path):
    frame = trial(name)
    fit("t -> y", frame).save(tmp_path / "fit.nc")
    fitted, rows = bf.load(tmp_path / "fit.nc"), frame[frame.t == 0].head(40).sort_values("y")
    assert fitted.effect("t", Y > 2).interval() == fit("t -> y", frame).effect("t", Y > 2).interval()
    assert fitted.units(rows).do(t=0).mean("y").value == pytest.approx(rows.y)
    others = fitted.units(rows).do(t=1).mean("y").value
    assert (np.diff(others) >= -1e-9).all()
    ranks = [(np.mean(frame.y[frame.t == 0] < y) + np.mean(frame.y[frame.t == 0] <= y)) / 2 for y in rows.y]
    assert np.median(np.abs(others - np.quantile(frame.y[frame.t == 1], ranks))) < 0.5


def test_arms_of_one_shape_give_their_rows_one_effect():
    random = np.random.default_rng(1)
    t = random.integers(2, size=800)
    frame = pd.DataFrame({"t": t, "y": 2 * t + random.normal(size=800)})
    # The arms' own quantiles would scatter the rows' effects by about 0.14.
    assert fit("t -> y", frame).units(frame).effect("t", "y").value.std() < 0.05


def test_the_shape_follows_a_covariate_and_a_dose():
    random = np.random.default_rng(2)
    dose, noise = random.random(5000), random.exponential(size=5000) - 1
    skewed = fit("dose -> y", pd.DataFrame({"dose": dose, "y": np.where(dose > 0.5, noise, -noise)}))
    for at, truth in ((0.1, np.exp(-1)), (0.9, 1 - np.exp(-1))):
        assert skewed.do(dose=at).prob(Y < 0).value == pytest.approx(truth, abs=0.04)


CONFOUNDED = {
    "some respond": (lambda r, x, t: x + r.normal(size=len(x)) + 4 * t * (r.random(len(x)) < 0.25), lambda y: y > 1),
    "zeros by x": (lambda r, x, t: (r.random(len(x)) < expit(x)) * r.poisson(5 + 2 * t), lambda y: y == 0),
    "narrow counts": (lambda r, x, t: r.binomial(15, expit(x / 2 + t / 2)), lambda y: y > 10),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFOUNDED)
def test_intervals_cover_the_effect_on_an_event_under_confounding(name):
    outcome, event = CONFOUNDED[name]
    random, scores = np.random.default_rng(3), []
    many = random.normal(size=10**6)
    truth = np.diff([event(outcome(random, many, t)).mean() for t in (0, 1)])[0]
    for _ in range(12):
        x = random.normal(size=1000)
        t = (random.random(1000) < expit(x)).astype(int)
        frame = pd.DataFrame({"x": x, "t": t, "y": outcome(random, x, t)})
        effect = fit("x -> t; {x, t} -> y", frame).effect("t", event(Y), samples=200)
        scores.append((effect.value - truth) / error_of(effect))
        assert error_of(effect) < 0.05  # a plain difference of shares has about 0.03
    assert np.sum(np.square(scores)) < stats.chi2.ppf(0.995, 12)


@pytest.mark.slow
def test_a_shape_that_changes_in_one_subgroup_leaves_the_other_alone():
    for seed in range(3):
        random = np.random.default_rng(seed)
        (g, t), x, e = random.integers(2, size=(2, 3000)), random.normal(size=3000), random.exponential(size=3000)
        frame = pd.DataFrame({"x": x, "g": g, "t": t, "y": x + e + 2 * t * g * (e - 1)})
        effect = bf.from_graph("{x, g, t} -> y", frame, treatment="t", quiet=True).given(g=0).effect("t", Y < -1)
        assert abs(effect.value) < 0.025
