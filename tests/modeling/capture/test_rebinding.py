"""A model follows names that are rebound, and one derived from it keeps what it was made with."""

import argparse
import collections
import dataclasses
import functools
import sys
import types

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import butfor as bf

RATE, SETTINGS, SPACE = 2.0, {"inner": {"rate": 2.0}}, types.SimpleNamespace(rate=2.0)
settings = types.ModuleType("settings")
settings.RATE = 2.0


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float = 2.0


class Plain:
    rate = 2.0

    def scaled(self, value):
        return self.rate * value

    @property
    def outer(self):
        return RATE


def helper():
    return RATE


def tagged():
    return tagged.rate


def rate_of(module):
    return module.RATE


SLOTTED, PLAIN, PARTIAL, HELPERS = Slotted(), Plain(), functools.partial(helper), [helper]
tagged.rate, OPTIONS, RECORD = 2.0, argparse.Namespace(rate=2.0), collections.UserDict(rate=2.0)
HERE = sys.modules[__name__]
WAYS = {
    "global": (lambda: RATE, HERE, "RATE"),
    "helper's global": (lambda: helper(), HERE, "RATE"),
    "comprehension": (lambda: sum(RATE for _ in range(1)), HERE, "RATE"),
    "partial": (lambda: PARTIAL(), HERE, "RATE"),
    "listed helper": (lambda: HELPERS[0](), HERE, "RATE"),
    "module": (lambda: settings.RATE, settings, "RATE"),
    "module passed on": (lambda: rate_of(settings), settings, "RATE"),
    "dict": (lambda: SETTINGS["inner"]["rate"], SETTINGS["inner"], "rate"),
    "new key": (lambda: SETTINGS.get("later", 2.0), SETTINGS, "later"),
    "namespace": (lambda: SPACE.rate, SPACE, "rate"),
    "options": (lambda: OPTIONS.rate, OPTIONS, "rate"),
    "record": (lambda: RECORD["rate"], RECORD.data, "rate"),
    "function's attribute": (lambda: tagged(), tagged, "rate"),
    "slot": (lambda: SLOTTED.rate, SLOTTED, "rate"),
    "attribute": (lambda: PLAIN.scaled(1), vars(PLAIN), "rate"),
    "class": (lambda: PLAIN.rate, Plain, "rate"),
    "property": (lambda: PLAIN.outer, HERE, "RATE"),
}


def rebind(monkeypatch, owner, name):
    (monkeypatch.setitem if isinstance(owner, dict) else monkeypatch.setattr)(owner, name, 5.0)


@pytest.mark.parametrize("way", WAYS)
def test_a_model_follows_and_a_derived_one_keeps(way, monkeypatch):
    rate, *target = WAYS[way]

    @bf.model
    def gauge(scale=1):
        bf.define("y", scale * rate() * bf.sample("x", bf.Choice([1, 3])))

    configured = gauge(10)
    derived = [gauge.given(x=3), gauge.do(x=3), gauge.units({"x": [3]})]
    assert (gauge.mean("y"), configured.mean("y")) == (4, 40)
    rebind(monkeypatch, *target)
    assert (gauge.mean("y"), configured.mean("y"), gauge(10).mean("y"), gauge.do(x=3).mean("y")) == (10, 100, 100, 15)
    assert [model.mean("y") for model in derived] == [6, 6, 6]
    assert derived[0].do(x=1).mean("y") == 2 and bf.model(derived[0]).mean("y") == 15


@pytest.mark.parametrize("way", WAYS)
def test_so_does_an_external_function(way, monkeypatch):
    rate, *target = WAYS[way]

    @bf.model
    def gauge():
        bf.define("y", bf.external(lambda value: rate() * value, bf.sample("x", bf.Uniform(1, 2))))

    derived = gauge.given(bf.variable("x") > 0)
    rebind(monkeypatch, *target)
    draws = gauge.draw(3)
    assert draws["y"] == pytest.approx(5 * draws["x"])
    for model in (derived, cloudpickle.loads(cloudpickle.dumps(derived))):
        draws = model.draw(3)
        assert draws["y"] == pytest.approx(2 * draws["x"])


def through(function):
    return bf.model(lambda: bf.define("y", bf.external(function, bf.sample("x", bf.Uniform(1, 2)))))


def slope_of(model):
    draws = model.draw(3)
    return pytest.approx(np.mean(draws["y"] / draws["x"]))


def test_an_external_function_that_cannot_be_copied_is_refused_once_it_has_changed(monkeypatch):
    model = through(np.vectorize(lambda value: RATE * value))
    derived = model.given(bf.variable("x") > 0)
    monkeypatch.setattr(HERE, "RATE", 5.0)
    assert slope_of(model) == 5
    with pytest.raises(bf.ButforError, match="`RATE`, which has changed since it was given"):
        derived.draw(3)


def test_an_external_function_keeps_an_array_inside_a_record():
    held = collections.namedtuple("Held", "weights")(np.array([2.0]))
    derived = through(lambda value: held.weights[0] * value).given(bf.variable("x") > 0)
    held.weights[0] = 5
    assert slope_of(derived) == 2


