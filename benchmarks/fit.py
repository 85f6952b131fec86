"""Times `fit` beside NumPyro and nutpie: the whole first process, and the worst effective draws a second when warm.

python benchmarks/fit.py --peers PATH_TO_PYTHON [--row grades] [--library numpyro]

The peers' Python needs numpyro, pymc and nutpie. Each library draws 4 chains of 1,000 in a process of its own, then
again on new data. Its posterior means are checked against a normal approximation that is worked out here.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

ROWS = {"grades": 1000, "grades-100k": 100_000, "logistic": 10_000}
CHAINS, DRAWS, GROUPS, SLOPES = 4, 1000, 50, 5
PRIOR_MEANS, PRIOR_SDS = np.array([10.0, 0, -15, 0]), np.array([3.0, 10, 15, 1])


def simulate(row, seed):
    random, count = np.random.default_rng(seed), ROWS[row]
    if row == "logistic":
        group, x = random.integers(0, GROUPS, count), random.normal(size=(count, SLOPES))
        logits = random.normal(size=GROUPS)[group] + x @ np.linspace(-1, 1, SLOPES)
        return {"group": group, "x": x, "y": (random.logistic(size=count) < logits).astype(int)}
    c, d, e = (random.normal(mean, sd, count) for mean, sd in ((50, 5), (-4, 1), (30, 4)))
    b = random.normal(-30 * d + 0.1 * e, 10)
    return {"a": random.normal(10 * b + 0.3 * c, 10), "b": b, "c": c, "d": d, "e": e}


def with_butfor(row):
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

    model = bf.model(logistic if row == "logistic" else grades)
    return lambda data, seed: model.fit(data, chains=CHAINS, draws=DRAWS, seed=seed)


def with_numpyro(row):
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64(row != "logistic")  # single precision is quicker, but too coarse for the grades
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
        kernel = numpyro.infer.NUTS(logistic if row == "logistic" else grades, dense_mass=row != "logistic")
        sampler = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=DRAWS, progress_bar=False)
        sampler.run(key, **data)
        return sampler.get_samples()

    chains = jax.pmap(chain, in_axes=(0, None))  # compiled once, whatever the data
    return lambda data, seed: joined(chains(jax.random.split(jax.random.key(seed), CHAINS), data))


def with_nutpie(row):
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        column = {name: pm.Data(name, values) for name, values in simulate(row, 0).items()}
        if row == "logistic":
            first, second = pm.Normal("first", shape=GROUPS), pm.Normal("second", shape=SLOPES)
            pm.Bernoulli("seen", logit_p=first[column["group"]] + column["x"] @ second, observed=column["y"])
        else:
            first, second = pm.Normal("first", PRIOR_MEANS, PRIOR_SDS), pm.Exponential("second", 1, shape=2)
            pm.Normal("seen_b", first[2] * column["d"] + first[3] * column["e"], second[1], observed=column["b"])
            pm.Normal("seen_a", first[0] * column["b"] + first[1] * column["c"], second[0], observed=column["a"])
    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": CHAINS, "draws": DRAWS, "progress_bar": False, "save_warmup": False}
    options["adaptation"] = "diag" if row == "logistic" else "low_rank"

    def fit(data, seed):
        typed = {name: values.astype(column[name].dtype) for name, values in data.items()}
        return joined(nutpie.sample(compiled.with_data(**typed), seed=seed + 1, **options).posterior)

    return fit


def joined(draws):
    return np.concatenate([draws["first"], draws["second"]], axis=-1)


LIBRARIES = {"butfor": with_butfor, "numpyro": with_numpyro, "nutpie": with_nutpie}


def child(library, row, path):
    fit = LIBRARIES[library](row)
    fit(simulate(row, 0), 0)
    print(time.time(), flush=True)
    spent = 0.0
    for seed in range(1, 6):
        data, start = simulate(row, seed), time.perf_counter()
        draws = fit(data, seed)
        seconds = time.perf_counter() - start
        draws = draws.summary().draws if library == "butfor" else draws
        np.savez(os.path.join(path, f"{seed}.npz"), draws=draws, seconds=seconds, seed=seed)
        if (spent := spent + seconds) > 2:
            break


def reference(row, data):
    """The posterior's mode, which at these sizes is well within half a standard deviation of its mean."""
    if row == "logistic":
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


def measure(python, library, row, limit):
    """Seconds to the first posterior, and warm effective draws a second. Either is NaN if it did not finish."""
    from butfor.fitting.diagnostics import mixing

    with tempfile.TemporaryDirectory() as folder:
        unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
        environment = {name: value for name, value in os.environ.items() if name not in unset}
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={folder}/compiled"  # no cache from an earlier run
        command, start = [python, __file__, "--child", library, row, folder], time.time()
        try:
            output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, timeout=limit, check=True).stdout
        except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as ended:  # a peer can run out of memory
            output = ended.stdout
        rates, agrees = [], True
        for name in sorted(name for name in os.listdir(folder) if name.endswith(".npz")):
            with np.load(os.path.join(folder, name)) as run:
                draws, mode = run["draws"].astype(float), reference(row, simulate(row, int(run["seed"])))
                found = mixing(draws)
                rates.append(found.ess_bulk.min() / run["seconds"])
            distance = np.abs(draws.mean(axis=(0, 1)) - mode) / draws.std(axis=(0, 1))
            agrees &= distance.max() < 0.4 and found.r_hat.max() < 1.02
    verdict = "no warm run finished" if not rates else "right" if agrees else "WRONG"
    return float(output.split()[-1]) - start if output else np.nan, np.median(rates) if rates else np.nan, verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", help="a Python with numpyro, pymc and nutpie")
    parser.add_argument("--row", choices=ROWS, action="append")
    parser.add_argument("--library", choices=LIBRARIES, action="append")
    parser.add_argument("--limit", type=float, default=50, help="seconds for each process")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return child(*arguments.child)
    print(f"{'row':<13}{'library':<9}{'process':>9}{'ratio':>7}{'warm ESS/s':>12}{'ratio':>8}  answer")
    for row in arguments.row or ROWS:
        own = (np.nan, np.nan)
        for library in arguments.library or (LIBRARIES if arguments.peers else ["butfor"]):
            python = sys.executable if library == "butfor" else arguments.peers or sys.executable
            process, rate, verdict = measure(python, library, row, arguments.limit)
            own = (process, rate) if library == "butfor" else own
            figures = f"{process:>7.1f} s{process / own[0]:>6.1f}x{rate:>12,.0f}{own[1] / rate:>7.1f}x"
            print(f"{row:<13}{library:<9}{figures}  {verdict}", flush=True)


if __name__ == "__main__":
    main()
