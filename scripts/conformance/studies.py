"""Three published studies, fitted with wide priors, against their least-squares estimates."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import butfor as bf


def predictor(prefix, terms, factors, scale):
    """An intercept, a slope for each term, and an offset for each level of a factor but the first."""
    total = bf.parameter(f"{prefix}.intercept", bf.Normal(0, scale))
    for name, value in terms.items():
        total += bf.parameter(f"{prefix}.{name}", bf.Normal(0, scale)) * value
    for name, (value, levels) in factors.items():
        for level in levels[1:]:
            total += bf.parameter(f"{prefix}.{name}.{level}", bf.Normal(0, scale)) * (value == level)
    return total


def linear(name, terms, factors, scale):
    spread = bf.parameter(f"{name}.scale", bf.HalfNormal(scale))
    return bf.sample(name, bf.Normal(predictor(name, terms, factors, scale), spread))


def covariates(frame, numbers, labels):
    levels = {name: sorted(frame[name].unique().tolist()) for name in labels}
    factors = {name: (bf.covariate(name, states=levels[name]), levels[name]) for name in labels}
    return {name: bf.covariate(name) for name in numbers}, factors


def nhefs(frame):
    curved = ["age", "smokeintensity", "smokeyrs", "wt71"]
    terms, factors = covariates(frame, ["qsmk", "sex", "race", *curved], ["education", "exercise", "active"])
    terms |= {f"{name}_squared": terms[name] ** 2 for name in curved}
    linear("wt82_71", {**terms, "qsmk_by_intensity": terms["qsmk"] * terms["smokeintensity"]}, factors, 1000)


def nsw():
    linear("re78", {"treat": bf.covariate("treat")}, {}, 1e6)


def jobs(frame):
    numbers = ["treat", "depress1", "econ_hard", "sex", "age"]
    terms, factors = covariates(frame, numbers, ["occp", "marital", "nonwhite", "educ", "income"])
    seeking = linear("job_seek", terms, factors, 100)
    linear("depress2", {**terms, "job_seek": seeking}, factors, 100)


def agrees(estimate, expected, rounding):
    return bool(abs(estimate.value - expected) <= 4 * estimate.stderr + rounding)


def check(data: Path) -> Iterator[tuple[str, bool]]:
    smokers, trainees, seekers = (
        pd.read_csv(data / "tables" / f"{name}.csv") for name in ("nhefs", "nsw_experiment", "jobs")
    )

    fitted = bf.model(nhefs)(smokers).fit(smokers)
    quitting = fitted.effect("qsmk", "wt82_71")
    low, high = quitting.interval()
    yield f"NHEFS: {quitting}", agrees(quitting, 3.5186, 1e-4)
    # The published interval is a bootstrap's, so it agrees with a posterior's only roughly.
    yield f"NHEFS: the interval {low:.2f} to {high:.2f}", abs(low - 2.6) < 0.2 and abs(high - 4.5) < 0.2
    complete = fitted.units(smokers.dropna(subset="wt82_71")).effect("qsmk", "wt82_71").average()
    yield f"NHEFS, the complete rows: {complete}", agrees(complete, 3.5174, 1e-4)

    training = bf.model(nsw).fit(trainees).effect("treat", "re78")
    low, high = training.interval(0.6827)
    yield f"NSW: {training}", agrees(training, 1794.34, 0.01)
    yield f"NSW: the spread {(high - low) / 2:.0f}", abs((high - low) / 2 - 632.85) < 40

    parts = bf.model(jobs)(seekers).fit(seekers).effect("treat", "depress2", through="job_seek")
    yield f"JOBS: {parts['indirect']}", agrees(parts["indirect"], -0.01373, 1e-5)
    yield f"JOBS: {parts['direct']}", agrees(parts["direct"], -0.03679, 1e-5)
