"""`from_graph` with its defaults, on published tables whose answers are known."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import butfor as bf

NHEFS = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
NSW = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
IHDP = [f"x{number}" for number in range(1, 26)]


def arrows(confounders, treatment, *outcomes):
    return [(cause, effect) for effect in (treatment, *outcomes) for cause in confounders] + [
        (treatment, outcome) for outcome in outcomes
    ]


def fitted(frame, *roles):
    return bf.from_graph(bf.Graph(directed=arrows(*roles)), frame, quiet=True)


def one_line_for_each_arm(frame):
    """Each IHDP row's effect, by least squares."""
    design = frame[IHDP].assign(one=1.0).to_numpy()
    arms = [frame.treatment == arm for arm in (0, 1)]
    untreated, treated = (np.linalg.lstsq(design[arm], frame.y_factual[arm])[0] for arm in arms)
    return design @ (treated - untreated)


def row_error(frame, effects):
    return float(np.sqrt(np.mean((effects - (frame.mu1 - frame.mu0)) ** 2)))


def check(data: Path) -> Iterator[tuple[str, bool]]:
    model = fitted(pd.read_csv(data / "tables" / "nhefs.csv"), NHEFS, "qsmk", "wt82_71", "death")
    weight, death = model.effect("qsmk", "wt82_71"), model.effect("qsmk", "death")
    yield "NHEFS weight, from a graph", np.allclose([float(weight), *weight.interval()], [3.5, 2.6, 4.5], atol=0.15)
    yield "NHEFS gaps are counted", model.kinds["wt82_71"].missing == 63
    yield "NHEFS death, from a graph", abs(float(death)) < 0.015 and death.interval()[1] < 0.059

    frame = pd.read_csv(data / "tables" / "ihdp_1.csv")
    model = fitted(frame, IHDP, "treatment", "y_factual")
    low, high = model.given(treatment=1).effect("treatment", "y_factual").interval()
    yield "IHDP effect on the treated", low < 4 < high < low + 0.7
    effects = model.units(frame).effect("treatment", "y_factual").value
    yield "IHDP effect on each row", row_error(frame, effects) < row_error(frame, one_line_for_each_arm(frame))

    frame = pd.read_csv(data / "tables" / "nsw_experiment.csv")
    effect = bf.from_graph("{" + ", ".join(NSW) + ", treat} -> re78", frame, quiet=True).effect("treat", "re78")
    low, high = effect.interval()
    yield "NSW experiment, from a graph", abs(float(effect) - 1794) < 633 and 0.8 < (high - low) / (3.92 * 633) < 1.25
