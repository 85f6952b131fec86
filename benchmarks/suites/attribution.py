"""The root causes of unusual rows, beside DoWhy-GCM's attribute_anomalies.

Both get the same mechanisms and noise, play the same game (the outcome minus its mean) and use their default
precision. The error is the largest difference from plain NumPy, as a share of the outcome's distance from its mean.
"""

import numpy as np

from benchmarks.rows import Row, Suite

SLOPES, FAULT = (0.3, 0.6), 6.0


def mean_of(parents, curvature, xp=np):
    line = sum(slope * parent for slope, parent in zip(SLOPES[::-1], parents[::-1], strict=False))
    return line + curvature * xp.tanh(parents[-1]) if curvature else line


def simulated(noise, curvature):
    values = [noise[0]]
    for own in noise[1:]:
        values.append(mean_of(values[-2:], curvature) + own)
    return values


def as_frame(noise, curvature):
    import pandas as pd

    return pd.DataFrame({f"x{number}": column for number, column in enumerate(simulated(noise, curvature))})


def reference(noise, curvature, samples=10_000):
    random, count = np.random.default_rng(0), len(noise)
    fresh = random.standard_normal((count, samples // 2))
    fresh, turns = np.hstack([fresh, -fresh]), random.random((count, samples)).argsort(axis=0)
    steps = [simulated(np.where(turns < step, noise[:, None], fresh), curvature)[-1] for step in range(count + 1)]
    return np.take_along_axis(np.diff(steps, axis=0), turns, axis=0).mean(axis=1)


def with_butfor(clock, count, curvature, rows):
    import jax.numpy as jnp

    import butfor as bf

    @bf.model
    def ladder():
        values = [bf.sample("x0", bf.Normal(0, 1))]
        for number in range(1, count):
            values.append(bf.sample(f"x{number}", bf.Normal(mean_of(values[-2:], curvature, jnp), 1)))

    def ask(frame):
        return ladder.units(frame).attribute(frame.columns[-1]).to_pandas()

    attributing(clock, count, curvature, rows, ask, most_error=0.05)


def with_dowhy(clock, count, curvature, rows):
    import networkx as nx
    import pandas as pd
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
        normal = gcm.ScipyDistribution(stats.norm, loc=0, scale=1)
        order = [sorted(parents[name]).index(parent) for parent in parents[name]]
        model.set_causal_mechanism(name, gcm.AdditiveNoiseModel(Known(order), normal) if order else normal)
    gcm.fit(model, as_frame(np.random.default_rng(0).standard_normal((count, 100)), curvature))
    options = {"anomaly_scorer": outcome_itself(), "attribute_mean_deviation": True}

    def ask(frame):
        return pd.DataFrame(gcm.attribute_anomalies(model, names[-1], frame, **options))[names]

    attributing(clock, count, curvature, rows, ask, most_error=0.3)


def outcome_itself():
    from dowhy.gcm.anomaly_scorer import AnomalyScorer

    class Itself(AnomalyScorer):
        def fit(self, values):
            pass

        def score(self, values):
            return values.reshape(-1)

    return Itself()


def attributing(clock, count, curvature, rows, ask, most_error):
    worst = 0.0
    for _ in clock:
        noise = clock.random.standard_normal((count, rows))
        noise[-3] += FAULT
        frame = as_frame(noise, curvature)
        with clock:
            shares = ask(frame)
        expected = reference(noise[:, 0], curvature)
        worst = max(worst, np.abs(shares.to_numpy()[0] - expected).max() / max(abs(expected.sum()), expected.max()))
        assert worst < most_error, worst
        clock.record(note=f"error {worst:.1%}")


PEER = {"DoWhy": with_dowhy}
SUITE = Suite(
    "Root causes",
    [
        Row("attribute.linear", "a row of 5 linear variables", with_butfor, (5, 0.0, 1), PEER, peer_patience=15),
        Row("attribute.rows", "100 rows of 5 curved variables", with_butfor, (5, 0.5, 100), PEER, peer_patience=15),
        Row("attribute.wide", "a row of 20 curved variables", with_butfor, (20, 0.5, 1), PEER, peer_patience=15),
        Row("attribute.widest", "a row of 100 curved variables", with_butfor, (100, 0.5, 1), calls=2),
    ],
)
