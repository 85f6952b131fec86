"""`fit` beside NumPyro and nutpie. Each draws 4 chains of 1,000, on new data at each call.

A warm time is for 10,000 effective draws of the worst parameter, by one estimator that belongs to none of them.
"""

import os

import numpy as np

from benchmarks.rows import Ratio, Row, Suite

CHAINS, DRAWS, GROUPS, SLOPES = 4, 1000, 50, 5
PRIOR_MEANS, PRIOR_SDS = np.array([10.0, 0, -15, 0]), np.array([3.0, 10, 15, 1])


def simulate(kind, count, random):
    if kind == "logistic":
        group, x = random.integers(0, GROUPS, count), random.normal(size=(count, SLOPES))
        logits = random.normal(size=GROUPS)[group] + x @ np.linspace(-1, 1, SLOPES)
        return {"group": group, "x": x, "y": (random.logistic(size=count) < logits).astype(int)}
    c, d, e = (random.normal(mean, sd, count) for mean, sd in ((50, 5), (-4, 1), (30, 4)))
    b = random.normal(-30 * d + 0.1 * e, 10)
    return {"a": random.normal(10 * b + 0.3 * c, 10), "b": b, "c": c, "d": d, "e": e}


def with_butfor(clock, kind, count):
    import butfor as bf

    def grades():
        c, d, e = (bf.covariate(name) for name in "cde")
        first = bf.parameter("first", bf.Normal(PRIOR_MEANS, PRIOR_SDS))
        second = bf.parameter("second", bf.Exponential(1), shape=2)
        b = bf.sample("b", bf.Normal(first[2] * d + first[3] * e, second[1]))
        bf.sample("a", bf.Normal(first[0] * b + first[1] * c, second[0]))

    def logistic():
        first = bf.parameter("first", bf.Normal(0, 1), shape=GROUPS)
        second = bf.parameter("second", bf.Normal(0, 1), shape=SLOPES)
        bf.sample("y", bf.Bernoulli(logits=first[bf.covariate("group")] + bf.covariate("x", shape=SLOPES) @ second))

    model = bf.model(logistic if kind == "logistic" else grades)

    def fit(data, seed):
        return model.fit(data, chains=CHAINS, draws=DRAWS, seed=seed)

    fitting(clock, kind, count, fit, draws_of=lambda fitted: fitted.summary().draws)


def with_numpyro(clock, kind, count):
    if count > 10_000:  # with this fusion, its chains over so many rows take over 10 GB
        os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64(kind != "logistic")  # single precision is quicker, but too coarse for the grades
    import jax
    import numpyro.distributions as dist

    def grades(a, b, c, d, e):
        first = numpyro.sample("first", dist.Normal(PRIOR_MEANS, PRIOR_SDS))
        second = numpyro.sample("second", dist.Exponential(1).expand([2]))
        numpyro.sample("b", dist.Normal(first[2] * d + first[3] * e, second[1]), obs=b)
        numpyro.sample("a", dist.Normal(first[0] * b + first[1] * c, second[0]), obs=a)

    def logistic(group, x, y):
        first = numpyro.sample("first", dist.Normal(0, 1).expand([GROUPS]))
        second = numpyro.sample("second", dist.Normal(0, 1).expand([SLOPES]))
        numpyro.sample("y", dist.Bernoulli(logits=first[group] + x @ second), obs=y)

    def chain(key, data):
        kernel = numpyro.infer.NUTS(logistic if kind == "logistic" else grades, dense_mass=kind != "logistic")
        sampler = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=DRAWS, progress_bar=False)
        sampler.run(key, **data)
        return sampler.get_samples()

    chains = jax.pmap(chain, in_axes=(0, None))  # compiled once, whatever the data

    def fit(data, seed):
        return joined(chains(jax.random.split(jax.random.key(seed), CHAINS), data))

    fitting(clock, kind, count, fit)


