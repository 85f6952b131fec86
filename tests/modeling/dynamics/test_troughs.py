"""States far below the usual absolute tolerance, against closed forms and solutions in logarithms."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from modeling.dynamics.epidemic import epidemic
from modeling.dynamics.test_ode import gradient, path, solved
from scipy.integrate import solve_ivp

import butfor as bf
from butfor.modeling.dynamics import solve


def dip(depth, **options):
    return solved(lambda t, s: {"x": s["x"] if t > depth else -s["x"]}, {"x": 3.0}, [0, depth, 2 * depth], **options)


def in_logs(flow, start, span):
    return np.exp(solve_ivp(flow, span, np.log(start), "DOP853", rtol=1e-11, atol=1e-11).y[:, -1])


@pytest.fixture
def solves(monkeypatch):
    calls, compiled = [], solve._compiled
    monkeypatch.setattr(solve, "_compiled", lambda *form: calls.append(form) or compiled(*form))
    return calls


@pytest.mark.parametrize("stiff", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("depth", [25, 100, 400])
def test_a_state_comes_back_from_any_depth(depth, stiff):
    assert path(dip(depth, stiff=stiff))[2] == pytest.approx(3, rel=5e-4)


def test_a_trough_beyond_floats_is_refused():
    with pytest.raises(bf.ButforError, match="logarithm"):
        path(dip(900))


@pytest.mark.slow
def test_each_unit_gets_the_tolerance_that_its_trough_needs():
    @bf.model
    def troughs():
        rate = bf.sample("rate", bf.Uniform(0, 120))
        bf.ode("p", lambda t, s: {"x": rate * s["x"] * (1 if t > 1 else -1)}, initial={"x": 1.0}, times=[0, 2])

    assert troughs.draw(40, "p.x")["p.x"][:, 1] == pytest.approx(1, rel=2e-4)


def test_a_suppressed_epidemic_returns_when_its_lockdown_lifts():
    def flow(t, state):
        infections = state["contact"] * state["S"] * state["I"]
        return {"S": -infections, "I": infections - state["I"]}

    def logs(contact):
        return lambda t, u: [-contact * math.exp(u[1]), contact * math.exp(u[0]) - 1]

    state = [1, 1e-4]
    for contact, span in [(2, (0, 2)), (0.1, (2, 72)), (2, (72, 140))]:
        state = in_logs(logs(contact), state, span)
    model = solved(flow, {"S": 1.0, "I": 1e-4, "contact": 2.0}, [0, 140])
    assert path(model.do(bf.between(2, 72, {"p.contact": 0.1})), "p.I")[1] == pytest.approx(state[1], rel=1e-4)


def test_prey_recover_from_every_crash():
    model = solved(lambda t, s: {"x": s["x"] * (1 - s["y"]), "y": s["y"] * (s["x"] - 1)}, {"x": 45, "y": 1}, [0, 100])
    truth = in_logs(lambda t, u: [1 - math.exp(u[1]), math.exp(u[0]) - 1], [45, 1], (0, 100))
    assert path(model)[1] == pytest.approx(truth[0], rel=1e-3, abs=0)


def test_a_tiny_state_beside_a_huge_one_keeps_its_digits():
    model = solved(lambda t, s: {"x": 1e-20 * math.cos(t) - s["x"], "y": 1.0}, {"x": 0, "y": 1e9}, [0, 50])
    assert path(model)[1] * 1e20 == pytest.approx((math.cos(50) + math.sin(50)) / 2, rel=1e-4)


def test_a_ratio_of_vanishing_states_is_right_beside_a_spring_that_comes_to_rest():
    def flow(t, s):
        spring = {"height": s["speed"], "speed": 9.81 - 3.3 * s["height"] - 2 * s["speed"]}
        return {"a": -s["a"], "b": -1.01 * s["b"], "x": s["a"] / (s["a"] + s["b"]), **spring}

    model = solved(flow, {"a": 1, "b": 1, "x": 0, "height": 0, "speed": 0}, [0, 100])
    assert path(model)[1] == pytest.approx(100 * math.log((1 + math.e) / 2), rel=1e-5)


def test_states_that_start_at_zero_or_die_away_cost_one_more_solve(solves):
    def flow(t, state):
        return {"x": jnp.concatenate([jnp.zeros(1), state["x"][:-1]]) - state["x"]}

    found = path(solved(flow, {"x": np.eye(30)[0]}, [0, 20, 2000]))
    assert found[1, 25] == pytest.approx(math.exp(-20) * 20**25 / math.factorial(25), rel=1e-5)
    assert len(solves) == 2


def test_an_ordinary_epidemic_is_solved_once(solves):
    epidemic.do(beta=0.03, gamma=0.5, lockdown=1, mask=1).draw(1, "sir.R")
    assert len(set(solves)) == len(solves)


@pytest.mark.slow
def test_the_gradient_through_a_trough():
    @bf.model
    def relapse():
        rate = bf.sample("rate", bf.Uniform(0, 2))
        bf.ode("p", lambda t, s: {"x": s["x"] * (rate if t > 50 else -1)}, initial={"x": 1.0}, times=[0, 100])

    assert gradient(relapse, "p.x", 1.0) == pytest.approx((1, 50), rel=1e-4)
