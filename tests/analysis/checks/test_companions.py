import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import butfor as bf

z, x = bf.variables("z x")


@bf.model
def line(states=None):
    slope, dose = bf.parameter("slope", bf.Normal(0, 1)), bf.covariate("x", states=states)
    dose = dose == states[-1] if states else dose
    bf.sample("y", bf.Normal(slope * dose + bf.covariate("z") + 0.1 * bf.covariate("sex"), 1))
    bf.sample("ill", bf.Bernoulli(0.1 + 0.2 * slope * (dose > 0)))


def fitted(assign, count=3000, states=None):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"z": random.normal(size=count), "sex": random.integers(2, size=count)})
    frame["x"] = assign(frame, random)
    dose = frame.x == states[-1] if states else frame.x
    frame["y"], frame["ill"] = dose + frame.z + random.normal(size=count), random.random(count) < 0.1 + 0.2 * (dose > 0)
    return line(states).with_posterior({"slope": np.linspace(0.8, 1.2, 201)[None]}, frame), frame


def coin(strength, shift=0.0):
    return lambda frame, random: (random.random(len(frame)) < expit(strength * frame.z + shift)).astype(int)


def left(frame, name, given):
    design = np.column_stack([np.ones(len(frame)), frame[given]])
    return frame[name] - design @ np.linalg.lstsq(design, frame[name])[0]


def test_an_effect_that_the_graph_rules_out_is_said_to_be_assumed():
    model, _ = fitted(coin(1), 200)
    effect = model.effect("ill", "y")
    assert float(effect) == 0 and "assumes that there is no effect" in str(effect) and effect.sensitivity is None
    assert "assumes" not in str(model.effect("x", "y"))


def test_rows_with_no_outcome_are_no_counterparts():
    model, frame = fitted(coin(0.5), 1000)
    lost = frame.assign(y=frame.y.mask((frame.x == 1) & (frame.z > 0)))
    incomplete = line().with_posterior({"slope": np.ones((1, 8))}, lost)
    assert incomplete.effect("x", "y").overlap.poor and incomplete.check("x", "y").overlap.poor
    assert not model.effect("x", "y").overlap.poor and not incomplete.effect("x", "ill").overlap.poor


def test_a_ratios_sensitivity_says_that_it_moves_a_difference():
    model, _ = fitted(coin(1), 500)
    assert "move the difference in means" in str(model.effect("x", bf.variable("y") + 9, scale="ratio"))


@pytest.mark.slow
def test_the_crude_comparison_is_welchs_or_the_lines():
    model, frame = fitted(coin(1))
    crude, arms = model.effect("x", "y").crude, [frame.y[frame.x == arm] for arm in (1, 0)]
    assert crude.value == pytest.approx(arms[0].mean() - arms[1].mean())
    assert (crude.low, crude.high) == pytest.approx(stats.ttest_ind(*arms, equal_var=False).confidence_interval(), 1e-4)
    women = frame[frame.sex == 1].groupby("x").ill.mean()
    assert model.effect("x", "ill", by="sex", scale="ratio")[1].crude.value == pytest.approx(women[1] / women[0])
    model, frame = fitted(lambda frame, random: frame.z + random.normal(size=len(frame)))
    slope = np.polyfit(frame.x, frame.y, 1)[0]
    assert model.effect("x", "y", (0, [1, 3]))[3].crude.value == pytest.approx(3 * slope)


def test_sensitivity_has_its_closed_forms():
    model, frame = fitted(coin(0.5))
    found = model.effect("x", "y").sensitivity
    f = left(frame, "x", ["z", "sex"]).std() / left(frame, "y", ["x", "z", "sex"]).std()  # for an effect of 1
    assert found.robustness == pytest.approx((np.sqrt(f**4 + 4 * f**2) - f**2) / 2, rel=0.01)
    reach = found.robustness_interval
    assert reach / np.sqrt(1 - reach) == pytest.approx(0.81 * f, rel=0.01)
    # Leaving z out moves the least-squares slope by the bias that its two partial R² imply.
    name, of_treatment, of_outcome, _ = found.yardstick
    doses = [left(frame, "x", given) for given in (["sex"], ["z", "sex"])]
    without, adjusted = (dose @ frame.y / (dose @ dose) for dose in doses)
    scale = left(frame, "y", ["x", "sex"]).std() / doses[0].std()
    bias = scale * np.sqrt(of_outcome * of_treatment / (1 - of_treatment))
    assert name == "z" and bias == pytest.approx(without - adjusted, rel=0.03) and found.e_value is None
    for scale in ("difference", "ratio"):
        risky = model.effect("x", "ill", scale=scale).sensitivity
        assert (risky.e_value, risky.e_value_interval) == pytest.approx([r + np.sqrt(r * (r - 1)) for r in (3, 2.62)])


