"""A clamp on a state that does not move lifts at its stop time, in equations and in steps alike."""

import numpy as np
import pytest

import butfor as bf

rate = bf.variable("p.rate")
LENGTHS = {"short": 6, "long": 40}


def process(kind, events=(), says=lambda state: {}):
    """`total` adds up `rate`, and `clock` tells the time."""

    def flow(t, state):
        return {"total": state["rate"], "clock": 1.0, **says(state)}

    def step(t, state):
        return {"total": state["total"] + state["rate"], "clock": state["clock"] + 1, **says(state)}

    def model():
        initial = {"rate": 1.0, "total": 0.0, "clock": 0.0}
        if kind == "ode":
            bf.ode("p", flow, initial=initial, times=np.arange(7.0), events=events)
        else:
            bf.steps("p", step, initial=initial, length=LENGTHS[kind], events=events)

    return bf.model(model)


def assert_rates(model, expected):
    assert model.mean(rate).value[:7] == pytest.approx(expected)
    assert model.mean("p.total").value[6] == pytest.approx(sum(expected[:6]))


def tripled(t, state):
    return 3 * state["rate"]


STORIES = {
    "alone": (lambda r: [bf.between(1, 3, {r: 0})], [1, 0, 0, 1, 1, 1, 1]),
    "from the start": (lambda r: [bf.between(0, 2, {r: 5})], [5, 5, 1, 1, 1, 1, 1]),
    "set inside": (lambda r: [bf.between(1, 4, {r: 0}), bf.at(2, {r: 7})], [1, 0, 0, 0, 7, 7, 7]),
    "scaled inside": (lambda r: [bf.between(1, 4, {r: 0}), bf.at(2, {r: tripled})], [1, 0, 0, 0, 3, 3, 3]),
    "scaled at the stop": (lambda r: [bf.between(1, 4, {r: 0}), bf.at(4, {r: tripled})], [1, 0, 0, 0, 3, 3, 3]),
    "nested": (lambda r: [bf.between(1, 5, {r: 2}), bf.between(2, 3, {r: 4})], [1, 2, 4, 2, 2, 1, 1]),
    "overlapping": (lambda r: [bf.between(1, 3, {r: 2}), bf.between(2, 5, {r: 4})], [1, 2, 4, 4, 4, 1, 1]),
    "of itself": (lambda r: [bf.between(1, 4, {r: tripled})], [1, 3, 3, 3, 1, 1, 1]),
    "triggered inside": (
        lambda r: [bf.between(1, 4, {r: 0}), bf.when(lambda t, s: s["clock"] > 1.5, {r: tripled})],
        [1, 0, 0, 0, 3, 3, 3],
    ),
}


@pytest.mark.parametrize("kind", ["ode", *LENGTHS])
@pytest.mark.parametrize("story", STORIES)
def test_a_state_goes_back_to_what_it_would_have_been(kind, story):
    events, expected = STORIES[story]
    assert_rates(process(kind).do(*events("p.rate")), expected)
    assert_rates(process(kind, events("rate")), expected)


@pytest.mark.parametrize(
    ("kind", "says"), [("ode", lambda state: {"rate": 0}), ("short", lambda state: {"rate": state["rate"]})]
)
def test_saying_that_a_state_stays_is_the_same_as_omitting_it(kind, says):
    assert_rates(process(kind, says=says).do(bf.between(1, 3, {rate: 0})), [1, 0, 0, 1, 1, 1, 1])


@pytest.mark.parametrize("kind", ["ode", *LENGTHS])
def test_each_unit_is_released_at_its_own_time(kind):
    stop = bf.fresh(bf.Choice([2, 4]))
    draws = process(kind).do(bf.between(1, stop, {rate: 0})).draw(20, rate, {"stop": stop})
    times = np.arange(7)
    assert (draws["p.rate"][:, :7] == ((times < 1) | (times >= draws["stop"][:, None]))).all()


def test_a_whole_number_goes_back_after_a_fraction():
    @bf.model
    def shop():
        tills = bf.sample("tills", bf.Choice([2, 4]))
        bf.steps("p", lambda t, state: {}, initial={"rate": tills}, length=3)

    assert shop.do(bf.between(1, 2, {rate: 0.5})).mean(rate).value == pytest.approx([3, 0.5, 3, 3])


def test_a_clamp_on_one_element_lets_the_others_move():
    @bf.model
    def pair():
        bf.ode("p", lambda t, state: {"rate": -state["rate"]}, initial={"rate": np.ones(2)}, times=np.arange(4.0))

    found = pair.do(bf.between(1, 2, {rate[0]: 5})).mean(rate).value
    assert found == pytest.approx(np.transpose([[1, 5, 5, 5 / np.e], np.exp(-np.arange(4))]), rel=1e-5)
