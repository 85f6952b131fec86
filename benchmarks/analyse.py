"""Times `butfor analyse` with its report, as a whole process: on NHEFS beside pathmc, and on a large table.

    python benchmarks/analyse.py [--peers PATH_TO_PYTHON_WITH_PATHMC] [--repeats N] [--only nhefs|large]

pathmc gives only the effect, from the quadratic outcome model of *What If* on the complete rows, with nutpie and the
draws of its quick start. It is timed with its compiled code cached, after one run that fills the cache. butfor keeps
no such cache. Both should find about 3.5 kg. The large table has 100,000 rows and 50 columns, and its effect is 2.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

NUMBERS = ["age", "smokeintensity", "smokeyrs", "wt71"]
LEVELS = ["sex", "race", "education", "exercise", "active"]


def with_pathmc(path):
    import pathmc

    rows = pd.read_csv(path).dropna(subset="wt82_71")
    terms = pd.get_dummies(rows[LEVELS].astype(int).astype("category"), drop_first=True, dtype=float)
    for name in NUMBERS:
        terms[name] = (rows[name] - rows[name].mean()) / rows[name].std()
        terms[f"{name}_squared"] = terms[name] ** 2
    equation = f"wt82_71 ~ qsmk + qsmk:smokeintensity + {' + '.join(terms)}"
    model = pathmc.model(equation, data=terms.assign(qsmk=rows.qsmk.astype(float), wt82_71=rows.wt82_71))
    quiet = {"compute_log_likelihood": False, "progressbar": False}
    model.fit(draws=1000, chains=2, nuts_sampler="nutpie", random_seed=0, **quiet)
    effect = model.ate("wt82_71", "qsmk")
    low, high = effect.hdi(prob=0.95)
    print(json.dumps({"effect": {"value": float(effect.mean()), "low": float(low), "high": float(high)}}))


def timed(name, command, repeats, truth, slack):
    """The median time of a command whose last line is JSON with an effect."""
    seconds, peak = [], 0
    for _ in range(repeats):
        start = time.perf_counter()
        with tempfile.TemporaryFile("w+") as errors:
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            seconds.append(time.perf_counter() - start)
            errors.seek(0)
            if status:
                sys.exit(f"{name} failed:\n{errors.read()}")
        peak = max(peak, usage.ru_maxrss)
    effect = json.loads(printed.splitlines()[-1])["effect"]
    assert abs(effect["value"] - truth) < slack, (name, effect)
    found = "{value:.3f} ({low:.3f} to {high:.3f})".format(**effect)
    used = f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {peak / 2**20:.2f} GB"
    print(f"{name:<32} {statistics.median(seconds):6.1f} s  ({used})  effect {found}", flush=True)
    return statistics.median(seconds)


def analysing(table, causes, treatment, outcome):
    graph = f"{{{' '.join(causes)}}} -> {{{treatment} {outcome}}}; {treatment} -> {outcome}"
    options = ["--graph", graph, "--treatment", treatment, "--outcome", outcome, "--report", table.with_suffix(".html")]
    return [sys.executable, "-m", "butfor", "analyse", table, *options, "--json"]


def nhefs(folder, peers, repeats):
    from causaldata import nhefs

    nhefs.load_pandas().data.to_csv(table := folder / "nhefs.csv", index=False)
    ours = timed("NHEFS report, butfor", analysing(table, LEVELS + NUMBERS, "qsmk", "wt82_71"), repeats, 3.5, 0.3)
    if peers:
        command = [peers, __file__, "--pathmc", table]
        timed("NHEFS effect, pathmc, first run", command, 1, 3.5, 0.3)
        theirs = timed("NHEFS effect, pathmc, cached", command, repeats, 3.5, 0.3)
        print(f"butfor takes {ours / theirs:.2f} of pathmc's time")


def large(folder, rows=100_000):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{number}": random.normal(size=rows) for number in range(36)})
    frame = frame.assign(**{f"b{number}": random.integers(2, size=rows) for number in range(8)})
    frame = frame.assign(**{f"c{number}": random.choice(list("pqrs"), rows) for number in range(4)})
    causes, linear = list(frame), frame.iloc[:, :44].to_numpy() @ random.normal(0, 0.1, 44)
    frame["t"] = (random.logistic(size=rows) < linear + np.sin(frame.x0)).astype(int)
    frame["y"] = 2 * frame.t + 3 * linear + 2 * np.sin(frame.x0) + (frame.c0 == "p") + random.normal(size=rows)
    frame.round(4).to_csv(table := folder / "large.csv", index=False)
    timed(f"{rows:,} rows by 50 columns", analysing(table, causes, "t", "y"), 1, 2, 0.04)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["nhefs", "large"])
    parser.add_argument("--pathmc", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.pathmc:
        with_pathmc(arguments.pathmc)
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "large":
            nhefs(Path(scratch), arguments.peers, arguments.repeats)
        if arguments.only != "nhefs":
            large(Path(scratch))
