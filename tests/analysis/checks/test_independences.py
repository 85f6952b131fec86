import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import butfor as bf
from butfor.analysis.checks.independences import independences
from butfor.analysis.checks.training_data import Data, holm


@bf.model
def fork():
    """Only its graph and its kinds matter here."""
    slope, z, w = bf.parameter("slope", bf.Normal(0, 1)), bf.covariate("z"), bf.covariate("w")
    bf.sample("x", bf.Normal(slope * z + w, 1))
    bf.sample("y", bf.Normal(z + w, 1))


def checked(model, columns):
    fitted = model.with_posterior({"slope": np.ones((1, 4))}, columns)
    return independences(Data.of(fitted._structure, fitted._posterior))


def columns(case, random, arrow, count=500):
    z, w, first, second = random.normal(size=(4, count))
    if case == "curved":
        x = np.sin(2 * z) + z * w + first / 2
        y = np.sin(2 * z) + z * w + arrow * first + second
    elif case == "skewed":
        x, y = np.exp(z + w + first / 2), np.exp(z + w + (arrow * first + second) / 2)
    elif case == "binary":
        x = random.random(count) < expit(2 * z + w)
        y = random.random(count) < expit(2 * z + w + 6 * arrow * x)
    elif case == "spread":
        x, y = np.exp(z / 2) * first, np.exp(z / 2) * (second + arrow * (first**2 - 1))
    else:
        x, y = np.where(random.random(count) < expit(z - 1), np.nan, z * z + first), z * z + arrow * first + second
    return {"z": z, "w": w, "x": x * 1.0, "y": y * 1.0}


@pytest.mark.parametrize("case", ["curved", "skewed", "binary", "spread", "missing"])
def test_false_alarms_are_rare_and_a_missing_arrow_is_found(case):
    random = np.random.default_rng(0)
    alarms = [not checked(fork, columns(case, random, 0)).passed for _ in range(60)]
    found = [not checked(fork, columns(case, random, 0.4)).passed for _ in range(10)]
    assert sum(alarms) <= 8 and sum(found) >= 8  # nine alarms have a chance of 0.3% at the 5% level


def test_a_failure_names_the_arrow_and_has_the_size_of_the_partial_correlation():
    result = checked(fork, columns("missing", np.random.default_rng(1), 0.75, 30_000))
    (test,) = result
    assert (test.arrow, set(test.given)) == ("x -> y", {"z", "w"}) and test.strength == pytest.approx(0.6, abs=0.04)
    assert (
        "x -> y" in str(result)
        and "20,000 rows" in str(result)
        and not json.loads(json.dumps(result.to_dict()))["passed"]
    )


def test_roots_are_not_claimed_independent_and_labels_are_tested():
    random = np.random.default_rng(2)
    a, noise = random.normal(size=(2, 600))
    site = random.choice(["north", "south", "east"], 600)
    frame = pd.DataFrame(
        {"a": a, "b": a + noise / 9, "site": site, "y": a + (site == "east") + random.normal(size=600)}
    )
    result = bf.from_graph("a -> y; b; site", frame, quiet=True).check().independences
    assert {test.x for test in result} == {"b", "site"} and [test.arrow for test in result.failures] == ["site -> y"]


def test_latent_causes_leave_only_the_claims_that_still_hold():
    u, v, *noise = np.random.default_rng(3).normal(size=(5, 600))
    frame = pd.DataFrame({"x": u + noise[0], "m": u + v + noise[1], "y": v + noise[2]}).assign(
        z=lambda f: f.x + u[::-1]
    )
    result = bf.from_graph("z; x -> z; x <-> m <-> y", frame.assign(q=noise[0][::-1]), quiet=True).check().independences
    assert result.passed and {(test.x, test.y, test.given) for test in result} == {
        ("m", "z", ("x",)),
        ("y", "z", ("x",)),
    }


def test_holms_steps():
    assert holm([0.01, 0.04, 0.03, 0.5]) == pytest.approx([0.04, 0.09, 0.09, 0.5])
