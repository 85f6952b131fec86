"""Confounding that the default terms cannot follow is found in the residuals."""

import numpy as np
import pytest
from scipy.special import expit

import butfor as bf

ROWS = 1200


def _curve_in_one_group(random):
    columns = {"age": random.normal(size=ROWS), "sex": random.integers(2, size=ROWS)}
    return columns, columns["sex"] * columns["age"] ** 2


def _product_among_many(random):
    columns = {f"w{number}": random.normal(size=ROWS) for number in range(14)}
    return columns, columns["w3"] * columns["w8"]


def _numbers_that_are_codes(random):
    site = random.integers(1, 31, ROWS)
    return {"site": site}, random.normal(size=31)[site]


def fitted(confounding, missing=0):
    random = np.random.default_rng(0)
    columns, cause = confounding(random)
    t = random.random(ROWS) < expit(cause - cause.mean())
    y = t + 2 * cause + random.normal(size=ROWS)
    frame = {**columns, "t": np.where(np.arange(ROWS) < missing, np.nan, t), "y": y}
    return bf.from_graph(f"{{{' '.join(columns)}}} -> {{t y}}; t -> y", frame, quiet=True)


@pytest.mark.parametrize(
    ("confounding", "missing"),
    [(_curve_in_one_group, 0), (_product_among_many, 0), (_numbers_that_are_codes, 20)],
)
def test_confounding_beyond_lines_and_curves_is_adjusted_for(confounding, missing):
    low, high = fitted(confounding, missing).effect("t", "y").interval(0.99)
    assert 0.7 < low < 1 < high < 1.3


def test_residuals_with_no_pattern_call_for_no_terms():
    def straight(random):
        columns = {name: random.normal(size=ROWS) for name in "abc"}
        return columns, columns["a"]

    features = fitted(straight)._structure.equations["y"].basis.features
    assert "curve 1 of a" in [feature.label for feature in features]
    assert not [feature for feature in features if feature.family == "found" or "index" in feature.label]


def test_terms_found_in_some_of_many_rows_are_fitted_to_them_all(monkeypatch):
    monkeypatch.setattr("butfor.learning.regression.spline_learner.subsample", lambda mask: np.flatnonzero(mask)[:300])
    low, high = fitted(_curve_in_one_group).effect("t", "y").interval(0.99)
    assert 0.7 < low < 1 < high < low + 0.4
