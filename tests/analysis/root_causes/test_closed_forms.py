import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import butfor as bf

a, b, y = bf.variables("a b y")


@bf.model
def chain():
    a = bf.sample("a", bf.Normal(1, 1))
    b = bf.sample("b", bf.Normal(2 * a, 1))
    y = bf.sample("y", bf.Normal(a + 3 * b, 0.5))
    bf.sample("after", bf.Normal(y, 1))


def agrees(why, **expected):
    assert set(why) == set(expected)
    for name, value in expected.items():
        assert abs(why[name].value - value) <= 4 * why[name].stderr + 1e-9, name
    assert why.shares.value.sum() == pytest.approx(why.actual.value - why.usual.value)
    assert why.shares.stderr.max() <= 0.03 * max(map(abs, expected.values()))


def test_a_linear_share_is_the_noise_times_its_total_effect():
    why = chain.attribute("y", {"a": 1.2, "b": 7, "y": 22})
    agrees(why, a=7 * 0.2, b=3 * 4.6, y=-0.2)
    assert why.ranking == ("b", "a", "y") and not why.shares.stderr.any()
    assert (why.actual.value, why.usual.value) == pytest.approx((22, 7))


def test_noise_that_the_row_leaves_open_is_averaged_over_its_law_given_the_row():
    rest = 22 - 7 * 1.2
    agrees(chain.attribute(y, {"a": 1.2, "b": None, "y": 22}), a=1.4, b=rest * 9 / 9.25, y=rest * 0.25 / 9.25)
    agrees(chain.given(after=22).attribute(y), a=15 * 49 / 59.25, b=15 * 9 / 59.25, y=15 * 0.25 / 59.25)


def test_an_inequality_truncates_the_noise():
    agrees(chain.given(a > 3).attribute(a), a=stats.norm.pdf(2) / stats.norm.sf(2))


def test_the_outcome_is_that_of_the_current_world():
    row = {"a": 1.2, "b": 7, "y": 22}
    agrees(chain.given(row).do(b=0).attribute(y), a=0.2, y=-0.2)
    agrees(chain.do(a=1).attribute(y, row | {"a": 1}), b=15, y=0)
    agrees(chain.given(row).attribute(y - y.do(b=0)), a=6 * 0.2, b=3 * 4.6, y=0)


def test_an_event_of_two_noises():
    why = chain.attribute(b > 6, {"a": 2, "b": 7})
    usual, with_a, with_b = stats.norm.sf(4 / 5**0.5), stats.norm.sf(2), stats.norm.sf(0.5)
    agrees(why, a=(with_a - usual + 1 - with_b) / 2, b=(with_b - usual + 1 - with_a) / 2)


@bf.model
def product(count):
    factors = [bf.sample(f"x{number}", bf.Normal(1, 0.3)) for number in range(count)]
    bf.define("y", jnp.prod(jnp.array(factors)))


@pytest.mark.parametrize("count", [3, 12])
def test_errors_are_calibrated_where_players_interact(count):
    values = np.linspace(0.6, 2, count)
    lines = [np.polynomial.Polynomial([1, value - 1]) for value in values]
    expected = [(values[i] - 1) * np.prod(lines[:i] + lines[i + 1 :]).integ()(1) for i in range(count)]
    told = product(count).given({f"x{number}": value for number, value in enumerate(values)})
    answers = [told.attribute(y, seed=seed, samples=512).shares for seed in range(40)]
    scores = np.array([(one.value - expected) / one.stderr for one in answers])
    assert np.mean(np.abs(scores) < 2) > 0.88 and 0.75 < scores.std() < 1.25
    assert told.attribute(y, atol=0.01).shares.stderr.max() <= 0.01


def test_equal_players_share_equally_and_an_idle_one_gets_nothing():
    @bf.model
    def twins():
        left, right, idle = (bf.sample(name, bf.Exponential(1)) for name in ("left", "right", "idle"))
        bf.define("y", left * right + (idle if idle < 0 else 0.0))

    why = twins.attribute(y, {"left": 3, "right": 3, "idle": 9})
    agrees(why, left=4, right=4, idle=0)
    assert why["idle"].value == pytest.approx(0, abs=1e-12)


def test_shares_add_over_outcomes():
    told, options = chain.given(a=2, b=7, y=22), {"samples": 512}
    parts = [told.attribute(outcome, **options).shares.value for outcome in (y * a, y * y, y * a - 2 * y * y)]
    assert parts[2] == pytest.approx(parts[0] - 2 * parts[1])


