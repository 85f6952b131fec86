"""Shapes that splines cannot follow, and the terms that protect an effect where the regression is still wrong."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import butfor as bf
from butfor.learning.regression import projection_pursuit, spline_learner
from butfor.learning.regression.stepwise import stepwise


def coin(random, probability):
    return (random.random(np.shape(probability)) < probability).astype(int)


def fitted(columns, t, y):
    frame = pd.DataFrame({f"x{at}": column for at, column in enumerate(columns)})
    graph = f"{{{' '.join(frame)}}} -> {{t y}}; t -> y"
    return frame, bf.from_graph(graph, frame.assign(t=t, y=y), quiet=True)


REGIONS = {
    "ratio": lambda x: (4 + x[0]) / (5 + x[1]) > 0.9,
    "disc": lambda x: x[0] ** 2 + x[1] ** 2 < 1,
    "box": lambda x: (x[0] > 0) & (x[1] > -0.5) & (x[2] < 0.3),
    "parity": lambda x: x[0] * x[1] * x[2] > 0,
}


@pytest.mark.parametrize("region", ["ratio", *(pytest.param(one, marks=pytest.mark.slow) for one in list(REGIONS)[1:])])
def test_a_region_that_confounds_is_found(region):
    random = np.random.default_rng(0)
    is_in = REGIONS[region](x := random.normal(size=(3, 1500)))
    t = coin(random, 0.2 + 0.6 * is_in)
    _, model = fitted(x, t, t + 4 * is_in + random.normal(size=1500))
    low, high = model.effect("t", "y").interval(0.99)
    assert 0.65 < low < 1 < high < 1.35  # unadjusted, it is about 3


def test_effects_that_differ_along_an_index_and_their_saved_fit(tmp_path):
    random = np.random.default_rng(0)
    index = np.array([0.5, -0.4, 0.3, 0.3, 0, 0, 0, 0]) @ (x := random.normal(size=(8, 700)))
    t = coin(random, expit(x[0] / 2))
    frame, model = fitted(x, t, np.where(t, 2 * index, 3 * np.exp(index)) - 3 + random.normal(size=700))
    effects, truth = model.units(frame).effect("t", "y").value, 2 * index - 3 * np.exp(index)
    assert np.sqrt(np.mean((effects - truth) ** 2)) < 0.4 < truth.std() / 4
    model.save(tmp_path / "fit.nc")
    assert bf.load(tmp_path / "fit.nc").units(frame).effect("t", "y").value == pytest.approx(effects)


def test_the_propensity_alone_removes_confounding_that_the_other_terms_miss(monkeypatch):
    def only_of_the_treatment(dictionary, target):
        search = projection_pursuit.pursued if target.link == "logit" else projection_pursuit.Pursuit
        return search(dictionary, target)

    monkeypatch.setattr(spline_learner, "pursued", only_of_the_treatment)
    random = np.random.default_rng(0)
    is_in = REGIONS["box"](x := random.normal(size=(3, 4000)))
    t = coin(random, 0.15 + 0.7 * is_in)
    _, model = fitted(x, t, t + 2 * is_in + random.normal(size=4000))
    assert not any(feature.family == "found" for feature in model._structure.equations["y"].basis.features)
    low, high = model.effect("t", "y").interval(0.99)
    assert 0.75 < low < 1 < high < 1.25


def test_the_interval_grows_with_the_rows_that_no_treated_row_is_like():
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 1500))
    t = coin(random, 0.5 * (x[0] < 0.5))
    frame, model = fitted(x, t, x[1] + t * (1 + 1.5 * (x[0] > 0.5)) + random.normal(size=1500))
    inside, outside = (model.units(frame[rows]).effect("t", "y").average() for rows in (x[0] < 0.5, x[0] > 0.5))
    assert inside.sd < 0.1 and abs(inside.value - 1) < 3 * inside.sd
    assert outside.sd > 0.6 and abs(outside.value - 2.5) < 2.6 * outside.sd


def test_a_rule_is_not_smoothed_into_a_slope():
    random = np.random.default_rng(0)
    score = random.integers(0, 40, 400)
    model = bf.from_graph("score -> passed", {"score": score, "passed": score >= 25}, quiet=True)
    below, above = model.effect("score", "passed", doses=[24, 25]).value
    assert below < 0.03 and above > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_stepwise_selection_reaches_the_best_of_all_subsets(seed):
    random = np.random.default_rng(seed)
    columns = random.normal(size=(8, 60)) + random.normal(size=60)
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    outcome, costs = 6 * columns[1] - 8 * columns[4] + random.normal(size=60), random.uniform(3, 8, 8)

    def loss(mask):
        own = columns[list(mask)].T
        return np.square(outcome - own @ np.linalg.lstsq(own, outcome)[0]).sum() + costs @ mask

    both = np.vstack([columns, outcome])
    assert tuple(stepwise(both @ both.T, costs, 3, None, 8)) == min(
        itertools.product([False, True], repeat=8), key=loss
    )


def test_one_of_many_labels_with_no_effect_is_not_given_the_others():
    random = np.random.default_rng(0)
    region, t = np.repeat(list("abcdefgh"), 100), np.tile([0, 1], 400)
    noise = np.repeat(random.normal(size=400), 2)  # alike in both arms, so each region's difference is exact
    model = fitted([region], t, 0.6 * t * (region != "a") + noise)[1]
    assert model.effect("t", "y", by="x0")["a"].value == pytest.approx(0, abs=0.1)
