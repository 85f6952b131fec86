"""Effects in all their forms, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import butfor as bf

x, y, age = bf.variables("x y age")
RANDOM = np.random.default_rng(0)
SLOPES = RANDOM.normal(1, 0.2, 400)
ROWS = pd.DataFrame({"age": RANDOM.normal(size=60), "arm": np.arange(60) % 2, "x": RANDOM.integers(0, 2, 60)})
AGES = ROWS.age.to_numpy()
RISKS = [special.expit(dose * SLOPES[:, None] * (1 + ROWS.arm.to_numpy()) + AGES) for dose in (0, 1)]


@bf.model
def confounded():
    z = bf.sample("z", bf.Bernoulli(0.5))
    x = bf.sample("x", bf.Bernoulli(0.8 if z else 0.2))
    bf.sample("y", bf.Bernoulli(0.1 + 0.2 * x + 0.1 * z + 0.4 * x * z))


@bf.model
def mediated():
    x = bf.sample("x", bf.Normal(0, 1))
    first, second = bf.sample("m1", bf.Normal(2 * x, 1)), bf.sample("m2", bf.Normal(3 * x, 1))
    bf.sample("y", bf.Normal(x + first + 2 * second + x * first, 1))


@bf.model
def risk():
    slope, age, arm = bf.parameter("slope", bf.Normal(0, 1)), bf.covariate("age"), bf.covariate("arm")
    x = bf.sample("x", bf.Bernoulli(logits=slope * age))
    bf.sample("y", bf.Bernoulli(logits=x * slope * (1 + arm) + age))
    bf.sample("cost", bf.LogNormal(slope * arm, 0.5))


@pytest.fixture
def fitted(with_draws):
    return with_draws(risk, ROWS, slope=SLOPES)


def assert_over_draws(estimate, by_draw):
    assert estimate.value == pytest.approx(by_draw.mean(axis=0))
    assert np.array(estimate.interval()) == pytest.approx(np.quantile(by_draw, [0.025, 0.975], axis=0))
    assert estimate.stderr == pytest.approx(by_draw.std(axis=0) / np.sqrt(len(by_draw)), rel=0.4, abs=1e-12)


def test_everyone_the_treated_subgroups_and_a_ratio_exactly():
    assert confounded.effect(x, y).exact and confounded.effect(x, y).value == pytest.approx(0.4)
    assert confounded.given(x=1).effect(x, y).value == pytest.approx(0.2 + 0.4 * 0.8)
    assert confounded.effect(x, y, by="z").value == pytest.approx([0.2, 0.6])
    assert confounded.effect(x, y, by=x)[0].value == pytest.approx(0.2 + 0.4 * 0.2)
    assert confounded.effect(x, y, scale="ratio").value == pytest.approx(0.55 / 0.15)
    assert np.isnan(confounded.given(z=1).effect(x, y, by="z")[0].value)


def test_a_sampled_ratio_knows_its_error():
    found = mediated.effect(x, y, (1, 2), scale="ratio", method="sample")
    assert abs(found.value - 26 / 11) < 4 * found.stderr < 0.01


@pytest.mark.parametrize(("through", "parts"), [(["m1", "m2"], [11, 1, 10]), ("m2", [11, 5, 6])])
def test_natural_parts_add_up(through, parts):
    found = mediated.effect(x, y, (0, 1), through=through)
    assert (np.abs(found.value - parts) <= 4 * found.stderr + 1e-9).all()
    assert list(found.to_pandas().index) == ["total", "direct", "indirect"]


def test_each_row_has_its_own_effect():
    found = mediated.units({"x": [0.0, 1.0], "m1": [0.5, 1.0], "m2": 0.0, "y": 1.0}).effect(x, y, (0, 1), through="m1")
    assert found.exact and found.value == pytest.approx(np.array([[11.5, 7.5, 4], [10, 6, 4]]))
    assert found[:, "direct"].average().value == pytest.approx(6.75)


def test_a_fitted_effect_over_everyone_the_treated_and_subgroups(fitted, over_everyone):
    gains, chances = RISKS[1] - RISKS[0], special.expit(np.outer(SLOPES, AGES))
    over_everyone(fitted.effect(x, y), gains)
    over_everyone(fitted.given(x=1).effect(x, y), gains, chances)
    over_everyone(fitted.effect(x, y, by=x)[1], gains, chances)
    for arm in (0, 1):
        over_everyone(fitted.effect(x, y, by="arm")[arm], gains[:, arm::2])
    over_everyone(fitted.effect(x, y, by=age > 0)[True], gains[:, AGES > 0])
    assert_over_draws(fitted.units(ROWS).effect(x, y), gains)
    assert_over_draws(fitted.units(ROWS).effect(x, y, by=x)[1], gains[:, ROWS.x == 1].mean(axis=1))


def test_a_ratio_has_the_interval_of_its_draws(fitted, over_everyone):
    ratios = RISKS[1].mean(axis=1) / RISKS[0].mean(axis=1)
    over_everyone(fitted.effect(x, y, scale="ratio"), RISKS[1] / RISKS[0], RISKS[0])
    assert_over_draws(fitted.units(ROWS).effect(x, y, scale="ratio"), ratios)


def test_doses_and_a_covariate_as_the_treatment(fitted):
    doses = np.array([0, 0.5, 1, 2])
    curve = np.exp(np.outer(SLOPES, doses) + 0.5**2 / 2)
    assert_over_draws(fitted.effect("arm", "cost", doses=doses), curve)
    assert_over_draws(fitted.effect("arm", "cost", (0, doses)), curve - curve[:, :1])
    assert_over_draws(fitted.effect("arm", "cost"), curve[:, 2] - curve[:, 0])
    assert "95% interval" in repr(fitted.effect("arm", "cost"))


def test_pictures_show_the_numbers(fitted):
    curve = fitted.effect("arm", "cost", doses=[0, 1, 2, 3])
    panel = curve.plot().axes[0]
    assert panel.lines[0].get_ydata() == pytest.approx(curve.value)
    assert panel.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(curve.interval()[1].max())
    frame = ROWS.assign(cost=np.exp(AGES))
    many = fitted.units(frame).do(arm=0).mean("cost")
    assert np.array(many.plot().axes[0].collections[0].get_offsets()) == pytest.approx(np.c_[frame.cost, many.value])
    one = fitted.units(frame[1:2]).do(arm=0)
    assert one.draw(100, "cost").plot().axes[0].lines[0].get_xdata()[0] == frame.cost[1]
    assert frame.cost[1] in one.mean("cost").plot().axes[0].lines[1].get_xdata()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs two values"),
        ({"contrast": 1}, "not a pair"),
        ({"doses": []}, "not a range"),
        ({"doses": [0, 1], "contrast": (0, 1)}, "compares nothing"),
        ({"contrast": (0, 1), "scale": "logit"}, "not known"),
        ({"contrast": (0, 1), "scale": "ratio"}, "divides by a mean that is zero"),
        ({"contrast": (0, 1), "through": "y"}, "not a mediator"),
        ({"contrast": (0, 1), "through": "m3"}, "no variable 'm3'"),
        ({"contrast": (0, 1), "by": "m1"}, "continuous"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(bf.ButforError, match=message):
        mediated.effect(x, y, **arguments)