@pytest.mark.parametrize("assign", [coin(0), coin(0, -3.2), coin(1), lambda f, r: f.z / 2 + r.normal(size=len(f))])
@pytest.mark.parametrize("count", [300, 3000])
def test_fair_overlap_raises_no_alarm_however_rare_the_treatment(assign, count):
    effect = fitted(assign, count)[0].effect("x", "y", (0, 1))
    assert not effect.overlap.poor and not effect.notes and "overlap" not in str(effect)


def test_one_treated_row_is_no_arm():
    effect = fitted(lambda frame, random: (frame.index == 3).astype(int), 100)[0].effect("x", "y")
    assert effect.crude is None and "only 1 row with x = 1" in effect.notes[0]


def test_the_unmatched_share_is_that_of_the_true_propensity():
    model, _ = fitted(coin(4), 12_000)
    effect = model.effect("x", "y")
    expected = stats.norm.cdf(np.log(0.025 / 0.975) / 4)
    assert [arm.unmatched for arm in effect.overlap.arms] == pytest.approx([expected] * 2, abs=0.03)
    for copy in (effect, pickle.loads(pickle.dumps(effect))):
        assert "Poor overlap" in str(copy) and "Poor overlap" in copy.notes[0]
    assert json.loads(json.dumps(effect.to_dict(), allow_nan=False))["overlap"]["poor"]


@pytest.mark.slow
def test_overlap_is_for_those_who_are_asked_about():
    model, frame = fitted(lambda f, random: ((f.sex == 1) & (random.random(len(f)) < 0.5)).astype(int))

    def is_poor(told):
        return told.effect("x", "y").overlap.poor

    assert is_poor(model) and is_poor(model.given(x=0)) and is_poor(model.given(sex=0)) and is_poor(model.units(frame))
    assert not any(map(is_poor, (model.given(x=1), model.given(sex=1), model.units(frame[frame.sex == 1]))))
    assert model.check("x").overlap.poor and not model.given(x=1).check("x", "y").overlap.poor
    by_sex = model.effect("x", "y", by="sex")
    assert "no complete row with x = 1 to compare the rows with sex == 0" in str(by_sex) and not by_sex[1].notes
    assert model.units(frame).effect("x", "y").average().crude.rows == 3000


def test_labels_and_doses_have_overlap_too():
    def assign(frame, random):
        return np.where(frame.z > 0.8, "surgery", random.choice(["none", "pill"], len(frame)))

    model, _ = fitted(assign, states=["none", "pill", "surgery"])
    assert not model.given(z < 0.5).effect("x", "y", ("none", "pill")).overlap.poor
    assert "x = surgery" in model.effect("x", "y", ("none", "surgery")).notes[0]
    model, _ = fitted(lambda frame, random: frame.z + random.normal(size=len(frame)) / 5)
    assert model.effect("x", "y", (-1, 1)).overlap.poor and model.check("x").overlap.poor
    assert not model.given(z=0.1, sex=1).effect("x", "y", (0, 0.2)).overlap.poor
    model, _ = fitted(lambda frame, random: random.normal(size=len(frame)))
    assert "no complete row with x near 9" in model.effect("x", "y", doses=[0, 1, 9]).notes[0]


def test_what_the_rows_cannot_mirror_has_no_crude_comparison():
    model, _ = fitted(coin(1), 200)
    for effect in (
        model.effect("x", "y", (x, x + 1)),
        model.do(sex=1).effect("x", "y"),
        model.given(ill=1).effect("x", "y"),
        model.effect("x", "y", by="sex"),
    ):
        assert (effect.crude, effect.sensitivity) == (None, None) and "crude" not in str(effect)
