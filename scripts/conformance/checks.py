"""What effects come beside, on studies whose crude differences and overlap are well known."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import butfor as bf

SMOKERS = "{sex, race, age, education, smokeintensity, smokeyrs, exercise, active, wt71}"
TRAINEES = "{age, educ, black, hisp, marr, nodegree, re74, re75}"


def training(frame):
    return bf.from_graph(f"{TRAINEES} -> re78; treat -> re78", frame, treatment="treat", quiet=True)


def check(data: Path) -> Iterator[tuple[str, bool]]:
    smokers, trial, survey = (
        pd.read_csv(data / "tables" / f"{name}.csv") for name in ("nhefs", "nsw_experiment", "nsw_cps_controls")
    )

    fitted = bf.from_graph(f"{SMOKERS} -> {{qsmk, wt82_71, death}}; qsmk -> {{wt82_71, death}}", smokers, quiet=True)
    weight, death = (fitted.effect("qsmk", outcome) for outcome in ("wt82_71", "death"))
    low, high = death.interval()
    yield f"NHEFS, weight: {weight.crude}", abs(weight.crude.value - 2.5406) < 1e-4
    yield f"NHEFS, death: {death.crude}", abs(death.crude.value - 0.059) < 6e-4
    yield f"NHEFS, death: {death.value:.4f}", abs(death.value) < 0.015 and low < 0 < high < death.crude.value
    yield f"NHEFS: {weight.overlap}", not weight.overlap.poor

    randomised = training(trial).effect("treat", "re78")
    yield f"NSW: {randomised.crude}", abs(randomised.crude.value - 1794.34) < 0.01
    yield f"NSW: {randomised.overlap}", not randomised.overlap.poor

    treated = trial[trial.treat == 1]
    fitted = training(pd.concat([treated, survey], ignore_index=True))
    effects = {
        "everyone": fitted.effect("treat", "re78"),
        "the treated": fitted.given(treat=1).effect("treat", "re78"),
        "the treated as units": fitted.units(treated).effect("treat", "re78").average(),
    }
    for name, effect in effects.items():
        yield f"NSW with CPS controls, {name}: {effect.crude}", abs(effect.crude.value + 8497.52) < 0.01
        yield f"NSW with CPS controls, {name}: {effect.overlap}", any("Poor overlap" in note for note in effect.notes)
