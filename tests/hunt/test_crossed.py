"""Features in pairs, each against an answer that is worked out another way."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

import butfor as bf

x, y, z = bf.variables("x y z")


def near(estimate, expected):
    return np.all(np.abs(estimate.value - np.asarray(expected)) <= 1e-6 + 5 * estimate.stderr)


# Rows with paths


def walk(length):
    @bf.model
    def model():
        drift = bf.parameter("drift", bf.Normal(0, 1))

        def step(t, state):
            return {"x": 0.5 * state["x"] + drift + bf.sample("shock", bf.Normal(0, 1))}

        bf.steps("m", step, initial={"x": bf.covariate("start")}, length=length)

    return model


@pytest.mark.parametrize("length", [4, 30])
def test_rows_with_paths_keep_their_own_shocks(length):
    paths = np.random.default_rng(0).normal(size=(3, length + 1))
    seen = paths.copy()
    seen[1, -1] = np.nan
    rows = (
        walk(length).with_posterior({"drift": [[0.0, 1.0, 1.0, 0.0] * 32]}).units({"start": paths[:, 0], "m.x": seen})
    )
    expected = paths.copy()
    expected[1, -1] = 0.5 * paths[1, -2] + 0.5
    expected[:, 2:] += (3 - paths[:, 2:3]) * 0.5 ** np.arange(length - 1)
    assert near(rows.do(bf.at(2, {"m.x": 3})).mean("m.x"), expected)


def test_rows_drive_an_equation():
    @bf.model
    def decay():
        rate = bf.sample("rate", bf.LogNormal(0, 1))
        path = bf.ode("o", lambda t, s: {"x": -rate * s["x"]}, initial={"x": bf.covariate("dose")}, times=[0, 1, 2])
        bf.sample("y", bf.Normal(path["x"][2], 1))

    rates, doses, seen = np.array([0.5, 1.0]), np.array([2.0, 3.0]), np.array([1.0, 0.0])
    rows = decay.units({"rate": rates, "dose": doses, "y": seen})
    found = rows.do(bf.at(1, {"o.x": bf.variable("o.x") + 1})).mean(y)
    assert found.value == pytest.approx(seen + np.exp(-rates), abs=1e-5)


@pytest.mark.parametrize("length", [3, 30])
def test_holding_a_path_leaves_alone_the_steps_that_it_did_not_reach(length):
    @bf.model
    def visits():
        def step(t, state):
            comes = bf.define("comes", t != 1)
            return {"paid": state["paid"] + (bf.sample("fee", bf.Normal(2, 1)) if comes else 0.0)}

        bf.steps("m", step, initial={"paid": 0.0}, length=length)

    fee, fees = bf.variable("m.fee"), [5.0, None, *[5.0] * (length - 2)]
    held = visits.given({"m.fee": fees}).do({"m.comes": True, "m.fee": fee.actual})
    assert near(held.mean(bf.variable("m.paid")[-1]), 5 * (length - 1) + 2)
    assert near(visits.do({fee: fee.do({"m.comes": False})}).mean(fee[0]), 2)
    assert visits.prob(fee[1].exists).value == 0
    with pytest.raises(bf.ButforError, match="no value"):
        visits.prob(fee[1] > 2)


# A question inside a step


@bf.model
def weather():
    rain = bf.sample("rain", bf.Bernoulli(0.3))
    bf.sample("cloud", bf.Bernoulli(0.9 if rain else 0.2))


@bf.model
def umbrella(length):
    def step(t, state):
        cloud = bf.sample("cloud", bf.Bernoulli(0.5))
        belief = weather.given(cloud=cloud).prob("rain")
        return {"taken": state["taken"] + bf.sample("takes", bf.Bernoulli(belief))}

    bf.define("y", bf.steps("day", step, initial={"taken": 0}, length=length)["taken"][-1])


@pytest.mark.parametrize("length", [3, 150])
def test_a_question_inside_a_step(length):
    beliefs = 0.03 / 0.59, 0.27 / 0.41
    assert near(umbrella(length).mean(y), length * np.mean(beliefs))
    seen = umbrella(length).given({"day.cloud": [0] * length, "day.takes": [0] * length})
    assert near(seen.do({"day.cloud": 1}).mean(y), length * (beliefs[1] - beliefs[0]) / (1 - beliefs[0]))


def test_a_question_inside_a_step_with_a_continuous_state():
    @bf.model
    def coin(chance):
        bf.sample("x", bf.Bernoulli(0.8 if bf.sample("z", bf.Bernoulli(chance)) else 0.4))

    @bf.model
    def learner():
        def step(t, state):
            return {"belief": coin(state["belief"]).given(x=1).prob(z)}

        bf.steps("m", step, initial={"belief": bf.covariate("prior")}, length=30)

    odds = np.array([[0.25], [1.0]]) * 2.0 ** np.arange(31)
    assert learner.units({"prior": [0.2, 0.5]}).mean("m.belief").value == pytest.approx(odds / (1 + odds))


# scikit-learn as a mechanism

LINE = LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [1, 3, 0])  # 1 + 2 x - z
TREE = DecisionTreeClassifier().fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "no", "no", "yes"])


@bf.model
def scored():
    bias = bf.parameter("bias", bf.Normal(0, 10))
    x, z = bf.sample("x", bf.Bernoulli(0.6)), bf.sample("z", bf.Bernoulli(0.3))
    bf.define("loan", bf.external(TREE.predict, [x, z], states=["no", "yes"], vectorized=True))
    bf.sample("y", bf.Normal(bias + bf.external(LINE.predict, [x, z], vectorized=True), 1))


def test_scikit_learn_under_interventions_and_in_rows():
    model = scored.do(bias=0)
    assert model.do(x=1).table("loan")["yes"] == pytest.approx(0.3)
    assert near(model.given(x=0, y=0.25).do(x=1).mean(y), 2.25)
    rows = model.units({"x": [0, 1, 1], "z": [1, None, None], "loan": [None, "no", "yes"], "y": [0.5, 2.0, 1.0]})
    assert near(rows.do(x=1, z=1).mean(y), [2.5, 1.0, 1.0])


def test_scikit_learn_is_explained():
    seen, granted = scored.do(bias=0).given(x=1, z=1), bf.variable("loan") == "yes"
    assert seen.explain(granted, ["x", "z"]).score("x").value == pytest.approx(1)
    assert [one.cause for one in seen.actual_causes(granted, ["x", "z"], [])] == [{"x": 1}, {"z": 1}]


def test_scikit_learn_in_a_fit():
    frame = pd.DataFrame({"x": [0, 1, 1, 0] * 5, "z": [0, 0, 1, 1] * 5, "y": np.linspace(0, 6, 20)})
    residuals = frame.y - (1 + 2 * frame.x - frame.z)
    assert near(scored.fit(frame, chains=2, draws=400).mean("bias"), residuals.sum() / (20 + 0.01))


# Selectors on scoped arrays


@bf.model
def trial():
    total = 0.0
    for arm, level in (("left", 1.0), ("right", 2.0)):
        with bf.scope("arm"), bf.scope(arm):
            doses = bf.sample("dose", bf.Normal(level, 1), shape=3)
            total += doses.sum() + bf.sample("skips", bf.Bernoulli(0.5), shape=(2, 2)).sum()
    bf.define("y", total)


def test_selectors_on_scoped_arrays():
    assert near(trial.do(bf.select("arm.*.dose").to([1, 2, 4])).mean(y), 14 + 4)
    assert near(trial.do(bf.select("*.left.*", law=bf.Bernoulli).to(1)).mean(y), 9 + 4 + 2)
    drawn = trial.do(bf.select("*.dose").to(bf.Normal(0, 1)), bf.select("*.skips").to(0))
    assert near(drawn.mean(y * y), 6)  # a draw for each element of each array
    rows = trial.units({"arm.left.dose": [[1, 1, 1], [0, 0, 5]], "y": [10.5, 20.5]})
    assert near(rows.do(bf.select("arm.left.d*").to(0)).mean(y), [7.5, 15.5])
    with pytest.raises(bf.ButforError, match="shape"):
        trial.do(bf.select("arm.*").to([1, 0, 1]))


# Threads


def test_questions_from_several_threads_at_once():
    def inner():
        x = bf.sample("x", bf.Bernoulli(0.25))
        belief = weather.given(cloud=x).prob("rain")
        with bf.scope("deep"):
            bf.sample("z", bf.Bernoulli(belief))
        bf.sample("y", bf.Normal(2 * x + bf.parameter("shift", bf.Normal(0, 1)), 1))

    shared = bf.model(inner)  # not yet read

    def ask(number):
        model = bf.model(inner) if number % 3 == 0 else shared
        known = model.do(shift=number)
        odds = stats.norm.pdf(-1.5) / stats.norm.pdf(0.5) / 3
        questions = [
            lambda: near(known.do(x=1).prob("deep.z"), 0.27 / 0.41),
            lambda: near(known.given(y=number + 0.5).prob(x), odds / (1 + odds)),
            lambda: near(known.mean(y * y), (number + 0.5) ** 2 + 1.75),
            lambda: near(known.units({"x": [0, 1], "y": [number, 1.0]}).do(x=0).mean(y), [number, -1]),
            lambda: near(model.with_posterior({"shift": [[number] * 4]}).do(x=1).mean(y), number + 2),
        ]
        return [questions[(number + at) % 5]() for at in range(5)]

    with ThreadPoolExecutor(8) as pool:
        assert all(map(all, pool.map(ask, range(16))))
