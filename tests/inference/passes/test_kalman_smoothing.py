"""Linear Gaussian paths, against conditioning one joint normal distribution of everything."""

import numpy as np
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
