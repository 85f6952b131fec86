"""Processes in discrete time, against closed forms. Short ones are unrolled and long ones are loops: both are tried."""

import numpy as np
import pytest
from scipy import stats

import butfor as bf

x, shock = bf.variables("walk.x walk.shock")
both = pytest.mark.parametrize("length", [8, 40])


@bf.model
def walk(length, keep=0.8):
    drift = bf.sample("drift", bf.Normal(0, 1))

    def step(t, state):
        return {"x": keep * state["x"] + drift + bf.sample("shock", bf.Normal(0, 0.5))}

    bf.steps("walk", step, initial={"x": 0.0}, length=length)


def run(shocks, drift, start=0.0):
    values = [start]
    for one in shocks:
        values.append(0.8 * values[-1] + drift + one)
    return np.array(values)


def stepped(step, initial, length, **options):
    def system():
        bf.steps("p", step, initial=initial, length=length, **options)

    return bf.model(system)


def agrees(estimate, expected):
    return np.all(np.abs(estimate.value - expected) <= 5 * estimate.stderr + 1e-9)


@both
def test_an_event_changes_the_carried_state(length):
    halving = stepped(lambda t, s: {"x": s["x"] / 2}, {"x": 8}, length)
    assert list(halving.do(bf.at(2, {"p.x": 10})).mean("p.x").value[:5]) == [8, 4, 10, 5, 2.5]
    assert list(halving.do(bf.variable("p.x")[2].to(10)).mean("p.x").value[:5]) == [8, 4, 10, 5, 2.5]
    assert list(halving.do(bf.between(1, 3, {"p.x": 6})).mean("p.x").value[:5]) == [8, 6, 6, 3, 1.5]
    refill = bf.when(lambda t, s: s["p.x"] < 3, {"p.x": 8}, repeat=2)
    assert list(halving.do(refill).mean("p.x").value[:8]) == [8, 4, 8, 4, 8, 4, 2, 1]


@both
def test_a_counterfactual_path_keeps_the_abducted_shocks(length):
    shocks = np.random.default_rng(1).normal(0, 0.5, length)
    seen = walk(length).do(drift=0.3).given({x: run(shocks, 0.3)})
    assert seen.mean(shock).value == pytest.approx(shocks)
    assert seen.do(drift=1).mean(x).value == pytest.approx(run(shocks, 1))
    assert seen.do(bf.at(0, {x: x + 2})).mean(x).value == pytest.approx(run(shocks, 0.3, 2))
    assert seen.do({shock: shock * 2}).mean(x).value == pytest.approx(run(2 * shocks, 0.3))
    wider = bf.mechanism(lambda: bf.Normal(0, 1.5))
    assert seen.do({shock: wider}).mean(x).value == pytest.approx(run(3 * shocks, 0.3))
    calm = seen.do(bf.between(2, 4, {shock: 0}))
    assert calm.mean(x).value == pytest.approx(run(shocks * ~np.isin(range(length), [2, 3]), 0.3))
    assert seen.do({x: x.actual, "drift": 5}).mean(x).value == pytest.approx(run(shocks, 0.3))


@both
def test_a_path_with_gaps_gives_the_gaussian_posterior(length):
    loadings = np.array([run(0.5 * row[1:], row[0]) for row in np.eye(length + 1)]).T  # of x on standard noise
    data = loadings @ np.random.default_rng(2).normal(size=length + 1)
    data[[0, 3, 4, length]] = np.nan
    known = ~np.isnan(data)
    noise = np.linalg.pinv(loadings[known]) @ data[known]
    seen = walk(length).given({x: data})
    assert agrees(seen.mean("drift"), noise[0])
    assert agrees(seen.mean(x), loadings @ noise)
    assert agrees(seen.do(drift=0).mean(x), loadings[:, 1:] @ noise[1:])


@both
def test_evidence_on_a_steps_sample_and_on_one_time(length):
    shocks = np.where(np.arange(length) % 3, 0.25, np.nan)
    assert agrees(walk(length).do(drift=0).given({shock: shocks}).mean(x), run(np.nan_to_num(shocks), 0))
    assert agrees(walk(length).do(drift=0).given(x[2] == 1).mean(x[1]), 0.8 / 1.64)


@both
def test_counts_are_evidence_too(length):
    @bf.model
    def arrivals():
        rate = bf.sample("rate", bf.Gamma(2, 1))
        bf.steps("p", lambda t, s: {"n": s["n"] + bf.sample("new", bf.Poisson(rate))}, initial={"n": 0}, length=length)

    counts = np.random.default_rng(3).poisson(3, length)
    expected = (2 + counts.sum()) / (1 + length)
    assert agrees(arrivals.given({"p.new": counts}).mean("rate"), expected)
    assert agrees(arrivals.given({"p.n": np.cumsum([0, *counts])}).mean("rate"), expected)


