"""Questions under a posterior, against the same sums done by hand over its draws."""

import pickle
import tracemalloc

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import butfor as bf
from butfor.inference.planning import closed_forms

x, y, u, age, treated, slope = bf.variables("x y u age treated slope")
RANDOM = np.random.default_rng(0)
SLOPES, SCALES, BIASES = RANDOM.normal(2, 0.3, 800), RANDOM.uniform(0.5, 1.5, 800), RANDOM.normal(0, 1, 800)
ROWS = pd.DataFrame({"age": RANDOM.normal(0, 1, 50), "sex": np.arange(50) % 2, "treated": RANDOM.integers(0, 2, 50)})
ROWS["y"] = RANDOM.normal(2 * ROWS.treated * ROWS.age, 1)
AGES = ROWS.age.to_numpy()


@bf.model
def trial():
    slope, scale = bf.parameter("slope", bf.Normal(0, 5)), bf.parameter("scale", bf.HalfNormal(2))
    bias = bf.parameter("bias", bf.Normal(0, 1))
    age, sex = bf.covariate("age"), bf.covariate("sex")
    treated = bf.sample("treated", bf.Bernoulli(logits=bias + age))
    bf.sample("y", bf.Normal(slope * treated * age + sex, scale))
    bf.sample("cured", bf.Bernoulli(logits=slope * treated - age))


@bf.model
def measured():
    slope, scale = bf.parameter("slope", bf.Normal(0, 5)), bf.parameter("scale", bf.HalfNormal(2))
    bf.sample("y", bf.Normal(slope * bf.sample("u", bf.Normal(0, 1)), scale))


@pytest.fixture
def fitted(with_draws):
    return with_draws(trial, ROWS, slope=SLOPES, scale=SCALES, bias=BIASES)


def assert_over_draws(estimate, by_draw):
    assert estimate.value == pytest.approx(by_draw.mean(axis=0))
    assert np.array(estimate.interval(0.9)) == pytest.approx(np.quantile(by_draw, [0.05, 0.95], axis=0))
    batches = by_draw.reshape(32, -1, *by_draw.shape[1:]).mean(axis=1)
    assert estimate.stderr == pytest.approx(batches.std(axis=0, ddof=3) / np.sqrt(32), abs=1e-12)


def test_linear_rows_and_their_average_share_the_draws(fitted):
    found = fitted.units(ROWS).do(treated=0).mean(y)
    by_draw = ROWS.y.to_numpy() - np.outer(SLOPES, ROWS.treated * ROWS.age)
    assert_over_draws(found, by_draw)
    assert_over_draws(found.average(), by_draw.mean(axis=1))
    assert_over_draws(found[7], by_draw[:, 7])
    assert list(found.to_pandas(0.9)) == ["value", "low", "high", "sd", "stderr"]
    assert pickle.loads(pickle.dumps(found)).value == pytest.approx(found.value)


def test_a_binary_outcome_keeps_its_noise_under_each_draw(fitted):
    frame = ROWS.assign(treated=1, cured=np.arange(50) % 2)
    found = fitted.units(frame).do(treated=0).prob("cured")
    by_draw = frame.cured.to_numpy() * special.expit(-AGES) / special.expit(SLOPES[:, None] - AGES)
    assert_over_draws(found, by_draw)
    assert_over_draws(found.average(), by_draw.mean(axis=1))
    assert "keep their quantile" in found.notes[0]


