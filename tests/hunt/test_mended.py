"""The smallest form of each fault that random programs have shown."""

import numpy as np
import pytest
from scipy import stats

import butfor as bf

x, y, z = bf.variables("x y z")


def test_a_policy_on_a_path_reads_what_a_later_intervention_sets():
    @bf.model
    def pair():
        bf.steps("m", lambda t, s: {"a": s["a"] + 1, "b": s["b"] + 5}, initial={"a": 0, "b": 0}, length=3)

    a, b = bf.variables("m.a m.b")
    assert list(pair.do({a: 2 * b}).do({b: 1}).mean(a).value) == [2, 2, 2, 2]
    assert list(pair.do({a: 2 * b}).do(bf.between(1, 3, {b: 1})).mean(a).value) == [0, 2, 2, 12]
    with pytest.raises(bf.ButforError, match="cycle"):
        pair.do({a: 2 * b}).do({b: a}).mean(a)


@bf.model
def coins():
    chance = bf.parameter("chance", bf.Uniform(0, 1))
    x = bf.sample("x", bf.Bernoulli(chance))
    bf.sample("y", bf.Bernoulli(0.9 if x > 1 else 0.5 * x))
    bf.sample("z", bf.Bernoulli(1e-7))


def test_rows_may_hold_what_a_shift_has_given():
    shifted = coins.do(chance=0.5, x=x + 1)
    assert shifted.units({"x": [1, 2]}).prob(y).value == pytest.approx([0.5, 0.9])
    with pytest.raises(bf.ButforError, match="impossible in row 1"):
        shifted.units({"x": [1, 0]}).prob(y)


def test_draws_for_a_group_of_rows_that_are_all_impossible():
    rows = coins.do(chance=0.5).units({"x": [0, None], "y": [1, 1]}, impossible="nan")
    found = rows.draw(40, {"other": y + z})["other"]
    assert np.isnan(found[0]).all() and (found[1] == 1).all()


def test_a_fitted_table_lists_values_too_rare_to_be_drawn():
    table = coins.with_posterior({"chance": [[0.25, 0.75]]}).given(y=1).table(x + 10 * z)
    assert table[11] == pytest.approx(1e-7)


def test_the_states_of_a_path_that_reads_an_array():
    @bf.model
    def counted():
        flags = bf.sample("flags", bf.Bernoulli(0.5), shape=2)

        def step(t, state):
            return {"n": state["n"] + bf.sample("coin", bf.Bernoulli(0.5 * flags[1]))}

        bf.steps("m", step, initial={"n": 0}, length=2)

    assert counted.table(bf.variable("m.n")[2]).values == pytest.approx([5 / 8, 2 / 8, 1 / 8])


def test_an_equality_whose_cause_enters_twice_with_random_coefficients():
    @bf.model
    def scaled():
        x = bf.sample("x", bf.Choice([-1, 1, 2]))
        z = bf.sample("z", bf.Normal(0, 1))
        bf.define("y", z + x * z)

    densities = stats.norm.pdf(1.5, scale=[2, 3])
    found = scaled.given(y=1.5).table(x)
    assert found.values == pytest.approx([0, *densities / densities.sum()], abs=1e-9 + 5 * found.stderr.max())
    assert scaled.given(y=0).prob(x == -1).value == pytest.approx(1, abs=1e-3)


def test_causes_through_unordered_noise_that_is_also_seen():
    @bf.model
    def moody():
        x = bf.sample("x", bf.Choice([0, 1, 2]))
        z = bf.sample("z", bf.Choice(["a", "b", "c"], weights=[[1, 1, 1], [0, 1, 1], [1, 0, 1]][x]))
        bf.define("y", z == "a")

    found = moody.given(x=2).actual_causes(y, suspects="x", witnesses=[])
    assert found[0].probability.value == pytest.approx(0.5, abs=0.03)


def test_evidence_that_follows_from_a_value_seen_through_branches():
    @bf.model
    def branching():
        x = bf.sample("x", bf.Choice([0, 1, 2]))
        if x == 0:
            z = bf.sample("z", bf.Normal(0, 1))
        elif x < 2:
            z = bf.sample("z", bf.Normal(1, 1))
        else:
            z = 0.0
        bf.define("y", 0.5 + z + (1 if x else 2) * z)

    assert branching.given(z=1, y=2.5).prob(x == 1).value == pytest.approx(1)
    once, twice = (story.table(x).values for story in (branching.given(y=2.5), branching.given(y=2.5).given(y=2.5)))
    densities = np.array([stats.norm.pdf(2, 0, 3), stats.norm.pdf(2, 2, 2), 0])
    assert once == pytest.approx(densities / densities.sum()) and twice == pytest.approx(once)


@bf.model
def visits():
    def step(t, state):
        comes = bf.sample("comes", bf.Bernoulli(0.5))
        mood = bf.sample("mood", bf.Choice(["calm", "cross"])) if comes else "calm"
        tip = bf.sample("tip", bf.Bernoulli(0.5)) if comes else 0
        return {"score": state["score"] + (mood == "cross") + tip}

    bf.define("y", bf.steps("m", step, initial={"score": 0}, length=2)["score"][-1])


def test_an_empty_step_of_a_path_with_gaps_is_not_seen():
    comes, seen = bf.variable("m.comes"), {"m.mood": [None, "calm"]}
    assert visits.given(seen).mean(comes).value == pytest.approx([0.5, 1])
    assert visits.units({"m.mood": [seen["m.mood"]]}).mean(comes).value[0] == pytest.approx([0.5, 1])


def test_a_gap_is_no_alternative_to_a_step():
    mood, tip = bf.variables("m.mood m.tip")
    seen = visits.given({"m.comes": [1, 0], "m.mood": ["cross", None], "m.tip": [1, None]})
    why = seen.explain(y == 2, [mood[0], tip[0]], witnesses=[])
    assert [why.score(mood[0]).value, why.score(tip[0]).value] == pytest.approx([1, 1])
    found = seen.actual_causes(y == 2, ["m.mood", "m.tip"], witnesses=[])
    assert [one.cause for one in found] == [{"m.mood[0]": "cross"}, {"m.tip[0]": 1}]
