"""What a model's function declares, and the structure that is read from it."""

import enum

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from modeling.capture.programs import imported

import butfor as bf

Size = enum.Enum("Size", "SMALL LARGE")


def edges(model):
    return {f"{parent}>{child}" for parent, child in model.graph.directed}


def mean(model, name):
    return pytest.approx(model.mean(name, method="exact").value)


@bf.model
def ward():
    potency = bf.parameter("potency", bf.Normal(0, 1))
    age = bf.covariate("age")
    severity = bf.sample("severity", bf.Choice({"mild": 3, "severe": 1}))
    treated = bf.sample("treated", bf.Bernoulli(0.8 if severity == "severe" else 0.3))
    dose = bf.sample("dose", bf.LogNormal(0, 0.25)) if treated else 0.0
    expected = bf.define("expected", 0.1 * age - potency * dose)
    bf.sample("days", bf.Normal(expected, 1))


def test_a_model_prints_its_equations():
    assert str(ward).splitlines() == [
        "model ward:",
        "  potency ~ Normal(0, 1)    (parameter)",
        "  age: covariate",
        "  severity ~ Choice(['mild', 'severe'], [3, 1])",
        "  treated ~ Bernoulli(0.8 if severity == 'severe' else 0.3)",
        "  dose ~ LogNormal(0, 0.25)    when treated",
        "  expected = 0.1 * age - potency * (dose if treated else 0)",
        "  days ~ Normal(expected, 1)",
    ]


@pytest.mark.parametrize(
    "expression",
    [
        "[4, 5, 7][k]", "[x, 2, 3 * x][k]", "v[k]", "v[1] - (x - 1)", "k // 2 + k % 3", "min(x, 1)", "max(x, k)",
        "abs(x) ** 3", "(x > 0) + (k != 0)", "x > 0 and k < 2", "k & 1", "round(x)", "int(x)", "(-2) ** k",
        "'up' if x > 0 else 'down'",
    ],
)  # fmt: skip
def test_an_equation_reads_as_it_was_written(expression, tmp_path):
    source = f"""
import butfor as bf
@bf.model
def model():
    k, x = bf.covariate("k", states=range(3)), bf.covariate("x")
    v = bf.covariate("v", shape=3)
    bf.define("y", {expression})
"""
    printed = str(imported(tmp_path / "printed.py", source).model).splitlines()[-1]
    assert printed.replace("(k & 1)", "k & 1") == f"  y = {expression}"


def test_parameters_and_covariates_are_set_by_interventions():
    assert ward.do(potency=2, age=40, treated=1, dose=0.5).mean("expected").value == pytest.approx(3)
    assert edges(ward) == {
        "severity>treated", "treated>dose", "treated>expected", "dose>expected", "age>expected", "expected>days",
    }  # fmt: skip


def test_no_parent_is_invented():
    @bf.model
    def model():
        a, b, c = (bf.sample(name, bf.Normal(0, 1)) for name in "abc")
        scale = 2
        if a > 0:
            scale = 2
            bf.sample("either", bf.Normal(b, 1))
        else:
            bf.sample("either", bf.Normal(b, 1))
        bf.sample("scaled", bf.Normal(c, scale))
        bf.define("picked", jnp.array([a, b, c])[1] + {"a": a, "c": c}["c"])

    assert edges(model) == {"b>either", "c>scaled", "b>picked", "c>picked"}


def test_separate_branches_that_cover_every_unit_make_one_plain_variable():
    @bf.model
    def model():
        x = bf.sample("x", bf.Normal(0, 1))
        word = bf.sample("word", bf.Choice(["a", "b", "c"]))
        if x > 0:
            bf.sample("y", bf.Normal(0, 1))
        if x <= 0:
            bf.sample("y", bf.Normal(0, 1))
        if word == "a":
            bf.define("z", 1)
        if word in ("b", "c"):
            bf.define("z", 1)

    assert edges(model) == set()


def test_one_name_in_exclusive_branches_has_one_noise_and_all_labels():
    @bf.model
    def model():
        if bf.sample("coin", bf.Bernoulli(0.25)):
            bf.sample("y", bf.Normal(10, 2))
            word = bf.sample("word", bf.Choice(["a", "b"]))
        else:
            bf.sample("y", bf.Exponential(1))
            word = bf.sample("word", bf.Choice({"c": 1, "b": 3}))
        bf.define("is_b", word == "b")

    assert set(model.states("word")) == {"a", "b", "c"}
    assert mean(model, "is_b") == 0.25 * 0.5 + 0.75 * 0.75
    same_quantile = scipy.stats.expon.ppf(scipy.stats.norm.cdf(1))
    assert model.given(coin=1, y=12).do(coin=0).mean("y").value == pytest.approx(same_quantile)


def test_a_check_concerns_only_the_variables_that_use_its_value():
    @bf.model
    def model():
        k = bf.sample("k", bf.Choice([0, 1, 2]))
        word = bf.sample("word", bf.Choice(["a", "b", "c"]))
        if k:
            late = 2 * k
        bf.define("bad", 1 / k + late + {"a": 1, "b": 2}[word] + max(range(k)))
        bf.define("good", k + 1)

    assert mean(model, "good") == 2
    assert mean(model.given(k=2, word="b"), "bad") == 0.5 + 4 + 2 + 1
    with pytest.raises(bf.ButforError, match="for some units"):
        model.mean("bad")