@pytest.mark.parametrize("length", [6, 140])
def test_a_hidden_chain_of_labels_is_exact(length):
    def step(t, state):
        stays = 0.9 if state["sky"] == "sun" else 0.3
        sky = bf.sample("next", bf.Choice({"sun": stays, "rain": 1 - stays}))
        bf.sample("umbrella", bf.Bernoulli(0.8 if sky == "rain" else 0.1))
        return {"sky": sky}

    umbrellas, belief = np.random.default_rng(4).integers(0, 2, length), np.array([1.0, 0.0])
    for one in umbrellas:
        belief = belief @ [[0.9, 0.1], [0.3, 0.7]] * stats.bernoulli.pmf(one, [0.1, 0.8])
    found = (
        stepped(step, {"sky": "sun"}, length).given({"p.umbrella": umbrellas}).prob(bf.variable("p.sky")[-1] == "rain")
    )
    assert found.exact
    assert found.value == pytest.approx(belief[1] / belief.sum())


@both
def test_a_state_is_solved_for_the_noise_of_an_earlier_step(length):
    def step(t, state):
        return {"x": state["x"] + state["v"], "v": state["v"] + bf.sample("push", bf.Normal(0, 1))}

    pushes = np.random.default_rng(5).normal(size=length)
    places = np.cumsum([0, 0, *np.cumsum(pushes[:-1])])
    found = stepped(step, {"x": 0.0, "v": 0.0}, length).given({"p.x": places}).mean("p.push")
    assert agrees(found, [*pushes[:-1], 0])


def test_fit_learns_from_a_path_with_gaps():
    @bf.model
    def drifting():
        drift = bf.parameter("drift", bf.Normal(0, 1))
        bf.steps("p", lambda t, s: {"x": s["x"] + bf.sample("e", bf.Normal(drift, 1))}, initial={"x": 0.0}, length=48)

    data = np.cumsum([0, *np.random.default_rng(7).normal(0.5, 1, 48)])
    data[[5, 20]] = np.nan
    found = drifting.fit({"p.x": data[None]}).mean("drift")
    assert abs(found.value - data[-1] / 49) < 0.02  # a seventh of the posterior's standard deviation


def test_ten_thousand_steps_are_one_operation():
    shocks = np.random.default_rng(6).normal(0, 0.5, 10_000)
    seen = walk(10_000).do(drift=0).given({x: run(shocks, 0)})
    assert seen.do(drift=1).mean(x).value == pytest.approx(run(shocks, 1))


@both
def test_a_sample_in_a_branch_is_nan_where_it_is_not_reached(length):
    def step(t, state):
        if t % 2:
            return {"x": state["x"] + bf.sample("gain", bf.Exponential(1), shape=2)}
        return {}

    draws = stepped(step, {"x": np.zeros(2)}, length).draw(20)
    assert np.isnan(draws["p.gain"][:, ::2]).all()
    assert draws["p.x"][:, -1] == pytest.approx(np.nansum(draws["p.gain"], axis=1))


@both
def test_a_law_given_to_a_path_is_drawn_at_each_step(length):
    found = walk(length, keep=1).do({shock: bf.Normal(0, 2), "drift": 0}).mean(x[-1] ** 2)
    assert agrees(found, 4 * length)


@both
def test_an_invalid_law_in_a_step_is_reported(length):
    def step(t, state):
        return {"x": bf.sample("next", bf.Normal(0, state["x"]))}

    with pytest.raises(bf.ButforError, match=r"'p\.next' \(Normal\) gets scale"):
        stepped(step, {"x": 1.0}, length).mean("p.x")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: walk(40).given({x: np.ones(41)}).mean("drift"), "impossible"),
        (lambda: walk(8).do(bf.at(1.5, {x: 0})).mean(x), "between two steps"),
        (lambda: walk(8).do(bf.at(1, {x: shock})).mean(x), "before the step has made it"),
        (lambda: walk(0).mean(x), "at least 1"),
        (lambda: stepped(lambda t, s: {"x": bf.sample("x", bf.Normal())}, {"x": 0}, 3).variables, "both a state"),
        (lambda: stepped(lambda t, s: {"x": "up"}, {"x": 0}, 3).variables, "starts as a number"),
        (lambda: stepped(lambda t, s: {"x": bf.parameter("a", bf.Normal())}, {"x": 0}, 3).variables, "every moment"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(bf.ButforError, match=message):
        ask()


@pytest.mark.parametrize("length", [4, 200])
def test_a_mixture_picks_its_part_afresh_at_each_step(length):
    import numpyro.distributions as dist

    @bf.model
    def showers():
        def step(t, state):
            parts = [dist.Delta(0.0), dist.Exponential(1.0)]
            rain = bf.sample(
                "rain", dist.MixtureGeneral(dist.Categorical(np.ones(2) / 2), parts, support=parts[0].support)
            )
            return {"wet": state["wet"] + (rain > 0)}

        bf.steps("sky", step, initial={"wet": 0}, length=length)

    days = showers.draw(4000, "sky.wet")["sky.wet"][:, -1]
    assert [days.mean(), days.var()] == pytest.approx([length / 2, length / 4], rel=0.1)  # a binomial's


@pytest.mark.parametrize(("key", "message"), [("new", "as a state too"), ("totl", "Did you mean 'total'")])
def test_a_path_that_is_no_state_is_refused_with_a_remedy(key, message):
    @bf.model
    def tally():
        def step(t, state):
            return {"total": state["total"] + bf.sample("new", bf.Bernoulli(0.5))}

        bf.define("read", bf.steps("p", step, initial={"total": 0}, length=3)[key])

    with pytest.raises(bf.ButforError, match=message):
        tally.mean("read")
