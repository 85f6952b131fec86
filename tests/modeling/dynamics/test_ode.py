"""Differential equations and their events, against closed forms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from modeling.dynamics.epidemic import epidemic
from scipy.integrate import solve_ivp

import butfor as bf
from butfor.core.scm import Reference
from butfor.core.terms.program import lay_out
from butfor.core.terms.term import leaves
from butfor.modeling.dynamics import solve
from butfor.utils.backend.jit import JAX

x, total = bf.variables("decay.x decay.total")
TIMES = np.arange(5.0)


@bf.model
def decay():
    rate = bf.sample("rate", bf.Uniform(0.5, 1.5))

    def flow(t, state):
        return {"x": -rate * state["x"], "total": state["x"]}

    bf.ode("decay", flow, initial={"x": 1.0, "total": 0.0}, times=TIMES)


def solved(flow, initial, times, **options):
    def system():
        bf.ode("p", flow, initial=initial, times=times, **options)

    return bf.model(system)


def path(model, name="p.x"):
    return model.mean(name).value


def near(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize(
    ("policies", "mean", "chance"),
    [
        ({"lockdown": 0, "mask": 0}, 17.407, 0.0448),
        ({"lockdown": 0, "mask": 1}, 26.178, 0.8067),
        ({"lockdown": 1, "mask": 0}, 26.417, 0.8278),
        ({"lockdown": 1, "mask": 1}, 26.808, 0.7085),
        ({}, 24.202, 0.5969),
    ],
)
def test_each_policy_has_its_known_overshoot(policies, mean, chance):
    found, risk = epidemic.do(policies).mean("overshoot"), epidemic.do(policies).prob("too_high")
    assert abs(found.value - mean) < 0.01 + 4 * found.stderr
    assert abs(risk.value - chance) < 5e-4 + 4 * risk.stderr


def test_new_rates_and_events_of_a_known_form_compile_nothing():
    epidemic.mean("overshoot")
    before = solve._compiled.cache_info().misses
    epidemic.do(beta=0.04, lockdown=1).mean("overshoot")
    epidemic.do(bf.at(3.3, {"sir.damping": 0.2}), mask=0).mean("overshoot")
    assert solve._compiled.cache_info().misses == before


def test_an_event_at_a_saved_time_shows_there_and_is_carried_on():
    dosed = decay.do(bf.at(1, {"decay.x": x + 2}), rate=1)
    assert path(dosed, x)[:3] == pytest.approx([1, 2.367879, 0.871094], abs=1e-6)


def test_events_at_the_first_and_last_times_count():
    dosed = decay.do(bf.at(0, {"decay.x": x + 2}), bf.at(4, {"decay.x": x + 1}), rate=1)
    assert path(dosed, x) == near(3 * np.exp(-TIMES) + (TIMES == 4))


def test_each_unit_keeps_its_own_rate_time_and_dose():
    moment, dose = bf.fresh(bf.Uniform(0, 4)), bf.fresh(bf.Exponential(1))
    draws = decay.do(bf.at(moment, {"decay.x": x + dose})).draw(500, "rate", x, {"moment": moment, "dose": dose})
    rate, since = draws["rate"][:, None], TIMES - draws["moment"][:, None]
    expected = np.exp(-rate * TIMES) + (since >= 0) * draws["dose"][:, None] * np.exp(-rate * since)
    assert draws["decay.x"] == near(expected)


def test_simultaneous_events_run_in_order_with_interventions_last():
    events = [bf.at(1, {"x": lambda t, s: s["x"] + 1}), bf.at(1, {"x": bf.variable("x") * 3})]
    model = solved(lambda t, s: {}, {"x": 1.0}, [0, 1, 2], events=events)
    assert path(model) == near([1, 6, 6])
    assert path(model.do(bf.at(1, {"p.x": lambda t, s: s["p.x"] ** 2}))) == near([1, 36, 36])


def test_a_clamp_holds_until_just_before_its_end_and_feeds_the_other_states():
    clamped = decay.do(bf.between(1, 3, {"decay.x": 2}), rate=1)
    assert path(clamped, x) == near([1, 2, 2, 2, 2 / math.e])
    assert path(clamped, total)[3] == near(1 - 1 / math.e + 4)
    brief = decay.do(bf.between(1.5, 1.5001, {"decay.x": 1e4}), rate=1)
    assert path(brief, x)[2] == near(1e4 * math.exp(-0.4999))


def test_a_long_schedule_of_clamps_and_doses_keeps_its_order():
    """If each had code of its own, this would take minutes to compile."""
    events = []
    for day in range(60):
        events += [bf.between(day, day + 0.5, {"rate": day}), bf.at(day + 0.5, {"rate": 0})]
        events += [bf.at(day + 0.75, {"x": bf.variable("x") + 1})]
    events += [bf.at(3.75, {"rate": bf.variable("x")}), bf.at(3.75, {"x": bf.variable("x") + 100})]
    model = solved(lambda t, s: {"total": s["rate"]}, dict.fromkeys(["rate", "total", "x"], 0), [0, 60], events=events)
    assert path(model, "p.total")[1] == near(sum(range(60)) / 2 + 4 * 0.25)


def test_overlapping_clamps_yield_to_the_latest():
    spans = [(0, 1, 5), (2, 4, 7), (1.5, 2.5, 3), (0.5, 0.75, 1)]
    clamped = decay.do(*[bf.between(start, stop, {"decay.x": level}) for start, stop, level in spans], rate=0)
    assert path(clamped, total) == near([0, 4, 8, 13, 20])


def test_a_plain_intervention_clamps_a_state_at_all_times():
    assert path(decay.do({"decay.x": 2}), total) == near(2 * TIMES)
    assert path(decay.do({"decay.x": 1 + total}), total) == near(np.expm1(TIMES))
    assert path(decay.do(bf.select("decay.*").to(3)), total) == near(3 + 0 * TIMES)


def test_a_held_path_drives_the_others_as_it_actually_did():
    held = decay.do(rate=1).given(bf.variable("rate") > 0).do({"decay.x": x.actual, "rate": 3})
    assert path(held, x) == near(np.exp(-TIMES))
    assert path(held, total) == near(-np.expm1(-TIMES))


def test_a_trigger_fires_in_its_direction():
    def level(t, state):
        return state["x"] - 0.5

    events = [
        bf.when(level, {"up": lambda t, s: t}, direction="up"),
        bf.when(level, {"down": lambda t, s: t}, direction="down"),
        bf.when(level, {"count": lambda t, s: s["count"] + 1}, repeat=True),
    ]
    model = solved(
        lambda t, s: {"x": jnp.cos(t)}, dict.fromkeys(["x", "up", "down", "count"], 0), [0, 10], events=events
    )
    assert [path(model, f"p.{name}")[1] for name in ("up", "down", "count")] == near([math.pi / 6, 5 * math.pi / 6, 4])


def test_a_trigger_as_an_intervention_fires_at_each_units_own_time():
    draws = decay.do(bf.when(x < 0.5, {"decay.x": 1}, repeat=2)).draw(300, "rate", x)
    exponent = draws["rate"][:, None] * TIMES
    assert draws["decay.x"] == near(np.exp(-exponent) * 2 ** np.minimum(exponent // math.log(2), 2))


def test_a_pulse_in_the_flow_is_not_missed():
    def flow(t, state):
        return {
            "branch": 1000.0 if 3.3 < t < 3.301 else 0.0,
            "window": jnp.where(abs(t - 7.7) < 1e-3, 500.0, 0.0),
            "daily": 100.0 * (t % 1 > 0.99),
            "table": [1.0, 0.0, 0.0, 5.0, 0.0][int(t / 2)],
            "bell": jnp.exp(-(((t - 4.4) / 0.001) ** 2)) * 1000,
        }

    areas = {"branch": 1, "window": 1, "daily": 10, "table": 12, "bell": math.sqrt(math.pi)}
    model = solved(flow, dict.fromkeys(areas, 0), [0, 10])
    assert {name: path(model, f"p.{name}")[1] for name in areas} == near(areas)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        (lambda t: np.interp(t, [0, 50, 50.1, 50.2, 100], [0, 0, 10.0, 0, 0]), 1),
        (lambda t: jnp.array([0.0, 5, 0])[jnp.searchsorted(jnp.array([20, 20.2]), t)], 1),
        (lambda t: 1000 / (1 + ((t - 50) / 0.001) ** 2), 2 * math.atan(50_000)),
        (lambda t: math.sin(math.pi * t / 10) ** 200, 100 * math.comb(200, 100) / 2**200),
    ],
)
def test_a_pulse_from_a_table_or_a_power_is_not_missed(pulse, area):
    model = solved(lambda t, state: {"x": pulse(t)}, {"x": 1}, [0, 100])
    assert path(model)[1] == pytest.approx(1 + area, rel=1e-4)


def test_a_long_table_of_a_state_is_followed_entry_by_entry():
    knots = np.arange(6001.0)
    rain = 1.0 * (knots == 4321)

    def flow(t, state):
        return {"age": 1, "x": np.interp(state["age"], knots, rain)}

    assert path(solved(flow, {"age": 0, "x": 1}, [0, 6000]))[1] == pytest.approx(2, rel=1e-4)


def test_a_trigger_sees_every_wave_while_the_states_allow_long_steps():
    count = {"x": lambda t, state: state["x"] + 1}
    wave = bf.when(lambda t, state: math.sin(t) - 0.5, count, direction="up", repeat=True)
    model = solved(lambda t, state: {"clock": 1}, {"x": 0, "clock": 1}, [0, 100], events=[wave])
    assert path(model)[1] == 16


def test_a_flow_may_branch_on_its_state():
    def flow(t, state):
        if state["x"] > 0.5:
            return {"x": -1.0, "spent": 1.0}
        return {"x": -state["x"]}

    model = solved(flow, {"x": 2.0, "spent": 0.0}, [0, 1, 2])
    assert (path(model)[2], path(model, "p.spent")[2]) == near((0.5 * math.exp(-0.5), 1.5))


def test_tiny_states_are_as_accurate_as_any():
    model = solved(lambda t, s: {"x": -s["x"]}, {"x": 1e-18}, TIMES)
    assert path(model) * 1e18 == near(np.exp(-TIMES))


def test_array_states_take_events_by_element():
    turn = np.array([[0.0, 1.0], [-1.0, 0.0]])
    model = solved(lambda t, s: {"x": turn @ s["x"]}, {"x": [0.0, 1.0]}, [0, 1, 2])
    assert path(model)[2] == near([math.sin(2), math.cos(2)])
    stopped = model.do(bf.at(1, {bf.variable("p.x")[1]: 0}))
    assert path(stopped)[2] == near(math.sin(1) * np.array([math.cos(1), -math.sin(1)]))


def test_a_stiff_equation_needs_the_stiff_solver():
    def rates(a, b, c):
        return -0.04 * a + 1e4 * b * c, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2

    def flow(t, state):
        return dict(zip("xyz", rates(*state.values()), strict=True))

    start, times = {"x": 1.0, "y": 0.0, "z": 0.0}, [0, 1, 100, 10_000]
    truth = solve_ivp(lambda t, y: rates(*y), (0, 10_000), [1, 0, 0], "Radau", times, rtol=1e-9, atol=1e-13).y
    assert path(solved(flow, start, times, stiff=True, max_steps=200)) == near(truth[0])
    with pytest.raises(bf.ButforError, match="stiff=True"):
        path(solved(flow, start, times, max_steps=2000))


def test_a_blow_up_names_its_unit_and_spoils_no_other():
    @bf.model
    def runaway():
        start = bf.sample("start", bf.Uniform(0, 1.01))
        bf.ode("p", lambda t, s: {"x": s["x"] ** 2}, initial={"x": start}, times=[0, 1])

    with pytest.raises(bf.ButforError, match=r"'p' fails at t = 0\.99\d*, for a unit with start = 1\.0.*blows up"):
        runaway.mean("p.x")
    start = bf.variable("start")
    draws = runaway.given(start**2 + start < 0.75).draw(200, start, "p.x")
    assert draws["p.x"][:, 1] == near(draws["start"] / (1 - draws["start"]))


def gradient(model, name, at):
    """The last value of a path and its derivative in the one variable that it reads, as `fit` would take them."""
    term = model._structure[name].mechanism
    program, constants = lay_out([term], leaves([term], Reference))
    with jax.enable_x64(True):
        found = jax.value_and_grad(lambda value: program.run(JAX, [value[None]], constants)[0][0, -1])(jnp.array(at))
        return tuple(map(float, found))


@pytest.mark.parametrize("way", ["at", "when", "branch"])
@pytest.mark.slow
def test_the_gradient_in_an_events_time(way):
    @bf.model
    def delayed():
        delay = bf.sample("delay", bf.Uniform(0, 2))
        event = bf.when(lambda t, s: s["clock"] - delay, {"on": 1}) if way == "when" else bf.at(delay, {"on": 1})

        def flow(t, state):
            return {"x": -state["x"] * (t > delay if way == "branch" else state["on"]), "clock": 1.0}

        initial = {"x": 1.0, "on": 0.0, "clock": 0.0}
        bf.ode("p", flow, initial=initial, times=[0, 2], events=[event] * (way != "branch"))

    assert gradient(delayed, "p.x", 1.0) == near((0.367879, 0.367879))


def test_the_graph_and_the_printed_model_show_the_equation():
    assert set(decay.graph.directed) == {("rate", "decay.x"), ("rate", "decay.total")}
    assert "decay.total[5] ~ ode(from 0, at the rate decay.x)" in str(decay)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: decay.do(bf.at(1, {"x": 0})), "no variable 'x'"),
        (lambda: decay.do(bf.at(1, {"rate": 0})), "not a path"),
        (lambda: decay.do(bf.at(-1, {"decay.x": 0})).mean(x), "path starts at 0"),
        (lambda: decay.do(bf.between(2, 1, {"decay.x": 0})).mean(x), "before it starts"),
        (lambda: decay.do(bf.at(x, {"decay.x": 0})).mean(x), "Use bf.when"),
        (lambda: decay.do({"decay.x": x + 1}).mean(x), "shift it once"),
        (lambda: decay.do({"decay.x": TIMES}).mean(total), "saved times only"),
        (lambda: decay.do(bf.when(x == 0.5, {"decay.x": 1})).mean(x), "equality"),
        (lambda: decay.given(x[2] == 0.2).mean("rate"), "give the measurement its noise"),
        (lambda: bf.when(x, {"decay.x": 1}, direction="left"), "not known"),
        (lambda: path(solved(lambda t, s: {"y": 1}, {"x": 0}, [0, 1])), "no state 'y'"),
        (lambda: path(solved(lambda t, s: [1], {"x": 0}, [0, 1])), "does not return a dict"),
        (lambda: path(solved(lambda t, s: {}, {"x": 0}, [1, 0])), "increasing"),
        (lambda: path(solved(lambda t, s: {"x": np.ones(2)}, {"x": 0}, [0, 1])), "shape"),
        (lambda: path(solved(lambda t, s: {"x": bf.sample("u", bf.Normal())}, {"x": 0}, [0, 1])), "every moment"),
        (lambda: path(solved(lambda t, s: {"x": bf.external(np.sin, t)}, {"x": 0}, [0, 1])), "cannot be compiled"),
        (lambda: path(solved(lambda t, s: {"x": [1.0, 2.0][int(t)]}, {"x": 0}, [0, 3])), "fails at t = 2.*range"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask()
