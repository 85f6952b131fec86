import json

import numpy as np
import pytest
from scipy.special import expit

import butfor as bf


@bf.model
def clinic():
    slope, age, dose = bf.parameter("slope", bf.Normal(0, 1)), bf.covariate("age"), bf.covariate("dose")
    bf.sample("pressure", bf.Normal(bf.define("expected", slope * age + dose), 1))
    bf.sample("visits", bf.Poisson(np.exp(1 + age / 3)))
    bf.sample("ill", bf.Bernoulli(logits=age))
    bf.sample("ward", bf.Choice({"a": 1, "b": np.exp(age), "c": 2}))


def checked(random, count=800, **changes):
    age, dose, noise = random.normal(size=(3, count))
    scores = np.log([np.ones(count), np.exp(age), np.full(count, 2)]) + random.gumbel(size=(3, count))
    frame = {
        "age": age,
        "dose": dose,
        "pressure": age + dose + noise,
        "visits": random.poisson(np.exp(1 + age / 3)),
        "ill": random.random(count) < expit(age),
        "ward": np.array(["a", "b", "c"])[scores.argmax(axis=0)],
    }
    frame |= {name: change(frame, random) for name, change in changes.items()}
    return clinic.with_posterior({"slope": np.ones((1, 8))}, frame).check().mechanisms


def test_right_mechanisms_seldom_raise_an_alarm():
    random = np.random.default_rng(0)
    results = [checked(random, 150) for _ in range(15)]
    assert len(results[0]) == 4 and sum(not result.passed for result in results) <= 3


@pytest.mark.parametrize(
    ("name", "change", "aspect", "words"),
    [
        ("pressure", lambda f, r: f["pressure"] + 0.3 * (f["age"] ** 2 - 1), "curvature", "a curve in 'age'"),
        ("pressure", lambda f, r: f["pressure"] + 0.4 * f["age"] * f["dose"], "curvature", "an interaction of"),
        ("pressure", lambda f, r: f["pressure"] + r.normal(size=800), "spread", "1.4"),
        ("pressure", lambda f, r: f["age"] + f["dose"] + r.exponential(size=800) - 1, "calibration", "quantile"),
        ("visits", lambda f, r: f["visits"] * (r.random(800) < 0.85), "zeros", "are zero"),
        ("ill", lambda f, r: r.random(800) < expit(3 * f["age"]), "calibration", "predicted chance"),
        ("ward", lambda f, r: r.permutation(f["ward"]), "curvature", "a curve in 'age'"),
    ],
)
def test_each_misfit_is_named_for_its_variable_alone(name, change, aspect, words):
    result = checked(np.random.default_rng(1), **{name: change})
    assert [check.name for check in result.failures] == [name]
    assert words in {one.aspect: one.text for one in result[name].problems}[aspect]
    assert words in str(result) and words in json.dumps(result.to_dict(), allow_nan=False)


@bf.model
def awkward():
    slope = bf.parameter("slope", bf.Normal(0, 1))
    genes, frailty = bf.sample("genes", bf.Normal(0, 1), shape=(2,)), bf.sample("frailty", bf.Normal(0, 1))
    treated = bf.sample("treated", bf.Bernoulli(logits=frailty + genes[0]))
    dose = bf.sample("dose", bf.LogNormal(bf.sample("whim", bf.Normal(0, 1)), 0.3)) if treated else 0.0
    days = bf.sample("days", bf.Normal(frailty + slope * dose, 1))
    bf.define("long", days > 1)
    bf.sample("scores", bf.Normal(days, 1), shape=(2,))


def test_arrays_branches_and_latent_variables_are_checked_or_named():
    names = ["genes", "treated", "dose", "days", "long", "scores"]
    frame = awkward.do(slope=1).draw(400, *names).to_pandas()
    fitted = awkward.with_posterior({"slope": np.ones((1, 8))}, frame)
    checks = fitted.check("treated")
    assert checks.passed and [check.name for check in checks.mechanisms] == ["dose"]
    assert "arrays: 'genes', 'scores'" in str(checks) and "another column: 'treated', 'days'" in str(checks)
    few = {"samples": 256}
    for outcome, has_crude in (("days", True), ("long", True), ("scores", False), ("frailty", False)):
        effect = fitted.effect("treated", outcome, **few)
        assert (effect.crude is not None, effect.sensitivity) == (has_crude, None) and "treated" in str(effect)
    for effect in (fitted.effect(name, "days", (0, 1), **few) for name in ("slope", "frailty", "genes")):
        assert (effect.crude, effect.sensitivity, effect.overlap) == (None, None, None)


def test_rows_that_were_set_from_outside_are_not_held_against_the_model():
    @bf.model
    def trial():
        x = bf.sample("x", bf.Normal(0, 1))
        bf.sample("y", bf.Normal(bf.parameter("slope", bf.Normal(0, 1)) * x, 1))

    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    x[:150] = 5
    checks = trial.fit({"x": x, "y": x + noise}, intervened={"x": x == 5}, chains=1, draws=100).check()
    assert checks.passed and checks.mechanisms["x"].rows == 250 and "150 rows" in str(checks)


def test_what_cannot_be_checked_is_refused():
    fitted = clinic.with_posterior({"slope": np.ones((1, 8))}, {"age": [1.0, 2.0], "dose": [0, 1], "pressure": [1, 2]})
    assert "fewer than 20" in str(fitted.check("dose"))
    for ask, message in [
        (clinic.check, "needs a fitted model"),
        (clinic.with_posterior({"slope": np.ones((1, 8))}).check, "no rows"),
        (fitted.do(dose=1).check, "not gathered under"),
        (fitted.given(dose=1).check, "no treatment is named"),
        (lambda: fitted.check("dos"), "Did you mean 'dose'"),
        (lambda: fitted.check("ill"), "no column"),
    ]:
        with pytest.raises(bf.ButforError, match=message):
            ask()
