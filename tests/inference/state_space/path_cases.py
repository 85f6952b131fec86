"""Hidden paths that are neither linear Gaussian nor finite, each with data and its smoothed path on a grid."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, stats

import butfor as bf
from tests.inference.state_space.grid_smoother import normal_moves, smoothed


class Case(NamedTuple):
    seen: Any  # the model, given its readings
    state: str
    means: np.ndarray
    spreads: np.ndarray
    log_evidence: float


def readings_of(model, name="p.y", seed=1):
    readings = model.draw(1, name, seed=seed)[name][0].astype(float)
    readings[[5, 6, -1]] = np.nan
    return readings


def case_of(model, readings, values, first, moves, likelihoods, name="p.y"):
    chances, log = smoothed(first, moves if callable(moves) else lambda t: moves, likelihoods)
    means = chances @ values
    return Case(model.given({name: readings}), "p.x", means, np.sqrt((chances @ values**2 - means**2).clip(0)), log)


def volatility_model(length, persistence=0.9):
    @bf.model
    def market():
        keep = bf.parameter("keep", bf.Beta(8, 2)) if persistence is None else persistence

        def step(t, state):
            x = keep * state["x"] + bf.sample("shock", bf.Normal(0, 0.4))
            bf.sample("y", bf.Normal(0, np.exp(x / 2)))
            return {"x": x}

        bf.steps("p", step, initial={"x": bf.sample("first", bf.Normal(0, 1))}, length=length)

    return market


def volatility_of(readings, persistence=0.9):
    grid = np.linspace(-7, 7, 281)
    likelihoods = stats.norm.pdf(readings[:, None], 0, np.exp(grid / 2))
    moves = normal_moves(grid, persistence * grid, 0.4)
    return case_of(
        volatility_model(len(readings), persistence), readings, grid, stats.norm.pdf(grid), moves, likelihoods
    )


@functools.cache
def volatility():
    return volatility_of(readings_of(volatility_model(60)))


def counts_outside():
    @bf.model
    def visits():
        def step(t, state):
            return {"x": bf.sample("next", bf.Normal(state["x"], 0.2))}

        path = bf.steps("p", step, initial={"x": bf.sample("first", bf.Normal(1, 1))}, length=40)
        bf.sample("y", bf.Poisson(np.exp(path["x"][1:])))

    grid, readings = np.linspace(-6, 8, 401), readings_of(visits, "y")
    likelihoods = stats.poisson.pmf(readings[:, None], np.exp(grid))
    return case_of(visits, readings, grid, stats.norm.pdf(grid, 1), normal_moves(grid, grid, 0.2), likelihoods, "y")


def kitagawa():
    def drift(x, t):
        return x / 2 + 25 * x / (1 + x**2) + 8 * np.cos(1.2 * t)

    @bf.model
    def benchmark():
        def step(t, state):
            x = drift(state["x"], t) + bf.sample("shock", bf.Normal(0, 10**0.5))
            bf.sample("y", bf.Normal(x**2 / 20, 1))
            return {"x": x}

        bf.steps("p", step, initial={"x": bf.sample("first", bf.Normal(0, 2))}, length=50)

    grid, readings = np.linspace(-35, 35, 501), readings_of(benchmark)
    likelihoods = stats.norm.pdf(readings[:, None], grid**2 / 20)
    first = stats.norm.pdf(grid, 0, 2)
    return case_of(benchmark, readings, grid, first, lambda t: normal_moves(grid, drift(grid, t), 10**0.5), likelihoods)


def ricker(length):
    """Chaotic, as in Wood (2010). The state is the population's log."""

    @bf.model
    def flies():
        def step(t, state):
            x = 3.8 + state["x"] - np.exp(state["x"]) + bf.sample("shock", bf.Normal(0, 0.3))
            bf.sample("y", bf.Poisson(10 * np.exp(x)))
            return {"x": x}

        bf.steps("p", step, initial={"x": 0.0}, length=length)

    grid, readings = np.arange(-2000, 225) / 50, readings_of(flies)
    likelihoods = stats.poisson.pmf(readings[:, None], 10 * np.exp(grid))
    moves = normal_moves(grid, 3.8 + grid - np.exp(grid), 0.3)
    return case_of(flies, readings, grid, 1.0 * (grid == 0), sparse.csr_array(moves * (moves > 1e-30)), likelihoods)


