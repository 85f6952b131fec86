"""Effects of fitted graphs, against least squares, closed forms and the distributions that made the data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import expit

import butfor as bf
from butfor.learning.regression.bases import Feature
from butfor.learning.regression.fitted_scm import Natural
from butfor.learning.regression.horseshoe import Gibbs, NormalPosterior, Prior, Quadratic
from butfor.learning.regression.splines import curve

CONFOUNDED = "x -> t; {x, t} -> y"


def fit(graph, frame, **options):
    return bf.from_graph(graph, frame, quiet=True, **options)


def confounded(rows, seed=0):
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(2, rows))
    return random, x, (random.random(rows) < expit(x**2 - 1)).astype(int), noise


def error_of(effect):
    low, high = effect.interval(0.95)
    return (high - low) / 3.92


def agrees(effect, truth, widest):
    return abs(float(effect) - truth) < 3 * error_of(effect) < 3 * widest


@pytest.fixture(scope="module")
def curved():
    _, x, t, noise = confounded(1000)
    frame = pd.DataFrame({"x": x, "t": t, "y": t * (2 + x) + x**2 + noise / 2})
    return frame, fit(CONFOUNDED, frame)


def test_a_curved_confounder_is_adjusted_for(curved):
    frame, fitted = curved
    assert agrees(fitted.effect("t", "y"), 2, widest=0.06)
    assert np.std(fitted.units(frame).effect("t", "y").value - (2 + frame.x)) < 0.08


def test_a_populations_interval_allows_for_which_rows_were_drawn(curved):
    frame, fitted = curved
    own = error_of(fitted.units(frame).effect("t", "y").average())
    assert error_of(fitted.effect("t", "y")) == pytest.approx(np.hypot(own, frame.x.sem()), rel=0.1)
    assert error_of(fitted.mean("x")) == pytest.approx(frame.x.sem(), rel=0.1)


def test_it_is_an_ordinary_fitted_model(curved):
    frame, fitted = curved
    x, y = bf.variables("x y")
    assert fitted.graph == bf.Graph(CONFOUNDED)
    assert fitted.do(t=1).graph == bf.Graph("{x, t} -> y")
    assert fitted.do(t=bf.variable("t") * 1).graph == fitted.graph
    assert fitted.table("t")[1] == pytest.approx(frame.t.mean(), abs=0.003)
    assert float(fitted.given(x > 0).mean(x)) == pytest.approx(frame.x[frame.x > 0].mean())
    assert fitted.units(frame.head(3)).do(t=bf.variable("t")).mean(y).value == pytest.approx(frame.y[:3])
    assert set(fitted.draw(50, "t")["t"]) == {0, 1}
    assert fitted.given(x=1, t=1).explain(y > 2.5, suspects=["t"]).score("t").value > 0.9
    assert "y ~ Residual(features(x, t) @ y.mean, y.scale, y.shape)" in str(fitted)
    summary = fitted.summary()
    assert summary["y.scale"]["mean"] == pytest.approx(0.5, rel=0.07)
    assert summary["y.mean[t=1]"]["r_hat"] < 1.02
    scores = fitted.to_arviz()["log_likelihood"]["rows"].mean(["chain", "draw"])
    true = stats.norm.logpdf(frame.y, frame.t * (2 + frame.x) + frame.x**2, 0.5)
    assert np.mean(scores - true - stats.bernoulli.logpmf(frame.t, expit(frame.x**2 - 1))) == pytest.approx(0, abs=0.02)


def test_doses_beyond_the_rows_go_on_straight(curved):
    means = curved[1].do(t=0).effect("x", "y", doses=[10, 20, 30]).value
    # A parabola's second rise would be 5/3 of its first. Only the bounded terms in the propensity still bend.
    assert means[1] - means[0] == pytest.approx(means[2] - means[1], rel=0.01)


def test_the_columns_units_change_nothing(curved):
    frame, fitted = curved
    moved = fit(CONFOUNDED, frame.assign(x=1e6 + 1e3 * frame.x, y=1e-4 * frame.y - 7)).effect("t", "y")
    assert 1e4 * np.array(moved.interval()) == pytest.approx(fitted.effect("t", "y").interval(), abs=0.015)


def test_unequal_variances_widen_the_interval_as_welchs_does():
    random = np.random.default_rng(1)
    t = np.arange(1000) < 100
    y = t + random.standard_t(5, 1000) * np.where(t, 5, 1)
    effect = fit("t -> y", {"t": t, "y": y}).effect("t", "y")
    assert float(effect) == pytest.approx(y[t].mean() - y[~t].mean(), abs=0.05)
    assert error_of(effect) == pytest.approx(np.hypot(stats.sem(y[t]), stats.sem(y[~t])), rel=0.08)


OUTCOMES = {  # each with its average effect and its distribution
    "price": (lambda r, x, t, e: 16 + 4 * t + 3 * x + e, 4, "additive"),
    "growth": (lambda r, x, t, e: np.exp(t / 2 + x / 2 + e / 2), np.expm1(0.5) * np.exp(0.25), "log link"),
    "visits": (lambda r, x, t, e: r.poisson(np.exp(t / 2 + x / 2 + e / 2)), np.expm1(0.5) * np.exp(0.25), "negative"),
    "earnings": (lambda r, x, t, e: (r.random(len(x)) < 0.5 + t / 4) * np.exp(x / 2 + e / 2), np.exp(0.25) / 4, "zero"),
    "rating": (lambda r, x, t, e: np.digitize(t + x + e, [-1, 1]), stats.norm.cdf(2**0.5) - 1 + 0.5, "sequential"),
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_each_kind_of_outcome_keeps_its_mean_effect(name):
    outcome, truth, distribution = OUTCOMES[name]
    random, x, t, noise = confounded(1500)
    frame = pd.DataFrame({"x": x, "t": t, "y": outcome(random, x, t, noise)})
    fitted = fit("{x, t} -> y", frame)
    assert distribution in fitted.kinds["y"].law
    assert agrees(fitted.effect("t", "y"), truth, widest=0.12)
    assert fitted.draw(500, "y")["y"].min() >= 0
    rows = frame[frame.t == 0].head(6)
    assert fitted.units(rows).do(t=0).mean("y").value == pytest.approx(rows.y)


def test_labels_are_one_node_with_the_rows_frequencies():
    random = np.random.default_rng(2)
    site = random.choice(["north", "south", "rare"], 600, p=[0.5, 0.495, 0.005])
    pet = np.where(site == "north", random.choice(["cat", "dog", "eel"], 600), random.choice(["cat", "dog"], 600))
    fitted = fit("site -> pet", {"site": site, "pet": pet})
    assert fitted.states("pet") == ("cat", "dog", "eel")
    assert fitted.do(site="north").table("pet")["cat"] == pytest.approx(
        np.mean(pet[site == "north"] == "cat"), abs=0.01
    )
    assert fitted.do(site="south").table("pet")["eel"] < 0.01
    assert error_of(fitted.do(site="rare").prob({"pet": "cat"})) > 0.1


def test_separation_collinearity_constants_and_tiny_samples_are_answered():
    _, x, t, noise = confounded(100)
    assert 0.9 < float(fit("t -> y", {"t": t, "y": t}).effect("t", "y")) < 1
    frame = {"a": x, "b": 2 * x, "c": np.ones(100), "t": t, "y": t + x + noise / 10}
    assert agrees(fit("{a, b, c, t} -> y", frame).effect("t", "y"), 1, widest=0.04)
    with pytest.raises(bf.ButforError, match="determined"):
        fit("{b, t} -> y", {"b": t, "t": t, "y": t + noise}).effect("t", "y")
    assert float(fit("{a, t} -> y", frame | {"y": x + 3 * t}).effect("t", "y")) == pytest.approx(3, abs=0.005)
    assert error_of(fit("t -> y", {"t": [0, 0, 1], "y": [1.0, 2.0, 4.0]}).effect("t", "y")) > 0.8


def test_a_confounder_that_is_missing_where_the_outcome_is_high_biases_nothing():
    random = np.random.default_rng(3)
    x, noise = random.normal(size=(2, 3000))
    t = random.random(3000) < expit(x)
    y = 2 * t + x + noise
    frame = {"x": np.where(random.random(3000) < expit(2 * y - 5), np.nan, x), "t": t, "y": y}
    complete = pd.DataFrame(frame).dropna().astype(float)
    assert np.linalg.lstsq(complete[["t", "x"]].assign(one=1), complete.y)[0][0] < 1.8
    fitted = fit(CONFOUNDED, frame)
    assert agrees(fitted.effect("t", "y"), 2, widest=0.06)
    assert float(fitted.mean("x")) == pytest.approx(x.mean(), abs=0.04)


def test_roots_stay_tied_to_each_other_but_do_not_cause_each_other():
    random, a, _, noise = confounded(500)
    b = np.where(random.random(500) < 0.05, np.nan, a + noise / 2)
    fitted = fit("{a, b} -> y", {"a": a, "b": b, "y": random.normal(size=500)})
    assert fitted.graph == bf.Graph("{a, b} -> y")
    assert float(fitted.given(bf.variable("a") > 0).mean("b")) == pytest.approx(a[a > 0].mean(), abs=0.08)
    assert float(fitted.do(a=5).mean("b")) == pytest.approx(float(fitted.mean("b")))


def test_a_natural_input_is_not_moved_and_a_mechanism_is_fitted_once(curved):
    _, fitted = curved
    structure, posterior = fitted._structure.fitter.fit({"x": [], "t": ["x"], "y": ["x", Natural("t")]})
    assert posterior.draws["y.mean"] is fitted._posterior.draws["y.mean"]
    assert float(bf.Model(structure, (), posterior).mean(bf.variable("y").do(t=1) - bf.variable("y").do(t=0))) == 0


def test_a_formula_is_least_squares_and_is_worked_out_again_in_every_world():
    random, x, t, noise = confounded(400)
    odd, site = "1/0; exit()", random.choice(["a", "b", "c"], 400)
    frame = {"my dose": x + 50, odd: t, "site": site, "y": x**2 + t * x + (site == "b") + noise / 2}
    formula = f"y ~ `my dose` * `{odd}` + I(center(`my dose`)**2) + site"
    fitted = fit(f'{{"my dose", "{odd}", site}} -> y', frame, formulas={"y": formula})
    design = np.column_stack([np.ones(400), x, t, x * t, x**2, site == "b", site == "c"])
    slopes = np.linalg.lstsq(design, frame["y"])[0]
    expected = slopes[1] * 2 + slopes[3] * 2 * t.mean() + slopes[4] * 4
    assert float(fitted.effect("my dose", "y", (50, 52))) == pytest.approx(expected, abs=0.02)


def test_a_formula_refuses_a_level_that_it_has_not_seen():
    frame = {"x": np.arange(60) % 15 + 20, "y": np.sin(np.arange(60))}
    with pytest.raises(bf.ButforError, match="no level for x = 99"):
        fit("x -> y", frame, formulas={"y": "C(x)"}).do(x=99).mean("y")


def test_curves_are_natural_splines_that_are_uncorrelated_with_the_line():
    values = np.random.default_rng(0).lognormal(size=300)
    found = curve(values, 5)
    assert np.cov(found.columns(values), bias=True) == pytest.approx(np.eye(6), abs=1e-8)
    knots = found.centre + found.spread * found.knots
    splines = CubicSpline(knots, found.columns(knots), axis=1, bc_type="natural")
    assert found.columns(values) == pytest.approx(splines(values), abs=1e-8)


def test_the_chains_have_the_horseshoes_posterior():
    """Two correlated coefficients in one family, against the prior's own draws weighted by the likelihood."""
    random, precision, centre = np.random.default_rng(0), np.array([[30.0, 15], [15, 30]]), np.array([0.6, 0.1])
    features = [Feature(name, frozenset([0]), "family", name) for name in "ab"]
    scales = 0.1 * random.standard_cauchy((10**6, 1)) * random.standard_cauchy((10**6, 2))
    prior = scales * random.normal(size=(10**6, 2))
    weights = np.exp(-((prior - centre) @ precision * (prior - centre) + prior**2 / 4).sum(axis=1) / 2)
    chains, likelihood = (
        Gibbs(NormalPosterior(Prior(features, 2.0)), 20, random),
        Quadratic(centre, np.zeros(2), precision),
    )
    draws = np.concatenate([chains.sweep(likelihood, 1)[0][:, 0] for _ in range(600)][50:])
    for power in (1, 2):
        assert np.mean(draws**power, axis=0) == pytest.approx(weights @ prior**power / weights.sum(), abs=0.015)


def test_a_far_row_does_not_blow_up_a_log_link():
    _, x, t, noise = confounded(600)
    fitted = fit("{x, t} -> y", {"x": np.exp(1.5 * x), "t": t, "y": np.exp(t / 2 + x + noise / 2)})
    assert "log link" in fitted.kinds["y"].law
    assert agrees(fitted.effect("t", "y"), np.expm1(0.5) * np.exp(0.625), widest=0.6)


def test_an_effect_through_a_mediator_has_the_interval_of_the_plain_comparison():
    random, x, _, noise = confounded(800)
    t = random.random(800) < 0.5
    m = t * (1 + 2 * x) + random.normal(size=800) / 4
    frame = {"x": x, "t": t, "m": m, "y": m + noise / 4}
    through, plain = (fit(graph, frame).effect("t", "y") for graph in ("{x, t} -> m -> y", "{x, t} -> y"))
    assert through.method == "sample"
    assert agrees(through, 1 + 2 * x.mean(), widest=0.1)
    assert error_of(through) == pytest.approx(error_of(plain), rel=0.12)
