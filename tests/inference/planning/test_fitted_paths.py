"""A fit's own draws of a hidden path answer questions about the series that it was fitted to, and about no other."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import butfor as bf
from tests.inference.state_space.grid_smoother import normal_moves, smoothed

pytestmark = pytest.mark.slow

GRID, KEEPS, X = np.linspace(-5, 5, 201), np.linspace(0.0125, 0.9875, 40), bf.variable("p.x")


@bf.model
def counted(length):
    keep = bf.parameter("keep", bf.Uniform(0, 1))

    def step(t, state):
        x = keep * state["x"] + bf.sample("e", bf.Normal(0, 0.5))
        bf.sample("y", bf.Poisson(3 * np.exp(x)))
        return {"x": x}

    bf.steps("p", step, initial={"x": bf.sample("first", bf.Normal(0, 1))}, length=length)


def by_grid(series, length):
    """The chances of each state under each value of `keep`, and the log evidence."""
    padded = np.concatenate([series, np.full(length - len(series), np.nan)])
    likelihoods = stats.poisson.pmf(padded[:, None], 3 * np.exp(GRID))
    moves = [normal_moves(GRID, keep * GRID, 0.5) for keep in KEEPS]
    found = [smoothed(stats.norm.pdf(GRID), lambda _, own=own: own, likelihoods) for own in moves]
    return map(np.array, zip(*found, strict=True))


SERIES = [np.array([9, 12, 7, np.nan, 5, 2, 1, 0, 1, 0, 3, 4.0] * 3), np.array([0, 1, 0, 2, 5, 11, 8, 6.0] * 3)]
WEIGHTS = softmax(sum([*by_grid(series, 40)][1] for series in SERIES))


def truth(series, of=GRID, length=40):
    return WEIGHTS @ (next(by_grid(series, length)) @ of)


def assert_agrees(answer, expected):
    errors = (answer.value - expected) / answer.stderr
    assert np.abs(errors).max() < 4.5
    assert np.sqrt(np.mean(errors**2)) < 1.8


@pytest.fixture(scope="module")
def fitted():
    return counted(40).fit({"p.y": SERIES})


def test_the_training_series_take_no_particles(fitted):
    answer = fitted.given({"p.y": SERIES[0]}).mean(X)
    assert answer.method != "smc"
    assert_agrees(answer, truth(SERIES[0]))
    rows = fitted.units({"p.y": SERIES[::-1]}).prob(X > 0.025)
    assert rows.method != "smc"
    assert_agrees(rows, [truth(series, GRID > 0.025) for series in SERIES[::-1]])


def test_a_counterfactual_keeps_the_fitted_shocks(fitted):
    shifted = X.do(bf.at(5, {X: X + 1})) - X
    drawn = fitted.given({"p.y": SERIES[1]}).draw(4000, "keep", X, {"shift": shifted})
    assert drawn.method != "smc"
    assert drawn["shift"][:, 8] == pytest.approx(drawn["keep"] ** 3)
    spreads = np.sqrt(truth(SERIES[1], GRID**2) - truth(SERIES[1]) ** 2)
    assert drawn["p.x"].std(axis=0) == pytest.approx(spreads, rel=0.1)


def test_the_interval_is_that_of_the_parameters_alone(fitted):
    means = next(by_grid(SERIES[1], 40)) @ GRID
    low, high = fitted.given({"p.y": SERIES[1]}).mean(X[26]).interval(0.8)
    assert [low, high] == pytest.approx(np.interp([0.1, 0.9], WEIGHTS.cumsum() - WEIGHTS / 2, means[:, 26]), abs=0.05)


def test_other_evidence_and_more_precision_go_to_particles(fitted):
    other = np.where(np.arange(36) == 20, 2, SERIES[0])
    answer = fitted.given({"p.y": other}).mean(X, samples=2000)
    assert answer.method == "smc"
    assert_agrees(answer, truth(other))
    assert fitted.given({"p.y": SERIES[0]}).mean(X[9], samples=5000).method == "smc"
    assert fitted.given({"p.y": SERIES[0]}).mean(X[9], atol=0.05).method != "smc"
    assert fitted.given({"p.y": SERIES[0]}).mean(X[9], atol=0.004).stderr <= 0.004


def test_the_draws_are_saved_and_serve_a_longer_path(fitted, tmp_path):
    fitted.save(tmp_path / "fit.nc")
    reopened = counted(40).with_posterior(tmp_path / "fit.nc")
    first, second = (model.given({"p.y": SERIES[0]}).mean(X) for model in (fitted, reopened))
    assert np.array_equal(first.value, second.value)
    longer = reopened(length=45).given({"p.y": SERIES[0]}).mean(X**2)
    assert longer.method != "smc"
    assert_agrees(longer, truth(SERIES[0], GRID**2, 45))


def test_counts_that_are_read_outside_the_loop_keep_their_own_noise_too():
    @bf.model
    def outside():
        keep = bf.parameter("keep", bf.Uniform(0, 1))

        def step(t, state):
            return {"x": keep * state["x"] + bf.sample("e", bf.Normal(0, 0.5))}

        path = bf.steps("p", step, initial={"x": bf.sample("first", bf.Normal(0, 1))}, length=24)
        bf.sample("y", bf.Poisson(3 * np.exp(path["x"][1:])))

    seen, (chances, logs) = outside.fit({"y": [SERIES[1]]}).given(y=SERIES[1]), by_grid(SERIES[1], 24)
    answer = seen.mean(X)
    assert answer.method == "posterior"
    assert_agrees(answer, softmax(logs) @ (chances @ GRID))
    raised = seen.do(bf.at(10, {X: X + 1})).draw(1000, "y")["y"]
    assert (raised[:, :9] == SERIES[1][:9]).all()
    assert (raised >= SERIES[1]).all()


def test_a_path_whose_sign_the_chains_cannot_cross_is_smoothed_afresh():
    @bf.model
    def squared():
        noise = bf.parameter("noise", bf.HalfNormal(2))

        def step(t, state):
            bf.sample("y", bf.Normal(state["x"] ** 2, noise))
            return {"x": state["x"] + bf.sample("e", bf.Normal(0, 0.1))}

        bf.steps("p", step, initial={"x": bf.sample("first", bf.Normal(0, 3))}, length=30)

    series = np.random.default_rng(0).normal(9, 1, 30)
    answer = squared.fit({"p.y": [series]}, chains=1).given({"p.y": series}).prob(X[10] > 0, samples=1000)
    assert abs(answer.value - 0.5) < 4 * answer.stderr