def pendulum():
    """Only the speed has noise, so one step cannot reach a given state. The oracle's is the last two angles."""

    @bf.model
    def swing():
        def step(t, state):
            speed = 0.9 * state["speed"] - 0.3 * np.sin(state["x"]) + bf.sample("kick", bf.Normal(0, 0.15))
            x = state["x"] + 0.5 * speed
            bf.sample("y", bf.Normal(np.sin(x), 0.2))
            return {"x": x, "speed": speed}

        bf.steps("p", step, initial={"x": 0.5, "speed": 0.0}, length=61)

    grid, readings = np.arange(-60, 61) / 24, readings_of(swing)
    before, now = (axis.ravel() for axis in np.meshgrid(grid, grid, indexing="ij"))
    chances = normal_moves(grid, now + 0.9 * (now - before) - 0.15 * np.sin(now), 0.075)
    columns = np.arange(len(now))[:, None] % len(grid) * len(grid) + np.arange(len(grid))
    moves = sparse.csr_array((chances.ravel(), columns.ravel(), np.arange(len(now) + 1) * len(grid)))
    likelihoods = stats.norm.pdf(readings[:, None], np.sin(now), 0.2)
    return case_of(swing, readings, now, 1.0 * ((before == 0.5) & (now == 0.5)), moves, likelihoods)


def switching():
    table, drifts = np.array([[0.8, 0.15, 0.05], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]]), np.array([-1.0, 0.0, 1.0])

    @bf.model
    def regimes():
        def step(t, state):
            regime = bf.sample("next", bf.Categorical(table[state["regime"]]))
            x = 0.7 * state["x"] + drifts[regime] + bf.sample("shock", bf.Normal(0, 0.3))
            bf.sample("y", bf.Normal(x, 0.7))
            return {"x": x, "regime": regime}

        bf.steps("p", step, initial={"x": 0.0, "regime": 1}, length=50)

    grid, readings = np.arange(-60, 61) / 10, readings_of(regimes)
    moves = np.block([[row[j] * normal_moves(grid, 0.7 * grid + drifts[j], 0.3) for j in range(3)] for row in table])
    values, first = np.tile(grid, 3), np.kron([0, 1, 0], grid == 0)
    return case_of(regimes, readings, values, first, moves, stats.norm.pdf(readings[:, None], values, 0.7))


PEOPLE = 40


def outbreak_model(length, rate=0.6):
    @bf.model
    def outbreak():
        beta = bf.parameter("beta", bf.LogNormal(-0.5, 0.5)) if rate is None else rate

        def step(t, state):
            new = bf.sample("new", bf.Binomial(state["S"], 1 - np.exp(-beta * state["x"] / PEOPLE)))
            recovered = bf.sample("recovered", bf.Binomial(state["x"], 0.2))
            bf.sample("y", bf.Binomial(new, 0.6))
            return {"S": state["S"] - new, "x": state["x"] + new - recovered}

        bf.steps("p", step, initial={"S": PEOPLE - 3, "x": 3}, length=length)

    return outbreak


def outbreak_of(readings, rate=0.6):
    well, ill = (axis.ravel() for axis in np.indices((PEOPLE + 1, PEOPLE + 1)))
    well, ill = well[well + ill <= PEOPLE], ill[well + ill <= PEOPLE]
    new = well[:, None] - well
    moves = stats.binom.pmf(new, well[:, None], 1 - np.exp(-rate * ill[:, None] / PEOPLE))
    moves *= stats.binom.pmf(ill[:, None] + new - ill, ill[:, None], 0.2)

    @functools.cache
    def with_reading(time):
        return moves * (1 if np.isnan(readings[time]) else stats.binom.pmf(readings[time], range(PEOPLE + 1), 0.6)[new])

    first, ones = 1.0 * ((well == PEOPLE - 3) & (ill == 3)), np.ones((len(readings), len(ill)))
    return case_of(outbreak_model(len(readings), rate), readings, ill, first, with_reading, ones)


@functools.cache
def outbreak():
    return outbreak_of(readings_of(outbreak_model(16)))


