"""Questions that causal libraries have been known to get wrong."""

import itertools
import math
import os
import subprocess
import sys

import jax.numpy as jnp
import pytest

import butfor as bf

x, y, m1, m2 = bf.variables("x y m1 m2")


def coin(name, chance):
    return bf.sample(name, bf.Bernoulli(chance))


def assert_exactly(estimate, expected, rounding=1e-12):
    assert estimate.exact
    assert estimate.value == pytest.approx(expected, abs=rounding)


def run_python(code, **environment):
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@bf.model
def confounded():
    z = coin("z", 0.5)
    x, w = coin("x", [0.2, 0.8][z]), coin("w", [0.1, 0.7][z])
    coin("y", [[0.1, 0.5], [0.3, 0.9]][x][w])


def test_evidence_counts_after_an_intervention():
    assert_exactly(confounded.do(x=1).given(w=1).prob(y), 0.9)
    assert_exactly(confounded.do(x=1).prob(y), 0.54)


def test_a_target_may_be_the_parent_of_another():
    @bf.model
    def model():
        a = coin("a", 0.5)
        b = coin("b", [0.4, 0.6][a])
        coin("y", [[0.1, 0.2], [0.3, 0.8]][a][b])

    assert_exactly(model.do(a=1, b=1).prob(y), 0.8)


def test_a_new_law_replaces_the_old():
    randomised = confounded.do(w=bf.Bernoulli(0.5))
    assert_exactly(randomised.prob("w"), 0.5)
    assert_exactly(randomised.prob(y), 0.45)


def test_computed_values_are_computed_again():
    @bf.model
    def model():
        bf.define("c", bf.define("b", 2 * bf.sample("a", bf.Normal(0, 1))) + 1)

    assert_exactly(model.do(a=5).mean("c"), 11)
    assert_exactly(model.do(b=0).mean("c"), 1)


def test_a_scalar_fills_an_array():
    @bf.model
    def model():
        bf.define("y", bf.sample("x", bf.Normal(0, 1), shape=(4,)).sum())

    assert_exactly(model.do(x=1).mean(y), 4)


def test_a_misspelt_target_is_refused():
    with pytest.raises(bf.ButforError, match="no variable 'xx'"):
        confounded.do(xx=1)


@bf.model
def three_states(labels, noise):
    before, after = {"low": 0.5, "mid": 0.3, "top": 0.2}, {"low": 0.2, "mid": 0.3, "top": 0.5}
    x = coin("x", 0.5)
    bf.sample("y", bf.Choice({label: after[label] if x else before[label] for label in labels}), noise=noise)


@pytest.mark.parametrize("labels", list(itertools.permutations(["low", "mid", "top"])))
def test_unordered_labels_couple_alike_in_any_listing(labels):
    table = three_states(labels, "unordered").given(x=0, y="mid").do(x=1).table(y)
    assert table.exact
    assert dict(table) == pytest.approx({"low": 0, "mid": 10 / 13, "top": 3 / 13})
    assert "Gumbel-max" in table.notes[0]


def test_ordered_labels_keep_their_quantile():
    table = three_states(("low", "mid", "top"), "ordered").given(x=0, y="mid").do(x=1).table(y)
    assert dict(table) == pytest.approx({"low": 0, "mid": 0, "top": 1})


def test_necessity_of_a_cause_that_only_helps():
    @bf.model
    def model():
        coin("y", [0.4, 0.7][coin("x", 0.5)])

    assert_exactly(model.given(x=1, y=1).do(x=0).prob(y == 0), 3 / 7)


def test_thirty_scenarios_do_not_multiply():
    names = [f"x{number}" for number in range(30)]

    @bf.model
    def model():
        bf.define("y", sum(coin(name, 0.5) for name in names))

    average = sum(y.do({name: 0}) for name in names) / 30
    assert_exactly(model.given(dict.fromkeys(names, 1)).mean(average), 29)
    assert_exactly(model.mean(average), 14.5)


def test_a_mean_is_not_pushed_through_a_curve():
    @bf.model
    def model():
        bf.define("y", jnp.exp(bf.sample("m", bf.Normal(bf.sample("x", bf.Normal(0, 1)), 1))))

    found = model.do(x=1).mean(y)
    assert found.value == pytest.approx(math.exp(1.5), abs=5 * found.stderr)


