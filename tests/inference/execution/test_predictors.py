"""A regression's mean on a grid, against its features times its coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import butfor as bf
from butfor.inference.execution import grid
from butfor.utils.backend import NUMPY

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"a": RANDOM.normal(size=300), "g": RANDOM.choice(list("pqr"), 300), "t": RANDOM.random(300) < 0.5})
ROWS["m"] = ROWS.t + RANDOM.normal(size=300)
ROWS["y"] = RANDOM.random(300) < special.expit(ROWS.m * ROWS.a)


@pytest.fixture(scope="module")
def fitted():
    return bf.from_graph("{a, g, t} -> m; {a, g, t, m} -> y", ROWS, treatment=["t", "m"], quiet=True)


def test_any_inputs_may_differ_between_draws():
    rows = ROWS.assign(y=np.exp(0.6 * ROWS.a + 0.4 * ROWS.m) * 3 - 4 + 3 * (ROWS.m > 1) * ROWS.t + ROWS.y / 10)
    fitted = bf.from_graph("{a, g, t, m} -> y", rows, treatment=["t", "m"], quiet=True)
    basis = fitted._structure.equations["y"].basis
    assert any("index" in feature.label for feature in basis.features)
    random, shapes = np.random.default_rng(1), [(1, 1, 1), (1, 4, 1), (1, 4, 5), (3, 4, 1), (3, 1, 5), (3, 4, 5)]
    for _ in range(60):
        sizes = [shapes[at] for at in random.integers(len(shapes), size=4)]
        inputs = [
            random.normal(0, 2, size) if name in "am" else random.integers(0, 2, size)
            for name, size in zip("agtm", sizes, strict=True)
        ]
        coefficients = random.normal(size=(random.choice([1, 3]), len(basis.features)))
        whole = basis.evaluate(NUMPY, *[np.broadcast_to(values, (3, 4, 5)).ravel() for values in inputs])
        expected = (whole.reshape(3, 4, 5, -1) * coefficients[:, None, None]).sum(axis=3)
        assert np.broadcast_to(basis.dot(coefficients, inputs), (3, 4, 5)) == pytest.approx(expected)


def test_counterfactuals_through_a_mediator(fitted, monkeypatch):
    question = fitted.units(ROWS.head(20)).do(t=0)
    found = question.mean("y").value
    monkeypatch.setattr(grid, "with_predictors", lambda terms: terms)
    assert found == pytest.approx(question.mean("y").value)