def sharp_readings():
    """They are a hundred times sharper than a step, and the start is vague."""

    @bf.model
    def gauge():
        def step(t, state):
            x = np.sin(state["x"]) + bf.sample("shock", bf.Normal(0, 1))
            bf.sample("y", bf.Normal(x, 0.01))
            return {"x": x}

        bf.steps("p", step, initial={"x": bf.sample("first", bf.Normal(0, 1))}, length=30)

    grid, readings = np.linspace(-4, 4, 1001), readings_of(gauge)
    likelihoods = stats.norm.pdf(readings[:, None], grid, 0.01)
    return case_of(gauge, readings, grid, stats.norm.pdf(grid), normal_moves(grid, np.sin(grid), 1), likelihoods)


def outlier():
    readings = readings_of(volatility_model(60))
    readings[30] = 25.0
    return volatility_of(readings)


def glitch_or_jump():
    """Both tails are heavy, so the last reading has two explanations, of which the prior proposes one."""

    @bf.model
    def sensor():
        def step(t, state):
            x = 0.8 * state["x"] + bf.sample("shock", bf.StudentT(3, 0, 0.3))
            bf.sample("y", bf.StudentT(3, x, 0.3))
            return {"x": x}

        bf.steps("p", step, initial={"x": 0.0}, length=40)

    grid, readings = np.arange(-200, 401) / 20, np.append(readings_of(sensor)[:-1], 12.0)
    moves, likelihoods = (
        stats.t.pdf(grid, 3, 0.8 * grid[:, None], 0.3) / 20,
        stats.t.pdf(readings[:, None], 3, grid, 0.3),
    )
    return case_of(sensor, readings, grid, 1.0 * (grid == 0), moves, likelihoods)


@functools.cache
def sampled_level():
    """A latent cause outside the loop, which the oracle sums over."""

    @bf.model
    def visits():
        level = bf.sample("level", bf.Normal(1, 1))

        def step(t, state):
            x = 0.7 * state["x"] + bf.sample("shock", bf.Normal(0, 0.3))
            bf.sample("y", bf.Poisson(np.exp(level + x)))
            return {"x": x}

        bf.steps("p", step, initial={"x": 0.0}, length=60)

    grid, levels, readings = np.arange(-40, 41) / 16, np.arange(-60, 101) / 20, readings_of(visits)
    moves, first = normal_moves(grid, 0.7 * grid, 0.3), 1.0 * (grid == 0)
    each = [smoothed(first, lambda t: moves, stats.poisson.pmf(readings[:, None], np.exp(a + grid))) for a in levels]
    logs = np.array([one.log_evidence for one in each]) + stats.norm.logpdf(levels, 1) - np.log(20)
    total = np.logaddexp.reduce(logs)
    chances = np.tensordot(np.exp(logs - total), [one.chances for one in each], 1)
    means = chances @ grid
    return Case(visits.given({"p.y": readings}), "p.x", means, np.sqrt(chances @ grid**2 - means**2), total)


def thinned_outside():
    """The binomial's check of its count reads every time at once."""

    @bf.model
    def herd():
        def step(t, state):
            return {"x": bf.sample("next", bf.Poisson(2 + 0.7 * state["x"]))}

        bf.sample("y", bf.Binomial(bf.steps("p", step, initial={"x": 5}, length=40)["x"][1:], 0.5))

    grid, readings = np.arange(80), readings_of(herd, "y")
    moves, likelihoods = stats.poisson.pmf(grid, 2 + 0.7 * grid[:, None]), stats.binom.pmf(readings[:, None], grid, 0.5)
    return case_of(herd, readings, grid, 1.0 * (grid == 5), moves, likelihoods, "y")


def detection_limit():
    @bf.model
    def assay():
        def step(t, state):
            x = 0.8 * state["x"] + bf.sample("shock", bf.Normal(0, 0.5))
            bf.define("y", max(bf.sample("raw", bf.Normal(x, 0.3)), 0.0))
            return {"x": x}

        bf.steps("p", step, initial={"x": 0.0}, length=100)

    grid, readings = np.linspace(-6, 6, 401), readings_of(assay)
    likelihoods = np.where(
        readings[:, None] == 0, stats.norm.cdf(0, grid, 0.3), stats.norm.pdf(readings[:, None], grid, 0.3)
    )
    return case_of(assay, readings, grid, 1.0 * (abs(grid) < 1e-9), normal_moves(grid, 0.8 * grid, 0.5), likelihoods)


OTHERS = [
    thinned_outside,
    detection_limit,
    counts_outside,
    pendulum,
    switching,
    outbreak,
    sharp_readings,
    outlier,
    glitch_or_jump,
    sampled_level,
]