def test_hidden_finite_variables_are_summed_out_under_each_draw(with_draws):
    @bf.model
    def town():
        lift = bf.parameter("lift", bf.Uniform(0, 0.3))
        weather = bf.sample("weather", bf.Choice({"sun": 5, "cloud": 3, "rain": 2}))
        x = bf.sample("x", bf.Bernoulli(0.2 if weather == "rain" else 0.4 + lift))
        mood = bf.sample("mood", bf.Choice({"low": 3 - 2 * x, "flat": 1 + lift, "high": 3 if weather == "sun" else 1}))
        count = bf.sample("count", bf.Binomial(2, 0.3 + lift * x))
        bf.sample("y", bf.Bernoulli(0.1 + lift * count + (0.2 if mood == "high" else 0)))

    lifts = np.array([0.05, 0.1, 0.2, 0.3])
    seen = {"weather": "sun", "x": 1, "mood": "high", "count": 1, "y": 1}
    rows = [
        {name: value for name, value in seen.items() if name not in gaps}
        for gaps in ([], ["mood"], ["x", "count"], ["weather", "y"])
    ]
    found = with_draws(town, lift=lifts).units(rows).do(x=1 - x).table("mood", y)
    expected = [[town.do(lift=lift).given(row).do(x=1 - x).table("mood", y).values for row in rows] for lift in lifts]
    assert found.method == "posterior" and found.values == pytest.approx(np.mean(expected, axis=0))
    assert found.interval(0.5)[1] == pytest.approx(np.quantile(expected, 0.75, axis=0))
    assert found["low", 1].average().interval(0.5)[0] == pytest.approx(
        np.quantile(np.mean(expected, axis=1)[:, 0, 1], 0.25)
    )


def test_covariates_come_from_the_training_rows_together(fitted, over_everyone):
    chances = special.expit(BIASES[:, None] + AGES)
    over_everyone(fitted.prob(treated), chances)
    over_everyone(fitted.given(sex=1).prob(treated), chances[:, 1::2])
    over_everyone(fitted.given(treated=1).mean(age), AGES, chances)
    assert_over_draws(fitted.given(age=0.123).prob(treated), special.expit(BIASES + 0.123))
    assert fitted.table(treated, by="sex")[1, 0] == pytest.approx(chances[:, ::2].mean())
    drawn = fitted.draw(500, age, "sex")
    assert set(zip(drawn["age"], drawn["sex"], strict=True)) <= set(zip(AGES, ROWS.sex, strict=True))
    sampled = fitted.given(treated=1).mean(age, method="sample")
    assert abs(sampled.value - (chances @ AGES / chances.sum(axis=1)).mean()) < 4 * sampled.stderr
    with pytest.raises(bf.ButforError, match="No training row agrees with the evidence on 'sex'"):
        fitted.given(sex=0.5).mean(y)


def test_evidence_does_not_move_the_parameters(with_draws):
    fitted = with_draws(measured, slope=SLOPES, scale=SCALES)
    by_draw = SLOPES * 3 / (SLOPES**2 + SCALES**2)
    found = fitted.given(y=3).mean(u)
    assert abs(found.value - by_draw.mean()) < 4 * found.stderr < 0.04
    assert found.interval() == pytest.approx(np.quantile(by_draw, [0.025, 0.975]), abs=0.005)
    assert fitted.prob(slope > 0).value == 1 and fitted.prob(slope > 0).stderr >= 1 / 800
    assert fitted.given(y=3).mean(slope).value == pytest.approx(SLOPES.mean())
    drawn = fitted.given(y=3).draw(800, u, slope, "scale")
    assert np.sort(drawn[slope]) == pytest.approx(np.sort(SLOPES))
    total = drawn[slope] ** 2 + drawn["scale"] ** 2
    assert stats.kstest((drawn[u] - drawn[slope] * 3 / total) * np.sqrt(total) / drawn["scale"], "norm").pvalue > 0.001


def test_the_noise_of_sampling_does_not_widen_an_interval(with_draws):
    slopes, seen = 1 + 0.002 * BIASES, np.linspace(0, 2, 20)
    found = with_draws(measured, slope=slopes * 2, scale=np.ones(800)).units({"y": seen}).mean(u, samples=2**15)
    by_draw = 2 * slopes * seen.mean() / (4 * slopes**2 + 1)
    low, high = found.average().interval()
    assert high - low == pytest.approx(np.ptp(np.quantile(by_draw, [0.025, 0.975])), rel=0.03)
    assert abs(found.average().value - by_draw.mean()) < 4 * found.average().stderr


