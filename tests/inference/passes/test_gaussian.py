"""Linear Gaussian models, against the textbook conditioning of their joint covariance."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import butfor as bf

x, y, z = bf.variables("x y z")


def exactly(answer, truth, tolerance=1e-8):
    assert answer.method in ("exact", "posterior")
    assert answer.value == pytest.approx(truth, rel=tolerance, abs=1e-300 if np.all(truth) else 1e-10)


class Network:
    """Random slopes and scales, with some variables seen."""

    def __init__(self, seed, count):
        random = np.random.default_rng(seed)
        self.names = [f"v{at}" for at in range(count)]
        self.slopes = np.tril(random.uniform(-1, 1, (count, count)) * (random.random((count, count)) < 3 / count), -1)
        self.levels, self.scales = random.normal(0, 3, count), random.uniform(0.2, 2, count)
        self.seen = np.sort(random.choice(count, count // 3 + 1, replace=False))
        self.values = random.normal(0, 8, len(self.seen))
        self.model = bf.model(self.program)
        self.evidence = {self.names[at]: value for at, value in zip(self.seen, self.values, strict=True)}

    def program(self):
        values = []
        for name, slopes, level, scale in zip(self.names, self.slopes, self.levels, self.scales, strict=True):
            mean = sum((slopes[at] * values[at] for at in np.flatnonzero(slopes)), level)
            values.append(bf.sample(name, bf.Normal(mean, scale)))

    def moments(self, setting=None):
        """Of all variables given the evidence, in the world where the first is at `setting`."""
        count = len(self.names)
        paths = np.linalg.inv(np.eye(count) - self.slopes)
        reading = (paths * self.scales)[self.seen]
        gain = reading.T @ np.linalg.inv(reading @ reading.T)
        centre, spread = gain @ (self.values - (paths @ self.levels)[self.seen]), np.eye(count) - gain @ reading
        levels, scales = self.levels.copy(), self.scales.copy()
        if setting is not None:
            levels[0], scales[0] = setting, 0
        return paths @ (levels + scales * centre), (paths * scales) @ spread @ (paths * scales).T


@pytest.mark.parametrize(("seed", "count"), [*zip(range(8), itertools.cycle([3, 5, 9, 40]))])
def test_means_covariances_tails_and_counterfactuals(seed, count):
    network = Network(seed, count)
    at, other = np.setdiff1d(range(count), network.seen)[[-1, 0]]
    first, second = bf.variable(network.names[at]), bf.variable(network.names[other])
    rows = {name: [value] for name, value in network.evidence.items()}
    for seen in (network.model.given(network.evidence), network.model.units(rows)):
        means, covariance = network.moments()
        normal = stats.norm(means[at], np.sqrt(covariance[at, at]))
        exactly(seen.mean(first), means[at])
        exactly(seen.mean(first * second), covariance[at, other] + means[at] * means[other])
        exactly(seen.prob(first > normal.isf(1e-30)), 1e-30)
        exactly(seen.prob((first > normal.ppf(0.2)) & (first <= normal.ppf(0.5))), 0.3)
        exactly(seen.prob(abs(first - means[at]) > 2 * normal.std()), 2 * stats.norm.sf(2))
        exactly(seen.do(v0=2.0).mean(first), network.moments(2.0)[0][at])
        drawn = np.ravel(seen.draw(2000, first)[network.names[at]])
        assert stats.kstest(drawn, normal.cdf).pvalue > 1e-3


def test_a_long_chain_that_is_seen_at_its_end_is_a_brownian_bridge():
    @bf.model
    def chain():
        level = 0.0
        for step in range(300):
            level = bf.sample(f"x{step}", bf.Normal(level, 1))

    seen, middle = chain.given(x299=57.0), bf.variable("x149")
    exactly(seen.mean(middle), 28.5)
    exactly(seen.mean((middle - 28.5) ** 2), 75)
    exactly(seen.prob(middle < 0), stats.norm.cdf(-28.5 / 75**0.5))


@bf.model
def sensor():
    level, glitch = bf.sample("x", bf.Normal(0, 1)), bf.sample("glitch", bf.Bernoulli(0.01))
    bf.sample("y", bf.Normal(0 if glitch else level, 10 if glitch else bf.parameter("blur", bf.HalfNormal(1))))


@pytest.mark.parametrize("reading", [0.0, 4.0, 4.5, 30.0])
def test_each_state_of_a_finite_variable_is_weighed_by_its_marginal_likelihood(reading):
    blurs = np.array([0.1, 0.2, 0.5])
    glitch, sound = 0.01 * stats.norm.pdf(reading, 0, 10), 0.99 * stats.norm.pdf(reading, 0, np.hypot(1, blurs))
    chances = glitch / (glitch + sound)
    means = sound / (glitch + sound) * reading / (1 + blurs**2)
    fitted = sensor.with_posterior({"blur": blurs[None]})
    for model, own in ((sensor.do(blur=0.1), np.s_[:1]), (fitted, np.s_[:])):
        for seen in (model.given(y=reading), model.units({"y": [reading]})):
            exactly(seen.prob("glitch"), chances[own].mean())
            exactly(seen.mean(x), means[own].mean())


def test_arrays_with_missing_elements_a_shared_mean_and_correlated_errors():
    errors = np.array([[2.0, 0.5], [0.5, 1.0]])

    @bf.model
    def groups():
        shared = bf.sample("x", bf.Normal(1, 2))
        effects = bf.sample("z", bf.Normal(shared, 1), shape=3)
        bf.sample("y", bf.Normal(effects[np.array([0, 0, 1, 2])], 0.5))
        bf.sample("w", bf.MultivariateNormal(jnp.cumsum(effects)[1:], errors))

    prior = 4 + np.eye(3)
    reading, values = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]]), np.array([3, -2, 5, 1, 9.0])
    noise = np.diag([0.25, 0.25, 0.25, 0, 0]) + np.pad(errors, (3, 0))
    gain = prior @ reading.T @ np.linalg.inv(reading @ prior @ reading.T + noise)
    means, variances = 1 + gain @ (values - reading.sum(axis=1)), np.diag(prior - gain @ reading @ prior)
    seen = groups.given(y=[3, None, -2, 5], w=[1, 9])
    exactly(seen.mean(z), means)
    exactly(seen.mean(z > 1), stats.norm.sf(1, means, np.sqrt(variances)))


def test_elements_that_never_meet_are_solved_apart_however_many_they_are():
    @bf.model
    def pixels():
        bf.sample("y", bf.Normal(2 * bf.sample("x", bf.Normal(0, 1), shape=(300, 200)), 1))

    readings = np.random.default_rng(0).normal(0, 5, (300, 200))
    exactly(pixels.given(y=readings).mean(x), 0.4 * readings)


def test_precise_readings_and_large_offsets_cost_no_digits():
    @bf.model
    def survey():
        first, second = bf.sample("x", bf.Normal(1e9, 1)), bf.sample("z", bf.Normal(0, 1))
        bf.sample("y", bf.Normal(first + second, 1e-8))
        bf.sample("w", bf.Normal(second, 1))

    exactly(survey.given(y=1e9 + 3, w=6.0).mean(z), 3, tolerance=1e-6)


def test_the_gaussian_part_of_a_larger_problem_is_integrated_out():
    @bf.model
    def mixed():
        scale = bf.sample("z", bf.LogNormal(0, 0.5))
        bf.sample("y", bf.Normal(bf.sample("x", bf.Normal(0, scale)), 1e-3))

    def density(scale):
        return stats.lognorm.pdf(scale, 0.5) * stats.norm.pdf(4, 0, np.hypot(scale, 1e-3))

    found = mixed.given(y=4.0).mean(z)
    truth = integrate.quad(lambda scale: scale * density(scale), 0, 60)[0] / integrate.quad(density, 0, 60)[0]
    assert found.method == "sample" and abs(found.value - truth) < 5 * found.stderr < 0.02


def test_noise_that_other_evidence_reads_is_left_to_the_sampler():
    @bf.model
    def line():
        bf.sample("y", bf.Normal(bf.sample("x", bf.Normal(0, 1)) + bf.sample("z", bf.Normal(0, 1)), 1))

    found = line.given(x > 5, y=3.0).mean(x)
    truth = stats.truncnorm.mean((5 - 1) / (2 / 3) ** 0.5, np.inf, 1, (2 / 3) ** 0.5)
    assert abs(found.value - truth) < 5 * found.stderr < 0.01


def test_an_invalid_scale_is_still_refused_and_no_spread_is_no_fault():
    @bf.model
    def line():
        slope = bf.covariate("slope")
        bf.sample("y", bf.Normal(bf.define("z", slope * bf.sample("x", bf.Normal(0, 1))), 1 + slope))

    exactly(line.units({"slope": [0.0, 1.0], "y": [1.0, 0.0]}).prob(z >= 0), np.array([1, 0.5]))
    with pytest.raises(bf.ButforError, match="scale"):
        line.units({"slope": [-2.0], "y": [1.0]}).mean(x)


def test_many_outlier_flags_are_summed_out_one_at_a_time():
    readings = np.append(np.random.default_rng(0).normal(1, 0.5, 27), [9.0, -7.0, 12.0])

    @bf.model
    def robust():
        level = bf.sample("x", bf.Normal(0, 1))
        for at in range(len(readings)):
            bf.sample(f"y{at}", bf.Normal(level, 10 if bf.sample(f"outlier{at}", bf.Bernoulli(0.05)) else 0.5))

    grid = np.linspace(-1, 3, 2001)[:, None]
    mixed = 0.05 * stats.norm.pdf(readings, grid, 10) + 0.95 * stats.norm.pdf(readings, grid, 0.5)
    truth = np.average(grid[:, 0], weights=stats.norm.pdf(grid[:, 0]) * mixed.prod(axis=1))
    found = robust.given({f"y{at}": value for at, value in enumerate(readings)}).mean(x)
    assert found.method == "sample" and abs(found.value - truth) < 5 * found.stderr < 0.005


@bf.model
def growing(length):
    level, growth = 0.0, bf.parameter("growth", bf.Normal(1, 1))
    for step in range(length):
        level = bf.sample(f"x{step}", bf.Normal(growth * level, 1))
        bf.sample(f"y{step}", bf.Normal(level, 1))


@pytest.mark.parametrize("length", [25, 50])
def test_slopes_that_grow_without_bound_never_give_a_wrong_exact_answer(length):
    readings, steps = np.sin(np.arange(length)), np.eye(length) - 2 * np.eye(length, k=-1)
    truth = np.linalg.solve(steps.T @ steps + np.eye(length), readings)[5]
    evidence = {f"y{step}": reading for step, reading in enumerate(readings)}
    fitted = growing(length).with_posterior({"growth": [[2.0, 2.0]]}).given(evidence)
    if length == 25:
        exactly(growing(length).do(growth=2.0).given(evidence).mean("x5"), truth, tolerance=1e-6)
        exactly(fitted.mean("x5"), truth, tolerance=1e-6)
        return
    with pytest.raises(bf.ButforError, match="no exact answer"):
        growing(length).do(growth=2.0).given(evidence).mean("x5", method="exact")
    for ask in (lambda: fitted.mean("x5"), lambda: fitted.draw(10, "x5")):
        with pytest.raises(bf.ButforError, match="lose its digits"):
            ask()


def test_a_product_of_normals_with_a_heavy_factor_has_no_mean():
    @bf.model
    def scaled():
        factor = bf.sample("z", bf.Cauchy(0, 1))
        bf.define("y", (bf.sample("a", bf.Normal(0, 1)) * factor) * (bf.sample("b", bf.Normal(0, 1)) * factor))

    with pytest.raises(bf.ButforError, match="does not exist"):
        scaled.mean(y)
