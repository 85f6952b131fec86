"""Times `from_graph` on real and on large tables, and measures its error on IHDP beside DoWhy-GCM's.

    python benchmarks/tables.py TABLES_FOLDER [--peers PATH_TO_PYTHON_WITH_DOWHY] [--only nhefs|ihdp|large]

Each job is a process of its own, and its time is the whole process's. The folder holds nhefs.csv and ihdp_1.csv.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

NHEFS = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
IHDP = [f"x{number}" for number in range(1, 26)]


def arrows(confounders, treatment, outcome):
    return [(treatment, outcome), *((cause, effect) for cause in confounders for effect in (treatment, outcome))]


def fitted(frame, edges):
    import butfor as bf

    return bf.from_graph(bf.Graph(directed=edges), frame, quiet=True)


def described(effect):
    return "{:.3f} ({:.3f} to {:.3f})".format(float(effect), *effect.interval())


def nhefs(folder):
    model = fitted(pd.read_csv(folder / "nhefs.csv"), arrows(NHEFS, "qsmk", "wt82_71"))
    return described(model.effect("qsmk", "wt82_71"))


def by_butfor(frame):
    model = fitted(frame, arrows(IHDP, "treatment", "y_factual"))
    return model.units(frame).effect("treatment", "y_factual").value


def by_lines(frame):
    design = frame[IHDP].assign(one=1.0).to_numpy()
    arms = [frame.treatment == arm for arm in (0, 1)]
    slopes = [np.linalg.lstsq(design[rows], frame.y_factual[rows])[0] for rows in arms]
    return design @ (slopes[1] - slopes[0])


def by_dowhy(frame):
    import networkx as nx
    from dowhy import gcm

    gcm.config.disable_progress_bars()
    gcm.util.general.set_random_seed(0)
    rows = frame[[*IHDP, "treatment", "y_factual"]]
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(arrows(IHDP, "treatment", "y_factual")))
    gcm.auto.assign_causal_mechanisms(model, rows)
    gcm.fit(model, rows)
    untreated, treated = (
        gcm.counterfactual_samples(model, {"treatment": lambda _, arm=arm: arm}, observed_data=rows) for arm in (0, 1)
    )
    return (treated.y_factual - untreated.y_factual).to_numpy()


def ihdp(folder, estimator):
    frame = pd.read_csv(folder / "ihdp_1.csv")
    effects = estimator(frame)
    error = np.sqrt(np.mean((effects - (frame.mu1 - frame.mu0)) ** 2))
    return f"error for each row {error:.3f}, effect on the treated {effects[frame.treatment == 1].mean():.3f} (true 4)"


def large(is_binary=False, gaps=0):
    """100,000 rows of 48 confounders, a treatment and an outcome."""
    random = np.random.default_rng(0)
    causes, noise = random.normal(size=(48, 100_000)), random.normal(size=100_000)
    treated = random.logistic(size=100_000) < (causes[0] ** 2 - 1) / 2 + causes[:10].sum(axis=0) / 5
    outcomes = [arm * (2 + causes[1]) + causes[0] ** 2 + 0.3 * causes.sum(axis=0) + noise for arm in (0, 1)]
    outcomes = np.array(outcomes) > 2 if is_binary else np.array(outcomes)
    causes[:gaps][random.random((gaps, 100_000)) < 0.05] = np.nan
    frame = {f"x{number}": cause for number, cause in enumerate(causes)}
    model = fitted(frame | {"t": treated, "y": np.where(treated, *outcomes[::-1])}, arrows(frame, "t", "y"))
    return f"{described(model.effect('t', 'y'))}, true {outcomes[1].mean() - outcomes[0].mean():.3f}"


JOBS = {
    "nhefs": nhefs,
    "ihdp, butfor": lambda folder: ihdp(folder, by_butfor),
    "ihdp, a line for each arm": lambda folder: ihdp(folder, by_lines),
    "ihdp, DoWhy-GCM": lambda folder: ihdp(folder, by_dowhy),
    "large": lambda folder: large(),
    "large, binary outcome": lambda folder: large(is_binary=True),
    "large, gaps in 5 columns": lambda folder: large(gaps=5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", help="a Python that has dowhy")
    parser.add_argument("--only", default="", help="how the names of the jobs to run start")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        answer, usage = JOBS[options.measure](options.folder), resource.getrusage(resource.RUSAGE_SELF)
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {megabytes:.0f} MB: {answer}")
        return
    for name in JOBS:
        python = options.peers if "DoWhy" in name else sys.executable
        if python and name.startswith(options.only):
            start = time.perf_counter()
            answer = subprocess.check_output([python, __file__, options.folder, "--measure", name], text=True)
            print(f"{name:<26} {time.perf_counter() - start:5.1f} s, {answer.strip()}", flush=True)


if __name__ == "__main__":
    main()