def test_a_name_that_the_function_sets_up_on_its_first_call_is_followed_afterwards():
    rate = None

    def lazily(value):
        nonlocal rate
        rate = rate or 2.0
        return rate * value

    model = through(lazily)
    derived = model.given(bf.variable("x") > 0)
    assert slope_of(model) == 2
    rate = 5.0
    assert (slope_of(model), slope_of(derived)) == (5, 2)


def test_a_function_in_an_intervention_means_what_it_meant_then():
    @bf.model
    def tank():
        x = bf.sample("x", bf.Choice([1, 3]))
        bf.define("y", 0 * x)
        bf.steps("s", lambda t, state: {}, initial={"level": 1.0}, length=2)

    x, models = bf.variable("x"), []
    for k in (1, 10):
        by_mechanism = tank.do(y=bf.mechanism(lambda x: k * x if x > 1 else 0, x))  # noqa: B023
        by_event = tank.do(bf.at(1, {"s.level": lambda t, state: k * state["level"]}))  # noqa: B023
        models.append((by_mechanism, tank.do(y=x.apply(lambda x: k * x)), by_event))  # noqa: B023
    for k, (by_mechanism, by_apply, by_event) in zip((1, 10), list(models), strict=True):
        expected, k = (1.5 * k, 2 * k, k), None
        assert (by_mechanism.mean("y"), by_apply.mean("y"), by_event.mean("s.level").value[2]) == expected


def test_a_redefined_helper_is_followed(monkeypatch):
    model = bf.model(lambda: bf.define("y", helper() * bf.sample("x", bf.Bernoulli(0.5))))
    assert model.mean("y") == 1
    monkeypatch.setattr(HERE, "helper", lambda: 8)
    assert model.mean("y") == 4


def test_a_fit_keeps_what_it_was_made_with(monkeypatch):
    model = bf.model(lambda: bf.define("y", RATE * bf.parameter("b", bf.Normal(0, 1))))
    fitted = model.with_posterior({"b": [[3.0]]})
    monkeypatch.setattr(HERE, "RATE", 5.0)
    assert fitted.mean("y") == 6


def test_through_models_that_ask_models():
    chance = 0.5

    @bf.model
    def chain(depth):
        bf.sample("x", bf.Bernoulli(chance * chain(depth - 1).prob("x") if depth else chance))

    outer = bf.model(lambda: bf.sample("x", bf.Bernoulli(chain(9).prob("x"))))
    assert outer.prob("x").value == pytest.approx(0.5**10)
    chance = 0.9
    assert outer.prob("x").value == pytest.approx(0.9**10)


def test_a_method_follows_its_instance():
    class Coin:
        chance = 0.25

        @bf.model
        def toss(self):
            bf.sample("heads", bf.Bernoulli(self.chance))

    coin = Coin()
    assert coin.toss.prob("heads") == 0.25
    coin.chance = 0.75
    assert coin.toss.prob("heads") == 0.75


def test_what_the_function_itself_changes_does_not_make_it_stale():
    reads, calls, cache = 0, [0], {}

    def doubled(value):
        calls[0] += 1
        return cache.setdefault(float(value), 2 * value)

    @bf.model
    def counting():
        nonlocal reads
        reads += 1
        bf.define("y", bf.external(doubled, bf.sample("x", bf.Uniform(0, 1))))

    counting.draw(10)
    before = calls[0]
    counting.draw(10, seed=1)
    assert reads == 1 and calls[0] >= before + 10


def test_an_external_function_in_a_loop_has_that_turns_values():
    @bf.model
    def total():
        x = bf.sample("x", bf.Choice([1.0, 3.0]))
        bf.define("y", sum(bf.external(lambda value: k * value, x) for k in (1, 10, 100)))  # noqa: B023

    assert total.mean("y") == 222


@pytest.mark.parametrize("make", [np.array, list, pd.Series])
def test_overwriting_an_array_changes_no_model(make):
    weights = make([1.0, 2.0])

    @bf.model
    def scaled(own):
        x = bf.sample("x", bf.Uniform(1, 2))
        bf.define("y", own[0] * weights[0] * bf.external(lambda value: weights[0] * value, x) / x)

    read, unread = scaled(weights), bf.model(lambda own: bf.define("y", own[0]))(weights)
    assert read.mean("y", samples=64).value == pytest.approx(1)
    weights[0] = 50
    assert (read.mean("y", samples=64).value, unread.mean("y").value) == pytest.approx((1, 1))


def test_an_estimator_that_is_fitted_again_is_followed():
    from sklearn.linear_model import LinearRegression

    line = LinearRegression().fit([[0], [1]], [0, 2])

    @bf.model
    def predicted():
        bf.define("y", bf.external(line.predict, bf.sample("x", bf.Uniform(0, 1), shape=1), vectorized=True))

    before = predicted.given(bf.variable("x")[0] > 0)
    line.fit([[0], [1]], [0, 6])
    for model, slope in [(before, 2), (predicted, 6)]:
        draws = model.draw(3)
        assert draws["y"] == pytest.approx(slope * draws["x"][:, 0])
