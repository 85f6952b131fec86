"""Paths of processes in time as suspects and witnesses, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import butfor as bf


def agrees(found, expected):
    return found.value == pytest.approx(expected, abs=1e-9 + 4.5 * found.stderr)


@bf.model
def tank():
    start = {"level": 0.0, "inflow": bf.sample("rate", bf.Uniform(0, 2))}
    path = bf.ode("tank", lambda t, state: {"level": state["inflow"]}, initial=start, times=[0.0, 1.0])
    bf.define("full", path["level"][-1] > 1)


@bf.model
def walk():
    drift = bf.sample("drift", bf.Bernoulli(0.5))

    def step(t, state):
        return {"place": state["place"] + drift + bf.sample("shock", bf.Normal(0, 1))}

    bf.define("far", bf.steps("walk", step, initial={"place": 0.0}, length=4)["place"][-1] > 2)


def test_the_states_of_an_equation_are_default_witnesses():
    why = tank.explain("full", ["rate", "tank.inflow"], alternatives={"tank.inflow": 0}, hold=0.2)
    assert why.witnesses == ("tank.level", "tank.inflow")
    assert agrees(why.score("tank.inflow"), 0.5 * 0.8)
    assert agrees(why.score("rate"), 0.25 * 0.8**2)  # holding either state undoes the change
    draws = why.draw(2**14, "full", cause="tank.inflow")
    assert np.mean(draws["necessity"]) == pytest.approx(0.5 * 0.2, abs=0.003)


def test_steps_are_held_whole_or_at_one_time():
    drifting = walk.given(drift=1)
    free = stats.norm.cdf(1) - stats.norm.cdf(-1)  # the sum of the shocks is within 2 of 0
    assert agrees(drifting.explain("far", "drift", hold=0.25).score("drift"), 0.75 * free)
    why = drifting.explain("far", "drift", "walk.place[2]")
    halfway = stats.norm.cdf(0) - stats.norm.cdf(-1)
    assert agrees(why.score("drift", held="walk.place[2]"), halfway)
    assert agrees(why.score("drift"), (free + halfway) / 2)


def test_one_shock_is_a_suspect_among_many():
    shocks = [f"walk.shock[{at}]" for at in range(4)]
    suspects = ["drift", *shocks, "walk.place[0]", "walk.place[1]"]
    seen = walk.given({"drift": 0, "walk.shock": [3.0, 0.0, 0.0, 0.0]})
    why = seen.explain("far", suspects, [], alternatives={"walk.place[0]": 0})
    assert agrees(why.score(shocks[0]), stats.norm.cdf(2)) and agrees(why.score(shocks[3]), stats.norm.cdf(-1))
    assert why.contribution["walk.place[0]"].value == pytest.approx(0, abs=1e-12)