def test_the_error_of_a_sticky_chain_is_not_understated(with_draws):
    sticky = with_draws(measured, slope=np.repeat(SLOPES[:32], 25), scale=SCALES).mean(slope)
    assert sticky.stderr == pytest.approx(SLOPES[:32].std(ddof=3) / np.sqrt(32))


def test_a_group_keeps_its_own_deviation_when_the_population_is_changed(with_draws):
    @bf.model
    def schools():
        centre, spread = bf.parameter("centre", bf.Normal(0, 5)), bf.parameter("spread", bf.HalfNormal(5))
        effects = bf.parameter("effects", bf.Normal(centre, spread), shape=2)
        bf.sample("y", bf.Normal(effects[bf.covariate("school", states=[0, 1])], 1))

    effects = np.stack([SLOPES, BIASES], axis=1)
    units = with_draws(schools, centre=BIASES / 2, spread=SCALES, effects=effects).units({"school": [1, 0]})
    assert_over_draws(units.mean(y), effects[:, ::-1])
    assert_over_draws(units.do(centre=0).mean(y), effects[:, ::-1] - BIASES[:, None] / 2)


def test_parameters_fixed_by_do_need_no_fit():
    found = trial.do(slope=2, scale=1, bias=0).units(ROWS).do(treated=1).mean(y)
    assert found.exact and found.value == pytest.approx(ROWS.y + 2 * (1 - ROWS.treated) * ROWS.age)
    with pytest.raises(bf.ButforError, match="`fit`"):
        trial.units(ROWS).mean(y)


def test_memory_does_not_grow_with_rows_times_draws(fitted, monkeypatch):
    monkeypatch.setattr(closed_forms, "MOST_BY_DEFAULT", 1 << 20)
    frame = pd.concat([ROWS] * 600)
    tracemalloc.start()
    linear, curved = fitted.units(frame).do(treated=0).mean(y), fitted.units(frame).prob("cured")
    linear.average().interval(), curved.average().interval()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(frame) * len(SLOPES) * 8 / 5
    assert (linear.samples, curved.samples) == (800, 256) and "only 256 samples" in curved.notes[-1]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fitted: fitted.given(slope > 2).mean(y), "only `fit` moves"),
        (lambda fitted: fitted.mean(y, method="exact"), "no exact answer"),
        (lambda fitted: fitted.mean(y, atol=1e-9), "fit with more draws"),
        (lambda fitted: fitted.mean(y).interval(95), "level"),
        (lambda fitted: fitted.units(ROWS).table(y), "continuous"),
    ],
)
def test_refusals(fitted, ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask(fitted)


def test_an_answer_is_named_for_its_question(fitted):
    assert fitted.mean(y.do(treated=1)).name == "mean(y.do(treated=1))"
    assert fitted.units(ROWS).mean(y).average().name == "average of mean(y)"


def test_an_event_that_few_draws_allow_is_found_under_evidence(with_draws):
    @bf.model
    def robust():
        level = bf.sample("u", bf.Logistic(0, 1))
        bf.sample("y", bf.Logistic(level, 1))
        bf.define("high", level + bf.parameter("shift", bf.Normal(0, 1)) > 50)

    for place in (1, 333, 998):
        found = with_draws(robust, shift=100.0 * (np.arange(1000) == place)).given(y=0.0).prob("high")
        assert found.value == pytest.approx(0.001, rel=0.01)


def test_a_question_with_a_function_in_it_pickles_after_it_has_been_asked(fitted):
    quantity = np.tanh(y)
    expected = fitted.mean(quantity)
    assert fitted.mean(cloudpickle.loads(cloudpickle.dumps(quantity))) == expected