def test_a_discrete_variable_keeps_the_stretch_of_noise_that_gave_its_value():
    @bf.model
    def alarm():
        load = bf.sample("load", bf.Uniform(0, 1))
        bf.sample("tripped", bf.Bernoulli(load))

    # Its noise is uniform below 0.2, so with a stranger's load it trips with probability 0.9.
    agrees(alarm.attribute("tripped", {"load": 0.2, "tripped": 1}), load=(-0.3 + 0.1) / 2, tripped=(0.4 + 0.8) / 2)


def test_a_variable_that_the_row_does_not_reach_gets_nothing_on_average():
    @bf.model
    def ward():
        dose = bf.sample("dose", bf.Gamma(4, 2)) if bf.sample("treated", bf.Bernoulli(0.9)) else 0.0
        bf.sample("y", bf.Normal(-dose, 1))

    agrees(ward.attribute(y, {"treated": 0, "y": 0.5}), treated=1.8, dose=0, y=0.5)
    with pytest.raises(bf.ButforError, match="no value for some units"):
        ward.attribute("dose", {"treated": 1, "dose": 3})


@pytest.mark.parametrize("method", ["exact", "sample"])
def test_an_array_of_hidden_labels_is_one_player(method):
    @bf.model
    def votes():
        mood = bf.sample("mood", bf.Bernoulli(0.5))
        weights = jnp.where(mood == 1, jnp.array([0.0, 0.5, 0.5]), jnp.ones(3) / 3)
        picks = bf.sample("picks", bf.Categorical(weights), shape=2)
        bf.define("y", (picks == 2).sum())

    # A 2 in a low mood stays 2 in a high one; a stranger picks it with probability 1/3 or 1/2.
    agrees(votes.given(mood=0, y=2).attribute(y, method=method), mood=-1 / 12, picks=(7 / 6 + 4 / 3) / 2)


def test_the_shocks_along_a_path_are_one_player():
    @bf.model
    def market():
        drift = bf.sample("drift", bf.Normal(0, 1))

        def step(t, state):
            return {"stock": state["stock"] + drift + bf.sample("shock", bf.Normal(0, 1))}

        bf.steps("market", step, initial={"stock": 0.0}, length=300)

    stock, path = bf.variable("market.stock"), np.linspace(0, 60, 301)
    why = market.given(stock == path, drift=0.15).attribute(stock[300])
    agrees(why, **{"drift": 45, "market.shock": 15})


def test_a_law_with_no_structural_form_can_only_be_a_root():
    @bf.model
    def angles(moved):
        a = bf.sample("a", bf.Normal(0, 0.1))
        bf.define("y", a + bf.sample("b", dist.VonMises(a if moved else 0.0, 50.0)))

    agrees(angles(False).attribute(y, {"a": 0.1, "b": 0.6}), a=0.1, b=0.6)
    with pytest.raises(bf.ButforError, match=r"'b'.*no structural form"):
        angles(True).attribute(y, {"a": 0.1, "b": 0.6})


def test_a_planted_cause_among_two_hundred_is_ranked_first():
    @bf.model
    def plant():
        stages = [bf.sample("x0", bf.Normal(0, 1))]
        for number in range(1, 200):
            stages.append(
                bf.sample(f"x{number}", bf.Normal(0.98 * stages[-1] + 0.1 * jnp.tanh(stages[number // 2]), 1))
            )

    row = plant.do(x160=bf.variable("x160") + 20).draw(1).to_pandas()
    assert plant.attribute("x199", row, samples=256).ranking[0] == "x160"


def test_covariates_without_a_law_keep_their_values():
    @bf.model
    def growth():
        bf.sample("y", bf.Normal(bf.covariate("age") * bf.sample("rate", bf.Normal(1, 1)), 1))

    why = growth.units(pd.DataFrame({"age": [2, 10], "rate": [3, 1], "y": [6, 13]})).attribute(y)
    assert why.shares.value == pytest.approx(np.array([[4, 0], [0, 3]])) and why.usual.value == pytest.approx([2, 10])
    assert why.ranking == [("rate", "y"), ("y", "rate")] and "age" in why.notes[0]


def test_a_large_usual_value_hides_no_error():
    why = chain.given(a=3, b=6).attribute(1e12 + (a - 1) * (b - 2 * a + 1) * (b - 2 * a - 1))
    assert why["a"].stderr > 0 and abs(why["a"].value + 1) < 4 * why["a"].stderr
