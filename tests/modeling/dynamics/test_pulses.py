"""A short pulse in a flow is found, however it is written."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import butfor as bf

ROOT_PI, WIDTH = math.sqrt(math.pi), 1e-3


def bell(u):
    return jnp.exp(-(u**2))


@jax.jit
def gate(u):
    return jax.lax.cond(u > 0, lambda: jnp.where(u < 1, 1.0, 0.0), lambda: 0.0)


# Each is about 1 wide, near u = 0, and has the given area.
IN_TIME = {
    "jitted": (gate, 1),
    "loop": (lambda u: jax.lax.fori_loop(0, 2, lambda i, total: total + bell(u - 5 * i), 0.0), 2 * ROOT_PI),
    "lags": (lambda u: jnp.interp(u - jnp.arange(2.0), jnp.arange(3.0), jnp.array([0, 1.0, 0])).sum(), 2),
    "alpha": (lambda u: u * math.exp(-u) if u > 0 else 0.0, 1),
}
IN_A_STATE = {
    "tent": (lambda u: max(0, 1 - abs(u)), 1),
    "two limits": (lambda u: max(u, 0) * max(1 - u, 0), 1 / 6),
    "quotient": (lambda u: (1 + u * u) ** -4, 5 * math.pi / 16),
    "two tanh": (lambda u: jnp.tanh(u) - jnp.tanh(u - 1), 2),
}


def areas(rates, end, **options):
    """The integral of each rate. It may read the depth of a stone, whose fall needs no short steps."""

    def flow(t, state):
        return {"speed": 1.0, "depth": state["speed"]} | {name: rate(t, state) for name, rate in rates.items()}

    def system():
        bf.ode("p", flow, initial={"speed": 0, "depth": 0} | dict.fromkeys(rates, 1), times=[0, end], **options)

    draws = bf.model(system).draw(1, *[f"p.{name}" for name in rates])
    return {name: draws[f"p.{name}"][0, 1] - 1 for name in rates}


def of_time(pulse, centre):
    return lambda t, state: pulse((t - centre) / WIDTH) / WIDTH


def of_depth(pulse, centre):
    return lambda t, state: pulse((state["depth"] - centre) / WIDTH) / WIDTH * state["speed"]


@pytest.mark.parametrize(("pulses", "placed", "end"), [(IN_TIME, of_time, 50), (IN_A_STATE, of_depth, 10)])
def test_a_pulse_is_found(pulses, placed, end):
    """They lie far apart, so that the short steps through one do not find the next."""
    rates = {name: placed(pulse, 7.3 + 11 * at) for at, (name, (pulse, _)) in enumerate(pulses.items())}
    assert areas(rates, end) == pytest.approx({name: area for name, (_, area) in pulses.items()}, rel=1e-3)


@pytest.mark.slow
def test_the_stiff_solver_finds_a_bump_in_a_state():
    assert areas({"x": of_depth(bell, 27.3)}, 10, stiff=True)["x"] == pytest.approx(ROOT_PI, rel=1e-3)


def test_every_crest_of_a_sharpened_wave_is_found():
    rates = {
        "gate": lambda t, state: 1.0 * (math.sin(t) > 0.9999),
        "power": lambda t, state: ((1 + math.sin(t + 2)) / 2) ** 5000,
    }
    expected = {"gate": 20 * math.acos(0.9999), "power": 20 * special.beta(5000.5, 0.5)}
    assert areas(rates, 20 * math.pi) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_each_unit_meets_a_pulse_at_its_own_time():
    @bf.model
    def dosed():
        centre = bf.sample("centre", bf.Uniform(1, 9))
        bf.ode("p", lambda t, state: {"x": bell((t - centre) / WIDTH) / WIDTH}, initial={"x": 1}, times=[0, 10])

    assert dosed.draw(300, "p.x")["p.x"][:, 1] == pytest.approx(np.full(300, 1 + ROOT_PI), rel=1e-4)


def test_rounding_in_a_conserved_total_is_no_switch():
    def flow(t, state):
        moved = 0.3 * state["a"] * state["b"]
        return {"a": -moved, "b": moved, "x": max(abs(state["a"] + state["b"]), 1.0)}

    def system():
        bf.ode("p", flow, initial={"a": 0.9, "b": 0.1, "x": 0}, times=[0, 10], max_steps=500)

    assert bf.model(system).mean("p.x").value[1] == pytest.approx(10)
