import numpy as np
import pytest
from scipy import stats

import butfor as bf
from tests.inference.state_space import path_cases as cases

slow = pytest.mark.slow


def errors_of(answer, case):
    is_random = case.spreads > 1e-6
    assert answer.value[~is_random] == pytest.approx(case.means[~is_random], abs=1e-5)
    return (answer.value - case.means)[is_random] / answer.stderr[is_random]


@pytest.mark.parametrize("build", [cases.volatility, *(pytest.param(one, marks=slow) for one in cases.OTHERS)])
def test_a_path_agrees_with_a_grid(build):
    case = build()
    answer = case.seen.mean(case.state, samples=4000, method="sample")
    errors = errors_of(answer, case)
    assert answer.method == "smc" and (answer.stderr < 0.2 * case.spreads + 1e-6).all()
    assert np.abs(errors).max() < 4.5 and np.mean(errors**2) < 2.5


@pytest.mark.parametrize(
    "build", [cases.volatility, *(pytest.param(one, marks=slow) for one in (cases.outbreak, cases.sampled_level))]
)
def test_so_does_the_evidence(build):
    case = build()
    evidence = case.seen.evidence_probability(log=True, samples=30_000, method="sample")
    assert abs(evidence.value - case.log_evidence) < 4 * evidence.stderr < 2


@slow
@pytest.mark.parametrize("build", [cases.volatility, cases.kitagawa])
def test_errors_are_honest_over_twenty_seeds(build):
    case = build()
    errors = np.array([errors_of(case.seen.mean(case.state, samples=2000, seed=seed), case) for seed in range(20)])
    assert 0.8 < np.sqrt(np.mean(errors**2)) < 1.2
    assert np.abs(errors.mean(axis=0)).max() < 4 / np.sqrt(20)  # what is left of the bias


def test_a_counterfactual_keeps_every_shock():
    case = cases.volatility()
    path, readings = bf.variable("p.x"), bf.variable("p.y")
    calm = bf.at(20, {"p.x": -1.0})
    drawn = case.seen.draw(200, {"x": path, "y": readings, "other x": path.do(calm), "other y": readings.do(calm)})
    change = np.hstack([np.zeros((200, 20)), np.outer(-1 - drawn["x"][:, 20], 0.9 ** np.arange(41))])
    assert drawn["other x"] == pytest.approx(drawn["x"] + change, abs=1e-7)
    assert drawn["other y"][:, 20:] == pytest.approx((drawn["y"] * np.exp(change[:, 1:] / 2))[:, 20:], rel=1e-6)
    assert np.abs((drawn["x"].mean(axis=0) - case.means) / case.spreads).max() < 4.5 / np.sqrt(200)


@slow
def test_chaos_does_not_amplify_rounding_before_an_intervention():
    case = cases.ricker(200)
    other = case.seen.do(bf.at(190, {"p.x": 0.0})).mean("p.x", samples=500)
    errors = (other.value - case.means)[1:190] / other.stderr[1:190]
    assert np.mean(errors**2) < 2 and (other.stderr[1:190] < 0.3 * case.spreads[1:190]).all()


@slow
def test_each_row_is_smoothed_under_each_draw_of_the_parameters():
    rows, keeps = [cases.readings_of(cases.volatility_model(40), seed=seed) for seed in (2, 3)], (0.5, 0.95)
    fitted = cases.volatility_model(40, None).with_posterior({"keep": np.tile(keeps, (4, 32))})
    answer = fitted.units({"p.y": np.array(rows)}).mean("p.x", samples=8000)
    means = np.array([[cases.volatility_of(row, keep).means for row in rows] for keep in keeps])
    assert np.abs((answer.value - means.mean(axis=0)) / answer.stderr).max() < 4.5
    low, high = fitted.given({"p.y": rows[0]}).mean("p.x", samples=8000).interval(0.5)
    assert np.mean(high - low) == pytest.approx(np.abs(means[0, 0] - means[1, 0]).mean(), rel=0.25)


def test_a_path_held_within_bounds_is_smoothed():
    @bf.model
    def walk():
        bf.steps("p", lambda t, s: {"x": s["x"] + bf.sample("e", bf.Uniform(-1, 1))}, initial={"x": 0.0}, length=40)

    grid = (np.arange(400) - 199.5) / 200  # the steps' density is flat, and its edges fall on those of the cells
    moves = np.clip(200.5 - np.abs(np.subtract.outer(np.arange(400), np.arange(400))), 0, 1) / 400
    later = np.linalg.matrix_power(moves, 39).sum(axis=1)
    seen, path = walk.given(abs(bf.variable("p.x")) < 1), bf.variable("p.x")
    answer = seen.mean(path[1] ** 2, samples=4000)
    assert answer.value == pytest.approx(np.average(grid**2, weights=later), abs=4 * answer.stderr)


@slow
def test_rival_explanations_of_a_long_path_are_refused():
    @bf.model
    def sensor():
        def step(t, state):
            x = state["x"] + bf.sample("shock", bf.StudentT(3, 0, 0.3))
            bf.sample("y", bf.StudentT(3, x, 0.3))
            return {"x": x}

        bf.steps("p", step, initial={"x": 0.0}, length=2100)

    two_glitches_or_two_jumps = 10.0 * np.isin(np.arange(2100), [40, 41])
    with pytest.raises(bf.ButforError, match="several far explanations"):
        sensor.given({"p.y": two_glitches_or_two_jumps}).mean("p.x")


@slow
def test_an_invalid_distribution_on_the_path_is_reported():
    @bf.model
    def visits():
        def step(t, state):
            x = state["x"] + bf.sample("shock", bf.Normal(0, 1))
            bf.sample("y", bf.Normal(0, x))
            return {"x": x}

        bf.steps("p", step, initial={"x": 1.0}, length=30)

    with pytest.raises(bf.ButforError, match="fails at t"):
        visits.given({"p.y": stats.norm.ppf(np.linspace(0.1, 0.9, 30))}).mean("p.x")
