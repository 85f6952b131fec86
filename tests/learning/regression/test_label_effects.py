"""Identifiers and many labels as causes, against least squares with an indicator for each label."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit

import butfor as bf
from butfor.learning.regression.kinds import read_sample

GRAPH = "school -> {t, y}; t -> y"


def fit(graph, frame, **options):
    return bf.from_graph(graph, frame, quiet=True, **options)


def pupils(schools, size, seed=0):
    random = np.random.default_rng(seed)
    school = np.repeat(random.permutation(schools), size)
    quality = random.normal(size=schools)[school]
    t = (random.logistic(size=len(school)) < 1.5 * quality).astype(int)
    y = 2 * quality + 0.5 * t + random.normal(size=len(school))
    return random, quality, pd.DataFrame({"school": 500 + 3 * school, "t": t, "y": y})


def within(frame, *labels):
    """The fixed effects estimate, and its standard error under noise of variance 1."""
    levels = sparse.hstack([sparse.csr_array(pd.get_dummies(frame[name]).to_numpy(float)) for name in labels])
    t = frame["t"].to_numpy(float)
    left = t - levels @ lsqr(levels, t, atol=1e-10, btol=1e-10)[0]
    return left @ frame["y"] / (left @ left), (left @ left) ** -0.5


def agrees(effect, estimate, error):
    return abs(effect.value - estimate) < error and 0.9 * error < effect.sd < 1.6 * error


@pytest.mark.parametrize(("written", "schools", "size"), [(int, 120, 10), (str, 400, 2)])
def test_an_identifier_is_adjusted_for_as_fixed_effects_would(written, schools, size):
    frame = pupils(schools, size)[2].astype({"school": written})
    fitted = fit(GRAPH, frame)
    assert (fitted.kinds["school"].kind == "labelled") == (written is str)
    assert agrees(fitted.effect("t", "y"), *within(frame, "school"))


def test_two_crossed_identifiers_and_a_dose():
    random, quality, frame = pupils(80, 15)
    marker = random.integers(50, size=len(frame))
    harshness = random.normal(size=50)[marker]
    t = quality + harshness + random.normal(size=len(frame))
    y = 2 * quality - harshness + 0.5 * t + random.normal(size=len(frame))
    frame = frame.assign(marker=[f"m{one}" for one in marker], t=t, y=y)
    effect = fit("{school, marker} -> {t, y}; t -> y", frame).effect("t", "y", (-1, 1))
    estimate, error = within(frame, "school", "marker")
    assert effect.value == pytest.approx(2 * estimate, abs=3 * error)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["binary", "count"])
def test_few_rows_for_each_label_under_a_link(outcome):
    random, quality, frame = pupils(800, 4)
    mean = (lambda t: expit(quality + t - 1)) if outcome == "binary" else (lambda t: np.exp(0.6 * quality + 0.4 * t))
    y = random.binomial(1, mean(frame["t"])) if outcome == "binary" else random.poisson(mean(frame["t"]))
    effect = fit(GRAPH, frame.assign(y=y)).effect("t", "y")
    assert effect.value == pytest.approx(np.mean(mean(1) - mean(0)), abs=3 * effect.sd)
    assert effect.sd < {"binary": 0.04, "count": 0.12}[outcome]  # the crude difference is out by 0.2, and by 0.7


@pytest.mark.slow
def test_effects_that_differ_by_label_are_averaged_over_rows():
    # Fixed effects weigh most the schools in which half are treated, and here those gain most.
    random, quality, frame = pupils(150, 40)
    t = (random.logistic(size=len(frame)) < quality - 1.5).astype(int)
    frame = frame.assign(t=t, y=quality + t * (1 + quality) + random.normal(size=len(frame)))
    effect, truth = fit(GRAPH, frame).effect("t", "y"), 1 + quality.mean()
    assert abs(effect.value - truth) < 3 * effect.sd < within(frame, "school")[0] - truth


@pytest.mark.slow
def test_thousands_of_labels():
    frame = pupils(4000, 10)[2].astype({"school": str})
    left = frame["t"] - frame.groupby("school")["t"].transform("mean")
    assert agrees(fit(GRAPH, frame).effect("t", "y"), left @ frame["y"] / (left @ left), (left @ left) ** -0.5)


def test_a_treatment_that_the_labels_decide_is_not_told_from_them():
    frame = pupils(40, 10)[2]
    fitted = fit(GRAPH, frame.assign(t=frame["school"] % 2).astype({"school": str}))
    assert fitted.summary()["y.mean[t=1]"]["sd"] > frame["y"].std()  # between the schools it would be a sixth of that
    with pytest.raises(bf.ButforError, match="do not overlap"):
        fitted.effect("t", "y")


def test_a_smooth_number_gets_no_effects():
    random = np.random.default_rng(0)
    age = random.integers(20, 80, 1000)
    assert "each" not in fit("age -> y", {"age": age, "y": np.sin(age / 10) + random.normal(size=1000)}).kinds["y"].law


@pytest.mark.slow
def test_a_label_keeps_its_effect_when_saved_and_a_new_number_has_any(tmp_path):
    frame = pupils(60, 30)[2]
    fit("school -> y", frame).save(tmp_path / "fit.nc")
    means = frame.groupby("school")["y"].mean()
    found = bf.load(tmp_path / "fit.nc").units({"school": [*means.index, 502]}).mean("y")
    assert found.value[:-1] == pytest.approx(means.to_numpy(), abs=0.2)
    low, high = found.interval()
    assert (high - low)[-1] == pytest.approx(3.92 * means.std(), rel=0.3)


WHOLE, FRACTIONS = [str(100 + at % 25) for at in range(100)], [f"{at / 7:.2f}" for at in range(-50, 50)]


@pytest.mark.parametrize(
    ("column", "options", "kind"),
    [
        (WHOLE, {}, "labelled"),
        (WHOLE, {"kinds": {"x": "continuous"}}, "continuous"),
        (WHOLE, {"outcomes": ["x"]}, "continuous"),
        (FRACTIONS, {}, "continuous"),
        (FRACTIONS, {"kinds": {"x": "labelled"}}, "labelled"),
    ],
)
def test_text_that_spells_numbers(column, options, kind):
    assert read_sample({"x": column}, ["x"], **options).kinds["x"].name == kind


@pytest.mark.parametrize(
    ("graph", "size", "options", "message"),
    [
        (GRAPH, 1, {}, r"school \[hidden\]. If its text is a measurement"),
        ("t -> school -> y", 2, {}, "erase the arrows into it"),
        ("school -> y", 2, {"formulas": {"y": "school"}}, "each of the 400 labels"),
    ],
)
def test_what_labels_cannot_do_is_refused(graph, size, options, message):
    with pytest.raises(bf.ButforError, match=message):
        fit(graph, pupils(400, size)[2].astype({"school": str}), **options)