def with_nutpie(clock, kind, count):
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        column = {
            name: pm.Data(name, values) for name, values in simulate(kind, count, np.random.default_rng(0)).items()
        }
        if kind == "logistic":
            first, second = pm.Normal("first", shape=GROUPS), pm.Normal("second", shape=SLOPES)
            pm.Bernoulli("seen", logit_p=first[column["group"]] + column["x"] @ second, observed=column["y"])
        else:
            first, second = pm.Normal("first", PRIOR_MEANS, PRIOR_SDS), pm.Exponential("second", 1, shape=2)
            pm.Normal("seen_b", first[2] * column["d"] + first[3] * column["e"], second[1], observed=column["b"])
            pm.Normal("seen_a", first[0] * column["b"] + first[1] * column["c"], second[0], observed=column["a"])
    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": CHAINS, "draws": DRAWS, "progress_bar": False, "save_warmup": False}
    options["adaptation"] = "diag" if kind == "logistic" else "low_rank"

    def fit(data, seed):
        typed = {name: values.astype(column[name].dtype) for name, values in data.items()}
        return joined(nutpie.sample(compiled.with_data(**typed), seed=seed + 1, **options).posterior)

    fitting(clock, kind, count, fit)


def joined(draws):
    return np.concatenate([draws["first"], draws["second"]], axis=-1)


def reference(kind, data):
    """The posterior's mode, which at these sizes is well within half a standard deviation of its mean."""
    if kind == "logistic":
        design, mode = np.c_[np.eye(GROUPS)[data["group"]], data["x"]], np.zeros(GROUPS + SLOPES)
        for _ in range(12):
            chance = 1 / (1 + np.exp(-design @ mode))
            curvature = design.T * (chance * (1 - chance)) @ design + np.eye(len(mode))
            mode += np.linalg.solve(curvature, design.T @ (data["y"] - chance) - mode)
        return mode
    slopes, scales = [], []
    for effect, causes, part in (("a", "bc", slice(0, 2)), ("b", "de", slice(2, 4))):
        design, y, prior = np.c_[data[causes[0]], data[causes[1]]], data[effect], PRIOR_SDS[part] ** -2
        shift = design.T @ y / 100 + prior * PRIOR_MEANS[part]
        slopes.append(np.linalg.solve(design.T @ design / 100 + np.diag(prior), shift))
        squares = np.sum((y - design @ slopes[-1]) ** 2)
        scales.append(np.roots([1, len(y) - 3, 0, -squares]).real.max())
    return np.concatenate([*slopes, scales])


def effective_draws(draws):
    """For each parameter of draws by chain, draw and parameter: Geyer's initial monotone sequence, over the chains."""
    centred = draws - draws.mean(axis=1, keepdims=True)
    spectrum = np.abs(np.fft.rfft(centred, 2 * DRAWS, axis=1)) ** 2
    covariances = np.fft.irfft(spectrum, axis=1)[:, :DRAWS].mean(axis=0) / DRAWS
    variance = covariances[0] + draws.mean(axis=1).var(axis=0, ddof=1)
    correlations = 1 - (covariances[0] - covariances) / variance
    pairs = np.minimum.accumulate(correlations[::2] + correlations[1::2]).clip(0)
    return CHAINS * DRAWS / np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(CHAINS * DRAWS))


def fitting(clock, kind, count, fit, draws_of=np.asarray):
    for turn in clock:
        data = simulate(kind, count, clock.random)
        with clock:
            fitted = fit(data, turn)
        draws = draws_of(fitted).astype(float)
        distance = np.abs(draws.mean(axis=(0, 1)) - reference(kind, data)) / draws.std(axis=(0, 1))
        assert distance.max() < 0.4, f"a mean is {distance.max():.2f} standard deviations from the mode"
        if turn:
            clock.scale(10_000 / effective_draws(draws).min())


def beside_both(name, work, arguments, least):
    peers, goals = {"NumPyro": with_numpyro, "nutpie": with_nutpie}, [Ratio("warm", least), Ratio("process", 1)]
    return Row(f"fit.{name}", work, with_butfor, arguments, peers, goals, enough=1, peer_patience=28)


SUITE = Suite(
    "Fitting",
    [
        beside_both("small", "two regressions, 1,000 rows", ("grades", 1000), 2),
        beside_both("large", "two regressions, 100,000 rows", ("grades", 100_000), 20),
        beside_both("logistic", "logistic, 50 group intercepts, 5 slopes, 10,000 rows", ("logistic", 10_000), 2),
    ],
)
