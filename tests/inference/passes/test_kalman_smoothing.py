"""Linear Gaussian paths, against conditioning one joint normal distribution of everything."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import butfor as bf

T = 40  # too long to be unrolled
RANDOM = np.random.default_rng(0)
CONTROL, READINGS, PAIRS = RANDOM.normal(size=T), RANDOM.normal(size=T).cumsum(), RANDOM.normal(size=(T, 2))
GAPPY, GAPPY_PAIRS = READINGS.copy(), PAIRS.copy()
GAPPY[[0, 7, 8, 9, 21, 37, 38, 39]] = GAPPY_PAIRS[3] = GAPPY_PAIRS[5, 0] = GAPPY_PAIRS[11:14, 1] = np.nan
STATES = np.append(GAPPY, 1.0)
x = bf.variable("a.x")


class Oracle:
    """Runs a program on unit vectors of noise. It shares nothing with butfor."""

    def __init__(self, program):
        self.program, self.size = program, 0
        self.run(np.zeros(10_000))

    def run(self, noise, changed=None):
        found, self.size = {}, 0

        def normal(name, mean, scale, shape=None):
            shape = np.shape(mean) if shape is None else (shape,)
            start, self.size = self.size, self.size + int(np.prod(shape))
            found.setdefault(name, []).append(mean + scale * noise[start : self.size].reshape(shape))
            return found[name][-1]

        def steps(name, step, initial):
            states = [initial]
            for t in range(T):
                states.append(states[-1] | step(t, states[-1], lambda own, *rest: normal(f"{name}.{own}", *rest)))
                if changed and (name, t + 1) == ("a", 15):
                    states[-1]["x"] = states[-1]["x"] * 0 + changed
            found.update({f"{name}.{key}": [state[key] for state in states] for key in initial})
            return {key: np.array(found[f"{name}.{key}"]) for key in initial}

        self.program(normal, steps)
        return {name: np.array(values, float).ravel() for name, values in found.items()}

    def affine(self, names, changed=None):
        runs = [self.run(noise, changed) for noise in np.eye(self.size + 1, self.size, -1)]
        values = np.array([np.concatenate([run[name] for name in names]) for run in runs])
        return values[0], (values[1:] - values[0]).T

    def given(self, evidence):
        seen = np.concatenate([np.ravel(values) for values in evidence.values()])
        (offsets, slopes), kept = self.affine(evidence), ~np.isnan(seen)
        covariance = slopes[kept] @ slopes[kept].T
        gain = np.linalg.solve(covariance, slopes[kept]).T
        self.mean, self.covariance = gain @ (seen - offsets)[kept], np.eye(self.size) - gain @ slopes[kept]
        self.log_density = stats.multivariate_normal(offsets[kept], covariance).logpdf(seen[kept])
        return self

    def moments(self, name, changed=None):
        offsets, slopes = self.affine([name], changed)
        return offsets + slopes @ self.mean, np.einsum("ij,jk,ik->i", slopes, self.covariance, slopes)


def as_model(program):
    @bf.model
    def model():
        def normal(name, mean, scale, shape=None):
            return bf.sample(name, bf.Normal(mean, scale), **({} if shape is None else {"shape": shape}))

        def steps(name, step, initial):
            return bf.steps(name, lambda t, state: step(t, state, normal), initial=initial, length=T)

        program(normal, steps)

    return model


def walk(t, state, normal):
    return {"x": 0.9 * state["x"] + normal("shock", 0.1, 0.7)}


def level(normal, steps):
    def step(t, state, normal):
        normal("y", state["x"], 0.5)
        return walk(t, state, normal)

    steps("a", step, {"x": normal("first", 0.0, 30)})


def read_outside(normal, steps):
    normal("y", 2 * steps("a", walk, {"x": normal("first", 1.0, 3)})["x"] + normal("offset", 0.0, 1), 0.5)


def trend_with_a_control(normal, steps):
    effect = normal("effect", 0.0, 2)

    def step(t, state, normal):
        new = normal("new", state["x"] + state["slope"] + state["drift"], 0.3 + 0.01 * t)
        normal("y", new + effect * (CONTROL[t] + state["clock"]), 1.0)
        return {"x": new, "slope": normal("turn", state["slope"], 0.1), "clock": 1 - state["clock"]}

    steps("a", step, {"x": normal("first", 0.0, 5), "slope": 0.0, "drift": normal("drift", 0.0, 1), "clock": 0.0})


def two_sensors(normal, steps):
    def step(t, state, normal):
        normal("y", np.array([[1.0, 0.5], [0.0, 2.0]]) @ state["x"], np.array([0.3, 1.0]))
        return {"x": normal("next", np.array([[0.9, 0.2], [-0.2, 0.9]]) @ state["x"], 0.4)}

    steps("a", step, {"x": normal("first", 0.0, 2, 2)})


def two_loops(normal, steps):
    cause, errors = steps("b", walk, {"x": 0.0})["x"], normal("errors", 0.0, 0.3, T)
    effect = steps("a", lambda t, state, normal: {"x": 0.5 * state["x"] + cause[t] + errors[t]}, {"x": 1.0})["x"]
    normal("y", effect[1:] - cause[:-1] + CONTROL, 0.2)


def moving_average(normal, steps):
    def step(t, state, normal):
        shock = normal("shock", 0.0, 1)
        return {
            "x": 0.5 * state["x"] + 0.3 * state["lag"] + shock + 0.4 * state["last"],
            "lag": state["x"],
            "last": shock,
        }

    steps("a", step, {"x": normal("first", 0.0, 1), "lag": 0.0, "last": normal("last", 0.0, 1)})


def with_a_total(normal, steps):
    path = steps("a", walk, {"x": 0.0})["x"]
    normal("y", path[::4], 0.5)
    normal("total", path.sum(), 1.0)


def seen_throughout(normal, steps):
    drift = normal("drift", 0.0, 1)
    steps("a", lambda t, state, normal: {"x": normal("next", 0.8 * state["x"] + drift, 1.0)}, {"x": 0.0})


CASES = {
    "level": (level, {"a.y": READINGS}),
    "gaps": (level, {"a.y": GAPPY}),
    "readings and states": (level, {"a.y": READINGS, "a.x": np.where(np.arange(T + 1) % 9, np.nan, 1.0)}),
    "outside": (read_outside, {"y": np.append(READINGS, 0.0)}),
    "outside with gaps": (read_outside, {"y": STATES}),
    "trend": (trend_with_a_control, {"a.y": GAPPY}),
    "vectors": (two_sensors, {"a.y": GAPPY_PAIRS}),
    "two loops": (two_loops, {"y": GAPPY}),
    "no errors": (moving_average, {"a.x": STATES}),
    "a total": (with_a_total, {"y": STATES[::4], "total": 3.0}),
    "nothing hidden": (seen_throughout, {"a.next": READINGS}),
}
QUICK = ("gaps", "vectors", "two loops")


@pytest.mark.parametrize("case", [pytest.param(own, marks=[pytest.mark.slow] * (own not in QUICK)) for own in CASES])
def test_smoothing_and_counterfactuals_are_exact(case):
    program, evidence = CASES[case]
    seen, oracle = as_model(program).given(evidence), Oracle(program).given(evidence)
    for model, changed in ((seen, None), (seen.do(bf.at(15, {"a.x": 4.0})), 4.0)):
        (mean, variance), found, square = oracle.moments("a.x", changed), model.mean(x), model.mean(x**2)
        assert found.exact and square.exact
        np.testing.assert_allclose(found.value.ravel(), mean, atol=1e-8)
        np.testing.assert_allclose(square.value.ravel(), variance + mean**2, atol=1e-7)


@pytest.mark.parametrize("case", [pytest.param(own, marks=[pytest.mark.slow] * (own != "gaps")) for own in CASES])
def test_the_evidence_has_its_exact_density(case):
    program, evidence = CASES[case]
    found = as_model(program).given(evidence).evidence_probability(log=True)
    assert found.exact and found.value == pytest.approx(Oracle(program).given(evidence).log_density, abs=1e-8)


def test_draws_and_probabilities_follow_the_posterior():
    seen, (mean, variance) = as_model(level).given({"a.y": GAPPY}), Oracle(level).given({"a.y": GAPPY}).moments("a.x")
    np.testing.assert_allclose(seen.prob(x > 0).value, stats.norm.cdf(mean / variance**0.5), atol=1e-9)
    standard = (seen.draw(4000, x)["a.x"] - mean) / variance**0.5
    assert abs(standard.mean(axis=0)).max() < 0.07 and abs(standard.std(axis=0) - 1).max() < 0.05


def test_other_series_get_their_own_answers():
    model = as_model(level)
    for readings in (READINGS, -READINGS, READINGS[::-1].copy(), GAPPY, GAPPY[::-1].copy(), 2 * GAPPY):
        found = model.given({"a.y": readings}).mean(x)
        np.testing.assert_allclose(found.value, Oracle(level).given({"a.y": readings}).moments("a.x")[0], atol=1e-8)
    with pytest.raises(bf.ButforError):
        model.given({"a.y": READINGS + np.inf}).mean(x)


@pytest.mark.slow
def test_each_row_is_smoothed_with_its_own_gaps():
    rows = [READINGS, GAPPY, GAPPY[::-1]]
    found = as_model(level).units({"a.y": rows}).do(bf.at(15, {"a.x": 4.0})).mean(x)
    expected = [Oracle(level).given({"a.y": row}).moments("a.x", 4.0)[0] for row in rows]
    np.testing.assert_allclose(found.value, expected, atol=1e-8)


def local_level(length, error=1.0, slope=1.0, first=1e4):
    @bf.model
    def model():
        scale = error() if callable(error) else error

        def step(t, state):
            bf.sample("y", bf.Normal(state["x"], scale))
            return {"x": slope * state["x"] + bf.sample("shock", bf.Normal(0, 1))}

        bf.steps("a", step, initial={"x": bf.sample("first", bf.Normal(0, first))}, length=length)

    return model


def log_likelihoods(readings, errors, first=1e4):
    """By the textbook recursion, for each of the errors."""
    mean, variance, total = 0.0, first**2, 0.0
    for reading in readings:
        total += stats.norm.logpdf(reading, mean, np.sqrt(variance + errors**2))
        gain = variance / (variance + errors**2)
        mean, variance = mean + gain * (reading - mean), gain * errors**2 + 1
    return total


@pytest.mark.slow
def test_a_long_path_has_the_steady_variance():
    readings = np.zeros(100_000)
    seen = local_level(len(readings)).given({"a.y": readings})
    found = seen.mean(x**2)
    assert found.exact
    np.testing.assert_allclose(found.value[100:-100], 5**-0.5, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("declare", [bf.sample, bf.parameter])
def test_an_unknown_error_has_its_posterior(declare):
    readings, errors = 1e4 + READINGS + 2 * PAIRS[:, 0], np.linspace(0.001, 8, 4000)
    model = local_level(T, lambda: declare("error", bf.HalfNormal(2)))
    logs = log_likelihoods(readings, errors) - errors**2 / 8
    seen = model.given({"a.y": readings}) if declare is bf.sample else model.fit({"a.y": [readings]})
    found = seen.mean("error")
    assert abs(found.value - np.average(errors, weights=np.exp(logs - logs.max()))) < 4 * found.stderr < 0.05


def test_a_path_that_cannot_be_made_from_its_shocks_is_refused():
    with pytest.raises(bf.ButforError, match="enough digits"):
        local_level(T, slope=3.0).given({"a.y": READINGS}).mean(x)


@pytest.mark.parametrize("length", [12, pytest.param(T, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_outside", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_fit_scores_each_step_exactly(length, is_outside):
    @bf.model
    def outside():
        def step(t, state):
            return {"x": bf.sample("next", bf.Normal(state["x"], 1))}

        path = bf.steps("a", step, initial={"x": bf.sample("first", bf.Normal(0, 1e4))}, length=length - 1)
        bf.sample("y", bf.Normal(path["x"], bf.parameter("error", bf.HalfNormal(2))))

    model = outside if is_outside else local_level(length, lambda: bf.parameter("error", bf.HalfNormal(2)))
    readings, errors = 1e4 + READINGS[:length], np.array([[0.01, 0.5, 1.0, 3.0]])
    fitted = model.with_posterior({"error": errors}, data={"y" if is_outside else "a.y": [readings]})
    (found,) = fitted.to_arviz(latents=False)["log_likelihood"].data_vars.values()
    totals = np.array([log_likelihoods(readings[: count + 1], errors[0]) for count in range(length)]).T
    np.testing.assert_allclose(found[0].cumsum(axis=1), totals[:, -1:] if is_outside else totals, atol=1e-6)


def test_worlds_are_equal_before_they_part():
    seen, changed = as_model(level).given({"a.y": GAPPY}), x.do(bf.at(15, {x: 100.0}))
    assert seen.prob(changed > x).value[:20].tolist() == [0] * 15 + [1] * 5
    assert seen.prob(changed >= x).value[:20].tolist() == [1] * 20


@pytest.mark.slow
def test_readings_outside_the_loop_are_forecast_exactly():
    mean, variance = Oracle(read_outside).given({"y": STATES}).moments("y")
    seen, y = as_model(read_outside).given(y=STATES), bf.variable("y")
    whole, above = seen.mean(y), seen.prob(y[39] > 1)
    assert whole.exact and above.exact
    np.testing.assert_allclose(whole.value, mean, atol=1e-8)
    assert above.value == pytest.approx(stats.norm.sf(1, mean[39], variance[39] ** 0.5))


@pytest.mark.slow
def test_one_reading_after_the_loop_joins_those_inside_it():
    def program(normal, steps):
        def step(t, state, normal):
            new = walk(t, state, normal)
            normal("y", new["x"], 0.1)
            return new

        normal("last", steps("a", step, {"x": 1.0})["x"][-1], 0.5)

    evidence = {"a.y": GAPPY, "last": 0.3}
    found = as_model(program).given(evidence).mean(x)
    assert found.exact
    np.testing.assert_allclose(found.value, Oracle(program).given(evidence).moments("a.x")[0], atol=1e-8)


@pytest.mark.parametrize("column", [pd.Series, pl.Series])
def test_a_step_reads_a_column_at_its_time(column):
    control = column(CONTROL)

    @bf.model
    def model():
        def step(t, state):
            return {"x": bf.sample("next", bf.Normal(state["x"] + control[t], 1))}

        bf.steps("a", step, initial={"x": 0.0}, length=T)

    path = CONTROL.cumsum()
    assert model.mean(x[1:]).value == pytest.approx(path)
    assert model.mean((pd.Series(READINGS) - x[1:]).mean()).value == pytest.approx((READINGS - path).mean())
    still = model.given({"a.next": READINGS})
    assert [still.mean(one).value for one in (x[1:].min(), x[1:].max())] == pytest.approx(np.sort(READINGS)[[0, -1]])


@pytest.mark.slow
def test_a_fit_with_room_for_a_forecast_scores_the_same():
    draws = {"error": np.random.default_rng(0).gamma(100, 0.01, (4, 250))}
    models = {str(length): local_level(length, lambda: bf.parameter("error", bf.HalfNormal(2))) for length in (T, 50)}
    fits = {name: model.with_posterior(draws, data={"a.y": [READINGS]}) for name, model in models.items()}
    assert bf.compare(fits).pointwise["50"] == pytest.approx(bf.compare({"own": fits["40"]}).pointwise["own"])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "sample"])
def test_rounding_does_not_decide_whether_an_effect_reaches_a_number(method):
    @bf.model
    def fading():
        def step(t, state):
            bf.sample("y", bf.Normal(state["x"], 1))
            return {"x": 0.7 * state["x"] + bf.sample("e", bf.Normal(0, 0.5))}

        bf.steps("p", step, initial={"x": bf.sample("first", bf.Normal(0, 2))}, length=30)

    x, times = bf.variable("p.x"), np.arange(31)
    seen, effect = fading.given({"p.y": np.cos(times[:5])}), x.do(bf.at(3, {x: x + 0.3})) - x
    sizes = np.where(times < 3, 0, 0.3 * 0.7 ** (times - 3.0))[:12]
    assert seen.prob(effect[:12] >= sizes, method=method).value == pytest.approx(1)
    assert seen.prob(abs(effect[:12]) > sizes, method=method).value == pytest.approx(0)
