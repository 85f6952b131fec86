"""Counterfactuals for each row of a frame, in a linear model of ten variables. Plain NumPy checks the answers."""

import numpy as np

from benchmarks.rows import Ratio, Row, Suite, sized

NAMES = [f"x{number}" for number in range(10)]
PARENTS = {name: NAMES[max(number - 3, 0) : number] for number, name in enumerate(NAMES)}
SLOPES = {name: np.random.default_rng(number).uniform(-1, 1, len(PARENTS[name])) for number, name in enumerate(NAMES)}


def by_hand(noise, dose=None):
    import pandas as pd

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


def with_butfor(clock, rows):
    linear, slopes = linear_model()
    fixed = linear.do(slopes)
    supposing(clock, rows, lambda frame, dose: fixed.units(frame).do(x0=dose).draw(1, *NAMES).to_pandas())


def with_dowhy(clock, rows):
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

    def ask(frame, dose):
        return gcm.counterfactual_samples(model, {"x0": lambda x: dose}, observed_data=frame)

    supposing(clock, rows, ask)


def supposing(clock, rows, ask):
    for _ in clock:
        noise, dose = clock.random.standard_normal((len(NAMES), rows)), clock.random.normal()
        frame = by_hand(noise)
        with clock:
            answer = ask(frame, dose)
        expected = by_hand(noise, dose)
        assert all(np.abs(answer[column] - expected[column]).max() < 1e-9 for column in NAMES)
        del answer, expected


def under_a_posterior(clock, rows):
    linear, slopes = linear_model()
    draws = {name: clock.random.normal(slope, 0.001, (4, 1000)) for name, slope in slopes.items()}
    fitted, noise = linear.with_posterior(draws), clock.random.standard_normal((len(NAMES), rows))
    frame = by_hand(noise)
    for _ in clock:
        dose = clock.random.normal()
        with clock:
            answer = fitted.units(frame).do(x0=dose).mean("x9")
            low, high = answer.average().interval(0.999)
        expected = by_hand(noise, dose)["x9"]
        assert np.abs(answer.value - expected).max() < 0.01 and low < expected.mean() < high


PEER = {"DoWhy": with_dowhy}
SUITE = Suite(
    "Counterfactuals for rows",
    [
        Row("units.fixed.small", "1,000 rows of ten variables, frame to frame", with_butfor, (1000,), PEER),
        Row("units.fixed.large", "1,000,000 rows", with_butfor, (1_000_000,), PEER, [Ratio("warm", 5)]),
        *sized("units.posterior", "{:,} rows under 4,000 draws, and an interval", under_a_posterior, 1000, 1_000_000),
    ],
)
