"""Times the root causes of unusual rows, beside DoWhy-GCM's attribute_anomalies.

    python benchmarks/attribution.py [--peers PATH_TO_PYTHON_WITH_DOWHY] [--only CASE ...] [--patience SECONDS]

Both get the same mechanisms and noise laws, and play the same game: the outcome minus its mean. Both use their default
precision. Calls are warm, with new rows each time. The error is the largest gap from a reference in plain NumPy, as a
share of the outcome's distance from its mean.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import time

import numpy as np
import pandas as pd

CASES = {  # variables, curvature, rows
    "linear-5": (5, 0.0, 1),
    "curved-5": (5, 0.5, 1),
    "curved-5-rows": (5, 0.5, 100),
    "curved-20": (20, 0.5, 1),
    "curved-100": (100, 0.5, 1),
}
SLOPES, FAULT, REPEAT_FOR, MOST_CALLS = (0.3, 0.6), 6.0, 3.0, 7


def mean_of(parents, curvature, xp=np):
    line = sum(slope * parent for slope, parent in zip(SLOPES[::-1], parents[::-1], strict=False))
    return line + curvature * xp.tanh(parents[-1]) if curvature else line


def simulated(noise, curvature):
    values = [noise[0]]
    for own in noise[1:]:
        values.append(mean_of(values[-2:], curvature) + own)
    return values


def as_frame(noise, curvature):
    return pd.DataFrame({f"x{number}": column for number, column in enumerate(simulated(noise, curvature))})


def reference(noise, curvature, samples=20_000):
    random, count = np.random.default_rng(0), len(noise)
    fresh = random.standard_normal((count, samples // 2))
    fresh, turns = np.hstack([fresh, -fresh]), random.random((count, samples)).argsort(axis=0)
    steps = [simulated(np.where(turns < step, noise[:, None], fresh), curvature)[-1] for step in range(count + 1)]
    return np.take_along_axis(np.diff(steps, axis=0), turns, axis=0).mean(axis=1)


def with_butfor(count, curvature):
    import jax.numpy as jnp

    import butfor as bf

    @bf.model
    def ladder():
        values = [bf.sample("x0", bf.Normal(0, 1))]
        for number in range(1, count):
            values.append(bf.sample(f"x{number}", bf.Normal(mean_of(values[-2:], curvature, jnp), 1)))

    return lambda frame: ladder.units(frame).attribute(frame.columns[-1]).to_pandas()


def with_dowhy(count, curvature):
    import networkx as nx
    from dowhy import gcm
    from scipy import stats

    class Known(gcm.PredictionModel):
        def __init__(self, order):
            self.order = order  # DoWhy sorts the parents by name

        def fit(self, **data):
            pass

        def predict(self, inputs):
            return mean_of(inputs.T[self.order], curvature).reshape(-1, 1)

        def clone(self):
            return self

    gcm.config.disable_progress_bars()
    names = [f"x{number}" for number in range(count)]
    parents = {name: names[max(number - 2, 0) : number] for number, name in enumerate(names)}
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([(p, name) for name in names for p in parents[name]]))
    for name in names:
        law = gcm.ScipyDistribution(stats.norm, loc=0, scale=1)
        order = [sorted(parents[name]).index(parent) for parent in parents[name]]
        model.set_causal_mechanism(name, gcm.AdditiveNoiseModel(Known(order), law) if order else law)
    gcm.fit(model, as_frame(np.random.default_rng(0).standard_normal((count, 100)), curvature))
    options = {"anomaly_scorer": outcome_itself(), "attribute_mean_deviation": True}
    return lambda frame: pd.DataFrame(gcm.attribute_anomalies(model, names[-1], frame, **options))[names]


def outcome_itself():
    from dowhy.gcm.anomaly_scorer import AnomalyScorer

    class Itself(AnomalyScorer):
        def fit(self, values):
            pass

        def score(self, values):
            return values.reshape(-1)

    return Itself()


def timed(make, case):
    """The median time and the worst error."""
    count, curvature, rows = CASES[case]
    ask, times, errors = make(count, curvature), [], []
    while len(times) < 2 or (sum(times[1:]) < REPEAT_FOR and len(times) <= MOST_CALLS):
        noise = np.random.default_rng(len(times)).standard_normal((count, rows))
        noise[-3] += FAULT
        frame, start = as_frame(noise, curvature), time.perf_counter()
        shares = ask(frame)
        times.append(time.perf_counter() - start)
        expected = reference(noise[:, 0], curvature)
        errors.append(np.abs(shares.to_numpy()[0] - expected).max() / max(abs(expected.sum()), expected.max()))
    return statistics.median(times[1:]), max(errors)


def time_peer(python, case, patience):
    command = [python, __file__, "--as-peer", "--only", case]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            return json.loads(process.communicate(timeout=patience)[0].splitlines()[-1])
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)  # with the workers that it started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--patience", type=float, default=120, help="seconds before DoWhy's process is given up")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        print(json.dumps(timed(with_dowhy, options.only[0])))
        return
    print("| case | butfor (s) | its error | DoWhy (s) | its error | ratio |\n|" + " --- |" * 6)
    for case in options.only:
        (own, error), peer = timed(with_butfor, case), ["", "", ""]
        if options.peers:
            found = time_peer(options.peers, case, options.patience)
            peer = [f"{found[0]:.3g}", f"{found[1]:.1%}", f"{found[0] / own:.1f}"] if found else ["timed out", "", ""]
        print("|", " | ".join([case, f"{own:.3g}", f"{error:.1%}", *peer]), "|", flush=True)


if __name__ == "__main__":
    main()
