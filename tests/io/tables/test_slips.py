"""Codes for missing values and stray spellings are refused, and data that only resemble them are not."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import butfor as bf
from butfor.api.cli import app
from butfor.io.tables.sentinels import sentinels
from butfor.learning.regression.kinds import read_sample

RANDOM = np.random.default_rng(0)
SCALE = RANDOM.integers(1, 6, 200)


def kind(column, kinds=None):
    return read_sample({"x": column}, ["x"], kinds).kinds["x"]


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (SCALE, [99]),
        (SCALE, [-9]),
        (SCALE, [-1] * 5),
        (SCALE, [8, 9] * 5),
        (SCALE, [-99, 98, 99]),
        (SCALE % 2, [9]),
        (RANDOM.integers(0, 11, 200), [77, 88]),
        (RANDOM.integers(18, 100, 2000), [999]),
        (RANDOM.normal(size=200), [-999]),
        (RANDOM.normal(70, 9, 200), [999.9]),
        (RANDOM.lognormal(10, 1, 200), [-99]),
    ],
)
def test_a_code_is_refused_until_it_is_said_to_be_meant(values, codes):
    column = np.append(values, codes)
    listed = " and ".join(map(str, sorted(set(codes))))
    with pytest.raises(bf.ButforError, match=f"'x' has {listed} in {len(codes)} row"):
        kind(column)
    assert kind(column, {"x": "continuous"}).name == "continuous"


@pytest.mark.parametrize(
    "values",
    [
        [0, 1, 10, 100],
        [0, 1, 3, 9],
        [0, 3, 6, 9],
        [0, 33, 66, 99],
        [-1, 0, 1],
        [-1, 1, 3],
        [1, 99],
        [9.99, 49, 99],
        range(10),
        range(100),
        range(-9, 10),
    ],
)
def test_doses_and_full_scales_are_left_alone(values):
    assert not sentinels(np.array(values), np.full(len(values), 40)).any()


def test_long_tails_are_hardly_ever_taken_for_codes():
    draws = [RANDOM.negative_binomial(0.5, 1 / (1 + 2 * mean), 300) for mean in (0.3, 1, 3, 10) for _ in range(250)]
    assert sum(sentinels(*np.unique(one, return_counts=True)).any() for one in draws) <= 2


def test_the_remedy_for_a_code_gives_the_clean_result(tmp_path):
    clean = pd.DataFrame(
        {"id": range(200), "arm": np.arange(200) % 2, "mood": np.where(np.arange(200) < 9, np.nan, SCALE)}
    )
    clean.fillna(99).to_csv(path := tmp_path / "survey.csv", index=False)
    assert "has 99 in 9 rows" in bf.read_table(path).attrs["notes"][0]
    pd.testing.assert_frame_equal(bf.read_table(path, missing={"mood": [99]}), clean)
    words = ["analyse", str(path), "-g", "arm -> mood", "-t", "arm", "-o", "mood", "--json"]
    assert "--missing 'mood=99'" in CliRunner().invoke(app, words).output
    found = json.loads(CliRunner().invoke(app, [*words, "--missing", "mood=99"]).stdout)
    assert found["effect"]["value"] == pytest.approx(bf.analyse(clean, "arm -> mood", "arm", "mood").effect.value)
    model = bf.model(lambda: bf.sample("mood", bf.Normal(3, 1)))
    with pytest.raises(bf.ButforError, match="code for a missing value"):
        model.units(path)
    assert model.units(bf.read_table(path)).mean("mood").value[0] == 99


@pytest.mark.parametrize(
    ("usual", "slip", "count"),
    [
        ("east", "East", 1),
        ("yes", "YES", 40),
        ("M", "m", 3),
        ("east", "east.", 2),
        ("non-smoker", "non smoker", 9),
        ("east", "<b>east</b>", 1),
        ("café", "cafe", 9),
        ("severe", "sevree", 1),
        ("severe", "sever", 2),
        ("very good", "very goood", 1),
        ("yes", "Y", 1),
        ("yes", ".a", 30),
    ],
)
def test_a_stray_label_is_refused_until_it_is_said_to_be_meant(usual, slip, count):
    column = [usual, "other"] * 60 + [slip] * count
    with pytest.raises(bf.ButforError, match=f"'x' has '{slip}'"):
        kind(column)
    assert set(kind(column, {"x": "labelled"}).domain.states) == {usual, slip, "other"}


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa", "unknown"],
        ["AABB", "AaBb", "aabb"],
        ["A", "a"],
        ["A", "A+", "A-", "A*"],
        ["AB", "A", "B"],
        ["stage III", "stage II", "stage I"],
        ["site 11", "site 12", "site 1"],
        ["group A", "group B"],
        ["typical", "atypical"],
        ["female", "male"],
        ["AUS", "AUT"],
        ["1-2", "12", "<12"],
        ["+", "-", "?", "!"],
    ],
)
def test_rare_labels_that_are_their_own_are_left_alone(labels):
    assert set(kind(labels[:1] * 200 + labels).domain.states) == set(labels)


def test_texts_that_look_the_same_are_one_label():
    sample = read_sample({"x": ["a é", "b", "a é", "a e\u0301", " a\xa0é", "b "]}, ["x"])
    assert sample.kinds["x"].domain.states == ("a é", "b")
    assert sample.observed("x").tolist() == [0, 1, 0, 0, 0, 1]
