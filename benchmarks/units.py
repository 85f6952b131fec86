"""Times the counterfactuals of a million rows, in a linear model of ten variables, beside DoWhy-GCM.

    python benchmarks/units.py [--peers PATH_TO_PYTHON_WITH_DOWHY] [--rows N] [--only fixed|posterior]

Each call goes from a pandas frame to a pandas frame of all ten variables, with new rows and a new intervention. Both
answers are checked against plain NumPy. The last lines are for a posterior of 4,000 draws, which DoWhy does not have.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time

import numpy as np
import pandas as pd

NAMES = [f"x{number}" for number in range(10)]
PARENTS = {name: NAMES[max(number - 3, 0) : number] for number, name in enumerate(NAMES)}
SLOPES = {name: np.random.default_rng(number).uniform(-1, 1, len(PARENTS[name])) for number, name in enumerate(NAMES)}
CALLS = 9


def by_hand(noise, dose=None):
    columns = {}
    for name, own in zip(NAMES, noise, strict=True):
        columns[name] = own + sum(
            slope * columns[parent] for slope, parent in zip(SLOPES[name], PARENTS[name], strict=True)
        )
        if name == "x0" and dose is not None:
            columns[name] = np.full(len(own), dose)
    return pd.DataFrame(columns)


def linear_model():
    import butfor as bf

    @bf.model
    def linear():
        values = {}
        for name, parents in PARENTS.items():
            mean = sum(bf.parameter(f"{parent}_{name}", bf.Normal(0, 1)) * values[parent] for parent in parents)
            values[name] = bf.sample(name, bf.Normal(mean, 1))

    slopes = {f"{p}_{name}": slope for name in NAMES for p, slope in zip(PARENTS[name], SLOPES[name], strict=True)}
    return linear, slopes


def with_butfor():
    linear, slopes = linear_model()
    fixed = linear.do(slopes)
    return lambda frame, dose: fixed.units(frame).do(x0=dose).draw(1, *NAMES).to_pandas()


def with_dowhy():
    import networkx as nx
    from dowhy import gcm
    from scipy import stats

    gcm.config.disable_progress_bars()
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([(p, name) for name in NAMES for p in PARENTS[name]]))
    model.set_causal_mechanism("x0", gcm.ScipyDistribution(stats.norm, loc=0, scale=1))
    for name in NAMES[1:]:
        line = gcm.ml.create_linear_regressor_with_given_parameters(SLOPES[name])
        model.set_causal_mechanism(
            name, gcm.AdditiveNoiseModel(line, gcm.ScipyDistribution(stats.norm, loc=0, scale=1))
        )
    gcm.fit(model, by_hand(np.random.default_rng(0).standard_normal((len(NAMES), 100))))
    return lambda frame, dose: gcm.counterfactual_samples(model, {"x0": lambda x: dose}, observed_data=frame)


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(name, rows):
    ask, random, times = {"butfor": with_butfor, "DoWhy-GCM": with_dowhy}[name](), np.random.default_rng(1), []
    for dose in random.normal(size=CALLS).tolist():
        noise = random.standard_normal((len(NAMES), rows))
        frame = by_hand(noise)
        start = time.perf_counter()
        answer = ask(frame, dose)
        times.append(time.perf_counter() - start)
        expected = by_hand(noise, dose)
        assert all(np.abs(answer[column] - expected[column]).max() < 1e-9 for column in NAMES)
        del answer, expected
    print(times[0], statistics.median(times[1:]), megabytes())


def under_a_posterior(rows):
    linear, slopes = linear_model()
    random = np.random.default_rng(2)
    fitted = linear.with_posterior({name: random.normal(slope, 0.001, (4, 1000)) for name, slope in slopes.items()})
    noise = random.standard_normal((len(NAMES), rows))
    frame, times = by_hand(noise), []
    for dose in random.normal(size=5).tolist():
        start = time.perf_counter()
        answer = fitted.units(frame).do(x0=dose).mean("x9")
        low, high = answer.average().interval(0.999)
        times.append(time.perf_counter() - start)
        expected = by_hand(noise, dose)["x9"]
        assert np.abs(answer.value - expected).max() < 0.01 and low < expected.mean() < high
    print(f"under a posterior: each row's mean and error, and the average's interval, {statistics.median(times):.3f} s")
    print(f"{megabytes():.0f} MB at most, where rows by draws would take {rows * 4000 * 8 / 2**20:,.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="a Python that has dowhy")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["fixed", "posterior"])
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure, options.rows)
    warm = {}
    for name, python in (("butfor", sys.executable), ("DoWhy-GCM", options.peers)):
        if python and options.only != "posterior":
            command = [python, __file__, "--measure", name, "--rows", str(options.rows)]
            first, warm[name], peak = map(float, subprocess.check_output(command, text=True).split())
            print(f"{name:<10} first {first:.3f} s, warm {warm[name]:.3f} s, {peak:.0f} MB with the data and the check")
    if len(warm) == 2:
        print(f"butfor is {warm['DoWhy-GCM'] / warm['butfor']:.1f} times as fast")
    if options.only != "fixed":
        under_a_posterior(options.rows)


if __name__ == "__main__":
    main()