def test_uses_of_define_that_bypass_nothing():
    @bf.model
    def model():
        x = bf.sample("x", bf.Choice([1, 3]))
        alias = bf.define("alias", x)
        twice = 2 * x
        bf.define("before", twice + 1)
        named = bf.define("named", twice)
        bf.define("fixed", 2)
        bf.define("after", named + 2 * x + alias + 2)

    assert mean(model.do(named=0, alias=0), "after") == 6
    assert model.states("named") == (2, 6)


def test_a_defined_variable_can_list_more_states():
    model = bf.model(lambda: bf.define("y", 2 * bf.sample("x", bf.Bernoulli(0.5)), states=[5]))
    assert model.states("y") == (0, 2, 5)


def test_scopes_compose_models():
    @bf.model
    def arm(chance):
        return bf.sample("cured", bf.Bernoulli(chance))

    @bf.model
    def trial():
        with bf.scope("site"), bf.scope("a"):
            first = arm.function(0.5)
        with bf.scope("b"):
            second = arm(0.25).function()
        bf.define("total", first + second)

    assert trial.variables == ("site.a.cured", "b.cured", "total")
    assert mean(trial, "total") == 0.75


def test_a_model_is_frozen_when_first_read():
    chances = [0.25]

    def function(scale=1):
        bf.sample("x", bf.Bernoulli(scale * chances[0]))

    model = bf.model(function)
    chances[0] = 0.125
    assert mean(model, "x") == 0.125
    assert mean(model(scale=2), "x") == 0.25
    chances[0] = 0.5
    assert mean(model, "x") == 0.125
    assert mean(bf.model(function), "x") == 0.5


GRID = np.linspace(0, 1, 11)


@pytest.mark.parametrize(
    ("law", "label", "chance"),
    [
        (lambda x: bf.Choice(["a", "b", "c", "d"]), "c", 0.25),
        (lambda x: bf.Choice(Size), Size.LARGE, 0.5),
        (lambda x: bf.Choice({7: 1, 3: 3}), 3, 0.75),
        (lambda x: bf.Choice({"a": x, "b": 1}), "a", 0.75),
        (lambda x: bf.Choice([5, 1], weights=jnp.array([x, 2.0])), 5, 0.6),
        (lambda x: bf.Choice(["a", "bb"], weights=lambda word: x if len(word) > 1 else 1), "bb", 0.75),
        (lambda x: bf.Choice(GRID, weights=lambda p: x * p), 0.3, 3 / 55),
        (lambda x: bf.Choice(GRID, weights=lambda p: x if p > 0.55 else 0), 0.7 + 1e-8, 0.2),
        (lambda x: bf.Choice(range(12), weights=lambda n: (n < x) + (n < 1)), 0, 0.5),
    ],
)
def test_every_form_of_choice(law, label, chance):
    model = bf.model(lambda: bf.sample("y", law(bf.sample("x", bf.Poisson(2)))))
    assert model.do(x=3).prob({"y": label}).value == pytest.approx(chance)


def test_a_float_between_grid_points_is_refused():
    with pytest.raises(bf.ButforError, match="not a state"):
        bf.model(lambda: bf.sample("p", bf.Choice(GRID))).given(p=0.35).mean("p")


def test_array_variables():
    @bf.model
    def model():
        coins = bf.sample("coins", bf.Bernoulli(np.array([0.25, 0.5, 0.75])))
        words = bf.sample("words", bf.Choice({"a": 1, "b": 3}), shape=2)
        k = bf.sample("k", bf.Choice([0, 1]))
        bf.define("total", coins.sum() + coins[k] + (words == "a").sum() + (words[k] == "b"))

    assert mean(model, "coins") == [0.25, 0.5, 0.75]
    assert mean(model, "total") == 1.5 + 0.375 + 0.5 + 0.75


EXTERNALS = {
    "called at once": (lambda k: bf.external(scipy.stats.norm.cdf, k), scipy.stats.norm.cdf([0, 1, 2]).mean()),
    "wrapped": (lambda k: bf.external(np.hypot)(k, 0), 1),
    "vectorized": (lambda k: bf.external(scipy.stats.poisson.pmf, k, 1, vectorized=True), 2.5 / np.e / 3),
    "array": (lambda k: bf.external(lambda v: np.cumsum([v, v]), k, shape=2)[1], 2),
    "whole numbers": (lambda k: [5, 6, 10][bf.external(lambda v: int(v), k, dtype=int)], 7),
    "labels out": (lambda k: bf.external(lambda v: "ab"[int(v > 0)], k, states=["a", "b"]) == "a", 1 / 3),
    "labels in": (lambda k: bf.external(len, "abcd" if k else "a"), 3),
    "under a branch": (lambda k: bf.external(lambda v: 1 / int(v), k) if k else 0, 0.5),
    "fixed arguments": (lambda k: k + bf.external(np.median, [1, 2, 9]), 3),
}


@pytest.mark.parametrize("method", ["exact", "sample"])
@pytest.mark.parametrize(("function", "expected"), EXTERNALS.values(), ids=EXTERNALS)
def test_every_form_of_external(function, expected, method):
    model = bf.model(lambda: bf.define("y", function(bf.sample("k", bf.Choice(range(3))))))
    estimate = model.mean("y", method=method)
    assert estimate.value == pytest.approx(expected, abs=5 * estimate.stderr + 1e-12)
    assert edges(model) == {"k>y"}


def test_a_long_branching_chain_has_one_parent_for_each_variable():
    @bf.model
    def chain():
        x = bf.sample("x0", bf.Normal(0, 1))
        for step in range(1, 400):
            x = bf.sample(f"x{step}", bf.Normal(x / 2 if x > 0 else x + 1, 1))

    assert edges(chain) == {f"x{step - 1}>x{step}" for step in range(1, 400)}