def test_both_mediators_count():
    @bf.model
    def model():
        x = coin("x", 0.5)
        m1, m2 = bf.define("m1", 2 * x), bf.define("m2", 3 * x)
        bf.define("y", x + m1 + 2 * m2 + x * m1)

    direct = y.do(x=1, m1=m1.do(x=0), m2=m2.do(x=0))
    assert_exactly(model.mean(y.do(x=1) - y.do(x=0)), 11)
    assert_exactly(model.mean(direct - y.do(x=0)), 1)
    assert_exactly(model.mean(y.do(x=1) - direct), 10)


@pytest.mark.parametrize("method", ["auto", "exact", "sample"])
@pytest.mark.parametrize("asked", ["a", "apart"])
def test_impossible_evidence_is_refused_whatever_is_asked(method, asked):
    @bf.model
    def model():
        coin("b", 1.0 * coin("a", 0.5))
        coin("apart", 0.5)

    with pytest.raises(bf.ButforError, match="impossible"):
        model.given(a=0, b=1).mean(asked, method=method)


def test_weights_that_are_all_zero_are_refused():
    with pytest.raises(bf.ButforError, match="not all zero"):
        bf.model(lambda: bf.sample("x", bf.Choice(["a", "b", "c"], weights=[0, 0, 0]))).table(x)


def test_a_thousand_sensors_do_not_underflow():
    @bf.model
    def model():
        h = coin("h", 0.5)
        bf.sample("agree", bf.Bernoulli(0.2 if h else 0.1), shape=(501,))
        bf.sample("disagree", bf.Bernoulli(0.1 if h else 0.2), shape=(500,))

    assert_exactly(model.given(agree=1, disagree=1).prob("h"), 2 / 3, rounding=1e-10)


def test_a_long_chain_has_marginals_and_no_joint():
    @bf.model
    def model():
        bit = coin("x0", 0.5)
        for number in range(1, 100):
            bit = coin(f"x{number}", 0.99 if bit else 0.01)

    assert_exactly(model.given(x0=1).prob("x99"), (1 + 0.98**99) / 2)
    with pytest.raises(bf.ButforError, match=r"1\.27e\+30 cells"):
        model.table(*model.variables)


def test_labels_are_not_positions():
    @bf.model
    def model():
        coin("y", {2: 0.2, 1: 0.9}[bf.sample("a", bf.Choice({2: 0.25, 1: 0.75}))])

    assert_exactly(model.given(a=2).prob(y), 0.2)
    for tell in (model.given, model.do):
        with pytest.raises(bf.ButforError, match="0 is not a state of 'a'"):
            tell(a=0).prob(y)


def test_binary_counterfactuals_stay_binary():
    assert set(confounded.given(x=1, y=1).do(x=0).draw(500, y)["y"]) == {0, 1}


NETWORK = """
network lawn {}
variable sky { type discrete [3] { clear, cloudy, stormy }; }
variable grass { type discrete [2] { dry, wet }; }
probability (sky) { table 0.5, 0.3, 0.2; }
probability (grass | sky) { (clear) 0.9, 0.1; (cloudy) 0.6, 0.4; (stormy) 0.2, 0.8; }
"""


@pytest.fixture
def loading(tmp_path):
    (tmp_path / "lawn.bif").write_text(NETWORK)
    return f"import sys, butfor as bf; lawn = bf.load({str(tmp_path / 'lawn.bif')!r})\n"


def test_a_loaded_network_never_imports_jax(loading):
    questions = """
for method in ("exact", "sample"):
    lawn.given(grass="wet").table("sky", method=method)
    lawn.do(sky=bf.Choice(["clear", "stormy"])).draw(10, method=method)
    found = lawn.given(sky="stormy", grass="wet").do(sky="cloudy").prob({"grass": "wet"}, method=method)
    assert abs(found.value - 0.5) <= 5 * found.stderr + 1e-12
lawn.graph, str(lawn), str(found)
print("jax" in sys.modules)
"""
    assert run_python(loading + questions).strip() == "False"


def test_sampled_answers_do_not_move_with_the_hash_seed(loading):
    questions = """
sky, grass = bf.variables("sky grass")
story = lawn.given(grass="wet").do(sky=bf.where(bf.fresh(bf.Choice({0, 1})) == 1, "clear", sky))
print(story.table(sky, grass, method="sample").values.tolist(), story.draw(20)["sky"].tolist())

@bf.model
def model():
    causes = [bf.sample(name, bf.Normal(0, 1)) for name in ("north", "south", "east", "west")]
    bf.sample("y", bf.Normal(sum(causes), 1))

print(model.given(y=1, east=0).do(west=bf.Normal(0, 2)).mean("y").value.hex(), model.draw(3)["y"].tolist())
"""
    assert run_python(loading + questions, PYTHONHASHSEED="1") == run_python(loading + questions, PYTHONHASHSEED="2")
