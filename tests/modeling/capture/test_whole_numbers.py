"""Arithmetic on whole numbers agrees with Python's, or is refused."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import butfor as bf

n, y = bf.variables("n y")
BYTES = np.array([3, 200], np.uint8)


def computing(function, law):
    def model():
        bf.define("y", function(bf.sample("n", law)))

    return bf.model(model)


def filled(value):
    return value * jnp.ones(3, int)


CUBES = {
    "product": lambda v: v * v * v,
    "power": lambda v: v**3,
    "jnp.power": lambda v: jnp.power(v, 3),
    "prod": lambda v: np.prod(filled(v)),
    "cumprod": lambda v: jnp.cumprod(filled(v))[2],
    "dot": lambda v: np.dot(filled(v * v), np.array([1, 0, 0]) * v),
    "cast": lambda v: (1.0 * v * v * v).astype(int),
}


@pytest.mark.parametrize("name", CUBES)
def test_a_cube_is_right_until_it_is_refused(name):
    assert computing(CUBES[name], bf.Choice([2, 2**20])).mean(y).value == pytest.approx((8 + 2**60) / 2)
    with pytest.raises(bf.ButforError, match="64 bits"):
        computing(CUBES[name], bf.Choice([2, 2**22])).mean(y)


@pytest.mark.parametrize(
    ("function", "law"),
    [
        (lambda v: v * 10**9, bf.Poisson(1e11)),
        (lambda v: v << 30, bf.Poisson(1e11)),
        (lambda v: int(v * 1e12) * 10**9, bf.Uniform(1, 2)),
        (lambda v: filled(v).sum(), bf.Choice([1, 2**62])),
        (lambda v: jnp.cumsum(filled(v))[2], bf.Choice([1, 2**62])),
        (lambda v: 3**v % 10, bf.Choice([2, 38])),
        (lambda v: v, bf.Poisson(1e19)),
        (lambda v: v, bf.Geometric(1e-20)),
    ],
)
def test_what_is_too_large_is_refused(function, law):
    with pytest.raises(bf.ButforError, match=r"2\*\*53"):
        computing(function, law).mean(y)


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda v: v**5 if v < 1000 else 1, [2, 10**9]),
        (lambda v: v < 1000 and v**5 > 9, [2, 10**9]),
        (lambda v: v * 10**20, [1, 3]),
        (math.factorial, [3, 25]),
    ],
)
def test_what_python_can_say_is_not_refused(function, values):
    assert computing(function, bf.Choice(values)).mean(y).value == pytest.approx(sum(map(function, values)) / 2)


def test_narrow_arrays_are_widened():
    assert computing(lambda v: BYTES[v] - BYTES[1 - v], bf.Choice([0])).mean(y).value == -197


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.given(n=10**10).mean(y),
        lambda model: model.units({"n": [1, 10**10]}).mean(y),
        lambda model: model.do(n=n + 10**10).mean(y),
        lambda model: model.do(y=10**18).mean(y * 10),
        lambda model: model.do(y=10**18).mean(y.apply(lambda value: value * 10)),
        lambda model: model.given(n=2**62).mean(n + n),
        lambda model: model.units({"n": [2**62]}).mean(n + n),
    ],
)
def test_a_question_cannot_make_a_small_count_wrap(ask):
    with pytest.raises(bf.ButforError, match=r"2\*\*53|too large"):
        ask(computing(lambda v: v * v, bf.Poisson(2)))


def test_ordinary_arithmetic_has_no_check_until_an_intervention_calls_for_one():
    model = computing(lambda v: 100 * v + v, bf.Poisson(2))
    assert not model._structure["y"].checks
    with pytest.raises(bf.ButforError, match="64 bits"):
        model.do(n=10**17).mean(y)


@pytest.mark.parametrize("length", [22, 60])
def test_the_states_of_steps_do_not_wrap(length):
    def chain(function):
        def model():
            gain = bf.define("gain", bf.sample("n", bf.Choice([1, 3])))
            bf.steps("p", lambda t, s: {"x": function(s["x"], gain)}, initial={"x": 1}, length=length)

        return bf.model(model)

    adding = chain(lambda x, gain: x + gain)
    assert not adding._structure["p.x"].checks
    assert adding.do(gain=10**10).mean("p.x").value[-1] == 1 + length * 10**10
    assert chain(lambda x, gain: x * 48271 % 1000003).mean("p.x").value[-1] == pow(48271, length, 1000003)
    for model in (adding.do(gain=10**18), chain(lambda x, gain: 10 * x)):
        with pytest.raises(bf.ButforError, match="64 bits"):
            model.mean("p.x")
