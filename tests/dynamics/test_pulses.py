"""A short pulse in a flow is found, however it is written."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import butfor as bf

ROOT_PI = math.sqrt(math.pi)
GATE = jax.jit(lambda u: jnp.where((u > 0) & (u < 1), 1.0, 0.0))


def bell(u):
    return jnp.exp(-(u**2))


# Each is about 1 wide, near u = 0, and has the given area.
PULSES = {
    "jitted": (GATE, 1),
    "cond": (lambda u: jax.lax.cond(u > 0, lambda: jnp.where(u < 1, 1.0, 0.0), lambda: 0.0), 1),
    "loop": (lambda u: jax.lax.fori_loop(0, 3, lambda i, total: total + bell(u - 5 * i), 0.0), 3 * ROOT_PI),
    "map": (lambda u: jax.lax.map(lambda centre: bell(u - centre), jnp.arange(2.0)).sum(), 2 * ROOT_PI),
    "lags": (lambda u: jnp.interp(u - jnp.arange(2.0), jnp.arange(3.0), jnp.array([0, 1.0, 0])).sum(), 2),
    "tent": (lambda u: max(0, 1 - abs(u)), 1),
    "parabola": (lambda u: max(0, (1 - u) * (1 + u)), 4 / 3),
    "bell": (bell, ROOT_PI),
    "base two": (lambda u: 2.0 ** (-u * u), math.sqrt(math.pi / math.log(2))),
    "quotient": (lambda u: 1 / (1 + u**8), math.pi / 4 / math.sin(math.pi / 8)),
    "negative power": (lambda u: (1 + u * u) ** -4, 5 * math.pi / 16),
    "sech": (lambda u: 1 / jnp.cosh(jnp.clip(u, -300, 300)), math.pi),
    "two tanh": (lambda u: jnp.tanh(u) - jnp.tanh(u - 1), 2),
    "two sigmoids": (lambda u: jax.nn.sigmoid(u) * jax.nn.sigmoid(-u), 1),
    "two erfc": (lambda u: jax.scipy.special.erfc(u) - jax.scipy.special.erfc(u + 1), 2),
    "normal cdf": (lambda u: jax.scipy.stats.norm.cdf(u) - jax.scipy.stats.norm.cdf(u - 1), 1),
    "softplus": (lambda u: jax.nn.softplus(u + 1) - 2 * jax.nn.softplus(u) + jax.nn.softplus(u - 1), 1),
    "alpha": (lambda u: u * math.exp(-u) if u > 0 else 0.0, 1),
    "absorption": (lambda u: jnp.exp(-max(u, 0)) - jnp.exp(-2 * max(u, 0)), 0.5),
}
WIDTH = 1e-3


def areas(rates, end=10):
    """The integral of each rate, which takes the time and the height of a stone whose fall error control ignores."""

    def flow(t, state):
        return {"speed": 1.0, "depth": state["speed"]} | {name: rate(t, state) for name, rate in rates.items()}

    def system():
        bf.ode("p", flow, initial={"speed": 0, "depth": 0} | dict.fromkeys(rates, 1), times=[0, end])

    draws = bf.model(system).draw(1, *[f"p.{name}" for name in rates])
    return {name: draws[f"p.{name}"][0, 1] - 1 for name in rates}


@pytest.mark.parametrize("driver", ["time", "state"])
def test_a_pulse_is_found(driver):
    """They lie far apart, so that the short steps through one do not find the next."""

    def rate(pulse, centre):
        def of_time(t, state):
            return pulse((t - centre) / WIDTH) / WIDTH

        def of_state(t, state):
            return pulse((state["depth"] - centre) / WIDTH) / WIDTH * state["speed"]

        return of_time if driver == "time" else of_state

    rates = {name: rate(pulse, 3.3 + 2.4 * at) for at, (name, (pulse, _)) in enumerate(PULSES.items())}
    expected = {name: area for name, (_, area) in PULSES.items()}
    assert areas(rates, 50 if driver == "time" else 10) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("rate", "area"),
    [
        (lambda t: 1.0 * (math.sin(t) > 0.9999), 2 * math.acos(0.9999)),
        (lambda t: ((1 + math.sin(t)) / 2) ** 5000, 2 * special.beta(5000.5, 0.5)),
        (lambda t: math.exp(600 * math.sin(t)) / math.exp(600), 2 * math.pi * special.i0e(600)),
    ],
)
def test_every_crest_of_a_sharpened_wave_is_found(rate, area):
    assert areas({"x": lambda t, state: rate(t)}, 20 * math.pi)["x"] == pytest.approx(10 * area, rel=1e-3)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [(lambda u: max(u, 0) * max(1 - u, 0), 1 / 6), (lambda u: jnp.clip(u, 0, 1) - jnp.clip(u - 2, 0, 1), 2)],
)
def test_two_limits_on_a_state_open_a_window(pulse, area):
    found = areas({"x": lambda t, state: pulse((state["depth"] - 27.3) / WIDTH) / WIDTH * state["speed"]})
    assert found["x"] == pytest.approx(area, rel=1e-3)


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
